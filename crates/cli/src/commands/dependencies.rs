//! Prints which workspaces read each other's outputs, and what a plan does to them.

use std::time::{Duration, Instant};

use anyhow::Result;
use furrow_client::Resource;
use furrow_model::ids::RunId;

use super::{Session, WorkspaceName, path_segment, print};

const CHECK_INTERVAL: Duration = Duration::from_millis(500);

async fn list(session: &Session, path: &str) -> Result<Vec<Resource>> {
    Ok(session.api.list(path, &[], usize::MAX).await?)
}

/// `target` is an organization, or one of its workspaces.
pub(super) async fn print_links(session: &Session, target: &str) -> Result<()> {
    let mut links = if target.contains('/') {
        let workspace = session.route(&target.parse().map_err(anyhow::Error::msg)?, "").await?;
        let mut links = list(session, &format!("{workspace}observed-dependencies")).await?;
        links.extend(list(session, &format!("{workspace}observed-dependents")).await?);
        links
    } else {
        let organization = path_segment(target).map_err(anyhow::Error::msg)?;
        list(session, &format!("/organizations/{organization}/observed-dependencies")).await?
    };
    for link in links
        .iter_mut()
        .filter(|link| !session.json && link.attributes["outputs"].is_null() && link.related("reader").is_some())
    {
        link.attributes["outputs"] = "(any)".into();
    }
    session.table(&links, &["reader-name", "workspace-name", "outputs", "outdated", "in-circle"])
}

/// Names the workspace's readers on standard error, before it is deleted or destroyed.
pub(super) async fn warn_of_readers(session: &Session, workspace: &WorkspaceName) -> Result<()> {
    let links = list(session, &session.route(workspace, "observed-dependents").await?).await?;
    let shown = links.iter().filter(|link| link.related("reader").is_some());
    let mut names = Vec::from_iter(shown.map(|link| print::cell(&link.attributes["reader-name"])));
    names.extend((links.len() > names.len()).then(|| format!("{} that you cannot see", links.len() - names.len())));
    if !names.is_empty() {
        eprintln!("Other workspaces read its outputs: {}.", names.join(", "));
    }
    Ok(())
}

/// Prints the run's effects, after waiting at most `patience` for its previews.
pub(super) async fn print_effects(session: &Session, run: RunId, patience: Duration) -> Result<()> {
    let (started, mut has_announced) = (Instant::now(), false);
    let read = async || session.api.get::<serde_json::Value>(&format!("/runs/{run}")).await.map(|it| it.attributes);
    while started.elapsed() < patience && read().await?["previews-pending"] == true {
        if !std::mem::replace(&mut has_announced, true) {
            eprintln!("Waiting for the previews of the workspaces that read its outputs.");
        }
        tokio::time::sleep(CHECK_INTERVAL).await;
    }
    let effects = list(session, &format!("/runs/{run}/downstream-effects")).await?;
    if session.json {
        return session.table(&effects, &[]);
    }
    if effects.is_empty() {
        return print::line("No workspace is known to read an output that this run changes.");
    }
    print::line("Downstream:")?;
    let (shown, hidden): (Vec<_>, Vec<_>) = effects.iter().partition(|effect| effect.related("workspace").is_some());
    for effect in shown {
        let preview = effect.related("preview").map(|run| format!(" ({run})")).unwrap_or_default();
        print::line(&format!("  {}{preview}", print::cell(&effect.attributes["summary"])))?;
    }
    if !hidden.is_empty() {
        print::line(&format!("  Affected workspaces that you cannot see: {}.", hidden.len()))?;
    }
    let removed = print::cell(&read().await?["removed-read-outputs"]);
    if !removed.is_empty() {
        print::line(&format!("  It removes outputs that others read, or may read: {removed}."))?;
    }
    print::line("")
}
