//! The map of an organization's workspaces and the links between them.

mod drawing;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use askama::Template;
use axum::extract::{Query, State};
use axum::routing::get;
use axum::{Form, Router};
use furrow_automation::dependencies::links::{self, End, Link, name_of};
use furrow_model::dependencies::effects::list_names;
use furrow_model::ids::{ProjectId, WorkspaceId};
use furrow_model::workspace::SettingsPatch;
use furrow_platform::{Error, Paged};
use furrow_server::App;
use furrow_server::bulk_actions::{self, Operation, Selection};
use furrow_tenancy::access::Permitted;
use furrow_tenancy::organizations::Organization;
use furrow_tenancy::workspaces::{self, Changes, Filter};

use self::drawing::Drawing;
use super::graph::{HEIGHT, WIDTH};
use crate::extract::{Listing, Pairs, Visible};
use crate::render::{Result, page, redirect};
use crate::{paths, show};

const READERS_PER_PAGE: i64 = 50;

pub fn routes() -> Router<App> {
    Router::new().route("/app/{organization}/map", get(show).post(turn_on_previews))
}

/// A workspace with its links to those that it depends on.
struct Reader {
    end: End,
    links: Vec<Link>,
}

impl Reader {
    fn may_turn_on(&self) -> bool {
        self.links.iter().any(|link| may_turn_on(&self.end, link))
    }
}

#[derive(Template)]
#[template(path = "map.html")]
struct Map {
    organization: Permitted<Organization>,
    listing: Listing,
    has_links: bool,
    /// The projects that have a linked workspace, by name.
    projects: BTreeMap<String, ProjectId>,
    /// The projects in which the visitor can turn on previews for a reader that has none.
    without_previews: BTreeMap<String, ProjectId>,
    /// The workspaces of each circle.
    circles: Vec<String>,
    drawing: Drawing,
    readers: Paged<Reader>,
}

fn id_of(end: &Option<End>) -> Option<WorkspaceId> {
    end.as_ref().map(|end| end.id)
}

/// Returns the workspaces that can be reached from `start`, following each link from its first end to its second.
fn reach(
    start: &HashSet<WorkspaceId>,
    links: impl Iterator<Item = (Option<WorkspaceId>, Option<WorkspaceId>)>,
) -> HashSet<WorkspaceId> {
    let mut next = HashMap::<_, Vec<_>>::new();
    links.filter_map(|(from, to)| from.zip(to)).for_each(|(from, to)| next.entry(from).or_default().push(to));
    let (mut found, mut ahead) = (start.clone(), Vec::from_iter(start.iter().copied()));
    while let Some(id) = ahead.pop() {
        ahead.extend(next.remove(&id).into_iter().flatten().filter(|&id| found.insert(id)));
    }
    found
}

/// Keeps the links that lead to or from the matching workspaces, directly or through others. Returns those workspaces.
fn narrow(links: &mut Vec<Link>, listing: &Listing) -> HashSet<WorkspaceId> {
    let search = listing.search.trim().to_lowercase();
    if search.is_empty() && listing.project.is_empty() {
        return HashSet::new();
    }
    let ends = || links.iter().flat_map(|link| [&link.source, &link.reader]).flatten();
    let is_whole_name = ends().any(|end| end.name.to_lowercase() == search);
    let is_match = |end: &&End| {
        let name = end.name.to_lowercase();
        (name == search || !is_whole_name && name.contains(&search))
            && (listing.project.is_empty() || listing.project.parse().ok() == Some(end.project_id))
    };
    let matches = HashSet::from_iter(ends().filter(is_match).map(|end| end.id));
    let downstream = reach(&matches, links.iter().map(|link| (id_of(&link.source), id_of(&link.reader))));
    let upstream = reach(&matches, links.iter().map(|link| (id_of(&link.reader), id_of(&link.source))));
    let is_in = |end: &Option<End>, set: &HashSet<_>| id_of(end).is_some_and(|id| set.contains(&id));
    *links = std::mem::take(links)
        .into_iter()
        .filter(|link| is_in(&link.source, &downstream) || is_in(&link.reader, &upstream))
        .collect();
    if search.is_empty() { HashSet::new() } else { matches }
}

fn may_turn_on(end: &End, link: &Link) -> bool {
    end.may_manage && !end.upstream_previews && !link.is_run_trigger
}

async fn show(app: State<App>, Visible(organization): Visible<Organization>, Query(listing): Query<Listing>) -> Result {
    let mut links = links::of_organization(&app, &organization).await?;
    let project = |end: &End| (end.project.clone(), end.project_id);
    let projects = links.iter().flat_map(|link| [&link.source, &link.reader]).flatten().map(project).collect();
    let (has_links, matches) = (!links.is_empty(), narrow(&mut links, &listing));
    let drawing = drawing::draw(&links, &matches);
    let (mut circles, mut without_previews) = (BTreeMap::<_, BTreeSet<_>>::new(), BTreeMap::new());
    let mut readers = Vec::<Reader>::new();
    for link in links {
        if let Some(circle) = link.circle {
            circles.entry(circle).or_default().extend([&link.source, &link.reader].map(|end| name_of(end).to_owned()));
        }
        let Some(end) = link.reader.clone() else { continue };
        without_previews.extend(may_turn_on(&end, &link).then(|| project(&end)));
        match readers.last_mut().filter(|reader| reader.end.id == end.id) {
            Some(reader) => reader.links.push(link),
            None => readers.push(Reader { end, links: vec![link] }),
        }
    }
    let (circles, readers) =
        (circles.values().map(list_names).collect(), listing.page_of(READERS_PER_PAGE).cut(readers));
    page(Map { organization, listing, has_links, projects, without_previews, circles, drawing, readers })
}

/// Turns `upstream-previews` on for one workspace, or starts a bulk action that does so for a project.
async fn turn_on_previews(
    app: State<App>,
    Visible(organization): Visible<Organization>,
    Query(listing): Query<Listing>,
    Form(form): Form<Pairs>,
) -> Result {
    let settings = serde_json::Map::from_iter([("upstream-previews".to_owned(), true.into())]);
    if let Some(id) = form.optional_id("workspace")? {
        let workspace = bulk_actions::select(&app, &organization, Selection::Ids(vec![id])).await?.remove(0);
        workspaces::update(&app, &workspace, Changes::from(SettingsPatch::from(settings))).await?;
        return redirect(&format!(
            "{}?{}#readers",
            paths::organization_page(&organization.name, "map"),
            listing.query_with_page()
        ));
    }
    let project = form.optional_id("project")?.ok_or_else(|| Error::invalid("", "Choose a workspace or a project."))?;
    let filter = Filter { project: Some(project), ..Filter::default() };
    let selected = bulk_actions::select(&app, &organization, Selection::Matching(filter.into())).await?;
    let action = bulk_actions::start(&app, &organization, Operation::Update { settings }, &selected).await?;
    redirect(&paths::organization_page(&organization.name, &format!("bulk-actions/{}", action.id)))
}
