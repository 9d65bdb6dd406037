//! The layer that makes every form safe to send late or twice.
//!
//! Each POST form in an outgoing page gets a ticket, which records what the form showed. When a form comes back with a
//! ticket, a repeat of an earlier request gets that request's response. Otherwise the page is rendered again, and the
//! handler runs only if the form would still show the same. A request without a ticket goes straight to its handler.
//!
//! Handlers and templates need do nothing. If a form's action depends on something that is not one of its fields, the
//! template states that in a `data-seen-NAME` attribute, on the form or on an element before it.

mod difference;
pub mod facts;
mod markup;
mod refusal;
mod request;
mod ticket;

use axum::Router;
use axum::body::Body;
use axum::extract::{FromRequestParts, Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderName, HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use furrow_platform::visit::ClientInfo;
use furrow_platform::{Error, audit};
use furrow_server::App;
use furrow_tenancy::access::Actor;
use furrow_tenancy::accounts::submissions::{self, ANSWER_LIFETIME, Attempt, FORM_LIFETIME, Submission};
use serde::{Deserialize, Serialize};
pub use ticket::{PageContext, note_subject};
use tower::ServiceExt;
use tracing::Instrument;

use self::difference::FormStatus;
use self::markup::{Document, Facts};
use self::refusal::{Reason, Refusal, Resend};
use self::request::SubmittedForm;
use self::ticket::{Ticket, address_of};
use crate::render::{PageError, Result};
use crate::session::Visitor;

#[derive(Clone)]
pub struct Pages {
    pub app: App,
    /// The pages' routes without this layer, used to render a page again.
    pub router: Router,
}

pub async fn layer(State(pages): State<Pages>, request: Request, next: Next) -> Result {
    let address = address_of(request.uri());
    if request.method() != Method::POST {
        let (response, context) = PageContext::of(address, next.run(request)).await;
        return rewrite_html(response, |html| context.add_tickets(&pages.app, html)).await;
    }
    let (mut parts, body) = request.into_parts();
    let (sent, body) = request::read(&parts.headers, body).await?;
    let Some(sealed) = &sent.ticket else {
        return rewrite_html(next.run(Request::from_parts(parts, body)).await, |html| {
            let forms = Document::read(html, &address, &Facts::new()).forms;
            ticket::insert(&pages.app, html, &forms, |_| Ticket::new(&address, None))
        })
        .await;
    };
    let Some(ticket) = submissions::unseal::<Ticket>(&pages.app, None, sealed) else {
        return Refusal::new(Reason::Expired, "/").into_response();
    };
    let actor = match Visitor::from_request_parts(&mut parts, &pages.app).await {
        Ok(Visitor(actor)) => Some(actor),
        Err(error @ PageError::Failed(_)) => return Err(error),
        Err(_) => None,
    };
    // Drop the cached visitor so that the handler reloads their permissions. The request may first have to wait for an
    // earlier one.
    parts.extensions.remove::<Visitor>();
    let post = Post { pages, parts, address, actor, ticket, sent };
    // Run in a separate task, so that the handler finishes even if the browser drops the connection. A double click
    // drops the first one.
    tokio::spawn(post.respond_once(body, next).in_current_span()).await.map_err(Error::from)?
}

fn is_html(response: &Response) -> bool {
    response.headers().get(header::CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"text/html"))
}

async fn text_of(body: Body) -> Result<String, Error> {
    let bytes = axum::body::to_bytes(body, usize::MAX).await;
    let bytes = bytes.map_err(|error| Error::Internal(format!("The page cannot be read: {error}.")))?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

async fn rewrite_html(response: Response, rewrite: impl FnOnce(&str) -> String) -> Result {
    if !is_html(&response) {
        return Ok(response);
    }
    let (mut parts, body) = response.into_parts();
    parts.headers.remove(header::CONTENT_LENGTH);
    Ok(Response::from_parts(parts, rewrite(&text_of(body).await?).into()))
}

/// A response in a form that can be stored, and sent again.
#[derive(Serialize, Deserialize)]
struct StoredResponse {
    status: u16,
    headers: Vec<(String, String)>,
    body: String,
}

impl StoredResponse {
    async fn of(response: Response) -> Result<Self, Error> {
        let (mut parts, body) = response.into_parts();
        parts.headers.remove(header::CONTENT_LENGTH);
        let headers = parts
            .headers
            .iter()
            .map(|(name, value)| (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into()));
        Ok(Self { status: parts.status.as_u16(), headers: headers.collect(), body: text_of(body).await? })
    }
}

impl IntoResponse for StoredResponse {
    fn into_response(self) -> Response {
        let mut response = Response::new(Body::from(self.body));
        *response.status_mut() = StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        for (name, value) in self.headers {
            if let (Ok(name), Ok(value)) = (HeaderName::try_from(name), HeaderValue::try_from(value)) {
                response.headers_mut().append(name, value);
            }
        }
        response
    }
}

/// A POST request that has a ticket.
struct Post {
    pages: Pages,
    parts: Parts,
    address: String,
    /// The signed-in user, if there is one.
    actor: Option<Actor>,
    ticket: Ticket,
    sent: SubmittedForm,
}

/// The result of comparing a form with its page.
enum CheckResult {
    /// The form may be handled. The value is its page, if the check rendered it.
    Passed(Option<Document>),
    Refused(Response),
}

impl Post {
    async fn respond_once(mut self, mut body: Body, next: Next) -> Result {
        let (app, actor) = (self.pages.app.clone(), self.actor.as_ref());
        let refuse = |reason| Refusal::new(reason, &self.ticket.page).into_response();
        let submission =
            match submissions::begin(&app, actor, &format!("{} {}", self.address, self.sent.content)).await? {
                Attempt::First(submission) => submission,
                Attempt::Answered::<StoredResponse>(answer) => return Ok(answer.into_response()),
                Attempt::AnswerGone => return refuse(Reason::AlreadySent),
                Attempt::Unfinished => return refuse(Reason::Unfinished),
            };
        let response = if self.open_ticket() {
            if !self.sent.is_upload {
                body = request::encode(&self.sent.values).into();
                self.parts.headers.remove(header::CONTENT_LENGTH);
            }
            self.handle(&submission, body, next).await
        } else {
            Refusal::new(Reason::Expired, &self.ticket.page).into_response()
        };
        let answer = StoredResponse::of(response.into_response()).await?;
        // Store the response only if the request changed something, so that a refusal or a preview can be retried. A
        // redirect counts as a change even without an audit entry, unless it sends a signed-out visitor to sign in.
        let has_acted = submission.has_acted() || answer.status == StatusCode::SEE_OTHER && self.actor.is_some();
        let stored = if has_acted { submission.finish(&app, &answer).await } else { submission.forget(&app).await };
        if let Err(error) = stored {
            tracing::warn!("The answer to a form was not stored, so a repeat of the form will be refused. {error}");
        }
        Ok(answer.into_response())
    }

    /// Replaces the sent values with those that the ticket carries, if any. Returns whether the ticket is still valid.
    fn open_ticket(&mut self) -> bool {
        let Some(sealed) = &self.ticket.values else { return !self.ticket.is_older_than(FORM_LIFETIME) };
        let Some(values) = submissions::unseal(&self.pages.app, self.actor.as_ref(), sealed) else { return false };
        self.sent.values = values;
        !self.ticket.is_older_than(ANSWER_LIFETIME)
    }

    async fn handle(&self, submission: &Submission, body: Body, next: Next) -> Result {
        let page_before = match self.check().await? {
            CheckResult::Passed(page) => page,
            CheckResult::Refused(response) => return Ok(response),
        };
        let response = submission.handle(next.run(Request::from_parts(self.parts.clone(), body))).await;
        // Another change may have come between the check and the write. If so, a second check can say what it was.
        if response.status() == StatusCode::CONFLICT
            && !submission.has_acted()
            && let CheckResult::Refused(response) = self.check().await?
        {
            return Ok(response);
        }
        if !is_html(&response) {
            return Ok(response);
        }
        let (parts, body) = response.into_parts();
        let html = self.add_tickets(&text_of(body).await?, page_before.filter(|_| !parts.status.is_success())).await;
        Ok(Response::from_parts(parts, html.into()))
    }

    /// Renders a page as the visitor would get it now. If the page fails, the error is its response.
    async fn render_page(&self, address: &str) -> Result<Document, Response> {
        let mut request = Request::new(Body::empty());
        *request.uri_mut() = address.parse().map_err(|_| PageError::from(Error::NotFound("page")).into_response())?;
        for cookie in self.parts.headers.get_all(header::COOKIE) {
            request.headers_mut().append(header::COOKIE, cookie.clone());
        }
        request.extensions_mut().insert(self.parts.extensions.get::<ClientInfo>().cloned().unwrap_or_default());
        let handler = audit::without_recording_reads(self.pages.router.clone().oneshot(request));
        let (Ok(response), context) = PageContext::of(address.to_owned(), handler).await;
        if response.status().as_u16() >= 400 {
            return Err(response);
        }
        if !is_html(&response) {
            return Ok(Document::default());
        }
        let html = text_of(response.into_body()).await.map_err(|error| PageError::from(error).into_response())?;
        Ok(context.read(&html))
    }

    async fn check(&self) -> Result<CheckResult> {
        // There is nothing to compare without a snapshot or a session. A signed-out visitor is either sent to sign in
        // by the handler, or is using a form that shows nothing stored.
        let (Some(seen), Some(actor)) = (&self.ticket.seen, &self.actor) else { return Ok(CheckResult::Passed(None)) };
        let page = match self.render_page(&self.ticket.page).await {
            Ok(page) => page,
            Err(response) => return Ok(CheckResult::Refused(response)),
        };
        let (reason, changes, merged) = match difference::compare(seen, &page, &self.sent.values) {
            FormStatus::Current => return Ok(CheckResult::Passed(Some(page))),
            FormStatus::Gone(changes) => (Reason::NoLongerOffered, changes, None),
            FormStatus::FactsChanged(changes) => (Reason::Changed, changes, None),
            FormStatus::FieldsChanged { changes, merged } => (Reason::Changed, changes, Some(merged)),
        };
        let can_resend = !self.sent.is_upload && !self.parts.uri.path().ends_with("/delete");
        let resend = merged.filter(|_| can_resend).map(|merged| {
            let mut ticket = Ticket::new(&self.ticket.page, page.form(&seen.key));
            ticket.values = Some(submissions::seal(&self.pages.app, Some(actor), &merged));
            Resend { action: self.address.clone(), ticket: ticket.seal(&self.pages.app) }
        });
        Refusal { changes, resend, ..Refusal::new(reason, &self.ticket.page) }.into_response().map(CheckResult::Refused)
    }

    /// Adds tickets to the forms of a page that a POST handler returned.
    ///
    /// Such a form may show typed values rather than stored ones, so its ticket is made from the same form on the page
    /// as GET renders it. After a refusal that page is `page_before`, against which the request was checked.
    async fn add_tickets(&self, html: &str, mut page_before: Option<Document>) -> String {
        let forms = Document::read(html, &self.address, &Facts::new()).forms;
        let mut sources: Vec<(&String, Document)> = Vec::new();
        for address in [&self.ticket.page, &self.address] {
            let is_known = |key: &str| sources.iter().any(|(_, page)| page.form(key).is_some());
            if forms.iter().all(|form| is_known(&form.key)) || sources.iter().any(|(rendered, _)| *rendered == address)
            {
                break;
            }
            let page = match page_before.take() {
                Some(page) => page,
                None => self.render_page(address).await.unwrap_or_default(),
            };
            sources.push((address, page));
        }
        ticket::insert(&self.pages.app, html, &forms, |form| {
            let found =
                sources.iter().find_map(|(address, page)| Some(Ticket::new(address, Some(page.form(&form.key)?))));
            found.unwrap_or_else(|| Ticket::new(&self.ticket.page, None))
        })
    }
}
