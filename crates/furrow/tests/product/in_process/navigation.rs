//! Getting to a page: by a link while signed out, by a form's address, and by the search.

use super::matrix::routes;
use crate::support::*;

fn location(reply: &Reply) -> &str {
    reply.headers.get("location").map_or("", |to| to.to_str().unwrap())
}

/// Gives each parameter of a route a value. No object has it, which matters only once someone is signed in.
fn example_of(path: &str) -> String {
    let segment = |it| match it {
        "{run}" => "run-0000000000000000000000",
        _ if str::starts_with(it, '{') => "x",
        _ => it,
    };
    Vec::from_iter(path.split('/').map(segment)).join("/")
}

#[tokio::test]
async fn every_address_survives_signing_in_and_every_form_address_leads_to_a_page() {
    let server = TestApp::start().await;
    let guest = Client::new(&server.url, "");
    let all = Vec::from_iter(routes::all().into_iter().filter(|route| routes::is_page(route)));
    let pages = Vec::from_iter(all.iter().filter_map(|route| route.strip_prefix("GET ")).map(example_of));
    for page in pages.iter().filter(|page| ["/app", "/admin", "/account"].iter().any(|start| page.starts_with(start))) {
        let address = format!("{page}?a=b");
        let wanted: String = url::form_urlencoded::byte_serialize(address.as_bytes()).collect();
        assert_eq!(location(&guest.page(&address).await), format!("/login?next={wanted}"));
    }
    let is_of_a_browser = |path: &&str| !["/webhooks/", "/oauth/token"].iter().any(|start| path.starts_with(start));
    let forms = all.iter().filter_map(|route| route.strip_prefix("POST ")).filter(is_of_a_browser).map(example_of);
    let forms = Vec::from_iter(forms.filter(|path| !pages.contains(path)));
    assert!(forms.len() > 50, "{forms:?}");
    for form in forms {
        let reply = guest.page(&form).await;
        let page = location(&reply).split('?').next().unwrap();
        assert!(pages.iter().any(|it| it == page), "{form} gives {} {page}", reply.status);
    }
}

#[tokio::test]
async fn the_search_leads_to_workspaces_runs_modules_and_settings_that_the_user_may_see() {
    let server = TestApp::start().await;
    let billing = server.project("billing-prod", ECHO, json!({})).await;
    let hidden = server.project("billing-covert", ECHO, json!({})).await;
    let run = billing.run(json!({"message": "Raise the Zürich quota by 50%"})).await;
    hidden.run(json!({"message": "Another quota"})).await;
    let module = server.create("/organizations/acme/registry-modules", json!({"name": "vpc", "provider": "aws"})).await;
    let (ann, _) = server.member_of("ann", &billing, json!({"access": "read"})).await;
    let search = async |words: &str, more: &str| {
        let words: String = url::form_urlencoded::byte_serialize(words.as_bytes()).collect();
        ann.page(&format!("/search?q={words}{more}")).await
    };

    let run_page = format!("/app/acme/billing-prod/runs/{}", run.id);
    for (words, wanted) in [
        ("BILL", "/app/acme/workspaces/billing-prod"),
        ("acme/billing", "/app/acme/workspaces/billing-prod"),
        (&billing.id, "/app/acme/workspaces/billing-prod"),
        ("50% zürich", &run_page),
        (&run.id, &run_page),
        ("vpc aws", &format!("/app/acme/modules/{module}")),
        ("billing auto-apply", "/app/acme/workspaces/billing-prod/settings?section=applying"),
        ("ssh keys", "/app/acme/version-control"),
    ] {
        assert_eq!(location(&search(words, "&open=true").await), wanted, "{words}");
    }
    for words in ["billing", "quota", &hidden.id, "billing variables"] {
        assert_lacks(&search(words, "").await.text, "covert");
    }
    for words in ["audit", "b_lling"] {
        assert_has(&search(words, "").await.text, "Nothing that you can see");
    }
    assert_eq!(search(&"a".repeat(201), "").await.status, 422);
}
