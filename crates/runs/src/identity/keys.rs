//! The keys that sign identity tokens.
//!
//! Invariant: a key is published one rotation before it signs, because clouds cache the key set. It stays published
//! until its last token has expired.

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::rsa::{KeyPair, KeySize};
use furrow_model::ids::IdentityKeyId;
use furrow_platform::audit::AuditEntry;
use furrow_platform::{Error, Result, Time, Tx};
use furrow_tenancy::access::{Action, Actor};
use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use serde_json::{Value, json};

use crate::Runs;

const ROTATION_DAYS: i64 = 90;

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

/// Returns a new private key in PKCS #1, and its public key.
fn generate(id: IdentityKeyId) -> Result<(Vec<u8>, Jwk), Box<dyn std::error::Error + Send + Sync>> {
    let wrapped = KeyPair::generate(KeySize::Rsa2048)?.as_der()?;
    let private =
        pkcs8::PrivateKeyInfo::try_from(wrapped.as_ref()).map_err(|error| error.to_string())?.private_key.to_vec();
    let mut public = Jwk::from_encoding_key(&EncodingKey::from_rsa_der(&private), Algorithm::RS256)?;
    (public.common.key_id, public.common.public_key_use) = (Some(id.to_string()), Some(PublicKeyUse::Signature));
    Ok((private, public))
}

/// Generates and stores a key, unless one with that status exists.
async fn add(app: &Runs, tx: &mut Tx, status: Status) -> Result<()> {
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

/// Loads the keys, newest first. The first keys are generated on first use, since many installations never need any.
async fn load(app: &Runs) -> Result<Vec<Key>> {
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

/// Returns the public keys as a JSON Web Key Set.
pub async fn published(app: &Runs) -> Result<Value> {
    Ok(json!({"keys": load(app).await?.into_iter().map(|key| key.public_key).collect::<Vec<_>>()}))
}

pub async fn list(app: &Runs, actor: &Actor) -> Result<Vec<Key>> {
    actor.site().require(Action::ManageSite)?;
    load(app).await
}

pub(super) async fn sign(app: &Runs, claims: &Value) -> Result<String> {
    let key =
        load(app).await?.into_iter().find(|key| key.status == Status::Current).ok_or(Error::NotFound("signing key"))?;
    let private = EncodingKey::from_rsa_der(&app.keys.unseal(key.id.uuid(), &key.sealed_key)?);
    let header = Header { kid: Some(key.id.to_string()), ..Header::new(Algorithm::RS256) };
    jsonwebtoken::encode(&header, claims, &private).map_err(|error| Error::internal("Cannot sign the token", error))
}

/// If the current key has been in use for `days`, retires it, makes the next key current, and generates a new next key.
async fn rotate_if_older_than(app: &Runs, days: i64, audit_entry: AuditEntry) -> Result<()> {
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
    audit_entry.on(retired, "").commit(tx).await
}

pub async fn rotate(app: &Runs, actor: &Actor) -> Result<()> {
    list(app, actor).await?;
    rotate_if_older_than(app, 0, actor.audit("identity.rotate-key")).await
}

/// Deletes the retired keys at once, which invalidates the tokens that they signed.
pub async fn trim(app: &Runs, actor: &Actor) -> Result<()> {
    actor.site().require(Action::ManageSite)?;
    let mut tx = app.db.begin().await?;
    let keys = sqlx::query_scalar!("DELETE FROM identity_keys WHERE status = 'retired' RETURNING id")
        .fetch_all(&mut *tx)
        .await?;
    actor.audit("identity.trim-key").with(json!({"keys": keys})).commit(tx).await
}

pub async fn rotate_when_due(app: &Runs) -> Result<()> {
    rotate_if_older_than(app, ROTATION_DAYS, AuditEntry::by_server("identity.rotate-key")).await?;
    sqlx::query!(
        "DELETE FROM identity_keys WHERE status = 'retired' AND since < now() - make_interval(days => 1, secs => $1)",
        app.run_settings.identity_lifetime.as_secs_f64()
    )
    .execute(&app.db)
    .await?;
    Ok(())
}
