use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;

fn resource(kind: &str, attributes: Value) -> Value {
    json!({"mode": "managed", "type": kind, "name": "it", "provider": "provider[\"any.test/a/b\"]", "instances": [{"attributes": attributes}]})
}

fn state(resources: &[Value]) -> String {
    json!({"version": 4, "serial": 1, "lineage": "l", "resources": resources}).to_string()
}

fn inventory_of(resources: &[Value]) -> Inventory {
    Inventory::of_file(state(resources).as_bytes(), &Types::default(), Options::default()).unwrap()
}

fn inventory_across(workspaces: &[(&str, Vec<Value>)]) -> Inventory {
    let read = |(name, resources): &(&str, Vec<Value>)| {
        let mut reading = Reading::default();
        crate::state::contents::read(state(resources).as_bytes(), |resource, it| {
            reading.add(&Types::default(), (resource, it), resource.address(it), &|text| text.contains("hush"))
        })
        .unwrap();
        let tags = [("env".into(), "prod".into())].into();
        (Origin { workspace: name.to_string(), project: "Web shop".into(), tags }, reading)
    };
    Inventory::of(workspaces.iter().map(read).collect(), Options::default())
}

fn targets(inventory: &Inventory) -> Vec<String> {
    let target = |host: &Host| host.variables.get("ansible_host").cloned().unwrap_or_default();
    inventory.hosts.iter().map(|(name, host)| format!("{name} {}", target(host))).collect()
}

const PUBLIC: &str = "203.0.113.7";
const PRIVATE: &str = "10.0.0.7";

#[test]
fn every_built_in_type_gives_its_name_addresses_and_tags() {
    let (map, list) = (json!({"role": "db"}), json!(["role:db"]));
    let azure = json!({"name": "m", "public_ip_address": PUBLIC, "private_ip_address": PRIVATE, "tags": map});
    let machines = json!({
        "aws_instance": {"id": "i-1", "public_ip": "198.51.100.1", "private_ip": PRIVATE, "tags": {"Name": "m"}, "tags_all": map},
        "azurerm_linux_virtual_machine": azure,
        "azurerm_virtual_machine": {"name": "m", "network_interface_ids": ["/Nic/1"], "tags": map},
        "azurerm_windows_virtual_machine": azure,
        "digitalocean_droplet": {"name": "m", "ipv4_address": PUBLIC, "ipv4_address_private": PRIVATE, "tags": list},
        "foreman_host": {"fqdn": "", "name": "m", "interfaces_attributes": [{"ip": "10.9.9.9", "primary": false}, {"ip": PRIVATE, "primary": true}], "parameters": map},
        "google_compute_instance": {"name": "m", "network_interface": [{"network_ip": PRIVATE, "access_config": [{"nat_ip": PUBLIC}]}], "labels": map, "tags": null},
        "hcloud_server": {"id": "7", "name": "m", "ipv4_address": PUBLIC, "network": [], "labels": map},
        "libvirt_domain": {"name": "m", "uuid": "u-1"},
        "linode_instance": {"label": "m", "ipv4": ["192.168.0.9", PUBLIC], "private_ip": true, "private_ip_address": PRIVATE, "tags": list},
        "oci_core_instance": {"display_name": "m", "public_ip": PUBLIC, "private_ip": PRIVATE, "freeform_tags": map},
        "openstack_compute_instance_v2": {"id": "o-1", "name": "m", "access_ip_v4": PRIVATE, "metadata": map},
        "proxmox_virtual_environment_vm": {"name": "m", "ipv4_addresses": [["127.0.0.1"], [PRIVATE]], "tags": list},
        "proxmox_vm_qemu": {"name": "m", "default_ipv4_address": "", "ssh_host": PRIVATE, "tags": "a;role=db, b"},
        "scaleway_instance_server": {"name": "m", "public_ips": [{"address": PUBLIC}], "private_ip": PRIVATE, "tags": list},
        "vsphere_virtual_machine": {"name": "m", "guest_ip_addresses": ["fe80::1", PRIVATE], "tags": list},
        "vultr_instance": {"label": "", "hostname": "m", "main_ip": PUBLIC, "internal_ip": PRIVATE, "tags": list},
    });
    let mut addresses = resource(
        "libvirt_domain_interface_addresses",
        json!({"domain": "u-1", "interfaces": [{"addrs": [{"addr": PRIVATE}]}]}),
    );
    addresses["mode"] = "data".into();
    let attachments = [
        addresses,
        resource("aws_eip", json!({"instance": "i-1", "public_ip": PUBLIC})),
        resource(
            "azurerm_network_interface",
            json!({"id": "/nic/1", "private_ip_address": PRIVATE, "ip_configuration": [{"public_ip_address_id": "/ip/1"}]}),
        ),
        resource("azurerm_public_ip", json!({"id": "/ip/1", "ip_address": PUBLIC})),
        resource("hcloud_server_network", json!({"server_id": 7, "ip": PRIVATE})),
        resource("openstack_compute_floatingip_associate_v2", json!({"instance_id": "o-1", "floating_ip": PUBLIC})),
    ];
    for kind in Types::built_in().0.keys() {
        let all = [&attachments[..], &[resource(kind, machines[kind].clone())]].concat();
        let (inventory, is_inside) =
            (inventory_of(&all), ["foreman", "libvirt", "proxmox", "vsphere"].iter().any(|it| kind.starts_with(it)));
        assert_eq!(targets(&inventory), [format!("m {}", if is_inside { PRIVATE } else { PUBLIC })], "{kind}");
        assert_eq!(inventory.hosts["m"].groups.contains("tag_role_db"), kind != "libvirt_domain", "{kind}");
        let private = Inventory::of_file(
            state(&all).as_bytes(),
            &Types::default(),
            Options { network: Network::Private, ..Options::default() },
        )
        .unwrap();
        assert_eq!(targets(&private), [format!("m {PRIVATE}")], "{kind}");
    }
}

fn fleet() -> Value {
    let instance = |key: Value, ip| json!({"index_key": key, "attributes": {"name": "web", "ipv4_address": ip}});
    let mut deposed = instance(0.into(), "203.0.113.9");
    deposed["deposed"] = "abc".into();
    let instances = [instance(0.into(), "203.0.113.1"), instance(1.into(), "203.0.113.2"), deposed];
    json!({"module": "module.a[\"x\"]", "mode": "managed", "type": "hcloud_server", "name": "it", "instances": instances})
}

#[test]
fn instances_stay_apart_and_a_declared_machine_is_one_host() {
    assert_eq!(targets(&inventory_of(&[fleet()])), ["web-0 203.0.113.1", "web-1 203.0.113.2"]);

    let declared =
        |name, variables| resource("ansible_host", json!({"name": name, "groups": ["app"], "variables": variables}));
    let both = inventory_of(&[declared("web", json!({"ansible_host": "203.0.113.2"})), fleet()]);
    assert_eq!(targets(&both), ["web 203.0.113.2", "web-0 203.0.113.1"]);
    assert_eq!(both.hosts["web"].variables["furrow_resource"], "module.a[\"x\"].hcloud_server.it[1]");

    let machine = resource("hcloud_server", json!({"name": "db", "ipv4_address": PUBLIC, "labels": {"a": "b"}}));
    assert_eq!(targets(&inventory_of(&[declared("db", Value::Null), machine.clone()])), [format!("db {PUBLIC}")]);
    let by_address = inventory_across(&[("one", vec![declared(PUBLIC, Value::Null)]), ("two", vec![machine])]);
    let groups = Vec::from_iter(by_address.hosts[PUBLIC].groups.iter().map(String::as_str)).join(" ");
    assert_eq!(
        (by_address.hosts.len(), groups.as_str()),
        (1, "app project_Web_shop tag_a_b tag_env_prod workspace_one workspace_two")
    );
}

#[test]
fn equal_names_and_private_addresses_in_two_workspaces_are_two_hosts() {
    let machine = resource("libvirt_domain", json!({"name": "db", "network_interface": [{"addresses": [PRIVATE]}]}));
    let found = inventory_across(&[("a", vec![machine.clone()]), ("b", vec![machine])]);
    assert_eq!(targets(&found), [format!("a.db {PRIVATE}"), format!("b.db {PRIVATE}")]);
    let declared = |user| resource("ansible_host", json!({"name": "db", "variables": {"ansible_user": user}}));
    assert_eq!(
        targets(&inventory_across(&[("a", vec![declared("x")]), ("b", vec![declared("y")])])),
        ["a.db db", "b.db db"]
    );
    for (name, hosts) in [("db", 2), (PRIVATE, 2), (PUBLIC, 1), ("db.example.test", 1)] {
        let declared = vec![resource("ansible_host", json!({"name": name}))];
        assert_eq!(inventory_across(&[("a", declared.clone()), ("b", declared)]).hosts.len(), hosts, "{name}");
    }
}

#[test]
fn group_variables_reach_only_the_hosts_of_their_own_workspace() {
    let code = |stage: &str| {
        let group =
            |name: &str, children: Value| json!({"name": name, "children": children, "variables": {name: stage}});
        vec![
            resource("ansible_host", json!({"name": stage, "groups": ["web"]})),
            resource("ansible_group", group("app", json!(["web"]))),
            resource("ansible_group", group("all", Value::Null)),
        ]
    };
    let document = inventory_across(&[("测试", code("dev")), ("生产", code("prod"))]).document();
    assert_eq!([&document["web"]["hosts"], &document["app"]["vars"]], [&json!(["dev", "prod"]), &json!({})]);
    let wanted = json!({"hosts": [], "children": ["vars_生产_web"], "vars": {"app": "prod"}});
    assert_eq!([&document["vars_生产_app"], &document["vars_生产_web"]["hosts"]], [&wanted, &json!(["prod"])]);
    assert_eq!(document["vars_测试_all"]["children"], json!(["vars_测试_app", "vars_测试_web"]));
    assert_eq!(document["_meta"]["notes"], json!([]));
    let alike = inventory_across(&[("a-b", code("dev")), ("a_b", code("prod"))]).document();
    assert_eq!([&alike["vars_a_b_web_2"]["hosts"][0], &alike["vars_a_b_app_2"]["vars"]["app"]], ["prod", "prod"]);
    assert_eq!(inventory_of(&code("dev")).groups["app"].variables["app"], "dev");
}

#[test]
fn nothing_sensitive_and_no_template_gets_through() {
    let variables = json!({
        "marked": "pin-1234", "ansible_become_pass": "p", "copy": "a hush b", "motd": "{{ 6*7 }}", "__ansible_unsafe": "x",
        "ansible_ssh_private_key_file": "~/.ssh/id",
    });
    let mut host =
        resource("ansible_host", json!({"name": "-{{a}}", "groups": ["_meta", "a b", "c-d"], "variables": variables}));
    let path = json!([{"type": "get_attr", "value": "variables"}, {"type": "index", "value": {"value": "marked", "type": "string"}}]);
    host["instances"][0]["sensitive_attributes"] = json!([path]);
    let machine =
        json!({"name": "m", "ipv4_address": "-oProxyCommand=x", "user_data": "u", "labels": {"ansible_user": "{%x%}"}});
    let document = inventory_across(&[("w", vec![host, resource("hcloud_server", machine)])]).document();
    let wanted = json!({
        "___a__": {"motd": {"__ansible_unsafe": "{{ 6*7 }}"}, "ansible_ssh_private_key_file": "~/.ssh/id", "furrow_workspace": "w"},
        "m": {
            "furrow_name": "m", "furrow_type": "hcloud_server", "furrow_resource": "hcloud_server.it", "furrow_workspace": "w",
            "furrow_tags": {"ansible_user": {"__ansible_unsafe": "{%x%}"}},
        },
    });
    assert_eq!(document["_meta"]["hostvars"], wanted);
    assert!(["meta", "a_b", "c-d", "tag_ansible_user___x__"].iter().all(|group| document[group]["hosts"].is_array()));
    let notes = document["_meta"]["notes"].to_string();
    assert!(notes.contains("variables.ansible_become_pass, variables.copy, variables.marked"), "{notes}");
}

#[test]
fn only_what_is_known_to_be_safe_reaches_ansible_unless_the_state_is_trusted() {
    let safe = "app_port=80 ansible_host=db.example.test ansible_host=2001:db8::1 ansible_port=22 ansible_user=ec2-user \
                ansible_user=CORP\\ann ansible_connection=winrm ansible_become=True ansible_become_method=sudo";
    let risky = "ansible_connection=local ansible_connection=community.docker.docker ansible_ssh_common_args=x ansible_ssh_args=x \
                 ansible_sftp_extra_args=x ansible_ssh_executable=x ansible_python_interpreter=x ansible_shell_executable=x \
                 ansible_become_exe=x ansible_become_flags=x ansible_ssh_pkcs11_provider=x ansible_of_a_future_plugin=x \
                 _ansible_shell_executable=x ansible_host=-oProxyCommand ansible_ssh_host=$(x) ansible_user=-x ansible_user=`x` \
                 ansible_become_user=a;x ansible_port=22;x ansible_host=LocalHost. ansible_host=a.localhost ansible_host=127.1 \
                 ansible_host=2130706433 ansible_host=0x7f.1 ansible_host=0177.0.0.1 ansible_host=0 ansible_host=::1 \
                 ansible_host=::ffff:127.0.0.1 inventory_dir=/x delegated_vars['ansible_host']=x";
    let trusting = Options { trust_state: true, ..Options::default() };
    let trusted = |all: &[Value]| Inventory::of_file(state(all).as_bytes(), &Types::default(), trusting).unwrap();
    for (pairs, is_safe) in [(safe, true), (risky, false)] {
        for (name, value) in pairs.split(' ').map(|pair| pair.split_once('=').unwrap()) {
            let all = ["ansible_host", "ansible_group"]
                .map(|kind| resource(kind, json!({"name": "a", "variables": {name: value}})));
            let kept =
                |it: &Inventory| [&it.hosts["a"].variables, &it.groups["a"].variables].map(|it| it.contains_key(name));
            let plain = inventory_of(&all);
            assert_eq!((kept(&plain), kept(&trusted(&all))), ([is_safe; 2], [true; 2]), "{name}={value}");
            let note = format!("{} of the host a, the group a", host_name(name));
            assert_eq!(plain.notes.concat().contains(&note), !is_safe, "{:?}", plain.notes);
        }
    }

    let all = [
        resource("ansible_host", json!({"name": "localhost", "variables": {"ansible_host": PUBLIC}})),
        resource("ansible_host", json!({"name": "127.0.0.2"})),
        resource("ansible_host", json!({"name": "web", "groups": ["localhost"]})),
        resource("hcloud_server", json!({"name": "db", "ipv4_address": "localhost.localdomain"})),
    ];
    let plain = inventory_of(&all);
    assert_eq!((targets(&plain), plain.document().get("localhost")), (vec!["db ".into(), "web ".into()], None));
    assert!(
        plain.notes[0].contains("the host 127.0.0.2, the host localhost, the group localhost"),
        "{:?}",
        plain.notes
    );
    assert_eq!(trusted(&all).hosts.len(), 4);
}

#[test]
fn an_empty_result_and_a_wrong_file_explain_themselves() {
    let other = [resource("acme_box", json!({"label": "b", "nics": [{"ip": "10.0.0.1"}, {"ip": PRIVATE}]}))];
    assert!(inventory_of(&other).notes[0].contains("types seen are acme_box. To map one"));
    for text in [
        "acme_box: {name: label, private: 'nics[1].ip'}",
        "\u{feff}\r\nAcme_Box:\r\n  name: [label]\r\n  private: nics[1].ip, x\r\n",
    ] {
        let file = format!("\u{feff}{}\r\n", state(&other));
        let mapped = Inventory::of_file(file.as_bytes(), &Types::read(text).unwrap(), Options::default()).unwrap();
        assert_eq!((targets(&mapped), mapped.notes.len()), (vec![format!("b {PRIVATE}")], 0));
    }
    let misspelt = Types::read("acme_box: {name: Label, private: nics.ip}").unwrap();
    let notes = Inventory::of_file(state(&other).as_bytes(), &misspelt, Options::default()).unwrap().notes;
    assert_eq!(notes, ["The machine type acme_box reads Label, but its resources have no such attribute."]);
    for (text, words) in
        [("a: {adress: x}", "adress"), ("a: {tags: x}", "needs a path"), ("a: {name: x..y}", "not a path")]
    {
        assert!(Types::read(text).unwrap_err().contains(words), "{text}");
    }
    for text in [r#"{"version": 3, "serial": 1, "lineage": "l", "backend": {"type": "s3"}}"#, "bucket = \"b\"\r\n"] {
        let refusal = Inventory::of_file(text.as_bytes(), &Types::default(), Options::default()).unwrap_err();
        assert!(refusal.contains("backend configuration"), "{refusal}");
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn groups_never_form_a_cycle(edges in prop::collection::vec(("[a-d]|all", "[a-d]|all"), 0..10)) {
        let groups = edges.iter().map(|(name, child)| resource("ansible_group", json!({"name": name, "children": [child]})));
        let mut left = inventory_of(&Vec::from_iter(groups)).groups;
        prop_assert!(left.values().all(|group| !group.children.contains("all")));
        while let Some((leaf, _)) = left.iter().find(|(_, group)| group.children.iter().all(|it| !left.contains_key(it))) {
            left.remove(&leaf.clone());
        }
        prop_assert!(left.is_empty(), "{left:?}");
    }

    #[test]
    fn no_machine_is_lost_whatever_its_name(names in prop::collection::vec(("[a{]{0,2}(-2)?", any::<bool>()), 0..8)) {
        let mut workspaces = [("a", Vec::new()), ("b", Vec::new())];
        for (number, (name, side)) in names.iter().enumerate() {
            let machine = resource("hcloud_server", json!({"name": name, "ipv4_address": format!("203.0.113.{number}")}));
            workspaces[usize::from(*side)].1.push(machine);
        }
        let found = inventory_across(&workspaces);
        prop_assert_eq!(found.hosts.len(), names.len());
        let is_safe = |name: &String| !name.is_empty() && !name.contains('{') && !name.starts_with('-');
        prop_assert!(found.hosts.keys().all(is_safe));
    }
}

#[test]
fn indistinguishable_machines_are_numbered() {
    let mut machines = resource("aws_instance", json!({}));
    machines["instances"] = vec![json!({}); 5000].into();
    let hosts = inventory_of(&[machines]).hosts;
    assert_eq!(hosts.len(), 5000);
    assert!(["", "-2", "-5000"].iter().all(|end| hosts.contains_key(&format!("aws_instance.it{end}"))));
}

#[test]
fn a_machine_without_a_name_is_named_after_its_type() {
    let mut machine = resource("aws_instance", json!({"public_ip": PUBLIC}));
    machine["name"] = " ".into();
    assert_eq!(targets(&inventory_of(&[machine])), [format!("aws_instance {PUBLIC}")]);
}
