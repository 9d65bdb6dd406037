//! The combined rights of a set of teams, for each organization, project and workspace.

use std::collections::{HashMap, HashSet};

use furrow_model::access::{Action, Rights};
use furrow_model::ids::TeamId;
use furrow_platform::scope::Scope;
use furrow_platform::{Result, Tx};
use uuid::Uuid;

#[derive(Debug, Default)]
pub struct Grants {
    pub teams: HashSet<TeamId>,
    /// The rights, keyed by the id of the organization, project or workspace.
    places: HashMap<Uuid, (Scope, Rights)>,
}

/// Returns the ids in a scope, from the widest to the narrowest.
pub(super) fn ids(Scope { organization, project, workspace }: Scope) -> impl Iterator<Item = Uuid> {
    [organization.map(|id| id.uuid()), project.map(|id| id.uuid()), workspace.map(|id| id.uuid())].into_iter().flatten()
}

impl Grants {
    /// Loads the teams' rights. `with_deleted` includes access to deleted workspaces, which may yet be restored.
    pub(crate) async fn of_teams(tx: &mut Tx, teams: &[Uuid], with_deleted: bool) -> Result<Self> {
        let mut grants = Self::default();
        let team_rows =
            sqlx::query!("SELECT organization_id, is_owners, privileges FROM teams WHERE id = ANY($1)", teams);
        for team in team_rows.fetch_all(&mut *tx).await? {
            let rights = team.privileges.iter().map(|privilege| privilege.rights()).collect();
            grants.add(Scope::organization(team.organization_id), if team.is_owners { Rights::OWNER } else { rights });
        }
        let rows = sqlx::query!(
            r#"SELECT p.organization_id, p.id AS project, g.workspace_id, g.access
               FROM grants g LEFT JOIN workspaces w ON w.id = g.workspace_id
               JOIN projects p ON p.id = coalesce(g.project_id, w.project_id)
               WHERE g.team_id = ANY($1) AND ($2 OR w.deleted_at IS NULL)"#,
            teams,
            with_deleted
        );
        for grant in rows.fetch_all(tx).await? {
            let project = Scope::project(grant.organization_id, grant.project);
            match grant.workspace_id {
                None => grants.add(project, grant.access.on_project()),
                workspace => {
                    grants.add(project, Rights::of(&[Action::SeeProject]));
                    grants.add(Scope { workspace, ..project }, grant.access.on_workspace());
                }
            }
        }
        Ok(grants)
    }

    pub fn add(&mut self, scope: Scope, rights: Rights) {
        if let Some(id) = ids(scope).last() {
            let (_, held) = self.places.entry(id).or_insert((scope, Rights::NONE));
            *held = *held | rights;
        }
    }

    pub fn rights(&self, scope: Scope) -> Rights {
        ids(scope).filter_map(|id| Some(self.places.get(&id)?.1)).collect()
    }

    pub fn places(&self) -> impl Iterator<Item = Scope> {
        self.places.values().map(|(scope, _)| *scope)
    }
}
