//! What people said when they decided on a run.

use furrow_model::ids::CommentId;

use super::Run;
use crate::access::Permitted;
use crate::{App, Result, Time, Tx, names};

pub struct Comment {
    pub id: CommentId,
    pub author: Option<String>,
    pub body: String,
    pub created_at: Time,
}

pub(super) async fn add(tx: &mut Tx, run: &Permitted<Run>, body: &str) -> Result<()> {
    let body = names::prose("comment", body)?;
    if !body.is_empty() {
        sqlx::query!(
            "INSERT INTO comments (id, run_id, user_id, body) VALUES ($1, $2, $3, $4)",
            CommentId::generate().uuid(),
            run.id.uuid(),
            run.actor().id.uuid(),
            body,
        )
        .execute(tx)
        .await?;
    }
    Ok(())
}

/// Oldest first.
pub async fn list(app: &App, run: &Permitted<Run>) -> Result<Vec<Comment>> {
    let comments = sqlx::query_as!(
        Comment,
        r#"SELECT c.id, u.username AS "author?", c.body, c.created_at
           FROM comments c LEFT JOIN users u ON u.id = c.user_id WHERE c.run_id = $1 ORDER BY c.created_at"#,
        run.id.uuid()
    );
    Ok(comments.fetch_all(&app.db).await?)
}
