//! What every plan node of ours needs.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::{DataFusionError, Result as DfResult};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, LexOrdering, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::limit::GlobalLimitExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::physical_plan::{ExecutionPlan, Partitioning, PlanProperties, execute_stream};
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use crate::Error;
use crate::parallel::{BUG, Batches};

pub(crate) type Plan = Arc<dyn ExecutionPlan>;

pub(crate) fn partitions(count: usize, known: EquivalenceProperties) -> Arc<PlanProperties> {
    let partitioning = Partitioning::UnknownPartitioning(count);
    Arc::new(PlanProperties::new(known, partitioning, EmissionType::Incremental, Boundedness::Bounded))
}

/// A join of DataFusion's, which holds rows and gives them in batches that vary from run to run.
pub(crate) fn is_join(plan: &Plan) -> bool {
    plan.name().ends_with("JoinExec")
}

pub(crate) fn limited(plan: Plan, limit: Option<usize>) -> Plan {
    if limit.is_some() { Arc::new(GlobalLimitExec::new(plan, 0, limit)) } else { plan }
}

/// All of a plan's rows. It starts when the first of them is asked for.
pub(crate) fn batches(plan: Plan, context: Arc<TaskContext>) -> Batches {
    stream::once(async { execute_stream(plan, context) }).try_flatten().map_err(Error::from).boxed()
}

pub(crate) fn record_stream(schema: SchemaRef, batches: Batches) -> SendableRecordBatchStream {
    Box::pin(RecordBatchStreamAdapter::new(schema, batches.map_err(DataFusionError::from)))
}

pub(crate) fn visit_each<'a>(
    exprs: impl IntoIterator<Item = &'a Arc<dyn PhysicalExpr>>,
    visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> DfResult<TreeNodeRecursion>,
) -> DfResult<TreeNodeRecursion> {
    for expr in exprs {
        if visit(expr)? == TreeNodeRecursion::Stop {
            return Ok(TreeNodeRecursion::Stop);
        }
    }
    Ok(TreeNodeRecursion::Continue)
}

/// A plan that can be run once, and gives these batches in each of its partitions.
pub(crate) fn fed(schema: SchemaRef, partitions: Vec<Batches>, orders: Vec<LexOrdering>) -> DfResult<Plan> {
    let feed = |batches| Arc::new(Feed { schema: schema.clone(), batches: Mutex::new(Some(batches)) }) as _;
    let partitions = partitions.into_iter().map(feed).collect();
    Ok(Arc::new(StreamingTableExec::try_new(schema, partitions, None, orders, false, None)?))
}

struct Feed {
    schema: SchemaRef,
    batches: Mutex<Option<Batches>>,
}

impl std::fmt::Debug for Feed {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str("a feed")
    }
}

impl PartitionStream for Feed {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let read_twice = || stream::iter([Err(Error::failed(format!("{BUG}: a feed was read twice")))]).boxed();
        record_stream(self.schema.clone(), self.batches.lock().take().unwrap_or_else(read_twice))
    }
}
