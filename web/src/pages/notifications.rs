//! A workspace's notifications, with their deliveries.

use askama::Template;
use axum::extract::State;
use axum::routing::{get, post};
use axum::{Form, Router};
use furrow_automation::notifications::{self, Changes, Delivery, Notification};
use furrow_model::automation::notices::{Destination, Trigger};
use furrow_platform::Error;
use furrow_server::App;
use furrow_tenancy::access::Permitted;
use furrow_tenancy::organizations::teams::memberships::{self, Membership};
use furrow_tenancy::workspaces::Workspace;

use crate::extract::{Pairs, Params, Visible};
use crate::forms::FormOutcome;
use crate::paths;
use crate::render::{Result, form_page, redirect};

pub fn routes() -> Router<App> {
    Router::new()
        .route("/notifications", get(show).post(save))
        .route("/notifications/{notification}", get(show).post(save))
        .route("/notifications/{notification}/test", post(test))
        .route("/notifications/{notification}/delete", post(delete))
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
#[template(path = "notifications.html")]
struct Notifications {
    workspace: Permitted<Workspace>,
    /// The notifications, each with its latest delivery.
    all: Vec<(Permitted<Notification>, Option<Delivery>)>,
    editing: Option<Permitted<Notification>>,
    history: Vec<Delivery>,
    members: Vec<Permitted<Membership>>,
    form: Pairs,
    news: FormOutcome,
}

async fn find(app: &App, workspace: &Permitted<Workspace>, params: &Params) -> Result<Permitted<Notification>> {
    let found = notifications::find(app, workspace.actor(), params.parse("notification")?).await?;
    if found.workspace_id == workspace.id { Ok(found) } else { Err(Error::NotFound("notification").into()) }
}

async fn find_if_named(
    app: &App,
    workspace: &Permitted<Workspace>,
    params: &Params,
) -> Result<Option<Permitted<Notification>>> {
    if params.text("notification").is_empty() { Ok(None) } else { find(app, workspace, params).await.map(Some) }
}

async fn render(
    app: &App,
    workspace: Permitted<Workspace>,
    editing: Option<Permitted<Notification>>,
    typed: Option<Pairs>,
    news: FormOutcome,
) -> Result {
    let (mut all, mut history) = (Vec::new(), Vec::new());
    for it in notifications::list(app, &workspace).await? {
        match &editing {
            None => all.push((it.clone(), notifications::history(app, &it).await?.into_iter().next())),
            Some(editing) if editing.id == it.id => history = notifications::history(app, &it).await?,
            Some(_) => {}
        }
    }
    let form = typed.unwrap_or_else(|| stored(editing.as_deref()));
    let mut members = memberships::list(app, &workspace).await?;
    members.retain(|member| member.user_id.is_some() && !member.email.is_empty());
    form_page(news.refusal.status(), Notifications { workspace, all, editing, history, members, form, news })
}

async fn show(app: State<App>, Visible(workspace): Visible<Workspace>, params: Params) -> Result {
    let editing = find_if_named(&app, &workspace, &params).await?;
    render(&app, workspace, editing, None, FormOutcome::default()).await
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

async fn save(
    app: State<App>,
    Visible(workspace): Visible<Workspace>,
    params: Params,
    Form(form): Form<Pairs>,
) -> Result {
    let editing = find_if_named(&app, &workspace, &params).await?;
    let saved = match &editing {
        Some(notification) => notifications::update(&app, notification, changes(&form)?).await,
        None => notifications::create(&app, &workspace, changes(&form)?).await,
    };
    if let Ok(saved) = saved {
        return redirect(&paths::tab(&workspace, &format!("notifications/{}", saved.id)));
    }
    let form = form.without(&["token"]);
    render(&app, workspace, editing, Some(form.clone()), FormOutcome::done(saved, "")?.in_form("", form)).await
}

async fn test(app: State<App>, Visible(workspace): Visible<Workspace>, params: Params) -> Result {
    let notification = find(&app, &workspace, &params).await?;
    let news = FormOutcome::done(notifications::verify(&app, &notification).await, "The test was delivered.")?;
    render(&app, workspace, Some(notification), None, news.in_form("test", Pairs::default())).await
}

async fn delete(app: State<App>, Visible(workspace): Visible<Workspace>, params: Params) -> Result {
    notifications::delete(&app, &find(&app, &workspace, &params).await?).await?;
    redirect(&paths::tab(&workspace, "notifications"))
}
