//! Every route that the server has, and a request for each that would be accepted.

use std::collections::BTreeSet;

const DECISIONS: [&str; 8] =
    ["apply", "approve", "override", "override-freeze", "override-tasks", "discard", "cancel", "force-cancel"];

/// Returns the routes as `METHOD PATH`, sorted by path. axum lists its routes only in its debug output.
pub fn all() -> Vec<String> {
    let mut routes = BTreeSet::new();
    for router in [furrow_api::routes(), furrow_web::routes()] {
        let text = format!("{router:?}");
        let (handlers, paths) = text.split("fallback_router").next().unwrap().split_once("node:").unwrap();
        for (id, handler) in handlers.split("RouteId(").skip(1).map(|part| part.split_once("):").unwrap()) {
            let path = paths.split_once(&format!("RouteId({id}): \"")).unwrap().1.split('"').next().unwrap();
            let methods =
                handler.split_once("Bytes(b\"").map_or("LOCK,UNLOCK", |(_, rest)| rest.split('"').next().unwrap());
            for method in methods.split(',').filter(|method| *method != "HEAD") {
                routes.extend(DECISIONS.map(|decision| (path.replace("{decision}", decision), method.to_owned())));
            }
        }
    }
    routes.into_iter().map(|(path, method)| format!("{method} {path}")).collect()
}

const DISCOVERY: &str = r#"{"attributes": {"vcs-repo": {"identifier": "{roots_url}"}, "patterns": ["{new_root}"]},
    "relationships": {"project": {"data": {"id": "{project_id}"}}}}"#;

/// The request documents, by the end of their route. The first match is used.
const DOCUMENTS: &[(&str, &str)] = &[
    ("POST /api/v2/runs", r#"{"relationships": {"workspace": {"data": {"id": "{workspace_id}"}}}}"#),
    (
        "POST /api/v2/team-workspaces",
        r#"{"attributes": {"access": "read"}, "relationships": {"workspace": {"data": {"id": "{workspace_id}"}}, "team": {"data": {"id": "{team_id}"}}}}"#,
    ),
    (
        "POST /api/v2/team-projects",
        r#"{"attributes": {"access": "read"}, "relationships": {"project": {"data": {"id": "{project_id}"}}, "team": {"data": {"id": "{team_id}"}}}}"#,
    ),
    (
        "POST /api/v2/organizations/{organization}/workspaces",
        r#"{"attributes": {"name": "{new}"}, "relationships": {"project": {"data": {"id": "{project_id}"}}}}"#,
    ),
    ("PATCH /api/v2/organizations/{organization}", r#"{"attributes": {"email": "{new}@example.invalid"}}"#),
    ("PATCH /api/v2/account/update", r#"{"attributes": {"email": "{new}@example.invalid"}}"#),
    ("POST /api/v2/workspaces/{workspace_id}/state-versions", r#"{"attributes": {"state": "{encoded_state}"}}"#),
    ("/state-versions", r#"{"relationships": {"rollback-state-version": {"data": {"id": "{state_version_id}"}}}}"#),
    ("/repository-surveys", r#"{"attributes": {"vcs-repo": {"identifier": "{clone_url}"}}}"#),
    (
        "/oauth-clients",
        r#"{"attributes": {"service-provider": "github_enterprise", "http-url": "{host_url}", "oauth-token-string": "{host_token}"}}"#,
    ),
    ("/run-triggers", r#"{"relationships": {"sourceable": {"data": {"id": "{source_id}"}}}}"#),
    ("/{organization}/tasks", r#"{"attributes": {"name": "{new}", "url": "{hook_url}"}}"#),
    (
        "/{workspace_id}/tasks",
        r#"{"attributes": {"enforcement-level": "advisory"}, "relationships": {"task": {"data": {"id": "{task_id}"}}}}"#,
    ),
    ("/decisions", r#"{"attributes": {"decision": "discard", "run-ids": ["{run_id}"]}}"#),
    ("/first-runs", r#"{"attributes": {"workspace-ids": ["{workspace_id}"]}}"#),
    ("/bulk-actions", r#"{"attributes": {"operation": "add-tags", "tags": "a", "workspace-ids": ["{workspace_id}"]}}"#),
    (
        "/{workspace_id}/import",
        r#"{"attributes": {"source": "tfe", "source-url": "a", "source-id": "b", "status": "switched", "progress": "{new}"}}"#,
    ),
    ("/freezes", r#"{"attributes": {"reason": "{new}", "tag": "unused"}}"#),
    ("/explorer/views", r#"{"attributes": {"name": "{new}", "query-type": "modules"}}"#),
    ("/{view_id}", r#"{"attributes": {"name": "{new}"}}"#),
    ("/rehearsals", r#"{"attributes": {"upgrade-providers": true, "workspace-ids": ["{workspace_id}"]}}"#),
    ("/ci-rules", r#"{"attributes": {"issuer": "https://ci.invalid", "claims": {"sub": "a"}}}"#),
    ("/requirements", r#"{"attributes": {"required-approvals": 0}}"#),
    ("/policy-trials", r#"{"attributes": {"source": "package it\ndeny contains 1"}}"#),
    ("/workflow-trials", r#"{"attributes": {"source": "{yaml}"}}"#),
    ("/workspace-proposals", DISCOVERY),
    ("/workspace-proposals/actions/accept", DISCOVERY),
    ("/discovery-rules", DISCOVERY),
    ("/repositories/{repository_id}", r#"{"attributes": {"auto-merge": true}}"#),
    ("/{oauth_client_id}", r#"{"attributes": {"name": "{new}"}}"#),
    ("/{oauth_token_id}", r#"{"attributes": {"ssh-key": "{private_key}"}}"#),
    ("/account-link", r#"{"attributes": {"login": "ann"}}"#),
    ("/ssh-keys", r#"{"attributes": {"name": "{new}", "value": "{private_key}"}}"#),
    ("/ssh-key", r#"{"attributes": {"id": "{ssh_key_id}"}}"#),
    ("/ssh-host-keys", r#"{"attributes": {"known-hosts": "{known_host}"}}"#),
    ("/workflows", r#"{"attributes": {"name": "{new}", "source": "{yaml}"}}"#),
    ("/schedules", r#"{"attributes": {"cron": "@yearly", "enabled": false}}"#),
    (
        "/notification-configurations",
        r#"{"attributes": {"name": "{new}", "destination-type": "slack", "url": "{hook_url}"}}"#,
    ),
    (
        "POST /api/v2/registry-modules",
        r#"{"attributes": {"name": "{new}", "provider": "a", "vcs-repo": {"oauth-token-id": "{oauth_token_id}", "identifier": "acme/infra"}}}"#,
    ),
    ("/registry-modules", r#"{"attributes": {"name": "{new}", "provider": "a"}}"#),
    (
        "/registry-modules/vcs",
        r#"{"attributes": {"name": "{new}", "provider": "a", "vcs-repo": {"identifier": "{clone_url}"}}}"#,
    ),
    ("/{module_provider}", "{}"),
    (
        "/{module_id}/workspaces",
        r#"{"attributes": {"name": "{new}"}, "relationships": {"project": {"data": {"id": "{project_id}"}}}}"#,
    ),
    ("/{module_provider}/versions", r#"{"attributes": {"version": "2.0.0"}}"#),
    ("/{provider_name}/versions", r#"{"attributes": {"version": "2.0.0", "key-id": "{key_id}"}}"#),
    ("/platforms", r#"{"attributes": {"os": "a", "arch": "b", "filename": "a.zip", "shasum": "{checksum}"}}"#),
    ("/gpg-keys", r#"{"attributes": {"namespace": "{organization}", "ascii-armor": "{json_key}"}}"#),
    ("/inventory-settings", r#"{"attributes": {"machine-types": {"{new}": {"name": "a"}}}}"#),
    ("/organization-memberships", r#"{"attributes": {"email": "{new}@example.invalid"}}"#),
    (
        "",
        r#"{"attributes": {"name": "{new}", "username": "{new}", "key": "{new}", "description": "{new}", "body": "{new}"}}"#,
    ),
];

const LISTS: &[(&str, &str)] = &[
    ("/relationships/organization-memberships", "{membership_id}"),
    ("/relationships/users", "{username}"),
    ("/relationships/workspaces", "{workspace_id}"),
    ("/relationships/projects", "{project_id}"),
    ("/remote-state-consumers", "{workspace_id}"),
    ("/relationships/{relationship}", "{workspace_id}"),
    ("/tags", "tag-a"),
    ("/tag-bindings", "tag-a"),
];

const POLICY: &str = "name={new}&source=package+it%0Adeny+contains+1";

const RUN_TASK: &str = "name={new}&url={hook_url}&stage=post_plan&level=advisory";

const FORMS: &[(&str, &str)] = &[
    ("/login", "username=member&password={password}"),
    ("/app/{organization}/settings", "name={organization}"),
    ("/app/{organization}/delete", "confirmation={organization}"),
    ("/app/{organization}/members", "who={new}@example.invalid"),
    ("/new-workspace", "name={new}&project={project_id}"),
    ("/{workspace}/delete", "confirmation={workspace}"),
    ("/{set}/delete", "confirmation={set_name}"),
    ("/{team}/delete", "confirmation={team_name}"),
    ("/{team}/members", "membership={membership_id}"),
    ("/access", "team={team_id}&access=read"),
    ("/approvals", "count=1"),
    ("/state-operations", "command=taint&address=a.b"),
    ("/state-readers", "readers="),
    ("/{project}/delete", "confirmation={project_name}"),
    ("/{pool}/delete", "confirmation={pool_name}"),
    ("/{variable}/delete", "confirmation={variable_key}"),
    ("/pasted-variables", "variables={new}%3D1"),
    ("/missing-variables", "var.{new}=1"),
    ("/roll-back", "confirmation={workspace}"),
    ("/{candidate}/discard", "confirmation={workspace}"),
    ("/force-cancel", "confirmation={workspace}"),
    ("/admin/users/{user}", "measure=suspend"),
    ("/triggers", "source={source_name}"),
    ("/{change_set}", "verdict=discard&run={run_id}"),
    (
        "/discover",
        "repository={roots_url}&patterns={new_root}&proposal=default:/{new_root}&project={project_id}&accept=true",
    ),
    ("/first-runs", "workspace={workspace_id}"),
    ("/map", "workspace={workspace_id}"),
    ("/bulk-actions", "operation=plan&plan_only=true&workspaces={workspace_id}"),
    ("/freezes", "reason={new}&tag=unused"),
    ("/requirements", "count=0"),
    ("/rehearsals", "providers=true&pattern={workspace}"),
    ("/{rehearsal}", "workspaces={workspace_id}"),
    ("/ci-rules", "issuer=https://ci.invalid&claims=sub%3Da&minutes=5"),
    ("/allow-fetch", "repository={refused_fetch}"),
    ("/unlock", "force=false"),
    ("/unlock-pull-request", "number={locking_pull}"),
    ("/{connection}/test", ""),
    ("/{connection}", "name={new}"),
    ("/{repository}/settings", "auto_merge=true"),
    ("/new-connection", "provider=github_enterprise&http_url={host_url}&token={form_token}"),
    ("/{connection}/delete", "confirmation=GitHub Enterprise"),
    ("/{connection}/link", "login=ann"),
    ("/{ssh_key}/delete", "confirmation={ssh_key_name}"),
    ("/host-keys", "known_hosts={known_host}"),
    ("/{pull_request}/approve", "commit={fork}"),
    ("/{finding}", "answer=acknowledge"),
    ("/{workflow}/delete", "confirmation={workflow_name}"),
    ("/{policy}/delete", "confirmation={policy_name}"),
    ("/{policy_set}/delete", "confirmation={policy_set_name}"),
    ("/{run_task}/delete", "confirmation={run_task_name}"),
    ("/{workspace}/run-tasks", "task={task_id}&stage=post_plan&level=advisory"),
    ("/{workspace_task}", "stage=post_plan&level=advisory"),
    ("/run-tasks", RUN_TASK),
    ("/{run_task}", RUN_TASK),
    ("/variable-sets", "name={new}&owner={project_id}"),
    ("/scope", "all=true"),
    ("/new-module", "name={new}&provider=a"),
    ("/{module}/delete", "confirmation={module_name}"),
    ("/provision", "name={new}&project={project_id}&version=1.0.0"),
    ("/{provider}/delete", "confirmation={provider_name}"),
    ("/signing-keys", "key={form_key}"),
    ("/inventory", "kind={new}&name=a"),
    ("/new-policy", POLICY),
    ("/{policy}", POLICY),
    (
        "",
        "name={new}&username={new}&key={new}&description={new}&comment={new}&source={yaml}&cron=@yearly&paused=true&destination=slack&url={hook_url}",
    ),
];

const QUERIES: &[(&str, &str)] = &[
    ("GET /api/v2/team-workspaces", "?filter[workspace][id]={workspace_id}"),
    ("GET /api/v2/team-projects", "?filter[project][id]={project_id}"),
    ("GET /api/v2/state-versions", "?filter[organization][name]={organization}&filter[workspace][name]={workspace}"),
    (
        "/oauth/authorize",
        "?redirect_uri=http://localhost:10000/login&code_challenge=E9Melhoa2OwvFrEMTJguCHaoeK1t8URWbuGJSstw-cM",
    ),
    ("GET /api/registry/private/v2/gpg-keys", "?filter[namespace]={organization}"),
    ("/repository-names", "?connection={connection_id}"),
    ("GET /app/{organization}/bulk-actions", "?operation=lock&all=true&search=first"),
    ("GET /api/v2/organizations/{organization}/explorer", "?type=workspaces"),
    ("GET /app/{organization}/explorer", "?type=resources"),
    ("/explorer/export/csv", "?type=resources"),
    ("GET /search", "?q=r"),
    ("/affected-workspaces", "?path=main.tf"),
    ("/differences", "?from={state_version_id}"),
    ("/resource-history", "?address=a.b"),
    ("}/compare", "?from={state_version_id}&to={state_version_id}"),
    ("{workspace}/resources", "?version={state_version_id}"),
    ("}/resource", "?version={state_version_id}"),
    ("}/graph", "?version={state_version_id}"),
];

fn pick(table: &[(&str, &'static str)], route: &str) -> Option<&'static str> {
    table.iter().find(|(end, _)| route.ends_with(end)).map(|(_, text)| *text)
}

pub fn is_page(route: &str) -> bool {
    !["/api/", " /state/"].iter().any(|part| route.contains(part))
}

/// Returns the path with its query, the content type and the body. Each may have `{names}` to fill in.
pub fn request(route: &str) -> (String, &'static str, String) {
    let (method, path) = route.split_once(' ').unwrap();
    let target = format!("{path}{}", pick(QUERIES, route).unwrap_or_default());
    let (kind, body) = match pick(LISTS, route) {
        _ if method == "GET" => ("text/plain", String::new()),
        _ if path.ends_with("{name}/lock") => ("application/json", r#"{"ID": "one"}"#.into()),
        _ if path.ends_with("{pull_request_id}/actions/approve") => {
            ("application/json", r#"{"commit-sha": "{fork}"}"#.into())
        }
        _ if path.ends_with("{policy_check_id}/actions/override")
            || path.ends_with("{run_id}/actions/override-freeze")
            || path.ends_with("{run_id}/actions/override-removal") =>
        {
            ("application/json", r#"{"comment": "why"}"#.into())
        }
        _ if path.ends_with("/actions/unlock-pull-request") => {
            ("application/json", r#"{"number": {locking_pull}}"#.into())
        }
        _ if path.ends_with("/actions/allow-fetch") => {
            ("application/json", r#"{"repository": "{refused_fetch}"}"#.into())
        }
        _ if path.ends_with("{policy_id}/upload") => ("text/plain", "package it\ndeny contains 1".into()),
        _ if path.starts_with("/state/") => ("application/json", "{state}".into()),
        _ if path.ends_with("{workspace}/state") => (
            "multipart/form-data; boundary=b",
            "--b\r\nContent-Disposition: form-data; name=\"file\"\r\n\r\n{state}\r\n--b--\r\n".into(),
        ),
        _ if path.ends_with("{module}/versions") => (
            "multipart/form-data; boundary=b",
            "--b\r\nContent-Disposition: form-data; name=\"version\"\r\n\r\n2.0.0\r\n\
             --b\r\nContent-Disposition: form-data; name=\"archive\"\r\n\r\nARCHIVE\r\n--b--\r\n"
                .into(),
        ),
        _ if is_page(route) => ("application/x-www-form-urlencoded", pick(FORMS, route).unwrap().into()),
        Some(id) => ("application/json", format!(r#"{{"data": [{{"id": "{id}"}}]}}"#)),
        None => ("application/json", format!(r#"{{"data": {}}}"#, pick(DOCUMENTS, route).unwrap())),
    };
    (target, kind, body)
}
