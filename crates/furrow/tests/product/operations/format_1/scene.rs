//! An installation with one of everything. It has few runs, since encrypted blobs do not compress.

use furrow_tools::PLATFORM;
use furrow_tools::testing::Publisher;
use rustix::process::Signal;

use super::Notes;
use crate::support::*;

pub const REGISTRY: &str = "upstream.invalid";
pub const AUDIENCE: &str = "cloud.invalid";
pub const DESCRIPTION: &str = "Größe und Maß";
/// A workspace variable that is sealed under the first data key, and a set's variable under the second.
pub const SECRETS: [&str; 2] = ["hush \"own\"\t\\N é\nline", "hush-from-the-set"];

const CLOCK: &str = r#"
variable "own" { sensitive = true }
variable "shared" { sensitive = true }
resource "terraform_data" "clock" { input = timestamp() }
output "time" { value = terraform_data.clock.output }
output "secrets" {
  value     = [var.own, var.shared]
  sensitive = true
}
"#;

const WORKFLOW: &str = r#"
on-failure: echo failed
steps:
  - {type: plan, env: {STAGE: plan}, before-init: "true", after: "true"}
  - {type: script, name: Scan, may-fail: true, run: 'echo "**Clean**" > "$FURROW_REPORT"'}
  - {type: approval, name: Sign-off, team: ann}
  - {type: apply, before: "true"}
"#;

const POLICY: &str = "package terraform\n\ndeny contains \"It needs a second look\"\n";

/// Returns a state that fills more than one chunk of a blob.
pub fn large_state() -> String {
    let machine = json!({"mode": "managed", "type": "lab_server", "name": "web", "provider": "provider[\"lab\"]",
        "instances": [{"attributes": {"id": "1", "name": "web1", "ip": "192.0.2.1"}}]});
    format!(
        "{{\"version\": 4, \"terraform_version\": \"1.5.0\", \"serial\": 2, \"lineage\": \"a\", \"resources\": [{machine}]{}}}\r\n",
        " ".repeat(65_536)
    )
}

fn archive(code: &str) -> Vec<u8> {
    let mut tar = tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), Default::default()));
    let mut header = tar::Header::new_gnu();
    header.set_size(code.len() as u64);
    header.set_mode(0o644);
    tar.append_data(&mut header, "main.tf", code.as_bytes()).unwrap();
    tar.into_inner().unwrap().finish().unwrap()
}

struct Scene<'a> {
    server: &'a Server,
    pool: Pool,
    host: StandIn,
    /// The id of the connection's token.
    connection: String,
}

pub async fn build(server: &Server) -> Notes {
    let host = StandIn::start(Dialect::Github, server.path("host")).await;
    let (pool, connection) = (server.pool("main").await, server.connect(host.settings.clone()).await);
    let mut executor = server.executor(&pool, "fixture", &[]).await;
    let scene = Scene { server, pool, host, connection };

    let clock = scene.uploaded("clock", CLOCK, json!({"convergence-check": true})).await;
    clock.variable(json!({"key": "own", "value": SECRETS[0], "sensitive": true})).await;
    server.furrow(&["master-key", "rotate", "--data-dir", "data"], "").await.exits(0, "a new master key");
    let (ann, team) = scene.people().await;
    let app = scene.reviewed_run(&ann, &team).await;
    scene.findings_and_drift(&clock).await;
    let (infra, repo) = scene.pull_requests(&ann).await;
    scene.registry(&repo).await;
    scene.states(&app).await;
    executor.stop(Signal::TERM).await;
    scene.unsent_reports(&infra, &repo).await;

    let session = server.sign_in("ann", PASSWORD).await.headers["set-cookie"].to_str().unwrap().to_owned();
    let team_token = server.post(&format!("/teams/{team}/authentication-token")).await.attribute("token");
    assert_ne!(server.sign_in("stranger", "a wrong password").await.status, 303);
    let repository = infra.repository().await.replace("/repositories", "");
    let world = scene.host.world();
    let hook = world.hooks.iter().find(|hook| hook.url.ends_with(&repository)).unwrap();
    Notes {
        public_url: server.url.clone(),
        password: PASSWORD.into(),
        session: session.split(';').next().unwrap().into(),
        user_token: ann.token.clone(),
        team_token,
        pool_token: scene.pool.token.clone(),
        hook_url: hook.url.clone(),
        hook_secret: hook.secret.clone(),
        bundle: Value::Null,
    }
}

impl Scene<'_> {
    async fn add(&self, kind: &str, attributes: Value, relationships: Value) -> String {
        let data = json!({"data": {"attributes": attributes, "relationships": relationships}});
        self.server.call("POST", &format!("/organizations/{ORG}/{kind}"), data).await.id()
    }

    async fn workspace(&self, name: &str, mut settings: Value) -> Workspace {
        (settings["name"], settings["agent-pool-id"]) = (name.into(), self.pool.id.as_str().into());
        Workspace { client: Client::clone(self.server), id: self.add("workspaces", settings, json!({})).await }
    }

    async fn uploaded(&self, name: &str, code: &str, settings: Value) -> Workspace {
        let workspace = self.workspace(name, settings).await;
        let path = workspace.path("/configuration-versions");
        let version = self.server.send("POST", &path, json!({"auto-queue-runs": false})).await;
        Reply::to(self.server.anonymous("PUT", &version.attribute("upload-url")).body(archive(code))).await.json();
        workspace
    }

    fn source(&self, name: &str) -> Value {
        json!({"oauth-token-id": self.connection, "identifier": format!("acme/{name}")})
    }

    async fn people(&self) -> (Person, String) {
        let (ann, team) = self.server.member("ann", &["read-audit-log"]).await;
        let project = self.add("projects", json!({"name": "edge", "description": "The edge"}), json!({})).await;
        self.server.grant(&team, "project", &project, json!({"access": "maintain"})).await.json();
        let teams = json!({"teams": links(&[&team])});
        self.add("organization-memberships", json!({"email": "bob@example.invalid"}), teams).await;
        self.server.post(&format!("/organizations/{ORG}/authentication-token")).await.json();
        self.add("varsets", json!({"name": "edge", "priority": true}), json!({"projects": links(&[&project])})).await;

        let template = "metadata:\n  labels: {team: edge}\nspec:\n  serviceAccountName: jobs\n";
        let pods = json!({"kubernetes-max-jobs": 2, "kubernetes-pod-template": template});
        self.server.send("PATCH", &format!("/agent-pools/{}", self.server.pool("cluster").await.id), pods).await.json();
        let known_host = json!({"known-hosts": "git.invalid ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAAWtr"});
        self.server.send("POST", &format!("/organizations/{ORG}/ssh-host-keys"), known_host).await.json();
        (ann, team)
    }

    /// Creates a workspace whose run has a workflow, policies, approvals, a comment and notifications.
    async fn reviewed_run(&self, ann: &Person, team: &str) -> Workspace {
        let (server, receiver) = (self.server, Site::start(self.server.path("receiver")).await);
        let workflow = self.add("workflows", json!({"name": "Careful", "source": WORKFLOW}), json!({})).await;
        let settings = json!({
            "description": DESCRIPTION, "workflow-id": workflow, "required-approvals": 1, "approval-team-id": team,
            "tag-names": ["prod"], "auto-apply": true,
        });
        let app = self.uploaded("app", ECHO, settings).await;
        server
            .grant(team, "workspace", &app.id, json!({"access": "custom", "runs": "apply", "state-versions": "read"}))
            .await
            .json();
        let key = self.add("ssh-keys", json!({"name": "deploy"}), json!({})).await;
        server.send("PATCH", &app.path("/relationships/ssh-key"), json!({"id": key})).await.json();
        app.variable(json!({"key": "text", "value": "\"reviewed\"", "hcl": true, "description": "In HCL"})).await;

        let policy = json!({"name": "second-look", "enforcement-level": "soft-mandatory", "source": POLICY});
        let policy = self.add("policies", policy, json!({})).await;
        let within = json!({"policies": links(&[&policy]), "workspaces": links(&[&app.id])});
        self.add("policy-sets", json!({"name": "written"}), within).await;
        let manifest = "policy \"advice\" {\n  query = \"data.terraform.deny\"\n}\n";
        self.host.repo("rules", &[("policies.hcl", manifest), ("a.rego", POLICY)]);
        let fetched = json!({"name": "fetched", "vcs-repo": self.source("rules")});
        self.add("policy-sets", fetched, json!({"workspaces": links(&[&app.id])})).await;

        receiver.write("hook", "thanks");
        let hook = json!({
            "name": "on-call", "enabled": true, "destination-type": "generic", "url": format!("{}/hook", receiver.url()),
            "token": "hush-signing", "triggers": ["run:needs_attention", "run:completed"],
        });
        let hook = server.create(&app.path("/notification-configurations"), hook).await;
        server.post(&format!("/notification-configurations/{hook}/actions/verify")).await.json();
        let schedule = json!({"description": "Yearly", "cron": "0 6 1 7 *", "time-zone": "Europe/Berlin", "operation": "plan-only"});
        server.create(&app.path("/schedules"), schedule).await;

        let run = app.run(json!({"message": "Reviewed"})).await.reaching("policy_override").await;
        let check = server.list(&format!("/runs/{}/policy-checks", run.id)).await[0]["id"].take();
        let path = format!("/policy-checks/{}/actions/override", check.as_str().unwrap());
        server.call("POST", &path, json!({"comment": "Looked twice"})).await.json();
        server.create(&format!("/runs/{}/comments", run.id), json!({"body": "Ready"})).await;
        // Approve once for the workflow's step and once for the workspace's rule, unless the first counts for both.
        ann.decide(&run, "approve").await.json();
        if run.status().await == "planned" {
            ann.decide(&run, "approve").await.json();
        }
        run.reaching("applied").await;
        let unsent = "SELECT count(*) FROM notices WHERE due_at IS NOT NULL";
        until("the notices", async || (server.sql(unsent).await.text == "0").then_some(())).await;
        app
    }

    async fn findings_and_drift(&self, clock: &Workspace) {
        let server = self.server;
        let is_in_use = "SELECT max(active_at) < now() FROM data_keys";
        until("the new data key", async || (server.sql(is_in_use).await.text == "t").then_some(())).await;
        clock.run(json!({})).await.failure("engine-failed").await;
        let set = self.add("varsets", json!({"name": "shared"}), json!({"workspaces": links(&[&clock.id])})).await;
        let shared = json!({"key": "TF_VAR_shared", "value": SECRETS[1], "category": "env", "sensitive": true});
        server.create(&format!("/varsets/{set}/relationships/vars"), shared).await;
        clock.apply().await;
        clock.update(json!({"assessments-enabled": true, "auto-destroy-activity-duration": "14d"})).await;
        until("a drift check", async || server.list(&clock.path("/assessment-results")).await.pop()).await;
    }

    /// Leaves a run that waits, since it differs from the plan that was approved before its merge.
    async fn pull_requests(&self, ann: &Person) -> (Workspace, Repo) {
        let (server, host) = (self.server, &self.host);
        let repo = host.repo("infra", &[("main.tf", ECHO)]);
        let settings =
            json!({"vcs-repo": self.source("infra"), "apply-after-merge": true, "trigger-patterns": ["envs/**"]});
        let infra = self.workspace("infra", settings).await;
        // The stand-in has one list of webhooks for all of its repositories, and delivers to the first.
        let hook_url = infra.repository_has("/webhook-url").await;
        host.world().hooks.retain(|hook| hook.url == hook_url);
        infra.apply().await;
        let rule = json!({"vcs-repo": self.source("infra"), "patterns": ["envs/*"], "name-pattern": "{folder}"});
        self.add("discovery-rules", rule, json!({})).await;
        let account = format!("/oauth-clients/{}/account-link", self.connection.replace("ot-", "oc-"));
        let proof = server.send("POST", &account, json!({"login": "ann"})).await.attribute("comment");
        ann.send("POST", &account, json!({"login": "unproved"})).await.json();

        let (number, head) = host.propose(&repo, "fork", &[("notes.tf", "")]);
        host.tell_of_pull(number).await;
        server.call("POST", &infra.fork_waiting(&head).await, json!({"commit-sha": head})).await.json();
        infra.run_of(&head).await.reaching("planned_and_finished").await;
        host.comment(number, "ann", &proof).await;
        host.says(number, "Your account is linked").await;

        // The rule finds a folder whose name a workspace has taken.
        let (number, head) =
            host.propose(&repo, "topic", &[("main.tf", &ECHO.replace("one", "two")), ("envs/clock/main.tf", ECHO)]);
        host.tell_of_pull(number).await;
        let approved = infra.run_of(&head).await.reaching("planned_and_finished").await;
        let set =
            server.get(&format!("/runs/{}", approved.id)).await["relationships"]["change-set"]["data"]["id"].take();
        let decision = json!({"decision": "approve-for-merge", "run-ids": [approved.id]});
        server.send("POST", &format!("/change-sets/{}/decisions", set.as_str().unwrap()), decision).await.json();
        infra.variable(json!({"key": "text", "value": "three"})).await;
        infra.variable(json!({"key": "TFC_WORKLOAD_IDENTITY_AUDIENCE", "value": AUDIENCE, "category": "env"})).await;
        host.merge(&repo, number);
        host.tell_of_push("merge", true).await;
        let merged = infra.nth_run_of(&head, 2).await.reaching("planned").await;
        until("the comparison", async || merged.attributes().await["differences-from-approved"].as_array().map(drop))
            .await;

        let deliveries = server.list(&format!("{}/deliveries", infra.repository().await)).await;
        let push = deliveries.iter().find(|it| it["attributes"]["event"] == "push").unwrap();
        server.post(&format!("/deliveries/{}/actions/replay", push["id"].as_str().unwrap())).await.json();
        (infra, repo)
    }

    async fn registry(&self, repo: &Repo) {
        let server = self.server;
        // Commit on a branch, so that no run starts. The first tag lacks the module.
        repo.git(&["tag", "v0.1.0"]);
        repo.git(&["tag", "v1.0.0", &repo.commit_on("release", &[("net/main.tf", ECHO), ("net/README.md", "# Net")])]);
        let mut source = self.source("infra");
        source["source-directory"] = "net".into();
        let id = self
            .add("registry-modules", json!({"name": "net", "provider": "null", "vcs-repo": source}), json!({}))
            .await;
        let synced = "SELECT count(*) FROM modules WHERE synced_at IS NOT NULL";
        until(&id, async || (server.sql(synced).await.text == "1").then_some(())).await;
        self.add("registry-modules", json!({"name": "uploaded", "provider": "null"}), json!({})).await;
        let version =
            server.send("POST", "/registry-modules/acme/uploaded/null/versions", json!({"version": "1.0.0"})).await;
        Reply::to(server.anonymous("PUT", version.data()["links"]["upload"].as_str().unwrap()).body(archive(CLOCK)))
            .await
            .json();

        let call = json!({"source": format!("{}/acme/net/null", server.host()), "version": "~> 1.0", "outputs": [{"name": "text"}]});
        let network = self.workspace("network", json!({"module": call, "engine": "terraform"})).await;
        let run = network.run(json!({"save-plan": true})).await.reaching("planned_and_saved").await;
        run.act("discard").await.json();

        let publisher = Publisher::generate();
        let key = json!({"data": {"attributes": {"namespace": ORG, "ascii-armor": publisher.public_key()}}});
        let key =
            Reply::to(server.request("POST", "/api/registry/private/v2/gpg-keys").json(&key)).await.attribute("key-id");
        let names = ["linux_amd64.zip", "SHA256SUMS", "SHA256SUMS.sig"]
            .map(|end| format!("terraform-provider-tool_1.0.0_{end}"));
        publisher.publish(&server.path("tool"), names.each_ref().map(String::as_str), "tool", b"a private provider");
        server.furrow(&["publish", "provider", ORG, "tool", "--key-id", &key], "").await.exits(0, "");
        let listing = format!("/api/registry/v1/mirror/{REGISTRY}/acme/random/1.0.0.json");
        let listing = Reply::to(server.request("GET", &listing)).await.json();
        assert_eq!(server.page(listing["archives"][PLATFORM]["url"].as_str().unwrap()).await.status, 200);
    }

    async fn states(&self, app: &Workspace) {
        let server = self.server;
        let local = async |name: &str| {
            let id = self.add("workspaces", json!({"name": name, "execution-mode": "local"}), json!({})).await;
            Workspace { client: Client::clone(server), id }
        };
        let imported = local("imported").await;
        imported.upload(&state("a", 1, "first"), false).await.json();
        imported.upload(&large_state(), false).await.json();
        assert_eq!(imported.upload(&state("other", 1, "refused"), false).await.status, 409);
        server.call("POST", &imported.path("/actions/lock"), json!({"reason": "Moving"})).await.json();
        server.call("POST", &imported.path("/relationships/remote-state-consumers"), links(&[&app.id])).await.json();
        let trigger = json!({"data": {"relationships": {"sourceable": link(&imported.id)}}});
        server.call("POST", &app.path("/run-triggers"), trigger).await.json();
        let types = json!({"machine-types": {"lab_server": {"name": "name", "public": ["ip"]}}});
        server.send("PATCH", &format!("/organizations/{ORG}/inventory-settings"), types).await.json();
        server.call("DELETE", &local("deleted").await.path(""), Value::Null).await.json();
    }

    /// The host is down when a run ends, so the run's status and comment stay in the task queue.
    async fn unsent_reports(&self, infra: &Workspace, repo: &Repo) {
        let (number, head) = self.host.propose(repo, "late", &[("late.tf", "")]);
        self.host.tell_of_pull(number).await;
        let run = infra.run_of(&head).await;
        self.host.world().outage = Some(503);
        run.act("cancel").await.json();
        infra.repository_has("/problems/statuses").await;
        infra.repository_has("/problems/comments").await;
    }
}
