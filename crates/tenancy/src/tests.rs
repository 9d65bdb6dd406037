//! Tests of this crate's operations against Postgres.

use std::time::Duration;

use furrow_model::access::Level;
use furrow_model::workspace::SettingsPatch;
use furrow_platform::visit::ClientInfo;
use furrow_platform::{Error, Page};
use serde_json::json;

use crate::testing::TestTenancy;
use crate::{accounts, api_tokens, audit_log, workspaces};

fn auto_apply(value: bool) -> workspaces::Changes {
    SettingsPatch::default().with("auto-apply", value).into()
}

#[tokio::test]
async fn a_workspace_does_not_exist_for_a_member_without_access() {
    let test = TestTenancy::open().await;
    let (open, closed) = (test.workspace("open", json!({})).await, test.workspace("closed", json!({})).await);
    let reader = test.member("reader", &open, Level::Read).await;
    assert_eq!(workspaces::find(&test.app, &reader, open.id).await.unwrap().name, "open");
    assert!(matches!(workspaces::find(&test.app, &reader, closed.id).await, Err(Error::NotFound(_))));
}

#[tokio::test]
async fn only_an_admin_changes_a_setting_and_the_audit_log_has_the_difference() {
    let test = TestTenancy::open().await;
    let workspace = test.workspace("net", json!({})).await;
    let writer = test.member("writer", &workspace, Level::Write).await;
    let as_writer = workspaces::find(&test.app, &writer, workspace.id).await.unwrap();
    assert!(matches!(workspaces::update(&test.app, &as_writer, auto_apply(true)).await, Err(Error::Forbidden(_))));

    assert!(workspaces::update(&test.app, &workspace, auto_apply(true)).await.unwrap().settings.auto_apply);
    let filter = audit_log::Filter { action: "workspace.update".into(), ..Default::default() };
    let entries = audit_log::list(&test.app, &test.organization, &filter, Page::ALL).await.unwrap().items;
    let entries = Vec::from_iter(entries.iter().map(|it| json!([it.actor, it.workspace, it.details])));
    assert_eq!(entries, [json!(["admin", "net", {"auto-apply": {"from": false, "to": true}}])]);
}

#[tokio::test]
async fn a_token_stops_working_when_it_expires() {
    let (test, day) = (TestTenancy::open().await, Duration::from_secs(24 * 3600));
    let holder = api_tokens::own(test.organization.actor()).unwrap();
    let (_, secret) = api_tokens::create(&test.app, &holder, "ci", Some(chrono::Utc::now() + day)).await.unwrap();
    assert_eq!(accounts::authenticate(&test.app, &secret, &ClientInfo::default()).await.unwrap().username, "admin");
    test.storage.advance_clock(day).await;
    assert!(matches!(
        accounts::authenticate(&test.app, &secret, &ClientInfo::default()).await,
        Err(Error::Unauthenticated)
    ));
}
