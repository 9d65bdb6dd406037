//! The operator for the `Module` and `Workspace` resources of `app.terraform.io/v1alpha2`.
//!
//! Invariant: a reconcile pass can be interrupted anywhere and repeated. The workspaces and runs that it creates are
//! marked with the resource's uid, so that the next pass finds them.

mod controller;
mod convert;
mod leader;
mod lookup;
mod module;
mod object;
mod outputs;
mod report;
mod resources;
mod runs;
mod workspace;

use std::sync::Arc;
use std::time::Duration;

pub use convert::{Conversion, Converted, convert};
use furrow_client::Connection;
use futures::FutureExt;
pub use resources::definitions;
use tokio_util::sync::CancellationToken;

use self::leader::Election;
use self::resources::{Module, Workspace};

pub struct Config {
    pub connection: Connection,
    /// The namespaces to watch. An empty list means all namespaces.
    pub namespaces: Vec<String>,
    pub sync_interval: Duration,
    pub lease_name: String,
    pub lease_duration: Duration,
    /// This operator's name in the leader election. It must be unique, even across restarts in the same pod.
    pub identity: String,
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

struct Context {
    kube: kube::Client,
    config: Config,
    sync_cache: workspace::SyncCache,
}

/// Reconciles resources whenever this operator is the leader, until `stop` is cancelled.
pub async fn run(mut config: Config, stop: CancellationToken) -> Result<(), Error> {
    config.namespaces.retain(|name| !name.is_empty());
    config.namespaces.sort();
    config.namespaces.dedup();
    let kube = kube::Client::try_default().await;
    let kube = kube.map_err(|error| Error(format!("Set KUBECONFIG, or run the operator in a pod. {error}")))?;
    let context = Arc::new(Context { kube, config, sync_cache: Default::default() });
    let mut election = Election::new(&context);
    let work = async {
        controller::check::<Module>(&context).await?;
        controller::check::<Workspace>(&context).await?;
        loop {
            election.acquire().await?;
            tracing::info!("This operator leads, as {}.", context.config.identity);
            let controllers =
                futures::future::join(controller::run::<Module>(&context), controller::run::<Workspace>(&context));
            tokio::select! {
                () = election.keep_renewing() => {
                    tracing::warn!("This operator could not renew its lease, and stands by.");
                }
                _ = controllers => return Err(Error("The watches have ended.".into())),
            }
        }
    };
    let ended = stop.run_until_cancelled(work.boxed()).await;
    election.release().await;
    ended.unwrap_or(Ok(()))
}
