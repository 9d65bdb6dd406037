//! Reads variables from `.tfvars` and `.env` files.

use std::collections::HashSet;

use hcl_edit::Span;
use hcl_edit::structure::{Body, Structure};
use serde_json::value::RawValue;

use super::{Category, Variable};
use crate::code::hcl;

fn variable(category: Category, key: &str, value: String, hcl: bool) -> Variable {
    Variable { key: key.to_owned(), value, category, hcl, sensitive: false }
}

fn normalize_line_ends(text: &str) -> String {
    text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n")
}

/// Reads a `.tfvars` file. A plain string stays plain, and anything else becomes an HCL value as it was written.
pub fn read_tfvars(text: &str) -> Result<Vec<Variable>, String> {
    let text = normalize_line_ends(text);
    let assignment = |structure: &Structure| {
        let attribute = structure.as_attribute().ok_or("a .tfvars file holds only `name = value`, and no blocks")?;
        let (key, written) = (attribute.key.as_str(), &text[attribute.value.span().unwrap_or_default()]);
        Ok(match attribute.value.as_str().filter(|_| !written.contains("${") && !written.contains("%{")) {
            Some(plain) => variable(Category::Terraform, key, plain.to_owned(), false),
            // A heredoc keeps its final newline. The CLIs parse a value unchanged, and a heredoc is not closed without
            // it.
            None if written.starts_with("<<") => {
                variable(Category::Terraform, key, format!("{}\n", written.trim()), true)
            }
            None => variable(Category::Terraform, key, written.trim().to_owned(), true),
        })
    };
    hcl::with_body(&text, |file: &Body| file.iter().map(assignment).collect()).map_err(|error| error.to_string())?
}

pub fn read_tfvars_json(text: &str) -> Result<Vec<Variable>, String> {
    let file: std::collections::BTreeMap<String, Box<RawValue>> =
        serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .map_err(|error| format!("line {}, column {}: expected a JSON object", error.line(), error.column()))?;
    let convert = |(key, json): (String, Box<RawValue>)| match serde_json::from_str(json.get()) {
        Ok(plain) => variable(Category::Terraform, &key, plain, false),
        // JSON is valid HCL, except that HCL would read templates in its strings.
        Err(_) => variable(Category::Terraform, &key, hcl::escape_templates(&json.get().replace("\r\n", "\n")), true),
    };
    Ok(file.into_iter().map(convert).collect())
}

/// Reads a `.env` file. Unlike in a shell, `$` is never expanded, because it is more often part of a password.
pub fn read_dotenv(text: &str) -> Result<Vec<Variable>, String> {
    let text = normalize_line_ends(text);
    let (mut rest, mut variables) = (text.as_str(), Vec::<Variable>::new());
    let (mut number, mut counted) = (1, 0);
    loop {
        rest = rest.trim_start();
        number += text[counted..text.len() - rest.len()].matches('\n').count();
        counted = text.len() - rest.len();
        let (line, after) = rest.split_once('\n').unwrap_or((rest, ""));
        if rest.is_empty() {
            // If a name is given several times, its last value counts.
            let mut seen = HashSet::new();
            variables.reverse();
            variables.retain(|it| seen.insert(it.key.clone()));
            variables.reverse();
            return Ok(variables);
        } else if line.starts_with('#') {
            rest = after;
            continue;
        }
        let (key, raw) = line.split_once('=').ok_or(format!("line {number}: expected NAME=value"))?;
        let start = rest[key.len() + 1..].trim_start_matches([' ', '\t']);
        let value;
        (value, rest) = match start.chars().next() {
            Some(quote @ ('"' | '\'')) => unquote(&start[1..], quote).map_err(|why| format!("line {number}: {why}"))?,
            _ => (raw.replace("\t#", " #").split(" #").next().unwrap_or_default().trim().to_owned(), after),
        };
        let exported =
            key.strip_prefix("export").filter(|name| name.starts_with([' ', '\t']) && !name.trim().is_empty());
        let key = exported.unwrap_or(key).trim();
        let unescaped = raw.replace("\\$", "");
        if !start.starts_with('\'') && (unescaped.contains("${") || unescaped.contains(&format!("${key}"))) {
            return Err(format!(
                "line {number}: $NAME is not expanded. Write the value out, or put it in single quotes"
            ));
        }
        // The line may be the tail of a secret, so the message does not quote it.
        let variable = variable(Category::Env, key, value, false);
        variable.check().map_err(|(_, why)| format!("line {number}: {why}"))?;
        if raw.trim() == "=" {
            return Err(format!(
                "line {number}: this looks like the end of a value of several lines, which needs quotes"
            ));
        }
        variables.push(variable);
    }
}

/// Returns the text up to the closing quote, and the text after that quote's line.
fn unquote(text: &str, quote: char) -> Result<(String, &str), &'static str> {
    let (mut value, mut letters) = (String::new(), text.chars());
    loop {
        match letters.next().ok_or("the quote is never closed")? {
            letter if letter == quote => break,
            '\\' if quote == '"' => match letters.next().ok_or("the quote is never closed")? {
                'n' => value.push('\n'),
                escaped @ ('"' | '\\' | '$') => value.push(escaped),
                other => value.extend(['\\', other]),
            },
            letter => value.push(letter),
        }
    }
    let (tail, after) = letters.as_str().split_once('\n').unwrap_or((letters.as_str(), ""));
    let is_clean = tail.trim().is_empty() || tail.trim_start().starts_with('#');
    if is_clean { Ok((value, after)) } else { Err("text follows the closing quote") }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn pairs(variables: Result<Vec<Variable>, String>) -> Vec<String> {
        variables
            .unwrap()
            .iter()
            .map(|it| format!("{}{}{}", it.key, if it.hcl { ":=" } else { "=" }, it.value))
            .collect()
    }

    #[test]
    fn tfvars_keep_their_types() {
        let text = "\u{feff}# why\r\nname = \"a\\\"b\" # note\r\n\r\nlist = [\r\n  1,\r\n]\r\ndollar = \"$${x}\"\r\nbig = 123456789012345678";
        assert_eq!(
            pairs(read_tfvars(text)),
            ["name=a\"b", "list:=[\n  1,\n]", "dollar:=\"$${x}\"", "big:=123456789012345678"]
        );
        assert_eq!(pairs(read_tfvars_json(r#"{"a": "${x}", "b": ["${x}"]}"#)), ["a=${x}", "b:=[\"$${x}\"]"]);
        assert_eq!(pairs(read_tfvars("a = <<EOT\rx\rEOT\r")), ["a:=<<EOT\nx\nEOT\n"]);
        assert!(read_tfvars("a = 1\nb = [").unwrap_err().starts_with("line 2"));
    }

    #[test]
    fn dotenv_files_are_read_as_people_write_them() {
        let text = "\u{feff}# why\r\n\r\nexport A = pa$$#word # note\r\nB='two\r\nlines \\n'\r\n  C=\"q\\\"\\n\" # note\r\nD=\r\nE=1\r\nE=2";
        assert_eq!(pairs(read_dotenv(text)), ["A=pa$$#word", "B=two\nlines \\n", "C=q\"\n", "D=", "E=2"]);
        assert_eq!(read_dotenv("A=1\n\nsecret").unwrap_err(), "line 3: expected NAME=value");
        assert_eq!(pairs(read_dotenv("# why\rexport\tA=1\rB='${A}'")), ["A=1", "B=${A}"]);
        for line in ["hunter2/abc==", "hunter2==", "PATH=$PATH:/hunter2", "B=\"${hunter2}\""] {
            let refusal = read_dotenv(&format!("A=1\n{line}")).unwrap_err();
            assert!(refusal.starts_with("line 2: ") && !refusal.contains("hunter2"), "{refusal}");
        }
        assert_eq!(read_dotenv("A=\"open\nB=1").unwrap_err(), "line 1: the quote is never closed");
    }

    #[test]
    fn a_long_dotenv_file_keeps_its_order_and_line_numbers() {
        let text = String::from_iter((0..20_000).map(|number| format!("# why\nA{number}='a\nb'\n")));
        let read = pairs(read_dotenv(&format!("{text}A0=c")));
        assert_eq!((read.len(), &*read[0], &*read[19_999]), (20_000, "A1=a\nb", "A0=c"));
        assert_eq!(read_dotenv(&format!("{text}secret")).unwrap_err(), "line 60001: expected NAME=value");
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_quoted_value_comes_back_as_it_was(value in "[a#$='\"\\\\ é\n]{0,12}") {
            let quoted = value.replace('\\', "\\\\").replace('"', "\\\"");
            prop_assert_eq!(pairs(read_dotenv(&format!("A=\"{quoted}\"\nB=1"))), [format!("A={value}"), "B=1".into()]);
        }
    }
}
