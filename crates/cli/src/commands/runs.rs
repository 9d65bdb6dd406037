use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use furrow_client::Resource;
use furrow_model::ids::RunId;
use furrow_model::run::lifecycle::RunStatus;
use furrow_model::run::stages::StageTimes;
use furrow_model::run::tasks::Status;
use serde_json::{Value, json};

use super::{Session, WorkspaceName, dependencies, print, tasks};

const FAILED: u8 = 3;
const HAS_CHANGES: u8 = 4;
const CHECK_INTERVAL: Duration = Duration::from_millis(500);
/// How long following a plan waits for its previews. They come last in the queue, so they can take much longer.
const PREVIEW_WAIT: Duration = Duration::from_secs(60);
const DETAILS: &[&str] =
    &["id", "status", "message", "commit-sha", "plan", "waiting-for", "held-back", "error/summary"];

#[derive(clap::Subcommand)]
pub enum Command {
    /// Start a run, and follow its log until it ends or needs confirmation
    Start(Start),
    /// Run the code's tests, follow the log, and list their results
    Test {
        workspace: WorkspaceName,
        /// Only this test file, as a path from the working directory
        #[arg(long, value_name = "FILE")]
        filter: Vec<String>,
    },
    /// List a workspace's runs, newest first
    List {
        workspace: WorkspaceName,
        /// How many to list
        #[arg(long, default_value_t = 20)]
        limit: usize,
    },
    /// Show a run
    Show {
        #[arg(value_parser = run_id)]
        run: RunId,
    },
    /// Show how long each stage of a run's plan and apply took
    Times {
        #[arg(value_parser = run_id)]
        run: RunId,
    },
    /// Show what a plan does to the workspaces that read its outputs, once their previews are done
    Effects {
        #[arg(value_parser = run_id)]
        run: RunId,
        /// Do not wait for the previews
        #[arg(long)]
        no_follow: bool,
    },
    /// Print a run's logs, and follow them until it ends or needs confirmation
    Logs {
        #[arg(value_parser = run_id)]
        run: RunId,
    },
    /// Apply a run's plan, and follow the log
    Confirm {
        #[command(flatten)]
        decision: Decision,
        /// Do not wait for the apply
        #[arg(long)]
        no_follow: bool,
    },
    /// Approve a plan that someone else started
    Approve(Decision),
    /// Override the run tasks or the soft-mandatory policies that a run has failed
    Override {
        #[arg(value_parser = run_id)]
        run: RunId,
        /// Why, for others to read
        #[arg(long)]
        reason: String,
    },
    /// Make an exception from a freeze for this plan, as a member of the team that the freeze names
    OverrideFreeze {
        #[arg(value_parser = run_id)]
        run: RunId,
        /// Why, for others to read
        #[arg(long)]
        reason: String,
    },
    /// Accept that a plan removes outputs which other workspaces read, as an admin of its workspace
    OverrideRemoval {
        #[arg(value_parser = run_id)]
        run: RunId,
        /// Why, for others to read
        #[arg(long)]
        reason: String,
    },
    /// Let the runs on this run's connection fetch a repository that it was refused
    AllowFetch {
        #[arg(value_parser = run_id)]
        run: RunId,
        repository: String,
    },
    /// Evaluate a Rego file on a run's plan, without saving it as a policy
    TryPolicy {
        #[arg(value_parser = run_id)]
        run: RunId,
        file: PathBuf,
        /// The rule that lists violations [default: deny of the file's package]
        #[arg(long, default_value = "", hide_default_value = true)]
        query: String,
    },
    /// Plan a run's code again with the workflow in a YAML file, without saving it, and follow the log
    TryWorkflow {
        #[arg(value_parser = run_id)]
        run: RunId,
        file: PathBuf,
    },
    /// Drop a run that is waiting
    Discard(Decision),
    /// Interrupt a run
    Cancel(Decision),
}

#[derive(clap::Args)]
pub struct Start {
    /// ORGANIZATION/WORKSPACE
    workspace: WorkspaceName,
    /// The message of the run
    #[arg(long, short)]
    message: Option<String>,
    /// A plan that cannot be applied, and does not wait its turn
    #[arg(long)]
    plan_only: bool,
    /// Apply without confirmation
    #[arg(long, conflicts_with = "plan_only")]
    auto_apply: bool,
    /// Plan to destroy everything. Asks for confirmation unless --auto-apply is given
    #[arg(long)]
    destroy: bool,
    /// Only update the state from the real objects, as -refresh-only does
    #[arg(long)]
    refresh_only: bool,
    /// Plan only this resource or module, as -target does. It can be repeated
    #[arg(long, value_name = "ADDRESS")]
    target: Vec<String>,
    /// Plan all but this resource or module. Needs OpenTofu
    #[arg(long, value_name = "ADDRESS", conflicts_with = "target")]
    exclude: Vec<String>,
    /// Replace this resource, as -replace does. It can be repeated
    #[arg(long, value_name = "ADDRESS")]
    replace: Vec<String>,
    /// A string for a Terraform variable, in this run only. It can be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = super::pair)]
    var: Vec<(String, String)>,
    /// The same with a value in HCL, such as zones=["a","b"]
    #[arg(long, value_name = "NAME=HCL", value_parser = super::pair)]
    var_hcl: Vec<(String, String)>,
    /// In a module workspace or with --plan-only, take the newest providers in place of the locked ones
    #[arg(long)]
    upgrade_providers: bool,
    /// One of the organization's workflows, in place of the workspace's own
    #[arg(long, value_name = "NAME")]
    workflow: Option<String>,
    /// Do not wait for the run
    #[arg(long)]
    no_follow: bool,
}

#[derive(clap::Args)]
pub struct Decision {
    #[arg(value_parser = run_id)]
    run: RunId,
    /// A comment to leave on the run
    #[arg(long)]
    comment: Option<String>,
}

/// Reads what begins like a run's id. If the rest is malformed, the result is an id that no run has, so that the command ends
/// as it does for any other run that does not exist.
fn run_id(text: &str) -> Result<RunId, &'static str> {
    let rest = text.trim().strip_prefix("run-").ok_or("expected a run's id, which starts with run-")?;
    Ok(format!("run-{rest}").parse().unwrap_or_else(|_| RunId::generate()))
}

/// Writes a text as a string in HCL, in which nothing is expanded.
fn hcl_string(text: &str) -> String {
    let escape =
        |c: char| if c.is_control() || c == '"' || c == '\\' { format!("\\u{:04x}", c as u32) } else { c.into() };
    format!("\"{}\"", String::from_iter(text.chars().map(escape)).replace("${", "$${").replace("%{", "%%{"))
}

pub(super) async fn run(session: &Session, command: Command) -> Result<ExitCode> {
    let decide = async |Decision { run, comment }, action| {
        session.api.act(&format!("/runs/{run}/actions/{action}"), &json!({"comment": comment})).await.map(|()| run)
    };
    let (run, steps): (RunId, &[&str]) = match command {
        Command::List { workspace, limit } => {
            let path = session.route(&workspace, "runs").await?;
            session.table(&session.api.list(&path, &[], limit).await?, &["id", "status", "created-at", "message"])?;
            return Ok(ExitCode::SUCCESS);
        }
        Command::Start(start) => {
            (create(session, &start).await?, if start.no_follow { &[] } else { &["plan", "apply"] })
        }
        Command::Test { workspace, filter } => {
            (post(session, &workspace, json!({"is-test": true, "test-files": filter}), true).await?, &["plan"])
        }
        Command::Show { run } => (run, &[]),
        Command::Times { run } => return print_times(session, run).await.map(|()| ExitCode::SUCCESS),
        Command::Effects { run, no_follow } => {
            let patience = if no_follow { Duration::ZERO } else { Duration::MAX };
            return dependencies::print_effects(session, run, patience).await.map(|()| ExitCode::SUCCESS);
        }
        Command::Logs { run } => (run, &["plan", "apply"]),
        Command::Confirm { decision, no_follow } => {
            (decide(decision, "apply").await?, if no_follow { &[] } else { &["apply"] })
        }
        Command::Approve(decision) => (decide(decision, "approve").await?, &[]),
        Command::Override { run, reason } => {
            let path = overridable(session, run).await?;
            session.api.act(&format!("{path}/actions/override"), &json!({"comment": reason})).await?;
            (run, &[])
        }
        Command::OverrideFreeze { run, reason } => {
            (decide(Decision { run, comment: Some(reason) }, "override-freeze").await?, &[])
        }
        Command::OverrideRemoval { run, reason } => {
            (decide(Decision { run, comment: Some(reason) }, "override-removal").await?, &[])
        }
        Command::AllowFetch { run, repository } => {
            session.api.act(&format!("/runs/{run}/actions/allow-fetch"), &json!({"repository": repository})).await?;
            (run, &[])
        }
        Command::TryPolicy { run, file, query } => {
            let data = json!({"attributes": {"source": read_source(&file)?, "query": query}});
            let result = session.api.create(&format!("/runs/{run}/policy-trials"), data).await?;
            session.details(&result, &["status", "messages"])?;
            return Ok(if result.attributes["status"] == "passed" { ExitCode::SUCCESS } else { FAILED.into() });
        }
        Command::TryWorkflow { run, file } => {
            let data = json!({"attributes": {"source": read_source(&file)?}});
            (session.api.create(&format!("/runs/{run}/workflow-trials"), data).await?.id.parse()?, &["plan"])
        }
        Command::Discard(decision) => (decide(decision, "discard").await?, &[]),
        Command::Cancel(decision) => (decide(decision, "cancel").await?, &[]),
    };
    follow(session, run, steps).await
}

/// Prints the logs of `steps`, and then how the run stands.
pub(super) async fn follow(session: &Session, run: RunId, steps: &[&str]) -> Result<ExitCode> {
    for step in steps {
        tail_log(session, run, step).await?;
    }
    if !steps.is_empty() {
        wait_for_checks(session, run).await?;
    }
    let mut current: Resource = session.api.get(&format!("/runs/{run}")).await?;
    add_counts(session, &mut current).await?;
    if !session.json {
        if current.attributes["runs-tests"] == true {
            let results = session.api.list(&format!("/runs/{run}/test-results"), &[], usize::MAX).await?;
            session.table(&results, &["status", "file", "name"])?;
        }
        tasks::print_results(session, &current).await?;
        print_cost(session, &current).await?;
        print_policies_and_findings(session, run).await?;
        if current.attributes["has-downstream-effects"] == true {
            dependencies::print_effects(session, run, if steps.is_empty() { Duration::ZERO } else { PREVIEW_WAIT })
                .await?;
        }
    }
    session.details(&current, DETAILS)?;
    if current.attributes["variables-changed"] == true {
        eprintln!("Variables have changed since this run was started. Applying it uses the old values.");
    }
    let status = status(&current)?;
    Ok(if steps.is_empty() { ExitCode::SUCCESS } else { exit_code(run, status, &current) })
}

/// Adds the counts of the run's plan to its attributes. They are `null` until the plan has finished.
async fn add_counts(session: &Session, run: &mut Resource) -> Result<()> {
    let plan: Resource = session.api.get(&format!("/plans/{}", run.related("plan").unwrap_or_default())).await?;
    let is_finished = plan.attributes["status"] == "finished";
    let [add, change, destroy, _] = ["additions", "changes", "destructions", "imports"].map(|name| {
        let name = format!("resource-{name}");
        run.attributes[&name] = if is_finished { plan.attributes[&name].clone() } else { Value::Null };
        &plan.attributes[&name]
    });
    if is_finished && !session.json && run.attributes["has-changes"] == true {
        run.attributes["plan"] = format!("{add} to add, {change} to change, {destroy} to destroy").into();
    }
    Ok(())
}

async fn print_times(session: &Session, run: RunId) -> Result<()> {
    let (run, mut steps): (Resource, _) = (session.api.get(&format!("/runs/{run}")).await?, Vec::new());
    for name in ["plan", "apply"] {
        let link = &run.relationships[name]["data"];
        let path = format!("/{}/{}", print::cell(&link["type"]), print::cell(&link["id"]));
        let mut step: Resource = session.api.get(&path).await?;
        let times: StageTimes = serde_json::from_value(step.attributes["stage-milliseconds"].clone())
            .context("The server's version differs from this command's")?;
        step.attributes = json!({"step": name, "stages": times.to_string(), "stage-milliseconds": times});
        steps.extend((!times.is_empty()).then_some(step));
    }
    session.table(&steps, &["step", "stages"])
}

fn read_source(file: &Path) -> Result<String> {
    std::fs::read_to_string(file).with_context(|| format!("Cannot read {}", file.display()))
}

/// Returns the exit code for a run whose log was followed, and prints what the user can do next.
fn exit_code(run: RunId, status: RunStatus, current: &Resource) -> ExitCode {
    match status {
        RunStatus::Errored | RunStatus::PolicySoftFailed | RunStatus::Canceled | RunStatus::Discarded => FAILED.into(),
        RunStatus::PolicyOverride | RunStatus::PostPlanAwaitingDecision => {
            let what = if status == RunStatus::PolicyOverride { "policy" } else { "run tasks" };
            eprintln!(
                "To override the {what}, someone with the right can run: furrow run override {run} --reason TEXT"
            );
            HAS_CHANGES.into()
        }
        RunStatus::Planned | RunStatus::PlannedAndSaved => {
            let offers = |action: &str| current.attributes["actions"][action] == true;
            if offers("is-approvable") {
                eprintln!("To approve it, someone else runs: furrow run approve {run}");
            }
            if offers("is-confirmable") {
                eprintln!("To apply it, someone with the right can run: furrow run confirm {run}");
            }
            HAS_CHANGES.into()
        }
        RunStatus::PlannedAndFinished if current.attributes["has-changes"] == true => HAS_CHANGES.into(),
        _ => ExitCode::SUCCESS,
    }
}

async fn policy_check(session: &Session, run: RunId) -> Result<Option<Resource>> {
    Ok(session.api.list(&format!("/runs/{run}/policy-checks"), &[], 1).await?.pop())
}

/// Returns the API path of the task stage that waits for an override, or else of the run's policy check.
async fn overridable(session: &Session, run: RunId) -> Result<String> {
    let current = session.api.get(&format!("/runs/{run}")).await?;
    if let Some(stage) = tasks::stage_in(session, &current, Status::AwaitingOverride).await? {
        return Ok(format!("/task-stages/{}", stage.id));
    }
    let missing = "No policy has been evaluated for this run, and no run task waits for an override";
    Ok(format!("/policy-checks/{}", policy_check(session, run).await?.context(missing)?.id))
}

async fn print_cost(session: &Session, run: &Resource) -> Result<()> {
    let Some(id) = run.related("cost-estimate") else { return Ok(()) };
    let estimate: Resource = session.api.get(&format!("/cost-estimates/{id}")).await?;
    let [cost, currency, delta, priced, all] =
        ["proposed-monthly-cost", "currency", "delta-monthly-cost", "matched-resources-count", "resources-count"]
            .map(|name| print::cell(&estimate.attributes[name]));
    let sign = if delta.starts_with('-') { "" } else { "+" };
    print::line(&format!(
        "Cost estimate: {cost} {currency} a month ({sign}{delta}), {priced} of {all} resources priced\n"
    ))
}

/// Prints the run's policy results and findings.
async fn print_policies_and_findings(session: &Session, run: RunId) -> Result<()> {
    if let Some(check) = policy_check(session, run).await?.filter(|check| check.attributes["evaluations"] != json!([]))
    {
        print::line("\nPolicies:")?;
        session
            .api
            .download(&format!("/policy-checks/{}/output", check.id), |piece| anstream::stdout().write_all(piece))
            .await?;
        print::line("")?;
    }
    for finding in session.api.list::<Value>(&format!("/runs/{run}/findings"), &[], 20).await? {
        let [kind, address, detail] = ["kind", "address", "detail"].map(|name| print::cell(&finding.attributes[name]));
        print::line(&format!("Finding {kind} at {address}: {detail}\n"))?;
    }
    Ok(())
}

fn status(run: &Resource) -> Result<RunStatus> {
    run.attributes["status"].as_str().unwrap_or_default().parse().context("The server is newer than this command")
}

async fn create(session: &Session, start: &Start) -> Result<RunId> {
    let workflow = match &start.workflow {
        Some(name) => Some(session.named(&start.workspace.organization, "workflow", name).await?),
        None => None,
    };
    // As with the engines' own -var, the last value of a name wins.
    let variables = std::collections::BTreeMap::from_iter(
        start.var.iter().map(|(key, text)| (key.clone(), hcl_string(text))).chain(start.var_hcl.clone()),
    );
    let destroys = start.destroy || workflow.as_ref().is_some_and(|it| it.attributes["is-destroy"] == true);
    if destroys {
        dependencies::warn_of_readers(session, &start.workspace).await?;
    }
    let attributes = json!({
        "workflow-id": workflow.map(|it| it.id),
        "variables": Vec::from_iter(variables.iter().map(|(key, value)| json!({"key": key, "value": value}))),
        "message": start.message,
        "plan-only": start.plan_only,
        "auto-apply": (start.auto_apply || destroys).then_some(start.auto_apply),
        "is-destroy": start.destroy,
        "refresh-only": start.refresh_only,
        "target-addrs": start.target,
        "exclude-addrs": start.exclude,
        "upgrade-providers": start.upgrade_providers,
        "replace-addrs": start.replace,
    });
    post(session, &start.workspace, attributes, !start.no_follow).await
}

pub(super) async fn post(
    session: &Session,
    workspace: &WorkspaceName,
    attributes: Value,
    is_followed: bool,
) -> Result<RunId> {
    let workspace = json!({"data": {"id": session.workspace(workspace).await?.id}});
    let run = session
        .api
        .create("/runs", json!({"attributes": attributes, "relationships": {"workspace": workspace}}))
        .await?;
    if is_followed {
        eprintln!("Started {}. Ctrl-C stops following it, but not the run.", run.id);
    }
    Ok(run.id.parse()?)
}

/// Prints a step's log to its end, unless the run stops before that step. With `--json`, the log goes to standard
/// error.
async fn tail_log(session: &Session, run: RunId, step: &str) -> Result<()> {
    let mut sink: Box<dyn Write> =
        if session.json { Box::new(anstream::stderr()) } else { Box::new(anstream::stdout()) };
    let (mut offset, mut last_wait_reason, mut is_over) = (0, Value::Null, false);
    let read_more = async || -> Result<bool> {
        let current: Resource = session.api.get(&format!("/runs/{run}")).await?;
        match status(&current)? {
            RunStatus::Planned | RunStatus::PlannedAndSaved if step == "apply" => return Ok(true),
            status if status.awaits_override() && step == "apply" => return Ok(true),
            status if is_checking_plan(status) && step == "apply" => {
                announce(&current.attributes["waiting-for"], &mut last_wait_reason);
                tokio::time::sleep(CHECK_INTERVAL).await;
                return Ok(false);
            }
            _ => announce(&current.attributes["waiting-for"], &mut last_wait_reason),
        }
        let link = &current.relationships[step]["data"];
        let step_resource: Resource =
            session.api.get(&format!("/{}/{}", print::cell(&link["type"]), print::cell(&link["id"]))).await?;
        // Use only the URL's path, because this command may reach the server at another address than its public one.
        let url = print::cell(&step_resource.attributes["log-read-url"]);
        let path = format!("{}?offset={offset}", url.split_once("/api/v2").unwrap_or_default().1);
        let copy = |piece: &[u8]| {
            offset += piece.len();
            is_over = piece.ends_with(b"\x03");
            sink.write_all(&piece.iter().copied().filter(|byte| !matches!(byte, 2 | 3)).collect::<Vec<_>>())
        };
        session.api.download(&path, copy).await?;
        Ok(is_over)
    };
    poll(read_more).await
}

fn is_checking_plan(status: RunStatus) -> bool {
    matches!(status, RunStatus::PostPlanRunning | RunStatus::PolicyChecking)
}

/// Prints what the run waits for, unless it is the same as `last`.
fn announce(reason: &Value, last: &mut Value) {
    if reason.is_string() && reason != last {
        last.clone_from(reason);
        eprintln!("{}", print::cell(reason));
    }
}

/// Waits for what goes on after a step's log has ended: the checks of a plan, or the run tasks after an apply.
async fn wait_for_checks(session: &Session, run: RunId) -> Result<()> {
    let mut last_wait_reason = Value::Null;
    let have_ended = async || -> Result<bool> {
        let current: Resource = session.api.get(&format!("/runs/{run}")).await?;
        let reason = match status(&current)? {
            status if is_checking_plan(status) => current.attributes["waiting-for"].clone(),
            RunStatus::Applied if tasks::stage_in(session, &current, Status::Running).await?.is_some() => {
                "The run is applied. Waiting for the run tasks after the apply.".into()
            }
            _ => return Ok(true),
        };
        announce(&reason, &mut last_wait_reason);
        tokio::time::sleep(CHECK_INTERVAL).await;
        Ok(false)
    };
    poll(have_ended).await
}

/// Repeats `is_done` until it returns true.
async fn poll(mut is_done: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
    let mut failures = 0;
    loop {
        match is_done().await {
            Ok(true) => return Ok(()),
            Ok(false) => failures = 0,
            // Retry, because a run survives a restart of the server and following it should too.
            Err(error) if failures < 120 && error.downcast_ref().is_some_and(furrow_client::Error::is_retryable) => {
                failures += 1;
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
            Err(error) => return Err(error),
        }
    }
}
