//! Decides which addresses Furrow may connect to.

use std::net::{IpAddr, Ipv4Addr};
use std::str::FromStr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use url::{Host, Url};

/// The link-local ranges, the metadata services outside them, and the addresses that name no single host.
const ALWAYS_DENIED: &[&str] = &[
    "169.254.0.0/16",
    "fe80::/10",
    "fd00:ec2::/32",
    "fd20:ce::254/128",
    "fd00:c1::a9fe:a9fe/128",
    "100.100.100.200/32",
    "168.63.129.16/32",
    "192.0.0.192/32",
    "0.0.0.0/8",
    "::/128",
    "224.0.0.0/4",
    "255.255.255.255/32",
    "ff00::/8",
];
/// Metadata services are also refused by name, because a proxy may resolve the name where the guard cannot see it.
const METADATA_NAMES: &[&str] = &["metadata.google.internal", "metadata.goog", "instance-data.ec2.internal"];

const LOOPBACK: &[&str] = &["127.0.0.0/8", "::1/128"];
const PRIVATE: &[&str] = &["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "fc00::/7"];
const ALL: &[&str] = &["0.0.0.0/0", "::/0"];

fn nets(list: &[&str]) -> impl Iterator<Item = IpNet> {
    list.iter().map(|net| net.parse().expect("the built-in ranges are well formed"))
}

/// An address, a network such as `10.0.0.0/8`, or one of the words `loopback`, `private` and `all`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Range(Vec<IpNet>);

impl FromStr for Range {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Ok(Self(match text.trim().to_lowercase().as_str() {
            "" => Vec::new(),
            "loopback" => nets(LOOPBACK).collect(),
            "private" => nets(PRIVATE).collect(),
            "all" => nets(ALL).collect(),
            text => vec![
                text.parse()
                    .or_else(|_| text.parse::<IpAddr>().map(IpNet::from))
                    .map_err(|_| "expected an IP address, a network such as 10.0.0.0/8, or loopback, private or all")?,
            ],
        }))
    }
}

impl Range {
    pub fn contains(&self, address: IpAddr) -> bool {
        self.longest_prefix(address.to_canonical()).is_some()
    }

    /// Returns the prefix length of the narrowest network that contains `address`.
    fn longest_prefix(&self, address: IpAddr) -> Option<u8> {
        self.0.iter().filter(|net| net.contains(&address)).map(IpNet::prefix_len).max()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refused {
    #[error("{0} is a link-local, metadata or other special address, to which Furrow never connects")]
    Always(String),
    #[error("{0} is in a range that an administrator has closed with --outbound-deny")]
    BySetting(IpAddr),
}

/// The lists of denied and allowed ranges. If an address is in both, the narrower range decides, and a tie refuses.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Guard {
    pub deny: Vec<Range>,
    pub allow: Vec<Range>,
}

/// Returns the IPv4 address inside a mapped, NAT64 or 6to4 address, and any other address unchanged.
fn unwrap_ipv4(address: IpAddr) -> IpAddr {
    let IpAddr::V6(v6) = address.to_canonical() else { return address.to_canonical() };
    match v6.segments() {
        [0x64, 0xff9b, 0 | 1, .., high, low] | [0x2002, high, low, ..] => {
            Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)).into()
        }
        _ => address,
    }
}

impl Guard {
    pub fn check(&self, address: IpAddr) -> Result<(), Refused> {
        let address = unwrap_ipv4(address);
        let longest_prefix = |ranges: &[Range]| ranges.iter().filter_map(|range| range.longest_prefix(address)).max();
        if nets(ALWAYS_DENIED).any(|net| net.contains(&address)) {
            return Err(Refused::Always(address.to_string()));
        }
        match longest_prefix(&self.deny) {
            denied @ Some(_) if denied >= longest_prefix(&self.allow) => Err(Refused::BySetting(address)),
            _ => Ok(()),
        }
    }

    /// Checks a host without a DNS lookup. A number such as `0xA9FEA9FE` counts as an IP address.
    pub fn check_host(&self, host: &str) -> Result<(), Refused> {
        match Host::parse(host) {
            Ok(Host::Ipv4(address)) => self.check(address.into()),
            Ok(Host::Ipv6(address)) => self.check(address.into()),
            Ok(Host::Domain(name)) if METADATA_NAMES.contains(&name.trim_end_matches('.')) => {
                Err(Refused::Always(name))
            }
            _ => host.parse().map_or(Ok(()), |address| self.check(address)),
        }
    }

    pub fn check_url(&self, url: &Url) -> Result<(), Refused> {
        self.check_host(url.host_str().unwrap_or_default())
    }

    /// Whether any loopback address is refused.
    pub fn closes_loopback(&self) -> bool {
        let named = self.deny.iter().flat_map(|range| &range.0).map(IpNet::addr).filter(IpAddr::is_loopback);
        named
            .chain([Ipv4Addr::LOCALHOST.into(), std::net::Ipv6Addr::LOCALHOST.into()])
            .any(|address| self.check(address).is_err())
    }

    /// Removes the refused addresses from a DNS answer. Fails if that leaves none.
    pub(crate) fn filter_allowed(&self, mut answer: Vec<IpAddr>) -> Result<Vec<IpAddr>, Refused> {
        let mut refusal = None;
        answer.retain(|&address| self.check(address).map_err(|why| refusal = Some(why)).is_ok());
        refusal.filter(|_| answer.is_empty()).map_or(Ok(answer), Err)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn guard(deny: &str, allow: &str) -> Guard {
        let ranges = |list: &str| list.split(',').map(|range| range.parse().unwrap()).collect();
        Guard { deny: ranges(deny), allow: ranges(allow) }
    }

    #[test]
    fn metadata_addresses_are_refused_in_every_spelling_and_under_every_setting() {
        for url in [
            "http://169.254.169.254/latest",
            "http://2852039166/",
            "git://0xA9FEA9FE/repo",
            "git://0251.0376.43518/repo",
            "http://[::ffff:169.254.169.254]/",
            "http://[64:ff9b::a9fe:a9fe]/",
            "http://[2002:a9fe:a9fe::]/",
            "http://[fe80::1]/",
            "http://[fd00:ec2::254]/",
            "http://100.100.100.200/",
            "http://168.63.129.16/",
            "http://0.0.0.0:8080/",
            "git://Metadata.Google.Internal./",
        ] {
            let checked = guard("", "all,169.254.169.254").check_url(&url.parse().unwrap());
            assert!(matches!(checked, Err(Refused::Always(_))), "{url}");
        }
    }

    #[test]
    fn the_narrower_range_decides_and_nothing_is_denied_by_default() {
        let passes = |guard: &Guard, host| guard.check_host(host).is_ok();
        let hosts = ["127.0.0.1", "::1", "10.1.2.3", "10.9.0.1", "192.0.2.1", "git.example"];
        assert_eq!(hosts.map(|host| passes(&Guard::default(), host)), [true; 6]);
        let strict = guard(" Private, loopback ,", "10.1.0.0/16,loopback");
        assert_eq!(hosts.map(|host| passes(&strict, host)), [false, false, true, false, true, true]);
        assert_eq!(hosts.map(|host| passes(&guard("all", "private"), host)), [false, false, true, true, false, true]);
        assert!("10.0.0.0/33".parse::<Range>().is_err() && "git.example".parse::<Range>().is_err());
    }

    #[test]
    fn a_dns_answer_loses_its_refused_addresses() {
        let [metadata, public] = ["169.254.169.254", "192.0.2.1"].map(|address| address.parse().unwrap());
        assert_eq!(Guard::default().filter_allowed(vec![metadata, public]), Ok(vec![public]));
        assert_eq!(Guard::default().filter_allowed(vec![metadata]), Err(Refused::Always("169.254.169.254".into())));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn every_spelling_of_an_address_gets_the_same_answer(first in prop::sample::select(&[10u32, 127, 169, 8][..]), rest: u16) {
            let (guard, address) = (guard("private", ""), Ipv4Addr::from(first << 24 | 254 << 16 | u32::from(rest)));
            for host in [u32::from(address).to_string(), format!("[{}]", address.to_ipv6_mapped()), format!("64:ff9b::{address}")] {
                prop_assert_eq!(guard.check_host(&host), guard.check(address.into()));
            }
        }
    }
}
