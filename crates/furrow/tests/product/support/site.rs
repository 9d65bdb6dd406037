//! Stand-ins on loopback for what a job or an executor would reach over the internet.

use std::io::Read;
use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use axum::http::{StatusCode, Uri};

use super::until;

/// Serves `routes` on loopback until the test ends, and returns `HOST:PORT`.
pub async fn host_routes(routes: axum::Router) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let host = listener.local_addr().unwrap().to_string();
    tokio::spawn(axum::serve(listener, routes).into_future());
    host
}

/// Serves a folder, and counts the requests.
pub struct Site {
    pub root: PathBuf,
    pub host: String,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Site {
    pub async fn start(root: PathBuf) -> Self {
        let requests = Arc::<Mutex<Vec<_>>>::default();
        let (folder, seen) = (root.clone(), requests.clone());
        let serve = async move |uri: Uri| {
            seen.lock().unwrap().push(uri.path().to_owned());
            tokio::fs::read(folder.join(&uri.path()[1..])).await.map_err(|_| StatusCode::NOT_FOUND)
        };
        Self { root, host: host_routes(axum::Router::new().fallback(serve)).await, requests }
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.host)
    }

    pub fn write(&self, path: &str, text: impl ToString) {
        let path = self.root.join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text.to_string()).unwrap();
    }

    pub fn zips_fetched(&self) -> usize {
        self.fetched(".zip")
    }

    pub fn fetched(&self, suffix: &str) -> usize {
        self.requests.lock().unwrap().iter().filter(|path| path.ends_with(suffix)).count()
    }
}

/// Stands in for infrastructure. It keeps what jobs send it, where no sandbox or crash can undo it.
pub struct Mailbox {
    port: u16,
    messages: Arc<Mutex<Vec<String>>>,
}

impl Mailbox {
    pub fn open() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mailbox = Self { port: listener.local_addr().unwrap().port(), messages: Arc::default() };
        let messages = mailbox.messages.clone();
        std::thread::spawn(move || {
            for mut sender in listener.incoming().flatten() {
                let mut text = String::new();
                _ = sender.read_to_string(&mut text);
                messages.lock().unwrap().push(text.trim().to_owned());
            }
        });
        mailbox
    }

    /// Returns a shell command that sends `words`.
    pub fn send(&self, words: &str) -> String {
        format!("bash -c 'echo {words} >/dev/tcp/127.0.0.1/{}'", self.port)
    }

    pub fn count(&self) -> usize {
        self.messages.lock().unwrap().len()
    }

    pub fn messages(&self) -> Vec<String> {
        self.messages.lock().unwrap().clone()
    }

    pub async fn message(&self, number: usize) -> String {
        until("a job's message", async || self.messages().get(number).cloned()).await
    }
}
