//! The lines that an engine prints when it is given `-json`.

use std::fmt::Write;

use serde::Deserialize;

use super::Counts;
use crate::run::test_results::{TestResult, TestStatus};

#[derive(Debug, Deserialize)]
pub struct Event {
    #[serde(rename = "type", default)]
    pub kind: String,
    #[serde(rename = "@message")]
    pub message: String,
    pub diagnostic: Option<Diagnostic>,
    pub hook: Option<Hook>,
    pub test_run: Option<TestResult>,
    changes: Option<Totals>,
}

#[derive(Debug, Deserialize)]
struct Totals {
    operation: String,
    #[serde(default)]
    import: u32,
}

/// The progress on one resource.
#[derive(Debug, Deserialize)]
pub struct Hook {
    pub resource: Resource,
    #[serde(default)]
    pub action: String,
    /// The attribute that `id_value` comes from. It is the name if there is no id to show.
    pub id_key: Option<String>,
    pub id_value: Option<String>,
    pub elapsed_seconds: Option<f64>,
}

#[derive(Debug, Deserialize)]
pub struct Resource {
    pub addr: String,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Diagnostic {
    pub severity: String,
    pub summary: String,
    #[serde(default)]
    pub detail: String,
    pub address: Option<String>,
    pub range: Option<Range>,
    pub snippet: Option<Snippet>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Range {
    pub filename: String,
    pub start: Position,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Position {
    pub line: usize,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Snippet {
    pub context: Option<String>,
    pub code: String,
    pub start_line: usize,
    #[serde(default)]
    highlight_start_offset: usize,
    #[serde(default)]
    highlight_end_offset: usize,
    #[serde(default)]
    pub values: Option<Vec<Traversal>>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Traversal {
    pub traversal: String,
    pub statement: String,
}

impl Snippet {
    /// Splits the code into the parts before, in and after the highlighted range.
    pub fn parts(&self) -> [&str; 3] {
        // Masking may have shifted the text, so the offsets may be out of range or inside a character.
        let start = self.code.floor_char_boundary(self.highlight_start_offset);
        let end = self.code.floor_char_boundary(self.highlight_end_offset).max(start);
        [&self.code[..start], &self.code[start..end], &self.code[end..]]
    }
}

impl Diagnostic {
    pub fn is_error(&self) -> bool {
        self.severity == "error"
    }

    /// The text that follows the summary: the location, the code and the explanation.
    pub fn body(&self) -> String {
        let mut text = String::new();
        if let Some(address) = &self.address {
            _ = writeln!(text, "  with {address},");
        }
        if let Some(range) = &self.range {
            let context = self.snippet.as_ref().and_then(|snippet| snippet.context.as_ref());
            let context = context.map(|block| format!(", in {block}")).unwrap_or_default();
            _ = writeln!(text, "  on {} line {}{context}:", range.filename, range.start.line);
        }
        if let Some(snippet) = &self.snippet {
            for (number, line) in (snippet.start_line..=usize::MAX).zip(snippet.code.lines()) {
                _ = writeln!(text, "{number:4}: {line}");
            }
            for value in snippet.values.iter().flatten() {
                _ = writeln!(text, "      {} {}", value.traversal, value.statement);
            }
        }
        let gap = if text.is_empty() { "" } else { "\n" };
        format!("{text}{gap}{}", self.detail).trim_end().to_owned()
    }
}

/// Shortens an engine's message to about `max_bytes` by leaving out its middle. Most of the room goes to its end,
/// because the output of a failed command ends with the cause.
pub fn without_middle(text: &str, max_bytes: usize) -> std::borrow::Cow<'_, str> {
    if text.len() <= max_bytes {
        return text.into();
    }
    let start = &text[..text.floor_char_boundary(max_bytes / 4)];
    let end = &text[text.ceil_char_boundary(text.len() - max_bytes * 3 / 4)..];
    format!("{start}\n[… the log has the rest …]\n{end}").into()
}

impl Event {
    /// The event as a terminal would show it. Returns `None` for an event that the rendered plan shows better.
    pub fn to_terminal_text(&self) -> Option<String> {
        match (self.kind.as_str(), &self.diagnostic) {
            (_, Some(diagnostic)) => {
                let (colour, label) = if diagnostic.is_error() { (31, "Error") } else { (33, "Warning") };
                Some(format!("\n\x1b[1;{colour}m{label}: {}\x1b[0m\n\n{}\n", diagnostic.summary, diagnostic.body()))
            }
            ("version" | "planned_change" | "resource_drift" | "outputs", _) => None,
            ("test_run", _) if self.test_run.as_ref().is_some_and(|it| it.status == TestStatus::Pending) => None,
            ("change_summary", _) if self.message.starts_with("Plan:") => None,
            ("change_summary", _) => Some(format!("\n\x1b[1;32m{}\x1b[0m", self.message)),
            _ => Some(self.message.clone()),
        }
    }

    /// Adds a finished change to `counts`. Changes are counted one by one because the engine prints no totals when an
    /// apply fails.
    pub fn count_into(&self, counts: &mut Counts) {
        if let Some(totals) = self.changes.as_ref().filter(|totals| totals.operation != "plan") {
            counts.import = totals.import;
        }
        match self.hook.as_ref().filter(|_| self.kind == "apply_complete").map(|hook| hook.action.as_str()) {
            Some("create") => counts.add += 1,
            Some("update") => counts.change += 1,
            Some("delete") => counts.destroy += 1,
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_message_keeps_its_start_and_its_end() {
        let text = format!("Error running command: {} permission denied", "é".repeat(9000));
        let short = without_middle(&text, 401);
        assert!(
            short.starts_with("Error running command") && short.ends_with("permission denied") && short.len() < 450
        );
        assert_eq!(without_middle("short", 5), "short");
    }

    #[test]
    fn a_diagnostic_shows_its_place_and_code() {
        let line = r#"{"@message": "Error: Bad", "type": "diagnostic", "diagnostic": {
            "severity": "error", "summary": "Bad", "detail": "Fix it.",
            "range": {"filename": "main.tf", "start": {"line": 3}},
            "snippet": {"context": "output \"o\"", "code": "  value = x", "start_line": 3, "values": null}}}"#;
        let event: Event = serde_json::from_str(line).unwrap();
        let body = event.diagnostic.unwrap().body();
        assert_eq!(body, "  on main.tf line 3, in output \"o\":\n   3:   value = x\n\nFix it.");
    }

    #[test]
    fn line_numbers_do_not_overflow() {
        let snippet = serde_json::json!({"code": "a", "start_line": usize::MAX});
        let json = serde_json::json!({"severity": "error", "summary": "Bad", "snippet": snippet});
        assert_eq!(Diagnostic::deserialize(json).unwrap().body(), format!("{}: a", usize::MAX));
    }
}
