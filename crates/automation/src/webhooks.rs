//! Posts JSON to an address that a user has given, for notifications and run tasks.

use std::time::Duration;

use aws_lc_rs::hmac;
use furrow_outbound::Client;
use furrow_platform::{Error, Platform, Result};
use url::Url;

const TIME_LIMIT: Duration = Duration::from_secs(15);
const MAX_ANSWER_CHARS: usize = 200;

pub(crate) struct Attempt {
    pub is_delivered: bool,
    /// Whether a later attempt could succeed.
    pub is_retryable: bool,
    /// The HTTP or SMTP status code.
    pub code: Option<i32>,
    /// Why the attempt failed.
    pub answer: String,
}

impl Attempt {
    pub fn refused(why: impl ToString) -> Self {
        Self { is_delivered: false, is_retryable: false, code: None, answer: why.to_string() }
    }

    fn unanswered(why: impl ToString) -> Self {
        Self { is_retryable: true, ..Self::refused(why) }
    }

    /// Gives up on `sending` after a while, and makes its answer one short line.
    pub async fn limited(sending: impl Future<Output = Self>) -> Self {
        let late = |_| Self::unanswered(format!("No answer within {} seconds.", TIME_LIMIT.as_secs()));
        let attempt = tokio::time::timeout(TIME_LIMIT, sending).await.unwrap_or_else(late);
        Self {
            answer: attempt.answer.replace(char::is_control, " ").trim().chars().take(MAX_ANSWER_CHARS).collect(),
            ..attempt
        }
    }

    pub fn cause(&self) -> String {
        let code = self.code.map(|code| format!("The answer was {code}. ")).unwrap_or_default();
        format!("{code}{}", self.answer).trim().to_owned()
    }

    pub fn cause_without_body(&self) -> String {
        self.code.map_or(self.answer.clone(), |code| format!("The answer was {code}."))
    }
}

pub(crate) fn check_url(app: &Platform, typed: &str) -> Result<()> {
    let url = Url::parse(typed).ok().filter(|url| matches!(url.scheme(), "http" | "https") && typed.len() <= 2048);
    let url =
        url.ok_or_else(|| Error::invalid("url", "Give the webhook's address, which begins with https:// or http://."))?;
    app.settings.guard.check_url(&url).map_err(|why| Error::invalid("url", format!("{why}.")))
}

pub(crate) fn host(url: &str) -> String {
    Url::parse(url).ok().and_then(|url| Some(url.host()?.to_string())).unwrap_or_default()
}

/// Leaves out the address's user, password and query, which people use to authenticate.
pub(crate) fn without_secrets(typed: &str) -> String {
    Url::parse(typed).map(|url| format!("{}{}", url.origin().ascii_serialization(), url.path())).unwrap_or_default()
}

/// The HMAC-SHA512 of the body, in hex.
pub(crate) fn signature(key: &str, body: &str) -> String {
    hex::encode(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA512, key.as_bytes()), body.as_bytes()))
}

async fn send(app: &Platform, url: &str, headers: &[(&str, String)], body: String) -> Result<Attempt, Attempt> {
    let url = url.parse().map_err(Attempt::refused)?;
    let client = Client::without_redirects(app.settings.guard.clone(), reqwest::Client::builder().user_agent("Furrow"));
    let request = client.map_err(Attempt::unanswered)?.request(reqwest::Method::POST, url).map_err(Attempt::refused)?;
    let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, value));
    let mut response = request.header("content-type", "application/json").body(body).send().await.map_err(|error| {
        // Report the innermost error, which has the cause. The outermost one names the address, which is a secret.
        let error = error.without_url();
        let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
        Attempt::unanswered(format!("No connection: {}.", causes.last().map(ToString::to_string).unwrap_or_default()))
    })?;
    let status = response.status();
    let answer = if status.is_success() {
        String::new()
    } else if status.is_redirection() {
        "It redirects, which is not followed. Give the final address.".into()
    } else if furrow_git::peer::is_public(&response) {
        String::from_utf8_lossy(&response.chunk().await.ok().flatten().unwrap_or_default()).into_owned()
    } else {
        "Its body is not shown, since it came from a private address or through a proxy. See the receiver's own log."
            .into()
    };
    let is_retryable = status.is_server_error() || matches!(status.as_u16(), 408 | 429);
    Ok(Attempt { is_delivered: status.is_success(), is_retryable, code: Some(status.as_u16().into()), answer })
}

pub(crate) async fn post(app: &Platform, url: &str, headers: &[(&str, String)], body: String) -> Attempt {
    Attempt::limited(async { send(app, url, headers, body).await.unwrap_or_else(|failed| failed) }).await
}
