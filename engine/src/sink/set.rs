//! Writes rows to the files that a path names, in any format: one for each key, and a numbered series of them if the
//! files are to stay small.
//!
//! The rows come grouped by key. A key that starts and ends within one batch is written whole by the thread that made the
//! batch. The rest is encoded there too, and written in order.

use std::sync::Arc;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::datatypes::SchemaRef;
use futures::FutureExt;

use super::series::Series;
use super::{Encoding, Places, Prepare, Started, Written};
use crate::parallel::{Pool, Ticket, Writer, lane};
use crate::{Result, types};

/// What a format starts from.
pub(crate) struct Start {
    pub schema: SchemaRef,
    pub places: Places,
    pub prepare: Prepare,
    pub pool: Pool,
}

pub(super) struct Set<E> {
    pub encoding: E,
    pub start: Start,
}

/// Rows of one series that may go on from the batch before, or into the next.
struct Piece<T> {
    series: String,
    batch: RecordBatch,
    encoded: T,
}

impl<E: Encoding> Set<E> {
    /// Runs on many threads at once.
    fn divide(&self, batch: RecordBatch) -> Result<(Vec<Piece<E::Encoded>>, u64)> {
        let (batch, Start { schema, places, .. }) = ((self.start.prepare)(batch)?, &self.start);
        if batch.num_rows() == 0 {
            return Ok((Vec::new(), 0));
        }
        let (rows, (keys, values)) =
            (types::conform(&batch, schema)?, batch.columns()[schema.fields().len()..].split_at(places.writing.groups));
        let ranges = if keys.is_empty() {
            Vec::from_iter(Some(0..rows.num_rows()))
        } else {
            arrow::compute::partition(keys)?.ranges()
        };
        let firsts = UInt32Array::from_iter_values(ranges.iter().map(|range| range.start as u32));
        let names = places.template().series(&arrow::compute::take_arrays(values, &firsts, None)?, ranges.len())?;
        let (mut pieces, last) = (Vec::new(), ranges.len() - 1);
        for (number, range) in ranges.into_iter().enumerate() {
            let (series, batch) = (names.value(number).to_owned(), rows.slice(range.start, range.len()));
            if number == 0 || number == last {
                pieces.push(Piece { series, encoded: self.encoding.encode(&batch)?, batch });
            } else {
                let mut whole = Series::new(self, series)?;
                whole.push(self, batch, None)?;
                whole.finish(self)?;
            }
        }
        Ok((pieces, rows.num_rows() as u64))
    }
}

struct InOrder<E: Encoding> {
    set: Arc<Set<E>>,
    current: Option<Series<E>>,
    rows: u64,
}

impl<E: Encoding> Writer<(Vec<Piece<E::Encoded>>, u64)> for InOrder<E> {
    type Outcome = Written;

    fn write(&mut self, (pieces, rows): (Vec<Piece<E::Encoded>>, u64), _: Ticket) -> Result<()> {
        self.rows += rows;
        for Piece { series, batch, encoded } in pieces {
            self.current.take_if(|current| current.name != series).map(|done| done.finish(&self.set)).transpose()?;
            let current = match &mut self.current {
                Some(current) => current,
                none => none.insert(Series::new(&self.set, series)?),
            };
            current.push(&self.set, batch, Some(encoded))?;
        }
        Ok(())
    }

    fn finish(self) -> Result<Written> {
        let set = &*self.set;
        match self.current {
            Some(current) => current.finish(set)?,
            None if set.start.places.writing.is_keyed() => {}
            // A path without a column gets its file even with no rows.
            None => Series::new(set, set.start.places.template().series(&[], 1)?.value(0).into())?.finish(set)?,
        }
        Ok(set.start.places.written(self.rows))
    }
}

impl Start {
    pub(super) fn run<E: Encoding>(self, encoding: E) -> Result<Started> {
        let set = Arc::new(Set { encoding, start: self });
        let in_order = InOrder { set: set.clone(), current: None, rows: 0 };
        let (consumer, written) = lane(move |batch| set.divide(batch), in_order);
        Ok((consumer, written.boxed()))
    }
}
