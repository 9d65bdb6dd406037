//! The providers that a job finds without asking the network.

use std::collections::BTreeSet;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde_json::json;
use walkdir::WalkDir;

use crate::inputs::CLI_CONFIG;
use crate::stage::{self, Stage};

/// `HOST/NAMESPACE/TYPE/VERSION/OS_ARCH`.
const DEPTH: usize = 5;

/// Links the mirror's providers into the stage, and returns the paths that the job must be able to read.
///
/// `init` links to where it found a provider, and those links travel with the plan. Through the stage, that place is
/// the same on every executor.
pub(crate) fn offer(mirror: Option<&Path>, stage: &Stage) -> io::Result<Vec<PathBuf>> {
    let (mut visible, mut sources) = (Vec::from_iter(mirror.map(Path::to_owned)), BTreeSet::new());
    for mirror in mirror.into_iter() {
        let found = WalkDir::new(mirror).follow_links(true).min_depth(DEPTH).max_depth(DEPTH);
        for package in found.into_iter().flatten().filter(|entry| entry.file_type().is_dir()) {
            let name = package.path().strip_prefix(mirror).expect("the walk stays below its root");
            let (link, target) = (stage.host(stage::PROVIDERS).join(name), package.path().canonicalize()?);
            fs::create_dir_all(link.parent().unwrap_or(&link))?;
            symlink(&target, link)?;
            let linked_files =
                target.read_dir()?.flatten().filter_map(|file| Some(target.join(file.path().read_link().ok()?)));
            visible.extend(linked_files);
            visible.push(target);
            sources.extend(name.ancestors().nth(2).map(|source| source.to_string_lossy().into_owned()));
        }
    }

    let mut config = "disable_checkpoint = true\n".to_owned();
    if !sources.is_empty() {
        let (path, sources) = (json!(stage.inside(stage::PROVIDERS)), json!(sources));
        config += &format!(
            "provider_installation {{\n  filesystem_mirror {{\n    path = {path}\n    include = {sources}\n  }}\n  \
             direct {{\n    exclude = {sources}\n  }}\n}}\n"
        );
    }
    fs::write(stage.host(stage::INPUTS).join(CLI_CONFIG), config)?;
    Ok(visible)
}
