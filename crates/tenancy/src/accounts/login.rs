//! `tofu login`: OAuth's authorization code flow with PKCE, for a program on the user's own machine.

use aws_lc_rs::digest;
use base64::prelude::*;
use furrow_platform::audit::AuditEntry;
use furrow_platform::visit::ClientInfo;
use furrow_platform::{Error, Result};
use url::Url;

use super::tokens::{self, Kind};
use crate::Tenancy;
use crate::access::Actor;

/// The first and the last port on which the CLIs may listen for the code.
pub const PORTS: [u16; 2] = [10000, 10010];

pub fn check_redirect(address: &str) -> Result<Url> {
    let is_a_cli = |url: &Url| {
        let is_loopback = matches!(url.host_str(), Some("localhost" | "127.0.0.1")) && url.scheme() == "http";
        is_loopback && url.port().is_some_and(|port| (PORTS[0]..=PORTS[1]).contains(&port)) && url.path() == "/login"
    };
    let refusal =
        || Error::invalid("redirect_uri", "This request did not come from `tofu login` or `terraform login`.");
    Url::parse(address).ok().filter(is_a_cli).ok_or_else(refusal)
}

/// Returns a one-time code. Exchanging it takes the PKCE verifier whose hash is `challenge`.
pub async fn authorize(app: &Tenancy, actor: &Actor, challenge: &str, redirect: &Url) -> Result<String> {
    if BASE64_URL_SAFE_NO_PAD.decode(challenge).is_ok_and(|hash| hash.len() == 32) {
        let expires_at = chrono::Utc::now() + chrono::Duration::minutes(5);
        let (terms, mut db) = (format!("{challenge} {redirect}"), app.db.acquire().await?);
        return Ok(tokens::insert(&mut db, actor.id, Kind::Code, &terms, Some(expires_at), None).await?.1);
    }
    Err(Error::invalid("code_challenge", "The request needs a PKCE challenge made with S256."))
}

/// Uses up the code, and returns the secret of a new API token.
pub async fn exchange(app: &Tenancy, code: &str, verifier: &str, redirect: &str, visit: &ClientInfo) -> Result<String> {
    let code = tokens::redeem(&mut *app.db.acquire().await?, Kind::Code, code).await?;
    let challenge = BASE64_URL_SAFE_NO_PAD.encode(digest::digest(&digest::SHA256, verifier.as_bytes()));
    if code.description != format!("{challenge} {redirect}") {
        return Err(Error::Unauthenticated);
    }
    let mut tx = app.db.begin().await?;
    let (token, secret) =
        tokens::insert(&mut tx, code.user, Kind::Api, "Command-line login", tokens::default_expiry(), Some(code.user))
            .await?;
    AuditEntry::at_sign_in(Some((code.user, &code.username)), visit, "token.create")
        .on(token.id, &token.description)
        .commit(tx)
        .await?;
    Ok(secret)
}
