//! What a job cannot see or reach outside its sandbox.

use std::fs;

use crate::support::*;

/// Runs `script` during the plan, and gives what it printed as the output `seen`.
fn probe(script: &str) -> [(&'static str, String); 2] {
    let code = r#"
        data "external" "probe" { program = ["sh", "-c", "printf '{\"seen\": \"%s\"}' \"$(./probe 2>/dev/null | tr -cd '[:alnum:] :_-')\""] }
        output "seen" { value = data.external.probe.result.seen }
    "#;
    [("main.tf", code.to_owned()), ("probe", format!("#!/bin/sh\n{script}\n"))]
}

#[tokio::test]
async fn a_job_sees_nothing_of_the_server_the_executor_or_other_jobs() {
    for level in ["bubblewrap", "landlock"] {
        let mut server =
            Server::with(&[("FURROW_ISOLATION", level), ("PASSED", "yes"), ("FURROW_PASS_ENV", "PASSED")]).await;
        // Even a folder that jobs may read does not show the secrets in it.
        server.launch = server.launch.clone().env("FURROW_PASS_PATH", server.path("")).env("PRIVATE", "needle");
        server.restart(rustix::process::Signal::TERM).await;
        assert_has(&server.process.output(), &format!("isolation: {level}"));
        let pool = server.pool("edge").await;
        // A second executor on the server's machine is told what else to hide.
        let hidden = server.path("data").display().to_string();
        let executor = server.executor(&pool, "one", &[("FURROW_HIDE_PATH", &hidden)]).await;
        let host = GitHost::start(server.path("git"));
        let library = host.repo("library", &[]).url;

        for (name, settings, secret) in
            [("local", json!({}), "data/master.key"), ("pooled", pool.setting(), "one.token")]
        {
            let neighbour =
                server.project(&format!("{name}-neighbour"), &server.gated_code(name), settings.clone()).await;
            neighbour.variable(json!({"key": "unused", "value": "needle"})).await;
            let busy = neighbour.apply_until(name).await;

            let (root, work) = (server.path(""), server.path(if name == "local" { "data/executor" } else { "one" }));
            let (root, work, mirror) = (root.display(), work.display(), engines().await.mirror);
            let script = format!(
                r#"
                echo "passed:$PASSED "
                ls {root}/gates >/dev/null && echo "shown "
                touch "$HOME/a" "$TMPDIR/a" ../../checkout/a && echo "writable "
                git ls-remote {library} >/dev/null && git rev-parse HEAD >/dev/null && echo "git "
                cat {root}/{secret} {root}/data/postgres/password | grep -q . && echo LEAK secret
                find {root}/data {work} -mindepth 1 | grep -q . && echo LEAK folders
                grep -r needle /var/tmp/furrow-{neighbour}/inputs {work} && echo LEAK neighbour
                cat /proc/[0-9]*/environ | grep -a -e PRIVAT[E]= -e FURROW_ADMI[N] >/dev/null && echo LEAK environment
                kill -0 {pid} && echo LEAK signal
                grep CapEff /proc/self/status | grep -v 0000000000000000 && echo LEAK capabilities
                for folder in {mirror} {root}/gates /usr .terraform/providers/*/*/*/*/*/ $(dirname "$TF_CLI_CONFIG_FILE"); do
                  touch "$folder/left-by-a-job" && rm "$folder/left-by-a-job" && echo LEAK write
                done
                "#,
                neighbour = neighbour.id,
                pid = executor.pid(),
                mirror = mirror.display(),
            );
            let files = probe(&script);
            let repo = server.repo(name, &files.each_ref().map(|(name, text)| (*name, text.as_str())));
            let workspace = server.workspace(name, &repo, settings).await;
            assert_has(&workspace.apply().await.log("plan").await, &format!("isolation: {level}"));
            assert_eq!(workspace.outputs().await["seen"], "passed:yes shown writable git ", "{level}, {name}");
            server.open(name);
            busy.reaching("applied").await;
        }
    }
}

#[tokio::test]
async fn bubblewrap_is_the_default_and_without_a_sandbox_no_job_is_taken() {
    let mut server = Server::start().await;
    let local =
        until("the local executor", async || server.list(&format!("/organizations/{ORG}/local-agents")).await.pop())
            .await;
    assert_eq!(local["attributes"]["isolation"], "bubblewrap");

    let bin = server.path("bin");
    fs::create_dir(&bin).unwrap();
    std::os::unix::fs::symlink("/bin/false", bin.join("bwrap")).unwrap();
    let (pool, path) = (server.pool("edge").await, format!("{}:/usr/bin:/bin", bin.display()));
    let fallen_back = server.executor(&pool, "one", &[("PATH", &path)]).await.output();
    assert_has(&fallen_back, "Isolation by bubblewrap does not work");
    assert_has(&fallen_back, "(isolation: landlock)");
    assert_has(&server.executor(&pool, "two", &[("FURROW_ISOLATION", "none")]).await.output(), "JOBS ARE NOT ISOLATED");

    const LANDLOCK_CREATE_RULESET: i64 = 444;
    const ENOSYS: i32 = 38;
    server.launch = server.launch.clone().without_system_call(LANDLOCK_CREATE_RULESET, ENOSYS).await;
    let pool = server.pool("bare").await;
    let run = server.project("app", ECHO, pool.setting()).await.run(json!({})).await;
    let launch = server.launch.clone().env("FURROW_ADDRESS", &server.url).env("FURROW_EXECUTOR_TOKEN", &pool.token);
    let _bare = launch.env("FURROW_WORK_DIR", server.path("three")).env("PATH", &path).spawn("executor");
    let agents = format!("/agent-pools/{}/agents", pool.id);
    let agent = until("the executor", async || server.list(&agents).await.pop()).await["attributes"].take();
    assert_eq!(agent["status"], "errored");
    let (owner, _) = server.member("manager", &["manage-agent-pools"]).await;
    for text in [agent["problem"].to_string(), run.waiting_for().await, owner.page("/app/acme/executors").await.text] {
        assert_has(&text, "Isolation by landlock does not work");
        assert_has(&text, "--isolation none");
    }
    assert_eq!(run.status().await, "plan_queued");
}

#[tokio::test]
async fn an_index_that_a_script_has_overwritten_is_never_parsed() {
    let server = Server::start().await;
    let source = "steps: [{type: plan}, {type: apply, before: 'echo junk > .git/index; cat read-by-script'}]";
    let workflow = server.create("/organizations/acme/workflows", json!({"name": "vandal", "source": source})).await;
    let repo = server.repo("infra", &[("main.tf", ECHO), ("read-by-script", "")]);
    let workspace = server.workspace("app", &repo, json!({"workflow-id": workflow})).await;
    workspace.apply().await;
    assert_has(&server.get(&workspace.path("/observed-paths")).await.to_string(), "read-by-script");
    assert_lacks(&server.process.output(), "cannot be observed");
}

#[tokio::test]
async fn a_jobs_token_has_few_rights_and_ends_with_the_job() {
    let (server, mailbox) = (Server::start().await, Mailbox::open());
    let tell = mailbox.send("$(basename $(dirname $TF_HTTP_ADDRESS))");
    let code = format!(
        r#"
        data "external" "plan" {{ program = ["sh", "-c", "{tell}; ({}) >&2; echo {{}}"] }}
        resource "terraform_data" "apply" {{
          provisioner "local-exec" {{ command = "{tell}; {}" }}
        }}
        "#,
        server.gate("plan"),
        server.gate("apply")
    );
    let (workspace, other) =
        (server.project("app", &code, json!({})).await, server.project("other", ECHO, json!({})).await);
    let run = workspace.run(json!({"auto-apply": true})).await;
    let try_with = async |token: &str, method, target: &str| {
        Reply::to(Client::new(&server.url, token).request(method, target).body(state("forged", 99, ""))).await.status
    };
    let (own, others) = (format!("/state/-/{}", workspace.id), format!("/state/-/{}", other.id));

    let plan = mailbox.message(0).await;
    assert_eq!(try_with(&plan, "GET", &own).await, 204);
    assert_eq!(try_with(&plan, "POST", &own).await, 403);
    assert_eq!(try_with(&plan, "GET", &others).await, 403);
    for (method, target) in [("PUT", "/api/executor/v1/job/outcome"), ("POST", "/api/executor/v1/claim")] {
        assert_eq!(try_with(&plan, method, target).await, 401, "{target}");
    }
    assert_eq!(try_with(&plan, "GET", "/api/v2/organizations").await, 403);
    assert_eq!(try_with(&plan, "GET", &format!("/api/v2{}", workspace.path("/vars"))).await, 403);
    server.open("plan");

    let apply = mailbox.message(1).await;
    assert_eq!(try_with(&plan, "GET", &own).await, 410);
    assert_eq!(try_with(&apply, "POST", &others).await, 403);
    server.open("apply");
    run.reaching("applied").await;
    assert_eq!([try_with(&apply, "GET", &own).await, try_with(&apply, "POST", &own).await], [410, 410]);
    assert_eq!(workspace.candidates().await.len(), 0);
}

#[tokio::test]
async fn organizations_share_no_mirror() {
    let server = Server::start().await;
    server.create("/organizations", json!({"name": "other"})).await;
    let host = GitHost::start(server.path("git"));
    let private = host.repo("private", &[("main.tf", ECHO)]);
    server.workspace("app", &private, json!({})).await.plan().await;
    let mirrors = fs::read_dir(server.path("data/executor/mirrors")).unwrap().map(|entry| entry.unwrap().path());
    let mirror = mirrors.into_iter().find(|path| path.join("HEAD").exists()).unwrap();

    // Once the repository is out of reach, the first organization's copy is of no use to the second.
    fs::remove_dir_all(&private.path).unwrap();
    server
        .workspace_in("other", "same", &private, json!({}))
        .await
        .run(json!({}))
        .await
        .failure("repository-unreachable")
        .await;
    let sly = host.repo("sly", &[("main.tf", ECHO)]);
    sly.git(&[
        "-c",
        "protocol.file.allow=always",
        "submodule",
        "--quiet",
        "add",
        "-b",
        "main",
        mirror.to_str().unwrap(),
        "loot",
    ]);
    sly.commit(&[]);
    let run = server.workspace_in("other", "sly", &sly, json!({})).await.run(json!({})).await;
    assert_has(&run.failure("checkout-failed").await, "transport 'file' not allowed");
}

#[tokio::test]
async fn a_plan_applies_on_another_executor_at_the_same_path() {
    let server = Server::with(&[("FURROW_LOCAL_SLOTS", "0")]).await;
    let pool = server.pool("edge").await;
    let code = r#"
        data "archive_file" "zip" {
          type        = "zip"
          source_file = "main.tf"
          output_path = "../built.zip"
        }
        resource "terraform_data" "it" {
          input = [path.cwd, abspath(data.archive_file.zip.output_path)]
          provisioner "local-exec" {
            command = "test $(pwd -P) = ${self.input[0]} && sha256sum ${self.input[1]} | grep ${data.archive_file.zip.output_sha256}"
          }
        }
        output "cwd" { value = terraform_data.it.output[0] }
    "#;
    let repo = server.repo("infra", &[("live/main.tf", code)]);
    for (engine, planner, applier) in [("tofu", "bubblewrap", "landlock"), ("terraform", "landlock", "bubblewrap")] {
        let settings = json!({"engine": engine, "working-directory": "live", "agent-pool-id": pool.id});
        let workspace = server.workspace(engine, &repo, settings).await;
        let mut first = server.executor(&pool, &format!("{engine}-planner"), &[("FURROW_ISOLATION", planner)]).await;
        let run = workspace.plan().await;
        first.stop(rustix::process::Signal::TERM).await;

        let _second = server.executor(&pool, &format!("{engine}-applier"), &[("FURROW_ISOLATION", applier)]).await;
        run.act("apply").await.json();
        assert_has(&run.reaching("applied").await.log("apply").await, "-applier");
        assert_eq!(workspace.outputs().await["cwd"], format!("/var/tmp/furrow-{}/checkout/infra/live", workspace.id));
    }
}
