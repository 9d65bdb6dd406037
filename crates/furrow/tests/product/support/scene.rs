//! A workspace whose second plan has one of every kind of change.

use super::{Browser, GitHost, PASSWORD, Repo, Run, Server, Workspace, json};

/// Text that would add an element, or a part of a live page, if it were treated as markup.
pub const HOSTILE: &str = "</hx-partial></template>\"'><img id=pwned src=x><script>pwned()</script>";

const SERVICE: &str = r#"
variable "network" {}
variable "replicas" {}
resource "terraform_data" "server" {
  count = var.replicas
  input = { network = var.network, size = "small" }
}
"#;

/// `{a|b}` is `a` at first, and `b` later.
const ROOT: &str = r##"
variable "password" {
  default   = "{hush-before|hush-after}"
  sensitive = true
}
variable "unmarked" { default = "" }
resource "terraform_data" "network" { input = { cidr = "10.0.0.0/16" } }
resource "terraform_data" "database" {
  triggers_replace = { engine = "postgres-{16|17}" }
  input            = { network = terraform_data.network.id, password = var.password, license = var.unmarked }
}
resource "terraform_data" "policy" {
  input = jsonencode({ Statement = [{ Sid = "Files", Action = ["s3:GetObject"{|, "s3:DeleteObject"}] }] })
}
resource "terraform_data" "script" { input = "#!/bin/sh\nset -e\nserve --port {80|8080}\n" }
resource "terraform_data" "{queue|jobs}" {}
module "web" {
  source   = "./service"
  network  = terraform_data.network.id
  replicas = {3|2}
}
output "engine" { value = terraform_data.database.triggers_replace.engine }
output "password" {
  value     = var.password
  sensitive = true
}
"##;

const LATER: &str = r#"
moved {
  from = terraform_data.queue
  to   = terraform_data.jobs
}
import {
  to = terraform_data.bucket
  id = "assets"
}
resource "terraform_data" "bucket" {}
resource "terraform_data" "cache" { input = { network = terraform_data.network.id, size = "large" } }
"#;

fn root(side: usize) -> String {
    let choose = |part: &str| match part.split_once('}') {
        Some((choice, rest)) if choice.contains('|') => format!("{}{rest}", choice.split('|').nth(side).unwrap()),
        _ => format!("{{{part}"),
    };
    let mut parts = ROOT.split('{');
    parts.next().map(str::to_owned).into_iter().chain(parts.map(choose)).collect()
}

impl Server {
    /// Starts a server, and a browser in which `admin` is signed in.
    pub async fn with_browser(env: &[(&str, &str)]) -> (Self, Browser) {
        let env = [env, &[("FURROW_ADMIN_PASSWORD", PASSWORD)]].concat();
        let (server, browser) = tokio::join!(Server::with(&env), Browser::start());
        browser.sign_in(&server, PASSWORD).await;
        (server, browser)
    }

    /// Applies the first version of the code, and plans the second with `more` appended. Each secret begins with
    /// `hush`.
    pub async fn scene(&self, name: &str, engine: &str, more: &str, message: &str) -> (Repo, Workspace, Run) {
        let repo = GitHost::start(self.path("git")).repo(name, &[("main.tf", &root(0)), ("service/main.tf", SERVICE)]);
        let workspace = self.workspace(name, &repo, json!({"engine": engine})).await;
        workspace.variable(json!({"key": "unmarked", "value": "hush-license", "sensitive": true})).await;
        workspace.apply().await;
        repo.commit(&[("main.tf", &format!("{}{LATER}{more}", root(1)))]);
        repo.git(&["commit", "--quiet", "--amend", "--message", message]);
        let run = workspace.run(json!({"message": message})).await.reaching("planned").await;
        (repo, workspace, run)
    }
}

impl Run {
    pub fn page(&self) -> String {
        format!("{}/app/{}/any/runs/{}", self.client.url, super::ORG, self.id)
    }
}
