//! How work is spread over the cores and put back in order.
//!
//! A source is a sequence of [`Morsel`]s. A [`pump`] runs them on the [`Pool`], and the thread that made a batch hands
//! it straight to each [`Lane`](lane), which encodes it there and writes it when its turn comes. No thread waits for
//! that turn: a fixed number of [`Ticket`]s bounds what is in flight.

mod guard;
mod lane;
mod pool;
mod pump;

pub(crate) use guard::{BUG, catch_panic};
pub(crate) use lane::{Consumer, Writer, channel, lane, taking};
pub(crate) use pool::Pool;
pub(crate) use pump::{pump, pump_work, pumped};

use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};

use crate::Result;

/// The work of making one batch. It must be run at once by the thread that took it from its sequence, because a later
/// one may wait for it.
pub(crate) type Morsel<T = RecordBatch> = Box<dyn FnOnce() -> Result<T> + Send>;

pub(crate) type Morsels<T = RecordBatch> = Box<dyn Iterator<Item = Morsel<T>> + Send>;

/// Morsels from an operator, which must wait for its input to tell what the next one is. None waits for another.
pub(crate) type Work<T = RecordBatch> = BoxStream<'static, Result<Morsel<T>>>;

pub(crate) type Batches = BoxStream<'static, Result<RecordBatch>>;

/// Adds a step to each morsel.
pub(crate) fn map_morsels<T: 'static, U: 'static>(
    morsels: Morsels<T>,
    step: impl Fn(T) -> Result<U> + Send + Sync + 'static,
) -> Morsels<U> {
    let step = Arc::new(step);
    Box::new(morsels.map(move |morsel| {
        let step = step.clone();
        Box::new(move || step(morsel()?)) as Morsel<U>
    }))
}

/// As [`map_morsels`].
pub(crate) fn map_work(work: Work, step: impl Fn(RecordBatch) -> Result<RecordBatch> + Send + Sync + 'static) -> Work {
    let step = Arc::new(step);
    let extended = work.map_ok(move |morsel| {
        let step = step.clone();
        Box::new(move || step(morsel()?)) as Morsel
    });
    extended.boxed()
}

/// Leave for one batch to be in flight. Dropping the last clone lets the next batch start.
pub(crate) type Ticket = Arc<dyn Send + Sync>;

/// The morsels, or one that fails.
pub(crate) fn or_failure<T: 'static>(morsels: Result<Morsels<T>>) -> Morsels<T> {
    morsels.unwrap_or_else(|error| Box::new(std::iter::once(Box::new(|| Err(error)) as Morsel<T>)))
}
