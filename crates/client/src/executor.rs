//! The executor's side of `furrow_model::protocol`.

use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use furrow_model::intents::{Aftermath, Intents};
use furrow_model::observed::Observation;
use furrow_model::protocol::{
    Artifact, Binding, Claim, Heartbeat, IdentityRequest, IdentityToken, Job, Order, Outcome, PREFIX, Presence, Report,
    Stream,
};
use reqwest::{Method, RequestBuilder};
use tokio::fs::File;
use tokio::io::AsyncWriteExt;
use tokio_util::io::ReaderStream;

use crate::connection::{Connection, Error, persist, send};

const TRANSFER_TIMEOUT: Duration = Duration::from_secs(1800);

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
}

#[derive(Clone)]
pub struct JobClient {
    connection: Connection,
    token: String,
    lease: Duration,
}

impl JobClient {
    pub fn new(connection: Connection, job: &Job) -> Self {
        Self { connection, token: job.token.clone(), lease: Duration::from_secs(job.lease_seconds) }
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
        persist(|| async {
            let mut response = send(self.request(Method::GET, path).timeout(TRANSFER_TIMEOUT)).await?;
            let mut file = File::create(target).await?;
            while let Some(piece) = response.chunk().await? {
                file.write_all(&piece).await?;
            }
            Ok(file.flush().await?)
        })
        .await
    }

    pub async fn finish(&self, outcome: &Outcome) -> Result<(), Error> {
        persist(|| send(self.request(Method::PUT, "outcome").json(outcome))).await.map(drop)
    }
}
