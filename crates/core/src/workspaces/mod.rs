//! Workspaces: one folder of one repository, with its variables, state and queue of runs.

mod authorization;
mod deletion;
pub(crate) mod module;
mod search;
mod settings;
mod source;
mod tags;
mod upkeep;

pub(crate) use deletion::purge_deleted;
pub use deletion::{RESTORABLE_DAYS, delete, find_deleted, list_deleted, restore};
use furrow_model::access::Rights;
use furrow_model::ids::{
    ConfigurationId, OrganizationId, PoolId, ProjectId, RunId, SshKeyId, StateVersionId, TeamId, WorkflowId,
    WorkspaceId,
};
use furrow_model::lifecycle::RunStatus;
use furrow_model::modules::Call;
use furrow_model::triggers::Triggers;
use furrow_model::versions::Constraint;
use furrow_model::{Engine, Source, StateBackend, WorkingDirectory};
pub use search::{Filter, browse, find_all, find_named, list};
pub(crate) use search::{names_for, require_own, sift};
pub use settings::{Changes, Execution, create, update};
pub(crate) use source::still_following;
pub use source::{Followed, SourceChanges, TriggerChanges};
pub use tags::{TagEdit, Tags, parse_tags};
pub(crate) use upkeep::note_activity;
pub use upkeep::{Upkeep, UpkeepChanges};
use uuid::Uuid;

use crate::access::{Action, Actor, Permitted, Protected, Scope};
use crate::locks::{self, Lock};
use crate::{App, Error, Result, Time, Tx};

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
    pub tags: Tags,
    pub engine: Engine,
    /// A version or a constraint. Empty leaves the choice to the repository.
    pub engine_version: String,
    /// The exact version that a run is expected to use, if any is known.
    pub resolved_version: Option<String>,
    /// Runs happen on people's own machines, and only the state is here.
    pub is_local: bool,
    /// The value of `terraform.workspace`. Empty leaves it to the code.
    pub terraform_workspace: String,
    /// Whether the runs of all of the organization's workspaces may read its state.
    pub global_remote_state: bool,
    /// The upload that runs use if there is no repository.
    pub configuration: Option<ConfigurationId>,
    pub terragrunt: bool,
    /// `None` for the servers' local executors.
    pub pool: Option<PoolId>,
    /// These two are both there or both not.
    pub source: Option<Source>,
    pub repository: Option<Followed>,
    /// What runs, if it is set. A repository then only brings its connection.
    pub module: Option<Call>,
    pub triggers: Triggers,
    /// For the modules and submodules that it fetches over SSH.
    pub ssh_key: Option<SshKeyId>,
    pub working_directory: WorkingDirectory,
    pub state_backend: Option<StateBackend>,
    pub auto_apply: bool,
    pub allow_destroy_plan: bool,
    pub required_approvals: i32,
    /// With its name. `None` lets anyone approve who may apply.
    pub approval_team: Option<(TeamId, String)>,
    /// With its name. `None` is plan, confirm, apply.
    pub workflow: Option<(WorkflowId, String)>,
    pub upkeep: Upkeep,
    /// The run whose code drift is measured against.
    pub baseline: Option<RunId>,
    pub open_findings: i64,
    /// A finding keeps its runs from applying by themselves.
    pub is_paused: bool,
    /// No run applies by itself, because the installation was restored and no administrator has resumed it.
    pub awaits_resume: bool,
    /// As of a check since the last apply.
    pub is_drifted: bool,
    /// The latest run that was allowed to apply.
    pub current_run: Option<(RunId, RunStatus)>,
    pub state_version: Option<StateVersionId>,
    /// `None` when the engine encrypted the state.
    pub resources: Option<i64>,
    pub lock: Option<Lock>,
    pub created_at: Time,
    pub updated_at: Time,
    pub deleted_at: Option<Time>,
}

impl Workspace {
    pub fn has_code(&self) -> bool {
        self.module.is_some() || self.source.is_some() || self.configuration.is_some()
    }

    /// Whether it ignores pushes and pull requests until someone starts a run in it.
    pub fn awaits_first_run(&self) -> bool {
        let has_never_run = self.repository.as_ref().is_some_and(|repository| !repository.has_run);
        has_never_run && self.module.is_none() && !self.is_local && !self.triggers.queue_all_runs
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

/// The exact setting, else what the latest run used, else what an executor has, if the setting allows it.
fn expected_version(setting: &str, latest: Option<String>, at_hand: Vec<String>) -> Option<String> {
    let constraint: Constraint = setting.parse().ok()?;
    let mut known = constraint.exact().map(ToString::to_string).into_iter().chain(latest).chain(at_hand);
    known.find(|version| version.parse().is_ok_and(|version| constraint.admits(&version)))
}

/// In the order of `ids`.
async fn load(tx: &mut Tx, ids: &[Uuid]) -> Result<Vec<Workspace>> {
    let rows = sqlx::query!(
        r#"SELECT w.id, w.organization_id, o.name AS organization, w.name, w.description, w.engine, w.identifier,
                  w.repository_id, r.address AS "address?", r.name AS "repository?", r.connection_id, r.hook_url,
                  r.problems ? 'polling' AS is_unreadable, w.last_run_position,
                  c.provider AS "provider?", w.triggers, w.ssh_key_id, w.module,
                  (SELECT lacks_folder FROM handled_commits WHERE workspace_id = w.id),
                  (SELECT observed_at >= doubted_at FROM observations WHERE workspace_id = w.id) AS is_observed,
                  w.reference, w.submodules, w.working_directory, w.state_backend, w.auto_apply, w.allow_destroy_plan,
                  w.current_run_id, w.run_status AS "run_status: RunStatus", w.state_version_id, s.resources,
                  w.engine_version, w.terragrunt, w.pool_id, w.created_at, w.updated_at, w.deleted_at,
                  w.project_id, p.name AS project, w.tags, w.resolved_version, w.is_local, w.terraform_workspace,
                  w.global_remote_state, w.configuration_id, w.required_approvals, w.approval_team_id,
                  (SELECT name FROM teams WHERE id = w.approval_team_id) AS approval_team,
                  w.workflow_id, (SELECT name FROM workflows WHERE id = w.workflow_id) AS workflow, w.convergence_check, w.assess_at,
                  w.drift_repair, w.auto_destroy_at, w.idle_time, w.idle_hours, w.baseline_run_id,
                  (SELECT count(*) FROM findings WHERE workspace_id = w.id AND is_open) AS "open_findings!",
                  EXISTS (SELECT FROM findings WHERE workspace_id = w.id AND is_pausing) AS "is_paused!",
                  (SELECT awaits_resume FROM installation) AS "awaits_resume!",
                  (SELECT resources_drifted > 0 AND baseline_run_id = w.baseline_run_id FROM assessments
                   WHERE workspace_id = w.id ORDER BY created_at DESC LIMIT 1) AS is_drifted,
                  (SELECT engines -> w.engine FROM executors WHERE pool_id = coalesce(w.pool_id, $2)
                   ORDER BY last_seen_at DESC LIMIT 1) AS "at_hand: sqlx::types::Json<Vec<String>>"
           FROM workspaces w JOIN organizations o ON o.id = w.organization_id JOIN projects p ON p.id = w.project_id
           LEFT JOIN state_versions s ON s.id = w.state_version_id
           LEFT JOIN repositories r ON r.id = w.repository_id LEFT JOIN connections c ON c.id = r.connection_id
           WHERE w.id = ANY((SELECT $1::uuid[])::uuid[]) ORDER BY array_position($1, w.id)"#,
        ids,
        crate::pools::LOCAL,
    );
    let rows = rows.fetch_all(&mut *tx).await?;
    let mut locks = locks::load(tx, ids).await?;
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
            row.at_hand.unwrap_or_default().0,
        ),
        engine_version: row.engine_version,
        project_id: row.project_id,
        project: row.project,
        tags: row.tags.0,
        is_local: row.is_local,
        terraform_workspace: row.terraform_workspace,
        global_remote_state: row.global_remote_state,
        configuration: row.configuration_id,
        terragrunt: row.terragrunt,
        pool: row.pool_id,
        repository: row.repository_id.zip(row.repository).map(|(id, name)| Followed {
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
        triggers: row.triggers.0,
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
        auto_apply: row.auto_apply,
        allow_destroy_plan: row.allow_destroy_plan,
        required_approvals: row.required_approvals,
        approval_team: row.approval_team_id.zip(row.approval_team),
        workflow: row.workflow_id.zip(row.workflow),
        upkeep: Upkeep {
            convergence_check: row.convergence_check,
            assess_at: row.assess_at,
            drift_repair: row.drift_repair,
            auto_destroy_at: row.auto_destroy_at,
            idle_time: row.idle_time,
            idle_hours: row.idle_hours,
        },
        baseline: row.baseline_run_id,
        open_findings: row.open_findings,
        is_paused: row.is_paused,
        awaits_resume: row.awaits_resume,
        is_drifted: row.is_drifted == Some(true),
        current_run: row.current_run_id.zip(row.run_status),
        state_version: row.state_version_id,
        resources: if row.state_version_id.is_some() { row.resources } else { Some(0) },
        lock: locks.remove(&row.id),
        created_at: row.created_at,
        updated_at: row.updated_at,
        deleted_at: row.deleted_at,
    });
    Ok(workspaces.collect())
}

/// Takes the row lock under which a workspace's runs, lock and state change.
pub(crate) async fn lock_row(tx: &mut Tx, id: WorkspaceId) -> Result<()> {
    sqlx::query!("SELECT id FROM workspaces WHERE id = $1 FOR NO KEY UPDATE", id.uuid()).fetch_optional(tx).await?;
    Ok(())
}

/// Takes the row lock, and reads the workspace as it is under that lock.
pub(crate) async fn for_update(tx: &mut Tx, id: WorkspaceId) -> Result<Workspace> {
    lock_row(tx, id).await?;
    get(tx, id).await
}

/// For the server's own use.
pub(crate) async fn get(tx: &mut Tx, id: WorkspaceId) -> Result<Workspace> {
    let workspace = load(tx, &[id.uuid()]).await?.pop();
    workspace.filter(|workspace| workspace.deleted_at.is_none()).ok_or(Error::NotFound("workspace"))
}

pub async fn find(app: &App, actor: &Actor, id: WorkspaceId) -> Result<Permitted<Workspace>> {
    let stored = load(&mut *app.db.acquire().await?, &[id.uuid()]).await?.pop();
    actor.see(stored.filter(|workspace| workspace.deleted_at.is_none()))
}

pub async fn find_by_name(app: &App, actor: &Actor, organization: &str, name: &str) -> Result<Permitted<Workspace>> {
    let id = sqlx::query_scalar!(
        "SELECT w.id FROM workspaces w JOIN organizations o ON o.id = w.organization_id
         WHERE lower(o.name) = lower($1) AND lower(w.name) = lower($2) AND w.deleted_at IS NULL",
        organization,
        name
    );
    find(app, actor, id.fetch_optional(&app.db).await?.ok_or(Error::NotFound("workspace"))?).await
}
