//! Serves HTTPS on a port that also accepts plain HTTP from this machine.
//!
//! The local executor therefore needs no certificate, and finds the server at the same address after any restart.

use std::fs::{self, File};
use std::io::{self, Write};
use std::net::SocketAddr;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use axum::serve::Listener;
use rcgen::{CertificateParams, DnType, ExtendedKeyUsagePurpose, KeyPair};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ServerConfig, crypto};
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;

const TLS_HANDSHAKE_BYTE: u8 = 0x16;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(15);
const DAY: Duration = Duration::from_secs(24 * 3600);
const USE_HTTPS: &[u8] = b"HTTP/1.1 400 Bad Request\r\nconnection: close\r\ncontent-length: 14\r\n\r\nUse https://.\n";

pub fn acceptor(certificate: &Path, key: &Path) -> Result<TlsAcceptor> {
    let chain = CertificateDer::pem_file_iter(certificate).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let chain = chain.with_context(|| format!("Cannot read the PEM certificate {}", certificate.display()))?;
    let secret = PrivateKeyDer::from_pem_file(key);
    let secret =
        secret.with_context(|| format!("Cannot read an unencrypted PEM private key from {}", key.display()))?;
    let config = ServerConfig::builder_with_provider(Arc::new(crypto::aws_lc_rs::default_provider()));
    let config = config.with_safe_default_protocol_versions()?.with_no_client_auth().with_single_cert(chain, secret);
    let mismatch = || format!("{} is not a PEM certificate for the key {}", certificate.display(), key.display());
    Ok(Arc::new(config.with_context(mismatch)?).into())
}

/// A certificate that is read again when its files change, so that a renewal needs no restart.
pub struct Certificate {
    files: [PathBuf; 2],
    modified: [Option<SystemTime>; 2],
    acceptor: TlsAcceptor,
}

fn modified(files: &[PathBuf; 2]) -> [Option<SystemTime>; 2] {
    files.each_ref().map(|file| file.metadata().and_then(|it| it.modified()).ok())
}

impl Certificate {
    pub fn read(certificate: PathBuf, key: PathBuf) -> Result<Self> {
        let files = [certificate, key];
        Ok(Self { modified: modified(&files), acceptor: acceptor(&files[0], &files[1])?, files })
    }

    /// The former certificate stays in use while the files do not fit, as when only one of them has been replaced.
    fn current(&mut self) -> TlsAcceptor {
        let now = modified(&self.files);
        if std::mem::replace(&mut self.modified, now) != now {
            match acceptor(&self.files[0], &self.files[1]) {
                Ok(renewed) => self.acceptor = renewed,
                Err(error) => tracing::warn!("The former certificate stays in use. {error:#}"),
            }
        }
        self.acceptor.clone()
    }
}

/// Returns the paths of a self-signed certificate and its key. Both are generated again when the names change or the
/// certificate is close to expiry.
pub fn self_signed(folder: &Path, mut names: Vec<String>) -> Result<(PathBuf, PathBuf)> {
    let [certificate, key, names_file] = ["cert.pem", "key.pem", "names"].map(|name| folder.join(name));
    names.extend(["localhost", "127.0.0.1", "::1"].map(str::to_owned));
    names.sort();
    names.dedup();
    let is_recent = names_file
        .metadata()
        .and_then(|file| file.modified())
        .is_ok_and(|time| time.elapsed().is_ok_and(|age| age < 700 * DAY));
    if is_recent && key.exists() && certificate.exists() && fs::read_to_string(&names_file)? == names.join("\n") {
        return Ok((certificate, key));
    }
    let mut params = CertificateParams::new(names.clone())?;
    params.distinguished_name.push(DnType::CommonName, "Furrow");
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    // macOS refuses a certificate that lasts longer than 825 days.
    let now = SystemTime::now();
    (params.not_before, params.not_after) = ((now - DAY).into(), (now + 800 * DAY).into());
    let pair = KeyPair::generate()?;
    fs::create_dir_all(folder)?;
    _ = fs::remove_file(&names_file);
    File::options()
        .write(true)
        .create(true)
        .truncate(true)
        .mode(0o600)
        .open(&key)?
        .write_all(pair.serialize_pem().as_bytes())?;
    fs::write(&certificate, params.self_signed(&pair)?.pem())?;
    fs::write(names_file, names.join("\n"))?;
    Ok((certificate, key))
}

type Stream = Either<TcpStream, Box<TlsStream<TcpStream>>>;

pub struct TlsListener {
    listener: TcpListener,
    tls: Option<Certificate>,
    /// Handshakes run concurrently, so that a slow client does not delay the others.
    handshakes: JoinSet<Option<(Stream, SocketAddr)>>,
}

impl TlsListener {
    pub fn new(listener: TcpListener, tls: Option<Certificate>) -> Self {
        Self { listener, tls, handshakes: JoinSet::new() }
    }
}

async fn negotiate(tls: TlsAcceptor, mut stream: TcpStream, peer: SocketAddr) -> io::Result<Stream> {
    let mut first = [0];
    stream.peek(&mut first).await?;
    if first == [TLS_HANDSHAKE_BYTE] {
        return Ok(Either::Right(tls.accept(stream).await?.into()));
    }
    if is_same_machine(peer, stream.local_addr()?) {
        return Ok(Either::Left(stream));
    }
    stream.write_all(USE_HTTPS).await?;
    Err(io::ErrorKind::PermissionDenied.into())
}

fn is_same_machine(peer: SocketAddr, local: SocketAddr) -> bool {
    peer.ip().to_canonical().is_loopback() || peer.ip() == local.ip()
}

impl Listener for TlsListener {
    type Io = Stream;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Stream, SocketAddr) {
        loop {
            tokio::select! {
                (stream, peer) = Listener::accept(&mut self.listener) => {
                    _ = stream.set_nodelay(true);
                    let Some(tls) = self.tls.as_mut().map(Certificate::current) else { return (Either::Left(stream), peer) };
                    let negotiation = tokio::time::timeout(HANDSHAKE_TIMEOUT, negotiate(tls, stream, peer));
                    self.handshakes.spawn(async move { Some((negotiation.await.ok()?.ok()?, peer)) });
                }
                Some(done) = self.handshakes.join_next() => {
                    if let Ok(Some(connection)) = done {
                        return connection;
                    }
                }
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_renewed_certificate_is_used_once_its_key_is_there_too() {
        let folder = tempfile::tempdir().unwrap();
        let [old, new] = ["old", "new"].map(|name| self_signed(&folder.path().join(name), Vec::new()).unwrap());
        let mut certificate = Certificate::read(old.0.clone(), old.1.clone()).unwrap();
        let first = certificate.current();
        for (from, to, is_renewed) in [(&new.0, &old.0, false), (&new.1, &old.1, true)] {
            fs::copy(from, to).unwrap();
            File::open(to).unwrap().set_modified(SystemTime::now() + DAY).unwrap();
            assert_eq!(Arc::ptr_eq(first.config(), certificate.current().config()), !is_renewed);
        }
    }

    #[test]
    fn plain_http_is_accepted_only_from_this_machine() {
        let allowed = |peer: &str, local: &str| is_same_machine(peer.parse().unwrap(), local.parse().unwrap());
        assert!(allowed("[::ffff:127.0.0.1]:1", "[::]:2") && allowed("192.0.2.1:1", "192.0.2.1:2"));
        assert!(!allowed("192.0.2.9:1", "192.0.2.1:2"));
    }
}
