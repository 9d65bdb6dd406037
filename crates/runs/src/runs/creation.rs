//! Creates runs.
//!
//! A run copies the workspace's settings and variables, so that later changes to them do not affect it.

use furrow_model::code::versions::Constraint;
use furrow_model::ids::{ChangeSetId, ConfigurationId, PoolId, PullRequestId, RunId, StepId, UserId, WorkflowId};
use furrow_model::protocol::{Code, Spec};
use furrow_model::run::apply_gate::AutoApply;
use furrow_model::run::lifecycle::{Event, RunStatus, StepKind};
use furrow_model::run::origin::Origin;
use furrow_model::variables::{Category, Variable};
use furrow_model::workflow::{Kind, Workflow};
use furrow_model::{RunOptions, StateBackend};
use furrow_platform::audit::AuditEntry;
use furrow_platform::database::BEGIN_WITH_GENERIC_PLANS;
use furrow_platform::{Error, Result, Tx, names};
use furrow_tenancy::access::{Action, Permitted};
use furrow_tenancy::variables::{effective, secrets};
use furrow_tenancy::workspaces::{self, Workspace, WorkspaceForUpdate};
use furrow_tenancy::{pools, workflows};
use sqlx::types::Json;

use super::{
    Run, advance, approvals, auto_apply, find, start_next, state_operations, superseding, test_runs, upstream,
};
use crate::{Runs, StatusChange, configurations};

pub struct Request {
    pub origin: Origin,
    pub message: String,
    pub plan_only: bool,
    /// Whether the run plans without the workspace's lock, and takes the lock only once it is confirmed.
    pub save_plan: bool,
    /// `None` uses the workspace's setting.
    pub auto_apply: Option<bool>,
    /// `None` uses the workspace's module, its repository, or else its current upload.
    pub configuration: Option<ConfigurationId>,
    /// Variables for this run alone, as pairs of a key and a value in HCL.
    pub variables: Vec<(String, String)>,
    pub options: RunOptions,
    /// `None` uses the workspace's workflow.
    pub workflow: Option<WorkflowId>,
    /// Replaces the workspace's engine version. Only a plan-only run may set it.
    pub engine_version: Option<String>,
    /// Replaces the workspace's engine. It counts only together with `engine_version`.
    pub engine: Option<furrow_model::Engine>,
    /// Replaces the head of the workspace's branch. Only a shadow's run may set it.
    pub commit: Option<String>,
    /// If this is set and the creator already has a run with this message in the workspace, that run is returned.
    pub once: bool,
    /// The time at which a scheduled destroy was due.
    pub due_at: Option<furrow_platform::Time>,
}

impl Request {
    pub fn new(origin: Origin, options: RunOptions) -> Self {
        let (message, variables) = Default::default();
        Self {
            origin,
            message,
            plan_only: false,
            save_plan: false,
            auto_apply: None,
            configuration: None,
            workflow: None,
            engine_version: None,
            engine: None,
            commit: None,
            once: false,
            due_at: None,
            variables,
            options,
        }
    }

    /// Creates a person's run as part of a wave, which is a group of runs that keep the order of their workspaces'
    /// dependencies. The caller must have checked the person's rights.
    pub async fn store_in_wave(
        self,
        app: &Runs,
        tx: &mut Tx,
        workspace: &Permitted<Workspace>,
        mut locked: WorkspaceForUpdate,
        wave: uuid::Uuid,
    ) -> Result<RunId> {
        let provenance = Provenance { wave: Some(wave), ..Provenance::by_user(workspace) };
        use_released_tag(tx, &mut locked).await?;
        store(app, tx, locked, provenance, self, Vec::new()).await
    }
}

/// Who or what creates a run, and how the run is related to others.
pub(super) struct Provenance {
    pub audit_entry: AuditEntry,
    /// A workflow that is not saved, and that the run uses in place of any other.
    pub draft_workflow: Option<Workflow>,
    pub creator: Option<UserId>,
    pub author: Option<UserId>,
    pub creator_may_apply: bool,
    pub cause: Option<String>,
    pub pull: Option<PullRequestId>,
    pub change_set: Option<ChangeSetId>,
    /// `None` begins a new wave.
    pub wave: Option<uuid::Uuid>,
}

impl Provenance {
    pub fn new(audit_entry: AuditEntry) -> Self {
        Self {
            audit_entry,
            draft_workflow: None,
            creator: None,
            author: None,
            creator_may_apply: true,
            cause: None,
            pull: None,
            change_set: None,
            wave: None,
        }
    }

    pub fn by_user(workspace: &Permitted<Workspace>) -> Self {
        Self {
            creator: Some(workspace.actor().id),
            author: workspace.actor().person,
            creator_may_apply: workspace.allows(Action::Apply),
            ..Self::new(workspace.audit("run.create"))
        }
    }
}

/// Creates a run in a transaction of its own, and loads it.
pub async fn create(app: &Runs, workspace: &Permitted<Workspace>, request: Request) -> Result<Permitted<Run>> {
    let mut tx = app.db.begin_with(BEGIN_WITH_GENERIC_PLANS).await?;
    let id = insert(app, &mut tx, workspace, request).await?;
    tx.commit().await?;
    find(app, workspace.actor(), id).await
}

fn check_variables(variables: Vec<(String, String)>) -> Result<Vec<Variable>> {
    let check = |(key, value)| {
        let variable = Variable { key, value, category: Category::Terraform, hcl: true, sensitive: false };
        let refusal = |(_, why)| Error::invalid("variables", format!("The run's variable {}: {why}", variable.key));
        variable.check().map_err(refusal)?;
        Ok(variable)
    };
    variables.into_iter().map(check).collect()
}

fn refuse_if_impossible(workspace: &Workspace, request: &Request) -> Result<()> {
    let command = request.options.state_operation.as_ref().map(|it| it.command);
    let why = if workspace.is_local {
        "The workspace's execution mode is local, so its runs happen on your own machine. Change its settings first."
    } else if workspace.is_shadow && (!request.plan_only || request.options.tests.is_some()) {
        furrow_tenancy::imports::SHADOW_REFUSAL
    } else if let Some(why) = workspace.out_of_scope() {
        why
    } else if request.options.destroy && !workspace.settings.allow_destroy_plan {
        "The workspace does not allow destroy runs. Change its settings first."
    } else if request.origin == Origin::Cli && workspace.state_backend == Some(StateBackend::Own) {
        "The workspace keeps the code's own backend, which here is Furrow itself. Set its state-backend to furrow."
    } else if workspace.module.is_some()
        && request.configuration.is_some()
        && request.origin == Origin::Cli
        && !request.plan_only
    {
        "The workspace runs a module, which uploaded code would replace. Start the run on its page, or clear its module."
    } else if request.save_plan && (command.is_some() || request.options.tests.is_some()) {
        "A state operation or a test run cannot be saved for later. Leave save-plan out."
    } else if let Some(why) = command.and_then(|command| state_operations::why_not_movable(workspace, command)) {
        why
    } else if request.save_plan && request.plan_only {
        "A plan-only run cannot be saved for an apply. Choose one."
    } else if request.options.upgrade_providers && workspace.module.is_none() && !request.plan_only {
        "Only a plan-only run or a module workspace has upgrade-providers. Run `init -upgrade` in your code, and commit its lock file."
    } else {
        return request.options.check(workspace.engine).map_err(|why| Error::invalid("", why));
    };
    Err(Error::invalid("", why))
}

/// Finds the actor's first run with this message. Call it with the workspace's row locked, so that the second of two
/// concurrent requests finds the run of the first.
async fn find_by_message(tx: &mut Tx, workspace: &Permitted<Workspace>, message: &str) -> Result<Option<RunId>> {
    let message = names::prose("message", message)?;
    if message.is_empty() {
        return Err(Error::invalid("message", "A run that starts only once is known by its message. Give one."));
    }
    let earlier = sqlx::query_scalar!(
        "SELECT id FROM runs WHERE workspace_id = $1 AND created_by = $2 AND message = $3 ORDER BY position LIMIT 1",
        workspace.id.uuid(),
        workspace.actor().id.uuid(),
        message
    );
    Ok(earlier.fetch_optional(tx).await?)
}

fn check_version_override(typed: &str, request: &Request) -> Result<String> {
    let refuse = |why: String| Error::invalid("terraform-version", why);
    if !request.plan_only {
        return Err(refuse("Only a plan-only run can have a version of its own. Set the workspace's.".into()));
    }
    Ok(typed.parse::<Constraint>().map_err(|why| refuse(format!("{why}.")))?.to_string())
}

/// Creates a person's run in the caller's transaction, after checking that the person may do so.
pub async fn insert(app: &Runs, tx: &mut Tx, workspace: &Permitted<Workspace>, mut request: Request) -> Result<RunId> {
    workspace.require(Action::Plan)?;
    if let Some(operation) = &request.options.state_operation {
        workspace.require(state_operations::action_for(operation.command))?;
        // The workspace's auto-apply is meant for code that has been reviewed, which a typed address has not.
        request.auto_apply.get_or_insert(false);
    }
    if request.options.tests.is_some() {
        if !test_runs::may_start(workspace) {
            let why = "Tests create real resources, so running them takes the right to apply, unless an admin of the \
                       workspace has turned on planners-may-test.";
            return Err(Error::Forbidden(why.into()));
        }
        request.plan_only = true;
    }
    if request.auto_apply == Some(true) && !workspace.allows(Action::Apply) {
        let why = "You may not apply here. Start the run without auto-apply, and let someone who may confirm it.";
        return Err(Error::Forbidden(why.into()));
    }
    let own_variables = std::mem::take(&mut request.variables);
    let own_variables = tokio::task::spawn_blocking(|| check_variables(own_variables)).await??;
    let mut locked = workspaces::for_update(tx, workspace.id).await?;
    if request.once
        && let Some(earlier) = find_by_message(tx, workspace, &request.message).await?
    {
        return Ok(earlier);
    }
    if let Some(typed) = request.engine_version.take() {
        locked.engine_version = check_version_override(&typed, &request)?;
        locked.engine = request.engine.unwrap_or(locked.engine);
    }

    // Choosing another workflow would bypass the scripts and approvals of the workspace's own.
    if request.workflow.zip(locked.workflow.as_ref()).is_some_and(|(chosen, (own, _))| chosen != *own) {
        workspace.require(Action::ManageWorkspace)?;
    }
    use_released_tag(tx, &mut locked).await?;
    if let Some(commit) = request.commit.take() {
        let is_allowed =
            locked.is_shadow && [40, 64].contains(&commit.len()) && commit.bytes().all(|it| it.is_ascii_hexdigit());
        let refusal = || {
            Error::invalid(
                "commit-sha",
                "Only a shadow with a repository plans a chosen commit, given by its whole id.",
            )
        };
        locked.source.as_mut().filter(|_| is_allowed).ok_or_else(refusal)?.commit = Some(commit.to_lowercase());
    }
    let provenance = Provenance::by_user(workspace);
    store(app, tx, locked, provenance, request, own_variables).await
}

/// Points a workspace that follows tags at the last tag that it handled, since its branch holds unreleased code.
pub async fn use_released_tag(tx: &mut Tx, workspace: &mut Workspace) -> Result<()> {
    if let Some(source) = workspace.source.as_mut().filter(|_| !workspace.settings.triggers.tags_regex.is_empty()) {
        let tag = sqlx::query_scalar!("SELECT tag FROM handled_commits WHERE workspace_id = $1", workspace.id.uuid());
        if let Some(tag) = tag.fetch_optional(tx).await?.flatten() {
            source.reference = format!("refs/tags/{tag}");
        }
    }
    Ok(())
}

/// Returns the workflow that was chosen or is the workspace's own, and makes the request a destroy or plan-only if the
/// workflow asks for that.
async fn own_workflow(
    tx: &mut Tx,
    workspace: &Workspace,
    request: &mut Request,
) -> Result<Option<(WorkflowId, Workflow)>> {
    let Some(id) = request.workflow.or(workspace.workflow.as_ref().map(|it| it.0)) else { return Ok(None) };
    let workflow = workflows::get(tx, workspace.organization_id, id).await?;
    // The workflow can have been changed while the workspace was deleted.
    if request.workflow.is_none() && !workflow.suits_every_run() {
        return Err(Error::invalid("", format!("{} Change the workspace's settings.", workflows::NOT_FOR_EVERY_RUN)));
    }
    request.options.destroy |= workflow.destroys;
    request.plan_only |= !workflow.has(Kind::Apply);
    Ok(Some((id, workflow)))
}

async fn choose_workflow(tx: &mut Tx, workspace: &Workspace, request: &mut Request) -> Result<Option<Workflow>> {
    let own = own_workflow(tx, workspace, request).await?;
    let whole =
        furrow_tenancy::requirements::add_workflows(tx, workspace.organization_id, &workspace.requirements, own)
            .await?;
    Ok(whole.map(|it| if request.origin.only_looks() { it.up_to_the_plan() } else { it }))
}

/// Inserts the run, and starts it if it can start. Nothing has been written if the request is refused as invalid.
pub(super) async fn store(
    app: &Runs,
    tx: &mut Tx,
    locked: WorkspaceForUpdate,
    provenance: Provenance,
    mut request: Request,
    own_variables: Vec<Variable>,
) -> Result<RunId> {
    let Provenance { audit_entry, draft_workflow, creator, author, creator_may_apply, cause, pull, change_set, wave } =
        provenance;
    let (row, locked) = (locked.row(), locked.into_inner());
    let configuration =
        request.configuration.or(locked.configuration.filter(|_| locked.source.is_none() && locked.module.is_none()));
    let code = match (configuration, locked.module.clone(), locked.source.clone()) {
        (Some(id), ..) => {
            let configuration = configurations::for_run(tx, locked.id, id).await?;
            // A speculative upload is the only sign that a CLI ran `plan` rather than `apply`.
            request.plan_only |= configuration.speculative;
            Code::Upload(id)
        }
        (None, Some(call), _) => Code::Module(call),
        (None, None, Some(source)) => Code::Repository(source),
        (None, None, None) => {
            let why = "The workspace has no repository and no uploaded code, so there is nothing to run. \
                       Set a repository or a module in its settings, or run from a CLI.";
            return Err(Error::invalid("", why));
        }
    };
    let is_trial = draft_workflow.is_some();
    let workflow = match draft_workflow {
        Some(draft) => Some(draft),
        None => choose_workflow(tx, &locked, &mut request).await?,
    };
    refuse_if_impossible(&locked, &request)?;
    // A workflow without a plan counts as plan-only, and yet runs all of its scripts.
    if locked.is_shadow && workflow.as_ref().is_some_and(|it| !it.has(Kind::Plan)) {
        return Err(Error::invalid("", furrow_tenancy::imports::SHADOW_REFUSAL));
    }
    let moves_state = request.options.state_operation.as_ref().is_some_and(|it| it.command.moves_state());
    if moves_state {
        workspaces::environments::require_separate_state(tx, &locked, true).await?;
    }
    let needs_no_lock = request.plan_only || request.save_plan;
    let decision = auto_apply::at_creation(tx, &locked, &request, creator_may_apply).await?;
    let auto_apply = decision == AutoApply::On;
    let held_back = if let AutoApply::HeldBack(reason) = decision { Some(reason.message()) } else { None };
    let has_own_root = !matches!(code, Code::Module(_));
    let spec = Spec {
        code,
        is_from_cli: request.origin == Origin::Cli,
        working_directory: if has_own_root { locked.working_directory } else { Default::default() },
        engine: locked.engine,
        engine_version: locked.engine_version,
        terragrunt: locked.settings.terragrunt && has_own_root,
        // In either direction, a move has the engine work on the code's backend.
        state_backend: if moves_state { Some(StateBackend::Own) } else { locked.state_backend },
        environment: if has_own_root { locked.settings.environment } else { Default::default() },
        runs_tests: request.options.tests.is_some() || pull.is_some() && locked.settings.test_pull_requests,
        terraform_workspace: locked.terraform_workspace,
        options: request.options,
        workflow,
        convergence_check: locked.settings.convergence_check,
        is_trial,
        is_preview: request.origin == Origin::Preview,
        host_aliases: locked.host_aliases,
    };
    let id = RunId::generate();
    let keys: Vec<_> = own_variables.iter().map(|variable| variable.key.clone()).collect();
    let effective::Snapshot { variables, lacks_input } =
        effective::snapshot(app, tx, locked.id, own_variables, spec.has_unmerged_code()).await?;
    if lacks_input && request.save_plan {
        (request.save_plan, request.plan_only) = (false, true);
    }
    let mut details = serde_json::json!({
        "source": request.origin, "plan-only": request.plan_only, "auto-apply": auto_apply, "is-destroy": spec.options.destroy,
        "variables": keys,
    });
    let commit = spec.pinned_commit().cloned();
    commit.iter().for_each(|commit| details["commit"] = commit.as_str().into());
    spec.workflow.iter().for_each(|workflow| details["workflow"] = workflow.name.as_str().into());
    spec.options.state_operation.iter().for_each(|it| details["state-operation"] = serde_json::json!(it.without_id()));
    if spec.runs_tests {
        details["runs-tests"] = true.into();
    }
    audit_entry.on(id, "").with(details).record(tx).await?;
    let position = sqlx::query_scalar!(
        "INSERT INTO runs (id, workspace_id, status, message, origin, created_by, plan_only, save_plan, auto_apply, spec,
                           sealed_variables, pool_id, configuration_id, author_id, variable_keys, repository_id,
                           commit_id, cause, pull_request_id, change_set_id, wave, held_back, due_at, lacks_variables)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19, $20, $21, $22, $23, $24)
         RETURNING position",
        id.uuid(),
        locked.id.uuid(),
        RunStatus::Pending.as_str(),
        names::prose("message", &request.message)?,
        request.origin.as_str(),
        creator.map(UserId::uuid),
        request.plan_only,
        request.save_plan,
        auto_apply,
        Json(&spec) as _,
        app.keys.seal_json(id.uuid(), &variables),
        locked.pool.map_or(pools::LOCAL, PoolId::uuid),
        configuration.map(ConfigurationId::uuid),
        author.map(UserId::uuid),
        &keys,
        locked.repository.map(|repository| repository.id.uuid()),
        commit,
        cause,
        pull.map(PullRequestId::uuid),
        change_set.map(ChangeSetId::uuid),
        wave.unwrap_or(id.uuid()),
        held_back,
        request.due_at,
        lacks_input,
    );
    let position = position.fetch_one(&mut *tx).await?;
    if !request.origin.only_looks() {
        row.set_last_run_position(tx, position).await?;
    }
    let own_secrets = variables.into_iter().map(|it| it.variable).filter(|it| it.sensitive && keys.contains(&it.key));
    secrets::remember(app, tx, locked.id, own_secrets.collect()).await?;
    // A plan-only run also gets an apply step that it never reaches, because HCP Terraform's clients expect one.
    for (position, kind) in (0..).zip([StepKind::Plan, StepKind::Apply]) {
        sqlx::query!(
            "INSERT INTO steps (id, run_id, position, kind) VALUES ($1, $2, $3, $4)",
            StepId::generate().uuid(),
            id.uuid(),
            position,
            kind.as_str(),
        )
        .execute(&mut *tx)
        .await?;
    }
    if let Some(workflow) = spec.workflow.as_ref().filter(|_| !request.plan_only) {
        approvals::set_gates(tx, id, workflow).await?;
    }
    if request.origin.is_activity(request.plan_only) && locked.auto_destroy.idle_time.is_some() {
        row.record_activity(tx).await?;
    }
    let change = StatusChange {
        row,
        organization: locked.organization_id,
        run: id,
        from: None,
        to: RunStatus::Pending,
        origin: request.origin,
        plan_only: request.plan_only,
        change_set,
        may_notify: true,
        has_open_task_stages: false,
        has_pending_effects: false,
        uses_removed_outputs: false,
    };
    app.hooks.status_changed(app, tx, &change).await?;
    if locked.settings.drift_repair && !needs_no_lock && !request.origin.is_low_priority() {
        superseding::supersede_repairs(app, tx, row, id).await?;
    }

    if wave.is_some() {
        upstream::stop_if_upstream_failed(app, tx, row, id).await?;
    }
    if needs_no_lock {
        advance(app, tx, row, id, Event::Start, None).await?;
    } else {
        start_next(app, tx, row).await?;
    }
    Ok(id)
}
