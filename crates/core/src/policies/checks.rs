//! What the policies have said of a run.

use furrow_model::ids::{PolicyCheckId, RunId};
use furrow_model::policies::{CheckStatus, Evaluation, transcript};

use super::evaluation::Claimed;
use crate::access::{Actor, Permitted};
use crate::background::Chore;
use crate::runs::{self, Run};
use crate::wakeups::wake;
use crate::{App, Error, Result, Time, Tx, names};

#[derive(Clone, Debug)]
pub struct Check {
    pub id: PolicyCheckId,
    pub status: CheckStatus,
    pub evaluations: Vec<Evaluation>,
    /// By whom, and why.
    pub overridden: Option<(String, String)>,
    pub created_at: Time,
}

impl Check {
    /// For a terminal.
    pub fn output(&self) -> String {
        let overridden = self
            .overridden
            .iter()
            .map(|(who, why)| format!("Overridden by {who}: {}\n", why.replace(char::is_control, " ")));
        let waits = (self.status == CheckStatus::SoftFailed).then(|| {
            "\nA run that can apply now waits for an override: on its page, or with `furrow run override`.\n".to_owned()
        });
        transcript(&self.evaluations) + &String::from_iter(overridden.chain(waits))
    }
}

pub(crate) async fn queue(tx: &mut Tx, run: RunId) -> Result<()> {
    sqlx::query!(
        "INSERT INTO policy_checks (id, run_id, organization_id)
         SELECT $1, r.id, w.organization_id FROM runs r JOIN workspaces w ON w.id = r.workspace_id WHERE r.id = $2",
        PolicyCheckId::generate().uuid(),
        run.uuid()
    )
    .execute(&mut *tx)
    .await?;
    wake(tx, Claimed::TOPIC).await
}

pub(crate) async fn load(app: &App, run: &Run) -> Result<Option<Check>> {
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

/// `None` for a run that no policy has applied to.
pub async fn of_run(app: &App, run: &Permitted<Run>) -> Result<Option<Check>> {
    load(app, run).await
}

pub async fn find(app: &App, actor: &Actor, id: PolicyCheckId) -> Result<(Permitted<Run>, Check)> {
    const NOUN: &str = "policy check";
    let run = sqlx::query_scalar!("SELECT run_id FROM policy_checks WHERE id = $1", id.uuid())
        .fetch_optional(&app.db)
        .await?;
    let run = runs::find(app, actor, run.ok_or(Error::NotFound(NOUN))?).await.map_err(Error::as_missing(NOUN))?;
    let check = load(app, &run).await?.ok_or(Error::NotFound(NOUN))?;
    Ok((run, check))
}

/// Returns the reason as it is kept.
pub(crate) async fn note_override<'a>(tx: &mut Tx, run: &Permitted<Run>, reason: &'a str) -> Result<&'a str> {
    let reason = names::prose("comment", reason)?;
    if reason.is_empty() {
        return Err(Error::invalid("comment", "An override needs a reason. Give it as the comment."));
    }
    sqlx::query!(
        "UPDATE policy_checks SET status = 'overridden', overridden_by = $2, reason = $3 WHERE run_id = $1",
        run.id.uuid(),
        run.actor().username,
        reason
    )
    .execute(tx)
    .await?;
    Ok(reason)
}
