//! The resource types that an organization counts as machines in its Ansible inventories.

use furrow_model::ids::OrganizationId;
use furrow_model::state::inventory::Types;
use furrow_platform::{Error, Result, audit};
use serde_json::json;
use sqlx::types::Json;

use super::Organization;
use crate::Tenancy;
use crate::access::{Action, Permitted};

pub async fn stored_types(app: &Tenancy, organization: OrganizationId) -> Result<Types> {
    let types = sqlx::query_scalar!("SELECT machine_types FROM organizations WHERE id = $1", organization.uuid());
    Ok(types.fetch_one(&app.db).await?.0)
}

/// Returns the types that the organization has added to the built-in ones.
pub async fn types(app: &Tenancy, organization: &Permitted<Organization>) -> Result<Types> {
    organization.require(Action::Browse)?;
    stored_types(app, organization.id).await
}

/// Changes the organization's types. Only owners may, because a type's paths expose those attributes to everyone who
/// may read outputs.
pub async fn change_types(
    app: &Tenancy,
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
    organization.audit("organization.update").on(organization.id, &organization.name).with(change).commit(tx).await?;
    Ok(types)
}
