//! A page of the plan's changes, and how far the apply has got with them.

use askama::Template;
use furrow_model::plan::progress::{self, Progress, Tracker};
use furrow_model::plan::review::{Action, Change, Filter, Section};
use furrow_model::run::lifecycle::StepKind;
use furrow_platform::{Paged, Result};
use furrow_runs::runs::{self, Run};
use furrow_server::App;
use furrow_tenancy::access::Permitted;

use crate::extract::Listing;
use crate::paths;

const PAGE_SIZE: i64 = 100;
/// On a page with more changes, only replacements start unfolded.
const MAX_UNFOLDED: usize = 12;
const SHOWN_IN_FLIGHT: usize = 20;

const KINDS: [(&str, &str); 11] = [
    ("destroy", "to destroy"),
    ("replace", "to replace"),
    ("forget", "to forget"),
    ("update", "to update"),
    ("create", "to create"),
    ("invoke", "to invoke"),
    ("import", "to import"),
    ("move", "to move"),
    ("read", "to read"),
    ("output", "in outputs"),
    ("drift", "drifted"),
];

pub struct Changes {
    kinds: Vec<(&'static str, &'static str, usize)>,
    list: Paged<Change>,
}

impl Changes {
    pub async fn load(app: &App, run: &Permitted<Run>, listing: &Listing) -> Result<Option<Self>> {
        let Listing { search, kind, address, .. } = listing.clone();
        let page = listing.page_of(PAGE_SIZE);
        Ok(runs::review(app, run, &Filter { search, kind, address }, page).await?.map(|found| Self {
            kinds: KINDS.into_iter().filter_map(|(kind, words)| Some((kind, words, *found.kinds.get(kind)?))).collect(),
            list: Paged { items: found.changes, page, total: found.total as i64 },
        }))
    }

    /// Returns an apply progress badge for each change on the page.
    pub fn badges<'a>(&self, run: &Run, apply: &'a Tracker) -> Vec<Badge<'a>> {
        let badge = |change: &Change| {
            let is_applied = change.section <= Section::Resources && change.deposed.is_none();
            Badge { change: apply.changes.get(&change.address).filter(|_| is_applied), is_over: run.status.is_final() }
        };
        self.list.items.iter().map(badge).collect()
    }
}

#[derive(Template)]
#[template(path = "run/plan.html")]
pub struct Plan<'a> {
    pub run: &'a Run,
    pub listing: &'a Listing,
    pub changes: &'a Changes,
    pub badges: &'a [Badge<'a>],
}

impl Plan<'_> {
    /// The headings that come before the change at `index`: its section's and its module's.
    fn headings(&self, index: &usize) -> (Option<&'static str>, Option<&str>) {
        let items = &self.changes.list.items;
        let (change, before) = (&items[*index], index.checked_sub(1).map(|before| &items[before]));
        let before = before.filter(|before| before.section == change.section);
        let section = match change.section {
            Section::Destructive => "Destroyed or replaced",
            Section::Resources => "Resources",
            Section::Outputs => "Outputs",
            Section::Drift => "Drift: changed elsewhere since the last apply",
        };
        let is_new_module = before.map_or("", |before| &before.module) != change.module;
        (before.is_none().then_some(section), is_new_module.then_some(&change.module))
    }

    fn is_open(&self, change: &Change) -> bool {
        let items = &self.changes.list.items;
        let dangerous = items.iter().filter(|it| it.section == Section::Destructive).count();
        let is_plain = change.section == Section::Drift || change.action == Action::Destroy;
        items.len() == 1
            || !is_plain
                && (items.len() <= MAX_UNFOLDED || change.action == Action::Replace && dangerous <= MAX_UNFOLDED)
    }

    fn verb(&self, change: &Change) -> &'static str {
        match (change.section, change.action) {
            (Section::Drift, Action::Destroy) => "deleted",
            (Section::Drift, _) if change.rows.is_empty() => "move",
            (Section::Drift, _) => "changed",
            (Section::Outputs, Action::Destroy) => "remove",
            (_, action) => action.as_str(),
        }
    }

    /// Returns the link to the page that shows only this change, in full. On that page the link is empty.
    fn link(&self, change: &Change) -> String {
        let address: String = url::form_urlencoded::byte_serialize(change.address.as_bytes()).collect();
        if self.listing.address.is_empty() {
            format!("{}?address={address}#plan", paths::run(self.run))
        } else {
            String::new()
        }
    }
}

#[derive(Template)]
#[template(path = "run/badge.html")]
pub struct Badge<'a> {
    change: Option<&'a progress::Change>,
    is_over: bool,
}

impl Badge<'_> {
    /// Returns the badge's CSS class and text.
    fn class_and_text(&self, change: &progress::Change) -> (&'static str, &'static str) {
        let [doing, done] = match change.action.as_str() {
            "create" if change.replaces() => ["Replacing", "Replaced"],
            "create" => ["Creating", "Created"],
            "delete" => ["Destroying", "Destroyed"],
            _ => ["Updating", "Updated"],
        };
        match change.progress {
            Progress::InFlight if self.is_over => ("errored", "Cut short"),
            Progress::InFlight => ("applying", doing),
            Progress::Finished => ("applied", done),
            Progress::Failed => ("errored", "Failed"),
        }
    }
}

#[derive(Template)]
#[template(path = "run/progress.html")]
pub struct Applying<'a> {
    pub run: &'a Run,
    pub apply: &'a Tracker,
}

impl Applying<'_> {
    /// Returns how many operations have finished, and how many are planned. A replacement counts as two.
    fn steps(&self) -> Option<(u32, u32)> {
        self.run.step(StepKind::Apply)?.started_at?;
        let planned = self.run.step(StepKind::Plan)?.counts;
        let [done, all] = [self.apply.finished, planned].map(|counts| counts.add + counts.change + counts.destroy);
        (all > 0).then_some((done, all))
    }

    fn unfinished(&self) -> Vec<(&str, Badge<'_>)> {
        let open = self.apply.changes.values().filter(|change| change.progress != Progress::Finished);
        let badge = |change| Badge { change: Some(change), is_over: self.run.status.is_final() };
        open.take(SHOWN_IN_FLIGHT).map(|change| (change.address.as_str(), badge(change))).collect()
    }
}
