//! Reads Terragrunt's graph: the units that stacks generate, and the units that each unit depends on.
//!
//! Terragrunt itself would run the repository's commands to find that out, which a server must not do. So this evaluates
//! only strings, locals, a stack's values and the functions that give paths, and reports what it cannot work out.

mod syntax;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

use self::syntax::{Expr, File, MAX_DEPTH};
use super::discovery::TERRAGRUNT;
use super::observed::{ancestors, join};
use crate::WorkingDirectory;

pub const STACK_FILE: &str = "terragrunt.stack.hcl";
/// The folder, beside a stack file, into which Terragrunt generates the stack's units.
pub const GENERATED_FOLDER: &str = ".terragrunt-stack";
const MAX_MEMBERS: usize = 10_000;
/// Limits the work for one path, because locals that refer to each other can double its length at every step.
const MAX_STEPS: usize = 1000;

/// A repository at one commit. Paths are from its root.
pub trait Files {
    fn read(&self, path: &str) -> Option<String>;
    fn is_folder(&self, path: &str) -> bool;
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Unit {
    pub folder: String,
    /// The folders of the units that it depends on.
    pub dependencies: BTreeSet<String>,
    /// Whether it has a dependency whose path could not be worked out.
    pub is_incomplete: bool,
}

/// A unit's own file and those that it includes.
pub struct UnitCode {
    pub files: Vec<String>,
    /// The folder of each `dependency` block whose path could be worked out, by its label.
    pub folders: BTreeMap<String, String>,
}

#[derive(Debug, Default)]
pub struct Stack {
    pub units: Vec<Unit>,
    /// The folders of the repository from which its units and nested stacks are copied.
    pub templates: BTreeSet<String>,
    /// Whether it has a unit or a nested stack that could not be read.
    pub is_incomplete: bool,
}

type Values = BTreeMap<String, String>;

/// Where an expression is evaluated.
struct Scope<'a> {
    /// The folder of the unit or the stack.
    folder: &'a str,
    /// The folder of the file that has the expression, which differs for an included file.
    file_folder: &'a str,
    file: &'a File,
    values: &'a Values,
}

pub struct Graph<'a> {
    files: &'a dyn Files,
    parsed: RefCell<HashMap<String, Option<Rc<File>>>>,
    steps_left: Cell<usize>,
}

/// Resolves a path as Terragrunt would in `folder`. Evaluation gives the repository's root the absolute path `/`.
fn resolve(folder: &str, path: &str) -> Option<String> {
    if path.starts_with('/') { WorkingDirectory::parse(path).ok().map(|it| it.to_string()) } else { join(folder, path) }
}

impl<'a> Graph<'a> {
    pub fn new(files: &'a dyn Files) -> Self {
        Self { files, parsed: RefCell::default(), steps_left: Cell::new(0) }
    }

    fn file(&self, path: &str) -> Option<Rc<File>> {
        let parse = || syntax::parse(&self.files.read(path)?).map(Rc::new);
        self.parsed.borrow_mut().entry(path.to_owned()).or_insert_with(parse).clone()
    }

    fn text(&self, scope: &Scope<'_>, expression: &Expr) -> Option<String> {
        self.steps_left.set(MAX_STEPS);
        self.evaluate(scope, expression, 0)
    }

    fn evaluate(&self, scope: &Scope<'_>, expression: &Expr, depth: usize) -> Option<String> {
        self.steps_left.set(self.steps_left.get().checked_sub(1).filter(|_| depth < MAX_DEPTH)?);
        let inner = |expression| self.evaluate(scope, expression, depth + 1);
        let argument = |arguments: &[Expr]| self.evaluate(scope, arguments.first()?, depth + 1);
        match expression {
            Expr::Text(text) => Some(text.clone()).filter(|text| text.len() <= 4096),
            Expr::Template(parts) => parts.iter().map(inner).collect(),
            Expr::Reference(object, name) if object == "local" => inner(scope.file.locals.get(name)?),
            Expr::Reference(object, name) if object == "values" => scope.values.get(name).cloned(),
            Expr::Call(function, arguments) => match function.as_str() {
                "get_terragrunt_dir" | "get_original_terragrunt_dir" => Some(format!("/{}", scope.folder)),
                "get_parent_terragrunt_dir" => Some(format!("/{}", scope.file_folder)),
                "get_repo_root" | "get_path_to_repo_root" => Some("/".into()),
                "try" => arguments.iter().find_map(inner),
                "dirname" => Some(argument(arguments)?.rsplit_once('/').map_or(".".into(), |it| format!("{}/.", it.0))),
                "find_in_parent_folders" => {
                    let name = if arguments.is_empty() { TERRAGRUNT.to_owned() } else { argument(arguments)? };
                    let exists = |path: &String| self.files.is_folder(path) || self.files.read(path).is_some();
                    let found = ancestors(scope.folder).filter_map(|folder| join(folder, &name)).find(exists);
                    found.map(|path| format!("/{path}"))
                }
                _ => None,
            },
            _ => None,
        }
    }

    /// Reads the unit in `folder`.
    pub fn unit(&self, folder: &str) -> Unit {
        self.unit_from(folder, folder, &Values::new())
    }

    /// Returns `None` if one of the unit's files cannot be found or parsed.
    pub fn unit_code(&self, folder: &str) -> Option<UnitCode> {
        let (own_path, values) = (join(folder, TERRAGRUNT)?, &Values::new());
        let own = self.file(&own_path)?;
        let scope = Scope { folder, file_folder: folder, file: &own, values };
        let included = own.includes.iter().map(|include| resolve(folder, &self.text(&scope, include)?));
        let mut code = UnitCode { files: Vec::new(), folders: BTreeMap::new() };
        // The unit's own file comes last, because its blocks replace included ones of the same label.
        for path in included.chain([Some(own_path)]) {
            let path = path?;
            let file = self.file(&path)?;
            let scope = Scope { folder, file_folder: ancestors(&path).next()?, file: &file, values };
            for (label, target) in &file.labelled {
                let target = self.text(&scope, target).and_then(|it| resolve(folder, it.trim_end_matches(TERRAGRUNT)));
                code.folders.remove(label);
                code.folders.extend(target.map(|target| (label.clone(), target)));
            }
            code.files.push(self.files.read(&path)?);
        }
        Some(code)
    }

    /// Reads the unit that Terragrunt copies from `template` to `folder`.
    fn unit_from(&self, template: &str, folder: &str, values: &Values) -> Unit {
        let mut unit = Unit { folder: folder.to_owned(), ..Unit::default() };
        let Some(own) = join(template, TERRAGRUNT).and_then(|path| self.file(&path)) else {
            return Unit { is_incomplete: true, ..unit };
        };
        let scope = Scope { folder, file_folder: folder, file: &own, values };
        let mut files = vec![(folder.to_owned(), own.clone())];
        for include in &own.includes {
            let path = self.text(&scope, include).and_then(|path| resolve(folder, &path));
            let found = path.and_then(|path| Some((ancestors(&path).next()?.to_owned(), self.file(&path)?)));
            unit.is_incomplete |= found.is_none();
            files.extend(found);
        }
        for (file_folder, file) in &files {
            let scope = Scope { folder, file_folder, file, values };
            let paths = file.dependencies.iter().flat_map(|it| match it {
                Expr::List(paths) => &paths[..],
                path => std::slice::from_ref(path),
            });
            for path in paths {
                let path = self.text(&scope, path).and_then(|path| resolve(folder, path.trim_end_matches(TERRAGRUNT)));
                unit.is_incomplete |= path.is_none();
                unit.dependencies.extend(path);
            }
        }
        unit
    }

    /// Reads the stack in `folder`, with its nested stacks.
    pub fn stack(&self, folder: &str) -> Stack {
        let (mut stack, mut members_left) = (Stack::default(), MAX_MEMBERS);
        // Each entry has a stack's template, the folder to which that is copied, and its values.
        let mut unread = vec![(folder.to_owned(), folder.to_owned(), Values::new())];
        while let Some((template, folder, values)) = unread.pop() {
            let Some(file) = join(&template, STACK_FILE).and_then(|path| self.file(&path)) else {
                stack.is_incomplete = true;
                continue;
            };
            let scope = Scope { folder: &folder, file_folder: &folder, file: &file, values: &values };
            for member in &file.members {
                let parent =
                    if member.is_in_hidden_folder { format!("{folder}/{GENERATED_FOLDER}") } else { folder.clone() };
                let target = self.text(&scope, &member.path).and_then(|path| join(&parent, &path));
                let Some(target) = target.filter(|_| members_left > 0) else {
                    stack.is_incomplete = true;
                    continue;
                };
                members_left -= 1;
                let given =
                    if let Expr::Object(fields) = &member.values { fields.iter().collect() } else { Vec::new() };
                let given = given.into_iter().filter_map(|(name, it)| Some((name.clone(), self.text(&scope, it)?)));
                let given = Values::from_iter(given);
                let source = self.text(&scope, &member.source).and_then(|source| resolve(&template, &source));
                let source = source.filter(|source| self.files.is_folder(source));
                stack.templates.extend(source.clone());
                match source {
                    Some(source) if member.is_stack => unread.push((source, target, given)),
                    Some(source) => stack.units.push(self.unit_from(&source, &target, &given)),
                    None if member.is_stack => stack.is_incomplete = true,
                    // The unit's file is in another repository. Such a unit is told where its dependencies are by values.
                    None => {
                        let paths = given.values().filter(|value| value.starts_with("../"));
                        let dependencies = paths.filter_map(|path| join(&target, path)).collect();
                        stack.units.push(Unit { folder: target, dependencies, is_incomplete: false });
                    }
                }
            }
        }
        stack
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl<const N: usize> Files for [(&str, &str); N] {
        fn read(&self, path: &str) -> Option<String> {
            self.iter().find(|it| it.0 == path).map(|it| it.1.to_owned())
        }

        fn is_folder(&self, path: &str) -> bool {
            self.iter().any(|it| it.0.starts_with(&format!("{path}/")))
        }
    }

    #[test]
    fn dependencies_are_found_through_functions_locals_and_includes() {
        let unit = r#"
            include "common" { path = "${dirname(find_in_parent_folders("root.hcl"))}/_common/app.hcl" }
            locals { shared = "${get_repo_root()}/live/shared" }
            dependency "dns" { config_path = "${local.shared}/dns" }
            dependency "off" {
              config_path = "../off"
              enabled     = false
            }
            dependencies { paths = ["../db/terragrunt.hcl", find_in_parent_folders("iam")] }
        "#;
        let with_crlf = unit.replace('\n', "\r\n");
        let files = [
            ("live/root.hcl", ""),
            ("live/iam/terragrunt.hcl", ""),
            ("live/_common/app.hcl", "dependency \"vpc\" { config_path = \"${get_terragrunt_dir()}/../vpc\" }"),
            ("live/prod/app/terragrunt.hcl", &with_crlf),
            (
                "odd/terragrunt.hcl",
                "locals { a = \"${local.a}${local.a}\" }\ndependency \"x\" { config_path = local.a }",
            ),
        ];
        let graph = Graph::new(&files);
        let app = graph.unit("live/prod/app");
        assert_eq!(Vec::from_iter(&app.dependencies), ["live/iam", "live/prod/db", "live/prod/vpc", "live/shared/dns"]);
        assert!(!app.is_incomplete && graph.unit("odd").is_incomplete);
    }

    #[test]
    fn a_stack_generates_units_from_local_and_remote_templates() {
        let member = |kind: &str, source: &str, path: &str, values: &str| {
            format!("{kind} \"it\" {{\n source = \"{source}\"\n path = \"{path}\"\n values = {{ {values} }}\n}}\n")
        };
        let prod = member("unit", "../units/app", "app", "db = \"../data/.terragrunt-stack/db\"")
            + &member("stack", "${get_repo_root()}/stacks/data", "data", "")
            + &member("unit", "git::https://example.invalid/units.git//web", "web", "app = \"../app\", size = \"s\"");
        let (data, endless) = (member("unit", "../../units/db", "db", ""), member("stack", "../endless", "again", ""));
        let files = [
            ("prod/terragrunt.stack.hcl", prod.as_str()),
            ("stacks/data/terragrunt.stack.hcl", &data),
            ("endless/terragrunt.stack.hcl", &endless),
            ("units/app/terragrunt.hcl", "dependency \"db\" { config_path = values.db }"),
            ("units/db/terragrunt.hcl", ""),
        ];
        let stack = Graph::new(&files).stack("prod");
        let describe = |unit: &Unit| format!("{} {:?}", unit.folder, unit.dependencies).replace(GENERATED_FOLDER, "_");
        let wanted = [r#"prod/_/app {"prod/_/data/_/db"}"#, r#"prod/_/web {"prod/_/app"}"#, "prod/_/data/_/db {}"];
        assert_eq!(Vec::from_iter(stack.units.iter().map(describe)), wanted);
        assert_eq!(Vec::from_iter(&stack.templates), ["stacks/data", "units/app", "units/db"]);
        assert!(!stack.is_incomplete && Graph::new(&files).stack("endless").is_incomplete);
    }
}
