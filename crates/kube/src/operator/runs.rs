//! The runs that a resource starts.
//!
//! Invariant: a run's message names the resource's uid and the request behind the run, and the server starts only one
//! run per message. So neither a lost response nor a second leader causes a duplicate run.

use furrow_client::Resource;
use furrow_model::run::lifecycle::RunStatus;
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::lookup::{Organization, text};
use super::object::Object;
use super::report::{Phase, Report, ReportContext, Result};
use super::resources::{Ledger, RunRecord};

pub struct Run(Resource);

impl Run {
    pub fn id(&self) -> &str {
        &self.0.id
    }

    pub fn status(&self) -> &str {
        text(&self.0, "status")
    }

    pub fn is_final(&self) -> bool {
        self.status().parse().is_ok_and(RunStatus::is_final)
    }

    pub fn has_succeeded(&self) -> bool {
        matches!(self.status().parse(), Ok(RunStatus::Applied | RunStatus::PlannedAndFinished))
    }

    pub fn was_canceled_or_discarded(&self) -> bool {
        matches!(self.status().parse(), Ok(RunStatus::Canceled | RunStatus::Discarded))
    }

    pub fn has_begun_to_apply(&self) -> bool {
        !self.0.attributes["status-timestamps"]["applying-at"].is_null()
    }

    /// Returns whether this run shows that the workspace's state belongs to the run's code.
    pub fn proves_state_ownership(&self) -> bool {
        self.0.attributes["refresh-only"] != true && (self.has_begun_to_apply() || self.has_succeeded())
    }

    pub fn created_at(&self) -> Option<Timestamp> {
        text(&self.0, "created-at").parse().ok()
    }

    pub fn record(&self) -> RunRecord {
        RunRecord {
            id: self.id().to_owned(),
            status: self.status().to_owned(),
            configuration_version: self.0.related("configuration-version").map(str::to_owned),
            terraform_version: self.0.attributes["terraform-version"].as_str().map(str::to_owned),
            output_run_id: None,
        }
    }

    fn is_destroy(&self) -> bool {
        self.0.attributes["is-destroy"] == true
    }

    pub fn report(&self) -> Report {
        let (attributes, status) = (&self.0.attributes, self.status().replace('_', " "));
        let (phase, reason, predicate) = match self.status().parse() {
            Ok(RunStatus::Applied) => (Phase::Ready, "Applied", "is applied".to_owned()),
            Ok(RunStatus::PlannedAndFinished) if attributes["has-changes"] == true => {
                (Phase::Ready, "Planned", "has planned changes, and applies nothing".to_owned())
            }
            Ok(RunStatus::PlannedAndFinished) => (Phase::Ready, "NoChanges", "has found no changes".to_owned()),
            _ if self.was_canceled_or_discarded() => (Phase::Stopped, "RunStopped", format!("was {status}")),
            Ok(RunStatus::PolicySoftFailed) => (Phase::Stopped, "RunFailed", "has failed a policy".to_owned()),
            _ if self.is_final() => (Phase::Stopped, "RunFailed", "has failed".to_owned()),
            Ok(RunStatus::Planned) => (Phase::Working, "NeedsConfirmation", "waits to be confirmed".to_owned()),
            Ok(RunStatus::PolicyOverride) => {
                (Phase::Working, "NeedsConfirmation", "waits for a policy to be overridden".to_owned())
            }
            Ok(RunStatus::PostPlanAwaitingDecision) => {
                (Phase::Working, "NeedsConfirmation", "waits for a run task to be overridden".to_owned())
            }
            Ok(RunStatus::PrePlanRunning | RunStatus::PostPlanRunning | RunStatus::PreApplyRunning) => {
                (Phase::Working, "Running", "is in progress".to_owned())
            }
            _ => (Phase::Working, "Running", format!("is {status}")),
        };
        let noun = if self.is_destroy() { "The destroy run" } else { "The run" };
        let error = &attributes["error"];
        let causes = [&error["summary"], &error["detail"], &attributes["waiting-for"], &attributes["held-back"]];
        let causes = causes.into_iter().filter_map(Value::as_str).map(|it| it.trim().trim_end_matches('.'));
        let causes = causes.filter(|it| !it.is_empty() && phase != Phase::Ready);
        causes.fold(Report::new(phase, reason, format!("{noun} {} {predicate}.", self.id())), |report, cause| {
            report.and(&format!("{cause}."))
        })
    }
}

/// Returns whether the workspace is known to be empty. The server cannot know that if the code uses its own backend.
fn has_no_resources(workspace: &Resource) -> bool {
    workspace.attributes["resource-count"] == 0 && workspace.attributes["state-backend"] != "own"
}

/// Returns whether the workspace may hold resources that no run has yet shown to belong to this resource's code. A run
/// could harm them.
pub fn has_foreign_state(workspace: &Resource, ledger: &Ledger) -> bool {
    ledger.owns_state != Some(true) && !has_no_resources(workspace)
}

const FOREIGN_STATE: &str = "The workspace had resources before, so the first run never applies by itself.";

pub struct Runs<'a> {
    pub object: &'a Object,
    pub organization: &'a Organization<'a>,
    pub workspace: &'a Resource,
    /// Whether a first run over foreign state must be confirmed.
    pub confirms_first_run: bool,
}

impl Runs<'_> {
    pub async fn find(&self, id: Option<&str>) -> Result<Option<Run>> {
        let Some(id) = id.filter(|id| !id.is_empty()) else { return Ok(None) };
        Ok(self.organization.find(&format!("/runs/{id}")).await?.map(Run))
    }

    /// Fetches the last run that the resource started, other than plan-only runs, and records whether it proves that
    /// the resource owns the state.
    pub async fn last_started(&self, ledger: &mut Ledger) -> Result<Option<Run>> {
        let run = self.find(ledger.run_id.as_deref()).await?;
        if run.as_ref().is_some_and(Run::proves_state_ownership) {
            ledger.owns_state = Some(true);
        }
        Ok(run)
    }

    /// Succeeds if `last` has ended, and otherwise ends the pass. A run that only waits and has changed nothing is
    /// discarded, since it would block the workspace needlessly.
    pub async fn discard_or_wait_for(&self, last: Option<&Run>) -> Result<()> {
        let Some(last) = last.filter(|run| !run.is_final()) else { return Ok(()) };
        if last.0.attributes["actions"]["is-discardable"] != true {
            return Err(last.report().and("Another follows it."));
        }
        let (path, why) =
            (format!("/runs/{}/actions/discard", last.id()), format!("{} has changed.", self.object.title()));
        self.organization.api.act(&path, &json!({"comment": why})).await.about(format!("Discarding {}", last.id()))?;
        Err(Report::new(
            Phase::Working,
            "Superseded",
            format!("The run {} was out of date, and is discarded.", last.id()),
        ))
    }

    pub async fn start(
        &self,
        ledger: &mut Ledger,
        request: &str,
        mut attributes: Value,
        code: Option<&str>,
    ) -> Result<Run> {
        attributes["message"] = format!("{}, {request} ({})", self.object.title(), self.object.uid()).into();
        attributes["once"] = true.into();
        // A locked workspace may not stay empty, because the lock's holder may be about to write a state.
        let may_get_state = ledger.owns_state != Some(true) && self.workspace.attributes["locked"] == true;
        if self.confirms_first_run && (may_get_state || has_foreign_state(self.workspace, ledger)) {
            attributes["auto-apply"] = false.into();
        }
        let relationships = json!({
            "workspace": {"data": {"id": self.workspace.id}},
            "configuration-version": {"data": code.map(|id| json!({"id": id}))},
        });
        let data = json!({"attributes": attributes, "relationships": relationships});
        let run = Run(self.organization.api.create("/runs", data).await.about("Starting a run")?);
        if attributes["plan-only"] != true {
            (ledger.request, ledger.run_id) = (Some(request.to_owned()), Some(run.id().to_owned()));
        }
        Ok(run)
    }

    pub fn report(&self, run: &Run, ledger: &Ledger) -> Report {
        let report = run.report();
        let is_held = report.reason == "NeedsConfirmation"
            && self.confirms_first_run
            && has_foreign_state(self.workspace, ledger);
        if is_held { report.and(FOREIGN_STATE) } else { report }
    }

    /// Returns whether a destroy run must be started now. Ends the pass if a run is still in progress, or if the
    /// destroy run has failed.
    pub async fn must_destroy(&self, ledger: &Ledger, last: Option<&Run>) -> Result<bool> {
        let destroy = last.filter(|run| run.is_destroy());
        let is_empty = has_no_resources(self.workspace) && self.workspace.attributes["locked"] == false;
        match destroy {
            Some(run) if run.has_succeeded() => Ok(false),
            // Skip the destroy if the workspace is empty, so that code that never worked cannot block the deletion.
            _ if is_empty && (destroy.is_some() || ledger.owns_state != Some(true)) => Ok(false),
            Some(run) if ledger.request == Some(self.destroy_request()) => Err(match run.is_final() {
                true => run.report().and("Change spec.restartedAt to try again."),
                false => self.report(run, ledger),
            }),
            _ => self.discard_or_wait_for(last).await.map(|()| true),
        }
    }

    pub async fn destroy(&self, ledger: &mut Ledger, code: Option<&str>) -> Result<Run> {
        self.start(ledger, &self.destroy_request(), json!({"is-destroy": true}), code).await
    }

    fn destroy_request(&self) -> String {
        format!("deletion at generation {}", self.object.generation())
    }
}

/// Reports a destroy run that was just requested. An earlier pass may already have created that run.
pub fn destroy_started(run: &Run) -> Report {
    Report::new(Phase::Working, "Running", format!("The destroy run {} has been started.", run.id()))
}
