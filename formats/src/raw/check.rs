//! Validates a batch's columns a slice at a time, just before the rows are used, and faster than arrow does.
//!
//! Invariant: an array that was decoded without validation never leaves this module; only checked slices of it do.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use arrow::ipc::reader::RecordBatchDecoder;

/// A batch whose values are yet to be checked.
pub struct Unchecked {
    batch: RecordBatch,
    /// Whether arrow has validated it already.
    is_valid: bool,
}

/// Whether `check` knows everything that can be wrong with an array of this type.
pub(super) fn is_flat(data_type: &DataType) -> bool {
    data_type.is_primitive() || matches!(data_type, DataType::Boolean | DataType::Utf8)
}

impl Unchecked {
    /// `all_flat` says that every column to be decoded [`is_flat`].
    pub(super) fn decode(decoder: RecordBatchDecoder, all_flat: bool) -> Result<Self, ArrowError> {
        let mut skip = arrow_data::UnsafeFlag::new();
        // SAFETY: see the module's invariant. Making and slicing a flat array reads none of its values.
        unsafe { skip.set(all_flat) };
        let batch = decoder.with_skip_validation(skip).read_record_batch()?;
        for column in batch.columns().iter().filter(|_| all_flat) {
            // The sizes of the buffers, the first and last offsets, and the number of nulls.
            let data = column.to_data();
            data.validate().and_then(|()| data.validate_nulls())?;
            if column.len() != batch.num_rows() {
                return Err(ArrowError::IpcError("a column has another length than its batch".into()));
            }
        }
        Ok(Self { batch, is_valid: !all_flat })
    }

    pub fn rows(&self) -> usize {
        self.batch.num_rows()
    }

    pub fn slice(&self, rows: Range<usize>) -> crate::Result<RecordBatch> {
        let slice = self.batch.slice(rows.start, rows.len());
        match self.is_valid || slice.columns().iter().all(check) {
            true => Ok(slice),
            false => Err(super::read::damaged("a text column has bad offsets or bytes")),
        }
    }
}

fn check(column: &ArrayRef) -> bool {
    let Some(text) = column.as_string_opt::<i32>() else { return true };
    let (offsets, bytes) = (text.value_offsets(), text.value_data());
    let ascending = offsets.iter().zip(&offsets[1..]).fold(offsets[0] >= 0, |all, (start, end)| all & (start <= end));
    let (first, last) = (offsets[0] as usize, offsets[offsets.len() - 1] as usize);
    let Some(used) = bytes.get(first..last).filter(|_| ascending) else { return false };
    let starts_character = |offset: &i32| used.get(*offset as usize - first).is_none_or(|&byte| byte as i8 >= -0x40);
    used.is_ascii() || (simdutf8::basic::from_utf8(used).is_ok() && offsets.iter().all(starts_character))
}
