//! A short summary of a plan, by which the equivalent plans of many workspaces are grouped.

mod canonical;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::io::{self, BufRead, BufReader, Read};

pub use canonical::write_canonical_plan;
use serde::{Deserialize, Serialize};

use super::review::{Action, Change, Section};
use crate::diff::Sign;

const MAX_ITEMS: usize = 200;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Item {
    pub action: Action,
    /// The attribute's path for an update, on whichever resource. For any other action, the resource type.
    pub what: String,
    /// The number of resources, set only for an action that loses them. Destroying fifty is not the same as destroying
    /// one.
    pub count: Option<usize>,
}

/// What a plan does, with the most dangerous items first. It is empty if only outputs change.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PlanSummary {
    pub items: Vec<Item>,
    /// Whether the items were truncated. Such a plan cannot be grouped with another.
    pub is_cut: bool,
}

fn without_indices(path: &str) -> String {
    let mut parts = path.split('[');
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |path, part| match part.split_once(']') {
        Some((index, rest)) if index.bytes().all(|byte| byte.is_ascii_digit()) => path + rest,
        _ => format!("{path}[{part}"),
    })
}

impl PlanSummary {
    pub fn of_review(review: impl Read) -> io::Result<Self> {
        Self::with_outputs(review).map(|(summary, _)| summary)
    }

    /// Also returns whether the plan changes an output.
    pub fn with_outputs(review: impl Read) -> io::Result<(Self, bool)> {
        let (mut counts, mut changes_outputs) = (BTreeMap::<_, usize>::new(), false);
        for line in BufReader::new(review).lines() {
            let change: Change = serde_json::from_str(&line?)?;
            changes_outputs |= change.section == Section::Outputs;
            if !matches!(change.section, Section::Destructive | Section::Resources) || change.action == Action::Read {
                continue;
            }
            let address =
                change.address.strip_prefix(&change.module).unwrap_or(&change.address).trim_start_matches('.');
            let kind = address.trim_start_matches("action.").split('.').next().unwrap_or_default();
            let rows = change.rows.iter().filter(|row| row.sign != Sign::Same && change.action == Action::Update);
            let mut subjects: BTreeSet<_> = rows.map(|row| (change.action, without_indices(&row.path))).collect();
            subjects.extend(subjects.is_empty().then(|| (change.action, kind.to_owned())));
            subjects.extend(change.is_imported.then(|| (Action::Import, kind.to_owned())));
            subjects.into_iter().for_each(|subject| *counts.entry(subject).or_default() += 1);
        }
        let item = |((action, what), count): ((Action, String), _)| Item {
            action,
            what: what.chars().filter(|c| !c.is_control()).take(200).collect(),
            count: (action <= Action::Forget).then_some(count),
        };
        let is_cut = counts.len() > MAX_ITEMS;
        Ok((Self { is_cut, items: counts.into_iter().take(MAX_ITEMS).map(item).collect() }, changes_outputs))
    }

    pub fn replacements(&self) -> u32 {
        self.items.iter().filter(|item| item.action == Action::Replace).filter_map(|item| item.count).sum::<usize>()
            as u32
    }

    /// Cuts each attribute's path to its first step, because the key of a map is a user's value too.
    pub fn without_keys(&self) -> Self {
        let top =
            |item: &Item| Item { what: item.what.split(['.', '[']).next().unwrap_or_default().to_owned(), ..*item };
        Self { items: BTreeSet::from_iter(self.items.iter().map(top)).into_iter().collect(), is_cut: self.is_cut }
    }
}

/// Writes a text such as "replace 1 aws_db_instance; change tags.Team, size".
impl fmt::Display for PlanSummary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const NAMED: usize = 4;
        let phrases = self.items.chunk_by(|a, b| a.action == b.action).map(|items| {
            let name = |it: &Item| it.count.map_or(it.what.clone(), |count| format!("{count} {}", it.what));
            let more = if items.len() > NAMED { format!(" and {} more", items.len() - NAMED) } else { String::new() };
            let verb = if items[0].action == Action::Update { "change" } else { items[0].action.as_str() };
            format!("{verb} {}{more}", Vec::from_iter(items.iter().take(NAMED).map(name)).join(", "))
        });
        if self.items.is_empty() {
            f.write_str("change only outputs or state")
        } else {
            f.write_str(&Vec::from_iter(phrases).join("; "))
        }
    }
}

#[cfg(test)]
mod tests;
