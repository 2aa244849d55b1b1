//! The threads: rayon's for reading and writing, tokio's for DataFusion's operators, and one limit on both.

use std::cell::Cell;
use std::sync::Arc;

use futures::stream::{BoxStream, Stream, StreamExt};
use parking_lot::{Condvar, Mutex};
use rayon::prelude::*;

use super::{BUG, catch_panic};
use crate::{Error, Result};

/// Lets only so many threads work at once.
#[derive(Debug)]
struct Gate {
    free: Mutex<usize>,
    freed: Condvar,
}

thread_local!(static IS_INSIDE: Cell<bool> = const { Cell::new(false) });

impl Gate {
    /// Returns whether the thread was outside.
    fn enter(&self) -> bool {
        let was_outside = !IS_INSIDE.replace(true);
        if was_outside {
            let mut free = self.free.lock();
            self.freed.wait_while(&mut free, |free| *free == 0);
            *free -= 1;
        }
        was_outside
    }

    fn leave(&self) {
        if IS_INSIDE.replace(false) {
            *self.free.lock() += 1;
            self.freed.notify_one();
        }
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Pool {
    threads: Arc<rayon::ThreadPool>,
    /// Absent when every core is ours: the system then sets the same limit, without a hand-over for each batch.
    gate: Option<Arc<Gate>>,
}

impl Pool {
    /// Without `threads`, one for each core up to `most`. Also makes the runtime that shares the pool's limit.
    pub fn new(threads: Option<usize>, most: usize) -> Result<(Self, tokio::runtime::Runtime)> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let threads = threads.unwrap_or(cores.min(most)).max(1);
        let gate = (threads < cores).then(|| Arc::new(Gate { free: Mutex::new(threads), freed: Condvar::new() }));
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        if let Some(gate) = &gate {
            let (waking, parking) = (gate.clone(), gate.clone());
            runtime.on_thread_unpark(move || _ = waking.enter()).on_thread_park(move || parking.leave());
        }
        let failed = |error: &dyn std::fmt::Display| Error::failed(format!("cannot start {threads} threads: {error}"));
        let runtime = runtime.worker_threads(threads).build().map_err(|error| failed(&error))?;
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().map_err(|error| failed(&error))?;
        Ok((Self { threads: Arc::new(pool), gate }, runtime))
    }

    pub fn threads(&self) -> usize {
        self.threads.current_num_threads()
    }

    /// How many batches may be in flight: one for each thread, and a few that wait for their turn to be written.
    pub fn tickets(&self) -> usize {
        self.threads() + 3
    }

    pub fn spawn(&self, work: impl FnOnce() + Send + 'static) {
        let gate = self.gate.clone();
        self.threads.spawn_fifo(move || within(gate.as_deref(), work));
    }

    /// Starts the work now.
    pub fn run<T: Send + 'static, F: FnOnce() -> Result<T> + Send + 'static>(
        &self,
        work: F,
    ) -> impl Future<Output = Result<T>> + Send + use<T, F> {
        let (sender, receiver) = tokio::sync::oneshot::channel();
        self.spawn(move || {
            if !sender.is_closed() {
                let _ = sender.send(catch_panic(BUG, work));
            }
        });
        async { receiver.await.unwrap_or_else(|_| Err(Error::failed(format!("{BUG}: work was lost")))) }
    }

    /// Runs several pieces of work at once, and gives their results in order.
    pub fn run_in_order<T: Send + 'static, F: FnOnce() -> Result<T> + Send + 'static>(
        &self,
        work: impl Stream<Item = Result<F>> + Send + 'static,
    ) -> BoxStream<'static, Result<T>> {
        let pool = self.clone();
        work.map(move |work| pool.run(|| work?())).buffered(self.tickets()).boxed()
    }

    /// Maps items in parallel, keeping their order. The error is the earliest item's.
    pub fn map<T: Send, U: Send>(&self, items: Vec<T>, work: impl Fn(T) -> Result<U> + Sync) -> Result<Vec<U>> {
        if items.len() == 1 {
            return items.into_iter().map(work).collect();
        }
        // The caller only waits or helps, so its place at the gate goes to those who work.
        let gate = self.gate.as_deref();
        let lent = gate.filter(|_| IS_INSIDE.get()).inspect(|gate| gate.leave());
        let items = items.into_par_iter().with_max_len(1);
        let results: Vec<_> = self.threads.install(|| items.map(|item| within(gate, || work(item))).collect());
        lent.map(Gate::enter);
        results.into_iter().collect()
    }
}

fn within<T>(gate: Option<&Gate>, work: impl FnOnce() -> T) -> T {
    struct Leave<'a>(&'a Gate);
    impl Drop for Leave<'_> {
        fn drop(&mut self) {
            self.0.leave();
        }
    }
    let _leave = gate.filter(|gate| gate.enter()).map(Leave);
    work()
}
