//! Notifications by email, through a real SMTP server.

use crate::support::*;

#[tokio::test]
async fn email_reaches_addresses_and_those_users_who_may_still_see_the_workspace() {
    let mail = MailServer::start().await;
    let server =
        Server::with(&[("FURROW_SMTP_URL", &mail.smtp_url), ("FURROW_SMTP_FROM", "Furrow <furrow@example.invalid>")])
            .await;
    let app = server.project("app", "not code", json!({})).await;
    let (ann, team) = server.member_of("ann", &app, json!({"access": "read"})).await;
    ann.send("PATCH", "/account/update", json!({"email": "ann@example.invalid"})).await.json();
    app.try_notification("email", &[], json!({"email-addresses": ["a@example.invalid\r\nBcc: b@example.invalid"]}))
        .await
        .refused(422, "not an email address");
    let id = app
        .try_notification("email", &["run:errored"], json!({"email-addresses": [" ops@example.invalid "]}))
        .await
        .id();
    let email = format!("/notification-configurations/{id}");
    server.call("PATCH", &email, json!({"data": {"relationships": {"users": links(&[&ann.id])}}})).await.json();
    let recipients = |message: &Value| {
        Vec::from_iter(message["To"].as_array().unwrap().iter().map(|to| text_of(&to["Address"]).to_owned()))
    };

    let run = app.run(json!({"message": "Größe\r\nBcc: x@example.invalid"})).await;
    let message = mail.message("[acme/app] Run Errored").await;
    assert_eq!(
        (recipients(&message), &message["Bcc"]),
        (vec!["ops@example.invalid".into(), "ann@example.invalid".into()], &json!([]))
    );
    for part in ["Größe", "tofu init failed", &run.page().replace("/any/", "/app/")] {
        assert_has(text_of(&message["Text"]), part);
    }

    server.call("DELETE", &format!("/teams/{team}"), Value::Null).await.json();
    server.post(&format!("{email}/actions/verify")).await.json();
    assert_eq!(recipients(&mail.message("[acme/app] Verification of email").await), ["ops@example.invalid"]);
    server.send("PATCH", &email, json!({"email-addresses": ["nobody@refused.invalid"]})).await.json();
    server
        .post(&format!("{email}/actions/verify"))
        .await
        .refused(422, "550. The mail server refused the message. Check the recipients. An administrator");
}
