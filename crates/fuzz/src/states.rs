//! Fuzzes the state reader, and the Ansible inventory that is built from a state.

use furrow_model::diff::{self, Value};
use furrow_model::state::inventory::{Inventory, Network, Options, Origin, Reading, Types};
use furrow_model::state::{Summary, contents, copy_with_serial, difference};
use serde_json::{Value as Json, json};

use crate::support::SECRET;

pub fn check(input: &[u8]) -> bool {
    let Ok(summary) = Summary::read(input) else { return false };
    let mut copy = Vec::new();
    copy_with_serial(input, &mut copy, summary.serial).unwrap();
    assert!(copy == input, "only the serial may change");
    copy.clear();
    copy_with_serial(input, &mut copy, summary.serial / 2).unwrap();
    assert_eq!(Summary::read(&copy[..]).unwrap().serial, summary.serial / 2);

    let (mut readings, mut managed) = ([Reading::default(), Reading::default()], 0);
    let has_secret = |text: &str| text.contains(SECRET);
    let outputs = contents::read(input, |resource, instance| {
        managed += i64::from(resource.is_managed());
        assert!(resource.block().ends_with(&resource.name) && !resource.provider().contains("provider[\""));
        let attributes = resource.attributes(instance, &has_secret);
        for row in diff::listing(&attributes, diff::MAX_ROWS).iter().filter(|_| matches!(attributes, Value::Map(_))) {
            assert!(!has_secret(&json!([row.after, row.lines]).to_string()), "{row:?}");
        }
        for reading in &mut readings {
            reading.add(&Types::default(), (resource, instance), resource.address(instance), &has_secret);
        }
    });
    if let Ok(outputs) = outputs {
        assert!(managed == summary.resources && outputs.keys().eq(summary.outputs.keys()));
    }
    if let Ok(plan) = difference::as_plan(input, &copy[..]) {
        assert_eq!(plan["resource_changes"], json!([]), "only the serial differs");
    }
    let origins = ["dev", "prod"].map(|name| Origin { workspace: name.into(), ..Origin::default() });
    check_inventory(&Inventory::of(
        origins.into_iter().zip(readings).collect(),
        Options { network: Network::Private, trust_state: true },
    ));
    Inventory::of_file(input, &Types::default(), Options::default()).inspect(check_inventory).is_ok()
}

fn check_inventory(inventory: &Inventory) {
    for name in inventory.hosts.keys() {
        assert!(!name.is_empty() && !name.starts_with('-') && !name.contains(['{', ' ', '$']), "{name:?}");
    }
    let mut document = inventory.document();
    document["_meta"]["notes"].take();
    assert!(!has_template(&document), "{document}");
}

/// Returns whether Ansible would evaluate a template anywhere in `value`.
fn has_template(value: &Json) -> bool {
    match value {
        Json::String(text) => text.contains("{{") || text.contains("{%"),
        Json::Array(items) => items.iter().any(has_template),
        Json::Object(fields) => fields.iter().any(|(key, field)| key != "__ansible_unsafe" && has_template(field)),
        _ => false,
    }
}
