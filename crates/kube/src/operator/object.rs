//! One resource during one pass, and what it reads and writes in its namespace.

use std::sync::Arc;

use furrow_client::ApiClient;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::api::{ApiResource, DynamicObject, Patch, PatchParams};
use kube::runtime::events::{Event, EventType, Recorder, Reporter};
use kube::{Api, Resource, ResourceExt};
use serde::Serialize;
use serde_json::{Value, json};

use super::Context;
use super::report::{About, Report, Result};
use super::resources::{Condition, KeyRef, Token, pruned};
use crate::describe;

pub struct Object {
    pub context: Arc<Context>,
    pub kind: ApiResource,
    /// As it was when the pass began.
    pub now: DynamicObject,
    namespace: String,
}

/// The value of a key in a Secret or a ConfigMap.
pub struct Entry {
    pub text: String,
    /// Changes with the value, and tells nothing of it.
    pub version: String,
}

impl Object {
    pub async fn fetch(context: Arc<Context>, kind: ApiResource, seen: &DynamicObject) -> Result<Option<Self>> {
        let namespace = seen.namespace().unwrap_or_default();
        let api = Api::<DynamicObject>::namespaced_with(context.kube.clone(), &namespace, &kind);
        Ok(api.get_opt(&seen.name_any()).await?.map(|now| Self { context, kind, now, namespace }))
    }

    pub fn title(&self) -> String {
        format!("{} {}/{}", self.kind.kind, self.namespace, self.now.name_any())
    }

    pub fn uid(&self) -> &str {
        self.now.metadata.uid.as_deref().unwrap_or_default()
    }

    pub fn generation(&self) -> i64 {
        self.now.metadata.generation.unwrap_or_default()
    }

    pub fn annotation(&self, name: &str) -> Option<&str> {
        self.now.annotations().get(name).map(|text| text.trim())
    }

    /// Objects of another kind in its namespace.
    pub fn beside<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(&self) -> Api<K> {
        Api::namespaced(self.context.kube.clone(), &self.namespace)
    }

    pub fn beside_untyped(&self, kind: &ApiResource) -> Api<DynamicObject> {
        Api::namespaced_with(self.context.kube.clone(), &self.namespace, kind)
    }

    /// A JSON patch that a namesake, made since, does not take.
    fn guarded(&self, operations: Vec<Value>) -> Patch<()> {
        let guard = json!({"op": "test", "path": "/metadata/uid", "value": self.uid()});
        let all = Value::from_iter([guard].into_iter().chain(operations));
        Patch::Json(serde_json::from_value(all).expect("the operations are well formed"))
    }

    pub async fn edit(&self, operations: Vec<Value>) -> Result<()> {
        let api = self.beside_untyped(&self.kind);
        api.patch(&self.now.name_any(), &PatchParams::default(), &self.guarded(operations)).await?;
        Ok(())
    }

    pub async fn save(&self, status: &(impl Serialize + Sync)) -> Result<()> {
        let patch = self.guarded(vec![json!({"op": "add", "path": "/status", "value": pruned(status)})]);
        self.beside_untyped(&self.kind).patch_status(&self.now.name_any(), &PatchParams::default(), &patch).await?;
        Ok(())
    }

    pub async fn add_finalizer(&self, name: &str) -> Result<()> {
        self.set_finalizers(self.now.finalizers().iter().map(String::as_str).chain([name]).collect()).await
    }

    pub async fn remove_finalizer(&self, name: &str) -> Result<()> {
        self.set_finalizers(self.now.finalizers().iter().map(String::as_str).filter(|it| *it != name).collect()).await
    }

    async fn set_finalizers(&self, all: Vec<&str>) -> Result<()> {
        let path = "/metadata/finalizers";
        let unchanged = json!({"op": "test", "path": path, "value": self.now.metadata.finalizers});
        self.edit(vec![unchanged, json!({"op": "add", "path": path, "value": all})]).await
    }

    pub async fn announce(&self, condition: &Condition, is_warning: bool) {
        tracing::info!("{}: {}", self.title(), condition.message);
        let instance = Some(self.context.config.identity.clone());
        // A recorder that is kept would fold a new message into its last event of the same reason.
        let recorder =
            Recorder::new(self.context.kube.clone(), Reporter { controller: "furrow-operator".into(), instance });
        let event = Event {
            type_: if is_warning { EventType::Warning } else { EventType::Normal },
            reason: condition.reason.clone(),
            note: Some(condition.message.clone()),
            action: "Reconcile".into(),
            secondary: None,
        };
        if let Err(error) = recorder.publish(&event, &self.now.object_ref(&self.kind)).await {
            tracing::warn!("{}: its event is lost. {}", self.title(), describe(&error));
        }
    }

    pub async fn connect(&self, token: &Token) -> Result<ApiClient> {
        let entry = self.secret(&token.secret_key_ref).await.about("spec.token")?;
        let text = entry.map(|it| it.text).unwrap_or_default();
        let text = text.trim_start_matches('\u{feff}').trim();
        if text.is_empty() || !text.bytes().all(|byte| byte.is_ascii_graphic()) {
            let KeyRef { name, key, .. } = &token.secret_key_ref;
            return Err(Report::missing(format!("spec.token: The key {key} of the Secret {name} must hold one word.")));
        }
        Ok(ApiClient::new(self.context.config.connection.clone(), text.to_owned()))
    }

    pub async fn secret(&self, at: &KeyRef) -> Result<Option<Entry>> {
        let found = self.beside::<Secret>().get_opt(&at.name).await?;
        entry(at, found.as_ref(), |secret| Some(secret.data.as_ref()?.get(&at.key)?.0.clone()))
    }

    pub async fn config_map(&self, at: &KeyRef) -> Result<Option<Entry>> {
        let found = self.beside::<ConfigMap>().get_opt(&at.name).await?;
        entry(at, found.as_ref(), |map| {
            let text = map.data.as_ref().and_then(|data| data.get(&at.key)).map(|text| text.clone().into_bytes());
            text.or_else(|| Some(map.binary_data.as_ref()?.get(&at.key)?.0.clone()))
        })
    }
}

/// `None` if it is optional and not there.
fn entry<K: Resource<DynamicType = ()>>(
    at: &KeyRef,
    holder: Option<&K>,
    read: impl FnOnce(&K) -> Option<Vec<u8>>,
) -> Result<Option<Entry>> {
    let (kind, KeyRef { name, key, optional }) = (K::kind(&()), at);
    let why = match holder.map(|holder| (holder, read(holder).map(String::from_utf8))) {
        Some((holder, Some(Ok(text)))) => {
            let version = [holder.uid(), holder.resource_version(), Some(key.clone())];
            return Ok(Some(Entry { text, version: version.map(Option::unwrap_or_default).join("/") }));
        }
        Some((_, Some(Err(_)))) => format!("The key {key} of the {kind} {name} is not UTF-8 text."),
        _ if *optional == Some(true) => return Ok(None),
        Some(_) => format!("The {kind} {name} has no key {key}."),
        None => format!("This namespace has no {kind} {name}."),
    };
    Err(Report::missing(why))
}
