//! The list of policies and their sets, and the page on which a policy is written.

use askama::Template;
use axum::extract::State;
use axum::routing::{get, post};
use axum::{Form, Router};
use furrow_core::App;
use furrow_core::access::{Action, Permitted};
use furrow_core::organizations::Organization;
use furrow_core::policies::sets::{self, PolicySet};
use furrow_core::policies::{self, Changes, Policy};
use furrow_model::policies::Level;

use crate::extract::{Pairs, Params, Seen};
use crate::forms::{Refusal, once_confirmed};
use crate::paths;
use crate::render::{Result, form_page, go, page};

const EXAMPLE: &str = r#"package terraform

deny contains message if {
	some resource in input.plan.resource_changes
	"delete" in resource.change.actions
	message := sprintf("%s would be destroyed", [resource.address])
}
"#;

pub fn routes() -> Router<App> {
    Router::new()
        .route("/app/{organization}/policies", get(list))
        .route("/app/{organization}/new-policy", get(show).post(save))
        .route("/app/{organization}/policies/{policy}", get(show).post(save))
        .route("/app/{organization}/policies/{policy}/delete", post(delete))
}

fn meaning(level: &Level) -> &'static str {
    match level {
        Level::Advisory => "Advisory: it only warns",
        Level::SoftMandatory => "Soft-mandatory: it blocks until it is overridden",
        Level::Mandatory => "Mandatory: it blocks",
    }
}

#[derive(Template)]
#[template(path = "policies/list.html")]
struct List {
    organization: Permitted<Organization>,
    policies: Vec<Permitted<Policy>>,
    sets: Vec<Permitted<PolicySet>>,
}

async fn list(app: State<App>, Seen(organization): Seen<Organization>) -> Result {
    page(List {
        policies: policies::list(&app, &organization).await?,
        sets: sets::list(&app, &organization).await?,
        organization,
    })
}

#[derive(Template)]
#[template(path = "policies/policy.html")]
struct One {
    organization: Permitted<Organization>,
    policy: Option<Permitted<Policy>>,
    stored: Pairs,
    refusal: Refusal,
}

/// `None` on the page for a new one.
async fn named(
    app: &App,
    organization: &Permitted<Organization>,
    params: &Params,
) -> Result<Option<Permitted<Policy>>> {
    if params.text("policy").is_empty() {
        return Ok(organization.require(Action::ManagePolicies).map(|()| None)?);
    }
    Ok(Some(policies::find(app, organization.actor(), params.parse("policy")?).await?))
}

fn render(organization: Permitted<Organization>, policy: Option<Permitted<Policy>>, refusal: Refusal) -> Result {
    let stored = match policy.as_deref().cloned() {
        Some(Policy { name, description, query, level, source, .. }) => Pairs::of([
            ("name", name),
            ("description", description),
            ("query", query),
            ("level", level.to_string()),
            ("source", source),
        ]),
        None => Pairs::of([("source", EXAMPLE.to_owned())]),
    };
    form_page(refusal.status(), One { organization, policy, stored, refusal })
}

async fn show(app: State<App>, Seen(organization): Seen<Organization>, params: Params) -> Result {
    let policy = named(&app, &organization, &params).await?;
    render(organization, policy, Refusal::default())
}

async fn save(
    app: State<App>,
    Seen(organization): Seen<Organization>,
    params: Params,
    Form(form): Form<Pairs>,
) -> Result {
    let [name, description, query, source] = ["name", "description", "query", "source"].map(|name| form.typed(name));
    let changes = Changes { name, description, query, source, level: form.parse_all("level")?.pop() };
    let policy = named(&app, &organization, &params).await?;
    let saved = match &policy {
        Some(policy) => policies::update(&app, policy, changes).await,
        None => policies::create(&app, &organization, changes).await,
    };
    match saved {
        Ok(saved) => go(&paths::organization_page(&saved.organization, "policies")),
        Err(error) => render(organization, policy, Refusal::of(error)?.in_form("", form)),
    }
}

async fn delete(
    app: State<App>,
    Seen(organization): Seen<Organization>,
    params: Params,
    Form(form): Form<Pairs>,
) -> Result {
    let policy = policies::find(&app, organization.actor(), params.parse("policy")?).await?;
    match once_confirmed(&form, &policy.name, policies::delete(&app, &policy)).await {
        Ok(()) => go(&paths::organization_page(&policy.organization, "policies")),
        Err(error) => render(organization, Some(policy), Refusal::of(error)?.in_form("delete", form)),
    }
}
