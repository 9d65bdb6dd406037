//! Where the master key comes from.

use std::path::Path;

use anyhow::{Result, bail};
use furrow_cli::input::secret;
use furrow_platform::storage::MasterKeySource;

/// Chooses `FURROW_MASTER_KEY` or `file`, whichever is given, and otherwise the key in the data folder.
pub fn source(data_dir: &Path, file: Option<&Path>) -> Result<MasterKeySource> {
    Ok(match (secret("FURROW_MASTER_KEY"), file) {
        (Some(_), Some(_)) => bail!("Both FURROW_MASTER_KEY and --master-key-file are set. Keep one."),
        (Some(text), None) => MasterKeySource::Text(text),
        (None, Some(file)) => MasterKeySource::File(file.to_owned()),
        (None, None) => MasterKeySource::Generated(data_dir.join("master.key")),
    })
}
