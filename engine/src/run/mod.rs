//! Runs jobs.

mod flow;
mod plan;

use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use self::plan::Planner;
use crate::log::counted;
use crate::parallel::{BUG, Pool, catch_panic};
use crate::publish::Publisher;
use crate::source::{Opening, Spools};
use crate::{Error, ErrorKind, Job, Log, Result};

/// The threads, and what the jobs run on them share.
pub struct Engine {
    pub log: Log,
    pool: Pool,
    /// Taken when the engine is dropped.
    runtime: Option<tokio::runtime::Runtime>,
    spools: Spools,
}

#[derive(Debug, Clone, Default)]
pub struct RunOptions {
    /// If there are any, only the sinks with one of them run.
    pub tags: Vec<String>,
}

impl Engine {
    /// Without `threads`, one for each core.
    pub fn new(threads: Option<usize>, log: Log) -> Result<Self> {
        let (pool, runtime) = Pool::new(threads)?;
        Ok(Self { log, pool, runtime: Some(runtime), spools: Spools::default() })
    }

    /// Opens the sources, and plans every step and enabled sink. Writes nothing.
    pub fn check(&self, job: &Job) -> Result<()> {
        self.attempt(job, async |planner| planner.everything().await)
    }

    /// Publishes every sink's output, or none.
    pub fn run(&self, job: &Job, options: &RunOptions) -> Result<()> {
        let (started, log) = (Instant::now(), self.log.within(job.log));
        self.attempt(job, async |planner| {
            let (tasks, mut publisher) = (planner.tasks(&options.tags).await?, Publisher::default());
            // A reader that stops early is no failure, unless other work stops with it.
            let is_alone = matches!(&tasks[..], [task] if task.writes_stdout(job));
            let unless_alone = |error: Error| match error.kind {
                ErrorKind::ClosedPipe if !is_alone => Error { kind: ErrorKind::Failed, ..error },
                _ => error,
            };
            let written = flow::run(tasks, planner, &mut publisher).await.map_err(unless_alone)?;
            publisher.publish().map_err(unless_alone)?;
            for (name, table) in &planner.tables {
                log.summary(format_args!("{name}: read {}", counted(table.rows_read.load(Relaxed), "row")));
            }
            written.iter().for_each(|line| log.summary(line));
            log.summary(format_args!("done in {:.2} s", started.elapsed().as_secs_f64()));
            Ok(())
        })
    }

    /// Works with types guessed from each text source's first rows. If that goes wrong in a way that other types
    /// might not, it starts again with types that every row has had its say in.
    fn attempt<T>(&self, job: &Job, work: impl AsyncFn(&mut Planner) -> Result<T>) -> Result<T> {
        let log = self.log.within(job.log);
        let runtime = self.runtime.as_ref().expect("the runtime lives as long as the engine");
        let mut planner = Planner::new(job, self.opening(false), log);
        loop {
            let outcome = catch_panic(BUG, || runtime.block_on(work(&mut planner)));
            if let Err(error) = &outcome
                && (error.kind == ErrorKind::WrongGuess || error.depends_on_types)
                && planner.settle(error)?
            {
                continue;
            }
            planner.tables.values().flat_map(|table| table.notices()).for_each(|notice| log.notice(notice));
            return outcome;
        }
    }

    pub(crate) fn opening(&self, see_all: bool) -> Opening<'_> {
        Opening { pool: &self.pool, spools: &self.spools, see_all }
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        // After a failure, operators may still be at work on rows that nobody wants.
        self.runtime.take().into_iter().for_each(tokio::runtime::Runtime::shutdown_background);
    }
}
