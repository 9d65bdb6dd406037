//! The messages between an executor and the server.
//!
//! Executors are upgraded later than servers, so a field added here needs a default.

pub mod limits;
pub mod pods;

use serde::{Deserialize, Serialize};

use self::limits::{ExecutorLimits, JobLimits};
use crate::ids::{ConfigurationId, ExecutorId, JobId, RunId, WorkspaceId};
use crate::plan::Counts;
use crate::run::lifecycle::StepKind;
use crate::run::stages::StageTimes;
use crate::run::state_operation::StateCommand;
use crate::variables::Variable;
use crate::workflow::Workflow;
use crate::workspace::Environment;
use crate::{Engine, Problem, RunOptions, Source, StateBackend, WorkingDirectory};

pub const PREFIX: &str = "/api/executor/v1";
/// The protocol's revision. Raise it when a job gains something that an older executor would ignore with a wrong
/// result. Revision 1 added excluded resources, and the former labels of module workspaces. Revision 2 added var
/// files, backend settings, state operations, tests, and the outputs of Terragrunt's dependencies. Revision 3
/// added newer providers for a plan of a workspace's own code, and an imported workspace's host aliases. Revision 4
/// added previews, in which Terragrunt's mock outputs do not count.
pub const REVISION: u32 = 4;
pub const MAX_LOCK_FILE_BYTES: usize = 1 << 20;
pub const MAX_SEGMENT_BYTES: usize = 1 << 20;
pub const MAX_LOG_BYTES: u64 = 1 << 30;

/// The root paths of the protocols by which engines install modules and providers.
pub const MODULES: &str = "/api/registry/v1/modules/";
pub const PROVIDERS: &str = "/api/registry/v1/providers/";
pub const MIRROR: &str = "/api/registry/v1/mirror/";

/// The service discovery document for the server at `address`, which has no trailing slash.
pub fn services(address: &str) -> serde_json::Value {
    let api = ["tfe.v2", "tfe.v2.1", "tfe.v2.2", "state.v2"].map(|name| (name, "/api/v2/"));
    let all = api.into_iter().chain([("modules.v1", MODULES), ("providers.v1", PROVIDERS)]);
    all.map(|(name, path)| (name, format!("{address}{path}"))).collect()
}

/// The root of the server's git endpoint, below [`PREFIX`].
pub const GIT: &str = "/git/";

/// The path below [`GIT`] that stands for a clone address, or for a prefix of one.
pub fn git_path(address: &str) -> String {
    address.split_once("://").map_or_else(|| format!("scp/{address}"), |(scheme, rest)| format!("{scheme}/{rest}"))
}

/// The inverse of [`git_path`].
pub fn git_address(path: &str) -> Option<String> {
    let (scheme, rest) = path.split_once('/')?;
    Some(if scheme == "scp" { rest.to_owned() } else { format!("{scheme}://{rest}") })
}

/// How often an executor repeats its [`Presence`].
pub const PRESENCE_PERIOD: std::time::Duration = std::time::Duration::from_secs(15);

crate::text_enum! {
    pub enum Phase {
        Working = "working",
        /// The executor takes no more jobs. Its open claim is answered at once.
        Draining = "draining",
        Exited = "exited",
    }
}

/// An executor's report on itself.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Presence {
    pub executor: ExecutorId,
    pub name: String,
    pub version: String,
    pub isolation: Isolation,
    pub slots: u16,
    #[serde(default)]
    pub job_limits: Option<ExecutorLimits>,
    /// Why the executor takes no jobs, such as that its machine has no sandbox.
    #[serde(default)]
    pub problem: Option<String>,
    /// The versions of each engine that the executor has without a download, in order of preference.
    pub engines: std::collections::BTreeMap<String, Vec<String>>,
    pub phase: Phase,
}

/// An executor's request for a job. The server waits a while for one before it answers.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Claim {
    pub executor: ExecutorId,
    /// The ticket stays the same until a job arrives, so that a job whose answer was lost is handed over again.
    pub ticket: uuid::Uuid,
    /// The address at which this executor and its engines reach the server.
    pub address: String,
    /// Whether the claim asks only for a job whose answer was lost, and not for a new one.
    pub is_last: bool,
    /// The executor's [`REVISION`].
    #[serde(default)]
    pub revision: u32,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Job {
    pub id: JobId,
    pub kind: StepKind,
    /// The token for the executor's reports on this job.
    pub token: String,
    /// The token for the engine. The run's code can read it, so it is valid only for this workspace's state.
    pub state_token: String,
    pub run: RunId,
    pub organization: String,
    pub organization_id: crate::ids::OrganizationId,
    pub workspace: WorkspaceId,
    pub workspace_name: String,
    #[serde(default)]
    pub project_id: String,
    #[serde(default)]
    pub project_name: String,
    /// The host, and any port, by which users' code names this installation.
    pub public_host: String,
    pub plan_only: bool,
    pub save_plan: bool,
    pub spec: Spec,
    pub variables: Vec<Variable>,
    /// The keys of the Terraform variables that come from variable sets. The code need not declare these.
    #[serde(default)]
    pub set_variable_keys: Vec<String>,
    /// Further texts to mask: secrets that the state may hold, and that are not among the variables.
    #[serde(default)]
    pub other_secrets: Vec<String>,
    /// The `.terraform.lock.hcl` of a module workspace. Empty if it has none.
    #[serde(default)]
    pub lock_file: String,
    /// For moving the state back: the serial that the code's backend had when Furrow took its state over.
    #[serde(default)]
    pub moved_serial: i64,
    /// Git fetches the addresses that begin with one of these from the server. See [`git_path`].
    #[serde(default)]
    pub git_prefixes: Vec<String>,
    /// The hosts whose providers the server's mirror has.
    #[serde(default)]
    pub mirrored_registries: Vec<String>,
    /// Whether Furrow holds any state for the workspace.
    pub has_state: bool,
    #[serde(default)]
    pub state_bytes: u64,
    /// Whether a run has applied against the code's own backend since that state was written.
    pub state_is_outdated: bool,
    /// The commit and engine version that an earlier job of the run resolved.
    pub binding: Option<Binding>,
    /// The offsets at which this job's part of the log and of the events begins.
    pub log_offset: u64,
    pub events_offset: u64,
    /// A text that says what the apply will wait for. It is appended to the log of a plan that has changes.
    pub approval_notice: Option<String>,
    /// A text that says that other workspaces read the outputs. It is appended to the log of a plan that changes one.
    #[serde(default)]
    pub readers_notice: Option<String>,
    /// The kind of the repository's host, with the name that Terrakube's scripts expect.
    #[serde(default)]
    pub vcs_type: String,
    /// How long the job was queued before this claim.
    #[serde(default)]
    pub queued_milliseconds: u64,
    /// The limits that the pool sets.
    #[serde(default)]
    pub limits: JobLimits,
    pub lease_seconds: u64,
    pub grace_seconds: u64,
}

/// The settings that a run copies when it is created.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spec {
    pub code: Code,
    pub is_from_cli: bool,
    pub working_directory: WorkingDirectory,
    pub engine: Engine,
    /// A version or a constraint. If it is empty, the repository decides.
    pub engine_version: String,
    pub terragrunt: bool,
    pub state_backend: Option<StateBackend>,
    /// The value of `terraform.workspace`. If it is empty, the code decides.
    pub terraform_workspace: String,
    pub options: RunOptions,
    #[serde(default)]
    pub workflow: Option<Workflow>,
    /// Whether to plan again after the apply.
    #[serde(default)]
    pub convergence_check: bool,
    /// Whether the run tries a workflow that is not saved, on the code of a past run.
    #[serde(default)]
    pub is_trial: bool,
    /// Whether the run shows what another workspace's plan would do to this one.
    #[serde(default)]
    pub is_preview: bool,
    #[serde(default)]
    pub environment: Environment,
    /// Whether the plan's job runs the code's tests, either in place of a plan or after it.
    #[serde(default)]
    pub runs_tests: bool,
    /// The hosts of the system that the workspace was imported from, which the job treats as this server.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub host_aliases: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Code {
    Repository(Source),
    Upload(ConfigurationId),
    Module(crate::modules::Call),
}

impl Spec {
    /// The commit of the push or the pull request that started the run.
    pub fn pinned_commit(&self) -> Option<&String> {
        if let Code::Repository(source) = &self.code { source.commit.as_ref() } else { None }
    }

    /// Whether its code is that of a pull request. A drift check has such code if a pull request has applied last.
    pub fn has_unmerged_code(&self) -> bool {
        let is_unmerged =
            |reference: &str| reference.starts_with("refs/pull/") || crate::vcs::queued_pull(reference).is_some();
        matches!(&self.code, Code::Repository(source) if is_unmerged(&source.reference))
    }

    /// The lowest [`REVISION`] that an executor needs to run a job of this kind correctly.
    pub fn needed_revision(&self, kind: StepKind) -> u32 {
        let has_former_names = self.module().is_some_and(|call| !call.former_names.is_empty());
        match kind {
            _ if self.is_preview && self.terragrunt => 4,
            _ if self.ignores_lock_file() || !self.host_aliases.is_empty() => 3,
            _ if self.environment != Environment::default() || self.options.state_operation.is_some() => 2,
            // The other options have had their effect once the plan is saved.
            StepKind::Apply => 0,
            StepKind::Plan if self.terragrunt || self.runs_tests => 2,
            StepKind::Plan => u32::from(!self.options.exclude.is_empty() || has_former_names),
        }
    }

    /// Whether `init` is to run with `-upgrade`. A module workspace gets newer providers by getting no lock file.
    pub fn ignores_lock_file(&self) -> bool {
        self.options.upgrade_providers && self.module().is_none()
    }

    pub fn state_command(&self) -> Option<StateCommand> {
        self.options.state_operation.as_ref().map(|operation| operation.command)
    }

    /// The phase whose cloud identity and variables a job of this kind gets. Tests create resources, so they get those of
    /// an apply.
    pub fn identity_phase(&self, kind: StepKind) -> StepKind {
        if self.runs_tests { StepKind::Apply } else { kind }
    }

    /// Whether the run has a plan. A workflow that has only scripts does not.
    pub fn plans(&self) -> bool {
        self.workflow.as_ref().is_none_or(|workflow| workflow.has(crate::workflow::Kind::Plan))
    }

    /// Whether the run plans all of the code, as it is to be applied.
    pub fn plans_all_code(&self) -> bool {
        let RunOptions { destroy, refresh_only, state_operation, tests, .. } = &self.options;
        let is_special = *destroy || *refresh_only || state_operation.is_some() || tests.is_some();
        self.plans() && !is_special && !self.options.is_partial()
    }

    pub fn module(&self) -> Option<&crate::modules::Call> {
        if let Code::Module(call) = &self.code { Some(call) } else { None }
    }

    pub fn upload(&self) -> Option<ConfigurationId> {
        if let Code::Upload(id) = self.code { Some(id) } else { None }
    }
}

/// The answer to a Terragrunt unit that asks for the outputs of another unit.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "answer", rename_all = "kebab-case")]
pub enum DependencyOutputs {
    /// The outputs as `output -json` prints them.
    Given {
        json: String,
    },
    /// Furrow does not keep the unit's state, so the engine must read the unit's backend.
    InOwnBackend,
    Refused {
        why: String,
    },
}

/// A request for a token that identifies the job to a cloud.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct IdentityRequest {
    pub audience: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct IdentityToken {
    pub token: String,
    pub subject: String,
    pub lifetime_seconds: u64,
}

/// The commit and the engine version that all jobs of a run use.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Binding {
    /// The commit, or `None` if the code does not come from a repository.
    pub commit: Option<Commit>,
    pub engine_version: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Commit {
    pub id: String,
    pub summary: String,
    pub author: String,
}

impl Commit {
    pub fn short_id(&self) -> &str {
        self.id.get(..10).unwrap_or(&self.id)
    }
}

crate::text_enum! {
    /// What the server tells a running job to do.
    pub enum Order {
        Continue = "continue",
        Interrupt = "interrupt",
        Kill = "kill",
    }
}

crate::text_enum! {
    /// The ways to isolate a job from the executor's machine, strongest first.
    pub enum Isolation {
        Bubblewrap = "bubblewrap",
        Landlock = "landlock",
        None = "none",
    }
}

/// Renews a job's lease. The server answers with the same type of message, as soon as its order differs from this one.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Heartbeat {
    pub order: Order,
}

crate::text_enum! {
    /// An append-only output of a step.
    pub enum Stream {
        Log = "log",
        Events = "events",
    }
}

crate::text_enum! {
    /// A file that a plan produces.
    pub enum Artifact {
        /// The saved plan, with all the files that the plan wrote.
        Bundle = "bundle",
        PlanJson = "plan-json",
        /// The JSON from which the CLIs render a saved plan.
        RedactedPlan = "redacted-plan",
        /// What the run's page shows. See [`crate::plan::review`].
        Review = "review",
    }
}

pub const MAX_REPORT_BYTES: usize = 512 << 10;

/// What a script of the workflow has attached to the run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    /// The script's position in the workflow. A second report from the same script replaces the first.
    pub position: u16,
    pub title: String,
    /// Empty if the script has handed in only a cost estimate.
    pub markdown: String,
    pub cost: Option<crate::run::cost::CostEstimate>,
}

/// An executor's last report on a job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FinalReport {
    #[serde(flatten)]
    pub outcome: Outcome,
    #[serde(default)]
    pub stage_times: StageTimes,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "result", rename_all = "kebab-case")]
pub enum Outcome {
    Planned {
        changes: bool,
        counts: Counts,
        #[serde(default, rename = "outline")]
        summary: Option<crate::plan::summary::PlanSummary>,
        /// A hash of [`crate::plan::summary::write_canonical_plan`].
        #[serde(default)]
        fingerprint: Option<String>,
        /// How many managed resources the apply would leave. Counted only if the code's own backend keeps the state.
        #[serde(default)]
        resources_after: Option<u32>,
        /// Whether the plan is known to change no output. That spares the server reading it.
        #[serde(default)]
        keeps_outputs: bool,
    },
    Applied {
        counts: Counts,
    },
    Failed {
        problem: Problem,
        counts: Counts,
    },
    Interrupted {
        counts: Counts,
    },
    /// The engine may have changed things that are not in the state.
    Incomplete {
        problem: Problem,
        counts: Counts,
    },
}

impl Outcome {
    pub fn counts(&self) -> Counts {
        let (Self::Planned { counts, .. }
        | Self::Applied { counts }
        | Self::Failed { counts, .. }
        | Self::Interrupted { counts }
        | Self::Incomplete { counts, .. }) = self;
        *counts
    }

    pub fn map_problem(self, edit: impl FnOnce(Problem) -> Problem) -> Self {
        match self {
            Self::Failed { problem, counts } => Self::Failed { problem: edit(problem), counts },
            Self::Incomplete { problem, counts } => Self::Incomplete { problem: edit(problem), counts },
            other => other,
        }
    }
}
