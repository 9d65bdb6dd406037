//! The frame, the search and the workspace list in Firefox, with hundreds of workspaces.

use crate::looks::inspect;
use crate::support::*;

/// Adds 300 workspaces with long names and tags. Their runs are copies of the first, and some have failed.
const MULTIPLY: &str = "
    CREATE TEMP TABLE new AS
        SELECT gen_random_uuid() AS workspace, gen_random_uuid() AS run,
               (ARRAY['payments', 'identity', 'data-platform', 'edge', 'customer-notifications-and-messaging'])[n % 5 + 1]
               || '-' || (ARRAY['prod', 'staging', 'dev'])[n % 3 + 1] || '-eu-west-' || n AS name,
               jsonb_build_object('env', (ARRAY['prod', 'staging', 'dev'])[n % 3 + 1]) AS tags,
               CASE WHEN n % 20 = 9 THEN 'errored' WHEN n % 45 = 4 THEN 'discarded' ELSE 'applied' END AS status, n
        FROM generate_series(1, 300) n;
    CREATE TEMP TABLE model AS SELECT * FROM runs ORDER BY position LIMIT 1;
    INSERT INTO workspaces (id, organization_id, project_id, name, tags, identifier, repository_id, working_directory)
        SELECT n.workspace, w.organization_id, w.project_id, n.name, n.tags, w.identifier, w.repository_id, 'stacks/' || n.name
        FROM new n, workspaces w WHERE w.name = 'app';
    INSERT INTO runs (id, workspace_id, status, message, origin, plan_only, save_plan, auto_apply, spec, pool_id, binding, created_at, finished_at, wave)
        SELECT run, workspace, n.status, 'Raise the limits of the queue workers', origin, false, false, true, spec, pool_id, binding,
               now() - make_interval(hours => n.n), now(), run FROM new n, model;
    INSERT INTO steps (id, run_id, position, kind, status)
        SELECT gen_random_uuid(), run, s.position, kind, 'errored' FROM new, steps s WHERE s.run_id = (SELECT id FROM model);
    UPDATE workspaces w SET current_run_id = r.id, run_status = r.status, last_run_position = r.position
        FROM new n JOIN runs r ON r.id = n.run WHERE w.id = n.workspace";

#[tokio::test]
async fn workspaces_are_found_selected_and_changed_together() {
    let (server, browser) = Server::with_browser(&[]).await;
    let app = server.project("app", ECHO, json!({})).await;
    let set = server.create("/organizations/acme/varsets", json!({"name": "shared", "global": true})).await;
    for (key, hcl) in [("text", false), ("unused", false), ("unused_list", true)] {
        server
            .create(&format!("/varsets/{set}/relationships/vars"), json!({"key": key, "value": "[1]", "hcl": hcl}))
            .await;
    }
    let applied = app.apply().await;
    assert_eq!(app.outputs().await["text"], "[1]");
    assert_lacks(&format!("{}{}", applied.log("plan").await, applied.log("apply").await), "undeclared");
    server.sql(MULTIPLY).await.exits(0, "");
    server.create("/organizations", json!({"name": "rival"})).await;
    let list = format!("{}/app/{ORG}/workspaces", server.url);

    // A selection outlasts a live update of the list.
    browser.go(&list).await;
    browser.press("Select app").await;
    app.act("lock").await.json();
    browser.sees("Locked 1").await;
    let mut faults = inspect(&browser, "many-workspaces").await;
    browser.choose("Unlock").await;
    browser.click("Preview").await;
    browser.click("Confirm for 1 workspace").await;
    browser.sees("Finished.").await;
    assert_eq!(app.attributes().await["locked"], false);

    browser.go(&list).await;
    browser.click("Errored 15").await;
    browser.fill("Tags", "env=prod").await;
    browser.choose("Select all 5 that match").await;
    browser.choose("Add tags").await;
    browser.click("Preview").await;
    browser.fill("Tags", "triage").await;
    browser.click("Preview").await;
    browser.sees("Tags: env=prod → env=prod, triage").await;
    faults.extend(inspect(&browser, "bulk-tags").await);
    browser.click("Confirm for 5 workspaces").await;
    browser.sees("Done: 5").await;
    faults.extend(inspect(&browser, "bulk-done").await);
    server.furrow(&["workspace", "bulk", ORG, "--tags", "triage", "lock", "--yes"], "").await.exits(0, "done");
    assert_eq!(server.list("/organizations/acme/workspaces?filter[status]=locked").await.len(), 5);

    browser.type_keys("/").await;
    browser.type_keys("app variables").await;
    browser.finds("document.querySelector('#palette-hits a').innerText.includes('acme / app')").await;
    faults.extend(inspect(&browser, "search-dialog").await);
    let (arrow_down, enter) = ("\u{e015}", "\u{e007}");
    browser.type_keys(arrow_down).await;
    browser.type_keys(enter).await;
    browser.sees("New variable").await;

    browser.click("Overview").await;
    browser.finds("document.querySelector('#resource-table').innerText.includes('terraform_data.')").await;
    faults.extend(inspect(&browser, "overview").await);
    browser.evaluate("navigator.clipboard.writeText = async text => { window.copied = text }").await;
    browser.evaluate("document.querySelector('.about .copy').click()").await;
    browser.finds(&format!("window.copied == '{}'", app.id)).await;
    let hover = "document.querySelector('time').dispatchEvent(new Event('pointerover', {bubbles: true}))";
    browser.finds(&format!("{hover} && /day/.test(document.querySelector('time').title)")).await;

    browser.go(&applied.page()).await;
    for (button, open) in [("Collapse all", "== 0"), ("Expand all", "> 1")] {
        browser.press(button).await;
        browser.finds(&format!("document.querySelectorAll('.change[open]').length {open}")).await;
    }

    // Revoking a token asks first.
    browser.click("Tokens").await;
    browser.click("Create organization token").await;
    browser.press("Revoke").await;
    browser.sees("This cannot be undone.").await;
    faults.extend(inspect(&browser, "dialog").await);
    browser.click("Revoke for good").await;
    browser.sees("Create organization token").await;

    browser.choose(ORG).await;
    browser.click("rival").await;
    browser.sees("No workspaces yet").await;
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}
