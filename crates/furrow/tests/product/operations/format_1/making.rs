//! Writes the fixture: the backup of the scene, its key, and what a server on it answers.

use std::fs;
use std::path::Path;
use std::process::Command;

use rustix::process::Signal;

use super::restored::Restored;
use super::{ANSWERS, BACKUP, MASTER_KEY, NOTES, answers, coverage, scene};
use crate::support::*;

pub async fn make(fixture: &Path) {
    assert!(
        !fixture.exists(),
        "{} exists. A fixture stands for a release, and is never made again.",
        fixture.display()
    );
    // The local executor would bring this machine's name into the logs.
    let upstream = Upstream::serving(b"a mirrored provider").await;
    let mirrored = format!("{}={}", scene::REGISTRY, upstream.site.url());
    let mut server = Server::with(&[("FURROW_LOCAL_SLOTS", "0"), ("FURROW_REGISTRY_MIRROR", &mirrored)]).await;
    let mut notes = scene::build(&server).await;
    server.process.stop(Signal::TERM).await;

    let draft = server.path("draft");
    fs::create_dir(&draft).unwrap();
    server.furrow(&["backup", &format!("draft/{BACKUP}"), "--data-dir", "data"], "").await.exits(0, "does NOT hold");
    fs::copy(server.path("data/master.key"), draft.join(MASTER_KEY)).unwrap();

    let restored = Restored::from(&draft, &notes.public_url).await;
    coverage::assert_is_complete(&restored).await;
    let lines = answers::record(&restored).await;
    let (_, job) = restored.claim_waiting_run(&notes.pool_token).await;
    notes.bundle = answers::download(&job, "/api/executor/v1/job/bundle").await;
    for text in restored.tables.values().chain([&lines]) {
        for local in [env!("CARGO_MANIFEST_DIR"), FURROW, &format!("@{}", furrow_executor::host_name())] {
            assert_lacks(text, local);
        }
    }
    fs::write(draft.join(ANSWERS), lines).unwrap();
    fs::write(draft.join(NOTES), format!("{:#}\n", json!(notes))).unwrap();
    let mut copy = Command::new("install");
    copy.args(["-D", "--mode=644", "--target-directory"]).arg(fixture);
    copy.args([BACKUP, MASTER_KEY, ANSWERS, NOTES].map(|name| draft.join(name)));
    Ran::of(copy, "").await.exits(0, "");
}
