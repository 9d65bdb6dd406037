//! Whether the server can listen, and whether people and engines find it at its public address.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use reqwest::{Client, StatusCode};
use serde_json::Value;
use tokio::net::{TcpListener, lookup_host};
use url::{Host, Url};

use super::report::{Report, Verdict, failed, ok, warning};
use crate::serve::{Flags, tls};

const PATIENCE: Duration = Duration::from_secs(10);
const DISCOVERY: &str = ".well-known/terraform.json";

pub async fn check(flags: &Flags, is_serving: bool, report: &mut Report) {
    let listen = lookup_host(&flags.listen).await.ok().and_then(|mut found| found.next());
    report.add("Listening", listening(&flags.listen, is_serving).await);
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
    let (verdict, answers) = match reach(&url, is_serving).await {
        Ok(theirs) => (suitability(&url, listen, theirs), true),
        // Wrong for others whether or not anything answers there.
        Err(Verdict::Warning(_)) if is_too_local(&url, listen) => (suitability(&url, listen, None), false),
        Err(verdict) => (verdict, false),
    };
    report.add("Public address", verdict);
    report.add("HTTPS", https(flags, &url, answers).await);
}

async fn listening(address: &str, is_serving: bool) -> Verdict {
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

fn shown(url: &Url) -> String {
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

fn is_too_local(url: &Url, listen: Option<SocketAddr>) -> bool {
    is_local(url) && listen.is_some_and(|it| !it.ip().is_loopback())
}

async fn get(url: &Url, path: &str, verifies: bool) -> Result<(StatusCode, Value), String> {
    let client = Client::builder().timeout(PATIENCE).redirect(reqwest::redirect::Policy::none());
    let client = if is_local(url) { client.no_proxy() } else { client };
    let client = if verifies { client } else { client.tls_certs_only([]).tls_danger_accept_invalid_certs(true) };
    let fetch = async {
        let response = client.build()?.get(format!("{}/{path}", shown(url))).send().await?;
        reqwest::Result::Ok((response.status(), response.json().await.unwrap_or_default()))
    };
    fetch.await.map_err(|error| anyhow::Error::new(error).root_cause().to_string())
}

/// Returns the address that the server there takes for its own. Nothing secret is sent, so any certificate will do.
async fn reach(url: &Url, is_serving: bool) -> Result<Option<String>, Verdict> {
    let name = shown(url);
    if let Some(Host::Domain(host)) = url.host()
        && let Err(cause) = lookup_host((host, 0)).await
    {
        let fix = "Correct --public-url, or add a DNS record for that name.";
        return Err(failed(format!("{name} does not resolve"), cause, fix));
    }
    let silent = |cause: String| match is_serving {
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
    let (status, services) = get(url, DISCOVERY, false).await.map_err(silent)?;
    if (502..=504).contains(&status.as_u16()) {
        return Err(silent(format!("A proxy says {status}.")));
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

fn suitability(url: &Url, listen: Option<SocketAddr>, theirs: Option<String>) -> Verdict {
    let name = shown(url);
    if is_too_local(url, listen) {
        return warning(
            format!("{name} is loopback, but the server listens for other machines"),
            "Links, uploads, logs and webhooks are given this address, which leads other machines to themselves.",
            "Set --public-url to the address that people use.",
        );
    }
    match theirs.filter(|theirs| *theirs != name) {
        None => ok(format!("{name} answers as Furrow")),
        Some(theirs) => warning(
            format!("{name} answers as a Furrow with another public address"),
            format!("That server puts {theirs} in its links."),
            "Restart it with this --public-url, or give this command the one that it has.",
        ),
    }
}

async fn https(flags: &Flags, url: &Url, answers: bool) -> Verdict {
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
