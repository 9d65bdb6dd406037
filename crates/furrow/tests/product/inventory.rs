//! Inventories, as the real Ansible reads them from `furrow`.

use std::process::Command;

use crate::support::*;

fn machines(name: &str, address: &str, more: &[Value]) -> String {
    let resource = |kind: &str, provider: &str, attributes: Value| {
        let provider = format!("provider[\"registry.opentofu.org/{provider}\"]");
        json!({"mode": "managed", "type": kind, "name": "it", "provider": provider, "instances": [{"attributes": attributes}]})
    };
    let server = json!({"name": name, "ipv4_address": address, "user_data": "hush", "labels": {"motd": "{{ 6 * 7 }}"}});
    let declared = more.iter().map(|it| {
        resource(if it["groups"].is_array() { "ansible_host" } else { "ansible_group" }, "ansible/ansible", it.clone())
    });
    let resources = Vec::from_iter(declared.chain([resource("hcloud_server", "hetznercloud/hcloud", server)]));
    json!({"version": 4, "serial": 1, "lineage": name, "resources": resources}).to_string()
}

async fn ansible(server: &Server, token: &str, program: &str, words: &[&str], env: &[(&str, &str)]) -> Ran {
    let mut command = Command::new(furrow_tools::testing::ansible(&toolbox()).await.unwrap().join(program));
    command.args(["-i", FURROW]).args(words).env_clear().current_dir(server.path(""));
    command
        .env("HOME", server.path(""))
        .env("LC_ALL", "C.UTF-8")
        .env("PATH", "/usr/bin:/bin")
        .env("ANSIBLE_INVENTORY_UNPARSED_FAILED", "1");
    command.env("FURROW_ADDRESS", &server.url).env("FURROW_TOKEN", token).envs(env.iter().copied());
    Ran::of(command, "").await.exits(0, "")
}

#[tokio::test]
async fn ansible_gets_each_machine_once_as_text_and_without_the_right_to_read_state() {
    let server = Server::with(&[("FURROW_LOCAL_SLOTS", "0")]).await;
    let variables = json!({"greeting": "{% if true %}x{% endif %}", "ansible_password": "hush", "copy": "with hush-value", "odd": "#jinja2:variable_start_string:'[%',variable_end_string:'%]'\n[% 6 * 7 %]"});
    let declared = [
        json!({"name": "203.0.113.10", "groups": ["docker_host"], "variables": variables}),
        json!({"name": "docker_host", "children": null, "variables": {"ansible_connection": "local", "ansible_port": "2222"}}),
        json!({"name": "empty"}),
    ];
    let state = machines("docker", "203.0.113.10", &declared);
    let mut workspaces = Vec::new();
    for (name, tags, state) in [
        ("docker", "env:prod", &state),
        ("db", "env:prod", &machines("db", "203.0.113.11", &[])),
        ("test", "other", &machines("test", "203.0.113.12", &[])),
    ] {
        let id = server.create("/organizations/acme/workspaces", json!({"name": name, "tag-names": [tags]})).await;
        let stored =
            server.anonymous("POST", &format!("/state/acme/{name}")).basic_auth("any", Some(TOKEN)).body(state.clone());
        assert_eq!(Reply::to(stored).await.status, 200);
        workspaces.push(Workspace { client: Client::clone(&server), id });
    }
    workspaces[0].variable(json!({"key": "secret", "value": "hush-value", "sensitive": true})).await;
    let (reader, team) = server
        .member_of("ansible", &workspaces[0], json!({"access": "custom", "state-versions": "read-outputs"}))
        .await;
    server.grant(&team, "workspace", &workspaces[1].id, json!({"access": "custom"})).await.json();
    assert_eq!(reader.client.call("GET", &workspaces[0].path("/current-state-version"), Value::Null).await.status, 403);

    let list = async |token: &str, env: &[(&str, &str)]| {
        let ran = ansible(&server, token, "ansible-inventory", &["--list"], env).await;
        assert_lacks(&ran.out, "hush");
        let inventory: Value = serde_json::from_str(&ran.out).unwrap();
        (
            Vec::from_iter(inventory["_meta"]["hostvars"].as_object().unwrap().keys().cloned()).join(" "),
            inventory,
            ran.text,
        )
    };
    let (hosts, inventory, said) = list(&reader.client.token, &[("FURROW_INVENTORY", "acme")]).await;
    assert_eq!((hosts.as_str(), &inventory["docker_host"]["hosts"]), ("203.0.113.10", &json!(["203.0.113.10"])));
    assert_has(&said, "db is left out, since you may not read its outputs");
    assert_lacks(&said, "test is left out");
    let variables = &inventory["_meta"]["hostvars"]["203.0.113.10"];
    assert_eq!([&variables["ansible_port"], &variables["ansible_connection"]], [&json!("2222"), &Value::Null]);
    assert_has(&said, "ansible_connection");
    let (hosts, inventory, _) = list(
        TOKEN,
        &[
            ("FURROW_INVENTORY", "acme"),
            ("FURROW_INVENTORY_TRUST_STATE", "true"),
            ("FURROW_INVENTORY_TAGS", "env:prod"),
            ("FURROW_INVENTORY_PROJECT", "default project"),
        ],
    )
    .await;
    assert_eq!(
        (hosts.as_str(), &inventory["workspace_db"]["hosts"], &inventory["tag_env_prod"]["hosts"][1]),
        ("203.0.113.10 db", &json!(["db"]), &json!("db"))
    );
    assert_eq!(inventory["_meta"]["hostvars"]["203.0.113.10"]["ansible_connection"], "local");

    let show = ["docker_host", "-c", "local", "-m", "debug", "-a", "msg={{ [furrow_tags.motd, greeting, odd] }}"];
    let shown = ansible(&server, TOKEN, "ansible", &show, &[("FURROW_INVENTORY", "acme/docker")]).await;
    for text in ["{{ 6 * 7 }}", "{% if true %}x{% endif %}", "[% 6 * 7 %]"] {
        assert_has(&shown.out, text);
    }

    let from_file = server.furrow(&["inventory", "--state", "-", "--host", "203.0.113.10"], &state).await.exits(0, "");
    assert_eq!(serde_json::from_str::<Value>(&from_file.out).unwrap()["furrow_name"], "docker");
    server
        .furrow(&["inventory", "--state", "-"], r#"{"version": 3, "backend": {"type": "http"}}"#)
        .await
        .exits(1, "backend configuration");
    server.furrow(&["inventory", "acme", "--state", "-"], &state).await.exits(1, "Choose one");
    server.furrow(&["inventory", "acme", "--project", "absent"], "").await.exits(1, "no such project");
    server.call("GET", "/organizations/acme/inventory?tgas=a", Value::Null).await.refused(400, "tgas");
    assert_eq!(server.audit("filter[action]=inventory.read").await.len(), 3);
}
