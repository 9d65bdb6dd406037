//! Compares the interfaces that other programs rely on with the files in `snapshots/`.
//!
//! After an intended change, run these tests with `INSTA_UPDATE=always` and read the diff of the files.

use crate::support::*;

fn assert_snapshot(name: &str, text: &str) {
    insta::with_settings!({prepend_module_to_snapshot => false, omit_expression => true}, {
        insta::assert_snapshot!(name, text);
    });
}

#[tokio::test]
async fn the_openapi_document_matches_its_snapshot() {
    let server = TestApp::start().await;
    let mut document = server.call("GET", "/openapi.json", Value::Null).await.json();
    document.sort_all_objects();
    assert_snapshot("openapi", &format!("{document:#}"));
}
