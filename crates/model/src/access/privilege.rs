//! What a team may do across its organization: HCP Terraform's `organization-access`.

use super::{Access, Action, Level, Rights};

crate::text_enum! {
    pub enum Privilege {
        ReadWorkspaces = "read-workspaces",
        ReadProjects = "read-projects",
        ManageWorkspaces = "manage-workspaces",
        ManageProjects = "manage-projects",
        ManageMembership = "manage-membership",
        ManageTeams = "manage-teams",
        ManageOrganizationAccess = "manage-organization-access",
        AccessSecretTeams = "access-secret-teams",
        ManageAgentPools = "manage-agent-pools",
        ReadAuditLog = "read-audit-log",
        ManageVcsSettings = "manage-vcs-settings",
        ManagePolicies = "manage-policies",
        ManagePolicyOverrides = "manage-policy-overrides",
        DelegatePolicyOverrides = "delegate-policy-overrides",
        ManageRunTasks = "manage-run-tasks",
        ManageModules = "manage-modules",
        ManageProviders = "manage-providers",
    }
}

impl Privilege {
    pub fn rights(self) -> Rights {
        let everywhere = |level| Access::preset(level).on_project();
        match self {
            Self::ReadWorkspaces | Self::ReadProjects => everywhere(Level::Read),
            Self::ManageWorkspaces => {
                everywhere(Level::Maintain)
                    | Rights::of(&[Action::ReadVariableSets, Action::ManageVariableSets, Action::ManageWorkflows])
            }
            Self::ManageProjects => {
                everywhere(Level::Admin) | Self::ManageWorkspaces.rights() | Rights::of(&[Action::CreateProject])
            }
            Self::ManageMembership => Rights::of(&[Action::ManageMembership]),
            Self::ManageTeams => Self::ManageMembership.rights() | Rights::of(&[Action::ManageTeams]),
            Self::ManageOrganizationAccess => Self::ManageTeams.rights() | Rights::of(&[Action::GrantPrivileges]),
            Self::AccessSecretTeams => Rights::of(&[Action::SeeSecretTeams]),
            Self::ManageAgentPools => Rights::of(&[Action::ManagePools]),
            Self::ReadAuditLog => Rights::of(&[Action::ReadAudit]),
            Self::ManageVcsSettings => Rights::of(&[Action::ManageVcs]),
            // Both privileges can see every run, because a run is the input of a policy and the subject of an override.
            Self::ManagePolicies => everywhere(Level::Custom) | Rights::of(&[Action::ManagePolicies]),
            Self::ManagePolicyOverrides => everywhere(Level::Custom) | Rights::of(&[Action::OverridePolicies]),
            Self::ManageModules => Rights::of(&[Action::ManageModules]),
            Self::ManageProviders => Rights::of(&[Action::ManageProviders]),
            Self::ManageRunTasks => Rights::of(&[Action::ManageRunTasks]),
            // Furrow does not have this feature. It accepts the privilege so that a team defined for HCP Terraform can be
            // created unchanged.
            Self::DelegatePolicyOverrides => Rights::NONE,
        }
    }
}
