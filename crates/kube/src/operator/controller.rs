//! The steps of a reconcile pass that all kinds share: pausing, the finalizer, the `Ready` condition and its event.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use kube::api::{ApiResource, DynamicObject, ListParams};
use kube::runtime::controller::{self, Action, Controller};
use kube::runtime::watcher;
use kube::{Api, Resource, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::object::Object;
use super::report::{Phase, Report, Result};
use super::resources::{Condition, without_nulls};
use super::{Context, Error};
use crate::describe;

const PAUSED: &str = "app.terraform.io/paused";
/// The limit applies to each kind in each watched namespace.
const MAX_CONCURRENT_PASSES: u16 = 16;

pub trait Reconciler: Resource<DynamicType = ()> + 'static {
    type Spec: DeserializeOwned + Send + Sync;
    type Status: Default + Serialize + DeserializeOwned + Send + Sync;
    const FINALIZER: &str;

    fn conditions(status: &mut Self::Status) -> &mut Option<Vec<Condition>>;

    fn reconcile(
        object: &Object,
        spec: &Self::Spec,
        status: &mut Self::Status,
    ) -> impl Future<Output = Result<Report>> + Send;

    /// Cleans up for a deleted resource. Succeeds once the finalizer may be removed.
    fn finalize(
        object: &Object,
        spec: &Self::Spec,
        status: &mut Self::Status,
    ) -> impl Future<Output = Result<()>> + Send;
}

/// Returns the APIs to watch. They are untyped, so that one resource that does not parse cannot stop the whole watch.
fn watched_apis<K: Reconciler>(context: &Context) -> Vec<Api<DynamicObject>> {
    let (kube, kind) = (|| context.kube.clone(), ApiResource::erase::<K>(&()));
    match &context.config.namespaces[..] {
        [] => vec![Api::all_with(kube(), &kind)],
        names => names.iter().map(|name| Api::namespaced_with(kube(), name, &kind)).collect(),
    }
}

/// Checks at start-up that the kind can be listed. A watch would retry forever instead of failing.
pub async fn check<K: Reconciler>(context: &Context) -> std::result::Result<(), Error> {
    for api in watched_apis::<K>(context) {
        api.list(&ListParams::default().limit(1)).await.map_err(|error| match error {
            kube::Error::Api(status) if status.code == 404 => Error(format!(
                "The cluster has no {} of {}. Run: furrow operator crds | kubectl apply -f -",
                K::kind(&()),
                K::api_version(&())
            )),
            error => Error(describe(&error)),
        })?;
    }
    Ok(())
}

pub async fn run<K: Reconciler>(context: &Arc<Context>) {
    let retry = |seen: Arc<DynamicObject>, error: &Error, _: Arc<Context>| {
        tracing::warn!("{} {}/{}: {error}", K::kind(&()), seen.namespace().unwrap_or_default(), seen.name_any());
        Action::requeue(Duration::from_secs(5))
    };
    let controllers = watched_apis::<K>(context).into_iter().map(|api| {
        Controller::new_with(api, watcher::Config::default(), ApiResource::erase::<K>(&()))
            .with_config(controller::Config::default().concurrency(MAX_CONCURRENT_PASSES))
            .run(reconcile::<K>, retry, context.clone())
            .boxed()
    });
    let mut passes = futures::stream::select_all(controllers);
    while let Some(ended) = passes.next().await {
        if let Err(controller::Error::QueueError(error)) = ended {
            tracing::warn!("The watch on {} has failed, and will begin again: {error}", K::plural(&()));
        }
    }
}

async fn reconcile<K: Reconciler>(
    seen: Arc<DynamicObject>,
    context: Arc<Context>,
) -> std::result::Result<Action, Error> {
    let requeue_after = reconcile_once::<K>(&seen, context).await.map_err(|report| Error(report.message))?;
    Ok(requeue_after.map_or(Action::await_change(), Action::requeue))
}

/// Reconciles one resource, and returns the delay until the next pass. Returns an error only for failures that cannot
/// be written to the status.
async fn reconcile_once<K: Reconciler>(seen: &DynamicObject, context: Arc<Context>) -> Result<Option<Duration>> {
    // Fetch the resource again, because the watch may not have seen the status that the last pass wrote.
    let Some(object) = Object::fetch(context, ApiResource::erase::<K>(&()), seen).await? else { return Ok(None) };
    let is_deleted = object.fetched.metadata.deletion_timestamp.is_some();
    if !object.fetched.finalizers().iter().any(|it| it == K::FINALIZER) {
        if is_deleted {
            return Ok(None);
        }
        object.add_finalizer(K::FINALIZER).await?;
    }
    // The parser's message is dropped, because it may quote a value.
    let unreadable = |_| Report::invalid("The spec does not fit the definition that `furrow operator crds` prints.");
    let spec = serde_json::from_value::<K::Spec>(object.fetched.data["spec"].clone()).map_err(unreadable);
    let mut status: K::Status = serde_json::from_value(object.fetched.data["status"].clone()).unwrap_or_default();
    let report = match spec {
        _ if object.annotation(PAUSED) == Some("true") => {
            Report::new(Phase::Paused, "Paused", format!("The annotation {PAUSED} is set."))
        }
        Err(report) => report,
        // Check for deletion first. It raises the generation too, and would otherwise look like a changed spec.
        Ok(spec) if is_deleted => match K::finalize(&object, &spec, &mut status).await {
            Ok(()) => return object.remove_finalizer(K::FINALIZER).await.map(|()| None),
            Err(report) => report,
        },
        Ok(spec) => K::reconcile(&object, &spec, &mut status).await.unwrap_or_else(|report| report),
    };

    let before = K::conditions(&mut status).take().into_iter().flatten().next();
    let condition = report.condition(object.generation(), before.as_ref());
    *K::conditions(&mut status) = Some(vec![condition.clone()]);
    if without_nulls(&status) != object.fetched.data["status"] {
        object.save(&status).await?;
    }
    if before.is_none_or(|it| it.reason != condition.reason || it.message != condition.message) {
        object.publish_event(&condition, report.is_warning()).await;
    }
    Ok(Some(report.requeue_after(&condition, object.context.config.sync_interval)))
}
