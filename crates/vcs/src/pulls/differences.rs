//! How the plan after a merge differs from the one that was approved before it.

use std::collections::{BTreeMap, BTreeSet};

use furrow_model::diff::{Row, Sign};
use furrow_model::ids::RunId;
use furrow_model::plan::review::{Change, Section};
use furrow_platform::Result;
use furrow_runs::{Runs, runs};

const MAX_DIFFERENCES: usize = 50;

fn format_row(row: Option<&Row>) -> String {
    let Some(row) = row.filter(|row| row.sign != Sign::Same) else { return "no change".into() };
    let lines = || {
        Vec::from_iter(row.lines.iter().filter(|line| line.sign != Sign::Removed).map(|line| line.text.as_str()))
            .join("\\n")
    };
    let side = |text: &Option<String>| text.clone().unwrap_or("nothing".into());
    let text = if row.lines.is_empty() { format!("{} → {}", side(&row.before), side(&row.after)) } else { lines() };
    text.chars().take(300).collect()
}

fn describe(approved: &[Change], now: &[Change]) -> Vec<String> {
    fn by_address(changes: &[Change]) -> BTreeMap<String, &Change> {
        let name = |it: &Change| {
            if it.section == Section::Outputs { format!("output {}", it.address) } else { it.address.clone() }
        };
        changes.iter().filter(|it| it.section != Section::Drift).map(|it| (name(it), it)).collect()
    }
    let (approved, now, mut found) = (by_address(approved), by_address(now), Vec::new());
    for name in BTreeSet::from_iter(approved.keys().chain(now.keys())) {
        match (approved.get(name), now.get(name)) {
            (Some(old), Some(new)) if old.action == new.action => {
                for path in BTreeSet::from_iter(old.rows.iter().chain(&new.rows).map(|row| &row.path)) {
                    let [old, new] =
                        [old, new].map(|change| format_row(change.rows.iter().find(|row| row.path == *path)));
                    found.extend((old != new).then(|| format!("{name} {path}: approved {old}, now {new}")));
                }
            }
            (old, new) => {
                let [old, new] = [old, new].map(|change| change.map_or("no change", |change| change.action.as_str()));
                found.push(format!("{name}: approved {old}, now {new}"));
            }
        }
    }
    if found.len() > MAX_DIFFERENCES {
        let more = found.split_off(MAX_DIFFERENCES).len();
        found.push(format!("And {more} more."));
    }
    found.extend(
        found.is_empty().then(|| "They differ in sensitive values, or in attributes that neither changes.".into()),
    );
    found
}

async fn changes(app: &Runs, run: RunId) -> Result<Vec<Change>> {
    Ok(runs::excerpt(app, run, &Default::default(), 0..usize::MAX).await?.unwrap_or_default().changes)
}

/// Describes the differences between two plans that are known to differ, one on each line.
pub async fn between(app: &Runs, approved: RunId, now: RunId) -> Result<Vec<String>> {
    Ok(describe(&changes(app, approved).await?, &changes(app, now).await?))
}
