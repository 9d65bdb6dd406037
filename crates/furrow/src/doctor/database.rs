//! Checks that the database is reachable and compatible with this binary.

use furrow_server::diagnostics::{ConnectionProblem, Database, Facts};
use furrow_tools::PackageSet;
use url::{Position, Url};

use super::folders::writable;
use super::report::{Outcome, failed, ok, warning};
use crate::serve::Flags;

const MIN_POSTGRES_VERSION: i32 = 15;

/// What the database holds. The master key and the blob store are checked against this.
pub enum DatabaseContents {
    Unknown,
    Empty,
    Installation(Box<Database>),
}

/// Returns the outcome for an embedded Postgres that has never been started, which the check must not create. Returns
/// `None` if there is a database to examine.
pub fn not_created(flags: &Flags) -> Option<Outcome> {
    let is_absent = match flags.data_dir.join("postgres/cluster").read_dir() {
        Ok(mut entries) => entries.next().is_none(),
        Err(error) => matches!(error.kind(), std::io::ErrorKind::NotFound | std::io::ErrorKind::NotADirectory),
    };
    if flags.database_url.is_some() || !is_absent {
        return None;
    }
    if !PackageSet::postgres().is_available() {
        let cause = "Furrow has no Postgres to install on this platform.";
        return Some(failed("There is none", cause, "Give a Postgres of your own with --database-url."));
    }
    if flags.executor.toolbox().installed(&PackageSet::postgres()).is_some() {
        return Some(ok("None yet. The first start creates one in the data folder"));
    }
    Some(match writable(&flags.executor.tools_dir) {
        Ok(()) => ok("None yet. The first start downloads Postgres, and creates one in the data folder"),
        Err(cause) => {
            failed("Postgres cannot be installed", cause, "Choose another --tools-dir, or give --database-url.")
        }
    })
}

pub fn not_started(error: &anyhow::Error) -> Outcome {
    let fix =
        "Run this as the server's user, with its --tools-dir. postgres/postgres.log in the data folder may say more.";
    failed("The embedded Postgres cannot be used", format!("{error:#}"), fix)
}

/// Returns only the URL's host and port, or its socket folder. Returns `None` if part of a password that contains `/`,
/// `?` or `#` may have been parsed as the host.
fn location(url: &str) -> Option<String> {
    let url = Url::parse(url).ok().filter(|url| !url[Position::BeforePath..].contains('@'))?;
    let socket = url.query_pairs().find(|(name, _)| name == "host").map(|(_, host)| host.into_owned());
    Some(socket.unwrap_or_else(|| url[Position::BeforeHost..Position::AfterPort].to_owned()))
}

pub async fn check(flags: &Flags, url: &str) -> (Outcome, DatabaseContents) {
    let is_embedded = flags.database_url.is_none();
    let location = match location(url).filter(|location| !location.is_empty()) {
        _ if is_embedded => " in the data folder".into(),
        location => location.map(|location| format!(" at {location}")).unwrap_or_default(),
    };
    match Database::examine(url).await {
        Ok(database) => {
            let (outcome, is_empty) = (check_facts(&database.facts, &location), database.facts.installation.is_none());
            (outcome, if is_empty { DatabaseContents::Empty } else { DatabaseContents::Installation(database.into()) })
        }
        Err((_, cause)) if is_embedded => (not_started(&anyhow::anyhow!(cause)), DatabaseContents::Unknown),
        Err((obstacle, cause)) => {
            let (summary, fix) = explain(&obstacle);
            (failed(format!("Postgres{location} {summary}"), cause, fix), DatabaseContents::Unknown)
        }
    }
}

fn explain(obstacle: &ConnectionProblem) -> (&'static str, &'static str) {
    match obstacle {
        ConnectionProblem::Address => (
            "is not named by a valid URL",
            "Write --database-url as postgres://USER:PASSWORD@HOST:PORT/DATABASE, with the password percent-encoded.",
        ),
        ConnectionProblem::Unreachable => (
            "cannot be reached",
            "Check the host and port in --database-url, that Postgres runs and listens there, and any firewall between.",
        ),
        ConnectionProblem::Tls => (
            "cannot be reached over TLS",
            "Add sslrootcert=FILE with its authority to --database-url, or an sslmode that the server supports.",
        ),
        ConnectionProblem::Credentials => (
            "refuses the user or the password",
            "Check both in --database-url, with the password percent-encoded, and that pg_hba.conf admits this machine.",
        ),
        ConnectionProblem::Absent => (
            "has no such database",
            "Correct the name in --database-url, or run CREATE DATABASE with Furrow's user as the OWNER.",
        ),
        ConnectionProblem::Other => {
            ("refuses to answer", "Check that Furrow's user owns the database and its tables, and read Postgres's log.")
        }
    }
}

fn check_facts(facts: &Facts, location: &str) -> Outcome {
    let name = format!("Postgres {}.{}{location}", facts.version / 10_000, facts.version % 100);
    if facts.version < MIN_POSTGRES_VERSION * 10_000 {
        let fix = "Upgrade it, or give --database-url a newer one.";
        failed(format!("{name} is too old"), format!("Furrow needs Postgres {MIN_POSTGRES_VERSION} or later."), fix)
    } else if facts.unknown_migrations > 0 {
        failed(
            format!("{name} has a schema that is newer than this binary"),
            "A later Furrow has upgraded it, and migrations only go forward.",
            "Run that version or a later one, or restore a backup from before the upgrade.",
        )
    } else if facts.altered_migrations > 0 {
        failed(
            format!("{name} has a schema that this binary did not make"),
            "Its migrations have the numbers of Furrow's, but other contents.",
            "Give Furrow a database of its own, or run the build that made this one.",
        )
    } else if facts.is_read_only {
        failed(
            format!("{name} is read-only"),
            "It is a standby, or default_transaction_read_only is on.",
            "Point --database-url at the primary, or turn that setting off.",
        )
    } else if !facts.may_create_tables {
        failed(
            format!("{name} does not let this user create tables"),
            "The server migrates the database when it starts.",
            "Run ALTER DATABASE with Furrow's user as the OWNER, or grant it CREATE on the schema.",
        )
    } else if facts.installation.is_none() {
        ok(format!("{name}, empty. The first start creates the tables"))
    } else if facts.pending_migrations > 0 {
        warning(
            format!("{name} has the schema of an earlier Furrow"),
            "The next start upgrades it, and the earlier version cannot start on it afterwards.",
            "Run `furrow backup` first.",
        )
    } else {
        ok(name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn postgres_15_is_the_oldest_supported_version() {
        let passes = |version| {
            matches!(check_facts(&Facts { version, may_create_tables: true, ..Default::default() }, ""), Outcome::Ok(_))
        };
        assert_eq!([90_624, 140_019, 150_000].map(passes), [false, false, true]);
    }

    #[test]
    fn the_location_never_contains_part_of_a_password() {
        assert_eq!(location("postgres://me:hush@db:5433/furrow?password=hush").unwrap(), "db:5433");
        for url in ["postgres://me:123/4@db/furrow", "postgres://me:a@hush#4@db", "postgres://me:123?4@db", "hush"] {
            assert_eq!(location(url), None, "{url}");
        }
    }
}
