//! Reconciles a `Workspace`: keeps the server's workspace in line with the spec, and tracks its runs.

mod access;
mod deletion;
mod links;
mod notifications;
mod requests;
mod settings;
mod variables;

use std::collections::{BTreeSet, HashMap};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use aws_lc_rs::digest::SHA256;
use furrow_client::Resource;
use serde_json::{Value, json};

use super::controller::Reconciler;
use super::lookup::Organization;
use super::object::Object;
use super::outputs;
use super::report::{Phase, Report, ReportContext, Result};
use super::resources::{Condition, RunRecord, Workspace, WorkspaceSpec, WorkspaceStatus};
use super::runs::{Run, Runs};

/// Remembers what each workspace was last synced to, and when. The frequent passes that track a run can then skip the
/// sync.
#[derive(Default)]
pub struct SyncCache(Mutex<HashMap<String, (Value, Instant)>>);

impl SyncCache {
    fn is_fresh(&self, uid: &str, stamp: &Value, interval: Duration) -> bool {
        let all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        all.get(uid).is_some_and(|(last, at)| last == stamp && at.elapsed() < interval)
    }

    fn remember(&self, uid: &str, stamp: Value, interval: Duration) {
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        all.retain(|_, (_, at)| at.elapsed() < interval);
        all.insert(uid.to_owned(), (stamp, Instant::now()));
    }
}

/// The context that the steps of one reconcile pass share.
#[derive(Clone, Copy)]
struct Pass<'a> {
    object: &'a Object,
    spec: &'a WorkspaceSpec,
    organization: &'a Organization<'a>,
}

impl<'a> Pass<'a> {
    fn adopts(&self) -> bool {
        self.spec.adopt == Some(true)
    }

    /// Returns the entries that the server should have. `None` means that the server's list is left alone, which is the
    /// case when an adopting spec omits it.
    fn desired<T>(&self, list: &'a Option<Vec<T>>) -> Option<&'a [T]> {
        list.as_deref().or((!self.adopts()).then_some(&[]))
    }

    fn runs(&self, workspace: &'a Resource) -> Runs<'a> {
        let confirms_first_run = self.spec.run_on_change == Some(true);
        Runs { object: self.object, organization: self.organization, workspace, confirms_first_run }
    }
}

fn digest(value: &Value) -> String {
    hex::encode(&aws_lc_rs::digest::digest(&SHA256, value.to_string().as_bytes()).as_ref()[..8])
}

/// Rejects a name that is listed twice, because the two entries would overwrite each other on every pass.
fn reject_duplicates<'a>(field: &str, mut names: impl Iterator<Item = &'a str>) -> Result<()> {
    let mut seen = BTreeSet::new();
    let duplicate = names.find(|name| !seen.insert(name.trim()));
    duplicate.map_or(Ok(()), |name| Err(Report::invalid(format!("spec.{field}: {name} is listed twice."))))
}

/// Whether `resource` has each of the `wanted` attributes.
fn has_attributes(resource: &Resource, wanted: &Value) -> bool {
    wanted.as_object().into_iter().flatten().all(|(name, value)| resource.attributes[name] == *value)
}

impl Reconciler for Workspace {
    type Spec = WorkspaceSpec;
    type Status = WorkspaceStatus;
    const FINALIZER: &str = "workspace.app.terraform.io/finalizer";

    fn conditions(status: &mut WorkspaceStatus) -> &mut Option<Vec<Condition>> {
        &mut status.conditions
    }

    async fn reconcile(object: &Object, spec: &WorkspaceSpec, status: &mut WorkspaceStatus) -> Result<Report> {
        if spec.run_tasks.as_ref().is_some_and(|tasks| !tasks.is_empty()) {
            let why =
                "spec.runTasks: The operator does not attach run tasks. Leave them out, and use `furrow task attach`.";
            return Err(Report::new(Phase::Stopped, "Unsupported", why));
        }
        let requested = requests::accept(object).await?;
        let api = object.connect(&spec.token).await?;
        let pass = Pass { object, spec, organization: &Organization { api: &api, name: &spec.organization } };
        let mut workspace = settings::find_or_create(pass, status).await?;
        let mut own_run = pass.runs(&workspace).last_started(&mut status.ledger).await?;

        let (sync_cache, interval) = (&object.context.sync_cache, object.context.config.sync_interval);
        let stamp =
            json!([workspace.id, object.generation(), status.ledger.owns_state, requested.as_ref().map(|it| &it.id)]);
        if !sync_cache.is_fresh(object.uid(), &stamp, interval) {
            workspace = sync(pass, workspace, status).await?;
            sync_cache.remember(object.uid(), stamp, interval);
        }
        status.observed_generation = Some(object.generation());
        requests::start_due_runs(pass, &workspace, requested, &mut own_run, status).await?;
        track_runs(pass, &workspace, own_run, status).await
    }

    async fn finalize(object: &Object, spec: &WorkspaceSpec, status: &mut WorkspaceStatus) -> Result<()> {
        deletion::finalize(object, spec, status).await
    }
}

async fn sync(pass: Pass<'_>, workspace: Resource, status: &mut WorkspaceStatus) -> Result<Resource> {
    let workspace = settings::sync(pass, workspace, status).await?;
    variables::sync(pass, &workspace.id, status.variables.get_or_insert_default()).await?;
    links::sync_variable_sets(pass, &workspace.id, &mut status.variable_sets).await.about("spec.variableSets")?;
    links::sync_run_triggers(pass, &workspace.id).await.about("spec.runTriggers")?;
    links::sync_state_sharing(pass, &workspace.id).await.about("spec.remoteStateSharing")?;
    access::sync(pass, &workspace.id).await?;
    notifications::sync(pass, &workspace.id, status.observed_generation != Some(pass.object.generation())).await?;
    Ok(workspace)
}

/// Publishes the outputs, and reports on the run that matters most.
async fn track_runs(
    pass: Pass<'_>,
    workspace: &Resource,
    own_run: Option<Run>,
    status: &mut WorkspaceStatus,
) -> Result<Report> {
    let runs = pass.runs(workspace);
    let other = runs
        .find(workspace.related("current-run").filter(|id| own_run.as_ref().is_none_or(|it| it.id() != *id)))
        .await?;
    let plan = runs.find(status.plan.as_ref().map(|it| it.id.as_str())).await?;
    let is_later = |run: &Run| own_run.as_ref().is_some_and(|own_run| own_run.created_at() < run.created_at());
    // A run from a push may have replaced this resource's first run and been confirmed instead.
    if other.as_ref().is_some_and(|run| is_later(run) && run.proves_state_ownership()) {
        status.ledger.owns_state = Some(true);
    }
    let current = own_run.iter().chain(&other).max_by_key(|run| run.created_at());
    let mut output_run_id = status.run_status.take().and_then(|it| it.output_run_id);
    status.run_status = current.map(|run| RunRecord { output_run_id: output_run_id.clone(), ..run.record() });
    status.plan = plan.as_ref().map(Run::record);

    // Read the workspace again, since a run may have ended meanwhile. Outputs are published only when no run is in
    // progress or half applied, because such a state may lack some.
    let workspace: Resource = pass.organization.api.get(&format!("/workspaces/{}", workspace.id)).await?;
    status.terraform_version = workspace.attributes["resolved-version"].as_str().map(str::to_owned);
    let is_settled = current.is_none_or(|run| run.has_succeeded() || run.is_final() && !run.has_begun_to_apply());
    if is_settled && workspace.related("current-state-version").is_some() {
        let exposed = pass.spec.module.iter().flat_map(|module| module.outputs.iter().flatten());
        let keys = Vec::from_iter(exposed.map(|it| (it.name.as_str(), it.key.as_deref().unwrap_or(&it.name))));
        outputs::publish(pass.object, pass.organization, &workspace, "-outputs", &keys).await?;
        output_run_id = current.filter(|run| run.has_succeeded()).map(|run| run.id().to_owned()).or(output_run_id);
        status.run_status = status.run_status.take().map(|record| RunRecord { output_run_id, ..record });
    }

    // A canceled or discarded run is no failure, unless `runOnChange` is set and the spec is thus still unapplied.
    let shown = current.into_iter().chain(&plan).max_by_key(|run| (!run.is_final(), run.created_at()));
    Ok(match shown.filter(|run| runs.confirms_first_run || !run.was_canceled_or_discarded()) {
        Some(run) => runs.report(run, &status.ledger),
        None => Report::new(Phase::Ready, "Synced", format!("The workspace {} is as the spec says.", pass.spec.name)),
    })
}
