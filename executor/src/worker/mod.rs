//! The executor as a whole. It claims a job whenever one of its slots is free.

mod background;
mod crash_recovery;
pub mod diagnostics;
mod job;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use furrow_client::{Connection, PoolClient};
use furrow_git::Mirrors;
use furrow_model::ids::ExecutorId;
use furrow_model::protocol::limits::ExecutorLimits;
use furrow_model::protocol::{Claim, Isolation, Job, Phase, Presence};
use furrow_tools::providers::Store;
use tokio::sync::{Notify, Semaphore, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};
use tracing::Instrument;

use crate::base::cache;
use crate::base::disk::Space;
use crate::base::options::Config;
use crate::base::private_dir::{create_owner_only, remove_tree};
use crate::prepare::engines::Engines;
use crate::prepare::providers::MirrorHashes;
use crate::prepare::task::Services;
use crate::sandbox::cgroups::Cgroups;
use crate::sandbox::{IsolationFailure, Sandbox, isolation_advice};
use furrow_git::walk::with_path;

/// How long a draining executor waits for the answer to its last claim.
const LAST_CLAIM_TIMEOUT: Duration = Duration::from_secs(3);
/// This many failed claims take about five minutes. A pod that cannot reach the server would otherwise run for ever.
const MAX_CLAIM_FAILURES: u32 = 160;
/// How often an executor without a sandbox tries again. A download may succeed, or an administrator may fix the
/// machine.
const SANDBOX_RETRY: Duration = Duration::from_secs(30);
const SPACE_RETRY: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Tools(#[from] furrow_tools::Error),
    #[error("{}", furrow_client::POOL_TOKEN_REFUSED)]
    Token,
    #[error("The server refused the token: it has been used or revoked, or its job has ended.")]
    Used,
    #[error(transparent)]
    Server(#[from] furrow_client::Error),
}

/// Two ways to stop an executor.
#[derive(Clone)]
pub struct Shutdown {
    /// Makes the executor take no more jobs, and finish the running ones.
    pub drain: CancellationToken,
    /// Drains the executor, and also interrupts the engines of its running jobs.
    pub interrupt: CancellationToken,
}

impl Default for Shutdown {
    fn default() -> Self {
        let interrupt = CancellationToken::new();
        Self { drain: interrupt.child_token(), interrupt }
    }
}

pub struct Executor {
    services: Services,
    shutdown: Shutdown,
    job_ended: Notify,
    /// The reason why the executor takes no jobs, if that is so.
    problem: watch::Sender<Option<String>>,
    id: ExecutorId,
    pool: PoolClient,
    threads: TaskTracker,
}

fn explain(refusals: &[IsolationFailure]) -> String {
    let causes = refusals.iter().map(ToString::to_string).chain([isolation_advice(refusals).to_owned()]);
    Vec::from_iter(causes).join(" ").replace(char::is_control, " ")
}

impl Executor {
    /// Prepares the work folder and tries out the sandbox.
    pub async fn new(mut config: Config, shutdown: Shutdown) -> Result<Self, StartError> {
        // Jobs may run as the same user, who could otherwise read this process's memory and environment.
        rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)
            .map_err(io::Error::from)?;
        create_owner_only(&config.work_dir.join("jobs"))?;
        // Discard the cached checkouts. They are not synced to disk, so a crash may have left them corrupt.
        remove_tree(&config.work_dir.join(cache::TREES));
        create_owner_only(&config.work_dir.join(cache::TREES))?;
        let options = &mut config.options;
        options.tools_dir = std::path::absolute(&options.tools_dir)?;
        for path in [&mut config.work_dir].into_iter().chain(&mut options.provider_mirror) {
            *path = path.canonicalize().map_err(with_path(path))?;
        }
        let passed = options.pass_path.iter_mut().map(|path| ("--pass-path", path));
        for (flag, path) in passed.chain([("--checkout-root", &mut options.checkout_root)]) {
            let named = |error: io::Error| io::Error::new(error.kind(), format!("{flag} {}: {error}", path.display()));
            path.metadata().map_err(named)?;
            *path = std::path::absolute(&path)?;
        }
        for missing in options.hide_path.iter().filter(|path| !path.exists()) {
            tracing::warn!("{} is to be hidden from jobs, but does not exist. Check its spelling.", missing.display());
        }
        let sandbox = Sandbox::new(&config)?;
        let refusals = sandbox.choose(&config).await;
        let problem = (!sandbox.is_ready()).then(|| explain(&refusals));
        match &problem {
            // Exit with the error. A pod must end, so that its launcher can fail the run with this reason.
            Some(problem) if config.once || config.options.isolation.is_some() => {
                return Err(io::Error::other(problem.clone()).into());
            }
            Some(problem) => tracing::error!("This executor takes no jobs. {problem}"),
            None => refusals.iter().for_each(|refusal| tracing::warn!("{refusal}")),
        }
        if config.options.isolation == Some(Isolation::None) {
            tracing::warn!(
                "JOBS ARE NOT ISOLATED. Any plan can read and change all that this user can, \
                 other workspaces' credentials included."
            );
        }
        let connection = Connection::new(config.address.clone(), config.ca_file.as_deref())?;
        Ok(Self {
            id: ExecutorId::generate(),
            pool: PoolClient::new(connection.clone(), config.token.clone()),
            services: Services {
                connection,
                mirrors: Mirrors::open(config.work_dir.join(cache::MIRRORS), config.options.guard())?
                    .with_timeout(config.options.git_timeout),
                engines: Engines::new(&config)?,
                providers: Store::new(config.work_dir.join(cache::PROVIDERS)),
                mirror_hashes: MirrorHashes::default(),
                registries: config.options.registries(),
                cgroups: Cgroups::set_up(),
                last_visible: Default::default(),
                module_services: Default::default(),
                config,
                sandbox,
            },
            job_ended: Notify::new(),
            problem: watch::Sender::new(problem),
            threads: TaskTracker::new(),
            shutdown,
        })
    }

    /// Describes in one line the executor's isolation, or why it takes no jobs.
    pub fn describe(&self) -> String {
        match self.problem() {
            Some(problem) => format!("but it takes no jobs. {problem}"),
            None => self.services.sandbox.describe(),
        }
    }

    fn problem(&self) -> Option<String> {
        self.problem.borrow().clone()
    }

    fn jobs_dir(&self) -> PathBuf {
        self.services.config.work_dir.join("jobs")
    }

    fn on_own_thread(self: &Arc<Self>, work: impl AsyncFnOnce(&Self) + Send + 'static) {
        let (executor, runtime) = (self.clone(), tokio::runtime::Handle::current());
        self.threads.spawn_blocking(move || runtime.block_on(work(&executor)));
    }

    async fn announce(&self, phase: Phase) -> Result<(), furrow_client::Error> {
        let (name, version) = (self.services.config.name.clone(), env!("CARGO_PKG_VERSION").to_owned());
        let engines = self.services.engines.local_versions().await;
        let problem = self.problem();
        let presence = Presence {
            executor: self.id,
            engines,
            name,
            version,
            isolation: self.services.sandbox.level(),
            slots: if problem.is_some() { 0 } else { self.services.config.slots },
            job_limits: Some(ExecutorLimits {
                limits: self.services.config.options.job_limits(),
                has_cgroups: self.services.cgroups.is_some(),
            }),
            problem,
            phase,
        };
        self.pool.announce(&presence).await
    }

    /// Takes jobs until the executor is shut down or its token is refused. Running jobs are finished either way.
    pub async fn run(self) -> Result<(), StartError> {
        let executor = Arc::new(self);
        let recovery = AbortOnDropHandle::new(tokio::spawn(crash_recovery::watch(executor.clone())));
        let _presence = AbortOnDropHandle::new(tokio::spawn(background::announce_presence(executor.clone())));
        let _pruner = AbortOnDropHandle::new(tokio::spawn(background::prune(executor.clone())));
        let ended = executor.take_jobs().await;
        executor.shutdown.drain.cancel();
        drop(recovery);
        executor.threads.close();
        tokio::select! {
            () = executor.threads.wait() => {}
            () = executor.explain_wait() => {}
        }
        _ = executor.announce(Phase::Exited).await;
        ended
    }

    /// Logs what the shutdown is waiting for. It never returns.
    async fn explain_wait(&self) {
        tokio::time::sleep(Duration::from_millis(500)).await;
        if !self.shutdown.interrupt.is_cancelled() {
            tracing::info!("Stopping after the jobs in hand ({}). Ctrl-C interrupts them.", self.threads.len());
            self.shutdown.interrupt.cancelled().await;
        }
        loop {
            let left = self.threads.len();
            tracing::info!(
                "Interrupted jobs are saving their state ({left} left). Each has the server's --cancel-grace."
            );
            tokio::time::sleep(Duration::from_secs(15)).await;
        }
    }

    async fn wait_for_sandbox(&self) -> Result<(), StartError> {
        while !self.services.sandbox.is_ready() {
            // Check the token here, because an executor without a sandbox makes no claim that would reveal a refusal.
            if self.announce(Phase::Working).await.is_err_and(|error| error.is_unauthorized()) {
                return Err(StartError::Token);
            }
            tokio::time::sleep(SANDBOX_RETRY).await;
            let refusals = self.services.sandbox.choose(&self.services.config).await;
            self.problem.send_replace((!self.services.sandbox.is_ready()).then(|| explain(&refusals)));
        }
        Ok(())
    }

    /// Waits while the disk is full. The executor would otherwise take the whole queue, and fail each job at once.
    /// One that was started for a single job goes on, so that its run fails with the cause.
    async fn wait_for_space(&self) {
        let config = &self.services.config;
        let is_full = || !config.once && Space::of(&config.work_dir).is_some_and(Space::is_full);
        if is_full() {
            let problem = "Its disk is full. Free some space where its work folder is, or lower its --cache-size.";
            tracing::error!("This executor takes no jobs. {problem}");
            self.problem.send_replace(Some(problem.to_owned()));
            while is_full() {
                tokio::time::sleep(SPACE_RETRY).await;
            }
            self.problem.send_replace(None);
        }
    }

    async fn take_jobs(self: &Arc<Self>) -> Result<(), StartError> {
        self.shutdown.drain.run_until_cancelled(self.wait_for_sandbox()).await.transpose()?;
        let (drain, slots) = (&self.shutdown.drain, Arc::new(Semaphore::new(self.services.config.slots.into())));
        while let Some(slot) = drain.run_until_cancelled(slots.clone().acquire_owned()).await {
            if drain.run_until_cancelled(self.wait_for_space()).await.is_none() {
                break;
            }
            // Give the last claim time to finish. Dropping it at once could lose a job that was just handed over.
            let give_up = async {
                drain.cancelled().await;
                tokio::time::sleep(LAST_CLAIM_TIMEOUT).await;
            };
            let job = tokio::select! {
                answer = self.claim() => answer?,
                () = give_up => None,
            };
            if let Some(job) = job {
                let span = tracing::info_span!("job", run = %job.run, phase = %job.kind);
                self.on_own_thread(async move |executor| {
                    job::run(executor, job).instrument(span).await;
                    if executor.services.config.once {
                        crash_recovery::wait_for_unsaved_state(executor).await;
                        executor.shutdown.drain.cancel();
                    }
                    drop(slot);
                    executor.job_ended.notify_one();
                });
            }
        }
        Ok(())
    }

    /// Claims a job, and retries until the server answers. Returns `None` if the server has no job.
    async fn claim(&self) -> Result<Option<Job>, StartError> {
        let (ticket, mut failures) = (uuid::Uuid::new_v4(), 0);
        loop {
            let claim = Claim {
                revision: furrow_model::protocol::REVISION,
                executor: self.id,
                ticket,
                address: self.services.connection.url(""),
                is_last: self.shutdown.drain.is_cancelled(),
            };
            match self.pool.claim(&claim).await {
                Err(error)
                    if error.is_retryable() && !(self.services.config.once && failures >= MAX_CLAIM_FAILURES) =>
                {
                    failures += 1;
                    if failures == 5 {
                        tracing::warn!("{error} Still trying.");
                    }
                    tokio::time::sleep(Duration::from_millis(100) * failures.min(20)).await;
                }
                Err(error) if error.is_unauthorized() && self.services.config.once => return Err(StartError::Used),
                Err(error) if error.is_unauthorized() => return Err(StartError::Token),
                answer => return Ok(answer?),
            }
        }
    }
}
