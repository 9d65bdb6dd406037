//! Workload identity for Vault and OpenBao. The executor signs in on the job's behalf.

use std::io;
use std::time::Duration;

use base64::prelude::*;
use furrow_model::run::identity::Vault;
use furrow_outbound::{Client, Guard};
use reqwest::Method;
use serde_json::{Value, json};

use super::{CredentialFiles, ProviderSettings};

#[derive(Clone)]
pub(super) struct Session {
    client: Client,
    vault: Vault,
    authority: Option<Vec<u8>>,
    pub token: String,
    /// How long the token is still valid, or `None` if it cannot be renewed.
    lease: Option<Duration>,
}

fn explain(error: impl std::error::Error) -> String {
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ") + "."
}

fn lease(answer: &Value) -> Option<Duration> {
    let seconds = answer["auth"]["lease_duration"].as_u64();
    seconds.filter(|&seconds| seconds > 0 && answer["auth"]["renewable"] == true).map(Duration::from_secs)
}

impl Session {
    pub async fn open(vault: &Vault, identity_token: &str, guard: Guard) -> Result<Self, String> {
        let unreadable = || "TFC_VAULT_ENCODED_CACERT must be a PEM certificate in base64.".to_owned();
        let authority =
            vault.encoded_ca.as_ref().map(|text| BASE64_STANDARD.decode(text)).transpose().map_err(|_| unreadable())?;
        let mut builder = reqwest::Client::builder().timeout(Duration::from_secs(30));
        if let Some(pem) = &authority {
            let certificates = reqwest::Certificate::from_pem_bundle(pem).ok().filter(|found| !found.is_empty());
            builder = builder.tls_certs_only(certificates.ok_or_else(unreadable)?);
        }
        let client = Client::new(guard, builder).map_err(explain)?;
        let session = Self { client, vault: vault.clone(), authority, token: String::new(), lease: None };
        let answer = session
            .post(&format!("auth/{}/login", vault.auth_path), json!({"role": vault.role, "jwt": identity_token}))
            .await?;
        let token =
            answer["auth"]["client_token"].as_str().ok_or("Its answer holds no token. Check TFC_VAULT_ADDR.")?;
        Ok(Self { token: token.to_owned(), lease: lease(&answer), ..session })
    }

    async fn post(&self, path: &str, body: Value) -> Result<Value, String> {
        let url = format!("{}/v1/{path}", self.vault.address.trim_end_matches('/')).parse::<url::Url>().ok();
        let url = url
            .filter(|url| url.has_host())
            .ok_or("TFC_VAULT_ADDR must be an address such as https://vault.example.com:8200.")?;
        let mut request = self.client.request(Method::POST, url).map_err(explain)?.json(&body);
        // Send the token in the Authorization header, because that one is dropped on a redirect to another host.
        if !self.token.is_empty() {
            request = request.bearer_auth(&self.token);
        }
        if let Some(namespace) = &self.vault.namespace {
            request = request.header("x-vault-namespace", namespace);
        }
        let response = request.send().await.map_err(explain)?;
        let (status, answer) = (response.status(), response.json::<Value>().await.unwrap_or_default());
        let reasons: Vec<_> = answer["errors"].as_array().into_iter().flatten().filter_map(Value::as_str).collect();
        if status.is_success() { Ok(answer) } else { Err(format!("Vault answered {status}. {}", reasons.join(" "))) }
    }

    pub async fn keep_alive(mut self) {
        while let Some(left) = self.lease {
            tokio::time::sleep((left / 2).max(Duration::from_secs(1))).await;
            match self.post("auth/token/renew-self", json!({})).await {
                Ok(answer) => self.lease = lease(&answer),
                Err(why) => {
                    tracing::warn!("A job's Vault token was not renewed. {why}");
                    self.lease = Some(left / 2).filter(|left| left.as_secs() > 0);
                }
            }
        }
    }

    pub async fn revoke(&self) -> Result<(), String> {
        self.post("auth/token/revoke-self", json!({})).await.map(drop)
    }

    pub fn provider_settings(&self, files: &CredentialFiles) -> io::Result<ProviderSettings> {
        let Vault { address, namespace, .. } = &self.vault;
        let (token_file, authority) = (
            files.write("token", &self.token)?,
            self.authority.as_ref().map(|pem| files.write("pem", pem)).transpose()?,
        );
        let entry = json!({"token_filename": token_file, "address": address, "namespace": namespace, "ca_cert_file": authority});
        let env = [
            ("VAULT_ADDR", Some(address)),
            ("VAULT_TOKEN", Some(&self.token)),
            ("VAULT_NAMESPACE", namespace.as_ref()),
            ("VAULT_CACERT", authority.as_ref()),
        ];
        let sole_env = env.into_iter().filter_map(|(key, value)| Some((key, value?.clone()))).collect();
        Ok(ProviderSettings { sole_env, shared_env: Vec::new(), entry, conflicting_variables: &[] })
    }
}
