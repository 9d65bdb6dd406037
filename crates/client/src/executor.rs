//! The executor's side of `furrow_model::protocol`.

use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use furrow_model::code::observed::Observation;
use furrow_model::ids::JobId;
use furrow_model::modules::Installed;
use furrow_model::plan::changes::{ApplyReport, PlannedChanges};
use furrow_model::protocol::pods::{LaunchRequest, Launches, PodProblem};
use furrow_model::protocol::{
    Artifact, Binding, Claim, DependencyOutputs, FinalReport, Heartbeat, IdentityRequest, IdentityToken, Job, MIRROR,
    Order, PREFIX, Presence, Report, Stream,
};
use furrow_model::run::test_results::TestResult;
use reqwest::{Method, RequestBuilder, Response};
use tokio::fs::File;
use tokio::io::AsyncWriteExt;
use tokio_util::io::ReaderStream;

use crate::connection::{Connection, Error, TRANSFER_TIMEOUT, send, with_retries};

async fn save(mut response: Response, target: &Path) -> Result<(), Error> {
    let mut file = File::create(target).await?;
    while let Some(chunk) = response.chunk().await? {
        file.write_all(&chunk).await?;
    }
    Ok(file.flush().await?)
}

/// Makes the requests that a pool's token authorizes.
pub struct PoolClient {
    connection: Connection,
    token: String,
}

impl PoolClient {
    pub fn new(connection: Connection, token: String) -> Self {
        Self { connection, token }
    }

    /// Tells the server that the executor is alive. It does not retry, because the caller announces periodically.
    pub async fn announce(&self, presence: &Presence) -> Result<(), Error> {
        let request = self.connection.request(Method::PUT, &format!("{PREFIX}/presence"), &self.token);
        send(request.timeout(Duration::from_secs(5)).json(presence)).await.map(drop)
    }

    /// Long-polls for a job. It does not retry, because the caller may need to change the claim before the next try.
    pub async fn claim(&self, claim: &Claim) -> Result<Option<Job>, Error> {
        let request = self.connection.request(Method::POST, &format!("{PREFIX}/claim"), &self.token);
        Ok(send(request.json(claim)).await?.json().await?)
    }

    pub async fn launches(&self, inquiry: &LaunchRequest) -> Result<Launches, Error> {
        let request = self.connection.request(Method::POST, &format!("{PREFIX}/launches"), &self.token);
        Ok(send(request.json(inquiry)).await?.json().await?)
    }

    pub async fn report(&self, job: JobId, trouble: &PodProblem) -> Result<(), Error> {
        let request = self.connection.request(Method::PUT, &format!("{PREFIX}/launches/{job}/trouble"), &self.token);
        send(request.json(trouble)).await.map(drop)
    }
}

/// Makes the requests of one job, with that job's tokens. They are retried while the server is unavailable.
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

    /// Renews the lease, and long-polls for an order other than `known`.
    pub async fn heartbeat(&self, known: Order) -> Result<Order, Error> {
        // Time out well within the lease, so that a dead connection leaves time to renew on a new one.
        let timeout = self.lease / 4 + (self.lease / 4).max(Duration::from_secs(2));
        let request = || self.request(Method::POST, "heartbeat").timeout(timeout).json(&Heartbeat { order: known });
        with_retries(|| async { Ok(send(request()).await?.json::<Heartbeat>().await?.order) }).await
    }

    pub async fn bind(&self, binding: &Binding) -> Result<(), Error> {
        with_retries(|| send(self.request(Method::PUT, "binding").json(binding))).await.map(drop)
    }

    pub async fn report_observation(&self, observation: &Observation) -> Result<(), Error> {
        with_retries(|| send(self.request(Method::PUT, "observation").json(observation))).await.map(drop)
    }

    pub async fn report_output_uses(&self, uses: &furrow_model::dependencies::uses::OutputUses) -> Result<(), Error> {
        with_retries(|| send(self.request(Method::PUT, "output-uses").json(uses))).await.map(drop)
    }

    pub async fn report_modules(&self, modules: &[Installed]) -> Result<(), Error> {
        with_retries(|| send(self.request(Method::PUT, "modules").json(modules))).await.map(drop)
    }

    pub async fn report_installed(&self, installed: &[furrow_model::explorer::Installed]) -> Result<(), Error> {
        with_retries(|| send(self.request(Method::PUT, "installed").json(installed))).await.map(drop)
    }

    pub async fn store_lock_file(&self, text: &str) -> Result<(), Error> {
        with_retries(|| send(self.request(Method::PUT, "lock-file").json(text))).await.map(drop)
    }

    /// `secrets` are the names and values of environment variables.
    pub async fn store_secrets(&self, secrets: &std::collections::BTreeMap<String, String>) -> Result<(), Error> {
        with_retries(|| send(self.request(Method::PUT, "secrets").json(secrets))).await.map(drop)
    }

    pub async fn report_planned_changes(&self, changes: &PlannedChanges) -> Result<(), Error> {
        with_retries(|| send(self.request(Method::PUT, "intents").json(changes))).await.map(drop)
    }

    pub async fn report_apply(&self, report: &ApplyReport) -> Result<(), Error> {
        with_retries(|| send(self.request(Method::PUT, "aftermath").json(report))).await.map(drop)
    }

    pub async fn attach_report(&self, report: &Report) -> Result<(), Error> {
        with_retries(|| send(self.request(Method::PUT, "reports").json(report))).await.map(drop)
    }

    pub async fn identity_token(&self, audience: &str) -> Result<IdentityToken, Error> {
        let request = IdentityRequest { audience: audience.to_owned() };
        with_retries(|| async {
            Ok(send(self.request(Method::POST, "identity-token").json(&request)).await?.json().await?)
        })
        .await
    }

    pub async fn append(&self, stream: Stream, offset: u64, bytes: Bytes) -> Result<(), Error> {
        let path = format!("streams/{stream}/{offset}");
        with_retries(|| send(self.request(Method::PUT, &path).body(bytes.clone()))).await.map(drop)
    }

    pub async fn store_artifact(&self, artifact: Artifact, file: &Path) -> Result<(), Error> {
        self.upload(Method::PUT, &format!("artifacts/{artifact}"), file).await
    }

    pub async fn store_recovery_candidate(&self, file: &Path) -> Result<(), Error> {
        self.upload(Method::POST, "recovery-candidates", file).await
    }

    pub async fn store_backend_copy(&self, file: &Path) -> Result<(), Error> {
        self.upload(Method::PUT, "backend-copy", file).await
    }

    pub async fn store_moved_state(&self, file: &Path) -> Result<(), Error> {
        self.upload(Method::PUT, "state", file).await
    }

    pub async fn download_state(&self, target: &Path) -> Result<(), Error> {
        self.download("state", target).await
    }

    pub async fn report_test_results(&self, results: &[TestResult]) -> Result<(), Error> {
        with_retries(|| send(self.request(Method::PUT, "test-results").json(results))).await.map(drop)
    }

    /// `folder` is that of a Terragrunt unit, from the repository's root.
    pub async fn dependency_outputs(&self, folder: &str) -> Result<DependencyOutputs, Error> {
        let request = || self.request(Method::POST, "dependency-outputs").json(folder);
        with_retries(|| async { Ok(send(request()).await?.json().await?) }).await
    }

    async fn upload(&self, method: Method, path: &str, file: &Path) -> Result<(), Error> {
        with_retries(|| async {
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
        with_retries(|| async {
            save(send(self.request(Method::GET, path).timeout(TRANSFER_TIMEOUT)).await?, target).await
        })
        .await
    }

    /// Makes a request to the server's registry or its provider mirror, as the job's engine would.
    ///
    /// Retries while the server is unreachable, as during a restart. An error from the registry behind the mirror is
    /// returned at once.
    pub async fn get_from_registry(&self, path: &str) -> Result<Response, Error> {
        let request = || self.connection.request(Method::GET, path, &self.state_token).timeout(TRANSFER_TIMEOUT);
        let attempt = || async {
            match send(request()).await {
                Err(error @ Error::Unreachable(_)) => Err(error),
                answer => Ok(answer),
            }
        };
        with_retries(attempt).await?
    }

    /// Fetches a document of the provider mirror protocol. `document` is `index` or a version.
    pub async fn mirror_document(&self, provider: &str, document: &str) -> Result<serde_json::Value, Error> {
        Ok(self.get_from_registry(&format!("{MIRROR}{provider}/{document}.json")).await?.json().await?)
    }

    /// Downloads a provider's archive. `url` must come from a document that [`Self::mirror_document`] returned.
    pub async fn download_mirrored(&self, url: &str, target: &Path) -> Result<(), Error> {
        save(self.get_from_registry(url).await?, target).await
    }

    pub async fn finish(&self, report: &FinalReport) -> Result<(), Error> {
        with_retries(|| send(self.request(Method::PUT, "outcome").json(report))).await.map(drop)
    }
}
