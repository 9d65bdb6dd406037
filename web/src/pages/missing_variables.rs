//! The variables that a workspace's code requires and that have no value yet.

use std::collections::BTreeMap;

use askama::Template;
use axum::extract::State;
use axum::routing::get;
use axum::{Form, Router};
use furrow_model::code::configuration::Declaration;
use furrow_model::variables::{Category, Variable};
use furrow_platform::Error;
use furrow_server::App;
use furrow_tenancy::access::{Action, Permitted};
use furrow_tenancy::variables;
use furrow_tenancy::workspaces::Workspace;
use furrow_vcs::survey;

use crate::extract::{Pairs, Visible};
use crate::forms::Refusal;
use crate::paths;
use crate::render::{Result, form_page, redirect};

pub fn routes() -> Router<App> {
    Router::new().route("/missing-variables", get(show).post(save))
}

#[derive(Template)]
#[template(path = "missing_variables.html")]
struct MissingVariablesPage {
    workspace: Permitted<Workspace>,
    /// The missing variables, or the reason why the repository cannot be read.
    missing: Result<Option<BTreeMap<String, Declaration>>, String>,
    refusal: Refusal,
}

async fn render(app: &App, workspace: Permitted<Workspace>, refusal: Refusal) -> Result {
    let missing = match survey::missing_variables(app, &workspace).await {
        Err(Error::Invalid { message, .. }) => Err(message),
        found => Ok(found?),
    };
    form_page(refusal.status(), MissingVariablesPage { workspace, missing, refusal })
}

async fn show(app: State<App>, Visible(workspace): Visible<Workspace>) -> Result {
    render(&app, workspace, Refusal::default()).await
}

async fn save(app: State<App>, Visible(workspace): Visible<Workspace>, Form(form): Form<Pairs>) -> Result {
    let variable = |(name, value): &(String, String)| {
        let key = name.strip_prefix("var.").filter(|_| !value.is_empty())?;
        let (hcl, sensitive) = (form.has("hcl", key), form.has("sensitive", key));
        Some(Variable {
            key: key.to_owned(),
            value: value.replace("\r\n", "\n"),
            category: Category::Terraform,
            hcl,
            sensitive,
        })
    };
    match variables::save_all(&app, &workspace, form.0.iter().filter_map(variable).collect()).await {
        Ok(()) => redirect(&paths::workspace(&workspace)),
        Err(error) => render(&app, workspace, Refusal::of(error)?.in_form("", form)).await,
    }
}
