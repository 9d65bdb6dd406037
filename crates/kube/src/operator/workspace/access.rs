//! Syncs teams' access to the workspace.

use serde_json::{Value, json};

use super::{Pass, has_attributes, reject_duplicates};
use crate::operator::report::{ReportContext, Result};
use crate::operator::resources::TeamAccess;

const FIELD: &str = "spec.teamAccess";

fn attributes(grant: &TeamAccess) -> Value {
    if grant.access != "custom" {
        return json!({"access": grant.access});
    }
    let custom = grant.custom.clone().unwrap_or_default();
    let or_none = |level: Option<String>| level.unwrap_or("none".into());
    json!({
        "access": "custom", "runs": custom.runs.unwrap_or("read".into()), "variables": or_none(custom.variables),
        "state-versions": or_none(custom.state_versions), "sentinel-mocks": or_none(custom.sentinel),
        "run-tasks": custom.run_tasks == Some(true), "workspace-locking": custom.workspace_locking == Some(true),
    })
}

pub async fn sync(pass: Pass<'_>, workspace: &str) -> Result<()> {
    let Some(grants) = pass.desired(&pass.spec.team_access) else { return Ok(()) };
    let (organization, mut teams) = (pass.organization, Vec::new());
    for grant in grants {
        teams.push(organization.id("teams", &grant.team).await.about(FIELD)?);
    }
    reject_duplicates("teamAccess", teams.iter().map(String::as_str))?;
    let mut stored =
        organization.list("/team-workspaces", &[("filter[workspace][id]", workspace)]).await.about(FIELD)?;
    for (grant, team) in grants.iter().zip(&teams) {
        let current =
            stored.iter().position(|it| it.related("team") == Some(team)).map(|place| stored.swap_remove(place));
        let relationships = json!({"team": {"data": {"id": team}}, "workspace": {"data": {"id": workspace}}});
        let data = json!({"attributes": attributes(grant), "relationships": relationships});
        let saved = match current {
            Some(current) if has_attributes(&current, &data["attributes"]) => continue,
            Some(current) => organization.api.update(&format!("/team-workspaces/{}", current.id), data).await,
            None => organization.api.create("/team-workspaces", data).await,
        };
        saved.about(format!("{FIELD}, {}", grant.team.name.as_ref().unwrap_or(team)))?;
    }
    for extra in stored {
        organization.api.delete(&format!("/team-workspaces/{}", extra.id)).await.about(FIELD)?;
    }
    Ok(())
}
