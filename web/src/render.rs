//! Turning templates and errors into responses.

use askama::Template;
use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse, Redirect, Response};
use furrow_platform::Error;
use furrow_platform::storage::Body;

pub type Result<T = Response, E = PageError> = std::result::Result<T, E>;

pub fn html(template: impl Template) -> Result<String, Error> {
    template.render().map_err(|error| Error::Internal(format!("The page cannot be drawn: {error}.")))
}

pub fn page(template: impl Template) -> Result {
    Ok(Html(html(template)?).into_response())
}

pub fn redirect(path: &str) -> Result {
    Ok(Redirect::to(path).into_response())
}

pub fn form_page(status: StatusCode, template: impl Template) -> Result {
    Ok((status, page(template)?).into_response())
}

/// Sends `body` as a download. `name` is not escaped, so it must consist of names and ids.
pub fn attachment(name: &str, body: Body) -> Result {
    let headers = [
        (header::CONTENT_TYPE, "application/octet-stream".to_owned()),
        (header::CONTENT_DISPOSITION, format!("attachment; filename=\"{name}\"")),
    ];
    Ok((headers, axum::body::Body::from_stream(body)).into_response())
}

pub fn status_of(error: &Error) -> StatusCode {
    StatusCode::from_u16(error.status()).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
}

pub enum PageError {
    Failed(Error),
    /// Redirects to the sign-in form. The value is the page to return to afterwards.
    SignIn(String),
    /// Tells htmx to reload the page, because a script's request cannot show the sign-in form.
    Reload,
}

impl From<Error> for PageError {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

#[derive(Template)]
#[template(path = "error.html")]
struct ErrorPage {
    status: StatusCode,
    message: String,
}

impl IntoResponse for PageError {
    fn into_response(self) -> Response {
        match self {
            Self::Failed(error) => {
                let (status, message) = (status_of(&error), error.to_string());
                if status.is_server_error() {
                    tracing::error!("{message}");
                }
                (status, Html(ErrorPage { status, message: crate::show::plain(&message) }.render().unwrap_or_default()))
                    .into_response()
            }
            Self::SignIn(back) => {
                let query = url::form_urlencoded::Serializer::new(String::new()).append_pair("next", &back).finish();
                Redirect::to(&format!("/login?{query}")).into_response()
            }
            Self::Reload => (StatusCode::UNAUTHORIZED, [("hx-refresh", "true")]).into_response(),
        }
    }
}
