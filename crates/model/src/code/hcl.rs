//! Parses HCL that users wrote.

use std::collections::HashSet;

use hcl_edit::Span;
use hcl_edit::expr::{Expression, ForExpr};
use hcl_edit::structure::Body;
use hcl_edit::template::ForDirective;
use hcl_edit::visit::{self, Visit};

/// The parser limits nesting, but at that limit it needs more stack than an ordinary thread has.
const STACK_BYTES: usize = 32 << 20;
/// The syntax tree takes about a hundred times the memory of its text.
const MAX_BYTES: usize = 8 << 20;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}, column {column}: {message}")]
pub struct HclError {
    pub line: usize,
    pub column: usize,
    pub message: String,
}

impl HclError {
    fn at(text: &str, offset: usize, message: impl Into<String>) -> Self {
        let before = &text[..text.floor_char_boundary(offset)];
        let column = before.chars().rev().take_while(|&c| c != '\n').count() + 1;
        Self { line: before.matches('\n').count() + 1, column, message: message.into() }
    }
}

/// Parses a whole file and passes its body to `read`.
pub fn with_body<T: Send>(text: &str, read: impl FnOnce(&Body) -> T + Send) -> Result<T, HclError> {
    let text = text.trim_start_matches('\u{feff}');
    if text.len() > MAX_BYTES {
        return Err(HclError::at(text, 0, "the file is larger than the limit of 8 MB"));
    }
    let parse = || match hcl_edit::parser::parse_body(text) {
        Ok(body) => Ok(read(&body)),
        Err(error) => Err(HclError::at(text, error.location().offset(), error.message())),
    };
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, parse);
        thread.ok().and_then(|thread| thread.join().ok())
    })
    .unwrap_or_else(|| Err(HclError::at(text, 0, "the parser gave up")))
}

/// An assignment for a `.tfvars` file. The parentheses let the value begin or end with a comment.
pub fn assignment(name: &str, value: &str) -> String {
    format!("{name} = (\n{}\n)\n", value.trim())
}

/// Checks that `value` is valid after `name =` in a `.tfvars` file, and returns the strings and numbers in it.
pub fn check_constant(value: &str) -> Result<Vec<String>, HclError> {
    const PREFIX: &str = "v = (\n";
    let blank = value.len() - value.trim_start().len();
    let file = assignment("v", value);
    let in_value = |offset: usize, message: &str| {
        HclError::at(value, blank + offset.saturating_sub(PREFIX.len()).min(value.trim().len()), message)
    };
    let read = |body: &Body| {
        let mut constants = Constants::default();
        constants.visit_body(body);
        if let Some(extra) = body.iter().nth(1) {
            constants.refuse(extra.span(), "expected one value, but more follows it");
        }
        constants
    };
    let constants = with_body(&file, read).map_err(|error| {
        let lines_before: usize = file.split_inclusive('\n').take(error.line - 1).map(str::len).sum();
        let columns: usize = file[lines_before..].chars().take(error.column - 1).map(char::len_utf8).sum();
        in_value(lines_before + columns, &error.message)
    })?;
    match constants.refusal {
        Some((offset, message)) => Err(in_value(offset, message)),
        None => Ok(constants.strings),
    }
}

#[derive(Default)]
struct Constants {
    loop_variables: HashSet<String>,
    strings: Vec<String>,
    refusal: Option<(usize, &'static str)>,
}

impl Constants {
    fn refuse(&mut self, span: Option<std::ops::Range<usize>>, message: &'static str) {
        self.refusal.get_or_insert((span.map_or(0, |span| span.start), message));
    }
}

impl Visit for Constants {
    fn visit_expr(&mut self, node: &Expression) {
        match node {
            Expression::Variable(name) if !self.loop_variables.contains(name.as_str()) => {
                self.refuse(node.span(), "a value cannot refer to anything; put text in double quotes");
            }
            Expression::FuncCall(_) => self.refuse(node.span(), "a value cannot call a function"),
            Expression::String(text) => self.strings.push(text.value().clone()),
            Expression::Number(number) => self.strings.push(number.value().to_string()),
            _ => visit::visit_expr(self, node),
        }
    }

    fn visit_literal(&mut self, node: &hcl_edit::Spanned<String>) {
        self.strings.push(node.value().clone());
    }

    fn visit_for_expr(&mut self, node: &ForExpr) {
        let names = node.intro.key_var.iter().chain([&node.intro.value_var]);
        self.loop_variables.extend(names.map(|name| name.as_str().to_owned()));
        visit::visit_for_expr(self, node);
    }

    fn visit_for_directive(&mut self, node: &ForDirective) {
        let names = node.for_expr.key_var.iter().chain([&node.for_expr.value_var]);
        self.loop_variables.extend(names.map(|name| name.as_str().to_owned()));
        visit::visit_for_directive(self, node);
    }
}

/// Escapes `${` and `%{`, so that HCL does not read the strings of a JSON text as templates.
pub fn escape_templates(json: &str) -> String {
    json.replace("${", "$${").replace("%{", "%%{")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn position(value: &str) -> (usize, usize) {
        let error = check_constant(value).unwrap_err();
        (error.line, error.column)
    }

    #[test]
    fn what_a_tfvars_file_allows_is_accepted() {
        let values = [
            "[\"10.0.0.1\"]",
            "\r\n{\r\n  a = 1 # why\r\n  b = { c = null }\r\n}\r\n",
            "<<-EOT\n  text\n  EOT",
            "# first\n[1] # last",
            "[for n in [1, 2] : n * 2]",
            "\"$${not.a.template}\"",
            "{\"json\": [true, -1.5e3]}",
        ];
        for value in values {
            assert_eq!(check_constant(value).err(), None, "{value:?}");
        }
    }

    #[test]
    fn an_error_has_the_position_of_the_mistake() {
        assert_eq!(position("hello"), (1, 1));
        assert_eq!(position("\n[\n  \"é\", var.x,\n]"), (3, 8));
        assert_eq!(position("{ a = upper(\"x\") }"), (1, 7));
        assert_eq!(position("1\nother = 2"), (2, 1));
        assert_eq!(position("1)\nother = (2"), (2, 1));
        assert_eq!(position("{\n  a = 1\n  b = ]\n}").0, 3);
        assert!(check_constant("").is_err() && check_constant("\"open").is_err());
    }

    #[test]
    fn deep_nesting_is_refused_and_long_text_is_not() {
        for opener in ["[", "(", "{a=", "!", "-", "\"${", "true?1:", "1+"] {
            assert!(
                check_constant(&(opener.repeat(100_000) + "1")).unwrap_err().message.contains("at most"),
                "{opener}"
            );
        }
        assert_eq!(check_constant(&format!("{}1{}", "[".repeat(60), "]".repeat(60))), Ok(vec!["1".into()]));
        assert!(check_constant(&format!("\"{}\"", "a/+(".repeat(10_000))).is_ok());
    }

    #[test]
    fn the_strings_of_a_value_are_found() {
        assert_eq!(check_constant(r#"{ user = "ann", keys = ["a\"b"] }"#).unwrap(), ["ann", "a\"b"]);
    }

    #[test]
    fn many_loops_each_bind_their_own_name() {
        let loops = String::from_iter((0..2000).map(|number| format!("[for v{number} in [] : v{number}],\n")));
        assert_eq!(position(&format!("[{loops}v2000]")), (2001, 1));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_text_gives_a_value_or_a_position_inside_it(value in "[\\[\\]{}\"=,a1é$ \n]{0,16}") {
            if let Err(error) = check_constant(&value) {
                prop_assert!(error.line <= value.matches('\n').count() + 1);
            }
        }
    }
}
