//! A workspace's variables. Every value is encrypted, and a sensitive one leaves only in a job.

use furrow_model::ids::{VariableId, WorkspaceId};
use furrow_model::variables::{Category, Variable};

use crate::access::{Action, Permitted};
use crate::workspaces::{self, Workspace};
use crate::{App, Error, Result, Tx, names};

/// A variable as people may see it.
pub struct Listed {
    pub id: VariableId,
    pub key: String,
    /// `None` when sensitive.
    pub value: Option<String>,
    pub category: Category,
    pub hcl: bool,
    pub description: String,
}

/// `None` leaves a field as it is.
#[derive(Default)]
pub struct Changes {
    pub key: Option<String>,
    pub value: Option<String>,
    pub category: Option<Category>,
    pub hcl: Option<bool>,
    pub sensitive: Option<bool>,
    pub description: Option<String>,
}

struct Stored {
    id: VariableId,
    variable: Variable,
    description: String,
}

impl From<Stored> for Listed {
    fn from(Stored { id, variable, description }: Stored) -> Self {
        let Variable { key, value, category, hcl, sensitive } = variable;
        Self { id, key, value: (!sensitive).then_some(value), category, hcl, description }
    }
}

async fn load(app: &App, tx: &mut Tx, workspace: WorkspaceId, only: Option<VariableId>) -> Result<Vec<Stored>> {
    let rows = sqlx::query!(
        "SELECT id, key, category, sealed_value, hcl, sensitive, description FROM variables
         WHERE workspace_id = $1 AND coalesce(id = $2, true) ORDER BY category DESC, key",
        workspace.uuid(),
        only.map(VariableId::uuid),
    );
    let open = rows.fetch_all(tx).await?.into_iter().map(|row| {
        let value = app.keys.unseal_json(row.id.uuid(), &row.sealed_value)?;
        let variable = Variable { key: row.key, value, category: row.category, hcl: row.hcl, sensitive: row.sensitive };
        Ok(Stored { id: row.id, variable, description: row.description })
    });
    open.collect()
}

/// What a run created now will use, sensitive values included.
pub(crate) async fn snapshot(app: &App, tx: &mut Tx, workspace: WorkspaceId) -> Result<Vec<Variable>> {
    Ok(load(app, tx, workspace, None).await?.into_iter().map(|stored| stored.variable).collect())
}

pub async fn list(app: &App, workspace: &Permitted<Workspace>) -> Result<Vec<Listed>> {
    workspace.require(Action::ReadVariables)?;
    Ok(load(app, &mut *app.db.acquire().await?, workspace.id, None).await?.into_iter().map(Listed::from).collect())
}

pub async fn find(app: &App, workspace: &Permitted<Workspace>, id: VariableId) -> Result<Listed> {
    workspace.require(Action::ReadVariables)?;
    let stored = load(app, &mut *app.db.acquire().await?, workspace.id, Some(id)).await?.pop();
    stored.map(Listed::from).ok_or(Error::NotFound("variable"))
}

/// Changes the variable `id`, or creates one.
pub async fn save(
    app: &App,
    workspace: &Permitted<Workspace>,
    id: Option<VariableId>,
    changes: Changes,
) -> Result<Listed> {
    workspace.require(Action::WriteVariables)?;
    let mut tx = app.db.begin().await?;
    workspaces::lock_row(&mut tx, workspace.id).await?;
    let Stored { id, variable: now, description } = match id {
        Some(_) => load(app, &mut tx, workspace.id, id).await?.pop().ok_or(Error::NotFound("variable"))?,
        None => blank(),
    };
    if now.sensitive && changes.sensitive == Some(false) && changes.value.is_none() {
        return Err(Error::invalid("sensitive", "A sensitive value cannot be revealed. Give a new value as well."));
    }
    let variable = Variable {
        key: changes.key.map_or(now.key, |key| key.trim().to_owned()),
        value: changes.value.unwrap_or(now.value),
        category: changes.category.unwrap_or(now.category),
        hcl: changes.hcl.unwrap_or(now.hcl),
        sensitive: changes.sensitive.unwrap_or(now.sensitive),
    };
    let checked = tokio::task::spawn_blocking(move || variable.check().map(|()| variable)).await?;
    let variable = checked.map_err(|(field, why)| Error::invalid(field, why))?;
    let description = names::prose("description", &changes.description.unwrap_or(description))?.to_owned();
    sqlx::query!(
        "INSERT INTO variables (id, workspace_id, key, category, sealed_value, hcl, sensitive, description)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8)
         ON CONFLICT (id) DO UPDATE
         SET key = $3, category = $4, sealed_value = $5, hcl = $6, sensitive = $7, description = $8",
        id.uuid(),
        workspace.id.uuid(),
        variable.key,
        variable.category.as_str(),
        app.keys.seal_json(id.uuid(), &variable.value),
        variable.hcl,
        variable.sensitive,
        description,
    )
    .execute(&mut *tx)
    .await
    .map_err(Error::if_taken("key", format!("The key {} has already been taken in this workspace.", variable.key)))?;
    tx.commit().await?;
    Ok(Stored { id, variable, description }.into())
}

fn blank() -> Stored {
    let variable = Variable {
        key: String::new(),
        value: String::new(),
        category: Category::Terraform,
        hcl: false,
        sensitive: false,
    };
    Stored { id: VariableId::generate(), variable, description: String::new() }
}

pub async fn delete(app: &App, workspace: &Permitted<Workspace>, id: VariableId) -> Result<()> {
    workspace.require(Action::WriteVariables)?;
    let deleted = sqlx::query_scalar!(
        "DELETE FROM variables WHERE id = $1 AND workspace_id = $2 RETURNING id",
        id.uuid(),
        workspace.id.uuid()
    );
    deleted.fetch_optional(&app.db).await?.map(drop).ok_or(Error::NotFound("variable"))
}
