//! Comments on runs.

use furrow_model::ids::{CommentId, RunId, UserId};
use furrow_platform::{Error, Result, Time, Tx, names};
use furrow_tenancy::access::{Action, Actor, Permitted};

use super::Run;
use crate::Runs;

pub struct Comment {
    pub id: CommentId,
    pub run_id: RunId,
    pub author: Option<String>,
    pub author_id: Option<UserId>,
    pub body: String,
    pub created_at: Time,
}

/// Stores the actor's comment. Returns `None` and stores nothing if the text is empty.
pub(super) async fn add(tx: &mut Tx, run: &Permitted<Run>, body: &str) -> Result<Option<CommentId>> {
    let (id, body) = (CommentId::generate(), names::prose("comment", body)?);
    if body.is_empty() {
        return Ok(None);
    }
    sqlx::query!(
        "INSERT INTO comments (id, run_id, user_id, body) VALUES ($1, $2, $3, $4)",
        id.uuid(),
        run.id.uuid(),
        run.actor().id.uuid(),
        body
    )
    .execute(&mut *tx)
    .await?;
    run.audit("run.comment").on(run.id, "").with(serde_json::json!({"comment": id})).record(tx).await?;
    furrow_platform::wakeups::wake(tx, run.id.uuid()).await?;
    Ok(Some(id))
}

pub async fn create(app: &Runs, run: &Permitted<Run>, body: &str) -> Result<Comment> {
    run.require(Action::Comment)?;
    let mut tx = app.db.begin().await?;
    let id = add(&mut tx, run, body).await?;
    tx.commit().await?;
    find(app, run.actor(), id.ok_or_else(|| Error::invalid("body", "The comment is empty."))?).await
}

pub async fn find(app: &Runs, actor: &Actor, id: CommentId) -> Result<Comment> {
    let run =
        sqlx::query_scalar!("SELECT run_id FROM comments WHERE id = $1", id.uuid()).fetch_optional(&app.db).await?;
    let run =
        super::find(app, actor, run.ok_or(Error::NotFound("comment"))?).await.map_err(Error::as_missing("comment"))?;
    list(app, &run).await?.into_iter().find(|comment| comment.id == id).ok_or(Error::NotFound("comment"))
}

/// Lists the run's comments, oldest first.
pub async fn list(app: &Runs, run: &Permitted<Run>) -> Result<Vec<Comment>> {
    let comments = sqlx::query_as!(
        Comment,
        r#"SELECT c.id, c.run_id, u.id AS "author_id?", coalesce(u.username, c.deleted_author) AS author, c.body, c.created_at
           FROM comments c LEFT JOIN users u ON u.id = c.user_id WHERE c.run_id = $1 ORDER BY c.created_at"#,
        run.id.uuid()
    );
    Ok(comments.fetch_all(&app.db).await?)
}

/// Adds a comment from the server, unless the run already has one with this text.
pub async fn remark(tx: &mut Tx, run: RunId, body: &str) -> Result<()> {
    sqlx::query!(
        "INSERT INTO comments (id, run_id, body) SELECT $1, $2, $3 WHERE NOT EXISTS (SELECT FROM comments WHERE run_id = $2 AND body = $3)",
        CommentId::generate().uuid(),
        run.uuid(),
        body
    )
    .execute(tx)
    .await?;
    Ok(())
}
