//! A user's own machine: a folder with code, and a real engine that is set up for a server.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use super::{ORG, Process, Ran, Server, TOKEN, engines};

pub struct Laptop {
    pub root: PathBuf,
    /// Where commands run, below `root`.
    pub folder: &'static str,
    pub env: Vec<(String, String)>,
    program: PathBuf,
}

impl Server {
    pub async fn with_tls() -> Self {
        Self::with(&[("FURROW_TLS_SELF_SIGNED", "true")]).await
    }

    /// Returns a `terraform` block for `kind`, which is `cloud` or `backend "remote"`.
    pub fn block(&self, kind: &str, workspaces: &str) -> String {
        let host = self.host();
        format!(
            "terraform {{\n {kind} {{\n hostname = \"{host}\"\n organization = \"{ORG}\"\n workspaces {{\n {workspaces}\n }}\n }}\n}}\n"
        )
    }

    pub async fn laptop(&self, engine: &str, files: &[(&str, &str)]) -> Laptop {
        let home = tempfile::tempdir_in(self.path("")).unwrap().keep();
        let (text, tools) = (|path: PathBuf| path.display().to_string(), engines().await);
        let certificate = self.path("data/tls/cert.pem");
        let access = match certificate.exists() {
            true => format!("credentials \"{}\" {{\n token = \"{TOKEN}\"\n}}", self.host()),
            false => self.furrow(&["cli-config"], "").await.exits(0, "host").out,
        };
        let mirror =
            format!("provider_installation {{\n filesystem_mirror {{\n path = \"{}\"\n }}\n}}", text(tools.mirror));
        fs::write(home.join(".terraformrc"), format!("{mirror}\n{access}\n")).unwrap();
        let env =
            [("HOME", text(home.clone())), ("SSL_CERT_FILE", text(certificate)), ("PATH", "/usr/bin:/bin".into())];
        let env = env.into_iter().chain([("CHECKPOINT_DISABLE", "1".into())]);
        let laptop = Laptop {
            root: home.join("code"),
            folder: "",
            env: env.map(|(name, value)| (name.into(), value)).collect(),
            program: tools.bin.join(engine),
        };
        laptop.write(files);
        laptop
    }
}

impl Laptop {
    pub fn write(&self, files: &[(&str, &str)]) {
        super::git::write_files(&self.root, files);
    }

    pub fn use_token(&self, token: &str) {
        let file = self.root.with_file_name(".terraformrc");
        fs::write(&file, fs::read_to_string(&file).unwrap().replace(TOKEN, token)).unwrap();
    }

    /// Replaces the tests' provider mirror with another installation method.
    pub fn install_providers_by(&self, method: &str) {
        let file = self.root.with_file_name(".terraformrc");
        let rest = fs::read_to_string(&file).unwrap().split_once("\n }\n}").unwrap().1.to_owned();
        fs::write(file, format!("provider_installation {{\n {method}\n}}{rest}")).unwrap();
    }

    /// Arguments are separated by spaces.
    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(&self.program);
        let (verb, rest) = line.split_once(' ').unwrap_or((line, ""));
        let is_plain = ["init", "plan", "apply", "destroy", "show", "import", "output"].contains(&verb);
        command.arg(verb).args(is_plain.then_some("-no-color")).args(rest.split_whitespace());
        command.env_clear().envs(self.env.clone()).current_dir(self.root.join(self.folder));
        command
    }

    pub async fn run(&self, line: &str) -> Ran {
        self.answer(line, "").await
    }

    pub async fn answer(&self, line: &str, input: &str) -> Ran {
        Ran::of(self.command(line), input).await
    }

    /// Runs a command that must succeed.
    pub async fn ok(&self, line: &str) -> Ran {
        self.run(line).await.exits(0, "")
    }

    pub fn start(&self, line: &str) -> Process {
        Process::start(&mut self.command(line), self.root.parent().unwrap())
    }
}
