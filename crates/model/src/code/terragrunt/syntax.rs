//! The parts of Terragrunt's files that name other files and folders.

use std::collections::BTreeMap;

use hcl_edit::expr::{Expression, ObjectKey, TraversalOperator};
use hcl_edit::structure::Body;
use hcl_edit::template::Element;

use crate::code::hcl;

pub const MAX_DEPTH: usize = 32;

#[derive(Clone, Debug, Default)]
pub enum Expr {
    Text(String),
    /// A string with interpolations.
    Template(Vec<Expr>),
    Call(String, Vec<Expr>),
    /// A reference such as `local.root`, split at its dot.
    Reference(String, String),
    List(Vec<Expr>),
    Object(BTreeMap<String, Expr>),
    #[default]
    Other,
}

/// A `unit` or `stack` block of a stack file.
pub struct Member {
    pub is_stack: bool,
    pub source: Expr,
    pub path: Expr,
    pub values: Expr,
    pub is_in_hidden_folder: bool,
}

#[derive(Default)]
pub struct File {
    pub locals: BTreeMap<String, Expr>,
    pub includes: Vec<Expr>,
    /// Each is a path, or a list of paths.
    pub dependencies: Vec<Expr>,
    /// The path of each `dependency` block, by its label.
    pub labelled: BTreeMap<String, Expr>,
    pub members: Vec<Member>,
}

fn convert(expression: &Expression, depth: usize) -> Expr {
    let inner = |expression: &Expression| convert(expression, depth + 1);
    match expression {
        _ if depth > MAX_DEPTH => Expr::Other,
        Expression::String(text) => Expr::Text(text.to_string()),
        Expression::Parenthesis(it) => inner(it.inner()),
        Expression::Array(items) => Expr::List(items.iter().map(inner).collect()),
        Expression::FuncCall(call) => Expr::Call(call.name.name.to_string(), call.args.iter().map(inner).collect()),
        Expression::StringTemplate(template) => {
            let part = |element: &Element| match element {
                Element::Literal(text) => Expr::Text(text.to_string()),
                Element::Interpolation(it) => inner(&it.expr),
                Element::Directive(_) => Expr::Other,
            };
            Expr::Template(template.iter().map(part).collect())
        }
        Expression::Traversal(it) => match (&it.expr, &it.operators[..]) {
            (Expression::Variable(object), [step]) if let TraversalOperator::GetAttr(name) = step.value() => {
                Expr::Reference(object.to_string(), name.to_string())
            }
            _ => Expr::Other,
        },
        Expression::Object(fields) => {
            let fields = fields.iter().filter_map(|(key, value)| {
                let name = match key {
                    ObjectKey::Ident(name) => name.as_str(),
                    ObjectKey::Expression(key) => key.as_str()?,
                };
                Some((name.to_owned(), inner(value.expr())))
            });
            Expr::Object(fields.collect())
        }
        _ => Expr::Other,
    }
}

fn read_body(body: &Body) -> File {
    let mut file = File::default();
    for block in body.blocks() {
        let value = |name| block.body.get_attribute(name).map(|it| convert(&it.value, 0)).unwrap_or_default();
        let switch = |name| block.body.get_attribute(name).and_then(|it| it.value.as_bool());
        match block.ident.as_str() {
            "locals" => {
                file.locals.extend(block.body.attributes().map(|it| (it.key.to_string(), convert(&it.value, 0))))
            }
            "include" => file.includes.push(value("path")),
            "dependency" if switch("enabled") != Some(false) => {
                file.dependencies.push(value("config_path"));
                file.labelled
                    .extend(block.labels.first().map(|label| (label.as_str().to_owned(), value("config_path"))));
            }
            "dependencies" => file.dependencies.push(value("paths")),
            kind @ ("unit" | "stack") => file.members.push(Member {
                is_stack: kind == "stack",
                source: value("source"),
                path: value("path"),
                values: value("values"),
                is_in_hidden_folder: switch("no_dot_terragrunt_stack") != Some(true),
            }),
            _ => {}
        }
    }
    file
}

/// Returns `None` if the text is not HCL.
pub fn parse(text: &str) -> Option<File> {
    hcl::with_body(text, read_body).ok()
}
