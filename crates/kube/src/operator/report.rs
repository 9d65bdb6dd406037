//! How a pass has ended, which becomes the `Ready` condition, an event and the time of the next pass.

use std::fmt::Display;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

use super::resources::Condition;
use crate::describe;

/// The limit of an event's note is 1024 bytes.
const MAX_MESSAGE_BYTES: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Standing {
    Ready,
    /// Something is under way, or waits for a person.
    Working,
    /// Worth trying again.
    Failed,
    /// Nothing changes until someone acts.
    Stopped,
    Paused,
}

#[derive(Debug)]
pub struct Report {
    pub standing: Standing,
    pub reason: &'static str,
    pub message: String,
}

/// The error is why a pass ends early, which may be no more than a run to wait for.
pub type Result<T> = std::result::Result<T, Report>;

impl Report {
    pub fn new(standing: Standing, reason: &'static str, message: impl Into<String>) -> Self {
        Self { standing, reason, message: message.into() }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(Standing::Stopped, "InvalidSpec", message)
    }

    pub fn missing(message: impl Into<String>) -> Self {
        Self::new(Standing::Failed, "NotFound", message)
    }

    pub fn and(self, advice: &str) -> Self {
        Self { message: format!("{} {advice}", self.message), ..self }
    }

    pub fn is_warning(&self) -> bool {
        matches!(self.standing, Standing::Failed | Standing::Stopped)
    }

    pub fn condition(&self, generation: i64, before: Option<&Condition>) -> Condition {
        let status = match self.standing {
            Standing::Ready => "True",
            Standing::Paused => "Unknown",
            _ => "False",
        };
        let since = before.filter(|it| it.status == status).map(|it| it.last_transition_time.clone());
        Condition {
            kind: "Ready".into(),
            status: status.into(),
            reason: self.reason.into(),
            message: one_line(&self.message),
            observed_generation: generation,
            last_transition_time: since.unwrap_or_else(|| format!("{:.0}", Timestamp::now())),
        }
    }

    /// The longer it has not been ready, the less often it is looked at.
    pub fn pause(&self, condition: &Condition, interval: Duration) -> Duration {
        let since = condition.last_transition_time.parse().unwrap_or(Timestamp::UNIX_EPOCH);
        let age = Duration::try_from(Timestamp::now().duration_since(since)).unwrap_or_default();
        let pause = match self.standing {
            Standing::Working => (age / 20).clamp(Duration::from_secs(1), Duration::from_secs(10)),
            Standing::Failed => (age / 2).max(Duration::from_secs(2)),
            Standing::Ready | Standing::Stopped | Standing::Paused => interval,
        };
        pause.min(interval)
    }
}

/// For a column of `kubectl get`.
fn one_line(text: &str) -> String {
    let words = text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
    let mut line = Vec::from_iter(words).join(" ");
    if line.len() > MAX_MESSAGE_BYTES {
        line.truncate(line.floor_char_boundary(MAX_MESSAGE_BYTES));
        line.push_str("...");
    }
    line
}

impl From<kube::Error> for Report {
    fn from(error: kube::Error) -> Self {
        Self::new(Standing::Failed, "KubernetesError", describe(&error))
    }
}

impl From<furrow_client::Error> for Report {
    fn from(error: furrow_client::Error) -> Self {
        let reason = match &error {
            error if error.may_pass() => "ServerUnavailable",
            error if error.is_unauthorized() => "TokenRefused",
            error if error.is_not_found() => "NotFound",
            _ => "Refused",
        };
        Self::new(Standing::Failed, reason, error.to_string())
    }
}

pub trait About<T> {
    /// Names the part of the spec that a failure concerns.
    fn about(self, subject: impl Display) -> Result<T>;
}

impl<T, E: Into<Report>> About<T> for std::result::Result<T, E> {
    fn about(self, subject: impl Display) -> Result<T> {
        self.map_err(Into::into).map_err(|it: Report| Report { message: format!("{subject}: {}", it.message), ..it })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_message_fits_an_event_and_only_a_new_status_is_a_transition() {
        let failed = Report::missing(format!("a\r\n\t{}", "é".repeat(2000)));
        let mut before = failed.condition(1, None);
        assert!(before.message.starts_with("a é") && before.message.len() <= 1024, "{}", before.message);
        let minute = Duration::from_secs(60);
        assert_eq!(failed.pause(&before, minute), Duration::from_secs(2));

        before.last_transition_time = "2020-01-01T00:00:00Z".into();
        assert_eq!(failed.pause(&before, minute), minute);
        let since = |report: Report| report.condition(2, Some(&before)).last_transition_time;
        assert_eq!(since(Report::invalid("other")), before.last_transition_time);
        assert_ne!(since(Report::new(Standing::Ready, "Synced", "")), before.last_transition_time);
    }
}
