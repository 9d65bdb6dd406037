//! Runs work that needs its own thread and runtime.

use tokio::sync::oneshot;

use crate::Error;

/// Resolves when its [`Worker`] is dropped or told to stop.
pub(crate) type Stop = oneshot::Receiver<()>;

/// A thread that may block. It has its own runtime, so every task that the work spawned is dropped when the work ends.
pub(crate) struct Worker {
    stop: oneshot::Sender<()>,
    result: oneshot::Receiver<Result<(), Error>>,
}

impl Worker {
    /// Starts `work` on a new thread. `held` is dropped only after all of the work's tasks are gone.
    pub fn spawn<F: Future<Output = Result<(), Error>>>(
        name: &str,
        held: impl Send + 'static,
        work: impl FnOnce(Stop) -> F + Send + 'static,
    ) -> Result<Self, Error> {
        let (stop, stop_requested) = oneshot::channel();
        let (report, result) = oneshot::channel();
        let run = move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            let result = runtime.map_err(Error::Thread).and_then(|runtime| runtime.block_on(work(stop_requested)));
            drop(held);
            let _ = report.send(result);
        };
        std::thread::Builder::new().name(name.to_owned()).spawn(run).map_err(Error::Thread)?;
        Ok(Self { stop, result })
    }

    pub async fn join(self) -> Result<(), Error> {
        let Self { stop: _keep_going, result } = self;
        result.await.expect("the worker does not panic")
    }

    pub async fn stop(self) {
        drop(self.stop);
        let _ = self.result.await;
    }
}
