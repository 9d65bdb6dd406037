//! From a repository to a provisioned workspace and its inventory by the pages, with hostile text wherever it can be.

use furrow_tools::testing::Publisher;

use super::*;
use crate::looks::inspect;

#[tokio::test]
async fn a_module_is_published_read_and_provisioned() {
    let (server, browser) = Server::with_browser(&[]).await;
    let code = format!(
        "{}variable \"zones\" {{\n type = list(string)\n description = {text}\n}}\nvariable \"key\" {{ sensitive = true }}\n\
         variable \"size\" {{\n type = number\n default = 1\n}}\nvariable \"on\" {{\n type = bool\n default = false\n}}\n\
         output \"zones\" {{\n value = length(var.zones)\n description = {text}\n}}",
        module("made "),
        text = json!(HOSTILE)
    );
    let repo =
        server.repo("terraform-null-net", &[("main.tf", &code), ("README.md", &format!("# Networks\n\n{HOSTILE}"))]);
    repo.git(&["tag", "v1.0.0"]);
    let (open, mut faults) =
        (async |page: &str| browser.go(&format!("{}/app/{ORG}/{page}", server.url)).await, Vec::new());

    open("registry").await;
    browser.fill("Public key", &Publisher::generate().public_key()).await;
    browser.click("Add key").await;
    browser.sees("Remove").await;
    browser.click("New module").await;
    browser.fill("Repository", &repo.url).await;
    browser.click("Create module").await;
    browser.sees("Networks").await;
    browser.sees(&format!("source  = \"{}\"", server.source("net"))).await;
    browser.click("Provision").await;
    for (label, text) in [("zones", "[oops"), ("key", "hush-key"), ("text optional", "here")] {
        browser.fill(label, text).await;
    }
    browser.click("Create workspace").await;
    browser.sees("Nothing was created. zones: Invalid HCL").await;
    assert_lacks(&browser.html().await, "hush-key");
    faults.extend(inspect(&browser, "provision").await);
    browser.fill("zones", "[\"a\", \"b\"]").await;
    browser.fill("key", "hush-key").await;
    browser.click("Create workspace").await;
    browser.sees("The module").await;
    browser.click("Start run").await;
    browser.click("Confirm and apply").await;
    let workspace = server.find("net").await;
    workspace.latest_run().await.reaching("applied").await;
    assert_eq!(workspace.outputs().await, json!({"text": "made here", "zones": 2}));

    let before = workspace.attributes().await["module"].take();
    open("workspaces/net/settings?section=source").await;
    browser.click("Save").await;
    assert_eq!(workspace.attributes().await["module"], before);
    open("registry").await;
    faults.extend(inspect(&browser, "registry").await);
    browser.click("net").await;
    browser.finds("document.querySelector('#uses').innerText.includes('1.0.0')").await;
    faults.extend(inspect(&browser, "module").await);
    browser.click("Versions and settings").await;
    faults.extend(inspect(&browser, "module-settings").await);

    let machine = json!({"label": HOSTILE, "ip": "203.0.113.5", "labels": {HOSTILE: HOSTILE}});
    let resources =
        json!([{"mode": "managed", "type": "acme_box", "name": "it", "instances": [{"attributes": machine}]}]);
    workspace
        .upload(&json!({"version": 4, "serial": 9, "lineage": "a", "resources": resources}).to_string(), true)
        .await
        .json();
    open("workspaces/net/inventory").await;
    browser.sees("types seen are acme_box").await;
    browser.click("Machine types, and several workspaces at once").await;
    for (label, text) in
        [("Resource type", "acme_box"), ("Name", "label"), ("Public address", "ip"), ("Tags", "labels")]
    {
        browser.fill(label, text).await;
    }
    browser.click("Add or replace type").await;
    browser.click("Preview").await;
    browser.sees("203.0.113.5").await;
    faults.extend(inspect(&browser, "inventory").await);
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}
