//! Tells from the first output of a plan whether it has begun, or has stopped for something that `init` could repair.

use std::fs::File;
use std::os::unix::fs::FileExt;

use furrow_model::plan::events::{Diagnostic, Event};

/// A plan that has printed more than this has begun.
const MAX_BYTES: usize = 64 << 10;

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Start {
    /// The engine has printed nothing that shows either.
    Unknown,
    /// The engine is at work on resources, or has found a mistake in the code.
    Begun,
    MayNeedInit,
}

/// Errors about the backend, the lock file and providers have no place in the code. Those about modules have one, and
/// they name the command.
fn may_need_init(error: &Diagnostic) -> bool {
    error.range.is_none() || [&error.summary, &error.detail].iter().any(|text| text.contains(" init"))
}

impl Start {
    pub fn of_file(output: &File) -> Self {
        let mut bytes = vec![0; MAX_BYTES];
        let length = output.read_at(&mut bytes, 0).unwrap_or(0);
        if length == MAX_BYTES { Self::Begun } else { Self::of(&String::from_utf8_lossy(&bytes[..length])) }
    }

    fn of(output: &str) -> Self {
        let events = Vec::from_iter(output.lines().filter_map(|line| serde_json::from_str::<Event>(line).ok()));
        let diagnostics = events.iter().filter_map(|event| event.diagnostic.as_ref());
        let errors = Vec::from_iter(diagnostics.filter(|it| it.is_error()));
        let is_at_work = events.iter().any(|event| !matches!(event.kind.as_str(), "version" | "log" | "diagnostic"));
        match (is_at_work, errors.is_empty()) {
            (false, true) => Self::Unknown,
            (false, false) if errors.into_iter().any(may_need_init) => Self::MayNeedInit,
            _ => Self::Begun,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_an_error_before_any_work_can_call_for_init() {
        let event = |kind: &str| json!({"@message": "", "type": kind}).to_string();
        let error = |detail: &str, has_place: bool| {
            let range = has_place.then(|| json!({"filename": "a.tf", "start": {"line": 1}}));
            let diagnostic = json!({"severity": "error", "summary": "", "detail": detail, "range": range});
            json!({"@message": "", "type": "diagnostic", "diagnostic": diagnostic}).to_string()
        };
        for (lines, wanted) in [
            (vec![event("version"), "plain text".into()], Start::Unknown),
            (vec![event("version"), error("unavailable provider", false)], Start::MayNeedInit),
            (vec![error("No such variable", true), error("Run \"tofu init\"", true)], Start::MayNeedInit),
            (vec![error("No such variable", true)], Start::Begun),
            (vec![event("refresh_start"), error("The plugin crashed", false)], Start::Begun),
        ] {
            assert_eq!(Start::of(&lines.join("\n")), wanted, "{lines:?}");
        }
    }
}
