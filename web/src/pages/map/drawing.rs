//! Draws the map. Where there are many workspaces, those that nobody reads are drawn in groups.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use furrow_automation::dependencies::links::{End, Link};
use furrow_model::ids::WorkspaceId;
use furrow_model::run::lifecycle::RunStatus;
use furrow_model::state::graph::{self, Dependencies};

use crate::pages::graph::{HEIGHT, WIDTH, clip, corner, path, size_of};
use crate::show;

/// More boxes than this no longer read as one picture.
const MAX_NODES: usize = 40;
/// The keys of the boxes for hidden workspaces. Like those of groups, they can be no workspace's name.
const HIDDEN_SOURCES: &str = "~sources";
const HIDDEN_READERS: &str = "~readers";

pub struct Node {
    pub title: String,
    /// The name, and then the status.
    pub lines: [String; 2],
    /// The CSS class for the status.
    pub tone: &'static str,
    /// The query of the map that shows more of it.
    pub query: Option<String>,
    pub corner: (usize, usize),
    pub is_match: bool,
}

pub struct Drawing {
    pub nodes: Vec<Node>,
    /// Each edge as an SVG path, and whether it is part of a circle.
    pub edges: Vec<(String, bool)>,
    pub size: (usize, usize),
    /// How many workspaces do not fit.
    pub left_out: usize,
}

/// A workspace, or all hidden ones on one side.
#[derive(Default)]
struct Member<'a> {
    end: Option<&'a End>,
    sources: BTreeSet<&'a str>,
    readers: usize,
    is_outdated: bool,
    is_match: bool,
}

impl Member<'_> {
    fn status(&self) -> (&'static str, &'static str) {
        match self.end.map(|end| end.status) {
            None => ("", "Hidden from you"),
            Some(Some(RunStatus::Errored)) => ("bad", "Failed"),
            Some(Some(status)) if !status.is_final() => (status.as_str(), show::status(&status)),
            _ if self.is_outdated => ("changed", "Outdated"),
            Some(Some(status)) => (status.as_str(), show::status(&status)),
            Some(None) => ("", "No run yet"),
        }
    }
}

type Members<'a> = BTreeMap<&'a str, Member<'a>>;

fn key<'a>(end: &'a Option<End>, hidden: &'static str) -> &'a str {
    end.as_ref().map_or(hidden, |end| &end.name)
}

/// Returns the members of each box, in the first grouping that fits: none, readers of the same sources, or readers in the
/// same project.
fn group<'a>(members: &Members<'a>) -> BTreeMap<String, Vec<&'a str>> {
    let groupings: [fn(&End, &Member<'_>) -> String; 3] = [
        |end, _| end.name.clone(),
        |_, member| format!("~ {:?}", member.sources),
        |end, _| format!("~ {}", end.project_id),
    ];
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for grouping in groupings {
        groups.clear();
        for (&name, member) in members {
            let end = member.end.filter(|_| member.readers == 0 && !member.is_match);
            groups.entry(end.map_or(name.to_owned(), |end| grouping(end, member))).or_default().push(name);
        }
        if groups.len() <= MAX_NODES {
            break;
        }
    }
    groups
}

fn node(members: &[&Member<'_>], corner: (usize, usize)) -> Node {
    let query =
        |name, value: &str| url::form_urlencoded::Serializer::new(String::new()).append_pair(name, value).finish();
    let (title, (tone, status), query) = match members {
        [one] => {
            let (name, (tone, status)) = (one.end.map(|end| end.name.as_str()), one.status());
            (
                name.unwrap_or("Other workspaces").to_owned(),
                (tone, status.to_owned()),
                name.map(|name| query("search", name)),
            )
        }
        all => {
            let count = |tone| all.iter().filter(|it| it.status().0 == tone).count();
            let (failed, outdated) = (count("bad"), all.iter().filter(|it| it.is_outdated).count());
            let status = match (failed, outdated) {
                (0, 0) => ("", "None failed or outdated".to_owned()),
                (0, _) => ("changed", format!("{outdated} outdated")),
                _ => ("bad", format!("{failed} failed, {outdated} outdated")),
            };
            let projects =
                BTreeSet::from_iter(all.iter().filter_map(|it| it.end).map(|end| (&end.project, end.project_id)));
            match Vec::from_iter(projects)[..] {
                [(name, id)] => {
                    (format!("{} in {name}", all.len()), status, Some(query("project", &id.to_string()) + "#readers"))
                }
                _ => (format!("{} workspaces", all.len()), status, None),
            }
        }
    };
    Node { lines: [title.clone(), status].map(clip), title, tone, query, corner, is_match: members[0].is_match }
}

/// `matches` are the workspaces that were searched for. They are never grouped, and are the last to be left out.
pub fn draw(links: &[Link], matches: &HashSet<WorkspaceId>) -> Drawing {
    let mut members = Members::new();
    for link in links {
        let (source, reader) = (key(&link.source, HIDDEN_SOURCES), key(&link.reader, HIDDEN_READERS));
        for (name, end) in [(source, &link.source), (reader, &link.reader)] {
            let member = members.entry(name).or_default();
            (member.end, member.is_match) = (end.as_ref(), end.as_ref().is_some_and(|end| matches.contains(&end.id)));
            member.readers += usize::from(name == source);
            member.is_outdated |= name == reader && link.is_outdated;
            member.sources.extend((name == reader).then_some(source));
        }
    }
    let mut groups = Vec::from_iter(group(&members));
    groups.sort_by_key(|(_, names)| Reverse((members[names[0]].is_match, members[names[0]].readers + names.len())));
    let left_out = groups.iter().skip(MAX_NODES).map(|(_, names)| names.len()).sum();
    let groups = BTreeMap::from_iter(groups.into_iter().take(MAX_NODES));
    let group_of =
        HashMap::<_, _>::from_iter(groups.iter().flat_map(|(key, names)| names.iter().map(move |&name| (name, key))));

    // The layout needs a graph without circles. So within a circle, an edge that goes against the order of the names is
    // drawn apart.
    let mut shown = Dependencies::from_iter(groups.keys().map(|key| (key.clone(), BTreeSet::new())));
    let mut backwards = BTreeSet::new();
    for link in links {
        let ends = group_of.get(key(&link.source, HIDDEN_SOURCES)).zip(group_of.get(key(&link.reader, HIDDEN_READERS)));
        match ends {
            Some((&source, &reader)) if link.circle.is_some() && source > reader => {
                _ = backwards.insert((source, reader))
            }
            Some((&source, &reader)) => _ = shown.entry(reader.clone()).or_default().insert(source.clone()),
            None => {}
        }
    }
    let layout = graph::lay_out(&shown);
    let corners = HashMap::<_, _>::from_iter(layout.nodes.iter().map(|(key, place)| (key, corner(*place))));
    let arc = |(source, reader)| {
        let [(from_x, from_y), (x, y)] = [source, reader].map(|key| corners[key]);
        let (from_x, x, from_y, y) = (from_x + WIDTH / 2, x + WIDTH / 2, from_y + HEIGHT, y + HEIGHT);
        (format!("M{from_x} {from_y} C{from_x} {} {x} {} {x} {y}", from_y + HEIGHT / 2, y + HEIGHT / 2), true)
    };
    let nodes = layout
        .nodes
        .iter()
        .map(|(key, place)| node(&Vec::from_iter(groups[key].iter().map(|name| &members[name])), corner(*place)));
    let (width, height) = size_of(&layout);
    Drawing {
        nodes: nodes.collect(),
        size: (width, height + if backwards.is_empty() { 0 } else { HEIGHT / 2 }),
        edges: layout.edges.iter().map(|places| (path(places), false)).chain(backwards.into_iter().map(arc)).collect(),
        left_out,
    }
}
