use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex};

use aws_lc_rs::digest;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;

use super::*;

/// Builds a conda package whose one program contains its own prefix. Its modes are those that a umask of 077 leaves.
fn package() -> Vec<u8> {
    let index = r#"{"name": "hello", "version": "1.0", "build": "0", "build_number": 0}"#;
    let paths = r#"{"paths_version": 1, "paths": [
        {"_path": "bin/hello", "path_type": "hardlink", "file_mode": "text", "prefix_placeholder": "/placeholder"}]}"#;
    let mut tar = tar::Builder::new(bzip2::write::BzEncoder::new(Vec::new(), bzip2::Compression::fast()));
    for (path, text) in [("info/index.json", index), ("info/paths.json", paths), ("bin/hello", "/placeholder")] {
        let mut header = tar::Header::new_gnu();
        header.set_size(text.len() as u64);
        header.set_mode(0o700);
        tar.append_data(&mut header, path, text.as_bytes()).unwrap();
    }
    tar.into_inner().unwrap().finish().unwrap()
}

fn set_expecting(contents: &[u8]) -> PackageSet {
    let sha256 = hex::encode(digest::digest(&digest::SHA256, contents));
    let lock = format!("channel things\n[{}]\n{sha256} noarch/hello-1.0-0.tar.bz2", current_platform());
    PackageSet::parse("hello", &lock).unwrap()
}

/// Starts a mirror that answers every request with the package, and records the requests.
async fn mirror() -> (Url, Arc<Mutex<Vec<String>>>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/conda", listener.local_addr().unwrap()).parse().unwrap();
    let requests = Arc::new(Mutex::new(Vec::new()));
    let seen = requests.clone();
    tokio::spawn(async move {
        loop {
            let mut stream = BufReader::new(listener.accept().await.unwrap().0);
            let mut request = String::new();
            while stream.read_line(&mut request).await.unwrap() > "\r\n".len() {}
            seen.lock().unwrap().push(request);
            let body = package();
            let head = format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\nconnection: close\r\n\r\n", body.len());
            stream.write_all(&[head.as_bytes(), &body].concat()).await.unwrap();
        }
    });
    (url, requests)
}

fn assert_works(prefix: &Path) {
    let program = prefix.join("bin/hello");
    assert_eq!(fs::read_to_string(&program).unwrap(), prefix.to_str().unwrap());
    assert_eq!(program.metadata().unwrap().mode() & 0o777, 0o755);
}

#[tokio::test]
async fn simultaneous_and_later_installs_share_one_download() {
    let (dir, (url, requests)) = (tempfile::tempdir().unwrap(), mirror().await);
    let (toolbox, set) = (Toolbox::new(dir.path().join("a/b"), Some(url)), set_expecting(&package()));
    let (first, second) = tokio::try_join!(toolbox.install(&set), toolbox.install(&set)).unwrap();
    assert_works(&first);
    assert_eq!(first, second);
    assert_eq!(first, toolbox.install(&set).await.unwrap());
    let requests = requests.lock().unwrap();
    assert_eq!(requests.len(), 1);
    assert!(requests[0].starts_with("GET /conda/things/noarch/hello-1.0-0.tar.bz2 "), "{requests:?}");
}

#[tokio::test]
async fn a_wrong_checksum_is_refused_without_showing_the_mirrors_password() {
    let (dir, (mut url, requests)) = (tempfile::tempdir().unwrap(), mirror().await);
    url.set_username("me").and(url.set_password(Some("s3cret"))).unwrap();
    let (toolbox, set) = (Toolbox::new(dir.path().into(), Some(url)), set_expecting(b"something else"));
    let error = toolbox.install(&set).await.unwrap_err().to_string();
    assert!(error.contains("hash mismatch") && !error.contains("s3cret"), "{error}");
    assert!(requests.lock().unwrap()[0].contains("authorization: Basic bWU6czNjcmV0"));
    assert!(!dir.path().join(set.folder_name(current_platform()).unwrap()).join("bin").exists());
}

#[tokio::test]
async fn a_folder_serves_as_a_mirror_and_is_checked_too() {
    let dir = tempfile::tempdir().unwrap();
    fs::create_dir_all(dir.path().join("things/noarch")).unwrap();
    fs::write(dir.path().join("things/noarch/hello-1.0-0.tar.bz2"), package()).unwrap();
    let toolbox = Toolbox::new(dir.path().join("tools"), Url::from_directory_path(dir.path()).ok());
    assert_works(&toolbox.install(&set_expecting(&package())).await.unwrap());
    let error = toolbox.install(&set_expecting(b"something else")).await.unwrap_err().to_string();
    assert!(error.contains("hash mismatch"), "{error}");
}

#[tokio::test]
async fn an_unfinished_or_moved_install_is_redone() {
    let (dir, (url, _)) = (tempfile::tempdir().unwrap(), mirror().await);
    let toolbox = |name| Toolbox::new(dir.path().join(name), Some(url.clone()));
    let set = set_expecting(&package());

    let prefix = toolbox("old").install(&set).await.unwrap();
    fs::remove_file(prefix.join(MARKER)).unwrap();
    fs::write(prefix.join("bin/hello"), "/cut sho").unwrap();
    assert_works(&toolbox("old").install(&set).await.unwrap());

    fs::rename(dir.path().join("old"), dir.path().join("new")).unwrap();
    assert_works(&toolbox("new").install(&set).await.unwrap());
}
