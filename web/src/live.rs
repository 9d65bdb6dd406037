//! Keeps an open page current with server-sent events.
//!
//! A page is made of parts with ids. After each change the parts are rendered again with the visitor's current
//! permissions, and those that differ are sent. A part is never a form itself, because an update would remove the
//! form's ticket.

use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use askama::Template;
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use furrow_platform::Error;
use furrow_platform::wakeups::Topic;
use furrow_server::App;
use furrow_tenancy::access::Actor;
use tokio::sync::mpsc;

use crate::render::html;
use crate::submissions::PageContext;

/// The id of the element that holds the connection.
const STREAM: &str = "stream";
/// How often a page with a running clock is rendered, if few people have it open.
const TICK: Duration = Duration::from_secs(2);
/// How often a page is rendered if nothing changes.
const REFRESH: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, PartialEq)]
pub enum Swap {
    /// Changes only the nodes that differ, which preserves the focus and typed text.
    Morph,
    Replace,
    Append,
    /// Replaces the element itself as well as its content.
    Whole,
}

impl Swap {
    fn as_str(self) -> &'static str {
        match self {
            Self::Morph => "innerMorph",
            Self::Replace => "innerHTML",
            Self::Append => "beforeend",
            Self::Whole => "outerHTML",
        }
    }
}

/// Numbers that say what a page shows, each at a position of its view's choice. They are the id of every event, which the
/// browser sends back as `Last-Event-ID` when it reconnects.
#[derive(Clone, Default)]
pub struct Cursor(BTreeMap<usize, u64>);

impl Cursor {
    pub fn parse(text: &str, length: usize) -> Self {
        let numbers = text.split('.').map(|number| number.parse().unwrap_or(0)).chain(std::iter::repeat(0));
        Self(numbers.take(length).enumerate().collect())
    }

    pub fn get(&self, position: usize) -> u64 {
        self.0.get(&position).copied().unwrap_or(0)
    }

    pub fn set(&mut self, position: usize, number: u64) {
        self.0.insert(position, number);
    }
}

impl std::fmt::Display for Cursor {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&Vec::from_iter(self.0.values().map(u64::to_string)).join("."))
    }
}

#[derive(Clone, Default)]
pub struct Update {
    parts: Vec<(String, Swap, String)>,
    pub cursor: Cursor,
    pub is_last: bool,
    /// Whether the page shows a running clock, and so needs frequent updates even without a change.
    pub is_ticking: bool,
}

impl Update {
    pub fn add(&mut self, id: impl Into<String>, swap: Swap, part: impl Template) -> Result<(), Error> {
        html(part).map(|html| self.parts.push((id.into(), swap, html)))
    }

    pub fn of(id: &str, part: impl Template) -> Result<Self, Error> {
        let mut update = Self::default();
        update.add(id, Swap::Morph, part).map(|()| update)
    }

    /// Adds the parts and the cursor of another update of the same page.
    pub fn merge(&mut self, other: Self) {
        self.parts.extend(other.parts);
        self.cursor.0.extend(other.cursor.0);
    }

    /// Returns the HTML of one part, for the page's first rendering.
    pub fn part(&self, id: &str) -> &str {
        self.parts.iter().find(|part| part.0 == id).map_or("", |part| &part.2)
    }
}

pub trait View: Send + 'static {
    /// The shortest time between two updates.
    const MIN_INTERVAL: Duration = Duration::from_secs(1);

    fn update(&mut self, app: &App, actor: &Actor) -> impl Future<Output = Result<Update, Error>> + Send;
}

#[derive(Template)]
#[template(path = "stream_end.html")]
struct StreamEnd {
    why: Option<String>,
}

/// The connection to one open page. Several loops may send through it at once.
pub struct Page {
    pub app: App,
    context: PageContext,
    sender: mpsc::Sender<Result<Event, Infallible>>,
    shown: Mutex<Shown>,
}

/// What a page has been sent so far.
#[derive(Default)]
struct Shown {
    morphed: HashMap<String, String>,
    cursor: Cursor,
}

pub fn stream_updates(app: App, actor: Actor, topics: Vec<Topic>, view: impl View) -> Response {
    stream(app, |page| async move {
        if let Some(last) = page.follow(&actor, &topics, view).await {
            page.send(last).await;
        }
    })
}

/// Returns the event stream of a page, which `feed` keeps current until it returns or the page is closed.
pub fn stream<Fed: Future<Output = ()> + Send + 'static>(app: App, feed: impl FnOnce(Page) -> Fed) -> Response {
    let (sender, mut events) = mpsc::channel(1);
    let fed =
        feed(Page { app, context: PageContext::of_event_stream(), sender: sender.clone(), shown: Mutex::default() });
    tokio::spawn(async move {
        tokio::select! {
            () = sender.closed() => {}
            () = fed => {}
        }
    });
    let events = futures::stream::poll_fn(move |context| events.poll_recv(context));
    // The header stops nginx from buffering the events.
    ([("x-accel-buffering", "no")], Sse::new(events).keep_alive(KeepAlive::new())).into_response()
}

impl Page {
    /// Notes what the page showed when it connected.
    pub fn resume_at(&self, cursor: Cursor) {
        self.shown.lock().unwrap_or_else(PoisonError::into_inner).cursor = cursor;
    }

    /// Sends the parts that the page does not show yet. If this is canceled, nothing has been sent.
    pub async fn send(&self, update: Update) {
        let Ok(permit) = self.sender.reserve().await else { return };
        let (mut shown, mut message) = (self.shown.lock().unwrap_or_else(PoisonError::into_inner), String::new());
        for (id, swap, html) in update.parts {
            if swap != Swap::Morph || shown.morphed.insert(id.clone(), html.clone()).as_ref() != Some(&html) {
                // Every ticket is different, so they are added only after the comparison.
                let html = self.context.add_tickets(&self.app, &html);
                message +=
                    &format!(r##"<hx-partial hx-target="#{id}" hx-swap="{}">{html}</hx-partial>"##, swap.as_str());
            }
        }
        shown.cursor.0.extend(update.cursor.0);
        if !message.is_empty() {
            permit.send(Ok(Event::default().id(shown.cursor.to_string()).data(message.replace('\r', "&#13;"))));
        }
    }

    /// Sends the view again after each change. Returns the last update, which ends the stream, without sending it.
    /// `None` means that the browser should reconnect.
    pub async fn follow<V: View>(&self, actor: &Actor, topics: &[Topic], mut view: V) -> Option<Update> {
        let (app, mut is_ticking) = (&self.app, true);
        loop {
            // A clock ticks more slowly the more pages show it, because each tick renders each of them again.
            let watchers = topics.iter().map(|&topic| app.wakeups.watcher_count(topic)).max().unwrap_or(0);
            let tick = if is_ticking { (TICK * (1 + watchers as u32 / 20)).min(REFRESH) } else { REFRESH };
            let change = app.next_change(topics, tick);
            let update = app.for_viewer(async { view.update(app, &actor.reloaded(app).await?).await });
            let (mut update, why) = match update.await {
                Ok(update) => (update, None),
                Err(error) if error.status() >= 500 => return None,
                Err(Error::Unauthenticated) => (Update::default(), Some("You are signed out.".to_owned())),
                Err(error) => (Update::default(), Some(error.to_string())),
            };
            if update.is_last || why.is_some() {
                _ = update.add(STREAM, Swap::Whole, StreamEnd { why });
                return Some(update);
            }
            is_ticking = update.is_ticking;
            self.send(update).await;
            if !tokio::join!(change, tokio::time::sleep(V::MIN_INTERVAL)).0 {
                return None;
            }
        }
    }
}
