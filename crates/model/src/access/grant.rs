//! A team's access to one workspace or one project.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{Action, Rights};

crate::text_enum! {
    /// The level of a grant. Only a workspace has the level `plan`, and only a project has `maintain`.
    pub enum Level {
        Read = "read",
        Plan = "plan",
        Write = "write",
        Maintain = "maintain",
        Admin = "admin",
        Custom = "custom",
    }
}

impl Level {
    pub const FOR_WORKSPACES: &[Self] = &[Self::Read, Self::Plan, Self::Write, Self::Admin, Self::Custom];
    pub const FOR_PROJECTS: &[Self] = &[Self::Read, Self::Write, Self::Maintain, Self::Admin, Self::Custom];
}

/// Declares an enum of permissions in which each value includes those before it. The first value is the default.
macro_rules! ordered_permission {
    ($name:ident: $first:ident = $text:literal $(, $rest:ident = $texts:literal)+) => {
        crate::text_enum! {
            #[derive(Default, PartialOrd)]
            pub enum $name {
                #[default]
                $first = $text,
                $($rest = $texts,)+
            }
        }
    };
}

ordered_permission!(Runs: Read = "read", Plan = "plan", Apply = "apply");
ordered_permission!(Variables: None = "none", Read = "read", Write = "write");
ordered_permission!(StateVersions: None = "none", ReadOutputs = "read-outputs", Read = "read", Write = "write");
ordered_permission!(ProjectSettings: Read = "read", Update = "update", Delete = "delete");
ordered_permission!(ProjectTeams: None = "none", Read = "read", Manage = "manage");
ordered_permission!(Mocks: None = "none", Read = "read");

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Permissions {
    pub runs: Runs,
    pub variables: Variables,
    pub state_versions: StateVersions,
    pub locking: bool,
    pub policy_overrides: bool,
    pub run_tasks: bool,

    // These apply only to projects.
    pub create: bool,
    #[serde(rename = "move")]
    pub relocate: bool,
    pub delete: bool,
    pub settings: ProjectSettings,
    pub teams: ProjectTeams,

    pub variable_sets: Variables,
    /// This is stored for HCP Terraform's clients. Furrow has no Sentinel.
    sentinel_mocks: Mocks,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Access {
    #[serde(rename = "access")]
    pub level: Level,
    #[serde(flatten)]
    pub permissions: Permissions,
}

impl Access {
    /// The standard permissions of a level. For `custom`, these are the fewest that can be granted.
    pub fn preset(level: Level) -> Self {
        let below = |level| Self::preset(level).permissions;
        let permissions = match level {
            Level::Custom => Permissions::default(),
            Level::Read => {
                Permissions { variables: Variables::Read, state_versions: StateVersions::Read, ..below(Level::Custom) }
            }
            Level::Plan => Permissions { runs: Runs::Plan, ..below(Level::Read) },
            Level::Write => Permissions {
                runs: Runs::Apply,
                variables: Variables::Write,
                state_versions: StateVersions::Write,
                locking: true,
                sentinel_mocks: Mocks::Read,
                ..below(Level::Plan)
            },
            Level::Maintain => Permissions { create: true, delete: true, run_tasks: true, ..below(Level::Write) },
            Level::Admin => Permissions {
                relocate: true,
                settings: ProjectSettings::Delete,
                teams: ProjectTeams::Manage,
                variable_sets: Variables::Write,
                ..below(Level::Maintain)
            },
        };
        Self { level, permissions }
    }

    /// Returns this access at `level`, with the permissions in `changes` set. Only `custom` can differ from its preset.
    pub fn changed(self, level: Level, changes: &Map<String, Value>) -> Result<Self, String> {
        let keeps_permissions = level == Level::Custom && self.level == Level::Custom;
        let start = if keeps_permissions { self } else { Self::preset(level) };
        let mut fields = json!(start.permissions);
        for (name, value) in changes.iter().filter(|(_, value)| !value.is_null() && *value != "") {
            let Some(field) = fields.get_mut(name).filter(|field| *field != value) else { continue };
            if level != Level::Custom {
                return Err(format!("With the access {level}, {name} is {field}. Choose the access custom to set it."));
            }
            *field = value.clone();
            Permissions::deserialize(&fields).map_err(|why| format!("Wrong value for {name}: {why}."))?;
        }
        Ok(Self { level, permissions: Permissions::deserialize(&fields).map_err(|why| why.to_string())? })
    }

    pub fn on_workspace(self) -> Rights {
        let Permissions { runs, variables, state_versions: state, locking, policy_overrides, run_tasks, .. } =
            self.permissions;
        let is_admin = matches!(self.level, Level::Maintain | Level::Admin);
        rights_where([
            (Action::See, true),
            (Action::Comment, runs >= Runs::Plan),
            (Action::Plan, runs >= Runs::Plan),
            (Action::Apply, runs >= Runs::Apply),
            (Action::OverridePolicies, policy_overrides),
            (Action::ReadVariables, variables >= Variables::Read),
            (Action::WriteVariables, variables >= Variables::Write),
            (Action::ReadOutputs, state >= StateVersions::ReadOutputs),
            (Action::ReadState, state >= StateVersions::Read),
            (Action::WriteState, state >= StateVersions::Write),
            (Action::Lock, locking),
            (Action::ForceUnlock, is_admin),
            (Action::AttachRunTasks, run_tasks || is_admin),
            (Action::ManageWorkspace, is_admin),
            (Action::DeleteWorkspace, is_admin),
        ])
    }

    /// The rights that this access gives on a project and on each of its workspaces.
    pub fn on_project(self) -> Rights {
        let Permissions { create, relocate, delete, settings, teams, variable_sets, .. } = self.permissions;
        self.on_workspace()
            | rights_where([
                (Action::SeeProject, true),
                (Action::UpdateProject, settings >= ProjectSettings::Update),
                (Action::DeleteProject, settings >= ProjectSettings::Delete),
                (Action::ReadProjectAccess, teams >= ProjectTeams::Read),
                (Action::ManageProjectAccess, teams >= ProjectTeams::Manage),
                (Action::ReadVariableSets, variable_sets >= Variables::Read),
                (Action::ManageVariableSets, variable_sets >= Variables::Write),
                (Action::CreateWorkspace, create),
                (Action::MoveWorkspace, relocate),
                (Action::DeleteWorkspace, delete),
            ])
    }
}

fn rights_where<const N: usize>(actions: [(Action, bool); N]) -> Rights {
    actions.into_iter().filter(|(_, is_granted)| *is_granted).map(|(action, _)| Rights::of(&[action])).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn changed(from: Access, level: Level, changes: Value) -> Result<Access, String> {
        from.changed(level, changes.as_object().unwrap())
    }

    #[test]
    fn each_level_includes_the_one_before_it_and_no_grant_reaches_the_organization() {
        let levels = [Level::Custom, Level::Read, Level::Plan, Level::Write, Level::Maintain, Level::Admin];
        let rights = levels.map(|level| Access::preset(level).on_project());
        assert!(rights.windows(2).all(|pair| pair[1].covers(pair[0]) && pair[0] != pair[1]));
        for action in [Action::ManageTeams, Action::ManageRunTasks, Action::ReadAudit, Action::UseLocalPaths] {
            assert!(!rights[5].has(action), "{action:?}");
        }
    }

    #[test]
    fn outputs_state_and_applying_are_separate_rights() {
        let has = |changes| {
            let rights = changed(Access::preset(Level::Admin), Level::Custom, changes).unwrap().on_workspace();
            [Action::ReadOutputs, Action::ReadState, Action::Apply].map(|action| rights.has(action))
        };
        assert_eq!(has(json!({"state-versions": "read-outputs"})), [true, false, false]);
        assert_eq!(has(json!({"state-versions": "read", "unknown": 1, "runs": ""})), [true, true, false]);
        assert_eq!(has(json!({"runs": "apply"})), [false, false, true]);
    }

    #[test]
    fn a_permission_that_would_not_take_effect_is_refused() {
        let read = Access::preset(Level::Read);
        assert_eq!(changed(read, Level::Read, json!({"runs": "read"})), Ok(read));
        assert!(changed(read, Level::Read, json!({"runs": "apply"})).unwrap_err().contains("Choose the access custom"));
        assert!(changed(read, Level::Custom, json!({"runs": "all"})).unwrap_err().contains("`read`, `plan`, `apply`"));
    }
}
