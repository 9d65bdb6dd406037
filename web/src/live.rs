//! Keeps an open page current with server-sent events.
//!
//! A page is made of parts with ids. After each change they are drawn anew, with the visitor's rights as they are
//! then, and those that differ are sent. A part is never a form itself, since an update would remove the form's ticket.

use std::collections::HashMap;
use std::convert::Infallible;
use std::time::Duration;

use askama::Template;
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use furrow_core::access::Actor;
use furrow_core::{App, Error, Topic};
use tokio::sync::mpsc;

use crate::render::html;
use crate::submissions::Drawing;

/// The id of the element that holds the connection.
const STREAM: &str = "stream";

#[derive(Clone, Copy, PartialEq)]
pub enum Swap {
    /// Leaves alone what is the same, and so keeps the focus and what is typed.
    Morph,
    Replace,
    Append,
    /// The element itself, and not only what is in it.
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
    /// Comes back as `Last-Event-ID` after a lost connection.
    pub cursor: String,
    pub is_last: bool,
    /// Whether it shows a clock that is running.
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

    /// For the page's first drawing.
    pub fn part(&self, id: &str) -> &str {
        self.parts.iter().find(|part| part.0 == id).map_or("", |part| &part.2)
    }
}

pub trait View: Send + 'static {
    /// The shortest time between two updates.
    const PACE: Duration = Duration::from_secs(1);

    fn update(&mut self, app: &App, actor: &Actor) -> impl Future<Output = Result<Update, Error>> + Send;
}

#[derive(Template)]
#[template(path = "stream_end.html")]
struct End {
    why: Option<String>,
}

pub fn follow(app: App, actor: Actor, topics: Vec<Topic>, view: impl View) -> Response {
    let (sender, mut events) = mpsc::channel(1);
    let page = Drawing::of_event_stream();
    tokio::spawn(async move {
        tokio::select! {
            () = sender.closed() => {}
            () = send_updates(&app, actor, &topics, view, &page, &sender) => {}
        }
    });
    let events = futures::stream::poll_fn(move |context| events.poll_recv(context));
    // The header keeps nginx from holding events back.
    ([("x-accel-buffering", "no")], Sse::new(events).keep_alive(KeepAlive::new())).into_response()
}

async fn send_updates<V: View>(
    app: &App,
    actor: Actor,
    topics: &[Topic],
    mut view: V,
    page: &Drawing,
    sender: &mpsc::Sender<Result<Event, Infallible>>,
) {
    let (mut sent, mut is_ticking) = (HashMap::new(), true);
    loop {
        let change = app.next_change(topics, Duration::from_secs(if is_ticking { 2 } else { 20 }));
        let update = app.for_viewer(async { view.update(app, &actor.renewed(app).await?).await });
        let (mut update, why) = match update.await {
            Ok(update) => (update, None),
            // The browser connects again.
            Err(error) if error.status() >= 500 => return,
            Err(Error::Unauthenticated) => (Update::default(), Some("You are signed out.".to_owned())),
            Err(error) => (Update::default(), Some(error.to_string())),
        };
        let is_last = update.is_last || why.is_some();
        if is_last {
            _ = update.add(STREAM, Swap::Whole, End { why });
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
        if is_last || !tokio::join!(change, tokio::time::sleep(V::PACE)).0 {
            return;
        }
    }
}
