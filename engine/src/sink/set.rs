//! Writes rows to the files that a path names, in any format: one for each key, and a numbered series of them if the
//! files are to stay small.
//!
//! The rows come grouped by key. A key that starts and ends within one batch is written whole by the thread that made the
//! batch. The rest is encoded there too, and written in order.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrow::array::{RecordBatch, UInt32Array};
use arrow::datatypes::SchemaRef;
use futures::FutureExt;
use parking_lot::Mutex;

use super::series::Series;
use super::{Encoding, Prepare, Started, WriteMode, Writing};
use crate::parallel::{Pool, Ticket, Writer, lane};
use crate::publish::{Action, Change, Output, Stage};
use crate::source::{InputPath, Spools};
use crate::target::{Folder, Template};
use crate::{Error, Result, types};

/// What a sink has done.
#[derive(Default)]
pub(crate) struct Written {
    pub rows: u64,
    pub files: u64,
    pub merges: Vec<Merge>,
}

/// New rows that are yet to be merged with a file's own.
pub(crate) struct Merge {
    pub name: String,
    pub old: InputPath,
    pub new: PathBuf,
}

pub(crate) enum Destination {
    Stream(Mutex<Option<Output>>),
    Stage(Arc<Stage>),
}

/// What a format starts from.
pub(crate) struct Start {
    pub schema: SchemaRef,
    pub writing: Arc<Writing>,
    pub destination: Destination,
    pub prepare: Prepare,
    pub pool: Pool,
    pub spools: Spools,
}

pub(super) struct Set<E> {
    pub encoding: E,
    pub start: Start,
    files: AtomicU64,
    merges: Mutex<Vec<Merge>>,
}

/// The place of a file that is about to be written.
pub(super) struct Slot<'a> {
    start: &'a Start,
    merges: &'a Mutex<Vec<Merge>>,
    name: String,
    /// The file that is there, if the mode takes its columns.
    pub old: Option<InputPath>,
}

impl Slot<'_> {
    /// Whether the old file's rows stay at the start of the new one.
    pub fn appends(&self) -> bool {
        self.start.writing.mode == WriteMode::Append
    }

    /// Whether a file can be changed where it is.
    pub fn is_local(&self) -> bool {
        self.start.writing.target.files().is_some_and(|files| matches!(files.folder, Folder::Local(_)))
    }

    pub fn open(self, action: Action) -> Result<Output> {
        let Writing { target, mode, .. } = &*self.start.writing;
        let stage = match &self.start.destination {
            Destination::Stream(output) => {
                return output.lock().take().ok_or_else(|| Error::failed("a stream is one file"));
            }
            Destination::Stage(stage) => stage,
        };
        let shown = target.files().map(|files| files.shown(&self.name)).unwrap_or_default();
        match self.old {
            Some(old) if *mode == WriteMode::Merge && self.start.writing.is_keyed() => {
                let (output, new) = stage.create_scratch(&self.name, shown)?;
                self.merges.lock().push(Merge { name: self.name, old, new });
                Ok(output)
            }
            old => {
                let base = (*mode != WriteMode::CreateAlways).then(|| old.map(|old| old.version()).unwrap_or_default());
                stage.create(Change::new(&self.name, action, base.as_deref()), shown)
            }
        }
    }
}

/// Rows of one series that may go on from the batch before, or into the next.
struct Piece<T> {
    series: String,
    batch: RecordBatch,
    encoded: T,
}

impl<E: Encoding> Set<E> {
    fn template(&self) -> &Template {
        &self.start.writing.template
    }

    pub fn slot(&self, series: &str, number: u64) -> Result<Slot<'_>> {
        let Writing { target, listing, mode, most_files, .. } = &*self.start.writing;
        if self.files.fetch_add(1, Relaxed) >= *most_files {
            return Err(super::too_many_files(*most_files));
        }
        let files = target.files().filter(|_| mode.adds());
        let old = files.map(|files| listing.open(files, series, number, &self.start.spools)).transpose()?.flatten();
        Ok(Slot { start: &self.start, merges: &self.merges, name: self.template().numbered(series, number), old })
    }

    /// Deals with the files that a series has already, and returns the number of its first new one.
    pub fn claim(&self, series: &str) -> Result<u64> {
        let Writing { target, listing, mode, .. } = &*self.start.writing;
        let (Some(files), Destination::Stage(stage), Some(last)) =
            (target.files(), &self.start.destination, listing.numbers(series).next_back())
        else {
            return Ok(1);
        };
        match (mode, self.template().number_width()) {
            (WriteMode::CreateOnce, _) => {
                return Err(super::exists_already(&files.shown(&self.template().numbered(series, last))));
            }
            (WriteMode::Append, Some(_)) => return Ok(last.saturating_add(1)),
            (_, Some(_)) => {
                listing.numbers(series).for_each(|number| stage.remove(&self.template().numbered(series, number)))
            }
            (_, None) => {}
        }
        Ok(1)
    }

    /// Runs on many threads at once.
    fn divide(&self, batch: RecordBatch) -> Result<(Vec<Piece<E::Encoded>>, u64)> {
        let (batch, Start { schema, writing, .. }) = ((self.start.prepare)(batch)?, &self.start);
        if batch.num_rows() == 0 {
            return Ok((Vec::new(), 0));
        }
        let (rows, (keys, values)) =
            (types::conform(&batch, schema)?, batch.columns()[schema.fields().len()..].split_at(writing.groups));
        let ranges = if keys.is_empty() {
            Vec::from_iter(Some(0..rows.num_rows()))
        } else {
            arrow::compute::partition(keys)?.ranges()
        };
        let firsts = UInt32Array::from_iter_values(ranges.iter().map(|range| range.start as u32));
        let names = self.template().series(&arrow::compute::take_arrays(values, &firsts, None)?, ranges.len())?;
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
            None if set.start.writing.is_keyed() => {}
            // A path without a column gets its file even with no rows.
            None => Series::new(set, set.template().series(&[], 1)?.value(0).into())?.finish(set)?,
        }
        Ok(Written { rows: self.rows, files: set.files.load(Relaxed), merges: std::mem::take(&mut set.merges.lock()) })
    }
}

impl Start {
    pub(super) fn run<E: Encoding>(self, encoding: E) -> Result<Started> {
        let set = Arc::new(Set { encoding, start: self, files: AtomicU64::new(0), merges: Mutex::default() });
        let in_order = InOrder { set: set.clone(), current: None, rows: 0 };
        let (consumer, written) = lane(move |batch| set.divide(batch), in_order);
        Ok((consumer, written.boxed()))
    }
}
