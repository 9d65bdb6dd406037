use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Condition, KeyRef, Ledger, Reference, RunRecord, Token};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema, CustomResource)]
#[allow(clippy::duplicated_attributes, reason = "columns share a type")]
#[kube(group = "app.terraform.io", version = "v1alpha2", kind = "Workspace", namespaced, status = "WorkspaceStatus")]
#[kube(
    doc = "A workspace with its settings and variables",
    printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[0].status"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.conditions[0].reason"),
    printcolumn(name = "Workspace", type_ = "string", json_path = ".status.workspaceID", priority = "1"),
    printcolumn(name = "Run", type_ = "string", json_path = ".status.runStatus.id", priority = "1"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "Message", type_ = "string", json_path = ".status.conditions[0].message")
)]
#[serde(rename_all = "camelCase")]
pub struct WorkspaceSpec {
    pub name: String,
    pub organization: String,
    pub token: Token,
    pub description: Option<String>,
    /// The default is manual.
    pub apply_method: Option<ApplyMethod>,
    /// For the runs that another workspace's apply starts. The default is manual.
    pub apply_run_trigger: Option<ApplyMethod>,
    /// The default is true.
    pub allow_destroy_plan: Option<bool>,
    /// remote, agent or local.
    pub execution_mode: Option<String>,
    pub agent_pool: Option<Reference>,
    /// The default is retain.
    pub deletion_policy: Option<WorkspaceDeletion>,
    pub working_directory: Option<String>,
    /// A version or a constraint.
    pub terraform_version: Option<String>,
    pub tags: Option<Vec<String>>,
    pub terraform_variables: Option<Vec<Variable>>,
    pub environment_variables: Option<Vec<Variable>>,
    pub version_control: Option<VersionControl>,
    pub project: Option<Reference>,
    pub ssh_key: Option<Reference>,
    pub variable_sets: Option<Vec<Reference>>,
    /// The workspaces whose applies start a run here.
    pub run_triggers: Option<Vec<Reference>>,
    pub remote_state_sharing: Option<StateSharing>,
    pub team_access: Option<Vec<TeamAccess>>,
    pub notifications: Option<Vec<Notification>>,
    /// Not supported. A resource that has any is refused.
    pub run_tasks: Option<Vec<RunTask>>,

    /// tofu or terraform. A new workspace gets terraform if there is a terraformVersion, and otherwise tofu.
    pub engine: Option<String>,
    /// Take over a workspace of this name, and leave as it is what the spec leaves out.
    pub adopt: Option<bool>,
    /// Run this module. versionControl then only supplies credentials.
    pub module: Option<WorkspaceModule>,
    /// Start a run at first, and whenever the code's settings or a plain variable change.
    pub run_on_change: Option<bool>,
    /// Any change starts another run under runOnChange, or repeats a destroy that has failed.
    pub restarted_at: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ApplyMethod {
    Manual,
    Auto,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum WorkspaceDeletion {
    Retain,
    Soft,
    Destroy,
    Force,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Variable {
    pub name: String,
    pub description: Option<String>,
    pub hcl: Option<bool>,
    pub sensitive: Option<bool>,
    pub value: Option<String>,
    pub value_from: Option<ValueFrom>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ValueFrom {
    pub secret_key_ref: Option<KeyRef>,
    pub config_map_key_ref: Option<KeyRef>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct VersionControl {
    /// A connection's token. Without one, the repository is a clone address.
    #[serde(rename = "oAuthTokenID")]
    pub oauth_token_id: Option<String>,
    pub repository: Option<String>,
    pub branch: Option<String>,
    /// Plan pull requests. The default is true.
    pub speculative_plans: Option<bool>,
    /// The default is false, with which every commit starts a run.
    pub enable_file_triggers: Option<bool>,
    pub trigger_patterns: Option<Vec<String>>,
    pub trigger_prefixes: Option<Vec<String>>,
    pub ingress_submodules: Option<bool>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct WorkspaceModule {
    pub source: String,
    pub version: Option<String>,
    /// The module block's label, which is part of each resource's address. The default is "this".
    pub name: Option<String>,
    pub outputs: Option<Vec<WorkspaceOutput>>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct WorkspaceOutput {
    pub name: String,
    pub sensitive: Option<bool>,
    /// Its key in the ConfigMap or the Secret. The default is its name.
    pub key: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StateSharing {
    pub all_workspaces: Option<bool>,
    pub workspaces: Option<Vec<Reference>>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TeamAccess {
    pub team: Reference,
    /// read, plan, write, admin or custom.
    pub access: String,
    pub custom: Option<CustomAccess>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CustomAccess {
    pub runs: Option<String>,
    pub variables: Option<String>,
    pub state_versions: Option<String>,
    pub sentinel: Option<String>,
    pub run_tasks: Option<bool>,
    pub workspace_locking: Option<bool>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Notification {
    pub name: String,
    /// email, generic, microsoft-teams or slack.
    #[serde(rename = "type")]
    pub kind: String,
    /// The default is true.
    pub enabled: Option<bool>,
    pub url: Option<String>,
    pub token: Option<String>,
    pub triggers: Option<Vec<String>>,
    pub email_addresses: Option<Vec<String>>,
    /// Members of the organization, by their email addresses.
    pub email_users: Option<Vec<String>>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RunTask {
    pub id: Option<String>,
    pub name: Option<String>,
    pub enforcement_level: Option<String>,
    pub stage: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WorkspaceStatus {
    pub conditions: Option<Vec<Condition>>,
    /// The last one whose settings and variables all reached the server.
    pub observed_generation: Option<i64>,
    #[serde(rename = "workspaceID")]
    pub workspace_id: Option<String>,
    pub terraform_version: Option<String>,
    /// The workspace's current run, whoever started it.
    pub run_status: Option<RunRecord>,
    /// The last plan-only run that an annotation asked for.
    pub plan: Option<RunRecord>,
    pub variables: Option<Vec<VariableRecord>>,
    /// The ids of the sets that were attached for this resource.
    pub variable_sets: Option<Vec<String>>,
    #[serde(rename = "destroyRunID")]
    pub destroy_run_id: Option<String>,
    /// Stands for the settings as they were last written.
    #[serde(rename = "settingsID")]
    pub settings_id: Option<String>,
    /// Stands for the code and variables that runOnChange last ran.
    #[serde(rename = "changeID")]
    pub change_id: Option<String>,
    /// The last request by annotation that got its run.
    #[serde(rename = "requestID")]
    pub request_id: Option<String>,
    #[serde(default, skip_serializing_if = "Ledger::is_empty")]
    pub ledger: Ledger,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct VariableRecord {
    pub name: String,
    pub category: String,
    pub id: String,
    #[serde(rename = "versionID")]
    pub version_id: String,
    /// A digest of a plain value. For a secret one, only where it came from.
    #[serde(rename = "valueID")]
    pub value_id: String,
}
