//! Creates the workspace and syncs its attributes.

use furrow_client::Resource;
use serde_json::{Value, json};

use super::{Pass, digest};
use crate::operator::lookup::{is_same_id, text};
use crate::operator::report::{Phase, Report, ReportContext, Result};
use crate::operator::resources::{ApplyMethod, WorkspaceModule, WorkspaceSpec, WorkspaceStatus};
use crate::operator::runs::has_foreign_state;

/// Returns the tag that identifies a new workspace as this resource's until its id is saved in the status.
fn ownership_tag(pass: Pass<'_>) -> String {
    format!("kubernetes:{}", pass.object.uid())
}

fn has_ownership_tag(pass: Pass<'_>, workspace: &Resource) -> bool {
    workspace.attributes["tag-names"].as_array().is_some_and(|tags| tags.contains(&ownership_tag(pass).into()))
}

/// Finds the workspace that already belongs to this resource, by its saved id or by its ownership tag.
pub async fn find(pass: Pass<'_>, status: &WorkspaceStatus) -> Result<Option<Resource>> {
    if let Some(id) = &status.workspace_id
        && let Some(found) = pass.organization.workspace_by_id(id).await?
    {
        return Ok(Some(found));
    }
    match pass.organization.workspace_by_name(&pass.spec.name).await {
        // The name is invalid, so no workspace can have been created with it.
        Err(report) if report.phase == Phase::Stopped => Ok(None),
        found => Ok(found?.filter(|it| has_ownership_tag(pass, it))),
    }
}

pub async fn find_or_create(pass: Pass<'_>, status: &mut WorkspaceStatus) -> Result<Resource> {
    let workspace = match find(pass, status).await? {
        Some(own) => own,
        None => match pass.organization.workspace_by_name(&pass.spec.name).await.about("spec.name")? {
            Some(existing) if pass.adopts() => existing,
            Some(_) => {
                let why = format!("The workspace {} exists already. Set spec.adopt to take it over.", pass.spec.name);
                return Err(Report::new(Phase::Failed, "NameTaken", why));
            }
            None => create(pass).await?,
        },
    };
    if status.workspace_id.as_ref().is_some_and(|id| is_same_id(id, &workspace.id)) {
        status.workspace_id = Some(workspace.id.clone());
    } else {
        // Keep the completed requests, so that no run repeats. A force-deleted workspace may have left live resources.
        let WorkspaceStatus { conditions, change_id, request_id, .. } = std::mem::take(status);
        let workspace_id = Some(workspace.id.clone());
        *status = WorkspaceStatus { workspace_id, conditions, change_id, request_id, ..WorkspaceStatus::default() };
        pass.object.save(status).await?;
    }
    Ok(workspace)
}

async fn create(pass: Pass<'_>) -> Result<Resource> {
    let mut data = document(pass).await?;
    data["attributes"]["tag-names"] = json!([ownership_tag(pass)]);
    // Manifests written for HashiCorp's operator name a Terraform version, so a version implies that engine.
    if pass.spec.engine.is_none() && pass.spec.terraform_version.is_some() {
        data["attributes"]["engine"] = "terraform".into();
    }
    pass.organization.api.create(&pass.organization.path("/workspaces")?, data).await.about("Creating the workspace")
}

pub async fn sync(pass: Pass<'_>, mut workspace: Resource, status: &mut WorkspaceStatus) -> Result<Resource> {
    let (api, path) = (pass.organization.api, format!("/workspaces/{}", workspace.id));
    let mut data = document(pass).await?;
    // Turn auto-apply off. Otherwise a push could apply the changes for which the first run needs confirmation.
    if pass.spec.run_on_change == Some(true) && has_foreign_state(&workspace, &status.ledger) {
        for name in ["auto-apply", "auto-apply-run-trigger"] {
            data["attributes"][name] = false.into();
        }
    }
    // Compare a digest of the request and the update time. The server normalizes values, so they might never match.
    let id = |workspace: &Resource| Some(digest(&json!([data, text(workspace, "updated-at")])));
    if status.settings_id != id(&workspace) {
        let mut data = data.clone();
        if has_ownership_tag(pass, &workspace) {
            data["attributes"]["tag-names"] = json!(pass.spec.tags.as_deref().unwrap_or_default());
        }
        workspace = api.update(&path, data).await.about("Changing the workspace's settings")?;
    }
    let key = match &pass.spec.ssh_key {
        Some(key) => Some(pass.organization.id("ssh-keys", key).await.about("spec.sshKey")?),
        None => workspace.related("ssh-key").filter(|_| pass.adopts()).map(str::to_owned),
    };
    if key.as_deref() != workspace.related("ssh-key") {
        let assignment = json!({"attributes": {"id": key}});
        workspace = api.update(&format!("{path}/relationships/ssh-key"), assignment).await.about("spec.sshKey")?;
    }
    status.settings_id = id(&workspace);
    Ok(workspace)
}

async fn document(pass: Pass<'_>) -> Result<Value> {
    let mut data = json!({"attributes": attributes(pass.spec)});
    if let Some(pool) = &pass.spec.agent_pool {
        let id = pass.organization.id("agent-pools", pool).await.about("spec.agentPool")?;
        data["attributes"]["agent-pool-id"] = id.into();
    }
    if let Some(project) = &pass.spec.project {
        let id = pass.organization.id("projects", project).await.about("spec.project")?;
        data["relationships"] = json!({"project": {"data": {"id": id}}});
    }
    Ok(data)
}

fn attributes(spec: &WorkspaceSpec) -> Value {
    let is_auto = |method: Option<ApplyMethod>| method.map(|it| it == ApplyMethod::Auto);
    let vcs = spec.version_control.as_ref();
    let repository = vcs.map(|it| {
        json!({
            "oauth-token-id": it.oauth_token_id.as_deref().unwrap_or_default(), "identifier": it.repository,
            "branch": it.branch.as_deref().unwrap_or_default(), "ingress-submodules": it.ingress_submodules,
        })
    });
    let given = json!({
        "name": spec.name, "description": spec.description, "engine": spec.engine, "tag-names": spec.tags,
        "auto-apply": is_auto(spec.apply_method), "auto-apply-run-trigger": is_auto(spec.apply_run_trigger),
        "allow-destroy-plan": spec.allow_destroy_plan, "working-directory": spec.working_directory,
        "execution-mode": spec.execution_mode.as_deref().or(spec.agent_pool.as_ref().map(|_| "agent")),
        "terraform-version": spec.terraform_version, "module": spec.module.as_ref().map(module), "vcs-repo": repository,
        "global-remote-state": spec.remote_state_sharing.as_ref().map(|it| it.all_workspaces == Some(true)),
        "speculative-enabled": vcs.map(|it| it.speculative_plans != Some(false)),
        "file-triggers-enabled": vcs.map(|it| it.enable_file_triggers == Some(true)),
        "trigger-patterns": vcs.map(|it| it.trigger_patterns.as_deref().unwrap_or_default()),
        "trigger-prefixes": vcs.map(|it| it.trigger_prefixes.as_deref().unwrap_or_default()),
    });
    let mut all = match spec.adopt {
        Some(true) => json!({}),
        _ => json!({
            "description": "", "tag-names": [], "auto-apply": false, "auto-apply-run-trigger": false,
            "allow-destroy-plan": true, "working-directory": "", "execution-mode": "remote", "terraform-version": "",
            "module": null, "vcs-repo": null, "global-remote-state": false,
        }),
    };
    for (name, value) in given.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()) {
        all[name] = value.clone();
    }
    all
}

fn module(module: &WorkspaceModule) -> Value {
    // One output may be listed under several keys.
    let mut outputs = std::collections::BTreeMap::new();
    for output in module.outputs.iter().flatten() {
        *outputs.entry(&output.name).or_insert(false) |= output.sensitive == Some(true);
    }
    let outputs = Vec::from_iter(outputs.iter().map(|(name, sensitive)| json!({"name": name, "sensitive": sensitive})));
    let name = module.name.as_deref().unwrap_or_default();
    json!({"source": module.source, "version": module.version, "name": name, "variables": null, "outputs": outputs})
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn omitted_settings_are_reset_unless_the_spec_adopts() {
        let of = |adopt: bool| {
            let token = json!({"secretKeyRef": {"name": "a", "key": "b"}});
            let spec = json!({"name": "app", "organization": "acme", "token": token, "agentPool": {"name": "far"}, "adopt": adopt});
            attributes(&serde_json::from_value(spec).unwrap())
        };
        assert_eq!(of(true), json!({"name": "app", "execution-mode": "agent"}));
        let own = of(false);
        assert_eq!(own.get("vcs-repo"), Some(&Value::Null));
        assert_eq!(json!([own["execution-mode"], own["auto-apply"], own["tag-names"]]), json!(["agent", false, []]));
    }
}
