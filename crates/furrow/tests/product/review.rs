//! The page of a run.

use rustix::process::Signal;

use crate::support::*;

async fn changes(browser: &Browser) -> Vec<String> {
    let all = "[...document.querySelectorAll('#plan :is(h3, h4, summary)')].map(it => it.innerText.replace(/\\s+/g, ' ').trim())";
    serde_json::from_value(browser.evaluate(all).await).unwrap()
}

#[tokio::test]
async fn a_plan_shows_what_is_dangerous_first_and_nothing_sensitive() {
    let (server, browser) = Server::with_browser(&[]).await;
    for engine in ENGINES {
        let gated = format!(
            "resource \"terraform_data\" \"slow\" {{\n provisioner \"local-exec\" {{ command = \"{}\" }}\n}}",
            server.gate(engine)
        );
        let (_, workspace, run) = server.scene(engine, engine, &gated, "Move to Postgres 17").await;
        browser.go(&run.page()).await;
        let wanted = [
            "Destroyed or replaced",
            "replace terraform_data.database forced by triggers_replace The old object is destroyed first.",
            "module.web",
            "destroy module.web.terraform_data.server[2] Its index is now beyond count.",
            "Resources",
            "update terraform_data.policy",
            "update terraform_data.script",
            "create terraform_data.cache",
            "create terraform_data.slow",
            "import terraform_data.bucket",
            "move terraform_data.jobs moved from terraform_data.queue",
            "Outputs",
            "update engine",
            "update password",
        ];
        assert_eq!(changes(&browser).await, wanted, "{engine}");
        let text = browser.text().await;
        for words in [
            "by admin through the API",
            "Move to Postgres 17 by Test",
            "input.Statement[0].Action[1]",
            "+ serve --port 8080",
        ] {
            assert_has(&text, words);
        }
        assert_lacks(&browser.html().await, "hush");

        browser.fill("Address, attribute or value", "deleteobject").await;
        browser.click("Filter").await;
        assert_eq!(changes(&browser).await, ["Resources", "update terraform_data.policy"]);
        browser.click("Confirm and apply").await;
        browser.finds("/slow\\s+Creating/.test(document.getElementById('plan').innerText)").await;
        browser.sees("6 of 7 steps done").await;
        browser.fill("Comment", "Half typed").await;
        server.open(engine);
        browser.finds("/slow\\s+Created/.test(document.getElementById('plan').innerText)").await;
        browser.finds("document.getElementById('status').innerText == 'Applied'").await;
        assert_eq!(browser.evaluate("document.querySelector('[name=comment]').value").await, "Half typed");
        assert_lacks(&browser.html().await, "hush");

        browser.go(&workspace.run(json!({"is-destroy": true})).await.page()).await;
        browser.fill("Comment", "Not needed").await;
        browser.click("Confirm and destroy").await;
        browser.sees("Nothing was changed").await;
        assert_lacks(&browser.html().await, "hush");
        browser.fill(&format!("Type {engine} to confirm"), engine).await;
        browser.click("Confirm and destroy").await;
        browser.sees("Not needed").await;
        browser.finds("document.getElementById('status').innerText == 'Applied'").await;
        assert_eq!(workspace.resources().await, [""; 0]);
    }
}

#[tokio::test]
async fn drift_and_diagnostics_are_shown_with_their_place() {
    let (server, browser) = Server::with_browser(&[]).await;
    let repo = server.repo(
        "app",
        &[("main.tf", "resource \"local_file\" \"note\" {\n  filename = \"note\"\n  content  = \"a\"\n}\n")],
    );
    let workspace = server.workspace("app", &repo, json!({})).await;
    workspace.apply().await;
    // The next checkout lacks the file.
    let run = workspace.plan().await;
    browser.go(&run.page()).await;
    browser.open("1 drifted").await;
    assert_eq!(changes(&browser).await[1], "deleted local_file.note");
    browser.click("Discard").await;

    repo.commit(&[("more.tf", "\noutput \"broken\" {\n  value = upper(local.absent)\n}\n")]);
    browser.click("Run again").await;
    browser.sees("Error: Reference to undeclared local value more.tf:3").await;
    assert_eq!(browser.evaluate("document.querySelector('.diagnostic mark').innerText").await, "local.absent");
    let told = server.list(&format!("/runs/{}/diagnostics", workspace.latest_run().await.id)).await;
    assert_eq!((&told[0]["attributes"]["file"], &told[0]["attributes"]["line"]), (&json!("more.tf"), &json!(3)));
    browser.click("Furrow").await;
    browser.sees("Latest run failed").await;
}

async fn elements(browser: &Browser) -> u64 {
    browser.evaluate("document.querySelectorAll('*').length").await.as_u64().unwrap()
}

#[tokio::test]
async fn a_log_resumes_after_an_outage_and_neither_100_mb_nor_5000_resources_fill_the_page() {
    let (mut server, browser) = Server::with_browser(&[("FURROW_LOCAL_SLOTS", "0"), ("FURROW_LEASE", "1h")]).await;
    let pool = server.pool("played").await;
    let run = server.project("app", ECHO, json!({"agent-pool-id": pool.id})).await.run(json!({})).await;
    // A real engine would take long over this much output.
    let mut executor = Played::claim(server.retrying(), &pool.token).await;
    executor.say("one\n").await;
    browser.go(&run.page()).await;
    executor.say("\x1b[32mtwo\x1b[0m\nthr").await;
    browser.finds("document.querySelector('.log .ansi-2').innerText == 'two'").await;
    server.restart(Signal::KILL).await;
    executor.say("ee\n").await;
    browser.sees("three").await;
    let lines = "[...document.querySelectorAll('#plan-log > div')].map(line => line.textContent)";
    assert_eq!(browser.evaluate(lines).await, json!(["1one", "2two", "3three"]));

    let filler = "x".repeat(490);
    executor.say(&(4..=210_000).map(|number| format!("line {number}. {filler}\n")).collect::<String>()).await;
    browser.sees("line 210000.").await;
    assert!(executor.log_size > 100 << 20 && elements(&browser).await < 6000);

    let resource = |number: u32| {
        let change = json!({"actions": [if number == 4321 { "delete" } else { "create" }], "after": {"size": number}});
        json!({"address": format!("a.many[{number}]"), "change": change})
    };
    let (plan, mut review) = (json!({"resource_changes": (0..5000).map(resource).collect::<Vec<_>>()}), Vec::new());
    furrow_model::plan::review::write(plan.to_string().as_bytes(), &|text| text.into(), &mut review).unwrap();
    executor.put("artifacts/review", review).await;
    executor.put("outcome", json!({"result": "planned", "changes": true, "counts": {}}).to_string()).await;
    browser.sees("4999 to create").await;
    assert_eq!(changes(&browser).await[1], "destroy a.many[4321]");
    assert!(elements(&browser).await < 8000);
    browser.click("Next").await;
    browser.sees("Page 2 of 50").await;

    browser.click("Search the plan log").await;
    browser.fill("Text to find", "LINE 123456.").await;
    browser.click("Find").await;
    browser.sees("Lines that match: 1.").await;
    browser.click("123456").await;
    browser.finds("document.querySelector(':target').textContent.startsWith('123456line 123456.')").await;
    browser.click("End").await;
    browser.sees("line 210000.").await;
    assert!(elements(&browser).await < 6000);
}

#[tokio::test]
async fn lists_are_live_and_filtered_and_end_with_the_right_to_see_them() {
    let (server, browser) = Server::with_browser(&[]).await;
    let (app, other) = (server.project("app", ECHO, json!({})).await, server.project("other", ECHO, json!({})).await);
    other.act("lock").await.json();
    let names = |wanted: &str| {
        format!("[...document.querySelectorAll('#list a > strong')].map(it => it.innerText).join() == '{wanted}'")
    };
    browser.finds(&names("app,other")).await;
    browser.click("Locked 1").await;
    browser.finds(&names("other")).await;
    browser.click("All 2").await;
    browser.click("Needs attention 0").await;
    browser.sees("No workspace matches").await;
    let run = app.plan().await;
    browser.finds(&names("app")).await;

    let (reader, _) = server.member_of("reader", &app, json!({"access": "read"})).await;
    let (stranger, _) = server.member("stranger", &[]).await;
    assert_lacks(&stranger.page("/").await.text, &run.id);
    let home = reader.page("/").await.text;
    assert!(home.contains(&format!("recent-{}", run.id)) && !home.contains("Waiting for your decision"), "{home}");
    browser.click("Furrow").await;
    browser.sees("Waiting for your decision").await;
    run.act("discard").await.json();
    browser.sees("Nothing. Runs that wait").await;

    let session = server.list("/account/sessions").await[0]["id"].take();
    server.call("DELETE", &format!("/account/sessions/{}", session.as_str().unwrap()), Value::Null).await.json();
    let unseen = app.plan().await;
    browser.sees("You are signed out.").await;
    assert_lacks(&browser.html().await, &unseen.id);
}
