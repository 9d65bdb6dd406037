//! Whether the fixture holds something of every kind that format 1 has.

use std::collections::BTreeSet;

use super::restored::Restored;

const EMPTY: [(&str, &str); 1] = [("ended_runs", "a server deletes each row as soon as it has seen it")];

/// The values that a column must have among its rows.
const KINDS: [(&str, &str, &[&str]); 6] = [
    ("artifacts", "kind", &["bundle", "plan-json", "redacted-plan", "review"]),
    ("segments", "stream", &["log", "events"]),
    ("data_keys", "generation", &["1", "2"]),
    ("runs", "spec", &["{\"repository\": ", "{\"upload\": ", "{\"module\": ", "\"workflow\": {"]),
    ("runs", "status", &["applied", "planned_and_finished", "errored", "canceled", "discarded"]),
    ("outbox", "task", &["poll", "status", "comment"]),
];

pub async fn assert_is_complete(server: &Restored) {
    assert_eq!(server.manifest["format"], 1);
    let json = "SELECT table_name || '.' || column_name FROM information_schema.columns WHERE data_type = 'jsonb'";
    let (json, mut lacking) = (server.query(json).await, Vec::new());
    for (table, columns) in server.manifest["tables"].as_object().unwrap() {
        let rows = Vec::from_iter(server.tables[table].lines().map(|row| Vec::from_iter(row.split('\t'))));
        if rows.is_empty() && EMPTY.iter().all(|(name, _why)| name != table) {
            lacking.push(format!("rows in {table}"));
        }
        for (place, column) in columns.as_array().unwrap().iter().map(|it| it.as_str().unwrap()).enumerate() {
            let (name, values) = (format!("{table}.{column}"), BTreeSet::from_iter(rows.iter().map(|row| row[place])));
            let has_format = column.starts_with("sealed_") || column == "blob_id" || json.lines().any(|it| it == name);
            if has_format && values.iter().all(|value| ["\\N", "{}", "[]"].contains(value)) {
                lacking.push(format!("a value in {name}"));
            }
            let kinds = KINDS.iter().filter(|it| it.0 == table && it.1 == column).flat_map(|it| it.2);
            let absent = kinds.filter(|kind| !values.iter().any(|value| value.contains(**kind)));
            lacking.extend(absent.map(|kind| format!("{kind} in {name}")));
        }
    }
    assert!(lacking.is_empty(), "The fixture lacks:\n{}", lacking.join("\n"));
}
