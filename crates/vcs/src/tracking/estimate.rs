//! Estimates the paths that a workspace reads from its code alone. The estimate replaces the observed paths of a
//! workspace that gets no run.

use furrow_git::{Mirror, Revision};
use furrow_model::Engine;
use furrow_model::code::configuration::is_configuration;
use furrow_model::code::discovery::is_code;
use furrow_model::code::observed::{self, Kind, Paths, Source, ancestors, join};
use furrow_model::code::references;
use furrow_platform::Result;

const MAX_FOLDERS: usize = 200;

/// Returns `None` if the paths cannot be derived from the code, as with computed paths, templates, symbolic links and
/// Terragrunt.
pub fn paths(mirror: &Mirror, commit: &str, root: &str) -> Result<Option<Paths>> {
    let revision = Revision { commit: commit.to_owned(), branch: None, summary: String::new(), author: String::new() };
    let (mut paths, mut folders, mut next) = (Paths::new(), vec![root.to_owned()], 0);
    for (folder, engine) in ancestors(root).flat_map(|folder| Engine::ALL.iter().map(move |engine| (folder, engine))) {
        paths.extend(join(folder, engine.version_file()).map(|file| (file, (Kind::File, Source::Code))));
    }
    while let Some(folder) = folders.get(next).cloned() {
        next += 1;
        if next > MAX_FOLDERS || mirror.has_links(&revision, &folder)? {
            return Ok(None);
        }
        if mirror.lacks_files(commit, &folder, is_code)? {
            continue;
        }
        for (name, text) in mirror.read_files(&revision, &folder, is_code)?.unwrap_or_default() {
            let found = references::read(&text, &folder, root);
            if !is_configuration(&name) || found.has_unknown_paths || found.has_templates {
                return Ok(None);
            }
            // Nothing shows which of the files in a listed folder are opened, so all of them count.
            found.named.into_iter().for_each(|(path, _)| observed::note(&mut paths, path, Kind::File, Source::Code));
            for path in found.mentioned {
                observed::note(&mut paths, path.clone(), Kind::File, Source::Code);
                if !folders.contains(&path) {
                    folders.push(path);
                }
            }
        }
    }
    Ok(Some(paths))
}
