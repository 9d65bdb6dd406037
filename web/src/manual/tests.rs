use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use pulldown_cmark::{Event, Tag};

use super::{CONTENTS, Files, find, render};
use crate::frame::places;

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().to_owned()
}

fn links(file: &Path) -> Vec<String> {
    let target = |event: Event<'_>| match event {
        Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => Some(dest_url.to_string()),
        _ => None,
    };
    render::parse(&fs::read_to_string(file).unwrap()).filter_map(target).filter(|it| !it.contains("://")).collect()
}

/// Returns the file that a link in `from` leads to, if it exists and has the link's heading.
fn follow(from: &Path, link: &str) -> Option<PathBuf> {
    let (path, anchor) = link.split_once('#').unwrap_or((link, ""));
    let file = if path.is_empty() { from.to_owned() } else { from.with_file_name(path) }.canonicalize().ok()?;
    let sections = render::sections(&fs::read_to_string(&file).unwrap_or_default());
    (anchor.is_empty() || sections.iter().filter(|it| it.anchor() == anchor).count() == 1).then_some(file)
}

#[test]
fn every_link_leads_somewhere_and_every_file_is_linked() {
    let docs = root().join("docs").canonicalize().unwrap();
    let files = BTreeSet::from_iter(Files::iter().map(|path| docs.join(&*path)));
    let beside = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "SECURITY.md"].map(|name| root().join(name));
    let (mut broken, mut linked) = (Vec::new(), BTreeSet::from([docs.join(CONTENTS)]));
    for page in files.iter().chain(&beside).filter(|file| file.extension().unwrap() == "md") {
        for link in links(page) {
            // The built site and the server have nothing but the manual.
            match follow(page, &link).filter(|target| !files.contains(page) || files.contains(target)) {
                Some(target) if page.ends_with(CONTENTS) || !link.contains(".md") => _ = linked.insert(target),
                Some(_) => {}
                None => broken.push(format!("{}: {link}", page.display())),
            }
        }
    }
    assert!(broken.is_empty(), "{}", broken.join("\n"));
    assert_eq!(Vec::from_iter(files.difference(&linked)), Vec::<&PathBuf>::new());
}

#[test]
fn every_page_of_the_server_has_a_part_of_the_manual() {
    for link in places::all_help() {
        assert!(follow(&root().join("docs").join(CONTENTS), link).is_some(), "{link}");
    }
    for (address, wanted) in [
        ("/app/acme/teams/team-1", "how-to/access.md"),
        ("/app/acme/discover", "how-to/monorepos.md"),
        ("/app/acme/workspaces?q=variables", "how-to/workspaces.md"),
        ("/app/acme/workspaces/teams/variables", "how-to/variables.md"),
        ("/app/acme/workspaces/app/settings?section=vcs", "explanation/triggers.md"),
        ("/app/acme/workspaces/app/inventory", "how-to/inventory.md"),
        ("/app/acme/teams/runs/run-1", "how-to/runs.md"),
        ("/admin/restore", "how-to/backups.md#after-a-restore"),
        ("/login?next=/app/acme/teams", "how-to/sign-in.md"),
        ("/", "README.md"),
    ] {
        assert_eq!(places::help_for(address), wanted, "{address}");
    }
}

#[test]
fn a_search_finds_the_section_with_the_words_in_its_title_first() {
    let (path, _, section) = &find("VARIABLE  sets")[0];
    assert_eq!((path.as_str(), section.anchor().as_str()), ("how-to/variables.md", "variable-sets"));
    assert!(find("no-page-says-this").is_empty());
}
