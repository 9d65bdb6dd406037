//! The import itself: makes a shadow of each chosen workspace, with all that it needs.

use std::cell::RefCell;
use std::collections::HashSet;

use anyhow::{Result, ensure};
use furrow_model::import::{Comparison, Record, Status, Verdict};
use futures::StreamExt;
use serde_json::{Map, Value, json};

use super::sources::{Description, Listed, Source};
use super::target::{Imported, Progress, Target, link, text};
use super::{AT_ONCE, Import, old_hosts, secrets, states, variables};
use crate::commands::ServerFlags;

#[derive(Default)]
pub struct Options {
    /// The old system's names.
    pub hosts: Vec<String>,
    pub uses_aliases: bool,
    pub invites: bool,
}

/// Copies the settings, the variables and the uploaded code that have changed in the source. Returns what the source has.
pub async fn refresh(target: &Target, source: &dyn Source, it: &mut Imported) -> Result<Description> {
    let Some(wanted) = source.describe(target, it).await? else { return Ok(Description::default()) };
    let (mut changed, mut hashes) = (Map::new(), Vec::new());
    for (name, value) in wanted.settings.as_object().into_iter().flatten() {
        if it.progress.copied.get(name) != Some(&variables::hash(value)) {
            changed.insert(name.clone(), value.clone());
            hashes.push((name.clone(), variables::hash(value)));
        }
    }
    if !changed.is_empty() {
        target.update(&it.path(""), json!({"attributes": changed})).await?;
        it.progress.copied.extend(hashes);
    }
    it.progress.held_back = wanted.held_back.as_object().cloned().unwrap_or_default();
    variables::copy(target, &it.label(), &it.path("/vars"), &wanted.variables, Some(&mut it.progress.copied)).await?;
    if let Some(code) =
        wanted.code.as_ref().filter(|code| wanted.settings["vcs-repo"].is_null() && **code != it.progress.upload)
    {
        match source.archive(code).await? {
            Some(_) if target.is_dry_run => {}
            Some(archive) => {
                let data = json!({"attributes": {"auto-queue-runs": false}});
                let version = target.session.api.create(&it.path("/configuration-versions"), data).await?;
                target.session.api.upload(&version.attributes["upload-url"], archive).await?;
                it.progress.uploaded_as = version.id;
            }
            None => target.report.left_out(
                &format!("{}, code", it.label()),
                "The source no longer has it. Upload it, or set a repository.",
            ),
        }
        it.progress.upload = code.clone();
    }
    Ok(wanted)
}

/// Creates the workspace with nothing but its name, so that it cannot run before it is a shadow.
async fn create(target: &Target, source: &dyn Source, listed: &Listed) -> Result<Imported> {
    let origin = source.origin();
    let mark = format!("{}#{}", origin.url, listed.id);
    let id = match target.find(&target.path(&format!("workspaces/{}", listed.name))).await? {
        Some(found) => {
            ensure!(
                found.attributes["source-url"] == mark,
                "The organization has another workspace of that name. Rename that"
            );
            found.id
        }
        None => {
            let mut data =
                json!({"attributes": {"name": listed.name, "source-name": "furrow import", "source-url": mark}});
            if !listed.project.is_empty() {
                let project = target.id_of(&format!("project {}", listed.project));
                data["relationships"]["project"] =
                    link(&project.ok_or_else(|| anyhow::anyhow!("Its project was not created"))?);
            }
            target.create(&target.path("workspaces"), data).await?
        }
    };
    let record = Record {
        source: origin.source,
        source_url: origin.url.clone(),
        source_organization: origin.organization.clone(),
        source_id: listed.id.clone(),
        status: Status::Shadow,
        host_aliases: Vec::new(),
        comparison: Comparison::new(Verdict::NotCompared, "Run `furrow import follow`."),
        progress: Value::Null,
    };
    let it = Imported {
        id,
        name: listed.name.clone(),
        project: listed.project.clone(),
        record,
        progress: Progress::default(),
    };
    target.save(&it, false).await?;
    target.report.line("new", &it.label(), "");
    Ok(it)
}

struct Importer<'a> {
    target: &'a Target,
    source: &'a dyn Source,
    flags: &'a Import,
    options: &'a Options,
    /// The repositories that have been searched for the old host.
    scanned: RefCell<HashSet<String>>,
}

impl Importer<'_> {
    async fn fill(&self, it: &mut Imported) -> Result<()> {
        let Self { target, source, flags, options, .. } = *self;
        it.record.host_aliases = if options.uses_aliases { options.hosts.clone() } else { Vec::new() };
        it.progress.connection = flags.connection.clone().or(it.progress.connection.take());
        let wanted = refresh(target, source, it).await?;
        target.save(it, false).await?;
        wanted
            .losses
            .iter()
            .for_each(|(what, advice)| target.report.left_out(&format!("{}, {what}", it.label()), advice));
        let repository = &wanted.settings["vcs-repo"];
        if let Some(code) =
            wanted.code.filter(|_| repository.is_null() || self.scanned.borrow_mut().insert(repository.to_string()))
            && let Some(archive) = source.archive(&code).await?
        {
            let owner = if repository.is_null() { it.label() } else { text(&repository["identifier"]).to_owned() };
            target.report.attempt(&owner, old_hosts::in_archive(&target.report, &options.hosts, &owner, &archive));
        }
        states::copy(target, source, it, true).await?;
        target.save(it, true).await
    }

    /// Returns the shadow, or `None` if it has failed or is no longer one.
    async fn import(&self, listed: &Listed, known: Option<Imported>) -> Option<Imported> {
        let (target, source, label) = (self.target, self.source, format!("workspace {}", listed.name));
        let mut it = match known {
            Some(mut it) if it.record.status != Status::Shadow => {
                if !self.options.uses_aliases && !std::mem::take(&mut it.record.host_aliases).is_empty() {
                    target.report.attempt(&label, target.save(&it, false).await)?;
                    target.report.line("changed", &label, "Its runs no longer treat the old host as Furrow.");
                }
                target.report.line("exists", &label, &format!("It is {}, so nothing is copied.", it.record.status));
                return None;
            }
            Some(it) => {
                target.report.line("exists", &label, "");
                it
            }
            None => target.report.attempt(&label, create(target, source, listed).await)?,
        };
        target.remember(&listed.id, Some(it.id.clone()));
        target.report.attempt(&label, self.fill(&mut it).await).map(|()| it)
    }
}

/// Fails if importing again would bring more than settings, variables and states. It also reads who reads each state anew.
pub async fn require_up_to_date(
    server: &ServerFlags,
    organization: &str,
    source: &dyn Source,
    chosen: &mut [Imported],
    is_strict: bool,
) -> Result<()> {
    let target = Target::new(server, organization, true)?;
    target.report.outdated.set(Some(0));
    target.imports().await?.iter().for_each(|it| target.remember(&it.record.source_id, Some(it.id.clone())));
    source.copy_first(&target, &Options::default()).await?;
    for it in chosen.iter_mut().filter(|it| it.record.status == Status::Shadow) {
        source.copy_links(&target, it).await?;
    }
    source.copy_last(&target, None).await?;
    ensure!(
        !is_strict || target.report.outdated.get() == Some(0),
        "Furrow lacks what these lines name, so nothing was switched. Import again and see what it says, or give --ignore-outdated"
    );
    Ok(())
}

pub async fn run(server: &ServerFlags, source: &dyn Source, flags: &Import, options: &Options) -> Result<()> {
    let (target, origin) = (&Target::new(server, &flags.place.organization, flags.dry_run)?, source.origin());
    let chosen = flags.place.select(source.workspaces().await?, |it| (&it.name, &it.project))?;
    if target.find(&format!("/organizations/{}", target.organization)).await?.is_none() {
        target.create("/organizations", json!({"attributes": {"name": target.organization}})).await?;
        target.report.line("new", &format!("organization {}", target.organization), "");
    }
    if !options.hosts.is_empty() && !origin.organization.eq_ignore_ascii_case(&target.organization) {
        let advice =
            "Module sources and remote states that name it will fail. Change them, or import under the same name.";
        target.report.left_out(&format!("the name {}", origin.organization), advice);
    }
    let mut known = target.imports().await?;
    known.retain(|it| it.record.source_url == origin.url && it.record.source_organization == origin.organization);
    known.iter().for_each(|it| target.remember(&it.record.source_id, Some(it.id.clone())));
    source.copy_first(target, options).await?;

    let importer = Importer { target, source, flags, options, scanned: RefCell::default() };
    let import = async |(listed, known): (&Listed, _)| {
        let shadow = importer.import(listed, known).await;
        target.report.advance();
        shadow
    };
    target.report.begin(chosen.len());
    let pairs =
        chosen.iter().map(|listed| (listed, known.extract_if(.., |it| it.record.source_id == listed.id).next()));
    let shadows: Vec<_> = futures::stream::iter(pairs).map(&import).buffer_unordered(AT_ONCE).collect().await;

    // These name other workspaces, so all must exist first.
    target.report.begin(shadows.len());
    for mut it in shadows.into_iter().flatten() {
        let linked = async { source.copy_links(target, &mut it).await.and(target.save(&it, false).await) }.await;
        target.report.attempt(&it.label(), linked);
        target.report.advance();
    }
    target.report.attempt("organization", source.copy_last(target, flags.connection.as_deref()).await);
    for folder in flags.code.iter().filter(|_| !options.hosts.is_empty()) {
        target.report.attempt("--code", old_hosts::in_folder(&target.report, &options.hosts, folder));
    }
    target.report.attempt("secrets", secrets::list_missing(target, &flags.secrets_file));
    target.report.finish()?;
    match flags.dry_run {
        true => eprintln!("Nothing was changed."),
        false => eprintln!(
            "The workspaces are shadows. Next: furrow import follow --from {} --organization {}",
            origin.url, target.organization
        ),
    }
    Ok(())
}
