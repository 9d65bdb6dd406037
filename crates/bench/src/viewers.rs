//! Measures how long a log line takes from the engine to each of 1,000 viewers. The baseline is a single viewer.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Result, ensure};
use futures::future;
use serde_json::json;

use crate::bare::Repository;
use crate::context::Bench;
use crate::figures::{Samples, Target, print_amount};
use crate::server::{Server, send};

const VIEWERS: usize = 1000;
const LINES: usize = 30;
const CONNECTIONS: &str =
    "SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()";

/// Returns a configuration whose apply waits for all viewers to connect, and then prints the time twice a second.
fn code() -> String {
    let command = format!("sleep 8; for line in $(seq {LINES}); do date +tick=%s%3N; sleep 0.5; done");
    format!(
        "resource \"terraform_data\" \"app\" {{\n triggers_replace = timestamp()\n provisioner \"local-exec\" {{ command = \"{command}\" }}\n}}\n"
    )
}

#[derive(Default)]
struct Viewer {
    /// The text received since the last complete tick.
    unread: String,
    /// The delay of each tick, in milliseconds.
    delays: Vec<f64>,
}

impl Viewer {
    fn receive(&mut self, piece: &[u8]) {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as f64;
        self.unread += &String::from_utf8_lossy(piece);
        while let Some((digits, rest)) = self.unread.split_once("tick=").and_then(|(_, rest)| rest.split_at_checked(13))
        {
            self.delays.extend(digits.parse().map(|printed: f64| now - printed));
            self.unread = rest.to_owned();
        }
    }

    fn finish(self) -> Result<Vec<f64>> {
        ensure!(self.delays.len() == LINES, "a viewer got {} of {LINES} lines", self.delays.len());
        Ok(self.delays)
    }
}

/// Follows the log through the event stream, as the run's page does.
async fn follow_page(server: &Server<'_>, cookie: &str, run: &str) -> Result<Vec<f64>> {
    let request = server.http.get(format!("{}/app/acme/app/runs/{run}/live", server.url)).header("cookie", cookie);
    let (mut events, mut viewer) = (send(request).await?, Viewer::default());
    while let Some(piece) = events.chunk().await? {
        viewer.receive(&piece);
    }
    viewer.finish()
}

/// Follows the log through the API, as the engines' CLIs do.
async fn follow_log(server: &Server<'_>, url: &str) -> Result<Vec<f64>> {
    let mut viewer = Viewer::default();
    server.read_log(url, |piece| viewer.receive(piece)).await?;
    viewer.finish()
}

/// Runs an apply with `viewers` attached. Returns their delays, and the number of database connections during the
/// apply.
async fn watch(server: &Server<'_>, workspace: &str, viewers: usize, is_page: bool) -> Result<(Vec<f64>, f64)> {
    let (cookie, run) = (server.sign_in().await?, server.start_run(workspace, json!({})).await?);
    server.wait(&run, "applying").await?;
    let url = server.log_url(&server.get(&format!("/runs/{run}")).await?, "apply").await?;
    let follow =
        async || if is_page { follow_page(server, &cookie, &run).await } else { follow_log(server, &url).await };
    let count = async {
        tokio::time::sleep(Duration::from_secs(15)).await;
        Ok(server.sql(CONNECTIONS).await?.parse()?)
    };
    let (delays, connections) = future::try_join(future::try_join_all((0..viewers).map(|_| follow())), count).await?;
    server.wait(&run, "applied").await?;
    Ok((delays.concat(), connections))
}

pub async fn measure(bench: &Bench) -> Result<()> {
    let server = Server::start(bench, &[]).await?;
    let repository = Repository::create(bench, server.path("origin")).await?;
    repository.commit([("main.tf".into(), code())]).await?;
    let (workspace, mut max_connections) =
        (server.create_workspace("app", &repository.path, json!({"auto-apply": true})).await?, 0.0);
    for (is_page, name) in [(true, "pages"), (false, "command lines")] {
        let (baseline, _) = watch(&server, &workspace, 1, is_page).await?;
        let (ours, connections) = watch(&server, &workspace, VIEWERS, is_page).await?;
        Samples { ours, baseline }.print(
            &format!("A line of a log reaches 1,000 {name}"),
            "ms",
            if is_page { Target::AtMost(5.0) } else { Target::None },
        );
        max_connections = connections.max(max_connections);
    }
    print_amount("Connections to Postgres meanwhile", max_connections, "", None);
    print_amount("The server's peak memory meanwhile", server.peak_memory()?, "MB", None);
    Ok(())
}
