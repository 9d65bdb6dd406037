//! Job tokens and signed URLs: claims that any server of the installation can check.

use std::time::Duration;

use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::storage::Keys;
use crate::{Error, Result};

/// A token made for one purpose is refused for every other.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Purpose {
    LocalPool,
    Job,
    JobState,
    Log,
    ConfigurationUpload,
    StateUpload,
}

#[derive(Serialize, Deserialize)]
struct Claims<T> {
    purpose: Purpose,
    exp: u64,
    grant: T,
}

pub(crate) struct Signer {
    encoding: EncodingKey,
    decoding: DecodingKey,
}

impl Signer {
    pub(crate) fn new(keys: &Keys) -> Result<Self> {
        let secret = keys.signing_secret();
        let failed = |error| Error::internal("Cannot make the signing key", error);
        Ok(Self {
            encoding: EncodingKey::from_secret(&secret).map_err(failed)?,
            decoding: DecodingKey::from_secret(&secret).map_err(failed)?,
        })
    }

    pub(crate) fn sign(&self, purpose: Purpose, grant: impl Serialize, lifetime: Duration) -> String {
        let claims = Claims { purpose, exp: jsonwebtoken::get_current_timestamp() + lifetime.as_secs(), grant };
        jsonwebtoken::encode(&Header::default(), &claims, &self.encoding).expect("an HMAC over plain data cannot fail")
    }

    pub(crate) fn verify<T: DeserializeOwned>(&self, purpose: Purpose, token: &str) -> Result<T> {
        match jsonwebtoken::decode::<Claims<T>>(token, &self.decoding, &Validation::new(Algorithm::HS256)) {
            Ok(token) if token.claims.purpose == purpose => Ok(token.claims.grant),
            _ => Err(Error::Unauthenticated),
        }
    }
}
