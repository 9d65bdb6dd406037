//! The custom resources. The doc comments on their types are the descriptions that `kubectl explain` shows.

mod module;
mod workspace;

use kube::CustomResourceExt;
pub use module::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
pub use workspace::*;

/// Returns the custom resource definitions as YAML.
pub fn definitions() -> String {
    serde_saphyr::to_string_multiple(&[Module::crd(), Workspace::crd()].map(|it| without_nulls(&it)))
        .expect("plain data serializes")
}

/// Serializes a value to JSON, without the fields that are `null`.
pub fn without_nulls(it: &impl Serialize) -> Value {
    fn prune(value: &mut Value) {
        match value {
            Value::Object(fields) => {
                fields.retain(|_, field| !field.is_null());
                fields.values_mut().for_each(prune);
            }
            Value::Array(items) => items.iter_mut().for_each(prune),
            _ => {}
        }
    }
    let mut value = serde_json::to_value(it).expect("plain data serializes");
    prune(&mut value);
    value
}

/// An API token, in a Secret of the same namespace.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Token {
    pub secret_key_ref: KeyRef,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct KeyRef {
    #[schemars(length(min = 1))]
    pub name: String,
    pub key: String,
    /// Leave the variable out while there is no such key.
    pub optional: Option<bool>,
}

/// Either an id or a name.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Reference {
    pub id: Option<String>,
    pub name: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    pub observed_generation: i64,
    pub last_transition_time: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RunRecord {
    // The id and the status have defaults, because HashiCorp's operator may have left either out.
    #[serde(default)]
    pub id: String,
    #[serde(default)]
    pub status: String,
    pub configuration_version: Option<String>,
    pub terraform_version: Option<String>,
    #[serde(rename = "outputRunID")]
    pub output_run_id: Option<String>,
}

/// The last run that the resource started, plan-only runs aside.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Ledger {
    /// What it was started for.
    pub request: Option<String>,
    #[serde(rename = "runID")]
    pub run_id: Option<String>,
    /// One of its runs has applied or found no changes, so the next may apply without confirmation.
    pub owns_state: Option<bool>,
}

impl Ledger {
    fn is_empty(&self) -> bool {
        self.request.is_none() && self.run_id.is_none() && self.owns_state.is_none()
    }
}
