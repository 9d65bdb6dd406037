//! Keeps an open page current with server-sent events.
//!
//! A page is made of parts with ids. After each change the parts are rendered again with the visitor's current
//! permissions, and those that differ are sent. A part is never a form itself, because an update would remove the
//! form's ticket.

use std::collections::HashMap;
use std::convert::Infallible;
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

#[derive(Default)]
pub struct Update {
    parts: Vec<(String, Swap, String)>,
    /// The event's id. The browser sends it back as `Last-Event-ID` when it reconnects.
    pub cursor: String,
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

pub fn stream_updates(app: App, actor: Actor, topics: Vec<Topic>, view: impl View) -> Response {
    let (sender, mut events) = mpsc::channel(1);
    let page = PageContext::of_event_stream();
    tokio::spawn(async move {
        tokio::select! {
            () = sender.closed() => {}
            () = send_updates(&app, actor, &topics, view, &page, &sender) => {}
        }
    });
    let events = futures::stream::poll_fn(move |context| events.poll_recv(context));
    // The header stops nginx from buffering the events.
    ([("x-accel-buffering", "no")], Sse::new(events).keep_alive(KeepAlive::new())).into_response()
}

async fn send_updates<V: View>(
    app: &App,
    actor: Actor,
    topics: &[Topic],
    mut view: V,
    page: &PageContext,
    sender: &mpsc::Sender<Result<Event, Infallible>>,
) {
    let (mut sent, mut is_ticking) = (HashMap::new(), true);
    loop {
        let change = app.next_change(topics, Duration::from_secs(if is_ticking { 2 } else { 20 }));
        let update = app.for_viewer(async { view.update(app, &actor.reloaded(app).await?).await });
        let (mut update, why) = match update.await {
            Ok(update) => (update, None),
            // End the stream without a message, so that the browser reconnects.
            Err(error) if error.status() >= 500 => return,
            Err(Error::Unauthenticated) => (Update::default(), Some("You are signed out.".to_owned())),
            Err(error) => (Update::default(), Some(error.to_string())),
        };
        let is_last = update.is_last || why.is_some();
        if is_last {
            _ = update.add(STREAM, Swap::Whole, StreamEnd { why });
        }
        let mut message = String::new();
        for (id, swap, html) in update.parts {
            if swap != Swap::Morph || sent.insert(id.clone(), html.clone()).as_ref() != Some(&html) {
                // Every ticket is different, so they are added only after the comparison.
                let html = page.add_tickets(app, &html);
                message +=
                    &format!(r##"<hx-partial hx-target="#{id}" hx-swap="{}">{html}</hx-partial>"##, swap.as_str());
            }
        }
        if !message.is_empty() {
            _ = sender.send(Ok(Event::default().id(update.cursor).data(message.replace('\r', "&#13;")))).await;
        }
        is_ticking = update.is_ticking;
        if is_last || !tokio::join!(change, tokio::time::sleep(V::MIN_INTERVAL)).0 {
            return;
        }
    }
}
