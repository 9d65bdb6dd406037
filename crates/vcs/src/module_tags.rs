//! Publishes a repository's tags as versions of its modules.

use std::collections::BTreeMap;
use std::sync::Arc;

use furrow_git::{Mirror, Refs};
use furrow_model::modules;
use furrow_model::tasks::RepositoryTask;
use furrow_platform::audit::AuditEntry;
use furrow_platform::{Error, Result};
use furrow_registry::modules::versions::{PUBLISH, ValidatedArchive};
use furrow_registry::modules::{Module, ModuleQuery, Refusal, Refusals, TagSource, load};
use furrow_runs::Runs;
use furrow_tenancy::access::Protected;
use furrow_tenancy::sources::repositories::ConnectedRepository;
use furrow_tenancy::sources::repository_tasks;
use futures::StreamExt;
use semver::Version;
use tokio_util::io::ReaderStream;

use crate::short;

/// How many versions one task publishes before the repository's other tasks, such as a push, get their turn.
const MAX_VERSIONS_PER_TASK: usize = 20;
const AMBIGUOUS: &str = "Several tags name";

/// The tags that name each version, with their commits.
fn candidates<'a>(refs: &'a Refs, prefix: &str) -> BTreeMap<Version, Vec<(&'a str, &'a str)>> {
    let mut found = BTreeMap::<_, Vec<_>>::new();
    for (tag, commit) in refs.iter().filter_map(|(name, commit)| Some((name.strip_prefix("refs/tags/")?, commit))) {
        // The prefix `vpc` also matches tags that continue with a separator, such as `vpc/` or `vpc-`.
        let rest = tag
            .strip_prefix(prefix)
            .map(|rest| rest.strip_prefix(['/', '-', '_', '@']).filter(|_| !prefix.is_empty()).unwrap_or(rest));
        if let Some(version) = rest.and_then(modules::version) {
            found.entry(version).or_default().push((tag, commit.as_str()));
        }
    }
    found
}

async fn publish_one(
    app: &Runs,
    mirror: Arc<Mirror>,
    (module, tags): (&Module, &TagSource),
    version: &str,
    from: (&str, &str),
) -> Result<()> {
    let (commit, folder) = (from.1.to_owned(), tags.folder.clone());
    let packed = tokio::task::spawn_blocking(move || mirror.pack_module(&commit, &folder)).await??;
    let packed = packed.map_err(|why| Error::invalid("", why))?;
    let draft = ValidatedArchive::of(
        app,
        ReaderStream::new(tokio::fs::File::from_std(packed.file)).boxed(),
        Some(packed.folder),
    )
    .await?;
    draft.publish(app, module, version, Some(from), AuditEntry::by_server(PUBLISH).within(module.scope())).await
}

/// Publishes up to `remaining` of the module's new tags. Returns whether all of its tags have been handled.
async fn sync(
    app: &Runs,
    mirror: &Arc<Mirror>,
    refs: &Refs,
    (module, tags): (&Module, &TagSource),
    remaining: &mut usize,
) -> Result<bool> {
    let taken = sqlx::query!(
        "SELECT version, commit_id FROM module_versions WHERE module_id = $1 AND sha256 IS NOT NULL",
        module.id.uuid()
    );
    let taken: BTreeMap<_, _> =
        taken.fetch_all(&app.db).await?.into_iter().map(|row| (row.version, row.commit_id)).collect();
    let (mut refusals, mut is_done) = (Refusals::new(), true);
    for (version, named) in candidates(refs, &tags.prefix).into_iter().rev() {
        let (version, first) = (version.to_string(), named[0]);
        let earlier = tags.refusals.get(first.0).filter(|it| it.commit == first.1 && !it.why.starts_with(AMBIGUOUS));
        let why = match taken.get(&version) {
            Some(published) => {
                let from = published.as_deref().map_or("by upload".into(), |commit| format!("from {}", short(commit)));
                let why = format!("{version} was published {from}, and a version never changes. Tag a new one.");
                let moved = named.iter().filter(|(_, commit)| published.as_deref() != Some(commit));
                refusals.extend(
                    moved.map(|(tag, commit)| {
                        (tag.to_string(), Refusal { commit: commit.to_string(), why: why.clone() })
                    }),
                );
                continue;
            }
            None if named.iter().any(|it| it.1 != first.1) => {
                format!("{AMBIGUOUS} {version}, at different commits. Delete the wrong one.")
            }
            None if let Some(earlier) = earlier => earlier.why.clone(),
            None if *remaining == 0 => {
                is_done = false;
                continue;
            }
            None => {
                *remaining -= 1;
                let published = publish_one(app, mirror.clone(), (module, tags), &version, first).await;
                let Err(why) = published.map(Ok).or_else(Error::into_refusal)? else { continue };
                why
            }
        };
        refusals.insert(first.0.to_owned(), Refusal { commit: first.1.to_owned(), why });
    }
    furrow_registry::modules::record_tag_sync(app, module.id, tags, refusals, is_done).await?;
    Ok(is_done)
}

pub async fn publish(app: &Runs, remote: &ConnectedRepository) -> Result<()> {
    let modules = load(app, ModuleQuery::From(remote.repository.id)).await?;
    if modules.is_empty() {
        return Ok(());
    }
    let route = remote.route()?;
    let refs = route.fetched(app).await?.refs()?;
    // Open the mirror without its lock, so that no job waits while modules are packed.
    let mirror = app.mirrors.open_unlocked(&route.owner(), &route.address);
    let mirror =
        Arc::new(mirror.ok_or_else(|| Error::Unavailable("The server's copy of the repository is gone.".into()))?);
    let (mut remaining, mut is_done) = (MAX_VERSIONS_PER_TASK, true);
    for (module, tags) in modules.iter().filter_map(|module| Some((module, module.source.as_ref()?))) {
        is_done &= sync(app, &mirror, &refs, (module, tags), &mut remaining).await?;
    }
    if is_done {
        Ok(())
    } else {
        repository_tasks::queue(&mut *app.db.acquire().await?, remote.repository.id, RepositoryTask::PublishModules)
            .await
    }
}
