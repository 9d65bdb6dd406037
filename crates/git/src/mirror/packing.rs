//! Makes a module's archive from a folder of a commit.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Seek;

use flate2::write::GzEncoder;
use furrow_model::code::configuration::{self, is_configuration};
use furrow_model::code::observed::{ancestors, join, paths_named_in};
use furrow_model::modules::{MAX_BYTES, is_private};
use git2::{FileMode, ObjectType, Oid, Repository, Tree};

use super::tree::find;
use crate::{Error, Mirror};

const MAX_ENTRIES: usize = 50_000;
const MAX_DEPTH: usize = 40;
const LFS_POINTER: &[u8] = b"version https://git-lfs";
/// The root module's folder, as given to `paths_named_in`. No commit has this folder, so paths relative to the root
/// module are not packed. They belong to the module's caller.
const OUTSIDE_REPOSITORY: &str = ".git";

pub struct Packed {
    /// A .tar.gz, open at its start.
    pub file: File,
    /// The module's folder in the archive. It is empty unless the module needs files from outside its folder.
    pub folder: String,
}

struct FileCollector<'a> {
    repository: &'a Repository,
    root: Tree<'a>,
    /// The blob of each file, and whether the file is executable.
    files: BTreeMap<String, (Oid, bool)>,
    seen: BTreeSet<String>,
    bytes: u64,
}

impl FileCollector<'_> {
    /// Adds a file or folder. A link is replaced by its target, because the engines cannot unpack links.
    fn add(&mut self, path: &str) -> Result<(), String> {
        if !self.seen.insert(path.to_owned()) {
            return Ok(());
        } else if self.seen.len() > MAX_ENTRIES || self.bytes > MAX_BYTES {
            return Err(format!("It has more than the limit of {} MB or {MAX_ENTRIES} files.", MAX_BYTES >> 20));
        } else if path.matches('/').count() > MAX_DEPTH {
            return Err("It has a link to a folder above itself.".into());
        }
        let (above, name) = path.rsplit_once('/').unwrap_or(("", path));
        let parent = find(self.repository, &self.root, above).and_then(|found| found.into_tree().ok());
        let entry = parent.as_ref().and_then(|parent| parent.get_name(name));
        if entry.as_ref().is_some_and(|entry| entry.kind() == Some(ObjectType::Commit)) {
            return Err(format!("/{path} is a submodule, which cannot be published from a tag. Upload the version."));
        }
        let found = find(self.repository, &self.root, path);
        let found = found.ok_or_else(|| format!("/{path} is not there, or is a link out of the repository."))?;
        if let Some(blob) = found.as_blob() {
            if blob.content().starts_with(LFS_POINTER) {
                return Err(format!(
                    "/{path} is in Git LFS, which cannot be published from a tag. Upload the version."
                ));
            }
            let is_executable = entry.is_some_and(|entry| entry.filemode() != i32::from(FileMode::Blob));
            self.files.insert(path.to_owned(), (blob.id(), is_executable));
            self.bytes += blob.size() as u64;
        }
        for entry in found.as_tree().into_iter().flatten() {
            let name = String::from_utf8_lossy(entry.name_bytes());
            if !matches!(&*name, "." | "..") && !is_private(&name) {
                self.add(format!("{path}/{name}").trim_start_matches('/'))?;
            }
        }
        Ok(())
    }

    /// Adds the module in `folder`, the local modules that it calls, and the files that any of them names.
    fn add_module(&mut self, folder: &str) -> Result<(), String> {
        let (mut pending, mut read) = (vec![folder.to_owned()], BTreeSet::new());
        while let Some(folder) = pending.pop() {
            self.add(&folder)?;
            let is_code = |path: &str| {
                ancestors(path).next() == Some(&folder) && is_configuration(path.rsplit('/').next().unwrap_or(path))
            };
            let code = self.files.iter().filter(|(path, _)| is_code(path) && read.insert(path.to_string()));
            for (path, (id, _)) in Vec::from_iter(code.map(|(path, file)| (path.clone(), *file))) {
                let blob = self.repository.find_blob(id).map_err(|error| error.to_string())?;
                let text = String::from_utf8_lossy(blob.content());
                for source in configuration::read(&path, &text).local_sources {
                    pending.push(
                        join(&folder, &source)
                            .ok_or_else(|| format!("/{path} calls a module outside the repository."))?,
                    );
                }
                for (named, _) in
                    paths_named_in(&text, &folder, &format!("{OUTSIDE_REPOSITORY}{}", "/-".repeat(MAX_DEPTH)))
                {
                    if !self.seen.contains(&named) && ancestors(&folder).any(|above| above == named) {
                        return Err(format!(
                            "/{path} may read any file in /{named}, which every member could then read too. Name a folder that is not above the module."
                        ));
                    } else if find(self.repository, &self.root, &named).is_some() {
                        self.add(&named)?;
                    }
                }
            }
        }
        Ok(())
    }
}

impl Mirror {
    /// The inner error says why this commit cannot be a version of the module.
    pub fn pack_module(&self, commit: &str, folder: &str) -> Result<Result<Packed, String>, Error> {
        let repository = &self.repository()?;
        let root = repository.find_commit(Oid::from_str(commit)?)?.tree()?;
        let mut collector = FileCollector { repository, root, files: BTreeMap::new(), seen: BTreeSet::new(), bytes: 0 };
        if let Err(why) = collector.add_module(folder) {
            return Ok(Err(why));
        }
        let prefix = format!("{folder}/");
        let is_whole = collector.files.keys().all(|path| path.starts_with(&prefix));
        let mut tar = tar::Builder::new(GzEncoder::new(tempfile::tempfile()?, flate2::Compression::default()));
        for (path, &(id, is_executable)) in &collector.files {
            let (blob, mut header) = (repository.find_blob(id)?, tar::Header::new_gnu());
            header.set_size(blob.size() as u64);
            header.set_mode(if is_executable { 0o755 } else { 0o644 });
            tar.append_data(&mut header, &path[if is_whole { prefix.len() } else { 0 }..], blob.content())?;
        }
        let mut file = tar.into_inner()?.finish()?;
        file.rewind()?;
        Ok(Ok(Packed { file, folder: if is_whole { String::new() } else { folder.to_owned() } }))
    }
}
