use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Condition, Ledger, Reference, RunRecord, Token};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema, CustomResource)]
#[allow(clippy::duplicated_attributes, reason = "columns share a type")]
#[kube(group = "app.terraform.io", version = "v1alpha2", kind = "Module", namespaced, status = "ModuleStatus")]
#[kube(
    doc = "Runs a module in an existing workspace",
    printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[0].status"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.conditions[0].reason"),
    printcolumn(name = "Workspace", type_ = "string", json_path = ".status.workspaceID", priority = "1"),
    printcolumn(name = "Run", type_ = "string", json_path = ".status.run.id", priority = "1"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "Message", type_ = "string", json_path = ".status.conditions[0].message")
)]
#[serde(rename_all = "camelCase")]
pub struct ModuleSpec {
    pub organization: String,
    pub token: Token,
    pub module: ModuleSource,
    pub workspace: Reference,
    /// The module block's label, which is part of each resource's address. The default is "this".
    pub name: Option<String>,
    /// The workspace's variables that are passed to the module.
    pub variables: Option<Vec<ModuleVariable>>,
    pub outputs: Option<Vec<ModuleOutput>>,
    /// Any change starts another run.
    pub restarted_at: Option<String>,
    /// The default is retain.
    pub deletion_policy: Option<ModuleDeletion>,
    /// The same as the deletion policy destroy.
    pub destroy_on_deletion: Option<bool>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ModuleSource {
    pub source: String,
    /// A constraint for a registry, or a tag, branch or commit for git.
    pub version: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ModuleVariable {
    pub name: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ModuleOutput {
    pub name: String,
    /// It goes to the Secret, and not to the ConfigMap.
    pub sensitive: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ModuleDeletion {
    Retain,
    Destroy,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ModuleStatus {
    pub conditions: Option<Vec<Condition>>,
    /// The last one for which a run was started.
    pub observed_generation: Option<i64>,
    #[serde(rename = "workspaceID")]
    pub workspace_id: Option<String>,
    pub configuration_version: Option<UploadRecord>,
    pub run: Option<RunRecord>,
    pub output: Option<OutputRecord>,
    #[serde(rename = "destroyRunID")]
    pub destroy_run_id: Option<String>,
    #[serde(default, skip_serializing_if = "Ledger::is_empty")]
    pub ledger: Ledger,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct UploadRecord {
    pub id: String,
    pub status: String,
    pub generation: Option<i64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct OutputRecord {
    #[serde(rename = "runID")]
    pub run_id: String,
}
