//! The OpenPGP keys with which an organization signs its providers. Only the public keys are stored.

use furrow_model::ids::SigningKeyId;
use furrow_model::signature::PublicKey;
use furrow_platform::{Error, Result, Time};
use furrow_runs::Runs;
use furrow_tenancy::access::{Action, Permitted};
use furrow_tenancy::organizations::Organization;

const MAX_BYTES: usize = 256 << 10;

#[derive(Clone, Debug)]
pub struct SigningKey {
    pub id: SigningKeyId,
    /// The OpenPGP key id, in 16 hexadecimal digits.
    pub key_id: String,
    pub armored: String,
    pub created_at: Time,
}

pub async fn list(app: &Runs, organization: &Permitted<Organization>) -> Result<Vec<SigningKey>> {
    organization.require(Action::Browse)?;
    let all = sqlx::query_as!(
        SigningKey,
        "SELECT id, key_id, armored, created_at FROM signing_keys WHERE organization_id = $1 ORDER BY created_at",
        organization.id.uuid()
    );
    Ok(all.fetch_all(&app.db).await?)
}

/// Finds a key by its long id or its fingerprint, as `gpg` prints them.
pub async fn find(app: &Runs, organization: &Permitted<Organization>, typed: &str) -> Result<SigningKey> {
    let typed = typed.replace(char::is_whitespace, "").to_uppercase();
    list(app, organization)
        .await?
        .into_iter()
        .find(|key| typed.ends_with(&key.key_id))
        .ok_or(Error::NotFound("signing key"))
}

/// Adds a public key. An existing key with the same id is replaced, which is how it gets a new subkey.
pub async fn create(app: &Runs, organization: &Permitted<Organization>, typed: &str) -> Result<SigningKey> {
    organization.require(Action::ManageProviders)?;
    let refusal = |why| Error::invalid("ascii-armor", why);
    if typed.contains("PRIVATE KEY") {
        return Err(refusal(
            "This is the private key, which stays with you. Give what `gpg --export --armor KEY` prints.",
        ));
    }
    let armored =
        String::from_iter(typed.trim_start_matches('\u{feff}').trim().lines().map(|line| format!("{}\n", line.trim())));
    let key = Some(&armored).filter(|text| text.len() <= MAX_BYTES).and_then(|text| PublicKey::read(text));
    let key = key.ok_or_else(|| refusal("Give one public key, as `gpg --export --armor KEY` prints it."))?;
    let (key_id, new, mut tx) = (key.id(), SigningKeyId::generate(), app.db.begin().await?);
    let id = sqlx::query_scalar!(
        "INSERT INTO signing_keys (id, organization_id, key_id, armored) VALUES ($1, $2, $3, $4)
         ON CONFLICT (organization_id, key_id) DO UPDATE SET armored = $4 RETURNING id",
        new.uuid(),
        organization.id.uuid(),
        key_id,
        armored
    );
    let id = id.fetch_one(&mut *tx).await?;
    let signed = sqlx::query!(
        r#"SELECT p.name, v.version, v.sums AS "sums!", v.signature AS "signature!"
           FROM provider_versions v JOIN providers p ON p.id = v.provider_id
           WHERE v.signing_key_id = $1 AND v.sums IS NOT NULL AND v.signature IS NOT NULL"#,
        id.uuid()
    );
    if let Some(it) = signed.fetch_all(&mut *tx).await?.iter().find(|it| !key.has_signed(&it.sums, &it.signature)) {
        let why = format!("It lacks the subkey that has signed {} {}. Export the whole key.", it.name, it.version);
        return Err(Error::invalid("ascii-armor", why));
    }
    let action = if id == new { "signing-key.create" } else { "signing-key.update" };
    organization.audit(action).on(id, &key_id).commit(tx).await?;
    find(app, organization, &key_id).await
}

/// Deletes a key. This is refused while a version is signed with it, because the engines could not install that version
/// without the key.
pub async fn delete(app: &Runs, organization: &Permitted<Organization>, key_id: &str) -> Result<()> {
    organization.require(Action::ManageProviders)?;
    let (key, mut tx) = (find(app, organization, key_id).await?, app.db.begin().await?);
    sqlx::query!("DELETE FROM signing_keys WHERE id = $1", key.id.uuid()).execute(&mut *tx).await?;
    let signed = sqlx::query!(
        "SELECT p.name, v.version FROM provider_versions v JOIN providers p ON p.id = v.provider_id WHERE v.signing_key_id = $1 LIMIT 1",
        key.id.uuid()
    );
    if let Some(it) = signed.fetch_optional(&mut *tx).await? {
        return Err(Error::Conflict(format!(
            "The key has signed {} {}. Withdraw its versions first.",
            it.name, it.version
        )));
    }
    organization.audit("signing-key.delete").on(key.id, &key.key_id).commit(tx).await
}
