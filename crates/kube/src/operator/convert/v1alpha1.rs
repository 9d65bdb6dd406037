//! The schema of a `v1alpha1` Workspace. Unknown fields in the spec are refused, so that none is dropped silently.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::operator::resources::KeyRef;

#[derive(Deserialize)]
pub struct Workspace {
    pub metadata: Metadata,
    pub spec: Spec,
}

/// The metadata that is carried over. Fields that the cluster adds are dropped, including the old finalizer.
#[derive(Deserialize)]
pub struct Metadata {
    pub name: String,
    pub namespace: Option<String>,
    pub labels: Option<BTreeMap<String, String>>,
    pub annotations: Option<BTreeMap<String, String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Spec {
    pub organization: String,
    pub secrets_mount_path: Option<String>,
    pub module: Option<Module>,
    pub vcs: Option<Vcs>,
    pub variables: Option<Vec<Variable>>,
    pub outputs: Option<Vec<Output>>,
    pub terraform_version: Option<String>,
    #[serde(rename = "sshKeyID")]
    pub ssh_key_id: Option<String>,
    #[serde(rename = "agentPoolID")]
    pub agent_pool_id: Option<String>,
    pub agent_pool_name: Option<String>,
    pub run_triggers: Option<Vec<RunTrigger>>,
    pub notifications: Option<Vec<Notification>>,
    pub omit_namespace_prefix: Option<bool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Module {
    pub source: String,
    pub version: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Vcs {
    pub token_id: Option<String>,
    pub repo_identifier: String,
    pub branch: Option<String>,
    pub ingress_submodules: Option<bool>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Variable {
    pub key: String,
    pub value: Option<String>,
    pub value_from: Option<ValueFrom>,
    pub hcl: Option<bool>,
    pub sensitive: Option<bool>,
    pub environment_variable: Option<bool>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ValueFrom {
    pub secret_key_ref: Option<KeyRef>,
    pub config_map_key_ref: Option<KeyRef>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Output {
    pub key: String,
    pub module_output_name: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RunTrigger {
    pub sourceable_name: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Notification {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub enabled: Option<bool>,
    pub url: Option<String>,
    pub token: Option<String>,
    pub triggers: Option<Vec<String>>,
    pub recipients: Option<Vec<String>>,
    pub users: Option<Vec<String>>,
}
