//! Starting a run.

use furrow_model::ids::{ChangeSetId, ConfigurationId, PoolId, PullRequestId, RunId, StepId, UserId, WorkflowId};
use furrow_model::lifecycle::{Event, RunStatus, StepKind};
use furrow_model::protocol::{Code, Spec};
use furrow_model::variables::{Category, Variable};
use furrow_model::versions::Constraint;
use furrow_model::workflow::{Kind, Workflow};
use furrow_model::{RunOptions, StateBackend};
use sqlx::types::Json;

use super::{Origin, Run, advance, approvals, auto_apply, find, start_next, superseding};
use crate::access::{Action, Permitted};
use crate::audit::Act;
use crate::notifications::events;
use crate::variables::{effective, secrets};
use crate::vcs::change_sets;
use crate::workspaces::{self, Workspace};
use crate::{App, Error, Result, Tx, configurations, dependencies, names, pools, workflows};

pub struct Request {
    pub origin: Origin,
    pub message: String,
    pub plan_only: bool,
    /// Plan without waiting for the workspace, and take it only when confirmed.
    pub save_plan: bool,
    /// `None` follows the workspace.
    pub auto_apply: Option<bool>,
    /// `None` is the workspace's module, its repository, or else its current upload.
    pub configuration: Option<ConfigurationId>,
    /// Keys, and values in HCL.
    pub variables: Vec<(String, String)>,
    pub options: RunOptions,
    /// `None` is the workspace's own.
    pub workflow: Option<WorkflowId>,
    /// In place of the workspace's, for a plan-only run.
    pub engine_version: Option<String>,
    /// If its creator has made a run with this message in the workspace, that one is the answer.
    pub once: bool,
    /// For a destroy that the clock starts: when it should have happened.
    pub due_at: Option<crate::Time>,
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
            once: false,
            due_at: None,
            variables,
            options,
        }
    }

    /// Starts a person's run as one of several that keep the order of their workspaces' dependencies. The caller has
    /// checked the person's rights, and has read `now` under its row lock.
    pub(crate) async fn store_in_wave(
        self,
        app: &App,
        tx: &mut Tx,
        workspace: &Permitted<Workspace>,
        mut now: Workspace,
        wave: uuid::Uuid,
    ) -> Result<RunId> {
        let (creator, author) = (Some(workspace.actor().id), workspace.actor().person);
        let start = Start { creator, author, wave: Some(wave), ..Start::new(workspace.did("run.create")) };
        keep_to_release(tx, &mut now).await?;
        store(app, tx, now, start, self, Vec::new()).await
    }
}

/// Who or what starts a run, and what ties it to others.
pub(super) struct Start {
    pub act: Act,
    pub creator: Option<UserId>,
    pub author: Option<UserId>,
    pub cause: Option<String>,
    pub pull: Option<PullRequestId>,
    pub change_set: Option<ChangeSetId>,
    /// `None` begins one.
    pub wave: Option<uuid::Uuid>,
}

impl Start {
    pub fn new(act: Act) -> Self {
        Self { act, creator: None, author: None, cause: None, pull: None, change_set: None, wave: None }
    }
}

/// Copies the workspace's settings and variables, so that later changes to them do not reach this run.
pub async fn create(app: &App, workspace: &Permitted<Workspace>, request: Request) -> Result<Permitted<Run>> {
    let mut tx = app.db.begin().await?;
    let id = insert(app, &mut tx, workspace, request).await?;
    tx.commit().await?;
    find(app, workspace.actor(), id).await
}

fn checked(variables: Vec<(String, String)>) -> Result<Vec<Variable>> {
    let check = |(key, value)| {
        let variable = Variable { key, value, category: Category::Terraform, hcl: true, sensitive: false };
        let refusal = |(_, why)| Error::invalid("variables", format!("The run's variable {}: {why}", variable.key));
        variable.check().map_err(refusal)?;
        Ok(variable)
    };
    variables.into_iter().map(check).collect()
}

fn refuse_if_impossible(workspace: &Workspace, request: &Request) -> Result<()> {
    let why = if workspace.is_local {
        "The workspace's execution mode is local, so its runs happen on your own machine. Change its settings first."
    } else if request.options.destroy && !workspace.allow_destroy_plan {
        "The workspace does not allow destroy runs. Change its settings first."
    } else if request.origin == Origin::Cli && workspace.state_backend == Some(StateBackend::Own) {
        "The workspace keeps the code's own backend, which here is Furrow itself. Set its state-backend to furrow."
    } else if workspace.module.is_some()
        && request.configuration.is_some()
        && request.origin == Origin::Cli
        && !request.plan_only
    {
        "The workspace runs a module, which uploaded code would replace. Start the run on its page, or clear its module."
    } else if request.save_plan && request.plan_only {
        "A plan-only run cannot be saved for an apply. Choose one."
    } else if request.options.upgrade_providers && workspace.module.is_none() {
        "Only a module workspace has upgrade-providers. Run `init -upgrade` in your code, and commit its lock file."
    } else {
        return request.options.check(workspace.engine).map_err(|why| Error::invalid("", why));
    };
    Err(Error::invalid("", why))
}

/// The caller holds the workspace's row lock, so of two requests at once the second finds the run of the first.
async fn made_before(tx: &mut Tx, workspace: &Permitted<Workspace>, message: &str) -> Result<Option<RunId>> {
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

fn trial_version(typed: &str, request: &Request) -> Result<String> {
    let refuse = |why: String| Error::invalid("terraform-version", why);
    if !request.plan_only {
        return Err(refuse("Only a plan-only run can have a version of its own. Set the workspace's.".into()));
    }
    Ok(typed.parse::<Constraint>().map_err(|why| refuse(format!("{why}.")))?.to_string())
}

pub(crate) async fn insert(
    app: &App,
    tx: &mut Tx,
    workspace: &Permitted<Workspace>,
    mut request: Request,
) -> Result<RunId> {
    workspace.require(Action::Plan)?;
    if request.auto_apply == Some(true) && !workspace.allows(Action::Apply) {
        let why = "You may not apply here. Start the run without auto-apply, and let someone who may confirm it.";
        return Err(Error::Forbidden(why.into()));
    }
    let own_variables = std::mem::take(&mut request.variables);
    let own_variables = tokio::task::spawn_blocking(|| checked(own_variables)).await??;
    let mut now = workspaces::for_update(tx, workspace.id).await?;
    if request.once
        && let Some(earlier) = made_before(tx, workspace, &request.message).await?
    {
        return Ok(earlier);
    }
    if let Some(typed) = request.engine_version.take() {
        now.engine_version = trial_version(&typed, &request)?;
    }
    request.auto_apply = request.auto_apply.or((!workspace.allows(Action::Apply)).then_some(false));
    // Another one would get round its scripts and approvals.
    if request.workflow.zip(now.workflow.as_ref()).is_some_and(|(chosen, (own, _))| chosen != *own) {
        workspace.require(Action::ManageWorkspace)?;
    }
    keep_to_release(tx, &mut now).await?;
    let start = Start {
        creator: Some(workspace.actor().id),
        author: workspace.actor().person,
        ..Start::new(workspace.did("run.create"))
    };
    store(app, tx, now, start, request, own_variables).await
}

/// Points a workspace that follows tags at the last of them, since its branch holds what has not been released.
pub(crate) async fn keep_to_release(tx: &mut Tx, workspace: &mut Workspace) -> Result<()> {
    if let Some(source) = workspace.source.as_mut().filter(|_| !workspace.triggers.tags_regex.is_empty()) {
        let tag = sqlx::query_scalar!("SELECT tag FROM handled_commits WHERE workspace_id = $1", workspace.id.uuid());
        if let Some(tag) = tag.fetch_optional(tx).await?.flatten() {
            source.reference = format!("refs/tags/{tag}");
        }
    }
    Ok(())
}

/// Returns the run's workflow, and fits the request to it.
async fn choose_workflow(tx: &mut Tx, workspace: &Workspace, request: &mut Request) -> Result<Option<Workflow>> {
    let Some(id) = request.workflow.or(workspace.workflow.as_ref().map(|it| it.0)) else { return Ok(None) };
    let workflow = workflows::get(tx, workspace.organization_id, id).await?;
    // It was changed while the workspace was deleted.
    if request.workflow.is_none() && !workflow.suits_every_run() {
        return Err(Error::invalid("", format!("{} Change the workspace's settings.", workflows::NOT_FOR_EVERY_RUN)));
    }
    request.options.destroy |= workflow.destroys;
    request.plan_only |= !workflow.has(Kind::Apply);
    Ok(Some(if request.origin == Origin::DriftCheck { workflow.up_to_the_plan() } else { workflow }))
}

/// `now` was read under its row lock. Nothing has been written if the request is refused as invalid.
pub(super) async fn store(
    app: &App,
    tx: &mut Tx,
    now: Workspace,
    start: Start,
    mut request: Request,
    own_variables: Vec<Variable>,
) -> Result<RunId> {
    let Start { act, creator, author, cause, pull, change_set, wave } = start;
    let configuration =
        request.configuration.or(now.configuration.filter(|_| now.source.is_none() && now.module.is_none()));
    let code = match (configuration, now.module.clone(), now.source.clone()) {
        (Some(id), ..) => {
            let configuration = configurations::for_run(tx, now.id, id).await?;
            // A CLI's `plan` says so in no other way.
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
    let workflow = choose_workflow(tx, &now, &mut request).await?;
    refuse_if_impossible(&now, &request)?;
    let needs_no_lock = request.plan_only || request.save_plan;
    let auto_apply = !needs_no_lock && request.auto_apply.unwrap_or(now.auto_apply);
    let objection = if auto_apply { auto_apply::objection_at_creation(tx, &now, &request).await? } else { None };
    let auto_apply = auto_apply && objection.is_none();
    let has_own_root = !matches!(code, Code::Module(_));
    let spec = Spec {
        code,
        is_from_cli: request.origin == Origin::Cli,
        working_directory: if has_own_root { now.working_directory } else { Default::default() },
        engine: now.engine,
        engine_version: now.engine_version,
        terragrunt: now.terragrunt && has_own_root,
        state_backend: now.state_backend,
        terraform_workspace: now.terraform_workspace,
        options: request.options,
        workflow,
        convergence_check: now.upkeep.convergence_check,
    };
    let id = RunId::generate();
    let keys: Vec<_> = own_variables.iter().map(|variable| variable.key.clone()).collect();
    let mut details = serde_json::json!({
        "source": request.origin, "plan-only": request.plan_only, "auto-apply": auto_apply, "is-destroy": spec.options.destroy,
        "variables": keys,
    });
    let commit = spec.pinned_commit().cloned();
    commit.iter().for_each(|commit| details["commit"] = commit.as_str().into());
    spec.workflow.iter().for_each(|workflow| details["workflow"] = workflow.name.as_str().into());
    act.on(id, "").with(details).record(tx).await?;
    let variables = effective::snapshot(app, tx, now.id, own_variables).await?;
    sqlx::query!(
        "WITH run AS (
             INSERT INTO runs (id, workspace_id, status, message, origin, created_by, plan_only, save_plan, auto_apply,
                               spec, sealed_variables, pool_id, configuration_id, author_id, variable_keys,
                               repository_id, commit_id, cause, pull_request_id, change_set_id, wave)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19, $20, $21) RETURNING position
         )
         UPDATE workspaces SET last_run_position = (SELECT position FROM run) WHERE id = $2 AND $5 <> 'drift-check'",
        id.uuid(),
        now.id.uuid(),
        RunStatus::Pending.as_str(),
        names::prose("message", &request.message)?,
        request.origin.as_str(),
        creator.map(UserId::uuid),
        request.plan_only,
        request.save_plan,
        auto_apply,
        Json(&spec) as _,
        app.keys.seal_json(id.uuid(), &variables),
        now.pool.map_or(pools::LOCAL, PoolId::uuid),
        configuration.map(ConfigurationId::uuid),
        author.map(UserId::uuid),
        &keys,
        now.repository.map(|repository| repository.id.uuid()),
        commit,
        cause,
        pull.map(PullRequestId::uuid),
        change_set.map(ChangeSetId::uuid),
        wave.unwrap_or(id.uuid()),
    )
    .execute(&mut *tx)
    .await?;
    if objection.is_some() || request.due_at.is_some() {
        sqlx::query!(
            "UPDATE runs SET held_back = coalesce(held_back, $2), due_at = $3 WHERE id = $1",
            id.uuid(),
            objection,
            request.due_at
        )
        .execute(&mut *tx)
        .await?;
    }
    let own_secrets = variables.into_iter().filter(|it| it.sensitive && keys.contains(&it.key));
    secrets::remember(app, tx, now.id, own_secrets.collect()).await?;
    // A plan-only run has an apply too, which is never reached: HCP Terraform's clients expect one.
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
    if request.origin.is_activity() && now.upkeep.idle_time.is_some() {
        workspaces::note_activity(tx, now.id).await?;
    }
    events::run_has_moved(app, tx, id, RunStatus::Pending).await?;
    if now.upkeep.drift_repair && !needs_no_lock && !request.origin.yields() {
        superseding::supersede_repairs(app, tx, now.id, id).await?;
    }
    if let Some(set) = change_set {
        change_sets::report(tx, set, false).await?;
    }
    if wave.is_some() {
        dependencies::stop_if_upstream_failed(app, tx, id).await?;
    }
    if needs_no_lock {
        advance(app, tx, id, Event::Start, None).await?;
    } else {
        start_next(app, tx, now.id).await?;
    }
    Ok(id)
}
