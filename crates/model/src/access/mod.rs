//! What a team can be given, and which actions each gift allows.

mod grant;
mod privilege;

use std::ops::BitOr;

pub use grant::{Access, Level, Mocks, Permissions, ProjectSettings, ProjectTeams, Runs, StateVersions, Variables};
pub use privilege::Privilege;

macro_rules! actions {
    ($($name:ident = $phrase:literal,)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Action {
            $($name,)+
        }

        impl Action {
            pub const ALL: &[Self] = &[$(Self::$name),+];

            /// Completes "You may not".
            pub fn phrase(self) -> &'static str {
                match self {
                    $(Self::$name => $phrase,)+
                }
            }
        }
    };
}

actions! {
    ManageSite = "administer this site",
    CreateOrganization = "create organizations",
    UseLocalPaths = "use a repository on the executor's own disk",

    SeeOrganization = "see this organization",
    Browse = "look around this organization",
    ManageOrganization = "manage this organization",
    ManageMembership = "manage this organization's members",
    ManageTeams = "manage this organization's teams",
    GrantPrivileges = "change what teams may do across the organization",
    SeeSecretTeams = "see secret teams",
    ManagePools = "manage this organization's pools",
    ManageVcs = "manage this organization's version control",
    ManageVariableSets = "manage this organization's variable sets",
    ManageWorkflows = "manage this organization's workflows",
    ManagePolicies = "manage this organization's policies",
    ManageModules = "manage this organization's modules",
    ManageProviders = "manage this organization's providers",
    CreateProject = "create projects",
    ReadAudit = "read the audit log",

    SeeProject = "see this project",
    UpdateProject = "change this project",
    DeleteProject = "delete this project",
    ReadProjectAccess = "see who has access to this project",
    ManageProjectAccess = "change who has access to this project",
    CreateWorkspace = "create workspaces in this project",
    MoveWorkspace = "move workspaces into or out of this project",

    // From here on, those on a workspace.
    See = "see this workspace",
    Comment = "comment here",
    Plan = "start runs here",
    Apply = "apply, discard or cancel runs here",
    OverridePolicies = "override a failed policy here",
    ReadVariables = "read these variables",
    WriteVariables = "change these variables",
    ReadOutputs = "read this workspace's outputs, inventory or state history",
    ReadState = "read this state or its sensitive outputs",
    WriteState = "write this state",
    Lock = "lock or unlock this workspace",
    ForceUnlock = "break someone else's lock",
    ManageWorkspace = "manage this workspace",
    DeleteWorkspace = "delete this workspace",
}

/// A set of actions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rights(u64);

impl Rights {
    pub const NONE: Self = Self(0);
    pub const ALL: Self = Self::of(Action::ALL);
    pub const MEMBER: Self = Self::of(&[Action::SeeOrganization, Action::Browse]);
    pub const OWNER: Self = Self::ALL.without(&[Action::ManageSite, Action::CreateOrganization, Action::UseLocalPaths]);
    /// As on HCP Terraform, it sets things up, and runs nothing.
    pub const ORGANIZATION_TOKEN: Self = Self::OWNER.without(&[
        Action::Plan,
        Action::Apply,
        Action::Comment,
        Action::WriteState,
        Action::OverridePolicies,
    ]);
    pub const AUDIT_TOKEN: Self = Self::of(&[Action::SeeOrganization, Action::ReadAudit]);

    pub const fn of(mut actions: &[Action]) -> Self {
        let mut bits = 0;
        while let [action, rest @ ..] = actions {
            bits |= 1 << *action as u64;
            actions = rest;
        }
        Self(bits)
    }

    const fn without(self, actions: &[Action]) -> Self {
        Self(self.0 & !Self::of(actions).0)
    }

    pub fn has(self, action: Action) -> bool {
        self.covers(Self::of(&[action]))
    }

    pub fn covers(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }
}

impl BitOr for Rights {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl FromIterator<Rights> for Rights {
    fn from_iter<I: IntoIterator<Item = Rights>>(all: I) -> Self {
        all.into_iter().fold(Self::NONE, Self::bitor)
    }
}
