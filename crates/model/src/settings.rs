//! The settings that a run copies from its workspace and its request.

use std::fmt;

use serde::{Deserialize, Serialize};

crate::text_enum! {
    #[derive(Default)]
    pub enum Engine {
        #[default]
        Tofu = "tofu",
        Terraform = "terraform",
    }
}

impl Engine {
    pub fn title(self) -> &'static str {
        match self {
            Self::Tofu => "OpenTofu",
            Self::Terraform => "Terraform",
        }
    }
}

crate::text_enum! {
    /// Who keeps a workspace's state.
    pub enum StateBackend {
        Furrow = "furrow",
        Own = "own",
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Source {
    /// A clone address.
    pub repository: String,
    /// With one, the executor fetches from the server, which has the credentials.
    #[serde(default)]
    pub connection: Option<crate::ids::ConnectionId>,
    /// A branch, tag or commit. Empty means the default branch.
    pub reference: String,
    pub submodules: bool,
    /// For a run that a push or a pull request started: the commit, to which `reference` must still lead.
    #[serde(default)]
    pub commit: Option<String>,
}

crate::text_enum! {
    /// The kind of a run, as HCP Terraform's `filter[operation]` names it.
    pub enum RunOperation {
        PlanOnly = "plan_only",
        SavePlan = "save_plan",
        RefreshOnly = "refresh_only",
        Destroy = "destroy",
        EmptyApply = "empty_apply",
        PlanAndApply = "plan_and_apply",
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct RunOptions {
    pub destroy: bool,
    pub refresh: bool,
    pub refresh_only: bool,
    pub targets: Vec<String>,
    /// OpenTofu's `-exclude`.
    pub exclude: Vec<String>,
    pub replace: Vec<String>,
    /// Offer to apply a plan that changes nothing.
    pub allow_empty_apply: bool,
    /// Write code for `import` blocks that have none.
    pub generate_config: bool,
    /// In a module workspace, take the newest providers in place of those in its lock file.
    pub upgrade_providers: bool,
}

impl Default for RunOptions {
    fn default() -> Self {
        Self {
            destroy: false,
            refresh: true,
            refresh_only: false,
            targets: Vec::new(),
            exclude: Vec::new(),
            replace: Vec::new(),
            allow_empty_apply: false,
            generate_config: false,
            upgrade_providers: false,
        }
    }
}

impl RunOptions {
    /// Whether the plan leaves some resources out.
    pub fn is_partial(&self) -> bool {
        !self.targets.is_empty() || !self.exclude.is_empty()
    }

    /// Refuses what the engine would refuse, before a job is spent on it.
    pub fn check(&self, engine: Engine) -> Result<(), &'static str> {
        let malformed = |address: &String| address.trim().is_empty() || address.contains(char::is_control);
        if self.refresh_only && self.destroy {
            Err("A run cannot be both refresh-only and a destroy. Choose one.")
        } else if self.refresh_only && !self.refresh {
            Err("A refresh-only run cannot skip the refresh. Choose one.")
        } else if (self.refresh_only || self.destroy) && !self.replace.is_empty() {
            Err("Only an ordinary plan can replace resources, not a destroy or a refresh-only run.")
        } else if self.targets.iter().chain(&self.exclude).chain(&self.replace).any(malformed) {
            Err(
                "A target, exclude or replace address is empty or spans lines. Give one address each, such as aws_instance.web.",
            )
        } else if !self.exclude.is_empty() && engine == Engine::Terraform {
            Err(
                "Terraform has no -exclude, so the run cannot have exclude-addrs. Target the other resources, or use OpenTofu.",
            )
        } else if !self.exclude.is_empty() && !self.targets.is_empty() {
            Err("A run cannot have both target-addrs and exclude-addrs. Choose one.")
        } else {
            Ok(())
        }
    }
}

/// Whether an engine can be given `name` as `terraform.workspace`.
pub fn is_cli_workspace(name: &str) -> bool {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte));
    is_plain && name.len() <= 90 && !name.trim_matches('.').is_empty()
}

/// A folder of the repository, as one relative path with no `.` or `..`. Empty is the root.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
#[cfg_attr(feature = "sqlx", derive(sqlx::Type), sqlx(transparent))]
pub struct WorkingDirectory(String);

impl WorkingDirectory {
    pub fn parse(typed: &str) -> Result<Self, String> {
        let typed = typed.trim();
        if typed.contains(char::is_control) || typed.len() > 1024 {
            return Err("The working directory must be one line of at most 1024 bytes.".into());
        }
        let mut parts = Vec::new();
        for part in typed.split(['/', '\\']) {
            match part {
                "" | "." => {}
                ".." if parts.pop().is_some() => {}
                ".." => {
                    return Err(format!(
                        "The working directory {typed:?} is outside the repository. \
                         Give a path from the repository's root, such as envs/prod."
                    ));
                }
                name => parts.push(name),
            }
        }
        Ok(Self(parts.join("/")))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for WorkingDirectory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn working_directories_are_read_as_people_type_them() {
        for typed in ["envs/dev", "/envs/dev/", "./envs//dev", " envs\\dev\r\n", "envs/prod/../dev"] {
            assert_eq!(WorkingDirectory::parse(typed).unwrap().as_str(), "envs/dev", "{typed:?}");
        }
        assert_eq!(WorkingDirectory::parse("envs/café app").unwrap().as_str(), "envs/café app");
        assert!(WorkingDirectory::parse("a/../../b").unwrap_err().contains("outside the repository"));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_working_directory_never_leaves_the_repository(typed in r"[ab./\\ ]{0,12}") {
            if let Ok(directory) = WorkingDirectory::parse(&typed) {
                prop_assert!(!directory.as_str().starts_with('/'));
                prop_assert!(directory.as_str().split('/').all(|part| part != ".." && part != "."));
            }
        }
    }
}
