//! The ticket: a hidden field in every POST form, which records what the form showed when it was rendered.

use std::cell::RefCell;
use std::time::Duration;

use axum::http::Uri;
use furrow_platform::Time;
use furrow_server::App;
use furrow_tenancy::accounts::submissions;
use serde::{Deserialize, Serialize};

use super::difference::Snapshot;
use super::markup::{Document, Facts, Form};

pub const FIELD: &str = "_form";

/// A ticket is encrypted with a random nonce, so its text also distinguishes each rendering of a form.
#[derive(Serialize, Deserialize)]
pub struct Ticket {
    drawn_at: Time,
    /// The path and query of the page that renders the form.
    pub page: String,
    /// What the form showed. It is `None` for a form that appears only in the response to a POST, because such a form
    /// cannot be rendered again for comparison.
    pub seen: Option<Snapshot>,
    /// Values to send in place of the form's own, sealed for one session. The page about an outdated form uses this.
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
    static PAGE_CONTEXT: RefCell<PageContext>;
}

/// The address of the page that a GET request is rendering, and the objects that its path names.
#[derive(Clone, Default)]
pub struct PageContext {
    address: String,
    subjects: Facts,
}

/// Records which object a name in the page's path stands for. The page's forms are refused if the name later belongs to
/// another object.
pub fn note_subject(noun: &str, id: impl ToString) {
    _ = PAGE_CONTEXT.try_with(|context| context.borrow_mut().subjects.insert(noun.to_owned(), id.to_string()));
}

pub fn address_of(uri: &Uri) -> String {
    uri.path_and_query().map_or("/", |it| it.as_str()).to_owned()
}

impl PageContext {
    /// Runs the handler of the page at `address`, and returns its output with the context that it recorded.
    pub async fn of<T>(address: String, handler: impl Future<Output = T>) -> (T, Self) {
        let context = RefCell::new(Self { address, subjects: Facts::new() });
        PAGE_CONTEXT.scope(context, async { (handler.await, PAGE_CONTEXT.with(RefCell::take)) }).await
    }

    /// Returns the context of the page that the current event stream updates. A page's stream is at its path plus
    /// `/live`.
    pub fn of_event_stream() -> Self {
        let stream = PAGE_CONTEXT.try_with(|context| context.borrow().clone()).unwrap_or_default();
        let (path, query) = stream.address.split_once('?').unwrap_or((&stream.address, ""));
        let path = path.strip_suffix("/live").filter(|page| !page.is_empty()).unwrap_or("/");
        Self { address: format!("{path}?{query}"), subjects: stream.subjects }
    }

    pub fn read(&self, html: &str) -> Document {
        Document::read(html, &self.address, &self.subjects)
    }

    /// Adds a ticket to each form in `html`, which is the page or a part of it.
    pub fn add_tickets(&self, app: &App, html: &str) -> String {
        insert(app, html, &self.read(html).forms, |form| Ticket::new(&self.address, Some(form)))
    }
}
