//! Moves batches from where they are made to their consumers.

use std::sync::Arc;

use datafusion::execution::SendableRecordBatchStream;
use futures::StreamExt;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::{BUG, Consumer, Morsels, Pool, Ticket, catch_panic};

struct Pump {
    pool: Pool,
    /// The morsels that are left, and the next one's number. `None` after the end.
    source: Mutex<Option<(Morsels, u64)>>,
    consumers: Vec<Arc<dyn Consumer>>,
}

/// A ticket whose return takes the next morsel.
struct Turn(Arc<Pump>);

impl Drop for Turn {
    fn drop(&mut self) {
        let pump = self.0.clone();
        self.0.pool.spawn(move || pump.step());
    }
}

impl Pump {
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
        let ticket: Ticket = Arc::new(Turn(self.clone()));
        if let Some((last, others)) = self.consumers.split_last() {
            others.iter().for_each(|consumer| consumer.accept(number, batch.clone(), ticket.clone()));
            last.accept(number, batch, ticket);
        }
    }
}

/// Starts running the morsels, and gives every batch to every consumer.
pub(crate) fn pump(pool: &Pool, morsels: Morsels, consumers: Vec<Arc<dyn Consumer>>) {
    let pump = Arc::new(Pump { pool: pool.clone(), source: Mutex::new(Some((morsels, 0))), consumers });
    (0..pool.tickets()).for_each(|_| drop(Turn(pump.clone())));
}

/// Gives every batch of a DataFusion stream to the consumer.
pub(crate) async fn pump_stream(pool: Pool, mut stream: SendableRecordBatchStream, consumer: Arc<dyn Consumer>) {
    let tickets = Arc::new(Semaphore::new(pool.tickets()));
    for number in 0.. {
        let ticket: Ticket = Arc::new(tickets.clone().acquire_owned().await);
        let batch =
            if consumer.is_closed() { None } else { stream.next().await.map(|batch| batch.map_err(Into::into)) };
        let (is_last, consumer) = (!matches!(batch, Some(Ok(_))), consumer.clone());
        pool.spawn(move || consumer.accept(number, batch, ticket));
        if is_last {
            return;
        }
    }
}
