//! A snapshot into an empty history. Every row is new, so only the keys are sorted, to find one that comes twice.

use std::sync::Arc;

use arrow::array::{BooleanArray, Int64Array, RecordBatch};
use arrow::buffer::BooleanBuffer;
use datafusion::common::runtime::SpawnedTask;
use futures::{SinkExt, StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

use super::chain::stamped;
use super::diff::layout_by;
use super::sieve::column;
use super::{Counts, Rules};
use crate::memory::Resources;
use crate::order::{duplicate_key, sort};
use crate::parallel::{Batches, Morsel, Work};
use crate::{Error, Result, names, types};

async fn check_unique(keys: Batches, schema: arrow::datatypes::SchemaRef, resources: Resources) -> Result<()> {
    let (layout, pool) = (layout_by(&schema, names::of(&schema))?, resources.pool.clone());
    let sorted = sort(layout.parts(keys, &pool), layout.clone(), layout.stored_width(), usize::MAX, resources);
    let (mut parts, mut last) = (layout.stored_parts(pool.run_in_order(sorted)), None::<rawflow_formats::order::Part>);
    while let Some(part) = parts.try_next().await? {
        let repeats_last = last.replace(part.last()).is_some_and(|last| last.step_to(&part).is_eq());
        if let Some(row) = repeats_last.then_some(0).or_else(|| part.steps().iter().position(|step| step.is_eq())) {
            return Err(duplicate_key(names::of(&schema).zip(part.batch().columns()), row));
        }
    }
    Ok(())
}

pub(super) fn first_load(
    rows: Batches,
    rules: Arc<Rules>,
    counts: Arc<Mutex<Counts>>,
    resources: Resources,
) -> Result<Work> {
    let schema = rules.definition.schema();
    let key = rules.definition.key.iter().map(|name| schema.index_of(name)).collect::<Result<Vec<_>, _>>()?;
    let (key_schema, (sender, keys)) = (Arc::new(schema.project(&key)?), futures::channel::mpsc::channel(8));
    let check =
        (!key.is_empty()).then(|| SpawnedTask::spawn(check_unique(keys.boxed(), key_schema.clone(), resources)));
    let (time, next_id) = (rules.time, rules.next_id);
    let morsels = stream::try_unfold((rows, sender, check), move |(mut rows, mut sender, check)| {
        let (schema, key, key_schema, counts) = (schema.clone(), key.clone(), key_schema.clone(), counts.clone());
        async move {
            let Some(batch): Option<RecordBatch> = rows.try_next().await? else {
                drop(sender);
                let outcome = futures::future::OptionFuture::from(check).await;
                return outcome.transpose().map_err(Error::failed)?.transpose().map(|_| None);
            };
            // If the check has stopped, its outcome says why.
            let _ = sender.send(types::conform(&batch.project(&key)?, &key_schema)).await;
            let (count, mut counts) = (batch.num_rows(), counts.lock());
            let (first_id, all) = (next_id + counts.added as i64, counts.added + count as u64);
            *counts = Counts { rows: all, inserted: all, added: all, ..*counts };
            let morsel = move || {
                let own = |place: usize| {
                    types::cast(column(&batch, schema.field(place).name())?, schema.field(place).data_type())
                };
                let deleted = BooleanArray::new(BooleanBuffer::new_unset(count), None);
                stamped(&schema, first_id, Int64Array::new_null(count), vec![time; count], deleted, own)
            };
            Ok(Some((Box::new(morsel) as Morsel, (rows, sender, check))))
        }
    });
    Ok(morsels.boxed())
}
