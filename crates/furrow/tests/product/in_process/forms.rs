//! Forms that are sent late or twice.

use std::collections::BTreeSet;

use crate::support::*;

const TICKET: &str = r#"<input type="hidden" name="_form" value=""#;
const APP: &str = "/app/acme/workspaces/app";

/// A form of a page that has been loaded, which can be sent any number of times.
#[derive(Clone)]
struct Form {
    action: String,
    ticket: String,
}

/// Returns the start tag of each POST form in `html`, with its ticket if it has one.
fn post_forms(html: &str) -> Vec<(&str, Option<&str>)> {
    let forms = html.split("<form").skip(1).map(|rest| rest.split_once('>').unwrap());
    let posting = forms.filter(|(tag, _)| tag.to_lowercase().contains("post") && tag.contains("method"));
    posting.map(|(tag, rest)| (tag, rest.strip_prefix(TICKET).and_then(|rest| rest.split('"').next()))).collect()
}

impl Form {
    /// The first form in `page` that posts to `action`.
    #[track_caller]
    fn find(page: &Reply, action: &str) -> Self {
        let is_wanted = |tag: &str| tag.contains(&format!("action=\"{action}\"")) || !tag.contains("action=");
        let found = post_forms(&page.text).into_iter().find(|(tag, _)| is_wanted(tag));
        let ticket = found.and_then(|(_, ticket)| ticket).unwrap_or_else(|| panic!("no {action} in:\n{}", page.text));
        Self { action: action.to_owned(), ticket: ticket.to_owned() }
    }

    async fn open(client: &Client, page: &str, action: &str) -> Self {
        Self::find(&client.page(page).await, action)
    }

    async fn send(&self, client: &Client, fields: &[(&str, &str)]) -> Reply {
        client.submit(&self.action, &[&[("_form", self.ticket.as_str())], fields].concat()).await
    }

    async fn upload(&self, client: &Client, boundary: &str, file: &str) -> Reply {
        let part =
            |name, text| format!("--{boundary}\r\nContent-Disposition: form-data; name={name}\r\n\r\n{text}\r\n");
        let body = part("\"_form\"", self.ticket.as_str()) + &part("\"file\"; filename=\"a\"", file);
        let request = client.anonymous("POST", &self.action).body(format!("{body}--{boundary}--\r\n"));
        Reply::to(request.header("content-type", format!("multipart/form-data; boundary={boundary}"))).await
    }
}

#[track_caller]
fn assert_refused(reply: &Reply, words: &[&str]) {
    assert_eq!(reply.status, 409, "{}", reply.text);
    words.iter().for_each(|words| assert_has(&reply.text, words));
}

async fn owner(server: &TestApp) -> Person {
    let person = server.person("olga").await;
    server.join(ORG, &person, &[&server.owners(ORG).await]).await;
    person
}

#[tokio::test]
async fn a_repeated_form_gets_the_first_answer_from_any_server() {
    let server = TestApp::start().await;
    let (olga, workspace) = (owner(&server).await, server.project("app", ECHO, json!({})).await);
    let twin = server.twin().await;
    let mut elsewhere = olga.client.clone();
    elsewhere.url = twin.url.clone();

    // The first request is dropped while it waits for the workspace, as a browser drops it on a second click.
    let start = Form::open(&olga, APP, &format!("{APP}/new-run")).await;
    let (here, there, ()) = while_locked(&server, async {
        tokio::select! {
            _ = start.send(&olga, &[]) => panic!("the request did not wait for the lock"),
            () = await_blocked(&server, 1) => {}
        }
        tokio::join!(start.send(&olga, &[]), start.send(&elsewhere, &[]), release(&server))
    })
    .await;
    let runs = server.list(&workspace.path("/runs")).await;
    assert_eq!(runs.len(), 1);
    for reply in [here, there] {
        assert_has(reply.headers["location"].to_str().unwrap(), runs[0]["id"].as_str().unwrap());
    }

    let schedules = format!("{APP}/schedules");
    let form = Form::open(&olga, &schedules, &schedules).await;
    for (cron, status) in [("never", 422), ("@daily", 303), ("@daily", 303), ("@weekly", 303)] {
        assert_eq!(form.send(&olga, &[("cron", cron), ("paused", "true")]).await.status, status);
    }
    assert_eq!(server.list(&workspace.path("/schedules")).await.len(), 2);

    let invite = Form::open(&olga, "/app/acme/members", "/app/acme/members").await;
    let who = [("who", "new@example.invalid")];
    let (first, second) = tokio::join!(invite.send(&olga, &who), invite.send(&elsewhere, &who));
    assert_eq!(first.secret(), second.secret());
    let (guest, link) = (Client::new(&server.url, ""), first.secret());
    let (accept, account) = (Form::open(&guest, &link, &link).await, [("username", "new"), ("password", PASSWORD)]);
    accept.send(&guest, &account).await;
    assert_eq!(guest.signed_in(&accept.send(&guest, &account).await).page("/account").await.status, 200);

    // A token is shown again only to its session and only for a while, and no repeat replaces it.
    let (tokens, days) = (Form::open(&olga, "/app/acme/tokens", "/app/acme/tokens").await, [("days", "30")]);
    let token = tokens.send(&olga, &days).await.secret();
    assert_eq!(tokens.send(&elsewhere, &days).await.secret(), token);
    let stored = server.sql("SELECT encode(sealed_answer, 'escape') FROM form_submissions").await.exits(0, "");
    assert_lacks(&stored.out, &token);
    let other_session = server.signed_in(&server.sign_in("olga", PASSWORD).await);
    assert_refused(&tokens.send(&other_session, &days).await, &["already sent"]);
    server.advance(16 * MINUTE).await;
    assert_refused(&tokens.send(&olga, &days).await, &["already sent"]);
    assert_refused(&tokens.send(&olga, &[("days", "90")]).await, &["Organization token", "None"]);
    Client::new(&server.url, &token).get("/organizations/acme").await;

    let damaged = Form { ticket: "nonsense".into(), ..start };
    assert_refused(&damaged.send(&olga, &[]).await, &["out of date"]);
}

#[tokio::test]
async fn nobody_acts_on_a_state_a_lock_or_a_setting_that_they_did_not_see() {
    let server = TestApp::start().await;
    let (olga, workspace) = (owner(&server).await, server.project("app", ECHO, json!({})).await);
    let at = |page: &str| format!("{APP}/{page}");
    let (name, forced) = ([("confirmation", "app")], [("confirmation", "app"), ("force", "true")]);

    let first = workspace.upload(&state("a", 1, "one"), false).await.id();
    let upload = Form::open(&olga, &at("state"), &at("state")).await;
    for boundary in ["first-click", "and-the-second-click"] {
        assert_eq!(upload.upload(&olga, boundary, &state("a", 2, "two")).await.status, 303);
    }
    workspace.upload(&state("b", 1, "candidate"), false).await;
    let second = server.get(&workspace.path("/current-state-version")).await["id"].as_str().unwrap().to_owned();
    let candidate = at(&format!("recovery/{}", workspace.candidates().await[0]["id"].as_str().unwrap()));
    let roll_back = async |from: &str| {
        Form::open(&olga, &at(&format!("compare?from={from}&to={first}")), &at(&format!("state/{first}/roll-back")))
            .await
    };
    let stale = [
        roll_back(&second).await,
        Form::open(&olga, &candidate, &format!("{candidate}/promote")).await,
        Form::open(&olga, &at("settings?section=deletion"), &at("delete")).await,
    ];
    let third = workspace.upload(&state("a", 3, "three"), false).await.id();
    let reads = server.audit("").await.len();
    for form in stale {
        assert_refused(&form.send(&olga, &forced).await, &["Current state", &second, &third]);
    }
    assert_refused(&upload.upload(&olga, "another-file", &state("a", 9, "nine")).await, &["Current state", &third]);
    assert_eq!(server.audit("").await.len(), reads, "a comparison is no read by the user");

    // In the next two cases, the other write commits between the form's comparison with its page and the form's own
    // write.
    let form = roll_back(&third).await;
    let fourth = state("a", 4, "four");
    let (other, own, ()) = while_locked(&server, async {
        let own = async {
            await_blocked(&server, 1).await;
            form.send(&olga, &name).await
        };
        tokio::join!(workspace.upload(&fourth, false), own, async {
            await_blocked(&server, 2).await;
            release(&server).await
        })
    })
    .await;
    other.json();
    assert_refused(&own, &["Current state"]);
    assert_eq!(workspace.outputs().await["text"], "four");

    let form = Form::open(&olga, &at("access"), &at("approvals")).await;
    let ((), own, ()) = while_locked(&server, async {
        let own = async {
            await_blocked(&server, 1).await;
            form.send(&olga, &[("count", "0"), ("team", &server.owners(ORG).await)]).await
        };
        tokio::join!(workspace.update(json!({"required-approvals": 2})), own, async {
            await_blocked(&server, 2).await;
            release(&server).await
        })
    })
    .await;
    assert_refused(&own, &["Approvals before an apply"]);
    let resend = Form::find(&own, &form.action);
    let other_session = server.signed_in(&server.sign_in("olga", PASSWORD).await);
    assert_refused(&resend.send(&other_session, &[]).await, &["signed in again"]);
    assert_eq!(resend.send(&olga, &[]).await.status, 200);
    let saved = workspace.attributes().await;
    assert_eq!(json!([saved["required-approvals"], saved["approval-team-id"]]), json!([2, server.owners(ORG).await]));

    let (ann, team) = server.member_of("ann", &workspace, json!({"access": "write"})).await;
    workspace.act("lock").await.json();
    let unlock = Form::open(&olga, APP, &at("unlock")).await;
    workspace.act("unlock").await.json();
    ann.in_workspace(&workspace).act("lock").await.json();
    assert_refused(&unlock.send(&olga, &forced).await, &["User admin", "User ann"]);

    // The page that a saved form answers with is covered as well.
    let page = format!("/app/acme/teams/{team}");
    let saved = Form::open(&olga, &page, &page).await.send(&olga, &[("name", "ops")]).await;
    server
        .send("PATCH", &format!("/teams/{team}"), json!({"organization-access": {"read-audit-log": true}}))
        .await
        .json();
    assert_refused(&Form::find(&saved, &page).send(&olga, &[("name", "sre")]).await, &["Read the audit log"]);
    let delete = Form::find(&saved, &format!("{page}/delete"));
    assert_refused(&delete.send(&olga, &[("confirmation", "ops")]).await, &["Read the audit log"]);

    let start = Form::open(&olga, APP, &at("new-run")).await;
    workspace.update(json!({"auto-apply": workspace.attributes().await["auto-apply"] == false})).await;
    assert_refused(&start.send(&olga, &[]).await, &["Auto apply"]);

    let start = Form::open(&olga, APP, &at("new-run")).await;
    workspace.update(json!({"name": "renamed"})).await;
    server.workspace("app", &server.repo("other", &[("main.tf", ECHO)]), json!({})).await;
    assert_refused(&start.send(&olga, &[]).await, &["Workspace with this name"]);
}

#[tokio::test]
async fn a_refused_form_never_sends_back_a_sensitive_value() {
    let server = TestApp::start().await;
    let (olga, workspace) = (owner(&server).await, server.project("app", ECHO, json!({})).await);
    let secret = workspace.variable(json!({"key": "password", "value": "old", "sensitive": true})).await;
    let edit = format!("variables/{secret}");
    let cases = [
        ("variables", &[("key", ""), ("value", "typed-text")][..], true),
        ("variables", &[("key", ""), ("value", "typed-text"), ("sensitive", "true")], false),
        (&edit, &[("key", ""), ("value", "typed-text")], false),
        ("pasted-variables", &[("variables", "a = \"typed-text\"\nb =")], true),
        ("pasted-variables", &[("variables", "a = \"typed-text\"\nb ="), ("sensitive", "true")], false),
        ("pasted-variables", &[("variables", "password = \"typed-text\"\nb =")], false),
    ];
    for (page, fields, comes_back) in cases {
        let reply = olga.submit(&format!("{APP}/{page}"), fields).await;
        let shown = (reply.status, reply.text.contains("typed-text"), reply.text.contains("never sent back"));
        assert_eq!(shown, (422, comes_back, !comes_back), "{page} {fields:?}");
    }
}

/// Follows every link. A form that differs between two drawings of its page would always be refused, so each ticket is
/// also sent to a page that does not exist, which is reached only after the comparison has passed.
#[tokio::test]
async fn every_form_on_every_page_has_a_ticket_that_matches_its_page() {
    let server = TestApp::start().await;
    let (olga, workspace) = (owner(&server).await, server.project("app", ECHO, json!({})).await);
    server.post(&format!("/admin/users/{}/actions/grant_admin", olga.id)).await.json();
    server.member_of("ann", &workspace, json!({"access": "write"})).await;
    workspace.variable(json!({"key": "text", "value": "two\r\nlines"})).await;
    for (lineage, serial) in [("a", 1), ("a", 2), ("b", 1)] {
        workspace.upload(&state(lineage, serial, "text"), false).await;
    }
    workspace.act("lock").await.json();
    workspace.run(json!({})).await;
    server.pool("edge").await;
    server.create("/organizations/acme/varsets", json!({"name": "shared"})).await;
    server.create(&workspace.path("/schedules"), json!({"cron": "@yearly"})).await;

    let (mut open, mut visited, mut actions) = (vec!["/".to_owned()], BTreeSet::new(), BTreeSet::new());
    while let Some(page) = open.pop() {
        // One page is enough for each path with the same names in its query.
        let shape = Vec::from_iter(page.split('&').map(|part| part.split('=').next().unwrap())).join("&");
        let shape = if page.contains("?section=") { page.clone() } else { shape };
        if !visited.insert(shape) {
            continue;
        }
        let html = olga.page(&page).await.text;
        let links = html
            .split("<a ")
            .filter_map(|rest| rest.split('>').next()?.split_once("href=\"/")?.1.split(['"', '#']).next());
        open.extend(links.map(|link| format!("/{}", link.replace("&amp;", "&"))));
        for (tag, ticket) in post_forms(&html) {
            let place = if tag.contains("action=\"/") { "" } else { &page };
            if tag.contains("action=\"/logout\"") || !actions.insert(format!("{place}{tag}")) {
                continue;
            }
            let ticket = ticket.unwrap_or_else(|| panic!("<form{tag}> on {page} has no ticket"));
            let reply = olga.submit("/nowhere", &[("_form", ticket)]).await;
            assert_eq!(reply.status, 404, "<form{tag}> on {page}:\n{}", reply.text);
        }
    }
    assert!(actions.len() > 55, "only {} forms were found", actions.len());
}

/// The middleware finds forms in the HTML of each page. This test forbids the ways to write one that it would miss.
#[test]
fn no_template_posts_in_a_way_that_gets_no_ticket() {
    let mut folders = vec![std::path::PathBuf::from(concat!(env!("CARGO_MANIFEST_DIR"), "/../../web/templates"))];
    let mut forms = 0;
    while let Some(folder) = folders.pop() {
        for path in std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            if path.is_dir() {
                folders.push(path);
                continue;
            }
            let text = std::fs::read_to_string(&path).unwrap();
            for words in ["formmethod", " form=\"", "hx-put", "hx-patch", "hx-delete", "action=\"/api", "<FORM"] {
                assert!(!text.contains(words), "{} has {words}", path.display());
            }
            let mut pieces = text.split("<form");
            let mut outside = pieces.next().unwrap().to_owned();
            for piece in pieces {
                let (form, rest) =
                    piece.split_once("</form>").unwrap_or_else(|| panic!("{} has an open form", path.display()));
                let (tag, content) = form.split_once('>').unwrap();
                assert!(!content.starts_with("{{ update.part"), "{} has a form that is a live part", path.display());
                if tag.contains("method=\"post\"") {
                    forms += 1
                } else {
                    outside += form
                }
                outside += rest;
            }
            assert!(!outside.contains("hx-post"), "{} posts from outside a POST form", path.display());
        }
    }
    assert!(forms > 90, "only {forms} forms were found");
}

#[tokio::test]
async fn the_tokens_that_a_removed_member_made_are_shown_to_whoever_removes_them() {
    let server = TestApp::start().await;
    let (olga, (manager, _)) = (owner(&server).await, server.member("manager", &["manage-membership"]).await);
    let (ann, team) = server.member("ann", &[]).await;
    let membership = server.join(ORG, &ann, &[]).await;
    server.send("PATCH", &format!("/teams/{team}"), json!({"allow-member-token-management": true})).await.json();
    let create = async |client: &Client, description: &str| {
        client.send("POST", &format!("/teams/{team}/authentication-tokens"), json!({"description": description})).await
    };
    let token = create(&ann, "made-by-ann").await;
    create(&olga, "made-by-olga").await.json();
    let left_on = async |client: &Client, page: &str| {
        let html = client.page(page).await.text;
        html.split_once("id=\"left-tokens\"")
            .map_or("", |(_, rest)| rest.split("</section>").next().unwrap())
            .to_owned()
    };
    assert_eq!(left_on(&olga, "/app/acme/members").await, "");

    let members = format!("/teams/{team}/relationships/users");
    let removed = olga.call("DELETE", &members, links(&["ann"])).await;
    assert_eq!((removed.status, removed.text.as_str()), (204, ""));
    let link = removed.headers["link"].to_str().unwrap()[1..].split('>').next().unwrap();
    let listed = Reply::to(olga.request("GET", link)).await.data();
    assert_eq!((listed.as_array().unwrap().len(), &listed[0]["id"]), (1, &json!(token.id())));

    server.call("POST", &members, links(&["ann"])).await.json();
    let from_team = [("membership", membership.as_str()), ("remove", "true")];
    let removals = [
        olga.submit(&format!("/app/acme/teams/{team}/members"), &from_team).await,
        olga.submit(&format!("/app/acme/members/{membership}/delete"), &[]).await,
    ];
    for page in removals.iter().map(|it| it.headers["location"].to_str().unwrap()).chain(["/app/acme/members"]) {
        let left = left_on(&olga, page).await;
        assert_has(&left, "made-by-ann");
        assert_lacks(&left, "made-by-olga");
        assert_eq!(left_on(&manager, page).await, "");
    }
    let former = "/organizations/acme/team-tokens?filter[created-by]=former-members";
    assert_eq!((olga.list(former).await.len(), manager.list(former).await.len()), (1, 0));
    olga.call("GET", &format!("{former}x"), Value::Null).await.refused(422, "takes user ids");

    let revoke = Form::open(&olga, "/app/acme/members", &format!("/tokens/{}/delete", token.id())).await;
    assert_eq!(revoke.send(&olga, &[]).await.status, 303);
    let robot = Client::new(&server.url, &token.attribute("token"));
    assert_eq!(robot.call("GET", "/organizations/acme", Value::Null).await.status, 401);
}
