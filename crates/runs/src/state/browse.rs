//! Lists the resources and dependencies in a state version. This needs the right to read state, but still shows no
//! sensitive values.

use std::collections::BTreeMap;

use furrow_model::diff::{self, Row, Value};
use furrow_model::ids::WorkspaceId;
use furrow_model::state::Output;
use furrow_model::state::contents::{self, Instance, Resource};
use furrow_model::state::graph::{self, Dependencies};
use furrow_platform::{Error, Page, Paged, Result};
use furrow_tenancy::access::{Action, Permitted};
use furrow_tenancy::variables::secrets;
use tokio::sync::Semaphore;

use super::StateVersion;
use crate::Runs;

/// Limits concurrent reads, since parsing a large state keeps a core busy for seconds.
static READING: Semaphore = Semaphore::const_new(2);

/// Proof that the caller may read a workspace's states, and that the read is in the audit log.
pub(super) struct Reader<'a> {
    app: &'a Runs,
    secrets: Secrets,
}

/// The workspace's current and former secrets. They are hidden even where the code does not mark them as sensitive.
#[derive(Clone)]
pub(super) struct Secrets(furrow_model::variables::secrets::Secrets);

impl Secrets {
    pub(super) async fn of(app: &Runs, workspace: WorkspaceId) -> Result<Self> {
        secrets::in_states(app, workspace).await.map(Self)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn are_in(&self, text: &str) -> bool {
        self.0.are_in(text)
    }

    pub(super) fn mask_address(&self, address: &str) -> String {
        self.0.mask_address(address)
    }

    pub(super) fn attributes(&self, resource: &Resource, instance: &Instance) -> Value {
        resource.attributes(instance, &|text| self.are_in(text))
    }

    pub(super) fn address(&self, resource: &Resource, instance: &Instance) -> String {
        self.mask_address(&resource.address(instance))
    }
}

impl<'a> Reader<'a> {
    pub(super) async fn open(app: &'a Runs, version: &Permitted<StateVersion>, view: &str) -> Result<Self> {
        version.require(Action::ReadState)?;
        let audit_entry = version.audit("state.browse").on(version.id, &format!("serial {}", version.serial));
        audit_entry.with(serde_json::json!({"view": view})).record_alone(app).await?;
        Self::unchecked(app, version.workspace_id).await
    }

    /// Skips the check and the audit entry, for a caller that checks another right and records its own entry.
    pub(super) async fn unchecked(app: &'a Runs, workspace: WorkspaceId) -> Result<Self> {
        Ok(Self { app, secrets: Secrets::of(app, workspace).await? })
    }

    pub(super) fn secrets(&self) -> &Secrets {
        &self.secrets
    }

    /// Calls `visit` for each resource instance. Returns what `visit` has collected, and the state's outputs.
    pub(super) async fn gather<T: Default + Send + 'static>(
        &self,
        version: &StateVersion,
        mut visit: impl FnMut(&mut T, &Secrets, &Resource, &Instance) + Send + 'static,
    ) -> Result<(T, BTreeMap<String, Output>)> {
        if version.resources.is_none() {
            let why = format!("The engine has encrypted serial {}, so Furrow cannot look inside it.", version.serial);
            return Err(Error::Conflict(why));
        }
        let turn = READING.acquire().await;
        let (state, secrets) = (self.app.blobs.blocking_reader(version.blob_id).await?, self.secrets.clone());
        let read = tokio::task::spawn_blocking(move || {
            let (_turn, mut gathered) = (turn, T::default());
            let outputs =
                contents::read(state, |resource, instance| visit(&mut gathered, &secrets, resource, instance));
            outputs.map(|outputs| (gathered, outputs))
        });
        read.await?.map_err(|error| match error.classify() {
            serde_json::error::Category::Io => Error::Unavailable(format!("The state cannot be read: {error}.")),
            // The parser's own message is not shown, because it could quote a sensitive value.
            _ => Error::Conflict(format!(
                "Serial {} has a resource of an unknown form at line {}.",
                version.serial,
                error.line()
            )),
        })
    }
}

/// One instance of a resource or of a data source.
pub struct Entry {
    pub address: String,
    /// The address without instance keys.
    pub block: String,
    pub module: String,
    pub kind: String,
    pub name: String,
    pub provider: String,
    pub is_tainted: bool,
    pub dependencies: Vec<String>,
    /// The `id` attribute in quotes, or `(sensitive)`.
    pub id: Option<String>,
    /// The more resources a page has, the sooner these are cut.
    pub attributes: Vec<Row>,
}

/// A filter on resource addresses.
pub enum Wanted {
    /// Matches an address that contains the text in any letter case, or whose block has exactly this address.
    Part(String),
    Whole(String),
}

/// Lists the matching resource instances in the order that the state has them.
pub async fn resources(
    app: &Runs,
    version: &Permitted<StateVersion>,
    wanted: Wanted,
    page: Page,
) -> Result<Paged<Entry>> {
    let visit =
        move |(total, items): &mut (usize, Vec<Entry>), secrets: &Secrets, resource: &Resource, instance: &Instance| {
            let address = secrets.address(resource, instance);
            let is_wanted = match &wanted {
                Wanted::Part(part) => {
                    address.to_lowercase().contains(&part.trim().to_lowercase()) || resource.block() == *part
                }
                Wanted::Whole(whole) => address == *whole,
            };
            if is_wanted && page.range().contains(total) {
                let mut attributes = secrets.attributes(resource, instance);
                let id = attributes.child(&"id".into()).and_then(|id| diff::listing(id, 1).into_iter().next()?.after);
                items.push(Entry {
                    id,
                    address,
                    block: resource.block(),
                    module: secrets.mask_address(&resource.module),
                    kind: resource.kind.clone(),
                    name: resource.name.clone(),
                    provider: resource.provider().to_owned(),
                    is_tainted: instance.is_tainted(),
                    dependencies: instance.dependencies.clone().unwrap_or_default(),
                    attributes: diff::listing(&attributes, diff::rows_for_each(page.size as usize)),
                });
            }
            *total += usize::from(is_wanted);
        };
    let ((total, items), _) = Reader::open(app, version, "resources").await?.gather(version, visit).await?;
    Ok(Paged { items, page, total: total as i64 })
}

/// What each block depends on directly, and how many instances it has.
pub async fn dependencies(
    app: &Runs,
    version: &Permitted<StateVersion>,
) -> Result<(Dependencies, BTreeMap<String, usize>)> {
    let visit = |(all, counts): &mut (Dependencies, BTreeMap<String, usize>),
                 _: &Secrets,
                 resource: &Resource,
                 instance: &Instance| {
        all.entry(resource.block()).or_default().extend(instance.dependencies.iter().flatten().cloned());
        *counts.entry(resource.block()).or_default() += 1;
    };
    let ((all, counts), _) = Reader::open(app, version, "graph").await?.gather(version, visit).await?;
    Ok((tokio::task::spawn_blocking(move || graph::direct(&all)).await?, counts))
}
