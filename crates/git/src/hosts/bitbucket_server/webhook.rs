use furrow_model::vcs::Subject;
use serde_json::Value;

use crate::hosts::webhook::{Authentication, Field, Webhook, pull_at};

pub(super) static WEBHOOK: Webhook = Webhook {
    authentication: Authentication::Signature { header: "x-hub-signature", prefix: "sha256=" },
    delivery_id: Field::Header(&["x-request-id"]),
    event_name: Field::Header(&["x-event-key"]),
    ping: Some("diagnostics:ping"),
    subject,
};

fn subject(event: &str, body: &Value) -> Option<Subject> {
    match event {
        "repo:refs_changed" => Some(Subject::Refs),
        _ if event.starts_with("pr:") => pull_at(body, "/pullRequest/id"),
        _ => None,
    }
}
