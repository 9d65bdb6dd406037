//! Keeps a job's lease alive, and brings the server's orders.

use std::time::Duration;

use furrow_client::JobClient;
use furrow_model::lifecycle::StepKind;
use furrow_model::protocol::Order;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::halt::{Halt, Result};

#[derive(Clone)]
pub(crate) struct Orders {
    pub interrupt: CancellationToken,
    pub kill: CancellationToken,
}

impl Orders {
    /// For work that can be dropped at any point.
    pub async fn unless_interrupted<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.interrupt.run_until_cancelled(work).await.unwrap_or(Err(Halt::Interrupted))
    }

    fn give(&self, order: Order) {
        if order != Order::Continue {
            self.interrupt.cancel();
        }
        if order == Order::Kill {
            self.kill.cancel();
        }
    }
}

/// Renews the lease until the handle is dropped.
pub(crate) fn keep(client: JobClient, kind: StepKind, orders: Orders) -> AbortOnDropHandle<()> {
    AbortOnDropHandle::new(tokio::spawn(async move {
        let mut known = Order::Continue;
        while known != Order::Kill {
            match client.heartbeat(known).await {
                Ok(order) => known = order,
                // An apply that was given up still has a state to hand in. A plan has nothing.
                Err(error) if error.is_job_ended() || error.is_unauthorized() => {
                    return orders.give(if kind == StepKind::Apply { Order::Interrupt } else { Order::Kill });
                }
                Err(error) => {
                    tracing::warn!("The lease was not renewed. {error}");
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
            }
            orders.give(known);
        }
    }))
}
