//! What a file format gives the writer of file sets.

use std::fmt::Debug;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, SchemaRef};

use super::{Existing, Slot, Start, Started, WriteMode};
use crate::Result;
use crate::publish::Output;
use crate::source::InputPath;

/// How much a format can do with a file that is there.
#[derive(PartialEq, PartialOrd)]
pub(super) enum Ability {
    /// It is for reading by people or pipes, and does not know its size.
    Shows,
    Replaces,
    Appends,
    KeepsOrder,
}

pub(super) trait Format: Debug + Send + Sync {
    fn ability(&self) -> Ability;

    /// The zone in which it shows instants, if that is not UTC.
    fn time_zone(&self) -> Option<chrono_tz::Tz> {
        None
    }

    /// Refuses, before anything is written, what would fail for any rows.
    fn check(&self, _: &SchemaRef) -> Result<()> {
        Ok(())
    }

    /// The type that holds a column's values in this format.
    fn stored_type(&self, data_type: DataType) -> DataType {
        data_type
    }

    /// What rows must be like to be added to this file, if it says.
    fn existing(&self, _: InputPath, _: WriteMode) -> Result<Option<Existing>> {
        Ok(None)
    }

    fn start(&self, start: Start) -> Result<Started>;
}

/// The half of a format that all of a sink's files share.
pub(super) trait Encoding: Send + Sync + 'static {
    type Encoded: Send + 'static;
    type Framing: Framing<Self::Encoded>;

    /// Runs on many threads at once, and never sees an empty batch.
    fn encode(&self, batch: &RecordBatch) -> Result<Self::Encoded>;

    fn begin(&self, slot: Slot) -> Result<(Self::Framing, Output)>;
}

/// The half that belongs to one file. It is given each encoded batch in turn.
pub(super) trait Framing<T>: Send + 'static {
    /// Whether `final_size` can be well above the truth, so that more rows may fit once these are written.
    const OVERESTIMATES: bool = false;

    fn write(&mut self, encoded: T, output: &mut Output) -> Result<()>;

    /// The most that the file would have if it ended after this batch. It has `written` bytes so far.
    fn final_size(&self, _next: &T, written: u64) -> u64 {
        written
    }

    fn finish(&mut self, _: &mut Output) -> Result<()> {
        Ok(())
    }
}
