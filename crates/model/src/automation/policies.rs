//! Rego policies: how strictly each is enforced, and what its result means for a run.
//!
//! Invariant: a policy passes only by returning an empty list. A result that is not a list of violations blocks the
//! run.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::LazyLock;

use hcl_edit::structure::Block;
use regex::Regex;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::variables::SHORTEST_SECRET;
use crate::variables::finder::Finder;

pub const MANIFEST: &str = "policies.hcl";
pub const MAX_BYTES: usize = 1 << 20;
/// Policies to start from, each with its name.
pub const EXAMPLES: [(&str, &str); 3] = [
    ("no-destroys", include_str!("examples/no-destroys.rego")),
    ("required-tags", include_str!("examples/required-tags.rego")),
    ("small-changes", include_str!("examples/small-changes.rego")),
];
const MAX_MESSAGES: usize = 100;

crate::text_enum! {
    pub enum Level {
        Advisory = "advisory",
        SoftMandatory = "soft-mandatory",
        Mandatory = "mandatory",
    }
}

impl Level {
    /// Parses a level as a user typed it. Also accepts Sentinel's `hard-mandatory`.
    pub fn read(typed: &str) -> Result<Self, crate::UnknownWord> {
        typed.trim().to_lowercase().replace('_', "-").trim_start_matches("hard-").parse()
    }
}

/// The files in which OPA finds data.
pub const DATA: [&str; 3] = ["data.json", "data.yaml", "data.yml"];

/// The contents of Rego files and [`DATA`] files, by path.
pub type Modules = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rule {
    pub name: String,
    pub query: String,
    pub level: Level,
}

/// Adds the `data.` that a query may leave out.
pub fn whole_query(query: &str) -> String {
    let is_whole = query == "data" || query.starts_with("data.") || query.starts_with("data[");
    format!("{}{query}", if is_whole { "" } else { "data." })
}

/// Checks that the query is a plain reference such as `data.terraform.deny`. Anything else could be read as an option
/// of OPA, or could compute something itself.
pub fn check_query(query: &str) -> Result<(), String> {
    static SHAPE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"^data(\.\w+|\["[^"\\\p{Cc}]+"\])+$"#).expect("it is valid"));
    if SHAPE.is_match(&whole_query(query)) {
        Ok(())
    } else {
        Err(format!("{query:?} is not the path of a rule, such as data.terraform.deny."))
    }
}

/// The query for the rule `deny` in the module's package.
pub fn default_query(module: &str) -> Option<String> {
    let package = module.lines().find_map(|line| line.trim_start_matches('\u{feff}').trim().strip_prefix("package"));
    Some(format!("data.{}.deny", package?.split('#').next()?.trim()))
}

/// Refuses a policy that looks for the plan directly under `input`, as one written for Conftest does. It would find
/// nothing there, and so pass every plan.
pub fn check_input(module: &str) -> Result<(), String> {
    let alias = Regex::new(r"(?m)^\s*import\s+input\s+as\s+(\w+)").expect("it is valid");
    let names = alias.captures_iter(module).fold("input".to_owned(), |names, found| format!("{names}|{}", &found[1]));
    let parts = "resource_changes|resource_drift|planned_values|output_changes|prior_state|configuration|variables";
    let bare =
        Regex::new(&format!(r#"^(?:[^#]*[^#.\w])?(?:{names})(?:\.|\[")({parts})\b"#)).map_err(|why| why.to_string())?;
    match (1..).zip(module.lines()).find_map(|(line, text)| Some((line, bare.captures(text)?))) {
        Some((line, found)) => Err(format!("Line {line}: the plan is input.plan, so write input.plan.{}.", &found[1])),
        None => Ok(()),
    }
}

/// Refuses a policy that reads a part of the input that does not exist, such as a misspelt one. Its rules would never
/// match, and so pass every plan.
pub fn check_input_names(module: &str) -> Result<(), String> {
    const PLAN_PARTS: [&str; 18] = [
        "resource_changes",
        "resource_drift",
        "planned_values",
        "output_changes",
        "prior_state",
        "configuration",
        "variables",
        "relevant_attributes",
        "checks",
        "deferred_changes",
        "action_invocations",
        "deferred_action_invocations",
        "format_version",
        "terraform_version",
        "timestamp",
        "applyable",
        "complete",
        "errored",
    ];
    // Strings and comments are matched too, so that a name inside one is passed over.
    let tokens =
        Regex::new(r#""(?:[^"\\\n]|\\.)*"|`[^`]*`|#.*|\.\w+|\binput\.(\w+)(?:\.(\w+))?"#).expect("it is valid");
    for found in tokens.captures_iter(module) {
        let known = match (found.get(1).map(|it| it.as_str()), found.get(2)) {
            (Some("plan"), Some(part)) if !PLAN_PARTS.contains(&part.as_str()) => {
                format!("A plan has {} and more", PLAN_PARTS[..7].join(", "))
            }
            (None | Some("plan" | "run"), _) => continue,
            (Some(_), _) => "The input has only input.plan and input.run".to_owned(),
        };
        let line = module[..found.get(0).map_or(0, |it| it.start())].matches('\n').count() + 1;
        return Err(format!("Line {line}: there is no {}. {known}.", &found[0]));
    }
    Ok(())
}

fn read_rule(block: &Block) -> Result<Rule, String> {
    let name = block.labels.first().ok_or("A policy block has no name.")?.as_str().to_owned();
    // Unknown attributes are refused, because a misspelt `enforcement_level` would make the policy advisory.
    let known = ["query", "enforcement_level", "description"];
    if let Some(unknown) = block.body.attributes().find(|it| !known.contains(&it.key.as_str())) {
        return Err(format!(
            "The policy {name} has {}, which is not one of: {}.",
            unknown.key.as_str(),
            known.join(", ")
        ));
    }
    let text = |key| {
        block
            .body
            .get_attribute(key)
            .map(|it| it.value.as_str().ok_or(format!("The {key} of {name} is not a plain string.")))
    };
    let query = text("query").ok_or(format!("The policy {name} has no query."))??.trim().to_owned();
    check_query(&query)?;
    let level = Level::read(text("enforcement_level").unwrap_or(Ok("advisory"))?);
    Ok(Rule { level: level.map_err(|why| format!("The enforcement_level of {name}: {why}."))?, name, query })
}

/// Reads a [`MANIFEST`], which has one `policy` block for each policy, as on HCP Terraform.
pub fn read_manifest(text: &str) -> Result<Vec<Rule>, String> {
    let read = crate::code::hcl::with_body(text, |body| {
        body.get_blocks("policy").map(read_rule).collect::<Result<Vec<_>, _>>()
    });
    let rules = read.map_err(|error| format!("It is not valid HCL at {error}."))??;
    if rules.is_empty() { Err("It has no policy block.".into()) } else { Ok(rules) }
}

crate::text_enum! {
    pub enum Answer {
        Passed = "passed",
        Failed = "failed",
        Errored = "errored",
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Evaluation {
    pub set: String,
    pub policy: String,
    pub level: Level,
    pub answer: Answer,
    pub messages: Vec<String>,
}

/// The violations in the result of a query. A `value` of `None` means that the rule is undefined.
pub fn violations(query: &str, value: Option<Value>) -> Result<Vec<String>, String> {
    let items = match value {
        Some(Value::Array(items)) => items,
        // Since Rego 1, a rule written as `deny[message] if` returns an object.
        Some(Value::Object(fields)) if fields.values().all(|it| *it == true) => {
            fields.into_iter().map(|it| it.0.into()).collect()
        }
        Some(_) => {
            return Err(format!(
                "{query} is not a list of violations. Write it as `deny contains message if {{ ... }}`."
            ));
        }
        None => return Err(format!("{query} is undefined. Check the query against the package and the rule's name.")),
    };
    let message_of = |item: &Value| {
        let text = item.as_str().or(item["msg"].as_str()).or(item["message"].as_str());
        text.map_or_else(|| item.to_string(), str::to_owned)
    };
    let more = (items.len() > MAX_MESSAGES).then(|| format!("And {} more.", items.len() - MAX_MESSAGES));
    Ok(items.iter().take(MAX_MESSAGES).map(message_of).chain(more).collect())
}

/// Masks the secrets in each message and then shortens it. In the other order, a secret that was cut in half would not
/// be masked.
pub fn mask_and_truncate(all: &mut [Evaluation], secrets: Vec<String>) {
    let in_json = |secret: &String| {
        let quoted = Value::from(secret.as_str()).to_string();
        quoted[1..quoted.len() - 1].to_owned()
    };
    let forms =
        secrets.iter().flat_map(|it| [it.trim().to_owned(), in_json(it)]).filter(|it| it.len() >= SHORTEST_SECRET);
    let finder = Finder::new(&Vec::from_iter(forms));
    for message in all.iter_mut().flat_map(|it| &mut it.messages) {
        *message = finder.mask(message).chars().take(1000).collect();
    }
}

crate::text_enum! {
    /// The status of a policy check, with HCP Terraform's names.
    pub enum CheckStatus {
        Queued = "queued",
        Passed = "passed",
        SoftFailed = "soft_failed",
        HardFailed = "hard_failed",
        Errored = "errored",
        Overridden = "overridden",
        Canceled = "canceled",
    }
}

pub fn check_status(all: &[Evaluation]) -> CheckStatus {
    let fails = |level| all.iter().any(|it| it.answer == Answer::Failed && it.level == level);
    match () {
        () if fails(Level::Mandatory) => CheckStatus::HardFailed,
        () if all.iter().any(|it| it.answer == Answer::Errored) => CheckStatus::Errored,
        () if fails(Level::SoftMandatory) => CheckStatus::SoftFailed,
        () => CheckStatus::Passed,
    }
}

/// The evaluations as the text that a CLI prints.
pub fn format_results(all: &[Evaluation]) -> String {
    let mut text = String::new();
    for it in all {
        _ = writeln!(text, "{:7} {}/{} ({})", it.answer.as_str(), it.set, it.policy, it.level);
        it.messages.iter().flat_map(|message| message.lines()).for_each(|line| _ = writeln!(text, "        {line}"));
    }
    text.replace(|c: char| c.is_control() && c != '\n', " ")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_name_that_the_input_lacks_is_refused_outside_strings_and_comments() {
        let refused = |module| check_input_names(module).unwrap_err();
        assert!(
            refused("package a\nx := input.plan.resource_change[_]").starts_with("Line 2: there is no input.plan.res")
        );
        assert!(refused("x := input.tfplan").contains("only input.plan and input.run"));
        let fine = "# input.a\nx := \"input.b\"\ny := after.input.c\nz := input.run.workspace\nw := input.plan[k]";
        assert_eq!(check_input_names(fine), Ok(()));
        assert!(EXAMPLES.iter().all(|(_, module)| check_input_names(module).is_ok()));
    }

    #[test]
    fn only_an_empty_list_passes() {
        assert_eq!(violations("q", Some(json!([]))), Ok(vec![]));
        assert_eq!(violations("q", Some(json!(["a", {"msg": "b"}, 3]))).unwrap(), ["a", "b", "3"]);
        assert_eq!(violations("q", Some(json!({"a": true}))).unwrap(), ["a"]);
        for value in [None, Some(json!(false)), Some(json!(true)), Some(json!(null)), Some(json!({"deny": []}))] {
            assert!(violations("q", value).is_err());
        }
    }

    #[test]
    fn an_advisory_policy_blocks_only_by_failing_to_evaluate() {
        let one = |level, answer| {
            check_status(&[Evaluation { set: "s".into(), policy: "p".into(), level, answer, messages: vec![] }])
        };
        assert_eq!(one(Level::Advisory, Answer::Failed), CheckStatus::Passed);
        assert_eq!(one(Level::Advisory, Answer::Errored), CheckStatus::Errored);
        assert_eq!(one(Level::SoftMandatory, Answer::Failed), CheckStatus::SoftFailed);
        assert_eq!(one(Level::Mandatory, Answer::Failed), CheckStatus::HardFailed);
    }

    #[test]
    fn a_manifest_reads_the_same_however_it_was_saved() {
        let clean = "policy \"a\" {\n  query = \"data.a.deny\"\n  enforcement_level = \"mandatory\"\n}\n";
        let saved = format!("\u{feff}\r\n{}", clean.replace('\n', " \r\n").replace("mandatory", "Hard-Mandatory"));
        assert_eq!(
            read_manifest(&saved),
            Ok(vec![Rule { name: "a".into(), query: "data.a.deny".into(), level: Level::Mandatory }])
        );
        assert!(read_manifest(&clean.replace("data.a.deny", "--help")).unwrap_err().contains("path of a rule"));
        assert!(read_manifest(&clean.replace("mandatory", "strict")).unwrap_err().contains("strict"));
    }

    #[test]
    fn the_default_query_and_a_wrong_use_of_input_are_found_in_a_module() {
        assert_eq!(default_query("# package no\r\npackage a.b # c\r\n").as_deref(), Some("data.a.b.deny"));
        assert!(check_input("# input.resource_changes\nx := input.plan.resource_changes").is_ok());
        assert!(check_input("\nx := input.resource_changes[_]").unwrap_err().starts_with("Line 2"));
        assert!(check_input("import input as tfplan\ntfplan[\"resource_changes\"]").unwrap_err().starts_with("Line 2"));
        assert!(check_input("import input.plan as tfplan\ntfplan.resource_changes[_].after.input.variables").is_ok());
    }

    #[test]
    fn a_misspelt_level_is_refused_and_not_taken_for_advisory() {
        let manifest = "policy \"a\" {\n query = \"data.a.deny\"\n enforcement-level = \"mandatory\"\n}";
        assert!(read_manifest(manifest).unwrap_err().contains("has enforcement-level"));
    }
}
