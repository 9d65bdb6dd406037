//! Reconciles a `Module`. Each generation uploads a generated root module to an existing workspace, and runs it once.

use flate2::Compression;
use flate2::write::GzEncoder;
use furrow_model::modules::{Call, ExposedOutput, ROOT_FILE};
use kube::ResourceExt;
use kube::api::{ApiResource, ListParams};
use serde_json::json;

use super::controller::Reconciler;
use super::lookup::{Organization, is_same_id, text};
use super::object::Object;
use super::outputs;
use super::report::{Phase, Report, ReportContext, Result};
use super::resources::{
    Condition, Ledger, Module, ModuleDeletion, ModuleSpec, ModuleStatus, OutputRecord, UploadRecord, Workspace,
};
use super::runs::{Run, Runs, destroy_started, has_foreign_state};

impl Reconciler for Module {
    type Spec = ModuleSpec;
    type Status = ModuleStatus;
    const FINALIZER: &str = "module.app.terraform.io/finalizer";

    fn conditions(status: &mut ModuleStatus) -> &mut Option<Vec<Condition>> {
        &mut status.conditions
    }

    async fn reconcile(object: &Object, spec: &ModuleSpec, status: &mut ModuleStatus) -> Result<Report> {
        let call = call(spec)?;
        let api = object.connect(&spec.token).await?;
        let organization = &Organization { api: &api, name: &spec.organization };
        let workspace = &organization.workspace(&spec.workspace).await.about("spec.workspace")?;
        if status.workspace_id.as_ref().is_none_or(|id| !is_same_id(id, &workspace.id)) {
            // Keep the last request, so that recreating the workspace under the same name does not start another run.
            let ledger = Ledger { request: status.ledger.request.take(), ..Ledger::default() };
            *status = ModuleStatus { ledger, conditions: status.conditions.take(), ..ModuleStatus::default() };
        }
        status.workspace_id = Some(workspace.id.clone());
        let runs = Runs { object, organization, workspace, confirms_first_run: true };
        let request = format!("generation {}", object.generation());
        let mut run = runs.last_started(&mut status.ledger).await?;
        status.run = run.as_ref().map(Run::record);
        if status.ledger.request.as_ref() != Some(&request) {
            runs.discard_or_wait_for(run.as_ref()).await?;
            wait_for_workspace_sync(&runs).await?;
            require_exclusive_workspace(&runs).await?;
            let code = upload(&runs, &call, status).await?;
            run = Some(runs.start(&mut status.ledger, &request, json!({}), Some(&code)).await?);
            status.run = run.as_ref().map(Run::record);
        }
        status.observed_generation = Some(object.generation());
        let gone = "The workspace does not have this resource's run. Change spec.restartedAt to start another.";
        let run = run.ok_or_else(|| Report::new(Phase::Stopped, "RunGone", gone))?;
        if run.has_succeeded() {
            publish(&runs, &run, status).await?;
        }
        Ok(runs.report(&run, &status.ledger))
    }

    async fn finalize(object: &Object, spec: &ModuleSpec, status: &mut ModuleStatus) -> Result<()> {
        let destroys = spec.destroy_on_deletion == Some(true) || spec.deletion_policy == Some(ModuleDeletion::Destroy);
        let may_have_run = status.configuration_version.is_some();
        let Some(id) = status.workspace_id.clone().filter(|_| destroys && may_have_run) else { return Ok(()) };
        let api = object.connect(&spec.token).await?;
        let organization = &Organization { api: &api, name: &spec.organization };
        let Some(workspace) = &organization.workspace_by_id(&id).await? else { return Ok(()) };
        let runs = Runs { object, organization, workspace, confirms_first_run: true };
        let last = runs.last_started(&mut status.ledger).await?;
        status.run = last.as_ref().map(Run::record);
        if !runs.must_destroy(&status.ledger, last.as_ref()).await? {
            return Ok(());
        }
        // Upload the current spec, so that editing it can fix a destroy that failed.
        let code = upload(&runs, &call(spec)?, status).await?;
        let run = runs.destroy(&mut status.ledger, Some(&code)).await?;
        (status.destroy_run_id, status.run) = (Some(run.id().to_owned()), Some(run.record()));
        Err(destroy_started(&run))
    }
}

fn call(spec: &ModuleSpec) -> Result<Call> {
    let outputs = spec.outputs.iter().flatten();
    let call = Call {
        source: spec.module.source.clone(),
        version: spec.module.version.clone().unwrap_or_default(),
        name: spec.name.clone().unwrap_or_default(),
        variables: Some(spec.variables.iter().flatten().map(|it| it.name.clone()).collect()),
        former_names: Vec::new(),
        outputs: outputs
            .map(|it| ExposedOutput { name: it.name.clone(), sensitive: it.sensitive == Some(true) })
            .collect(),
    };
    call.checked().map_err(|(field, why)| {
        let field = field.trim_start_matches("module/");
        let within = if matches!(field, "source" | "version") { "module." } else { "" };
        Report::invalid(format!("spec.{within}{field}: {why}"))
    })
}

/// Ends the pass while a `Workspace` resource for the same workspace is not in sync. If both were applied together, its
/// variables must reach the server before the module runs.
async fn wait_for_workspace_sync(runs: &Runs<'_>) -> Result<()> {
    let all = runs.object.untyped_api(&ApiResource::erase::<Workspace>(&())).list(&ListParams::default()).await?;
    let is = |field: &serde_json::Value, name: &str| field.as_str().is_some_and(|it| it.eq_ignore_ascii_case(name));
    let out_of_sync = all.items.iter().find(|it| {
        is(&it.data["spec"]["name"], text(runs.workspace, "name"))
            && is(&it.data["spec"]["organization"], runs.organization.name)
            && it.data["status"]["observedGeneration"].as_i64() != it.metadata.generation
    });
    let why = |name| format!("The Workspace {name} has not been brought up to date yet. See its own condition.");
    out_of_sync.map_or(Ok(()), |it| Err(Report::new(Phase::Working, "WaitingForWorkspace", why(it.name_any()))))
}

/// Refuses a workspace that also runs other code. Each run would destroy what the other code has made.
async fn require_exclusive_workspace(runs: &Runs<'_>) -> Result<()> {
    let refuse = |what: String| {
        Err(Report::invalid(format!(
            "spec.workspace: {what}, and the runs of each would destroy the other's resources. Give this Module a workspace of its own."
        )))
    };
    let settings = &runs.workspace.attributes;
    if !settings["module"].is_null() {
        return refuse("The workspace runs a module of its own".into());
    } else if !settings["vcs-repo"].is_null() {
        return refuse("The workspace follows a repository".into());
    }
    let all = runs.object.untyped_api(&ApiResource::erase::<Module>(&())).list(&ListParams::default()).await?;
    let other_module = all.items.iter().find(|it| {
        let status = &it.data["status"];
        it.uid().is_some_and(|uid| uid != runs.object.uid())
            && status["workspaceID"].as_str().is_some_and(|id| is_same_id(id, &runs.workspace.id))
            && !status["configurationVersion"].is_null()
    });
    other_module.map_or(Ok(()), |it| refuse(format!("The Module {} runs in that workspace", it.name_any())))
}

/// Uploads the root module once per generation, and returns the id of its configuration version.
async fn upload(runs: &Runs<'_>, call: &Call, status: &mut ModuleStatus) -> Result<String> {
    let (api, generation) = (runs.organization.api, Some(runs.object.generation()));
    if let Some(done) = status.configuration_version.as_ref().filter(|it| it.generation == generation) {
        return Ok(done.id.clone());
    }
    let archive = pack(call, text(runs.workspace, "working-directory")).map_err(furrow_client::Error::from);
    let archive = archive.about("The workspace's working directory")?;
    let path = format!("/workspaces/{}/configuration-versions", runs.workspace.id);
    // Over foreign state the upload is provisional, so that code that a user rejects is not used by the next run.
    let provisional = has_foreign_state(runs.workspace, &status.ledger);
    let made = api
        .create(&path, json!({"attributes": {"auto-queue-runs": false, "provisional": provisional}}))
        .await
        .about("Uploading")?;
    api.upload_bytes(&made.attributes["upload-url"], archive).await.about("Uploading")?;
    status.configuration_version = Some(UploadRecord { id: made.id.clone(), status: "uploaded".into(), generation });
    // Save now, so that a deletion knows that a run may exist even if this pass ends before recording the run.
    runs.object.save(status).await?;
    Ok(made.id)
}

fn pack(call: &Call, folder: &str) -> std::io::Result<Vec<u8>> {
    let (root, mut header) = (format!("{:#}\n", call.root(&[], None)), tar::Header::new_gnu());
    header.set_size(root.len() as u64);
    header.set_mode(0o644);
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
    archive.append_data(&mut header, std::path::Path::new(folder).join(ROOT_FILE), root.as_bytes())?;
    archive.into_inner()?.finish()
}

async fn publish(runs: &Runs<'_>, run: &Run, status: &mut ModuleStatus) -> Result<()> {
    // Read the workspace again, because the run may have ended since the last read.
    let workspace = runs.organization.api.get(&format!("/workspaces/{}", runs.workspace.id)).await?;
    let later = runs.find(workspace.related("current-run").filter(|id| *id != run.id())).await?;
    let is_half_done = later.is_some_and(|it| it.has_begun_to_apply() && !it.has_succeeded());
    if !is_half_done || status.output.as_ref().is_none_or(|it| !is_same_id(&it.run_id, run.id())) {
        outputs::publish(runs.object, runs.organization, &workspace, "-module-outputs", &[]).await?;
        status.output = Some(OutputRecord { run_id: run.id().to_owned() });
    }
    Ok(())
}
