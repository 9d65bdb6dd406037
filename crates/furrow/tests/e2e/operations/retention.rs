use rustix::process::Signal;

use crate::support::*;

#[tokio::test]
async fn old_logs_plans_and_uploads_go_and_say_so_while_what_is_needed_stays() {
    let mut server = Server::start().await;
    let laptop =
        server.laptop("tofu", &[("main.tf", ECHO), ("cloud.tf", &server.block("cloud", "name = \"app\""))]).await;
    laptop.ok("init").await;
    laptop.ok("apply -auto-approve").await;
    let app = server.find("app").await;
    let old = app.latest_run().await;
    laptop.ok("apply -auto-approve -var text=two").await;
    let waiting = app.plan().await;
    server.sql("UPDATE runs SET finished_at = finished_at - interval '3 days'; UPDATE configurations SET created_at = created_at - interval '3 days'").await.exits(0, "");
    for name in ["LOG", "PLAN", "UPLOAD"] {
        server.launch = server.launch.clone().env(&format!("FURROW_{name}_RETENTION"), "2d");
    }
    server.restart(Signal::INT).await;

    let uploads = until("an archived upload", async || {
        Some(server.list(&app.path("/configuration-versions")).await)
            .filter(|all| all[1]["attributes"]["status"] == "archived")
    });
    let uploads = uploads.await;
    assert_eq!(uploads[0]["attributes"]["status"], "uploaded");
    let download = format!("/configuration-versions/{}/download", uploads[1]["id"].as_str().unwrap());
    server.call("GET", &download, Value::Null).await.refused(409, "--upload-retention");
    assert_has(&old.log("apply").await, "--log-retention");
    let plan = old.related("plan").await;
    server.call("GET", &format!("/plans/{plan}/json-output"), Value::Null).await.refused(409, "--plan-retention");
    let (reader, _) = server.member_of("reader", &app, json!({"access": "read"})).await;
    assert_has(&reader.page(&old.page()).await.text, "terraform_data.echo");
    assert_has(&reader.page(&format!("{}/logs/apply", old.page())).await.text, "--log-retention");
    assert_has(&waiting.log("plan").await, "terraform_data.echo");
    waiting.act("apply").await.json();
    waiting.reaching("applied").await;
}
