//! A git host and module registry on loopback, with HTTPS and a round trip of 50 ms.

use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::json;
use tempfile::TempDir;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::process::Command;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::Instant;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::{ServerConfig, crypto};

use crate::context::Bench;

const ROUND_TRIP: Duration = Duration::from_millis(50);

/// Serves the repository `NAME.git` in its folder at `https://ADDRESS/git/NAME.git`. Its commit `v1.0.0` is also that
/// version of the registry's module `ADDRESS/acme/NAME/any`, as an archive.
pub struct Host {
    pub address: String,
    pub folder: TempDir,
    _tasks: JoinSet<std::io::Result<()>>,
}

impl Host {
    pub async fn start(bench: &Bench) -> Result<Self> {
        let (folder, identity) = (bench.folder()?, rcgen::generate_simple_self_signed(["127.0.0.1".into()])?);
        std::fs::write(folder.path().join("cert.pem"), identity.cert.pem())?;
        let key = identity.signing_key.serialize_der().try_into().map_err(anyhow::Error::msg)?;
        let config = ServerConfig::builder_with_provider(Arc::new(crypto::aws_lc_rs::default_provider()));
        let config = config.with_safe_default_protocol_versions()?.with_no_client_auth();
        let tls = TlsAcceptor::from(Arc::new(config.with_single_cert(vec![identity.cert.der().clone()], key)?));

        let (outer, inner) = (TcpListener::bind("127.0.0.1:0").await?, TcpListener::bind("127.0.0.1:0").await?);
        let (address, inner_address, mut tasks) =
            (outer.local_addr()?.to_string(), inner.local_addr()?, JoinSet::new());
        tasks.spawn(axum::serve(inner, routes().with_state(folder.path().to_owned())).into_future());
        tasks.spawn(async move {
            loop {
                let (client, tls) = (outer.accept().await?.0, tls.clone());
                tokio::spawn(async move {
                    // Opening a TCP connection takes a round trip too.
                    tokio::time::sleep(ROUND_TRIP).await;
                    let mut server = TcpStream::connect(inner_address).await?;
                    [&client, &server].iter().try_for_each(|stream| stream.set_nodelay(true))?;
                    let (near, far) = tokio::io::duplex(1 << 20);
                    let ((from_client, to_client), (from_far, to_far)) = (client.into_split(), tokio::io::split(far));
                    tokio::spawn(copy_late(from_client, to_far));
                    tokio::spawn(copy_late(from_far, to_client));
                    tokio::io::copy_bidirectional(&mut tls.accept(near).await?, &mut server).await
                });
            }
        });
        Ok(Self { address, folder, _tasks: tasks })
    }

    /// The variables with which git, the engine and Furrow trust this host.
    pub fn env(&self) -> Vec<(&'static str, String)> {
        let file = self.folder.path().join("cert.pem").display().to_string();
        vec![("SSL_CERT_FILE", file.clone()), ("GIT_SSL_CAINFO", file)]
    }

    pub fn clone_url(&self, name: &str) -> String {
        format!("https://{}/git/{name}.git", self.address)
    }
}

/// Delivers each piece half a round trip after it was read.
async fn copy_late(mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) {
    let (sender, mut pieces) = mpsc::unbounded_channel();
    let read = async move {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(count @ 1..) = from.read(&mut buffer).await {
            _ = sender.send((Instant::now() + ROUND_TRIP / 2, buffer[..count].to_vec()));
        }
    };
    let write = async {
        while let Some((due, piece)) = pieces.recv().await {
            tokio::time::sleep_until(due).await;
            _ = to.write_all(&piece).await;
        }
        _ = to.shutdown().await;
    };
    tokio::join!(read, write);
}

fn routes() -> Router<PathBuf> {
    let download = async |Path(name): Path<String>| {
        (StatusCode::NO_CONTENT, [("x-terraform-get", format!("/archives/{name}/module.tar.gz"))])
    };
    let archive = async |State(root): State<PathBuf>, Path(name): Path<String>| {
        git(root.join(format!("{name}.git")), &["archive", "--format=tar.gz", "v1.0.0"], "", &[]).await
    };
    Router::new()
        .route("/.well-known/terraform.json", get(Json(json!({"modules.v1": "/modules/"}))))
        .route(
            "/modules/acme/{name}/any/versions",
            get(Json(json!({"modules": [{"versions": [{"version": "1.0.0"}]}]}))),
        )
        .route("/modules/acme/{name}/any/1.0.0/download", get(download))
        .route("/archives/{name}/module.tar.gz", get(archive))
        .route("/git/{name}/info/refs", get(upload_pack))
        .route("/git/{name}/git-upload-pack", post(upload_pack))
}

async fn upload_pack(
    State(root): State<PathBuf>,
    Path(name): Path<String>,
    headers: HeaderMap,
    request: Bytes,
) -> impl IntoResponse {
    let protocol = headers.get("git-protocol").and_then(|value| value.to_str().ok()).unwrap_or_default();
    let (kind, flags) =
        if request.is_empty() { ("advertisement", &["--advertise-refs"][..]) } else { ("result", &[][..]) };
    let greeting = if request.is_empty() && protocol.is_empty() { "001e# service=git-upload-pack\n0000" } else { "" };
    let words = [&["upload-pack", "--stateless-rpc"], flags, &["."]].concat();
    let answer = git(root.join(name), &words, protocol, &request).await;
    let content_type = [("content-type", format!("application/x-git-upload-pack-{kind}"))];
    answer.map(|answer| (content_type, [greeting.as_bytes(), &answer].concat()))
}

async fn git(repository: PathBuf, words: &[&str], protocol: &str, input: &[u8]) -> Result<Vec<u8>, StatusCode> {
    let run = async {
        let mut git = Command::new("git");
        git.args(words).current_dir(repository).env("GIT_PROTOCOL", protocol);
        let mut git = git.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        git.stdin.take().expect("it was piped").write_all(input).await?;
        git.wait_with_output().await
    };
    run.await.map(|output| output.stdout).map_err(|_| StatusCode::NOT_FOUND)
}
