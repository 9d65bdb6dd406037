//! What starts a `Workspace`'s runs: its annotations, and `runOnChange`.

use furrow_client::Resource;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::variables::PLAIN;
use super::{Pass, digest};
use crate::operator::object::Object;
use crate::operator::report::{Report, Result};
use crate::operator::resources::{WorkspaceSpec, WorkspaceStatus};
use crate::operator::runs::Run;

const NEW: &str = "workspace.app.terraform.io/run-new";
const TYPE: &str = "workspace.app.terraform.io/run-type";
const VERSION: &str = "workspace.app.terraform.io/run-terraform-version";
/// `UID ID TYPE VERSION`, of the last request that was taken.
const TAKEN: &str = "workspace.app.terraform.io/run-request";

pub struct Request {
    pub id: String,
    kind: String,
    version: String,
}

/// Turns `run-new` into a request with an id, in one write, so that no crash can lose it or leave it to be taken twice.
pub async fn take(object: &Object) -> Result<Option<Request>> {
    let mut taken = object.annotation(TAKEN).unwrap_or_default().to_owned();
    if object.annotation(NEW) == Some("true") {
        let kind = object.annotation(TYPE).unwrap_or("plan");
        if !["plan", "apply", "refresh"].contains(&kind) {
            return Err(Report::invalid(format!("The annotation {TYPE} is plan, apply or refresh.")));
        }
        let (id, version) = (object.now.resource_version().unwrap_or_default(), object.annotation(VERSION));
        taken = format!("{} {id} {kind} {}", object.uid(), version.unwrap_or_default()).trim_end().to_owned();
        let path = |name: &str| format!("/metadata/annotations/{}", name.replace('/', "~1"));
        let operations = vec![
            json!({"op": "test", "path": path(NEW), "value": object.now.annotations()[NEW]}),
            json!({"op": "add", "path": path(NEW), "value": "false"}),
            json!({"op": "add", "path": path(TAKEN), "value": taken}),
        ];
        object.edit(operations).await?;
    }
    let mut words = taken.splitn(4, ' ').map(str::to_owned);
    let [uid, id, kind, version] = std::array::from_fn(|_| words.next().unwrap_or_default());
    // A copy of the resource has its annotations too.
    Ok((uid == object.uid()).then_some(Request { id, kind, version }))
}

/// Stands for what a run would apply. Secret values are left out: it shows in the run's message, and they may rotate.
fn change_id(spec: &WorkspaceSpec, status: &WorkspaceStatus) -> String {
    let variables = status.variables.iter().flatten();
    let variables = variables.map(|it| json!([it.category, it.name, it.value_id.strip_prefix(PLAIN)]));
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

/// Starts what is due. `own` becomes the new run, unless that is plan-only.
pub async fn serve(
    pass: Pass<'_>,
    workspace: &Resource,
    asked: Option<Request>,
    own: &mut Option<Run>,
    status: &mut WorkspaceStatus,
) -> Result<()> {
    let (runs, change) = (pass.runs(workspace), change_id(pass.spec, status));
    let mut asked = asked.filter(|it| status.request_id.as_ref() != Some(&it.id));
    if pass.spec.run_on_change == Some(true) && status.change_id.as_ref() != Some(&change) {
        runs.clear_way(own.as_ref()).await?;
        // Going back to an earlier spec is a new request.
        let after = status.ledger.run_id.as_ref().map(|run| format!(" after {run}")).unwrap_or_default();
        *own = Some(runs.start(&mut status.ledger, &format!("change {change}{after}"), json!({}), None).await?);
        status.change_id = Some(change);
        if let Some(answered) = asked.take_if(|it| it.kind == "apply") {
            status.request_id = Some(answered.id);
        }
    }
    let Some(Request { id, kind, version }) = asked else { return Ok(()) };
    let request = format!("request {id}");
    // The run of a change is not given up for a refresh, which would not apply it.
    if kind == "apply" {
        runs.clear_way(own.as_ref()).await?;
    } else if kind == "refresh" && own.as_ref().is_some_and(|run| !run.is_final()) {
        return Ok(());
    }
    let attributes = match kind.as_str() {
        "plan" => json!({"plan-only": true, "terraform-version": version}),
        kind => json!({"refresh-only": kind == "refresh"}),
    };
    let started = runs.start(&mut status.ledger, &request, attributes, None).await;
    // A refusal is an answer too, or the run would start days later, when its cause has gone.
    if started.as_ref().err().is_none_or(|report| report.reason == "Refused") {
        status.request_id = Some(id);
    }
    match started? {
        run if kind == "plan" => status.plan = Some(run.record()),
        run => *own = Some(run),
    }
    Ok(())
}
