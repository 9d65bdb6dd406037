//! Checks that the blob store is writable and belongs to the database.

use furrow_server::diagnostics;
use url::Url;

use super::database::DatabaseContents;
use super::folders::writable;
use super::report::{Outcome, failed, ok, warning};
use crate::serve::Flags;

const MISMATCH_FIX: &str = "Check --database-url and --storage-url, or restore both from the same backup.";

/// Returns the store's URL without its password and query. No store reads those, and every error would quote them.
fn address(flags: &Flags) -> Option<Url> {
    let own = || Url::from_directory_path(std::path::absolute(flags.data_dir.join("storage")).ok()?).ok();
    let mut url = flags.storage_url.clone().or_else(own)?;
    if url.password().is_some() {
        _ = (url.set_password(None), url.set_username(""));
    }
    url.set_query(None);
    Some(url)
}

pub async fn check(flags: &Flags, contents: &DatabaseContents) -> Outcome {
    let Some(url) = address(flags) else {
        return failed("It has no place", "The data folder has no absolute path.", "Give one with --data-dir.");
    };
    let access = match url.scheme() {
        "file" => "Give the server's user a folder that it may write, with free space, as file:///an/absolute/path.",
        _ => {
            "Check the bucket in --storage-url, the endpoint and credentials in the AWS_, GOOGLE_ or AZURE_ variables, \
             and that those may read, write and delete objects."
        }
    };
    // A missing folder is not opened as a store, because that would create it.
    let absent = url.to_file_path().ok().filter(|folder| url.scheme() == "file" && !folder.exists());
    let owner = match &absent {
        Some(folder) => writable(folder).map(|()| None),
        None => diagnostics::store_owner(&url).await.map_err(|error| error.to_string()),
    };
    let owner = match owner {
        Ok(owner) => owner,
        Err(cause) => return failed(format!("{url} cannot be used"), cause, access),
    };
    let installation =
        if let DatabaseContents::Installation(database) = contents { database.facts.installation } else { None };
    let is_unknown = matches!(contents, DatabaseContents::Unknown);
    match (&owner, installation) {
        (Some(owner), ours) if !is_unknown && ours.is_none_or(|(id, _)| id.to_string() != *owner) => {
            let ours = ours.map_or("is empty".into(), |(id, _)| format!("is that of {id}"));
            let cause = format!("It is marked for the installation {owner}, and the database {ours}.");
            return failed(format!("{url} belongs to another database"), cause, MISMATCH_FIX);
        }
        (None, Some((_, true))) => {
            let cause = "It lacks the object `installation`, which the database's own store has.";
            return failed(format!("{url} does not hold this database's states and logs"), cause, MISMATCH_FIX);
        }
        _ => {}
    }
    if absent.is_none()
        && let Err(cause) = diagnostics::check_store_access(&url).await
    {
        return failed(format!("{url} cannot be written"), cause, access);
    }
    match owner {
        _ if is_unknown => warning(
            format!("{url} can be written, but may be another database's"),
            "The database could not be read.",
            "Mend the database first.",
        ),
        Some(_) => ok(format!("{url} can be written, and belongs to the database")),
        None => ok(format!("{url} can be written, and is not in use yet")),
    }
}
