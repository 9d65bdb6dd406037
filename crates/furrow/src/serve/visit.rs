//! Where a request comes from, for the audit log and the limits on signing in.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use axum::extract::{ConnectInfo, Request, State};
use axum::http::header;
use furrow_core::access::Visit;
use furrow_outbound::Range;

/// Each proxy appends whom it heard from, so the list is believed from its end for as long as the speaker is trusted.
fn origin(peer: IpAddr, forwarded: &str, proxies: &[Range]) -> IpAddr {
    let read = |hop: &str| hop.parse().or_else(|_| hop.parse::<SocketAddr>().map(|socket| socket.ip())).ok();
    let mut speaker = peer;
    for hop in forwarded.rsplit(',').map_while(|hop| read(hop.trim())) {
        if !proxies.iter().any(|range| range.contains(speaker)) {
            break;
        }
        speaker = hop;
    }
    speaker.to_canonical()
}

pub async fn note(
    State(proxies): State<Arc<[Range]>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    mut request: Request,
) -> Request {
    let text = |name: &str| {
        let lines = request.headers().get_all(name).iter().map(|line| String::from_utf8_lossy(line.as_bytes()));
        lines.collect::<Vec<_>>().join(",")
    };
    let visit = Visit {
        address: Some(origin(peer.ip(), &text("x-forwarded-for"), &proxies)),
        agent: text(header::USER_AGENT.as_str()),
    };
    request.extensions_mut().insert(visit);
    request
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_what_a_trusted_proxy_appended_is_believed() {
        let origin =
            |peer: &str, list| super::origin(peer.parse().unwrap(), list, &["10.0.0.0/8".parse().unwrap()]).to_string();
        assert_eq!(origin("192.0.2.1", "192.0.2.9"), "192.0.2.1");
        assert_eq!(origin("::ffff:10.0.0.1", "192.0.2.9, 192.0.2.1:4711,10.0.0.2"), "192.0.2.1");
        assert_eq!(origin("10.0.0.1", "192.0.2.9, unknown"), "10.0.0.1");
        assert_eq!(origin("::ffff:10.0.0.1", ""), "10.0.0.1");
    }
}
