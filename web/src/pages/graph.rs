//! A drawing of what depends on what in a state.

use std::collections::BTreeMap;

use askama::Template;
use axum::Router;
use axum::extract::{Query, State};
use axum::routing::get;
use furrow_model::state::graph::{self, Dependencies, Layout, Place};
use furrow_runs::state::{StateVersion, browse};
use furrow_server::App;
use furrow_tenancy::access::Permitted;
use furrow_tenancy::workspaces::Workspace;

use super::contents::{conflict_as_message, version};
use crate::extract::{Listing, Visible};
use crate::paths;
use crate::render::{Result, page};

/// A graph with more nodes is unreadable.
const MAX_NODES: usize = 150;
pub(super) const WIDTH: usize = 208;
pub(super) const HEIGHT: usize = 44;
const GAP: (usize, usize) = (56, 14);
/// How many letters fit a node's width.
const MAX_LABEL_CHARS: usize = 26;

pub fn routes() -> Router<App> {
    Router::new().route("/graph", get(show))
}

struct Node {
    block: String,
    /// The node's two lines of text: the type, then the name with the instance count and the module.
    lines: [String; 2],
    corner: (usize, usize),
    is_match: bool,
}

struct Drawing {
    shown: Dependencies,
    left_out: usize,
    nodes: Vec<Node>,
    /// The edges as SVG paths.
    edges: Vec<String>,
    size: (usize, usize),
}

pub(super) fn corner((column, row): Place) -> (usize, usize) {
    (GAP.1 + column * (WIDTH + GAP.0), GAP.1 + row * (HEIGHT + GAP.1))
}

pub(super) fn path(places: &[Place]) -> String {
    let hop = |pair: &[Place]| {
        let [(from_x, from_y), (x, y)] = [pair[0], pair[1]].map(corner);
        let (start, middle, from_y, y) = (from_x + WIDTH, x - GAP.0 / 2, from_y + HEIGHT / 2, y + HEIGHT / 2);
        format!("{start} {from_y} C{middle} {from_y} {middle} {y} {x} {y}")
    };
    format!("M{}", places.windows(2).map(hop).collect::<Vec<_>>().join(" L"))
}

fn lines(block: &str, instances: usize) -> [String; 2] {
    let steps: Vec<_> = block.split('.').collect();
    let depth = steps.chunks(2).take_while(|pair| pair[0] == "module").count().min((steps.len() - 1) / 2);
    let (modules, own) = steps.split_at(2 * depth);
    let count = if instances > 1 { format!(" ×{instances}") } else { String::new() };
    let place = modules.last().map(|module| format!(" in {module}")).unwrap_or_default();
    let (name, kind) = own.split_last().unwrap_or((&"", &[]));
    [kind.join("."), format!("{name}{count}{place}")].map(clip)
}

/// Shortens a label to a node's width.
pub(super) fn clip(text: String) -> String {
    match text.char_indices().nth(MAX_LABEL_CHARS) {
        Some(_) => text.chars().take(MAX_LABEL_CHARS - 1).chain(['…']).collect(),
        None => text,
    }
}

pub(super) fn size_of(layout: &Layout) -> (usize, usize) {
    let places = layout.nodes.iter().map(|node| node.1).chain(layout.edges.iter().flatten().copied());
    let (x, y) = corner(places.fold((0, 0), |last, place| (last.0.max(place.0), last.1.max(place.1))));
    (x + WIDTH + GAP.1, y + HEIGHT + GAP.1)
}

/// Draws the blocks that match `search`, and their neighbours.
fn draw(all: &Dependencies, counts: &BTreeMap<String, usize>, search: &str) -> Drawing {
    let search = search.trim().to_lowercase();
    let is_match = |block: &String| block.to_lowercase().contains(&search);
    let edges = all.iter().flat_map(|(block, needs)| needs.iter().map(move |need| [need, block]));
    let (mut shown, mut wanted) = (Dependencies::new(), std::collections::BTreeSet::new());
    for block in
        edges.filter(|ends| ends.iter().any(|end| is_match(end))).flatten().chain(all.keys().filter(|it| is_match(it)))
    {
        if wanted.insert(block) && shown.len() < MAX_NODES {
            shown.insert(block.clone(), all[block].clone());
        }
    }
    let layout = graph::lay_out(&shown);
    let node = |(block, place): &(String, Place)| Node {
        block: block.clone(),
        lines: lines(block, counts[block]),
        corner: corner(*place),
        is_match: !search.is_empty() && is_match(block),
    };
    Drawing {
        nodes: layout.nodes.iter().map(node).collect(),
        edges: layout.edges.iter().map(|places| path(places)).collect(),
        size: size_of(&layout),
        left_out: wanted.len() - shown.len(),
        shown,
    }
}

#[derive(Template)]
#[template(path = "state/graph.html")]
struct Graph {
    workspace: Permitted<Workspace>,
    version: Permitted<StateVersion>,
    drawing: Result<Drawing, String>,
    listing: Listing,
}

async fn show(app: State<App>, Visible(workspace): Visible<Workspace>, Query(listing): Query<Listing>) -> Result {
    let version = version(&app, &workspace, &listing.version).await?;
    let drawing = conflict_as_message(browse::dependencies(&app, &version).await)?
        .map(|(all, counts)| draw(&all, &counts, &listing.search));
    page(Graph { workspace, version, drawing, listing })
}
