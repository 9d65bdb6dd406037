//! Publishing a repository's tags as versions of its modules.

use std::collections::BTreeMap;
use std::sync::Arc;

use furrow_model::modules;
use furrow_vcs::{Mirror, Refs};
use futures::StreamExt;
use semver::Version;
use sqlx::types::Json;
use tokio_util::io::ReaderStream;

use super::outbox::{self, Task};
use super::repositories::Remote;
use super::short;
use crate::access::Protected;
use crate::audit::Act;
use crate::registry::modules::{Module, Refusal, Refusals, Tags, Which, load};
use crate::registry::versions::{Draft, PUBLISH};
use crate::{App, Error, Result};

/// Then the repository's other work, such as a push, gets its turn.
const AT_ONCE: usize = 20;
const AMBIGUOUS: &str = "Several tags name";

/// The tags that name each version, with their commits.
fn candidates<'a>(refs: &'a Refs, prefix: &str) -> BTreeMap<Version, Vec<(&'a str, &'a str)>> {
    let mut found = BTreeMap::<_, Vec<_>>::new();
    for (tag, commit) in refs.iter().filter_map(|(name, commit)| Some((name.strip_prefix("refs/tags/")?, commit))) {
        // `vpc` is as good as `vpc/` or `vpc-`.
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
    app: &App,
    mirror: Arc<Mirror>,
    (module, tags): (&Module, &Tags),
    version: &str,
    from: (&str, &str),
) -> Result<()> {
    let (commit, folder) = (from.1.to_owned(), tags.folder.clone());
    let packed = tokio::task::spawn_blocking(move || mirror.pack_module(&commit, &folder)).await??;
    let packed = packed.map_err(|why| Error::invalid("", why))?;
    let draft =
        Draft::of(app, ReaderStream::new(tokio::fs::File::from_std(packed.file)).boxed(), Some(packed.folder)).await?;
    draft.publish(app, module, version, Some(from), Act::by_server(PUBLISH).within(module.scope())).await
}

/// Returns whether all of the module's tags have been dealt with.
async fn sync(
    app: &App,
    mirror: &Arc<Mirror>,
    refs: &Refs,
    (module, tags): (&Module, &Tags),
    room: &mut usize,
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
            None if *room == 0 => {
                is_done = false;
                continue;
            }
            None => {
                *room -= 1;
                let published = publish_one(app, mirror.clone(), (module, tags), &version, first).await;
                let Err(why) = published.map(Ok).or_else(Error::into_refusal)? else { continue };
                why
            }
        };
        refusals.insert(first.0.to_owned(), Refusal { commit: first.1.to_owned(), why });
    }
    // Unless its settings have changed meanwhile, which has queued this again.
    sqlx::query!(
        "UPDATE modules SET refusals = $2, synced_at = CASE WHEN $3 THEN now() END
         WHERE id = $1 AND repository_id = $4 AND folder = $5 AND tag_prefix = $6",
        module.id.uuid(),
        Json(refusals) as _,
        is_done,
        tags.repository.uuid(),
        tags.folder,
        tags.prefix,
    )
    .execute(&app.db)
    .await?;
    Ok(is_done)
}

pub(super) async fn publish(app: &App, remote: &Remote) -> Result<()> {
    let modules = load(app, Which::From(remote.repository.id)).await?;
    if modules.is_empty() {
        return Ok(());
    }
    let route = remote.route()?;
    let refs = route.fetched(app).await?.refs()?;
    // Without its lock, so that no job waits for the packing.
    let mirror = app.mirrors.peek(&route.owner(), &route.address);
    let mirror =
        Arc::new(mirror.ok_or_else(|| Error::Unavailable("The server's copy of the repository is gone.".into()))?);
    let (mut room, mut is_done) = (AT_ONCE, true);
    for (module, tags) in modules.iter().filter_map(|module| Some((module, module.source.as_ref()?))) {
        is_done &= sync(app, &mirror, &refs, (module, tags), &mut room).await?;
    }
    if is_done {
        Ok(())
    } else {
        outbox::queue(&mut *app.db.acquire().await?, remote.repository.id, Task::Publish).await
    }
}
