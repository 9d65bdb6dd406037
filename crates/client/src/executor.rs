//! The executor's side of `furrow_model::protocol`.

use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use furrow_model::ids::JobId;
use furrow_model::intents::{Aftermath, Intents};
use furrow_model::modules::Installed;
use furrow_model::observed::Observation;
use furrow_model::pods::{Inquiry, Launches, Trouble};
use furrow_model::protocol::{
    Artifact, Binding, Claim, Heartbeat, IdentityRequest, IdentityToken, Job, MIRROR, Order, Outcome, PREFIX, Presence,
    Report, Stream,
};
use reqwest::{Method, RequestBuilder, Response};
use tokio::fs::File;
use tokio::io::AsyncWriteExt;
use tokio_util::io::ReaderStream;

use crate::connection::{Connection, Error, TRANSFER_TIMEOUT, persist, send};

async fn save(mut response: Response, target: &Path) -> Result<(), Error> {
    let mut file = File::create(target).await?;
    while let Some(piece) = response.chunk().await? {
        file.write_all(&piece).await?;
    }
    Ok(file.flush().await?)
}

pub struct PoolClient {
    connection: Connection,
    token: String,
}

impl PoolClient {
    pub fn new(connection: Connection, token: String) -> Self {
        Self { connection, token }
    }

    /// Tries once, since it is repeated anyway.
    pub async fn announce(&self, presence: &Presence) -> Result<(), Error> {
        let request = self.connection.request(Method::PUT, &format!("{PREFIX}/presence"), &self.token);
        send(request.timeout(Duration::from_secs(5)).json(presence)).await.map(drop)
    }

    /// Waits a while for a job. Tries once, since the claim may have to change before the next try.
    pub async fn claim(&self, claim: &Claim) -> Result<Option<Job>, Error> {
        let request = self.connection.request(Method::POST, &format!("{PREFIX}/claim"), &self.token);
        Ok(send(request.json(claim)).await?.json().await?)
    }

    pub async fn launches(&self, inquiry: &Inquiry) -> Result<Launches, Error> {
        let request = self.connection.request(Method::POST, &format!("{PREFIX}/launches"), &self.token);
        Ok(send(request.json(inquiry)).await?.json().await?)
    }

    pub async fn report(&self, job: JobId, trouble: &Trouble) -> Result<(), Error> {
        let request = self.connection.request(Method::PUT, &format!("{PREFIX}/launches/{job}/trouble"), &self.token);
        send(request.json(trouble)).await.map(drop)
    }
}

#[derive(Clone)]
pub struct JobClient {
    connection: Connection,
    token: String,
    state_token: String,
    lease: Duration,
}

impl JobClient {
    pub fn new(connection: Connection, job: &Job) -> Self {
        let (token, state_token) = (job.token.clone(), job.state_token.clone());
        Self { connection, token, state_token, lease: Duration::from_secs(job.lease_seconds) }
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.connection.request(method, &format!("{PREFIX}/job/{path}"), &self.token)
    }

    /// Renews the lease, and waits a while for an order other than `known`.
    pub async fn heartbeat(&self, known: Order) -> Result<Order, Error> {
        // A connection that has gone dead must be given up while there is still time to renew on another.
        let timeout = self.lease / 4 + (self.lease / 4).max(Duration::from_secs(2));
        let request = || self.request(Method::POST, "heartbeat").timeout(timeout).json(&Heartbeat { order: known });
        persist(|| async { Ok(send(request()).await?.json::<Heartbeat>().await?.order) }).await
    }

    pub async fn bind(&self, binding: &Binding) -> Result<(), Error> {
        persist(|| send(self.request(Method::PUT, "binding").json(binding))).await.map(drop)
    }

    pub async fn observe(&self, observation: &Observation) -> Result<(), Error> {
        persist(|| send(self.request(Method::PUT, "observation").json(observation))).await.map(drop)
    }

    pub async fn tell_modules(&self, modules: &[Installed]) -> Result<(), Error> {
        persist(|| send(self.request(Method::PUT, "modules").json(modules))).await.map(drop)
    }

    pub async fn store_lock_file(&self, text: &str) -> Result<(), Error> {
        persist(|| send(self.request(Method::PUT, "lock-file").json(text))).await.map(drop)
    }

    /// `secrets` are the names and values of environment variables.
    pub async fn store_secrets(&self, secrets: &std::collections::BTreeMap<String, String>) -> Result<(), Error> {
        persist(|| send(self.request(Method::PUT, "secrets").json(secrets))).await.map(drop)
    }

    pub async fn tell_intents(&self, intents: &Intents) -> Result<(), Error> {
        persist(|| send(self.request(Method::PUT, "intents").json(intents))).await.map(drop)
    }

    pub async fn tell_aftermath(&self, aftermath: &Aftermath) -> Result<(), Error> {
        persist(|| send(self.request(Method::PUT, "aftermath").json(aftermath))).await.map(drop)
    }

    pub async fn attach(&self, report: &Report) -> Result<(), Error> {
        persist(|| send(self.request(Method::PUT, "reports").json(report))).await.map(drop)
    }

    pub async fn identity_token(&self, audience: &str) -> Result<IdentityToken, Error> {
        let request = IdentityRequest { audience: audience.to_owned() };
        persist(|| async { Ok(send(self.request(Method::POST, "identity-token").json(&request)).await?.json().await?) })
            .await
    }

    pub async fn append(&self, stream: Stream, offset: u64, bytes: Bytes) -> Result<(), Error> {
        let path = format!("streams/{stream}/{offset}");
        persist(|| send(self.request(Method::PUT, &path).body(bytes.clone()))).await.map(drop)
    }

    pub async fn store_artifact(&self, artifact: Artifact, file: &Path) -> Result<(), Error> {
        self.upload(Method::PUT, &format!("artifacts/{artifact}"), file).await
    }

    pub async fn offer_state(&self, file: &Path) -> Result<(), Error> {
        self.upload(Method::POST, "recovery-candidates", file).await
    }

    async fn upload(&self, method: Method, path: &str, file: &Path) -> Result<(), Error> {
        persist(|| async {
            let body = reqwest::Body::wrap_stream(ReaderStream::with_capacity(File::open(file).await?, 256 << 10));
            send(self.request(method.clone(), path).timeout(TRANSFER_TIMEOUT).body(body)).await.map(drop)
        })
        .await
    }

    pub async fn download_bundle(&self, target: &Path) -> Result<(), Error> {
        self.download("bundle", target).await
    }

    pub async fn download_code(&self, target: &Path) -> Result<(), Error> {
        self.download("upload", target).await
    }

    async fn download(&self, path: &str, target: &Path) -> Result<(), Error> {
        persist(|| async { save(send(self.request(Method::GET, path).timeout(TRANSFER_TIMEOUT)).await?, target).await })
            .await
    }

    /// Outlasts the server's restart, but not an outage of the registry behind it.
    async fn ask_mirror(&self, path: &str) -> Result<Response, Error> {
        let request = || self.connection.request(Method::GET, path, &self.state_token).timeout(TRANSFER_TIMEOUT);
        let attempt = || async {
            match send(request()).await {
                Err(error @ Error::Unreachable(_)) => Err(error),
                answer => Ok(answer),
            }
        };
        persist(attempt).await?
    }

    /// `document` is `index` or a version.
    pub async fn mirrored(&self, provider: &str, document: &str) -> Result<serde_json::Value, Error> {
        Ok(self.ask_mirror(&format!("{MIRROR}{provider}/{document}.json")).await?.json().await?)
    }

    /// `url` is one that [`Self::mirrored`] has given.
    pub async fn download_mirrored(&self, url: &str, target: &Path) -> Result<(), Error> {
        save(self.ask_mirror(url).await?, target).await
    }

    pub async fn finish(&self, outcome: &Outcome) -> Result<(), Error> {
        persist(|| send(self.request(Method::PUT, "outcome").json(outcome))).await.map(drop)
    }
}
