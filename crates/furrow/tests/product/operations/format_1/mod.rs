//! A backup that the first format's Furrow has made, which every later one must restore and read.
//!
//! `FURROW_WRITE_FIXTURE=1` makes it, unless it exists.

mod answers;
mod coverage;
mod making;
mod restored;
mod scene;

use std::fs;
use std::path::{Path, PathBuf};

use aws_lc_rs::hmac;
use jsonwebtoken::jwk::JwkSet;
use jsonwebtoken::{Algorithm, DecodingKey, Validation};
use serde::{Deserialize, Serialize};

use self::restored::Restored;
use crate::support::*;

const BACKUP: &str = "backup.tar.zst";
const MASTER_KEY: &str = "master.key";
const NOTES: &str = "notes.json";
const ANSWERS: &str = "answers.jsonl";

/// What the installation's users knew, and the API never shows again.
#[derive(Serialize, Deserialize)]
struct Notes {
    public_url: String,
    password: String,
    session: String,
    user_token: String,
    team_token: String,
    pool_token: String,
    hook_url: String,
    hook_secret: String,
    /// The digest of the saved plan of the run that waits.
    bundle: Value,
}

fn fixture() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/format-1")
}

#[tokio::test]
async fn a_backup_in_format_1_is_restored_with_nothing_lost_or_changed() {
    if std::env::var_os("FURROW_WRITE_FIXTURE").is_some() {
        making::make(&fixture()).await;
    }
    let notes: Notes = serde_json::from_slice(&fs::read(fixture().join(NOTES)).unwrap()).unwrap();
    let server = Restored::from(&fixture(), &notes.public_url).await;
    coverage::assert_is_complete(&server).await;
    answers::assert_are_kept(&server, &fs::read_to_string(fixture().join(ANSWERS)).unwrap()).await;
    assert!(server.find("imported").await.state().await == scene::large_state());

    runs_may_fetch_what_they_could(&server).await;
    credentials_work(&server, &notes).await;
    the_ssh_key_logs_in(&server).await;
    queued_work_is_taken(&server).await;
    the_waiting_run_applies(&server, &notes).await;
    a_new_run_gets_the_secrets(&server, &notes).await;
}

async fn runs_may_fetch_what_they_could(server: &Server) {
    let connection = server.list("/organizations/acme/oauth-clients").await.remove(0)["attributes"].take();
    assert_eq!(
        [&connection["allowed-repositories"], &connection["fetchable-repositories"]],
        [&json!([]), &json!(["**"])]
    );
}

async fn credentials_work(server: &Server, notes: &Notes) {
    let browsers =
        [server.signed_in(&server.sign_in("ann", &notes.password).await), server.with_header("cookie", &notes.session)];
    for browser in browsers {
        assert_has(&browser.page("/app/acme/workspaces/app").await.text, scene::DESCRIPTION);
    }
    for token in [&notes.user_token, &notes.team_token] {
        let client = Client::new(&server.url, token);
        assert_eq!(client.find("app").await.outputs().await["text"], "reviewed");
        client.call("GET", "/organizations/acme/workspaces/clock", Value::Null).await.refused(404, "");
    }

    let body = r#"{"ref": "refs/heads/main"}"#;
    let signature = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, notes.hook_secret.as_bytes()), body.as_bytes());
    let push = server.anonymous("POST", notes.hook_url.strip_prefix(&notes.public_url).unwrap()).body(body);
    let push = push.header("X-GitHub-Event", "push").header("X-GitHub-Delivery", "restored");
    assert_eq!(
        Reply::to(push.header("X-Hub-Signature-256", format!("sha256={}", hex::encode(signature)))).await.status,
        202
    );
}

async fn the_ssh_key_logs_in(server: &Server) {
    let key = server.list("/organizations/acme/ssh-keys").await.remove(0);
    server.repo("code", &[("main.tf", "")]);
    let sshd = Sshd::start(server.path("sshd"), &server.path("git")).await;
    let settings = json!({"service-provider": "git", "http-url": format!("{}/srv", sshd.url), "ssh-key-id": key["id"], "allowed-repositories": ["code"]});
    server.try_connect(settings.clone()).await.refused(422, "Permission denied");
    sshd.authorize(key["attributes"]["public-key"].as_str().unwrap());
    server.connect(settings).await;
}

/// Each task fails at the outbound guard, and is postponed. A task that could not be read would stay due.
async fn queued_work_is_taken(server: &Restored) {
    server.find("infra").await.refresh().await;
    let due = "SELECT count(*) FROM tasks WHERE due_at <= now()";
    until("the tasks", async || (server.query(due).await == "0").then_some(())).await;
}

async fn the_waiting_run_applies(server: &Restored, notes: &Notes) {
    let (run, job) = server.claim_waiting_run(&notes.pool_token).await;
    assert_eq!(answers::download(&job, "/api/executor/v1/job/bundle").await, notes.bundle);
    let report = async |method, path: &str, body: Value| {
        Reply::to(job.request(method, &format!("/api/executor/v1/job/{path}")).json(&body)).await.json()
    };

    // The audience is one of the run's variables, and the key that signs is the stored one.
    let token = report("POST", "identity-token", json!({"audience": scene::AUDIENCE})).await["token"].take();
    let keys: JwkSet = serde_json::from_value(server.page("/.well-known/jwks").await.json()).unwrap();
    let (token, mut rules) = (token.as_str().unwrap(), Validation::new(Algorithm::RS256));
    let key = keys.find(&jsonwebtoken::decode_header(token).unwrap().kid.unwrap()).unwrap();
    rules.set_audience(&[scene::AUDIENCE]);
    let claims = jsonwebtoken::decode::<Value>(token, &DecodingKey::from_jwk(key).unwrap(), &rules).unwrap().claims;
    // Clouds' trust policies name the ids that the tokens have always had.
    let recorded = fs::read_to_string(fixture().join(ANSWERS)).unwrap();
    for claim in ["terraform_workspace_id", "terraform_project_id"] {
        assert_has(&recorded, &claims[claim].to_string());
    }

    // The server compares this report with the changes that were planned.
    let id_changes = json!([{"address": "terraform_data.echo", "from": "1", "to": "2"}]);
    report("PUT", "aftermath", json!({"is_complete": true, "id_changes": id_changes})).await;
    report("PUT", "outcome", json!({"result": "applied", "counts": {}})).await;
    let findings = server.list(&format!("/runs/{}/findings", run.reaching("applied").await.id)).await;
    assert_eq!(findings[0]["attributes"]["kind"], "id-changed");
}

async fn a_new_run_gets_the_secrets(server: &Server, notes: &Notes) {
    let pool = Pool { id: String::new(), token: notes.pool_token.clone() };
    let (_executor, clock) = (server.executor(&pool, "later", &[]).await, server.find("clock").await);
    let before = clock.outputs().await;
    clock.update(json!({"convergence-check": false})).await;
    clock.apply().await;
    let after = clock.outputs().await;
    assert_ne!(after["time"], before["time"]);
    assert_eq!(after["secrets"], json!(scene::SECRETS));
}
