//! A job's log, which has two streams: text for people, and the engine's JSON events for programs.
//!
//! Invariant: nothing is written here unmasked. Both streams go to disk first, so that a server outage loses nothing.

pub(crate) mod mask;
mod output;
mod start;
mod upload;

use std::cell::Cell;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use furrow_client::JobClient;
use furrow_model::protocol::{Job, MAX_LOG_BYTES, Stream};
pub(crate) use output::CommandOutput;

use self::mask::Mask;
use self::upload::Upload;
use crate::base::private_dir::PrivateDir;

const CUT_NOTICE: &str = "\n[The log has reached the limit of 1 GB and is cut here. The job goes on.]\n";

/// The lengths of the text and of the events, in bytes.
pub(crate) type Lengths = [u64; 2];

pub(crate) struct JobLog {
    pub mask: Mask,
    lines: Cell<usize>,
    text: Spool,
    events: Spool,
}

impl JobLog {
    /// Opens both streams for appending. With `lengths`, it first truncates them to those lengths.
    pub fn open(job: &Job, private_dir: &PrivateDir, client: &JobClient, lengths: Option<Lengths>) -> io::Result<Self> {
        let spool = |stream: Stream, base, length: Option<u64>| {
            let file = File::options()
                .read(true)
                .write(true)
                .create(true)
                .truncate(false)
                .open(private_dir.file(stream.as_str()))?;
            length.map(|length| file.set_len(length)).transpose()?;
            let upload = Upload::start(client.clone(), stream, base, file.try_clone()?);
            let length = Cell::new(file.metadata()?.len());
            io::Result::Ok(Spool { file, length, room: MAX_LOG_BYTES.saturating_sub(base), upload })
        };
        Ok(Self {
            mask: Mask::for_job(job, private_dir),
            lines: Cell::new(0),
            text: spool(Stream::Log, job.log_offset, lengths.map(|[text, _]| text))?,
            events: spool(Stream::Events, job.events_offset, lengths.map(|[_, events]| events))?,
        })
    }

    pub fn lengths(&self) -> Lengths {
        [self.text.length.get(), self.events.length.get()]
    }

    /// Returns up to `limit` bytes from the end of this job's log.
    pub fn tail(&self, limit: u64) -> String {
        let start = self.text.length.get().saturating_sub(limit);
        let mut bytes = vec![0; (self.text.length.get() - start) as usize];
        _ = self.text.file.read_exact_at(&mut bytes, start);
        String::from_utf8_lossy(&bytes).replace(['\0', '\u{fffd}'], "")
    }

    /// Adds a line to the log.
    pub fn info(&self, text: &str) {
        // Remove STX and ETX, because the CLIs take them for the start and the end of a log.
        let line = self.mask.text(&text.replace(['\x02', '\x03'], "")).into_owned() + "\n";
        self.lines.set(self.lines.get() + 1);
        self.text.add(&line, CUT_NOTICE);
    }

    /// Pads the log to three lines. The CLIs drop the first three lines of an apply's log, which must therefore not be
    /// the ones that say why it failed.
    pub fn pad_header(&self) {
        (self.lines.get()..3).for_each(|_| self.info(""));
    }

    /// Adds a highlighted line to the log.
    pub fn warn(&self, text: &str) {
        self.info(&format!("\x1b[1;33m{text}\x1b[0m"));
    }

    fn record_event(&self, line: &str) {
        if let Ok(mut event) = serde_json::from_str(line) {
            self.mask.json(&mut event);
            self.events.add(&format!("{event}\n"), "");
        }
    }

    /// Uploads what has been written without the usual pause, so that the end of the job need not wait for it.
    pub fn upload_now(&self) {
        self.text.upload.upload_now();
        self.events.upload.upload_now();
    }

    /// Waits until the server has everything. While its blob store fails, this tries for `patience`.
    pub async fn close(self, patience: Duration) -> Result<(), furrow_client::Error> {
        let (text, events) = tokio::join!(self.text.upload.close(patience), self.events.upload.close(patience));
        text.and(events)
    }
}

/// One stream's file on disk, with the task that uploads it.
struct Spool {
    file: File,
    length: Cell<u64>,
    room: u64,
    upload: Upload,
}

impl Spool {
    fn add(&self, line: &str, cut_notice: &str) {
        let start = self.length.get();
        if start >= self.room {
            return;
        }
        let fits = start + (line.len() as u64) < self.room;
        // If the disk is full, drop the line. A log must not stop an apply.
        match self.file.write_all_at(if fits { line } else { cut_notice }.as_bytes(), start) {
            Ok(()) => self.length.set(if fits { start + line.len() as u64 } else { self.room }),
            Err(_) => self.length.set(self.file.metadata().map_or(start, |now| now.len())),
        }
        self.upload.notify_grown();
    }
}
