use crate::hosts::github::webhook::subject;
use crate::hosts::webhook::{Authentication, Field, Webhook};

pub(super) static WEBHOOK: Webhook = Webhook {
    authentication: Authentication::Signature { header: "x-gitea-signature", prefix: "" },
    delivery_id: Field::Header(&["x-gitea-delivery"]),
    event_name: Field::Header(&["x-gitea-event"]),
    ping: Some("ping"),
    subject,
};
