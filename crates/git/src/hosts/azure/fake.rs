//! A fake Azure DevOps Services. Its repositories are in the project `My Project`. If one is named `twin`, the project
//! `Other` has one of that name too.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use crate::hosts::fake::*;

pub(super) struct Azure;

impl FakeHost for Azure {
    fn name(&self) -> &'static str {
        "Azure"
    }

    fn connection(&self, world: &mut World) -> Value {
        let url = format!("{}/acme", world.url);
        json!({"service-provider": "ado_services", "http-url": url, "oauth-token-string": HOST_TOKEN})
    }

    fn api(&self, world: &mut World, call: &Call) -> Response {
        api(world, call)
    }

    fn delivery(&self, event: Event, id: &str, secret: &str) -> Delivery {
        delivery(event, id, secret)
    }

    fn git_authorization(&self) -> String {
        basic("")
    }

    /// The fake behaves as Azure DevOps does for a pull request with conflicts, which has no ref.
    fn pull_ref(&self, _: usize) -> Option<String> {
        None
    }

    fn git_path(&self) -> (&'static [&'static str], &'static str) {
        (&["acme", "My Project", "_git"], "")
    }

    fn expectations(&self) -> Expectations {
        Expectations { refusal: "credentials: it answered with a sign-in page", webhooks: 4, ..Expectations::default() }
    }
}

fn list(all: impl IntoIterator<Item = Value>) -> Response {
    answer(json!({"value": Vec::from_iter(all)}))
}

fn repository(project: &str, name: &str) -> Value {
    json!({"id": format!("guid-{name}"), "name": name, "project": {"id": "guid-project", "name": project}})
}

fn pull(it: &Pull) -> Value {
    let branch = format!("refs/heads/{}", it.branch);
    json!({
        "pullRequestId": it.number, "title": it.branch, "createdBy": {"id": "ann", "uniqueName": "ann"},
        "status": if it.is_open { "active" } else { "abandoned" }, "lastMergeSourceCommit": {"commitId": it.head},
        "sourceRefName": if it.is_fork { format!("refs/pull/{}/source", it.number) } else { branch.clone() }, "targetRefName": "refs/heads/main",
        "forkSource": it.is_fork.then(|| json!({"name": branch, "repository": repository("My Project", "fork")})),
    })
}

fn api(world: &mut World, call: &Call) -> Response {
    let ((method, segments), body) = (call.route(), &call.body);
    let status = |world: &mut World, commit: &str| {
        let name = format!("{}/{}", text(&body["context"]["genre"]), text(&body["context"]["name"]));
        world.add_status(commit, name, &body["state"], &["pending", "succeeded", "failed", "error"])
    };
    match (method, &segments[..]) {
        _ if call.authorization != basic("") => (StatusCode::NON_AUTHORITATIVE_INFORMATION, "<html>Sign in</html>").into_response(),
        _ if !call.query.contains_key("api-version") => refuse(400, "No api-version was supplied"),
        ("GET", ["acme", "_apis", "git", "repositories"]) => {
            list(world.names().iter().map(|name| repository("My Project", name)).chain(world.has("twin").then(|| repository("Other", "twin"))))
        }
        ("GET", ["acme", "_apis", "hooks", "subscriptions"]) => list(world.hooks.iter().map(|it| json!({"id": it.id, "consumerInputs": {"url": it.url}}))),
        ("POST", ["acme", "_apis", "hooks", "subscriptions"]) if body["publisherInputs"]["projectId"] == "guid-project" => {
            let header = text(&body["consumerInputs"]["httpHeaders"]);
            world.add_hook(&body["consumerInputs"]["url"], header.strip_prefix("X-Furrow-Token:").unwrap(), json!([body["eventType"]]))
        }
        ("DELETE", ["acme", "_apis", "hooks", "subscriptions", id]) => world.remove_hook(id),
        (_, ["acme", project, "_apis", "git", "repositories", name, rest @ ..]) if project.eq_ignore_ascii_case("My Project") && world.has(name) => {
            match (method, rest) {
                ("GET", []) => answer(repository("My Project", name)),
                ("POST", ["commits", commit, "statuses"]) => status(world, commit),
                ("GET", ["pullRequests"]) => list(world.open_pulls().skip(call.query["$skip"].parse().unwrap()).map(pull)),
                ("GET", ["pullRequests", number]) => answer(pull(world.pull(number))),
                ("GET", ["pullRequests", number, "iterations"]) => list([json!({"id": 4, "sourceRefCommit": {"commitId": world.pull(number).head}})]),
                ("POST", ["pullRequests", number, "statuses"]) if body["iterationId"] == 4 => {
                    let head = world.pull(number).head.clone();
                    status(world, &head)
                }
                ("GET", ["pullRequests", number, "threads"]) => list(world.comments_on(number).map(|it| {
                    let author = json!({"id": it.author, "uniqueName": it.author});
                    json!({"id": it.id, "comments": [{"id": 1, "content": it.text, "author": author, "publishedDate": it.time, "lastContentUpdatedDate": it.time}]})
                })),
                ("POST", ["pullRequests", number, "threads"]) if body["status"] == "closed" => {
                    answer(json!({"id": world.add_comment(number, "furrow", text(&body["comments"][0]["content"])), "comments": [{"id": 1}]}))
                }
                ("PATCH", ["pullRequests", _, "threads", id, "comments", "1"]) => world.edit_comment(id, &body["content"], 150_000),
                _ => refuse(400, "Bad request"),
            }
        }
        _ => refuse(404, "TF401019: The Git repository does not exist"),
    }
}

fn delivery(event: Event, id: &str, secret: &str) -> Delivery {
    let (name, resource) = match event {
        Event::Push => ("git.push", json!({"refUpdates": []})),
        Event::Pull(number) => ("git.pullrequest.updated", json!({"pullRequestId": number})),
        Event::Comment(_) => ("ms.vss-code.git-pullrequest-comment-event", Value::Null),
    };
    (name, vec![("X-Furrow-Token", secret.into())], json!({"id": id, "eventType": name, "resource": resource}))
}
