//! Holding plans and applies against the histories of their resources.
//!
//! Invariant: code that nobody has accepted, such as a pull request's plan, neither raises nor clears a finding.

use std::collections::{HashMap, HashSet};

use furrow_model::findings::{Applied, Evidence, Inputs, Look, Place, is_lost_with_job};
use furrow_model::ids::{RunId, StateVersionId, WorkspaceId};
use furrow_model::intents::{Aftermath, Deed, Intent, Intents};
use furrow_model::lifecycle::StepKind;
use furrow_model::protocol::Spec;

use super::histories;
use super::record::{self, Sighting};
use crate::jobs::JobAccess;
use crate::{App, Error, Result, Time, Tx};

/// An index holds no longer one.
const LONGEST_ADDRESS: usize = 1000;
/// For one plan. A module that is called a thousand times makes its point with fewer.
const MAX_SIGHTINGS: usize = 200;

/// A run that has planned.
pub(crate) struct Subject {
    id: RunId,
    workspace: WorkspaceId,
    spec: Spec,
    pub intents: Intents,
    pub inputs: Inputs,
    planned_against: Option<StateVersionId>,
    current_state: Option<StateVersionId>,
    is_proposal: bool,
    now: Time,
}

impl Subject {
    pub(crate) async fn load(app: &App, tx: &mut Tx, id: RunId) -> Result<Option<Self>> {
        let row = sqlx::query!(
            r#"SELECT r.workspace_id, r.spec, r.sealed_intents, r.sealed_inputs, r.state_version_id, w.state_version_id AS current, clock_timestamp() AS "now!",
                      r.pull_request_id IS NOT NULL OR r.variable_keys <> '{}' AND r.plan_only
                      OR (r.plan_only OR r.save_plan) AND r.configuration_id IS NOT NULL AND r.configuration_id IS DISTINCT FROM w.configuration_id
                         AND r.origin <> 'drift-check' AS "is_proposal!"
               FROM runs r JOIN workspaces w ON w.id = r.workspace_id WHERE r.id = $1"#,
            id.uuid()
        );
        let row = row.fetch_one(tx).await?;
        let Some((intents, inputs)) = row.sealed_intents.zip(row.sealed_inputs) else { return Ok(None) };
        Ok(Some(Self {
            id,
            workspace: row.workspace_id,
            spec: row.spec.0,
            intents: app.keys.unseal_json(id.uuid(), &intents)?,
            inputs: app.keys.unseal_json(id.uuid(), &inputs)?,
            planned_against: row.state_version_id,
            current_state: row.current,
            is_proposal: row.is_proposal,
            now: row.now,
        }))
    }

    fn look(&self) -> Look<'_> {
        let (intents, inputs) = (&self.intents, self.inputs.clone());
        Look { workspace: self.workspace, intents, inputs, state: self.planned_against, is_recheck: false }
    }

    fn sighting(&self, address: &str, evidence: Evidence, occurrence: String) -> Sighting {
        Sighting {
            place: Place { workspace: self.workspace, address: address.to_owned() },
            evidence,
            run: self.id,
            occurrence,
        }
    }
}

fn storable(mut intents: Intents) -> Intents {
    let mut seen = HashSet::new();
    let fits = |text: &str| text.len() <= LONGEST_ADDRESS && !text.contains('\0');
    // Masking can make two addresses one.
    intents.list.retain(|it| {
        fits(&it.address)
            && fits(&it.kind)
            && it.moved_from.as_deref().is_none_or(fits)
            && seen.insert(it.address.clone())
    });
    intents
}

fn addresses<'a>(intents: impl Iterator<Item = &'a Intent>) -> Vec<String> {
    intents.map(|it| it.address.clone()).collect()
}

pub async fn note_intents(app: &App, job: JobAccess, intents: Intents) -> Result<()> {
    if job.kind != StepKind::Plan {
        return Err(Error::Forbidden("Only a plan can describe a plan.".into()));
    }
    let (mut tx, run, intents) = (app.db.begin().await?, job.run_id.uuid(), storable(intents));
    job.locked_with_workspace(&mut tx).await?.require_running()?;
    let code = sqlx::query_scalar!(
        r#"SELECT concat(r.binding -> 'commit' ->> 'id', encode(c.sha256, 'hex'), ':', r.spec ->> 'working_directory') AS "code!"
           FROM runs r LEFT JOIN configurations c ON c.id = r.configuration_id WHERE r.id = $1"#,
        run
    );
    let code = code.fetch_one(&mut *tx).await?;
    let inputs = Inputs { code, variables: intents.variables.clone(), data: intents.data.clone() };
    sqlx::query!(
        "UPDATE runs SET sealed_intents = $2, sealed_inputs = $3 WHERE id = $1",
        run,
        app.keys.seal_json(run, &intents),
        app.keys.seal_json(run, &inputs),
    )
    .execute(&mut *tx)
    .await?;
    let subject = Subject::load(app, &mut tx, job.run_id).await?;
    if let Some(subject) = subject.filter(|it| !it.is_proposal && it.planned_against == it.current_state) {
        judge(app, &mut tx, &subject, &subject.look(), Vec::new()).await?;
    }
    Ok(tx.commit().await?)
}

/// `repeated` are those that the apply just before has changed yet again. One clean plan does not clear them.
async fn judge(app: &App, tx: &mut Tx, subject: &Subject, look: &Look<'_>, repeated: Vec<String>) -> Result<()> {
    let options = &subject.spec.options;
    if options.destroy || options.refresh_only {
        return Ok(());
    }
    let changes = Vec::from_iter(look.intents.list.iter().filter(|it| it.changes_something()));
    let changing = addresses(changes.iter().copied());
    let known = histories::load(app, tx, look.workspace, &changing).await?;
    let known = Vec::from_iter(changes.iter().filter_map(|&intent| Some((intent, known.get(&intent.address)?))));
    if !look.is_recheck && known.iter().any(|(intent, history)| history.needs_recheck(look, intent)) {
        // The apply's job reads the run's settings anew, and so ends with a convergence check.
        sqlx::query!(
            r#"UPDATE runs SET spec = spec || '{"convergence_check": true}' WHERE id = $1"#,
            subject.id.uuid()
        )
        .execute(&mut *tx)
        .await?;
    }
    let drifted = || known.iter().filter(|(intent, _)| intent.has_drifted);
    let rivals = match drifted().map(|(_, history)| history.applied_at).min() {
        Some(since) => {
            histories::repaired(app, tx, look.workspace, &Vec::from_iter(drifted().map(|it| it.0.kind.clone())), since)
                .await?
        }
        None => Vec::new(),
    };
    let contended = sqlx::query_scalar!(
        "SELECT address FROM findings WHERE workspace_id = $1 AND rival_id IS NOT NULL AND stopped_at IS NULL",
        look.workspace.uuid()
    );
    let (contended, mut sightings) = (contended.fetch_all(&mut *tx).await?, Vec::new());
    for (intent, history) in known {
        let undone = |(place, other): &'_ (Place, _)| {
            Some((history.contends(look, intent, (place, other))?, place.clone(), other.run))
        };
        if let Some((attributes, rival, their_run)) = rivals.iter().find_map(undone) {
            let occurrence = format!("{} {}", history.run.min(their_run), history.run.max(their_run));
            let ours = subject.sighting(
                &intent.address,
                Evidence::Undone { attributes: attributes.clone(), rival: rival.clone() },
                occurrence.clone(),
            );
            let run = if rival.workspace == look.workspace { subject.id } else { their_run };
            let evidence = Evidence::Undone { attributes, rival: ours.place.clone() };
            sightings.extend([ours, Sighting { place: rival, evidence, run, occurrence }]);
        } else if let Some(evidence) =
            history.never_converges(look, intent).filter(|_| !contended.contains(&intent.address))
        {
            sightings.push(subject.sighting(&intent.address, evidence, history.run.to_string()));
        }
    }
    if options.refresh && !options.is_partial() && !look.intents.is_cut {
        // A service may take a moment to rewrite what it was given.
        if !look.is_recheck {
            histories::settle_all_but(tx, look.workspace, &changing).await?;
        }
        // The rival's quiet in this very plan is only the other half of the fight.
        let here =
            sightings.iter().filter(|it| it.place.workspace == look.workspace).map(|it| it.place.address.clone());
        record::clear_all_but(tx, look.workspace, &Vec::from_iter(here.chain(changing).chain(repeated))).await?;
    }
    if !sightings.is_empty() {
        sightings.sort_by_key(|it| !it.evidence.kind().pauses());
        sightings.truncate(MAX_SIGHTINGS);
        record::raise(app, tx, sightings).await?;
        record::prefer_contention(tx, look.workspace).await?;
    }
    Ok(())
}

/// Heard from a lost apply too, and only once.
pub async fn learn(app: &App, job: JobAccess, aftermath: Aftermath) -> Result<()> {
    job.require_apply()?;
    let mut tx = app.db.begin().await?;
    let job = job.locked_with_workspace(&mut tx).await?;
    job.require_heard()?;
    let Some(subject) = Subject::load(app, &mut tx, job.run_id).await? else { return Ok(()) };
    sqlx::query!("UPDATE runs SET sealed_intents = NULL WHERE id = $1", job.run_id.uuid()).execute(&mut *tx).await?;

    // A report that comes late must not overwrite the history of a later apply.
    let is_complete = aftermath.is_complete && job.require_running().is_ok();
    let (look, list) = (subject.look(), &subject.intents.list);
    let earlier = Vec::from_iter(list.iter().map(|it| it.moved_from.clone().unwrap_or_else(|| it.address.clone())));
    let known = histories::load(app, &mut tx, subject.workspace, &earlier).await?;
    let (mut gone, mut new, mut sightings) = (Vec::new(), Vec::new(), Vec::new());
    let recheck = aftermath.recheck.filter(|_| is_complete).map(storable);
    let again = recheck.iter().flat_map(|it| &it.list).filter(|it| it.changes_something());
    let again = HashMap::<_, _>::from_iter(again.map(|it| (&it.address, it)));
    for (intent, earlier) in list.iter().zip(&earlier) {
        let id_change = aftermath.id_changes.iter().find(|it| it.address == intent.address);
        if !is_complete && id_change.is_none() {
            continue;
        }
        gone.extend((intent.deed == Deed::Remove || intent.moved_from.is_some()).then(|| earlier.clone()));
        match intent.deed {
            Deed::Remove => {}
            Deed::Keep => new.extend(known.get(earlier).map(|history| (intent.address.clone(), history.clone()))),
            Deed::Create | Deed::Update | Deed::Replace => {
                // After half an apply, no plan counts as the one that follows it.
                let state = if is_complete { subject.current_state } else { Some(StateVersionId::generate()) };
                let applied = Applied { run: subject.id, at: subject.now, look: &look, intent, id_change, state };
                let (mut history, found) = applied.after(known.get(earlier));
                history.rewrite = again.get(&intent.address).copied().filter(|it| it.has_drifted).cloned();
                new.push((intent.address.clone(), history));
                sightings
                    .extend(found.into_iter().map(|it| subject.sighting(&intent.address, it, subject.id.to_string())));
            }
        }
    }
    histories::save(app, &mut tx, subject.workspace, &gone, &new).await?;
    let repeated = Vec::from_iter(new.iter().filter(|it| it.1.was_repeat).map(|it| it.0.clone()));
    record::note_apply(&mut tx, subject.workspace, &gone, &Vec::from_iter(new.into_iter().map(|it| it.0))).await?;
    record::raise(app, &mut tx, sightings).await?;
    if let Some(intents) = &recheck {
        if !intents.is_cut {
            let has_held = |it: &&Intent| it.has_drifted && !is_lost_with_job(it) && !again.contains_key(&it.address);
            record::note_convergence(&mut tx, subject.workspace, &addresses(list.iter().filter(has_held))).await?;
        }
        let inputs = Inputs { data: intents.data.clone(), ..subject.inputs.clone() };
        let look = Look { intents, inputs, state: subject.current_state, is_recheck: true, ..look };
        judge(app, &mut tx, &subject, &look, repeated).await?;
    }
    Ok(tx.commit().await?)
}

/// Whether each of the drifted resources never converges, and has only the drift that comes back after each apply.
pub(crate) async fn repair_would_loop(app: &App, tx: &mut Tx, workspace: WorkspaceId, plan: &Intents) -> Result<bool> {
    let drifted = Vec::from_iter(plan.list.iter().filter(|it| it.has_drifted && it.changes_something()));
    let unsettled = unsettled(tx, workspace).await?;
    if drifted.is_empty() || drifted.iter().any(|it| !unsettled.contains(&it.address)) {
        return Ok(false);
    }
    let known = histories::load(app, tx, workspace, &addresses(drifted.iter().copied())).await?;
    Ok(drifted.iter().all(|it| known.get(&it.address).is_some_and(|history| history.expects(it))))
}

/// The addresses that never converge, muted or not.
pub(crate) async fn unsettled(tx: &mut Tx, workspace: WorkspaceId) -> Result<Vec<String>> {
    let found = sqlx::query_scalar!(
        "SELECT address FROM findings WHERE workspace_id = $1 AND kind = 'never-converges' AND stopped_at IS NULL",
        workspace.uuid()
    );
    Ok(found.fetch_all(tx).await?)
}
