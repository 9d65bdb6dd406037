//! The few facts that Furrow needs from a configuration file before an engine reads it.

use std::collections::BTreeMap;

use hcl_edit::expr::{Expression, ObjectKey};
use hcl_edit::structure::Body;
use serde_json::{Value, json};

use super::hcl;
use crate::Engine;

/// No kind of block has more labels than this, and each label costs a copy of the block's body.
const MAX_LABELS: usize = 2;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Facts {
    /// The backend's type, or `cloud`.
    pub backend: Option<String>,
    /// The hostname in a `cloud` block or a `remote` backend.
    pub hostname: Option<String>,
    /// The prefix that a `remote` backend puts before the name of the CLI's workspace.
    pub workspace_prefix: Option<String>,
    pub required_versions: Vec<String>,
    /// The entries of `required_providers`, by the provider's local name.
    pub required_providers: BTreeMap<String, Requirement>,
    /// The local names of the providers that blocks use, with any constraints in their `provider` blocks.
    pub used_providers: BTreeMap<String, Vec<String>>,
    pub module_calls: Vec<ModuleCall>,
    /// The module sources that begin with `./` or `../`.
    pub local_sources: Vec<String>,
    /// The number of `provider` blocks. A shared module should leave these to its caller.
    pub provider_blocks: usize,
    pub variables: BTreeMap<String, Declaration>,
    /// Whether the file could not be parsed. If so, it may require more than is listed here.
    pub is_partial: bool,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Requirement {
    pub source: Option<String>,
    pub version: String,
}

/// A `module` block. An argument that is not a plain string reads as a text that is no valid source or version.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ModuleCall {
    pub name: String,
    pub source: String,
    pub version: Option<String>,
}

/// A `variable` block.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Declaration {
    pub description: String,
    pub has_default: bool,
    pub sensitive: bool,
    /// Whether the type is a collection or a structure, whose value cannot be given as a plain string.
    pub needs_hcl: bool,
}

pub(crate) fn needs_hcl(kind: &str) -> bool {
    kind.contains('(') || kind == "list" || kind == "map"
}

pub fn is_configuration(name: &str) -> bool {
    let name = name.strip_suffix(".json").unwrap_or(name);
    !name.starts_with('.') && (name.ends_with(".tf") || name.ends_with(".tofu"))
}

/// Whether the engines load variable values from this file automatically.
pub fn is_auto_tfvars(name: &str) -> bool {
    let name = name.strip_suffix(".json").unwrap_or(name);
    name == "terraform.tfvars" || name.ends_with(".auto.tfvars")
}

/// The source of a Terragrunt unit, if it is a plain string.
pub fn unit_source(text: &str) -> Option<String> {
    let file = hcl::with_body(text, body_as_json).ok()?;
    blocks(&file["terraform"]).find_map(|block| Some(block["source"].as_str()?.to_owned()))
}

/// The files of a folder that the engine reads as code, in the order in which it merges them.
pub fn module_files(engine: Engine, all: &[String]) -> Vec<&String> {
    let is_read = |name: &&String| {
        let (stem, json) = name.strip_suffix(".json").map_or((name.as_str(), ""), |stem| (stem, ".json"));
        match (engine, stem.strip_suffix(".tf")) {
            (Engine::Terraform, stem) => stem.is_some(),
            (Engine::Tofu, stem) => stem.is_none_or(|stem| !all.contains(&format!("{stem}.tofu{json}"))),
        }
    };
    let mut names: Vec<_> = all.iter().filter(|name| is_configuration(name)).filter(is_read).collect();
    names.sort_by_key(|name| (name.starts_with("override.") || name.contains("_override."), *name));
    names
}

/// Reads the facts of one file. This never fails, because the engine explains a file's mistakes better.
pub fn read(file_name: &str, text: &str) -> Facts {
    as_json(file_name, text).map_or_else(|| from_lines(text), |file| from_json(&file))
}

pub(crate) fn as_json(file_name: &str, text: &str) -> Option<Value> {
    if file_name.ends_with(".json") {
        serde_json::from_str(text.trim_start_matches('\u{feff}')).ok()
    } else {
        hcl::with_body(text, body_as_json).ok()
    }
}

/// Converts a body to the engines' JSON syntax. Only names, plain strings and booleans keep their values.
fn body_as_json(body: &Body) -> Value {
    let mut object = json!({});
    for attribute in body.attributes() {
        object[attribute.key.as_str()] = expression_as_json(&attribute.value);
    }
    for block in body.blocks() {
        let content = block
            .labels
            .iter()
            .take(MAX_LABELS)
            .rev()
            .fold(body_as_json(&block.body), |inner, label| json!({label.as_str(): inner}));
        match &mut object[block.ident.as_str()] {
            Value::Array(blocks) => blocks.push(content),
            none => *none = json!([content]),
        }
    }
    object
}

fn expression_as_json(expression: &Expression) -> Value {
    match expression {
        Expression::String(text) => text.as_str().into(),
        Expression::Bool(on) => (*on.value()).into(),
        Expression::FuncCall(call) => format!("{}()", call.name.name.as_str()).into(),
        Expression::HeredocTemplate(text) => {
            text.template.iter().filter_map(|part| Some(part.as_literal()?.as_str())).collect::<String>().trim().into()
        }
        Expression::Variable(name) => name.as_str().into(),
        Expression::Traversal(traversal) => expression_as_json(&traversal.expr),
        Expression::Object(fields) => Value::from_iter(fields.iter().filter_map(|(key, value)| {
            let key = match key {
                ObjectKey::Ident(name) => name.as_str(),
                ObjectKey::Expression(key) => key.as_str()?,
            };
            Some((key, expression_as_json(value.expr())))
        })),
        _ => Value::Null,
    }
}

/// The blocks in a value. In the JSON syntax, that is one object or a list of objects.
pub(crate) fn blocks(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter().filter(|block| block.is_object())
}

pub(crate) fn labelled(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    blocks(value).filter_map(Value::as_object).flatten().filter(|(label, _)| *label != "//")
}

pub(crate) fn from_json(file: &Value) -> Facts {
    let text = |value: &Value| value.as_str().map(str::to_owned);
    let mut facts = Facts::default();
    for (name, calls) in labelled(&file["module"]) {
        facts.module_calls.extend(blocks(calls).map(|call| ModuleCall {
            name: name.clone(),
            source: text(&call["source"]).unwrap_or_default(),
            version: call.get("version").map(|version| text(version).unwrap_or("?".into())),
        }));
    }
    let sources = facts.module_calls.iter().map(|call| call.source.clone());
    facts.local_sources =
        sources.filter(|source| [".", ".."].contains(&source.split(['/', '\\']).next().unwrap_or_default())).collect();
    facts.provider_blocks = labelled(&file["provider"]).flat_map(|(_, it)| blocks(it)).count();
    for settings in blocks(&file["terraform"]) {
        let cloud = blocks(&settings["cloud"]).next().map(|_| "cloud".to_owned());
        facts.backend = labelled(&settings["backend"]).last().map(|(kind, _)| kind.clone()).or(cloud).or(facts.backend);
        let remote =
            labelled(&settings["backend"]).filter(|(kind, _)| *kind == "remote").flat_map(|(_, it)| blocks(it));
        for block in blocks(&settings["cloud"]).chain(remote) {
            facts.hostname = text(&block["hostname"]);
            facts.workspace_prefix = blocks(&block["workspaces"]).find_map(|workspaces| text(&workspaces["prefix"]));
        }
        facts.required_versions.extend(text(&settings["required_version"]));
        for (name, entry) in labelled(&settings["required_providers"]) {
            let version = text(entry).or(text(&entry["version"])).unwrap_or_default();
            facts.required_providers.insert(name.clone(), Requirement { source: text(&entry["source"]), version });
        }
    }
    for (name, content) in labelled(&file["variable"]) {
        let block = blocks(content).next().unwrap_or(&Value::Null);
        let declaration = Declaration {
            description: text(&block["description"]).unwrap_or_default(),
            has_default: block.get("default").is_some(),
            sensitive: block["sensitive"] == true,
            needs_hcl: block["type"].as_str().is_some_and(needs_hcl),
        };
        facts.variables.insert(name.clone(), declaration);
    }
    for (name, configurations) in labelled(&file["provider"]) {
        let constraints = blocks(configurations).filter_map(|block| text(&block["version"]));
        facts.used_providers.entry(name.clone()).or_default().extend(constraints);
    }
    for (kind, named) in ["resource", "data", "ephemeral"].into_iter().flat_map(|mode| labelled(&file[mode])) {
        for block in labelled(named).flat_map(|(_, content)| blocks(content)) {
            let name =
                block["provider"].as_str().map_or(kind.split('_').next(), |reference| reference.split('.').next());
            facts.used_providers.entry(name.unwrap_or_default().to_owned()).or_default();
        }
    }
    facts
}

/// Searches a file that could not be parsed for a backend, line by line. An engine may know syntax that our parser does
/// not, and a backend must not go unnoticed because of that.
fn from_lines(text: &str) -> Facts {
    let backend_in = |line: &str| {
        let words = line.split_once('{')?.0.split(|c: char| c.is_whitespace() || c == '"');
        match words.filter(|word| !word.is_empty()).collect::<Vec<_>>()[..] {
            ["backend", kind] | [kind @ "cloud"] => Some(kind.to_owned()),
            _ => None,
        }
    };
    Facts { backend: text.lines().find_map(backend_in), is_partial: true, ..Facts::default() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_backend_is_found_in_every_spelling() {
        for (name, text, backend) in [
            ("a.tf", "\u{feff}terraform {\r\n  backend \"s3\" {}\r\n}\r\n", Some("s3")),
            ("a.tf", "terraform {\n  backend gcs {\n  }\n}", Some("gcs")),
            ("a.tofu", "terraform {\n  cloud {}\n}\n", Some("cloud")),
            ("a.tf", "terraform {\n  backend \"s3\" {}\n}\n@ syntax of tomorrow", Some("s3")),
            ("a.tf.json", r#"{"terraform": [{"backend": {"pg": {}}}, {}]}"#, Some("pg")),
            ("a.tf.json", r#"{"terraform": {"cloud": {}}}"#, Some("cloud")),
            ("a.tf", "terraform {\n  # backend \"s3\" {}\n}\nresource \"a\" \"b\" {\n  backend \"x\" {}\n}\n", None),
        ] {
            assert_eq!(read(name, text).backend.as_deref(), backend, "{text}");
        }
    }

    #[test]
    fn both_syntaxes_give_the_same_requirements() {
        let native = r#"
            terraform {
              required_version = "~> 1.9"
              required_providers {
                dns = { source = "acme/dns", "version" = ">= 2", configuration_aliases = [dns.east] }
                old = "1.0.0"
              }
            }
            resource "random_id" "a" {}
            data "google_zone" "b" { provider = google-beta.west }
            module "m" { source = "./m" }
            variable "zones" { type = list(string) }
            variable "key" {
              sensitive = true
              default   = null
            }
        "#;
        let json = r#"{
            "terraform": {"required_version": "~> 1.9",
                          "required_providers": {"dns": {"source": "acme/dns", "version": ">= 2"}, "old": "1.0.0"}},
            "resource": {"//": "a comment", "random_id": {"a": {}}},
            "data": [{"google_zone": {"b": [{"provider": "google-beta.west"}]}}],
            "module": {"m": {"source": "./m"}},
            "variable": {"zones": {"type": "list(string)"}, "key": {"sensitive": true, "default": null}}
        }"#;
        let facts = read("a.tf", native);
        assert_eq!(facts, read("a.tf.json", json));
        assert_eq!(facts.used_providers.keys().collect::<Vec<_>>(), ["google-beta", "random"]);
        assert_eq!(
            facts.required_providers["dns"],
            Requirement { source: Some("acme/dns".into()), version: ">= 2".into() }
        );
        let (zones, key) = (&facts.variables["zones"], &facts.variables["key"]);
        assert!(zones.needs_hcl && !zones.has_default && key.sensitive && key.has_default);
        assert!(facts.module_calls.len() == 1 && !facts.is_partial && facts.required_versions == ["~> 1.9"]);
    }
}
