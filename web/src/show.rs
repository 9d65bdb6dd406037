//! Values as pages word them.

use furrow_core::Time;
use furrow_core::runs::Run;
use furrow_core::state::outputs::Output;
use furrow_model::lifecycle::{RunStatus, StepKind, StepStatus};
use furrow_model::plan::Counts;

pub fn time(time: &Time) -> String {
    time.format("%Y-%m-%d %H:%M UTC").to_string()
}

pub fn time_or_never(moment: &Option<Time>) -> String {
    moment.as_ref().map_or("Never".into(), time)
}

pub fn is_past(moment: &Option<Time>) -> bool {
    moment.is_some_and(|moment| moment < chrono::Utc::now())
}

pub fn status(status: &RunStatus) -> &'static str {
    match status {
        RunStatus::Pending => "Pending",
        RunStatus::PlanQueued => "Plan queued",
        RunStatus::Planning => "Planning",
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

/// What the plan wants, once it is known.
pub fn planned(run: &Run) -> String {
    match run.step(StepKind::Plan).filter(|plan| plan.status == StepStatus::Finished) {
        None => String::new(),
        Some(_) if !run.has_changes => "No changes".into(),
        Some(plan) if plan.counts == Counts::default() => "Only outputs or state change".into(),
        Some(plan) => {
            let Counts { add, change, destroy, import } = plan.counts;
            let import = if import > 0 { format!("{import} to import, ") } else { String::new() };
            format!("{import}{add} to add, {change} to change, {destroy} to destroy")
        }
    }
}

/// A string as it is, anything else as JSON.
pub fn value(output: &Output) -> String {
    let json = output.value.as_ref().map_or("", |value| value.get());
    serde_json::from_str(json).unwrap_or_else(|_| {
        // The state's own indentation, less that of the output's place in it.
        let depth = json.lines().last().map_or(0, |last| last.len() - last.trim_start().len());
        json.replace(&format!("\n{:depth$}", ""), "\n")
    })
}

pub fn resources(count: &Option<i64>) -> String {
    count.map_or("encrypted".into(), |count| count.to_string())
}

/// As people type them.
pub fn tags(tags: &furrow_core::workspaces::Tags) -> String {
    let tags = tags.iter().map(|(key, value)| if value.is_empty() { key.clone() } else { format!("{key}={value}") });
    tags.collect::<Vec<_>>().join(", ")
}
