//! The values that a plan marks as sensitive. They travel with the saved plan, so that its apply masks them too.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Write};
use std::path::Path;

use furrow_model::plan_json::Sensitive;

use crate::stage::{self, Stage};

const FILE: &str = "sensitive.json";

/// `json` is the output of `show -json`.
pub(crate) async fn find(json: &Path) -> io::Result<BTreeSet<String>> {
    let plan = File::open(json)?;
    // A large plan takes seconds, in which leases must be renewed.
    Ok(tokio::task::spawn_blocking(|| Sensitive::default().find_in(plan)).await??.texts)
}

/// Puts them where the bundle takes them from. No process of the job may run after this.
pub(crate) fn save(stage: &Stage, secrets: &BTreeSet<String>) -> io::Result<()> {
    let path = stage.host(stage::PLAN).join(FILE);
    _ = fs::remove_file(&path);
    let mut file = BufWriter::new(File::create_new(path)?);
    serde_json::to_writer(&mut file, secrets)?;
    file.flush()
}

/// `None` if the unpacked bundle does not have them.
pub(crate) fn load(stage: &Stage) -> Option<BTreeSet<String>> {
    serde_json::from_reader(BufReader::new(stage.open(stage::PLAN, FILE)?)).ok()
}
