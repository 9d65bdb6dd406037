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
    }
}

crate::text_enum! {
    pub enum Source {
        /// Read during init or plan.
        Plan = "plan",
        Apply = "apply",
        /// Named in the code, or the target of a link.
        Code = "code",
    }
}

/// By the path from the repository's root, which itself is empty.
pub type Paths = BTreeMap<String, (Kind, Source)>;

/// What one job saw.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Observation {
    pub paths: Paths,
    /// Whether a plan came to its end, and its reads could be seen.
    pub is_whole: bool,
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

    /// Why the change concerns a workspace that reads `paths`.
    pub fn touches(&self, paths: &Paths) -> Option<String> {
        paths.iter().find_map(|(path, (kind, _))| match kind {
            Kind::File => Some(format!(
                "{} has changed, and its runs read that.",
                self.within(path).or_else(|| self.above(path))?
            )),
            Kind::Directory => {
                let cause = self
                    .listings
                    .get(path)
                    .map(String::as_str)
                    .or_else(|| self.exactly(path))
                    .or_else(|| self.above(path))?;
                Some(format!("{cause} has come or gone, and its runs list /{path}."))
            }
        })
    }
}

/// `relative` as seen from `folder`. `None` if it leaves the repository.
pub fn join(folder: &str, relative: &str) -> Option<String> {
    let joined = crate::WorkingDirectory::parse(&format!("{folder}/{relative}")).ok();
    joined.filter(|_| !relative.starts_with(['/', '~'])).map(|path| path.to_string())
}

/// The paths that file functions are given in so many words, in a file of the module in `module`. Engines run in `root`.
///
/// This finds what no trace can: `fileexists`, and files that are not there. It reads text and not syntax, so that it
/// works in JSON and heredocs too, and a path too many costs only a plan.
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

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_search_finds_what_a_scan_would(paths in prop::collection::btree_set("[a-]{1,2}(/[a-]{1,2}){0,2}", 0..8), folder in "([a-]{1,2}(/a)?)?") {
            let scanned = paths.iter().any(|path| *path == folder || ancestors(path).any(|it| it == folder));
            prop_assert_eq!(Changed { paths: paths.into_iter().collect(), ..Changed::default() }.within(&folder).is_some(), scanned);
        }
    }
}
