//! The image and the compose file in real containers. `cargo containers` runs these tests.
//!
//! They need Docker or Podman, at `DOCKER_HOST` or Docker's usual socket, and the base images.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use crate::support::*;

/// Adds a git server, and gives the executor an engine so that it downloads none. Jobs may not reach loopback, which
/// shows the guard at work without leaving their container.
const ADDITIONS: &str = r#"
services:
  git:
    image: furrow-containers-test
    pull_policy: never
    user: "0"
    entrypoint: [git, -c, "safe.directory=*", daemon, --export-all, --base-path=/srv]
    stop_grace_period: 0s
    volumes: ["{repositories}:/srv:ro"]
  secrets: { image: furrow-containers-test, build: !reset null }
  server: { image: furrow-containers-test, build: !reset null }
  executor:
    image: furrow-containers-test
    build: !reset null
    environment: { FURROW_OUTBOUND_DENY: loopback }
    volumes: ["{tofu}:/usr/local/bin/tofu:ro"]
"#;

const CODE: &str = r#"
resource "terraform_data" "it" {
  input = file("../data/name")
  provisioner "local-exec" {
    command = "cat /var/lib/furrow-secrets/executor/token; curl --silent http://127.0.0.1:9 || true"
  }
}
output "name" { value = terraform_data.it.output }
"#;

struct Compose {
    program: Command,
    home: TempDir,
    url: String,
}

impl Compose {
    /// Builds the image, and prepares a project of its own whose `.env` has these lines.
    async fn prepare(env: &str) -> Self {
        let (home, address) = (scratch(), free_address("127.0.0.1"));
        let tofu = fs::canonicalize(engines().await.bin.join("tofu")).unwrap();
        let repositories = home.path().join("repositories");
        Repo::create(&repositories.join("infra"), String::new(), &[("app/main.tf", CODE), ("data/name", "beside")]);
        let additions = ADDITIONS.replace("{repositories}", repositories.to_str().unwrap());
        fs::write(home.path().join("additions.yml"), additions.replace("{tofu}", tofu.to_str().unwrap())).unwrap();
        let url = format!("http://{address}");
        let compose = Self { program: deployment_tool("docker-compose", home.path()).await, home, url };
        compose.write_env(env);
        let mut build = Command::new(if furrow_executor::on_path("podman").is_some() { "podman" } else { "docker" });
        build
            .args(["build", "--tag", "furrow-containers-test", "."])
            .current_dir(compose.program.get_current_dir().unwrap());
        Ran::of(build, "").await.exits(0, "");
        compose
    }

    fn write_env(&self, lines: &str) {
        let own =
            format!("FURROW_PUBLISH={}\nFURROW_PUBLIC_URL={}\n", self.url.trim_start_matches("http://"), self.url);
        fs::write(self.home.path().join("env"), own + lines).unwrap();
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(self.program.get_program());
        command.env_clear().env("HOME", self.home.path()).current_dir(self.program.get_current_dir().unwrap());
        command.envs(std::env::var("DOCKER_HOST").map(|host| ("DOCKER_HOST", host)));
        command.args(["--project-name", "furrow-containers-test", "--file", "docker-compose.yml"]);
        command.arg("--file").arg(self.home.path().join("additions.yml"));
        command.arg("--env-file").arg(self.home.path().join("env")).args(line.split(' '));
        command
    }

    async fn run(&self, line: &str) -> Ran {
        Ran::of(self.command(line), "").await.exits(0, "")
    }

    /// Applies the repository in a new workspace, and checks that the job was sandboxed and guarded.
    async fn apply(&self, client: &Client, mut settings: Value) -> Workspace {
        settings["name"] = "app".into();
        settings["working-directory"] = "app".into();
        settings["vcs-repo"] = json!({"identifier": "git://git/infra"});
        let id = client.create(&format!("/organizations/{ORG}/workspaces"), settings).await;
        let workspace = Workspace { client: client.clone(), id };
        let log = workspace.apply().await.log("apply").await;
        assert_has(&log, "executor/token: Permission denied");
        assert_has(&log, "--outbound-allow");
        workspace
    }
}

impl Drop for Compose {
    fn drop(&mut self) {
        if std::thread::panicking() {
            _ = self.command("logs").status();
        }
        _ = self.command("down --volumes --timeout 5").output();
    }
}

#[tokio::test]
#[ignore = "needs a container engine: run `cargo containers`"]
async fn compose_alone_gives_an_installation_that_applies_and_keeps_its_state() {
    let compose = Compose::prepare("").await;
    // Podman 4.3 does not give a new volume its owner if the first container to mount it is attached to.
    compose.run("up --detach").await;
    let mut up = Process::start(&mut compose.command("logs --follow"), compose.home.path());
    let link = format!("{}/login/{}", compose.url, up.prints("/login/").await);
    up.prints("takes jobs from").await;
    let browser = Browser::start().await;
    browser.go(&link).await;
    browser.click("Account").await;
    browser.fill("Description", "test").await;
    browser.click("Create token").await;
    let token = browser.evaluate("document.querySelector('#secret').textContent").await;
    let client = Client::new(&compose.url, text_of(&token).trim());
    client.create("/organizations", json!({"name": ORG})).await;
    let workspace = compose.apply(&client, json!({})).await;
    assert_eq!(compose.run("exec -T executor ls -A /var/lib/furrow-secrets/server").await.out, "");

    compose.run("down").await;
    drop(up);
    compose.run("up --detach --wait").await;
    assert_eq!(workspace.outputs().await["name"], "beside");
    workspace.run(json!({})).await.reaching("planned_and_finished").await;

    // The manual's steps restore a backup into new volumes.
    let key = compose.run("exec -T server cat /var/lib/furrow/master.key").await.out;
    let backup = compose.home.path().join("backup.tar.zst");
    let mut write = compose.command("exec -T server furrow backup -");
    assert!(write.stdout(fs::File::create(&backup).unwrap()).status().unwrap().success());
    compose.run("down --volumes").await;
    compose.write_env(&format!("FURROW_MASTER_KEY={key}\n"));
    let mut restore = compose.command("run --rm -T server restore -");
    assert!(restore.stdin(fs::File::open(&backup).unwrap()).status().unwrap().success());
    compose.run("up --detach --wait").await;
    assert_eq!(workspace.outputs().await["name"], "beside");

    // And they replace the token for shared executors.
    let (token, read) = (
        "/var/lib/furrow-secrets/server/shared-executor-token",
        "exec -T executor cat /var/lib/furrow-secrets/executor/token",
    );
    let former = compose.run(read).await.out;
    compose.run(&format!("run --rm -T --entrypoint rm secrets {token}")).await;
    compose.run("up --detach --wait --force-recreate").await;
    assert_ne!(compose.run(read).await.out, former);
    workspace.run(json!({})).await.reaching("planned_and_finished").await;
}

#[tokio::test]
#[ignore = "needs a container engine: run `cargo containers`"]
async fn secrets_and_a_pool_token_from_the_env_file_are_used() {
    let key = "ab".repeat(32);
    let env = format!(
        "POSTGRES_PASSWORD=c0ffee\nFURROW_MASTER_KEY={key}\nFURROW_ADMIN_PASSWORD={PASSWORD}\nFURROW_ADMIN_TOKEN={TOKEN}\n"
    );
    let compose = Compose::prepare(&env).await;
    compose.run("up --detach --wait server").await;
    compose.run("exec -T -e PGPASSWORD=c0ffee postgres psql -h postgres -U furrow -l").await;
    assert_lacks(&compose.run("exec -T server ls /var/lib/furrow").await.out, "master.key");
    let client = Client::new(&compose.url, TOKEN);
    client.create("/organizations", json!({"name": ORG})).await;
    let pool = client.create(&format!("/organizations/{ORG}/agent-pools"), json!({"name": "main"})).await;
    let token = client.send("POST", &format!("/agent-pools/{pool}/authentication-tokens"), json!({})).await;
    compose.write_env(&format!("{env}FURROW_EXECUTOR_TOKEN={}\n", token.attribute("token")));
    compose.run("up --detach --wait").await;
    compose.apply(&client, json!({"execution-mode": "agent", "agent-pool-id": pool})).await;
}
