//! Who can do what in a workspace: each team's rights there, and where they come from.

use furrow_model::access::Rights;
use furrow_platform::Result;

use crate::Tenancy;
use crate::access::{Action, Permitted};
use crate::organizations::teams::{self, Team, grants, memberships};
use crate::workspaces::Workspace;

/// The rights that are worth listing, each with its name in the API and its label.
pub const PERMISSIONS: [(Action, &str, &str); 10] = [
    (Action::See, "read-runs", "Read runs"),
    (Action::Plan, "plan", "Plan"),
    (Action::Apply, "apply", "Apply"),
    (Action::ReadVariables, "read-variables", "Read variables"),
    (Action::WriteVariables, "write-variables", "Write variables"),
    (Action::ReadOutputs, "read-outputs", "Read outputs"),
    (Action::ReadState, "read-state", "Read state"),
    (Action::WriteState, "write-state", "Write state"),
    (Action::Lock, "lock", "Lock"),
    (Action::ManageWorkspace, "admin", "Admin"),
];

pub struct TeamAccess {
    pub team: Permitted<Team>,
    /// Where the rights come from, such as "write access to the project Payments".
    pub sources: Vec<String>,
    pub rights: Rights,
    /// The usernames of the team's members who are not suspended.
    pub members: Vec<String>,
}

/// Lists the teams that can see the workspace. An actor without admin access to it gets only their own teams.
pub async fn list(app: &Tenancy, workspace: &Permitted<Workspace>) -> Result<Vec<TeamAccess>> {
    let grants = grants::load(&mut *app.db.acquire().await?, None, workspace.place()).await?;
    let (mut teams, members) = (teams::list(app, workspace).await?, memberships::list(app, workspace).await?);
    teams.retain(|team| workspace.allows(Action::ManageWorkspace) || workspace.actor().is_in(team.id));
    let access_of = |team: Permitted<Team>| {
        let mut sources = Vec::new();
        let mut rights =
            if team.is_owners { Rights::OWNER } else { team.privileges.iter().map(|it| it.rights()).collect() };
        if rights.has(Action::See) {
            sources.push(if team.is_owners { "owns the organization" } else { "organization access" }.to_owned());
        }
        for grant in grants.iter().filter(|grant| grant.team_id == team.id) {
            let level = grant.access.level;
            let (more, source) = match grant.workspace_id {
                Some(_) => (grant.access.on_workspace(), format!("{level} access to this workspace")),
                None => (grant.access.on_project(), format!("{level} access to the project {}", workspace.project)),
            };
            rights = rights | more;
            sources.push(source);
        }
        let active = members.iter().filter(|member| team.members.contains(&member.id) && !member.is_suspended);
        let members = active.filter_map(|member| member.username.clone()).collect();
        rights.has(Action::See).then_some(TeamAccess { team, sources, rights, members })
    };
    Ok(teams.into_iter().filter_map(access_of).collect())
}
