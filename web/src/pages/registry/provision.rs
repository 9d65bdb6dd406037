//! A form from a module's inputs, which makes a workspace that runs it.

use askama::Template;
use axum::extract::{Query, State};
use axum::routing::get;
use axum::{Form, Router};
use furrow_core::access::{Action, Permitted};
use furrow_core::organizations::{self, Organization};
use furrow_core::projects::{self, Project};
use furrow_core::registry::modules::Module;
use furrow_core::registry::{self, Order};
use furrow_core::{App, Error};
use furrow_model::Engine;
use furrow_model::modules::{Input, Interface};

use crate::extract::{Listing, Pairs, Seen};
use crate::forms::Refusal;
use crate::paths;
use crate::render::{Result, form_page, go};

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
    /// The required ones first.
    fn inputs(&self) -> Vec<(&String, &Input)> {
        let mut inputs = Vec::from_iter(&self.interface.inputs);
        inputs.sort_by_key(|(_, input)| input.default.is_some());
        inputs
    }
}

async fn render(app: &App, module: Permitted<Module>, version: &str, error: Option<(Error, Pairs)>) -> Result {
    let organization = organizations::find(app, module.actor(), &module.organization).await?;
    let (version, interface) =
        super::module::chosen(app, &module, version).await?.ok_or(Error::NotFound("module version"))?;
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

async fn show(app: State<App>, Seen(module): Seen<Module>, Query(listing): Query<Listing>) -> Result {
    render(&app, module, &listing.version, None).await
}

async fn create(app: State<App>, Seen(module): Seen<Module>, Form(form): Form<Pairs>) -> Result {
    let values = form.0.iter().filter_map(|(name, value)| Some((name.strip_prefix("var.")?.to_owned(), value.clone())));
    let version = form.text("version").to_owned();
    let order = Order {
        version: version.clone(),
        name: form.text("name").into(),
        project: form.text("project").parse().map_err(|_| Error::NotFound("project"))?,
        engine: form.text("engine").parse().unwrap_or_default(),
        values: values.collect(),
    };
    match registry::provision(&app, &module, order).await {
        Ok(workspace) => go(&paths::workspace(&workspace)),
        Err(error) => render(&app, module, &version, Some((error, form))).await,
    }
}
