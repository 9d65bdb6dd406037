//! Tests of a run's life against Postgres. The test plays the executor, and stands in for the crates above.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use furrow_model::access::Level;
use furrow_model::ids::{ExecutorId, RunId};
use furrow_model::protocol::{Claim, REVISION};
use furrow_model::run::lifecycle::RunStatus::{self, *};
use furrow_model::run::origin::Origin;
use furrow_model::run::stages::Stage;
use furrow_model::workspace::SettingsPatch;
use furrow_model::{ProblemCode, RunOptions};
use furrow_platform::{Result, Tx};
use furrow_tenancy::access::{Actor, Permitted};
use furrow_tenancy::pools::tokens;
use furrow_tenancy::testing::TestTenancy;
use furrow_tenancy::workspaces::state_lock::LockKind;
use furrow_tenancy::workspaces::{self, RowLock, Workspace};
use futures::future::try_join_all;
use serde_json::{Value, json};

use crate::executors::{claim, finish, leases};
use crate::jobs::{self, JobAccess};
use crate::runs::{self, Decision, Request, Run, RunDecisions};
use crate::{Retention, RunHooks, RunSettings, Runs, StatusChange};

#[derive(Default)]
struct Hooks {
    statuses: Mutex<Vec<RunStatus>>,
    objection: Mutex<Option<String>>,
}

#[async_trait::async_trait]
impl RunHooks for Hooks {
    async fn tasks_overridden(&self, _: &mut Tx, _: RunId, _: &str) -> Result<()> {
        Ok(())
    }

    async fn commit_checked_out(&self, _: &Runs, _: &mut Tx, _: RowLock, _: RunId) -> Result<()> {
        Ok(())
    }

    async fn review_plan(&self, _: &Runs, _: &mut Tx, _: RowLock, _: RunId, _: Origin) -> Result<Option<String>> {
        Ok(self.objection.lock().unwrap().clone())
    }

    async fn outputs_planned(&self, _: &Runs, _: &mut Tx, _: RowLock, _: RunId) -> Result<()> {
        Ok(())
    }

    async fn change_set_changed(&self, _: &mut Tx, _: furrow_model::ids::ChangeSetId) -> Result<()> {
        Ok(())
    }

    async fn policies_overridden(&self, _: &mut Tx, _: RunId, _: &str, _: &str) -> Result<()> {
        Ok(())
    }

    async fn read_apply_requirements(&self, _: &Runs, _: RunId) -> Result<()> {
        Ok(())
    }

    async fn status_changed(&self, _: &Runs, _: &mut Tx, change: &StatusChange) -> Result<()> {
        self.statuses.lock().unwrap().push(change.to);
        Ok(())
    }
}

struct Test {
    app: Runs,
    tenancy: TestTenancy,
    hooks: Arc<Hooks>,
    workspace: Permitted<Workspace>,
}

impl Test {
    async fn open(settings: Value) -> Self {
        let (tenancy, hooks, hour) = (TestTenancy::open().await, Arc::new(Hooks::default()), Duration::from_secs(3600));
        let run_settings = Arc::new(RunSettings {
            cancel_grace: hour,
            queue_timeout: hour,
            plan_timeout: hour,
            apply_timeout: hour,
            retention: Retention { runs: None, logs: None, plans: None, uploads: None },
            identity_lifetime: hour,
            mirrored_registries: Vec::new(),
        });
        let app = Runs::new(tenancy.app.clone(), run_settings, hooks.clone());
        Self { workspace: tenancy.workspace("net", settings).await, app, tenancy, hooks }
    }

    async fn start_run(&self) -> RunId {
        runs::create(&self.app, &self.workspace, Request::new(Origin::Api, RunOptions::default())).await.unwrap().id
    }

    async fn run(&self, id: RunId) -> Permitted<Run> {
        runs::find(&self.app, self.workspace.actor(), id).await.unwrap()
    }

    async fn decide(&self, actor: &Actor, id: RunId, decision: Decision) -> Result<()> {
        runs::decide(&self.app, &runs::find(&self.app, actor, id).await?, decision, "").await
    }

    /// Takes the next job. If there is none, this waits as an executor would.
    async fn claim(&self) -> JobAccess {
        let pool =
            tokens::authenticate(&self.app, &tokens::for_local_executor(&self.app).await.unwrap()).await.unwrap();
        let executor = ExecutorId::generate();
        let request =
            Claim { executor, ticket: executor.uuid(), address: String::new(), is_last: false, revision: REVISION };
        let job = claim::claim(&self.app, &pool, &request).await.unwrap().unwrap();
        jobs::authenticate(&self.app, &job.token).await.unwrap()
    }

    async fn finish_next_job(&self, outcome: Value) {
        finish::finish(&self.app, self.claim().await.id, serde_json::from_value(outcome).unwrap()).await.unwrap();
    }

    async fn plan(&self) {
        self.finish_next_job(json!({"result": "planned", "changes": true, "counts": {}})).await;
    }

    /// Lets a lease pass, in steps that are too short to count as an outage of the server.
    async fn let_leases_run_out(&self) {
        for _ in 0..5 {
            self.tenancy.storage.advance_clock(self.app.settings.lease / 4).await;
            leases::expire_overdue(&self.app, false).await.unwrap();
        }
    }
}

#[tokio::test]
async fn the_hooks_see_every_status_and_the_next_run_starts_after_the_apply() {
    let test = Test::open(json!({"auto-apply": true})).await;
    let first = test.start_run().await;
    test.plan().await;
    assert_eq!(*test.hooks.statuses.lock().unwrap(), [Pending, PlanQueued, Planning, ApplyQueued]);

    let second = test.start_run().await;
    assert_eq!(test.run(second).await.status, Pending);
    test.finish_next_job(json!({"result": "applied", "counts": {}})).await;
    assert_eq!([test.run(first).await.status, test.run(second).await.status], [Applied, PlanQueued]);
}

#[tokio::test]
async fn a_hook_can_hold_a_plan_back_for_a_confirmation() {
    let test = Test::open(json!({"auto-apply": true})).await;
    *test.hooks.objection.lock().unwrap() = Some("It would destroy something.".into());
    let id = test.start_run().await;
    test.plan().await;
    let run = test.run(id).await;
    assert_eq!((run.status, run.held_back.as_deref()), (Planned, Some("It would destroy something.")));
    assert!(run.offers(Decision::Confirm));
}

#[tokio::test]
async fn an_apply_needs_both_the_approvals_and_a_confirmation() {
    let test = Test::open(json!({"required-approvals": 1})).await;
    let (author, approver) = (test.workspace.actor(), test.tenancy.member("ann", &test.workspace, Level::Write).await);
    let id = test.start_run().await;
    test.plan().await;
    test.decide(author, id, Decision::Approve).await.unwrap_err();
    test.decide(author, id, Decision::Confirm).await.unwrap();
    let run = test.run(id).await;
    assert_eq!((run.status, run.offers(Decision::Confirm)), (Planned, false));
    test.decide(&approver, id, Decision::Approve).await.unwrap();
    assert_eq!(test.run(id).await.status, ApplyQueued);
}

#[tokio::test]
async fn the_claim_asks_the_apply_gate_again() {
    let test = Test::open(json!({"auto-apply": true})).await;
    let id = test.start_run().await;
    test.plan().await;
    workspaces::update(&test.app, &test.workspace, SettingsPatch::default().with("auto-apply", false).into())
        .await
        .unwrap();

    // Applies are handed out first, so the claim gets to this plan only after it has refused the apply.
    let request = Request { plan_only: true, ..Request::new(Origin::Api, RunOptions::default()) };
    let plan_only = runs::create(&test.app, &test.workspace, request).await.unwrap();
    assert_eq!(test.claim().await.run_id, plan_only.id);
    let run = test.run(id).await;
    assert_eq!(run.status, Planned);
    assert!(run.held_back.as_ref().unwrap().contains("auto-apply has been turned off"));
}

#[tokio::test]
async fn a_lost_plan_is_queued_again_and_a_lost_apply_holds_the_workspace() {
    let test = Test::open(json!({"auto-apply": true})).await;
    let id = test.start_run().await;
    test.claim().await;
    test.let_leases_run_out().await;
    assert_eq!(test.run(id).await.status, PlanQueued);

    test.plan().await;
    test.claim().await;
    test.let_leases_run_out().await;
    assert_eq!(test.run(id).await.problem.as_ref().unwrap().code, ProblemCode::ExecutorLost);
    let workspace = workspaces::find(&test.app, test.workspace.actor(), test.workspace.id).await.unwrap();
    assert_eq!(workspace.lock.as_ref().unwrap().kind, LockKind::Hold);
}

#[tokio::test]
async fn concurrent_claims_and_reports_each_get_their_own_job_and_result() {
    let test = Test::open(json!({})).await;
    let mut workspaces = vec![test.workspace.clone()];
    for name in ["a", "b", "c"] {
        workspaces.push(test.tenancy.workspace(name, json!({})).await);
    }
    for workspace in workspaces.iter().cycle().take(12) {
        let request = Request { plan_only: true, ..Request::new(Origin::Api, RunOptions::default()) };
        runs::create(&test.app, workspace, request).await.unwrap();
    }
    let token = tokens::for_local_executor(&test.app).await.unwrap();
    let pool = tokens::authenticate(&test.app, &token).await.unwrap();
    let requests = Vec::from_iter((0..12).map(|_| ExecutorId::generate()).map(|executor| Claim {
        executor,
        ticket: executor.uuid(),
        address: String::new(),
        is_last: false,
        revision: REVISION,
    }));
    // The first claim is sent twice, as after a lost answer.
    let claims = requests[..1].iter().chain(&requests).map(|request| claim::claim(&test.app, &pool, request));
    let mut jobs = Vec::from_iter(try_join_all(claims).await.unwrap().into_iter().flatten());
    assert_eq!(jobs.remove(0).id, jobs[0].id);
    assert_eq!(HashSet::<_>::from_iter(jobs.iter().map(|job| job.run)).len(), 12);

    let report = |add: usize| {
        let report =
            json!({"result": "planned", "changes": true, "counts": {"add": add}, "stage_times": {"plan": add}});
        serde_json::from_value(report).unwrap()
    };
    let reports = jobs.iter().enumerate().chain(jobs.iter().enumerate().take(2));
    try_join_all(reports.map(|(at, job)| finish::finish(&test.app, job.id, report(at)))).await.unwrap();
    for (at, job) in jobs.iter().enumerate() {
        let run = test.run(job.run).await;
        assert_eq!((run.status, run.steps[0].counts.add as usize), (PlannedAndFinished, at));
        assert_eq!(run.steps[0].stage_times.iter().nth(1), Some((Stage::Plan, at as u64)));
    }
}
