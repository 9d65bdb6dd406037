//! How a check ends, and how that is printed.

use std::fmt::Display;
use std::io::Write;
use std::process::ExitCode;

pub enum Verdict {
    Ok(String),
    Warning(Trouble),
    Failed(Trouble),
}

pub struct Trouble {
    summary: String,
    cause: String,
    fix: String,
}

pub fn ok(summary: impl Display) -> Verdict {
    Verdict::Ok(summary.to_string())
}

/// The server works, but not as well as it could, or the check could not be made.
pub fn warning(summary: impl Display, cause: impl Display, fix: impl Display) -> Verdict {
    Verdict::Warning(Trouble { summary: summary.to_string(), cause: cause.to_string(), fix: fix.to_string() })
}

/// The server would not start, or runs would not work.
pub fn failed(summary: impl Display, cause: impl Display, fix: impl Display) -> Verdict {
    Verdict::Failed(Trouble { summary: summary.to_string(), cause: cause.to_string(), fix: fix.to_string() })
}

#[derive(Default)]
pub struct Report {
    has_failed: bool,
}

impl Report {
    /// Prints it at once, since the next check may take a while.
    pub fn add(&mut self, check: &str, verdict: Verdict) {
        self.has_failed |= matches!(verdict, Verdict::Failed(_));
        let (word, summary, trouble) = match &verdict {
            Verdict::Ok(summary) => ("ok", summary, None),
            Verdict::Warning(it) => ("warning", &it.summary, Some(it)),
            Verdict::Failed(it) => ("failed", &it.summary, Some(it)),
        };
        let mut text = format!("{word:<9}{check:<16}{summary}\n");
        for (label, words) in trouble.into_iter().flat_map(|it| [("Cause:", &it.cause), ("Fix:", &it.fix)]) {
            let words = words.trim().replace('\n', &format!("\n{:16}", ""));
            text += &format!("{:9}{label:<7}{words}\n", "");
        }
        // The exit code still counts when the reader has gone.
        _ = std::io::stdout().write_all(without_credentials(text).as_bytes());
    }

    pub fn exit_code(&self) -> ExitCode {
        if self.has_failed { ExitCode::FAILURE } else { ExitCode::SUCCESS }
    }
}

/// A blob store's refusal may quote the request, with the credentials from the environment.
fn without_credentials(text: String) -> String {
    let is_secret = |name: &str| {
        ["AWS_", "AZURE_", "GOOGLE_"].iter().any(|cloud| name.starts_with(cloud))
            && ["KEY", "SECRET", "TOKEN"].iter().any(|word| name.contains(word))
    };
    let secrets = std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_secret));
    // A short one would be given away by the words that it blanks out.
    let secrets = secrets.filter_map(|(_, value)| value.into_string().ok()).filter(|value| value.len() >= 12);
    secrets.fold(text, |text, secret| text.replace(&secret, "***"))
}
