//! 1,000 viewers of one live log, beside one viewer: how long a line takes from the engine to each.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Result, ensure};
use futures::future;
use serde_json::json;

use crate::Bench;
use crate::bare::Repository;
use crate::figures::{Samples, Target, print_amount};
use crate::server::{Server, send};

const VIEWERS: usize = 1000;
const LINES: usize = 30;
const CONNECTIONS: &str =
    "SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()";

/// Leaves time for all to connect, and then prints the time twice a second.
fn code() -> String {
    let command = format!("sleep 8; for line in $(seq {LINES}); do date +tick=%s%3N; sleep 0.5; done");
    format!(
        "resource \"terraform_data\" \"app\" {{\n triggers_replace = timestamp()\n provisioner \"local-exec\" {{ command = \"{command}\" }}\n}}\n"
    )
}

#[derive(Default)]
struct Viewer {
    /// What has come since the last whole tick.
    unread: String,
    /// In milliseconds.
    delays: Vec<f64>,
}

impl Viewer {
    fn take(&mut self, piece: &[u8]) {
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

/// As the run's page does.
async fn follow_page(server: &Server<'_>, cookie: &str, run: &str) -> Result<Vec<f64>> {
    let request = server.http.get(format!("{}/app/acme/app/runs/{run}/live", server.url)).header("cookie", cookie);
    let (mut events, mut viewer) = (send(request).await?, Viewer::default());
    while let Some(piece) = events.chunk().await? {
        viewer.take(&piece);
    }
    viewer.finish()
}

/// As the engines' command lines do.
async fn follow_log(server: &Server<'_>, url: &str) -> Result<Vec<f64>> {
    let mut viewer = Viewer::default();
    server.read_log(url, |piece| viewer.take(piece)).await?;
    viewer.finish()
}

/// Returns the delays, and the number of connections that the database had meanwhile.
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
    let (workspace, mut most) = (server.workspace("app", &repository.path, json!({"auto-apply": true})).await?, 0.0);
    for (is_page, name) in [(true, "pages"), (false, "command lines")] {
        let (baseline, _) = watch(&server, &workspace, 1, is_page).await?;
        let (ours, connections) = watch(&server, &workspace, VIEWERS, is_page).await?;
        Samples { ours, baseline }.print(&format!("A line of a log reaches 1,000 {name}"), "ms", Target::None);
        most = connections.max(most);
    }
    print_amount("Connections to Postgres meanwhile", most, "", None);
    print_amount("The server's peak memory meanwhile", server.peak_memory()?, "MB", None);
    Ok(())
}
