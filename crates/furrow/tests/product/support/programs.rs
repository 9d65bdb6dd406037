//! Programs that a test runs to their end.

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use super::{Installation, TOKEN, toolbox};

pub const FURROW: &str = env!("CARGO_BIN_EXE_furrow");

#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub out: String,
    /// Both streams, with an engine's line breaks and boxes taken out.
    pub text: String,
}

impl Ran {
    pub async fn of(command: Command, input: &str) -> Self {
        let (mut command, input) = (command, input.to_owned());
        let run = move || {
            let mut child =
                command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
            _ = child.stdin.take().unwrap().write_all(input.as_bytes());
            child.wait_with_output().unwrap()
        };
        let output = tokio::task::spawn_blocking(run).await.unwrap();
        let [out, errors] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        let text =
            format!("{out} {errors}").split_whitespace().filter(|word| *word != "│").collect::<Vec<_>>().join(" ");
        Self { code: output.status.code().unwrap_or(-1), out, text }
    }

    #[track_caller]
    pub fn exits(self, code: i32, words: &str) -> Self {
        assert!(
            self.code == code && self.text.contains(words),
            "wanted {code} and {words:?}, got {}:\n{}",
            self.code,
            self.text
        );
        self
    }
}

impl Installation {
    /// Runs one of Furrow's own client commands, as `admin`.
    pub async fn furrow(&self, words: &[&str], input: &str) -> Ran {
        self.furrow_with(&[("FURROW_ADDRESS", &self.url), ("FURROW_TOKEN", TOKEN)], words, input).await
    }

    /// Runs `furrow` in the server's folder. It knows of the server only what `env` and `words` say.
    pub async fn furrow_with(&self, env: &[(&str, &str)], words: &[&str], input: &str) -> Ran {
        let mut command = Command::new(FURROW);
        command.env_remove("FURROW_ADDRESS").env_remove("FURROW_TOKEN").envs(env.iter().copied());
        command.args(words).current_dir(self.path(""));
        Ran::of(command, input).await
    }
}

/// Runs each statement in a transaction of its own, and returns the rows.
pub async fn psql(database: &str, statements: &[&str]) -> Ran {
    let mut psql =
        Command::new(toolbox().install(&furrow_tools::PackageSet::postgres()).await.unwrap().join("bin/psql"));
    psql.args(["--no-psqlrc", "--no-align", "--tuples-only", "--set=ON_ERROR_STOP=1", database]);
    psql.args(statements.iter().flat_map(|statement| ["-c", statement]));
    Ran::of(psql, "").await
}

/// Prepares `go` or `gofmt` to run in a folder that is relative to the repository's root.
pub async fn go(program: &str, folder: &str) -> Command {
    let mut command = Command::new(furrow_tools::testing::go(&toolbox()).await.unwrap().join(program));
    command.current_dir(PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../..").join(folder));
    command.env_remove("GOROOT").env("GOTOOLCHAIN", "local").env("CGO_ENABLED", "0");
    command
}
