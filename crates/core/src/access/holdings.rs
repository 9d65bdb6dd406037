//! The rights that some teams hold, summed up by place.

use std::collections::{HashMap, HashSet};

use furrow_model::access::{Action, Rights};
use furrow_model::ids::TeamId;
use uuid::Uuid;

use super::Scope;
use crate::{Result, Tx};

#[derive(Debug, Default)]
pub(crate) struct Holdings {
    pub teams: HashSet<TeamId>,
    /// By the id of the organization, project or workspace.
    places: HashMap<Uuid, (Scope, Rights)>,
}

/// From the widest to the narrowest.
pub(super) fn ids(Scope { organization, project, workspace }: Scope) -> impl Iterator<Item = Uuid> {
    [organization.map(|id| id.uuid()), project.map(|id| id.uuid()), workspace.map(|id| id.uuid())].into_iter().flatten()
}

impl Holdings {
    /// `with_deleted` counts access to workspaces that may yet be restored.
    pub(crate) async fn of_teams(tx: &mut Tx, teams: &[Uuid], with_deleted: bool) -> Result<Self> {
        let mut holdings = Self::default();
        let wide = sqlx::query!("SELECT organization_id, is_owners, privileges FROM teams WHERE id = ANY($1)", teams);
        for team in wide.fetch_all(&mut *tx).await? {
            let rights = team.privileges.iter().map(|privilege| privilege.rights()).collect();
            holdings
                .add(Scope::organization(team.organization_id), if team.is_owners { Rights::OWNER } else { rights });
        }
        let grants = sqlx::query!(
            r#"SELECT p.organization_id, p.id AS project, g.workspace_id, g.access
               FROM grants g LEFT JOIN workspaces w ON w.id = g.workspace_id
               JOIN projects p ON p.id = coalesce(g.project_id, w.project_id)
               WHERE g.team_id = ANY($1) AND ($2 OR w.deleted_at IS NULL)"#,
            teams,
            with_deleted
        );
        for grant in grants.fetch_all(tx).await? {
            let project = Scope::project(grant.organization_id, grant.project);
            match grant.workspace_id {
                None => holdings.add(project, grant.access.on_project()),
                workspace => {
                    holdings.add(project, Rights::of(&[Action::SeeProject]));
                    holdings.add(Scope { workspace, ..project }, grant.access.on_workspace());
                }
            }
        }
        Ok(holdings)
    }

    pub(crate) fn add(&mut self, scope: Scope, rights: Rights) {
        if let Some(id) = ids(scope).last() {
            let (_, held) = self.places.entry(id).or_insert((scope, Rights::NONE));
            *held = *held | rights;
        }
    }

    pub(crate) fn rights(&self, scope: Scope) -> Rights {
        ids(scope).filter_map(|id| Some(self.places.get(&id)?.1)).collect()
    }

    pub(crate) fn places(&self) -> impl Iterator<Item = Scope> {
        self.places.values().map(|(scope, _)| *scope)
    }
}
