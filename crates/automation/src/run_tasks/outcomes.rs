//! The outcomes of a run task: its single findings, each with a text in Markdown.

use furrow_model::ids::{TaskOutcomeId, TaskResultId};
use furrow_model::run::tasks::OutcomeTags;
use furrow_platform::{Error, Page, Paged, Result, Tx};
use furrow_runs::Runs;
use furrow_tenancy::access::{Actor, Permitted};

use super::stages::{self, TaskResult};

const MAX_OUTCOMES: i64 = 2000;
/// The limit for all bodies of one result together.
const MAX_BYTES: i64 = 20 << 20;
const MAX_TEXT_CHARS: usize = 2000;
const MAX_LABELS: usize = 100;

pub struct NewOutcome {
    pub key: String,
    pub description: String,
    pub body: String,
    pub url: String,
    pub tags: OutcomeTags,
}

pub struct Outcome {
    pub id: TaskOutcomeId,
    pub result_id: TaskResultId,
    pub key: String,
    pub description: String,
    pub body: String,
    pub url: String,
    pub tags: OutcomeTags,
}

/// Cuts a task's text, and takes out what a terminal would act on. Refusing it would lose the verdict that it came with.
pub(super) fn as_text(text: &str) -> String {
    text.chars().filter(|c| !c.is_control() || *c == '\n').take(MAX_TEXT_CHARS).collect()
}

/// Drops an address that is not one of the web, since it becomes a link.
pub(super) fn as_link(typed: &str) -> String {
    let url = url::Url::parse(typed.trim())
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https") && typed.len() <= 4096);
    url.map(|_| typed.trim().replace(char::is_control, "")).unwrap_or_default()
}

/// Adds the outcomes, each in place of an earlier one with the same key.
pub(super) async fn store(app: &Runs, tx: &mut Tx, result: TaskResultId, outcomes: Vec<NewOutcome>) -> Result<()> {
    let too_many = || Error::invalid("", format!("A result has at most {MAX_OUTCOMES} outcomes, with 20 MB in all."));
    if outcomes.len() as i64 > MAX_OUTCOMES {
        return Err(too_many());
    }
    let mut keys = std::collections::HashSet::new();
    for mut outcome in outcomes {
        if outcome.tags.len() + outcome.tags.values().map(Vec::len).sum::<usize>() > MAX_LABELS {
            return Err(Error::invalid("", format!("An outcome has at most {MAX_LABELS} tags.")));
        }
        outcome.tags.values_mut().flatten().for_each(|tag| tag.label = as_text(&tag.label));
        let tags = OutcomeTags::from_iter(outcome.tags.into_iter().map(|(name, labels)| (as_text(&name), labels)));
        // Scanners give the same key to each finding of one rule, so only an earlier report's outcomes are replaced.
        let (id, key) = (TaskOutcomeId::generate(), as_text(&outcome.key));
        sqlx::query!(
            "WITH replaced AS (DELETE FROM task_outcomes WHERE result_id = $2 AND key = $3 AND $8)
             INSERT INTO task_outcomes (id, result_id, key, description, url, tags, sealed_body) VALUES ($1, $2, $3, $4, $5, $6, $7)",
            id.uuid(),
            result.uuid(),
            key,
            as_text(&outcome.description),
            as_link(&outcome.url),
            serde_json::json!(tags),
            app.keys.seal_json(id.uuid(), &outcome.body),
            keys.insert(key.clone()),
        )
        .execute(&mut *tx)
        .await?;
    }
    let fits = sqlx::query_scalar!(
        r#"SELECT count(*) <= $2 AND coalesce(sum(length(sealed_body)), 0) <= $3 AS "fits!" FROM task_outcomes WHERE result_id = $1"#,
        result.uuid(),
        MAX_OUTCOMES,
        MAX_BYTES
    );
    if fits.fetch_one(tx).await? { Ok(()) } else { Err(too_many()) }
}

/// `id` is that of a result or of one outcome.
async fn load(app: &Runs, id: uuid::Uuid, page: Page) -> Result<Paged<Outcome>> {
    let rows = sqlx::query!(
        r#"SELECT *, count(*) OVER () AS "total!" FROM task_outcomes WHERE id = $1 OR result_id = $1 ORDER BY id LIMIT $2 OFFSET $3"#,
        id,
        page.size,
        page.offset()
    );
    let rows = rows.fetch_all(&app.db).await?;
    let total = rows.first().map_or(0, |row| row.total);
    let items = rows.into_iter().map(|row| {
        Ok(Outcome {
            body: app.keys.unseal_json(row.id.uuid(), &row.sealed_body)?,
            id: row.id,
            result_id: row.result_id,
            key: row.key,
            description: row.description,
            url: row.url,
            tags: row.tags.0,
        })
    });
    Ok(Paged { items: items.collect::<Result<_>>()?, page, total })
}

pub async fn list(app: &Runs, result: &Permitted<TaskResult>, page: Page) -> Result<Paged<Outcome>> {
    load(app, result.id.uuid(), page).await
}

pub async fn find(app: &Runs, actor: &Actor, id: TaskOutcomeId) -> Result<Outcome> {
    const NOUN: &str = "outcome";
    let found = load(app, id.uuid(), Page::new(None, Some(1))).await?.items.pop().filter(|it| it.id == id);
    let found = found.ok_or(Error::NotFound(NOUN))?;
    stages::find_result(app, actor, found.result_id).await.map_err(Error::as_missing(NOUN)).map(|_| found)
}
