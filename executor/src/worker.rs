//! The executor as a whole: its slots, and the loop that fills them.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use furrow_client::{Connection, PoolClient};
use furrow_model::ids::ExecutorId;
use furrow_model::protocol::{Claim, Isolation};
use furrow_vcs::Mirrors;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use crate::engines::Engines;
use crate::folder::private_folder;
use crate::halt::at;
use crate::sandbox::Sandbox;
use crate::{Config, job, leftovers};

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Server(#[from] furrow_client::Error),
}

/// Two ways to stop an executor.
#[derive(Clone)]
pub struct Shutdown {
    /// Take no more jobs, and finish those in hand.
    pub drain: CancellationToken,
    /// Also interrupt their engines.
    pub interrupt: CancellationToken,
}

impl Default for Shutdown {
    fn default() -> Self {
        let interrupt = CancellationToken::new();
        Self { drain: interrupt.child_token(), interrupt }
    }
}

pub struct Executor {
    pub(crate) config: Config,
    pub(crate) connection: Connection,
    pub(crate) mirrors: Mirrors,
    pub(crate) engines: Engines,
    pub(crate) sandbox: Sandbox,
    pub(crate) shutdown: Shutdown,
    threads: TaskTracker,
}

impl Executor {
    /// Prepares the work folder and tries out the sandbox.
    pub async fn new(mut config: Config, shutdown: Shutdown) -> Result<Self, StartError> {
        // Jobs may run as the same user, who could otherwise read this process's memory and environment.
        rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)
            .map_err(io::Error::from)?;
        private_folder(&config.work_dir.join("jobs"))?;
        let options = &mut config.options;
        options.tools_dir = std::path::absolute(&options.tools_dir)?;
        for path in [&mut config.work_dir].into_iter().chain(&mut options.provider_mirror) {
            *path = path.canonicalize().map_err(at(path))?;
        }
        for path in options.pass_path.iter_mut().chain([&mut options.checkout_root]) {
            path.metadata().map_err(at(path))?;
            *path = std::path::absolute(&path)?;
        }
        let sandbox = Sandbox::choose(&config).await?;
        if sandbox.level() == Isolation::None {
            tracing::warn!(
                "JOBS ARE NOT ISOLATED. Any plan can read and change all that this user can, \
                 other workspaces' credentials included."
            );
        }
        Ok(Self {
            connection: Connection::new(config.address.clone())?,
            mirrors: Mirrors::open(config.work_dir.join("mirrors"))?,
            engines: Engines::new(config.options.toolbox()),
            threads: TaskTracker::new(),
            config,
            sandbox,
            shutdown,
        })
    }

    pub fn isolation(&self) -> Isolation {
        self.sandbox.level()
    }

    pub(crate) fn jobs_dir(&self) -> PathBuf {
        self.config.work_dir.join("jobs")
    }

    pub(crate) fn on_own_thread(self: &Arc<Self>, work: impl AsyncFnOnce(&Self) + Send + 'static) {
        let (executor, runtime) = (self.clone(), tokio::runtime::Handle::current());
        self.threads.spawn_blocking(move || runtime.block_on(work(&executor)));
    }

    /// Works until it is shut down, or its token is refused. Jobs in hand are finished either way.
    pub async fn run(self) -> Result<(), StartError> {
        let executor = Arc::new(self);
        let janitor = AbortOnDropHandle::new(tokio::spawn(leftovers::watch(executor.clone())));
        let refusal = executor.shutdown.drain.run_until_cancelled(executor.take_jobs()).await;
        executor.shutdown.drain.cancel();
        drop(janitor);
        executor.threads.close();
        executor.threads.wait().await;
        refusal.map_or(Ok(()), |error| Err(error.into()))
    }

    async fn take_jobs(self: &Arc<Self>) -> furrow_client::Error {
        let pool = PoolClient::new(self.connection.clone(), self.config.token.clone());
        let slots = Arc::new(Semaphore::new(self.config.slots.into()));
        let mut claim = Claim { executor: ExecutorId::generate(), ticket: uuid::Uuid::new_v4() };
        loop {
            let slot = slots.clone().acquire_owned().await;
            match pool.claim(&claim).await {
                Ok(None) => {}
                Ok(Some(job)) => {
                    claim.ticket = uuid::Uuid::new_v4();
                    self.on_own_thread(async move |executor| {
                        job::perform(executor, job).await;
                        drop(slot);
                    });
                }
                Err(error) if error.may_pass() => tokio::time::sleep(Duration::from_secs(1)).await,
                Err(error) => return error,
            }
        }
    }
}
