//! Follows a tutorial as its reader would.
//!
//! | The tutorial has | The reader |
//! |---|---|
//! | A block of `sh` | Runs it. A block of `text` after it has lines that it must print |
//! | `Press **X**` or `Open **X**` | Clicks that button or link |
//! | `Choose **X**` | Clicks that option, label or summary |
//! | ``Under **X**, enter `Y` `` | Fills in that field |
//! | Any other `**X**` | Waits for the page to show it |
//! | `Open the sign-in link` | Opens the link that the server has printed |
//! | A picture | Takes it anew, under `cargo manual` |

use std::collections::VecDeque;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use regex::Regex;
use tempfile::TempDir;

use super::{file, is_rewriting};
use crate::support::*;

const STEP: &str = r"(?sx)
    ```(?<language>\w+)\n(?<block>.*?)```
    | !\[[^\]]*\]\(\.\./(?<picture>[^)]+)\)
    | (?<link>(?i:open)\s+the\s+sign-in\s+link)
    | (?:\b(?<verb>(?i:press|open|choose))\s+)? \*\*(?<words>[^*]+)\*\* (?:,\s+enter\s+`(?<value>[^`]+)`)?";

pub struct Reader {
    pub browser: Browser,
    /// The programs that the tutorial has left running, newest first. The server is the last.
    running: Vec<Process>,
    /// The numbered sections that are still to do.
    sections: VecDeque<String>,
    /// What the tutorial says, and what stands for it in this test.
    replacements: Vec<(String, String)>,
    env: Vec<(String, String)>,
    folder: PathBuf,
    printed: String,
    pub home: TempDir,
}

impl Reader {
    pub async fn of(tutorial: &str) -> Self {
        let (text, home) = (fs::read_to_string(file(&format!("tutorials/{tutorial}.md"))).unwrap(), scratch());
        let numbered = text.split("\n## ").filter(|section| section.starts_with(|it: char| it.is_ascii_digit()));
        let folders = [Path::new(FURROW).parent().unwrap(), &engines().await.bin, Path::new("/usr/bin:/bin")];
        let path = folders.map(|it| it.display().to_string()).join(":");
        fs::write(home.path().join(".gitconfig"), "[user]\nname = you\nemail = you@example.invalid").unwrap();
        let browser = Browser::start().await;
        browser.set_width_and_theme(1200, "light").await;
        let folder = home.path().to_owned();
        let env = [
            ("PATH", path),
            ("HOME", folder.display().to_string()),
            ("FURROW_TOOLS_DIR", tools_dir().display().to_string()),
        ];
        Self {
            browser,
            running: Vec::new(),
            sections: numbered.map(str::to_owned).collect(),
            replacements: Vec::new(),
            env: env.map(|(name, value)| (name.to_owned(), value)).into(),
            folder,
            printed: String::new(),
            home,
        }
    }

    pub fn replace(&mut self, said: &str, meant: impl ToString) {
        self.replacements.push((said.to_owned(), meant.to_string()));
    }

    pub fn set_variable(&mut self, name: &str, value: impl ToString) {
        self.env.push((name.to_owned(), value.to_string()));
    }

    fn meant(&self, text: &str) -> String {
        self.replacements.iter().fold(text.to_owned(), |text, (said, meant)| text.replace(said, meant))
    }

    fn shell(&self, script: &str) -> Command {
        let mut shell = Command::new("bash");
        shell.args(["-e", "-c", script]).env_clear().envs(self.env.clone()).current_dir(&self.folder);
        shell
    }

    async fn start(&mut self, script: &str) {
        let mut process = Process::start(&mut self.shell(script), self.home.path());
        process.prints(if script.contains("furrow serve") { "Sign in " } else { "takes jobs from" }).await;
        self.printed = process.output();
        self.running.insert(0, process);
    }

    /// Runs a block. The test has no systemd and makes no users, so it starts a unit's command itself, as its own user.
    async fn run(&mut self, block: &str) {
        if block.starts_with("furrow serve") {
            return self.start(&format!("exec {block}")).await;
        }
        let is_for_the_system =
            |line: &&str| ["useradd ", "chown ", "systemctl ", "journalctl "].iter().any(|it| line.starts_with(it));
        let script = Vec::from_iter(block.lines().filter(|line| !is_for_the_system(line))).join("\n");
        let script = format!("{}\npwd > ~/.folder", script.replace("runuser -u furrow -- ", ""));
        self.printed = Ran::of(self.shell(&script), "").await.exits(0, "").text;
        self.folder = fs::read_to_string(self.home.path().join(".folder")).unwrap().trim().into();
        for name in block.lines().filter_map(|line| line.strip_prefix("systemctl enable --now ")) {
            let unit = fs::read_to_string(self.meant(&format!("/etc/systemd/system/{name}.service"))).unwrap();
            let field = |name: &str| unit.lines().find_map(|line| line.strip_prefix(name)).unwrap();
            self.start(&format!("set -a; . {}; exec {}", field("EnvironmentFile="), field("ExecStart="))).await;
        }
    }

    /// Saves a picture in which the test's own addresses and folders read as they do in the tutorial.
    pub async fn take_picture(&self, path: &str) {
        if is_rewriting() {
            tokio::time::sleep(std::time::Duration::from_millis(700)).await;
            let restore = "pairs => { const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
                while (texts.nextNode()) for (const [said, meant] of pairs)
                    texts.currentNode.data = texts.currentNode.data.replaceAll(meant, said); }";
            self.browser.evaluate(&format!("({restore})({})", json!(self.replacements))).await;
            fs::write(file(path), self.browser.picture().await).unwrap();
        }
    }

    /// Does what the next section says, and checks that it is the one with this title.
    pub async fn follow(&mut self, title: &str) {
        let section = self.sections.pop_front().unwrap();
        assert_has(section.lines().next().unwrap(), title);
        for step in Vec::from_iter(Regex::new(STEP).unwrap().captures_iter(&section)) {
            println!("{}", &step[0]);
            let part = |name: &str| step.name(name).map(|it| it.as_str());
            let words = self.meant(&Vec::from_iter(part("words").unwrap_or_default().split_whitespace()).join(" "));
            match (part("language"), part("picture"), part("verb").map(str::to_lowercase).as_deref(), part("value")) {
                (Some("sh"), ..) => self.run(&self.meant(&step["block"])).await,
                (Some(_), ..) => self.assert_printed(&self.meant(&step["block"])),
                (_, Some(picture), ..) => self.take_picture(picture).await,
                _ if part("link").is_some() => {
                    let output = self.running.last().unwrap().output();
                    self.browser.go(output.split_whitespace().find(|word| word.contains("/login/")).unwrap()).await;
                }
                (.., Some(value)) => self.browser.fill(&words, &self.meant(value)).await,
                (_, _, Some("choose"), _) => self.browser.choose(&words).await,
                (_, _, Some(_), _) => self.browser.click(&words).await,
                _ => self.browser.sees(&words).await,
            }
        }
    }

    /// `…` stands for what differs between machines.
    fn assert_printed(&self, lines: &str) {
        let tidy = |text: &str| Vec::from_iter(text.split_whitespace()).join(" ");
        lines.split(['\n', '…']).for_each(|part| assert_has(&tidy(&self.printed), &tidy(part)));
    }

    pub async fn follow_to_the_end(&mut self) {
        while !self.sections.is_empty() {
            self.follow("").await;
        }
    }
}
