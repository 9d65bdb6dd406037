//! Reads an engine's output from its file while the engine is still writing it.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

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

pub(crate) struct Output {
    reader: BufReader<File>,
    line: Vec<u8>,
    /// What an apply has finished.
    pub counts: Counts,
    errors: Vec<Diagnostic>,
    is_changing: bool,
    /// Whether the engine has said that an apply is complete.
    pub is_complete: bool,
    pub used_mocks: bool,
    has_events: bool,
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
            line: Vec::new(),
            counts: Counts::default(),
            errors: Vec::new(),
            is_changing: false,
            is_complete: false,
            used_mocks: false,
            has_events: true,
            ids: HashMap::new(),
            id_changes: Vec::new(),
            tail: String::new(),
        })
    }

    /// For a script, whose JSON is only text.
    pub fn without_events(self) -> Self {
        Self { has_events: false, ..self }
    }

    /// The job's processes hold a lock on the file for as long as any of them lives.
    pub fn has_writers(&self) -> bool {
        self.reader.get_ref().try_lock().is_err()
    }

    /// Passes on whole lines. Returns whether more may be waiting.
    pub fn read_some(&mut self, transcript: &Transcript) -> bool {
        let mut taken = 0;
        while taken < BATCH {
            let room = (LONGEST_LINE - self.line.len()) as u64;
            taken += self.reader.by_ref().take(room).read_until(b'\n', &mut self.line).unwrap_or(0);
            if !self.line.ends_with(b"\n") && self.line.len() < LONGEST_LINE {
                return false;
            }
            self.pass_on(transcript);
        }
        true
    }

    pub fn read_to_end(&mut self, transcript: &Transcript) {
        while self.read_some(transcript) {}
        if !self.line.is_empty() {
            self.pass_on(transcript);
        }
    }

    fn pass_on(&mut self, transcript: &Transcript) {
        let bytes = std::mem::take(&mut self.line);
        let text = String::from_utf8_lossy(&bytes);
        let text = text.trim_end_matches(['\n', '\r']);
        let Some(Ok(event)) = self.has_events.then(|| serde_json::from_str::<Event>(text)) else {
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
