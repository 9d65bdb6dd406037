//! One custom resource during a reconcile pass, with access to the other objects in its namespace.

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
use super::report::{Report, ReportContext, Result};
use super::resources::{Condition, KeyRef, Token, without_nulls};
use crate::describe;

pub struct Object {
    pub context: Arc<Context>,
    pub kind: ApiResource,
    /// The resource as it was when the pass began.
    pub fetched: DynamicObject,
    namespace: String,
}

/// The value of a key in a Secret or a ConfigMap.
pub struct Entry {
    pub text: String,
    /// An identifier that changes whenever the value does, and reveals nothing about the value.
    pub version: String,
}

impl Object {
    pub async fn fetch(context: Arc<Context>, kind: ApiResource, seen: &DynamicObject) -> Result<Option<Self>> {
        let namespace = seen.namespace().unwrap_or_default();
        let api = Api::<DynamicObject>::namespaced_with(context.kube.clone(), &namespace, &kind);
        Ok(api.get_opt(&seen.name_any()).await?.map(|fetched| Self { context, kind, fetched, namespace }))
    }

    pub fn title(&self) -> String {
        format!("{} {}/{}", self.kind.kind, self.namespace, self.fetched.name_any())
    }

    pub fn uid(&self) -> &str {
        self.fetched.metadata.uid.as_deref().unwrap_or_default()
    }

    pub fn generation(&self) -> i64 {
        self.fetched.metadata.generation.unwrap_or_default()
    }

    pub fn annotation(&self, name: &str) -> Option<&str> {
        self.fetched.annotations().get(name).map(|text| text.trim())
    }

    /// Returns the API for objects of kind `K` in this resource's namespace.
    pub fn namespaced_api<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(&self) -> Api<K> {
        Api::namespaced(self.context.kube.clone(), &self.namespace)
    }

    pub fn untyped_api(&self, kind: &ApiResource) -> Api<DynamicObject> {
        Api::namespaced_with(self.context.kube.clone(), &self.namespace, kind)
    }

    /// Builds a JSON patch that fails if the resource has been replaced by another with the same name.
    fn patch_for_this_uid(&self, operations: Vec<Value>) -> Patch<()> {
        let guard = json!({"op": "test", "path": "/metadata/uid", "value": self.uid()});
        let all = Value::from_iter([guard].into_iter().chain(operations));
        Patch::Json(serde_json::from_value(all).expect("the operations are well formed"))
    }

    pub async fn edit(&self, operations: Vec<Value>) -> Result<()> {
        let api = self.untyped_api(&self.kind);
        api.patch(&self.fetched.name_any(), &PatchParams::default(), &self.patch_for_this_uid(operations)).await?;
        Ok(())
    }

    pub async fn save(&self, status: &(impl Serialize + Sync)) -> Result<()> {
        let patch =
            self.patch_for_this_uid(vec![json!({"op": "add", "path": "/status", "value": without_nulls(status)})]);
        self.untyped_api(&self.kind).patch_status(&self.fetched.name_any(), &PatchParams::default(), &patch).await?;
        Ok(())
    }

    pub async fn add_finalizer(&self, name: &str) -> Result<()> {
        self.set_finalizers(self.fetched.finalizers().iter().map(String::as_str).chain([name]).collect()).await
    }

    pub async fn remove_finalizer(&self, name: &str) -> Result<()> {
        self.set_finalizers(self.fetched.finalizers().iter().map(String::as_str).filter(|it| *it != name).collect())
            .await
    }

    async fn set_finalizers(&self, all: Vec<&str>) -> Result<()> {
        let path = "/metadata/finalizers";
        let unchanged = json!({"op": "test", "path": path, "value": self.fetched.metadata.finalizers});
        self.edit(vec![unchanged, json!({"op": "add", "path": path, "value": all})]).await
    }

    pub async fn publish_event(&self, condition: &Condition, is_warning: bool) {
        tracing::info!("{}: {}", self.title(), condition.message);
        let instance = Some(self.context.config.identity.clone());
        // Use a new recorder each time. A reused one would merge a new message into its last event with the same
        // reason.
        let recorder =
            Recorder::new(self.context.kube.clone(), Reporter { controller: "furrow-operator".into(), instance });
        let event = Event {
            type_: if is_warning { EventType::Warning } else { EventType::Normal },
            reason: condition.reason.clone(),
            note: Some(condition.message.clone()),
            action: "Reconcile".into(),
            secondary: None,
        };
        if let Err(error) = recorder.publish(&event, &self.fetched.object_ref(&self.kind)).await {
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
        let found = self.namespaced_api::<Secret>().get_opt(&at.name).await?;
        entry(at, found.as_ref(), |secret| Some(secret.data.as_ref()?.get(&at.key)?.0.clone()))
    }

    pub async fn config_map(&self, at: &KeyRef) -> Result<Option<Entry>> {
        let found = self.namespaced_api::<ConfigMap>().get_opt(&at.name).await?;
        entry(at, found.as_ref(), |map| {
            let text = map.data.as_ref().and_then(|data| data.get(&at.key)).map(|text| text.clone().into_bytes());
            text.or_else(|| Some(map.binary_data.as_ref()?.get(&at.key)?.0.clone()))
        })
    }
}

/// Reads a key from a Secret or ConfigMap. Returns `None` if the key is optional and missing.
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
