//! Makes requests wait at a row lock, so that a test can choose the order in which they commit.

use super::{Installation, until};

/// Holds the row locks of all workspaces while `work` runs, until it calls [`release`].
pub async fn while_locked<T>(server: &Installation, work: impl Future<Output = T>) -> T {
    server.sql("DROP TABLE IF EXISTS released; CREATE TABLE released ()").await.exits(0, "");
    let hold = server.sql(
        "DO $$ BEGIN PERFORM FROM workspaces FOR UPDATE;
         WHILE NOT EXISTS (SELECT FROM released) LOOP PERFORM pg_sleep(0.05); END LOOP; END $$",
    );
    let work = async {
        await_sessions(server, "wait_event = 'PgSleep'", 1).await;
        work.await
    };
    tokio::join!(hold, work).1
}

async fn await_sessions(server: &Installation, condition: &str, count: usize) {
    let query =
        format!("SELECT count(*) >= {count} FROM pg_stat_activity WHERE datname = current_database() AND {condition}");
    until(condition, async || (server.sql(&query).await.out.trim() == "t").then_some(())).await;
}

/// Waits until this many database sessions wait for a lock.
pub async fn await_blocked(server: &Installation, count: usize) {
    await_sessions(server, "wait_event_type = 'Lock'", count).await;
}

pub async fn release(server: &Installation) {
    server.sql("INSERT INTO released DEFAULT VALUES").await.exits(0, "");
}
