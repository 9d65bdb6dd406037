//! Opens every page wide and narrow, in both themes, with hostile text wherever people can type.
//!
//! `FURROW_TEST_SCREENSHOTS=FOLDER` keeps a picture of each.

use crate::support::*;

/// The rules of axe whose verdict can change with the width or the theme.
const VISUAL_RULES: [&str; 5] =
    ["button-name", "color-contrast", "link-in-text-block", "link-name", "scrollable-region-focusable"];

/// Returns what is wrong with the page that is open.
pub async fn inspect(browser: &Browser, name: &str) -> Vec<String> {
    let mut faults = Vec::new();
    if browser.evaluate("document.querySelector('#pwned, body script, body img') === null").await != true {
        faults.push("took text for markup".to_owned());
    }
    let unguarded = "[...document.forms].filter(it => it.method == 'post' && !it.elements._form)
        .map(it => it.getAttribute('action')).filter(action => !['/login', '/logout'].includes(action))";
    let unguarded = browser.evaluate(unguarded).await;
    if unguarded != json!([]) {
        faults.push(format!("has forms without a ticket: {unguarded}"));
    }
    // A theme changes no sizes, so the other two pairs are only for pictures.
    let pairs = if std::env::var_os("FURROW_TEST_SCREENSHOTS").is_some() { 4 } else { 2 };
    for (width, theme) in [(1200, "light"), (375, "dark"), (375, "light"), (1200, "dark")].into_iter().take(pairs) {
        browser.set_width_and_theme(width, theme).await;
        if browser.evaluate("document.body.scrollWidth <= document.body.clientWidth").await != true {
            faults.push(format!("is wider than {width}"));
        }
        faults.extend(browser.accessibility_violations(if width > 700 { &[] } else { &VISUAL_RULES }).await);
        browser.screenshot(&format!("{name}-{width}-{theme}")).await;
    }
    browser.set_width_and_theme(1200, "light").await;
    faults.into_iter().map(|fault| format!("{name}: {fault}")).collect()
}

#[tokio::test]
async fn every_page_keeps_text_as_text_fits_a_phone_and_passes_axe() {
    let (server, browser) = Server::with_browser(&[]).await;
    let mut faults = inspect(&browser, "no-workspaces").await;
    let (text, named) = (json!(HOSTILE), json!({"name": HOSTILE, "description": HOSTILE}));
    let hostile = format!(
        r#"resource "terraform_data" "odd" {{
             for_each = toset([{text}])
             input    = {{ (each.key) = each.key }}
             provisioner "local-exec" {{
               command     = "echo \"$TEXT\"; {}; false"
               environment = {{ TEXT = each.key }}
             }}
           }}"#,
        server.gate("go")
    );
    let (_, _, clean) = server.scene("shop", "tofu", "", "Move the database to Postgres 17").await;
    let (repo, workspace, run) = server.scene("odd", "tofu", &hostile, HOSTILE).await;
    workspace.update(json!({"description": HOSTILE})).await;
    let variable =
        workspace.variable(json!({"key": "ODD", "category": "env", "value": HOSTILE, "description": HOSTILE})).await;
    server.create(&format!("/runs/{}/comments", run.id), json!({"body": HOSTILE})).await;
    let project = server.create(&format!("/organizations/{ORG}/projects"), named.clone()).await;
    let set = server.create(&format!("/organizations/{ORG}/varsets"), named.clone()).await;
    server.create(&format!("/organizations/{ORG}/agent-pools"), named).await;
    let (_, team) = server.member_of("reviewer", &workspace, json!({"access": "read"})).await;
    let fresh = server.project("fresh", &format!("variable \"region\" {{ description = {text} }}"), json!({})).await;
    fresh.upload(&state("a", 1, HOSTILE), false).await.json();
    fresh.upload(&state("b", 1, "refused"), false).await;
    server.call("POST", &fresh.path("/actions/lock"), json!({"reason": HOSTILE})).await.json();
    let host = StandIn::start(Dialect::Github, server.path("host")).await;
    let infra = host.repo("infra", &[("main.tf", ECHO)]);
    let (pull, head) = host.propose(&infra, "fork", &[(HOSTILE, "")]);
    server.ssh_key(HOSTILE, &new_key(&server.path("key"))).await;
    let candidate = fresh.candidates().await[0]["id"].take();

    // The run's log, progress and failure arrive as events.
    browser.go(&run.page()).await;
    run.act("apply").await.json();
    browser.sees("): at gate go").await;
    assert_has(&browser.text().await, &format!("(local-exec): {HOSTILE}"));
    faults.extend(inspect(&browser, "run-applying").await);
    server.open("go");
    browser.sees("What the apply did").await;
    faults.extend(inspect(&browser, "run-failed").await);

    // Go from a new connection to an approved fork by using only the pages.
    browser.go(&format!("{}/app/{ORG}/version-control", server.url)).await;
    browser.choose("GitHub Enterprise").await;
    browser.click("Connect a host").await;
    browser.fill("Name", HOSTILE).await;
    browser.fill("Address", &host.url).await;
    browser.fill("Access token", "hush-wrong").await;
    browser.click("Test and save").await;
    browser.sees("refused the connection's credentials").await;
    assert_lacks(&browser.html().await, "hush-wrong");
    browser.fill("Access token", HOST_TOKEN).await;
    browser.click("Test and save").await;
    faults.extend(inspect(&browser, "connection").await);
    browser.click("New workspace").await;
    browser.finds("document.querySelector('#repositories [value=\"acme/infra\"]') !== null").await;
    browser.fill("Repository", "acme/infra").await;
    browser.click("Find branches and folders").await;
    browser.click("Create workspace").await;
    browser.click("Start run").await;
    browser.sees("Needs confirmation").await;
    browser.go(&format!("{}/app/{ORG}/workspaces/infra", server.url)).await;
    browser.click("Pushes and pull requests").await;
    browser.sees("Registered").await;
    host.tell_of_pull(pull).await;
    browser.sees("waits for a member to approve").await;
    faults.extend(inspect(&browser, "deliveries").await);
    browser.click("#1 fork").await;
    faults.extend(inspect(&browser, "pull-request").await);
    browser.click(&format!("Approve {} and plan", &head[..10])).await;
    browser.sees("terraform_data in 1 workspace").await;
    faults.extend(inspect(&browser, "change-set").await);
    browser.go(&format!("{}/app/{ORG}/discover", server.url)).await;
    assert_lacks(&browser.text().await, "list=");
    infra.commit(&[("envs/dev/main.tf", ECHO)]);
    browser.fill("Repository", "acme/infra").await;
    browser.click("Propose workspaces").await;
    faults.extend(inspect(&browser, "discover").await);
    browser.click("Create workspaces").await;
    browser.sees("Workspaces created: 1").await;
    browser.go(&format!("{}/app/{ORG}/workspaces/infra/triggers", server.url)).await;
    browser.fill("Upstream workspace", "envs-dev").await;
    browser.click("Add dependency").await;
    browser.sees("Remove").await;
    faults.extend(inspect(&browser, "triggers").await);

    let address =
        url::form_urlencoded::byte_serialize(format!("terraform_data.odd[{text}]").as_bytes()).collect::<String>();
    let invitation = json!({"email": "new@example.invalid"});
    let invitation = server.send("POST", &format!("/organizations/{ORG}/organization-memberships"), invitation).await;
    server.create("/organizations/acme/freezes", json!({"reason": HOSTILE, "exception-team-id": team})).await;
    server.create("/organizations/acme/explorer/views", json!({"name": HOSTILE, "query-type": "modules"})).await;
    server
        .create(&format!("/teams/{team}/ci-rules"), json!({"issuer": "https://ci.invalid", "claims": {"sub": HOSTILE}}))
        .await;
    let rehearsal = server
        .furrow(&["rehearsal", "start", ORG, "--engine-version=~> 1.9", "--workspaces=odd,fresh", "--json"], "")
        .await;
    let rehearsal = serde_json::from_str::<Value>(&rehearsal.out).unwrap()["id"].take();
    let differences = json!([{"address": HOSTILE, "detail": HOSTILE}]);
    let comparison = json!({"verdict": "differs", "summary": HOSTILE, "differences": differences});
    let record =
        json!({"source": "tfe", "source-url": "a", "source-id": "b", "status": "shadow", "comparison": comparison});
    server.send("PUT", &server.empty_workspace(ORG, "shadow").await.path("/import"), record).await.json();
    server.empty_workspace(ORG, "net").await.update(json!({"global-remote-state": true})).await;
    server.add_readers(498).await;
    let mut pages = vec![
        ("rehearsal".to_owned(), format!("{}/app/{ORG}/rehearsals/{}", server.url, text_of(&rehearsal))),
        ("run".to_owned(), clean.page()),
        ("bulk-preview".into(), format!("{}/app/{ORG}/bulk-actions?all=true&operation=lock", server.url)),
        ("log".into(), format!("{}/logs/apply?line=8#L8", run.page())),
        ("invitation".into(), invitation.attribute("invitation-url")),
        ("reset".into(), server.send("POST", "/admin/users", json!({"username": "new"})).await.attribute("reset-url")),
    ];
    let of_site = "app account docs/how-to/variables.md docs?q=state components search?q=o login admin/users admin/audit admin/keys admin/scim absent \
        oauth/authorize?redirect_uri=http://localhost:10000/login";
    let of_organization = format!(
        "workspaces runs pull-requests change-sets new-workspace projects projects/{project}/access variable-sets variable-sets/{set} version-control executors teams \
         teams/{team} teams/{team}/ci-rules members audit tokens settings freezes imports map requirements rehearsals explorer explorer?type=resources"
    );
    let of_workspaces = format!(
        "odd odd/runs odd/variables odd/variables/{variable} odd/cloud-access odd/resources odd/resource?address={address} odd/graph \
         odd/compare odd/inherited odd/access odd/settings odd/settings?section=source odd/settings?section=deletion odd/new-run fresh/missing-variables fresh/state fresh/recovery/{}",
        candidate.as_str().unwrap()
    );
    pages.push(("home".into(), server.url.clone()));
    for (folder, paths) in [("", of_site), ("app/acme/", &of_organization), ("app/acme/workspaces/", &of_workspaces)] {
        let name = |path: &str| {
            path.replace("settings?section=", "")
                .chars()
                .take(24)
                .collect::<String>()
                .replace(|c: char| !c.is_alphanumeric(), "-")
        };
        pages.extend(paths.split(' ').map(|path| (name(path), format!("{}/{folder}{path}", server.url))));
    }
    for (name, url) in pages {
        browser.go(&url).await;
        assert_eq!(browser.evaluate("document.title.startsWith('404')").await, name == "absent", "{url}");
        faults.extend(inspect(&browser, &name).await);
    }

    repo.git(&["branch", "<img/id=pwned>"]);
    repo.commit(&[(&format!("{HOSTILE}/main.tf"), "")]);
    browser.go(&format!("{}/app/{ORG}/new-workspace", server.url)).await;
    browser.fill("Repository", &repo.url).await;
    browser.click("Find branches and folders").await;
    faults.extend(inspect(&browser, "new-workspace-found").await);
    browser.fill("Name", HOSTILE).await;
    browser.click("Create workspace").await;
    faults.extend(inspect(&browser, "new-workspace-refused").await);
    assert!(faults.is_empty(), "{}", faults.join("\n"));

    browser.evaluate("document.body.append(document.createElement('button'))").await;
    assert_has(&browser.accessibility_violations(&[]).await.join(""), "button-name");
}
