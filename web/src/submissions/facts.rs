//! Values for `data-seen-NAME` attributes. Each value changes whenever its subject does, and the user is then shown the
//! old and the new one.

use furrow_tenancy::accounts::Token;
use furrow_tenancy::workspaces::Workspace;

use crate::show;

pub fn state(workspace: &Workspace) -> String {
    match (workspace.state_version, workspace.resources) {
        (None, _) => "None".to_owned(),
        (Some(version), None) => version.to_string(),
        (Some(version), Some(count)) => {
            format!("{version}, with {count} resource{}", if count == 1 { "" } else { "s" })
        }
    }
}

pub fn lock(workspace: &Workspace) -> String {
    let Some(lock) = &workspace.lock else { return "None".to_owned() };
    format!("{}, since {}", lock.holder(), lock.created_at.format("%Y-%m-%d %H:%M:%S%.3f UTC"))
}

pub fn tokens(tokens: &[Token]) -> String {
    let describe = |token: &Token| format!("{}, created {}", token.id, show::time(&token.created_at));
    if tokens.is_empty() { "None".to_owned() } else { Vec::from_iter(tokens.iter().map(describe)).join("; ") }
}
