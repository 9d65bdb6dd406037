//! Keeps an open run page current, over one long poll that names what the page has.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use askama::Template;
use axum::Router;
use axum::extract::{Query, State};
use axum::routing::get;
use furrow_core::App;
use furrow_core::access::Permitted;
use furrow_core::logs::Log;
use furrow_core::runs::{self, Run};
use furrow_model::lifecycle::{StepKind, StepStatus};
use furrow_model::protocol::Stream;
use serde::Deserialize;

use super::run::Summary;
use crate::extract::Seen;
use crate::paths;
use crate::render::{Result, page};

const PATIENCE: Duration = Duration::from_secs(20);
const PIECE_BYTES: usize = 256 << 10;
/// More would freeze the tab.
const SHOWN_BYTES: u64 = 4 << 20;

pub fn routes() -> Router<App> {
    Router::new().route("/live", get(poll))
}

/// What a page has shown so far.
#[derive(Default, Deserialize)]
pub struct Progress {
    status: String,
    plan: u64,
    apply: u64,
}

impl Progress {
    fn offset(&self, kind: StepKind) -> u64 {
        if kind == StepKind::Plan { self.plan } else { self.apply }
    }
}

fn fingerprint(run: &Run) -> String {
    let mut hasher = DefaultHasher::new();
    (run.binding.is_some(), run.cancel_requested_at, &run.waiting_for, &run.confirmed_by, &run.approvals.given)
        .hash(&mut hasher);
    format!("{}.{:x}", run.status, hasher.finish())
}

pub struct Update {
    /// The new part of each log, as HTML in which the log's own text is escaped.
    pub logs: Vec<(StepKind, String)>,
    /// Where to ask for more, unless nothing more can come.
    pub next: Option<String>,
}

pub async fn since(app: &App, run: &Permitted<Run>, shown: &Progress) -> Result<Update> {
    let (mut logs, mut is_complete) = (Vec::new(), run.status.is_final());
    let mut next = format!("{}/live?status={}", paths::run(run), fingerprint(run));
    for step in &run.steps {
        let mut offset = shown.offset(step.kind);
        let mut text = String::new();
        if offset < SHOWN_BYTES {
            let mut bytes = Log::of(run, step, Stream::Log).read(app, offset, PIECE_BYTES, Duration::ZERO).await?.bytes;
            if bytes.len() == PIECE_BYTES {
                is_complete = false;
                // Not in the middle of a character or of a colour, if that can be helped.
                bytes.truncate(bytes.iter().rposition(|&byte| byte == b'\n').map_or(PIECE_BYTES, |end| end + 1));
            }
            offset += bytes.len() as u64;
            text = String::from_utf8_lossy(&bytes).into_owned();
            if offset >= SHOWN_BYTES {
                text += "\n\x1b[1;33mThe page shows the first 4 MB. Download the log for the rest.\x1b[0m\n";
            }
        }
        let html = ansi_to_html::convert(&text).or_else(|_| ansi_to_html::convert(&text.replace('\x1b', "")));
        // The content security policy allows no inline style, so the style sheet matches on these instead.
        logs.push((
            step.kind,
            html.unwrap_or_default()
                .replace("<span style='", "<span data-sgr='")
                .replace("<u style='", "<u data-sgr='"),
        ));
        next += &format!("&{}={offset}", step.kind);
    }
    Ok(Update { logs, next: (!is_complete).then_some(next) })
}

#[derive(Template)]
#[template(path = "run_live.html")]
struct Live {
    /// Left out while it is the same, so that a comment being typed stays.
    summary: Option<Summary>,
    update: Update,
}

async fn poll(State(app): State<App>, Seen(run): Seen<Run>, Query(shown): Query<Progress>) -> Result {
    let mut update = since(&app, &run, &shown).await?;
    let mut run = run;
    if update.next.is_some() && update.logs.iter().all(|(_, html)| html.is_empty()) {
        let log_grows = async {
            let running = run.steps.iter().find(|step| step.status == StepStatus::Running);
            match running.map(|step| (step, shown.offset(step.kind))).filter(|(_, offset)| *offset < SHOWN_BYTES) {
                Some((step, offset)) => {
                    Log::of(&run, step, Stream::Log).read(&app, offset, 1, PATIENCE).await.map(drop)
                }
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            grown = log_grows => grown?,
            changed = runs::wait_for_change(&app, &run, PATIENCE, |now| fingerprint(now) == shown.status) => drop(changed?),
        }
        run = runs::find(&app, run.actor(), run.id).await?;
        update = since(&app, &run, &shown).await?;
    }
    let summary = if fingerprint(&run) == shown.status { None } else { Some(Summary::load(&app, &run).await?) };
    page(Live { summary, update })
}
