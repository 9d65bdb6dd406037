//! Keeps the logs on a run's page current. All pages of one run share the reading and the rendering of new lines.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use askama::Template;
use furrow_model::ids::RunId;
use furrow_model::run::lifecycle::StepKind;
use furrow_platform::Result;
use furrow_platform::batches::Batches;
use furrow_platform::database::column;
use furrow_platform::wakeups::Topic;
use furrow_runs::runs::Run;
use furrow_server::App;
use furrow_tenancy::access::{ActorCredential, Permitted};

use super::log::Tail;
use crate::live::{Cursor, Page, Swap, Update};

/// How long to wait before the logs are read again without a change, as after a failure of the blob store.
const RETRY: Duration = Duration::from_secs(5);

/// The answer to a viewer is `None` if the viewer may no longer see the run.
pub type SharedTails = Batches<RunId, (ActorCredential, Tails), Option<(Tails, Update)>>;

/// The lines of the plan's and the apply's log that a page shows. They take the cursor's positions 1 to 4.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Tails([Tail; 2]);

#[derive(Template)]
#[template(
    ext = "html",
    source = r#"{% if let Some(why) = why %}<p class="notice bad">The logs cannot be shown. {{ crate::show::plain(why) }}</p>{% endif %}"#
)]
struct Failure {
    why: Option<String>,
}

impl Tails {
    pub fn at(cursor: &Cursor) -> Self {
        let tail = |kind, position| Tail { kind, first: cursor.get(position), next: cursor.get(position + 1) };
        Self([tail(StepKind::Plan, 1), tail(StepKind::Apply, 3)])
    }

    /// Returns the lines that are new, and what the page shows once it has them.
    pub async fn advance(mut self, app: &App, run: &Permitted<Run>) -> Result<(Self, Update)> {
        let (mut update, mut why) = (Update::default(), None);
        for (tail, position) in self.0.iter_mut().zip([1, 3]) {
            // The rest of the page must show even when the blob store is what failed.
            why = why.or(tail.advance(app, run, &mut update).await.err().map(|error| error.to_string()));
            update.cursor.set(position, tail.first);
            update.cursor.set(position + 1, tail.next);
        }
        update.add("log-failure", Swap::Morph, Failure { why }).map(|()| (self, update))
    }
}

/// Follows a run's logs for one page.
pub struct LogFollower {
    pub shared: SharedTails,
    pub run: Arc<Permitted<Run>>,
    pub tails: Tails,
}

impl LogFollower {
    /// Sends the lines that the page lacks. If this is canceled, nothing has been sent.
    pub async fn catch_up(&mut self, page: &Page) {
        let (app, run) = (page.app.clone(), self.run.clone());
        let serve = move |viewers| advance_all(app.clone(), run.clone(), viewers);
        let viewer = (self.run.actor().credential, self.tails);
        if let Ok(Some((tails, update))) = self.shared.submit(self.run.id, viewer, serve).await {
            page.send(update).await;
            self.tails = tails;
        }
    }

    pub async fn follow(&mut self, page: &Page) -> Infallible {
        let topics = column(&self.run.steps, |step| Topic::step(step.id));
        loop {
            let change = page.app.next_change(&topics, RETRY);
            self.catch_up(page).await;
            if !change.await {
                return std::future::pending().await;
            }
        }
    }
}

/// Checks the access of all viewers with one query, and renders once for all who show the same lines.
async fn advance_all(
    app: App,
    run: Arc<Permitted<Run>>,
    viewers: Vec<(ActorCredential, Tails)>,
) -> Result<Vec<Option<(Tails, Update)>>> {
    let credentials = column(&viewers, |(credential, _)| *credential);
    let may_see = ActorCredential::may_see(&mut *app.db.acquire().await?, &credentials, run.workspace_id).await?;
    let (mut rendered, mut answers) = (HashMap::new(), Vec::new());
    for ((_, tails), may_see) in viewers.into_iter().zip(may_see) {
        if may_see && !rendered.contains_key(&tails) {
            rendered.insert(tails, tails.advance(&app, &run).await?);
        }
        answers.push(rendered.get(&tails).filter(|_| may_see).cloned());
    }
    Ok(answers)
}
