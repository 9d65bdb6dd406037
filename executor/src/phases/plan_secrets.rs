//! The values that a plan marks as sensitive. They travel with the saved plan, so that its apply masks them too.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Write};
use std::path::Path;

use furrow_model::plan::json::Sensitive;

use crate::base::dirs::{self, JobDirs};

const FILE: &str = "sensitive.json";

/// Finds the sensitive values in `json`, which is the output of `show -json`.
pub(crate) async fn find(json: &Path) -> io::Result<BTreeSet<String>> {
    let plan = File::open(json)?;
    // A large plan takes seconds to read, so use a blocking thread. Leases must be renewed meanwhile.
    Ok(tokio::task::spawn_blocking(|| Sensitive::default().find_in(plan)).await??.texts)
}

/// Writes the values to the folder that the bundle packs. No process of the job may run after this.
pub(crate) fn save(dirs: &JobDirs, secrets: &BTreeSet<String>) -> io::Result<()> {
    let path = dirs.host(dirs::PLAN).join(FILE);
    _ = fs::remove_file(&path);
    let mut file = BufWriter::new(File::create_new(path)?);
    serde_json::to_writer(&mut file, secrets)?;
    file.flush()
}

/// Reads the values that the plan saved. Returns `None` if the unpacked bundle does not have them.
pub(crate) fn load(dirs: &JobDirs) -> Option<BTreeSet<String>> {
    serde_json::from_reader(BufReader::new(dirs.open(dirs::PLAN, FILE)?)).ok()
}
