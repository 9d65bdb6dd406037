//! The outcome of a check, and how it is printed.

use std::fmt::Display;
use std::io::Write;
use std::process::ExitCode;

pub enum Outcome {
    Ok(String),
    Warning(Problem),
    Failed(Problem),
}

pub struct Problem {
    summary: String,
    cause: String,
    fix: String,
}

pub fn ok(summary: impl Display) -> Outcome {
    Outcome::Ok(summary.to_string())
}

/// The server works, but not as well as it could, or the check could not be made.
pub fn warning(summary: impl Display, cause: impl Display, fix: impl Display) -> Outcome {
    Outcome::Warning(Problem { summary: summary.to_string(), cause: cause.to_string(), fix: fix.to_string() })
}

/// The server would not start, or runs would not work.
pub fn failed(summary: impl Display, cause: impl Display, fix: impl Display) -> Outcome {
    Outcome::Failed(Problem { summary: summary.to_string(), cause: cause.to_string(), fix: fix.to_string() })
}

#[derive(Default)]
pub struct Report {
    has_failed: bool,
}

impl Report {
    /// Prints the outcome at once, because the next check may take a while.
    pub fn add(&mut self, check: &str, outcome: Outcome) {
        self.has_failed |= matches!(outcome, Outcome::Failed(_));
        let (word, summary, problem) = match &outcome {
            Outcome::Ok(summary) => ("ok", summary, None),
            Outcome::Warning(it) => ("warning", &it.summary, Some(it)),
            Outcome::Failed(it) => ("failed", &it.summary, Some(it)),
        };
        let mut text = format!("{word:<9}{check:<16}{summary}\n");
        for (label, words) in problem.into_iter().flat_map(|it| [("Cause:", &it.cause), ("Fix:", &it.fix)]) {
            let words = words.trim().replace('\n', &format!("\n{:16}", ""));
            text += &format!("{:9}{label:<7}{words}\n", "");
        }
        // Ignore a closed pipe. The exit code must still be right if the reader has gone.
        _ = std::io::stdout().write_all(without_credentials(text).as_bytes());
    }

    pub fn exit_code(&self) -> ExitCode {
        if self.has_failed { ExitCode::FAILURE } else { ExitCode::SUCCESS }
    }
}

/// Masks the cloud credentials in the environment, because a blob store's error may quote the request.
fn without_credentials(text: String) -> String {
    let is_secret = |name: &str| {
        ["AWS_", "AZURE_", "GOOGLE_"].iter().any(|cloud| name.starts_with(cloud))
            && ["KEY", "SECRET", "TOKEN"].iter().any(|word| name.contains(word))
    };
    let secrets = std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_secret));
    // Short values are not masked. They also match ordinary words, and masking those would reveal the value.
    let secrets = secrets.filter_map(|(_, value)| value.into_string().ok()).filter(|value| value.len() >= 12);
    secrets.fold(text, |text, secret| text.replace(&secret, "***"))
}
