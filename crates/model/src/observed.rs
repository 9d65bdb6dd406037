//! The paths of its repository that a workspace reads.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use regex::Regex;
use serde::{Deserialize, Serialize};

/// A workspace that reads more is taken to read everything.
pub const MAX_PATHS: usize = 10_000;

crate::text_enum! {
    pub enum Kind {
        /// Any change to it counts. It need not exist.
        File = "file",
        /// It was listed, so an entry that comes or goes counts.
        Directory = "directory",
        /// A file that comes or goes at any depth below it counts.
        Tree = "tree",
    }
}

impl Kind {
    /// The one of the two that notices all that the other does. A file covers all that lies below its path too.
    pub fn wider(self, other: Self) -> Self {
        if self == Self::File || other == Self::Directory { self } else { other }
    }
}

crate::text_enum! {
    pub enum Source {
        /// Read during init or plan.
        Plan = "plan",
        Apply = "apply",
        /// Read by a workflow's script after the plan.
        Script = "script",
        /// Named in the code, or the target of a link.
        Code = "code",
    }
}

/// By the path from the repository's root, which itself is empty.
pub type Paths = BTreeMap<String, (Kind, Source)>;

/// Adds a path, or widens what counts of one that is there already.
pub fn note(paths: &mut Paths, path: String, kind: Kind, source: Source) {
    let known = paths.entry(path).or_insert((kind, source));
    known.0 = known.0.wider(kind);
}

/// What one job saw.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Observation {
    pub paths: Paths,
    /// Whether a plan came to its end, and `paths` covers all that it may have looked at.
    #[serde(default)]
    pub is_complete: bool,
}

/// How two commits differ.
#[derive(Debug, Default)]
pub struct Changed {
    /// In order, with both sides of a rename.
    pub paths: Vec<String>,
    /// The directories that have gained or lost an entry, each with a path that is the cause.
    pub listings: BTreeMap<String, String>,
}

/// From its parent up to the root.
pub fn ancestors(path: &str) -> impl Iterator<Item = &str> {
    path.rmatch_indices('/').map(|(at, _)| &path[..at]).chain((!path.is_empty()).then_some(""))
}

impl Changed {
    /// The first path that is `folder` or lies in it.
    pub fn within(&self, folder: &str) -> Option<&str> {
        let from =
            |start: &str| self.paths.get(self.paths.partition_point(|path| path.as_str() < start)).map(String::as_str);
        let inside = if folder.is_empty() { String::new() } else { format!("{folder}/") };
        self.exactly(folder).or_else(|| from(&inside).filter(|path| path.starts_with(&inside)))
    }

    fn exactly(&self, path: &str) -> Option<&str> {
        self.paths.binary_search_by(|it| it.as_str().cmp(path)).ok().map(|at| self.paths[at].as_str())
    }

    /// A submodule or a link changes as one path, whatever lies below it.
    pub fn above(&self, path: &str) -> Option<&str> {
        ancestors(path).find_map(|folder| self.exactly(folder))
    }

    /// A path that has come or gone in `folder`, or with `at_any_depth` somewhere below it.
    fn entry_of(&self, folder: &str, at_any_depth: bool) -> Option<&str> {
        let below = || {
            let inside = if folder.is_empty() { String::new() } else { format!("{folder}/") };
            self.listings.range(inside.clone()..).next().filter(|(it, _)| at_any_depth && it.starts_with(&inside))
        };
        let cause = self.listings.get(folder).or_else(|| Some(below()?.1));
        cause.map(String::as_str).or_else(|| self.exactly(folder)).or_else(|| self.above(folder))
    }

    /// Git's attributes decide how the files below them are checked out, such as their line endings.
    fn attributes_for(&self, paths: &Paths) -> Option<String> {
        let governs_a_read = |changed: &&String| {
            let folder = changed.strip_suffix(".gitattributes").filter(|it| it.is_empty() || it.ends_with('/'));
            folder.is_some_and(|folder| paths.keys().any(|path| path.starts_with(folder)))
        };
        Some(format!(
            "{} has changed, and it applies to files that its runs read.",
            self.paths.iter().find(governs_a_read)?
        ))
    }

    /// Why the change concerns a workspace that reads `paths`.
    pub fn touches(&self, paths: &Paths) -> Option<String> {
        let reason = |(path, (kind, _)): (&String, &(Kind, Source))| {
            Some(match kind {
                Kind::File => {
                    format!("{} has changed, and its runs read that.", self.within(path).or_else(|| self.above(path))?)
                }
                Kind::Directory => {
                    format!("{} has come or gone, and its runs list /{path}.", self.entry_of(path, false)?)
                }
                Kind::Tree => format!(
                    "{} has come or gone, and its runs may look for any file under /{path}.",
                    self.entry_of(path, true)?
                ),
            })
        };
        // From the back, so that the root, which says least, comes last.
        paths.iter().rev().find_map(reason).or_else(|| self.attributes_for(paths))
    }
}

/// `relative` as seen from `folder`. `None` if it leaves the repository.
pub fn join(folder: &str, relative: &str) -> Option<String> {
    let joined = crate::WorkingDirectory::parse(&format!("{folder}/{relative}")).ok();
    joined.filter(|_| !relative.starts_with(['/', '~'])).map(|path| path.to_string())
}

/// The paths that file functions name in a file of the module in `module`, for an engine that runs in `root`. Each comes
/// with whether it is a folder of which any file may be read. These are the files that a published module needs.
pub fn named_in(text: &str, module: &str, root: &str) -> BTreeSet<(String, bool)> {
    static CALL: LazyLock<Regex> = LazyLock::new(|| {
        let call = r#"\b(file[a-z0-9]*|templatefile)\(\s*(?:path\.(module|root|cwd)\s*,\s*\\?"|\\?"(?:\$\{path\.(module|root|cwd)\}/?)?)([^"$\\*?\[{\n]*)(.?)"#;
        Regex::new(call).expect("the pattern is well formed")
    });
    let code = Vec::from_iter(
        text.lines().filter(|line| !line.trim_start().starts_with('#') && !line.trim_start().starts_with("//")),
    )
    .join("\n");
    let paths = CALL.captures_iter(&code).filter_map(|call| {
        let base = call.get(2).or(call.get(3)).map(|it| it.as_str());
        let is_cut = !matches!(&call[5], "\"" | "\\");
        // Of a path that goes on with a variable or a wildcard, the folder is known.
        let known = if is_cut { call[4].rsplit_once('/').map(|it| it.0).or(base.map(|_| ""))? } else { &call[4] };
        Some((join(if base == Some("module") { module } else { root }, known)?, is_cut || &call[1] == "fileset"))
    });
    paths.collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn literal_paths_are_found_however_they_are_written() {
        let text = "a = fileexists(\"../flag\")\r\nb = templatefile(\n  \"${path.module}/t.tpl\", {})\r\n  # file(\"../old\")\n\
            c = fileset(path.root, \"../data/**/*.yaml\")\nd = fileexists(\"../envs/${var.env}.yaml\")\ne = fileset(\"../absent\", \"*\")\n\
            {\"f\": \"${filesha256(\\\"${path.cwd}/../in-json\\\")}\"}\ng = [file(\"/etc/hosts\"), file(\"../../out\"), file(\"${var.x}/y\"), profile(\"z\")]";
        let wanted = [
            ("absent", true),
            ("data", true),
            ("envs", true),
            ("flag", false),
            ("in-json", false),
            ("modules/m/t.tpl", false),
        ];
        assert_eq!(named_in(text, "modules/m", "app"), wanted.map(|(path, lists)| (path.to_owned(), lists)).into());
    }

    #[test]
    fn each_kind_of_path_notices_its_own_changes() {
        let edited = |path: &str| Changed { paths: vec![path.into()], ..Changed::default() };
        let added =
            |folder: &str, path: &str| Changed { listings: [(folder.into(), path.into())].into(), ..edited(path) };
        for (path, kind, changed, touches) in [
            ("", Kind::Tree, added("docs/new", "docs/new/flag"), true),
            ("", Kind::Tree, edited("docs/a.md"), false),
            ("", Kind::Directory, added("docs", "docs/flag"), false),
            ("envs", Kind::Tree, added("envs/eu", "envs/eu/prod.yaml"), true),
            ("envs", Kind::Tree, added("envs-old", "envs-old/prod.yaml"), false),
            ("data/a.txt", Kind::File, edited(".gitattributes"), true),
            ("data/a.txt", Kind::File, edited("docs/.gitattributes"), false),
        ] {
            let paths = [(path.to_owned(), (kind, Source::Code))].into();
            assert_eq!(changed.touches(&paths).is_some(), touches, "{path} {kind} {changed:?}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_search_finds_what_a_scan_would(paths in prop::collection::btree_set("[a-]{1,2}(/[a-]{1,2}){0,2}", 0..8), folder in "([a-]{1,2}(/a)?)?") {
            let scanned = paths.iter().any(|path| *path == folder || ancestors(path).any(|it| it == folder));
            prop_assert_eq!(Changed { paths: paths.into_iter().collect(), ..Changed::default() }.within(&folder).is_some(), scanned);
        }
    }
}
