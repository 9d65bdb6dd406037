//! Decides which addresses a job may reach.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use furrow_outbound::{Guard, Refused};
use serde::{Deserialize, Serialize};
use url::Url;

const DNS_PORT: u16 = 53;
const PROXY_VARIABLES: [&str; 3] = ["http_proxy", "https_proxy", "all_proxy"];

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Policy {
    guard: Guard,
    /// The hosts and ports that are open whatever the guard says: the server, and the proxies of `--pass-env`.
    always_open: Vec<(String, u16)>,
}

/// The facts about the machine that a decision needs. They are looked up only for addresses that the guard refuses.
pub(super) trait Machine {
    fn resolv_conf(&self) -> String;
    fn addresses_of(&self, host: &str) -> Vec<IpAddr>;
}

fn host_and_port(url: &Url) -> Option<(String, u16)> {
    // A proxy URL whose scheme has no known default port is a SOCKS URL, so assume 1080.
    Some((url.host_str()?.trim_matches(['[', ']']).to_owned(), url.port_or_known_default().unwrap_or(1080)))
}

fn resolvers(resolv_conf: &str) -> Vec<IpAddr> {
    let named = resolv_conf.lines().filter_map(|line| line.strip_prefix("nameserver")?.split_whitespace().next());
    let named = Vec::from_iter(named.filter_map(|word| word.split(['%', '#', ';']).next()?.parse().ok()));
    // Programs send DNS queries to localhost when the file names no resolver.
    if named.is_empty() { vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()] } else { named }
}

fn is_among(address: SocketAddr, all: Vec<IpAddr>) -> bool {
    all.iter().any(|one| one.to_canonical() == address.ip().to_canonical())
}

impl Policy {
    /// `passed` holds the executor's own variables that jobs inherit. A proxy in a workspace's variables is not exempt
    /// from the guard.
    pub(super) fn new(guard: Guard, server: &Url, passed: impl IntoIterator<Item = (String, String)>) -> Self {
        let proxies = passed.into_iter().filter(|(name, _)| PROXY_VARIABLES.contains(&name.to_lowercase().as_str()));
        let proxies = proxies.filter_map(|(_, value)| {
            let scheme = if value.contains("://") { "" } else { "http://" };
            host_and_port(&format!("{scheme}{}", value.trim()).parse().ok()?)
        });
        Self { guard, always_open: host_and_port(server).into_iter().chain(proxies).collect() }
    }

    /// Names are looked up at the time of the connection, since the server's address may change during a long apply.
    pub(super) fn check(&self, to: SocketAddr, machine: &impl Machine) -> Result<(), Refused> {
        let Err(refused) = self.guard.check(to.ip()) else { return Ok(()) };
        let is_open = to.port() == DNS_PORT && is_among(to, resolvers(&machine.resolv_conf()))
            || self
                .always_open
                .iter()
                .any(|(host, port)| *port == to.port() && is_among(to, machine.addresses_of(host)));
        if is_open { Ok(()) } else { Err(refused) }
    }

    /// Whether this is only a probe for one of the always-open hosts. To sort a name's addresses, Go and glibc connect
    /// a UDP socket to a dummy port of each and send nothing. Logging that as a refusal would mislead.
    pub(super) fn is_sorting_probe(&self, to: SocketAddr, machine: &impl Machine) -> bool {
        [0, 9, DNS_PORT].contains(&to.port())
            && self.always_open.iter().any(|(host, _)| is_among(to, machine.addresses_of(host)))
    }
}

/// Returns the line that explains a refusal in the run's log.
pub(super) fn explain(to: SocketAddr, refused: &Refused) -> String {
    let reason = match refused {
        Refused::Always(address) => format!(
            "{address} is a link-local, metadata or other special address. \
             To let jobs reach it, as for the machine's own cloud role, start the executor with --job-network host"
        ),
        Refused::BySetting(address) => format!(
            "{refused}. To let jobs reach it, start the executor with --outbound-allow {address} or --job-network host"
        ),
    };
    format!("Furrow refused a connection to {to}: {reason}.")
}

#[cfg(test)]
mod tests {
    use super::*;

    struct FakeMachine(&'static str);

    impl Machine for FakeMachine {
        fn resolv_conf(&self) -> String {
            self.0.to_owned()
        }

        fn addresses_of(&self, host: &str) -> Vec<IpAddr> {
            let known = if host == "furrow.example" { "10.0.0.5" } else { host };
            known.parse().into_iter().collect()
        }
    }

    fn policy(deny: &str) -> Policy {
        let passed =
            [("https_proxy", "user:word@10.0.0.8:3128"), ("ALL_PROXY", "socks5://[fd00::8]"), ("OTHER", "10.0.0.9")];
        let guard = Guard { deny: vec![deny.parse().unwrap()], allow: Vec::new() };
        let passed = passed.map(|(name, value)| (name.to_owned(), value.to_owned()));
        Policy::new(guard, &"https://furrow.example".parse().unwrap(), passed)
    }

    #[test]
    fn a_job_reaches_the_server_the_proxies_the_resolvers_and_what_the_guard_allows() {
        let cloud = "# nameserver 10.0.0.1\nnameserver 169.254.169.254\nnameserver\tfe80::1%eth0 # the router\n";
        for (deny, resolv_conf, to, is_open) in [
            ("", cloud, "127.0.0.1:5432", true),
            ("", cloud, "10.0.0.9:80", true),
            ("", cloud, "169.254.169.254:80", false),
            ("", cloud, "[::ffff:169.254.169.254]:80", false),
            ("", cloud, "169.254.170.2:80", false),
            ("", cloud, "[fd00:ec2::254]:80", false),
            ("", cloud, "0.0.0.0:80", false),
            ("", cloud, "[::]:80", false),
            ("", cloud, "[::ffff:0.0.0.0]:80", false),
            ("", "", "169.254.169.254:53", false),
            ("all", cloud, "169.254.169.254:53", true),
            ("all", cloud, "[fe80::1%2]:53", true),
            ("all", cloud, "10.0.0.1:53", false),
            ("all", cloud, "127.0.0.1:53", false),
            ("all", "", "127.0.0.1:53", true),
            ("all", cloud, "10.0.0.5:443", true),
            ("all", cloud, "[::ffff:10.0.0.5]:443", true),
            ("all", cloud, "10.0.0.5:22", false),
            ("all", cloud, "10.0.0.8:3128", true),
            ("all", cloud, "10.0.0.8:443", false),
            ("all", cloud, "[fd00::8]:1080", true),
            ("all", cloud, "10.0.0.9:80", false),
        ] {
            let checked = policy(deny).check(to.parse().unwrap(), &FakeMachine(resolv_conf));
            assert_eq!(checked.is_ok(), is_open, "{to} with --outbound-deny {deny:?}");
        }
    }

    #[test]
    fn a_refusal_names_the_address_and_the_flag() {
        for to in ["169.254.169.254:80", "10.1.1.1:80"] {
            let address = to.parse().unwrap();
            let line = explain(address, &policy("private").check(address, &FakeMachine("")).unwrap_err());
            assert!(line.contains(to) && line.contains("--job-network host"), "{line}");
        }
        let is_probe = |to: &str| policy("all").is_sorting_probe(to.parse().unwrap(), &FakeMachine(""));
        assert_eq!(["10.0.0.5:53", "10.0.0.5:22", "10.0.0.6:53"].map(is_probe), [true, false, false]);
    }
}
