//! Finds in a module's code which outputs it takes from each `terraform_remote_state`, `tfe_outputs` and `dependency`.
//!
//! Invariant: code that hands a block's outputs on as a whole, or picks one by a computed name, may use any of them.

use std::collections::BTreeMap;

use hcl_edit::expr::{Expression, Traversal, TraversalOperator};
use hcl_edit::structure::{Attribute, Block, Body};
use hcl_edit::template::ForTemplateExpr;
use hcl_edit::visit::{self, Visit};

use super::{Names, UsedOutputs, add_used};
use crate::code::hcl;

pub const REMOTE_STATE: &str = "terraform_remote_state";
pub const TFE_OUTPUTS: &str = "tfe_outputs";
pub const DEPENDENCY: &str = "dependency";
const OTHER_ATTRIBUTES: [&str; 6] = ["backend", "config", "defaults", "id", "organization", "workspace"];

/// The used outputs by the block's type and name.
pub type BlockUses = BTreeMap<(String, String), UsedOutputs>;

/// One step of a reference such as `data.tfe_outputs.net[0].values["id"]`.
#[derive(Clone)]
enum Step {
    Attribute(String),
    /// An index or a splat, with its text if it is a plain string.
    Key(Option<String>),
}

impl Step {
    fn name(&self) -> Option<&str> {
        match self {
            Self::Attribute(name) | Self::Key(Some(name)) => Some(name),
            Self::Key(None) => None,
        }
    }
}

fn steps(traversal: &Traversal) -> Vec<Step> {
    let root = traversal.expr.as_variable().map_or(Step::Key(None), |name| Step::Attribute(name.to_string()));
    let rest = traversal.operators.iter().map(|operator| match operator.value() {
        TraversalOperator::GetAttr(name) => Step::Attribute(name.to_string()),
        TraversalOperator::Index(key) => Step::Key(key.as_str().map(str::to_owned)),
        _ => Step::Key(None),
    });
    [root].into_iter().chain(rest).collect()
}

/// Returns the block that a reference leads to, and the output that it takes.
fn resolve(steps: &[Step]) -> Option<((String, String), UsedOutputs)> {
    let is = |at: usize, name| steps.get(at).and_then(Step::name) == Some(name);
    let kind = match [REMOTE_STATE, TFE_OUTPUTS].into_iter().any(|kind| is(0, "data") && is(1, kind)) {
        true => 1,
        // A unit can reach a dependency through an included file too, as in `include.common.dependency.net`.
        false => (0..steps.len()).find(|&at| is(at, DEPENDENCY))?,
    };
    let block = (steps[kind].name()?.to_owned(), steps.get(kind + 1).and_then(Step::name).unwrap_or_default().into());
    let with_outputs: &[&str] = if is(kind, TFE_OUTPUTS) { &["values", "nonsensitive_values"] } else { &["outputs"] };
    let has_outputs = |step: &Step| step.name().is_some_and(|name| with_outputs.contains(&name));
    let only = |step: &Step| step.name().map(|name| Names::from([name.to_owned()]));
    let used = match steps.get(kind + 2..).unwrap_or_default() {
        [attribute @ Step::Attribute(_), name, ..] if has_outputs(attribute) => only(name),
        // The first step chooses an instance, with an index or with a dot.
        [_, attribute, name, ..] if has_outputs(attribute) => only(name),
        [Step::Attribute(name)] if OTHER_ATTRIBUTES.contains(&name.as_str()) => Some(Names::new()),
        _ => None,
    };
    Some((block, used))
}

#[derive(Default)]
struct References {
    all: Vec<Vec<Step>>,
    /// The locals that are only another name for a block or for its outputs.
    aliases: BTreeMap<String, Vec<Step>>,
}

impl References {
    fn visit_indexes(&mut self, traversal: &Traversal) {
        traversal.operators.iter().for_each(|operator| self.visit_traversal_operator(operator));
    }
}

impl Visit for References {
    fn visit_block(&mut self, block: &Block) {
        if !block.has_ident("locals") {
            return visit::visit_block(self, block);
        }
        for local in block.body.attributes() {
            match local.value.as_traversal().filter(|it| it.expr.is_variable()) {
                Some(traversal) if matches!(resolve(&steps(traversal)), Some((_, None))) => {
                    self.aliases.insert(local.key.to_string(), steps(traversal));
                    self.visit_indexes(traversal);
                }
                _ => self.visit_expr(&local.value),
            }
        }
    }

    /// The library's own walk leaves out what the directive loops over.
    fn visit_for_template_expr(&mut self, directive: &ForTemplateExpr) {
        self.visit_expr(&directive.collection_expr);
        visit::visit_for_template_expr(self, directive);
    }

    fn visit_attr(&mut self, attribute: &Attribute) {
        if !attribute.has_key("depends_on") {
            visit::visit_attr(self, attribute);
        }
    }

    fn visit_expr(&mut self, expression: &Expression) {
        match expression {
            Expression::Variable(name) => self.all.push(vec![Step::Attribute(name.to_string())]),
            Expression::Traversal(traversal) if traversal.expr.is_variable() => {
                self.all.push(steps(traversal));
                self.visit_indexes(traversal);
            }
            Expression::Traversal(traversal) => {
                self.all.push(steps(traversal));
                visit::visit_expr(self, expression);
            }
            Expression::FuncCall(call)
                if call.name.name.as_str() == "lookup"
                    && let Some(Expression::Traversal(map)) = call.args.get(0)
                    && let Some(key) = call.args.get(1).and_then(Expression::as_str)
                    && map.expr.is_variable() =>
            {
                self.all.push([steps(map), vec![Step::Attribute(key.to_owned())]].concat());
                self.visit_indexes(map);
                call.args.iter().skip(2).for_each(|default| self.visit_expr(default));
            }
            _ => visit::visit_expr(self, expression),
        }
    }
}

/// Whether the text names a data source that can read another workspace. Only such a module needs to be parsed.
pub fn names_a_data_source(text: &str) -> bool {
    text.contains(REMOTE_STATE) || text.contains(TFE_OUTPUTS)
}

/// Adds the uses in the files of one module or Terragrunt unit to `uses`. Returns `None` if a file is not in HCL's native
/// syntax. A block that the code does not name plainly has an empty name.
pub fn read_module<'a>(files: impl IntoIterator<Item = &'a str>, uses: &mut BlockUses) -> Option<()> {
    let mut references = References::default();
    for text in files {
        hcl::with_body(text, |body: &Body| references.visit_body(body)).ok()?;
    }
    for steps in &references.all {
        let alias = match &steps[..] {
            [root, name, rest @ ..] if root.name() == Some("local") => {
                name.name().and_then(|name| references.aliases.get(name)).map(|alias| [alias, rest].concat())
            }
            _ => None,
        };
        if let Some((block, used)) = resolve(alias.as_ref().unwrap_or(steps)) {
            add_used(uses.entry(block).or_insert(Some(Names::new())), &used);
        }
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn used(files: &[&str]) -> String {
        let files = Vec::from_iter(files.iter().map(|it| it.replace("NET", "data.terraform_remote_state.net")));
        let mut uses = BlockUses::new();
        read_module(files.iter().map(String::as_str), &mut uses).unwrap();
        let list = |used: UsedOutputs| used.map_or("any".into(), |names| Vec::from_iter(names).join(" "));
        Vec::from_iter(uses.into_iter().map(|((_, name), used)| format!("{name}: {}", list(used)))).join("; ")
    }

    #[test]
    fn an_output_is_known_only_where_the_code_names_it() {
        for (code, expected) in [
            ("a = NET.outputs.id\r\nb = \"x${NET.outputs[\"größe\"].y}\"", "net: größe id"),
            ("a = NET[0].outputs.id\nb = NET[\"outputs\"].outputs.cidr\nc = NET[*].outputs.zone", "net: cidr id zone"),
            ("a = <<E\n%{ for z in NET.outputs.zones }${z}%{ endfor }\nE\n", "net: zones"),
            (
                "a = <<-E\n  %{ if NET.outputs.on }${NET.outputs.yes}%{ else }${NET.outputs.no}%{ endif }\n  E\n",
                "net: no on yes",
            ),
            ("a = lookup(NET.outputs, \"id\", NET.outputs.other)", "net: id other"),
            ("a = var.map[NET.outputs.key]\n# NET.outputs.comment", "net: key"),
            ("depends_on = [NET]\na = NET.workspace", "net: "),
            ("a = data.tfe_outputs.db.nonsensitive_values.url\nb = data.tfe_outputs.db.values.key", "db: key url"),
            (
                "inputs = { a = dependency.db.outputs.url, b = include.env.dependency.net.outputs.id }",
                "db: url; net: id",
            ),
            ("a = NET.outputs.id\nb = NET.outputs", "net: any"),
            ("a = NET.prod.outputs.id\nb = NET.workspace.outputs.cidr", "net: cidr id"),
            ("a = lookup(NET, \"prod\").outputs.id", "net: any"),
            ("a = NET[\"outputs\"][\"id\"]", "net: any"),
            ("a = NET.outputs[var.name]", "net: any"),
            ("a = lookup(NET.outputs, var.name)", "net: any"),
            ("a = [for it in NET : it.outputs.id]", "net: any"),
            ("a = (NET.outputs).id", "net: any"),
            ("inputs = { for name, it in dependency : name => it.outputs.id }", ": any"),
        ] {
            assert_eq!(used(&[code]), expected, "{code}");
        }
    }

    #[test]
    fn a_local_that_stands_for_the_outputs_is_followed_across_files() {
        let locals = "locals {\n net = NET.outputs\n state = NET\n zone = NET.outputs.zone\n}";
        assert_eq!(used(&["a = local.net.id\nb = local.state.outputs.cidr", locals]), "net: cidr id zone");
        assert_eq!(used(&["a = merge(local.net, {})", locals]), "net: any");
        assert_eq!(read_module(["{\"data\": {}}"], &mut BlockUses::new()), None);
    }
}
