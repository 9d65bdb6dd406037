//! Tells by email that an API token expires soon.

use furrow_platform::Result;
use furrow_tenancy::api_tokens::expiry;

use super::mail;
use crate::Automation;

/// Sends one reminder for each token. A server without a mail server sends none.
pub async fn send_due(app: &Automation) -> Result<()> {
    let Some(server) = &app.mail else { return Ok(()) };
    for token in expiry::without_reminder(app).await?.into_iter().filter(|token| !token.email.is_empty()) {
        if !expiry::set_reminded(app, token.id, true).await? {
            continue;
        }
        let day = token.expires_at.format("%Y-%m-%d");
        let text = format!(
            "The API token {:?} of {} expires on {day}.\n\nCreate a new one, and give it to whatever uses this one.\n\n{}",
            token.description,
            token.holder,
            app.url("/")
        );
        let attempt = mail::send(server, format!("A Furrow token expires on {day}"), text, &[token.email]).await;
        if attempt.is_retryable {
            return expiry::set_reminded(app, token.id, false).await.map(drop);
        }
    }
    Ok(())
}
