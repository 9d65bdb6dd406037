//! Which value a run gets when several places give one, in HCP Terraform's order.

use std::collections::{BTreeSet, HashMap, HashSet};

use furrow_model::ids::{RunId, VariableId, VariableSetId, WorkspaceId};
use furrow_model::variables::{Category, Variable};
use uuid::Uuid;

use super::{Listed, Stored, version_of};
use crate::access::{Action, Permitted};
use crate::workspaces::Workspace;
use crate::{App, Result, Tx};

#[derive(Clone)]
pub struct FromSet {
    pub id: VariableSetId,
    pub name: String,
    pub priority: bool,
}

/// One of the values that reach a workspace.
pub struct Effective {
    pub variable: Listed,
    /// `None` for the workspace's own.
    pub set: Option<FromSet>,
    pub is_overridden: bool,
}

/// A value that reaches a workspace, and the set that it comes from.
type Reaching = (Stored, Option<FromSet>);

/// For each workspace, by key and strongest first. Between sets of equal rank, the one whose name sorts first wins.
async fn load_all(app: &App, tx: &mut Tx, workspaces: &[Uuid]) -> Result<HashMap<WorkspaceId, Vec<Reaching>>> {
    let rows = sqlx::query!(
        r#"SELECT workspace_id AS "workspace!: WorkspaceId", id AS "id!: VariableId", key AS "key!", category AS "category!: Category",
                  sealed_value AS "sealed_value!", hcl AS "hcl!", sensitive AS "sensitive!", description AS "description!",
                  set_id AS "set_id: VariableSetId", set_name AS "set_name!", priority AS "priority!"
           FROM workspace_variables WHERE workspace_id = ANY($1) ORDER BY category DESC, key, rank, set_name COLLATE "C""#,
        workspaces
    );
    let mut all = HashMap::<_, Vec<_>>::new();
    for row in rows.fetch_all(tx).await? {
        let value = app.keys.unseal_json(row.id.uuid(), &row.sealed_value)?;
        let variable = Variable { key: row.key, value, category: row.category, hcl: row.hcl, sensitive: row.sensitive };
        let set = row.set_id.map(|id| FromSet { id, name: row.set_name, priority: row.priority });
        let stored =
            Stored { id: row.id, variable, description: row.description, version: version_of(&row.sealed_value) };
        all.entry(row.workspace).or_default().push((stored, set));
    }
    Ok(all)
}

pub(super) async fn load(app: &App, tx: &mut Tx, workspace: WorkspaceId) -> Result<Vec<Reaching>> {
    Ok(load_all(app, tx, &[workspace.uuid()]).await?.remove(&workspace).unwrap_or_default())
}

/// By key, each winner before the values that it overrides.
pub async fn list(app: &App, workspace: &Permitted<Workspace>) -> Result<Vec<Effective>> {
    workspace.require(Action::ReadVariables)?;
    let (all, mut seen) = (load(app, &mut *app.db.acquire().await?, workspace.id).await?, HashSet::new());
    let judge = |(stored, set): (Stored, _)| {
        let is_overridden = !seen.insert((stored.variable.category, stored.variable.key.clone()));
        Effective { variable: stored.into(), set, is_overridden }
    };
    Ok(all.into_iter().map(judge).collect())
}

/// What a run created now will use, sensitive values included.
pub(crate) async fn snapshot(
    app: &App,
    tx: &mut Tx,
    workspace: WorkspaceId,
    own: Vec<Variable>,
) -> Result<Vec<Variable>> {
    Ok(choose(&load(app, tx, workspace).await?, own))
}

/// The winning value of each key. The run's `own` beat all but priority sets.
fn choose(reaching: &[Reaching], mut own: Vec<Variable>) -> Vec<Variable> {
    let values = |priority: bool| {
        let listed = reaching.iter().filter(move |(_, set)| set.as_ref().is_some_and(|set| set.priority) == priority);
        listed.map(|(stored, _)| stored.variable.clone())
    };
    for variable in &mut own {
        // A value that stands in for a secret is one too.
        variable.sensitive = values(false).any(|other| other.sensitive && other.input_name() == Some(&variable.key));
    }
    let (all, mut seen) = (values(true).chain(own.into_iter().rev()).chain(values(false)), HashSet::new());
    all.filter(|variable| seen.insert((variable.category, variable.key.clone()))).collect()
}

/// For each of the open `runs`, the keys of the variables that a new run would get with another value, or not at all.
pub(crate) async fn changed_since_creation(
    app: &App,
    tx: &mut Tx,
    runs: &[Uuid],
) -> Result<HashMap<RunId, Vec<String>>> {
    let rows = sqlx::query!(
        r#"SELECT id, workspace_id, variable_keys, sealed_variables AS "sealed_variables!" FROM runs
           WHERE id = ANY($1) AND sealed_variables IS NOT NULL"#,
        runs
    );
    let rows = rows.fetch_all(&mut *tx).await?;
    let reaching = load_all(app, tx, &Vec::from_iter(rows.iter().map(|row| row.workspace_id.uuid()))).await?;
    let mut changed = HashMap::new();
    for row in rows {
        let then: Vec<Variable> = app.keys.unseal_json(row.id.uuid(), &row.sealed_variables)?;
        let own = then.iter().filter(|it| it.category == Category::Terraform && row.variable_keys.contains(&it.key));
        let now = choose(reaching.get(&row.workspace_id).map_or(&[], Vec::as_slice), own.cloned().collect());
        let [then, now] = [&then, &now]
            .map(|list| HashSet::<_>::from_iter(list.iter().map(|it| (&it.key, it.category, &it.value, it.hcl))));
        let keys: BTreeSet<_> = then.symmetric_difference(&now).map(|it| it.0.clone()).collect();
        changed.insert(row.id, Vec::from_iter(keys));
    }
    Ok(changed)
}
