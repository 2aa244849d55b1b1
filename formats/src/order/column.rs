//! A column as the kernels see it: by its layout, whatever its type.
//!
//! Invariant: text only ever moves in whole values, so a column that was made from valid text is valid text.

use std::ops::Range;

use arrow::array::{Array, ArrayData, ArrayRef, AsArray, NullBufferBuilder, UInt32Array, make_array};
use arrow::buffer::{BooleanBuffer, NullBuffer, ScalarBuffer};
use arrow::datatypes::{ArrowNativeType, DataType};

use super::text::Text;
use crate::{Error, Result};

/// In the place of a row's number, a row of nulls.
pub(super) const NO_ROW: u32 = u32::MAX;

#[derive(Clone)]
pub(super) enum Values {
    Int32(ScalarBuffer<i32>),
    Int64(ScalarBuffer<i64>),
    Int128(ScalarBuffer<i128>),
    Bytes(Text),
    /// This has its own nulls.
    Other(ArrayRef),
}

#[derive(Clone)]
pub(super) struct Column {
    values: Values,
    /// Present only if there is a null.
    nulls: Option<NullBuffer>,
    data_type: DataType,
    length: usize,
}

/// The size of these rows' values, however they are laid out.
fn size_of(array: &dyn Array, rows: Range<usize>) -> usize {
    let span = |offsets: &[i32]| offsets[rows.start] as usize..offsets[rows.end] as usize;
    let inner = match array.data_type() {
        DataType::Utf8 => span(array.as_string::<i32>().offsets()).len(),
        DataType::Binary => span(array.as_binary::<i32>().offsets()).len(),
        DataType::List(_) => size_of(array.as_list::<i32>().values(), span(array.as_list::<i32>().offsets())),
        DataType::Map(..) => size_of(array.as_map().entries(), span(array.as_map().offsets())),
        DataType::LargeList(_) => {
            let list = array.as_list::<i64>();
            size_of(list.values(), list.offsets()[rows.start] as usize..list.offsets()[rows.end] as usize)
        }
        &DataType::FixedSizeList(_, size) => {
            size_of(array.as_fixed_size_list().values(), rows.start * size as usize..rows.end * size as usize)
        }
        DataType::Struct(_) => array.as_struct().columns().iter().map(|field| size_of(field, rows.clone())).sum(),
        &DataType::FixedSizeBinary(size) => rows.len() * size as usize,
        _ => 0,
    };
    inner + rows.len() * array.data_type().primitive_width().unwrap_or(4)
}

impl Column {
    pub fn new(array: &ArrayRef) -> Self {
        let (data, data_type, length) = (array.to_data(), array.data_type(), array.len());
        let first = || data.buffers()[0].clone();
        let values = match (data_type, data_type.primitive_width()) {
            (DataType::Utf8 | DataType::Binary, _) => Values::Bytes(Text::new(
                ScalarBuffer::new(first(), data.offset(), length + 1),
                data.buffers()[1].clone(),
            )),
            (DataType::Interval(_), _) => Values::Other(array.clone()),
            (_, Some(4)) => Values::Int32(ScalarBuffer::new(first(), data.offset(), length)),
            (_, Some(8)) => Values::Int64(ScalarBuffer::new(first(), data.offset(), length)),
            (_, Some(16)) => Values::Int128(ScalarBuffer::new(first(), data.offset(), length)),
            _ => Values::Other(array.clone()),
        };
        let nulls = array.nulls().filter(|nulls| nulls.null_count() > 0).cloned();
        Self { values, nulls, data_type: data_type.clone(), length }
    }

    pub fn values(&self) -> &Values {
        &self.values
    }

    pub fn nulls(&self) -> Option<&NullBuffer> {
        self.nulls.as_ref()
    }

    #[inline]
    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))
    }

    pub fn size(&self, rows: Range<usize>) -> usize {
        match &self.values {
            Values::Int32(_) => 4 * rows.len(),
            Values::Int64(_) => 8 * rows.len(),
            Values::Int128(_) => 16 * rows.len(),
            Values::Bytes(text) => 4 * rows.len() + text.size(rows),
            Values::Other(array) => size_of(array, rows),
        }
    }

    /// The size of the largest of these rows, of which there is at least one.
    pub fn widest(&self, rows: Range<usize>) -> usize {
        match &self.values {
            Values::Bytes(text) => 4 + text.longest(rows),
            Values::Other(array) if !array.data_type().is_primitive() && *array.data_type() != DataType::Boolean => {
                rows.map(|row| size_of(array, row..row + 1)).max().unwrap_or(0)
            }
            _ => self.size(rows.start..rows.start + 1),
        }
    }

    /// Copies rows from columns of one type. There is at least one part.
    pub fn concat<'a>(parts: impl Iterator<Item = (&'a Self, Range<usize>)> + Clone) -> Result<Self> {
        let (first, _) = parts.clone().next().ok_or_else(|| Error::new("there are no rows to copy"))?;
        if parts.clone().any(|(column, _)| column.data_type != first.data_type) {
            return Err(Error::new("the batches of a table differ in their types"));
        }
        let length = parts.clone().map(|(_, rows)| rows.len()).sum();
        macro_rules! concat_fixed {
            ($layout:path) => {{
                let mut all = Vec::with_capacity(length);
                for (column, rows) in parts.clone() {
                    if let $layout(values) = &column.values {
                        all.extend_from_slice(&values[rows]);
                    }
                }
                $layout(all.into())
            }};
        }
        let values = match first.values {
            Values::Int32(_) => concat_fixed!(Values::Int32),
            Values::Int64(_) => concat_fixed!(Values::Int64),
            Values::Int128(_) => concat_fixed!(Values::Int128),
            Values::Bytes(_) => Values::Bytes(Text::concat(parts.clone().filter_map(|(column, rows)| {
                if let Values::Bytes(text) = &column.values { Some((text, rows)) } else { None }
            }))?),
            Values::Other(_) => {
                let slices: Vec<_> = parts.map(|(column, rows)| column.array(rows)).collect();
                return Ok(Self::new(&arrow::compute::concat(&Vec::from_iter(slices.iter().map(AsRef::as_ref)))?));
            }
        };
        let mut nulls = NullBufferBuilder::new(length);
        if parts.clone().any(|(column, _)| column.nulls.is_some()) {
            parts.for_each(|(column, rows)| match &column.nulls {
                Some(own) => nulls.append_buffer(&own.slice(rows.start, rows.len())),
                None => nulls.append_n_non_nulls(rows.len()),
            });
        }
        let nulls = nulls.finish().filter(|nulls| nulls.null_count() > 0);
        Ok(Self { values, nulls, data_type: first.data_type.clone(), length })
    }

    /// These rows, in this order. `has_gaps` says whether any of them is [`NO_ROW`].
    pub fn take(&self, rows: &[u32], has_gaps: bool) -> Result<Self> {
        let is_there = |at: usize| (rows[at] as usize) < self.length;
        let valid = match &self.nulls {
            Some(nulls) => {
                Some(BooleanBuffer::collect_bool(rows.len(), |at| is_there(at) && nulls.is_valid(rows[at] as usize)))
            }
            None => has_gaps.then(|| BooleanBuffer::collect_bool(rows.len(), is_there)),
        };
        let nulls = valid.map(NullBuffer::new).filter(|nulls| nulls.null_count() > 0);
        let values = match &self.values {
            Values::Int32(values) => Values::Int32(take_fixed(values, rows)),
            Values::Int64(values) => Values::Int64(take_fixed(values, rows)),
            Values::Int128(values) => Values::Int128(take_fixed(values, rows)),
            Values::Bytes(text) => Values::Bytes(text.take(rows)?),
            Values::Other(array) => {
                let rows = UInt32Array::from_iter(rows.iter().map(|&row| (row != NO_ROW).then_some(row)));
                return Ok(Self::new(&arrow::compute::take(array, &rows, None)?));
            }
        };
        Ok(Self { values, nulls, data_type: self.data_type.clone(), length: rows.len() })
    }

    /// The same column, with its text end to end as a key needs it.
    pub fn into_key(self) -> Self {
        if matches!(self.values, Values::Bytes(_)) { Self::new(&self.array(0..self.length)) } else { self }
    }

    pub fn array(&self, rows: Range<usize>) -> ArrayRef {
        let (start, length) = (rows.start, rows.len());
        let buffers = match &self.values {
            Values::Int32(values) => vec![values.slice(start, length).into_inner()],
            Values::Int64(values) => vec![values.slice(start, length).into_inner()],
            Values::Int128(values) => vec![values.slice(start, length).into_inner()],
            Values::Bytes(text) => {
                let (offsets, bytes) = text.buffers(rows);
                vec![offsets.into_inner(), bytes]
            }
            Values::Other(array) => return array.slice(start, length),
        };
        let nulls =
            self.nulls.as_ref().map(|all| if length == self.length { all.clone() } else { all.slice(start, length) });
        let data = ArrayData::builder(self.data_type.clone()).len(length).buffers(buffers).nulls(nulls);
        // SAFETY: the values have the layout of the type and `length` rows; for text, see the module's invariant.
        make_array(unsafe { data.build_unchecked() })
    }
}

fn take_fixed<T: ArrowNativeType>(values: &[T], rows: &[u32]) -> ScalarBuffer<T> {
    rows.iter().map(|&row| values.get(row as usize).copied().unwrap_or_default()).collect::<Vec<_>>().into()
}
