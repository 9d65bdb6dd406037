//! The start page: the runs that need the visitor's attention, and recent runs.

use askama::Template;
use axum::Router;
use axum::extract::State;
use axum::routing::get;
use furrow_platform::wakeups::Topic;
use furrow_platform::{Error, Page, Paged};
use furrow_runs::runs::Run;
use furrow_server::App;
use furrow_server::activity::{self, Attention};
use furrow_tenancy::access::{Action, Actor, Permitted};
use furrow_tenancy::accounts;
use furrow_tenancy::api_tokens::expiry::{self, Expiring};
use furrow_tenancy::organizations::{self, Organization};
use furrow_tenancy::workspaces::{self, Filter, Workspace};

use crate::frame::Sidebar;
use crate::live::{self, Update, View};
use crate::paths;
use crate::render::{Result, page};
use crate::session::Visitor;

/// With more organizations than this, the page names them without their workspaces.
const MAX_EXPANDED_ORGANIZATIONS: usize = 4;

type Workspaces = Paged<Permitted<Workspace>>;

pub fn routes() -> Router<App> {
    Router::new().route("/", get(show)).route("/live", get(stream_updates))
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
    expiring_tokens: Vec<Expiring>,
}

impl Home {
    /// A user who has one organization gets its sidebar here too.
    fn sidebar(&self) -> Sidebar {
        match &self.organizations[..] {
            [(organization, _)] => Sidebar::within(&organization.name, organization),
            _ => Sidebar::outside(),
        }
    }
}

async fn show(app: State<App>, Visitor(actor): Visitor) -> Result {
    let (all, mut organizations) = (organizations::list(&app, &actor).await?, Vec::new());
    for organization in &all {
        let mut some = None;
        if all.len() <= MAX_EXPANDED_ORGANIZATIONS {
            some = Some(workspaces::browse(&app, organization, &Filter::default(), Page::new(None, Some(8))).await?);
        }
        organizations.push((organization.clone(), some));
    }
    let user = accounts::users::own(&app, &actor).await?;
    let needs_password = !user.has_password() && !user.uses_sso;
    let update = HomeView.update(&app, &actor).await?;
    let awaits_resume = furrow_server::backup::resuming::is_awaited(&app).await?;
    let expiring_tokens = expiry::made_by(&app, &actor).await?;
    page(Home {
        update,
        organizations,
        is_administrator: actor.site_admin,
        needs_password,
        awaits_resume,
        expiring_tokens,
    })
}

async fn stream_updates(State(app): State<App>, Visitor(actor): Visitor) -> Result {
    let topics = organizations::list(&app, &actor).await?.iter().map(|it| Topic::organization(it.id)).collect();
    Ok(live::stream_updates(app, actor, topics, HomeView))
}
