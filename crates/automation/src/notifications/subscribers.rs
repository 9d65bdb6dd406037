//! What a notification belongs to, and who may manage it there.

use furrow_model::ids::{OrganizationId, ProjectId, TeamId, WorkspaceId};
use furrow_platform::{Error, Result, Tx};
use furrow_runs::Runs;
use furrow_tenancy::access::{Action, Actor, Permitted};
use furrow_tenancy::organizations::projects::{self, Project};
use furrow_tenancy::organizations::teams::{self, Team};
use furrow_tenancy::organizations::{self, Organization};
use furrow_tenancy::workspaces::{self, Workspace};
use uuid::Uuid;

/// A [`Permitted`] subscriber proves that the actor may manage its notifications.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subscriber {
    Workspace(WorkspaceId),
    /// It hears of all of the project's workspaces.
    Project(ProjectId),
    /// It hears of the workspaces that the team may see.
    Team(TeamId),
    Organization(OrganizationId),
}

impl Subscriber {
    pub fn of_workspace(it: &Permitted<Workspace>) -> Result<Permitted<Self>> {
        it.require(Action::ManageWorkspace).map(|()| it.extend(Self::Workspace(it.id)))
    }

    pub fn of_project(it: &Permitted<Project>) -> Result<Permitted<Self>> {
        it.require(Action::ManageWorkspace).map(|()| it.extend(Self::Project(it.id)))
    }

    /// This takes all of the team's own rights, since its notifications tell what it may see.
    pub async fn of_team(app: &Runs, it: &Permitted<Team>) -> Result<Permitted<Self>> {
        teams::require_right_to_manage(app, it).await.map(|()| it.extend(Self::Team(it.id)))
    }

    pub fn of_organization(it: &Permitted<Organization>) -> Result<Permitted<Self>> {
        it.require(Action::ManageOrganization).map(|()| it.extend(Self::Organization(it.id)))
    }

    pub async fn permitted_to(self, app: &Runs, actor: &Actor) -> Result<Permitted<Self>> {
        match self {
            Self::Workspace(id) => Self::of_workspace(&workspaces::find(app, actor, id).await?),
            Self::Project(id) => Self::of_project(&projects::find(app, actor, id).await?),
            Self::Team(id) => Self::of_team(app, &teams::find(app, actor, id).await?).await,
            Self::Organization(id) => {
                Self::of_organization(&actor.see(Some(organizations::get(&mut *app.db.acquire().await?, id).await?))?)
            }
        }
    }

    pub(super) fn uuid(self) -> Uuid {
        match self {
            Self::Workspace(id) => id.uuid(),
            Self::Project(id) => id.uuid(),
            Self::Team(id) => id.uuid(),
            Self::Organization(id) => id.uuid(),
        }
    }

    pub fn workspace(self) -> Option<WorkspaceId> {
        if let Self::Workspace(id) = self { Some(id) } else { None }
    }

    /// Makes changes to its notifications take turns.
    pub(super) async fn lock(self, tx: &mut Tx) -> Result<()> {
        let lock = sqlx::query!("SELECT FROM pg_advisory_xact_lock(uuid_hash_extended($1, 1))", self.uuid());
        lock.execute(tx).await.map(drop).map_err(Error::from)
    }
}
