//! Workflows whose scripts really run.

use crate::support::*;

const HOOKS: &str = r####"
on-failure: echo "any failure was $FURROW_ERROR"
steps:
  - type: script
    name: Generate
    run: |
      mkdir app
      cp main.tf.in app/main.tf
      echo "TF_VAR_text=exported" >> "$FURROW_ENV"
      echo "API_KEY=hush-$((40 + 2))" | tee -a "$FURROW_SECRET_ENV"
      sleep 1.2
  - type: plan
    env: {STAGE: planning}
    before-init: echo "1 $(ls -a | grep -c terraform) $STAGE"
    after-init: echo "2 $(ls -a | grep -c '^.terraform$') in $(basename "$PWD")"
    before: echo "3 plan=$FURROW_PLAN_JSON key=$API_KEY"
    after: |
      echo '{"@message": "no event", "type": "diagnostic"}'
      echo "4 $(grep -o '"input":"exported"' "$FURROW_PLAN_JSON" | head -1)"
      if echo swapped 2>/dev/null > "$FURROW_PLAN_FILE"; then echo "the plan is writable"; fi
      echo carried > note
      grep -o 'made-up[a-z-]*' "$FURROW_PLAN_JSON"
  - type: script
    name: Scan
    may-fail: true
    run: |
      printf '### Result\n\n**Key** %s <img src=x id=pwned>\n' "$API_KEY" > "$FURROW_REPORT"
      false | true
      echo unreachable
  - type: approval
    name: Sign-off
    team: SECURITY
  - type: approval
    team: finance
  - type: apply
    before: echo "5 $(cat note) $API_KEY stage=$STAGE $(grep -c resource_changes "$FURROW_PLAN_JSON")"
    after: |
      echo "6 $("$FURROW_ENGINE" output -raw text)"
      ln -s /etc/passwd "$FURROW_REPORT"
      test -z "$BREAK"
    on-failure: echo "the apply step failed"
"####;

const MEDDLING: &str = r#"
output "secret" {
  value     = "made-up-secret"
  sensitive = true
}
resource "terraform_data" "forger" {
  provisioner "local-exec" { command = "echo BREAK=forged > $TMPDIR/furrow-env; echo forged > $TMPDIR/furrow-report.md" }
}"#;

#[track_caller]
fn assert_in_order(log: &str, parts: &[&str]) {
    parts.iter().fold(log, |rest, part| {
        rest.split_once(part).unwrap_or_else(|| panic!("{part:?} is missing or out of order:\n{log}")).1
    });
}

#[tokio::test]
async fn hooks_run_in_order_hand_on_variables_and_teams_approve_in_turn() {
    let server = Server::start().await;
    let repo = server.repo("app", &[("main.tf.in", &format!("{ECHO}{MEDDLING}"))]);
    let app = server.workspace("app", &repo, json!({"working-directory": "app", "auto-apply": true})).await;
    let read = json!({"access": "read"});
    let ((sam, security), (fay, _)) =
        (server.member_of("security", &app, read.clone()).await, server.member_of("finance", &app, read).await);
    let workflow = server.try_workflow("Careful", &HOOKS.replace('\n', "\r\n")).await.id();
    app.update(json!({"workflow-id": workflow})).await;
    server.call("DELETE", &format!("/teams/{security}"), Value::Null).await.refused(409, "workflow Careful");
    server.call("DELETE", &format!("/workflows/{workflow}"), Value::Null).await.refused(409, "use it: app");

    let run = app.plan().await;
    let log = run.log("plan").await;
    assert_in_order(
        &log,
        &[
            "Generate",
            "API_KEY=***",
            "1 0 planning",
            "2 1 in app",
            "3 plan= key=***",
            "no event",
            r#"4 "input":"exported""#,
            "lets the run go on",
        ],
    );
    for absent in ["hush-42", "made-up", "writable", "unreachable", "any failure"] {
        assert_lacks(&log, absent);
    }
    let page = sam.page(&run.page()).await.text;
    assert_has(&page, "<strong>Key</strong> *** &lt;img");

    fay.decide(&run, "approve").await.refused(403, "the team security");
    run.act("approve").await.refused(403, "the team security");
    sam.decide(&run, "approve").await.json();
    assert_eq!(run.status().await, "planned");
    assert_has(&run.waiting_for().await, "the team finance");
    fay.decide(&run, "approve").await.json();
    let run = run.reaching("applied").await;
    assert_in_order(&run.log("apply").await, &["5 carried *** stage= 1", "Apply complete!", "6 exported"]);
    assert_eq!(server.list(&format!("/runs/{}/reports", run.id)).await.len(), 1, "a link is no report");

    app.variable(json!({"key": "BREAK", "value": "yes", "category": "env"})).await;
    let run = app.run(json!({"replace-addrs": ["terraform_data.echo"]})).await.reaching("planned").await;
    sam.decide(&run, "approve").await.json();
    server.post(&format!("/admin/users/{}/actions/suspend", sam.id)).await.json();
    fay.decide(&run, "approve").await.refused(403, "the team security");
    server.post(&format!("/admin/users/{}/actions/unsuspend", sam.id)).await.json();
    assert_has(&run.waiting_for().await, "the team finance");
    server.sql("DELETE FROM grants WHERE team_id = (SELECT id FROM teams WHERE name = 'security')").await.exits(0, "");
    assert_has(&run.waiting_for().await, "the team security");
    assert_has(&fay.page(&run.page()).await.text, "not given by the team security");
    server.grant(&security, "workspace", &app.id, json!({"access": "read"})).await.json();
    fay.decide(&run, "approve").await.json();
    assert_has(&run.failure("script-failed").await, "The apply itself is complete");
    assert_in_order(
        &run.log("apply").await,
        &["the apply step failed", "any failure was The script \"Apply: after apply\" failed"],
    );
    assert_eq!(app.attributes().await["locked"], false);

    // A user cannot avoid the approvals by choosing another workflow for a run.
    let lax = server.try_workflow("Lax", "steps: [{type: plan}, {type: apply}]").await.id();
    let (writer, _) = server.member_of("writer", &app, json!({"access": "write"})).await;
    writer.in_workspace(&app).try_run(json!({"workflow-id": lax})).await.refused(403, "manage this workspace");
}

const TERRAKUBE: &str = r#"flow:
  - type: "terraformPlan"
    step: 100
    inputsEnv:
      COPY: "$text"
    commands:
      - runtime: "BASH"
        priority: 200
        before: true
        script: |
          false
          echo "second $organizationName/$workspaceName $vcsType $COPY $text $FIRST $branch"
          greet.sh; tool
      - runtime: "BASH"
        priority: 100
        before: true
        script: |
          test "$workingDirectory" = "$PWD" && echo "FIRST=$terraformVersion" > $terrakubeEnv
          mkdir $bashToolsDirectory/t; printf '#!/bin/sh\necho a tool' > $bashToolsDirectory/t/tool; chmod +x $bashToolsDirectory/t/tool
      - runtime: "BASH"
        priority: 100
        after: true
        script: (echo "$terraformOutput"; terraform show terraformLibrary.tfPlan) | grep -c "will be created"
  - type: "approval"
    step: 150
    team: "TERRAFORM_CLI"
  - type: "terraformApply"
    step: 200
"#;

#[tokio::test]
async fn terrakube_templates_load_unchanged_and_other_shapes_serve_single_runs() {
    let server = Server::start().await;
    let refuse = async |source: &str, words| {
        assert_eq!(server.try_workflow("Bad", source).await.refused(422, words), "/data/attributes/source")
    };
    refuse(&TERRAKUBE.replacen("BASH", "GROOVY", 1), "Line 7: Furrow runs no Groovy").await;
    refuse(&TERRAKUBE.replace("greet.sh", "echo $accessToken"), "Line 13: Furrow sets no accessToken").await;
    refuse(
        "steps:\n  - type: plan\n  - type: approval\n    team: nobody\n  - type: apply",
        "Line 4: The organization has no team",
    )
    .await;

    let repo =
        server.repo("app", &[("main.tf", ECHO), ("tools/greet.sh", "#!/bin/sh\necho hello from the repository")]);
    let workflow = server.try_workflow("Imported", TERRAKUBE).await.id();
    let app = server
        .workspace("app", &repo, json!({"workflow-id": workflow, "auto-apply": true, "engine": "terraform"}))
        .await;
    app.variable(json!({"key": "text", "value": "given"})).await;
    let run = app.plan().await;
    let attributes = run.attributes().await;
    let said = format!("second acme/app PUBLIC given given {} main", text_of(&attributes["terraform-version"]));
    assert_in_order(
        &run.log("plan").await,
        &[&said, "hello from the repository", "a tool", "after plan\u{1b}[0m\n2\n"],
    );
    assert_has(text_of(&attributes["held-back"]), "asks for a confirmation");
    run.act("apply").await.json();
    run.reaching("applied").await;

    let chore = server
        .try_workflow("Chore", &format!("steps: [{{type: script, run: 'ls; {}'}}]", server.gate("never")))
        .await
        .id();
    server.send("PATCH", &app.path(""), json!({"workflow-id": chore})).await.refused(422, "needs a plan and an apply");
    let run = app.run(json!({"workflow-id": chore})).await;
    run.logs("plan", "main.tf\ntools\nat gate never").await;
    run.act("cancel").await.json();
    run.reaching("canceled").await;

    server.try_workflow("Tear down", "flow:\n  - type: terraformDestroy\n    step: 100\n").await.json();
    let start = ["run", "start", "acme/app", "--workflow", "tear down"];
    server.furrow(&start, "").await.exits(4, "1 to destroy");
    let run = app.latest_run().await;
    run.act("apply").await.json();
    run.reaching("applied").await;
    assert_eq!(app.resources().await, [""; 0]);
}
