//! The keys that sign identity tokens.
//!
//! Invariant: a key is published one rotation before it signs, since clouds keep a copy of the list, and stays
//! published until its last token has expired.

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::rsa::{KeyPair, KeySize};
use furrow_model::ids::IdentityKeyId;
use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use serde_json::{Value, json};

use crate::access::{Action, Actor};
use crate::audit::Act;
use crate::{App, Error, Result, Time, Tx};

const DAYS_IN_USE: i64 = 90;

furrow_model::text_enum! {
    pub enum Status {
        Next = "next",
        Current = "current",
        Retired = "retired",
    }
}

pub struct Key {
    pub id: IdentityKeyId,
    pub status: Status,
    pub since: Time,
    public_key: Value,
    sealed_key: Vec<u8>,
}

/// The private key in PKCS #1, and the public one.
fn generate(id: IdentityKeyId) -> Result<(Vec<u8>, Jwk), Box<dyn std::error::Error + Send + Sync>> {
    let wrapped = KeyPair::generate(KeySize::Rsa2048)?.as_der()?;
    let private =
        pkcs8::PrivateKeyInfo::try_from(wrapped.as_ref()).map_err(|error| error.to_string())?.private_key.to_vec();
    let mut public = Jwk::from_encoding_key(&EncodingKey::from_rsa_der(&private), Algorithm::RS256)?;
    (public.common.key_id, public.common.public_key_use) = (Some(id.to_string()), Some(PublicKeyUse::Signature));
    Ok((private, public))
}

/// Does nothing if there is a key with that status.
async fn add(app: &App, tx: &mut Tx, status: Status) -> Result<()> {
    let id = IdentityKeyId::generate();
    let generated = tokio::task::spawn_blocking(move || generate(id)).await?;
    let (private, public) = generated.map_err(|error| Error::internal("Cannot make a signing key", error))?;
    sqlx::query!(
        "INSERT INTO identity_keys (id, status, sealed_key, public_key) VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING",
        id.uuid(),
        status.as_str(),
        app.keys.seal(id.uuid(), &private),
        json!(public),
    )
    .execute(tx)
    .await?;
    Ok(())
}

/// Newest first. The first keys are made when they are first needed, which for many installations is never.
async fn load(app: &App) -> Result<Vec<Key>> {
    loop {
        let keys = sqlx::query_as!(
            Key,
            "SELECT id, status, since, public_key, sealed_key FROM identity_keys ORDER BY id DESC"
        );
        let keys = keys.fetch_all(&app.db).await?;
        if !keys.is_empty() {
            return Ok(keys);
        }
        let mut tx = app.db.begin().await?;
        add(app, &mut tx, Status::Current).await?;
        add(app, &mut tx, Status::Next).await?;
        tx.commit().await?;
    }
}

/// A JSON Web Key Set.
pub async fn published(app: &App) -> Result<Value> {
    Ok(json!({"keys": load(app).await?.into_iter().map(|key| key.public_key).collect::<Vec<_>>()}))
}

pub async fn list(app: &App, actor: &Actor) -> Result<Vec<Key>> {
    actor.site().require(Action::ManageSite)?;
    load(app).await
}

pub(super) async fn sign(app: &App, claims: &Value) -> Result<String> {
    let key =
        load(app).await?.into_iter().find(|key| key.status == Status::Current).ok_or(Error::NotFound("signing key"))?;
    let private = EncodingKey::from_rsa_der(&app.keys.unseal(key.id.uuid(), &key.sealed_key)?);
    let header = Header { kid: Some(key.id.to_string()), ..Header::new(Algorithm::RS256) };
    jsonwebtoken::encode(&header, claims, &private).map_err(|error| Error::internal("Cannot sign the token", error))
}

/// Retires the current key if it has been in use for `days`.
async fn advance(app: &App, days: i64, act: Act) -> Result<()> {
    let mut tx = app.db.begin().await?;
    let retired = sqlx::query_scalar!(
        "UPDATE identity_keys SET status = 'retired', since = now()
         WHERE status = 'current' AND since <= now() - interval '1 day' * $1::bigint RETURNING id",
        days
    );
    let Some(retired) = retired.fetch_optional(&mut *tx).await? else { return Ok(()) };
    sqlx::query!("UPDATE identity_keys SET status = 'current', since = now() WHERE status = 'next'")
        .execute(&mut *tx)
        .await?;
    add(app, &mut tx, Status::Next).await?;
    act.on(retired, "").commit(tx).await
}

pub async fn rotate(app: &App, actor: &Actor) -> Result<()> {
    list(app, actor).await?;
    advance(app, 0, actor.did("identity.rotate-key")).await
}

/// Stops publishing retired keys now, which ends the tokens that they signed.
pub async fn trim(app: &App, actor: &Actor) -> Result<()> {
    actor.site().require(Action::ManageSite)?;
    let mut tx = app.db.begin().await?;
    let keys = sqlx::query_scalar!("DELETE FROM identity_keys WHERE status = 'retired' RETURNING id")
        .fetch_all(&mut *tx)
        .await?;
    actor.did("identity.trim-key").with(json!({"keys": keys})).commit(tx).await
}

pub(crate) async fn keep_fresh(app: &App) -> Result<()> {
    advance(app, DAYS_IN_USE, Act::by_server("identity.rotate-key")).await?;
    sqlx::query!(
        "DELETE FROM identity_keys WHERE status = 'retired' AND since < now() - make_interval(days => 1, secs => $1)",
        app.settings.identity_lifetime.as_secs_f64()
    )
    .execute(&app.db)
    .await?;
    Ok(())
}
