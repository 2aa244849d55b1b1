//! A column as the kernels see it: by its layout, whatever its type.
//!
//! Invariant: the offsets of [`Values::Bytes`] ascend within its bytes, and are only ever copied with whole values. So
//! a column that was made from valid text is valid text.

use std::ops::Range;

use arrow::array::{Array, ArrayData, ArrayRef, AsArray, NullBufferBuilder, UInt32Array, make_array};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer, ScalarBuffer};
use arrow::datatypes::{ArrowNativeType, DataType};

use crate::{Error, Result};

/// In the place of a row's number, a row of nulls.
pub(super) const NO_ROW: u32 = u32::MAX;

/// The longest value that is moved by one copy of a fixed size.
const SLACK: usize = 64;

#[derive(Clone)]
pub(super) enum Values {
    Int32(ScalarBuffer<i32>),
    Int64(ScalarBuffer<i64>),
    Int128(ScalarBuffer<i128>),
    Bytes(ScalarBuffer<i32>, Buffer),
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

fn too_large() -> Error {
    Error::new("one batch of a text column would hold more than 2 GiB")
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
            (DataType::Utf8 | DataType::Binary, _) => {
                Values::Bytes(ScalarBuffer::new(first(), data.offset(), length + 1), data.buffers()[1].clone())
            }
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
            Values::Bytes(offsets, _) => 4 * rows.len() + (offsets[rows.end] - offsets[rows.start]) as usize,
            Values::Other(array) => size_of(array, rows),
        }
    }

    /// The size of the largest of these rows, of which there is at least one.
    pub fn widest(&self, rows: Range<usize>) -> usize {
        match &self.values {
            Values::Bytes(offsets, _) => 4 + longest(&offsets[rows.start..=rows.end]),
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
            Values::Bytes(..) => {
                let size = parts.clone().map(|(column, rows)| column.size(rows)).sum::<usize>() - 4 * length;
                i32::try_from(size).map_err(|_| too_large())?;
                let (mut all_offsets, mut all) = (Vec::with_capacity(length + 1), Vec::with_capacity(size));
                all_offsets.push(0);
                for (column, rows) in parts.clone() {
                    if let Values::Bytes(offsets, bytes) = &column.values {
                        let shift = all.len() as i32 - offsets[rows.start];
                        all_offsets.extend(offsets[rows.start + 1..=rows.end].iter().map(|offset| offset + shift));
                        all.extend_from_slice(&bytes[offsets[rows.start] as usize..offsets[rows.end] as usize]);
                    }
                }
                Values::Bytes(all_offsets.into(), Buffer::from_vec(all))
            }
            Values::Other(_) => {
                let slices: Vec<_> = parts.map(|(column, rows)| column.array().slice(rows.start, rows.len())).collect();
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
    pub fn take(&self, rows: &[u32], has_gaps: bool) -> Result<ArrayRef> {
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
            Values::Bytes(offsets, bytes) => take_bytes(offsets, bytes, rows)?,
            Values::Other(array) => {
                let rows = UInt32Array::from_iter(rows.iter().map(|&row| (row != NO_ROW).then_some(row)));
                return Ok(arrow::compute::take(array, &rows, None)?);
            }
        };
        Ok(Self { values, nulls, data_type: self.data_type.clone(), length: rows.len() }.array())
    }

    pub fn array(&self) -> ArrayRef {
        let buffers = match &self.values {
            Values::Int32(values) => vec![values.inner().clone()],
            Values::Int64(values) => vec![values.inner().clone()],
            Values::Int128(values) => vec![values.inner().clone()],
            Values::Bytes(offsets, bytes) => vec![offsets.inner().clone(), bytes.clone()],
            Values::Other(array) => return array.clone(),
        };
        let data = ArrayData::builder(self.data_type.clone()).len(self.length).buffers(buffers);
        // SAFETY: the values have the layout of the type and `length` rows; for text, see the module's invariant.
        make_array(unsafe { data.nulls(self.nulls.clone()).build_unchecked() })
    }
}

/// The length of the longest value.
pub(super) fn longest(offsets: &[i32]) -> usize {
    offsets.iter().zip(&offsets[1..]).fold(0, |longest, (start, end)| longest.max(end - start)) as usize
}

fn take_fixed<T: ArrowNativeType>(values: &[T], rows: &[u32]) -> ScalarBuffer<T> {
    rows.iter().map(|&row| values.get(row as usize).copied().unwrap_or_default()).collect::<Vec<_>>().into()
}

fn take_bytes(offsets: &[i32], bytes: &[u8], rows: &[u32]) -> Result<Values> {
    let (mut ends, mut starts) = (vec![0; rows.len() + 1], vec![0; rows.len()]);
    let (mut size, mut longest) = (0_u64, 0);
    for ((&row, end), from) in rows.iter().zip(&mut ends[1..]).zip(&mut starts) {
        if let Some(&[start, stop]) = offsets.get(row as usize..row as usize + 2) {
            (*from, size, longest) = (start, size + (stop - start) as u64, longest.max(stop - start));
        }
        *end = size as i32;
    }
    i32::try_from(size).map_err(|_| too_large())?;
    let copy = match longest as usize {
        0..=16 => copy_values::<16>,
        17..=32 => copy_values::<32>,
        33..=SLACK => copy_values::<SLACK>,
        _ => copy_values::<0>,
    };
    let taken = copy(bytes, &starts, &ends);
    Ok(Values::Bytes(ends.into(), Buffer::from_vec(taken)))
}

/// Copies each value from its start to its place in `offsets`. None is longer than `STEP`, unless that is zero.
fn copy_values<const STEP: usize>(bytes: &[u8], starts: &[i32], offsets: &[i32]) -> Vec<u8> {
    let size = offsets[starts.len()] as usize;
    let mut taken = Vec::<u8>::with_capacity(size + SLACK);
    let room = taken.spare_capacity_mut();
    for (&start, (&at, &end)) in starts.iter().zip(offsets.iter().zip(&offsets[1..])) {
        let (start, at, end) = (start as usize, at as usize, end as usize);
        // A copy of a fixed size needs no call and no branch on the length. The next value overwrites its excess.
        match bytes.get(start..start + STEP).filter(|_| STEP > 0) {
            Some(value) => room[at..at + STEP].write_copy_of_slice(value),
            None => room[at..end].write_copy_of_slice(&bytes[start..start + end - at]),
        };
    }
    // SAFETY: the values lie end to end from 0 to `size`, and each was written whole.
    unsafe { taken.set_len(size) };
    taken
}
