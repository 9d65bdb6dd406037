//! Starts a `Workspace`'s runs, on request by annotation or through `runOnChange`.

use furrow_client::Resource;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::variables::PLAIN_VALUE_PREFIX;
use super::{Pass, digest};
use crate::operator::object::Object;
use crate::operator::report::{Report, Result};
use crate::operator::resources::{WorkspaceSpec, WorkspaceStatus};
use crate::operator::runs::Run;

const NEW: &str = "workspace.app.terraform.io/run-new";
const TYPE: &str = "workspace.app.terraform.io/run-type";
const VERSION: &str = "workspace.app.terraform.io/run-terraform-version";
/// The annotation that records the last accepted request, as `UID ID TYPE VERSION`.
const ACCEPTED: &str = "workspace.app.terraform.io/run-request";

pub struct Request {
    pub id: String,
    kind: String,
    version: String,
}

/// Turns the `run-new` annotation into a request with an id, and returns the latest request. This takes one write, so
/// that a crash can neither lose the request nor accept it twice.
pub async fn accept(object: &Object) -> Result<Option<Request>> {
    let mut accepted = object.annotation(ACCEPTED).unwrap_or_default().to_owned();
    if object.annotation(NEW) == Some("true") {
        let kind = object.annotation(TYPE).unwrap_or("plan");
        if !["plan", "apply", "refresh"].contains(&kind) {
            return Err(Report::invalid(format!("The annotation {TYPE} is plan, apply or refresh.")));
        }
        let (id, version) = (object.fetched.resource_version().unwrap_or_default(), object.annotation(VERSION));
        accepted = format!("{} {id} {kind} {}", object.uid(), version.unwrap_or_default()).trim_end().to_owned();
        let path = |name: &str| format!("/metadata/annotations/{}", name.replace('/', "~1"));
        let operations = vec![
            json!({"op": "test", "path": path(NEW), "value": object.fetched.annotations()[NEW]}),
            json!({"op": "add", "path": path(NEW), "value": "false"}),
            json!({"op": "add", "path": path(ACCEPTED), "value": accepted}),
        ];
        object.edit(operations).await?;
    }
    let mut words = accepted.splitn(4, ' ').map(str::to_owned);
    let [uid, id, kind, version] = std::array::from_fn(|_| words.next().unwrap_or_default());
    // Ignore a request with another uid, because a copy of a resource also copies its annotations.
    Ok((uid == object.uid()).then_some(Request { id, kind, version }))
}

/// Returns a digest of what a run would apply. Secret values are left out, because the digest appears in the run's
/// message and secrets may rotate.
fn change_id(spec: &WorkspaceSpec, status: &WorkspaceStatus) -> String {
    let variables = status.variables.iter().flatten();
    let variables = variables.map(|it| json!([it.category, it.name, it.value_id.strip_prefix(PLAIN_VALUE_PREFIX)]));
    let in_hcl = spec.terraform_variables.iter().flatten().filter(|it| it.hcl == Some(true)).map(|it| &it.name);
    let module = spec.module.as_ref().map(|it| {
        let outputs = it.outputs.iter().flatten().map(|output| json!([output.name, output.sensitive]));
        json!([it.source, it.version, it.name, Value::from_iter(outputs)])
    });
    let repository = spec.version_control.as_ref().map(|it| json!([it.repository, it.branch]));
    let settings = json!([spec.working_directory, spec.engine, spec.terraform_version, spec.restarted_at]);
    let in_hcl = std::collections::BTreeSet::from_iter(in_hcl);
    digest(&json!([module, repository, settings, Value::from_iter(variables), in_hcl]))
}

/// Starts the runs that are due. `own_run` is set to the new run, unless that run is plan-only.
pub async fn start_due_runs(
    pass: Pass<'_>,
    workspace: &Resource,
    requested: Option<Request>,
    own_run: &mut Option<Run>,
    status: &mut WorkspaceStatus,
) -> Result<()> {
    let (runs, change) = (pass.runs(workspace), change_id(pass.spec, status));
    let mut requested = requested.filter(|it| status.request_id.as_ref() != Some(&it.id));
    if pass.spec.run_on_change == Some(true) && status.change_id.as_ref() != Some(&change) {
        runs.discard_or_wait_for(own_run.as_ref()).await?;
        // Include the previous run's id, so that returning to an earlier spec counts as a new request.
        let after = status.ledger.run_id.as_ref().map(|run| format!(" after {run}")).unwrap_or_default();
        *own_run = Some(runs.start(&mut status.ledger, &format!("change {change}{after}"), json!({}), None).await?);
        status.change_id = Some(change);
        if let Some(answered) = requested.take_if(|it| it.kind == "apply") {
            status.request_id = Some(answered.id);
        }
    }
    let Some(Request { id, kind, version }) = requested else { return Ok(()) };
    let request = format!("request {id}");
    // An apply replaces a waiting run. A refresh waits instead, because it would not apply that run's change.
    if kind == "apply" {
        runs.discard_or_wait_for(own_run.as_ref()).await?;
    } else if kind == "refresh" && own_run.as_ref().is_some_and(|run| !run.is_final()) {
        return Ok(());
    }
    let attributes = match kind.as_str() {
        "plan" => json!({"plan-only": true, "terraform-version": version}),
        kind => json!({"refresh-only": kind == "refresh"}),
    };
    let started = runs.start(&mut status.ledger, &request, attributes, None).await;
    // A refusal also completes the request. Otherwise the run could start days later, once the cause is gone.
    if started.as_ref().err().is_none_or(|report| report.reason == "Refused") {
        status.request_id = Some(id);
    }
    match started? {
        run if kind == "plan" => status.plan = Some(run.record()),
        run => *own_run = Some(run),
    }
    Ok(())
}
