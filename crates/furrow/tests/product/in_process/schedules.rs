//! Schedules and auto-destroy.

use chrono::{DateTime, TimeDelta, Timelike, Utc};

use crate::support::*;

async fn runs_from(workspace: &Workspace, source: &str) -> Vec<Value> {
    let mut all = workspace.client.list(&workspace.path("/runs?page[size]=100")).await;
    all.retain(|run| run["attributes"]["source"] == source);
    all
}

#[tokio::test]
async fn each_tick_fires_once_with_two_servers_and_waits_for_its_last_run() {
    let server = TestApp::start().await;
    let twin = server.twin().await;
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

    let schedule = format!("/schedules/{}", create(json!({"cron": "@yearly", "operation": "refresh-only"})).await.id());
    let attribute = async |name: &str| server.get(&schedule).await["attributes"][name].take();
    let both_servers_tick = async || {
        server.advance_past(text_of(&attribute("next-at").await).parse().unwrap()).await;
        tokio::join!(server.tick(), twin.tick());
    };
    both_servers_tick().await;
    assert_eq!(attribute("last-refusal").await, Value::Null);
    both_servers_tick().await;
    assert_has(text_of(&attribute("last-refusal").await), "has not ended");
    assert_eq!(runs_from(&app, "schedule").await[0]["attributes"]["refresh-only"], true);

    // A schedule that forgets its last run does not wait for it, so a tick that fired twice would start two runs.
    let forget = "
        CREATE FUNCTION forget() RETURNS trigger LANGUAGE plpgsql AS
            $$ BEGIN NEW.last_run_id = NULL; RETURN NEW; END $$;
        CREATE TRIGGER forget BEFORE UPDATE ON schedules FOR EACH ROW EXECUTE FUNCTION forget();
        UPDATE schedules SET last_run_id = NULL";
    server.sql(forget).await.exits(0, "");
    for count in 2..=6 {
        both_servers_tick().await;
        assert_eq!(runs_from(&app, "schedule").await.len(), count);
    }
    server.send("PATCH", &schedule, json!({"enabled": false})).await.json();
    assert_eq!(attribute("next-at").await, Value::Null);
}

#[tokio::test]
async fn resources_are_destroyed_at_a_time_or_after_inactivity() {
    let server = TestApp::start().await;
    let app = server.project("app", ECHO, json!({})).await;
    let change = async |attributes| server.send("PATCH", &app.path(""), attributes).await;
    let due = async || text_of(&app.attributes().await["auto-destroy-at"]).parse::<DateTime<Utc>>().unwrap();
    let assert_destroyed_when_due = async |count| {
        server.advance_past(due().await).await;
        server.tick().await;
        assert_eq!(runs_from(&app, "auto-destroy").await.len(), count);
        server.plan_and_apply(&app.latest_run().await).await;
        assert_eq!((app.resources().await, app.attributes().await["auto-destroy-at"].take()), (vec![], Value::Null));
    };
    change(json!({"auto-destroy-at": "2001-01-01T00:00:00Z"})).await.refused(422, "has passed");
    change(json!({"auto-destroy-activity-duration": "soon"})).await.refused(422, "such as 12h");
    change(json!({"auto-destroy-activity-duration": "1d", "allow-destroy-plan": false}))
        .await
        .refused(422, "allows destroy runs");
    server.plan_and_apply(&app.run(json!({"auto-apply": true})).await).await;
    app.update(json!({"auto-destroy-at": server.now() + MINUTE})).await;
    assert_destroyed_when_due(1).await;

    assert_eq!(
        change(json!({"auto-destroy-activity-duration": " 2D "})).await.attribute("auto-destroy-activity-duration"),
        " 2D "
    );
    change(json!({"auto-destroy-at": "2099-01-01T00:00:00Z"}))
        .await
        .refused(422, "either at a time or after inactivity");
    let first = due().await;
    let run = server.plan(&app.run(json!({})).await).await;
    let second = due().await;
    run.act("apply").await.json();
    server.apply(&run).await;
    assert!(due().await > second && second > first && first > server.now() + TimeDelta::hours(47));

    // Nothing is destroyed while someone has locked the workspace.
    app.act("lock").await.json();
    server.advance(2 * DAY + MINUTE).await;
    server.tick().await;
    assert!(due().await > server.now());
    assert_eq!(runs_from(&app, "auto-destroy").await.len(), 1);
    let nightly = json!({"cron": "* * * * * *", "operation": "destroy", "auto-apply": true});
    let nightly = format!("/schedules/{}", server.create(&app.path("/schedules"), nightly).await);
    server.advance(MINUTE).await;
    server.tick().await;
    assert_has(text_of(&server.get(&nightly).await["attributes"]["last-refusal"]), "was locked");
    server.call("DELETE", &nightly, Value::Null).await.json();
    app.act("unlock").await.json();
    assert_destroyed_when_due(2).await;
}
