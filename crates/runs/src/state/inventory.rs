//! Builds Ansible inventories from workspaces' states. This needs the right to read outputs, not the right to read
//! state.

use std::sync::Arc;

use furrow_model::ids::OrganizationId;
use furrow_model::state::inventory::{Inventory, Options, Origin, Reading, Types};
use furrow_platform::{Error, Page, Result};
use furrow_tenancy::access::{Action, Permitted};
use furrow_tenancy::organizations::Organization;
use furrow_tenancy::organizations::machine_types::stored_types;
use furrow_tenancy::workspaces::{self, Filter, Workspace};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;

use super::browse::Reader;
use crate::Runs;

const MAX_WORKSPACES: i64 = 2000;

/// Reads the hosts in a workspace's state. The inner error says why the workspace is left out of the inventory.
async fn read(app: &Runs, workspace: &Workspace, types: Arc<Types>) -> Result<Result<(Origin, Reading), String>> {
    let version = super::load_one(&mut *app.db.acquire().await?, workspace.shown_state()).await?;
    let version = match version {
        None if workspace.uses_own_backend() => {
            return Ok(Err("Its state is in the code's own backend, and no run has read it yet.".into()));
        }
        None => return Ok(Err("It has no state yet.".into())),
        Some(version) => version,
    };
    let reader = Reader::unchecked(app, workspace.id).await?;
    let read = reader.gather(&version, move |reading: &mut Reading, secrets, resource, instance| {
        reading.add(&types, (resource, instance), secrets.address(resource, instance), &|text| secrets.are_in(text));
    });
    let origin = Origin {
        workspace: workspace.name.clone(),
        project: workspace.project.clone(),
        tags: workspace.effective_tags(),
    };
    read.await.map(|(reading, _)| Ok((origin, reading))).or_else(Error::into_refusal)
}

async fn build(
    app: &Runs,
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

pub async fn of_workspace(app: &Runs, workspace: &Permitted<Workspace>, options: Options) -> Result<Inventory> {
    workspace.require(Action::ReadOutputs)?;
    let details = json!({"trust-state": options.trust_state});
    workspace.audit("inventory.read").on(workspace.id, &workspace.name).with(details).record_alone(app).await?;
    build(app, workspace.organization_id, vec![Workspace::clone(workspace)], options).await
}

/// Builds one inventory from all workspaces that match the filter and whose outputs the actor may read.
pub async fn across(
    app: &Runs,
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
    let open = open.iter().filter(|it| it.shown_resources() != Some(0));
    let open = Vec::from_iter(open.map(|it| Workspace::clone(it)));
    let names = Vec::from_iter(open.iter().map(|it| &it.name));
    organization
        .audit("inventory.read")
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
