//! The newest commit that each workspace has handled, and the changes up to that commit that still need a run.

use furrow_model::ids::{RepositoryId, WorkspaceId};
use furrow_model::vcs::pushes::{Backlog, Progress};
use furrow_platform::{Result, Tx};
use sqlx::types::Json;

/// An empty backlog is stored as `NULL`.
pub fn stored(backlog: &Backlog) -> Option<Json<&Backlog>> {
    (*backlog != Backlog::default()).then_some(Json(backlog))
}

pub async fn load(tx: &mut Tx, workspace: WorkspaceId) -> Result<Option<Progress>> {
    let row = sqlx::query!(
        r#"SELECT commit_id, backlog AS "backlog: Json<Backlog>" FROM handled_commits WHERE workspace_id = $1 FOR UPDATE"#,
        workspace.uuid()
    );
    let row = row.fetch_optional(tx).await?;
    Ok(row.map(|row| Progress { commit: row.commit_id, backlog: row.backlog.unwrap_or_default().0 }))
}

pub async fn save(
    tx: &mut Tx,
    workspace: WorkspaceId,
    progress: &Progress,
    tag: Option<&str>,
    lacks_folder: bool,
) -> Result<()> {
    sqlx::query!(
        "INSERT INTO handled_commits (workspace_id, commit_id, tag, lacks_folder, backlog) VALUES ($1, $2, $3, $4, $5)
         ON CONFLICT (workspace_id) DO UPDATE SET commit_id = $2, tag = $3, lacks_folder = $4, backlog = $5,
             is_from_elsewhere = false",
        workspace.uuid(),
        progress.commit,
        tag,
        lacks_folder,
        stored(&progress.backlog) as _,
    )
    .execute(tx)
    .await?;
    Ok(())
}

pub async fn set_backlog(tx: &mut Tx, workspace: WorkspaceId, backlog: &Backlog) -> Result<()> {
    sqlx::query!(
        "UPDATE handled_commits SET backlog = $2 WHERE workspace_id = $1",
        workspace.uuid(),
        stored(backlog) as _
    )
    .execute(tx)
    .await?;
    Ok(())
}

/// A commit that needs no run in a workspace.
#[derive(serde::Serialize)]
pub struct SkippedCommit {
    /// The workspace's id.
    pub id: uuid::Uuid,
    /// The workspace's branch when the decision was made.
    pub reference: String,
    /// The workspace's handled commit when the decision was made.
    pub before: Option<String>,
    pub commit_id: String,
    pub tag: Option<String>,
    pub lacks_folder: bool,
}

/// Marks the commit as handled for each workspace, unless its branch or its handled commit has changed since the
/// decision. This is one statement, because a push to a large repository skips most of its workspaces.
pub async fn save_skipped(tx: &mut Tx, repository: RepositoryId, skipped: &[SkippedCommit]) -> Result<()> {
    sqlx::query!(
        "WITH skipped AS (
            SELECT it.* FROM jsonb_to_recordset($2)
                it(id uuid, reference text, before text, commit_id text, tag text, lacks_folder boolean)
            JOIN workspaces w USING (id, reference) WHERE w.repository_id = $1
         ), advanced AS (
            UPDATE handled_commits h
            SET commit_id = it.commit_id, tag = it.tag, lacks_folder = it.lacks_folder, is_from_elsewhere = false
            FROM skipped it WHERE h.workspace_id = it.id AND h.commit_id = it.before
         )
         INSERT INTO handled_commits (workspace_id, commit_id, tag, lacks_folder)
         SELECT id, commit_id, tag, lacks_folder FROM skipped WHERE before IS NULL ON CONFLICT DO NOTHING",
        repository.uuid(),
        Json(skipped) as _,
    )
    .execute(tx)
    .await?;
    Ok(())
}
