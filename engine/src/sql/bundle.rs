//! Several plans that one sink reads side by side, as one tree.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::common::internal_err;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};

use super::{Plan, partitions};

#[derive(Debug)]
struct BundleExec {
    plans: Vec<Plan>,
    properties: Arc<PlanProperties>,
}

/// It is never run itself: its sink runs its children.
pub(crate) fn bundle(plans: Vec<Plan>) -> Plan {
    Arc::new(BundleExec { plans, properties: partitions(1, EquivalenceProperties::new(Arc::new(Schema::empty()))) })
}

impl DisplayAs for BundleExec {
    fn fmt_as(&self, _: DisplayFormatType, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(self.name())
    }
}

impl ExecutionPlan for BundleExec {
    fn name(&self) -> &str {
        "BundleExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        self.plans.iter().collect()
    }

    fn with_new_children(self: Arc<Self>, plans: Vec<Plan>) -> Result<Plan> {
        Ok(bundle(plans))
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn execute(&self, _: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        internal_err!("a bundle has no rows of its own")
    }
}
