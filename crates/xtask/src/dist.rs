//! Packs a release archive. It is reproducible: the same files give the same bytes, whoever packs them and when.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use aws_lc_rs::digest::{SHA256, digest};
use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::Value;
use tar::{EntryType, Header};
use walkdir::WalkDir;

use crate::workspace;

/// The documents to include. They keep their paths, so that the links between them work.
const DOCUMENTS: [&str; 7] =
    ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "LICENSE", "SECURITY.md", "docs", "crates/kube/chart"];
const NOTICES: &str = "THIRD-PARTY.txt";
/// The folder of the bundled browser libraries. Each has a subfolder with its licence.
const BROWSER_LIBRARIES: &str = "web/assets";
/// The modification time of every file: the start of 2000. GNU tar warns about a time of zero.
const MODIFIED: u64 = 946_684_800;

/// A built program: the package `furrow` or `furrow-cli`, for a target such as `aarch64-apple-darwin`.
struct Program {
    package: &'static str,
    target: String,
    file: PathBuf,
}

impl Program {
    /// The name of the archive and of its top folder, such as `furrow-0.1.0-x86_64-linux`.
    fn release_name(&self) -> String {
        let architecture = self.target.split('-').next().unwrap_or_default();
        let systems = [("apple", "macos"), ("windows", "windows")];
        let system = systems.into_iter().find(|(part, _)| self.target.contains(part)).map_or("linux", |it| it.1);
        format!("{}-{}-{architecture}-{system}", self.package, env!("CARGO_PKG_VERSION"))
    }

    fn file_name(&self) -> &'static str {
        if self.target.contains("windows") { "furrow.exe" } else { "furrow" }
    }
}

fn build_server(root: &Path) -> Result<Program> {
    let host = std::process::Command::new("rustc").args(["--print", "host-tuple"]).current_dir(root).output()?.stdout;
    // Take the binary's path from Cargo's messages, because a configured build target changes it.
    let messages = workspace::cargo_output(
        root,
        "build --release --locked --package=furrow --message-format=json-render-diagnostics",
    )?;
    let mut messages = messages.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let built = messages.rfind(|it| it["target"]["name"] == "furrow" && it["executable"].is_string());
    let binary = built.as_ref().and_then(|it| it["executable"].as_str()).context("cargo has built no furrow")?;
    Ok(Program { package: "furrow", target: String::from_utf8(host)?.trim().to_owned(), file: binary.into() })
}

/// Packs the client's file for its target if one is given, and otherwise builds and packs the whole program.
pub fn run(root: &Path, client: Option<(PathBuf, String)>) -> Result<()> {
    let program = match client {
        Some((file, target)) => Program { package: "furrow-cli", target, file },
        None => build_server(root)?,
    };
    let line = format!("metadata --format-version=1 --locked --filter-platform={}", program.target);
    let metadata: Value = serde_json::from_str(&workspace::cargo_output(root, &line)?)?;
    let out = Path::new(metadata["target_directory"].as_str().context("cargo names no target folder")?).join("dist");
    let notices = tempfile::NamedTempFile::new()?;
    fs::write(&notices, crate::notices::render(&metadata, program.package)?)?;
    println!("{}", pack(root, &program, notices.path(), &out)?.display());
    let bill = crate::bill_of_materials::render(&metadata, program.package)?;
    Ok(fs::write(out.join(format!("{}.cdx.json", program.release_name())), bill)?)
}

/// Maps each path below the archive's top folder to its source file. Folders map to `None`.
fn contents(root: &Path, program: &Program, notices: &Path) -> Result<BTreeMap<PathBuf, Option<PathBuf>>> {
    let mut all = BTreeMap::from([
        (program.file_name().into(), Some(program.file.clone())),
        (NOTICES.into(), Some(notices.to_owned())),
    ]);
    for place in DOCUMENTS.into_iter().chain([BROWSER_LIBRARIES]) {
        let walk = WalkDir::new(root.join(place)).into_iter();
        for entry in walk.filter_entry(|entry| !entry.file_name().as_encoded_bytes().starts_with(b".")) {
            let entry = entry?;
            let is_licence = entry.file_name().as_encoded_bytes().starts_with(b"LICENSE");
            if !entry.file_type().is_dir() && (place != BROWSER_LIBRARIES || is_licence) {
                let path = entry.path().strip_prefix(root)?;
                all.extend(path.ancestors().skip(1).map(|folder| (folder.to_owned(), None)));
                all.insert(path.to_owned(), Some(entry.path().to_owned()));
            }
        }
    }
    Ok(all)
}

/// Writes the archive and its checksum into `out`, and returns the archive's path.
fn pack(root: &Path, program: &Program, notices: &Path, out: &Path) -> Result<PathBuf> {
    let top = program.release_name();
    let mut tar = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::best()));
    for (path, source) in contents(root, program, notices)? {
        let (mut header, name) = (Header::new_gnu(), Path::new(&top).join(&path));
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(MODIFIED);
        header.set_mode(if source.is_none() || path == Path::new(program.file_name()) { 0o755 } else { 0o644 });
        if let Some(source) = source {
            let file = File::open(&source).with_context(|| format!("cannot read {}", source.display()))?;
            header.set_entry_type(EntryType::Regular);
            header.set_size(file.metadata()?.len());
            tar.append_data(&mut header, name, file)?;
        } else {
            header.set_entry_type(EntryType::Directory);
            header.set_size(0);
            tar.append_data(&mut header, name, io::empty())?;
        }
    }
    let (bytes, name) = (tar.into_inner()?.finish()?, format!("{top}.tar.gz"));
    let checksum = format!("{}  {name}\n", hex::encode(digest(&SHA256, &bytes)));
    fs::create_dir_all(out)
        .and_then(|()| fs::write(out.join(&name), bytes))
        .and_then(|()| fs::write(out.join(format!("{name}.sha256")), checksum))
        .with_context(|| format!("cannot write to {}", out.display()))?;
    Ok(out.join(name))
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn a_client_is_named_for_its_system() {
        for (target, name, file) in [
            ("aarch64-apple-darwin", "aarch64-macos", "furrow"),
            ("x86_64-pc-windows-msvc", "x86_64-windows", "furrow.exe"),
        ] {
            let program = Program { package: "furrow-cli", target: target.into(), file: PathBuf::new() };
            assert_eq!(program.release_name(), format!("furrow-cli-{}-{name}", env!("CARGO_PKG_VERSION")));
            assert_eq!(program.file_name(), file);
        }
    }

    #[test]
    fn the_archive_is_reproducible_and_has_one_top_folder() {
        let (root, scratch) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("../.."), tempfile::tempdir().unwrap());
        let [first, second] = [("first", 1), ("second", 2)].map(|(name, days)| {
            let binary = scratch.path().join(format!("{name}-binary"));
            fs::write(&binary, "program").unwrap();
            let time = std::time::UNIX_EPOCH + std::time::Duration::from_secs(days * 86_400);
            File::open(&binary).unwrap().set_modified(time).unwrap();
            let program =
                Program { package: "furrow", target: "x86_64-unknown-linux-gnu".into(), file: binary.clone() };
            pack(&root, &program, &binary, &scratch.path().join(name)).unwrap()
        });
        assert!(fs::read(&first).unwrap() == fs::read(second).unwrap());

        let name = first.file_name().unwrap().to_str().unwrap();
        let run = |program: &str, words: &[&str]| {
            let output = Command::new(program).args(words).current_dir(first.parent().unwrap()).output().unwrap();
            assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
            String::from_utf8(output.stdout).unwrap()
        };
        assert_eq!(run("sha256sum", &["--check", &format!("{name}.sha256")]), format!("{name}: OK\n"));
        let (listing, top) = (run("tar", &["--numeric-owner", "-tvzf", name]), name.replace(".tar.gz", "/"));
        let modes = BTreeMap::from_iter(listing.lines().map(|line| (line.split_once(&top).unwrap().1, &line[..14])));
        assert_eq!([modes[""], modes["furrow"]], ["drwxr-xr-x 0/0", "-rwxr-xr-x 0/0"]);
        for document in ["README.md", "LICENSE", NOTICES, "docs/how-to/install.md", "web/assets/htmx/LICENSE"] {
            assert_eq!(modes[document], "-rw-r--r-- 0/0");
        }
        assert!(!modes.contains_key("web/assets/furrow.css"));

        run("tar", &["-xzf", name]);
        for page in modes.keys().filter(|path| path.ends_with(".md")).map(|path| first.with_file_name(&top).join(path))
        {
            let text = fs::read_to_string(&page).unwrap();
            for link in text.split("](").skip(1).flat_map(|rest| rest.split([')', '#']).next()) {
                let is_there = link.contains("://") || page.parent().unwrap().join(link).exists();
                assert!(is_there, "{} links to {link}", page.display());
            }
        }
    }
}
