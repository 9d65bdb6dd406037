//! Decides which readers a plan affects, and which of them to preview next.
//!
//! Invariant: a reader is previewed at most once, after all of its sources that the change reaches, and only if every
//! changing value that it uses is known.

use std::collections::{BTreeMap, HashMap};

use petgraph::graphmap::DiGraphMap;
use petgraph::visit::{DfsPostOrder, Walker};

use super::effects::{Effect, PreviewCounts, Status, list_names};
use super::planned::OutputChanges;
use super::{Names, UsedOutputs, used_among};
use crate::ids::WorkspaceId;

/// How many previews one plan gets.
pub const MAX_PREVIEWS: usize = 50;
/// How many workspaces in a row one plan's previews go through.
pub const MAX_DEPTH: usize = 5;

pub const NOT_OPTED_IN: &str = "It did not have upstream-previews on when this was planned.";

/// How a reader's preview stands.
#[derive(Clone, Debug)]
pub enum Preview {
    Running,
    Planned(PreviewCounts, OutputChanges),
    /// Its code has turned out to use these values that are not known yet.
    Unknown(Names),
    /// It reads these changing outputs only during its own apply, so its plan has not seen them.
    Deferred(Names),
    Failed,
    /// It could not start or was stopped, for this reason.
    Stopped(String),
}

#[derive(Clone, Debug, Default)]
pub struct Reader {
    /// The workspaces that it reads, each with the outputs that it uses.
    pub sources: BTreeMap<WorkspaceId, UsedOutputs>,
    /// Why it gets no preview, whatever changes.
    pub obstacle: Option<&'static str>,
    /// Whether the same change edits its code, which may then use other outputs than before.
    pub is_edited: bool,
    pub preview: Option<Preview>,
}

#[derive(Debug)]
pub struct Decision {
    pub reader: WorkspaceId,
    pub effect: Effect,
    /// If its preview is to start now: the sources whose planned outputs it gets.
    pub start_with: Option<Vec<WorkspaceId>>,
}

/// What is known of the outputs of a workspace that the change reaches.
enum Outputs<'a> {
    /// The changes, and the number of previews in a row that have led to them.
    Planned(&'a OutputChanges, usize),
    Awaited,
    Unknown,
    NotPreviewed,
}

fn without_plan(status: Status, reason: impl Into<String>) -> Effect {
    Effect { status, reason: reason.into(), ..Effect::default() }
}

fn unknown(names: Names) -> Effect {
    let reason = format!("Known only after the apply: {}.", list_names(&names));
    Effect { unknown_outputs: names, ..without_plan(Status::Unknown, reason) }
}

fn of_preview(preview: &Preview) -> Effect {
    match preview {
        Preview::Running => Effect::default(),
        Preview::Planned(plan, _) => Effect { status: Status::Planned, plan: Some(*plan), ..Effect::default() },
        Preview::Unknown(names) => unknown(names.clone()),
        Preview::Deferred(names) => {
            let reason = format!("It reads these only during its own apply: {}.", list_names(names));
            Effect { reason, ..unknown(names.clone()) }
        }
        Preview::Failed => without_plan(Status::Failed, "The preview's log says why."),
        Preview::Stopped(why) => without_plan(Status::NotPreviewed, why),
    }
}

/// Returns a decision for each affected reader, sources first. `readers` need not all be downstream of `root`.
pub fn decide(root: WorkspaceId, changes: &OutputChanges, readers: &BTreeMap<WorkspaceId, Reader>) -> Vec<Decision> {
    let links = readers.iter().flat_map(|(&id, reader)| reader.sources.keys().map(move |&source| (source, id)));
    let graph = DiGraphMap::<_, ()>::from_edges(links);
    // In this order each reader follows its sources, except for the one link that closes a circle.
    let order = Vec::from_iter(DfsPostOrder::new(&graph, root).iter(&graph).filter(|&id| id != root));
    let mut started = readers.values().filter(|reader| reader.preview.is_some()).count();
    let (mut reached, mut decisions) = (HashMap::from([(root, Outputs::Planned(changes, 0))]), Vec::new());
    for id in order.into_iter().rev() {
        let reader = &readers[&id];
        let has_source = |is_meant: fn(&Outputs<'_>) -> bool| {
            let mut used =
                reader.sources.iter().filter(|(_, used)| used.as_ref().is_none_or(|names| !names.is_empty()));
            used.any(|(source, _)| reached.get(source).is_some_and(is_meant))
        };
        let (mut inputs, mut outputs, mut unknown_outputs, mut depth) = (Vec::new(), Names::new(), Names::new(), 0);
        for (source, used) in &reader.sources {
            if let Some(Outputs::Planned(changes, before)) = reached.get(source) {
                inputs.push(*source);
                outputs.extend(used_among(used, &changes.changed));
                unknown_outputs.extend(used_among(used, &changes.unknown));
                depth = depth.max(before + 1);
            }
        }
        let may_use_any = inputs.iter().any(|source| reader.sources[source].is_none());
        let is_awaiting = has_source(|it| matches!(it, Outputs::Awaited));
        let (has_unknown_source, has_unseen_source) =
            (has_source(|it| matches!(it, Outputs::Unknown)), has_source(|it| matches!(it, Outputs::NotPreviewed)));
        let is_changed = !outputs.is_empty() || reader.is_edited && !inputs.is_empty();
        if !is_changed && !has_unknown_source && !has_unseen_source && reader.preview.is_none() {
            reached.extend(is_awaiting.then_some((id, Outputs::Awaited)));
            continue;
        }
        let (not_previewed, mut start_with) = (|why: &str| without_plan(Status::NotPreviewed, why), None);
        let effect = match (&reader.preview, reader.obstacle) {
            (Some(preview), _) => of_preview(preview),
            (None, Some(why)) => not_previewed(why),
            _ if !unknown_outputs.is_empty() => unknown(unknown_outputs),
            _ if has_unknown_source => {
                without_plan(Status::Unknown, "It reads a workspace in which the effect is unknown.")
            }
            _ if has_unseen_source => {
                not_previewed("It reads an affected workspace whose preview is missing or has failed.")
            }
            _ if is_awaiting => Effect::default(),
            _ if depth > MAX_DEPTH => {
                not_previewed(&format!("Previews go through at most {MAX_DEPTH} workspaces in a row."))
            }
            _ if started >= MAX_PREVIEWS => not_previewed(&format!("A plan gets at most {MAX_PREVIEWS} previews.")),
            _ => {
                (started, start_with) = (started + 1, Some(inputs));
                Effect::default()
            }
        };
        let own_outputs = match (effect.status, &reader.preview) {
            (_, Some(Preview::Planned(_, changes))) => {
                (!changes.changed.is_empty()).then_some(Outputs::Planned(changes, depth))
            }
            (Status::Pending, _) => Some(Outputs::Awaited),
            (Status::Unknown, _) => Some(Outputs::Unknown),
            _ => Some(Outputs::NotPreviewed),
        };
        reached.extend(own_outputs.map(|outputs| (id, outputs)));
        decisions.push(Decision { reader: id, effect: Effect { outputs, may_use_any, ..effect }, start_with });
    }
    decisions
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn id(number: u8) -> WorkspaceId {
        uuid::Uuid::from_u128(number.into()).into()
    }

    fn changing(changed: &[&str], unknown: &[&str]) -> OutputChanges {
        let names = |names: &[&str]| Names::from_iter(names.iter().map(|&it| it.to_owned()));
        OutputChanges { changed: names(changed), unknown: names(unknown), removed: Names::new() }
    }

    /// Each link is a source, a reader and the output that it uses.
    fn linked<'a>(links: impl IntoIterator<Item = (u8, u8, &'a str)>) -> BTreeMap<WorkspaceId, Reader> {
        let mut readers = BTreeMap::<_, Reader>::new();
        for (source, reader, output) in links {
            let used = (output != "*").then(|| Names::from([output.to_owned()]));
            readers.entry(id(reader)).or_default().sources.insert(id(source), used);
        }
        readers
    }

    /// Finishes each preview as it is started, with a change to the output `a`. Returns the last decisions, and the
    /// readers in the order in which they were previewed.
    fn settle(
        changes: &OutputChanges,
        mut readers: BTreeMap<WorkspaceId, Reader>,
    ) -> (Vec<Decision>, Vec<WorkspaceId>) {
        let mut order = Vec::new();
        loop {
            let decisions = decide(id(0), changes, &readers);
            let starting = Vec::from_iter(decisions.iter().filter(|it| it.start_with.is_some()).map(|it| it.reader));
            if starting.is_empty() {
                return (decisions, order);
            }
            for reader in starting {
                let preview = Preview::Planned(PreviewCounts::default(), changing(&["a"], &[]));
                assert!(readers.get_mut(&reader).unwrap().preview.replace(preview).is_none());
                order.push(reader);
            }
        }
    }

    fn status_of(decisions: &[Decision], reader: u8) -> Option<Status> {
        decisions.iter().find(|it| it.reader == id(reader)).map(|it| it.effect.status)
    }

    #[test]
    fn nothing_is_guessed_and_an_unaffected_reader_is_left_out() {
        let links = [
            (0, 1, "a"),
            (0, 2, "id"),
            (0, 3, "*"),
            (0, 4, "other"),
            (2, 5, "a"),
            (0, 6, "a"),
            (6, 7, "a"),
            (0, 7, "a"),
        ];
        let mut readers = linked(links);
        readers.get_mut(&id(6)).unwrap().obstacle = Some(NOT_OPTED_IN);
        let (decisions, order) = settle(&changing(&["a", "id"], &["id"]), readers);
        let (unknown, left_out) = (Some(Status::Unknown), Some(Status::NotPreviewed));
        assert_eq!(
            Vec::from_iter((1..8).map(|reader| status_of(&decisions, reader))),
            [Some(Status::Planned), unknown, unknown, None, unknown, left_out, left_out]
        );
        assert_eq!(order, [id(1)]);
    }

    #[test]
    fn previews_stop_at_their_limits_and_say_so() {
        let changes = changing(&["a"], &[]);
        let (chain, order) = settle(&changes, linked((0..7).map(|at| (at, at + 1, "a"))));
        assert_eq!((order.len(), chain.len()), (MAX_DEPTH, 7));
        assert!(chain[MAX_DEPTH].effect.reason.contains("in a row"));
        let (fan, order) = settle(&changes, linked((1..=60).map(|reader| (0, reader, "a"))));
        assert_eq!(order.len(), MAX_PREVIEWS);
        assert_eq!(fan.iter().filter(|it| it.effect.reason.contains("at most 50")).count(), 10);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_graph_settles_with_sources_first_outside_circles(links in prop::collection::vec((0..6u8, 0..6u8), 0..14)) {
            let links = Vec::from_iter(links.into_iter().filter(|(source, reader)| source != reader));
            let circles = crate::dependencies::circles(links.iter().map(|&(source, reader)| (id(source), id(reader))));
            let readers = linked(links.iter().map(|&(source, reader)| (source, reader, "a")));
            let (decisions, order) = settle(&changing(&["a"], &[]), readers);
            prop_assert!(decisions.iter().all(|it| it.effect.status == Status::Planned && it.reader != id(0)));
            let position = |number| order.iter().position(|&it| it == id(number));
            for (source, reader) in links {
                let is_in_circle = circles.get(&id(source)).is_some_and(|it| circles.get(&id(reader)) == Some(it));
                if (source == 0 || position(source).is_some()) && !is_in_circle {
                    prop_assert!(position(source) < position(reader));
                }
            }
        }
    }
}
