//! Ansible inventories from workspaces' states. They take the right to read outputs, and not that to read state.

use std::sync::Arc;

use furrow_model::StateBackend;
use furrow_model::ids::OrganizationId;
use furrow_model::inventory::{Inventory, Options, Origin, Reading, Types};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use sqlx::types::Json;

use super::browse::Reader;
use crate::access::{Action, Permitted};
use crate::organizations::Organization;
use crate::workspaces::{self, Filter, Workspace};
use crate::{App, Error, Page, Result, audit};

const MAX_WORKSPACES: i64 = 2000;

async fn stored_types(app: &App, organization: OrganizationId) -> Result<Types> {
    let types = sqlx::query_scalar!("SELECT machine_types FROM organizations WHERE id = $1", organization.uuid());
    Ok(types.fetch_one(&app.db).await?.0)
}

/// Those beside the built-in ones.
pub async fn types(app: &App, organization: &Permitted<Organization>) -> Result<Types> {
    organization.require(Action::Browse)?;
    stored_types(app, organization.id).await
}

/// A type's paths open those attributes to all who may read outputs, so this is for owners.
pub async fn change_types(
    app: &App,
    organization: &Permitted<Organization>,
    change: impl FnOnce(&mut Types),
) -> Result<Types> {
    organization.require(Action::ManageOrganization)?;
    let (id, mut tx) = (organization.id.uuid(), app.db.begin().await?);
    let before = sqlx::query_scalar!("SELECT machine_types FROM organizations WHERE id = $1 FOR NO KEY UPDATE", id);
    let before = before.fetch_one(&mut *tx).await?.0;
    let mut types = before.clone();
    change(&mut types);
    let types = types.checked().map_err(|why| Error::invalid("machine-types", why))?;
    sqlx::query!("UPDATE organizations SET machine_types = $2 WHERE id = $1", id, Json(&types) as _)
        .execute(&mut *tx)
        .await?;
    let change = audit::difference(&json!({"machine-types": before}), &json!({"machine-types": types}));
    organization.did("organization.update").on(organization.id, &organization.name).with(change).commit(tx).await?;
    Ok(types)
}

/// The inner error says why the workspace has nothing to give.
async fn read(app: &App, workspace: &Workspace, types: Arc<Types>) -> Result<Result<(Origin, Reading), String>> {
    let version = super::load_one(&mut *app.db.acquire().await?, workspace.state_version).await?;
    let version = match version {
        _ if workspace.state_backend == Some(StateBackend::Own) => {
            return Ok(Err("Its state is in the code's own backend. Give that to `furrow inventory --state`.".into()));
        }
        None => return Ok(Err("It has no state yet.".into())),
        Some(version) => version,
    };
    let reader = Reader::unchecked(app, workspace.id).await?;
    let read = reader.gather(&version, move |reading: &mut Reading, secrets, resource, instance| {
        reading.add(&types, (resource, instance), secrets.address(resource, instance), &|text| secrets.are_in(text));
    });
    let origin =
        Origin { workspace: workspace.name.clone(), project: workspace.project.clone(), tags: workspace.tags.clone() };
    read.await.map(|(reading, _)| Ok((origin, reading))).or_else(Error::into_refusal)
}

async fn build(
    app: &App,
    organization: OrganizationId,
    workspaces: Vec<Workspace>,
    options: Options,
) -> Result<Inventory> {
    let types = Arc::new(stored_types(app, organization).await?);
    let reads = stream::iter(workspaces).map(|workspace| {
        let types = types.clone();
        async move {
            Result::<_>::Ok(
                read(app, &workspace, types).await?.map_err(|why| format!("{} is left out. {why}", workspace.name)),
            )
        }
    });
    let (mut states, mut notes) = (Vec::new(), Vec::new());
    for read in reads.buffered(2).try_collect::<Vec<_>>().await? {
        read.map_or_else(|why| notes.push(why), |state| states.push(state));
    }
    let mut inventory = tokio::task::spawn_blocking(move || Inventory::of(states, options)).await?;
    inventory.notes.extend(notes);
    Ok(inventory)
}

pub async fn of_workspace(app: &App, workspace: &Permitted<Workspace>, options: Options) -> Result<Inventory> {
    workspace.require(Action::ReadOutputs)?;
    let details = json!({"trust-state": options.trust_state});
    workspace.did("inventory.read").on(workspace.id, &workspace.name).with(details).record_alone(app).await?;
    build(app, workspace.organization_id, vec![Workspace::clone(workspace)], options).await
}

/// Of the workspaces that match, and whose outputs the reader may read.
pub async fn across(
    app: &App,
    organization: &Permitted<Organization>,
    filter: &Filter,
    options: Options,
) -> Result<Inventory> {
    organization.require_somewhere(Action::ReadOutputs)?;
    let found = workspaces::list(app, organization, filter, Page { number: 1, size: MAX_WORKSPACES }).await?;
    if found.total > MAX_WORKSPACES {
        return Err(Error::TooLarge(format!(
            "An inventory covers at most {MAX_WORKSPACES} workspaces. Choose a project or a tag."
        )));
    }
    let (open, closed): (Vec<_>, Vec<_>) = found.items.into_iter().partition(|it| it.allows(Action::ReadOutputs));
    let open = open.iter().filter(|it| it.resources != Some(0) || it.state_backend == Some(StateBackend::Own));
    let open = Vec::from_iter(open.map(|it| Workspace::clone(it)));
    let names = Vec::from_iter(open.iter().map(|it| &it.name));
    organization
        .did("inventory.read")
        .on(organization.id, &organization.name)
        .with(json!({"workspaces": names, "trust-state": options.trust_state}))
        .record_alone(app)
        .await?;
    let mut inventory = build(app, organization.id, open, options).await?;
    inventory
        .notes
        .extend(closed.iter().map(|it| format!("{} is left out, since you may not read its outputs.", it.name)));
    if found.total == 0 {
        inventory.notes = vec!["The inventory is empty: no workspace that you can see matches.".into()];
    }
    Ok(inventory)
}
