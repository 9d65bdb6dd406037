//! From a repository's address to a first run.

use crate::support::*;

const VARIABLES: &str = r#"
variable "region" { description = "Where it runs." }
variable "zones" { type = list(string) }
variable "key" { sensitive = true }
variable "from_file" {}
variable "from_env" {}
variable "overridden" {}
variable "optional" {
  default   = null
  sensitive = true
}
"#;

#[tokio::test]
async fn folders_are_offered_and_required_variables_are_asked_for() {
    let (server, browser) = Server::with_browser(&[]).await;
    let repo = server
        .repo("infra.git", &[("modules/net/main.tf", ""), ("common/variables.txt", VARIABLES), ("old/main.tf", "")]);
    repo.git(&["checkout", "--quiet", "-b", "next"]);
    repo.commit(&[
        ("prod/main.tf", "output \"zone\" { value = \"${var.region}-${var.zones[1]}\" }"),
        ("prod/override.tf", "variable \"overridden\" { default = 1 }"),
        ("prod/a.auto.tfvars", "from_file = 1\r\n"),
    ]);
    repo.link("prod/variables.tf", "../common/variables.txt");
    repo.commit(&[]);
    repo.git(&["checkout", "--quiet", "main"]);

    browser.click("New workspace").await;
    browser.fill("Repository", &format!("{}-typo", repo.url)).await;
    browser.click("Find branches and folders").await;
    browser.sees("Repository: The server cannot read the repository").await;
    browser.fill("Repository", &format!(" {} ", repo.url)).await;
    browser.click("Find branches and folders").await;
    let folders =
        |wanted| format!("[...document.querySelectorAll('#folders option')].map(it => it.value).join() == '{wanted}'");
    browser.finds(&folders("old,modules/net")).await;
    browser.choose("next").await;
    browser.finds(&folders("old,prod,modules/net")).await;
    browser.choose("/prod").await;
    browser.click("Create workspace").await;

    let asked = |wanted| {
        format!("[...document.querySelectorAll('#missing label')].map(it => it.innerText).join() == '{wanted}'")
    };
    browser.finds(&asked("from_env,key,region,zones")).await;
    browser.sees("Where it runs.").await;
    browser.fill("key", "hush-hush").await;
    browser.fill("zones", "[\"a\", ").await;
    browser.click("Save values").await;
    browser.sees("Nothing was set. zones").await;
    assert_lacks(&browser.html().await, "hush");
    browser.fill("key", "hush-hush").await;
    browser.fill("zones", "[\"a\", \"b\"]").await;
    browser.click("Save values").await;
    browser.finds(&asked("from_env,region")).await;

    browser.click("paste a .tfvars file").await;
    browser.fill("Variables to set", "region = \"eu\"\nkey = ").await;
    browser.click("Set variables").await;
    browser.sees("Nothing was set: line 2").await;
    browser
        .fill("Variables to set", "# Pasted\nregion = \"eu\"\n\nkey = \"hush-again\"\noptional = \"hush-too\"")
        .await;
    browser.click("Set variables").await;
    browser.choose(".env").await;
    browser.fill("Variables to set", "export TF_VAR_from_env='1'\n").await;
    browser.click("Set variables").await;
    assert_lacks(&browser.html().await, "hush");
    browser.click("Overview").await;
    browser.sees("Every variable that the code requires has a value.").await;

    browser.click("Run with options").await;
    browser.fill("Variables for this run only", "region = \"u$${s}\"").await;
    browser.choose("Apply without asking").await;
    browser.click("Start this run").await;
    browser.sees("This run has its own region").await;
    browser.finds("document.getElementById('outputs').innerText.includes('u${s}-b')").await;
}
