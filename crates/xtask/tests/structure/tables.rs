use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use proc_macro2::TokenTree;
use regex::Regex;

use crate::crates::may_use;
use crate::source;

const OWNERS: &[(&str, &str)] = &[
    ("platform", "audit_entries blobs data_keys installation tasks"),
    (
        "tenancy",
        "ci_rules freezes imports requirements scim_groups scim_members scim_tokens scim_users second_factors \
         connections form_submissions grants handled_commits host_keys memberships observations organizations \
         password_attempts pool_tokens pools projects remembered_secrets repositories ssh_keys team_members teams tokens \
         users variable_set_projects variable_set_workspaces variable_sets variables workflows workspaces",
    ),
    (
        "runs",
        "freeze_exceptions indexed_resources indexed_states observed_dependencies output_changes output_reads \
         planned_outputs preview_inputs \
         approvals artifacts comments configurations executors gates identity_keys jobs locks outputs \
         recovery_candidates run_reports runs segments state_consumers state_versions steps",
    ),
    (
        "registry",
        "mirrored_listings mirrored_packages module_versions modules provider_platforms provider_versions providers \
         signing_keys",
    ),
    (
        "automation",
        "assessments downstream_effects ended_runs findings notices notifications policies policy_checks policy_set_links policy_sets \
         refused_checks resource_histories run_tasks run_triggers schedules task_outcomes task_results task_stages \
         workspace_tasks",
    ),
    (
        "vcs",
        "account_links change_sets counted_reviews deliveries discovery_rules fork_approvals merge_approvals \
         pull_request_locks pull_requests refused_fetches sent_reports unplanned_workspaces",
    ),
    ("server", "bulk_action_items bulk_actions explorer_views"),
];

fn owners() -> BTreeMap<&'static str, &'static str> {
    OWNERS.iter().flat_map(|(owner, tables)| tables.split(' ').map(move |table| (table, *owner))).collect()
}

/// Says how the SQL in `text` breaks the rules, if the crate `user` runs it.
fn violations(user: &str, text: &str) -> Vec<String> {
    static WORD: std::sync::LazyLock<Regex> = std::sync::LazyLock::new(|| {
        // A table also follows a comma in a list such as `FROM jobs j, installation i`.
        Regex::new(r"\b(INSERT INTO|UPDATE|DELETE FROM|FROM|JOIN|USING)\s+(\w+)(?:\s+\w+,\s+(\w+))?").unwrap()
    });
    let (owners, mut found) = (owners(), Vec::new());
    for parts in WORD.captures_iter(text) {
        let writes = !["FROM", "JOIN", "USING"].contains(&&parts[1]);
        for table in [parts.get(2), parts.get(3)].into_iter().flatten().map(|it| it.as_str()) {
            match owners.get(table) {
                Some(&owner) if writes && owner != user => {
                    found.push(format!("writes {table}; call {owner} to do that"))
                }
                Some(owner) if !may_use(user, owner) => found.push(format!("reads {table}; use a view")),
                _ => {}
            }
        }
    }
    found
}

#[test]
fn every_table_has_an_owner() {
    let statement = Regex::new(r"(CREATE|DROP) TABLE (\w+)").unwrap();
    let files =
        BTreeSet::from_iter(fs::read_dir(source::root().join("migrations")).unwrap().map(|it| it.unwrap().path()));
    let sql = String::from_iter(files.iter().map(|file| fs::read_to_string(file).unwrap()));
    let mut tables = BTreeSet::new();
    for (_, [verb, table]) in statement.captures_iter(&sql).map(|it| it.extract()) {
        _ = if verb == "CREATE" { tables.insert(table) } else { tables.remove(table) };
    }
    assert_eq!(tables, owners().into_keys().collect());
}

#[test]
fn only_its_owner_writes_a_table_and_crates_below_the_owner_read_it_through_views() {
    let mut found = Vec::new();
    // The benchmark fills a database of its own.
    for package in source::crates().into_iter().filter(|it| it.name != "bench") {
        for file in package.files() {
            source::walk(&file.tokens, &mut |tokens| {
                for literal in tokens.iter().filter(|it| matches!(it, TokenTree::Literal(_))) {
                    let wrong = violations(&package.name, &literal.to_string());
                    found.extend(wrong.iter().map(|what| format!("{}/{} {what}", package.name, file.path.display())));
                }
            });
        }
    }
    assert!(found.is_empty(), "{found:#?}");
}

#[test]
fn foreign_writes_and_upward_reads_are_found() {
    assert_eq!(violations("runs", "UPDATE workspaces SET name = ''").len(), 1);
    assert_eq!(violations("tenancy", "SELECT FROM workspaces w, runs r JOIN findings f").len(), 2);
    assert_eq!(violations("registry", "SELECT FROM policies").len(), 1);
    assert!(
        violations("runs", "UPDATE runs SET x = 1 FROM workspaces w JOIN workspace_status s FOR UPDATE OF w")
            .is_empty()
    );
}
