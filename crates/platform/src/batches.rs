//! Serves concurrent requests of one kind together, so that they share their statements and their commit.
//!
//! No request waits for a batch to fill. The first one starts at once, and those that arrive while it is being served
//! form the next batch. So batches grow only under load.

use std::any::{Any, TypeId};
use std::collections::{HashMap, VecDeque};
use std::hash::Hash;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::oneshot;

use crate::{Error, Result};

const MAX_SIZE: usize = 128;
/// After this long, the next batch starts beside a slow one, so that a lock or a dead connection delays few requests.
const MAX_WAIT_FOR_BATCH: Duration = Duration::from_secs(1);

type Waiting<Request, Answer> = (Request, oneshot::Sender<Result<Answer>>);
type Queues<Key, Request, Answer> = HashMap<Key, VecDeque<Waiting<Request, Answer>>>;

/// One [`Batches`] of each type. A context can hold this without naming the types of the modules that use it.
#[derive(Clone, Default)]
pub struct BatchesByType(Arc<Mutex<HashMap<TypeId, Box<dyn Any + Send>>>>);

impl BatchesByType {
    pub fn get<B: Default + Clone + Send + 'static>(&self) -> B {
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let batches = all.entry(TypeId::of::<B>()).or_insert_with(|| Box::<B>::default());
        batches.downcast_ref::<B>().expect("it is stored under its own type").clone()
    }
}

/// The waiting requests, by the key that says which of them can share a batch. Clones share them.
pub struct Batches<Key, Request, Answer>(Arc<Mutex<Queues<Key, Request, Answer>>>);

impl<Key, Request, Answer> Default for Batches<Key, Request, Answer> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<Key, Request, Answer> Clone for Batches<Key, Request, Answer> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<Key, Request, Answer> Batches<Key, Request, Answer>
where
    Key: Copy + Eq + Hash + Send + 'static,
    Request: Clone + Send + 'static,
    Answer: Send + 'static,
{
    fn queues(&self) -> MutexGuard<'_, Queues<Key, Request, Answer>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns the answer to `request`. `serve` must return one answer for each request, in their order, and must do the
    /// same for all callers with this key.
    ///
    /// If a batch fails, each of its requests is served again alone, so that one bad request fails no other.
    pub async fn submit<Served>(
        &self,
        key: Key,
        request: Request,
        serve: impl Fn(Vec<Request>) -> Served + Clone + Send + 'static,
    ) -> Result<Answer>
    where
        Served: Future<Output = Result<Vec<Answer>>> + Send + 'static,
    {
        let (sender, answer) = oneshot::channel();
        let is_first = {
            let mut queues = self.queues();
            let is_first = !queues.contains_key(&key);
            queues.entry(key).or_default().push_back((request.clone(), sender));
            is_first
        };
        if is_first {
            // Serve in a task, so that the others do not depend on this caller staying connected.
            let (batches, serve) = (self.clone(), serve.clone());
            tokio::spawn(async move {
                while let Some(batch) = batches.take_batch(key) {
                    let (requests, senders): (Vec<_>, Vec<_>) = batch.into_iter().unzip();
                    let serving = tokio::spawn(deliver(serve(requests), senders));
                    _ = tokio::time::timeout(MAX_WAIT_FOR_BATCH, serving).await;
                }
            });
        }
        match answer.await {
            Ok(answer) => answer,
            Err(_) => serve(vec![request]).await?.pop().ok_or(Error::Internal("A request got no answer.".into())),
        }
    }

    /// Takes the oldest requests whose callers still wait. Removes the key's queue if there are none.
    fn take_batch(&self, key: Key) -> Option<Vec<Waiting<Request, Answer>>> {
        let mut queues = self.queues();
        let queue = queues.get_mut(&key)?;
        let waiting = std::iter::from_fn(|| queue.pop_front()).filter(|(_, sender)| !sender.is_closed());
        let batch = Vec::from_iter(waiting.take(MAX_SIZE));
        if batch.is_empty() {
            queues.remove(&key);
        }
        Some(batch).filter(|batch| !batch.is_empty())
    }
}

async fn deliver<Answer>(
    served: impl Future<Output = Result<Vec<Answer>>>,
    mut senders: Vec<oneshot::Sender<Result<Answer>>>,
) {
    match served.await {
        Ok(answers) => senders.into_iter().zip(answers).for_each(|(sender, answer)| _ = sender.send(Ok(answer))),
        Err(error) if senders.len() == 1 => _ = senders.remove(0).send(Err(error)),
        Err(error) => tracing::debug!("A batch has failed, so its requests are served one by one. {error}"),
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;

    use super::*;

    #[tokio::test]
    async fn requests_share_a_batch_and_a_bad_one_fails_alone() {
        let (batches, sizes) = (Batches::<(), u32, u32>::default(), Arc::new(Mutex::new(Vec::new())));
        let seen = sizes.clone();
        let double = move |numbers: Vec<u32>| {
            seen.lock().unwrap().push(numbers.len());
            let answer = |number| if number == 13 { Err(Error::JobEnded) } else { Ok(number * 2) };
            std::future::ready(numbers.into_iter().map(answer).collect())
        };
        let submit = async |numbers: [u32; 3]| {
            let answers = join_all(numbers.map(|number| batches.submit((), number, double.clone()))).await;
            Vec::from_iter(answers.into_iter().map(Result::ok))
        };
        assert_eq!(submit([1, 2, 3]).await, [Some(2), Some(4), Some(6)]);
        assert_eq!(submit([12, 13, 14]).await, [Some(24), None, Some(28)]);
        assert_eq!(*sizes.lock().unwrap(), [3, 3, 1, 1, 1]);
        tokio::task::yield_now().await;
        assert!(batches.queues().is_empty());
    }
}
