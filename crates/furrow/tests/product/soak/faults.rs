//! Two servers and two executors, and the faults that are done to them.

use std::fs;
use std::time::Duration;

use furrow_tools::postgres::Postgres;
use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::process::Signal;
use tempfile::TempDir;
use tokio::time::sleep;

use super::network::{Condition, Network};
use super::workspaces::Witness;
use crate::support::*;

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    ServerKill,
    ExecutorKill,
    MachineKill,
    PostgresKill,
    RollingRestart,
    FullExecutorDisk,
    FullBlobStore,
    FailingBlobStore,
    CutNetwork,
    StalledNetwork,
    SlowNetwork,
    HungGitHost,
    HungryJob,
}

pub const FAULTS: [Fault; 13] = {
    use Fault::*;
    [
        ServerKill,
        ExecutorKill,
        MachineKill,
        PostgresKill,
        RollingRestart,
        FullExecutorDisk,
        FullBlobStore,
        FailingBlobStore,
        CutNetwork,
        StalledNetwork,
        SlowNetwork,
        HungGitHost,
        HungryJob,
    ]
};

/// A server, and an executor that reaches it over a network of its own.
pub struct Side {
    executor: Option<Process>,
    pub server: Server,
    network: Network,
    disk: SmallDisk,
}

pub struct Installation {
    pub sides: Vec<Side>,
    pub pool: Pool,
    pub git: GitHost,
    /// One workspace that takes too much memory, and one that fills the disk.
    hungry: Vec<Workspace>,
    store: SmallDisk,
    _postgres: Postgres,
    shared: TempDir,
}

impl Side {
    async fn start_executor(&mut self, pool: &Pool) {
        if let Some(mut former) = self.executor.take() {
            former.ended().await;
        }
        let (launch, env) = (self.server.launch.clone().on(&self.disk), [("FURROW_ADDRESS", &*self.network.url)]);
        self.executor = Some(self.server.executor_by(launch, pool, "work", &env).await);
    }

    fn executor(&self) -> &Process {
        self.executor.as_ref().unwrap()
    }

    async fn degrade_network(&self, condition: Condition, time: Duration) {
        self.network.set(condition);
        sleep(time).await;
        self.network.set(Condition::Working);
    }
}

impl Installation {
    pub async fn start(runs: u64, slots: u64) -> Self {
        let shared = scratch();
        let postgres = Postgres::start(&toolbox(), &shared.path().join("postgres")).await.unwrap();
        let store = SmallDisk::mount(&shared.path().join("store"), 50 + runs / 10).await;
        let (database, store_url) = (postgres.url(), format!("file://{}/store", shared.path().display()));
        let env = [
            ("FURROW_DATABASE_URL", &*database),
            ("FURROW_STORAGE_URL", &store_url),
            ("FURROW_MASTER_KEY", &"ef".repeat(32)),
            ("FURROW_LOCAL_SLOTS", "0"),
            ("FURROW_LEASE", "4s"),
            ("FURROW_GIT_TIMEOUT", "3s"),
            ("FURROW_VCS_POLL_INTERVAL", "5s"),
            ("FURROW_JOB_MEMORY", "500MB"),
            ("FURROW_SLOTS", &slots.to_string()),
        ];
        let mut sides = Vec::new();
        for _ in 0..2 {
            let server = Server::on(Some(&store), &env).await;
            let disk = SmallDisk::mount(&server.path("work"), 300).await;
            sides.push(Side { executor: None, network: Network::to(server.host()), disk, server });
        }
        sides[0].server.create("/organizations", json!({"name": ORG})).await;
        let pool = sides[0].server.pool("soak").await;
        for side in &mut sides {
            side.start_executor(&pool).await;
        }
        let mut hungry = Vec::new();
        for (name, command) in [("memory", "tail /dev/zero"), ("disk", "cat /dev/zero > junk")] {
            let code = format!(
                "resource \"terraform_data\" \"it\" {{\n provisioner \"local-exec\" {{ command = \"{command}\" }}\n}}"
            );
            let workspace = sides[0].server.project(name, &code, pool.setting()).await;
            hungry.push(Workspace { client: workspace.client.retrying(), ..workspace });
        }
        let git = GitHost::start(shared.path().join("git"));
        Self { sides, pool, git, hungry, store, _postgres: postgres, shared }
    }

    /// Swaps the blob store's folder with a file, or back. It is one step, so that no server creates the folder anew.
    fn swap_blobs(&self) {
        let [blobs, other] = ["blobs", "swapped"].map(|name| self.store.path(name));
        fs::create_dir_all(&blobs).or_else(|error| if blobs.is_file() { Ok(()) } else { Err(error) }).unwrap();
        if !other.exists() {
            fs::write(&other, "").unwrap();
        }
        renameat_with(CWD, &blobs, CWD, &other, RenameFlags::EXCHANGE).unwrap();
    }

    /// Causes the fault on one side, and ends it after `time` if it is of a kind that lasts.
    pub async fn suffer(&mut self, fault: Fault, number: usize, time: Duration) {
        let side = &mut self.sides[number];
        match fault {
            Fault::ServerKill => side.server.restart(Signal::KILL).await,
            Fault::ExecutorKill => {
                side.executor().signal(Signal::KILL);
                side.start_executor(&self.pool).await;
            }
            Fault::MachineKill => {
                side.executor().kill_with_descendants();
                side.start_executor(&self.pool).await;
            }
            Fault::PostgresKill => {
                kill_postgres(&self.shared.path().join("postgres"));
                sleep(Duration::from_secs(1)).await;
                side.server.retrying().get("/organizations").await;
            }
            Fault::RollingRestart => {
                for side in &mut self.sides {
                    side.server.restart(Signal::TERM).await;
                    side.executor().signal(Signal::TERM);
                    side.start_executor(&self.pool).await;
                }
            }
            Fault::FullExecutorDisk | Fault::FullBlobStore => {
                let disk = if matches!(fault, Fault::FullBlobStore) { &self.store } else { &side.disk };
                disk.fill_but(0);
                sleep(time).await;
                disk.free();
            }
            Fault::FailingBlobStore => {
                self.swap_blobs();
                sleep(time).await;
                self.swap_blobs();
            }
            Fault::CutNetwork => side.degrade_network(Condition::Cut, time).await,
            Fault::StalledNetwork => side.degrade_network(Condition::Stalled, time).await,
            Fault::SlowNetwork => side.degrade_network(Condition::Slow, time).await,
            Fault::HungGitHost => {
                self.git.pause();
                sleep(time).await;
                self.git.resume();
            }
            Fault::HungryJob => {
                let run = self.hungry[number].run(json!({"auto-apply": true})).await;
                Witness::default().until_at_rest(&self.hungry[number]).await;
                let error = run.is("errored").await.attributes().await["error"].take();
                // An earlier fault may still cost the job its lease.
                assert!(
                    [["limit-exceeded", "disk-full"][number], "executor-lost"].contains(&text_of(&error["code"])),
                    "{error}"
                );
            }
        }
    }
}
