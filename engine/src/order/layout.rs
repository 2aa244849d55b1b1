//! The form that rows have while they are ordered: plain columns, and after them any key that had to be worked out.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::physical_expr::PhysicalSortExpr;
use datafusion::physical_expr::expressions::Column;
use futures::{Stream, StreamExt, TryStreamExt, future};
use rawflow_formats::order::{Block, Key, Part, comparable, comparable_type, picked};

use super::Parts;
use crate::parallel::{Batches, Pool};
use crate::{Result, types};

pub(crate) struct Layout {
    /// The columns as they come and go.
    outer: SchemaRef,
    pub(super) stored: SchemaRef,
    /// The keys that have a column of their own, so that each is worked out once.
    computed: Vec<PhysicalSortExpr>,
    keys: Arc<[Key]>,
}

impl Layout {
    pub fn new(outer: SchemaRef, sorts: &[PhysicalSortExpr]) -> Result<Arc<Self>> {
        let mut fields: Vec<_> = outer.fields().iter().map(|field| types::plain_field(field)).collect();
        let (mut computed, mut keys) = (Vec::new(), Vec::new());
        for sort in sorts {
            let data_type = types::plain(&sort.expr.data_type(&outer)?);
            let column = match sort.expr.downcast_ref::<Column>() {
                Some(column) if comparable_type(&data_type) == data_type => column.index(),
                _ => {
                    computed.push(sort.clone());
                    fields.push(Field::new("key", comparable_type(&data_type), true));
                    fields.len() - 1
                }
            };
            keys.push(Key { column, options: sort.options });
        }
        Ok(Arc::new(Self { outer, stored: Arc::new(Schema::new(fields)), computed, keys: keys.into() }))
    }

    /// The number of columns, without the keys' own.
    pub fn width(&self) -> usize {
        self.outer.fields().len()
    }

    pub fn stored_width(&self) -> usize {
        self.stored.fields().len()
    }

    pub fn widen(&self, batch: &RecordBatch) -> Result<Part> {
        let rows = batch.num_rows();
        let plain = |column: &ArrayRef| types::cast(column, &types::plain(column.data_type()));
        let key = |sort: &PhysicalSortExpr| {
            Ok(comparable(&plain(&sort.expr.evaluate(batch)?.into_array(rows)?)?, sort.options)?)
        };
        let columns = batch.columns().iter().zip(self.stored.fields());
        let columns = columns.map(|(column, field)| types::cast(column, field.data_type()));
        let columns = columns.chain(self.computed.iter().map(key)).collect::<Result<_>>()?;
        Ok(self.part(types::batch(&self.stored, columns, rows)?))
    }

    /// For a batch that has been widened.
    pub fn part(&self, stored: RecordBatch) -> Part {
        Part::whole(Block::new(stored, self.keys.clone()))
    }

    pub fn narrow(&self, stored: &RecordBatch) -> Result<RecordBatch> {
        types::conform(stored, &self.outer)
    }

    pub fn empty(&self) -> Part {
        self.part(RecordBatch::new_empty(self.stored.clone()))
    }

    /// The same rows, which keep no large block alive.
    pub fn copy(&self, part: &Part) -> Result<Part> {
        Ok(self.part(picked(part, self.stored_width(), part.rows.clone())?))
    }

    /// Widens batches, on the pool if there is work in that.
    pub fn parts(self: &Arc<Self>, batches: Batches, pool: &Pool) -> Parts {
        let layout = self.clone();
        let mut fields = self.outer.fields().iter().zip(self.stored.fields());
        if self.computed.is_empty() && fields.all(|(outer, stored)| outer.data_type() == stored.data_type()) {
            return without_empty(batches.map(move |batch| layout.widen(&batch?)));
        }
        let widening = batches.map_ok(move |batch| {
            let layout = layout.clone();
            move || layout.widen(&batch)
        });
        without_empty(pool.run_in_order(widening))
    }

    /// For batches that have been widened.
    pub fn stored_parts(self: &Arc<Self>, batches: Batches) -> Parts {
        let layout = self.clone();
        without_empty(batches.map_ok(move |batch| layout.part(batch)))
    }
}

fn without_empty(parts: impl Stream<Item = Result<Part>> + Send + 'static) -> Parts {
    parts.try_filter(|part| future::ready(!part.rows.is_empty())).boxed()
}
