use proptest::prelude::*;
use serde_json::json;

use super::*;

fn value(json: serde_json::Value) -> Value {
    Value::of_json(&json.to_string())
}

fn rendered(before: &Value, after: &Value) -> Vec<String> {
    let render = |row: Row| {
        let lines = row.lines.iter().map(|line| format!("{}:{}", line.sign, line.text));
        let values: Vec<_> =
            row.before.filter(|_| row.sign != Sign::Same).into_iter().chain(row.after).chain(lines).collect();
        format!("{} {}{} {}", row.sign, row.path, if row.in_json { "*" } else { "" }, values.join(" "))
    };
    between(before, after).into_iter().map(render).collect()
}

#[test]
fn only_differences_and_identifying_attributes_are_shown() {
    let before = value(json!({"id": "i", "rules": [{"name": "a", "port": 1}, {"name": "b", "port": 2}], "same": 1}));
    let after = json!({"id": "i", "rules": [{"name": "a", "port": 1}, {"name": "b", "port": 3}], "same": 1, "tags": {"a b": "\u{202e}"}});
    let wanted =
        [r#"same id "i""#, r#"same rules[1].name "b""#, "changed rules[1].port 2 3", r#"added tags["a b"] "\u{202e}""#];
    assert_eq!(rendered(&before, &value(after)), wanted);
    assert_eq!(rendered(&value(json!([1, 2, 3])), &value(json!([0, 1, 2, 3]))), ["added [0] 0"]);
    let [big, bigger] = ["123456789012345678901234567890", "123456789012345678901234567891"].map(Value::of_json);
    assert_eq!(between(&big, &bigger).len(), 1);
}

#[test]
fn json_strings_and_multiline_texts_are_compared_by_their_parts() {
    let policy = |text: &str| value(json!({"policy": text}));
    let (narrow, wide) = (policy(r#"{"Action": ["get"]}"#), policy(r#"{"Action": ["get", "*"]}"#));
    assert_eq!(rendered(&narrow, &wide), [r#"added policy.Action[1]* "*""#]);
    assert_eq!(rendered(&policy("{}"), &policy(r#"{"drop": null}"#)), ["added policy.drop* null"]);
    assert_eq!(rendered(&policy("a\nb\n"), &policy("a\nb")), ["changed policy same:a removed:b added:b (no line end)"]);
    assert_eq!(rendered(&policy("[1]"), &policy("[ 1 ]")), [r#"changed policy "[1]" "[ 1 ]""#]);
    assert_eq!(rendered(&policy("a\nb\n"), &policy("a\nb\r\n")), [r"changed policy same:a removed:b added:b\r"]);
}

#[test]
fn a_secret_and_its_copies_stay_hidden() {
    let mut before = value(json!({"key": "old\"key", "url": "db://old\"key@host", "doc": r#"["old\"key"]"#, "n": 1}));
    let mut after = value(json!({"key": "new-key", "by": {"needle": 1}, "n": 2}));
    before.mark(&json!({"key": true}), Value::hide);
    hide_copies(&mut [&mut before, &mut after], &|text| text.contains("needle"));
    let wanted = [
        "added by (sensitive)",
        "removed doc (sensitive)",
        "changed key (sensitive) (sensitive)",
        "changed n 1 2",
        "removed url (sensitive)",
    ];
    assert_eq!(rendered(&before, &after), wanted);
}

#[test]
fn deeply_nested_json_strings_are_hidden() {
    let wrap = |inner: String, _| {
        let quoted = inner.replace('\\', r"\u005c").replace('"', r"\u0022");
        format!("{}\"{quoted}\"{}", "[".repeat(120), "]".repeat(120))
    };
    let mut deep = Value::of_json(&(0..150).fold(String::new(), wrap));
    deep.hide_where(&|_| false);
    assert_eq!(listing(&deep, MAX_ROWS)[0].after.as_deref(), Some(SENSITIVE));
}

fn values() -> impl Strategy<Value = Value> {
    let secret = "hush[ab]".prop_map(|text| Value::Secret(Value::Text(text).into()));
    let leaf = prop_oneof![
        Just(Value::Unknown),
        "[01]".prop_map(Value::Literal),
        r"[a\n\[\] ]{0,4}".prop_map(Value::Text),
        secret
    ];
    leaf.prop_recursive(3, 12, 3, |inner| {
        let list = prop::collection::vec(prop_oneof![inner.clone(), Just(Value::Null)], 0..3).prop_map(Value::List);
        prop_oneof![list, prop::collection::btree_map("a|b|id", inner, 0..3).prop_map(Value::Map)]
    })
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn every_difference_shows_and_no_secret_does(before in values(), after in values()) {
        let rows = between(&before, &after);
        prop_assert_eq!(rows.iter().any(|row| row.sign != Sign::Same), before != after);
        let text = serde_json::to_string(&rows).unwrap();
        prop_assert!(!text.contains("hush"));
    }
}

#[test]
fn an_added_or_removed_object_of_nulls_is_shown() {
    let (without, with) = (value(json!({"a": null})), value(json!({"a": {"b": null}})));
    assert_eq!([rendered(&without, &with), rendered(&with, &without)], [["added a {}"], ["removed a {}"]]);
}

#[test]
fn a_long_path_is_cut() {
    let rows = listing(&value(json!({"k".repeat(5000): [1, 2]})), MAX_ROWS);
    assert_eq!(Vec::from_iter(rows.into_iter().map(|row| row.path)), vec!["k".repeat(1024) + "…"; 2]);
}

#[test]
fn copies_are_found_among_many_secrets() {
    let keys = Vec::from_iter((0..500).map(|number| format!("hush{number}")));
    let mut resource = value(json!({"keys": keys, "url": "db://hush42@host", "n": "hush"}));
    resource.mark(&json!({"keys": true}), Value::hide);
    assert_eq!(hide_copies(&mut [&mut resource], &|_| false), ["hush4".into(), "hush42".into()].into());
    assert_eq!(
        rendered(&Value::Null, &resource),
        ["added keys (sensitive)", r#"added n "hush""#, "added url (sensitive)"]
    );
}

#[test]
fn a_large_value_is_cut_and_says_so() {
    let with_last = |last: u8| format!(r#"{{"a": [{}{last}], "id": "kept"}}"#, "0,".repeat(300_000));
    let [before, after] = [0, 1].map(|last| Value::start_of_json(&with_last(last)));
    let rows = listing(&before, 100);
    assert_eq!((rows.len(), rows[100].after.as_deref()), (101, Some(OMITTED)));
    let shown = Vec::from_iter(between(&before, &after).into_iter().map(|row| (row.sign, row.after.unwrap())));
    assert_eq!(shown, [(Sign::Same, "\"kept\"".into()), (Sign::Changed, OMITTED.into())]);

    let rows = listing(&Value::Text("line\n".repeat(50_000)), MAX_ROWS);
    assert_eq!((rows[0].lines.len(), rows[1].after.as_deref()), (MAX_ROWS, Some(OMITTED)));
    assert_eq!(listing(&Value::of_json("[1, 2]"), 2).len(), 2);
}
