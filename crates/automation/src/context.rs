//! What the operations of this crate need from a running server.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use furrow_platform::Result;
use furrow_runs::Runs;
use furrow_tools::opa::Opa;
use lettre::message::Mailbox;
use lettre::{AsyncSmtpTransport, Tokio1Executor};

/// The context of this crate's operations. It is cheap to clone, and dereferences to [`Runs`].
#[derive(Clone)]
pub struct Automation {
    pub runs: Runs,
    pub opa: Arc<Opa>,
    pub mail: Option<Arc<Mail>>,
    /// The time between two drift checks of a workspace that has drift checks enabled.
    pub assessment_interval: Duration,
}

impl Deref for Automation {
    type Target = Runs;

    fn deref(&self) -> &Runs {
        &self.runs
    }
}

/// The SMTP server through which notifications are mailed.
#[derive(Clone)]
pub struct Mail {
    pub transport: AsyncSmtpTransport<Tokio1Executor>,
    pub from: Mailbox,
}

impl Mail {
    /// Error messages leave `url` out, since it may hold a password.
    pub fn new(url: &str, from: &str) -> Result<Self, String> {
        let shapes = "Give smtps://user:password@host, smtp://user:password@host:587?tls=required, or smtp://host:25";
        let builder = AsyncSmtpTransport::<Tokio1Executor>::from_url(url.trim());
        let transport = builder.map_err(|_| format!("--smtp-url is not valid. {shapes}"))?.build();
        let from = from
            .trim()
            .parse()
            .map_err(|_| "--smtp-from is not an address, such as \"Furrow <furrow@example.com>\"")?;
        Ok(Self { transport, from })
    }
}
