use proptest::prelude::*;
use serde_json::{Value as Json, json};

use super::*;

fn redacted(plan: &str, known: Sensitive) -> String {
    let mut copy = Vec::new();
    known.find_in(plan.as_bytes()).unwrap().remove_from(plan.as_bytes(), &mut copy).unwrap();
    String::from_utf8(copy).unwrap()
}

#[test]
fn secrets_are_removed_everywhere_and_the_rest_is_kept() {
    let resource = json!({
        "address": "a.b[\"hush-stored\"]", "mode": "managed", "index": "hush-stored",
        "values": {"pin": 7, "copy": "db://hush-marked", "size": 2}, "sensitive_values": {"pin": true},
    });
    let lookup = json!({"address": "data.a.c", "mode": "data", "values": {"token": "hush-read", "id": "c"}});
    let values = json!({
        "root_module": {"child_modules": [{"resources": [resource, lookup]}]},
        "outputs": {"key": {"sensitive": true, "value": "k"}, "auth": {"value": "Bearer hush-stored"}},
    });
    let child = json!({"variables": {"inner": {"sensitive": true, "default": "hush-default"}}});
    let plan = json!({
        "variables": {"declared": {"value": "hush-declared"}, "short": {"value": 1}, "size": {"value": 2}},
        "planned_values": values,
        "prior_state": {"values": values},
        "resource_changes": [{"address": "a.b", "change": {
            "actions": ["update"], "before": {"password": "hush-before"}, "after": {"password": "hush-marked", "hush": 1},
            "after_sensitive": {"password": true}, "importing": {"id": "hush-declared"},
        }}],
        "output_changes": {"map": {"after": {"hush-stored": 1}, "after_unknown": {"hush-stored": false}}},
        "checks": [{"instances": [{"problems": [{"message": "not hush-declared"}]}]}],
        "configuration": {
            "provider_config": {"aws": {"expressions": {
                "region": {"constant_value": "eu-1"}, "login": [{"secret_key": {"constant_value": "hush-provider"}}],
            }}},
            "root_module": {
                "variables": {"declared": {"sensitive": true}},
                "module_calls": {"m": {"expressions": {"inner": {"constant_value": "hush-passed"}}, "module": child}},
            },
        },
    });
    let known = Sensitive { texts: ["hush-stored".into(), "update".into()].into(), variables: ["short".into()].into() };
    let text = redacted(&plan.to_string(), known);
    assert!(!text.contains("hush-"), "{text}");

    let copy: Json = serde_json::from_str(&text).unwrap();
    let variables = json!({"declared": {"value": REMOVED}, "short": {"value": REMOVED}, "size": {"value": 2}});
    assert_eq!(copy["variables"], variables);
    let resource = &copy["prior_state"]["values"]["root_module"]["child_modules"][0]["resources"][0];
    assert_eq!(resource["address"], "a.b[\"***\"]");
    assert_eq!(resource["values"], json!({"pin": REMOVED, "copy": REMOVED, "size": 2}));
    assert_eq!(copy["planned_values"]["outputs"]["key"]["value"], REMOVED);
    assert_eq!(copy["resource_changes"][0]["change"]["actions"], json!(["update"]));
    assert_eq!(copy["configuration"]["provider_config"]["aws"]["expressions"]["region"]["constant_value"], "eu-1");
}

#[test]
fn numbers_keep_every_digit_and_a_broken_plan_is_not_quoted() {
    let plan = r#"{"variables":{"n":{"value":123456789012345678901234567890.5}},"errored":false}"#;
    assert_eq!(redacted(plan, Sensitive::default()), plan);
    let error = Sensitive::default().find_in(&br#"{"variables": hush"#[..]).err().unwrap();
    assert!(!error.to_string().contains("hush"));
}

fn any_json() -> impl Strategy<Value = Json> {
    let leaf = prop_oneof![any::<bool>().prop_map(Json::from), "(a|hush|é){0,3}".prop_map(Json::from)];
    leaf.prop_recursive(3, 12, 3, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Json::from),
            prop::collection::vec(("name|type|address|hush", inner), 0..3).prop_map(Json::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_known_secret_is_removed_from_any_value_and_a_plan_without_it_is_unchanged(value in any_json()) {
        let plan = json!({
            "variables": {"v": {"value": value}},
            "resource_changes": [{"change": {"after": value}}],
            "planned_values": {"outputs": {"o": {"value": value}}, "root_module": {"resources": [{"values": value}]}},
        });
        let known = Sensitive { texts: ["hush".into()].into(), ..Sensitive::default() };
        let copy = redacted(&plan.to_string(), known);
        prop_assert!(!copy.contains("hush"), "{copy}");
        prop_assert!(value.to_string().contains("hush") || serde_json::from_str::<Json>(&copy).unwrap() == plan);
    }
}
