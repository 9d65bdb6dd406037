//! Looking inside states.

use crate::support::*;

#[tokio::test]
async fn a_state_is_browsed_drawn_and_compared_without_its_secrets() {
    let (server, browser) = Server::with_browser(&[]).await;
    for engine in ENGINES {
        let more = r#"
            output "unmarked" { value = var.unmarked }
            resource "random_password" "key" { length = 24 }
            resource "terraform_data" "app" { input = terraform_data.database.id }
        "#;
        let (_, workspace, run) = server.scene(engine, engine, more, "Change").await;
        let first = server.get(&workspace.path("/current-state-version")).await["attributes"]["serial"].take();
        run.act("apply").await.json();
        run.reaching("applied").await;
        let state: Value = serde_json::from_str(&workspace.state().await).unwrap();
        let key = state["resources"][0]["instances"][0]["attributes"]["result"].as_str().unwrap();
        let hides = async || {
            let text = browser.evaluate("document.documentElement.textContent").await;
            [key, "hush"].iter().for_each(|secret| assert_lacks(text.as_str().unwrap(), secret));
        };

        browser.go(&format!("{}/app/{ORG}/workspaces/{engine}", server.url)).await;
        browser.click("State").await;
        browser.sees("module.web.terraform_data.server[1]").await;
        hides().await;
        browser.click("random_password.key").await;
        browser.sees("min_upper").await;
        hides().await;
        browser.click("Resources and outputs").await;
        browser.click("terraform_data.database").await;
        browser.sees("\"postgres-16\"").await;
        hides().await;
        let history = "[...document.querySelectorAll('.change .verb')].map(it => it.innerText)";
        assert_eq!(browser.evaluate(history).await.as_array().unwrap().last().unwrap(), "added");

        browser.click("See its neighbours in the graph").await;
        let drawn = "[[...document.querySelectorAll('svg title')].map(it => it.textContent), document.querySelectorAll('svg path').length]";
        assert_eq!(
            browser.evaluate(drawn).await,
            json!([["terraform_data.app", "terraform_data.database", "terraform_data.network"], 2])
        );

        browser.click("History").await;
        browser.click("Compare").await;
        browser.click(&format!("Compare with serial {first}")).await;
        let told =
            "[...document.querySelectorAll('.change summary')].map(it => it.innerText.replace(/\\s+/g, ' ')).join()";
        let told = browser.evaluate(told).await;
        for change in
            ["added module.web.terraform_data.server[2]", "removed terraform_data.cache", "changed output.password"]
        {
            assert_has(told.as_str().unwrap(), change);
        }
        assert_lacks(told.as_str().unwrap(), "network");
        hides().await;
    }
    assert!(server.audit("filter[action]=state.browse").await.len() >= 10);
}
