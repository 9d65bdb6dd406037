//! The notifications of a workspace, a project, a team or an organization, with their deliveries.

use askama::Template;
use axum::extract::{FromRequestParts, State};
use axum::http::request::Parts;
use axum::routing::{get, post};
use axum::{Form, Router};
use furrow_automation::notifications::{self, Changes, Delivery, Notification, Subscriber};
use furrow_model::automation::notices::{Destination, Trigger};
use furrow_platform::Error;
use furrow_server::App;
use furrow_tenancy::access::{Actor, Permitted};
use furrow_tenancy::organizations::Organization;
use furrow_tenancy::organizations::projects::Project;
use furrow_tenancy::organizations::teams::Team;
use furrow_tenancy::organizations::teams::memberships::{self, Membership};
use furrow_tenancy::workspaces::Workspace;

use crate::extract::{Pairs, Params, Visible};
use crate::forms::FormOutcome;
use crate::paths;
use crate::render::{PageError, Result, form_page, redirect};

pub fn routes() -> Router<App> {
    let below_owner = Router::new()
        .route("/", get(show).post(save))
        .route("/{notification}", get(show).post(save))
        .route("/{notification}/test", post(test))
        .route("/{notification}/delete", post(delete));
    Router::new()
        .nest("/app/{organization}/workspaces/{workspace}/notifications", below_owner.clone())
        .nest("/app/{organization}/projects/{project}/notifications", below_owner.clone())
        .nest("/app/{organization}/teams/{team}/notifications", below_owner.clone())
        .nest("/app/{organization}/notifications", below_owner)
}

/// The object whose notifications the path names.
enum Owner {
    Workspace(Box<Permitted<Workspace>>),
    Project(Permitted<Organization>, Permitted<Project>),
    Team(Permitted<Organization>, Permitted<Team>),
    Organization(Permitted<Organization>),
}

impl FromRequestParts<App> for Owner {
    type Rejection = PageError;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self> {
        let params = Params::from_request_parts(parts, app).await?;
        let is_named = |name| !params.text(name).is_empty();
        if is_named("workspace") {
            return Ok(Self::Workspace(Box::new(Visible::from_request_parts(parts, app).await?.0)));
        }
        let Visible(organization) = Visible::from_request_parts(parts, app).await?;
        Ok(if is_named("project") {
            Self::Project(organization, Visible::from_request_parts(parts, app).await?.0)
        } else if is_named("team") {
            Self::Team(organization, Visible::from_request_parts(parts, app).await?.0)
        } else {
            Self::Organization(organization)
        })
    }
}

impl Owner {
    fn actor(&self) -> &Actor {
        match self {
            Self::Workspace(it) => it.actor(),
            Self::Project(it, _) | Self::Team(it, _) | Self::Organization(it) => it.actor(),
        }
    }

    fn subscriber(&self) -> Subscriber {
        match self {
            Self::Workspace(it) => Subscriber::Workspace(it.id),
            Self::Project(_, it) => Subscriber::Project(it.id),
            Self::Team(_, it) => Subscriber::Team(it.id),
            Self::Organization(it) => Subscriber::Organization(it.id),
        }
    }

    async fn permitted(&self, app: &App) -> Result<Permitted<Subscriber>, Error> {
        self.subscriber().permitted_to(app, self.actor()).await
    }

    /// The address of the list of its notifications.
    fn path(&self) -> String {
        match self {
            Self::Workspace(it) => paths::tab(it, "notifications"),
            Self::Project(_, it) => format!("/app/{}/projects/{}/notifications", it.organization, it.id),
            Self::Team(_, it) => format!("/app/{}/teams/{}/notifications", it.organization, it.id),
            Self::Organization(it) => paths::organization_page(&it.name, "notifications"),
        }
    }
}

fn title(destination: &Destination) -> &'static str {
    match destination {
        Destination::Generic => "A webhook",
        Destination::Slack => "Slack",
        Destination::Teams => "Microsoft Teams",
        Destination::Email => "Email",
    }
}

fn trigger_label(trigger: &Trigger) -> &'static str {
    match trigger {
        Trigger::Created => "A run is created",
        Trigger::Planning => "A run begins to plan",
        Trigger::NeedsAttention => "A run needs a decision",
        Trigger::Applying => "A run begins to apply",
        Trigger::Completed => "A run succeeds, or is discarded",
        Trigger::Errored => "A run fails, or is canceled",
        Trigger::Drifted => "Drift is found",
        Trigger::AssessmentFailed => "A drift check fails",
        Trigger::CheckFailure => "A check block in the code fails",
        Trigger::DestroyReminder => "An auto-destroy is a day away",
        Trigger::DestroyResults => "An auto-destroy has ended",
        Trigger::Finding => "A resource keeps changing",
        Trigger::ChangeRequest => "A change request is created",
        Trigger::Verification => "A test",
    }
}

fn stored(it: Option<&Notification>) -> Pairs {
    let Some(it) = it else {
        let usual =
            [Trigger::NeedsAttention, Trigger::Errored, Trigger::Drifted, Trigger::DestroyReminder, Trigger::Finding];
        return Pairs::of(usual.map(|trigger| ("trigger", trigger.to_string())));
    };
    let fields = [
        ("name", it.name.clone()),
        ("destination", it.destination.to_string()),
        ("url", it.url().to_owned()),
        ("addresses", it.email_addresses.join(", ")),
        ("paused", (!it.enabled).to_string()),
    ];
    let triggers = it.triggers.iter().map(|trigger| ("trigger", trigger.to_string()));
    Pairs::of(fields.into_iter().chain(triggers).chain(it.users.iter().map(|user| ("user", user.to_string()))))
}

#[derive(Template)]
#[template(path = "notifications/list.html")]
struct Notifications {
    here: String,
    /// The notifications, each with its latest delivery.
    all: Vec<(Permitted<Notification>, Option<Delivery>)>,
    editing: Option<Permitted<Notification>>,
    history: Vec<Delivery>,
    members: Vec<Permitted<Membership>>,
    form: Pairs,
    news: FormOutcome,
}

#[derive(Template)]
#[template(path = "notifications/of_workspace.html")]
struct WorkspacePage {
    workspace: Permitted<Workspace>,
    list: Notifications,
}

#[derive(Template)]
#[template(path = "notifications/of_others.html")]
struct OtherPage {
    organization: Permitted<Organization>,
    owner: String,
    /// The workspaces that its notifications tell of.
    reach: &'static str,
    list: Notifications,
}

async fn find(app: &App, owner: &Owner, params: &Params) -> Result<Permitted<Notification>> {
    let found = notifications::find(app, owner.actor(), params.parse("notification")?).await?;
    if found.subscriber == owner.subscriber() { Ok(found) } else { Err(Error::NotFound("notification").into()) }
}

async fn find_if_named(app: &App, owner: &Owner, params: &Params) -> Result<Option<Permitted<Notification>>> {
    if params.text("notification").is_empty() { Ok(None) } else { find(app, owner, params).await.map(Some) }
}

async fn render(
    app: &App,
    owner: Owner,
    editing: Option<Permitted<Notification>>,
    typed: Option<Pairs>,
    news: FormOutcome,
) -> Result {
    let (subscriber, mut all, mut history) = (owner.permitted(app).await?, Vec::new(), Vec::new());
    for it in notifications::list(app, &subscriber).await? {
        match &editing {
            None => all.push((it.clone(), notifications::history(app, &it).await?.into_iter().next())),
            Some(editing) if editing.id == it.id => history = notifications::history(app, &it).await?,
            Some(_) => {}
        }
    }
    let form = typed.unwrap_or_else(|| stored(editing.as_deref()));
    let mut members = memberships::list(app, &subscriber).await?;
    members.retain(|member| member.user_id.is_some() && !member.email.is_empty());
    let status = news.refusal.status();
    let list = Notifications { here: owner.path(), all, editing, history, members, form, news };
    let (owner, reach, organization) = match owner {
        Owner::Workspace(workspace) => return form_page(status, WorkspacePage { workspace: *workspace, list }),
        Owner::Project(it, project) => (format!("the project {}", project.name), "all of the project's workspaces", it),
        Owner::Team(it, team) => (format!("the team {}", team.name), "the workspaces that the team may see", it),
        Owner::Organization(it) => (it.name.clone(), "all of the organization's workspaces", it),
    };
    form_page(status, OtherPage { organization, owner, reach, list })
}

async fn show(app: State<App>, owner: Owner, params: Params) -> Result {
    let editing = find_if_named(&app, &owner, &params).await?;
    render(&app, owner, editing, None, FormOutcome::default()).await
}

/// Reads the form. Fields that the page hides for the chosen destination count as empty.
fn changes(form: &Pairs) -> Result<Changes, Error> {
    let destination = form.parse_all("destination")?.pop();
    let (is_email, is_signed) =
        (destination == Some(Destination::Email), destination == Some(Destination::Generic) && !form.is_on("unsigned"));
    let addresses = form.text("addresses").split([',', ';', ' ']).filter(|_| is_email).map(str::to_owned);
    Ok(Changes {
        name: form.typed("name"),
        destination,
        enabled: Some(!form.is_on("paused")),
        triggers: Some(form.parse_all("trigger")?),
        url: if is_email { Some(String::new()) } else { form.typed("url") },
        token: if is_signed { form.typed("token").filter(|token| !token.is_empty()) } else { Some(String::new()) },
        email_addresses: Some(addresses.collect()),
        users: Some(if is_email { form.parse_all("user")? } else { Vec::new() }),
    })
}

async fn save(app: State<App>, owner: Owner, params: Params, Form(form): Form<Pairs>) -> Result {
    let editing = find_if_named(&app, &owner, &params).await?;
    let saved = match &editing {
        Some(notification) => notifications::update(&app, notification, changes(&form)?).await,
        None => notifications::create(&app, &owner.permitted(&app).await?, changes(&form)?).await,
    };
    if let Ok(saved) = saved {
        return redirect(&format!("{}/{}", owner.path(), saved.id));
    }
    let form = form.without(&["token"]);
    render(&app, owner, editing, Some(form.clone()), FormOutcome::done(saved, "")?.in_form("", form)).await
}

async fn test(app: State<App>, owner: Owner, params: Params) -> Result {
    let notification = find(&app, &owner, &params).await?;
    let news = FormOutcome::done(notifications::verify(&app, &notification).await, "The test was delivered.")?;
    render(&app, owner, Some(notification), None, news.in_form("test", Pairs::default())).await
}

async fn delete(app: State<App>, owner: Owner, params: Params) -> Result {
    notifications::delete(&app, &find(&app, &owner, &params).await?).await?;
    redirect(&owner.path())
}
