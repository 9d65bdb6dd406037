//! Uploads a log's files to the server in the background as they grow. The job never waits for an upload.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use furrow_client::{Error, JobClient};
use furrow_model::protocol::{MAX_SEGMENT_BYTES, Stream};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

/// The pause between uploads. Each upload becomes a stored segment, so lines are batched.
const PAUSE: Duration = Duration::from_millis(250);
/// The first lines come in quick succession, so they get a moment to gather too.
const FIRST_PAUSE: Duration = Duration::from_millis(150);

pub(super) struct Upload {
    grown: Arc<Notify>,
    upload_requested: Arc<Notify>,
    closing: CancellationToken,
    task: AbortOnDropHandle<Sender>,
}

impl Upload {
    /// Starts uploading `file`, whose first byte belongs at offset `base` of the step's stream.
    pub fn start(client: JobClient, stream: Stream, base: u64, file: File) -> Self {
        let (grown, upload_requested, closing) =
            (Arc::new(Notify::new()), Arc::new(Notify::new()), CancellationToken::new());
        let mut sender = Sender { client, stream, base, file, sent: 0 };
        let (wake, upload_now, close) = (grown.clone(), upload_requested.clone(), closing.clone());
        let task = tokio::spawn(async move {
            close.run_until_cancelled(tokio::time::timeout(FIRST_PAUSE, upload_now.notified())).await;
            while close.run_until_cancelled(wake.notified()).await.is_some() {
                if sender.catch_up().await.is_err_and(|error| error.is_retryable()) {
                    wake.notify_one();
                }
                close.run_until_cancelled(tokio::time::timeout(PAUSE, upload_now.notified())).await;
            }
            sender
        });
        Self { grown, upload_requested, closing, task: AbortOnDropHandle::new(task) }
    }

    pub fn notify_grown(&self) {
        self.grown.notify_one();
    }

    pub fn upload_now(&self) {
        self.upload_requested.notify_one();
    }

    /// Uploads what is left, and waits until that is done. While the server's blob store fails, it tries for `patience`.
    pub async fn close(self, patience: Duration) -> Result<(), Error> {
        self.closing.cancel();
        let (mut sender, began) = (self.task.await.map_err(std::io::Error::from)?, Instant::now());
        loop {
            match sender.catch_up().await {
                Err(error) if error.is_retryable() && began.elapsed() < patience => tokio::time::sleep(PAUSE).await,
                result => return result,
            }
        }
    }
}

struct Sender {
    client: JobClient,
    stream: Stream,
    base: u64,
    file: File,
    sent: u64,
}

impl Sender {
    async fn catch_up(&mut self) -> Result<(), Error> {
        let length = self.file.metadata()?.len();
        while self.sent < length {
            let mut segment = vec![0; MAX_SEGMENT_BYTES.min((length - self.sent) as usize)];
            self.file.read_exact_at(&mut segment, self.sent)?;
            let size = segment.len() as u64;
            self.client.append(self.stream, self.base + self.sent, segment.into()).await?;
            self.sent += size;
        }
        Ok(())
    }
}
