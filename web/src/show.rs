//! Formats values for display on pages.

use furrow_model::diff::{Line, Row, Sign};
use furrow_model::plan::Counts;
use furrow_model::run::lifecycle::{RunStatus, StepKind, StepStatus};
use furrow_model::run::origin::Origin;
use furrow_platform::Time;
use furrow_runs::runs::{Decision, Run};
use furrow_runs::state::outputs::Output;
use furrow_tenancy::workspaces::Workspace;

pub fn time(time: &Time) -> String {
    time.format("%Y-%m-%d %H:%M UTC").to_string()
}

pub fn ago(moment: &Time) -> String {
    match (chrono::Utc::now() - *moment).num_minutes() {
        ..1 => "just now".into(),
        minutes @ ..60 => format!("{minutes} min ago"),
        minutes @ ..2880 => format!("{} h ago", minutes / 60),
        _ => moment.format("%Y-%m-%d").to_string(),
    }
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

pub fn time_or_never(moment: &Option<Time>) -> String {
    moment.as_ref().map_or("Never".into(), time)
}

pub fn is_same_text(one: impl ToString, other: impl ToString) -> bool {
    one.to_string() == other.to_string()
}

pub fn is_past(moment: &Option<Time>) -> bool {
    moment.is_some_and(|moment| moment < chrono::Utc::now())
}

pub fn status(status: &RunStatus) -> &'static str {
    match status {
        RunStatus::Pending => "Pending",
        RunStatus::PlanQueued => "Plan queued",
        RunStatus::Planning => "Planning",
        RunStatus::PolicyChecking => "Checking policies",
        RunStatus::PolicyOverride => "Needs an override",
        RunStatus::PolicySoftFailed => "Policy failed",
        RunStatus::Planned => "Needs confirmation",
        RunStatus::PlannedAndSaved => "Planned and saved",
        RunStatus::Confirmed => "Confirmed",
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
    if run.accepts(Decision::Approve) { "Needs approval" } else { status(&run.status) }
}

/// Labels a run's status in a list of workspaces. The list does not load approvals, so a planned run that may need some
/// is labelled "Needs review".
pub fn workspace_status(workspace: &Workspace, of_run: &RunStatus) -> &'static str {
    if *of_run == RunStatus::Planned && (workspace.settings.required_approvals > 0 || workspace.workflow.is_some()) {
        "Needs review"
    } else {
        status(of_run)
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
        Some(_) if !run.has_changes => "No changes".into(),
        Some(plan) if plan.counts == Counts::default() => "Only outputs or state change".into(),
        Some(plan) => {
            let Counts { add, change, destroy, import } = plan.counts;
            let import = if import > 0 { format!("{import} to import, ") } else { String::new() };
            format!("{import}{add} to add, {change} to change, {destroy} to destroy")
        }
    }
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

/// Formats tags the way that users type them.
pub fn tags(tags: &furrow_tenancy::workspaces::Tags) -> String {
    let tags = tags.iter().map(|(key, value)| if value.is_empty() { key.clone() } else { format!("{key}={value}") });
    tags.collect::<Vec<_>>().join(", ")
}

pub fn size(bytes: &i64) -> String {
    format!("{:.1} MB", *bytes as f64 / f64::from(1 << 20))
}

pub fn commit(id: &str) -> &str {
    id.get(..10).unwrap_or(id)
}
