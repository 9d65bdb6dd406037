//! Which of a pool's jobs goes next. While a workspace with a queued job is idle, a long queue is not read whole.

use furrow_model::ids::{JobId, RunId, StateVersionId, WorkspaceId};
use furrow_model::lifecycle::StepKind;
use furrow_model::protocol::Spec;
use sqlx::types::Json;
use uuid::Uuid;

use super::{APPLY_PRIORITY, LAST_PRIORITY};
use crate::pools::tokens::Member;
use crate::{Result, Tx};

/// The waiting jobs of one organization that have one priority.
pub(super) struct Lane {
    organization: Uuid,
    priority: i32,
}

/// Applies first and drift last. Between them, the organization with the fewest running jobs, or the longest since its
/// last. Within it, plans before plan-only runs.
pub(super) async fn lanes(tx: &mut Tx, member: &Member) -> Result<Vec<Lane>> {
    if let Some(job) = member.only {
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
        member.pool,
        APPLY_PRIORITY,
        LAST_PRIORITY,
    );
    Ok(lanes.fetch_all(tx).await?)
}

/// A job whose row is locked, as is that of its workspace.
pub(super) struct Next {
    pub id: JobId,
    pub run_id: RunId,
    pub workspace_id: WorkspaceId,
    pub spec: Json<Spec>,
    pub save_plan: bool,
    pub kind: StepKind,
    pub state_version_id: Option<StateVersionId>,
    pub state_moved: bool,
    pub is_restored: bool,
    pub is_provisional: bool,
    /// In seconds.
    pub waited: f64,
}

impl Lane {
    /// The oldest job of the workspaces with the fewest running jobs, of those that no other transaction has.
    pub(super) async fn take(&self, tx: &mut Tx, member: &Member) -> Result<Option<Next>> {
        // `idle` is served by an index. Only if it finds nothing is the whole lane sorted.
        let next = sqlx::query_as!(
            Next,
            r#"WITH idle AS (
                   SELECT j.id, w.state_version_id FROM jobs j JOIN workspaces w ON w.id = j.workspace_id
                   WHERE j.status = 'queued' AND (j.pool_id, j.organization_id, j.priority) = ($1, $2, $3) AND $4::uuid IS NULL
                     AND (SELECT 1 FROM jobs WHERE status = 'running' AND (pool_id, organization_id, workspace_id) = ($1, $2, j.workspace_id)
                          LIMIT 1) IS NULL
                   ORDER BY j.created_at LIMIT 1 FOR NO KEY UPDATE OF w, j SKIP LOCKED
               ), busy AS (
                   SELECT j.id, w.state_version_id FROM jobs j JOIN workspaces w ON w.id = j.workspace_id
                   WHERE j.status = 'queued' AND (j.pool_id, j.organization_id, j.priority) = ($1, $2, $3) AND coalesce(j.id = $4, true)
                   ORDER BY (SELECT count(*) FROM jobs WHERE status = 'running' AND (pool_id, organization_id, workspace_id) = ($1, $2, j.workspace_id)),
                            j.created_at LIMIT 1 FOR NO KEY UPDATE OF w, j SKIP LOCKED
               )
               SELECT j.id, j.run_id, j.workspace_id, r.spec, r.save_plan, s.kind, next.state_version_id AS "state_version_id: StateVersionId",
                      next.state_version_id IS DISTINCT FROM r.state_version_id AS "state_moved!",
                      coalesce(r.created_at < (SELECT restored_at FROM installation), false) AS "is_restored!",
                      r.origin <> 'drift-repair' AND EXISTS (SELECT FROM configurations WHERE id = r.configuration_id AND provisional)
                          AS "is_provisional!",
                      extract(epoch FROM now() - j.created_at)::float8 AS "waited!"
               FROM (SELECT * FROM idle UNION ALL SELECT * FROM busy LIMIT 1) next
               JOIN jobs j ON j.id = next.id JOIN runs r ON r.id = j.run_id JOIN steps s ON s.id = j.step_id"#,
            member.pool,
            self.organization,
            self.priority,
            member.only.map(JobId::uuid),
        );
        Ok(next.fetch_optional(tx).await?)
    }
}
