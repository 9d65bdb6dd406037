//! Sets up each kind of automation through the pages, with hostile text wherever people can type.

use crate::looks::inspect;
use crate::support::*;

#[tokio::test]
async fn from_a_workflow_and_a_policy_to_an_override_a_finding_and_a_schedule() {
    let (server, browser) = Server::with_browser(&[]).await;
    let code = format!(
        "resource \"terraform_data\" \"odd\" {{\n for_each = toset([{}])\n input = timestamp()\n}}",
        json!(HOSTILE)
    );
    let app = server.project("app", &code, json!({})).await;
    app.variable(json!({"key": "ODD", "category": "env", "value": HOSTILE})).await;
    let (open, mut faults) =
        (async |page: &str| browser.go(&format!("{}/app/{ORG}/{page}", server.url)).await, Vec::new());

    open("workflows").await;
    browser.click("security-scan").await;
    browser.fill("Name", HOSTILE).await;
    browser.paste_code("steps:\n- type: plan\n- type: aply").await;
    browser.click("Create workflow").await;
    browser.sees("Line 3").await;
    faults.extend(inspect(&browser, "workflows").await);
    let report = r#"printf '# Costs\n| What | Price |\n|--|--|\n| a | 1 |\n\n%s' "$ODD" > "$FURROW_REPORT""#;
    browser
        .fill("YAML", &format!("steps:\n- type: plan\n- type: script\n  run: {}\n- type: apply", json!(report)))
        .await;
    browser.click("Create workflow").await;
    faults.extend(inspect(&browser, "workflow").await);

    open("new-policy").await;
    browser.fill("Name", "budget").await;
    browser.choose("Soft-mandatory: it blocks until it is overridden").await;
    browser.paste_code("package terraform\ndeny contains input.plan.resource_changes[_].address").await;
    faults.extend(inspect(&browser, "policy").await);
    browser.click("Save policy").await;
    browser.click("New set").await;
    browser.fill("Name", "house").await;
    browser.fill("Description", HOSTILE).await;
    browser.fill("In these workspaces", "app").await;
    browser.evaluate("document.querySelector('[name=policy]').click()").await;
    faults.extend(inspect(&browser, "policy-set").await);
    browser.click("Save set").await;
    faults.extend(inspect(&browser, "policies").await);

    open("workspaces/app/settings?section=applying").await;
    browser.evaluate("document.querySelector('#workflow').selectedIndex = 1").await;
    browser.click("Save").await;
    open("workspaces/app/health").await;
    browser.evaluate("document.querySelector('[name=convergence]').click()").await;
    browser.click("Save").await;
    browser.click("Start run").await;
    browser.sees("To override it").await;
    browser.sees("Price").await;
    faults.extend(inspect(&browser, "run-override").await);
    browser.fill("Comment", HOSTILE).await;
    browser.click("Override").await;
    browser.click("Confirm and apply").await;
    browser.sees("never-converges").await;

    open("new-policy?example=small-changes").await;
    browser.paste_code("package terraform\n\ndeny contains if {").await;
    browser.click("Try it").await;
    browser.finds("document.querySelector('.pce-line[data-fault]').textContent.startsWith('deny contains if')").await;
    browser.paste_code("package terraform\ndeny contains input.run.workspace.name").await;
    browser.click("Try it").await;
    browser.finds("/It fails[^]*app$/.test(document.querySelector('#trial').innerText)").await;
    browser.finds("document.querySelector('.token.keyword').textContent == 'package'").await;
    faults.extend(inspect(&browser, "policy-tried").await);

    open("workspaces/app/health").await;
    browser.click("Check now").await;
    browser.sees("Planned and finished").await;
    open("drift").await;
    browser.sees("No drift").await;
    faults.extend(inspect(&browser, "drift").await);
    open("workspaces/app/health").await;
    faults.extend(inspect(&browser, "health").await);
    open("health").await;
    faults.extend(inspect(&browser, "findings").await);
    browser.click("Mute").await;
    browser.sees("No findings are open").await;

    open("workspaces/app/schedules").await;
    browser.fill("When", "30 6 29 2 *").await;
    browser.fill("Time zone", "Europe/Berlin").await;
    browser.fill("Message of its runs", HOSTILE).await;
    browser.click("Save schedule").await;
    browser.fill("After this much inactivity", "14d").await;
    browser.click("Save auto-destroy").await;
    browser.sees("unless it is used before then").await;
    browser.finds("document.querySelector('time[datetime$=\"-02-29T05:30:00Z\"]') !== null").await;
    faults.extend(inspect(&browser, "schedules").await);

    open("workspaces/app/notifications").await;
    browser.fill("Name", HOSTILE).await;
    browser.fill("Webhook address", &format!("{}/healthz", server.url)).await;
    browser.fill("Token", "hush-token").await;
    browser.click("Save notification").await;
    browser.click("Send a test").await;
    browser.sees("The answer was 405").await;
    assert_lacks(&browser.html().await, "hush-token");
    faults.extend(inspect(&browser, "notification").await);
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}
