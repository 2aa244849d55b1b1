//! Runs tasks, with one pass over a source for all the tasks that read it.
//!
//! A task takes part in at most one shared pass, and does its other scans alone. So no task waits for one pass while
//! it holds up another, and sharing needs no buffer beyond the tickets.

use std::sync::Arc;
use std::time::Instant;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::error::DataFusionError;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, execute_stream};
use futures::future::{BoxFuture, try_join_all};
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryStreamExt};
use parking_lot::Mutex;

use super::plan::{End, Planner, Task};
use crate::log::counted;
use crate::parallel::{BUG, channel, pump, pump_stream};
use crate::publish::Publisher;
use crate::sink::{self, Prepare, Started};
use crate::source::{Scan, Table, share};
use crate::{Error, Result};

type Plan = Arc<dyn ExecutionPlan>;

/// The scans of a plan that could be fed from outside it.
fn shareable_scans(plan: &Plan) -> Vec<&Plan> {
    match Scan::of(plan) {
        Some((_, is_whole)) => Vec::from_iter(is_whole.then_some(plan)),
        // These run their input more than once, or only when a value that its filter needs is known.
        None if matches!(plan.name(), "RecursiveQueryExec" | "ScalarSubqueryExec") => Vec::new(),
        None => plan.children().into_iter().flat_map(shareable_scans).collect(),
    }
}

fn scan_of<'a>(plan: &'a Plan, table: &Arc<Table>) -> Option<(&'a Plan, &'a Scan)> {
    let mut scans = shareable_scans(plan).into_iter().filter_map(|leaf| Some((leaf, Scan::of(leaf)?.0)));
    scans.find(|(_, scan)| Arc::ptr_eq(&scan.table, table))
}

/// Returns a line for each sink, saying what it wrote.
pub(super) async fn run(
    mut tasks: Vec<Task<'_>>,
    planner: &Planner<'_>,
    publisher: &mut Publisher,
) -> Result<Vec<String>> {
    let mut lines = Vec::new();
    while let Some(first) = tasks.first() {
        // The first task's table with the most readers, if it has several or the plan is nothing but its scan.
        let readers = |table: &Arc<Table>| tasks.iter().filter(|task| scan_of(&task.plan, table).is_some()).count();
        let tables = shareable_scans(&first.plan).into_iter().filter_map(|leaf| Some(Scan::of(leaf)?.0.table.clone()));
        let table = tables.max_by_key(readers).filter(|table| readers(table) > 1 || Scan::of(&first.plan).is_some());
        let group: Vec<_> = match &table {
            Some(table) => tasks.extract_if(.., |task| scan_of(&task.plan, table).is_some()).collect(),
            None => vec![tasks.remove(0)],
        };
        let (started, mut flow) = (Instant::now(), Flow { planner, publisher });
        let outcomes = match &table {
            Some(table) => flow.start_together(&group, table)?,
            None => vec![flow.start_plan(&group[0], group[0].plan.clone())?],
        };
        for (task, rows) in group.iter().zip(try_join_all(outcomes).await?) {
            if let End::Sink(sink) = task.end {
                planner
                    .log
                    .within(sink.log)
                    .debug(|| format!("{}: took {:.3} s", sink.name, started.elapsed().as_secs_f64()));
                lines.push(format!(
                    "{}: wrote {} to {}",
                    sink.name,
                    counted(rows, "row"),
                    sink.kind.target(&planner.job.folder)
                ));
            }
        }
    }
    Ok(lines)
}

type Outcome = BoxFuture<'static, Result<u64>>;

struct Flow<'a> {
    planner: &'a Planner<'a>,
    publisher: &'a mut Publisher,
}

impl Flow<'_> {
    fn start_end(&mut self, task: &Task, prepare: Prepare) -> Result<Started> {
        let (planner, schema) = (self.planner, task.plan.schema());
        let ((consumer, outcome), query_place, place) = match task.end {
            End::Assertion(step, message) => {
                let message = message.map_or_else(|| format!("{} found rows", step.name), str::to_owned);
                (sink::assertion(message, &schema, prepare), String::new(), step.options.place.to_string())
            }
            End::Sink(sink) => {
                let place = sink.options.place_of("path").to_string();
                let is_tentative = planner.tables.values().any(|table| table.is_sampled);
                let output = self.publisher.create(&sink.kind.target(&planner.job.folder), is_tentative);
                let started = output.and_then(|output| sink.kind.start(&schema, prepare, output, planner.opening.pool));
                (started.map_err(|error| error.at(&place))?, planner.origin_of(&sink.kind.from), place)
            }
        };
        let locate = move |error: Error| if error.depends_on_types { error.at(query_place) } else { error }.at(place);
        Ok((consumer, outcome.map(|outcome| outcome.map_err(locate)).boxed()))
    }

    /// Lets DataFusion run a plan into the task's end.
    fn start_plan(&mut self, task: &Task, plan: Plan) -> Result<Outcome> {
        let (consumer, outcome) = self.start_end(task, Box::new(Ok))?;
        let (pool, context) = (self.planner.opening.pool.clone(), self.planner.session.task_context());
        let schema = plan.schema();
        let batches = futures::stream::once(async { execute_stream(plan, context) }).try_flatten();
        let running =
            SpawnedTask::spawn(pump_stream(pool, Box::pin(RecordBatchStreamAdapter::new(schema, batches)), consumer));
        // Dropping the outcome stops the plan.
        Ok(outcome.inspect(|_| drop(running)).boxed())
    }

    /// A plan that is only the scan is run whole by the thread that decoded a batch, through to writing it.
    fn start_together(&mut self, tasks: &[Task], table: &Arc<Table>) -> Result<Vec<Outcome>> {
        let (leaves, scans): (Vec<_>, Vec<_>) = tasks.iter().filter_map(|task| scan_of(&task.plan, table)).unzip();
        let (morsels, shapes) = share(table, &scans)?;
        let (mut consumers, mut outcomes) = (Vec::new(), Vec::new());
        for ((task, leaf), shape) in tasks.iter().zip(leaves).zip(shapes) {
            let (consumer, outcome) = if Arc::ptr_eq(leaf, &task.plan) {
                self.start_end(task, Box::new(move |batch| shape.apply(batch)))?
            } else {
                let (consumer, batches) = channel(move |batch| shape.apply(batch));
                (consumer, self.start_plan(task, feed(&task.plan, leaf, batches)?)?)
            };
            consumers.push(consumer);
            outcomes.push(outcome);
        }
        pump(self.planner.opening.pool, morsels, consumers);
        Ok(outcomes)
    }
}

/// The plan, with `batches` in the place of one of its scans.
fn feed(plan: &Plan, leaf: &Plan, batches: BoxStream<'static, Result<RecordBatch>>) -> Result<Plan> {
    let partition = Arc::new(Feed { schema: leaf.schema(), batches: Mutex::new(Some(batches)) });
    let orderings = leaf.equivalence_properties().oeq_class().iter().cloned();
    let mut fed: Option<Plan> =
        Some(Arc::new(StreamingTableExec::try_new(leaf.schema(), vec![partition], None, orderings, false, None)?));
    let replace = |node: Plan| {
        Ok(fed.take_if(|_| Arc::ptr_eq(&node, leaf)).map_or_else(|| Transformed::no(node), Transformed::yes))
    };
    Ok(plan.clone().transform_down(replace).data()?)
}

struct Feed {
    schema: SchemaRef,
    batches: Mutex<Option<BoxStream<'static, Result<RecordBatch>>>>,
}

impl std::fmt::Debug for Feed {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str("a shared scan")
    }
}

impl PartitionStream for Feed {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let read_twice =
            || futures::stream::iter([Err(Error::failed(format!("{BUG}: a shared scan was read twice")))]).boxed();
        let batches = self.batches.lock().take().unwrap_or_else(read_twice);
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), batches.map_err(DataFusionError::from)))
    }
}
