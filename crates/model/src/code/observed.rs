//! The paths in a repository that a workspace's runs read.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use regex::Regex;
use serde::{Deserialize, Serialize};

/// A workspace that reads more paths than this is treated as reading everything.
pub const MAX_PATHS: usize = 10_000;

crate::text_enum! {
    pub enum Kind {
        /// Any change to the path counts. The file does not have to exist.
        File = "file",
        /// The directory was listed, so adding or removing an entry counts.
        Directory = "directory",
        /// Adding or removing a file at any depth below the path counts.
        Tree = "tree",
    }
}

impl Kind {
    /// The kind that notices every change that either of the two does. `File` is the widest, since it also covers
    /// everything below its path.
    pub fn wider(self, other: Self) -> Self {
        if self == Self::File || other == Self::Directory { self } else { other }
    }
}

crate::text_enum! {
    pub enum Source {
        /// The path was read during init or plan.
        Plan = "plan",
        Apply = "apply",
        /// A workflow's script read the path after the plan.
        Script = "script",
        /// The path is named in the code, or is the target of a link.
        Code = "code",
    }
}

/// The observed paths, relative to the repository's root. The root itself is the empty path.
pub type Paths = BTreeMap<String, (Kind, Source)>;

/// Adds a path. If the path is already there, it gets the wider of the two kinds.
pub fn note(paths: &mut Paths, path: String, kind: Kind, source: Source) {
    let known = paths.entry(path).or_insert((kind, source));
    known.0 = known.0.wider(kind);
}

/// The paths that one job read.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Observation {
    pub paths: Paths,
    /// Whether the plan ran to its end, so that `paths` covers everything that it may have read.
    #[serde(default)]
    pub is_complete: bool,
}

/// How two commits differ.
#[derive(Debug, Default)]
pub struct Changed {
    /// The changed paths, sorted. A rename adds both the old and the new path.
    pub paths: Vec<String>,
    /// The directories that have gained or lost an entry, each with one path that was added or removed.
    pub listings: BTreeMap<String, String>,
}

/// The folders that contain `path`, from its parent up to the root.
pub fn ancestors(path: &str) -> impl Iterator<Item = &str> {
    path.rmatch_indices('/').map(|(at, _)| &path[..at]).chain((!path.is_empty()).then_some(""))
}

impl Changed {
    /// The first changed path that is `folder` or lies in it.
    pub fn within(&self, folder: &str) -> Option<&str> {
        self.all_within(folder).next()
    }

    pub fn all_within(&self, folder: &str) -> impl Iterator<Item = &str> + use<'_> {
        let inside = if folder.is_empty() { String::new() } else { format!("{folder}/") };
        let from_there = self.paths[self.paths.partition_point(|path| *path < inside)..].iter().map(String::as_str);
        self.find_exact(folder).into_iter().chain(from_there.take_while(move |path| path.starts_with(&inside)))
    }

    fn find_exact(&self, path: &str) -> Option<&str> {
        self.paths.binary_search_by(|it| it.as_str().cmp(path)).ok().map(|at| self.paths[at].as_str())
    }

    /// A changed path that is an ancestor of `path`. Git reports a submodule or a link as one changed path, whatever
    /// lies below it.
    pub fn above(&self, path: &str) -> Option<&str> {
        ancestors(path).find_map(|folder| self.find_exact(folder))
    }

    /// A path that was added to or removed from `folder`, or with `at_any_depth` from any folder below it.
    fn added_or_removed_in(&self, folder: &str, at_any_depth: bool) -> Option<&str> {
        let below = || {
            let inside = if folder.is_empty() { String::new() } else { format!("{folder}/") };
            self.listings.range(inside.clone()..).next().filter(|(it, _)| at_any_depth && it.starts_with(&inside))
        };
        let cause = self.listings.get(folder).or_else(|| Some(below()?.1));
        cause.map(String::as_str).or_else(|| self.find_exact(folder)).or_else(|| self.above(folder))
    }

    /// Describes a changed `.gitattributes` that applies to one of `paths`. It decides how the files below it are
    /// checked out, such as with which line endings.
    fn changed_gitattributes(&self, paths: &Paths) -> Option<String> {
        let governs_a_read = |changed: &&String| {
            let folder = changed.strip_suffix(".gitattributes").filter(|it| it.is_empty() || it.ends_with('/'));
            folder.is_some_and(|folder| paths.keys().any(|path| path.starts_with(folder)))
        };
        Some(format!(
            "{} has changed, and it applies to files that its runs read.",
            self.paths.iter().find(governs_a_read)?
        ))
    }

    /// Why the change concerns a workspace that reads `paths`, or `None` if it does not.
    pub fn touches(&self, paths: &Paths) -> Option<String> {
        let reason = |(path, (kind, _)): (&String, &(Kind, Source))| {
            Some(match kind {
                Kind::File => {
                    format!("{} has changed, and its runs read that.", self.within(path).or_else(|| self.above(path))?)
                }
                Kind::Directory => {
                    format!("{} has come or gone, and its runs list /{path}.", self.added_or_removed_in(path, false)?)
                }
                Kind::Tree => format!(
                    "{} has come or gone, and its runs may look for any file under /{path}.",
                    self.added_or_removed_in(path, true)?
                ),
            })
        };
        // Search in reverse, so that the root comes last. It gives the least specific reason.
        paths.iter().rev().find_map(reason).or_else(|| self.changed_gitattributes(paths))
    }
}

/// Resolves `relative` against `folder`. Returns `None` if the result is outside the repository.
pub fn join(folder: &str, relative: &str) -> Option<String> {
    let joined = crate::WorkingDirectory::parse(&format!("{folder}/{relative}")).ok();
    joined.filter(|_| !relative.starts_with(['/', '~'])).map(|path| path.to_string())
}

/// The paths that a file passes to file functions. A published module needs these files.
///
/// The file belongs to the module in the folder `module`, and the engine runs in the folder `root`. Each path comes
/// with a flag that is true if it is a folder in which any file may be read.
pub fn paths_named_in(text: &str, module: &str, root: &str) -> BTreeSet<(String, bool)> {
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
        let is_partial = !matches!(&call[5], "\"" | "\\");
        // If the path continues with a variable or a wildcard, only its folder is known.
        let known = if is_partial { call[4].rsplit_once('/').map(|it| it.0).or(base.map(|_| ""))? } else { &call[4] };
        Some((join(if base == Some("module") { module } else { root }, known)?, is_partial || &call[1] == "fileset"))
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
        assert_eq!(
            paths_named_in(text, "modules/m", "app"),
            wanted.map(|(path, lists)| (path.to_owned(), lists)).into()
        );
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
