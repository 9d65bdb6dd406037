//! Bulk actions: one operation on many workspaces.
//!
//! Invariant: each workspace is handled as if the user had asked for it alone at that moment, with their rights there
//! and with an audit entry of its own. A refusal in one workspace does not stop the others.

mod operation;
mod upgrade;

use std::collections::{HashMap, HashSet};

use furrow_model::access::Rights;
use furrow_model::ids::{BulkActionId, OrganizationId, RunId, UserId, WorkspaceId};
use furrow_model::tasks::Task;
pub use furrow_model::workspace::bulk::{ENGINE_VERSION, changeable_settings, parse_setting};
use furrow_platform::scope::Scope;
use furrow_platform::tasks::{self, Next};
use furrow_platform::{Error, Result, Time, Tx};
use furrow_tenancy::access::{Action, Actor, ActorCredential, Permitted, Protected};
use furrow_tenancy::organizations::Organization;
use furrow_tenancy::workspaces::{self, Filter, Workspace};
pub use operation::{Operation, move_to};
use serde_json::json;
use sqlx::types::Json;
pub use upgrade::Upgrade;

use self::operation::Effect;
use crate::{App, workspace_deletion};

pub const MAX_WORKSPACES: usize = 10_000;
const KEPT_DAYS: i32 = 30;

pub enum Selection {
    Ids(Vec<WorkspaceId>),
    Matching(Box<Filter>),
}

furrow_model::text_enum! {
    pub enum Status {
        /// The operation has yet to be carried out here.
        Pending = "pending",
        Done = "done",
        /// There was nothing to do.
        Skipped = "skipped",
        Refused = "refused",
    }
}

/// The result, or the expected result, in one workspace.
#[derive(Clone, Debug)]
pub struct Item {
    pub workspace_id: WorkspaceId,
    pub workspace: String,
    pub status: Status,
    pub detail: String,
    pub run: Option<RunId>,
}

#[derive(Clone, Debug)]
pub struct BulkAction {
    pub id: BulkActionId,
    organization_id: OrganizationId,
    pub organization: String,
    created_by: UserId,
    pub operation: Operation,
    pub created_at: Time,
    pub is_finished: bool,
    /// The results in the workspaces that the reader may see.
    pub items: Vec<Item>,
}

impl Protected for BulkAction {
    const NOUN: &str = "bulk action";

    fn scope(&self) -> Scope {
        Scope::organization(self.organization_id)
    }

    fn is_visible(&self, actor: &Actor, rights: Rights) -> bool {
        rights.has(if actor.id == self.created_by { Action::Browse } else { Action::ManageOrganization })
    }
}

/// Loads the selected workspaces, sorted by name.
pub async fn select(
    app: &App,
    organization: &Permitted<Organization>,
    selection: Selection,
) -> Result<Vec<Permitted<Workspace>>> {
    let ids = match selection {
        Selection::Ids(ids) if ids.is_empty() => return Err(Error::invalid("", "Choose at least one workspace.")),
        Selection::Ids(ids) => Vec::from_iter(HashSet::<_>::from_iter(ids)),
        Selection::Matching(filter) => {
            workspaces::matching_ids(app, organization, &filter, MAX_WORKSPACES as i64 + 1).await?
        }
    };
    if ids.len() > MAX_WORKSPACES {
        return Err(Error::invalid(
            "",
            format!("A bulk action takes at most {MAX_WORKSPACES} workspaces. Narrow the selection."),
        ));
    }
    let mut selected = Vec::new();
    // Loading sorts by position in the list of ids, which takes quadratic time, so long lists are loaded in parts.
    for part in ids.chunks(500) {
        selected.extend(workspaces::find_all(app, organization.actor(), part).await?);
    }
    selected.retain(|workspace| workspace.organization_id == organization.id && workspace.deleted_at.is_none());
    if selected.len() < ids.len() {
        return Err(Error::NotFound("workspace"));
    }
    selected.sort_by_cached_key(|workspace| workspace.name.to_lowercase());
    Ok(selected)
}

/// Says what the operation would do to each workspace, and changes nothing.
pub async fn preview(app: &App, operation: &Operation, selected: &[Permitted<Workspace>]) -> Result<Vec<Item>> {
    operation.validate()?;
    let item = |workspace: &Permitted<Workspace>| {
        let (status, detail) = match operation.effect_on(workspace) {
            Ok(Effect::Change(what)) => (Status::Pending, what),
            Ok(Effect::Nothing(why)) => (Status::Skipped, why.into()),
            Err(refusal) => (Status::Refused, refusal.to_string()),
        };
        Item { workspace_id: workspace.id, workspace: workspace.name.clone(), status, detail, run: None }
    };
    let mut items = Vec::from_iter(selected.iter().map(item));
    if let Operation::Delete { force } = operation {
        let read = sqlx::query_scalar!(
            r#"SELECT DISTINCT source_id AS "id!: WorkspaceId" FROM current_dependencies WHERE source_id = ANY($1)"#,
            &Vec::from_iter(selected.iter().map(|workspace| workspace.id.uuid()))
        );
        let read = HashSet::<_>::from_iter(read.fetch_all(&app.db).await?);
        for (item, workspace) in items.iter_mut().zip(selected).filter(|(item, _)| read.contains(&item.workspace_id)) {
            let Some(readers) = furrow_automation::dependencies::links::describe_readers(app, workspace).await? else {
                continue;
            };
            let is_safe_deletion =
                item.status == Status::Pending && !(*force && workspace_deletion::may_force(workspace));
            match workspace_deletion::require_no_outputs(&mut *app.db.acquire().await?, workspace, &readers).await {
                Err(Error::Conflict(why)) if is_safe_deletion => (item.status, item.detail) = (Status::Refused, why),
                _ => item.detail += &format!(" {readers}"),
            }
        }
    }
    Ok(items)
}

/// Stores the bulk action, and queues the task that carries it out.
pub async fn start(
    app: &App,
    organization: &Permitted<Organization>,
    operation: Operation,
    selected: &[Permitted<Workspace>],
) -> Result<Permitted<BulkAction>> {
    operation.validate()?;
    let first =
        selected.first().ok_or_else(|| Error::invalid("", "No workspace matches, so there is nothing to do."))?;
    selected
        .iter()
        .find(|workspace| workspace.allows(operation.action()))
        .unwrap_or(first)
        .require(operation.action())?;
    let (id, mut tx) = (BulkActionId::generate(), app.db.begin().await?);
    sqlx::query!(
        "INSERT INTO bulk_actions (id, organization_id, credential, operation) VALUES ($1, $2, $3, $4)",
        id.uuid(),
        organization.id.uuid(),
        json!(organization.actor().credential),
        json!(operation),
    )
    .execute(&mut *tx)
    .await?;
    // Upstream workspaces come first, so that their runs exist when those that must wait for them are created.
    sqlx::query!(
        "INSERT INTO bulk_action_items (bulk_action_id, position, workspace_id)
         SELECT $1, row_number() OVER (ORDER BY CASE WHEN $3 THEN (SELECT count(*) FROM ordered_before(w.id)) END, w.number), w.id
         FROM unnest($2::uuid[]) WITH ORDINALITY w (id, number)",
        id.uuid(),
        &Vec::from_iter(selected.iter().map(|workspace| workspace.id.uuid())),
        matches!(operation, Operation::Plan { .. }),
    )
    .execute(&mut *tx)
    .await?;
    tasks::enqueue(&mut tx, organization.id, Task::BulkAction(id)).await?;
    let details = json!({"workspaces": selected.len()});
    organization.audit("bulk-action.create").on(id, &operation.describe()).with(details).commit(tx).await?;
    find(app, organization.actor(), id).await
}

pub async fn find(app: &App, actor: &Actor, id: BulkActionId) -> Result<Permitted<BulkAction>> {
    let row = sqlx::query!(
        r#"SELECT b.organization_id, o.name, b.credential AS "credential: Json<ActorCredential>",
                  b.operation AS "operation: Json<Operation>", b.created_at
           FROM bulk_actions b JOIN organizations o ON o.id = b.organization_id WHERE b.id = $1"#,
        id.uuid()
    );
    let row = row.fetch_optional(&app.db).await?.ok_or(Error::NotFound(BulkAction::NOUN))?;
    let items = sqlx::query!(
        r#"SELECT i.workspace_id, w.name, w.project_id, i.status AS "status: Status", i.detail, i.run_id
           FROM bulk_action_items i JOIN workspaces w ON w.id = i.workspace_id
           WHERE i.bulk_action_id = $1 ORDER BY lower(w.name)"#,
        id.uuid()
    );
    let mut items = items.fetch_all(&app.db).await?;
    let is_finished = items.iter().all(|it| it.status != Status::Pending);
    // Whoever has deleted a workspace has lost their access to it, and still gets the result.
    let is_own_deletion = matches!(row.operation.0, Operation::Delete { .. }) && row.credential.user == actor.id;
    items.retain(|it| {
        is_own_deletion && it.status == Status::Done
            || actor.rights(Scope::workspace(row.organization_id, it.project_id, it.workspace_id)).has(Action::See)
    });
    let items = items.into_iter().map(|it| Item {
        workspace_id: it.workspace_id,
        workspace: it.name,
        status: it.status,
        detail: it.detail,
        run: it.run_id,
    });
    actor.see(Some(BulkAction {
        id,
        organization_id: row.organization_id,
        organization: row.name,
        created_by: row.credential.user,
        operation: row.operation.0,
        created_at: row.created_at,
        is_finished,
        items: items.collect(),
    }))
}

/// Counts the items that have each status.
pub fn count_statuses(items: &[Item]) -> HashMap<Status, usize> {
    HashMap::from_iter(
        Status::ALL.iter().map(|&status| (status, items.iter().filter(|it| it.status == status).count())),
    )
}

async fn record(
    tx: &mut Tx,
    id: BulkActionId,
    position: i64,
    status: Status,
    detail: &str,
    run: Option<RunId>,
) -> Result<bool> {
    let recorded = sqlx::query!(
        "UPDATE bulk_action_items SET status = $3, detail = $4, run_id = $5
         WHERE bulk_action_id = $1 AND position = $2 AND status = 'pending'",
        id.uuid(),
        position,
        status.as_str(),
        detail,
        run.map(RunId::uuid),
    );
    Ok(recorded.execute(tx).await?.rows_affected() > 0)
}

/// Handles the pending workspaces one after another.
pub(crate) async fn carry_out(app: &App, id: BulkActionId) -> Result<Next> {
    let action = sqlx::query!(
        r#"SELECT credential AS "credential: Json<ActorCredential>", operation AS "operation: Json<Operation>"
           FROM bulk_actions WHERE id = $1"#,
        id.uuid()
    );
    let Some(action) = action.fetch_optional(&app.db).await? else { return Ok(Next::Done) };
    let pending = sqlx::query!(
        "SELECT position, workspace_id FROM bulk_action_items WHERE bulk_action_id = $1 AND status = 'pending' ORDER BY position",
        id.uuid()
    );
    for item in pending.fetch_all(&app.db).await? {
        let handled = async {
            let actor = Actor::load(app, action.credential.0).await?;
            let workspace = workspaces::find(app, &actor, item.workspace_id).await?;
            match action.operation.effect_on(&workspace)? {
                Effect::Nothing(why) => Ok((app.db.begin().await?, Status::Skipped, why.to_owned(), None)),
                Effect::Change(what) => {
                    let (tx, run) = action.operation.perform(app, &workspace, id).await?;
                    Ok((tx, Status::Done, what, run))
                }
            }
        };
        let (mut tx, status, detail, run) = match Box::pin(handled).await {
            Ok(result) => result,
            Err(Error::Unauthenticated) => {
                let why = "The session or the token that started this bulk action has ended.";
                (app.db.begin().await?, Status::Refused, why.to_owned(), None)
            }
            // Only an outage is worth a retry. Any other error would come again, and hold up the rest for good.
            Err(error @ Error::Unavailable(_)) => return Err(error),
            Err(refusal) => (app.db.begin().await?, Status::Refused, refusal.to_string(), None),
        };
        if record(&mut tx, id, item.position, status, &detail, run).await? {
            tx.commit().await?;
        }
    }
    Ok(Next::Done)
}

pub(crate) async fn discard_old(app: &App) -> Result<()> {
    sqlx::query!("DELETE FROM bulk_actions WHERE created_at < now() - make_interval(days => $1)", KEPT_DAYS)
        .execute(&app.db)
        .await?;
    Ok(())
}
