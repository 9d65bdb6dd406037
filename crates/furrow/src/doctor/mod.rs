//! `furrow doctor`: whether `serve` would work with these flags, and what to do where it would not.
//!
//! Invariant: it changes nothing that is stored, and prints no password or key.

mod address;
mod database;
mod folders;
mod jobs;
mod master_key;
mod report;
mod store;

use std::process::ExitCode;

use anyhow::Result;

use self::database::Contents;
use self::report::Report;
use crate::installation::Installation;
use crate::serve::{Flags, data_dir};

pub async fn run(flags: Flags) -> Result<ExitCode> {
    let (mut report, at) = (Report::default(), Installation::of(&flags));
    // Asked first, since starting the embedded Postgres claims the folder too.
    let is_serving = data_dir::is_claimed(&flags.data_dir);
    report.add("Data folder", folders::data(&flags.data_dir, is_serving));

    let mut rest = async |verdict, mut contents: Contents| {
        report.add("Database", verdict);
        report.add("Master key", master_key::check(&at, &mut contents).await);
        let prevented = folders::prevents(&flags.data_dir).filter(|_| flags.storage_url.is_none());
        report.add("Storage", if let Some(it) = prevented { it } else { store::check(&flags, &contents).await });
    };
    if let Some(verdict) = folders::prevents(&flags.data_dir).filter(|_| flags.database_url.is_none()) {
        rest(verdict, Contents::Unknown).await;
    } else if let Some(verdict) = database::not_created(&flags) {
        rest(verdict, Contents::Empty).await;
    } else {
        let examine = async |url: &str| {
            let (verdict, contents) = database::check(&flags, url).await;
            rest(verdict, contents).await;
            Ok(())
        };
        if let Err(error) = at.with_database(examine).await {
            rest(database::not_started(&error), Contents::Unknown).await;
        }
    }

    report.add("Git", jobs::git().await);
    jobs::check(&flags, &mut report).await;
    address::check(&flags, is_serving, &mut report).await;
    Ok(report.exit_code())
}
