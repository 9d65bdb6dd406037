use super::*;

#[tokio::test]
async fn the_map_of_500_workspaces_has_few_boxes_and_turns_previews_on_with_one_click() {
    let server = TestApp::start().await;
    applied(&server, "net", &[], json!({})).await;
    let app = applied(&server, "app", &[("net", "a")], json!({})).await;
    server.add_readers(498).await;
    let session = server.admin_session().await;
    let page = session.page("/app/acme/map").await.text;
    assert!((10..=40).contains(&page.matches("<rect").count()), "{page}");
    assert_lacks(&page, "do not fit");
    assert_eq!(session.page("/app/acme/map?search=Reader-77").await.text.matches("<rect").count(), 3);

    session.submit("/app/acme/map", &[("workspace", &app.id)]).await;
    let last = server.find("reader-400").await;
    assert_eq!(
        json!([app.attributes().await["upstream-previews"], last.attributes().await["upstream-previews"]]),
        json!([true, false])
    );
    let button =
        regex::Regex::new(r#"name="project" value="([^"]+)">Turn on previews in all of <bdi>team-0<"#).unwrap();
    session.submit("/app/acme/map", &[("project", &button.captures(&page).unwrap()[1])]).await;
    server.run_tasks().await;
    assert_eq!(last.attributes().await["upstream-previews"], true);
}
