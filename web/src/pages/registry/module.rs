//! One module: what its versions hold, who uses them, and where they come from.

use askama::Template;
use axum::extract::{DefaultBodyLimit, Multipart, Query, State};
use axum::routing::{get, post};
use axum::{Form, Router};
use furrow_model::markdown;
use furrow_model::modules::Interface;
use furrow_registry::modules::uses::{self, Use};
use furrow_registry::modules::versions::{self, ModuleVersion};
use furrow_registry::modules::{self, Module, TagChanges};
use furrow_server::App;
use furrow_tenancy::access::{Action, Actor, Permitted};
use furrow_tenancy::organizations::{self, Organization};
use furrow_tenancy::sources::connections::{self, Connection};

use crate::extract::{InPath, Listing, Pairs, Params, Visible, with_file};
use crate::forms::{Refusal, once_confirmed};
use crate::render::{Result, form_page, redirect};
use crate::{paths, show};

pub fn routes() -> Router<App> {
    Router::new()
        .route("/app/{organization}/new-module", get(show_new).post(create))
        .route("/app/{organization}/modules/{module}", get(show))
        .route("/app/{organization}/modules/{module}/settings", get(show_settings).post(update))
        .route("/app/{organization}/modules/{module}/versions", post(upload).layer(DefaultBodyLimit::disable()))
        .route("/app/{organization}/modules/{module}/versions/{module_version}/withdraw", post(withdraw))
        .route("/app/{organization}/modules/{module}/delete", post(delete))
}

impl InPath for Module {
    async fn find(app: &App, actor: &Actor, params: &Params) -> Result<Permitted<Self>> {
        Ok(modules::find(app, actor, params.parse("module")?).await?)
    }
}

fn changes(form: &Pairs) -> TagChanges {
    TagChanges {
        connection: Some(form.text("connection").parse().ok()),
        identifier: form.typed("repository"),
        folder: form.typed("folder"),
        prefix: form.typed("prefix"),
    }
}

#[derive(Template)]
#[template(path = "registry/new_module.html")]
struct NewModulePage {
    organization: Permitted<Organization>,
    connections: Vec<Permitted<Connection>>,
    refusal: Refusal,
}

async fn render_new(app: &App, organization: Permitted<Organization>, refusal: Refusal) -> Result {
    organization.require(Action::ManageModules)?;
    form_page(
        refusal.status(),
        NewModulePage { connections: connections::list(app, &organization).await?, organization, refusal },
    )
}

async fn show_new(app: State<App>, Visible(organization): Visible<Organization>) -> Result {
    render_new(&app, organization, Refusal::default()).await
}

async fn create(app: State<App>, Visible(organization): Visible<Organization>, Form(form): Form<Pairs>) -> Result {
    match modules::create(&app, &organization, (form.text("name"), form.text("provider")), changes(&form)).await {
        Ok(module) => redirect(&paths::module(&module)),
        Err(error) => render_new(&app, organization, Refusal::of(error)?.in_form("", form)).await,
    }
}

/// Loads the requested version and its interface, or the latest version if `typed` is empty.
pub(super) async fn requested_version(
    app: &App,
    module: &Permitted<Module>,
    typed: &str,
) -> Result<Option<(ModuleVersion, Interface)>> {
    let Some(version) = (if typed.is_empty() { module.latest() } else { Some(module.version(typed)?) }) else {
        return Ok(None);
    };
    Ok(Some((version.clone(), versions::interface(app, module, &version.version).await?)))
}

#[derive(Template)]
#[template(path = "registry/module.html")]
struct ModulePage<'a> {
    organization: Permitted<Organization>,
    module: Permitted<Module>,
    host: &'a str,
    shown: Option<(ModuleVersion, Interface)>,
    uses: Vec<Use>,
    hidden_uses: usize,
}

impl ModulePage<'_> {
    fn snippet(&self, version: &ModuleVersion, interface: &Interface) -> String {
        let required = interface.inputs.iter().filter(|(_, input)| input.default.is_none());
        let inputs = String::from_iter(required.map(|(name, _)| format!("\n  {name} = var.{name}")));
        let (name, gap) = (&self.module.name, if inputs.is_empty() { "" } else { "\n" });
        let label = if name.starts_with(|c: char| c.is_ascii_digit()) { "this" } else { name };
        format!(
            "module \"{label}\" {{\n  source  = \"{}/{}\"\n  version = \"{}\"{gap}{inputs}\n}}",
            self.host,
            self.module.address(),
            version.version
        )
    }
}

async fn show(app: State<App>, Visible(module): Visible<Module>, Query(listing): Query<Listing>) -> Result {
    let organization = organizations::find(&app, module.actor(), &module.organization).await?;
    let (shown, (uses, hidden_uses)) =
        (requested_version(&app, &module, &listing.version).await?, uses::list(&app, &module).await?);
    crate::render::page(ModulePage {
        organization,
        module,
        host: furrow_registry::host(&app),
        shown,
        uses,
        hidden_uses,
    })
}

#[derive(Template)]
#[template(path = "registry/module_settings.html")]
struct Settings {
    organization: Permitted<Organization>,
    module: Permitted<Module>,
    connections: Vec<Permitted<Connection>>,
    uses: Vec<Use>,
    refusal: Refusal,
}

impl Settings {
    fn stored(&self) -> Pairs {
        Pairs::of(self.module.source.iter().cloned().flat_map(|it| {
            let connection = it.connection.map(String::from).unwrap_or_default();
            [("connection", connection), ("repository", it.identifier), ("folder", it.folder), ("prefix", it.prefix)]
        }))
    }

    fn users(&self, version: &ModuleVersion) -> String {
        Vec::from_iter(self.uses.iter().filter(|it| it.version_id == version.id).map(|it| it.workspace.name.as_str()))
            .join(", ")
    }
}

async fn render_settings(app: &App, module: Permitted<Module>, refusal: Refusal) -> Result {
    module.require(Action::ManageModules)?;
    let organization = organizations::find(app, module.actor(), &module.organization).await?;
    let (connections, (uses, _)) = (connections::list(app, &organization).await?, uses::list(app, &module).await?);
    form_page(refusal.status(), Settings { organization, module, connections, uses, refusal })
}

async fn show_settings(app: State<App>, Visible(module): Visible<Module>) -> Result {
    render_settings(&app, module, Refusal::default()).await
}

async fn update(app: State<App>, Visible(module): Visible<Module>, Form(form): Form<Pairs>) -> Result {
    match modules::update(&app, &module, changes(&form)).await {
        Ok(_) => redirect(&paths::module(&module)),
        Err(error) => render_settings(&app, module, Refusal::of(error)?.in_form("", form)).await,
    }
}

async fn upload(app: State<App>, Visible(module): Visible<Module>, form: Multipart) -> Result {
    let (server, target) = (&app, &module);
    let publish =
        |typed: Pairs, body| async move { versions::upload(server, target, typed.text("version"), body).await };
    let (typed, result) = with_file(form, "archive", publish).await;
    match result {
        Ok(()) => redirect(&paths::module(&module)),
        Err(error) => render_settings(&app, module, Refusal::of(error)?.in_form("upload", typed)).await,
    }
}

async fn withdraw(app: State<App>, Visible(module): Visible<Module>, params: Params) -> Result {
    versions::withdraw(&app, &module, params.text("module_version")).await?;
    redirect(&format!("{}/settings", paths::module(&module)))
}

async fn delete(app: State<App>, Visible(module): Visible<Module>, Form(form): Form<Pairs>) -> Result {
    match once_confirmed(&form, &module.name, modules::delete(&app, &module)).await {
        Ok(()) => super::home(&module.organization),
        Err(error) => render_settings(&app, module, Refusal::of(error)?.in_form("delete", form)).await,
    }
}
