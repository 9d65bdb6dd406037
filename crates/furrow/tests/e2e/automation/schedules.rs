use std::collections::BTreeSet;

use chrono::{DateTime, TimeDelta, Timelike, Utc};

use super::text;
use crate::support::*;

async fn runs_from(workspace: &Workspace, source: &str) -> Vec<Value> {
    let mut all = workspace.client.list(&workspace.path("/runs?page[size]=100")).await;
    all.retain(|run| run["attributes"]["source"] == source);
    all
}

#[tokio::test]
async fn each_tick_fires_once_with_two_servers_and_waits_for_its_last_run() {
    let server = Server::with(&[("FURROW_LOCAL_SLOTS", "0")]).await;
    let _second = server.twin().serve().await;
    let app = server.project("app", ECHO, json!({})).await;
    let create = async |attributes| server.send("POST", &app.path("/schedules"), attributes).await;
    assert_eq!(
        create(json!({"cron": "61 * * * *"})).await.refused(422, "not a cron expression"),
        "/data/attributes/cron"
    );
    create(json!({"cron": "@daily", "time-zone": "Mars/Olympus"})).await.refused(422, "not a time zone");
    create(json!({"cron": "0 0 30 2 *"})).await.refused(422, "no time that is still to come");
    let nightly =
        create(json!({"cron": " 30  6 * * * ", "time-zone": "asia/kolkata", "operation": "drift-check"})).await;
    let next: DateTime<Utc> = nightly.attribute("next-at").parse().unwrap();
    assert_eq!((nightly.attribute("time-zone").as_str(), next.hour(), next.minute()), ("Asia/Kolkata", 1, 0));

    let schedule =
        format!("/schedules/{}", create(json!({"cron": "* * * * * *", "operation": "refresh-only"})).await.id());
    let skipped = until("a skipped tick", async || {
        server.get(&schedule).await["attributes"]["last-refusal"].as_str().map(str::to_owned)
    })
    .await;
    assert_has(&skipped, "has not ended");
    assert_eq!(runs_from(&app, "schedule").await[0]["attributes"]["refresh-only"], true);
    // With each run ended as it is made, a second server that fired the same tick would make a second one.
    let end = "CREATE FUNCTION forget() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN NEW.last_run_id = NULL; RETURN NEW; END $$;
               CREATE TABLE fired (tick timestamptz);
               CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                   INSERT INTO fired SELECT min(next_at) FROM schedules; RETURN NULL; END $$;
               CREATE TRIGGER forget BEFORE UPDATE ON schedules FOR EACH ROW EXECUTE FUNCTION forget();
               CREATE TRIGGER note AFTER INSERT ON runs FOR EACH ROW EXECUTE FUNCTION note()";
    server.sql(end).await.exits(0, "");
    until("five more", async || (runs_from(&app, "schedule").await.len() > 5).then_some(())).await;
    assert_eq!(
        server.send("PATCH", &schedule, json!({"enabled": false})).await.data()["attributes"]["next-at"],
        Value::Null
    );
    let ticks = server.sql("SELECT tick FROM fired").await.out;
    assert_eq!(BTreeSet::from_iter(ticks.lines()).len(), runs_from(&app, "schedule").await.len() - 1, "{ticks}");
}

#[tokio::test]
async fn resources_are_destroyed_at_a_time_or_after_inactivity() {
    let server = Server::start().await;
    let app = server.project("app", ECHO, json!({})).await;
    let change = async |attributes| server.send("PATCH", &app.path(""), attributes).await;
    let due = async || text(&app.attributes().await["auto-destroy-at"]).parse::<DateTime<Utc>>().unwrap();
    let destroyed = async |count| {
        let run = until("a destroy", async || runs_from(&app, "auto-destroy").await.into_iter().rev().nth(count)).await;
        Run { client: Client::clone(&server), id: text(&run["id"]).to_owned() }.reaching("applied").await;
        assert_eq!((app.resources().await, app.attributes().await["auto-destroy-at"].take()), (vec![], Value::Null));
    };
    change(json!({"auto-destroy-at": "2001-01-01T00:00:00Z"})).await.refused(422, "has passed");
    change(json!({"auto-destroy-activity-duration": "soon"})).await.refused(422, "such as 12h");
    change(json!({"auto-destroy-activity-duration": "1d", "allow-destroy-plan": false}))
        .await
        .refused(422, "allows destroy runs");
    app.apply_at_once().await;
    app.update(json!({"auto-destroy-at": Utc::now() + TimeDelta::seconds(3)})).await;
    destroyed(0).await;

    assert_eq!(
        change(json!({"auto-destroy-activity-duration": " 2D "})).await.attribute("auto-destroy-activity-duration"),
        "2d"
    );
    change(json!({"auto-destroy-at": "2099-01-01T00:00:00Z"}))
        .await
        .refused(422, "either at a time or after inactivity");
    let first = due().await;
    let run = app.plan().await;
    let second = due().await;
    run.act("apply").await.json();
    run.reaching("applied").await;
    assert!(due().await > second && second > first && first > Utc::now() + TimeDelta::hours(47));

    // Not under the hands of someone who has locked it.
    let two_days_pass = async || server.sql("UPDATE workspaces SET auto_destroy_at = now()").await.exits(0, "");
    app.act("lock").await.json();
    two_days_pass().await;
    until("a postponement", async || (due().await > Utc::now()).then_some(())).await;
    assert_eq!(runs_from(&app, "auto-destroy").await.len(), 1);
    let nightly = json!({"cron": "* * * * * *", "operation": "destroy", "auto-apply": true});
    let nightly = format!("/schedules/{}", server.create(&app.path("/schedules"), nightly).await);
    let refusal = async || server.get(&nightly).await["attributes"]["last-refusal"].as_str().map(str::to_owned);
    assert_has(&until("a skipped tick", refusal).await, "was locked");
    server.call("DELETE", &nightly, Value::Null).await.json();
    app.act("unlock").await.json();
    two_days_pass().await;
    destroyed(1).await;
}
