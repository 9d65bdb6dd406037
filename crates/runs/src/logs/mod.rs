//! A step's log and events: append-only bytes, kept as immutable segments that any server can read by offset.

mod lines;

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::time::Duration;

use bytes::Bytes;
use furrow_model::ids::{StepId, UserId};
use furrow_model::protocol::{MAX_LOG_BYTES, MAX_SEGMENT_BYTES, Stream};
use furrow_model::run::lifecycle::StepStatus;
use furrow_model::{Problem, ProblemCode};
use furrow_platform::batches::Batches;
use furrow_platform::database::{BEGIN_WITH_GENERIC_PLANS, column};
use furrow_platform::signing::Purpose;
use furrow_platform::storage::Body;
use furrow_platform::wakeups::wake_all;
use furrow_platform::{Error, Result, Tx};
use furrow_tenancy::access::{Kind, Permitted};
use futures::{StreamExt, TryStreamExt, stream};
pub use lines::Lines;

use crate::Runs;
use crate::jobs::JobAccess;
use crate::runs::{Run, Step};

/// This is long because a CLI uses one log URL for a whole step.
const LINK_LIFETIME: Duration = Duration::from_secs(48 * 3600);

async fn length(tx: &mut Tx, step: StepId, stream: Stream) -> Result<u64> {
    let end = sqlx::query_scalar!(
        "SELECT max(end_offset) FROM segments WHERE step_id = $1 AND stream = $2",
        step.uuid(),
        stream.as_str()
    );
    Ok(end.fetch_one(tx).await?.unwrap_or(0) as u64)
}

/// Appends `bytes`, which start at `offset`. Bytes that are already stored are skipped, so an upload can be repeated.
pub async fn append(app: &Runs, job: JobAccess, stream: Stream, offset: u64, bytes: Bytes) -> Result<()> {
    job.require_running_or_lost_apply()?;
    let start = length(&mut *app.db.acquire().await?, job.step_id, stream).await?;
    let Some(known) = start.checked_sub(offset) else {
        return Err(Error::Conflict(format!("The {stream} has {start} bytes, so nothing can be added at {offset}.")));
    };
    if known >= bytes.len() as u64 {
        return Ok(());
    }
    if start > MAX_LOG_BYTES + MAX_SEGMENT_BYTES as u64 {
        return Err(Error::TooLarge("The log is larger than the limit of 1 GB.".into()));
    }
    let fresh = bytes.slice(known as usize..);
    let lines = fresh.iter().filter(|&&byte| byte == b'\n').count() as i64;
    let fresh = stream::iter([Ok(fresh)]).boxed();
    let blob = app.blobs.write(fresh, "log segment", MAX_SEGMENT_BYTES as u64).await?;

    let mut tx = app.db.begin_with(BEGIN_WITH_GENERIC_PLANS).await?;
    job.locked(&mut tx).await?.require_running_or_lost_apply()?;
    if length(&mut tx, job.step_id, stream).await? != start {
        return Err(Error::Unavailable(format!("Another upload has just added to the {stream}. Send this again.")));
    }
    sqlx::query!(
        "INSERT INTO segments (step_id, stream, start_offset, end_offset, blob_id, end_line)
         VALUES ($1, $2, $3, $4, $5,
                 $6 + coalesce((SELECT end_line FROM segments WHERE step_id = $1 AND stream = $2 AND end_offset = $3), 0))",
        job.step_id.uuid(),
        stream.as_str(),
        start as i64,
        start as i64 + blob.size,
        blob.id.uuid(),
        lines,
    )
    .execute(&mut *tx)
    .await?;
    // A run's page follows the log by itself, and is rendered again only for events.
    let topics = [job.step_id.uuid(), job.run_id.uuid()];
    wake_all(&mut tx, if stream == Stream::Events { &topics } else { &topics[..1] }).await?;
    Ok(tx.commit().await?)
}

/// Proof that the caller may read one stream of one step.
#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
pub struct Log {
    step: StepId,
    stream: Stream,
    /// The person or team that asked for the log. A link stops working when they lose access to the workspace.
    #[serde(default)]
    reader: Option<UserId>,
}

/// The readers of one stream share a batch. Each gives an offset and a limit, and gets `None` if its access has ended.
type Reads = Batches<(StepId, Stream), (Log, u64, usize), Option<Slice>>;

#[derive(Clone)]
pub struct Slice {
    pub bytes: Bytes,
    /// The log's total length, or `None` until the step has ended.
    pub final_length: Option<u64>,
}

impl Log {
    /// This checks no further right, since anyone who may see a run may read its logs.
    pub fn of(run: &Permitted<Run>, step: &Step, stream: Stream) -> Self {
        let actor = run.actor();
        Self { step: step.id, stream, reader: matches!(actor.kind, Kind::Person | Kind::Team).then_some(actor.id) }
    }

    /// Returns a secret to put in the log's URL, since the CLIs send no token when they read a log.
    pub fn link(self, app: &Runs) -> String {
        app.signer.sign(Purpose::Log, self, LINK_LIFETIME)
    }

    pub fn from_link(app: &Runs, link: &str) -> Result<Self> {
        app.signer.verify(Purpose::Log, link).map_err(|_| Error::NotFound("log"))
    }

    /// Reads up to `limit` bytes from `offset`. If there are none yet, waits up to `max_wait` for some.
    pub async fn read(self, app: &Runs, offset: u64, limit: usize, max_wait: Duration) -> Result<Slice> {
        let (mut watch, shared) = (app.wakeups.watch(self.step.uuid(), max_wait), app.clone());
        let serve = move |reads: Vec<(Self, u64, usize)>| {
            let app = shared.clone();
            async move { app.for_viewer(self.read_for_all(&app, &reads)).await }
        };
        loop {
            let read = (self, offset.min(i64::MAX as u64 / 2), limit);
            let slice = app.batches.get::<Reads>().submit((self.step, self.stream), read, serve.clone()).await?;
            let slice = slice.ok_or(Error::NotFound("log"))?;
            if !slice.bytes.is_empty() || slice.final_length.is_some() || !watch.woken().await {
                return Ok(slice);
            }
        }
    }

    /// Checks the access of all readers with one query, and reads each part of this stream once.
    async fn read_for_all(self, app: &Runs, reads: &[(Self, u64, usize)]) -> Result<Vec<Option<Slice>>> {
        let allowed = sqlx::query_scalar!(
            r#"SELECT who AS "who!: UserId" FROM (SELECT DISTINCT unnest((SELECT $2::uuid[]))) readers (who)
               WHERE has_access(who, (SELECT workspace_id FROM steps s JOIN runs r ON r.id = s.run_id WHERE s.id = $1), false)"#,
            self.step.uuid(),
            column(reads, |(log, ..)| log.reader.map(UserId::uuid)) as _,
        );
        let (allowed, mut read, mut slices) = (allowed.fetch_all(&app.db).await?, HashMap::new(), Vec::new());
        for &(log, offset, limit) in reads {
            slices.push(match read.entry((offset, limit)) {
                _ if log.reader.is_some_and(|reader| !allowed.contains(&reader)) => None,
                Entry::Occupied(slice) => Some(Slice::clone(slice.get())),
                Entry::Vacant(slice) => Some(slice.insert(self.read_now(app, offset, limit).await?).clone()),
            });
        }
        Ok(slices)
    }

    /// Streams all that has been logged so far.
    pub fn download(self, app: &Runs) -> Body {
        let pieces = stream::try_unfold((app.clone(), 0), move |(app, offset)| async move {
            let slice = self.read_now(&app, offset, MAX_SEGMENT_BYTES).await.map_err(std::io::Error::other)?;
            let next = offset + slice.bytes.len() as u64;
            Ok((next > offset).then_some((slice.bytes, (app, next))))
        });
        pieces.boxed()
    }

    async fn read_now(self, app: &Runs, offset: u64, limit: usize) -> Result<Slice> {
        let step = sqlx::query!(
            r#"SELECT s.status, s.is_log_deleted, r.problem,
                      coalesce((SELECT max(end_offset) FROM segments WHERE step_id = s.id AND stream = $2), 0) AS "stored!"
               FROM steps s JOIN runs r ON r.id = s.run_id WHERE s.id = $1"#,
            self.step.uuid(),
            self.stream.as_str(),
        );
        let step = step.fetch_optional(&app.db).await?.ok_or(Error::NotFound("log"))?;
        let (stored, end) = (step.stored as u64, offset + limit as u64);
        let segments = sqlx::query!(
            "SELECT start_offset, blob_id FROM segments
             WHERE step_id = $1 AND stream = $2 AND end_offset > $3 AND start_offset < $4
               AND end_offset <= $4 + $5::bigint ORDER BY end_offset",
            self.step.uuid(),
            self.stream.as_str(),
            offset as i64,
            end.min(stored) as i64,
            MAX_SEGMENT_BYTES as i64,
        );
        let segments = if offset < stored { segments.fetch_all(&app.db).await? } else { Vec::new() };
        let start = segments.first().map_or(stored, |first| first.start_offset as u64);
        let ids: Vec<_> = segments.into_iter().map(|segment| segment.blob_id).collect();
        let mut bytes = stream::iter(ids).map(|id| app.blobs.read_whole(id)).buffered(4).try_concat().await?;

        let failed = self.stream == Stream::Log && matches!(step.status, StepStatus::Errored | StepStatus::Canceled);
        let mut footer =
            step.problem.filter(|_| failed).map(|problem| error_footer(&problem, stored == 0)).unwrap_or_default();
        if step.is_log_deleted && self.stream == Stream::Log {
            footer.insert_str(0, crate::retention::LOG_NOTICE);
        }
        if end > stored {
            bytes.extend_from_slice(footer.as_bytes());
        }
        bytes.drain(..bytes.len().min(offset.saturating_sub(start) as usize));
        bytes.truncate(limit);
        Ok(Slice { bytes: bytes.into(), final_length: step.status.is_final().then(|| stored + footer.len() as u64) })
    }
}

/// The text that ends a failed step's log. The server adds it, because a lost executor cannot log the run's problem.
fn error_footer(problem: &Problem, is_log_empty: bool) -> String {
    let words = match problem.code {
        // The detail is left out, since the engine's own diagnostics come just before this text.
        ProblemCode::EngineFailed => format!("\n\x1b[1;31m{}\x1b[0m\n", problem.summary),
        _ => format!("\n\x1b[1;31mError: {}\x1b[0m\n\n{}\n", problem.summary, problem.detail),
    };
    // The CLIs drop the first three lines of an apply's log, so an otherwise empty log is padded.
    "\n".repeat(if is_log_empty { 2 } else { 0 }) + &words.replace(['\x02', '\x03'], "")
}
