//! The main tasks of a user, done in Firefox.

use crate::support::*;

#[tokio::test]
async fn a_new_user_gets_from_the_link_to_the_outputs() {
    let mut server = Server::start().await;
    let code = format!(
        r#"
        variable "greeting" {{}}
        variable "key" {{ sensitive = true }}
        resource "terraform_data" "it" {{
          input = "${{var.greeting}} ${{file("../data/name")}}"
          provisioner "local-exec" {{ command = "{}" }}
        }}
        output "message" {{ value = terraform_data.it.output }}
        output "key" {{
          value     = var.key
          sensitive = true
        }}
        "#,
        server.gate("go")
    );
    let repo = server.repo("infra", &[("data/name", "<b>world</b>"), ("terraform/main.tf", &code)]);
    let secret = server.process.prints("/login/").await;
    let link = format!("{}/login/{secret}", server.url);
    let browser = Browser::start().await;
    browser.go(&link).await;
    browser.click("Set a password").await;
    browser.fill("New password", PASSWORD).await;
    browser.click("Set password").await;
    browser.click("Sign out").await;
    browser.go(&link).await;
    browser.sees("This link has been used").await;

    browser.go(&format!("{}/app/{ORG}/new-workspace", server.url)).await;
    browser.fill("Username", "Admin").await;
    browser.fill("Password", PASSWORD).await;
    browser.click("Sign in").await;
    browser.fill("Name", "my app").await;
    browser.fill("Repository", &repo.url).await;
    browser.fill("Working directory", "terraform").await;
    browser.click("Create workspace").await;
    browser.sees("Name: A name has 1 to 90").await;
    browser
        .finds("document.activeElement.matches('#name[aria-invalid]') && document.activeElement.value == 'my app'")
        .await;
    browser.fill("Name", "app").await;
    browser.click("Create workspace").await;

    browser.click("Variables").await;
    browser.fill("Key", "greeting").await;
    browser.fill("Value", "hello\nagain,").await;
    browser.click("Save variable").await;
    browser.fill("Key", "key").await;
    browser.fill("Value", "hush-hush").await;
    browser.choose("Sensitive").await;
    browser.click("Save variable").await;
    browser.sees("Sensitive").await;

    browser.click("Start run").await;
    browser.sees("1 to add, 0 to change, 0 to destroy").await;
    browser.click("Discard").await;
    browser.click("Run again").await;
    browser.sees("Needs confirmation").await;
    browser.fill("Comment", "<i>Looks right</i>").await;
    browser.click("Confirm and apply").await;
    browser.sees("): at gate go").await;
    server.open("go");
    browser.sees("Apply complete!").await;
    browser.sees("hello\nagain, <b>world</b>").await;
    let text = browser.text().await;
    assert_has(&text, "<i>Looks right</i>");
    assert_eq!(text.matches("Apply complete!").count(), 1);

    browser.click("app").await;
    browser.sees("Discarded").await;
    assert_lacks(&browser.html().await, "hush");
    browser.click("Reveal").await;
    browser.sees("hush-hush").await;
}

#[tokio::test]
async fn existing_state_is_moved_in_from_the_run_that_asks_for_it() {
    let server = Server::with(&[("FURROW_ADMIN_PASSWORD", PASSWORD)]).await;
    let workspace = server.project("app", &format!("{ECHO}terraform {{\n  backend \"s3\" {{}}\n}}"), json!({})).await;
    let browser = Browser::start().await;
    browser.sign_in(&server, PASSWORD).await;
    browser.click("app").await;
    browser.click("Start run").await;
    browser.sees("The state may live elsewhere").await;
    browser.click("Upload the existing state").await;
    for (serial, text) in [(3, "older"), (4, "newer")] {
        std::fs::write(server.path("my.tfstate"), state("theirs", serial, text)).unwrap();
        browser.fill("State file", server.path("my.tfstate").to_str().unwrap()).await;
        browser.click("Upload state").await;
    }
    browser.click("Roll back").await;
    browser.sees("\"newer\" → \"older\"").await;
    browser.fill("Type app to confirm", "app").await;
    browser.sees("resources made since are forgotten").await;
    browser.click("Roll back to serial 3").await;
    assert_eq!(workspace.outputs().await["text"], "older");

    browser.click("Settings").await;
    browser.click("Lock and delete").await;
    browser.fill("Type app to confirm", "app").await;
    browser.click("Delete workspace").await;
    browser.click("Settings").await;
    browser.sees("Deleted workspaces").await;
    browser.click("Restore").await;
    browser.sees("older").await;
}

#[tokio::test]
async fn pages_need_a_session_and_forms_need_this_site() {
    let server = Server::with(&[("FURROW_ADMIN_PASSWORD", PASSWORD)]).await;
    assert_lacks(&server.process.output(), "/login/");
    let run = server.project("app", ECHO, json!({})).await.plan().await;
    let run_page = format!("/app/{ORG}/app/runs/{}", run.id);
    let workspace_pages =
        ["", "/variables", "/state", "/settings", "/new-run"].map(|tab| format!("/app/{ORG}/workspaces/app{tab}"));
    let other_pages = [
        "/app".into(),
        "/account".into(),
        format!("/app/{ORG}/settings"),
        format!("/app/{ORG}/executors"),
        format!("/app/{ORG}/projects"),
        format!("/app/{ORG}/variable-sets"),
        format!("{run_page}/logs/plan/download"),
        run_page.clone(),
    ];

    assert_eq!(server.sign_in("admin", "wrong").await.status, 401);
    let cookie = server.sign_in("admin", PASSWORD).await.headers["set-cookie"].to_str().unwrap().to_owned();
    assert_has(&cookie, "HttpOnly");
    let session = cookie.split(';').next().unwrap();
    for page in workspace_pages.iter().chain(&other_pages) {
        assert_has(
            Reply::to(server.anonymous("GET", page)).await.headers["location"].to_str().unwrap(),
            "/login?next=",
        );
        assert_eq!(Reply::to(server.anonymous("GET", page).header("cookie", session)).await.status, 200, "{page}");
    }

    let confirm = || server.anonymous("POST", &format!("{run_page}/actions/apply")).form(&[("comment", "")]);
    assert_eq!(Reply::to(confirm()).await.status, 303);
    assert_eq!(Reply::to(confirm().header("cookie", session).header("sec-fetch-site", "cross-site")).await.status, 403);
    assert_eq!(run.status().await, "planned");
}

#[tokio::test]
async fn a_pool_is_set_up_and_a_lost_apply_is_recovered_from_the_pages() {
    let server = Server::with(&[("FURROW_ADMIN_PASSWORD", PASSWORD), ("FURROW_LEASE", "4s")]).await;
    let workspace = server.project("app", &server.gated_code("go"), json!({"auto-apply": true})).await;
    let browser = Browser::start().await;
    browser.sign_in(&server, PASSWORD).await;
    browser.click("Executors").await;
    browser.fill("Name", "<b>edge</b>").await;
    browser.click("Create pool").await;
    browser.fill("What the token is for", "Rack 4").await;
    browser.click("Create token").await;
    let token = browser.evaluate("document.getElementById('secret').innerText").await;

    browser.click(ORG).await;
    browser.click("app").await;
    browser.click("Settings").await;
    browser.click("Execution").await;
    browser.choose("The pool <b>edge</b>").await;
    browser.click("Save").await;
    browser.click("Start run").await;
    browser.sees("the pool <b>edge</b> has none").await;
    let launch = server.launch.clone().env("FURROW_ADDRESS", &server.url).env("FURROW_WORK_DIR", server.path("work"));
    let executor = launch.env("FURROW_EXECUTOR_TOKEN", token.as_str().unwrap()).spawn("executor");
    browser.sees("): at gate go").await;
    browser.click(ORG).await;
    browser.click("Executors").await;
    browser.sees("Apply of app").await;
    browser.click("Apply of app").await;

    executor.signal(rustix::process::Signal::STOP);
    browser.sees("Missing from state").await;
    server.open("go");
    let is_whole = |candidate: &Value| candidate["attributes"]["resource-count"] == 3;
    until("the late write", async || workspace.candidates().await.into_iter().find(is_whole)).await;
    browser.click("Look for recovery candidates").await;
    browser.click("Inspect").await;
    browser.sees("terraform_data.third").await;
    browser.click("Make it the current state").await;
    browser.click("Unlock").await;
    assert_eq!(workspace.resources().await, ["first", "second", "third"]);
    assert_eq!(workspace.attributes().await["locked"], false);
}

#[tokio::test]
async fn an_owner_invites_a_reviewer_who_approves_a_run() {
    let (server, browser) = tokio::join!(Server::with(&[("FURROW_ADMIN_PASSWORD", PASSWORD)]), Browser::start());
    let workspace = server.project("app", ECHO, json!({"auto-apply": true})).await;
    let secret =
        async || browser.evaluate("document.getElementById('secret').innerText").await.as_str().unwrap().to_owned();
    browser.sign_in(&server, PASSWORD).await;
    browser.click("Teams").await;
    browser.fill("Name", "reviewers").await;
    browser.click("Create team").await;
    browser.choose("Read the audit log").await;
    browser.click("Save").await;
    browser.sees("The settings are saved.").await;
    browser.click("Members").await;
    browser.fill("Email address", "reviewer@example.invalid").await;
    browser.choose("Into the team reviewers").await;
    browser.click("Create invitation").await;
    browser.sees("Send this link").await;
    let invitation = secret().await;

    browser.click("Workspaces").await;
    browser.click("app").await;
    browser.click("Settings").await;
    browser.click("Access").await;
    browser.choose("Custom access").await;
    browser.choose("read-outputs").await;
    browser.click("Save access").await;
    browser.sees("State: read-outputs").await;
    browser.fill("Approvals before an apply", "1").await;
    browser.choose("Members of reviewers").await;
    browser.click("Save rule").await;
    browser.click("Cloud access").await;
    browser.sees("workspace:app:run_phase:apply").await;
    browser.click("Start run").await;
    browser.sees("Waiting for 1 approval from the team reviewers").await;
    browser.click("Sign out").await;

    browser.go(&invitation).await;
    browser.sees("Join acme").await;
    browser.fill("Username", "reviewer").await;
    browser.fill("New password", PASSWORD).await;
    browser.click("Create account and join").await;
    browser.sees("Waiting for your decision").await;
    browser.open("acme / app").await;
    browser.sees("Needs approval").await;
    browser.sees("It then applies at once.").await;
    let coloured = "getComputedStyle(document.querySelector('.ansi-3')).color";
    assert_eq!(browser.evaluate(coloured).await, "rgb(232, 189, 102)", "logs keep their colours under the policy");
    browser.click("Approve").await;
    browser.sees("1, by reviewer").await;
    workspace.latest_run().await.reaching("applied").await;
    assert_eq!(workspace.outputs().await["text"], "one");

    browser.click(ORG).await;
    browser.click("Audit log").await;
    browser.choose("reviewer").await;
    browser.click("Filter").await;
    browser.sees("run.approve").await;
    assert_eq!(browser.evaluate("document.querySelector('table').innerText.includes('run.create')").await, false);
}

#[tokio::test]
async fn in_a_browser_a_stale_form_shows_the_difference_and_a_double_click_acts_once() {
    let (server, browser) = Server::with_browser(&[("FURROW_LOCAL_SLOTS", "0")]).await;
    let workspace = server.project("app", ECHO, json!({"auto-apply": true})).await;
    browser.go(&format!("{}/app/acme/workspaces/app/settings", server.url)).await;
    workspace.update(json!({"auto-apply": false, "tag-names": ["theirs"], "description": HOSTILE})).await;
    browser.fill("Description", "Mine").await;
    browser.fill("Name", "not a name").await;
    browser.click("Save").await;
    browser.sees("Tags\tEmpty\ttheirs").await;
    browser.sees("You changed this too").await;
    assert_eq!(crate::looks::inspect(&browser, "outdated-form").await, [""; 0]);

    // The form that comes back from a refusal is still compared with what is stored.
    browser.click("Save only my changes").await;
    browser.sees("Name:").await;
    workspace.update(json!({"allow-destroy-plan": false, "tag-names": ["later"]})).await;
    browser.fill("Name", "app").await;
    browser.click("Save").await;
    browser.finds(r"/Tags\s+theirs\s+later/.test(document.body.innerText)").await;
    browser.click("Save only my changes").await;
    browser.sees("The settings are saved.").await;
    let saved = workspace.attributes().await;
    assert_eq!(
        json!([saved["description"], saved["auto-apply"], saved["allow-destroy-plan"], saved["tag-names"]]),
        json!(["Mine", false, false, ["later"]])
    );
    browser.click("Overview").await;

    // A form that arrives in an event keeps its text and its ticket while other parts of the page change.
    let (ann, _) = server.member_of("ann", &workspace, json!({"access": "write"})).await;
    ann.in_workspace(&workspace).act("lock").await.json();
    browser.fill("Type app to break the lock", "app").await;
    let values = "[...document.querySelectorAll('#lock input')].map(it => it.value)";
    let before = browser.evaluate(values).await;
    workspace.run(json!({"message": "From the API"})).await;
    browser.sees("From the API").await;
    assert_eq!((&browser.evaluate(values).await, &before[1]), (&before, &json!("app")));
    browser.click("Force unlock").await;
    assert_eq!(server.audit("filter[action]=workspace.force-unlock").await.len(), 1);

    let click = "[...document.querySelectorAll('button')].find(it => it.innerText == 'Start run').click()";
    while_locked(&server, async {
        browser.evaluate(&format!("[setTimeout(() => {click}, 100), setTimeout(() => {click}, 600)]")).await;
        await_blocked(&server, 1).await;
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        release(&server).await;
    })
    .await;
    browser.finds("location.pathname.includes('/runs/')").await;
    assert_eq!(server.list(&workspace.path("/runs")).await.len(), 2);
}
