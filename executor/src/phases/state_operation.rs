//! Runs that change the state, or where it is kept.
//!
//! The plan's job works out the new state without writing it, and shows the difference. The apply's job checks that the
//! backend still has the state that was reviewed, and then writes the new one.

use std::fs::{self, File};
use std::io::{self, BufWriter};
use std::path::Path;

use furrow_model::ProblemCode;
use furrow_model::plan::Counts;
use furrow_model::protocol::Outcome;
use furrow_model::run::state_operation::{StateCommand, StateOperation};
use furrow_model::state::{Summary, copy_with_serial, difference};
use furrow_model::workflow::Point;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::backend_state::{self, EMPTY_STATE, pull, uses_encryption};
use crate::base::dirs;
use crate::base::error::{JobError, Result, fail};
use crate::context::scripts::Exports;
use crate::context::{Context, Step};
use crate::prepare::backend::{self, Backend, STORED_BACKEND};
use crate::prepare::commands::{Command, Env};
use crate::prepare::task::Task;
use crate::prepare::terragrunt::wrapper::LOCATE;
use crate::prepare::{hidden_files, module};

/// The two files that the plan's job packs for the apply.
const NEW_STATE: &str = "new.tfstate";
const REVIEWED: &str = "reviewed.json";

/// Identifies the state that the backend had when the operation was worked out.
#[derive(Serialize, Deserialize)]
struct Reviewed {
    lineage: String,
    serial: i64,
    counts: Counts,
}

fn refuse(summary: &str, detail: impl Into<String>) -> JobError {
    fail(ProblemCode::BackendOverride, summary, detail)
}

/// Copies a file into the job's read-only inputs, and returns its path as the job sees it.
fn as_input(Task { dirs, .. }: Task<'_>, name: &str, mut content: impl io::Read) -> io::Result<String> {
    let path = Path::new(dirs::INPUTS).join(name);
    io::copy(&mut content, &mut File::create(dirs.host(&path))?)?;
    Ok(dirs.inside(path).to_string_lossy().into_owned())
}

/// Runs the engine's own command on a local copy of `before`, and writes the result to `after`.
async fn edit_copy(
    context: &Context<'_>,
    operation: &StateOperation,
    backend: &Backend,
    before: &Path,
    after: &Path,
) -> Result<()> {
    let (task @ Task { dirs, .. }, root) = (context.task, context.root_module()?);
    let stored_backend = module::read_text(dirs, &root.join(STORED_BACKEND)).unwrap_or_default();
    // The copy is in HOME, which is not packed for the apply.
    let [path, workspaces] =
        ["copy.tfstate", "copies"].map(|name| Value::from(dirs.inside(dirs::HOME).join(name).to_string_lossy()));
    let block = format!("backend \"local\" {{\n    path = {path}\n    workspace_dir = {workspaces}\n  }}");
    let override_file = root.join(backend::write_override(&dirs.confined(&root)?, &block)?);
    fs::remove_file(dirs.confined(root.join(STORED_BACKEND))?)?;
    let workspace = match backend {
        Backend::Cloud(name) => Some(name.clone()),
        Backend::Http | Backend::Declared => module::read_text(dirs, &root.join(".terraform/environment")),
    };
    let workspace = context.variables().remove("TF_WORKSPACE").or(workspace).unwrap_or("default".into());
    // `init` accepts only a workspace that exists, and a local one comes to exist when it is first used.
    let [in_default, in_workspace] =
        ["default", workspace.trim()].map(|name| Env::from([("TF_WORKSPACE".into(), name.into())]));

    let quiet = task.private_dir.file("init-copy.txt");
    context
        .run(Step::new(Command::Init, ["-input=false", "-no-color"]).writing_to(&quiet).on_local_copy(&in_default))
        .await?;
    if backend_state::read_pulled(before)?.serial > 0 {
        let file = as_input(task, "before.tfstate", File::open(before)?)?;
        context.run(Step::new(Command::StatePush, [file]).on_local_copy(&in_workspace)).await?;
    }
    // The engine would put its backup beside the code, from where it would be packed for the apply.
    let backup = format!("-backup={}", dirs.inside(dirs::HOME).join("backup.tfstate").display());
    let (command, flags): (_, &[&str]) = match operation.command {
        StateCommand::Import => (Command::Import, &["-input=false", "-no-color"]),
        StateCommand::Move => (Command::StateMove, &["-no-color", &backup]),
        StateCommand::Remove => (Command::StateRemove, &["-no-color", &backup]),
        StateCommand::Taint => (Command::Taint, &["-no-color"]),
        _ => (Command::Untaint, &["-no-color"]),
    };
    let args = flags.iter().copied().chain(operation.args.iter().map(String::as_str));
    // The engine would report its success as if the real state had changed, so only its errors go to the log.
    let quiet = task.private_dir.file("edit.txt");
    context.run(Step::new(command, args).writing_to(&quiet).on_local_copy(&in_workspace)).await?;
    context.run(backend_state::pull_step(after).on_local_copy(&in_workspace)).await?;

    fs::remove_file(dirs.confined(override_file)?)?;
    Ok(hidden_files::replace(dirs, &root.join(STORED_BACKEND), &stored_backend)?)
}

/// Writes Furrow's state to `target`, after checking that it can replace `in_backend`.
async fn fetch_state_to_move_back(task: Task<'_>, in_backend: &Summary, target: &Path) -> Result<()> {
    task.cancel.unless_interrupted(async { Ok(task.client.download_state(target).await?) }).await?;
    let ours = Summary::read(File::open(target)?).map_err(io::Error::other)?;
    if ours.is_encrypted() {
        return Err(refuse(
            "The state is encrypted",
            "Download it, and push it to the backend with the engine and its key.",
        ));
    }
    if in_backend.serial > 0 && in_backend.lineage != ours.lineage {
        let detail = format!(
            "It has the lineage {}, and Furrow's state has {}. Nothing was changed. Check backend-config and terraform-workspace.",
            in_backend.lineage, ours.lineage
        );
        return Err(refuse("The code's backend holds another state", detail));
    }
    Ok(())
}

/// Works the operation out, and writes its effect to `json` as a JSON plan. Returns whether there is anything to apply.
pub(crate) async fn plan(
    context: &Context<'_>,
    operation: &StateOperation,
    backend: &Backend,
    json: &Path,
) -> Result<bool> {
    let task @ Task { private_dir, dirs, log, .. } = context.task;
    let [before, after, nothing] =
        ["before.tfstate", "after.tfstate", "empty.tfstate"].map(|name| private_dir.file(name));
    let in_backend = pull(context, &before).await?;
    let compared = match operation.command {
        StateCommand::MoveHere if in_backend.serial == 0 => {
            let detail = "There is nothing to move. Check backend-config and terraform-workspace. To start empty, set \
                          state-backend to furrow.";
            return Err(refuse("The code's backend has no state", detail));
        }
        StateCommand::MoveHere if uses_encryption(context)? => {
            let detail = "The engine would hand it over decrypted, and then refuse to read that. Copy the encrypted file \
                          from the backend, clear state-backend, and upload the file.";
            return Err(refuse("The state is encrypted", detail));
        }
        StateCommand::MoveHere => fs::write(&nothing, EMPTY_STATE).map(|()| [&nothing, &before])?,
        StateCommand::MoveBack => {
            fetch_state_to_move_back(task, &in_backend, &after).await.map(|()| [&before, &after])?
        }
        _ => edit_copy(context, operation, backend, &before, &after).await.map(|()| [&before, &after])?,
    };
    let plan = difference::as_plan(File::open(compared[0])?, File::open(compared[1])?).map_err(io::Error::other)?;
    let changes = plan["resource_changes"].as_array().map_or(&[][..], Vec::as_slice);
    if operation.command == StateCommand::MoveBack && in_backend.serial > task.job.moved_serial {
        // The two are equal if an earlier move has written the state, and was lost before it could say so.
        let outputs = |state: &Summary| serde_json::json!(state.outputs);
        if !changes.is_empty() || outputs(&in_backend) != outputs(&backend_state::read_pulled(&after)?) {
            let detail = format!(
                "It had serial {} when Furrow took it over, and has serial {} now. Nothing was changed. Download \
                 Furrow's state, and merge the two by hand.",
                task.job.moved_serial, in_backend.serial
            );
            return Err(refuse("Someone has written to the code's backend since the move", detail));
        }
    }
    log.info(&format!("{}. Nothing is written until this run is applied.\n", operation.title()));
    for change in changes {
        let verb = match (change["previous_address"].as_str(), change["change"]["actions"][0].as_str()) {
            (Some(from), _) => format!("moves from {from}"),
            (None, Some("forget")) => "leaves the state, and is not destroyed".into(),
            (None, Some("update")) if change["change"]["after"]["tainted"] == true => "is tainted".into(),
            (None, Some("update")) => "changes in the state".into(),
            _ => "joins the state".into(),
        };
        log.info(&format!("  {} {verb}", change["address"].as_str().unwrap_or_default()));
    }
    fs::write(json, plan.to_string())?;

    let create = |name| {
        _ = fs::remove_file(dirs.host(dirs::PLAN).join(name));
        File::create_new(dirs.host(dirs::PLAN).join(name))
    };
    if operation.command != StateCommand::MoveHere {
        // With the very next serial, the engine refuses the push if anyone writes to the backend first.
        let serial = match operation.command {
            StateCommand::MoveBack => backend_state::read_pulled(&after)?.serial.max(in_backend.serial + 1),
            _ => in_backend.serial + 1,
        };
        let mut target = BufWriter::new(create(NEW_STATE)?);
        copy_with_serial(File::open(&after)?, &mut target, serial).and_then(|()| io::Write::flush(&mut target))?;
    }
    let counts = Counts::of_plan(File::open(json)?).map_err(io::Error::other)?;
    let reviewed = Reviewed { lineage: in_backend.lineage, serial: in_backend.serial, counts };
    serde_json::to_writer(create(REVIEWED)?, &reviewed).map_err(io::Error::other)?;
    Ok(operation.command.moves_state() || !changes.is_empty())
}

pub(crate) async fn apply(context: &mut Context<'_>, operation: &StateOperation) -> Result<Outcome> {
    let task @ Task { job, private_dir, dirs, client, log, .. } = context.task;
    let open = |name| dirs.open(dirs::PLAN, name).ok_or_else(|| io::Error::other("the plan has saved no state"));
    let reviewed: Reviewed = serde_json::from_reader(open(REVIEWED)?).map_err(io::Error::other)?;
    // The new state goes where no script can swap it for one that was not reviewed.
    let is_pushed = operation.command != StateCommand::MoveHere;
    let new_state = is_pushed.then(|| as_input(task, NEW_STATE, open(NEW_STATE)?)).transpose()?;
    context.exports = Exports::restore(dirs, &log.mask)?;
    context.run_scripts(Point::BeforeApply).await?;
    if job.spec.terragrunt {
        context.run(Step::new(Command::Init, ["-input=false"]).named(LOCATE)).await?;
    }

    let current = private_dir.file("before.tfstate");
    let in_backend = pull(context, &current).await?;
    if (&in_backend.lineage, in_backend.serial) != (&reviewed.lineage, reviewed.serial) {
        let detail = format!(
            "The state had serial {} then, and has serial {} now. Nothing was changed. Start a new run.",
            reviewed.serial, in_backend.serial
        );
        return Err(fail(ProblemCode::StalePlan, "The state has changed since this run was planned", detail));
    }
    match new_state {
        Some(file) => {
            context.run(Step::new(Command::StatePush, [file])).await?;
            backend_state::report_copy(context).await;
        }
        None => client.store_moved_state(&current).await?,
    }
    log.info(match operation.command {
        StateCommand::MoveHere => "\nFurrow now keeps the state. The old backend is unchanged, so stop using it.",
        StateCommand::MoveBack => "\nThe code's backend now keeps the state.",
        _ => "\nThe state is written.",
    });
    Ok(Outcome::Applied { counts: reviewed.counts })
}
