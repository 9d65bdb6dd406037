//! Furrow's own client commands.

use std::fs;

use crate::support::*;

#[tokio::test]
async fn a_workspace_is_made_run_and_read_from_the_shell() {
    let server = Server::start().await;
    let code = r#"
        variable "text" {}
        variable "list" {}
        variable "key" { sensitive = true }
        data "external" "env" { program = ["sh", "-c", "printf '{\"value\": \"%s\"}' \"$FROM_FILE\""] }
        output "all" { value = [var.text, var.list, data.external.env.result.value, 123456789012345678901234567890] }
        output "key" {
          value     = var.key
          sensitive = true
        }"#;
    let repo = server.repo("infra", &[("live/main.tf", code)]);
    let furrow = async |line: &str| server.furrow(&line.split(' ').collect::<Vec<_>>(), "").await;
    let json = async |line: &str| serde_json::from_str::<Value>(&furrow(&format!("{line} --json")).await.out).unwrap();

    furrow(&format!("workspace create acme/app --repository {} --working-directory live --tags a,b=c", repo.url))
        .await
        .exits(0, "tag-names a tag-bindings b=c");
    furrow("workspace create acme/app").await.exits(1, "already been taken");
    furrow("workspace show app").await.exits(2, "ORGANIZATION/WORKSPACE");
    furrow("workspace list acme --tags b").await.exits(0, "app tofu 0 false");
    assert_eq!(json("workspace show acme/app").await["working-directory"], "live");
    furrow("run start acme/app").await.exits(3, "No value for required variable");

    fs::write(server.path("Prod.TFVARS"), "\u{feff}text = \"from a file\"\r\n\r\nlist = [\r\n  1, # one\r\n]\r\n")
        .unwrap();
    fs::write(server.path(".env"), "export FROM_FILE='pa$$'\r\n").unwrap();
    fs::write(server.path("bad.tfvars"), "text = \"half\"\nlist = oops\n").unwrap();
    furrow("var import acme/app Prod.TFVARS").await.exits(0, "list terraform true");
    furrow("var import acme/app .env").await.exits(0, "FROM_FILE env");
    furrow("var import acme/app bad.tfvars").await.exits(1, "Nothing was set. list: Invalid HCL");
    server.furrow(&["var", "set", "acme/app", "key", "--sensitive"], "first\n").await.exits(0, "");
    server.furrow(&["var", "set", "acme/app", "key"], "hush\n").await.exits(0, "key terraform false true");
    furrow("var set acme/app key --sensitve").await.exits(2, "--sensitive");
    furrow("var set acme/app key").await.exits(1, "standard input is empty");
    furrow("var set acme/app list [1]").await.exits(0, "list terraform true");
    furrow("var set acme/app spare -1").await.exits(0, "");
    furrow("var set acme/app spare \x1b[2J").await.exits(0, "");
    let listed = furrow("var list acme/app").await.exits(0, "from a file").out;
    assert!(!listed.contains("hush") && !listed.contains('\x1b'), "{listed}");
    furrow("var delete acme/app spare").await.exits(0, "");

    furrow("run start acme/app --plan-only").await.exits(4, "Changes to Outputs");
    let run = json("run start acme/app -m First").await["id"].as_str().unwrap().to_owned();
    furrow(&format!("run logs {run}")).await.exits(4, "furrow run confirm");
    furrow(&format!("run confirm {run} --comment Fine")).await.exits(0, "Apply complete!");
    furrow(&format!("run discard {run}")).await.exits(1, "It has ended");
    furrow("run start acme/app --auto-apply").await.exits(0, "No changes");
    assert_eq!(json("run list acme/app").await[1]["message"], "First");

    furrow("outputs acme/app")
        .await
        .exits(0, r#""from a file",[1],"pa$$",123456789012345678901234567890"#)
        .exits(0, "key (sensitive)");
    assert_eq!(json("outputs acme/app").await["key"], json!({"sensitive": true, "type": "string", "value": null}));
    assert_eq!(furrow("outputs acme/app key").await.out, "hush\n");
    assert_eq!(json("state history acme/app").await.as_array().unwrap().len(), 1);
    assert_eq!(furrow("state pull acme/app").await.out, server.find("app").await.state().await);

    let script = furrow("completions bash").await.exits(0, "--plan-only").out;
    assert_lacks(&script, "job-shim");
    let script = format!("{script}\nCOMP_WORDS=(furrow wor); COMP_CWORD=1; _furrow furrow wor furrow; echo $COMPREPLY");
    Ran::of(std::process::Command::new("bash"), &script).await.exits(0, "workspace");
}
