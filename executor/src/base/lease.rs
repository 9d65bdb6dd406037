//! Renews a job's lease, and receives the server's orders to interrupt or kill the job.

use std::time::Duration;

use furrow_client::JobClient;
use furrow_model::protocol::Order;
use furrow_model::run::lifecycle::StepKind;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::error::{JobError, Result};

#[derive(Clone)]
pub(crate) struct CancelSignal {
    pub interrupt: CancellationToken,
    pub kill: CancellationToken,
}

impl CancelSignal {
    /// Runs `work`, and drops it if the job is interrupted. Use it only for work that can stop at any point.
    pub async fn unless_interrupted<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.interrupt.run_until_cancelled(work).await.unwrap_or(Err(JobError::Interrupted))
    }

    fn obey(&self, order: Order) {
        if order != Order::Continue {
            self.interrupt.cancel();
        }
        if order == Order::Kill {
            self.kill.cancel();
        }
    }
}

/// Renews the lease until the handle is dropped.
pub(crate) fn keep_alive(client: JobClient, kind: StepKind, cancel: CancelSignal) -> AbortOnDropHandle<()> {
    AbortOnDropHandle::new(tokio::spawn(async move {
        let mut known = Order::Continue;
        while known != Order::Kill {
            match client.heartbeat(known).await {
                Ok(order) => known = order,
                // The server has given up on the job. Interrupt an apply, so that it can still upload its state. Kill a
                // plan, which has nothing to save.
                Err(error) if error.is_job_ended() || error.is_unauthorized() => {
                    return cancel.obey(if kind == StepKind::Apply { Order::Interrupt } else { Order::Kill });
                }
                Err(error) => {
                    tracing::warn!("The lease was not renewed. {error}");
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
            }
            cancel.obey(known);
        }
    }))
}
