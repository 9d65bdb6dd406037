//! Checks that the master key exists and opens the database.

use furrow_platform::storage::MasterKeySource;
use furrow_server::diagnostics;

use super::database::DatabaseContents;
use super::report::{Outcome, failed, ok, warning};
use crate::installation::Installation;

const WRONG_KEY_FIX: &str = "Give the installation's key with --master-key-file or FURROW_MASTER_KEY: the newest, \
    if it has been rotated. No other key can read the states and variables.";

pub async fn check(installation: &Installation, contents: &mut DatabaseContents) -> Outcome {
    let key = match installation.master_key() {
        Ok(key) => key,
        Err(cause) => return failed("Two are given", cause, "Unset FURROW_MASTER_KEY, or leave out the file."),
    };
    let name = match &key {
        MasterKeySource::Text(_) => "FURROW_MASTER_KEY".into(),
        MasterKeySource::File(path) | MasterKeySource::Generated(path) => path.display().to_string(),
    };
    let is_absent = matches!(&key, MasterKeySource::Generated(path) if !path.exists());
    if !is_absent && let Err(cause) = diagnostics::read_key(&key) {
        let fix = "Give the key whole, in a file that the server's user may read or in FURROW_MASTER_KEY.";
        return failed(format!("{name} cannot be read as a key"), cause, fix);
    }
    match contents {
        DatabaseContents::Unknown => {
            warning(format!("{name} was not tried"), "The database could not be read.", "Mend the database first.")
        }
        DatabaseContents::Empty if is_absent => ok(format!("None yet. The first start generates {name}")),
        DatabaseContents::Empty => ok(format!("{name} will encrypt the new database")),
        DatabaseContents::Installation(_) if is_absent => {
            failed(format!("{name} is missing"), "The database is encrypted under a master key.", WRONG_KEY_FIX)
        }
        DatabaseContents::Installation(database) => match database.check_master_key(&key).await {
            Ok(()) => ok(format!("{name} opens the database")),
            Err(cause) => failed(format!("{name} does not open the database"), cause, WRONG_KEY_FIX),
        },
    }
}
