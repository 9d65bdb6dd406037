//! Reads an engine's output from its file while the engine is still writing it.

use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use std::time::{Duration, Instant};

use furrow_model::plan::Counts;
use furrow_model::plan::changes::IdChange;
use furrow_model::plan::events::{Diagnostic, Event, Hook};
use furrow_model::run::test_results::{MAX_TEST_RESULTS, TestResult, TestStatus};

use super::JobLog;
use super::start::Start;

/// This limit bounds memory use. A longer line is logged in parts.
const MAX_LINE_BYTES: usize = 16 << 20;
/// The most bytes that one call of `read_some` handles, so that an engine with much output can still be interrupted.
const BATCH: usize = 1 << 20;
const MAX_CAUSE_BYTES: usize = 4000;
const MAX_ID_CHANGES: usize = 500;
/// Part of the warning that Terragrunt logs when it falls back on `mock_outputs`.
const MOCK_WARNING: &str = "but mock outputs provided";

/// Holds a script's output back for a moment. With `set -x` or `tee`, a script prints a secret just before it writes it
/// to `FURROW_SECRET_ENV`, and the mask must have the secret by the time that line is logged.
#[derive(Default)]
struct Delay {
    /// The lengths that the file has had, each with the time at which it was seen, oldest first.
    lengths: VecDeque<(Instant, u64)>,
    ready: u64,
}

impl Delay {
    const TIME: Duration = Duration::from_secs(1);

    /// Returns how many bytes of the file are old enough to be logged.
    fn ready_bytes(&mut self, file: &File) -> u64 {
        self.lengths.extend(file.metadata().map(|now| (Instant::now(), now.len())));
        while let Some((_, length)) = self.lengths.pop_front_if(|(seen, _)| seen.elapsed() >= Self::TIME) {
            self.ready = length;
        }
        self.ready
    }
}

pub(crate) struct CommandOutput {
    reader: BufReader<File>,
    /// How many bytes have been read.
    position: u64,
    line: Vec<u8>,
    /// The changes that an apply has completed so far.
    pub counts: Counts,
    errors: Vec<Diagnostic>,
    is_changing: bool,
    /// Whether the engine has said that an apply is complete.
    pub is_complete: bool,
    pub used_mocks: bool,
    /// Set for a script, whose output is logged with a delay.
    script: Option<Delay>,
    /// Whether this is the output of a plan without `init`, and is held back because that plan has not yet begun.
    is_held_back: bool,
    /// The ids of the resources that are being updated, by address.
    ids: HashMap<String, String>,
    pub id_changes: Vec<IdChange>,
    pub test_results: Vec<TestResult>,
    /// The plain text from the first error on, or the last lines if there was no error.
    tail: String,
}

impl CommandOutput {
    pub fn open(path: &Path) -> io::Result<Self> {
        let reader = BufReader::new(File::open(path)?);
        Ok(Self {
            reader,
            position: 0,
            line: Vec::new(),
            counts: Counts::default(),
            errors: Vec::new(),
            is_changing: false,
            is_complete: false,
            used_mocks: false,
            script: None,
            is_held_back: false,
            ids: HashMap::new(),
            id_changes: Vec::new(),
            test_results: Vec::new(),
            tail: String::new(),
        })
    }

    /// Marks this as a script's output, which is logged with a delay and never parsed as events.
    pub fn for_script(self) -> Self {
        Self { script: Some(Delay::default()), ..self }
    }

    /// Marks this as the output of a plan for which `init` has not run. It is logged only once the plan has begun, so
    /// that an error which `init` then repairs is never shown.
    pub fn hold_back_until_begun(&mut self) {
        self.is_held_back = true;
    }

    /// Whether the plan, which has failed, should be repeated after `init`.
    pub fn may_need_init(&self) -> bool {
        self.is_held_back && Start::of_file(self.reader.get_ref()) != Start::Begun
    }

    pub fn is_from_script(&self) -> bool {
        self.script.is_some()
    }

    /// Whether any of the command's processes is alive. They hold a lock on the file for as long as they live.
    pub fn has_writers(&self) -> bool {
        self.reader.get_ref().try_lock().is_err()
    }

    /// Logs the complete lines that are ready. Returns whether more may be waiting.
    pub fn read_some(&mut self, log: &JobLog) -> bool {
        self.is_held_back = self.may_need_init();
        if self.is_held_back {
            return false;
        }
        let ready = self.script.as_mut().map_or(u64::MAX, |delay| delay.ready_bytes(self.reader.get_ref()));
        self.read_up_to(ready, log)
    }

    /// Logs the complete lines among the first `end` bytes of the file. Returns whether more may be waiting.
    fn read_up_to(&mut self, end: u64, log: &JobLog) -> bool {
        let start = self.position;
        while self.position - start < BATCH as u64 {
            let room = ((MAX_LINE_BYTES - self.line.len()) as u64).min(end.saturating_sub(self.position));
            self.position += self.reader.by_ref().take(room).read_until(b'\n', &mut self.line).unwrap_or(0) as u64;
            if !self.line.ends_with(b"\n") && self.line.len() < MAX_LINE_BYTES {
                return false;
            }
            self.process_line(log);
        }
        true
    }

    pub fn read_to_end(&mut self, log: &JobLog) {
        while self.read_up_to(u64::MAX, log) {}
        if !self.line.is_empty() {
            self.process_line(log);
        }
    }

    fn process_line(&mut self, log: &JobLog) {
        let bytes = std::mem::take(&mut self.line);
        let text = String::from_utf8_lossy(&bytes);
        let text = text.trim_end_matches(['\n', '\r']);
        let Some(Ok(event)) = self.script.is_none().then(|| serde_json::from_str::<Event>(text)) else {
            self.used_mocks |= text.contains(MOCK_WARNING);
            self.keep_in_tail(&log.mask.text(text));
            return log.info(text);
        };
        // Leave provisioner output out of the events, so that a page can load them all. It has no size limit, and the
        // text log has it anyway.
        if event.kind != "provision_progress" {
            log.record_event(text);
        }
        match event.kind.as_str() {
            "apply_start" => self.is_changing = true,
            "change_summary" => (self.is_changing, self.is_complete) = (false, !event.message.starts_with("Plan:")),
            _ => {}
        }
        event.count_into(&mut self.counts);
        self.track_id_change(&event, log);
        event.test_run.iter().for_each(|result| self.track_test(result, log));
        if let Some(text) = event.to_terminal_text() {
            log.info(&text);
        }
        if self.errors.len() < 100 {
            self.errors.extend(event.diagnostic.filter(Diagnostic::is_error));
        }
    }

    /// Terraform reports a test when it starts and again when it ends, so a later result replaces an earlier one.
    fn track_test(&mut self, result: &TestResult, log: &JobLog) {
        let [file, name] = [&result.file, &result.name].map(|text| log.mask.text(text).chars().take(300).collect());
        let (result, has_room) =
            (TestResult { file, name, status: result.status }, self.test_results.len() < MAX_TEST_RESULTS);
        match self.test_results.iter_mut().rfind(|it| (&it.file, &it.name) == (&result.file, &result.name)) {
            Some(earlier) if result.status != TestStatus::Pending => *earlier = result,
            None if has_room => self.test_results.push(result),
            _ => {}
        }
    }

    fn track_id_change(&mut self, event: &Event, log: &JobLog) {
        let is_update = |hook: &&Hook| hook.action == "update" && hook.id_key.as_deref() == Some("id");
        let Some(Hook { resource, id_value: Some(id), .. }) = event.hook.as_ref().filter(is_update) else { return };
        if event.kind == "apply_start" {
            self.ids.insert(resource.addr.clone(), id.clone());
        } else if event.kind == "apply_complete"
            && let Some(earlier) = self.ids.remove(&resource.addr).filter(|earlier| earlier != id)
            && self.id_changes.len() < MAX_ID_CHANGES
        {
            let [from, to] = [&earlier, id].map(|id| log.mask.text(id).chars().take(500).collect());
            self.id_changes.push(IdChange { address: log.mask.text(&resource.addr).into_owned(), from, to });
        }
    }

    fn keep_in_tail(&mut self, line: &str) {
        let mut parts = line.split('\x1b');
        let line: String =
            parts.next().into_iter().chain(parts.map(|part| part.split_once('m').map_or(part, |it| it.1))).collect();
        // Terragrunt's errors begin with "ERRO".
        let is_error = |text: &str| text.starts_with("Error: ") || text.starts_with("ERRO");
        if !is_error(&self.tail) && (is_error(&line) || self.tail.len() > MAX_CAUSE_BYTES) {
            self.tail.clear();
        }
        if self.tail.len() < MAX_CAUSE_BYTES {
            self.tail.extend([&line[..line.floor_char_boundary(MAX_CAUSE_BYTES)], "\n"]);
        }
    }

    /// Whether the engine has reported an error. Terraform can do so and still exit with 0.
    pub fn has_errors(&self) -> bool {
        !self.errors.is_empty()
    }

    /// Whether an apply began a change, and then gave neither a summary nor an error.
    pub fn stopped_mid_change(&self) -> bool {
        self.is_changing && !self.has_errors()
    }

    /// Whether the engine says that the backend did not take its state.
    pub fn lost_state(&self) -> bool {
        let signs = ["Failed to save state", "Failed to persist state", "Failed to serialize state"];
        self.errors.iter().any(|error| signs.iter().any(|sign| error.summary.starts_with(sign)))
    }

    /// Returns the engine's own message about why it failed.
    pub fn cause(&self, log: &JobLog) -> String {
        let Some(first) = self.errors.first() else { return self.tail.trim().to_owned() };
        // Mask the text before cutting it, or half a secret could get through.
        let cause = format!("Error: {}\n\n{}", first.summary, first.body());
        let cause = log.mask.text(&cause);
        let more = if self.errors.len() > 1 { "\n\nThe log has more errors." } else { "" };
        format!("{}{more}", furrow_model::plan::events::without_middle(&cause, MAX_CAUSE_BYTES).trim_end())
    }
}
