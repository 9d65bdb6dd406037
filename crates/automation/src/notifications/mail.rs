//! Sends a message by SMTP.

use furrow_model::ids::{OrganizationId, UserId, WorkspaceId};
use furrow_platform::scope::Scope;
use furrow_platform::{Error, Result, Tx};
use furrow_tenancy::access::{Action, Actor, Protected};
use furrow_tenancy::workspaces;
use lettre::message::header::ContentType;
use lettre::{AsyncTransport, Message};

use crate::Mail;
use crate::webhooks::Attempt;

pub(super) const NOT_SET_UP: &str =
    "This server sends no email. An administrator can give it --smtp-url and --smtp-from.";

pub(super) async fn send(mail: &Mail, subject: String, text: String, recipients: &[String]) -> Attempt {
    Attempt::limited(transmit(mail, subject, text, recipients)).await
}

async fn transmit(mail: &Mail, subject: String, text: String, recipients: &[String]) -> Attempt {
    let message =
        Message::builder().from(mail.from.clone()).subject(subject).message_id(None).header(ContentType::TEXT_PLAIN);
    let message =
        recipients.iter().filter_map(|address| address.parse().ok()).fold(message, |message, to| message.to(to));
    let Ok(message) = message.body(text) else {
        return Attempt::refused("It has no recipient: no address, and no user who has one and may see the workspace.");
    };
    let number = |code: lettre::transport::smtp::response::Code| u16::from(code).into();
    match mail.transport.send(message).await {
        Ok(answer) => Attempt {
            is_delivered: true,
            is_retryable: false,
            code: Some(number(answer.code())),
            answer: String::new(),
        },
        // The mail server's reply goes only to the log. The SMTP client does not report which address it connected to,
        // so every mail server counts as private.
        Err(error) => {
            tracing::warn!(error = error.to_string(), "A notification's email was not delivered.");
            let what = match error.status() {
                Some(_) if error.is_permanent() => "The mail server refused the message. Check the recipients",
                Some(_) => "The mail server deferred the message",
                None => "The connection to the mail server failed",
            };
            Attempt {
                is_delivered: false,
                is_retryable: !error.is_permanent(),
                code: error.status().map(number),
                answer: format!("{what}. An administrator finds the reason in the server's log."),
            }
        }
    }
}

/// Returns the email addresses of those `users` who have one and may currently see the workspace, or
/// without a workspace the organization.
pub(super) async fn addresses_of(
    tx: &mut Tx,
    organization: OrganizationId,
    workspace: Option<WorkspaceId>,
    users: &[UserId],
) -> Result<Vec<String>> {
    let ids = Vec::from_iter(users.iter().map(|user| user.uuid()));
    let users = sqlx::query!("SELECT id, email FROM users WHERE id = ANY($1) AND email <> '' ORDER BY email", &ids);
    let (users, mut addresses) = (users.fetch_all(&mut *tx).await?, Vec::new());
    let (scope, action) = match workspace {
        Some(id) => (workspaces::get(tx, id).await?.scope(), Action::See),
        None => (Scope::organization(organization), Action::SeeOrganization),
    };
    for user in users {
        match Actor::of_user(tx, user.id).await {
            Err(Error::Unauthenticated) => {}
            actor => addresses.extend(actor?.rights(scope).has(action).then_some(user.email)),
        }
    }
    Ok(addresses)
}
