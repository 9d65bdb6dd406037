//! Who may start a run of the code's tests, and its results.

use furrow_model::run::test_results::{MAX_TEST_RESULTS, TestResult};
use furrow_platform::{Error, Result};
use furrow_tenancy::access::{Action, Permitted};
use furrow_tenancy::workspaces::Workspace;
use sqlx::types::Json;

use super::Run;
use crate::Runs;
use crate::jobs::JobAccess;

/// Whether the actor may run tests. They create real resources, so the right to plan is not enough by default.
pub fn may_start(workspace: &Permitted<Workspace>) -> bool {
    workspace.allows(if workspace.settings.planners_may_test { Action::Plan } else { Action::Apply })
}

pub async fn store_results(app: &Runs, job: JobAccess, mut results: Vec<TestResult>) -> Result<()> {
    job.require_running()?;
    if results.len() > MAX_TEST_RESULTS {
        return Err(Error::TooLarge(format!("A run reports at most {MAX_TEST_RESULTS} tests.")));
    }
    // Postgres cannot store a NUL character.
    results.iter_mut().flat_map(|it| [&mut it.file, &mut it.name]).for_each(|text| text.retain(|c| c != '\0'));
    sqlx::query!("UPDATE runs SET test_results = $2 WHERE id = $1", job.run_id.uuid(), Json(results) as _)
        .execute(&app.db)
        .await?;
    Ok(())
}

/// The result of each test, in the order in which they ran. It is empty until the tests have ended.
pub async fn results(app: &Runs, run: &Permitted<Run>) -> Result<Vec<TestResult>> {
    if !run.spec.runs_tests {
        return Ok(Vec::new());
    }
    let results = sqlx::query_scalar!(
        r#"SELECT test_results AS "it: Json<Vec<TestResult>>" FROM runs WHERE id = $1"#,
        run.id.uuid()
    );
    Ok(results.fetch_one(&app.db).await?.unwrap_or_default().0)
}
