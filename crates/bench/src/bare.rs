//! Runs git and the engine directly, as a person would. These are the baselines for Furrow's runs.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use crate::context::Bench;

pub async fn output(command: &mut Command) -> Result<String> {
    let output = command.output().await.with_context(|| format!("cannot run {command:?}"))?;
    ensure!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// A bare repository with the branch `main`.
pub struct Repository<'a> {
    bench: &'a Bench,
    pub path: PathBuf,
}

impl<'a> Repository<'a> {
    pub async fn create(bench: &'a Bench, path: PathBuf) -> Result<Self> {
        output(bench.command("git").args(["init", "--bare", "--initial-branch=main"]).arg(&path)).await?;
        Ok(Self { bench, path })
    }

    pub async fn commit(&self, files: impl IntoIterator<Item = (String, String)>) -> Result<()> {
        let mut script =
            "commit refs/heads/main\ncommitter Bench <bench@example.invalid> now\ndata 6\nChange\n".to_owned();
        if self.path.join("refs/heads/main").exists() {
            script += "from refs/heads/main^0\n";
        }
        for (name, text) in files {
            script += &format!("M 644 inline {name}\ndata {}\n{text}\n", text.len());
        }
        let mut import = self.bench.command("git");
        import.args(["fast-import", "--quiet", "--date-format=now"]).current_dir(&self.path).stdin(Stdio::piped());
        let mut import = import.spawn()?;
        import.stdin.take().expect("it was piped").write_all(script.as_bytes()).await?;
        ensure!(import.wait().await?.success(), "git could not commit");
        Ok(())
    }

    pub async fn shallow_clone(&self, target: &Path) -> Result<()> {
        let url = format!("file://{}", self.path.display());
        output(self.bench.command("git").args(["clone", "--depth", "1", &url]).arg(target)).await.map(drop)
    }
}

/// OpenTofu in one folder, with its state in a local file that outlasts the folder.
pub struct Engine<'a> {
    pub bench: &'a Bench,
    pub folder: PathBuf,
    pub state: PathBuf,
    pub env: Vec<(&'static str, String)>,
}

impl Engine<'_> {
    pub async fn run(&self, words: &[&str]) -> Result<String> {
        output(self.bench.command("tofu").args(words).current_dir(&self.folder).envs(self.env.clone())).await
    }

    pub async fn plan(&self) -> Result<()> {
        if self.state.exists() {
            fs::copy(&self.state, self.folder.join("terraform.tfstate"))?;
        }
        self.run(&["init"]).await?;
        ensure!(self.run(&["plan", "-out=tfplan"]).await?.contains(" to add"), "the bare plan has no changes");
        self.run(&["show", "-json", "tfplan"]).await.map(drop)
    }

    pub async fn apply(&self) -> Result<()> {
        self.run(&["apply", "tfplan"]).await?;
        Ok(fs::rename(self.folder.join("terraform.tfstate"), &self.state)?)
    }
}
