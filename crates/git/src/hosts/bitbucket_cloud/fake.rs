//! A fake Bitbucket Cloud, for a connection with a person's API token.

use axum::response::Response;
use serde_json::{Value, json};

use crate::hosts::fake::*;

pub(super) struct BitbucketCloud;

impl FakeHost for BitbucketCloud {
    fn name(&self) -> &'static str {
        "BitbucketCloud"
    }

    fn connection(&self, world: &mut World) -> Value {
        json!({
            "service-provider": "bitbucket_hosted", "api-url": format!("{}/2.0", world.url),
            "username": "bot@example.invalid", "oauth-token-string": HOST_TOKEN,
        })
    }

    fn api(&self, world: &mut World, call: &Call) -> Response {
        api(world, call)
    }

    fn delivery(&self, event: Event, id: &str, secret: &str) -> Delivery {
        delivery(event, id, secret)
    }

    fn git_authorization(&self) -> String {
        basic("x-bitbucket-api-token-auth")
    }

    fn pull_ref(&self, _: usize) -> Option<String> {
        None
    }
}

fn paged(world: &World, call: &Call, all: impl IntoIterator<Item = Value>) -> Response {
    let (values, next) = call.page("page", all);
    answer(json!({"values": values, "next": next.map(|next| format!("{}/x?page={next}", world.url))}))
}

fn pull(world: &World, it: &Pull) -> Value {
    let repository = |name: &str| json!({"uuid": format!("{{{name}}}"), "full_name": format!("acme/{name}")});
    json!({
        "id": it.number, "title": it.branch, "links": {"html": {"href": format!("{}/acme/infra/pull-requests/{}", world.url, it.number)}},
        "author": {"uuid": "{ann}", "nickname": "ann"}, "state": if it.is_open { "OPEN" } else { "DECLINED" },
        "source": {"branch": {"name": it.branch}, "commit": {"hash": it.head[..12]}, "repository": repository(if it.is_fork { "fork" } else { "infra" })},
        "destination": {"branch": {"name": "main"}, "repository": repository("infra")}, "comment_count": world.comments_on(it.number).count(),
    })
}

fn api(world: &mut World, call: &Call) -> Response {
    let ((method, segments), body) = (call.route(), &call.body);
    match (method, &segments[..]) {
        _ if call.authorization != basic("bot@example.invalid") => refuse(401, "Unauthorized"),
        ("GET", ["2.0", "user"]) => answer(json!({"nickname": "furrow"})),
        ("GET", ["2.0", "user", "workspaces"]) => paged(world, call, [json!({"workspace": {"slug": "acme"}})]),
        ("GET", ["2.0", "repositories", "acme"]) => {
            paged(world, call, world.names().into_iter().map(|name| json!({"full_name": format!("acme/{name}")})))
        }
        (_, ["2.0", "repositories", "acme", name, rest @ ..]) if world.has(name) => match (method, rest) {
            ("GET", []) => answer(json!({"full_name": format!("acme/{name}")})),
            ("GET", ["hooks"]) => paged(
                world,
                call,
                world.hooks.iter().map(|it| json!({"uuid": format!("{{{}}}", it.id), "url": it.url})),
            ),
            ("POST", ["hooks"]) if body["active"] == true => {
                world.add_hook(&body["url"], &text(&body["secret"]), body["events"].clone())
            }
            ("DELETE", ["hooks", id]) => world.remove_hook(id.trim_matches(['{', '}'])),
            ("POST", ["commit", commit, "statuses", "build"])
                if text(&body["key"]).len() <= 40 && body["url"].is_string() =>
            {
                world.add_status(
                    commit,
                    text(&body["name"]),
                    &body["state"],
                    &["INPROGRESS", "SUCCESSFUL", "FAILED", "STOPPED"],
                )
            }
            ("GET", ["pullrequests"]) => paged(world, call, world.open_pulls().map(|it| pull(world, it))),
            ("GET", ["pullrequests", number]) => answer(pull(world, world.pull(number))),
            ("GET", ["pullrequests", number, "comments"]) => {
                let comment = |it: &Comment| json!({"id": it.id, "content": {"raw": it.text}, "user": {"uuid": it.author, "nickname": it.author}, "created_on": it.time, "updated_on": it.time});
                paged(world, call, world.comments_on(number).map(comment))
            }
            ("POST", ["pullrequests", number, "comments"]) => {
                answer(json!({"id": world.add_comment(number, "furrow", text(&body["content"]["raw"]))}))
            }
            ("PUT", ["pullrequests", _, "comments", id]) => world.edit_comment(id, &body["content"]["raw"], usize::MAX),
            _ => refuse(400, "Bad request"),
        },
        _ => refuse(404, "Not found"),
    }
}

fn delivery(event: Event, id: &str, secret: &str) -> Delivery {
    let (name, body) = match event {
        Event::Push => ("repo:push", json!({"push": {"changes": []}})),
        Event::Pull(number) => ("pullrequest:updated", json!({"pullrequest": {"id": number}})),
        Event::Comment(number) => {
            ("pullrequest:comment_created", json!({"comment": {"id": 5}, "pullrequest": {"id": number}}))
        }
    };
    let headers = vec![
        ("X-Event-Key", name.into()),
        ("X-Request-UUID", id.into()),
        ("X-Hook-UUID", "same".into()),
        ("X-Hub-Signature", signature(secret, &body)),
    ];
    (name, headers, body)
}
