//! A form, generated from a module's inputs, that creates a workspace to run the module.

use askama::Template;
use axum::extract::{Query, State};
use axum::routing::get;
use axum::{Form, Router};
use furrow_model::Engine;
use furrow_model::modules::{Input, Interface};
use furrow_platform::Error;
use furrow_registry::modules::Module;
use furrow_registry::modules::provision::{self, ProvisionRequest};
use furrow_server::App;
use furrow_tenancy::access::{Action, Permitted};
use furrow_tenancy::organizations::projects::{self, Project};
use furrow_tenancy::organizations::{self, Organization};

use crate::extract::{Listing, Pairs, Visible};
use crate::forms::Refusal;
use crate::paths;
use crate::render::{Result, form_page, redirect};

pub fn routes() -> Router<App> {
    Router::new().route("/app/{organization}/modules/{module}/provision", get(show).post(create))
}

#[derive(Template)]
#[template(path = "registry/provision.html")]
struct Provision {
    organization: Permitted<Organization>,
    module: Permitted<Module>,
    version: String,
    interface: Interface,
    projects: Vec<Permitted<Project>>,
    refusal: Refusal,
}

impl Provision {
    /// Returns the module's inputs, with the required ones first.
    fn inputs(&self) -> Vec<(&String, &Input)> {
        let mut inputs = Vec::from_iter(&self.interface.inputs);
        inputs.sort_by_key(|(_, input)| input.default.is_some());
        inputs
    }
}

async fn render(app: &App, module: Permitted<Module>, version: &str, error: Option<(Error, Pairs)>) -> Result {
    let organization = organizations::find(app, module.actor(), &module.organization).await?;
    let (version, interface) =
        super::module::requested_version(app, &module, version).await?.ok_or(Error::NotFound("module version"))?;
    let mut projects = projects::list(app, &organization).await?;
    projects.retain(|project| project.allows(Action::CreateWorkspace));
    if projects.is_empty() {
        organization.require(Action::CreateWorkspace)?;
    }
    let refusal = match error {
        None => Refusal::default(),
        Some((error, mut form)) => {
            let is_secret = |name: &str| {
                name.strip_prefix("var.").and_then(|key| interface.inputs.get(key)).is_some_and(|it| it.sensitive)
            };
            form.0.retain(|(name, _)| !is_secret(name));
            Refusal::of(error)?.in_form("", form)
        }
    };
    form_page(
        refusal.status(),
        Provision { organization, module, version: version.version, interface, projects, refusal },
    )
}

async fn show(app: State<App>, Visible(module): Visible<Module>, Query(listing): Query<Listing>) -> Result {
    render(&app, module, &listing.version, None).await
}

async fn create(app: State<App>, Visible(module): Visible<Module>, Form(form): Form<Pairs>) -> Result {
    let values = form.0.iter().filter_map(|(name, value)| Some((name.strip_prefix("var.")?.to_owned(), value.clone())));
    let version = form.text("version").to_owned();
    let order = ProvisionRequest {
        version: version.clone(),
        name: form.text("name").into(),
        project: form.text("project").parse().map_err(|_| Error::NotFound("project"))?,
        engine: form.text("engine").parse().unwrap_or_default(),
        values: values.collect(),
    };
    match provision::provision(&app, &module, order).await {
        Ok(workspace) => redirect(&paths::workspace(&workspace)),
        Err(error) => render(&app, module, &version, Some((error, form))).await,
    }
}
