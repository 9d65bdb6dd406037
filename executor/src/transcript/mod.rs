//! What a job tells: a log for people, and the engine's events for programs.
//!
//! Invariant: nothing is written here unmasked. Both go to disk first, so that an outage of the server loses nothing.

mod output;
mod upload;

use std::cell::Cell;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use furrow_client::JobClient;
use furrow_model::protocol::{Job, MAX_LOG_BYTES, Stream};
pub(crate) use output::Output;

use self::upload::Upload;
use crate::folder::JobFolder;
use crate::mask::Mask;

const CUT_NOTICE: &str = "\n[The log has reached the limit of 1 GB and is cut here. The job goes on.]\n";

/// How long the log and the events are.
pub(crate) type Lengths = [u64; 2];

pub(crate) struct Transcript {
    pub mask: Mask,
    lines: Cell<usize>,
    log: Spool,
    events: Spool,
}

impl Transcript {
    /// Writes on from `lengths`, or from the end of what is there.
    pub fn open(job: &Job, folder: &JobFolder, client: &JobClient, lengths: Option<Lengths>) -> io::Result<Self> {
        let spool = |stream: Stream, base, length: Option<u64>| {
            let file = File::options()
                .read(true)
                .write(true)
                .create(true)
                .truncate(false)
                .open(folder.file(stream.as_str()))?;
            length.map(|length| file.set_len(length)).transpose()?;
            let upload = Upload::start(client.clone(), stream, base, file.try_clone()?);
            let length = Cell::new(file.metadata()?.len());
            io::Result::Ok(Spool { file, length, room: MAX_LOG_BYTES.saturating_sub(base), upload })
        };
        Ok(Self {
            mask: Mask::of_job(job, folder),
            lines: Cell::new(0),
            log: spool(Stream::Log, job.log_offset, lengths.map(|[log, _]| log))?,
            events: spool(Stream::Events, job.events_offset, lengths.map(|[_, events]| events))?,
        })
    }

    pub fn lengths(&self) -> Lengths {
        [self.log.length.get(), self.events.length.get()]
    }

    /// The end of this job's log.
    pub fn tail(&self, most: u64) -> String {
        let start = self.log.length.get().saturating_sub(most);
        let mut bytes = vec![0; (self.log.length.get() - start) as usize];
        _ = self.log.file.read_exact_at(&mut bytes, start);
        String::from_utf8_lossy(&bytes).replace(['\0', '\u{fffd}'], "")
    }

    /// Adds a line to the log.
    pub fn say(&self, text: &str) {
        // The CLIs take these two bytes for the start and the end of a log.
        let line = self.mask.text(&text.replace(['\x02', '\x03'], "")).into_owned() + "\n";
        self.lines.set(self.lines.get() + 1);
        self.log.add(&line, CUT_NOTICE);
    }

    /// The CLIs drop the first three lines of an apply's log, which must not be those that say why it failed.
    pub fn complete_header(&self) {
        (self.lines.get()..3).for_each(|_| self.say(""));
    }

    /// Adds a line that must not be missed.
    pub fn warn(&self, text: &str) {
        self.say(&format!("\x1b[1;33m{text}\x1b[0m"));
    }

    fn record_event(&self, line: &str) {
        if let Ok(mut event) = serde_json::from_str(line) {
            self.mask.json(&mut event);
            self.events.add(&format!("{event}\n"), "");
        }
    }

    /// Sends what is there without the usual pause, so that the job's end need not wait for it.
    pub fn hurry(&self) {
        self.log.upload.hurry();
        self.events.upload.hurry();
    }

    /// Waits until the server has everything.
    pub async fn close(self) -> Result<(), furrow_client::Error> {
        let (log, events) = tokio::join!(self.log.upload.close(), self.events.upload.close());
        log.and(events)
    }
}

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
        // A full disk costs lines of the log. It must not stop an apply.
        match self.file.write_all_at(if fits { line } else { cut_notice }.as_bytes(), start) {
            Ok(()) => self.length.set(if fits { start + line.len() as u64 } else { self.room }),
            Err(_) => self.length.set(self.file.metadata().map_or(start, |now| now.len())),
        }
        self.upload.nudge();
    }
}
