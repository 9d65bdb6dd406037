//! The start page: what waits for the visitor, and what has happened lately.

use askama::Template;
use axum::Router;
use axum::extract::State;
use axum::routing::get;
use furrow_core::access::{Action, Actor, Permitted};
use furrow_core::activity::{self, Attention};
use furrow_core::organizations::{self, Organization};
use furrow_core::runs::Run;
use furrow_core::workspaces::{self, Filter, Workspace};
use furrow_core::{App, Error, Page, Paged, Topic, accounts};

use crate::extract::Visitor;
use crate::live::{self, Update, View};
use crate::paths;
use crate::render::{Result, page};

/// With more organizations than this, the page names them without their workspaces.
const FEW: usize = 4;

type Workspaces = Paged<Permitted<Workspace>>;

pub fn routes() -> Router<App> {
    Router::new().route("/", get(show)).route("/live", get(follow))
}

#[derive(Template)]
#[template(path = "activity.html")]
struct Activity {
    attention: Attention,
    recent: Vec<Permitted<Run>>,
}

struct HomeView;

impl View for HomeView {
    async fn update(&mut self, app: &App, actor: &Actor) -> Result<Update, Error> {
        let recent = activity::recent(app, actor, None, &[], Page::new(None, Some(15)));
        let (attention, recent) = tokio::try_join!(activity::attention(app, actor), recent)?;
        Update::of("activity", Activity { attention, recent: recent.items })
    }
}

#[derive(Template)]
#[template(path = "home.html")]
struct Home {
    update: Update,
    organizations: Vec<(Permitted<Organization>, Option<Workspaces>)>,
    is_administrator: bool,
    needs_password: bool,
    awaits_resume: bool,
}

async fn show(app: State<App>, Visitor(actor): Visitor) -> Result {
    let (all, mut organizations) = (organizations::list(&app, &actor).await?, Vec::new());
    for organization in &all {
        let mut some = None;
        if all.len() <= FEW {
            some = Some(workspaces::browse(&app, organization, &Filter::default(), Page::new(None, Some(8))).await?);
        }
        organizations.push((organization.clone(), some));
    }
    let user = accounts::users::own(&app, &actor).await?;
    let needs_password = !user.has_password() && !user.uses_sso;
    let update = HomeView.update(&app, &actor).await?;
    let awaits_resume = furrow_core::backup::resuming::is_awaited(&app).await?;
    page(Home { update, organizations, is_administrator: actor.site_admin, needs_password, awaits_resume })
}

async fn follow(State(app): State<App>, Visitor(actor): Visitor) -> Result {
    let topics = organizations::list(&app, &actor).await?.iter().map(|it| Topic::organization(it)).collect();
    Ok(live::follow(app, actor, topics, HomeView))
}
