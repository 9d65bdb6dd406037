//! The variables of workspaces and of sets. Every value is encrypted, and a sensitive one is sent only to jobs.

pub mod effective;
pub mod secrets;
pub mod sets;

use aws_lc_rs::digest::{SHA256, digest};
use furrow_model::ids::VariableId;
use furrow_model::run::lifecycle::StepKind;
use furrow_model::variables::{Category, Variable};
use furrow_platform::audit::{self, AuditEntry};
use furrow_platform::wakeups::wake_all;
use furrow_platform::{Error, Result, Tx, names};
use serde_json::{Value, json};

use crate::Tenancy;
use crate::access::{Action, Permitted};
use crate::former_secrets::{self, AffectedValues};
use crate::workspaces::Workspace;

/// A workspace or a variable set, as the owner of variables.
pub trait Owner: Send + Sync {
    const IS_SET: bool;
    fn uuid(&self) -> uuid::Uuid;
    fn name(&self) -> &str;
}

impl Owner for Workspace {
    const IS_SET: bool = false;

    fn uuid(&self) -> uuid::Uuid {
        self.id.uuid()
    }

    fn name(&self) -> &str {
        &self.name
    }
}

impl Owner for sets::VariableSet {
    const IS_SET: bool = true;

    fn uuid(&self) -> uuid::Uuid {
        self.id.uuid()
    }

    fn name(&self) -> &str {
        &self.name
    }
}

/// Requires the right to read the variables. A set needs no check, because only those who may read it can see it.
fn require_readable<T: Owner>(owner: &Permitted<T>) -> Result<()> {
    if T::IS_SET { Ok(()) } else { owner.require(Action::ReadVariables) }
}

fn audit_entry<T: Owner>(
    owner: &Permitted<T>,
    verb: &str,
    id: VariableId,
    key: &str,
    mut details: Value,
) -> AuditEntry {
    if T::IS_SET {
        details["set"] = owner.name().into();
    }
    owner.audit(&format!("variable.{verb}")).on(id, key).with(details)
}

fn describe(variable: &Variable, description: &str, Reach { phase, is_withheld }: Reach) -> Value {
    let Variable { key, category, hcl, sensitive, .. } = variable;
    json!({"key": key, "category": category, "hcl": hcl, "sensitive": sensitive, "description": description,
 "phase": phase, "withheld-from-pull-requests": is_withheld})
}

fn require_writable<T: Owner>(owner: &Permitted<T>) -> Result<()> {
    owner.require(if T::IS_SET { Action::ManageVariableSets } else { Action::WriteVariables })
}

/// Which jobs get a variable.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Reach {
    /// `None` stands for both plans and applies.
    pub phase: Option<StepKind>,
    /// Whether the runs of pull requests go without it.
    pub is_withheld: bool,
}

/// A variable as people may see it.
pub struct VisibleVariable {
    pub id: VariableId,
    pub key: String,
    /// This is `None` for a sensitive variable.
    pub value: Option<String>,
    pub category: Category,
    pub hcl: bool,
    pub reach: Reach,
    pub description: String,
    /// This changes whenever the variable is saved, and reveals nothing about the value.
    pub version: String,
    /// Whether it is a secret that an import could not read, and that nobody has given since.
    pub is_missing: bool,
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
    pub phase: Option<Option<StepKind>>,
    pub is_withheld: Option<bool>,
    /// Makes it a sensitive variable that lacks its value.
    pub is_missing: bool,
}

struct Stored {
    id: VariableId,
    variable: Variable,
    reach: Reach,
    description: String,
    version: String,
    is_missing: bool,
}

/// Hashes the encrypted value. Each encryption uses a new nonce, so the hash changes with every save.
fn version_of(sealed: &[u8]) -> String {
    hex::encode(&digest(&SHA256, sealed).as_ref()[..16])
}

impl From<Stored> for VisibleVariable {
    fn from(Stored { id, variable, reach, description, version, is_missing }: Stored) -> Self {
        let Variable { key, value, category, hcl, sensitive } = variable;
        Self { id, key, value: (!sensitive).then_some(value), category, hcl, reach, description, version, is_missing }
    }
}

async fn load(app: &Tenancy, tx: &mut Tx, owner: uuid::Uuid, only: Option<VariableId>) -> Result<Vec<Stored>> {
    let rows = sqlx::query!(
        "SELECT id, key, category, sealed_value, hcl, sensitive, description, phase, is_withheld, is_missing FROM variables
         WHERE owner_id = $1 AND coalesce(id = $2, true) ORDER BY category DESC, key, phase DESC NULLS LAST",
        owner,
        only.map(VariableId::uuid),
    );
    let open = rows.fetch_all(tx).await?.into_iter().map(|row| {
        let value = app.keys.unseal_json(row.id.uuid(), &row.sealed_value)?;
        let variable = Variable { key: row.key, value, category: row.category, hcl: row.hcl, sensitive: row.sensitive };
        let reach = Reach { phase: row.phase, is_withheld: row.is_withheld };
        Ok(Stored {
            id: row.id,
            variable,
            reach,
            description: row.description,
            version: version_of(&row.sealed_value),
            is_missing: row.is_missing,
        })
    });
    open.collect()
}

pub async fn list<T: Owner>(app: &Tenancy, owner: &Permitted<T>) -> Result<Vec<VisibleVariable>> {
    require_readable(owner)?;
    Ok(load(app, &mut *app.db.acquire().await?, owner.uuid(), None)
        .await?
        .into_iter()
        .map(VisibleVariable::from)
        .collect())
}

pub async fn ids<T: Owner>(app: &Tenancy, owner: &Permitted<T>) -> Result<Vec<VariableId>> {
    require_readable(owner)?;
    let ids = sqlx::query_scalar!("SELECT id FROM variables WHERE owner_id = $1 ORDER BY id", owner.uuid());
    Ok(ids.fetch_all(&app.db).await?)
}

pub async fn find<T: Owner>(app: &Tenancy, owner: &Permitted<T>, id: VariableId) -> Result<VisibleVariable> {
    require_readable(owner)?;
    let stored = load(app, &mut *app.db.acquire().await?, owner.uuid(), Some(id)).await?.pop();
    stored.map(VisibleVariable::from).ok_or(Error::NotFound("variable"))
}

/// Changes the variable `id`, or creates one.
pub async fn save<T: Owner>(
    app: &Tenancy,
    owner: &Permitted<T>,
    id: Option<VariableId>,
    changes: Changes,
) -> Result<VisibleVariable> {
    require_writable(owner)?;
    let mut tx = app.db.begin().await?;
    let saved = store(app, &mut tx, owner, id, changes).await?;
    tx.commit().await?;
    Ok(saved)
}

/// Saves all of the variables or none. A variable that replaces a sensitive one stays sensitive.
pub async fn save_all<T: Owner>(app: &Tenancy, owner: &Permitted<T>, variables: Vec<Variable>) -> Result<()> {
    require_writable(owner)?;
    let mut tx = app.db.begin().await?;
    let stored = load(app, &mut tx, owner.uuid(), None).await?;
    for Variable { key, value, category, hcl, sensitive } in variables {
        let same =
            Vec::from_iter(stored.iter().filter(|it| it.variable.key == key && it.variable.category == category));
        // Adding a value for both phases would hand the plans what may be meant for applies alone.
        if same.len() > 1 {
            let why = format!("Nothing was set. {key} has a value for each phase, so change those one by one.");
            return Err(Error::invalid("variables", why));
        }
        let id = same.first().map(|it| it.id);
        let changes = Changes {
            key: Some(key.clone()),
            value: Some(value),
            category: Some(category),
            hcl: Some(hcl),
            sensitive: sensitive.then_some(true),
            ..Changes::default()
        };
        store(app, &mut tx, owner, id, changes).await.map_err(|error| match error {
            Error::Invalid { message, .. } => Error::invalid("variables", format!("Nothing was set. {key}: {message}")),
            error => error,
        })?;
    }
    Ok(tx.commit().await?)
}

async fn store<T: Owner>(
    app: &Tenancy,
    tx: &mut Tx,
    owner: &Permitted<T>,
    id: Option<VariableId>,
    mut changes: Changes,
) -> Result<VisibleVariable> {
    if changes.is_missing {
        if changes.value.is_some() {
            return Err(Error::invalid("value-missing", "Give either a value or value-missing."));
        }
        (changes.value, changes.sensitive) = (Some(String::new()), Some(true));
    }
    // Lock the row, so that two concurrent changes do not undo each other.
    sqlx::query!("SELECT id FROM variables WHERE id = $1 FOR UPDATE", id.map(VariableId::uuid))
        .fetch_all(&mut *tx)
        .await?;
    let is_new = id.is_none();
    let Stored { id, variable: current, reach, description, is_missing, .. } = match id {
        Some(_) => load(app, tx, owner.uuid(), id).await?.pop().ok_or(Error::NotFound("variable"))?,
        None => blank(),
    };
    if current.sensitive && changes.sensitive == Some(false) && changes.value.is_none() {
        return Err(Error::invalid("sensitive", "A sensitive value cannot be revealed. Give a new value as well."));
    }
    if is_missing && !changes.is_missing && changes.value.as_ref().is_some_and(|value| value.is_empty()) {
        let why = format!("{} is a secret that is missing. Give its value, or delete the variable.", current.key);
        return Err(Error::invalid("value", why));
    }
    let (before, has_new_value) = (describe(&current, &description, reach), changes.value.is_some());
    if current.sensitive && changes.value.as_ref().is_some_and(|value| *value != current.value) {
        former_secrets::remember_values(tx, AffectedValues::Variable(id)).await?;
    }
    let variable = Variable {
        key: changes.key.map_or(current.key, |key| key.trim().to_owned()),
        value: changes.value.unwrap_or(current.value),
        category: changes.category.unwrap_or(current.category),
        hcl: changes.hcl.unwrap_or(current.hcl),
        sensitive: changes.sensitive.unwrap_or(current.sensitive),
    };
    let is_missing = changes.is_missing || is_missing && !has_new_value;
    let check = move || {
        if is_missing { Variable { hcl: false, ..variable.clone() }.check() } else { variable.check() }
            .map(|()| variable)
    };
    let checked = tokio::task::spawn_blocking(check).await?;
    let variable = checked.map_err(|(field, why)| Error::invalid(field, why))?;
    let reach = Reach {
        phase: changes.phase.unwrap_or(reach.phase),
        is_withheld: changes.is_withheld.unwrap_or(reach.is_withheld),
    };
    if reach.phase.is_some() && variable.input_name().is_some() {
        let why = "A saved plan holds its Terraform variables, those from TF_VAR_ too, so an apply cannot get other values. \
                   Only another environment variable can have a phase.";
        return Err(Error::invalid("phase", why));
    }
    let description = names::description(&changes.description.unwrap_or(description))?.to_owned();
    let sealed = app.keys.seal_json(id.uuid(), &variable.value);
    sqlx::query!(
        "INSERT INTO variables (id, workspace_id, set_id, key, category, sealed_value, hcl, sensitive, description, phase, is_withheld, is_missing)
         VALUES ($1, CASE WHEN NOT $9 THEN $2::uuid END, CASE WHEN $9 THEN $2 END, $3, $4, $5, $6, $7, $8, $10, $11, $12)
         ON CONFLICT (id) DO UPDATE
         SET key = $3, category = $4, sealed_value = $5, hcl = $6, sensitive = $7, description = $8, phase = $10, is_withheld = $11,
             is_missing = $12",
        id.uuid(),
        owner.uuid(),
        variable.key,
        variable.category.as_str(),
        sealed,
        variable.hcl,
        variable.sensitive,
        description,
        T::IS_SET,
 reach.phase.map(StepKind::as_str),
 reach.is_withheld, is_missing,
    )
    .execute(&mut *tx)
    .await
    .map_err(Error::if_taken("key", format!("The key {} has already been taken here.", variable.key)))?;
    let (mut verb, mut details) = ("create", describe(&variable, &description, reach));
    if !is_new {
        (verb, details) = ("update", audit::difference(&before, &details));
        details["value-set"] = has_new_value.into();
    }
    if changes.is_missing {
        details["value-missing"] = true.into();
    }
    audit_entry(owner, verb, id, &variable.key, details).record(tx).await?;
    refresh_waiting_runs(tx, owner.uuid()).await?;
    if variable.sensitive && variable.input_name().is_some() && !is_missing {
        index_again(tx, id).await?;
    }
    Ok(Stored { id, variable, reach, description, version: version_of(&sealed), is_missing }.into())
}

/// Has the explorer read the states that a new secret reaches again, since an id or a key in its index may be that secret.
async fn index_again(tx: &mut Tx, variable: VariableId) -> Result<()> {
    let reached = sqlx::query!(
        "SELECT id, organization_id FROM workspaces WHERE coalesce(state_version_id, backend_copy_id) IS NOT NULL
         AND id IN (SELECT workspace_id FROM workspace_variables WHERE id = $1) ORDER BY id",
        variable.uuid()
    );
    for it in reached.fetch_all(&mut *tx).await? {
        furrow_platform::tasks::enqueue(tx, it.organization_id, furrow_model::tasks::Task::IndexResources(it.id))
            .await?;
    }
    Ok(())
}

/// Wakes the live pages of the waiting runs that the variables of `owner` reach. Those pages show whether a run's
/// variables have changed since it was created.
async fn refresh_waiting_runs(tx: &mut Tx, owner: uuid::Uuid) -> Result<()> {
    let runs = sqlx::query_scalar!(
        r#"SELECT id AS "id!: uuid::Uuid" FROM open_runs
           WHERE has_changes
           AND workspace_id IN (SELECT workspace_id FROM workspace_variables WHERE owner_id = $1)"#,
        owner
    );
    let runs = runs.fetch_all(&mut *tx).await?;
    if runs.is_empty() { Ok(()) } else { wake_all(tx, &runs).await }
}

fn blank() -> Stored {
    let variable = Variable {
        key: String::new(),
        value: String::new(),
        category: Category::Terraform,
        hcl: false,
        sensitive: false,
    };
    Stored {
        id: VariableId::generate(),
        variable,
        reach: Reach::default(),
        description: String::new(),
        version: String::new(),
        is_missing: false,
    }
}

pub async fn delete<T: Owner>(app: &Tenancy, owner: &Permitted<T>, id: VariableId) -> Result<()> {
    require_writable(owner)?;
    let deleted = sqlx::query_scalar!(
        "DELETE FROM variables WHERE id = $1 AND owner_id = $2 RETURNING key",
        id.uuid(),
        owner.uuid()
    );
    let mut tx = app.db.begin().await?;
    // Lock the row, or a concurrent request could save a new value that is then deleted without being remembered.
    sqlx::query!("SELECT id FROM variables WHERE id = $1 FOR UPDATE", id.uuid()).fetch_all(&mut *tx).await?;
    former_secrets::remember_values(&mut tx, AffectedValues::Variable(id)).await?;
    refresh_waiting_runs(&mut tx, owner.uuid()).await?;
    let key = deleted.fetch_optional(&mut *tx).await?.ok_or(Error::NotFound("variable"))?;
    audit_entry(owner, "delete", id, &key, json!({})).commit(tx).await
}
