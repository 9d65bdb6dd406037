//! Applies the deletion policy to the workspace when its resource is deleted.

use serde_json::json;

use super::{Pass, settings};
use crate::operator::lookup::Organization;
use crate::operator::object::Object;
use crate::operator::report::{ReportContext, Result};
use crate::operator::resources::{WorkspaceDeletion, WorkspaceSpec, WorkspaceStatus};
use crate::operator::runs::{Run, destroy_started};

pub async fn finalize(object: &Object, spec: &WorkspaceSpec, status: &mut WorkspaceStatus) -> Result<()> {
    let Some(policy) = spec.deletion_policy.filter(|it| *it != WorkspaceDeletion::Retain) else { return Ok(()) };
    let api = object.connect(&spec.token).await?;
    let pass = Pass { object, spec, organization: &Organization { api: &api, name: &spec.organization } };
    let Some(mut workspace) = settings::find(pass, status).await? else { return Ok(()) };
    let path = format!("/workspaces/{}", workspace.id);
    if policy == WorkspaceDeletion::Force {
        return api.delete(&path).await.about("Deleting the workspace");
    }
    if policy == WorkspaceDeletion::Destroy {
        let last = pass.runs(&workspace).last_started(&mut status.ledger).await?;
        status.run_status = last.as_ref().map(Run::record);
        if pass.runs(&workspace).must_destroy(&status.ledger, last.as_ref()).await? {
            // Sync before a retry, because an edit may fix a failed destroy. The first attempt syncs only if destroy
            // plans are off, because Secrets may be deleted along with the resource.
            if status.destroy_run_id.is_some() || workspace.attributes["allow-destroy-plan"] == false {
                workspace = super::sync(pass, workspace, status).await?;
            }
            let run = pass.runs(&workspace).destroy(&mut status.ledger, None).await?;
            (status.destroy_run_id, status.run_status) = (Some(run.id().to_owned()), Some(run.record()));
            return Err(destroy_started(&run));
        }
    }
    let deleted = api.act(&format!("{path}/actions/safe-delete"), &json!({})).await.about("Deleting the workspace");
    deleted.map_err(|report| report.and("Another spec.deletionPolicy ends the wait."))
}
