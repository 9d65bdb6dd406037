use furrow_model::vcs::Subject;
use serde_json::Value;

use crate::hosts::webhook::{Authentication, Field, Webhook, pull_at};

pub(super) static WEBHOOK: Webhook = Webhook {
    authentication: Authentication::Token { header: "x-gitlab-token" },
    delivery_id: Field::Header(&["idempotency-key", "x-gitlab-event-uuid"]),
    event_name: Field::Header(&["x-gitlab-event"]),
    ping: None,
    subject,
};

fn subject(event: &str, body: &Value) -> Option<Subject> {
    match event {
        "Push Hook" | "Tag Push Hook" => Some(Subject::Refs),
        "Merge Request Hook" => pull_at(body, "/object_attributes/iid"),
        // Edits are ignored, because Furrow's own edits of its comment would each come back as an event.
        "Note Hook" if body["object_attributes"]["action"] != "update" => pull_at(body, "/merge_request/iid"),
        _ => None,
    }
}
