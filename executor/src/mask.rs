//! Keeps secrets out of what leaves the executor.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::{Arc, PoisonError, RwLock};

use aho_corasick::AhoCorasick;
use base64::prelude::*;
use furrow_model::protocol::Job;
use furrow_model::variables::{SHORTEST_SECRET, Variable};
use serde_json::Value;

use crate::folder::JobFolder;

const HIDDEN: &str = "***";
/// The engine's own vocabulary, which readers of the events depend on.
const KEYWORDS: &[&str] = &["type", "action", "severity", "@level", "@module", "@timestamp"];

#[derive(Clone)]
pub(crate) struct Mask {
    known: Arc<RwLock<(Vec<String>, AhoCorasick)>>,
    /// Secrets that came during the job, for an executor that takes over its folder.
    learned: PathBuf,
}

impl Mask {
    pub fn of_job(job: &Job, folder: &JobFolder) -> Self {
        let learned = folder.file("secrets");
        let earlier = std::fs::read_to_string(&learned).unwrap_or_default();
        let given = job.variables.iter().flat_map(Variable::secrets).chain([job.state_token.clone()]);
        Self { learned, ..Self::new(given.chain(earlier.lines().map(str::to_owned))) }
    }

    pub fn new(secrets: impl IntoIterator<Item = String>) -> Self {
        let secrets: Vec<_> = secrets.into_iter().collect();
        let matcher = Self::matcher(&secrets);
        Self { known: Arc::new(RwLock::new((secrets, matcher))), learned: PathBuf::new() }
    }

    /// For the rest of this job, in this process.
    pub fn add(&self, secrets: impl IntoIterator<Item = String>) {
        let mut known = self.known.write().unwrap_or_else(PoisonError::into_inner);
        known.0.extend(secrets);
        known.1 = Self::matcher(&known.0);
    }

    /// Call it before the job can read the secret.
    pub fn learn(&self, secret: &str) -> io::Result<()> {
        self.add([secret.to_owned()]);
        writeln!(std::fs::File::options().create(true).append(true).open(&self.learned)?, "{secret}")
    }

    fn matcher(secrets: &[String]) -> AhoCorasick {
        let mut forms = BTreeSet::new();
        for secret in secrets.iter().filter(|secret| secret.trim().len() >= SHORTEST_SECRET) {
            // Output is read line by line, and engines indent the lines of a value.
            for text in secret.lines().chain([secret.as_str()]).map(str::trim) {
                let quoted = Value::from(text).to_string();
                let escaped = &quoted[1..quoted.len() - 1];
                let by_go = escaped.replace('<', "\\u003c").replace('>', "\\u003e").replace('&', "\\u0026");
                let by_hcl = furrow_model::hcl::escape_templates(escaped);
                if text.len() >= SHORTEST_SECRET {
                    forms.extend([text.to_owned(), escaped.to_owned(), by_go, by_hcl]);
                    let in_url = url::form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
                    let in_url = in_url.replace("%7E", "~").replace('*', "%2A");
                    forms.extend([in_url.replace('+', "%20"), in_url]);
                }
            }
            forms.insert(BASE64_STANDARD.encode(secret));
        }
        AhoCorasick::new(forms).expect("variables are far below the automaton's limits")
    }

    pub fn text<'a>(&self, text: &'a str) -> Cow<'a, str> {
        // Overlapping matches too, or the tail of one secret would show after the start of another.
        let known = self.known.read().unwrap_or_else(PoisonError::into_inner);
        let mut found: Vec<_> = known.1.find_overlapping_iter(text).map(|found| (found.start(), found.end())).collect();
        if found.is_empty() {
            return text.into();
        }
        found.sort_unstable();
        let (mut masked, mut done) = (String::new(), 0);
        for (start, end) in found {
            if start >= done {
                masked.extend([&text[done..start], HIDDEN]);
            }
            done = done.max(end);
        }
        (masked + &text[done..]).into()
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
                    // An output's value, whose keys and numbers are the user's too.
                    if name == "value" && matches!(self.text(&field.to_string()), Cow::Owned(_)) {
                        *field = HIDDEN.into();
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
    use proptest::prelude::*;

    use super::*;

    fn mask(secrets: &[&str], text: &str) -> String {
        Mask::new(secrets.iter().map(ToString::to_string)).text(text).into_owned()
    }

    #[test]
    fn a_secret_is_hidden_in_the_forms_that_engines_print() {
        assert_eq!(mask(&["a\"b<c${d"], r#"a"b<c${d a\"b\u003cc${d a\"b<c$${d"#), "*** *** ***");
        assert_eq!(mask(&["first line\r\n  second line\r\n"], "    second line!"), "    ***!");
        assert_eq!(mask(&["hunter2"], "basic aHVudGVyMg=="), "basic ***");
        assert_eq!(mask(&["p@ss w*rd~"], "db://me:p%40ss+w%2Ard~@host"), "db://me:***@host");
        assert_eq!(mask(&["abcde", "cdefg"], "-abcdefg-"), "-***-");
        assert_eq!(mask(&["no", ""], "no change"), "no change");
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_secret_survives(secrets in prop::collection::vec("[abé]{4,6}", 1..4), text in "[abé ]{0,60}") {
            let masked = Mask::new(secrets.clone()).text(&format!("{text}{}{text}", secrets[0])).into_owned();
            prop_assert!(secrets.iter().all(|secret| !masked.contains(secret)), "{masked}");
        }
    }
}
