//! The result of a reconcile pass, which determines the `Ready` condition, its event and the time of the next pass.

use std::fmt::Display;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

use super::resources::Condition;
use crate::describe;

/// Keeps a message below the limit of 1024 bytes for an event's note.
const MAX_MESSAGE_BYTES: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    Ready,
    /// Work is in progress, or waits for a person.
    Working,
    /// The pass failed, and a retry may succeed.
    Failed,
    /// Nothing will change until someone acts.
    Stopped,
    Paused,
}

#[derive(Debug)]
pub struct Report {
    pub phase: Phase,
    pub reason: &'static str,
    pub message: String,
}

/// An `Err` says why a pass ends early. That need not be a failure: the pass may only be waiting for a run.
pub type Result<T> = std::result::Result<T, Report>;

impl Report {
    pub fn new(phase: Phase, reason: &'static str, message: impl Into<String>) -> Self {
        Self { phase, reason, message: message.into() }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(Phase::Stopped, "InvalidSpec", message)
    }

    pub fn missing(message: impl Into<String>) -> Self {
        Self::new(Phase::Failed, "NotFound", message)
    }

    pub fn and(self, advice: &str) -> Self {
        Self { message: format!("{} {advice}", self.message), ..self }
    }

    pub fn is_warning(&self) -> bool {
        matches!(self.phase, Phase::Failed | Phase::Stopped)
    }

    pub fn condition(&self, generation: i64, before: Option<&Condition>) -> Condition {
        let status = match self.phase {
            Phase::Ready => "True",
            Phase::Paused => "Unknown",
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

    /// Returns the delay until the next pass. It grows with the time that the resource has not been ready.
    pub fn requeue_after(&self, condition: &Condition, interval: Duration) -> Duration {
        let since = condition.last_transition_time.parse().unwrap_or(Timestamp::UNIX_EPOCH);
        let age = Duration::try_from(Timestamp::now().duration_since(since)).unwrap_or_default();
        let requeue_after = match self.phase {
            Phase::Working => (age / 20).clamp(Duration::from_secs(1), Duration::from_secs(10)),
            Phase::Failed => (age / 2).max(Duration::from_secs(2)),
            Phase::Ready | Phase::Stopped | Phase::Paused => interval,
        };
        requeue_after.min(interval)
    }
}

/// Puts `text` on one line of limited length, to fit a column of `kubectl get`.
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
        Self::new(Phase::Failed, "KubernetesError", describe(&error))
    }
}

impl From<furrow_client::Error> for Report {
    fn from(error: furrow_client::Error) -> Self {
        let reason = match &error {
            error if error.is_retryable() => "ServerUnavailable",
            error if error.is_unauthorized() => "TokenRefused",
            error if error.is_not_found() => "NotFound",
            _ => "Refused",
        };
        Self::new(Phase::Failed, reason, error.to_string())
    }
}

pub trait ReportContext<T> {
    /// Prefixes a failure's message with the part of the spec that it concerns.
    fn about(self, subject: impl Display) -> Result<T>;
}

impl<T, E: Into<Report>> ReportContext<T> for std::result::Result<T, E> {
    fn about(self, subject: impl Display) -> Result<T> {
        self.map_err(Into::into).map_err(|it: Report| Report { message: format!("{subject}: {}", it.message), ..it })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_messages_are_truncated_and_the_transition_time_changes_only_with_the_status() {
        let failed = Report::missing(format!("a\r\n\t{}", "é".repeat(2000)));
        let mut before = failed.condition(1, None);
        assert!(before.message.starts_with("a é") && before.message.len() <= 1024, "{}", before.message);
        let minute = Duration::from_secs(60);
        assert_eq!(failed.requeue_after(&before, minute), Duration::from_secs(2));

        before.last_transition_time = "2020-01-01T00:00:00Z".into();
        assert_eq!(failed.requeue_after(&before, minute), minute);
        let since = |report: Report| report.condition(2, Some(&before)).last_transition_time;
        assert_eq!(since(Report::invalid("other")), before.last_transition_time);
        assert_ne!(since(Report::new(Phase::Ready, "Synced", "")), before.last_transition_time);
    }
}
