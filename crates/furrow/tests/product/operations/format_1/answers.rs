//! What the API says of the fixture: a line for each path, with digests in place of downloads and of signed links.

use std::collections::{BTreeSet, VecDeque};

use aws_lc_rs::digest::{SHA256, digest};

use super::scene;
use crate::support::*;

const DOWNLOADS: [&str; 4] = ["/download", "/json-output", "/json-output-redacted", "/payload"];
const SIGNED: [&str; 3] = ["/api/v2/logs/", "/api/v2/events/", "/api/registry/v1/files/"];
const UPLOADS: &str = "/api/v2/registry-uploads/";

/// These routes describe the present, a git host or nothing that is stored, or they repeat other answers.
const LEFT_OUT: [&str; 15] = [
    "/ping",
    "/openapi.json",
    "/entitlement-set",
    "/capacity",
    "/export",
    "/admin/audit-entries",
    "/organization/audit-trail",
    "/{organization}/runs",
    "/queue",
    "/{oauth_token_id}/repositories",
    "/output",
    "/current-state-version",
    "/current-state-version-outputs",
    "/current-assessment-result",
    "/workload-identities",
];

fn digest_of(bytes: &[u8]) -> Value {
    json!({"size": bytes.len(), "sha256": hex::encode(digest(&SHA256, bytes))})
}

pub async fn download(client: &Client, path: &str) -> Value {
    let response = client.request("GET", path).send().await.unwrap().error_for_status();
    digest_of(&response.unwrap_or_else(|error| panic!("{error}")).bytes().await.unwrap())
}

async fn follow_links(client: &Client, value: &mut Value) {
    match value {
        Value::String(link) => {
            if let Some(start) = SIGNED.iter().find_map(|path| link.find(path)) {
                // A module's link may end with a folder inside the archive.
                *value = download(client, link[start..].split("//").next().unwrap()).await;
            } else if link.contains(UPLOADS) {
                // The link is signed anew for each answer.
                *value = UPLOADS.into();
            }
        }
        Value::Array(items) => {
            for item in items {
                Box::pin(follow_links(client, item)).await;
            }
        }
        Value::Object(fields) => {
            // The permissions are always an administrator's, whatever is stored.
            fields.remove("permissions");
            for field in fields.values_mut() {
                Box::pin(follow_links(client, field)).await;
            }
        }
        _ => {}
    }
}

async fn answer(client: &Client, path: &str) -> Result<Value, (u16, String)> {
    let response = client.request("GET", path).send().await.unwrap();
    let (status, link) = (response.status().as_u16(), response.headers().get("x-terraform-get").cloned());
    let bytes = response.bytes().await.unwrap();
    let mut value = match link {
        _ if status >= 300 => return Err((status, String::from_utf8_lossy(&bytes).into_owned())),
        Some(link) => link.to_str().unwrap().into(),
        None if DOWNLOADS.iter().any(|end| path.ends_with(end)) => digest_of(&bytes),
        None => serde_json::from_slice(&bytes).unwrap_or_else(|_| digest_of(&bytes)),
    };
    follow_links(client, &mut value).await;
    Ok(value)
}

/// Lists how `now` differs from `then`. An object may have gained fields, but all else must be unchanged.
fn differences(place: &str, then: &Value, now: Option<&Value>) -> Vec<String> {
    match (then, now) {
        (Value::Object(then), Some(Value::Object(now))) => {
            then.iter().flat_map(|(name, it)| differences(&format!("{place}/{name}"), it, now.get(name))).collect()
        }
        (Value::Array(then), Some(Value::Array(now))) if then.len() == now.len() => then
            .iter()
            .enumerate()
            .flat_map(|(at, it)| differences(&format!("{place}/{at}"), it, now.get(at)))
            .collect(),
        (_, Some(now)) if then == now => Vec::new(),
        (_, Some(now)) => vec![format!("{place} was {then}, and is {now}")],
        (_, None) => vec![format!("{place} was {then}, and is gone")],
    }
}

#[test]
fn an_answer_may_gain_a_field_and_nothing_else() {
    let count = |now: Value| differences("", &json!({"a": [{"b": 1}], "c": null}), Some(&now)).len();
    assert_eq!(count(json!({"a": [{"b": 1, "new": 2}], "c": null})), 0);
    assert_eq!(count(json!({"a": [{"b": 2}]})), 2);
    assert_eq!(count(json!({"a": [{"b": 1}, {"b": 1}], "c": null})), 1);
}

/// Replaces each id of 22 characters with the 16 that answers have for it.
fn with_short_ids(text: &str) -> String {
    let words = text.split_inclusive(|c: char| !c.is_ascii_alphanumeric() && c != '-');
    String::from_iter(words.map(|word| {
        let id = word.trim_end_matches(|c: char| !c.is_ascii_alphanumeric());
        furrow_model::ids::abbreviate(id).map_or(word.to_owned(), |short| word.replace(id, &short))
    }))
}

/// Checks that each object has a short id. Stored texts and addresses keep their long ones, which are replaced here.
/// What format 1 gave as a workspace's `terraform-version` is its `resolved-version`.
fn comparable(mut answer: Value) -> Value {
    resources(&answer)
        .iter()
        .for_each(|it| assert_eq!(furrow_model::ids::abbreviate(text_of(&it["id"])), None, "{it}"));
    let objects = match answer.get_mut("data") {
        Some(Value::Array(list)) => &mut list[..],
        one => one.map(std::slice::from_mut).unwrap_or_default(),
    };
    for it in objects.iter_mut().filter(|it| it["attributes"]["resolved-version"].is_string()) {
        it["attributes"]["terraform-version"] = it["attributes"]["resolved-version"].clone();
    }
    serde_json::from_str(&with_short_ids(&answer.to_string())).unwrap()
}

/// Asks each path with the ids that users have stored, and again with those of today's answers.
pub async fn assert_are_kept(client: &Client, lines: &str) {
    let mut faults = Vec::new();
    for line in lines.lines() {
        // Format 1 did not record computed paths, so the upgrade keeps the paths but no longer trusts them to be all.
        let line = line.replace(r#""observed-paths-complete":true"#, r#""observed-paths-complete":false"#);
        let (stored_path, _): (String, Value) = serde_json::from_str(&line).unwrap();
        let (path, then): (String, Value) = serde_json::from_str(&with_short_ids(&line)).unwrap();
        for path in BTreeSet::from([stored_path, path]) {
            match answer(client, &path).await {
                Ok(now) => faults.extend(differences(&format!("{path} at "), &then, Some(&comparable(now)))),
                Err((status, why)) => faults.push(format!("{path} gives {status}: {why}")),
            }
        }
    }
    assert!(!lines.is_empty() && faults.is_empty(), "{}", faults.join("\n"));
}

/// Returns each object in `value` that has a type and an id, whether it is complete or only a reference.
fn resources(value: &Value) -> Vec<&Value> {
    let inner: Vec<_> = match value {
        Value::Array(items) => items.iter().collect(),
        Value::Object(fields) => fields.values().collect(),
        _ => return Vec::new(),
    };
    let own = (value["type"].is_string() && value["id"].is_string()).then_some(value);
    own.into_iter().chain(inner.into_iter().flat_map(resources)).collect()
}

/// Returns the paths that take more than one id. The routes in the OpenAPI document take one at most.
fn further_paths() -> Vec<String> {
    let (provider, registry) = ("/api/v2/organizations/acme/registry-providers/private/acme/tool", "/api/registry/v1");
    let mut paths = vec![
        "/.well-known/jwks".into(),
        "/api/v2/admin/audit-entries?filter[action]=master-key.rotate".into(),
        "/api/registry/private/v2/gpg-keys?filter[namespace]=acme".into(),
        format!("{provider}/versions"),
        format!("{provider}/versions/1.0.0/platforms"),
        format!("{registry}/providers/acme/tool/1.0.0/download/linux/amd64"),
        format!("{registry}/mirror/{}/acme/random/index.json", scene::REGISTRY),
        format!("{registry}/mirror/{}/acme/random/1.0.0.json", scene::REGISTRY),
    ];
    for name in ["net", "uploaded"] {
        paths.push(format!(
            "/api/v2/organizations/acme/registry-modules/private/acme/{name}/null/version?module_version=1.0.0"
        ));
        paths.push(format!("{registry}/modules/acme/{name}/null/1.0.0/download"));
    }
    paths
}

/// Asks every route of the OpenAPI document about every object that some answer names.
pub async fn record(client: &Client) -> String {
    let document = client.call("GET", "/openapi.json", Value::Null).await.json();
    let routes = document["paths"].as_object().unwrap().iter().filter(|(_, route)| route["get"].is_object());
    let routes = routes.map(|(path, _)| path).filter(|path| !LEFT_OUT.iter().any(|end| path.ends_with(end)));
    let mut routes = Vec::from_iter(routes.map(|path| format!("/api/v2{}", path.replace("{organization}", ORG))));
    routes.push("/api/v2/team-workspaces?filter[workspace][id]={workspaces}".into());
    routes.push("/api/v2/team-projects?filter[project][id]={projects}".into());
    // The audit log comes first, since reading a state adds to it.
    routes.sort_by_key(|path| !path.ends_with("/audit-entries"));

    let mut unread = VecDeque::from_iter(routes.iter().filter(|it| !it.contains('{')).cloned().chain(further_paths()));
    let (mut lines, mut named, mut whole) = (String::new(), BTreeSet::new(), BTreeSet::new());
    while let Some(path) = unread.pop_front() {
        let value = match answer(client, &path).await {
            Ok(value) => value,
            // The route does not apply to this object, or it needs a query.
            Err((400..500, _)) => continue,
            Err((status, why)) => panic!("{path} gives {status}: {why}"),
        };
        if let Some(next) = value["meta"]["pagination"]["next-page"].as_u64() {
            unread.push_front(format!("{}?page[number]={next}", path.split('?').next().unwrap()));
        }
        if value["data"] == json!([]) || whole.contains(&value["data"].to_string()) {
            continue;
        }
        for it in resources(&value) {
            let [kind, id] = ["type", "id"].map(|name| it[name].as_str().unwrap());
            whole.insert(it.to_string());
            if named.insert(format!("{kind} {id}")) {
                let fits = |route: &&String| {
                    route.starts_with(&format!("/api/v2/{kind}/{{")) || route.ends_with(&format!("{{{kind}}}"))
                };
                let filled = routes.iter().filter(fits).map(|route| {
                    format!("{}{id}{}", route.split_once('{').unwrap().0, route.split_once('}').unwrap().1)
                });
                unread.extend(filled.filter(|path| !path.contains('{')));
            }
        }
        lines += &format!("{}\n", json!([path, value]));
    }
    lines
}
