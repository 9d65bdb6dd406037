//! `furrow task`, and the results of a run's tasks.
//!
//! Invariant: a task is an outside service, so its text reaches the terminal only through [`print::cell`].

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use furrow_client::Resource;
use furrow_model::run::tasks::{Level, Stage, Status};
use serde_json::{Value, json};

use super::{Session, WorkspaceName, is_named, path_segment, print};
use crate::input;

const TASK_FIELDS: &[&str] = &["name", "enabled", "signed", "global", "url", "id", "description"];
const ATTACHMENT_FIELDS: &[&str] = &["task-name", "enforcement-level", "stages", "overridable"];
/// A scanner can report thousands, which the run's page shows better.
const MAX_OUTCOMES: usize = 20;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List an organization's run tasks, or those attached to a workspace
    List {
        /// ORGANIZATION or ORGANIZATION/WORKSPACE
        #[arg(value_parser = parse_place)]
        place: Place,
    },
    /// Create a run task. Unless it is disabled, its address must answer a test request
    Create {
        #[command(flatten)]
        task: TaskName,
        /// Where its requests go
        #[arg(long)]
        url: String,
        #[command(flatten)]
        settings: Settings,
    },
    /// Change a run task
    Update {
        #[command(flatten)]
        task: TaskName,
        /// A new name
        #[arg(long, value_name = "NAME")]
        rename: Option<String>,
        /// Where its requests go
        #[arg(long)]
        url: Option<String>,
        /// Stop signing its requests
        #[arg(long, conflicts_with = "hmac_key_file")]
        no_hmac_key: bool,
        #[command(flatten)]
        settings: Settings,
    },
    /// Delete a run task that is attached to no workspace
    Delete(TaskName),
    /// Attach a run task to a workspace, or replace the settings with which it is attached
    Attach {
        /// ORGANIZATION/WORKSPACE
        workspace: WorkspaceName,
        /// The task's name
        name: String,
        /// advisory or mandatory
        #[arg(long)]
        level: Level,
        /// Any of pre_plan, post_plan, pre_apply and post_apply, separated by commas
        #[arg(long, value_delimiter = ',', default_value = "post_plan")]
        stages: Vec<Stage>,
        /// If it is mandatory and fails after the plan, let the run wait for an override
        #[arg(long)]
        overridable: bool,
    },
    /// Take a run task off a workspace
    Detach {
        /// ORGANIZATION/WORKSPACE
        workspace: WorkspaceName,
        /// The task's name
        name: String,
    },
}

#[derive(Clone)]
pub enum Place {
    Organization(String),
    Workspace(WorkspaceName),
}

fn parse_place(text: &str) -> Result<Place, &'static str> {
    if text.contains('/') { text.parse().map(Place::Workspace) } else { path_segment(text).map(Place::Organization) }
}

#[derive(clap::Args)]
pub struct TaskName {
    #[arg(value_parser = path_segment)]
    organization: String,
    /// The task's name
    name: String,
}

#[derive(clap::Args)]
pub struct Settings {
    /// What it is for
    #[arg(long, value_name = "TEXT")]
    description: Option<String>,
    /// A file with the key that signs its requests, or - for standard input
    #[arg(long, value_name = "FILE")]
    hmac_key_file: Option<PathBuf>,
    /// Whether new runs call it. A new task is enabled
    #[arg(long, value_name = "BOOL")]
    enabled: Option<bool>,
    /// Whether it runs in every workspace. A new task does not
    #[arg(long, value_name = "BOOL")]
    global: Option<bool>,
    /// For a global task: advisory, which a new task is, or mandatory
    #[arg(long, value_name = "LEVEL")]
    global_level: Option<Level>,
    /// For a global task: any of pre_plan, post_plan, pre_apply and post_apply, separated by commas
    #[arg(long, value_name = "STAGES", value_delimiter = ',')]
    global_stages: Option<Vec<Stage>>,
}

impl Settings {
    fn data(self, name: Option<String>, url: Option<String>) -> Result<Value> {
        let read_key = |file: PathBuf| -> Result<String> {
            let bytes = input::read(&file).with_context(|| format!("Cannot read {}", file.display()))?;
            let text = String::from_utf8(bytes).context("The key is not UTF-8 text")?;
            let key = text.trim_end_matches(['\r', '\n']);
            ensure!(!key.is_empty(), "Nothing was saved: the key is empty.");
            Ok(key.to_owned())
        };
        let global =
            json!({"enabled": self.global, "enforcement-level": self.global_level, "stages": self.global_stages});
        Ok(json!({"attributes": {
            "name": name, "url": url, "description": self.description, "enabled": self.enabled,
            "hmac-key": self.hmac_key_file.map(read_key).transpose()?, "global-configuration": global,
        }}))
    }
}

fn take_named(all: Vec<Resource>, attribute: &str, name: &str) -> Option<Resource> {
    all.into_iter().find(|it| is_named(it, attribute, name))
}

async fn list(session: &Session, path: &str) -> Result<Vec<Resource>> {
    Ok(session.api.list(path, &[], usize::MAX).await?)
}

async fn find(session: &Session, organization: &str, name: &str) -> Result<Resource> {
    let all = list(session, &format!("/organizations/{organization}/tasks")).await?;
    take_named(all, "name", name).with_context(|| format!("{organization} has no run task {name:?} that you may see."))
}

/// Adds the attribute `global`, which sums up a global task's level and stages for a table.
fn summarized(mut task: Resource) -> Resource {
    let global = &task.attributes["global-configuration"];
    let summary = format!("{} at {}", print::cell(&global["enforcement-level"]), print::cell(&global["stages"]));
    task.attributes["global"] = json!((global["enabled"] == true).then_some(summary));
    task
}

pub(super) async fn run(session: &Session, command: Command) -> Result<()> {
    match command {
        Command::List { place: Place::Organization(organization) } => {
            let all = list(session, &format!("/organizations/{organization}/tasks")).await?;
            session.table(&Vec::from_iter(all.into_iter().map(summarized)), &TASK_FIELDS[..5])
        }
        Command::List { place: Place::Workspace(workspace) } => {
            session.table(&list(session, &session.route(&workspace, "tasks").await?).await?, ATTACHMENT_FIELDS)
        }
        Command::Create { task, url, settings } => {
            let path = format!("/organizations/{}/tasks", task.organization);
            let saved = session.api.create(&path, settings.data(Some(task.name), Some(url))?).await?;
            session.details(&summarized(saved), TASK_FIELDS)
        }
        Command::Update { task, rename, url, no_hmac_key, settings } => {
            let mut data = settings.data(rename, url)?;
            if no_hmac_key {
                data["attributes"]["hmac-key"] = "".into();
            }
            let path = format!("/tasks/{}", find(session, &task.organization, &task.name).await?.id);
            session.details(&summarized(session.api.update(&path, data).await?), TASK_FIELDS)
        }
        Command::Delete(task) => {
            let path = format!("/tasks/{}", find(session, &task.organization, &task.name).await?.id);
            Ok(session.api.delete(&path).await?)
        }
        Command::Attach { workspace, name, level, stages, overridable } => {
            let path = session.route(&workspace, "tasks").await?;
            let mut data =
                json!({"attributes": {"enforcement-level": level, "stages": stages, "overridable": overridable}});
            let saved = match take_named(list(session, &path).await?, "task-name", &name) {
                Some(attached) => session.api.update(&format!("{path}/{}", attached.id), data).await?,
                None => {
                    let task = find(session, &workspace.organization, &name).await?;
                    data["relationships"] = json!({"task": {"data": {"id": task.id}}});
                    session.api.create(&path, data).await?
                }
            };
            session.details(&saved, ATTACHMENT_FIELDS)
        }
        Command::Detach { workspace, name } => {
            let path = session.route(&workspace, "tasks").await?;
            let attached = take_named(list(session, &path).await?, "task-name", &name)
                .with_context(|| format!("No run task {name:?} is attached to the workspace."))?;
            Ok(session.api.delete(&format!("{path}/{}", attached.id)).await?)
        }
    }
}

async fn stages(session: &Session, run: &Resource) -> Result<Vec<Resource>> {
    if run.all_related("task-stages").is_empty() {
        return Ok(Vec::new());
    }
    list(session, &format!("/runs/{}/task-stages", run.id)).await
}

/// Returns the run's stage that has this status, if any.
pub(super) async fn stage_in(session: &Session, run: &Resource, status: Status) -> Result<Option<Resource>> {
    Ok(stages(session, run).await?.into_iter().find(|it| it.attributes["status"] == status.as_str()))
}

/// Prints the results of the stages that the run has reached.
pub(super) async fn print_results(session: &Session, run: &Resource) -> Result<()> {
    for stage in stages(session, run).await? {
        let [name, status, overrider] =
            ["stage", "status", "overridden-by"].map(|it| print::cell(&stage.attributes[it]));
        if matches!(status.parse(), Ok(Status::Pending | Status::Unreachable)) {
            continue;
        }
        let title = name.parse().map_or(name.clone(), |it: Stage| it.title().to_lowercase());
        let status = if overrider.is_empty() { status.replace('_', " ") } else { format!("overridden by {overrider}") };
        print::line(&format!("\nRun tasks {title}: {status}"))?;
        for id in stage.all_related("task-results") {
            print_result(session, id).await?;
        }
        print::line("")?;
    }
    Ok(())
}

async fn print_result(session: &Session, id: &str) -> Result<()> {
    let result: Resource = session.api.get(&format!("/task-results/{id}")).await?;
    let [name, level, status, message, url] =
        ["task-name", "workspace-task-enforcement-level", "status", "message", "url"]
            .map(|it| print::cell(&result.attributes[it]));
    print::line(&format!("  {name} ({level}): {status}"))?;
    [message, url].iter().filter(|it| !it.is_empty()).try_for_each(|it| print::line(&format!("    {it}")))?;
    let outcomes = session.api.list::<Value>(&format!("/task-results/{id}/outcomes"), &[], MAX_OUTCOMES + 1).await?;
    for outcome in outcomes.iter().take(MAX_OUTCOMES) {
        print::line(&format!("    - {}", describe_outcome(&outcome.attributes)))?;
    }
    if outcomes.len() > MAX_OUTCOMES {
        print::line("    The run's page has more.")?;
    }
    Ok(())
}

fn describe_outcome(outcome: &Value) -> String {
    let tags = outcome["tags"].as_object().into_iter().flatten().flat_map(|(name, labels)| {
        let labels = labels.as_array().into_iter().flatten();
        labels.map(move |it| format!(" [{name}: {}]", it["label"].as_str().unwrap_or_default()))
    });
    let [id, description] = ["outcome-id", "description"].map(|it| outcome[it].as_str().unwrap_or_default());
    print::cell(&format!("{id} {description}{}", String::from_iter(tags)).trim().into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_part_of_an_outcome_can_steer_the_terminal() {
        let outcome = json!({"outcome-id": "a\u{1b}", "description": "b\n", "tags": {"c\r": [{"label": "d\u{9b}"}]}});
        assert_eq!(describe_outcome(&outcome), r"a\u{1b} b\n [c\r: d\u{9b}]");
    }
}
