//! Creates a Kubernetes Job for each of a pool's jobs, and deletes it afterwards.
//!
//! Invariant: the launcher holds no state that it could not read again, and never deletes a pod whose executor is
//! running.

mod diagnosis;
mod manifests;

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use furrow_client::PoolClient;
use furrow_model::ids::{JobId, PoolId};
use furrow_model::protocol::pods::{Launch, LaunchRequest, Launches, PodProblem};
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Event, Pod, Secret};
use k8s_openapi::jiff::Timestamp;
use kube::api::{DeleteParams, ListParams, PostParams};
use kube::core::NamespaceResourceScope;
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::Value;

/// The pause between two checks of the pods, and before a retry.
const POLL_INTERVAL: Duration = Duration::from_secs(2);
const IDLE_POLL_INTERVAL: Duration = Duration::from_secs(20);

pub struct Settings {
    /// The address at which pods reach the server.
    pub address: String,
    /// The PEM certificate that pods trust for the server.
    pub ca_certificate: Option<String>,
    pub namespace: Option<String>,
    pub image: Option<String>,
    pub start_timeout: Duration,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}", furrow_client::POOL_TOKEN_REFUSED)]
    Token,
    #[error(transparent)]
    Server(#[from] furrow_client::Error),
    #[error("{}", crate::describe(.0))]
    Cluster(#[from] kube::Error),
}

pub struct Launcher {
    server: PoolClient,
    cluster: Client,
    namespace: String,
    settings: Settings,
    /// The uids of the Jobs that are known to have their Secret.
    with_secret: HashSet<String>,
    /// The problem that was last reported to the server for each job.
    reported: HashMap<JobId, PodProblem>,
    /// When each unclaimed job began to wait: the creation time of its Job or, until that exists, when the launcher
    /// first saw the job.
    waiting_since: HashMap<JobId, Timestamp>,
}

impl Launcher {
    pub async fn new(server: PoolClient, settings: Settings) -> Result<Self, Error> {
        let cluster = Client::try_default().await?;
        let namespace = settings.namespace.clone().unwrap_or(cluster.default_namespace().to_owned());
        Ok(Self {
            server,
            cluster,
            namespace,
            settings,
            with_secret: HashSet::new(),
            reported: HashMap::new(),
            waiting_since: HashMap::new(),
        })
    }

    fn api<K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>>(&self) -> Api<K> {
        Api::namespaced(self.cluster.clone(), &self.namespace)
    }

    /// Runs the launcher. It returns only if the server refuses its token.
    pub async fn run(mut self) -> Result<(), Error> {
        let (mut pool, mut last_error) = (None, String::new());
        loop {
            match self.reconcile(&mut pool).await {
                Ok(()) => last_error.clear(),
                Err(Error::Server(error)) if error.is_unauthorized() => return Err(Error::Token),
                Err(error) => {
                    if std::mem::replace(&mut last_error, error.to_string()) != last_error {
                        tracing::warn!("{last_error} Still trying.");
                    }
                    tokio::time::sleep(POLL_INTERVAL).await;
                }
            }
        }
    }

    async fn list<K>(&self, pool: PoolId) -> Result<HashMap<JobId, K>, Error>
    where
        K: Resource<Scope = NamespaceResourceScope, DynamicType = ()> + Clone + DeserializeOwned + std::fmt::Debug,
    {
        let all = self.api::<K>().list(&ListParams::default().labels(&format!("{}={pool}", manifests::POOL))).await?;
        Ok(all.into_iter().filter_map(|it| Some((it.labels().get(manifests::JOB)?.parse().ok()?, it))).collect())
    }

    async fn reconcile(&mut self, pool: &mut Option<PoolId>) -> Result<(), Error> {
        let Some(id) = *pool else {
            *pool = Some(self.server.launches(&LaunchRequest { known: Vec::new(), patience_seconds: 0 }).await?.pool);
            tracing::info!(
                "The launcher takes jobs from {} into the namespace {}",
                self.settings.address,
                self.namespace
            );
            return Ok(());
        };
        // Read the cluster before the server. Otherwise a Job newer than the server's answer would look abandoned.
        let seen = tokio::try_join!(self.list::<Job>(id), self.list::<Pod>(id));
        let known = Vec::from_iter(seen.iter().flat_map(|it| it.0.keys()).chain(self.waiting_since.keys()).copied());
        let patience_seconds =
            if known.is_empty() && seen.is_ok() { IDLE_POLL_INTERVAL } else { POLL_INTERVAL }.as_secs();
        let all = self.server.launches(&LaunchRequest { known, patience_seconds }).await?;
        let open = HashSet::<_>::from_iter(all.jobs.iter().map(|it| it.job));
        self.reported.retain(|job, _| open.contains(job));
        self.waiting_since.retain(|job, _| open.contains(job));
        let (jobs, pods) = match seen {
            Ok(seen) => seen,
            Err(error) => {
                for launch in all.jobs.iter().filter(|it| it.token.is_some()) {
                    self.report_error(launch.job, &error).await?;
                }
                return Err(error);
            }
        };
        self.with_secret.retain(|uid| jobs.values().any(|it| it.metadata.uid.as_ref() == Some(uid)));

        for launch in &all.jobs {
            let (job, pod) = (jobs.get(&launch.job), pods.get(&launch.job));
            match self.reconcile_job(&all, launch, job, pod).await {
                Err(error @ Error::Cluster(_)) => self.report_error(launch.job, &error).await?,
                result => result?,
            }
        }
        let ended = jobs.iter().filter(|(id, job)| !open.contains(id) && job.metadata.deletion_timestamp.is_none());
        self.remove(id, ended.collect()).await
    }

    /// Deletes the Jobs in `ended`, except those whose executor still runs. The pods are listed again, because during
    /// the long poll a pod may have started and its job ended.
    async fn remove(&self, pool: PoolId, ended: Vec<(&JobId, &Job)>) -> Result<(), Error> {
        if ended.is_empty() {
            return Ok(());
        }
        let pods = self.list::<Pod>(pool).await?;
        for (id, job) in ended {
            if !pods.get(id).is_some_and(diagnosis::is_executor_running) {
                self.api::<Job>().delete(&job.name_any(), &DeleteParams::background()).await?;
            }
        }
        Ok(())
    }

    async fn reconcile_job(
        &mut self,
        all: &Launches,
        launch: &Launch,
        job: Option<&Job>,
        pod: Option<&Pod>,
    ) -> Result<(), Error> {
        match (job, &launch.token) {
            (None, None) => {
                self.report_trouble(
                    launch.job,
                    PodProblem { reason: "Its Job has been deleted.".into(), is_final: true },
                )
                .await
            }
            (None, Some(token)) => {
                self.waiting_since.entry(launch.job).or_insert_with(Timestamp::now);
                let manifest = match manifests::job(&self.settings, all, launch) {
                    Ok(manifest) => manifest,
                    Err(reason) => return self.report_trouble(launch.job, PodProblem { reason, is_final: true }).await,
                };
                let Some(job) = self.create::<Job>(&manifest).await? else { return Ok(()) };
                tracing::info!(run = %launch.run, "Launched the Job {}", job.name_any());
                self.ensure_secret(launch.job, &job, token).await
            }
            (Some(job), None) => match diagnosis::diagnose(job, pod) {
                Some(trouble) => self.report_trouble(launch.job, trouble).await,
                None => Ok(()),
            },
            (Some(job), Some(token)) => {
                let since = job.creation_timestamp().map_or_else(Timestamp::now, |time| time.0);
                self.waiting_since.insert(launch.job, since);
                self.ensure_secret(launch.job, job, token).await?;
                let trouble = match diagnosis::diagnose(job, pod) {
                    Some(trouble) => trouble,
                    None => PodProblem {
                        reason: self.latest_warning(pod.map_or(job.uid(), Pod::uid)).await?,
                        is_final: false,
                    },
                };
                self.report_trouble(launch.job, self.apply_start_timeout(launch.job, trouble)).await
            }
        }
    }

    /// Returns the object's newest warning event. Only events say why a Job gets no pod, or a pod gets no volume.
    async fn latest_warning(&self, uid: Option<String>) -> Result<String, Error> {
        let fields = format!("type=Warning,involvedObject.uid={}", uid.unwrap_or_default());
        let events = self.api::<Event>().list(&ListParams::default().fields(&fields)).await?;
        let newest = events.into_iter().max_by_key(|it| it.last_timestamp.as_ref().map(|time| time.0));
        Ok(newest.map(|it| diagnosis::join_reason(&it.reason, &it.message)).unwrap_or_default())
    }

    async fn ensure_secret(&mut self, id: JobId, job: &Job, token: &str) -> Result<(), Error> {
        let uid = job.uid().unwrap_or_default();
        if !self.with_secret.contains(&uid) {
            self.create::<Secret>(&manifests::secret(&self.settings, id, &uid, token)).await?;
            self.with_secret.insert(uid);
        }
        Ok(())
    }

    /// Creates an object, or returns `None` if it already exists. The manifest is sent as raw JSON with strict
    /// validation, because a misspelt field would otherwise be dropped silently.
    async fn create<K: Resource<DynamicType = ()> + DeserializeOwned>(
        &self,
        manifest: &Value,
    ) -> Result<Option<K>, Error> {
        let path = K::url_path(&(), Some(&self.namespace));
        let request = kube::core::Request::new(&path).create(&PostParams::default(), manifest.to_string().into_bytes());
        let mut request = request.map_err(kube::Error::BuildRequest)?;
        *request.uri_mut() = format!("{path}?fieldValidation=Strict").parse().unwrap_or(request.uri().clone());
        match self.cluster.request(request).await {
            Err(kube::Error::Api(status)) if status.code == 409 => Ok(None),
            created => Ok(Some(created?)),
        }
    }

    /// Reports a Kubernetes error for `job`. An invalid manifest is final, whereas a quota or an outage may clear up.
    async fn report_error(&mut self, job: JobId, error: &Error) -> Result<(), Error> {
        self.waiting_since.entry(job).or_insert_with(Timestamp::now);
        let is_final = matches!(error, Error::Cluster(kube::Error::Api(status)) if [400, 422].contains(&status.code));
        self.report_trouble(job, self.apply_start_timeout(job, PodProblem { reason: error.to_string(), is_final }))
            .await
    }

    /// Makes `trouble` final if the pod has exceeded the start timeout.
    fn apply_start_timeout(&self, job: JobId, trouble: PodProblem) -> PodProblem {
        let limit = self.settings.start_timeout;
        let is_late = self
            .waiting_since
            .get(&job)
            .is_some_and(|&since| Timestamp::now().duration_since(since).as_secs_f64() > limit.as_secs_f64());
        if trouble.is_final || !is_late {
            return trouble;
        }
        let unknown = "Kubernetes gives no reason. If the pod runs, check that it can reach the server.";
        let cause = if trouble.reason.is_empty() { unknown } else { &trouble.reason };
        PodProblem {
            reason: format!("It has not taken its job within {} seconds. {cause}", limit.as_secs()),
            is_final: true,
        }
    }

    async fn report_trouble(&mut self, job: JobId, trouble: PodProblem) -> Result<(), Error> {
        if self.reported.get(&job).map_or(!trouble.reason.is_empty(), |reported| *reported != trouble) {
            self.server.report(job, &trouble).await?;
            self.reported.insert(job, trouble);
        }
        Ok(())
    }
}
