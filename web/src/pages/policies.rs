//! The list of policies and their sets, and the page on which a policy is written.

use askama::Template;
use axum::extract::{Query, State};
use axum::routing::{get, post};
use axum::{Form, Router};
use furrow_automation::policies::sets::{self, PolicySet};
use furrow_automation::policies::{self, Changes, Policy, trials};
use furrow_model::automation::policies::{Answer, EXAMPLES, Evaluation, Level};
use furrow_runs::runs::Run;
use furrow_server::App;
use furrow_tenancy::access::{Action, Permitted};
use furrow_tenancy::organizations::Organization;

use super::past_runs;
use crate::extract::{Pairs, Params, Visible};
use crate::forms::{Refusal, once_confirmed};
use crate::paths;
use crate::render::{Result, form_page, page, redirect};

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
    past_runs: Vec<Permitted<Run>>,
    trial: Option<(Permitted<Run>, Evaluation)>,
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

/// What the editor shows in place of the stored policy.
#[derive(Default)]
struct Draft {
    fields: Option<Pairs>,
    trial: Option<(Permitted<Run>, Evaluation)>,
    refusal: Refusal,
}

async fn render(
    app: &App,
    organization: Permitted<Organization>,
    policy: Option<Permitted<Policy>>,
    draft: Draft,
) -> Result {
    let Draft { fields, trial, refusal } = draft;
    let stored = policy.as_deref().cloned().map(|Policy { name, description, query, level, source, .. }| {
        Pairs::of([
            ("name", name),
            ("description", description),
            ("query", query),
            ("level", level.to_string()),
            ("source", source),
        ])
    });
    let stored = fields.or(stored).unwrap_or_else(|| Pairs::of([("source", EXAMPLES[0].1.to_owned())]));
    let past_runs =
        past_runs::list(app, &organization, |run| run.allows(Action::ManagePolicies) && trials::has_plan(run)).await?;
    form_page(refusal.status(), PolicyPage { organization, policy, stored, past_runs, trial, refusal })
}

async fn show(
    app: State<App>,
    Visible(organization): Visible<Organization>,
    params: Params,
    Query(query): Query<Pairs>,
) -> Result {
    let policy = find_if_named(&app, &organization, &params).await?;
    let example = EXAMPLES.into_iter().find(|it| it.0 == query.text("example") && policy.is_none());
    let fields = example.map(|(name, source)| Pairs::of([("name", name.to_owned()), ("source", source.to_owned())]));
    render(&app, organization, policy, Draft { fields, ..Draft::default() }).await
}

async fn try_on_past_run(app: &App, organization: &Permitted<Organization>, form: Pairs) -> Result<Draft> {
    let tried = async {
        let run = past_runs::chosen(app, organization, &form).await?;
        trials::try_on(app, &run, form.text("source"), form.text("query")).await.map(|result| (run, result))
    };
    Ok(match tried.await {
        Ok(trial) => Draft { fields: Some(form), trial: Some(trial), ..Draft::default() },
        Err(error) => Draft { refusal: Refusal::of(error)?.in_form("", form), ..Draft::default() },
    })
}

async fn save(
    app: State<App>,
    Visible(organization): Visible<Organization>,
    params: Params,
    Form(form): Form<Pairs>,
) -> Result {
    let ([name, query, source], description) =
        (["name", "query", "source"].map(|name| form.typed(name)), form.description());
    let changes = Changes { name, description, query, source, level: form.parse_all("level")?.pop() };
    let policy = find_if_named(&app, &organization, &params).await?;
    if form.is_on("try") {
        let draft = try_on_past_run(&app, &organization, form).await?;
        return render(&app, organization, policy, draft).await;
    }
    let saved = match &policy {
        Some(policy) => policies::update(&app, policy, changes).await,
        None => policies::create(&app, &organization, changes).await,
    };
    match saved {
        Ok(saved) => crate::frame::redirect_with_toast(
            &paths::organization_page(&saved.organization, "policies"),
            "The policy is saved.",
        ),
        Err(error) => {
            render(
                &app,
                organization,
                policy,
                Draft { refusal: Refusal::of(error)?.in_form("", form), ..Draft::default() },
            )
            .await
        }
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
        Err(error) => {
            render(
                &app,
                organization,
                Some(policy),
                Draft { refusal: Refusal::of(error)?.in_form("delete", form), ..Draft::default() },
            )
            .await
        }
    }
}
