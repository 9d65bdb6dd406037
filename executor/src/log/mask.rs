//! Masks secrets in everything that leaves the executor.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::{Arc, PoisonError, RwLock};

use furrow_model::protocol::{Job, Outcome};
use furrow_model::variables::Variable;
use furrow_model::variables::secrets::{MASKED, Secrets};
use serde_json::Value;

use crate::base::private_dir::PrivateDir;

/// The event fields whose values are the engine's own keywords. They are not masked, because readers depend on them.
const KEYWORDS: &[&str] = &["type", "action", "severity", "@level", "@module", "@timestamp"];

struct KnownSecrets {
    texts: BTreeSet<String>,
    matcher: Secrets,
}

impl KnownSecrets {
    fn new(texts: BTreeSet<String>) -> Self {
        // Match each line of a secret too, because output is read line by line and engines indent a value's lines.
        let matcher = Secrets::new(texts.iter().flat_map(|text| text.lines().chain([text.as_str()])));
        Self { texts, matcher }
    }
}

#[derive(Clone)]
pub(crate) struct Mask {
    known: Arc<RwLock<KnownSecrets>>,
    /// Holds the secrets that were added during the job, each as a line of JSON. An executor that takes over the job's
    /// folder after a crash reads them, and so masks the rest of the log just as this one would have.
    file: PathBuf,
}

impl Mask {
    pub fn for_job(job: &Job, private_dir: &PrivateDir) -> Self {
        let given = job.variables.iter().flat_map(Variable::secrets);
        Self::open(given.chain(job.other_secrets.clone()).chain([job.state_token.clone()]), private_dir.file("secrets"))
    }

    pub fn open(secrets: impl IntoIterator<Item = String>, file: PathBuf) -> Self {
        let lines = std::fs::read_to_string(&file).unwrap_or_default();
        let added = lines.lines().map(|line| serde_json::from_str(line).unwrap_or_else(|_| line.to_owned()));
        Self { known: Arc::new(RwLock::new(KnownSecrets::new(added.chain(secrets).collect()))), file }
    }

    /// Adds secrets to the mask. Call it before any output that may contain them is logged.
    pub fn add(&self, secrets: impl IntoIterator<Item = String>) -> io::Result<()> {
        let mut known = self.known.write().unwrap_or_else(PoisonError::into_inner);
        let new = secrets.into_iter().filter(|secret| known.texts.insert(secret.clone()));
        let lines: String = new.map(|secret| format!("{}\n", Value::from(secret))).collect();
        if lines.is_empty() {
            return Ok(());
        }
        *known = KnownSecrets::new(std::mem::take(&mut known.texts));
        std::fs::File::options().create(true).append(true).open(&self.file)?.write_all(lines.as_bytes())
    }

    pub fn text<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.known.read().unwrap_or_else(PoisonError::into_inner).matcher.mask(text)
    }

    pub fn outcome(&self, outcome: Outcome) -> Outcome {
        outcome.map_problem(|problem| problem.map_text(|text| self.text(text).into_owned()))
    }

    pub fn json(&self, value: &mut Value) {
        match value {
            Value::String(text) => {
                if let Cow::Owned(masked) = self.text(text) {
                    *text = masked;
                }
            }
            Value::Array(items) => items.iter_mut().for_each(|item| self.json(item)),
            Value::Object(fields) => {
                let is_keyword = |name: &str, field: &Value| {
                    let is_word = |text: &str| text.len() < 40 && !text.contains(char::is_whitespace);
                    KEYWORDS.contains(&name) && field.as_str().is_some_and(is_word)
                };
                for (name, field) in fields {
                    // Mask an output's value as a whole, because a secret can also be in its keys or numbers.
                    if name == "value" && matches!(self.text(&field.to_string()), Cow::Owned(_)) {
                        *field = MASKED.into();
                    } else if !is_keyword(name, field) {
                        self.json(field);
                    }
                }
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mask_reopened_after_a_crash_still_hides_added_secrets() {
        let folder = tempfile::tempdir().unwrap();
        let open = || Mask::open(["given".to_owned()], folder.path().join("secrets"));
        let first = open();
        first.add(["first line\r\n  second line".to_owned()]).unwrap();
        for mask in [first, open()] {
            assert_eq!(mask.text("given,     second line!"), "***,     ***!");
            assert_eq!(mask.text(r"first line\r\n  second line"), "***");
        }
    }
}
