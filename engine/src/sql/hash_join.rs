//! A hash join that keeps to its share of memory. It reads the side that would become the hash table first, and if
//! that is too large, the join is done by sorting.

use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use arrow::array::RecordBatch;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result as DfResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties};
use futures::future::{BoxFuture, Shared, try_join_all};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};

use super::merge_join::by_sorting;
use super::{Plan, fed, record_stream};
use crate::memory::Resources;
use crate::parallel::{BUG, Batches};
use crate::{Error, Result, types};

/// What the hash table takes for each row.
const ENTRY_BYTES: usize = 40;

pub(crate) struct BudgetedJoinExec {
    join: Arc<HashJoinExec>,
    resources: Resources,
    /// The plan that all partitions run.
    chosen: OnceLock<Shared<BoxFuture<'static, Result<Plan>>>>,
}

/// DataFusion copies the batches into one, so their values count twice.
fn cost(batch: &RecordBatch) -> usize {
    let size = |column: &arrow::array::ArrayRef| column.to_data().get_slice_memory_size().unwrap_or(0) + 256;
    2 * batch.columns().iter().map(size).sum::<usize>() + ENTRY_BYTES * batch.num_rows()
}

/// Reads until all partitions together have spent `allowed`, and returns the same rows again.
async fn read_ahead(mut rows: Batches, spent: Arc<AtomicUsize>, allowed: usize) -> Result<Batches> {
    let mut read = Vec::new();
    while spent.load(Relaxed) <= allowed {
        let Some(batch) = rows.try_next().await? else { return Ok(stream::iter(read).boxed()) };
        spent.fetch_add(cost(&batch), Relaxed);
        read.push(Ok(batch));
    }
    Ok(stream::iter(read).chain(rows).boxed())
}

async fn choose(join: Arc<HashJoinExec>, context: Arc<TaskContext>, resources: Resources) -> Result<Plan> {
    let (spent, allowed) = (Arc::new(AtomicUsize::new(0)), resources.share());
    let read = |partition| {
        let rows = join.left.execute(partition, context.clone())?.map_err(Error::from).boxed();
        Ok(SpawnedTask::spawn(read_ahead(rows, spent.clone(), allowed)))
    };
    let reading = (0..join.left.output_partitioning().partition_count()).map(read).collect::<Result<Vec<_>>>()?;
    let finished =
        reading.into_iter().map(async |task| task.await.map_err(|error| Error::failed(error).context(BUG))?);
    let left = fed(join.left.schema(), try_join_all(finished).await?, Vec::new())?;
    if spent.load(Relaxed) > allowed {
        return Ok(by_sorting(&join, left, &context, &resources)?);
    }
    Ok(join.builder().with_new_children(vec![left, join.right.clone()])?.reset_state().build_exec()?)
}

impl BudgetedJoinExec {
    pub(super) fn plan(join: Plan, resources: &Resources) -> DfResult<Plan> {
        match join.downcast_ref::<HashJoinExec>() {
            // No merge join does a correlated `not in`.
            Some(hash) if !(hash.null_aware && hash.filter.is_some()) => {
                let join = Arc::new(hash.builder().build()?);
                Ok(Arc::new(Self { join, resources: resources.clone(), chosen: OnceLock::new() }))
            }
            _ => Ok(join),
        }
    }

    pub fn join(&self) -> &HashJoinExec {
        &self.join
    }
}

impl fmt::Debug for BudgetedJoinExec {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.join.fmt(out)
    }
}

impl DisplayAs for BudgetedJoinExec {
    fn fmt_as(&self, format: DisplayFormatType, out: &mut fmt::Formatter) -> fmt::Result {
        self.join.fmt_as(format, out)
    }
}

impl ExecutionPlan for BudgetedJoinExec {
    fn name(&self) -> &str {
        "BudgetedJoinExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.join.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        self.join.children()
    }

    fn fetch(&self) -> Option<usize> {
        self.join.fetch()
    }

    fn with_new_children(self: Arc<Self>, inputs: Vec<Plan>) -> DfResult<Plan> {
        Self::plan(self.join.builder().with_new_children(inputs)?.build_exec()?, &self.resources)
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> DfResult<TreeNodeRecursion>,
    ) -> DfResult<TreeNodeRecursion> {
        self.join.apply_expressions(visit)
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> DfResult<SendableRecordBatchStream> {
        let choosing = || choose(self.join.clone(), context.clone(), self.resources.clone()).boxed().shared();
        let (chosen, schema) = (self.chosen.get_or_init(choosing).clone(), self.schema());
        let rows =
            stream::once(
                async move { Result::<_>::Ok(chosen.await?.execute(partition, context)?.map_err(Error::from)) },
            );
        let rows = rows.try_flatten().map(move |batch: Result<_>| types::conform(&batch?, &schema));
        Ok(record_stream(self.schema(), rows.boxed()))
    }
}
