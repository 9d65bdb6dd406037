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

fn summary(changes: &[(&str, &str, Value)]) -> PlanSummary {
    let mut review = Vec::new();
    crate::plan::review::write(&plan(changes)[..], &|text| text.into(), &mut review).unwrap();
    PlanSummary::of_review(&review[..]).unwrap()
}

#[test]
fn plans_are_equivalent_by_action_and_attribute() {
    let tag = |address, team| (address, "update", json!({"tags": {"Team": team}}));
    assert_eq!(summary(&[tag("a.x", "b")]), summary(&[tag("b.y", "c"), tag("c.z[1]", "d")]));
    assert_ne!(summary(&[tag("a.x", "b")]), summary(&[("a.x", "update", json!({"tags": {"Team": "a", "Cost": "1"}}))]));
    let lose = |address| (address, "delete create", json!({}));
    assert_ne!(summary(&[lose("db.a")]), summary(&[lose("db.a"), lose("db.b")]));
    let mixed =
        summary(&[tag("a.x", "b"), lose("db.a"), ("a.y", "update", json!({"rules": [{"port": 1}, {"port": 3}]}))]);
    assert_eq!(mixed.to_string(), "replace 1 db; change rules.port, tags.Team");
    assert_eq!(mixed.without_keys().to_string(), "replace 1 db; change rules, tags");
}

#[test]
fn provisioners_and_provider_settings_are_part_of_the_canonical_plan() {
    let canonical = |region: &str, resources: Value| {
        let module = json!({"module_calls": {"m": {"module": {"resources": resources}}}});
        let plan = json!({"configuration": {"provider_config": {"aws": {"region": region}}, "root_module": module}});
        let mut bytes = Vec::new();
        write_canonical_plan(plan.to_string().as_bytes(), &mut bytes).map(|()| bytes).unwrap()
    };
    let plain = canonical("a", json!([]));
    assert_eq!(plain, canonical("a", json!([{"address": "a.x"}])));
    assert_ne!(plain, canonical("b", json!([])));
    assert_ne!(plain, canonical("a", json!([{"address": "a.x", "provisioners": [{"type": "local-exec"}]}])));
}

#[test]
fn the_canonical_plan_has_secrets_but_no_unchanged_resources() {
    let canonical = |changes: &[_]| {
        let mut bytes = Vec::new();
        write_canonical_plan(&plan(changes)[..], &mut bytes).map(|()| bytes).unwrap()
    };
    let key = |value| ("a.x", "update", json!({"key": value}));
    assert_eq!(canonical(&[key("new")]), canonical(&[("b.y", "no-op", json!({})), key("new")]));
    assert_ne!(canonical(&[key("new")]), canonical(&[key("other")]));
}
