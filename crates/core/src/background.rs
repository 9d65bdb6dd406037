//! Work that waits in a table until some server takes it.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;
use uuid::Uuid;

use crate::{App, Result};

/// Catches leases that have run out.
const SWEEP: Duration = Duration::from_secs(5);

/// A piece of work under a lease. If it fails or its server dies, it is taken again once the lease has run out.
pub(crate) trait Chore: Sized + Send + 'static {
    /// What is woken when there may be more to take.
    const TOPIC: Uuid;
    const AT_ONCE: usize;

    fn claim(app: &App) -> impl Future<Output = Result<Option<Self>>> + Send;

    fn perform(self, app: &App) -> impl Future<Output = Result<()>> + Send;
}

pub(crate) async fn work<C: Chore>(app: App) {
    let slots = Arc::new(Semaphore::new(C::AT_ONCE));
    loop {
        let mut watch = app.wakeups.watch(C::TOPIC, SWEEP);
        while let Ok(slot) = slots.clone().acquire_owned().await {
            let Ok(Some(chore)) = C::claim(&app).await else { break };
            let app = app.clone();
            tokio::spawn(async move {
                if let Err(error) = chore.perform(&app).await {
                    tracing::warn!("Some background work will be done again. {error}");
                }
                drop(slot);
            });
        }
        watch.woken().await;
    }
}
