//! Gives each of a pool's jobs a Kubernetes Job, and removes it afterwards.
//!
//! Invariant: it keeps nothing that it could not read again, and never deletes a pod whose executor is at work.

mod diagnosis;
mod manifests;

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use furrow_client::PoolClient;
use furrow_model::ids::{JobId, PoolId};
use furrow_model::pods::{Inquiry, Launch, Launches, Trouble};
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Event, Pod, Secret};
use k8s_openapi::jiff::Timestamp;
use kube::api::{DeleteParams, ListParams, PostParams};
use kube::core::NamespaceResourceScope;
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::Value;

/// Between two looks at the pods, and between two tries.
const PERIOD: Duration = Duration::from_secs(2);
const IDLE_PERIOD: Duration = Duration::from_secs(20);

pub struct Settings {
    /// Where pods reach the server.
    pub address: String,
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
    supplied: HashSet<String>,
    /// What the server has been told.
    told: HashMap<JobId, Trouble>,
    /// When it first saw each job that has no Job yet.
    wanted_since: HashMap<JobId, Timestamp>,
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
            supplied: HashSet::new(),
            told: HashMap::new(),
            wanted_since: HashMap::new(),
        })
    }

    fn api<K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>>(&self) -> Api<K> {
        Api::namespaced(self.cluster.clone(), &self.namespace)
    }

    /// Ends only when its token is refused.
    pub async fn run(mut self) -> Result<(), Error> {
        let (mut pool, mut complaint) = (None, String::new());
        loop {
            match self.pass(&mut pool).await {
                Ok(()) => complaint.clear(),
                Err(Error::Server(error)) if error.is_unauthorized() => return Err(Error::Token),
                Err(error) => {
                    if std::mem::replace(&mut complaint, error.to_string()) != complaint {
                        tracing::warn!("{complaint} Still trying.");
                    }
                    tokio::time::sleep(PERIOD).await;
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

    async fn pass(&mut self, pool: &mut Option<PoolId>) -> Result<(), Error> {
        let Some(id) = *pool else {
            *pool = Some(self.server.launches(&Inquiry { known: Vec::new(), patience_seconds: 0 }).await?.pool);
            tracing::info!(
                "The launcher takes jobs from {} into the namespace {}",
                self.settings.address,
                self.namespace
            );
            return Ok(());
        };
        // The cluster is read first. A Job that is newer than the server's answer would look abandoned.
        let seen = tokio::try_join!(self.list::<Job>(id), self.list::<Pod>(id));
        let known = Vec::from_iter(seen.iter().flat_map(|it| it.0.keys()).chain(self.wanted_since.keys()).copied());
        let patience_seconds = if known.is_empty() && seen.is_ok() { IDLE_PERIOD } else { PERIOD }.as_secs();
        let all = self.server.launches(&Inquiry { known, patience_seconds }).await?;
        let open = HashSet::<_>::from_iter(all.jobs.iter().map(|it| it.job));
        self.told.retain(|job, _| open.contains(job));
        self.wanted_since.retain(|job, _| open.contains(job));
        let (jobs, pods) = match seen {
            Ok(seen) => seen,
            Err(error) => {
                for launch in all.jobs.iter().filter(|it| it.token.is_some()) {
                    self.note_failure(launch.job, &error).await?;
                }
                return Err(error);
            }
        };
        self.supplied.retain(|uid| jobs.values().any(|it| it.metadata.uid.as_ref() == Some(uid)));

        for launch in &all.jobs {
            let (job, pod) = (jobs.get(&launch.job), pods.get(&launch.job));
            match self.tend(&all, launch, job, pod).await {
                Err(error @ Error::Cluster(_)) => self.note_failure(launch.job, &error).await?,
                tended => tended?,
            }
        }
        let ended = jobs.iter().filter(|(id, job)| !open.contains(id) && job.metadata.deletion_timestamp.is_none());
        self.remove(id, ended.collect()).await
    }

    /// The pods are read anew: one may have started, and its job ended, while the server held its answer back.
    async fn remove(&self, pool: PoolId, ended: Vec<(&JobId, &Job)>) -> Result<(), Error> {
        if ended.is_empty() {
            return Ok(());
        }
        let pods = self.list::<Pod>(pool).await?;
        for (id, job) in ended {
            if !pods.get(id).is_some_and(diagnosis::is_at_work) {
                self.api::<Job>().delete(&job.name_any(), &DeleteParams::background()).await?;
            }
        }
        Ok(())
    }

    async fn tend(
        &mut self,
        all: &Launches,
        launch: &Launch,
        job: Option<&Job>,
        pod: Option<&Pod>,
    ) -> Result<(), Error> {
        match (job, &launch.token) {
            (None, None) => {
                self.tell(launch.job, Trouble { reason: "Its Job has been deleted.".into(), is_final: true }).await
            }
            (None, Some(token)) => {
                self.wanted_since.entry(launch.job).or_insert_with(Timestamp::now);
                let manifest = match manifests::job(&self.settings, all, launch) {
                    Ok(manifest) => manifest,
                    Err(reason) => return self.tell(launch.job, Trouble { reason, is_final: true }).await,
                };
                let Some(job) = self.create::<Job>(&manifest).await? else { return Ok(()) };
                tracing::info!(run = %launch.run, "Launched the Job {}", job.name_any());
                self.supply(launch.job, &job, token).await
            }
            (Some(job), None) => match diagnosis::trouble(job, pod) {
                Some(trouble) => self.tell(launch.job, trouble).await,
                None => Ok(()),
            },
            (Some(job), Some(token)) => {
                let since = job.creation_timestamp().map_or_else(Timestamp::now, |time| time.0);
                self.wanted_since.insert(launch.job, since);
                self.supply(launch.job, job, token).await?;
                let trouble = match diagnosis::trouble(job, pod) {
                    Some(trouble) => trouble,
                    None => Trouble { reason: self.warning(pod.map_or(job.uid(), Pod::uid)).await?, is_final: false },
                };
                self.tell(launch.job, self.limited(launch.job, trouble)).await
            }
        }
    }

    /// The newest event. It alone tells why a Job gets no pod, or a pod no volume.
    async fn warning(&self, uid: Option<String>) -> Result<String, Error> {
        let fields = format!("type=Warning,involvedObject.uid={}", uid.unwrap_or_default());
        let events = self.api::<Event>().list(&ListParams::default().fields(&fields)).await?;
        let newest = events.into_iter().max_by_key(|it| it.last_timestamp.as_ref().map(|time| time.0));
        Ok(newest.map(|it| diagnosis::words(&it.reason, &it.message)).unwrap_or_default())
    }

    async fn supply(&mut self, id: JobId, job: &Job, token: &str) -> Result<(), Error> {
        let uid = job.uid().unwrap_or_default();
        if !self.supplied.contains(&uid) {
            self.create::<Secret>(&manifests::secret(id, &uid, token)).await?;
            self.supplied.insert(uid);
        }
        Ok(())
    }

    /// `None` if it is there already. It is sent as it is and judged strictly, or a misspelt field would be dropped.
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

    /// A manifest that is invalid stays so. A quota or an outage may pass.
    async fn note_failure(&mut self, job: JobId, error: &Error) -> Result<(), Error> {
        self.wanted_since.entry(job).or_insert_with(Timestamp::now);
        let is_final = matches!(error, Error::Cluster(kube::Error::Api(status)) if [400, 422].contains(&status.code));
        self.tell(job, self.limited(job, Trouble { reason: error.to_string(), is_final })).await
    }

    /// Makes it final once the pod's time is up.
    fn limited(&self, job: JobId, trouble: Trouble) -> Trouble {
        let limit = self.settings.start_timeout;
        let is_late = self
            .wanted_since
            .get(&job)
            .is_some_and(|&since| Timestamp::now().duration_since(since).as_secs_f64() > limit.as_secs_f64());
        if trouble.is_final || !is_late {
            return trouble;
        }
        let unknown = "Kubernetes gives no reason. If the pod runs, check that it can reach the server.";
        let cause = if trouble.reason.is_empty() { unknown } else { &trouble.reason };
        Trouble {
            reason: format!("It has not taken its job within {} seconds. {cause}", limit.as_secs()),
            is_final: true,
        }
    }

    async fn tell(&mut self, job: JobId, trouble: Trouble) -> Result<(), Error> {
        if self.told.get(&job).map_or(!trouble.reason.is_empty(), |told| *told != trouble) {
            self.server.report(job, &trouble).await?;
            self.told.insert(job, trouble);
        }
        Ok(())
    }
}
