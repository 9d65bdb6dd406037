//! The registry and the mirror, as the real engines use them, and workspaces that run a module.

mod cache;
mod modules;
mod pages;
mod providers;
mod workspaces;

use crate::support::*;

const MODULES: &str = "/organizations/acme/registry-modules";

/// Returns a module whose output `text` is `word` followed by its input.
fn module(word: &str) -> String {
    format!(
        r#"variable "text" {{ default = "" }}
           resource "terraform_data" "it" {{ input = "{word}${{var.text}}" }}
           output "text" {{ value = terraform_data.it.output }}
        "#
    )
}

fn calling(source: &str, version: &str) -> String {
    format!(
        "module \"m\" {{\n source = \"{source}\"\n version = \"{version}\"\n}}\noutput \"text\" {{ value = module.m.text }}\n"
    )
}

impl Server {
    /// Publishes the files as `acme/NAME/null` with `furrow publish`.
    async fn publish(&self, name: &str, version: &str, files: &[(&str, &str)]) -> Ran {
        let folder = Repo::create(&tempfile::tempdir_in(self.path("")).unwrap().keep(), String::new(), files).path;
        self.furrow(&["publish", "module", &format!("acme/{name}/null"), version, folder.to_str().unwrap()], "").await
    }

    fn source(&self, name: &str) -> String {
        format!("{}/acme/{name}/null", self.host())
    }

    async fn runs_module(&self, name: &str, mut settings: Value) -> Workspace {
        settings["name"] = name.into();
        Workspace { client: Client::clone(self), id: self.create("/organizations/acme/workspaces", settings).await }
    }
}
