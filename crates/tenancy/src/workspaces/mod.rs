//! Workspaces: one folder of one repository, with its variables, state and queue of runs.

mod authorization;
mod conditions;
pub mod deletion;
pub mod environments;
pub mod handled_commits;
pub mod module;
pub mod observed_paths;
mod row_lock;
mod schedule;
mod search;
mod settings;
mod source;
pub mod state_lock;
pub mod tag_names;

pub use crate::organizations::defaults::Execution;
pub use crate::tags::{TagEdit, TagLists};
pub use authorization::require_move;
pub use conditions::{Condition, ConditionCounts};
pub use deletion::{RESTORABLE_DAYS, find_deleted, list_deleted, purge_deleted};
use furrow_model::access::Rights;
use furrow_model::code::versions::Constraint;
use furrow_model::ids::{
    ConfigurationId, OrganizationId, PoolId, ProjectId, RunId, SshKeyId, StateVersionId, TeamId, WorkflowId,
    WorkspaceId,
};
use furrow_model::modules::Call;
use furrow_model::run::lifecycle::RunStatus;
use furrow_model::workspace::Settings;
use furrow_model::workspace::as_written::AsWritten;
pub use furrow_model::workspace::tags::{Tags, format_tags, parse_tags};
use furrow_model::{Engine, Source, StateBackend, WorkingDirectory};
use furrow_platform::scope::Scope;
use furrow_platform::{Error, Result, Time, Tx};
pub use row_lock::{ApplyRecord, RowLock, WorkspaceForUpdate, for_update, lock_row};
pub use schedule::AutoDestroy;
pub use search::{
    Filter, Sort, browse, filter_visible, find_all, find_named, list, list_with_counts, matching_ids, require_own,
};
pub use settings::{Changes, create, update};
pub use source::{SourceChanges, TrackedRepository, lock_if_tracking};
use sqlx::types::Json;
use uuid::Uuid;

use self::state_lock::Lock;
use crate::Tenancy;
use crate::access::{Action, Actor, Permitted, Protected};
use crate::freezes::ActiveFreeze;
use crate::requirements::Inherited;

/// Stands in for the name of a workspace that the reader may not see. No workspace can have this name.
pub const HIDDEN_NAME: &str = "(a workspace that you cannot see)";

#[derive(Clone, Debug)]
pub struct Workspace {
    pub id: WorkspaceId,
    pub organization_id: OrganizationId,
    pub organization: String,
    pub name: String,
    pub description: String,
    pub project_id: ProjectId,
    pub project: String,
    /// Its own tags: both of `tag_lists` as one.
    pub tags: Tags,
    pub tag_lists: TagLists,
    pub project_tags: Tags,
    pub as_written: AsWritten,
    pub engine: Engine,
    /// A version or a constraint. Empty leaves the choice to the repository.
    pub engine_version: String,
    /// The exact version that a run is expected to use, if any is known.
    pub resolved_version: Option<String>,
    /// Whether runs happen on people's own machines, so that Furrow only keeps the state.
    pub is_local: bool,
    /// Whether `is_local` and `pool` follow the defaults of its project and its organization.
    pub inherits_execution: bool,
    pub is_pool_allowed: bool,
    pub is_connection_allowed: bool,
    /// Whether its admins may delete it while it has resources. Owners always may.
    pub allows_force_delete: bool,
    /// The value of `terraform.workspace`. Empty leaves it to the code.
    pub terraform_workspace: String,
    pub settings: Settings,
    /// The upload that runs use if there is no repository.
    pub configuration: Option<ConfigurationId>,
    /// `None` means the servers' local executors.
    pub pool: Option<PoolId>,
    /// `source` and `repository` are either both set or both `None`.
    pub source: Option<Source>,
    pub repository: Option<TrackedRepository>,
    /// If it is set, runs use this module, and the repository only supplies its connection's credentials.
    pub module: Option<Call>,
    /// The key with which runs fetch modules and submodules over SSH.
    pub ssh_key: Option<SshKeyId>,
    pub working_directory: WorkingDirectory,
    pub state_backend: Option<StateBackend>,
    /// The team's id and name. `None` lets anyone approve who may apply.
    pub approval_team: Option<(TeamId, String)>,
    /// The workflow's id and name. `None` means plan, confirm, apply.
    pub workflow: Option<(WorkflowId, String)>,
    /// When the next drift check is due. `None` if drift checks are off.
    pub next_drift_check: Option<Time>,
    pub auto_destroy: AutoDestroy,
    /// The run whose code drift is measured against.
    pub baseline: Option<RunId>,
    pub open_findings: i64,
    /// Whether a finding keeps runs from applying automatically.
    pub is_paused: bool,
    /// Whether auto-apply is off because the installation was restored and no administrator has resumed it.
    pub awaits_resume: bool,
    /// Whether a drift check since the last apply has found drift.
    pub is_drifted: bool,
    /// Whether an output that it reads from another workspace has changed since it last applied.
    pub is_outdated: bool,
    /// The latest run that was allowed to apply.
    pub current_run: Option<(RunId, RunStatus)>,
    pub state_version: Option<StateVersionId>,
    /// The number of resources in the state. `None` if the engine encrypted the state.
    pub resources: Option<i64>,
    /// Whether runs have applied against the code's own backend since Furrow's state was written.
    pub state_is_outdated: bool,
    /// While the code's own backend keeps the state: the copy that a run has last read, and its number of resources.
    pub backend_copy: Option<(StateVersionId, Option<i64>)>,
    pub lock: Option<Lock>,
    pub pull_request_lock: Option<state_lock::PullRequestLock>,
    /// The freezes that are in force here.
    pub freezes: Vec<ActiveFreeze>,
    /// Whether it was imported, and its source is still in charge.
    pub is_shadow: bool,
    /// The hosts that its runs treat as Furrow.
    pub host_aliases: Vec<String>,
    /// What its organization and then its project require of it.
    pub requirements: Vec<Inherited>,
    pub created_at: Time,
    pub updated_at: Time,
    pub deleted_at: Option<Time>,
}

impl Workspace {
    /// Its own choice of where its runs happen.
    pub fn execution(&self) -> Execution {
        if self.inherits_execution { Execution::Inherited } else { self.effective_execution() }
    }

    pub fn effective_execution(&self) -> Execution {
        Execution::of(self.is_local, self.pool)
    }

    /// Its own tags, and those of its project.
    pub fn effective_tags(&self) -> Tags {
        [&self.tag_lists.names, &self.project_tags, &self.tag_lists.bindings]
            .into_iter()
            .flat_map(Tags::clone)
            .collect()
    }

    /// Says why it can have no runs, if its pool or its connection is limited to other workspaces.
    pub fn out_of_scope(&self) -> Option<&'static str> {
        let pool =
            "The workspace may not use its pool. Choose another, or add the workspace to the pool's allowed ones.";
        let connection = "The workspace's project may not use the connection to its git host. Choose another, or add the \
                          project to the connection's allowed ones.";
        (!self.is_pool_allowed).then_some(pool).or((!self.is_connection_allowed).then_some(connection))
    }

    /// Whether runs use the backend that the code declares, and not Furrow's state.
    pub fn uses_own_backend(&self) -> bool {
        self.state_backend == Some(StateBackend::Own) && !self.is_local
    }

    /// The state whose resources and outputs describe the workspace, wherever its runs keep it.
    pub fn shown_state(&self) -> Option<StateVersionId> {
        if self.uses_own_backend() { self.backend_copy.map(|copy| copy.0) } else { self.state_version }
    }

    /// The number of resources in [`Self::shown_state`]. `None` if it is unknown.
    pub fn shown_resources(&self) -> Option<i64> {
        if self.uses_own_backend() { self.backend_copy?.1 } else { self.resources }
    }

    pub fn has_code(&self) -> bool {
        self.module.is_some() || self.source.is_some() || self.configuration.is_some()
    }

    /// Whether the workspace ignores pushes and pull requests until someone starts a run in it.
    pub fn awaits_first_run(&self) -> bool {
        let has_never_run = self.repository.as_ref().is_some_and(|repository| !repository.has_run);
        has_never_run && self.module.is_none() && !self.is_local && !self.settings.triggers.queue_all_runs
    }
}

impl Protected for Workspace {
    const NOUN: &str = "workspace";

    fn scope(&self) -> Scope {
        Scope::workspace(self.organization_id, self.project_id, self.id)
    }

    fn is_visible(&self, _: &Actor, rights: Rights) -> bool {
        rights.has(Action::See)
    }
}

/// Returns the first of these that `setting` allows: the version that it pins, the version of the latest run, or a
/// version that an executor has installed.
fn expected_version(setting: &str, latest: Option<String>, installed: Vec<String>) -> Option<String> {
    let constraint: Constraint = setting.parse().ok()?;
    let mut known = constraint.exact().map(ToString::to_string).into_iter().chain(latest).chain(installed);
    known.find(|version| version.parse().is_ok_and(|version| constraint.allows_installed(&version)))
}

/// Returns the workspaces in the order of `ids`, including deleted ones.
async fn load(tx: &mut Tx, ids: &[Uuid]) -> Result<Vec<Workspace>> {
    let rows = sqlx::query!(
        r#"SELECT w.id, w.organization_id, o.name AS organization, w.name, w.description, w.engine, w.identifier,
                  w.repository_id, r.address AS "address?", r.name AS "repository?", r.connection_id, r.hook_url,
                  r.problems ? 'polling' AS is_unreadable, w.last_run_position,
                  c.provider AS "provider?", w.triggers AS "settings: Json<Settings>", w.ssh_key_id, w.module,
                  (SELECT lacks_folder FROM handled_commits WHERE workspace_id = w.id),
                  (SELECT observed_at >= doubted_at FROM observations WHERE workspace_id = w.id) AS is_observed,
                  w.reference, w.submodules, w.working_directory, w.state_backend, w.auto_apply, w.allow_destroy_plan,
                  w.current_run_id, w.run_status AS "run_status: RunStatus", w.state_version_id, s.resources,
                  w.engine_version, w.terragrunt, w.pool_id, w.created_at, w.updated_at, w.deleted_at,
                  w.tag_names, p.tags AS project_tags, w.as_written, w.inherits_execution, w.assessments_enabled,
                  NOT o.settings @> '{"allow-force-delete-workspaces": false}' AS "allows_force_delete!",
                  coalesce(c.organization_scoped OR w.project_id = ANY(c.allowed_projects), true) AS "is_connection_allowed!",
                  coalesce((SELECT (organization_scoped OR w.id = ANY(allowed_workspaces) OR w.project_id = ANY(allowed_projects))
                                   AND w.id <> ALL(excluded_workspaces) FROM pools WHERE id = w.pool_id), true) AS "is_pool_allowed!",
                  w.project_id, p.name AS project, w.tags, w.resolved_version, w.is_local, w.terraform_workspace,
                  w.global_remote_state, w.configuration_id, w.required_approvals, w.approval_team_id,
                  (SELECT name FROM teams WHERE id = w.approval_team_id) AS approval_team,
                  w.workflow_id, (SELECT name FROM workflows WHERE id = w.workflow_id) AS workflow, w.convergence_check, w.assess_at,
                  w.drift_repair, w.auto_destroy_at, w.idle_time, w.idle_hours, w.baseline_run_id,
                  s.open_findings AS "open_findings!", s.is_paused AS "is_paused!",
                  (SELECT awaits_resume FROM installation) AS "awaits_resume!",
                  w.own_backend_applied_at > s.state_created_at AS state_is_outdated,
                  w.backend_copy_id AS "backend_copy_id: StateVersionId",
                  (SELECT resources FROM backend_copies WHERE id = w.backend_copy_id) AS copy_resources,
                  (SELECT to_jsonb(l) FROM locking_pull_requests l WHERE workspace_id = w.id) AS "pull_lock: Json<state_lock::PullRequestLock>",
                  (SELECT jsonb_agg(f) FROM workspace_freezes f WHERE workspace_id = w.id) AS "freezes: Json<Vec<ActiveFreeze>>",
                  EXISTS (SELECT FROM shadows WHERE workspace_id = w.id) AS "is_shadow!",
                  (SELECT record -> 'host-aliases' FROM imports WHERE workspace_id = w.id) AS "host_aliases: Json<Vec<String>>",
                  (SELECT jsonb_agg(to_jsonb(q) || jsonb_build_object('team', (SELECT name FROM teams WHERE id = q.approval_team_id)) ORDER BY q.project_id NULLS FIRST)
                   FROM requirements q WHERE owner_id IN (w.organization_id, w.project_id) AND (q.required_approvals > 0 OR q.workflow_id IS NOT NULL))
                      AS "requirements: Json<Vec<Inherited>>",
                  EXISTS (SELECT FROM outdated_reads WHERE workspace_id = w.id) AS "is_outdated!",
                  s.is_drifted, s.installed_versions AS "installed: Json<Vec<String>>"
           FROM workspaces w JOIN organizations o ON o.id = w.organization_id JOIN projects p ON p.id = w.project_id
           JOIN workspace_status s ON s.workspace_id = w.id
           LEFT JOIN repositories r ON r.id = w.repository_id LEFT JOIN connections c ON c.id = r.connection_id
           WHERE w.id = ANY((SELECT $1::uuid[])::uuid[]) ORDER BY array_position($1, w.id)"#,
        ids,
    );
    let rows = rows.fetch_all(&mut *tx).await?;
    let mut locks = state_lock::load(tx, ids).await?;
    let workspaces = rows.into_iter().map(|row| Workspace {
        id: row.id,
        organization_id: row.organization_id,
        organization: row.organization,
        name: row.name,
        description: row.description,
        engine: row.engine,
        resolved_version: expected_version(
            &row.engine_version,
            row.resolved_version,
            row.installed.unwrap_or_default().0,
        ),
        engine_version: row.engine_version,
        project_id: row.project_id,
        project: row.project,
        tags: row.tag_names.iter().map(|name| (name.clone(), String::new())).chain(row.tags.0.clone()).collect(),
        tag_lists: TagLists {
            names: row.tag_names.into_iter().map(|name| (name, String::new())).collect(),
            bindings: row.tags.0,
        },
        project_tags: row.project_tags.0,
        as_written: row.as_written.0,
        inherits_execution: row.inherits_execution,
        is_pool_allowed: row.is_pool_allowed,
        is_connection_allowed: row.is_connection_allowed,
        allows_force_delete: row.allows_force_delete,
        is_local: row.is_local,
        terraform_workspace: row.terraform_workspace,
        // These settings have columns of their own. The JSON column `triggers` holds all of the others.
        settings: Settings {
            global_remote_state: row.global_remote_state,
            terragrunt: row.terragrunt,
            auto_apply: row.auto_apply,
            allow_destroy_plan: row.allow_destroy_plan,
            required_approvals: row.required_approvals,
            convergence_check: row.convergence_check,
            assessments_enabled: row.assessments_enabled,
            drift_repair: row.drift_repair,
            ..row.settings.0
        },
        configuration: row.configuration_id,
        pool: row.pool_id,
        repository: row.repository_id.zip(row.repository).map(|(id, name)| TrackedRepository {
            id,
            name,
            identifier: row.identifier.unwrap_or_default(),
            provider: row.provider,
            is_unreadable: row.is_unreadable == Some(true),
            hook_url: row.hook_url,
            is_observed: row.is_observed == Some(true),
            lacks_folder: row.lacks_folder == Some(true),
            has_run: row.last_run_position.is_some(),
        }),
        module: row.module.map(|call| call.0),
        ssh_key: row.ssh_key_id,
        source: row.address.map(|repository| Source {
            repository,
            connection: row.connection_id,
            commit: None,
            reference: row.reference,
            submodules: row.submodules,
        }),
        working_directory: row.working_directory,
        state_backend: row.state_backend,
        approval_team: row.approval_team_id.zip(row.approval_team),
        workflow: row.workflow_id.zip(row.workflow),
        next_drift_check: row.assess_at,
        auto_destroy: AutoDestroy { at: row.auto_destroy_at, idle_time: row.idle_time, idle_hours: row.idle_hours },
        baseline: row.baseline_run_id,
        open_findings: row.open_findings,
        is_paused: row.is_paused,
        awaits_resume: row.awaits_resume,
        is_outdated: row.is_outdated,
        is_drifted: row.is_drifted == Some(true),
        current_run: row.current_run_id.zip(row.run_status),
        state_version: row.state_version_id,
        resources: if row.state_version_id.is_some() { row.resources } else { Some(0) },
        state_is_outdated: row.state_is_outdated == Some(true),
        backend_copy: row.backend_copy_id.map(|id| (id, row.copy_resources)),
        lock: locks.remove(&row.id),
        pull_request_lock: row.pull_lock.map(|lock| lock.0),
        freezes: row.freezes.unwrap_or_default().0,
        is_shadow: row.is_shadow,
        host_aliases: row.host_aliases.unwrap_or_default().0,
        requirements: row.requirements.unwrap_or_default().0,
        created_at: row.created_at,
        updated_at: row.updated_at,
        deleted_at: row.deleted_at,
    });
    Ok(workspaces.collect())
}

/// Reads a workspace without checking anyone's rights, for the server's own use.
pub async fn get(tx: &mut Tx, id: WorkspaceId) -> Result<Workspace> {
    let workspace = load(tx, &[id.uuid()]).await?.pop();
    workspace.filter(|workspace| workspace.deleted_at.is_none()).ok_or(Error::NotFound("workspace"))
}

pub async fn find(app: &Tenancy, actor: &Actor, id: WorkspaceId) -> Result<Permitted<Workspace>> {
    let stored = load(&mut *app.db.acquire().await?, &[id.uuid()]).await?.pop();
    actor.see(stored.filter(|workspace| workspace.deleted_at.is_none()))
}

pub async fn find_by_name(
    app: &Tenancy,
    actor: &Actor,
    organization: &str,
    name: &str,
) -> Result<Permitted<Workspace>> {
    let id = sqlx::query_scalar!(
        "SELECT w.id FROM workspaces w JOIN organizations o ON o.id = w.organization_id
         WHERE lower(o.name) = lower($1) AND lower(w.name) = lower($2) AND w.deleted_at IS NULL",
        organization,
        name
    );
    find(app, actor, id.fetch_optional(&app.db).await?.ok_or(Error::NotFound("workspace"))?).await
}
