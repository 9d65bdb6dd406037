//! The values that a workspace's runs get, and where each comes from.

use askama::Template;
use axum::extract::State;
use axum::routing::{get, post};
use axum::{Form, Router};
use furrow_model::variables::Category;
use furrow_server::App;
use furrow_tenancy::access::Permitted;
use furrow_tenancy::variables::effective::{self, Effective};
use furrow_tenancy::workspaces::Workspace;

use super::variable_form::{Fields, VariableForm};
use crate::extract::{Pairs, Params, Visible};
use crate::paths;
use crate::render::{Result, form_page};

pub fn routes() -> Router<App> {
    Router::new()
        .route("/variables", get(show).post(save))
        .route("/pasted-variables", post(paste))
        .route("/variables/{variable}", get(show).post(save))
        .route("/variables/{variable}/delete", post(delete))
}

#[derive(Template)]
#[template(path = "variables.html")]
struct Variables {
    workspace: Permitted<Workspace>,
    values: Vec<Effective>,
    form: VariableForm,
}

async fn render(app: &App, workspace: Permitted<Workspace>, form: VariableForm) -> Result {
    form_page(form.refusal.status(), Variables { values: effective::list(app, &workspace).await?, workspace, form })
}

async fn show(State(app): State<App>, Visible(workspace): Visible<Workspace>, params: Params) -> Result {
    let form = VariableForm::open(&app, &workspace, &params).await?;
    render(&app, workspace, form).await
}

async fn save(
    State(app): State<App>,
    Visible(workspace): Visible<Workspace>,
    params: Params,
    Form(mut fields): Form<Fields>,
) -> Result {
    // A new value is sensitive if the code says so. An edited one becomes sensitive only if the form asks for
    // that, because a sensitive variable can never be read again.
    if params.text("variable").is_empty() && !fields.sensitive {
        let key = fields.key.trim();
        let input = if fields.category == Some(Category::Env) { key.strip_prefix("TF_VAR_") } else { Some(key) };
        if let Some(input) = input {
            fields.sensitive =
                furrow_vcs::survey::sensitive_variables(&app, &workspace).await.iter().any(|it| it == input);
        }
    }
    redirect_or_render(&app, workspace.clone(), VariableForm::save(&app, &workspace, &params, fields).await?).await
}

async fn paste(app: State<App>, Visible(workspace): Visible<Workspace>, Form(form): Form<Pairs>) -> Result {
    let marked = furrow_vcs::survey::sensitive_variables(&app, &workspace).await;
    redirect_or_render(&app, workspace.clone(), VariableForm::paste(&app, &workspace, form, &marked).await?).await
}

async fn delete(
    app: State<App>,
    Visible(workspace): Visible<Workspace>,
    params: Params,
    Form(form): Form<Pairs>,
) -> Result {
    redirect_or_render(&app, workspace.clone(), VariableForm::delete(&app, &workspace, &params, form).await?).await
}

async fn redirect_or_render(app: &App, workspace: Permitted<Workspace>, refused: Option<VariableForm>) -> Result {
    match refused {
        None => crate::frame::redirect_with_toast(&paths::tab(&workspace, "variables"), "The variables are saved."),
        Some(form) => render(app, workspace, form).await,
    }
}
