//! Reads a log line by line. Line numbers start at 1.

use std::io::{BufRead, Cursor};

use furrow_model::protocol::MAX_SEGMENT_BYTES;
use furrow_platform::Result;

use super::Log;
use crate::Runs;

/// Longer lines are truncated to this many bytes.
const MAX_LINE_BYTES: usize = 1 << 20;
/// A tail reaches back about this many bytes at most, however long its lines are.
const TAIL_BYTES: i64 = 2 << 20;

pub struct Lines {
    log: Log,
    /// The offset in the log at which the next piece begins.
    offset: u64,
    piece: Cursor<bytes::Bytes>,
    /// The bytes read so far of the line `number`.
    line: Vec<u8>,
    number: u64,
    first: u64,
}

impl Log {
    /// Returns a reader that starts at the line `first`. It skips the segments before the one in which that line
    /// begins.
    pub async fn lines(self, app: &Runs, first: u64) -> Result<Lines> {
        let before = sqlx::query!(
            "SELECT end_offset, end_line FROM segments WHERE step_id = $1 AND stream = $2 AND end_line + 1 < $3
             ORDER BY end_offset DESC LIMIT 1",
            self.step.uuid(),
            self.stream.as_str(),
            i64::try_from(first).unwrap_or(i64::MAX),
        );
        let before = before.fetch_optional(&app.db).await?;
        let (offset, ended) = before.map_or((0, 0), |it| (it.end_offset as u64, it.end_line as u64));
        Ok(Lines { log: self, offset, piece: Cursor::default(), line: Vec::new(), number: ended + 1, first })
    }

    /// Returns the line number at which the last `count` lines begin.
    pub async fn tail(self, app: &Runs, count: u32) -> Result<u64> {
        let first = sqlx::query_scalar!(
            "SELECT greatest(last.end_line - $3, 0, (
                        SELECT least(end_line, last.end_line - 1) FROM segments
                        WHERE step_id = $1 AND stream = $2 AND end_offset < last.end_offset - $4 ORDER BY end_offset DESC LIMIT 1))
             FROM segments last WHERE step_id = $1 AND stream = $2 ORDER BY end_offset DESC LIMIT 1",
            self.step.uuid(),
            self.stream.as_str(),
            i64::from(count),
            TAIL_BYTES,
        );
        Ok(first.fetch_optional(&app.db).await?.flatten().unwrap_or(0) as u64 + 1)
    }
}

impl Lines {
    /// Returns the number and text of the next complete line, without its newline. While the step is running, more
    /// lines may follow a `None`.
    pub async fn next(&mut self, app: &Runs) -> Result<Option<(u64, Vec<u8>)>> {
        loop {
            self.piece.read_until(b'\n', &mut self.line).expect("memory can be read");
            let mut is_whole = self.line.pop_if(|last| *last == b'\n').is_some();
            self.line.truncate(MAX_LINE_BYTES);
            if !is_whole {
                let slice = self.log.read_now(app, self.offset, MAX_SEGMENT_BYTES).await?;
                if slice.bytes.is_empty() && (slice.final_length.is_none() || self.line.is_empty()) {
                    return Ok(None);
                }
                is_whole = slice.bytes.is_empty();
                self.offset += slice.bytes.len() as u64;
                self.piece = Cursor::new(slice.bytes);
            }
            if is_whole {
                let line = (self.number, std::mem::take(&mut self.line));
                self.number += 1;
                if line.0 >= self.first {
                    return Ok(Some(line));
                }
            }
        }
    }
}
