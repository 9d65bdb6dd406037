//! `furrow doctor` checks whether `serve` would work with the same flags, and says how to fix each problem.
//!
//! Invariant: the command changes no stored data, and prints no password or key.

mod address;
mod database;
mod folders;
mod jobs;
mod master_key;
mod report;
mod store;

use std::process::ExitCode;

use anyhow::Result;

use self::database::DatabaseContents;
use self::report::Report;
use crate::installation::Installation;
use crate::serve::{Flags, data_dir};

pub async fn run(flags: Flags) -> Result<ExitCode> {
    let (mut report, installation) = (Report::default(), Installation::of(&flags));
    // Check this first, because starting the embedded Postgres also locks the folder.
    let is_serving = data_dir::is_locked(&flags.data_dir);
    report.add("Data folder", folders::data(&flags.data_dir, is_serving));

    let mut report_database_and_storage = async |outcome, mut contents: DatabaseContents| {
        report.add("Database", outcome);
        report.add("Master key", master_key::check(&installation, &mut contents).await);
        let skipped = folders::skip_if_unwritable(&flags.data_dir).filter(|_| flags.storage_url.is_none());
        report.add("Storage", if let Some(it) = skipped { it } else { store::check(&flags, &contents).await });
    };
    if let Some(outcome) = folders::skip_if_unwritable(&flags.data_dir).filter(|_| flags.database_url.is_none()) {
        report_database_and_storage(outcome, DatabaseContents::Unknown).await;
    } else if let Some(outcome) = database::not_created(&flags) {
        report_database_and_storage(outcome, DatabaseContents::Empty).await;
    } else {
        let examine = async |url: &str| {
            let (outcome, contents) = database::check(&flags, url).await;
            report_database_and_storage(outcome, contents).await;
            Ok(())
        };
        if let Err(error) = installation.with_database(examine).await {
            report_database_and_storage(database::not_started(&error), DatabaseContents::Unknown).await;
        }
    }

    report.add("Git", jobs::git().await);
    jobs::check(&flags, &mut report).await;
    address::check(&flags, is_serving, &mut report).await;
    Ok(report.exit_code())
}
