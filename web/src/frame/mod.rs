//! The frame around every page: the sidebar, the tabs of a workspace, and the toast that follows a saved form.
//!
//! The frame needs the request's address and its user. The layer keeps both in a task-local value, so that handlers
//! need not pass them to their templates.

pub mod places;

use std::cell::RefCell;

use askama::Template;
use axum::extract::Request;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum_extra::extract::CookieJar;
use axum_extra::extract::cookie::{Cookie, SameSite};
use furrow_platform::scope::Scope;
use furrow_tenancy::access::{Actor, Permitted};
use furrow_tenancy::workspaces::Workspace;

use self::places::{ORGANIZATION_PAGES, Place, WORKSPACE_SETTINGS, WORKSPACE_TABS};
use crate::paths;
use crate::render::{Result, redirect};

const TOAST_COOKIE: &str = "furrow_toast";

#[derive(Clone, Default)]
struct Visit {
    /// The path and query of the page. For a form's request, that of the page which has the form.
    address: String,
    actor: Option<Actor>,
    /// The toast to show. It is taken by the page that shows it.
    toast: Option<String>,
}

tokio::task_local! {
    static VISIT: RefCell<Visit>;
}

fn current() -> Visit {
    VISIT.try_with(|visit| visit.borrow().clone()).unwrap_or_default()
}

pub async fn layer(cookies: CookieJar, request: Request, next: Next) -> Response {
    let toast = cookies.get(TOAST_COOKIE).map(|cookie| cookie.value().to_owned());
    let address = request.uri().path_and_query().map_or("/", |it| it.as_str());
    let address = paths::page_of_form(request.uri().path()).unwrap_or_else(|| address.to_owned());
    // A script's request loads only a part of a page, which would not show the toast.
    let toast = toast.filter(|_| !request.headers().contains_key("hx-request"));
    let had_toast = toast.is_some();
    let handled = async { (next.run(request).await, current().toast.is_none()) };
    match VISIT.scope(RefCell::new(Visit { address, actor: None, toast }), handled).await {
        (response, true) if had_toast => {
            (cookies.remove(Cookie::build(TOAST_COOKIE).path("/")), response).into_response()
        }
        (response, _) => response,
    }
}

pub fn note_actor(actor: &Actor) {
    _ = VISIT.try_with(|visit| visit.borrow_mut().actor = Some(actor.clone()));
}

/// Redirects to `path`, where a toast says `words`.
pub fn redirect_with_toast(path: &str, words: &'static str) -> Result {
    let cookie = Cookie::build((TOAST_COOKIE, words)).path("/").http_only(true).same_site(SameSite::Lax);
    let cookie = cookie.max_age(std::time::Duration::from_secs(10).try_into().unwrap_or_default());
    Ok((CookieJar::new().add(cookie), redirect(path)?).into_response())
}

/// Returns the part of the manual that explains the current page.
pub fn help() -> &'static str {
    places::help_for(&current().address)
}

pub fn take_toast() -> Option<String> {
    VISIT.try_with(|visit| visit.borrow_mut().toast.take()).ok().flatten()
}

/// A link in the sidebar or in a row of tabs.
pub struct Link {
    pub title: &'static str,
    pub icon: &'static str,
    pub url: String,
    pub is_current: bool,
}

/// Returns links to those of `places` that the actor may open. Their paths are below `base`.
fn links(places: &[Place], base: &str, allows: impl Fn(furrow_tenancy::access::Action) -> bool) -> Vec<Link> {
    let address = current().address.to_lowercase();
    let rest =
        address.strip_prefix(&base.to_lowercase()).filter(|rest| rest.is_empty() || rest.starts_with(['/', '?']));
    let rest = rest.map(|rest| rest.trim_start_matches('/'));
    // The longest match wins, so that `settings?section=source` is not taken for `settings`.
    let current = places
        .iter()
        .filter(|place| rest.is_some_and(|rest| place.includes(rest)))
        .max_by_key(|place| place.path.len());
    let link = |place: &Place| Link {
        title: place.title,
        icon: place.icon,
        url: place.url_below(base),
        is_current: current.is_some_and(|current| current.path == place.path),
    };
    places.iter().filter(|place| allows(place.action)).map(link).collect()
}

pub fn workspace_tabs(workspace: &Permitted<Workspace>) -> Vec<Link> {
    let mut tabs = links(WORKSPACE_TABS, &paths::workspace(workspace), |action| workspace.allows(action));
    if workspace.allows(crate::Action::ReadState) && workspace.shown_state().is_some() {
        tabs.iter_mut().filter(|tab| tab.title == "State").for_each(|tab| tab.url = paths::tab(workspace, "resources"));
    }
    tabs
}

pub fn workspace_settings(workspace: &Permitted<Workspace>) -> Vec<Link> {
    links(WORKSPACE_SETTINGS, &paths::workspace(workspace), |action| workspace.allows(action))
}

pub fn site_tabs() -> Vec<Link> {
    links(places::SITE_PAGES, "/admin", |_| true)
}

#[derive(Template)]
#[template(path = "frame/sidebar.html")]
pub struct Sidebar {
    address: String,
    actor: Option<Actor>,
    /// The organization's name. It is empty on a page that belongs to none.
    organization: String,
    groups: Vec<(&'static str, Vec<Link>)>,
}

impl Sidebar {
    /// The sidebar of a page that belongs to no organization. It is empty unless someone is signed in.
    pub fn outside() -> Self {
        let Visit { address, actor, .. } = current();
        Self { address, actor, organization: String::new(), groups: Vec::new() }
    }

    /// The sidebar of a page about `object`, which is the organization or belongs to it.
    pub fn within<T>(organization: &str, object: &Permitted<T>) -> Self {
        let rights = object.actor().rights(Scope { organization: object.place().organization, ..Scope::default() });
        let base = format!("/app/{organization}");
        let groups = ORGANIZATION_PAGES
            .iter()
            .map(|(title, places)| (*title, links(places, &base, |action| rights.has(action))));
        let mut sidebar = Self { organization: organization.to_owned(), groups: groups.collect(), ..Self::outside() };
        // A run's address begins with its workspace's name, which may be that of any page.
        if sidebar.address.contains("/runs/run-") {
            sidebar
                .groups
                .iter_mut()
                .flat_map(|group| &mut group.1)
                .for_each(|link| link.is_current = link.title == "Workspaces");
        }
        sidebar
    }

    fn is_at(&self, path: &str) -> bool {
        self.address
            .strip_prefix(path)
            .is_some_and(|rest| rest.is_empty() || path != "/" && rest.starts_with(['/', '?']))
    }
}
