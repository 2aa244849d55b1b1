//! Takes numbered batches from many threads, encodes each where it arrives, and writes them in order.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::stream::{self, StreamExt};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use super::{BUG, Batches, Ticket, catch_panic};
use crate::{Error, Result};

pub(crate) trait Consumer<I = RecordBatch>: Send + Sync {
    /// Numbers count from zero, without gaps. `None` is the end, and comes last.
    fn accept(&self, number: u64, batch: Option<Result<I>>, ticket: Ticket);

    /// Whether it has failed, or nobody wants its outcome any more.
    fn is_closed(&self) -> bool;
}

/// The ordered half of a lane.
pub(crate) trait Writer<T>: Send + 'static {
    type Outcome: Send + 'static;

    /// Holding on to the ticket holds back the source.
    fn write(&mut self, item: T, ticket: Ticket) -> Result<()>;

    fn finish(self) -> Result<Self::Outcome>;
}

struct Lane<T, W: Writer<T>, E> {
    encode: E,
    state: Mutex<State<T, W>>,
}

struct State<T, W: Writer<T>> {
    next: u64,
    waiting: BTreeMap<u64, (Option<Result<T>>, Ticket)>,
    /// Taken by the thread that is writing, which also writes whatever becomes due meanwhile.
    writer: Option<W>,
    /// Taken when the outcome is known.
    outcome: Option<oneshot::Sender<Result<W::Outcome>>>,
}

/// A consumer, and the outcome of its writer. Empty batches reach `encode` too.
pub(crate) fn lane<I, T: Send + 'static, W: Writer<T>, E: Fn(I) -> Result<T> + Send + Sync + 'static>(
    encode: E,
    writer: W,
) -> (Arc<dyn Consumer<I>>, impl Future<Output = Result<W::Outcome>> + Send + use<I, T, W, E>) {
    let (sender, receiver) = oneshot::channel();
    let state = Mutex::new(State { next: 0, waiting: BTreeMap::new(), writer: Some(writer), outcome: Some(sender) });
    let outcome = async { receiver.await.unwrap_or_else(|_| Err(Error::failed("the rows stopped before their end"))) };
    (Arc::new(Lane { encode, state }), outcome)
}

impl<I, T: Send, W: Writer<T>, E: Fn(I) -> Result<T> + Send + Sync> Consumer<I> for Lane<T, W, E> {
    fn accept(&self, number: u64, batch: Option<Result<I>>, ticket: Ticket) {
        if Consumer::<I>::is_closed(self) {
            // Tickets that wait here for a batch that is now dropped would never be returned.
            let waiting = std::mem::take(&mut self.state.lock().waiting);
            return drop(waiting);
        }
        let item = batch.map(|batch| catch_panic(BUG, || (self.encode)(batch?)));
        let mut state = self.state.lock();
        if state.outcome.as_ref().is_none_or(oneshot::Sender::is_closed) {
            return;
        }
        state.waiting.insert(number, (item, ticket));
        let Some(mut writer) = state.writer.take() else { return };
        let outcome = loop {
            let next = state.next;
            let Some((item, ticket)) = state.waiting.remove(&next) else {
                state.writer = Some(writer);
                return;
            };
            state.next += 1;
            drop(state);
            match item.map(|item| catch_panic(BUG, || writer.write(item?, ticket))) {
                Some(Ok(())) => state = self.state.lock(),
                Some(Err(error)) => break Err(error),
                None => break catch_panic(BUG, || writer.finish()),
            }
        };
        let mut state = self.state.lock();
        state.waiting.clear();
        state.outcome.take().map(|sender| sender.send(outcome));
    }

    fn is_closed(&self) -> bool {
        self.state.lock().outcome.as_ref().is_none_or(oneshot::Sender::is_closed)
    }
}

struct Taking(usize, Arc<dyn Consumer>);

/// A consumer of several batches at a time, which gives the one in this place to `consumer`.
pub(crate) fn taking(place: usize, consumer: Arc<dyn Consumer>) -> Arc<dyn Consumer<Vec<RecordBatch>>> {
    Arc::new(Taking(place, consumer))
}

impl Consumer<Vec<RecordBatch>> for Taking {
    fn accept(&self, number: u64, batches: Option<Result<Vec<RecordBatch>>>, ticket: Ticket) {
        self.1.accept(number, batches.map(|batches| Ok(batches?.swap_remove(self.0))), ticket);
    }

    fn is_closed(&self) -> bool {
        self.1.is_closed()
    }
}

struct Forward(mpsc::UnboundedSender<(RecordBatch, Ticket)>);

impl Writer<RecordBatch> for Forward {
    type Outcome = ();

    fn write(&mut self, batch: RecordBatch, ticket: Ticket) -> Result<()> {
        // If the stream is gone, so is the wish for this lane's outcome, which closes it.
        if batch.num_rows() > 0 {
            let _ = self.0.send((batch, ticket));
        }
        Ok(())
    }

    fn finish(self) -> Result<()> {
        Ok(())
    }
}

/// A consumer whose batches come out of a stream. Tickets bound the queue between them.
pub(crate) fn channel(
    shape: impl Fn(RecordBatch) -> Result<RecordBatch> + Send + Sync + 'static,
) -> (Arc<dyn Consumer>, Batches) {
    let (sender, mut receiver) = mpsc::unbounded_channel();
    let (consumer, outcome) = lane(shape, Forward(sender));
    let batches = stream::poll_fn(move |context| receiver.poll_recv(context)).map(|(batch, _ticket)| Ok(batch));
    let failure = stream::once(outcome).filter_map(|outcome| async { outcome.err().map(Err) });
    (consumer, batches.chain(failure).boxed())
}
