//! An organization's run tasks. `attachments` chooses them for a workspace, `stages` makes a run wait for them, `calls`
//! sends their requests, and `verdicts` takes their answers.

pub mod attachments;
pub mod calls;
pub mod outcomes;
pub mod stages;
pub mod verdicts;

use furrow_model::access::Rights;
use furrow_model::ids::{OrganizationId, RunTaskId, WorkspaceId, WorkspaceTaskId};
use furrow_model::run::tasks::{Level, Stage};
use furrow_platform::scope::Scope;
use furrow_platform::{Error, Result, Tx, audit, names};
use furrow_runs::Runs;
use furrow_tenancy::access::{Action, Actor, Permitted, Protected};
use furrow_tenancy::organizations::Organization;
use furrow_tenancy::workspaces;
use serde_json::{Value, json};

use crate::webhooks;

/// A run waits for all of its tasks, and could have every one of these.
const MAX_TASKS: usize = 100;

#[derive(Clone)]
pub struct RunTask {
    pub id: RunTaskId,
    organization_id: OrganizationId,
    pub organization: String,
    pub name: String,
    pub description: String,
    pub url: String,
    /// The key that signs its requests. It may be empty.
    key: String,
    pub enabled: bool,
    /// Whether it runs in every workspace, at `stages` and `level`.
    pub is_global: bool,
    pub stages: Vec<Stage>,
    pub level: Level,
    /// Its attachments to the workspaces that the actor may see.
    pub attachments: Vec<WorkspaceTaskId>,
    places: Vec<Scope>,
}

impl Protected for RunTask {
    const NOUN: &str = "run task";

    fn scope(&self) -> Scope {
        Scope::organization(self.organization_id)
    }

    fn is_visible(&self, actor: &Actor, rights: Rights) -> bool {
        let may_attach = |place| actor.rights(place).has(Action::AttachRunTasks);
        rights.has(Action::ManageRunTasks) || actor.places(self.scope()).any(may_attach)
    }

    fn hide_details(&mut self, actor: &Actor) {
        let mut places = self.places.iter();
        self.attachments.retain(|_| places.next().is_some_and(|&place| actor.rights(place).has(Action::See)));
    }
}

impl RunTask {
    pub fn has_key(&self) -> bool {
        !self.key.is_empty()
    }

    fn describe(&self) -> Value {
        json!({
            "name": self.name, "description": self.description, "host": webhooks::host(&self.url), "signed": self.has_key(),
            "enabled": self.enabled, "global": self.is_global, "stages": self.stages, "enforcement-level": self.level,
        })
    }
}

/// `None` leaves a field as it is.
#[derive(Default)]
pub struct Changes {
    pub name: Option<String>,
    pub description: Option<String>,
    pub url: Option<String>,
    pub key: Option<String>,
    pub enabled: Option<bool>,
    pub is_global: Option<bool>,
    pub stages: Option<Vec<Stage>>,
    pub level: Option<Level>,
}

async fn load(
    app: &Runs,
    tx: &mut Tx,
    organization: Option<OrganizationId>,
    id: Option<RunTaskId>,
) -> Result<Vec<RunTask>> {
    let rows = sqlx::query!(
        r#"SELECT t.*, o.name AS organization, coalesce(a.ids, '{}') AS "attachments!: Vec<WorkspaceTaskId>",
                  coalesce(a.workspaces, '{}') AS "workspaces!: Vec<WorkspaceId>", coalesce(a.projects, '{}') AS "projects!"
           FROM run_tasks t JOIN organizations o ON o.id = t.organization_id, LATERAL (
               SELECT array_agg(a.id) AS ids, array_agg(w.id) AS workspaces, array_agg(w.project_id) AS projects
               FROM workspace_tasks a JOIN workspaces w ON w.id = a.workspace_id WHERE a.task_id = t.id AND w.deleted_at IS NULL) a
           WHERE t.organization_id = $1 OR t.id = $2 ORDER BY lower(t.name)"#,
        organization.map(OrganizationId::uuid),
        id.map(RunTaskId::uuid),
    );
    let all = rows.fetch_all(tx).await?.into_iter().map(|row| {
        let place =
            |(project, workspace): (uuid::Uuid, _)| Scope::workspace(row.organization_id, project.into(), workspace);
        Ok(RunTask {
            places: row.projects.into_iter().zip(row.workspaces).map(place).collect(),
            key: app.keys.unseal_json(row.id.uuid(), &row.sealed_key)?,
            id: row.id,
            organization_id: row.organization_id,
            organization: row.organization,
            name: row.name,
            description: row.description,
            url: row.url,
            enabled: row.enabled,
            is_global: row.is_global,
            stages: row.stages,
            level: row.level,
            attachments: row.attachments,
        })
    });
    all.collect()
}

async fn get(app: &Runs, id: RunTaskId) -> Result<Option<RunTask>> {
    Ok(load(app, &mut *app.db.acquire().await?, None, Some(id)).await?.pop())
}

pub async fn find(app: &Runs, actor: &Actor, id: RunTaskId) -> Result<Permitted<RunTask>> {
    actor.see(get(app, id).await?)
}

/// Lists the tasks of the organization that `place` is in.
pub async fn list<T>(app: &Runs, place: &Permitted<T>) -> Result<Vec<Permitted<RunTask>>> {
    Ok(place.actor().filter_visible(load(app, &mut *app.db.acquire().await?, place.place().organization, None).await?))
}

/// Returns the stages each once, in the order given, since the `tfe` provider reads them back as a list.
fn check_stages(field: &'static str, mut stages: Vec<Stage>) -> Result<Vec<Stage>> {
    let mut seen = std::collections::BTreeSet::new();
    stages.retain(|stage| seen.insert(*stage));
    if stages.is_empty() { Err(Error::invalid(field, "Choose at least one stage.")) } else { Ok(stages) }
}

fn stored(stages: &[Stage]) -> Vec<String> {
    stages.iter().map(ToString::to_string).collect()
}

/// Returns the workspaces with a run that has yet to hear from the task. Such a run calls the task's present address,
/// even if its workspace no longer has the task.
async fn places_of_open_runs(app: &Runs, task: &RunTask) -> Result<Vec<Scope>> {
    let rows = sqlx::query!(
        "SELECT DISTINCT w.id, w.project_id FROM task_results t JOIN task_stages s ON s.id = t.stage_id
         JOIN runs r ON r.id = s.run_id JOIN workspaces w ON w.id = r.workspace_id
         WHERE t.task_id = $1 AND t.status IN ('pending', 'running')",
        task.id.uuid()
    );
    let rows = rows.fetch_all(&app.db).await?;
    Ok(rows.into_iter().map(|it| Scope::workspace(task.organization_id, it.project_id, it.id)).collect())
}

/// A task reads the code and the plans of its workspaces. So whoever decides where those go must be able to read them.
async fn require_readable(app: &Runs, task: &Permitted<RunTask>, after: &RunTask) -> Result<()> {
    if task.allows(Action::ReadState) {
        return Ok(());
    }
    let is_redirected = task.url != after.url;
    let waiting = if is_redirected { places_of_open_runs(app, task).await? } else { Vec::new() };
    let may_read = |&place: &Scope| task.actor().rights(place).has(Action::ReadState);
    if after.is_global && !task.is_global
        || is_redirected && (task.is_global || !task.places.iter().chain(&waiting).all(may_read))
    {
        let why = "A run task gets the code and the plans of its workspaces, so this takes the right to read the state of \
                   each of them.";
        return Err(Error::Forbidden(why.into()));
    }
    Ok(())
}

async fn save(app: &Runs, before: &Permitted<RunTask>, changes: Changes, is_new: bool) -> Result<Permitted<RunTask>> {
    before.require(Action::ManageRunTasks)?;
    let now = RunTask::clone(before);
    let is_global = changes.is_global.unwrap_or(now.is_global);
    let stages = changes.stages.filter(|stages| is_global || !stages.is_empty()).unwrap_or(now.stages.clone());
    let it = RunTask {
        name: names::title(changes.name.as_deref().unwrap_or(&now.name))?.to_owned(),
        description: names::description(changes.description.as_deref().unwrap_or(&now.description))?.to_owned(),
        url: changes.url.as_deref().unwrap_or(&now.url).trim().to_owned(),
        key: changes.key.unwrap_or(now.key.clone()),
        enabled: changes.enabled.unwrap_or(now.enabled),
        is_global,
        stages: check_stages("global-configuration/stages", stages)?,
        level: changes.level.unwrap_or(now.level),
        ..now
    };
    names::prose("hmac-key", &it.key)?;
    require_readable(app, before, &it).await?;
    webhooks::check_url(app, &it.url)?;
    if it.enabled && (!before.enabled || it.url != before.url || it.key != before.key) {
        calls::test(app, &it).await?;
    }

    let mut tx = app.db.begin().await?;
    if is_new && load(app, &mut tx, Some(it.organization_id), None).await?.len() >= MAX_TASKS {
        return Err(Error::invalid("", format!("An organization has at most {MAX_TASKS} run tasks.")));
    }
    let saved = sqlx::query!(
        "INSERT INTO run_tasks (id, organization_id, name, description, url, sealed_key, enabled, is_global, stages, level)
         SELECT $1, $2, $3, $4, $5, $6, $7, $8, $9, $10 WHERE $11 OR EXISTS (SELECT FROM run_tasks WHERE id = $1 FOR UPDATE)
         ON CONFLICT (id) DO UPDATE SET name = $3, description = $4, url = $5, sealed_key = $6, enabled = $7, is_global = $8, stages = $9, level = $10",
        it.id.uuid(),
        it.organization_id.uuid(),
        it.name,
        it.description,
        it.url,
        app.keys.seal_json(it.id.uuid(), &it.key),
        it.enabled,
        it.is_global,
        &stored(&it.stages),
        it.level.as_str(),
        is_new,
    );
    if saved.execute(&mut *tx).await.map_err(names::taken(RunTask::NOUN, &it.name))?.rows_affected() == 0 {
        return Err(Error::NotFound(RunTask::NOUN));
    }
    sqlx::query!(
        "UPDATE task_results SET task_url = $2 WHERE task_id = $1 AND status = 'pending' AND $3",
        it.id.uuid(),
        webhooks::without_secrets(&it.url),
        it.url != before.url,
    )
    .execute(&mut *tx)
    .await?;
    let mut details = if is_new { it.describe() } else { audit::difference(&before.describe(), &it.describe()) };
    for (name, differs) in [("url", it.url != before.url), ("hmac-key", it.key != before.key)] {
        if differs && !is_new {
            details[name] = "changed".into();
        }
    }
    before
        .audit(if is_new { "run-task.create" } else { "run-task.update" })
        .on(it.id, &it.name)
        .with(details)
        .commit(tx)
        .await?;
    Ok(before.extend(it))
}

/// An enabled task is saved only once its address has answered a test request.
pub async fn create(
    app: &Runs,
    organization: &Permitted<Organization>,
    changes: Changes,
) -> Result<Permitted<RunTask>> {
    let blank = RunTask {
        id: RunTaskId::generate(),
        organization_id: organization.id,
        organization: organization.name.clone(),
        name: String::new(),
        description: String::new(),
        url: String::new(),
        key: String::new(),
        enabled: true,
        is_global: false,
        stages: vec![Stage::PostPlan],
        level: Level::Advisory,
        attachments: Vec::new(),
        places: Vec::new(),
    };
    save(app, &organization.extend(blank), changes, true).await
}

pub async fn update(app: &Runs, task: &Permitted<RunTask>, changes: Changes) -> Result<Permitted<RunTask>> {
    save(app, task, changes, false).await
}

/// This is refused while a workspace has the task, whose runs would silently go unchecked.
pub async fn delete(app: &Runs, task: &Permitted<RunTask>) -> Result<()> {
    task.require(Action::ManageRunTasks)?;
    let mut tx = app.db.begin().await?;
    sqlx::query!("SELECT id FROM run_tasks WHERE id = $1 FOR UPDATE", task.id.uuid()).fetch_all(&mut *tx).await?;
    let places = load(app, &mut tx, None, Some(task.id)).await?.pop().map(|it| it.places).unwrap_or_default();
    if !places.is_empty() {
        let ids = Vec::from_iter(places.iter().filter_map(|place| place.workspace).take(5));
        let seen = workspaces::filter_visible(&mut tx, task.actor(), &ids).await?;
        let names = String::from_iter(seen.iter().map(|it| format!(", {}", it.name))).replacen(", ", ", such as ", 1);
        return Err(Error::Conflict(format!(
            "Workspaces have the run task{names}. Take it off them first, or disable it."
        )));
    }
    sqlx::query!("DELETE FROM run_tasks WHERE id = $1", task.id.uuid()).execute(&mut *tx).await?;
    task.audit("run-task.delete").on(task.id, &task.name).commit(tx).await
}
