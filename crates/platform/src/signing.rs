//! Job tokens and signed URLs: claims that any server of the installation can check.

use std::sync::Arc;
use std::time::Duration;

use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::storage::Keys;
use crate::{Error, Result};

/// A token made for one purpose is refused for every other.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Purpose {
    Job,
    JobState,
    Launch,
    Log,
    ConfigurationUpload,
    StateUpload,
    SignOn,
    RegistryUpload,
    RegistryFile,
    RunTask,
}

#[derive(Serialize, Deserialize)]
struct Claims<T> {
    purpose: Purpose,
    exp: u64,
    grant: T,
}

pub struct Signer {
    pub keys: Arc<Keys>,
    /// How long a token stays valid after the keys have been rotated.
    pub overlap: Duration,
}

impl Signer {
    pub fn sign(&self, purpose: Purpose, grant: impl Serialize, lifetime: Duration) -> String {
        let claims = Claims { purpose, exp: jsonwebtoken::get_current_timestamp() + lifetime.as_secs(), grant };
        let (generation, secret) = self.keys.signing_secret();
        let header = Header { kid: Some(generation.to_string()), ..Header::default() };
        let token = EncodingKey::from_secret(&secret).and_then(|key| jsonwebtoken::encode(&header, &claims, &key));
        token.expect("an HMAC over plain data cannot fail")
    }

    pub fn verify<T: DeserializeOwned>(&self, purpose: Purpose, token: &str) -> Result<T> {
        let generation = jsonwebtoken::decode_header(token).ok().and_then(|header| header.kid?.parse().ok());
        let secret = self.keys.verifying_secret(generation.ok_or(Error::Unauthenticated)?, self.overlap)?;
        let key = DecodingKey::from_secret(&secret.ok_or(Error::Unauthenticated)?);
        match key.and_then(|key| jsonwebtoken::decode::<Claims<T>>(token, &key, &Validation::new(Algorithm::HS256))) {
            Ok(token) if token.claims.purpose == purpose => Ok(token.claims.grant),
            _ => Err(Error::Unauthenticated),
        }
    }
}
