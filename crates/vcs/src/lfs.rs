//! Keeps git-lfs behind the outbound guard where loopback is closed. Like most Go programs, it skips its proxy for loopback.

use std::io;
use std::os::unix::process::CommandExt;

use landlock::{AccessNet, NetPort, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetError, RulesetStatus};

/// The subcommand of this program that must call [`run`].
pub const SUBCOMMAND: &str = "git-lfs-filter";

/// For git's `filter.lfs.process`.
pub(crate) fn filter(confined_to: Option<u16>) -> String {
    confined_to.map_or("git-lfs filter-process".into(), |port| format!("\"$FURROW_PROGRAM\" {SUBCOMMAND} {port}"))
}

/// Becomes git-lfs, able to connect to `port` alone. Returns only if that fails.
pub fn run(port: u16) -> io::Error {
    let restrict = || {
        let rules = Ruleset::default().handle_access(AccessNet::ConnectTcp)?.create()?;
        Ok::<_, RulesetError>(rules.add_rule(NetPort::new(port, AccessNet::ConnectTcp))?.restrict_self()?.ruleset)
    };
    match restrict() {
        Ok(RulesetStatus::FullyEnforced) => std::process::Command::new("git-lfs").arg("filter-process").exec(),
        _ => io::Error::other("With loopback in --outbound-deny, Git LFS needs the Landlock of Linux 6.7 or later."),
    }
}
