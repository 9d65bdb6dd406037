//! The hidden field that every POST form gets, and which says what the form showed when it was drawn.

use std::cell::RefCell;
use std::time::Duration;

use axum::http::Uri;
use furrow_core::accounts::submissions;
use furrow_core::{App, Time};
use serde::{Deserialize, Serialize};

use super::difference::Snapshot;
use super::markup::{Document, Facts, Form};

pub const FIELD: &str = "_form";

/// It is encrypted with a random nonce, so its text also tells one drawing of a form from every other.
#[derive(Serialize, Deserialize)]
pub struct Ticket {
    drawn_at: Time,
    /// The path and query of the page that draws the form.
    pub page: String,
    /// `None` for a form that only the answer to a POST has, and which so cannot be drawn again for a comparison.
    pub seen: Option<Snapshot>,
    /// The values to send in place of the form's own, sealed for one session. The page of a difference uses this.
    pub values: Option<String>,
}

impl Ticket {
    pub fn new(page: &str, form: Option<&Form>) -> Self {
        Self { drawn_at: chrono::Utc::now(), page: page.to_owned(), seen: form.map(Snapshot::of), values: None }
    }

    pub fn is_older_than(&self, age: Duration) -> bool {
        self.drawn_at + age < chrono::Utc::now()
    }

    pub fn seal(&self, app: &App) -> String {
        submissions::seal(app, None, self)
    }
}

/// Gives each form a ticket. It is the first field, so that it arrives before any file that the form uploads.
pub fn insert(app: &App, html: &str, forms: &[Form], ticket_for: impl Fn(&Form) -> Ticket) -> String {
    let (mut result, mut copied) = (String::with_capacity(html.len()), 0);
    for form in forms {
        result += &html[copied..form.content_start];
        result += &format!(r#"<input type="hidden" name="{FIELD}" value="{}">"#, ticket_for(form).seal(app));
        copied = form.content_start;
    }
    result + &html[copied..]
}

tokio::task_local! {
    static DRAWING: RefCell<Drawing>;
}

/// A page that is being drawn for a GET request.
#[derive(Clone, Default)]
pub struct Drawing {
    address: String,
    subjects: Facts,
}

/// Records which object a name in the page's path stands for. The page's forms are then refused if that name has gone
/// to another object.
pub fn note_subject(noun: &str, id: impl ToString) {
    _ = DRAWING.try_with(|drawing| drawing.borrow_mut().subjects.insert(noun.to_owned(), id.to_string()));
}

pub fn address_of(uri: &Uri) -> String {
    uri.path_and_query().map_or("/", |it| it.as_str()).to_owned()
}

impl Drawing {
    /// Runs the handler of the page at `address`.
    pub async fn of<T>(address: String, handler: impl Future<Output = T>) -> (T, Self) {
        let drawing = RefCell::new(Self { address, subjects: Facts::new() });
        DRAWING.scope(drawing, async { (handler.await, DRAWING.with(RefCell::take)) }).await
    }

    /// The page that the present request keeps up to date. The event stream of a page is at its path plus `/live`.
    pub fn of_event_stream() -> Self {
        let stream = DRAWING.try_with(|drawing| drawing.borrow().clone()).unwrap_or_default();
        let (path, query) = stream.address.split_once('?').unwrap_or((&stream.address, ""));
        let path = path.strip_suffix("/live").filter(|page| !page.is_empty()).unwrap_or("/");
        Self { address: format!("{path}?{query}"), subjects: stream.subjects }
    }

    pub fn read(&self, html: &str) -> Document {
        Document::read(html, &self.address, &self.subjects)
    }

    /// `html` is the page, or a part of it.
    pub fn add_tickets(&self, app: &App, html: &str) -> String {
        insert(app, html, &self.read(html).forms, |form| Ticket::new(&self.address, Some(form)))
    }
}
