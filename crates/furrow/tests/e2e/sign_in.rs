use rustix::process::Signal;

use crate::support::*;

const NO_JOBS: (&str, &str) = ("FURROW_LOCAL_SLOTS", "0");

async fn invite(server: &Server, email: &str, team: &str) -> String {
    server.invite(email, &[team]).await.attribute("invitation-url")
}

async fn teams_of(server: &Server, name: &str) -> Vec<String> {
    let found = server
        .call("GET", &format!("/organizations/{ORG}/organization-memberships?q={name}&include=teams"), Value::Null)
        .await
        .json();
    found["included"]
        .as_array()
        .into_iter()
        .flatten()
        .map(|team| team["attributes"]["name"].as_str().unwrap().to_owned())
        .collect()
}

#[tokio::test]
async fn an_invitation_works_once_for_a_new_or_an_existing_user() {
    let server = Server::with(&[NO_JOBS]).await;
    let (existing, _) = server.member("existing", &[]).await;
    let team = server.team("ops", &[]).await;
    let link = invite(&server, "new@example.invalid", &team).await;
    for (username, password, words) in [
        ("EXISTING", PASSWORD, "already been taken"),
        ("api-org_acme", PASSWORD, "not with api-"),
        ("new", "short", "12 characters"),
    ] {
        assert_has(&server.submit(&link, &[("username", username), ("password", password)]).await.text, words);
    }
    let newcomer = server.signed_in(&server.submit(&link, &[("username", " New "), ("password", PASSWORD)]).await);
    assert_eq!(newcomer.page(&format!("/app/{ORG}/workspaces")).await.status, 200);
    assert_eq!(teams_of(&server, "new").await, ["ops"]);
    assert_has(&existing.submit(&link, &[]).await.text, "has been used or withdrawn");

    assert_eq!(existing.submit(&invite(&server, "other@example.invalid", &team).await, &[]).await.status, 303);
    assert_eq!(teams_of(&server, "existing").await, ["existing", "ops"]);
    assert_eq!(server.list(&format!("/organizations/{ORG}/organization-memberships")).await.len(), 3);
}

#[tokio::test]
async fn sessions_end_when_revoked_and_with_a_new_password_or_a_suspension() {
    let server = Server::with(&[NO_JOBS]).await;
    let person = server.person("user").await;
    let is_in = async |browser: &Client| browser.page("/account").await.status == 200;
    let another =
        async |password| server.signed_in(&server.with_header("user-agent", "Lynx").sign_in(" USER ", password).await);
    let admin = async |action: &str| server.post(&format!("/admin/users/{}/actions/{action}", person.id)).await;

    let browser = another(PASSWORD).await;
    let session = person.list("/account/sessions").await.remove(0);
    assert_eq!(session["attributes"]["description"], "127.0.0.1 Lynx");
    person.call("DELETE", &format!("/account/sessions/{}", session["id"].as_str().unwrap()), Value::Null).await.json();
    assert!(!is_in(&browser).await && is_in(&person).await);

    let browser = another(PASSWORD).await;
    assert_eq!(
        person.submit("/account/password", &[("current", "wrong"), ("password", "a second password")]).await.status,
        422
    );
    person.submit("/account/password", &[("current", PASSWORD), ("password", "a second password")]).await.json();
    assert!(!is_in(&browser).await && is_in(&person).await);

    admin("suspend").await.json();
    person.call("GET", "/account/details", Value::Null).await.refused(401, "token");
    assert_has(&server.sign_in("user", "a second password").await.text, "suspended");
    admin("unsuspend").await.json();
    assert!(!is_in(&person).await && person.get("/account/details").await["id"] == person.id);

    let (browser, link) = (another("a second password").await, admin("reset_password").await.attribute("reset-url"));
    let fresh = server.signed_in(&server.submit(&link, &[("password", "a third password")]).await);
    assert!(!is_in(&browser).await && is_in(&fresh).await && server.page(&link).await.status == 403);
    fresh.submit("/logout", &[]).await;
    assert!(!is_in(&fresh).await);
}

#[tokio::test]
async fn guessing_is_throttled_by_name_and_by_where_it_comes_from() {
    let server = Server::with(&[NO_JOBS, ("FURROW_TRUSTED_PROXY", "loopback")]).await;
    server.person("user").await;
    let from = |address| server.with_header("x-forwarded-for", address);
    let guesser = from("192.0.2.1");
    for name in ["user", "nobody"] {
        let guesses = futures::future::join_all((0..12).map(|_| guesser.sign_in(name, "wrong"))).await;
        let mut heard = guesses.iter().filter(|reply| reply.status == 401).count();
        while guesser.sign_in(name, "wrong").await.status == 401 {
            heard += 1;
        }
        assert_eq!(heard, 5, "{name}");
    }
    let refused = guesser.sign_in("user", PASSWORD).await;
    assert!(refused.status == 429 && refused.text.contains("Try again in 15 minutes"), "{}", refused.text);
    assert_eq!(from("192.0.2.2").sign_in("user", PASSWORD).await.status, 303);

    let entries = server.list("/admin/audit-entries?filter[action]=session.refuse").await;
    assert_eq!((entries.len(), &entries[0]["attributes"]["address"]), (10, &json!("192.0.2.1")));
    assert_lacks(&json!(entries).to_string(), "nobody");
    for number in 0..40 {
        assert_eq!(guesser.sign_in(&format!("user{number}"), "wrong").await.status, 401);
    }
    assert_eq!(guesser.sign_in("another", "wrong").await.status, 429);
}

#[tokio::test]
async fn another_site_can_neither_submit_a_form_nor_run_a_script() {
    let server = Server::with(&[NO_JOBS]).await;
    let person = server.person("user").await;
    for (name, value) in
        [("sec-fetch-site", "cross-site"), ("sec-fetch-site", "same-site"), ("origin", "http://other.invalid")]
    {
        assert_eq!(
            person.with_header(name, value).submit("/account/tokens", &[("description", "x")]).await.status,
            403
        );
        assert_eq!(server.with_header(name, value).sign_in("user", PASSWORD).await.status, 403);
    }
    assert_eq!(person.page("/api/v2/account/details").await.status, 401, "a cookie must not do for the API");
    let policy = person.page("/account").await.headers["content-security-policy"].to_str().unwrap().to_owned();
    assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"), "{policy}");
    let cookie = server.sign_in("user", PASSWORD).await.headers["set-cookie"].to_str().unwrap().to_owned();
    assert!(cookie.contains("HttpOnly") && cookie.contains("SameSite=Lax"), "{cookie}");
}

/// On Gitea's own pages, as a user who has not allowed Furrow before.
async fn pass_gitea(browser: &Browser, name: &str) {
    browser.fill("Username or Email Address", name).await;
    browser.fill("Password", PASSWORD).await;
    browser.evaluate("document.querySelector('form .primary.button').click()").await;
    browser.click("Authorize Application").await;
}

#[tokio::test]
async fn giteas_users_sign_in_and_their_groups_decide_their_teams() {
    let (gitea, mut server, browser) = tokio::join!(Gitea::start(), Server::with(&[NO_JOBS]), Browser::start());
    let application = json!({"name": "Furrow", "redirect_uris": [format!("{}/sso/callback", server.url)], "confidential_client": true});
    let application = gitea.call("POST", "/user/applications/oauth2", application).await;
    gitea.call("POST", "/orgs", json!({"username": "corp"})).await;
    let mut groups = Vec::new();
    for name in ["ops", "staff"] {
        groups.push(
            gitea
                .call("POST", "/orgs/corp/teams", json!({"name": name, "permission": "read", "units": ["repo.code"]}))
                .await["id"]
                .take(),
        );
    }
    let group = async |method, number: usize, name: &str| {
        gitea.call(method, &format!("/teams/{}/members/{name}", groups[number]), json!({})).await
    };
    for name in ["admin2", "mover", "guest"] {
        gitea.user(name).await;
    }
    for (number, name) in [(0, "admin2"), (1, "admin2"), (1, "mover")] {
        group("PUT", number, name).await;
    }
    let (namesake, mover) = (server.person("admin2").await, server.person("old-name").await);
    let (ops, invited) = (server.team("ops", &[]).await, server.team("invited", &[]).await);
    server.send("PATCH", &format!("/teams/{ops}"), json!({"sso-team-id": "corp:ops"})).await.json();
    let invitation = invite(&server, "Admin2@example.invalid", &invited).await;
    let settings = [
        ("FURROW_OIDC_ISSUER", &*gitea.url),
        ("FURROW_OIDC_CLIENT_ID", application["client_id"].as_str().unwrap()),
        ("FURROW_OIDC_CLIENT_SECRET", application["client_secret"].as_str().unwrap()),
        ("FURROW_OIDC_SCOPES", "openid profile, email groups"),
        ("FURROW_OIDC_REQUIRED_GROUP", "corp"),
        ("FURROW_OIDC_ADMIN_GROUP", "corp:ops"),
    ];
    server.launch = settings.iter().fold(server.launch.clone(), |launch, (name, value)| launch.env(name, value));
    server.restart(Signal::INT).await;

    let start = server.page("/sso/start").await;
    assert_has(start.headers["location"].to_str().unwrap(), "code_challenge_method=S256");
    assert_has(
        &server.signed_in(&start).page("/sso/callback?code=a&state=forged").await.text,
        "did not begin in this browser",
    );

    browser.go(&invitation).await;
    browser.click("sign in first").await;
    browser.click("Use single sign-on").await;
    pass_gitea(&browser, "admin2").await;
    browser.sees("Needs you").await;
    assert_eq!(teams_of(&server, "admin2-2").await, ["invited", "ops"], "a name alone links to no account");
    assert_eq!(namesake.get("/account/details").await["attributes"]["is-sso-login"], false);
    let is_admin = async || server.list("/admin/users?q=admin2-2").await[0]["attributes"]["is-admin"].take();
    assert_eq!(is_admin().await, true);

    group("DELETE", 0, "admin2").await;
    browser.click("Sign out").await;
    browser.click("Use single sign-on").await;
    browser.sees("Needs you").await;
    assert_eq!((teams_of(&server, "admin2-2").await, is_admin().await), (vec!["invited".into()], json!(false)));

    let url = server.url.clone();
    let start_afresh = async || {
        for site in [&gitea.url, &url] {
            browser.go(&format!("{site}/")).await;
            browser.forget_cookies().await;
        }
        browser.go(&format!("{url}/account")).await;
    };
    start_afresh().await;
    browser.click("Use single sign-on").await;
    pass_gitea(&browser, "guest").await;
    browser.sees("Only members of the group corp can sign in here.").await;

    start_afresh().await;
    browser.fill("Username", "old-name").await;
    browser.fill("Password", PASSWORD).await;
    browser.click("Sign in").await;
    browser.click("Switch to single sign-on").await;
    browser.sees("Username or Email Address").await;
    pass_gitea(&browser, "mover").await;
    browser.sees("old-name").await;
    assert_eq!(mover.get("/account/details").await["attributes"]["is-sso-login"], true);
    assert_eq!(server.sign_in("old-name", PASSWORD).await.status, 401);
    mover.send("PATCH", "/account/password", json!({"password": PASSWORD})).await.refused(409, "single sign-on");

    server.launch = server.launch.clone().env("FURROW_OIDC_ONLY", "true").env("FURROW_ADMIN_PASSWORD", PASSWORD);
    server.launch = server.launch.clone().env("FURROW_OIDC_REQUIRED_GROUP", "");
    server.restart(Signal::INT).await;
    assert_has(&server.sign_in("admin2", PASSWORD).await.text, "Use single sign-on.");
    assert_eq!(server.sign_in("admin", PASSWORD).await.status, 303);

    // No flag names a group of theirs any more. An account that exists still signs in, and a stranger gets none.
    browser.click("Sign out").await;
    browser.click("Use single sign-on").await;
    browser.click("Account").await;
    browser.sees("old-name").await;
    gitea.user("stranger").await;
    start_afresh().await;
    browser.click("Use single sign-on").await;
    pass_gitea(&browser, "stranger").await;
    browser.sees("Ask an owner of your organization for an invitation").await;
    assert_eq!(server.list("/admin/users?q=stranger").await.len(), 0);

    // An invitation's link makes one account, whatever address it was for.
    let link = invite(&server, "elsewhere@example.invalid", &invited).await;
    browser.go(&link).await;
    browser.click("sign in first").await;
    browser.click("Use single sign-on").await;
    browser.sees("Needs you").await;
    assert_eq!((teams_of(&server, "stranger").await, server.page(&link).await.status), (vec!["invited".into()], 403));
}
