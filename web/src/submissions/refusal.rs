//! The page that says why a form was not acted on, and shows what has changed.

use askama::Template;
use axum::http::StatusCode;

use super::difference::Change;
use super::ticket::FIELD;
use crate::render::{Result, form_page};

#[derive(Clone, Copy, PartialEq)]
pub enum Reason {
    Changed,
    NoLongerOffered,
    Expired,
    AlreadySent,
    Unfinished,
}

/// A form that sends the user's own changes again, on top of the present values.
pub struct Resend {
    pub action: String,
    pub ticket: String,
}

#[derive(Template)]
#[template(path = "outdated_form.html")]
pub struct Refusal<'a> {
    pub reason: Reason,
    /// The page that had the form.
    pub page: &'a str,
    pub changes: Vec<Change>,
    pub resend: Option<Resend>,
}

impl<'a> Refusal<'a> {
    pub fn new(reason: Reason, page: &'a str) -> Self {
        Self { reason, page: crate::paths::on_this_site(page), changes: Vec::new(), resend: None }
    }

    fn title(&self) -> &'static str {
        match self.reason {
            Reason::Changed | Reason::NoLongerOffered | Reason::Expired => "This form is out of date",
            Reason::AlreadySent | Reason::Unfinished => "This form was already sent",
        }
    }

    pub fn into_response(self) -> Result {
        form_page(StatusCode::CONFLICT, self)
    }
}
