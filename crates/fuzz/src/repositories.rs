//! Fuzzes the readers of a repository's other files and of the addresses in its code. The input's first line names the
//! format.

use std::collections::BTreeMap;

use furrow_model::code::versions::{Constraint, VersionFile};
use furrow_model::code::{environments, observed, providers, references, terragrunt};
use furrow_model::modules::source::{self, RemoteSource};
use furrow_model::workspace::triggers;
use furrow_model::{Engine, WorkingDirectory};

use crate::support::is_inside;

pub fn check(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    match text.split_once('\n').unwrap_or_default() {
        ("paths", text) => check_paths(text),
        ("lock", text) => check_lock_file(text),
        ("terragrunt", text) => check_terragrunt(text),
        ("version", text) => text.parse::<VersionFile>().is_ok(),
        ("constraint", text) => check_constraint(text),
        ("source", text) => {
            RemoteSource::parse(text.trim(), Engine::Tofu).inspect(|it| assert!(is_inside(&it.folder))).is_some()
        }
        ("folder", text) => WorkingDirectory::parse(text).inspect(|it| assert!(is_inside(it.as_str()))).is_ok(),
        ("globs", text) => {
            let patterns = Vec::from_iter(text.lines().take(200).map(str::to_owned));
            triggers::globs(&patterns, true).map(|globs| globs.is_match("a/b/c.tf")).is_ok()
        }
        ("files", text) => !environments::find(text.lines()).is_empty(),
        ("backend", text) => !environments::backend_settings([text]).is_empty(),
        _ => false,
    }
}

fn check_paths(text: &str) -> bool {
    let found = references::read(text, "modules/m", "envs/dev");
    let mentioned = observed::paths_named_in(text, "modules/m", "envs/dev").into_iter().map(|(path, _)| path);
    assert!(found.named.iter().map(|(path, _)| path.clone()).chain(mentioned).all(|path| is_inside(&path)));
    !found.named.is_empty()
}

/// Checks that a hash can be added to each provider and removed again.
fn check_lock_file(text: &str) -> bool {
    const HASH: &str = "h1:added-by-the-fuzzer=";
    let locked = providers::read_lock(text, Engine::Tofu);
    let more = locked.keys().map(|address| (address.clone(), HASH.to_owned())).collect();
    let Some(longer) = providers::add_hashes(text, Engine::Tofu, &more) else { return false };
    assert!(providers::read_lock(&longer, Engine::Tofu).keys().eq(locked.keys()), "{longer}");
    let shorter = providers::remove_hashes(&longer, &[HASH.to_owned()]).unwrap_or(longer);
    assert!(text.contains(HASH) || !shorter.contains(HASH), "{shorter}");
    true
}

fn check_constraint(text: &str) -> bool {
    let Ok(constraint) = text.parse::<Constraint>() else { return false };
    let listed = ["0.1.0", "1.2.3", "v1.9.0", "2.0.0-rc1"].map(str::to_owned);
    assert!(source::choose_version(Some(text), &listed).is_none_or(|version| constraint.allows(&version)));
    true
}

/// A repository in which each file begins with a line `--- PATH`.
struct Repository<'a>(BTreeMap<&'a str, &'a str>);

impl terragrunt::Files for Repository<'_> {
    fn read(&self, path: &str) -> Option<String> {
        self.0.get(path).map(|text| (*text).to_owned())
    }

    fn is_folder(&self, path: &str) -> bool {
        let start = format!("{path}/");
        self.0.range(start.as_str()..).next().is_some_and(|(name, _)| name.starts_with(&start))
    }
}

fn check_terragrunt(text: &str) -> bool {
    let repository = Repository(text.split("--- ").filter_map(|file| file.split_once('\n')).collect());
    let graph = terragrunt::Graph::new(&repository);
    let units = Vec::from_iter(graph.stack("live").units.into_iter().chain([graph.unit("live/app")]));
    assert!(units.iter().flat_map(|unit| unit.dependencies.iter().chain([&unit.folder])).all(|path| is_inside(path)));
    units.iter().any(|unit| !unit.dependencies.is_empty())
}
