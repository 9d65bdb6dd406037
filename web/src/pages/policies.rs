//! The list of policies and their sets, and the page on which a policy is written.

use askama::Template;
use axum::extract::State;
use axum::routing::{get, post};
use axum::{Form, Router};
use furrow_automation::policies::sets::{self, PolicySet};
use furrow_automation::policies::{self, Changes, Policy};
use furrow_model::automation::policies::Level;
use furrow_server::App;
use furrow_tenancy::access::{Action, Permitted};
use furrow_tenancy::organizations::Organization;

use crate::extract::{Pairs, Params, Visible};
use crate::forms::{Refusal, once_confirmed};
use crate::paths;
use crate::render::{Result, form_page, page, redirect};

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

fn level_label(level: &Level) -> &'static str {
    match level {
        Level::Advisory => "Advisory: it only warns",
        Level::SoftMandatory => "Soft-mandatory: it blocks until it is overridden",
        Level::Mandatory => "Mandatory: it blocks",
    }
}

#[derive(Template)]
#[template(path = "policies/list.html")]
struct PoliciesPage {
    organization: Permitted<Organization>,
    policies: Vec<Permitted<Policy>>,
    sets: Vec<Permitted<PolicySet>>,
}

async fn list(app: State<App>, Visible(organization): Visible<Organization>) -> Result {
    page(PoliciesPage {
        policies: policies::list(&app, &organization).await?,
        sets: sets::list(&app, &organization).await?,
        organization,
    })
}

#[derive(Template)]
#[template(path = "policies/policy.html")]
struct PolicyPage {
    organization: Permitted<Organization>,
    policy: Option<Permitted<Policy>>,
    stored: Pairs,
    refusal: Refusal,
}

/// Finds the policy that the path names. Returns `None` on the page for a new policy.
async fn find_if_named(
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
    form_page(refusal.status(), PolicyPage { organization, policy, stored, refusal })
}

async fn show(app: State<App>, Visible(organization): Visible<Organization>, params: Params) -> Result {
    let policy = find_if_named(&app, &organization, &params).await?;
    render(organization, policy, Refusal::default())
}

async fn save(
    app: State<App>,
    Visible(organization): Visible<Organization>,
    params: Params,
    Form(form): Form<Pairs>,
) -> Result {
    let [name, description, query, source] = ["name", "description", "query", "source"].map(|name| form.typed(name));
    let changes = Changes { name, description, query, source, level: form.parse_all("level")?.pop() };
    let policy = find_if_named(&app, &organization, &params).await?;
    let saved = match &policy {
        Some(policy) => policies::update(&app, policy, changes).await,
        None => policies::create(&app, &organization, changes).await,
    };
    match saved {
        Ok(saved) => redirect(&paths::organization_page(&saved.organization, "policies")),
        Err(error) => render(organization, policy, Refusal::of(error)?.in_form("", form)),
    }
}

async fn delete(
    app: State<App>,
    Visible(organization): Visible<Organization>,
    params: Params,
    Form(form): Form<Pairs>,
) -> Result {
    let policy = policies::find(&app, organization.actor(), params.parse("policy")?).await?;
    match once_confirmed(&form, &policy.name, policies::delete(&app, &policy)).await {
        Ok(()) => redirect(&paths::organization_page(&policy.organization, "policies")),
        Err(error) => render(organization, Some(policy), Refusal::of(error)?.in_form("delete", form)),
    }
}
