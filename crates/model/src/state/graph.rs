//! Lays out dependencies in columns, each block to the right of all that it depends on.

use std::collections::{BTreeMap, BTreeSet};

/// What each block depends on.
pub type Dependencies = BTreeMap<String, BTreeSet<String>>;

/// A column and a row.
pub type Place = (usize, usize);

#[derive(Debug, Default)]
pub struct Layout {
    pub nodes: Vec<(String, Place)>,
    /// Each edge is a list of places. It has a place of its own in every column that it crosses, so that it never
    /// passes behind a node.
    pub edges: Vec<Vec<Place>>,
}

/// Keeps only the direct dependencies between blocks that exist. A state lists the indirect ones too.
pub fn direct(all: &Dependencies) -> Dependencies {
    let reduce = |(block, needs): (&String, &BTreeSet<String>)| {
        let known = needs.iter().filter(|need| *need != block && all.contains_key(*need));
        let indirect: BTreeSet<_> =
            known.clone().flat_map(|need| all[need].iter().filter(move |it| *it != need)).collect();
        (block.clone(), known.filter(|need| !indirect.contains(need)).cloned().collect())
    };
    all.iter().map(reduce).collect()
}

fn columns(graph: &Dependencies) -> BTreeMap<&String, usize> {
    let mut placed = BTreeMap::new();
    for column in 0..graph.len() {
        let waiting = graph.iter().filter(|(block, _)| !placed.contains_key(block));
        let is_ready =
            |needs: &BTreeSet<String>| needs.iter().all(|it| placed.contains_key(it) || !graph.contains_key(it));
        let mut ready: Vec<_> = waiting.clone().filter(|(_, needs)| is_ready(needs)).collect();
        // If no block is ready, there is a cycle, and any one block is placed. Instances that were applied under
        // different code can depend on each other.
        ready.extend(waiting.take(usize::from(ready.is_empty())));
        placed.extend(ready.into_iter().map(|(block, _)| (block, column)));
    }
    placed
}

pub fn lay_out(graph: &Dependencies) -> Layout {
    let columns = columns(graph);
    let edges = graph.iter().flat_map(|(block, needs)| needs.iter().map(move |need| (need, block)));
    let edges: Vec<_> =
        edges.filter(|(from, to)| columns.get(from).is_some_and(|&column| column < columns[to])).collect();
    // The row of each block in its own column, and in each later column that an edge from it crosses.
    let mut rows = BTreeMap::<(usize, &String), usize>::new();
    for column in 0..columns.values().max().map_or(0, |last| last + 1) {
        let crossing = || edges.iter().filter(|(from, to)| columns[from] < column && column <= columns[to]);
        let mut incoming_rows = BTreeMap::<&String, Vec<usize>>::new();
        incoming_rows.extend(columns.iter().filter(|it| *it.1 == column).map(|it| (*it.0, Vec::new())));
        for &(from, to) in crossing() {
            incoming_rows
                .entry(if columns[to] == column { to } else { from })
                .or_default()
                .push(rows[&(column - 1, from)]);
        }
        let is_alone = |block| !edges.iter().any(|&(from, to)| from == block || to == block);
        let mut order: Vec<_> = incoming_rows
            .into_iter()
            .map(|(block, at)| (is_alone(block), at.iter().sum::<usize>() * 8 / at.len().max(1), block))
            .collect();
        order.sort();
        rows.extend(order.into_iter().enumerate().map(|(row, (.., block))| ((column, block), row)));
    }
    let place = |column, block| (column, rows[&(column, block)]);
    let line =
        |&(from, to)| (columns[from]..columns[to]).map(|at| place(at, from)).chain([place(columns[to], to)]).collect();
    Layout {
        nodes: columns.iter().map(|(&block, &column)| (block.clone(), place(column, block))).collect(),
        edges: edges.iter().map(line).collect(),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn an_indirect_dependency_gets_no_line() {
        let graph = |lists: [&[&str]; 3]| -> Dependencies {
            let needs = lists.map(|list| list.iter().map(ToString::to_string).collect());
            ["a", "b", "c"].map(String::from).into_iter().zip(needs).collect()
        };
        assert_eq!(direct(&graph([&["gone"], &["a"], &["a", "b"]])), graph([&[], &["a"], &["b"]]));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_node_is_lost_or_covered(graph in prop::collection::btree_map("[a-h]", prop::collection::btree_set("[a-i]", 0..4), 0..8)) {
            let layout = lay_out(&graph);
            let places: BTreeSet<_> = layout.nodes.iter().map(|node| node.1).collect();
            prop_assert_eq!(places.len(), graph.len());
            for line in layout.edges {
                let touches: Vec<_> = line.iter().map(|place| places.contains(place)).collect();
                prop_assert!(touches[0] && touches[line.len() - 1] && !touches[1..line.len() - 1].contains(&true));
            }
        }
    }
}
