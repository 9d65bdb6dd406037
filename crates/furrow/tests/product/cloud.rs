//! Remote runs from the real CLIs, through `cloud {}` and `backend "remote"`.

use rustix::process::Signal;

use crate::support::*;

#[tokio::test]
async fn a_cloud_block_plans_applies_and_destroys_with_the_whole_tree() {
    let server = Server::with_tls().await;
    for engine in ENGINES {
        let code = server.block("cloud", &format!("name = \"{engine}\""))
            + r#"
            variable "text" {}
            variable "list" { default = [] }
            resource "terraform_data" "it" {
              input = [var.text, var.list, file("../data/name"), local.linked, terraform.workspace]
              provisioner "local-exec" { command = "../bin/hello" }
            }
            resource "terraform_data" "other" {}
            output "all" { value = terraform_data.it.output }
            output "secret" {
              value     = "hush"
              sensitive = true
            }"#;
        let files = [
            ("live/main.tf", &*code),
            ("data/name", "beside"),
            ("common.tf", "locals { linked = 1 }"),
            ("bin/hello", "#!/bin/sh\necho the script ran\n"),
        ];
        let mut laptop = server.laptop(engine, &files).await;
        std::os::unix::fs::symlink("../common.tf", laptop.root.join("live/common.tf")).unwrap();
        laptop.folder = "live";
        laptop.ok("init").await;
        let workspace = server.find(engine).await;
        assert_eq!(workspace.attributes().await["engine"], engine);
        assert_eq!(
            workspace.attributes().await["terraform-version"],
            if engine == "tofu" { "1.11.5" } else { "1.15.5" }
        );

        laptop.run("plan -var text=a").await.exits(1, "A CLI uploads only the current folder");
        workspace.update(json!({"working-directory": "/live/", "auto-apply": true})).await;
        laptop.write(&[("live/terraform.tfstate.d/old/terraform.tfstate", &state("laptop", 1, "left over"))]);
        laptop.run("plan -detailed-exitcode -var text=a").await.exits(2, "2 to add");
        assert_eq!(workspace.latest_run().await.attributes().await["plan-only"], true);
        // The CLI's own `auto-apply: false` beats the workspace's setting.
        laptop.answer("apply -var text=a", "no\n").await.exits(1, "Apply discarded");
        assert_eq!(workspace.latest_run().await.status().await, "discarded");

        let applied = laptop.answer(r#"apply -var text=a"${b} -var list=[1] -target terraform_data.it"#, "yes\n").await;
        let applied = applied.exits(0, "the script ran").exits(0, "terraform_data.it: Creating...").exits(0, "1 added");
        assert_has(&applied.text, &format!("/app/{ORG}/{engine}/runs/run-"));
        let outputs: Value = serde_json::from_str(&laptop.ok("output -json").await.out).unwrap();
        assert_eq!(outputs["all"]["value"], json!(["a\"${b}", "[1]", "beside", 1, engine]));

        workspace.variable(json!({"key": "text", "value": "stored"})).await;
        laptop
            .run("apply -auto-approve -refresh=false -replace terraform_data.it")
            .await
            .exits(0, "2 added, 0 changed, 1 destroyed");
        assert_eq!(laptop.ok("output -raw secret").await.out, "hush");
        laptop.run("apply -auto-approve -refresh-only").await.exits(0, "No changes");
        // A run from the pages uses the code that was uploaded last.
        workspace.run(json!({})).await.reaching("planned_and_finished").await;
        laptop.run("destroy -auto-approve").await.exits(0, "2 destroyed");
    }
}

#[tokio::test]
async fn the_remote_backend_works_over_plain_http_with_the_printed_configuration() {
    let server = Server::start().await;
    for engine in ENGINES {
        let code = format!("{ECHO}output \"name\" {{ value = terraform.workspace }}\n");
        let block = server.block("backend \"remote\"", &format!("prefix = \"{engine}-\""));
        server
            .create(
                &format!("/organizations/{ORG}/workspaces"),
                json!({"name": format!("{engine}-prod"), "engine": engine, "terraform-version": ">= 1.10.0"}),
            )
            .await;
        let laptop = server.laptop(engine, &[("main.tf", &code), ("backend.tf", &block)]).await;
        laptop.answer("init", "1\n").await.exits(0, "");
        laptop.run("plan").await.exits(0, "1 to add");
        laptop.answer("apply", "yes\n").await.exits(0, "1 added");
        assert_eq!(laptop.ok("output -raw name").await.out, "prod");
        // A constraint would be "malformed" here, and another version than the CLI's would be refused.
        laptop.run("taint terraform_data.echo").await.exits(0, "tainted");
        laptop.run("apply -auto-approve").await.exits(0, "1 destroyed");
        let version = server.find(&format!("{engine}-prod")).await.attributes().await["resolved-version"].take();
        assert_eq!(version, if engine == "tofu" { "1.11.5" } else { "1.15.5" });

        laptop.ok("workspace new dev").await;
        assert_eq!(server.find(&format!("{engine}-dev")).await.attributes().await["engine"], engine);
        laptop.run("workspace list").await.exits(0, "* dev prod");

        let named = server
            .laptop(
                engine,
                &[
                    ("main.tf", &code),
                    ("backend.tf", &server.block("backend \"remote\"", &format!("name = \"{engine}\""))),
                ],
            )
            .await;
        named.ok("init").await;
        named.run("apply -auto-approve").await.exits(0, "1 added");
        assert_eq!(named.ok("output -raw name").await.out, "default");
    }
}

#[tokio::test]
async fn tags_and_projects_choose_and_create_workspaces() {
    let server = Server::with_tls().await;
    for (engine, tags, wanted) in [
        ("tofu", r#"["app", "eu"]"#, json!(["app", "eu"])),
        ("terraform", r#"["web"]"#, json!(["web"])),
        ("terraform", r#"{ env = "dev" }"#, json!(["env"])),
    ] {
        let name = wanted[0].as_str().unwrap();
        let block = server.block("cloud", &format!("tags = {tags}\n project = \"Team {name}\""));
        let laptop = server.laptop(engine, &[("main.tf", ECHO), ("backend.tf", &block)]).await;
        laptop.answer("init", &format!("{name}-1\n")).await.exits(0, "");
        laptop.ok(&format!("workspace new {name}-2")).await;
        let listed = laptop.ok("workspace list").await.text;
        assert_eq!(listed, format!("{name}-1 * {name}-2"));

        let workspace = server.get(&format!("/organizations/{ORG}/workspaces/{name}-2")).await;
        let bindings = server.list(&format!("/workspaces/{}/tag-bindings", text_of(&workspace["id"]))).await;
        let keys = Value::from_iter(bindings.iter().map(|it| it["attributes"]["key"].clone()));
        assert_eq!(if tags.starts_with('{') { &keys } else { &workspace["attributes"]["tag-names"] }, &wanted);
        let project = server
            .get(&format!("/projects/{}", workspace["relationships"]["project"]["data"]["id"].as_str().unwrap()))
            .await;
        assert_eq!(project["attributes"]["name"], format!("Team {name}"));
        assert_eq!(project["attributes"]["workspace-count"], 2);
        laptop.ok(&format!("workspace delete {name}-1")).await;
        assert_eq!(laptop.ok("workspace list").await.text, format!("* {name}-2"));
    }
}

#[tokio::test]
async fn a_saved_plan_waits_for_nobody_shows_no_secret_and_applies_once() {
    let server = Server::with_tls().await;
    for engine in ENGINES {
        let code = server.block("cloud", &format!("name = \"{engine}\""))
            + ECHO
            + "resource \"random_password\" \"it\" {\n length = 8\n keepers = { key = sensitive(\"hush-${var.text}\") }\n}";
        let laptop = server.laptop(engine, &[("main.tf", &code)]).await;
        laptop.ok("init").await;
        let workspace = server.find(engine).await;
        workspace.act("lock").await.json();
        laptop.run("plan -out=first").await.exits(0, "2 to add");
        laptop.run("plan -out=second -var text=two").await.exits(0, "2 to add");
        let second = workspace.latest_run().await;
        assert_eq!(second.status().await, "planned_and_saved");
        workspace.try_run(json!({})).await.refused(422, "no uploaded code");

        laptop.run("show second").await.exits(0, "random_password.it will be created").exits(0, "(sensitive value)");
        let plan = second.related("plan").await;
        let redacted = server.call("GET", &format!("/plans/{plan}/json-output-redacted"), Value::Null).await;
        assert_lacks(&redacted.json().to_string(), "hush");
        laptop.run("show -json second").await.exits(0, "hush-two");

        let unlock = async {
            let second = second.clone().reaching("confirmed").await;
            assert_has(&second.waiting_for().await, "User admin");
            workspace.act("unlock").await.json();
        };
        tokio::join!(laptop.run("apply second"), unlock).0.exits(0, "2 added");
        assert_eq!(workspace.outputs().await["text"], "two");
        laptop.run("apply first").await.exits(1, "The state has changed since the plan was made");
        laptop.run("apply second").await.exits(1, "already applied");
    }
}

#[tokio::test]
async fn code_for_an_import_is_generated_on_the_users_machine() {
    let server = Server::with_tls().await;
    for engine in ENGINES {
        let import = "terraform {\n required_providers {\n random = { source = \"hashicorp/random\" }\n }\n}\nimport {\n to = random_integer.it\n id = \"5,1,9\"\n}";
        let laptop = server
            .laptop(
                engine,
                &[("main.tf", &server.block("cloud", &format!("name = \"{engine}\""))), ("import.tf", import)],
            )
            .await;
        laptop.ok("init").await;
        laptop.run("plan -generate-config-out=made.tf").await.exits(0, "1 to import");
        assert_has(
            &std::fs::read_to_string(laptop.root.join("made.tf")).unwrap(),
            "resource \"random_integer\" \"it\"",
        );
    }
}

#[tokio::test]
async fn failures_and_ctrl_c_reach_the_command_line() {
    let server = Server::with_tls().await;
    for engine in ENGINES {
        let block = server.block("cloud", &format!("name = \"{engine}\""));
        let failing = "resource \"terraform_data\" \"it\" {\n provisioner \"local-exec\" { command = \"exit 3\" }\n}";
        let laptop = server.laptop(engine, &[("backend.tf", &block), ("main.tf", failing)]).await;
        laptop.ok("init").await;
        let workspace = server.find(engine).await;
        laptop.run("apply -auto-approve").await.exits(1, "exit status 3");
        workspace.update(json!({"working-directory": "elsewhere"})).await;
        laptop.run("plan").await.exits(1, "elsewhere is not in the upload");
        workspace.update(json!({"working-directory": ""})).await;

        laptop.write(&[("main.tf", &server.gated_code("never"))]);
        workspace.act("lock").await.json();
        let mut apply = laptop.start("apply -auto-approve");
        apply.prints("Waiting for").await;
        workspace.act("unlock").await.json();
        apply.prints("): at gate").await;
        apply.signal(Signal::INT);
        workspace.latest_run().await.reaching("canceled").await;
        apply.ended().await;
        assert_has(&workspace.resources().await.concat(), "first");
        assert_eq!(workspace.attributes().await["locked"], false);
    }
}

#[tokio::test]
async fn terraform_workspace_is_what_it_is_on_a_laptop_and_snapshots_stay_on() {
    let server = Server::start().await;
    let name = "output \"name\" { value = terraform.workspace }\n";
    let check = async |engine: &str| {
        for (label, block, setting, wanted) in [
            ("plain", String::new(), "", "default".to_owned()),
            ("selected", String::new(), "prod", "prod".to_owned()),
            ("cloud", server.block("cloud", "tags = [\"a\"]"), "", format!("cloud-{engine}")),
        ] {
            let settings = json!({"engine": engine, "terraform-workspace": setting});
            let workspace = server.project(&format!("{label}-{engine}"), &(block + name), settings).await;
            workspace.apply().await;
            assert_eq!(workspace.outputs().await["name"], wanted);
        }
        // An engine writes a snapshot when a resource ends 20 seconds or more after the first one did.
        let slow = "resource \"terraform_data\" \"quick\" {}\nresource \"time_sleep\" \"slow\" { create_duration = \"22s\" }\n";
        let code = slow.to_owned()
            + &server.gated_code(engine).replace("\"first\" {}", "\"first\" { input = time_sleep.slow.id }");
        let workspace = server.project(engine, &code, json!({"engine": engine, "terraform-workspace": "prod"})).await;
        let run = workspace.apply_until(engine).await;
        assert!(
            workspace.resources().await.contains(&"slow".into()),
            "{engine} wrote no snapshot:\n{}",
            run.log("apply").await
        );
        server.open(engine);
        run.reaching("applied").await;
        assert_eq!(workspace.resources().await.len(), 5);
    };
    tokio::join!(check("tofu"), check("terraform"));
}

#[tokio::test]
async fn a_command_line_waits_for_the_approval_and_fails_if_it_is_refused() {
    let server = Server::with_tls().await;
    let id = server.create(&format!("/organizations/{ORG}/workspaces"), json!({"name": "app"})).await;
    let workspace = Workspace { client: server.clone(), id };
    let (author, [reviewer, _], _) = server.require_reviewers(&workspace, 1).await;
    let cases = [
        ("tofu", "cloud", "apply"),
        ("terraform", "cloud", "apply -auto-approve"),
        ("tofu", "backend \"remote\"", "apply -auto-approve"),
    ];
    for (number, (engine, kind, line)) in cases.into_iter().enumerate() {
        let code = server.block(kind, "name = \"app\"") + &ECHO.replace("one", &format!("case {number}"));
        let laptop = server.laptop(engine, &[("main.tf", &code)]).await;
        laptop.use_token(&author.token);
        laptop.ok("init").await;
        for (decision, succeeds) in [("discard", false), ("approve", true)] {
            let mut cli = laptop.start(line);
            cli.prints("The apply will wait for 1 approval").await;
            if line == "apply" {
                cli.prints("Only 'yes' will be accepted").await;
                cli.type_in("yes\n");
            }
            let run = workspace.latest_run().await.reaching("planned").await;
            until("the confirmation", async || {
                (run.attributes().await["actions"]["is-confirmable"] == false).then_some(())
            })
            .await;
            reviewer.decide(&run, decision).await.json();
            assert_eq!(cli.ended().await.success(), succeeds, "{engine} {line}, {decision}: {}", cli.output());
            assert_eq!(cli.output().contains("Apply complete"), succeeds, "{}", cli.output());
        }
        assert_eq!(workspace.outputs().await["text"], format!("case {number}"));
    }
}
