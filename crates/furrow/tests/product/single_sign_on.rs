//! Single sign-on, with a real Gitea as the provider.

use rustix::process::Signal;

use crate::support::*;

/// Signs in on Gitea's own pages, as a user who has not authorized Furrow before.
async fn sign_in_at_gitea(browser: &Browser, name: &str) {
    browser.fill("Username or Email Address", name).await;
    browser.fill("Password", PASSWORD).await;
    browser.evaluate("document.querySelector('form .primary.button').click()").await;
    browser.click("Authorize Application").await;
}

#[tokio::test]
async fn giteas_users_sign_in_and_their_groups_decide_their_teams() {
    let (gitea, mut server, browser) =
        tokio::join!(Gitea::start(), Server::with(&[("FURROW_LOCAL_SLOTS", "0")]), Browser::start());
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
    let invitation = server.invitation_link("Admin2@example.invalid", &invited).await;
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
    sign_in_at_gitea(&browser, "admin2").await;
    browser.sees("Needs you").await;
    assert_eq!(server.teams_of("admin2-2").await, ["invited", "ops"], "a name alone links to no account");
    assert_eq!(namesake.get("/account/details").await["attributes"]["is-sso-login"], false);
    let is_admin = async || server.list("/admin/users?q=admin2-2").await[0]["attributes"]["is-admin"].take();
    assert_eq!(is_admin().await, true);

    group("DELETE", 0, "admin2").await;
    browser.click("Sign out").await;
    browser.click("Use single sign-on").await;
    browser.sees("Needs you").await;
    assert_eq!((server.teams_of("admin2-2").await, is_admin().await), (vec!["invited".into()], json!(false)));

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
    sign_in_at_gitea(&browser, "guest").await;
    browser.sees("Only members of the group corp can sign in here.").await;

    start_afresh().await;
    browser.fill("Username", "old-name").await;
    browser.fill("Password", PASSWORD).await;
    browser.click("Sign in").await;
    browser.click("Switch to single sign-on").await;
    browser.sees("Username or Email Address").await;
    sign_in_at_gitea(&browser, "mover").await;
    browser.sees("old-name").await;
    assert_eq!(mover.get("/account/details").await["attributes"]["is-sso-login"], true);
    assert_eq!(server.sign_in("old-name", PASSWORD).await.status, 401);
    mover.send("PATCH", "/account/password", json!({"password": PASSWORD})).await.refused(409, "single sign-on");

    server.launch = server.launch.clone().env("FURROW_OIDC_ONLY", "true").env("FURROW_ADMIN_PASSWORD", PASSWORD);
    server.launch = server.launch.clone().env("FURROW_OIDC_REQUIRED_GROUP", "");
    server.restart(Signal::INT).await;
    assert_has(&server.sign_in("admin2", PASSWORD).await.text, "Use single sign-on.");
    assert_eq!(server.sign_in("admin", PASSWORD).await.status, 303);

    // No flag names one of their groups. An existing account still signs in, and a stranger gets none.
    browser.click("Sign out").await;
    browser.click("Use single sign-on").await;
    browser.click("Account").await;
    browser.sees("old-name").await;
    gitea.user("stranger").await;
    start_afresh().await;
    browser.click("Use single sign-on").await;
    sign_in_at_gitea(&browser, "stranger").await;
    browser.sees("Ask an owner of your organization for an invitation").await;
    assert_eq!(server.list("/admin/users?q=stranger").await.len(), 0);

    // An invitation's link makes one account, whatever address it was for.
    let link = server.invitation_link("elsewhere@example.invalid", &invited).await;
    browser.go(&link).await;
    browser.click("sign in first").await;
    browser.click("Use single sign-on").await;
    browser.sees("Needs you").await;
    assert_eq!((server.teams_of("stranger").await, server.page(&link).await.status), (vec!["invited".into()], 403));
}
