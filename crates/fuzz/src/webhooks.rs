//! The first line is the name of an event, and the rest its body. All of it is a comment too.

use aws_lc_rs::hmac;
use furrow_model::comment_commands::Command;
use furrow_model::hosts::Family;
use furrow_vcs::hosts::events::{self, Subject};
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};

/// Each with the headers that hold its proof, and the event's name and id.
const HOSTS: [(Family, [&str; 3]); 6] = [
    (Family::Github, ["x-hub-signature-256", "x-github-event", "x-github-delivery"]),
    (Family::Gitea, ["x-gitea-signature", "x-gitea-event", "x-gitea-delivery"]),
    (Family::Gitlab, ["x-gitlab-token", "x-gitlab-event", "idempotency-key"]),
    (Family::BitbucketCloud, ["x-hub-signature", "x-event-key", "x-request-uuid"]),
    (Family::BitbucketServer, ["x-hub-signature", "x-event-key", "x-request-id"]),
    (Family::Azure, ["x-furrow-token", "x-unused", "x-unused"]),
];

pub fn check(input: &[u8]) -> bool {
    let (name, body) = input.split_at(input.iter().position(|&byte| byte == b'\n').unwrap_or(0));
    let tag = hex::encode(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, crate::SECRET.as_bytes()), body));
    let mut is_accepted = check_comment(&String::from_utf8_lossy(input));
    let Ok(name) = HeaderValue::from_bytes(name) else { return is_accepted };
    for (family, names) in HOSTS {
        let proof = match family {
            Family::Gitlab | Family::Azure => crate::SECRET.into(),
            Family::Gitea => tag.clone(),
            _ => format!("sha256={tag}"),
        };
        let mut headers = HeaderMap::from_iter(names.map(|header| (HeaderName::from_static(header), name.clone())));
        let is_authentic = |headers: &HeaderMap| events::is_authentic(family, headers, body, crate::SECRET);
        assert!(!is_authentic(&headers) || name.as_bytes().eq_ignore_ascii_case(proof.as_bytes()));
        headers.insert(names[0], proof.parse().unwrap());
        assert!(is_authentic(&headers));
        if let Ok(event) = events::read(family, &headers, body) {
            // Postgres takes no NUL.
            assert!(event.id.iter().chain([&event.name]).all(|it| it.chars().count() <= 100 && !it.contains('\0')));
            assert_eq!(serde_json::from_value(serde_json::json!(event.subject)).ok(), Some(event.subject));
            is_accepted |= event.subject != Subject::Nothing;
        }
    }
    is_accepted
}

fn check_comment(comment: &str) -> bool {
    assert_eq!(Command::parse(&format!("> {comment}")), None, "a quotation is no command");
    let Some(command) = Command::parse(comment) else { return false };
    assert_eq!(Command::parse(&format!("\r\n{comment}\nfurrow apply")).as_ref(), Some(&command));
    if let Command::Plan(names) | Command::Apply(names) = &command {
        assert!(names.iter().all(|name| name.is_ascii() && !name.starts_with('-') && !name.contains(['`', '<', '@'])));
    }
    true
}
