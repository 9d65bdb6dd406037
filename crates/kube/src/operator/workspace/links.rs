//! Syncs the workspace's variable sets, run triggers and state sharing.

use serde_json::json;

use super::Pass;
use crate::operator::lookup::short_id;
use crate::operator::report::Result;

/// Attaches the variable sets in the spec. A set's list of workspaces may be managed elsewhere, so only the sets that
/// this resource `attached` are ever detached.
pub async fn sync_variable_sets(pass: Pass<'_>, workspace: &str, attached: &mut Option<Vec<String>>) -> Result<()> {
    let (organization, path) = (pass.organization, |set: &str| format!("/varsets/{set}/relationships/workspaces"));
    let wanted = organization.ids("varsets", pass.spec.variable_sets.as_deref().unwrap_or_default()).await?;
    if wanted.is_empty() && attached.is_none() {
        return Ok(());
    }
    let applying = organization.list(&format!("/workspaces/{workspace}/varsets"), &[]).await?;
    let is_own =
        |set: &str| applying.iter().any(|it| it.id == set && it.all_related("workspaces").contains(&workspace));
    let is_global = |set: &str| applying.iter().any(|it| it.id == set && it.attributes["global"] == true);
    for set in &wanted {
        if !is_own(set) && !is_global(set) {
            organization.api.link(&path(set), &[workspace]).await?;
        }
    }
    for set in attached.iter().flatten().map(|id| short_id(id)) {
        if is_own(&set) && !wanted.contains(&set) {
            organization.api.unlink(&path(&set), &[workspace]).await?;
        }
    }
    *attached = Some(wanted).filter(|all| !all.is_empty());
    Ok(())
}

pub async fn sync_run_triggers(pass: Pass<'_>, workspace: &str) -> Result<()> {
    let Some(sources) = pass.desired(&pass.spec.run_triggers) else { return Ok(()) };
    let (organization, path) = (pass.organization, format!("/workspaces/{workspace}/run-triggers"));
    let mut missing = organization.ids("workspaces", sources).await?;
    for trigger in organization.list(&path, &[("filter[run-trigger][type]", "inbound")]).await? {
        match missing.iter().position(|id| trigger.related("sourceable") == Some(id)) {
            Some(place) => drop(missing.remove(place)),
            None => organization.api.delete(&format!("/run-triggers/{}", trigger.id)).await?,
        }
    }
    for id in missing {
        organization.api.create(&path, json!({"relationships": {"sourceable": {"data": {"id": id}}}})).await?;
    }
    Ok(())
}

pub async fn sync_state_sharing(pass: Pass<'_>, workspace: &str) -> Result<()> {
    let sharing = pass.spec.remote_state_sharing.as_ref();
    if sharing.is_none() && pass.adopts() {
        return Ok(());
    }
    let readers = sharing.and_then(|it| it.workspaces.as_deref()).unwrap_or_default();
    let wanted = pass.organization.ids("workspaces", readers).await?;
    let path = format!("/workspaces/{workspace}/relationships/remote-state-consumers");
    let mut current = Vec::from_iter(pass.organization.list(&path, &[]).await?.into_iter().map(|it| it.id));
    current.sort();
    if current != wanted {
        let ids = Vec::from_iter(wanted.iter().map(String::as_str));
        pass.organization.api.replace_links(&path, &ids).await?;
    }
    Ok(())
}
