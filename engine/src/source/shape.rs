//! The filter and the expressions that were pushed into a scan, ready to run on the thread that decoded a batch.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::projection::{ProjectionExprs, Projector};
use datafusion::physical_expr::utils::reassign_expr_columns;
use datafusion::physical_plan::filter::batch_filter;

use crate::Result;

pub(crate) struct Shape {
    filter: Option<Arc<dyn PhysicalExpr>>,
    projector: Projector,
}

impl Shape {
    /// `decoded` has the columns of the batches to come, which are found by name.
    pub(super) fn new(
        filter: Option<&Arc<dyn PhysicalExpr>>,
        projection: &ProjectionExprs,
        decoded: &SchemaRef,
    ) -> Result<Self> {
        let filter = filter.map(|filter| reassign_expr_columns(filter.clone(), decoded)).transpose()?;
        let projection = projection.clone().try_map_exprs(|expr| reassign_expr_columns(expr, decoded))?;
        Ok(Self { filter, projector: projection.make_projector(decoded)? })
    }

    pub fn apply(&self, mut batch: RecordBatch) -> Result<RecordBatch> {
        if let Some(filter) = &self.filter {
            batch = batch_filter(&batch, filter)?;
        }
        if batch.num_rows() == 0 {
            return Ok(RecordBatch::new_empty(self.projector.output_schema().clone()));
        }
        Ok(self.projector.project_batch(&batch)?)
    }
}
