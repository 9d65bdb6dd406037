//! Keeps git-lfs behind the outbound guard when the guard denies loopback. Like most Go programs, git-lfs skips its
//! proxy for loopback addresses.

use std::io;
use std::os::unix::process::CommandExt;

use landlock::{AccessNet, NetPort, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetError, RulesetStatus};

/// The subcommand of this program that must call [`run`].
pub const SUBCOMMAND: &str = "git-lfs-filter";

/// Returns the beginning of a shell command that runs git-lfs, limited to the given ports if there are any.
pub(crate) fn program(confined_to: Option<&[u16]>) -> String {
    let Some(ports) = confined_to else { return "git-lfs".into() };
    format!("\"$FURROW_PROGRAM\" {SUBCOMMAND} {}", Vec::from_iter(ports.iter().map(u16::to_string)).join(","))
}

/// Replaces this process with `git-lfs COMMAND`, which can connect to `ports` only. Returns only if that fails.
pub fn run(ports: &[u16], command: &str) -> io::Error {
    let restrict = || {
        let rules = Ruleset::default().handle_access(AccessNet::ConnectTcp)?.create()?;
        let allowed = ports.iter().map(|&port| Ok::<_, RulesetError>(NetPort::new(port, AccessNet::ConnectTcp)));
        Ok::<_, RulesetError>(rules.add_rules(allowed)?.restrict_self()?.ruleset)
    };
    match restrict() {
        Ok(RulesetStatus::FullyEnforced) => std::process::Command::new("git-lfs").arg(command).exec(),
        _ => io::Error::other("With loopback in --outbound-deny, Git LFS needs the Landlock of Linux 6.7 or later."),
    }
}
