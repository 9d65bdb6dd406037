//! The position of an object in the hierarchy of organizations, projects and workspaces.

use furrow_model::ids::{OrganizationId, ProjectId, WorkspaceId};

/// The organization, project and workspace that an object belongs to. A right on an organization or a project applies
/// to everything inside it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Scope {
    pub organization: Option<OrganizationId>,
    pub project: Option<ProjectId>,
    pub workspace: Option<WorkspaceId>,
}

impl Scope {
    pub fn organization(id: OrganizationId) -> Self {
        Self { organization: Some(id), ..Self::default() }
    }

    pub fn project(organization: OrganizationId, id: ProjectId) -> Self {
        Self { project: Some(id), ..Self::organization(organization) }
    }

    pub fn workspace(organization: OrganizationId, project: ProjectId, id: WorkspaceId) -> Self {
        Self { workspace: Some(id), ..Self::project(organization, project) }
    }
}
