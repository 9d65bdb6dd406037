//! The var files and the backend settings that make a folder's code one of several environments.

use serde::{Deserialize, Serialize};

use super::InvalidSetting;
use crate::WorkingDirectory;
use crate::code::environments;
use crate::code::observed::join;

const MAX_ENTRIES: usize = 50;
const MAX_ENTRY_BYTES: usize = 1024;

/// A part of [`Settings`](super::Settings). The fields' doc comments are the API's descriptions.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[serde(default, rename_all = "kebab-case")]
pub struct Environment {
    /// Files for `-var-file`, as paths from the working directory. A later file beats an earlier one, and the
    /// workspace's variables beat all.
    pub var_files: Vec<String>,
    /// Files or `KEY=VALUE` items for `init -backend-config`. They are used only while `state-backend` is `own`.
    pub backend_config: Vec<String>,
}

/// Whether an item of `backend-config` names a file. The engines decide it the same way.
pub fn is_backend_file(item: &str) -> bool {
    !item.contains('=')
}

impl Environment {
    /// Trims the entries, drops the blank ones, and checks the rest.
    pub fn validate(mut self) -> Result<Self, InvalidSetting> {
        for (name, list) in [("var-files", &mut self.var_files), ("backend-config", &mut self.backend_config)] {
            *list = list.iter().map(|entry| entry.trim().to_owned()).filter(|entry| !entry.is_empty()).collect();
            if list.len() > MAX_ENTRIES
                || list.iter().any(|it| it.len() > MAX_ENTRY_BYTES || it.contains(char::is_control))
            {
                return Err((
                    name,
                    format!("Give at most {MAX_ENTRIES} entries, each one line of {MAX_ENTRY_BYTES} bytes at most."),
                ));
            }
            for entry in list.iter_mut() {
                if entry.starts_with('-') {
                    return Err((
                        name,
                        "An entry begins with a dash. Give only what follows -var-file= or -backend-config=.".into(),
                    ));
                }
                if name == "var-files" || is_backend_file(entry) {
                    *entry = entry.replace('\\', "/");
                    if entry.starts_with(['/', '~']) {
                        return Err((
                            name,
                            format!("{entry} is not a path from the working directory, as envs/prod.tfvars is."),
                        ));
                    }
                }
            }
        }
        Ok(self)
    }

    /// The files that it names, as paths from the repository's root.
    pub fn files(&self, directory: &WorkingDirectory) -> Vec<String> {
        let backend_files = self.backend_config.iter().filter(|item| is_backend_file(item));
        self.var_files.iter().chain(backend_files).filter_map(|file| join(directory.as_str(), file)).collect()
    }

    /// Whether `path`, which is from the repository's root, is a var file or a backend file of another environment of
    /// the same folder. `own_files` is the result of [`Self::files`].
    pub fn is_of_another(own_files: &[String], directory: &WorkingDirectory, path: &str) -> bool {
        let environment_of = |path: &str| {
            let inside = match directory.as_str() {
                "" => path,
                directory => path.strip_prefix(directory)?.strip_prefix('/')?,
            };
            environments::classify(inside)?.environment
        };
        let own = || own_files.iter().filter_map(|file| environment_of(file));
        environment_of(path).is_some_and(|name| own().next().is_some() && own().all(|own| own != name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_var_files(files: &[&str]) -> Environment {
        Environment { var_files: files.iter().map(ToString::to_string).collect(), ..Environment::default() }
    }

    #[test]
    fn entries_are_read_as_people_type_them() {
        let typed = with_var_files(&[" envs\\prod.tfvars\r", "", "../común.tfvars"]);
        assert_eq!(typed.validate(), Ok(with_var_files(&["envs/prod.tfvars", "../común.tfvars"])));
        for wrong in ["/etc/prod.tfvars", "-var-file=prod.tfvars", "a\nb"] {
            assert_eq!(with_var_files(&[wrong]).validate().unwrap_err().0, "var-files", "{wrong}");
        }
    }

    #[test]
    fn only_the_files_of_other_environments_are_foreign() {
        let directory = WorkingDirectory::parse("app").unwrap();
        let own = with_var_files(&["envs/common.tfvars", "./envs/prod.tfvars"]).files(&directory);
        for (path, is_foreign) in [
            ("app/envs/dev.tfvars", true),
            ("app/dev.s3.tfbackend", true),
            ("app/envs/prod.tfvars", false),
            ("app/envs/prod.tfbackend", false),
            ("app/envs/common.tfvars", false),
            ("app/terraform.tfvars", false),
            ("app/envs/dev.yaml", false),
            ("other/envs/dev.tfvars", false),
        ] {
            assert_eq!(Environment::is_of_another(&own, &directory, path), is_foreign, "{path}");
        }
        assert!(!Environment::is_of_another(&[], &directory, "app/envs/dev.tfvars"));
    }
}
