//! Runs the engine's `test` command, and reports the result of each test.

use furrow_model::ProblemCode;
use furrow_model::run::stages::Stage;
use furrow_model::run::test_results::TestStatus;

use crate::base::error::{JobError, Result, fail};
use crate::context::{Context, Step};
use crate::prepare::commands::Command;
use crate::prepare::task::Task;

pub(crate) async fn run(context: &Context<'_>) -> Result<()> {
    let Task { job, client, log, .. } = context.task;
    context.task.stopwatch.enter(Stage::Tests);
    log.info("\nRunning the tests.");
    let filters = job.spec.options.tests.iter().flatten().map(|file| format!("-filter={}", file.trim()));
    let running = context.start(&Step::new(Command::Test, filters.chain(["-json".into()]))).await?;
    let (ended, _) = context.finish(running).await?;
    let results = &ended.output.test_results;
    client.report_test_results(results).await?;
    let failed = results.iter().filter(|it| matches!(it.status, TestStatus::Fail | TestStatus::Error)).count();
    match ended.code {
        _ if ended.interrupted => Err(JobError::Interrupted),
        _ if failed > 0 => Err(fail(
            ProblemCode::TestsFailed,
            format!("{failed} of {} tests failed", results.len()),
            context.cause(&ended),
        )),
        0 if results.is_empty() && !ended.output.has_errors() => {
            let detail = "The engine looks for .tftest.hcl files in the working directory and in its folder tests.";
            Err(fail(ProblemCode::TestsFailed, "There are no tests to run", detail))
        }
        0 if !ended.output.has_errors() => Ok(()),
        _ => Err(JobError::Failed(context.failure("test", &ended))),
    }
}
