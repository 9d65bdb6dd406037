//! Acts as a GitHub App. The App's key signs a request for an installation's token, which lasts an hour.

use std::sync::{Arc, PoisonError};

use aws_lc_rs::digest;
use chrono::{DateTime, TimeDelta, Utc};
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use serde_json::{Value, json};

use crate::hosts::http::{Http, encode_path, required, time};
use crate::hosts::{Credentials, Error, Result, TokenCache};

pub(super) struct App {
    http: Http,
    id: String,
    key: EncodingKey,
    tokens: Arc<TokenCache>,
    /// The App's key in the token cache. It is a digest that includes the private key, so that knowing an App's id is
    /// not enough to get its tokens.
    identity: Vec<u8>,
}

fn invalid_key(_: jsonwebtoken::errors::Error) -> Error {
    Error::Credentials("the App's private key is not an RSA key in PEM.".into())
}

impl App {
    pub fn new(http: Http, Credentials { app_id, app_key, .. }: &Credentials, tokens: Arc<TokenCache>) -> Result<Self> {
        let identity = digest::digest(&digest::SHA256, format!("{}\n{app_id}\n{app_key}", http.base).as_bytes());
        let key = EncodingKey::from_rsa_pem(app_key.as_bytes()).map_err(invalid_key)?;
        Ok(Self { http, id: app_id.clone(), key, tokens, identity: identity.as_ref().to_vec() })
    }

    fn client_as_app(&self) -> Result<Http> {
        // GitHub allows a lifetime of ten minutes by its own clock, so leave a margin at both ends.
        let now = Utc::now().timestamp();
        let claims = json!({"iss": self.id, "iat": now - 60, "exp": now + 480});
        Ok(self.http.with_token(
            &jsonwebtoken::encode(&Header::new(Algorithm::RS256), &claims, &self.key).map_err(invalid_key)?,
        ))
    }

    async fn token(&self, installation: &Value) -> Result<(String, DateTime<Utc>)> {
        let path = format!("app/installations/{}/access_tokens", encode_path(&required(&installation["id"])?));
        let granted = self.client_as_app()?.post(&path, json!({})).await?;
        Ok((required(&granted["token"])?, time(&granted["expires_at"])))
    }

    pub async fn name(&self) -> Result<String> {
        Ok(format!("{}[bot]", required(&self.client_as_app()?.get("app").await?["slug"])?))
    }

    pub async fn client_for(&self, name: &str) -> Result<Http> {
        let (tokens, key) =
            (|| self.tokens.lock().unwrap_or_else(PoisonError::into_inner), (self.identity.clone(), name.to_owned()));
        tokens().retain(|_, (_, end)| *end > Utc::now() + TimeDelta::minutes(15));
        if let Some((token, _)) = tokens().get(&key) {
            return Ok(self.http.with_token(token));
        }
        let token =
            self.token(&self.client_as_app()?.get(&format!("repos/{}/installation", encode_path(name))).await?).await?;
        tokens().insert(key, token.clone());
        Ok(self.http.with_token(&token.0))
    }

    pub async fn repositories(&self) -> Result<Vec<Value>> {
        let mut all = Vec::new();
        let installations = self.client_as_app()?.list("app/installations?per_page=100", "").await?;
        for installation in installations.iter().filter(|it| it["suspended_at"].is_null()) {
            let http = self.http.with_token(&self.token(installation).await?.0);
            all.extend(http.list("installation/repositories?per_page=100", "/repositories").await?);
        }
        Ok(all)
    }
}
