use std::collections::{BTreeMap, BTreeSet};

use proc_macro2::TokenTree;

use crate::source::{self, File};

/// For each top-level module, the others that it names, each with a file that does so.
type Imports = BTreeMap<String, BTreeMap<String, String>>;

fn is(token: Option<&TokenTree>, text: &str) -> bool {
    token.is_some_and(|token| !matches!(token, TokenTree::Group(_)) && token.to_string() == text)
}

/// The first name of each path that `token` begins: one for `a`, and two for `{a::b, c}`.
fn first_names(token: &TokenTree) -> Vec<String> {
    let TokenTree::Group(group) = token else { return vec![token.to_string()] };
    let tokens = Vec::from_iter(group.stream());
    tokens.split(|token| is(Some(token), ",")).filter_map(|path| Some(path.first()?.to_string())).collect()
}

/// The names at the crate's root that the file reaches through `crate::`, or through enough `super::`.
fn names_at_root(file: &File) -> BTreeSet<String> {
    let depth = file.path.iter().count() - usize::from(file.path.ends_with("mod.rs"));
    let mut names = BTreeSet::new();
    source::walk(&file.tokens, &mut |tokens| {
        let is_step = |at: usize, word| is(tokens.get(at), word) && is(tokens.get(at + 1), ":");
        for at in 0..tokens.len() {
            if is_step(at, "crate") {
                names.extend(first_names(&tokens[at + 3]));
            } else if (0..depth).all(|step| is_step(at + 3 * step, "super")) {
                names.extend(first_names(&tokens[at + 3 * depth]));
            }
        }
    });
    names
}

/// For each name that the crate's root imports or re-exports, the module that it comes from.
fn reexports(root: &File) -> BTreeMap<String, String> {
    let mut found = BTreeMap::new();
    for statement in root.tokens.split(|token| is(Some(token), ";")) {
        let path = statement.iter().skip_while(|token| !is(Some(token), "use")).skip(1);
        let path = Vec::from_iter(path.filter(|token| !["crate", "self", ":"].iter().any(|it| is(Some(token), it))));
        if let [module, .., last] = path[..] {
            found.extend(first_names(last).into_iter().map(|name| (name, module.to_string())));
        }
    }
    found
}

fn imports(files: &[File]) -> Imports {
    let is_root = |file: &&File| ["lib.rs", "main.rs"].iter().any(|name| file.path.as_os_str() == *name);
    let reexports = BTreeMap::from_iter(files.iter().filter(is_root).flat_map(reexports));
    let mut imports = Imports::new();
    for file in files.iter().filter(|file| !is_root(file)) {
        let module = file.path.with_extension("").iter().next().unwrap().to_str().unwrap().to_owned();
        for name in names_at_root(file) {
            let used = reexports.get(&name).unwrap_or(&name);
            if *used != module {
                imports.entry(module.clone()).or_default().insert(used.clone(), file.path.display().to_string());
            }
        }
    }
    imports
}

/// Drops modules that use no other, or that no other uses, until only those in circles remain.
fn circles(mut imports: Imports) -> Imports {
    loop {
        let before = imports.clone();
        imports.values_mut().for_each(|used| used.retain(|module, _| before.contains_key(module)));
        imports.retain(|module, used| !used.is_empty() && before.values().any(|it| it.contains_key(module)));
        if imports == before {
            return imports;
        }
    }
}

#[test]
fn no_top_level_modules_of_a_crate_import_each_other_in_a_circle() {
    let found = source::crates().into_iter().map(|it| (circles(imports(&it.files())), it.name));
    let found = Vec::from_iter(found.filter(|(circles, _)| !circles.is_empty()));
    assert!(found.is_empty(), "{found:#?}");
}

#[test]
fn a_circle_is_found_through_groups_super_and_reexports() {
    let file = |(path, code): (&str, &str)| File {
        path: path.into(),
        tokens: code.parse::<proc_macro2::TokenStream>().unwrap().into_iter().collect(),
    };
    let files = [
        ("lib.rs", "pub use a::{Context, Other};"),
        ("a.rs", "use crate::{b::Thing, d};"),
        ("b/inner.rs", "fn f() { super::super::c::g(); super::d(); }"),
        ("c/mod.rs", "use super::Context;"),
        ("d.rs", "// crate::a"),
    ]
    .map(file);
    assert_eq!(Vec::from_iter(circles(imports(&files)).into_keys()), ["a", "b", "c"]);
    assert!(circles(imports(&files[..3])).is_empty());
}
