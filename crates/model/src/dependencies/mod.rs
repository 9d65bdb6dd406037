//! Workspaces that read each other's outputs.

pub mod code;
pub mod effects;
pub mod planned;
pub mod previews;
pub mod uses;

use std::collections::{BTreeSet, HashMap};

use petgraph::graphmap::DiGraphMap;

use crate::ids::WorkspaceId;

/// The names of outputs.
pub type Names = BTreeSet<String>;

/// The outputs that some code uses. It is `None` if the code does not show which, so that it may use any.
pub type UsedOutputs = Option<Names>;

/// Returns those of `names` that are used.
pub fn used_among(used: &UsedOutputs, names: &Names) -> Names {
    used.as_ref().map_or_else(|| names.clone(), |used| used & names)
}

fn add_used(all: &mut UsedOutputs, more: &UsedOutputs) {
    match (all.as_mut(), more) {
        (Some(all), Some(more)) => all.extend(more.iter().cloned()),
        _ => *all = None,
    }
}

/// Gives each workspace that is part of a circle the number of that circle.
pub fn circles(links: impl IntoIterator<Item = (WorkspaceId, WorkspaceId)>) -> HashMap<WorkspaceId, usize> {
    let groups = petgraph::algo::kosaraju_scc(&DiGraphMap::<_, ()>::from_edges(links));
    let circles = groups.into_iter().filter(|group| group.len() > 1).enumerate();
    circles.flat_map(|(number, group)| group.into_iter().map(move |id| (id, number))).collect()
}
