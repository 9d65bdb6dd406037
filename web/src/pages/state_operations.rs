//! The forms that start a run to edit a workspace's state, or to move it.

use askama::Template;
use axum::extract::{Query, State};
use axum::routing::get;
use axum::{Form, Router};
use furrow_model::RunOptions;
use furrow_model::run::origin::Origin;
use furrow_model::run::state_operation::{StateCommand, StateOperation};
use furrow_platform::Error;
use furrow_runs::runs::{self, Request, state_operations};
use furrow_server::App;
use furrow_tenancy::access::{Action, Permitted};
use furrow_tenancy::workspaces::Workspace;

use crate::extract::{Pairs, Visible};
use crate::forms::Refusal;
use crate::paths;
use crate::render::{Result, form_page, page, redirect};

/// Each command that edits a state, with its label.
const EDITS: [(StateCommand, &str); 5] = [
    (StateCommand::Import, "Import"),
    (StateCommand::Move, "Move"),
    (StateCommand::Remove, "Remove"),
    (StateCommand::Taint, "Taint"),
    (StateCommand::Untaint, "Untaint"),
];

pub fn routes() -> Router<App> {
    Router::new().route("/state-operations", get(show).post(start))
}

#[derive(Template)]
#[template(path = "state/operations.html")]
struct Operations {
    workspace: Permitted<Workspace>,
    /// The query, or the form that was refused.
    given: Pairs,
    refusal: Refusal,
}

impl Operations {
    fn command(&self) -> StateCommand {
        let given = self.given.text("command").parse().ok();
        given.filter(|command: &StateCommand| !command.moves_state()).unwrap_or(StateCommand::Import)
    }

    fn offers_move(&self, command: StateCommand) -> bool {
        self.workspace.allows(state_operations::action_for(command))
            && state_operations::why_not_movable(&self.workspace, command).is_none()
    }
}

async fn show(Visible(workspace): Visible<Workspace>, Query(given): Query<Pairs>) -> Result {
    workspace.require(Action::Plan)?;
    workspace.require(Action::WriteState)?;
    page(Operations { workspace, given, refusal: Refusal::default() })
}

async fn start(app: State<App>, Visible(workspace): Visible<Workspace>, Form(form): Form<Pairs>) -> Result {
    workspace.require(Action::WriteState)?;
    let started = async {
        let command = form.parse_all("command")?.pop().ok_or_else(|| Error::invalid("", "Choose an operation."))?;
        let args = form.text("address").lines().chain([form.text("other")]);
        let options = RunOptions { state_operation: Some(StateOperation::new(command, args)), ..RunOptions::default() };
        let request = Request { message: form.text("message").into(), ..Request::new(Origin::Ui, options) };
        runs::create(&app, &workspace, request).await
    };
    match started.await {
        Ok(run) => redirect(&paths::run(&run)),
        Err(error) => {
            let refusal = Refusal::of(error)?;
            form_page(refusal.status(), Operations { workspace, given: form, refusal })
        }
    }
}
