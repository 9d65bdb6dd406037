use askama::Template;
use axum::extract::State;
use axum::routing::{get, post};
use axum::{Form, Router};
use furrow_core::App;
use furrow_core::access::Permitted;
use furrow_core::variables::{self, Changes, Listed};
use furrow_core::workspaces::Workspace;
use furrow_model::ids::VariableId;
use furrow_model::variables::Category;
use serde::Deserialize;

use crate::extract::{Params, Seen};
use crate::paths;
use crate::render::{Refusal, Result, form_page, go};

pub fn routes() -> Router<App> {
    Router::new()
        .route("/variables", get(show).post(save))
        .route("/variables/{variable}", get(show).post(save))
        .route("/variables/{variable}/delete", post(delete))
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Fields {
    key: String,
    value: String,
    category: Option<Category>,
    description: String,
    hcl: bool,
    sensitive: bool,
}

#[derive(Template)]
#[template(path = "variables.html")]
struct Variables {
    workspace: Permitted<Workspace>,
    variables: Vec<Listed>,
    editing: Option<Listed>,
    form: Fields,
    refusal: Refusal,
}

async fn edited(app: &App, workspace: &Permitted<Workspace>, params: &Params) -> Result<Option<Listed>> {
    if params.text("variable").is_empty() {
        return Ok(None);
    }
    Ok(Some(variables::find(app, workspace, params.parse("variable")?).await?))
}

async fn render(
    app: &App,
    workspace: Permitted<Workspace>,
    editing: Option<Listed>,
    form: Fields,
    refusal: Refusal,
) -> Result {
    let variables = variables::list(app, &workspace).await?;
    form_page(refusal.status(), Variables { workspace, variables, editing, form, refusal })
}

async fn show(State(app): State<App>, Seen(workspace): Seen<Workspace>, params: Params) -> Result {
    let editing = edited(&app, &workspace, &params).await?;
    let form = editing.as_ref().map_or_else(Fields::default, |stored| Fields {
        key: stored.key.clone(),
        value: stored.value.clone().unwrap_or_default(),
        category: Some(stored.category),
        description: stored.description.clone(),
        hcl: stored.hcl,
        sensitive: stored.value.is_none(),
    });
    render(&app, workspace, editing, form, Refusal::default()).await
}

async fn save(
    State(app): State<App>,
    Seen(workspace): Seen<Workspace>,
    params: Params,
    Form(form): Form<Fields>,
) -> Result {
    let editing = edited(&app, &workspace, &params).await?;
    // A browser sends every line break as CRLF, whatever was typed or stored.
    let typed = form.value.replace("\r\n", "\n");
    let is_untouched = |stored: &Listed| stored.value.as_deref().unwrap_or_default().replace("\r\n", "\n") == typed;
    let changes = Changes {
        key: Some(form.key.clone()),
        value: (!editing.as_ref().is_some_and(is_untouched)).then_some(typed),
        category: form.category,
        hcl: Some(form.hcl),
        sensitive: Some(form.sensitive),
        description: Some(form.description.clone()),
    };
    match variables::save(&app, &workspace, editing.as_ref().map(|stored| stored.id), changes).await {
        Ok(_) => go(&paths::tab(&workspace, "variables")),
        Err(error) => render(&app, workspace, editing, form, Refusal::of(error)?).await,
    }
}

async fn delete(State(app): State<App>, Seen(workspace): Seen<Workspace>, params: Params) -> Result {
    variables::delete(&app, &workspace, params.parse::<VariableId>("variable")?).await?;
    go(&paths::tab(&workspace, "variables"))
}
