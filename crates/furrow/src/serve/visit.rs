//! Records where a request comes from, for the audit log and the rate limits on signing in.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use axum::extract::{ConnectInfo, Request, State};
use axum::http::header;
use furrow_outbound::Range;
use furrow_platform::visit::ClientInfo;

/// Finds the client's address in `X-Forwarded-For`. Each proxy appends its own peer, so the list is read from its end
/// for as long as the sender is a trusted proxy.
fn client_address(peer: IpAddr, forwarded: &str, proxies: &[Range]) -> IpAddr {
    let read = |hop: &str| hop.parse().or_else(|_| hop.parse::<SocketAddr>().map(|socket| socket.ip())).ok();
    let mut sender = peer;
    for hop in forwarded.rsplit(',').map_while(|hop| read(hop.trim())) {
        if !proxies.iter().any(|range| range.contains(sender)) {
            break;
        }
        sender = hop;
    }
    sender.to_canonical()
}

pub async fn record_visit(
    State(proxies): State<Arc<[Range]>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    mut request: Request,
) -> Request {
    let text = |name: &str| {
        let lines = request.headers().get_all(name).iter().map(|line| String::from_utf8_lossy(line.as_bytes()));
        lines.collect::<Vec<_>>().join(",")
    };
    let visit = ClientInfo {
        address: Some(client_address(peer.ip(), &text("x-forwarded-for"), &proxies)),
        agent: text(header::USER_AGENT.as_str()),
    };
    request.extensions_mut().insert(visit);
    request
}

#[cfg(test)]
mod tests {
    #[test]
    fn forwarded_addresses_count_only_from_trusted_proxies() {
        let client_address = |peer: &str, list| {
            super::client_address(peer.parse().unwrap(), list, &["10.0.0.0/8".parse().unwrap()]).to_string()
        };
        assert_eq!(client_address("192.0.2.1", "192.0.2.9"), "192.0.2.1");
        assert_eq!(client_address("::ffff:10.0.0.1", "192.0.2.9, 192.0.2.1:4711,10.0.0.2"), "192.0.2.1");
        assert_eq!(client_address("10.0.0.1", "192.0.2.9, unknown"), "10.0.0.1");
        assert_eq!(client_address("::ffff:10.0.0.1", ""), "10.0.0.1");
    }
}
