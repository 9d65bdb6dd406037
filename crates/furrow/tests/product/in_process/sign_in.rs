//! Invitations, sessions, and the defences of the sign-in form.

use crate::support::*;

#[tokio::test]
async fn an_invitation_works_once_for_a_new_or_an_existing_user() {
    let server = TestApp::start().await;
    let (existing, _) = server.member("existing", &[]).await;
    let team = server.team("ops", &[]).await;
    let link = server.invitation_link("new@example.invalid", &team).await;
    for (username, password, words) in [
        ("EXISTING", PASSWORD, "already been taken"),
        ("api-org_acme", PASSWORD, "not with api-"),
        ("new", "short", "12 characters"),
    ] {
        assert_has(&server.submit(&link, &[("username", username), ("password", password)]).await.text, words);
    }
    let newcomer = server.signed_in(&server.submit(&link, &[("username", " New "), ("password", PASSWORD)]).await);
    assert_eq!(newcomer.page(&format!("/app/{ORG}/workspaces")).await.status, 200);
    assert_eq!(server.teams_of("new").await, ["ops"]);
    assert_has(&existing.submit(&link, &[]).await.text, "has been used or withdrawn");

    assert_eq!(existing.submit(&server.invitation_link("other@example.invalid", &team).await, &[]).await.status, 303);
    assert_eq!(server.teams_of("existing").await, ["existing", "ops"]);
    assert_eq!(server.list(&format!("/organizations/{ORG}/organization-memberships")).await.len(), 3);
}

#[tokio::test]
async fn sessions_end_when_revoked_and_with_a_new_password_or_a_suspension() {
    let server = TestApp::start().await;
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
    let server = TestApp::with(&["--trusted-proxy=loopback"]).await;
    server.person("user").await;
    let from = |address| server.with_header("x-forwarded-for", address);
    let guesser = from("192.0.2.1");
    for name in ["user", "nobody"] {
        let guesses = futures::future::join_all((0..12).map(|_| guesser.sign_in(name, "wrong"))).await;
        let mut checked = guesses.iter().filter(|reply| reply.status == 401).count();
        while guesser.sign_in(name, "wrong").await.status == 401 {
            checked += 1;
        }
        assert_eq!(checked, 5, "{name}");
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
    let server = TestApp::start().await;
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
