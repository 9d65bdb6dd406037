//! Approving a pull request's plan, so that its merge needs no second approval.
//!
//! Invariant: an approval is carried over only to a plan with the same fingerprint, once, after the very commit that was
//! planned has been merged, and with the rights that its giver has by then.

use std::collections::{BTreeMap, BTreeSet};

use furrow_model::ids::RunId;
use furrow_model::lifecycle::RunStatus;
use furrow_model::pushes::Interruption;

use super::differences;
use crate::access::{Action, Actor, Permitted};
use crate::runs::{self, Decision, Run, approvals};
use crate::vcs::change_sets;
use crate::vcs::deliveries::{self, Subject};
use crate::vcs::repositories::Remote;
use crate::{App, Error, Result};

fn require_open_to(run: &Permitted<Run>) -> Result<()> {
    run.actor().require_person()?;
    if !run.allows(Action::Apply) {
        if run.approvals.team.is_some() { approvals::require_approver(run)? } else { run.require(Action::Apply)? }
    }
    let is_planned = matches!(run.status, RunStatus::PlannedAndFinished | RunStatus::PlannedAndSaved);
    match run.pull_request {
        _ if !run.applies_after_merge => {
            Err(Error::Conflict("The workspace does not apply after the merge. Turn that on in its settings.".into()))
        }
        Some(_) if is_planned && run.has_changes => Ok(()),
        _ => Err(Error::Conflict(
            "Only a pull request's finished plan with changes can be approved for its merge.".into(),
        )),
    }
}

pub fn is_offered(run: &Permitted<Run>) -> bool {
    require_open_to(run).is_ok() && !run.merge_approvers.contains(&run.actor().username)
}

pub(in crate::vcs) async fn give(app: &App, run: &Permitted<Run>) -> Result<()> {
    require_open_to(run)?;
    let mut tx = app.db.begin().await?;
    let is_head = sqlx::query!(
        "SELECT r.id FROM runs r JOIN pull_requests p ON p.id = r.pull_request_id WHERE r.id = $1 AND p.is_open AND p.head = r.commit_id",
        run.id.uuid()
    );
    is_head
        .fetch_optional(&mut *tx)
        .await?
        .ok_or_else(|| Error::Conflict("The pull request has been closed, or has a newer commit.".into()))?;
    sqlx::query!(
        "INSERT INTO merge_approvals (run_id, user_id) VALUES ($1, $2) ON CONFLICT DO NOTHING",
        run.id.uuid(),
        run.actor().id.uuid()
    )
    .execute(&mut *tx)
    .await?;
    if let Some(set) = run.change_set {
        change_sets::report(&mut tx, set, false).await?;
    }
    crate::wakeups::wake(&mut tx, run.id.uuid()).await?;
    run.did("run.approve-for-merge").on(run.id, "").commit(tx).await
}

/// Each giver decides as they would by hand. Whoever no longer may is left out.
async fn repeat_approvals(app: &App, approved: RunId, run: RunId, number: i64) -> Result<()> {
    // So that the pull request's author counts as no approver here either.
    sqlx::query!(
        "UPDATE runs SET author_id = (SELECT author_id FROM runs WHERE id = $2) WHERE id = $1",
        run.uuid(),
        approved.uuid()
    )
    .execute(&app.db)
    .await?;
    let users = sqlx::query_scalar!(
        "SELECT user_id FROM merge_approvals WHERE run_id = $1 ORDER BY created_at",
        approved.uuid()
    );
    for user in users.fetch_all(&app.db).await? {
        let decide = async {
            let actor = Actor::of_user(&mut *app.db.acquire().await?, user).await?;
            let run = runs::find(app, &actor, run).await?;
            let Some(decision) = [Decision::Confirm, Decision::Approve].into_iter().find(|&it| run.offers(it)) else {
                return Ok(());
            };
            runs::decide(app, &run, decision, &format!("Approved on pull request #{number}, whose plan is identical."))
                .await
        };
        if let Err(error) = decide.await
            && error.status() >= 500
        {
            return Err(error);
        }
    }
    Ok(())
}

pub(in crate::vcs) async fn carry(app: &App, remote: &Remote) -> Result<()> {
    // An approval is spent once a run that was held against it has ended, unless a newer commit ended that.
    let pairs = || {
        sqlx::query!(
            r#"SELECT r.id, r.sealed_fingerprint AS "fingerprint!", a.id AS approved, a.sealed_fingerprint AS "approved_fingerprint!", p.number, p.is_open
               FROM runs r JOIN workspaces w ON w.id = r.workspace_id
               JOIN pull_requests p ON p.repository_id = r.repository_id AND (p.is_open OR p.is_merged AND p.updated_at > now() - interval '7 days')
               JOIN runs a ON a.pull_request_id = p.id AND a.workspace_id = w.id AND a.commit_id = p.head
               WHERE r.repository_id = $1 AND r.status = 'planned' AND r.origin = 'vcs' AND r.compared_with IS NULL
               AND w.triggers @> '{"apply-after-merge": true}' AND r.sealed_fingerprint IS NOT NULL AND a.sealed_fingerprint IS NOT NULL
               AND (a.status IN ('planned_and_finished', 'planned_and_saved') OR a.status = 'discarded' AND a.problem IS NOT NULL)
               AND a.position < r.position AND EXISTS (SELECT FROM merge_approvals WHERE run_id = a.id)
               AND NOT EXISTS (SELECT FROM runs WHERE compared_with = a.id AND problem ->> 'code' IS DISTINCT FROM 'superseded')
               ORDER BY a.position DESC"#,
            remote.repository.id.uuid()
        )
    };
    // The news of the merge may come after that of its push.
    for number in
        BTreeSet::from_iter(pairs().fetch_all(&app.db).await?.iter().filter(|it| it.is_open).map(|it| it.number))
    {
        deliveries::look(app, remote, Subject::Pull(number)).await?;
    }
    let (mut best, mut merged) = (BTreeMap::new(), Vec::new());
    for it in pairs().fetch_all(&app.db).await?.into_iter().filter(|it| !it.is_open) {
        let open = |run: RunId, sealed| app.keys.unseal(run.uuid(), sealed);
        let is_same = open(it.id, &it.fingerprint)? == open(it.approved, &it.approved_fingerprint)?;
        merged.push((it.id, it.approved));
        if is_same || !best.contains_key(&it.id) {
            best.insert(it.id, (it.approved, it.number, is_same));
        }
    }
    for (run, (approved, number, is_same)) in best {
        let found = if is_same { Vec::new() } else { differences::between(app, approved, run).await? };
        // An approval from before the merge does not answer what has become of the commit's earlier run since.
        let holds = Vec::from_iter(Interruption::ALL.iter().filter_map(|it| it.hold()).map(str::to_owned));
        let held = sqlx::query!("SELECT id FROM runs WHERE id = $1 AND held_back = ANY($2)", run.uuid(), &holds);
        if is_same
            && held.fetch_optional(&app.db).await?.is_none()
            && !runs::auto_apply::hold_back_after_merge(&mut *app.db.acquire().await?, run).await?
        {
            repeat_approvals(app, approved, run, number).await?;
        }
        let mut tx = app.db.begin().await?;
        sqlx::query!(
            "UPDATE runs SET compared_with = $2, sealed_differences = $3 WHERE id = $1",
            run.uuid(),
            approved.uuid(),
            app.keys.seal_json(run.uuid(), &found)
        )
        .execute(&mut *tx)
        .await?;
        // This run has the other merges too, so their approvals must not wait for some later plan that looks alike.
        let others = Vec::from_iter(merged.iter().filter(|it| it.0 == run && it.1 != approved).map(|it| it.1.uuid()));
        sqlx::query!("DELETE FROM merge_approvals WHERE run_id = ANY($1)", &others).execute(&mut *tx).await?;
        crate::wakeups::wake(&mut tx, run.uuid()).await?;
        tx.commit().await?;
    }
    Ok(())
}
