//! What an executor does to save time must not change what a job finds.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;

use furrow_tools::PLATFORM;
use furrow_tools::providers::content_hash;

use crate::support::*;

const VANDAL: &str = r#"#!/bin/sh
echo "untouched=$(stat -c %i:%z ../data/0)."
echo "found=$(cat ../data/1) $(ls ../data | wc -l) $(git config core.fsmonitor)$(ls -A | grep auto)$(git log -1 --format=%H)."
touch -r ../data/1 "$TMPDIR/time"; printf x > ../data/1; touch -r "$TMPDIR/time" ../data/1
touch ../data/extra left.auto.tfvars; rm ../data/2
git config core.fsmonitor planted
"#;

fn reading(file: u32) -> String {
    format!(
        r#"resource "terraform_data" "it" {{
             triggers_replace = file("../data/${{0 + {file}}}")
             provisioner "local-exec" {{ command = "./vandal" }}
           }}"#
    )
}

#[tokio::test]
async fn a_large_checkout_is_reused_without_what_a_job_did_to_it() {
    let server = Server::start().await;
    let data = Vec::from_iter((0..600).map(|at| (format!("data/{at}"), at.to_string())));
    let repo = server.repo("infra", &Vec::from_iter(data.iter().map(|(name, text)| (name.as_str(), text.as_str()))));
    let workspace = server.workspace("app", &repo, json!({"working-directory": "app"})).await;
    let mut stamps = Vec::new();
    for file in [10, 11] {
        let commit = repo.commit(&[("app/vandal", VANDAL), ("app/main.tf", &reading(file))]);
        let log = workspace.apply().await.log("apply").await;
        assert_has(&log, &format!("found=1 600 {commit}."));
        stamps.push(log.split_once("untouched=").unwrap().1.lines().next().unwrap().to_owned());
    }
    assert_eq!(stamps[0], stamps[1], "the file was written anew");

    let observed = server.list(&workspace.path("/observed-paths?page[size]=100")).await;
    let has = |path: &str| observed.iter().any(|it| it["attributes"]["path"] == path);
    assert_eq!(["data/11", "data/10", "data/0", "data/599"].map(has), [true, false, false, false], "{observed:?}");

    // A pull request's plan may be a saved one, so those stay out of the checkout that applies use.
    let has_tree = |kind: &str| server.path(&format!("data/executor/trees/{}-{kind}", workspace.id)).exists();
    until("the kept checkout", async || has_tree("runs").then_some(())).await;
    assert!(!has_tree("plans"));
    workspace
        .run(json!({"save-plan": true, "replace-addrs": ["terraform_data.it"]}))
        .await
        .reaching("planned_and_saved")
        .await;
    until("the second checkout", async || has_tree("plans").then_some(())).await;
}

const LARGE: &str = r#"
terraform {
  required_providers {
    random = { source = "example.com/acme/random" }
  }
}
resource "random_id" "it" {
  byte_length = 2
  provisioner "local-exec" { command = "echo found=$(head -c9 .terraform/providers/*/*/*/*/*/terraform-*) $(git describe --always --dirty). lock=$(cksum <.terraform.lock.hcl)." }
}
"#;

#[tokio::test]
async fn a_large_provider_is_hashed_by_the_executor_and_still_held_to_the_lock_file() {
    let mirror = scratch();
    let package = mirror.path().join(format!("example.com/acme/random/1.0.0/{PLATFORM}"));
    let program = package.join("terraform-provider-random_v1.0.0");
    fs::create_dir_all(&package).unwrap();
    fs::write(&program, random_provider().await).unwrap();
    fs::set_permissions(&program, fs::Permissions::from_mode(0o755)).unwrap();
    let pad = |size: u64| File::create(package.join("padding")).unwrap().set_len(size << 20).unwrap();
    pad(64);
    let hash = content_hash(&package).unwrap();
    let lock = format!("provider \"example.com/acme/random\" {{\n  version = \"1.0.0\"\n  hashes = [\"{hash}\"]\n}}\n");

    let server = Server::with(&[("FURROW_PROVIDER_MIRROR", mirror.path().to_str().unwrap())]).await;
    let repo = server.repo("infra", &[("main.tf", LARGE), (".terraform.lock.hcl", &lock)]);
    let mut locks = Vec::new();
    for engine in ENGINES {
        let run = server.workspace(engine, &repo, json!({"engine": engine})).await.apply().await;
        assert_has(&run.log("apply").await, &format!("found=#!/bin/sh {}.", repo.git(&["describe", "--always"])));
        assert_lacks(&run.log("plan").await, "made some changes");
        locks.push(run.log("apply").await.rsplit_once("lock=").unwrap().1.lines().next().unwrap().to_owned());
    }
    assert_eq!(locks[0], locks[1], "the lock file differs from one workspace to the next");

    let plain = server.workspace("plain", &repo, json!({})).await;
    plain.set_env(&[("FURROW_NO_LAUNCHERS", "1")]).await;
    assert_lacks(&plain.apply().await.log("apply").await, "found=#!/bin/sh");

    let workspace = server.workspace("swapped", &repo, json!({})).await;
    let planned = workspace.plan().await;
    pad(65);
    planned.act("apply").await.json();
    assert_has(&planned.failure("engine-failed").await, "checksums");
    assert_has(&workspace.run(json!({})).await.failure("engine-failed").await, "checksums");
}

const INIT_RAN: &str = "successfully initialized";

#[tokio::test]
async fn init_runs_only_if_the_lock_file_lacks_a_provider_of_the_code_or_the_state() {
    let server = Server::start().await;
    let code = r#"resource "random_id" "it" { byte_length = 2 }
                  output "lock" { value = file(".terraform.lock.hcl") }"#;
    for engine in ENGINES {
        let repo = server.repo(engine, &[("main.tf", code)]);
        let workspace = server.workspace(engine, &repo, json!({"engine": engine})).await;
        assert_has(&workspace.apply().await.log("plan").await, INIT_RAN);

        let lock = workspace.outputs().await["lock"].take();
        repo.commit(&[("main.tf", &code.replace("= 2", "= 3")), (".terraform.lock.hcl", text_of(&lock))]);
        let run = workspace.apply().await;
        assert_lacks(&run.log("plan").await, INIT_RAN);
        assert_eq!((run.counts("apply").await, &workspace.outputs().await["lock"]), ([1, 0, 1], &lock));

        // Only the state names the provider now. The plan that finds this out leaves no trace.
        repo.commit(&[("main.tf", "# nothing"), (".terraform.lock.hcl", "")]);
        let run = workspace.apply().await;
        assert_has(&run.log("plan").await, INIT_RAN);
        assert_lacks(&run.log("plan").await, "Error");
        assert!(run.events("plan").await.iter().all(|event| event["@level"] != "error"));
        assert_eq!(run.counts("apply").await, [0, 0, 1]);
    }
}

#[tokio::test]
async fn the_time_of_each_stage_is_in_the_api_on_the_page_and_in_the_command() {
    let server = Server::start().await;
    let code = r#"resource "terraform_data" "it" {
                    provisioner "local-exec" { command = "sleep 1" }
                  }"#;
    let run = server.workspace("app", &server.repo("infra", &[("main.tf", code)]), json!({})).await.apply().await;
    let times = async |kind| run.step(kind).await["stage-milliseconds"].take();
    let names = |times: Value| Vec::from_iter(times.as_object().unwrap().keys().cloned()).join(" ");
    assert_eq!(names(times("plan").await), "checkout init plan queue show upload");
    assert_eq!(names(times("apply").await), "apply checkout init queue upload");
    assert!(times("apply").await["apply"].as_u64() >= Some(1000));

    assert_has(
        &server.member("reader", &["read-workspaces"]).await.0.page(&run.page()).await.text,
        "<dt>Time of the apply</dt><dd>Queue <strong>",
    );
    server.furrow(&["run", "times", &run.id], "").await.exits(0, "ms, checkout ");
}
