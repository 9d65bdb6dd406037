//! What a workspace may read, judged from its code alone. It stands in for the record of a workspace that gets no run.

use furrow_model::configuration::is_configuration;
use furrow_model::discovery::is_code;
use furrow_model::observed::{self, Kind, Paths, Source, ancestors, join};
use furrow_model::{Engine, references};
use furrow_vcs::{Mirror, Revision};

use crate::Result;

const MAX_FOLDERS: usize = 200;

/// `None` if the code does not tell, as with computed paths, templates, links and Terragrunt.
pub(super) fn paths(mirror: &Mirror, commit: &str, root: &str) -> Result<Option<Paths>> {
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
        for (name, text) in mirror.texts(&revision, &folder, is_code)?.unwrap_or_default() {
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
