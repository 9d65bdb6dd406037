//! The folder of a repository in which the engine runs.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A folder of the repository, as a relative path with no `.` or `..`. The empty path is the root.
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
