//! The reports and the cost estimate that a workflow's scripts attach to a run. Anyone who may read the run's log may read them.

use furrow_model::protocol::{MAX_REPORT_BYTES, Report};
use furrow_model::run::lifecycle::StepKind;
use furrow_platform::wakeups::wake;
use furrow_platform::{Error, Result};
use furrow_tenancy::access::Permitted;

use crate::Runs;
use crate::jobs::JobAccess;
use crate::runs::Run;

pub async fn attach(app: &Runs, job: JobAccess, mut report: Report) -> Result<()> {
    job.require_running()?;
    // The limit is doubled, because masking secrets can make a report longer.
    if report.markdown.len() + report.title.len() > 2 * MAX_REPORT_BYTES {
        return Err(Error::TooLarge("The report is larger than the limit of 512 kB.".into()));
    }
    let mut tx = app.db.begin().await?;
    // An estimate from the apply would replace the one on which people and policies have decided.
    if let Some(cost) = report.cost.take().filter(|_| job.kind == StepKind::Plan) {
        sqlx::query!(
            r#"UPDATE runs r SET cost_estimate = $2 FROM workspaces w JOIN organizations o ON o.id = w.organization_id
               WHERE r.id = $1 AND w.id = r.workspace_id AND NOT o.settings @> '{"cost-estimation-enabled": false}'"#,
            job.run_id.uuid(),
            serde_json::json!(cost.checked().map_err(|why| Error::invalid("cost", why))?),
        )
        .execute(&mut *tx)
        .await?;
    }
    if report.markdown.is_empty() {
        return Ok(tx.commit().await?);
    }
    sqlx::query!(
        "INSERT INTO run_reports (run_id, position, sealed_report) VALUES ($1, $2, $3)
         ON CONFLICT (run_id, position) DO UPDATE SET sealed_report = $3",
        job.run_id.uuid(),
        i32::from(report.position),
        app.keys.seal_json(job.run_id.uuid(), &report),
    )
    .execute(&mut *tx)
    .await?;
    wake(&mut tx, job.run_id.uuid()).await?;
    Ok(tx.commit().await?)
}

/// Lists the run's reports in the order of the workflow's steps.
pub async fn list(app: &Runs, run: &Permitted<Run>) -> Result<Vec<Report>> {
    if run.spec.workflow.is_none() {
        return Ok(Vec::new());
    }
    let sealed =
        sqlx::query_scalar!("SELECT sealed_report FROM run_reports WHERE run_id = $1 ORDER BY position", run.id.uuid());
    sealed.fetch_all(&app.db).await?.iter().map(|sealed| app.keys.unseal_json(run.id.uuid(), sealed)).collect()
}
