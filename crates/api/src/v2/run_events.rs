//! A run's events, which are made from its timestamps and its comments.

use axum::extract::State;
use chrono::{DateTime, Utc};
use furrow_platform::{Error, Page};
use furrow_runs::runs::comments::{self, Comment};
use furrow_runs::runs::{self, Run};
use furrow_server::App;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::Routes;
use crate::error::Result;
use crate::extract::{self, Caller, Include, Params, Visible};
use crate::jsonapi::{Many, One, Resource};

const NOUN: &str = "run event";

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_run_events)).routes(routes!(read_run_event))
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
struct RunEvent {
    /// `created`, `commented`, or the status that the run entered.
    action: String,
    /// The text of a comment.
    description: Option<String>,
    created_at: DateTime<Utc>,
}

/// Returns the events with their ids, oldest first. An id holds that of its run or its comment.
fn events(run: &Run, comments: Vec<Comment>) -> Vec<(String, Resource<RunEvent>)> {
    let statuses = run.timestamps.iter().map(|(status, time)| (*time, status.as_str(), None));
    let mut all = Vec::from_iter([(run.created_at, "created", None)].into_iter().chain(statuses));
    all.extend(comments.into_iter().map(|comment| (comment.created_at, "commented", Some(comment))));
    all.sort_by_key(|(time, ..)| *time);
    let resource = |(created_at, action, comment): (_, &str, Option<Comment>)| {
        let comment_id = comment.as_ref().map(|comment| comment.id);
        let id = comment_id.map_or(format!("re-{}-{action}", run.id), |comment| format!("re-{comment}"));
        let actor = match action {
            "created" => run.creator,
            "confirmed" => run.confirmer,
            _ => comment.as_ref().and_then(|comment| comment.author_id),
        };
        let event = RunEvent { action: action.to_owned(), description: comment.map(|it| it.body), created_at };
        let resource = Resource::new("run-events", &id, event).related("comment", "comments", comment_id);
        (id, resource.related("actor", "users", actor))
    };
    all.into_iter().map(resource).collect()
}

/// Adds the relationships `comments` and `run-events` to the run's resource.
pub fn link<A: Serialize>(resource: Resource<A>, run: &Run, comments: Vec<Comment>) -> Resource<A> {
    let resource = resource.related_many("comments", "comments", comments.iter().map(|it| it.id));
    resource.related_many("run-events", "run-events", events(run, comments).into_iter().map(|(id, _)| id))
}

/// List what happened to a run, oldest first
#[utoipa::path(get, path = "/runs/{run_id}/run-events", params(Include), responses((status = 200, body = Many<RunEvent>)))]
async fn list_run_events(State(app): State<App>, Visible(run): Visible<Run>) -> Result<Many<RunEvent>> {
    Ok(Many::of(Page::ALL.cut(events(&run, comments::list(&app, &run).await?)), |(_, event)| event))
}

/// Show one of those events
#[utoipa::path(get, path = "/run-events/{run_event_id}", params(Include), responses((status = 200, body = One<RunEvent>)))]
async fn read_run_event(State(app): State<App>, Caller(actor): Caller, params: Params) -> Result<One<RunEvent>> {
    let id = params.text("run_event_id");
    let owner = id.strip_prefix("re-").unwrap_or_default();
    let run = match owner.parse() {
        Ok(comment) => comments::find(&app, &actor, comment).await.map_err(Error::as_missing(NOUN))?.run_id,
        Err(_) => extract::id(NOUN, owner.rsplit_once('-').unwrap_or_default().0)?,
    };
    let run = runs::find(&app, &actor, run).await.map_err(Error::as_missing(NOUN))?;
    let found = events(&run, comments::list(&app, &run).await?).into_iter().find(|it| it.0 == id);
    Ok(found.ok_or(Error::NotFound(NOUN))?.1.into())
}
