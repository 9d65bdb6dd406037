//! Checks that the server can listen, and that people and engines can reach it at its public address.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use reqwest::{Client, StatusCode};
use serde_json::Value;
use tokio::net::{TcpListener, lookup_host};
use url::{Host, Url};

use super::report::{Outcome, Report, failed, ok, warning};
use crate::serve::{Flags, tls};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const DISCOVERY: &str = ".well-known/terraform.json";

pub async fn check(flags: &Flags, is_serving: bool, report: &mut Report) {
    let listen = lookup_host(&flags.listen).await.ok().and_then(|mut found| found.next());
    report.add("Listening", check_listen_address(&flags.listen, is_serving).await);
    let public = match flags.settings(listen.unwrap_or((Ipv4Addr::LOCALHOST, 0).into())) {
        Ok(settings) => Some(settings.public_url),
        Err(cause) => {
            let fix = "Correct that flag or variable. `furrow serve --help` lists them.";
            report.add("Settings", failed("The server would refuse them", format!("{cause:#}"), fix));
            flags.public_url.clone()
        }
    };
    let Some(url) = public.filter(|url| url.port() != Some(0)) else {
        let cause = "It follows --listen, which gives no fixed address, or settings that are refused.";
        return report.add("Public address", warning("It is not known", cause, "Give --public-url."));
    };
    let (outcome, answers) = match probe(&url, is_serving).await {
        Ok(reported) => (check_public_url(&url, listen, reported), true),
        // A loopback address is wrong for other machines, whether or not a server answers there.
        Err(Outcome::Warning(_)) if is_unreachable_for_others(&url, listen) => {
            (check_public_url(&url, listen, None), false)
        }
        Err(outcome) => (outcome, false),
    };
    report.add("Public address", outcome);
    report.add("HTTPS", check_https(flags, &url, answers).await);
}

async fn check_listen_address(address: &str, is_serving: bool) -> Outcome {
    match TcpListener::bind(address).await {
        Ok(_) => ok(format!("{address} is free")),
        Err(error) if error.kind() == std::io::ErrorKind::AddrInUse && is_serving => ok(format!("On {address}")),
        Err(error) if error.kind() == std::io::ErrorKind::AddrInUse => failed(
            format!("{address} is taken"),
            "Something listens there, and it is no server on this data folder.",
            "Stop it, or choose another --listen. If it is the server that you mean, give its --data-dir.",
        ),
        Err(cause) => failed(
            format!("{address} cannot be listened on"),
            cause,
            "Give --listen an address of this machine and a port, such as 0.0.0.0:8080. Ports below 1024 take root.",
        ),
    }
}

fn origin(url: &Url) -> String {
    url.origin().ascii_serialization()
}

fn is_local(url: &Url) -> bool {
    let is_local = |ip: IpAddr| ip.is_loopback() || ip.is_unspecified();
    match url.host() {
        Some(Host::Ipv4(ip)) => is_local(ip.into()),
        Some(Host::Ipv6(ip)) => is_local(ip.into()),
        name => name == Some(Host::Domain("localhost")),
    }
}

fn is_unreachable_for_others(url: &Url, listen: Option<SocketAddr>) -> bool {
    is_local(url) && listen.is_some_and(|it| !it.ip().is_loopback())
}

async fn get(url: &Url, path: &str, verifies: bool) -> Result<(StatusCode, Value), String> {
    let client = Client::builder().timeout(REQUEST_TIMEOUT).redirect(reqwest::redirect::Policy::none());
    let client = if is_local(url) { client.no_proxy() } else { client };
    let client = if verifies { client } else { client.tls_certs_only([]).tls_danger_accept_invalid_certs(true) };
    let fetch = async {
        let response = client.build()?.get(format!("{}/{path}", origin(url))).send().await?;
        reqwest::Result::Ok((response.status(), response.json().await.unwrap_or_default()))
    };
    fetch.await.map_err(|error| anyhow::Error::new(error).root_cause().to_string())
}

/// Checks that Furrow answers at `url`, and returns the public address that it reports. Nothing secret is sent, so any
/// certificate is accepted.
async fn probe(url: &Url, is_serving: bool) -> Result<Option<String>, Outcome> {
    let name = origin(url);
    if let Some(Host::Domain(host)) = url.host()
        && let Err(cause) = lookup_host((host, 0)).await
    {
        let fix = "Correct --public-url, or add a DNS record for that name.";
        return Err(failed(format!("{name} does not resolve"), cause, fix));
    }
    let no_answer = |cause: String| match is_serving {
        true => failed(
            format!("{name} does not answer"),
            cause,
            "Check the scheme, host and port of --public-url, and that a proxy or firewall passes it on to --listen.",
        ),
        false => warning(
            format!("{name} does not answer, and no server runs on this data folder"),
            cause,
            "Start the server, and check again.",
        ),
    };
    let (status, services) = get(url, DISCOVERY, false).await.map_err(no_answer)?;
    if (502..=504).contains(&status.as_u16()) {
        return Err(no_answer(format!("A proxy says {status}.")));
    }
    let ours = furrow_model::protocol::services("");
    if !ours.as_object().into_iter().flatten().all(|(service, path)| services[service] == *path) {
        return Err(failed(
            format!("{name} answers, but not as Furrow"),
            format!("/{DISCOVERY} gives {status}, without Furrow's services."),
            "Correct --public-url, or have the proxy pass every path to Furrow, with no redirect or sign-in of its own.",
        ));
    }
    let identity = get(url, ".well-known/openid-configuration", false).await;
    Ok(identity.ok().and_then(|(_, it)| it["issuer"].as_str().map(str::to_owned)))
}

fn check_public_url(url: &Url, listen: Option<SocketAddr>, reported: Option<String>) -> Outcome {
    let name = origin(url);
    if is_unreachable_for_others(url, listen) {
        return warning(
            format!("{name} is loopback, but the server listens for other machines"),
            "Links, uploads, logs and webhooks are given this address, which leads other machines to themselves.",
            "Set --public-url to the address that people use.",
        );
    }
    match reported.filter(|reported| *reported != name) {
        None => ok(format!("{name} answers as Furrow")),
        Some(reported) => warning(
            format!("{name} answers as a Furrow with another public address"),
            format!("That server puts {reported} in its links."),
            "Restart it with this --public-url, or give this command the one that it has.",
        ),
    }
}

async fn check_https(flags: &Flags, url: &Url, answers: bool) -> Outcome {
    if let Some((certificate, key)) = flags.tls_cert.as_ref().zip(flags.tls_key.as_ref())
        && let Err(cause) = tls::acceptor(certificate, key)
    {
        let fix = "Give --tls-cert a PEM chain and --tls-key its unencrypted key, both readable by the server's user.";
        return failed("The certificate cannot be served", format!("{cause:#}"), fix);
    }
    if url.scheme() == "http" {
        return warning(
            "The public address is plain HTTP",
            "Engines need HTTPS for `cloud {}`, `login` and the registry, and tokens cross the network in the clear.",
            "Give --tls-cert and --tls-key, --tls-self-signed, or a proxy's https:// address as --public-url. \
             On one machine, `furrow cli-config` lets engines do without.",
        );
    }
    if !answers {
        return warning(
            "The certificate was not seen",
            "Furrow does not answer there.",
            "Mend the public address first.",
        );
    }
    match get(url, DISCOVERY, true).await {
        Ok(_) => ok("This machine trusts the certificate"),
        Err(cause) if flags.tls_self_signed && flags.tls_cert.is_none() => warning(
            "The self-signed certificate is not trusted here",
            cause,
            format!(
                "Add {} to each machine's store, or name it in SSL_CERT_FILE for engines and in --ca-file for executors.",
                flags.data_dir.join("tls/cert.pem").display()
            ),
        ),
        Err(cause) => failed(
            "The certificate is not trusted here",
            cause,
            "Serve a current certificate for this name, with its intermediates. Add a private authority to each \
             machine's store, or name it in SSL_CERT_FILE.",
        ),
    }
}
