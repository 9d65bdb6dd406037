//! Reads an engine's output from its file while the engine is still writing it.

use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use std::time::{Duration, Instant};

use furrow_model::events::{Diagnostic, Event, Hook};
use furrow_model::intents::IdChange;
use furrow_model::plan::Counts;

use super::Transcript;

/// Bounds memory. A longer line is passed on in parts.
const LONGEST_LINE: usize = 16 << 20;
/// How much one call of `read_some` takes on, so that a chatty engine can still be interrupted.
const BATCH: usize = 1 << 20;
const LONGEST_CAUSE: usize = 4000;
const MAX_ID_CHANGES: usize = 500;

/// Holds a script's output back for a moment. With `set -x` or `tee`, a script prints a secret just before it writes it
/// to `FURROW_SECRET_ENV`, and the mask must have the secret by the time that line is logged.
#[derive(Default)]
struct Delay {
    /// When the file was seen with which length, oldest first.
    lengths: VecDeque<(Instant, u64)>,
    ready: u64,
}

impl Delay {
    const TIME: Duration = Duration::from_secs(1);

    /// How much of the file is old enough to be logged.
    fn ready_bytes(&mut self, file: &File) -> u64 {
        self.lengths.extend(file.metadata().map(|now| (Instant::now(), now.len())));
        while let Some((_, length)) = self.lengths.pop_front_if(|(seen, _)| seen.elapsed() >= Self::TIME) {
            self.ready = length;
        }
        self.ready
    }
}

pub(crate) struct Output {
    reader: BufReader<File>,
    /// How many bytes have been read.
    position: u64,
    line: Vec<u8>,
    /// What an apply has finished.
    pub counts: Counts,
    errors: Vec<Diagnostic>,
    is_changing: bool,
    /// Whether the engine has said that an apply is complete.
    pub is_complete: bool,
    pub used_mocks: bool,
    /// Set for a script, whose output is logged with a delay.
    script: Option<Delay>,
    /// Those of the resources that are being updated, by address.
    ids: HashMap<String, String>,
    pub id_changes: Vec<IdChange>,
    /// Plain text, from the first error or else the last lines.
    tail: String,
}

impl Output {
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
            ids: HashMap::new(),
            id_changes: Vec::new(),
            tail: String::new(),
        })
    }

    /// For a script. Its JSON is only text, and not events.
    pub fn of_script(self) -> Self {
        Self { script: Some(Delay::default()), ..self }
    }

    pub fn is_of_script(&self) -> bool {
        self.script.is_some()
    }

    /// The job's processes hold a lock on the file for as long as any of them lives.
    pub fn has_writers(&self) -> bool {
        self.reader.get_ref().try_lock().is_err()
    }

    /// Passes on whole lines. Returns whether more may be waiting.
    pub fn read_some(&mut self, transcript: &Transcript) -> bool {
        let ready = self.script.as_mut().map_or(u64::MAX, |delay| delay.ready_bytes(self.reader.get_ref()));
        self.read_up_to(ready, transcript)
    }

    /// Passes on whole lines from the first `end` bytes of the file.
    fn read_up_to(&mut self, end: u64, transcript: &Transcript) -> bool {
        let start = self.position;
        while self.position - start < BATCH as u64 {
            let room = ((LONGEST_LINE - self.line.len()) as u64).min(end.saturating_sub(self.position));
            self.position += self.reader.by_ref().take(room).read_until(b'\n', &mut self.line).unwrap_or(0) as u64;
            if !self.line.ends_with(b"\n") && self.line.len() < LONGEST_LINE {
                return false;
            }
            self.pass_on(transcript);
        }
        true
    }

    pub fn read_to_end(&mut self, transcript: &Transcript) {
        while self.read_up_to(u64::MAX, transcript) {}
        if !self.line.is_empty() {
            self.pass_on(transcript);
        }
    }

    fn pass_on(&mut self, transcript: &Transcript) {
        let bytes = std::mem::take(&mut self.line);
        let text = String::from_utf8_lossy(&bytes);
        let text = text.trim_end_matches(['\n', '\r']);
        let Some(Ok(event)) = self.script.is_none().then(|| serde_json::from_str::<Event>(text)) else {
            self.used_mocks |= text.contains(crate::terragrunt::MOCKED);
            self.remember(&transcript.mask.text(text));
            return transcript.say(text);
        };
        // What provisioners print has no bound, and is in the log. Without it, a page can read all events.
        if event.kind != "provision_progress" {
            transcript.record_event(text);
        }
        match event.kind.as_str() {
            "apply_start" => self.is_changing = true,
            "change_summary" => (self.is_changing, self.is_complete) = (false, !event.message.starts_with("Plan:")),
            _ => {}
        }
        event.count_into(&mut self.counts);
        self.follow_id(&event, transcript);
        if let Some(text) = event.for_people() {
            transcript.say(&text);
        }
        if self.errors.len() < 100 {
            self.errors.extend(event.diagnostic.filter(Diagnostic::is_error));
        }
    }

    fn follow_id(&mut self, event: &Event, transcript: &Transcript) {
        let is_update = |hook: &&Hook| hook.action == "update" && hook.id_key.as_deref() == Some("id");
        let Some(Hook { resource, id_value: Some(id), .. }) = event.hook.as_ref().filter(is_update) else { return };
        if event.kind == "apply_start" {
            self.ids.insert(resource.addr.clone(), id.clone());
        } else if event.kind == "apply_complete"
            && let Some(earlier) = self.ids.remove(&resource.addr).filter(|earlier| earlier != id)
            && self.id_changes.len() < MAX_ID_CHANGES
        {
            let [from, to] = [&earlier, id].map(|id| transcript.mask.text(id).chars().take(500).collect());
            self.id_changes.push(IdChange { address: transcript.mask.text(&resource.addr).into_owned(), from, to });
        }
    }

    fn remember(&mut self, line: &str) {
        let mut parts = line.split('\x1b');
        let line: String =
            parts.next().into_iter().chain(parts.map(|part| part.split_once('m').map_or(part, |it| it.1))).collect();
        // The second is Terragrunt's.
        let is_error = |text: &str| text.starts_with("Error: ") || text.starts_with("ERRO");
        if !is_error(&self.tail) && (is_error(&line) || self.tail.len() > LONGEST_CAUSE) {
            self.tail.clear();
        }
        if self.tail.len() < LONGEST_CAUSE {
            self.tail.extend([&line[..line.floor_char_boundary(LONGEST_CAUSE)], "\n"]);
        }
    }

    /// Terraform can report an error and still exit with 0.
    pub fn has_errors(&self) -> bool {
        !self.errors.is_empty()
    }

    /// Whether an apply began a change, and then gave neither a summary nor an error.
    pub fn broke_off(&self) -> bool {
        self.is_changing && !self.has_errors()
    }

    /// Whether the engine says that the backend did not take its state.
    pub fn lost_state(&self) -> bool {
        let signs = ["Failed to save state", "Failed to persist state", "Failed to serialize state"];
        self.errors.iter().any(|error| signs.iter().any(|sign| error.summary.starts_with(sign)))
    }

    /// The engine's own words for why it failed.
    pub fn cause(&self, transcript: &Transcript) -> String {
        let Some(first) = self.errors.first() else { return self.tail.trim().to_owned() };
        // Masked before it is cut, or half a secret would get through.
        let cause = format!("Error: {}\n\n{}", first.summary, first.body());
        let cause = transcript.mask.text(&cause);
        let more = if self.errors.len() > 1 { "\n\nThe log has more errors." } else { "" };
        format!("{}{more}", cause[..cause.floor_char_boundary(LONGEST_CAUSE)].trim_end())
    }
}
