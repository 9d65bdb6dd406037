//! The file that Postgres's programs write their output to.

use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};

use crate::error::{Error, IoContext};

const ROTATE_AT: u64 = 8 << 20;
const TAIL_BYTES: u64 = 4096;
const TAIL_LINES: usize = 15;

pub(super) struct Log {
    path: PathBuf,
    file: File,
    /// The offset at which this program's output begins, so that errors quote nothing older.
    start: u64,
}

impl Log {
    pub fn open(dir: &Path) -> Result<Self, Error> {
        let path = dir.join("postgres.log");
        if path.metadata().is_ok_and(|log| log.len() > ROTATE_AT) {
            fs::rename(&path, path.with_extension("log.old")).io_context("rotate", &path)?;
        }
        let file = File::options().append(true).create(true).mode(0o600).open(&path).io_context("open", &path)?;
        let start = file.metadata().io_context("read", &path)?.len();
        Ok(Self { path, file, start })
    }

    pub fn stdio(&self) -> Result<Stdio, Error> {
        self.file.try_clone().map(Stdio::from).io_context("open", &self.path)
    }

    pub fn failure(&self, action: &'static str, status: ExitStatus) -> Error {
        let tail = self.tail().unwrap_or_else(|error| format!("(unreadable: {error})"));
        Error::Postgres { action, status, log: self.path.clone(), tail }
    }

    fn tail(&self) -> std::io::Result<String> {
        let mut file = File::open(&self.path)?;
        file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(TAIL_BYTES).max(self.start)))?;
        let mut bytes = Vec::new();
        file.take(TAIL_BYTES).read_to_end(&mut bytes)?;
        let text = String::from_utf8_lossy(&bytes);
        let lines: Vec<_> = text.lines().filter(|line| !line.is_empty()).collect();
        Ok(lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n"))
    }
}
