//! The addresses of pages. Names and ids need no escaping.

use std::fmt::Display;

use furrow_core::runs::Run;
use furrow_core::workspaces::Workspace;

pub fn sign_in_link(secret: &str) -> String {
    format!("/login/{secret}")
}

pub fn organization(name: &str) -> String {
    format!("/app/{name}/workspaces")
}

pub fn workspace(workspace: &Workspace) -> String {
    format!("/app/{}/workspaces/{}", workspace.organization, workspace.name)
}

pub fn tab(of: &Workspace, name: &str) -> String {
    format!("{}/{name}", workspace(of))
}

pub fn run(run: &Run) -> String {
    format!("/app/{}/{}/runs/{}", run.organization, run.workspace, run.id)
}

pub fn run_in(workspace: &Workspace, run: impl Display) -> String {
    format!("/app/{}/{}/runs/{run}", workspace.organization, workspace.name)
}

pub fn variable_set(organization: &str, id: impl Display) -> String {
    format!("/app/{organization}/variable-sets/{id}")
}
