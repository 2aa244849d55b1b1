//! Which of a table's rows have been replaced, and when. Only the rows that replace others are read for this.

use std::sync::atomic::Ordering::Relaxed;

use arrow::array::{ArrayRef, AsArray, TimestampMicrosecondArray};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::datatypes::{Int64Type, TimestampMicrosecondType};

use crate::history::{Bits, DELETED, ID, REPLACES, START, time_type};
use crate::platform::Numbers;
use crate::source::{Opening, parquet};
use crate::{Error, Result, types};

/// By the rows' ids.
pub(super) struct Closings {
    pub tombstones: Bits,
    /// The rows that have been replaced, and the tombstones.
    pub past: Bits,
    ends: Option<Numbers>,
}

impl Closings {
    /// All ids are below `ids`.
    pub fn read(files: &[&parquet::File], ids: usize, with_ends: bool, opening: &Opening) -> Result<Self> {
        let is_in_memory = ids * size_of::<i64>() <= opening.resources.budget / 8;
        let ends =
            with_ends.then(|| Numbers::new(ids, is_in_memory)).transpose().map_err(crate::memory::spill_failure)?;
        let closings = Self { tombstones: Bits::new(ids), past: Bits::new(ids), ends };
        let wanted = &[ID, REPLACES, DELETED, START][..3 + usize::from(with_ends)];
        let parts =
            files.iter().flat_map(|file| file.parts_with_values(REPLACES).into_iter().map(move |part| (file, part)));
        opening.resources.pool.map(parts.collect(), |(file, part)| closings.add(&file.read_named(wanted, part)?))?;
        Ok(closings)
    }

    fn add(&self, columns: &[ArrayRef]) -> Result<()> {
        let damaged = || Error::failed("a staged file has other columns than rawflow gave it");
        let (ids, replaces) = columns[0]
            .as_primitive_opt::<Int64Type>()
            .zip(columns[1].as_primitive_opt::<Int64Type>())
            .ok_or_else(damaged)?;
        let starts = columns.get(3).map(|starts| types::cast(starts, &time_type())).transpose()?;
        let ends =
            self.ends.as_deref().zip(starts.as_ref().map(|starts| starts.as_primitive::<TimestampMicrosecondType>()));
        for (row, replaced) in replaces.iter().enumerate().filter_map(|(row, replaced)| Some((row, replaced? as usize)))
        {
            self.past.insert(replaced);
            ends.and_then(|(ends, starts)| ends.get(replaced).map(|end| end.store(starts.value(row), Relaxed)));
        }
        for id in
            columns[2].as_boolean_opt().ok_or_else(damaged)?.values().set_indices().map(|row| ids.value(row) as usize)
        {
            self.tombstones.insert(id);
            self.past.insert(id);
        }
        Ok(())
    }

    pub fn has_ends(&self) -> bool {
        self.ends.is_some()
    }

    pub fn ends(&self, ids: &[i64]) -> TimestampMicrosecondArray {
        let is_closed = BooleanBuffer::collect_bool(ids.len(), |row| {
            self.past.has(ids[row] as usize) & !self.tombstones.has(ids[row] as usize)
        });
        let (mut times, ends) = (vec![0; ids.len()], self.ends.as_deref().unwrap_or_default());
        is_closed
            .set_indices()
            .for_each(|row| times[row] = ends.get(ids[row] as usize).map_or(0, |end| end.load(Relaxed)));
        TimestampMicrosecondArray::new(times.into(), Some(NullBuffer::new(is_closed))).with_timezone("UTC")
    }
}
