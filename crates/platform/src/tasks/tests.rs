use furrow_model::ids::{RepositoryId, RunId};
use furrow_model::tasks::RepositoryTask;

use super::*;
use crate::database::{MIGRATIONS, connect};
use crate::testing::TestStorage;

struct Queue {
    app: Platform,
    storage: TestStorage,
    organization: OrganizationId,
}

impl Queue {
    async fn open() -> Self {
        let storage = TestStorage::create().await;
        let app = storage.open_platform().await;
        Self { organization: OrganizationId::generate(), app, storage }
    }

    async fn add(&self, task: Task) {
        enqueue(&mut self.app.db.acquire().await.unwrap(), self.organization, task).await.unwrap();
    }

    async fn claim(&self, kind: TaskKind) -> Option<LeasedTask> {
        claim(&self.app, kind).await.unwrap()
    }

    async fn finish(&self, task: &LeasedTask, next: Next) {
        task.run(&self.app, async { Ok(next) }).await.unwrap();
    }

    /// Finishes all tasks of the kind that are due, and returns them in the order in which they ran.
    async fn drain(&self, kind: TaskKind) -> Vec<Task> {
        let mut all = Vec::new();
        while let Some(leased) = self.claim(kind).await {
            self.finish(&leased, Next::Done).await;
            all.push(leased.task);
        }
        all
    }
}

#[tokio::test]
async fn a_task_is_lost_with_the_transaction_that_queued_it() {
    let queue = Queue::open().await;
    let mut tx = queue.app.db.begin().await.unwrap();
    enqueue(&mut tx, queue.organization, Task::CheckPolicies(RunId::generate())).await.unwrap();
    tx.rollback().await.unwrap();
    assert!(queue.claim(TaskKind::CheckPolicies).await.is_none());
}

#[tokio::test]
async fn equal_tasks_run_once_and_polls_run_last() {
    let (queue, repository) = (Queue::open().await, RepositoryId::generate());
    let [poll, publish, discover] =
        [RepositoryTask::Poll, RepositoryTask::PublishModules, RepositoryTask::ApplyDiscoveryRules]
            .map(|task| Task::Repository(repository, task));
    for task in [&poll, &publish, &discover, &publish, &poll] {
        queue.add(task.clone()).await;
    }
    assert_eq!(queue.drain(TaskKind::Repository).await, [publish, discover, poll]);
}

#[tokio::test]
async fn a_task_that_is_queued_while_an_equal_one_runs_waits_and_then_runs_too() {
    let (queue, task) = (Queue::open().await, Task::Repository(RepositoryId::generate(), RepositoryTask::Poll));
    queue.add(task.clone()).await;
    let running = queue.claim(TaskKind::Repository).await.unwrap();
    queue.add(task.clone()).await;
    assert!(queue.claim(TaskKind::Repository).await.is_none());
    queue.finish(&running, Next::Done).await;
    assert_eq!(queue.drain(TaskKind::Repository).await, [task]);
}

#[tokio::test]
async fn servers_that_claim_at_once_get_one_task_of_an_object() {
    let (queue, repository) = (Queue::open().await, RepositoryId::generate());
    for number in 0..8 {
        queue
            .add(Task::Repository(repository, RepositoryTask::SendStatus { commit: number.to_string(), pull: None }))
            .await;
    }
    let claims = futures::future::join_all((0..8).map(|_| queue.claim(TaskKind::Repository))).await;
    assert_eq!(claims.iter().flatten().count(), 1);
}

#[tokio::test]
async fn an_organization_at_its_limit_does_not_delay_another() {
    let mut queue = Queue::open().await;
    let limit = TaskKind::CheckPolicies.concurrency().per_organization;
    for _ in 0..=limit {
        queue.add(Task::CheckPolicies(RunId::generate())).await;
    }
    for _ in 0..limit {
        queue.claim(TaskKind::CheckPolicies).await.unwrap();
    }
    queue.organization = OrganizationId::generate();
    let other = Task::CheckPolicies(RunId::generate());
    queue.add(other.clone()).await;
    assert_eq!(queue.drain(TaskKind::CheckPolicies).await, [other]);
}

#[tokio::test]
async fn a_host_that_hangs_occupies_only_its_share() {
    let queue = Queue::open().await;
    let poll = async |organization, host| {
        let task = Task::Repository(RepositoryId::generate(), RepositoryTask::Poll);
        enqueue_after(&mut queue.app.db.acquire().await.unwrap(), organization, host, task, Duration::ZERO)
            .await
            .unwrap();
        i64::from(queue.claim(TaskKind::Repository).await.is_some())
    };
    let mut running = 0;
    for _ in 0..6 {
        running += poll(queue.organization, "hung.test").await;
    }
    assert_eq!(running, PER_HOST_AND_ORGANIZATION);
    for _ in 0..PER_HOST {
        running += poll(OrganizationId::generate(), "hung.test").await;
    }
    assert_eq!(running, PER_HOST);
    assert_eq!(poll(queue.organization, "healthy.test").await, 1);
}

#[tokio::test]
async fn a_failed_task_is_claimed_again_after_its_lease_and_its_former_holder_cannot_end_it() {
    let queue = Queue::open().await;
    queue.add(Task::CheckPolicies(RunId::generate())).await;
    let first = queue.claim(TaskKind::CheckPolicies).await.unwrap();
    first.run(&queue.app, async { Err(Error::Unavailable("The store is away.".into())) }).await.unwrap_err();
    assert!(queue.claim(TaskKind::CheckPolicies).await.is_none());

    queue.storage.advance_clock(queue.app.settings.lease).await;
    let second = queue.claim(TaskKind::CheckPolicies).await.unwrap();
    assert_eq!((first.attempts, second.attempts), (1, 2));
    queue.finish(&first, Next::Done).await;
    queue.finish(&second, Next::RepeatAfter(Duration::ZERO)).await;
    assert_eq!(queue.drain(TaskKind::CheckPolicies).await, [second.task]);
}

#[tokio::test]
async fn a_repeated_task_waits_for_its_delay_unless_it_is_retried_now() {
    let (queue, hour) = (Queue::open().await, Duration::from_secs(3600));
    let task = Task::Repository(RepositoryId::generate(), RepositoryTask::Poll);
    queue.add(task.clone()).await;
    for _ in 0..2 {
        queue.finish(&queue.claim(TaskKind::Repository).await.unwrap(), Next::RepeatAfter(hour)).await;
        assert!(queue.claim(TaskKind::Repository).await.is_none());
        queue.storage.advance_clock(hour).await;
    }
    queue.finish(&queue.claim(TaskKind::Repository).await.unwrap(), Next::RepeatAfter(hour)).await;
    retry_now(&mut queue.app.db.acquire().await.unwrap(), TaskKind::Repository, task.object_id()).await.unwrap();
    assert_eq!(queue.drain(TaskKind::Repository).await, [task]);
}

#[test]
fn the_backoff_doubles_up_to_its_maximum() {
    let waits = [1, 2, 3, 10, 11, i32::MAX].map(|attempts| backoff(attempts, Duration::from_secs(600)).as_secs());
    assert_eq!(waits, [1, 2, 4, 512, 600, 600]);
}

/// One row in each of the four queues of format 1, all with the same id. Foreign keys are off, and the server that
/// held the repository's lease has been stopped for the upgrade.
const PENDING_IN_FORMAT_1: &str = r#"
    SET session_replication_role = replica;
    CREATE TEMPORARY VIEW it AS SELECT '00000000-0000-0000-0000-000000000007'::uuid AS id;
    INSERT INTO organizations (id, name, email) SELECT id, 'acme', '' FROM it;
    INSERT INTO workspaces (id, organization_id, project_id, name) SELECT id, id, id, 'net' FROM it;
    INSERT INTO runs (id, workspace_id, status, message, origin, plan_only, save_plan, auto_apply, spec, pool_id, wave)
        SELECT id, id, 'applied', '', 'vcs', false, false, false, '{}', id, id FROM it;
    INSERT INTO repositories (id, organization_id, name, address, lease, leased_until)
        SELECT id, id, 'code', 'code', id, now() + interval '1 hour' FROM it;
    INSERT INTO outbox (repository_id, task, due_at) SELECT id, '{"kind": "hook", "anew": true}', now() FROM it;
    INSERT INTO policy_checks (id, run_id, organization_id) SELECT id, id, id FROM it;
    INSERT INTO notices (id, notification_id, organization_id, notice) SELECT id, id, id, '{}' FROM it;
    INSERT INTO ended_runs (run_id) SELECT id FROM it;
"#;

#[tokio::test]
async fn work_that_is_pending_during_an_upgrade_is_carried_over() {
    let storage = TestStorage::create().await;
    let mut db = connect(&storage.database_url).await.unwrap();
    sqlx::raw_sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public").execute(&mut db).await.unwrap();
    MIGRATIONS.run_to(13, &mut db).await.unwrap();
    sqlx::raw_sql(PENDING_IN_FORMAT_1).execute(&mut db).await.unwrap();

    let id = Uuid::from_u128(7);
    let queue = Queue { app: storage.open_platform().await, storage, organization: id.into() };
    for task in [
        Task::Repository(id.into(), RepositoryTask::UpdateWebhook { recreate: true }),
        Task::CheckPolicies(id.into()),
        Task::Notify(id.into()),
        Task::StartDependents(id.into()),
    ] {
        assert_eq!(queue.drain(task.kind()).await, [task]);
    }
}

#[tokio::test]
async fn a_task_that_keeps_failing_lets_the_other_tasks_of_its_object_run() {
    let (queue, repository) = (Queue::open().await, RepositoryId::generate());
    let [broken, other] = [RepositoryTask::PublishModules, RepositoryTask::ApplyDiscoveryRules]
        .map(|task| Task::Repository(repository, task));
    queue.add(broken.clone()).await;
    queue.add(other.clone()).await;
    for _ in 0..ATTEMPTS_IN_ORDER {
        queue.storage.advance_clock(queue.app.settings.lease).await;
        let leased = queue.claim(broken.kind()).await.unwrap();
        assert_eq!(leased.task, broken);
        leased.run(&queue.app, async { panic!("a fault in the task") }).await.unwrap_err();
    }
    assert_eq!(queue.drain(broken.kind()).await, [other]);
}
