//! The few facts that Furrow needs from a configuration file before an engine reads it.

use hcl_edit::structure::Body;
use serde_json::Value;

use crate::hcl;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Facts {
    /// The backend's type, or `cloud`.
    pub backend: Option<String>,
}

/// Never fails: a file with a mistake is for the engine to explain.
pub fn read(file_name: &str, text: &str) -> Facts {
    if file_name.ends_with(".json") {
        return from_json(&serde_json::from_str(text.trim_start_matches('\u{feff}')).unwrap_or_default());
    }
    hcl::with_body(text, from_hcl).unwrap_or_else(|_| from_lines(text))
}

fn from_hcl(file: &Body) -> Facts {
    let mut facts = Facts::default();
    for block in file.get_blocks("terraform").flat_map(|settings| settings.body.blocks()) {
        match block.ident.as_str() {
            "backend" => facts.backend = block.labels.first().map(|label| label.as_str().to_owned()),
            "cloud" => facts.backend = Some("cloud".into()),
            _ => {}
        }
    }
    facts
}

/// In JSON, a block is an object or a list of them.
fn json_blocks<'a>(parent: &'a Value, name: &str) -> &'a [Value] {
    match parent.get(name) {
        Some(Value::Array(blocks)) => blocks,
        Some(block) => std::slice::from_ref(block),
        None => &[],
    }
}

fn from_json(file: &Value) -> Facts {
    let mut facts = Facts::default();
    for settings in json_blocks(file, "terraform") {
        let kinds = json_blocks(settings, "backend").iter().filter_map(Value::as_object).flat_map(|block| block.keys());
        let cloud = json_blocks(settings, "cloud").first().map(|_| "cloud".to_owned());
        facts.backend = kinds.filter(|kind| *kind != "//").cloned().next_back().or(cloud).or(facts.backend);
    }
    facts
}

/// An engine may know syntax that our parser does not, and a backend must not go unnoticed because of that.
fn from_lines(text: &str) -> Facts {
    let opened = |line: &str| {
        let header = line.split_once('{')?.0;
        match header.split(|c: char| c.is_whitespace() || c == '"').filter(|word| !word.is_empty()).collect::<Vec<_>>()
            [..]
        {
            ["backend", kind] | [kind @ "cloud"] => Some(kind.to_owned()),
            _ => None,
        }
    };
    Facts { backend: text.lines().find_map(opened) }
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
}
