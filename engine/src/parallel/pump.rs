//! Moves batches from where they are made to their consumers.

use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::StreamExt;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::{BUG, Batches, Consumer, Morsels, Pool, Ticket, Work, catch_panic, channel};
use crate::Result;

struct Pump<T> {
    pool: Pool,
    /// The morsels that are left, and the next one's number. `None` after the end.
    source: Mutex<Option<(Morsels<T>, u64)>>,
    consumers: Vec<Arc<dyn Consumer<T>>>,
}

/// A ticket whose return takes the next morsel.
struct Turn<T: Clone + 'static>(Arc<Pump<T>>);

impl<T: Clone + 'static> Drop for Turn<T> {
    fn drop(&mut self) {
        let pump = self.0.clone();
        self.0.pool.spawn(move || pump.step());
    }
}

impl<T: Clone + 'static> Pump<T> {
    fn step(self: Arc<Self>) {
        let mut source = self.source.lock();
        let Some((morsels, next)) = source.as_mut() else { return };
        let is_wanted = self.consumers.iter().any(|consumer| !consumer.is_closed());
        let (morsel, number) =
            (catch_panic(BUG, || Ok(is_wanted.then(|| morsels.next()).flatten())).transpose(), *next);
        *next += 1;
        if morsel.is_none() {
            *source = None;
        }
        drop(source);
        let batch = morsel.map(|morsel| morsel.and_then(|morsel| catch_panic(BUG, morsel)));
        hand_out(&self.consumers, number, batch, Arc::new(Turn(self.clone())));
    }
}

fn hand_out<T: Clone>(consumers: &[Arc<dyn Consumer<T>>], number: u64, batch: Option<Result<T>>, ticket: Ticket) {
    if let Some((last, others)) = consumers.split_last() {
        others.iter().for_each(|consumer| consumer.accept(number, batch.clone(), ticket.clone()));
        last.accept(number, batch, ticket);
    }
}

fn start<T: Clone + 'static>(pool: &Pool, morsels: Morsels<T>, consumers: Vec<Arc<dyn Consumer<T>>>, tickets: usize) {
    let pump = Arc::new(Pump { pool: pool.clone(), source: Mutex::new(Some((morsels, 0))), consumers });
    (0..tickets).for_each(|_| drop(Turn(pump.clone())));
}

/// Starts running the morsels, and gives every batch to every consumer.
pub(crate) fn pump<T: Clone + 'static>(pool: &Pool, morsels: Morsels<T>, consumers: Vec<Arc<dyn Consumer<T>>>) {
    start(pool, morsels, consumers, pool.tickets());
}

/// Starts running the morsels, at most `ahead` of the reader. `shape` runs on the thread that made the batch.
pub(crate) fn pumped(
    pool: &Pool,
    morsels: Morsels,
    ahead: usize,
    shape: impl Fn(RecordBatch) -> Result<RecordBatch> + Send + Sync + 'static,
) -> Batches {
    let (consumer, batches) = channel(shape);
    start(pool, morsels, vec![consumer], ahead);
    batches
}

/// As [`pump`], for an operator's morsels.
pub(crate) async fn pump_work<T: Clone + 'static>(pool: Pool, mut work: Work<T>, consumers: Vec<Arc<dyn Consumer<T>>>) {
    let (tickets, consumers) = (Arc::new(Semaphore::new(pool.tickets())), Arc::<[_]>::from(consumers));
    for number in 0.. {
        let ticket: Ticket = Arc::new(tickets.clone().acquire_owned().await);
        let morsel = if consumers.iter().all(|consumer| consumer.is_closed()) { None } else { work.next().await };
        let (is_last, consumers) = (!matches!(morsel, Some(Ok(_))), consumers.clone());
        pool.spawn(move || hand_out(&consumers, number, morsel.map(|morsel| catch_panic(BUG, morsel?)), ticket));
        if is_last {
            return;
        }
    }
}
