//! Whether an HTTP answer came from the public internet.
//!
//! A user who gives Furrow an address must not get to read, through Furrow's error messages, the services that only the
//! server can reach.

use std::net::IpAddr;

use furrow_outbound::Guard;

/// Loopback, the private ranges, and the reserved ranges that some networks use internally.
const INTERNAL: [&str; 6] = ["loopback", "private", "192.0.0.0/24", "198.18.0.0/15", "240.0.0.0/4", "fec0::/10"];
const PROXY_VARIABLES: [&str; 6] = ["HTTP_PROXY", "http_proxy", "HTTPS_PROXY", "https_proxy", "ALL_PROXY", "all_proxy"];

fn is_public_address(address: IpAddr) -> bool {
    let deny = INTERNAL.iter().map(|range| range.parse().expect("the built-in ranges are well formed")).collect();
    Guard { deny, ..Guard::default() }.check(address).is_ok()
}

/// Checks the IP address that was connected to. Behind a proxy that is the proxy's address, so nothing counts as
/// public.
pub fn is_public(response: &reqwest::Response) -> bool {
    let has_proxy = PROXY_VARIABLES.iter().any(|name| std::env::var_os(name).is_some_and(|value| !value.is_empty()));
    !has_proxy && response.remote_addr().is_some_and(|peer| is_public_address(peer.ip()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_spelling_of_an_internal_address_is_public() {
        let internal = "127.0.0.2 ::1 10.1.2.3 172.31.0.1 192.168.0.1 100.64.0.1 fd12::1 fe80::1 240.0.0.1 ::ffff:10.0.0.1 64:ff9b::a00:1";
        for (addresses, expected) in [(internal, false), ("203.0.113.7 172.32.0.1 2001:db8::1", true)] {
            for address in addresses.split(' ') {
                assert_eq!(is_public_address(address.parse().unwrap()), expected, "{address}");
            }
        }
    }
}
