use serde_json::{Value, json};

use super::*;

fn plan(changes: &[(&str, &str, Value)]) -> Vec<u8> {
    let change = |(address, actions, after): &(&str, &str, Value)| {
        let before = json!({"tags": {"Team": "a"}, "rules": [{"port": 1}, {"port": 2}], "key": "old"});
        let mut whole = before.clone();
        after.as_object().into_iter().flatten().for_each(|(name, value)| whole[name] = value.clone());
        let change = json!({"actions": Vec::from_iter(actions.split(' ')), "before": before, "after": whole, "after_sensitive": {"key": true}});
        json!({"address": address, "change": change})
    };
    json!({"timestamp": changes.len(), "resource_changes": Vec::from_iter(changes.iter().map(change))})
        .to_string()
        .into()
}

fn outline(changes: &[(&str, &str, Value)]) -> Outline {
    let mut review = Vec::new();
    crate::review::write(&plan(changes)[..], &|text| text.into(), &mut review).unwrap();
    Outline::of_review(&review[..]).unwrap()
}

#[test]
fn plans_are_equivalent_by_action_and_attribute() {
    let tag = |address, team| (address, "update", json!({"tags": {"Team": team}}));
    assert_eq!(outline(&[tag("a.x", "b")]), outline(&[tag("b.y", "c"), tag("c.z[1]", "d")]));
    assert_ne!(outline(&[tag("a.x", "b")]), outline(&[("a.x", "update", json!({"tags": {"Team": "a", "Cost": "1"}}))]));
    let lose = |address| (address, "delete create", json!({}));
    assert_ne!(outline(&[lose("db.a")]), outline(&[lose("db.a"), lose("db.b")]));
    let mixed =
        outline(&[tag("a.x", "b"), lose("db.a"), ("a.y", "update", json!({"rules": [{"port": 1}, {"port": 3}]}))]);
    assert_eq!(mixed.to_string(), "replace 1 db; change rules.port, tags.Team");
    assert_eq!(mixed.without_keys().to_string(), "replace 1 db; change rules, tags");
}

#[test]
fn provisioners_and_provider_settings_are_substance() {
    let substance = |region: &str, resources: Value| {
        let module = json!({"module_calls": {"m": {"module": {"resources": resources}}}});
        let plan = json!({"configuration": {"provider_config": {"aws": {"region": region}}, "root_module": module}});
        let mut bytes = Vec::new();
        write_substance(plan.to_string().as_bytes(), &mut bytes).map(|()| bytes).unwrap()
    };
    let plain = substance("a", json!([]));
    assert_eq!(plain, substance("a", json!([{"address": "a.x"}])));
    assert_ne!(plain, substance("b", json!([])));
    assert_ne!(plain, substance("a", json!([{"address": "a.x", "provisioners": [{"type": "local-exec"}]}])));
}

#[test]
fn only_what_a_plan_does_is_its_substance_and_secrets_count() {
    let substance = |changes: &[_]| {
        let mut bytes = Vec::new();
        write_substance(&plan(changes)[..], &mut bytes).map(|()| bytes).unwrap()
    };
    let key = |value| ("a.x", "update", json!({"key": value}));
    assert_eq!(substance(&[key("new")]), substance(&[("b.y", "no-op", json!({})), key("new")]));
    assert_ne!(substance(&[key("new")]), substance(&[key("other")]));
}
