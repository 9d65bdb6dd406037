//! Raises findings and clears them.

use furrow_model::automation::findings::{Evidence, Place};
use furrow_model::ids::{FindingId, RunId, WorkspaceId};
use furrow_platform::audit::AuditEntry;
use furrow_platform::scope::Scope;
use furrow_platform::wakeups::wake;
use furrow_platform::{Result, Tx};
use furrow_runs::Runs;

use crate::notifications::events;

const KEPT_RUNS: i32 = 20;

/// Evidence for a finding about one resource.
pub(super) struct Detection {
    pub place: Place,
    pub evidence: Evidence,
    /// A run in the workspace of `place`.
    pub run: RunId,
    /// Identifies the event behind the evidence. It stays the same until something new happens, so detecting the same
    /// event again does not undo an acknowledgement.
    pub occurrence: String,
}

/// Creates or updates a finding for each detection. One that has just opened, or has begun or ceased to pause, is
/// audited and causes a notice.
pub(super) async fn raise(app: &Runs, tx: &mut Tx, detections: Vec<Detection>) -> Result<()> {
    let mut news = Vec::<(WorkspaceId, Vec<String>)>::new();
    for Detection { place, evidence, run, occurrence } in detections {
        let (workspace, kind) = (place.workspace, evidence.kind());
        let row = sqlx::query!(
            r#"WITH before AS (SELECT is_open, is_pausing FROM findings WHERE workspace_id = $2 AND address = $3 AND kind = $4)
               INSERT INTO findings AS f (id, workspace_id, address, kind, sealed_evidence, rival_id, rival_address, occurrence, runs, muted_by)
               VALUES ($1, $2, $3, $4, $5, $6, $7, $8, ARRAY[$9::uuid], (SELECT max(muted_by) FROM findings WHERE workspace_id = $2 AND address = $3))
               ON CONFLICT (workspace_id, address, kind) DO UPDATE
               SET sealed_evidence = $5, rival_id = $6, rival_address = $7, occurrence = $8, seen_at = now(), stopped_at = NULL,
                   is_quiet = false, occurrences = f.occurrences + (f.occurrence <> $8)::int,
                   runs = ($9 || array_remove(f.runs, $9))[:$10], acknowledged_by = CASE WHEN f.occurrence = $8 THEN f.acknowledged_by END
               RETURNING id, NOT EXISTS (SELECT FROM before WHERE is_open = f.is_open AND is_pausing = f.is_pausing) AND f.is_open AS "is_news!""#,
            FindingId::generate().uuid(),
            workspace.uuid(),
            place.address,
            kind.as_str(),
            app.keys.seal_json(workspace.uuid(), &evidence),
            evidence.rival().map(|rival| rival.workspace.uuid()),
            evidence.rival().map(|rival| &rival.address),
            occurrence,
            run.uuid(),
            KEPT_RUNS,
        );
        let row = row.fetch_one(&mut *tx).await?;
        if row.is_news {
            let entry =
                AuditEntry::by_server("finding.raise").within(Scope { workspace: Some(workspace), ..Scope::default() });
            entry.on(row.id, &place.address).with(serde_json::json!({"kind": kind, "run": run})).record(tx).await?;
            let line = format!("{} ({kind}): {}.", place.address, evidence.headline());
            match news.iter_mut().find(|it| it.0 == workspace) {
                Some((_, lines)) => lines.push(line),
                None => news.push((workspace, vec![line])),
            }
        }
    }
    for (workspace, lines) in news {
        events::findings_raised(app, tx, workspace, lines).await?;
        wake(tx, workspace.uuid()).await?;
    }
    Ok(())
}

/// Clears the findings of all resources except `changing`, which are all that a full plan with a refresh would change.
pub(super) async fn clear_all_but(tx: &mut Tx, workspace: WorkspaceId, changing: &[String]) -> Result<()> {
    let watched = sqlx::query!(
        "UPDATE findings SET is_quiet = address <> ALL($2) WHERE workspace_id = $1 AND stopped_at IS NULL",
        workspace.uuid(),
        changing
    );
    if watched.execute(&mut *tx).await?.rows_affected() == 0 {
        return Ok(());
    }
    // A finding with a rival stops only when the rival is quiet too. Each of the two is quiet right after its own
    // apply, but that apply is what makes the other drift.
    sqlx::query!(
        "UPDATE findings f SET stopped_at = now()
         WHERE (workspace_id = $1 OR rival_id = $1) AND stopped_at IS NULL AND is_quiet AND NOT EXISTS (
             SELECT FROM findings r JOIN workspaces w ON w.id = r.workspace_id AND w.deleted_at IS NULL
             WHERE (r.workspace_id, r.address, r.kind) = (f.rival_id, f.rival_address, f.kind) AND NOT r.is_quiet)",
        workspace.uuid()
    )
    .execute(&mut *tx)
    .await?;
    wake(tx, workspace.uuid()).await
}

/// Stops the findings of the resources that an apply removed (`gone`). Findings whose rival it changed (`changed`) are
/// no longer quiet.
pub(super) async fn update_after_apply(
    tx: &mut Tx,
    workspace: WorkspaceId,
    gone: &[String],
    changed: &[String],
) -> Result<()> {
    sqlx::query!(
        "WITH ended AS (
             UPDATE findings SET stopped_at = now(), is_quiet = true WHERE workspace_id = $1 AND address = ANY($2) AND stopped_at IS NULL RETURNING id
         ) UPDATE findings SET is_quiet = false
           WHERE rival_id = $1 AND rival_address = ANY($3) AND stopped_at IS NULL AND id NOT IN (SELECT id FROM ended)",
        workspace.uuid(),
        gone,
        changed
    )
    .execute(tx)
    .await?;
    Ok(())
}

/// Stops the `never-converges` findings of resources that an apply repaired, and that the plan right after it found
/// unchanged.
pub(super) async fn clear_converged(tx: &mut Tx, workspace: WorkspaceId, addresses: &[String]) -> Result<()> {
    sqlx::query!(
        "UPDATE findings SET stopped_at = now(), is_quiet = true
         WHERE workspace_id = $1 AND address = ANY($2) AND kind = 'never-converges' AND stopped_at IS NULL",
        workspace.uuid(),
        addresses
    )
    .execute(tx)
    .await?;
    Ok(())
}

/// Stops the `never-converges` finding of each resource that has a rival, because the rival explains why the resource
/// keeps changing.
pub(super) async fn prefer_contention(tx: &mut Tx, workspace: WorkspaceId) -> Result<()> {
    sqlx::query!(
        "UPDATE findings f SET stopped_at = now() FROM findings c
         WHERE (c.workspace_id = $1 OR c.rival_id = $1) AND c.rival_id IS NOT NULL AND c.stopped_at IS NULL
           AND (f.workspace_id, f.address, f.kind) = (c.workspace_id, c.address, 'never-converges') AND f.stopped_at IS NULL",
        workspace.uuid()
    )
    .execute(tx)
    .await?;
    Ok(())
}
