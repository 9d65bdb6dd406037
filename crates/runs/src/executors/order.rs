//! Chooses which of a pool's queued jobs is claimed next.
//!
//! As long as some workspace with a queued job has no running one, the choice does not read the whole queue.

use std::collections::HashSet;

use furrow_model::ids::{JobId, RunId, StateVersionId, WorkspaceId};
use furrow_model::protocol::Spec;
use furrow_model::run::lifecycle::StepKind;
use furrow_platform::{Result, Tx};
use furrow_tenancy::pools::tokens::PoolCredential;
use sqlx::types::Json;
use uuid::Uuid;

use crate::jobs::{APPLY_PRIORITY, DRIFT_PRIORITY};

/// The waiting jobs of one organization that have one priority.
pub(super) struct Lane {
    organization: Uuid,
    priority: i32,
}

/// Returns the pool's lanes in the order in which to try them.
///
/// Applies come first, and drift checks, repairs and previews last. Within each of these groups and the one between them, the
/// organization with the fewest running jobs goes first, then the one whose last claim is oldest. An organization's
/// plans come before its plan-only runs.
pub(super) async fn lanes(tx: &mut Tx, credential: &PoolCredential) -> Result<Vec<Lane>> {
    if let Some(job) = credential.only {
        let own = sqlx::query_as!(
            Lane,
            r#"SELECT organization_id AS "organization: Uuid", priority FROM jobs WHERE id = $1 AND status = 'queued'"#,
            job.uuid()
        );
        return Ok(own.fetch_all(tx).await?);
    }
    // The recursion skips through the index from each lane to the next.
    let lanes = sqlx::query_as!(
        Lane,
        r#"WITH RECURSIVE lanes AS (
               (SELECT organization_id, priority FROM jobs WHERE status = 'queued' AND pool_id = $1 ORDER BY 1, 2 LIMIT 1)
               UNION ALL
               SELECT next.* FROM lanes l, LATERAL (
                   SELECT organization_id, priority FROM jobs WHERE status = 'queued' AND pool_id = $1
                   AND (organization_id, priority) > (l.organization_id, l.priority) ORDER BY 1, 2 LIMIT 1) next
           )
           SELECT organization_id AS "organization!: Uuid", priority AS "priority!" FROM lanes l
           WHERE priority < $3 OR (SELECT has_room_for($3, $1))
           ORDER BY priority > $2, priority >= $3,
                    CASE WHEN EXISTS (SELECT FROM lanes WHERE organization_id <> l.organization_id) THEN (
                        SELECT count(*) FROM jobs WHERE status = 'running' AND pool_id = $1 AND organization_id = l.organization_id) END,
                    (SELECT max(claimed_at) FROM jobs WHERE organization_id = l.organization_id) NULLS FIRST, priority"#,
        credential.pool,
        APPLY_PRIORITY,
        DRIFT_PRIORITY,
    );
    Ok(lanes.fetch_all(tx).await?)
}

/// A chosen job. Its row and its workspace's row are locked.
pub(super) struct Next {
    pub id: JobId,
    pub run_id: RunId,
    pub workspace_id: WorkspaceId,
    pub spec: Json<Spec>,
    pub save_plan: bool,
    pub kind: StepKind,
    pub state_version_id: Option<StateVersionId>,
    pub is_provisional: bool,
    /// Whether the git host must be asked again before this apply may start.
    pub awaits_host: bool,
    /// How long the job has been queued, in seconds.
    pub waited: f64,
}

/// Locks up to `wanted` jobs of the first lane that has any to lock, each of another workspace.
pub(super) async fn take(tx: &mut Tx, lanes: &[Lane], credential: &PoolCredential, wanted: usize) -> Result<Vec<Next>> {
    for lane in lanes {
        // Each claim changes which organization is next, and how much room is left for drift checks.
        let has_rivals = lanes.iter().any(|other| other.organization != lane.organization);
        let limit = if has_rivals || lane.priority >= DRIFT_PRIORITY { 1 } else { wanted };
        let (mut taken, mut workspaces) = (lane.take(tx, credential, limit).await?, HashSet::new());
        taken.retain(|next| workspaces.insert(next.workspace_id));
        if !taken.is_empty() {
            return Ok(taken);
        }
    }
    Ok(Vec::new())
}

impl Lane {
    /// Locks the oldest jobs among the workspaces with the fewest running jobs. Rows that are already locked are
    /// skipped.
    async fn take(&self, tx: &mut Tx, credential: &PoolCredential, limit: usize) -> Result<Vec<Next>> {
        // `idle` uses an index. The whole lane is sorted only if `idle` finds nothing.
        let next = sqlx::query_as!(
            Next,
            r#"WITH idle AS (
                   SELECT j.id, w.state_version_id FROM jobs j JOIN workspaces w ON w.id = j.workspace_id
                   WHERE j.status = 'queued' AND (j.pool_id, j.organization_id, j.priority) = ($1, $2, $3) AND $4::uuid IS NULL
                     AND coalesce(j.skipped_until < now(), true)
                     AND (SELECT 1 FROM jobs WHERE status = 'running' AND (pool_id, organization_id, workspace_id) = ($1, $2, j.workspace_id)
                          LIMIT 1) IS NULL
                   ORDER BY j.created_at LIMIT $5 FOR NO KEY UPDATE OF w, j SKIP LOCKED
               ), busy AS (
                   SELECT j.id, w.state_version_id FROM jobs j JOIN workspaces w ON w.id = j.workspace_id
                   WHERE j.status = 'queued' AND (j.pool_id, j.organization_id, j.priority) = ($1, $2, $3) AND coalesce(j.id = $4, true)
                     AND coalesce(j.skipped_until < now(), true) AND NOT EXISTS (SELECT FROM idle)
                   ORDER BY (SELECT count(*) FROM jobs WHERE status = 'running' AND (pool_id, organization_id, workspace_id) = ($1, $2, j.workspace_id)),
                            j.created_at LIMIT 1 FOR NO KEY UPDATE OF w, j SKIP LOCKED
               )
               SELECT j.id, j.run_id, j.workspace_id, r.spec, r.save_plan, s.kind, next.state_version_id AS "state_version_id: StateVersionId",
                      r.origin <> 'drift-repair' AND EXISTS (SELECT FROM configurations WHERE id = r.configuration_id AND provisional)
                          AS "is_provisional!",
                      CASE WHEN r.pull_request_id IS NULL OR s.kind = 'plan' THEN false ELSE EXISTS (
                          SELECT FROM apply_requirements q WHERE q.run_id = r.id
                          AND coalesce(q.reviewed_at < greatest(j.created_at, now() - interval '30 seconds'), true)) END AS "awaits_host!",
                      extract(epoch FROM now() - j.created_at)::float8 AS "waited!"
               FROM (SELECT * FROM idle UNION ALL SELECT * FROM busy) next
               JOIN jobs j ON j.id = next.id JOIN runs r ON r.id = j.run_id JOIN steps s ON s.id = j.step_id ORDER BY j.created_at"#,
            credential.pool,
            self.organization,
            self.priority,
            credential.only.map(JobId::uuid),
            limit as i64,
        );
        Ok(next.fetch_all(tx).await?)
    }
}
