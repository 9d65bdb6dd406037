//! Formats values for display on pages.

use askama::filters::Safe;
use furrow_model::diff::{Line, Row, Sign};
pub use furrow_model::messages::plain;
use furrow_model::plan::Counts;
use furrow_model::run::lifecycle::{RunStatus, StepKind, StepStatus};
use furrow_model::run::origin::Origin;
use furrow_platform::Time;
use furrow_runs::runs::{Decision, Run, RunDecisions};
use furrow_runs::state::outputs::Output;
use furrow_tenancy::access::{Action, Permitted};
use furrow_tenancy::accounts::Token;
use furrow_tenancy::api_tokens::expiry::WARNING_DAYS;
use furrow_tenancy::workspaces::Workspace;

/// How many of a plan's effects on other workspaces a page lists.
pub const MAX_EFFECTS: usize = 60;

pub fn time(time: &Time) -> String {
    time.format("%Y-%m-%d %H:%M UTC").to_string()
}

/// Says how long ago a moment was, or how far ahead it is.
fn relative(moment: Time, now: Time) -> String {
    let minutes = (now - moment).num_minutes();
    let nearest = |unit: i64| (minutes.abs() + unit / 2) / unit;
    let amount = match minutes.abs() {
        0 => return if moment > now + chrono::Duration::seconds(5) { "in under a minute" } else { "just now" }.into(),
        minutes @ 1..60 => format!("{minutes} min"),
        60..2880 => format!("{} h", nearest(60)),
        2880..87_840 => format!("{} days", nearest(1440)),
        87_840..1_051_200 => format!("{} months", nearest(43_800)),
        _ => format!("{} years", nearest(525_600)),
    };
    if minutes > 0 { format!("{amount} ago") } else { format!("in {amount}") }
}

/// The page's script replaces the title with the viewer's local time.
fn time_element(moment: &Time, text: &str) -> Safe<String> {
    Safe(format!(r#"<time datetime="{}" title="{}">{text}</time>"#, moment.format("%Y-%m-%dT%H:%M:%SZ"), time(moment)))
}

/// Shows a time relative to now, such as "3 h ago" or "in 2 days".
pub fn when(moment: &Time) -> Safe<String> {
    time_element(moment, &relative(*moment, chrono::Utc::now()))
}

/// Shows a time both as it is and relative to now, for a moment at which something will happen by itself.
pub fn exactly(moment: &Time) -> Safe<String> {
    time_element(moment, &format!("{} ({})", time(moment), relative(*moment, chrono::Utc::now())))
}

/// Says in one line why a run failed: the summary, and the engine's first error if the summary lacks it.
pub fn problem(problem: &furrow_model::Problem) -> String {
    let error = problem.detail.lines().find_map(|line| line.trim_start_matches(['│', ' ']).strip_prefix("Error: "));
    match error.map(str::trim).filter(|error| !problem.summary.contains(error)) {
        Some(error) => plain(&format!("{} {error}", problem.summary)),
        None => plain(&problem.summary),
    }
}

/// Formats a count with its noun, such as "1 workspace" or "3 workspaces".
pub fn count(number: impl ToString, noun: &str) -> String {
    let number = number.to_string();
    format!("{number} {noun}{}", if number == "1" { "" } else { "s" })
}

/// Says who must act on the run, or what else it waits for.
pub fn next_step(run: &Permitted<Run>) -> Option<String> {
    let words = match run.status {
        _ if run.offers(Decision::Override) => "Waiting for you to override a failed policy, or to discard the run.",
        RunStatus::PolicyOverride => "Waiting for someone who may override policies.",
        _ if run.offers(Decision::OverrideTasks) => {
            "Waiting for you to override a failed run task, or to discard the run."
        }
        RunStatus::PostPlanAwaitingDecision => "Waiting for someone who may override run tasks.",
        _ if run.offers(Decision::Approve) => "Waiting for your approval.",
        _ if run.accepts(Decision::Approve) || !run.freezes.is_empty() => return run.waiting_for.clone(),
        _ if run.offers(Decision::Confirm) => "Waiting for you to confirm.",
        _ if run.accepts(Decision::Confirm) => "Waiting for someone with write access to confirm.",
        _ => return run.waiting_for.clone(),
    };
    Some(words.into())
}

pub fn duration(seconds: &u64) -> String {
    match *seconds {
        0 => "under 1 s".into(),
        seconds @ ..60 => format!("{seconds} s"),
        seconds @ ..3600 => format!("{} min {} s", seconds / 60, seconds % 60),
        seconds @ ..172_800 if seconds % 3600 < 60 => format!("{} h", seconds / 3600),
        seconds @ ..172_800 => format!("{} h {} min", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{} days", seconds / 86_400),
    }
}

pub fn when_or_never(moment: &Option<Time>) -> Safe<String> {
    moment.as_ref().map_or(Safe("Never".into()), when)
}

/// Whether the visitor may start a run that edits the workspace's state.
pub fn may_edit_state(workspace: &Permitted<Workspace>) -> bool {
    workspace.allows(Action::Plan)
        && workspace.allows(Action::WriteState)
        && workspace.has_code()
        && !workspace.is_local
}

/// Whether the visitor may reveal the workspace's sensitive outputs.
pub fn may_reveal(workspace: &Permitted<Workspace>) -> bool {
    workspace.allows(if workspace.uses_own_backend() { Action::ManageWorkspace } else { Action::ReadState })
}

pub fn is_same_text(one: impl ToString, other: impl ToString) -> bool {
    one.to_string() == other.to_string()
}

pub fn is_past(moment: &Option<Time>) -> bool {
    moment.is_some_and(|moment| moment < chrono::Utc::now())
}

/// Whether to warn of the token's end. A token that was made to be short-lived gets no warning.
pub fn expires_soon(token: &Token) -> bool {
    let (now, warning) = (chrono::Utc::now(), chrono::Duration::days(WARNING_DAYS.into()));
    token.expires_at.is_some_and(|end| (now..now + warning).contains(&end) && end > token.created_at + warning * 2)
}

pub fn status(status: &RunStatus) -> &'static str {
    match status {
        RunStatus::Pending => "Pending",
        RunStatus::PrePlanRunning => "Running pre-plan tasks",
        RunStatus::PlanQueued => "Plan queued",
        RunStatus::Planning => "Planning",
        RunStatus::PostPlanRunning => "Running post-plan tasks",
        RunStatus::PostPlanAwaitingDecision => "Needs a task override",
        RunStatus::PolicyChecking => "Checking policies",
        RunStatus::PolicyOverride => "Needs an override",
        RunStatus::PolicySoftFailed => "Policy failed",
        RunStatus::Planned => "Needs confirmation",
        RunStatus::PlannedAndSaved => "Planned and saved",
        RunStatus::Confirmed => "Confirmed",
        RunStatus::PreApplyRunning => "Running pre-apply tasks",
        RunStatus::ApplyQueued => "Apply queued",
        RunStatus::Applying => "Applying",
        RunStatus::Applied => "Applied",
        RunStatus::PlannedAndFinished => "Planned and finished",
        RunStatus::Errored => "Errored",
        RunStatus::Canceled => "Canceled",
        RunStatus::Discarded => "Discarded",
    }
}

pub fn run_status(run: &Run) -> &'static str {
    match () {
        () if run.accepts(Decision::Approve) => "Needs approval",
        () if run.accepts(Decision::OverrideFreeze) => "Frozen",
        () => status(&run.status),
    }
}

pub fn origin(run: &Run) -> &'static str {
    match run.origin {
        Origin::Ui => "from the web page",
        Origin::Api => "through the API",
        Origin::Cli => "from a command line",
        Origin::Upload => "by uploading code",
        Origin::Vcs if run.plan_only || run.save_plan => "by a pull request",
        Origin::Vcs => "by a push",
        Origin::Upstream => "by another workspace's apply",
        Origin::Schedule => "by a schedule",
        Origin::DriftCheck => "to check for drift",
        Origin::DriftRepair => "to repair drift",
        Origin::Preview => "by a plan in a workspace that it reads",
        Origin::AutoDestroy => "by auto-destroy",
    }
}

/// Returns the symbol and the label of a diff sign.
pub fn sign(sign: &Sign) -> (&'static str, &'static str) {
    match sign {
        Sign::Added => ("+", "Added"),
        Sign::Removed => ("−", "Removed"),
        Sign::Changed => ("~", "Changed"),
        Sign::Same => ("", ""),
    }
}

/// Shortens the rows to fit a list of many resources, unless `is_whole` is set.
pub fn excerpt(rows: &[Row], is_whole: bool) -> Vec<Row> {
    let (mut room, longest) = if is_whole { (usize::MAX, usize::MAX) } else { (60, 400) };
    let cut = |text: &String| {
        if text.len() > longest { format!("{}…", &text[..text.floor_char_boundary(longest)]) } else { text.clone() }
    };
    let shorten = |row: &Row| {
        let lines: Vec<_> =
            row.lines.iter().take(room).map(|line| Line { sign: line.sign, text: cut(&line.text) }).collect();
        room = room.checked_sub(lines.len().max(1))?;
        let (before, after) = (row.before.as_ref().map(cut), row.after.as_ref().map(cut));
        Some(Row { path: cut(&row.path), before, after, lines, ..*row })
    };
    rows.iter().map_while(shorten).collect()
}

pub fn title(run: &Run) -> &str {
    let options = &run.spec.options;
    match run.message.as_str() {
        "" if let Some(operation) = &options.state_operation => operation.title(),
        "" if options.tests.is_some() => "Tests",
        "" if options.destroy => "Destroy",
        "" if options.refresh_only => "Refresh state",
        "" if run.plan_only => "Plan only",
        "" if run.save_plan => "Saved plan",
        "" => "Plan and apply",
        message => message,
    }
}

/// Summarizes the run's plan. The summary is empty until the plan has finished.
pub fn planned(run: &Run) -> String {
    match run.step(StepKind::Plan).filter(|plan| plan.status == StepStatus::Finished) {
        None => String::new(),
        Some(_) if !run.spec.plans() => "Scripts only".into(),
        Some(_) if run.spec.options.tests.is_some() => "Tests passed".into(),
        Some(_) if !run.has_changes => "No changes".into(),
        Some(_) if run.spec.options.state_operation.is_some() => "Only the state changes".into(),
        Some(plan) if plan.counts == Counts::default() => "Only outputs or state change".into(),
        Some(plan) => {
            let Counts { add, change, destroy, import } = plan.counts;
            let import = if import > 0 { format!("{import} to import, ") } else { String::new() };
            format!("{import}{add} to add, {change} to change, {destroy} to destroy")
        }
    }
}

/// Returns the counts of the run's plan, if it has finished and changes any resource.
pub fn resource_changes(run: &Run) -> Option<Counts> {
    let plan = run.step(StepKind::Plan).filter(|plan| plan.status == StepStatus::Finished && run.has_changes)?;
    Some(plan.counts).filter(|counts| *counts != Counts::default())
}

/// Formats an output's value: a string without quotes, and anything else as JSON.
pub fn value(output: &Output) -> String {
    let json = output.value.as_ref().map_or("", |value| value.get());
    serde_json::from_str(json).unwrap_or_else(|_| {
        // Keep the state file's formatting, but remove the indentation that comes from the output's nesting in it.
        let depth = json.lines().last().map_or(0, |last| last.len() - last.trim_start().len());
        json.replace(&format!("\n{:depth$}", ""), "\n")
    })
}

pub fn resources(count: &Option<i64>) -> String {
    count.map_or("encrypted".into(), |count| count.to_string())
}

/// The number of the workspace's resources, wherever its state is kept.
pub fn resources_of(workspace: &Workspace) -> String {
    let is_unread = workspace.uses_own_backend() && workspace.backend_copy.is_none();
    if is_unread { "not read yet".into() } else { resources(&workspace.shown_resources()) }
}

pub fn size(bytes: &i64) -> String {
    format!("{:.1} MB", *bytes as f64 / f64::from(1 << 20))
}

pub fn commit(id: &str) -> &str {
    id.get(..10).unwrap_or(id)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_relative_in_both_directions() {
        let now = chrono::Utc::now();
        let shown = [0, 5, 200, 4000, 100_000, 1_600_000, -10_079]
            .map(|minutes| relative(now - chrono::Duration::minutes(minutes), now));
        assert_eq!(
            shown,
            ["just now", "5 min ago", "3 h ago", "3 days ago", "2 months ago", "3 years ago", "in 7 days"]
        );
    }
}
