//! Policy checks, which hold the results of a run's policies.

use furrow_model::automation::policies::{CheckStatus, Evaluation, format_results};
use furrow_model::ids::{OrganizationId, PolicyCheckId, RunId};
use furrow_model::tasks::Task;
use furrow_platform::{Error, Result, Time, Tx, tasks};
use furrow_runs::Runs;
use furrow_runs::runs::{self, Run};
use furrow_tenancy::access::{Actor, Permitted};

#[derive(Clone, Debug)]
pub struct Check {
    pub id: PolicyCheckId,
    pub status: CheckStatus,
    pub evaluations: Vec<Evaluation>,
    /// The name of the user who overrode the check, and their reason.
    pub overridden: Option<(String, String)>,
    pub created_at: Time,
}

impl Check {
    /// Formats the results as text for a terminal.
    pub fn output(&self) -> String {
        let overridden = self
            .overridden
            .iter()
            .map(|(who, why)| format!("Overridden by {who}: {}\n", why.replace(char::is_control, " ")));
        let waits = (self.status == CheckStatus::SoftFailed).then(|| {
            "\nA run that can apply now waits for an override: on its page, or with `furrow run override`.\n".to_owned()
        });
        format_results(&self.evaluations) + &String::from_iter(overridden.chain(waits))
    }
}

/// Creates the check that will follow the run tasks after a plan. A CLI looks for it before it waits for those.
pub(crate) async fn announce(tx: &mut Tx, run: RunId) -> Result<()> {
    sqlx::query!(
        "INSERT INTO policy_checks (id, run_id) SELECT $1, id FROM runs r
         WHERE id = $2 AND has_changes AND EXISTS (SELECT FROM enforced_sets WHERE workspace_id = r.workspace_id)",
        PolicyCheckId::generate().uuid(),
        run.uuid()
    )
    .execute(tx)
    .await?;
    Ok(())
}

pub async fn queue(tx: &mut Tx, organization: OrganizationId, run: RunId) -> Result<()> {
    sqlx::query!(
        "INSERT INTO policy_checks (id, run_id) VALUES ($1, $2) ON CONFLICT DO NOTHING",
        PolicyCheckId::generate().uuid(),
        run.uuid()
    )
    .execute(&mut *tx)
    .await?;
    tasks::enqueue(tx, organization, Task::CheckPolicies(run)).await
}

pub(crate) async fn cancel_if_queued(tx: &mut Tx, run: RunId) -> Result<()> {
    sqlx::query!("UPDATE policy_checks SET status = 'canceled' WHERE run_id = $1 AND status = 'queued'", run.uuid())
        .execute(tx)
        .await?;
    Ok(())
}

pub async fn load(app: &Runs, run: &Run) -> Result<Option<Check>> {
    let Some((id, _)) = run.policy_check else { return Ok(None) };
    let row = sqlx::query!(
        "SELECT status, sealed_evaluations, overridden_by, reason, created_at FROM policy_checks WHERE id = $1",
        id.uuid()
    );
    let Some(row) = row.fetch_optional(&app.db).await? else { return Ok(None) };
    let evaluations = row.sealed_evaluations.map(|sealed| app.keys.unseal_json(run.id.uuid(), &sealed)).transpose()?;
    let (evaluations, overridden) = (evaluations.unwrap_or_default(), row.overridden_by.zip(row.reason));
    Ok(Some(Check { id, status: row.status, evaluations, overridden, created_at: row.created_at }))
}

/// Hides each message that names an affected reader which the actor may not see. A policy gets them all, and may quote them.
pub(super) async fn hide_readers(app: &Runs, run: &Permitted<Run>, all: &mut [Evaluation]) -> Result<()> {
    let hidden = crate::dependencies::effects::hidden_names(app, run).await?;
    let is_separator = |c: char| !c.is_ascii_alphanumeric() && c != '-' && c != '_';
    for message in all.iter_mut().flat_map(|it| &mut it.messages) {
        if message.split(is_separator).any(|word| hidden.contains(word)) {
            *message = "This message is about a workspace that you cannot see.".into();
        }
    }
    Ok(())
}

/// Returns `None` if no policy applied to the run.
pub async fn of_run(app: &Runs, run: &Permitted<Run>) -> Result<Option<Check>> {
    let Some(mut check) = load(app, run).await? else { return Ok(None) };
    hide_readers(app, run, &mut check.evaluations).await.map(|()| Some(check))
}

pub async fn find(app: &Runs, actor: &Actor, id: PolicyCheckId) -> Result<(Permitted<Run>, Check)> {
    const NOUN: &str = "policy check";
    let run = sqlx::query_scalar!("SELECT run_id FROM policy_checks WHERE id = $1", id.uuid())
        .fetch_optional(&app.db)
        .await?;
    let run = runs::find(app, actor, run.ok_or(Error::NotFound(NOUN))?).await.map_err(Error::as_missing(NOUN))?;
    let check = of_run(app, &run).await?.ok_or(Error::NotFound(NOUN))?;
    Ok((run, check))
}

pub async fn record_override(tx: &mut Tx, run: RunId, username: &str, reason: &str) -> Result<()> {
    sqlx::query!(
        "UPDATE policy_checks SET status = 'overridden', overridden_by = $2, reason = $3 WHERE run_id = $1",
        run.uuid(),
        username,
        reason
    )
    .execute(tx)
    .await?;
    Ok(())
}
