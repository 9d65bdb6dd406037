//! Looking inside one state version. It takes the right to read the state, and still shows no sensitive value.

use std::collections::BTreeMap;

use furrow_model::contents::{self, Instance, Resource};
use furrow_model::diff::{self, Row, Value};
use furrow_model::graph::{self, Dependencies};
use furrow_model::ids::WorkspaceId;
use furrow_model::state::Output;
use tokio::sync::Semaphore;

use super::StateVersion;
use crate::access::{Action, Permitted};
use crate::variables::secrets;
use crate::{App, Error, Page, Paged, Result};

/// A large state keeps a core busy for seconds.
static READING: Semaphore = Semaphore::const_new(2);

/// Proof that the caller may read a workspace's states, and that the audit log knows.
pub(super) struct Reader<'a> {
    app: &'a App,
    secrets: Secrets,
}

/// The workspace's secrets, present and former, which the code may not have marked.
#[derive(Clone)]
pub(super) struct Secrets(furrow_model::secrets::Secrets);

impl Secrets {
    pub(super) async fn of(app: &App, workspace: WorkspaceId) -> Result<Self> {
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
    pub(super) async fn open(app: &'a App, version: &Permitted<StateVersion>, view: &str) -> Result<Self> {
        version.require(Action::ReadState)?;
        let act = version.did("state.browse").on(version.id, &format!("serial {}", version.serial));
        act.with(serde_json::json!({"view": view})).record_alone(app).await?;
        Self::unchecked(app, version.workspace_id).await
    }

    /// For a caller that checks another right, and makes its own entry.
    pub(super) async fn unchecked(app: &'a App, workspace: WorkspaceId) -> Result<Self> {
        Ok(Self { app, secrets: Secrets::of(app, workspace).await? })
    }

    pub(super) fn secrets(&self) -> &Secrets {
        &self.secrets
    }

    /// Returns what `visit` has gathered, and the outputs.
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
            // The parser's own words could quote a value.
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
    /// Its address without instance keys.
    pub block: String,
    pub module: String,
    pub kind: String,
    pub name: String,
    pub provider: String,
    pub is_tainted: bool,
    pub dependencies: Vec<String>,
    pub attributes: Vec<Row>,
}

impl Entry {
    /// In quotes, or `(sensitive)`.
    pub fn id(&self) -> Option<&str> {
        self.attributes.iter().find(|row| row.path == "id")?.after.as_deref()
    }
}

/// Which addresses are wanted.
pub enum Wanted {
    /// In any letter case, or a block's whole address.
    Part(String),
    Whole(String),
}

/// In the state's own order.
pub async fn resources(
    app: &App,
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
                items.push(Entry {
                    address,
                    block: resource.block(),
                    module: secrets.mask_address(&resource.module),
                    kind: resource.kind.clone(),
                    name: resource.name.clone(),
                    provider: resource.provider().to_owned(),
                    is_tainted: instance.is_tainted(),
                    dependencies: instance.dependencies.clone().unwrap_or_default(),
                    attributes: diff::listing(&secrets.attributes(resource, instance)),
                });
            }
            *total += usize::from(is_wanted);
        };
    let ((total, items), _) = Reader::open(app, version, "resources").await?.gather(version, visit).await?;
    Ok(Paged { items, page, total: total as i64 })
}

/// What each block depends on directly, and how many instances it has.
pub async fn dependencies(
    app: &App,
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
