//! Detects findings by comparing plans and applies with the histories of their resources.
//!
//! Invariant: code that nobody has accepted, such as a pull request's plan, neither raises nor clears a finding.

use std::collections::{HashMap, HashSet};

use furrow_model::automation::findings::{Applied, Evidence, Inputs, Place, PlanContext, is_lost_with_job};
use furrow_model::ids::{RunId, StateVersionId, WorkspaceId};
use furrow_model::plan::changes::{ApplyReport, ChangeAction, PlannedChange, PlannedChanges};
use furrow_model::protocol::Spec;
use furrow_model::run::lifecycle::StepKind;
use furrow_platform::{Error, Result, Time, Tx};
use furrow_runs::Runs;
use furrow_runs::jobs::JobAccess;
use furrow_runs::runs::store;

use super::histories;
use super::lifecycle::{self, Detection};

/// Longer addresses are ignored, because they would not fit in the database index.
const MAX_ADDRESS_BYTES: usize = 1000;
/// The limit for one plan. A module that is called a thousand times does not need a thousand findings.
const MAX_DETECTIONS: usize = 200;

/// A run that has planned.
pub struct PlannedRun {
    id: RunId,
    workspace: WorkspaceId,
    spec: Spec,
    pub planned_changes: PlannedChanges,
    pub inputs: Inputs,
    planned_against: Option<StateVersionId>,
    current_state: Option<StateVersionId>,
    /// Whether the run plans code or variables that nobody has accepted, as a pull request's run does.
    is_proposal: bool,
    now: Time,
}

impl PlannedRun {
    /// Returns `None` if the run has no stored planned changes.
    pub async fn load(app: &Runs, tx: &mut Tx, id: RunId) -> Result<Option<Self>> {
        let row = sqlx::query!(
            r#"SELECT r.workspace_id, r.spec, r.sealed_intents, r.sealed_inputs, r.state_version_id, w.state_version_id AS current, clock_timestamp() AS "now!",
                      r.pull_request_id IS NOT NULL OR r.origin = 'preview' OR r.variable_keys <> '{}' AND r.plan_only
                      OR (r.plan_only OR r.save_plan) AND r.configuration_id IS NOT NULL AND r.configuration_id IS DISTINCT FROM w.configuration_id
                         AND r.origin <> 'drift-check' AS "is_proposal!"
               FROM runs r JOIN workspaces w ON w.id = r.workspace_id WHERE r.id = $1"#,
            id.uuid()
        );
        let row = row.fetch_one(tx).await?;
        let Some((planned_changes, inputs)) = row.sealed_intents.zip(row.sealed_inputs) else { return Ok(None) };
        Ok(Some(Self {
            id,
            workspace: row.workspace_id,
            is_proposal: row.is_proposal || row.spec.is_trial,
            spec: row.spec.0,
            planned_changes: app.keys.unseal_json(id.uuid(), &planned_changes)?,
            inputs: app.keys.unseal_json(id.uuid(), &inputs)?,
            planned_against: row.state_version_id,
            current_state: row.current,
            now: row.now,
        }))
    }

    fn context(&self) -> PlanContext<'_> {
        let (planned_changes, inputs) = (&self.planned_changes, self.inputs.clone());
        PlanContext {
            workspace: self.workspace,
            planned_changes,
            inputs,
            state: self.planned_against,
            is_recheck: false,
        }
    }

    fn detection(&self, address: &str, evidence: Evidence, occurrence: String) -> Detection {
        Detection {
            place: Place { workspace: self.workspace, address: address.to_owned() },
            evidence,
            run: self.id,
            occurrence,
        }
    }
}

/// Drops the changes whose addresses or types cannot be stored.
fn storable(mut planned_changes: PlannedChanges) -> PlannedChanges {
    let mut seen = HashSet::new();
    let fits = |text: &str| text.len() <= MAX_ADDRESS_BYTES && !text.contains('\0');
    // Duplicates are dropped too, because masking secrets can make two addresses equal.
    planned_changes.list.retain(|it| {
        fits(&it.address)
            && fits(&it.kind)
            && it.moved_from.as_deref().is_none_or(fits)
            && seen.insert(it.address.clone())
    });
    planned_changes
}

fn addresses<'a>(planned_changes: impl Iterator<Item = &'a PlannedChange>) -> Vec<String> {
    planned_changes.map(|it| it.address.clone()).collect()
}

/// Stores the changes that a plan job reports, and detects findings in them if the plan is of accepted code and the
/// current state.
pub async fn record_planned_changes(app: &Runs, job: JobAccess, planned_changes: PlannedChanges) -> Result<()> {
    if job.kind != StepKind::Plan {
        return Err(Error::Forbidden("Only a plan can describe a plan.".into()));
    }
    let (mut tx, run, planned_changes) = (app.db.begin().await?, job.run_id.uuid(), storable(planned_changes));
    job.lock_while_running(&mut tx).await?;
    let code = sqlx::query_scalar!(
        r#"SELECT concat(r.binding -> 'commit' ->> 'id', encode(c.sha256, 'hex'), ':', r.spec ->> 'working_directory') AS "code!"
           FROM runs r LEFT JOIN configurations c ON c.id = r.configuration_id WHERE r.id = $1"#,
        run
    );
    let code = code.fetch_one(&mut *tx).await?;
    let inputs = Inputs { code, variables: planned_changes.variables.clone(), data: planned_changes.data.clone() };
    store::set_planned_changes(app, &mut tx, job.run_id, &planned_changes, &inputs).await?;
    let planned_run = PlannedRun::load(app, &mut tx, job.run_id).await?;
    if let Some(planned_run) = planned_run.filter(|it| !it.is_proposal && it.planned_against == it.current_state) {
        detect_in_plan(app, &mut tx, &planned_run, &planned_run.context(), Vec::new()).await?;
    }
    Ok(tx.commit().await?)
}

/// Raises and clears findings from one plan. `repeated` are the addresses whose change the preceding apply has just
/// repeated. One clean plan does not clear their findings.
async fn detect_in_plan(
    app: &Runs,
    tx: &mut Tx,
    planned_run: &PlannedRun,
    context: &PlanContext<'_>,
    repeated: Vec<String>,
) -> Result<()> {
    let options = &planned_run.spec.options;
    if options.destroy || options.refresh_only {
        return Ok(());
    }
    let changes = Vec::from_iter(context.planned_changes.list.iter().filter(|it| it.changes_something()));
    let changing = addresses(changes.iter().copied());
    let known = histories::load(app, tx, context.workspace, &changing).await?;
    let known = Vec::from_iter(changes.iter().filter_map(|&change| Some((change, known.get(&change.address)?))));
    if !context.is_recheck && known.iter().any(|(change, history)| history.needs_recheck(context, change)) {
        store::require_convergence_check(tx, planned_run.id).await?;
    }
    let drifted = || known.iter().filter(|(change, _)| change.has_drifted);
    let rivals = match drifted().map(|(_, history)| history.applied_at).min() {
        Some(since) => {
            histories::repaired(
                app,
                tx,
                context.workspace,
                &Vec::from_iter(drifted().map(|it| it.0.kind.clone())),
                since,
            )
            .await?
        }
        None => Vec::new(),
    };
    let contended = sqlx::query_scalar!(
        "SELECT address FROM findings WHERE workspace_id = $1 AND rival_id IS NOT NULL AND stopped_at IS NULL",
        context.workspace.uuid()
    );
    let (contended, mut detections) = (contended.fetch_all(&mut *tx).await?, Vec::new());
    for (change, history) in known {
        let undone = |(place, other): &'_ (Place, _)| {
            Some((history.contended_attributes(context, change, (place, other))?, place.clone(), other.run))
        };
        if let Some((attributes, rival, their_run)) = rivals.iter().find_map(undone) {
            let occurrence = format!("{} {}", history.run.min(their_run), history.run.max(their_run));
            let ours = planned_run.detection(
                &change.address,
                Evidence::Undone { attributes: attributes.clone(), rival: rival.clone() },
                occurrence.clone(),
            );
            let run = if rival.workspace == context.workspace { planned_run.id } else { their_run };
            let evidence = Evidence::Undone { attributes, rival: ours.place.clone() };
            detections.extend([ours, Detection { place: rival, evidence, run, occurrence }]);
        } else if let Some(evidence) =
            history.never_converges(context, change).filter(|_| !contended.contains(&change.address))
        {
            detections.push(planned_run.detection(&change.address, evidence, history.run.to_string()));
        }
    }
    if options.refresh && !options.is_partial() && !context.planned_changes.is_cut {
        // A recheck right after an apply does not show that a resource has settled, because a service may take a moment
        // to rewrite the values it was given.
        if !context.is_recheck {
            histories::settle_all_but(tx, context.workspace, &changing).await?;
        }
        // A rival that this plan leaves unchanged keeps its finding, because the two resources take turns to change.
        let here =
            detections.iter().filter(|it| it.place.workspace == context.workspace).map(|it| it.place.address.clone());
        lifecycle::clear_all_but(tx, context.workspace, &Vec::from_iter(here.chain(changing).chain(repeated))).await?;
    }
    if !detections.is_empty() {
        detections.sort_by_key(|it| !it.evidence.kind().pauses());
        detections.truncate(MAX_DETECTIONS);
        lifecycle::raise(app, tx, detections).await?;
        lifecycle::prefer_contention(tx, context.workspace).await?;
    }
    Ok(())
}

/// Updates histories and findings from an apply's report. A lost apply may report too. Only the first report counts,
/// because it clears the run's planned changes.
pub async fn record_apply_report(app: &Runs, job: JobAccess, report: ApplyReport) -> Result<()> {
    job.require_apply()?;
    let mut tx = app.db.begin().await?;
    let (_, job) = job.lock_with_workspace(&mut tx).await?;
    job.require_running_or_lost_apply()?;
    let Some(planned_run) = PlannedRun::load(app, &mut tx, job.run_id).await? else { return Ok(()) };
    store::clear_planned_changes(&mut tx, job.run_id).await?;

    // A report that comes late must not overwrite the history of a later apply.
    let is_complete = report.is_complete && job.require_running().is_ok();
    let (context, list) = (planned_run.context(), &planned_run.planned_changes.list);
    let earlier = Vec::from_iter(list.iter().map(|it| it.moved_from.clone().unwrap_or_else(|| it.address.clone())));
    let known = histories::load(app, &mut tx, planned_run.workspace, &earlier).await?;
    let (mut gone, mut new, mut detections) = (Vec::new(), Vec::new(), Vec::new());
    let recheck = report.recheck.filter(|_| is_complete).map(storable);
    let again = recheck.iter().flat_map(|it| &it.list).filter(|it| it.changes_something());
    let again = HashMap::<_, _>::from_iter(again.map(|it| (&it.address, it)));
    for (change, earlier) in list.iter().zip(&earlier) {
        let id_change = report.id_changes.iter().find(|it| it.address == change.address);
        if !is_complete && id_change.is_none() {
            continue;
        }
        gone.extend((change.action == ChangeAction::Remove || change.moved_from.is_some()).then(|| earlier.clone()));
        match change.action {
            ChangeAction::Remove => {}
            ChangeAction::Keep => {
                new.extend(known.get(earlier).map(|history| (change.address.clone(), history.clone())))
            }
            ChangeAction::Create | ChangeAction::Update | ChangeAction::Replace => {
                // After a partial apply, record a state id that matches no state, so that no plan counts as directly
                // following the apply.
                let state = if is_complete { planned_run.current_state } else { Some(StateVersionId::generate()) };
                let applied =
                    Applied { run: planned_run.id, at: planned_run.now, context: &context, change, id_change, state };
                let (mut history, found) = applied.after(known.get(earlier));
                history.rewrite = again.get(&change.address).copied().filter(|it| it.has_drifted).cloned();
                new.push((change.address.clone(), history));
                detections.extend(
                    found.into_iter().map(|it| planned_run.detection(&change.address, it, planned_run.id.to_string())),
                );
            }
        }
    }
    histories::save(app, &mut tx, planned_run.workspace, &gone, &new).await?;
    let repeated = Vec::from_iter(new.iter().filter(|it| it.1.was_repeat).map(|it| it.0.clone()));
    lifecycle::update_after_apply(
        &mut tx,
        planned_run.workspace,
        &gone,
        &Vec::from_iter(new.into_iter().map(|it| it.0)),
    )
    .await?;
    lifecycle::raise(app, &mut tx, detections).await?;
    if let Some(planned_changes) = &recheck {
        if !planned_changes.is_cut {
            let has_held =
                |it: &&PlannedChange| it.has_drifted && !is_lost_with_job(it) && !again.contains_key(&it.address);
            lifecycle::clear_converged(&mut tx, planned_run.workspace, &addresses(list.iter().filter(has_held)))
                .await?;
        }
        let inputs = Inputs { data: planned_changes.data.clone(), ..planned_run.inputs.clone() };
        let context =
            PlanContext { planned_changes, inputs, state: planned_run.current_state, is_recheck: true, ..context };
        detect_in_plan(app, &mut tx, &planned_run, &context, repeated).await?;
    }
    Ok(tx.commit().await?)
}

/// Whether each of the drifted resources never converges, and has only the drift that comes back after each apply.
pub(crate) async fn repair_would_loop(
    app: &Runs,
    tx: &mut Tx,
    workspace: WorkspaceId,
    plan: &PlannedChanges,
) -> Result<bool> {
    let drifted = Vec::from_iter(plan.list.iter().filter(|it| it.has_drifted && it.changes_something()));
    let non_converging = non_converging(tx, workspace).await?;
    if drifted.is_empty() || drifted.iter().any(|it| !non_converging.contains(&it.address)) {
        return Ok(false);
    }
    let known = histories::load(app, tx, workspace, &addresses(drifted.iter().copied())).await?;
    Ok(drifted.iter().all(|it| known.get(&it.address).is_some_and(|history| history.is_expected_drift(it))))
}

/// Returns the addresses that have an active `never-converges` finding, muted or not.
pub(crate) async fn non_converging(tx: &mut Tx, workspace: WorkspaceId) -> Result<Vec<String>> {
    let found = sqlx::query_scalar!(
        "SELECT address FROM findings WHERE workspace_id = $1 AND kind = 'never-converges' AND stopped_at IS NULL",
        workspace.uuid()
    );
    Ok(found.fetch_all(tx).await?)
}
