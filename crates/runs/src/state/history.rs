//! Compares two state versions, or follows one resource through a workspace's versions.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, RandomState};

use furrow_model::diff::{self, Row, Sign, Value};
use furrow_model::ids::StateVersionId;
use furrow_model::state::Output;
use furrow_model::state::contents::{Instance, Resource};
use furrow_platform::{Error, Page, Paged, Result};
use furrow_tenancy::access::Permitted;

use super::browse::{Reader, Secrets};
use super::{StateVersion, load};
use crate::Runs;

/// One request for a resource's history reads at most this many versions, or about this many bytes.
const MAX_VERSIONS: i64 = 50;
const MAX_BYTES: i64 = 256 << 20;

pub struct Difference {
    /// The address of a resource instance, or `output.NAME` for an output.
    pub address: String,
    pub sign: Sign,
    pub rows: Vec<Row>,
}

impl Difference {
    fn between(address: String, before: Option<Value>, after: Option<Value>, room: usize) -> Self {
        let sign = match (&before, &after) {
            (None, _) => Sign::Added,
            (_, None) => Sign::Removed,
            _ => Sign::Changed,
        };
        let [mut before, mut after] = [before, after].map(Option::unwrap_or_default);
        diff::hide_copies(&mut [&mut before, &mut after], &|_| false);
        Self { address, sign, rows: diff::between_up_to(&before, &after, room) }
    }
}

fn output_values(outputs: BTreeMap<String, Output>, secrets: &Secrets) -> impl Iterator<Item = (String, Value)> {
    outputs.into_iter().map(|(name, output)| {
        let mut value = Value::start_of_json(output.value.get());
        if output.sensitive {
            value.hide()
        } else {
            value.hide_where(&|text| secrets.are_in(text))
        }
        (format!("output.{name}"), value)
    })
}

/// Maps the address of each wanted resource and output to the result of `keep` for its value.
async fn collect<T: Send + 'static>(
    reader: &Reader<'_>,
    version: &StateVersion,
    is_wanted: impl Fn(&str) -> bool + Clone + Send + 'static,
    keep: impl Fn(Value) -> T + Clone + Send + 'static,
) -> Result<BTreeMap<String, T>> {
    let (wants, keeps) = (is_wanted.clone(), keep.clone());
    let visit = move |all: &mut BTreeMap<String, T>, secrets: &Secrets, resource: &Resource, instance: &Instance| {
        let address = secrets.address(resource, instance);
        if wants(&address) {
            all.insert(address, keeps(secrets.attributes(resource, instance)));
        }
    };
    let (mut all, outputs) = reader.gather(version, visit).await?;
    let outputs = output_values(outputs, reader.secrets()).filter(|(address, _)| is_wanted(address));
    all.extend(outputs.map(|(address, value)| (address, keep(value))));
    Ok(all)
}

/// Returns a page of the differences, sorted by address. Each state is read twice, so that only one page of values is
/// ever in memory.
pub async fn compare(
    app: &Runs,
    from: &Permitted<StateVersion>,
    to: &Permitted<StateVersion>,
    page: Page,
) -> Result<Paged<Difference>> {
    if from.workspace_id != to.workspace_id {
        return Err(Error::NotFound("state version"));
    }
    let (reader, hasher) = (Reader::open(app, to, &format!("difference from {}", from.id)).await?, RandomState::new());
    let hash = move |value: Value| hasher.hash_one(value);
    let (old, new) =
        tokio::try_join!(collect(&reader, from, |_| true, hash.clone()), collect(&reader, to, |_| true, hash))?;
    let differing: BTreeSet<_> =
        old.keys().chain(new.keys()).filter(|it| old.get(*it) != new.get(*it)).cloned().collect();
    let Paged { items: addresses, total, .. } = page.cut(Vec::from_iter(differing));

    let shown = BTreeSet::from_iter(addresses.clone());
    let is_shown = move |address: &str| shown.contains(address);
    let (mut old, mut new) =
        tokio::try_join!(collect(&reader, from, is_shown.clone(), |it| it), collect(&reader, to, is_shown, |it| it))?;
    let items = tokio::task::spawn_blocking(move || {
        let room = diff::rows_for_each(addresses.len());
        addresses
            .into_iter()
            .map(|address| Difference::between(address.clone(), old.remove(&address), new.remove(&address), room))
            .collect()
    });
    Ok(Paged { items: items.await?, page, total })
}

pub async fn previous(app: &Runs, version: &Permitted<StateVersion>) -> Result<Option<Permitted<StateVersion>>> {
    Ok(version.extend_to(back_from(app, version, 2).await?).into_iter().nth(1))
}

/// Returns up to `count` versions, newest first, beginning with `version` itself.
async fn back_from(app: &Runs, version: &StateVersion, count: i64) -> Result<Vec<StateVersion>> {
    let ids = sqlx::query_scalar!(
        "SELECT s.id FROM state_versions s JOIN state_versions start USING (workspace_id)
         WHERE start.id = $1 AND s.position <= start.position AND (s.id = start.id OR NOT (s.is_copy OR start.is_copy))
         ORDER BY s.position DESC LIMIT $2",
        version.id.uuid(),
        count,
    );
    let ids: Vec<_> = ids.fetch_all(&app.db).await?.into_iter().map(StateVersionId::uuid).collect();
    load(&mut *app.db.acquire().await?, &ids).await
}

pub struct History {
    /// Each version that changed the resource, with the change, newest first.
    pub changes: Vec<(StateVersion, Difference)>,
    /// The version to continue from, if older versions have not been read.
    pub older: Option<StateVersionId>,
}

/// Returns a resource's changes from `version` backwards. Versions that the engine encrypted are skipped.
pub async fn of_resource(app: &Runs, version: &Permitted<StateVersion>, address: &str) -> Result<History> {
    let reader = Reader::open(app, version, "history").await?;
    let versions = back_from(app, version, MAX_VERSIONS).await?;
    let mut older = versions.get(MAX_VERSIONS as usize - 1).map(|last| last.id);
    let (mut seen, mut bytes) = (Vec::<(StateVersion, Option<Value>)>::new(), 0);
    for version in versions.into_iter().filter(|version| version.resources.is_some()) {
        if bytes > MAX_BYTES && seen.len() > 1 {
            older = seen.last().map(|(last, _)| last.id);
            break;
        }
        let wanted = address.to_owned();
        let value = collect(&reader, &version, move |address| address == wanted, |it| it).await?.remove(address);
        // A value that was cut takes the most memory that one can, so few of those are held at once.
        bytes += if value.as_ref().and_then(Value::omitted_part).is_some() { MAX_BYTES / 2 } else { 0 } + version.size;
        seen.push((version, value));
    }
    let address = address.to_owned();
    let changes = tokio::task::spawn_blocking(move || {
        // The workspace's first version is compared with an empty state.
        let befores = seen.iter().skip(1).map(|(_, value)| value.clone()).chain(older.is_none().then_some(None));
        let changed = seen.iter().zip(befores).filter(|((_, after), before)| after != before);
        let room = diff::rows_for_each(changed.clone().count());
        changed
            .map(|((version, after), before)| {
                (version.clone(), Difference::between(address.clone(), before, after.clone(), room))
            })
            .collect()
    });
    Ok(History { changes: changes.await?, older })
}
