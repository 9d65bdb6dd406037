//! Which value a run gets when several places give one, in HCP Terraform's order.

use std::collections::HashSet;

use furrow_model::ids::{VariableSetId, WorkspaceId};
use furrow_model::variables::Variable;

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

/// Strongest first: priority sets from the widest to the narrowest, the workspace, then other sets from the narrowest.
/// Between equals, the set whose name sorts first wins.
async fn load(app: &App, tx: &mut Tx, workspace: WorkspaceId) -> Result<Vec<(Stored, Option<FromSet>)>> {
    let rows = sqlx::query!(
        r#"WITH reaching AS (
               SELECT s.id, s.name, s.priority, s.global,
                      EXISTS (SELECT FROM variable_set_projects WHERE set_id = s.id AND project_id = w.project_id) AS by_project,
                      EXISTS (SELECT FROM variable_set_workspaces WHERE set_id = s.id AND workspace_id = w.id) AS by_name
               FROM workspaces w JOIN variable_sets s ON s.organization_id = w.organization_id WHERE w.id = $1
           ), owners AS (
               SELECT id, name, priority, CASE
                   WHEN priority THEN CASE WHEN global THEN 1 WHEN by_project THEN 2 ELSE 3 END
                   ELSE CASE WHEN global THEN 7 WHEN by_name THEN 5 ELSE 6 END END AS rank
               FROM reaching WHERE global OR by_project OR by_name
               UNION ALL SELECT $1, '', false, 4
           )
           SELECT v.id, v.key, v.category, v.sealed_value, v.hcl, v.sensitive, v.description, v.set_id,
                  o.name AS "set_name!", o.priority AS "priority!"
           FROM owners o JOIN variables v ON v.owner_id = o.id
           ORDER BY v.category DESC, v.key, o.rank, o.name COLLATE "C""#,
        workspace.uuid()
    );
    let open = rows.fetch_all(tx).await?.into_iter().map(|row| {
        let value = app.keys.unseal_json(row.id.uuid(), &row.sealed_value)?;
        let variable = Variable { key: row.key, value, category: row.category, hcl: row.hcl, sensitive: row.sensitive };
        let set = row.set_id.map(|id| FromSet { id, name: row.set_name, priority: row.priority });
        Ok((Stored { id: row.id, variable, description: row.description, version: version_of(&row.sealed_value) }, set))
    });
    open.collect()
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

/// What a run created now will use, sensitive values included. The run's own beat all but priority sets.
pub(crate) async fn snapshot(
    app: &App,
    tx: &mut Tx,
    workspace: WorkspaceId,
    mut own: Vec<Variable>,
) -> Result<Vec<Variable>> {
    let (first, rest): (Vec<_>, Vec<_>) =
        load(app, tx, workspace).await?.into_iter().partition(|(_, set)| set.as_ref().is_some_and(|set| set.priority));
    for variable in &mut own {
        // A value that stands in for a secret is one too.
        variable.sensitive =
            rest.iter().any(|(stored, _)| stored.variable.key == variable.key && stored.variable.sensitive);
    }
    let values = |list: Vec<(Stored, _)>| list.into_iter().map(|(stored, _)| stored.variable);
    let (all, mut seen) = (values(first).chain(own.into_iter().rev()).chain(values(rest)), HashSet::new());
    Ok(all.filter(|variable| seen.insert((variable.category, variable.key.clone()))).collect())
}
