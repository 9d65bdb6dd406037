//! A fake self-managed GitLab.

use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use crate::hosts::fake::*;

pub(super) struct Gitlab;

impl FakeHost for Gitlab {
    fn name(&self) -> &'static str {
        "Gitlab"
    }

    fn connection(&self, _: &mut World) -> Value {
        json!({"service-provider": "gitlab_community_edition", "oauth-token-string": HOST_TOKEN})
    }

    fn api(&self, world: &mut World, call: &Call) -> Response {
        api(world, call)
    }

    fn delivery(&self, event: Event, id: &str, secret: &str) -> Delivery {
        delivery(event, id, secret)
    }

    fn git_authorization(&self) -> String {
        basic("oauth2")
    }

    fn pull_ref(&self, number: usize) -> Option<String> {
        Some(format!("refs/merge-requests/{number}/head"))
    }

    fn uses_tls(&self) -> bool {
        true
    }
}

fn paged(call: &Call, all: impl IntoIterator<Item = Value>) -> Response {
    let (items, next) = call.page("page", all);
    ([("x-next-page", next.map(|next| next.to_string()).unwrap_or_default())], answer(items.into())).into_response()
}

fn pull(world: &World, it: &Pull) -> Value {
    json!({
        "id": 900 + it.number, "iid": it.number, "title": it.branch, "web_url": format!("{}/acme/infra/-/merge_requests/{}", world.url, it.number),
        "author": {"id": 1, "username": "ann"}, "state": if it.is_open { "opened" } else { "closed" }, "sha": it.head,
        "source_branch": it.branch, "target_branch": "main", "source_project_id": 1 + u8::from(it.is_fork), "target_project_id": 1,
        "user_notes_count": world.comments_on(it.number).count(),
    })
}

fn api(world: &mut World, call: &Call) -> Response {
    let ((method, segments), body) = (call.route(), &call.body);
    match (method, &segments[..]) {
        _ if call.authorization != bearer() => refuse(401, "401 Unauthorized"),
        ("GET", ["api", "v4", "user"]) => answer(json!({"username": "furrow"})),
        ("GET", ["api", "v4", "projects"]) if call.query["membership"] == "true" => {
            paged(call, world.names().into_iter().map(|name| json!({"path_with_namespace": format!("acme/{name}")})))
        }
        (_, ["api", "v4", "projects", path, rest @ ..])
            if path.strip_prefix("acme/").is_some_and(|name| world.has(name)) =>
        {
            match (method, rest) {
                ("GET", []) => answer(json!({"path_with_namespace": path})),
                ("GET", ["hooks"]) => paged(call, world.hooks.iter().map(|it| json!({"id": it.id, "url": it.url}))),
                ("POST", ["hooks"]) => {
                    let events =
                        body.as_object().unwrap().iter().filter(|(_, on)| *on == true).map(|(name, _)| name.clone());
                    world.add_hook(&body["url"], &text(&body["token"]), events.collect())
                }
                ("DELETE", ["hooks", id]) => world.remove_hook(id),
                ("POST", ["statuses", commit])
                    if body["ref"].is_null() && world.pulls.iter().any(|it| it.is_fork && it.head == *commit) =>
                {
                    refuse(404, "404 References for commit Not Found")
                }
                ("POST", ["statuses", commit]) => {
                    match world.statuses.iter().rfind(|it| it[0] == *commit && it[1] == body["name"]) {
                        Some([.., state]) if state == "pending" && body["state"] == "pending" => {
                            refuse(400, "Cannot transition status via :enqueue from :pending")
                        }
                        _ => world.add_status(
                            commit,
                            text(&body["name"]),
                            &body["state"],
                            &["pending", "success", "failed", "canceled"],
                        ),
                    }
                }
                ("GET", ["merge_requests"]) => paged(call, world.open_pulls().map(|it| pull(world, it))),
                ("GET", ["merge_requests", number]) => answer(pull(world, world.pull(number))),
                ("GET", ["merge_requests", number, "notes"]) => {
                    let note = |it: &Comment| json!({"id": it.id, "body": it.text, "author": {"id": it.author.len(), "username": it.author}, "created_at": it.time, "updated_at": it.time});
                    paged(call, Vec::from_iter(world.comments_on(number).map(note)).into_iter().rev())
                }
                ("POST", ["merge_requests", number, "notes"]) => {
                    answer(json!({"id": world.add_comment(number, "furrow", text(&body["body"]))}))
                }
                ("PUT", ["merge_requests", _, "notes", id]) => world.edit_comment(id, &body["body"], 1_000_000),
                _ => refuse(400, "400 Bad request"),
            }
        }
        _ => refuse(404, "404 Project Not Found"),
    }
}

fn delivery(event: Event, id: &str, secret: &str) -> Delivery {
    let (switch, name, body) = match event {
        Event::Push => ("push_events", "Push Hook", json!({"ref": "refs/heads/main"})),
        Event::Pull(number) => {
            ("merge_requests_events", "Merge Request Hook", json!({"object_attributes": {"id": 900, "iid": number}}))
        }
        Event::Comment(number) => {
            ("note_events", "Note Hook", json!({"object_attributes": {"id": 5}, "merge_request": {"iid": number}}))
        }
    };
    (
        switch,
        vec![("X-Gitlab-Event", name.into()), ("Idempotency-Key", id.into()), ("X-Gitlab-Token", secret.into())],
        body,
    )
}
