//! 128 bits that stand for a row's values. Staged tables store them, so the encoding must never change.
//!
//! A row's digest is XXH3-128, little-endian, of its values that are not null, in the order of their columns. Each is
//! its column's number in two bytes, then the value. Numbers, dates and times are their little-endian Arrow bytes, with
//! one NaN, and with only 8 bytes for a decimal of up to 18 digits. A boolean is one byte. Text and binary values are
//! their length in four bytes, and then their bytes. So a new column leaves the digest of a row without it as it was.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray};
use arrow::buffer::{Buffer, NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, Float32Type, Float64Type};
use twox_hash::XxHash3_128;

use crate::{Error, Result};

/// Their encodings stay in the first-level cache while each column passes over them.
const BLOCK_ROWS: usize = 64;

/// Short text is copied in one step of this size, which needs room after it.
const STEP: usize = 48;

enum Values {
    /// The bytes of each value, and how many of those count.
    Fixed(Buffer, usize, usize),
    Bytes(BinaryArray),
}

struct Column {
    tag: [u8; 2],
    nulls: Option<NullBuffer>,
    values: Values,
}

impl Column {
    fn new(number: u16, array: &ArrayRef) -> Result<Self> {
        let values = match (array.data_type(), array.data_type().primitive_width()) {
            (DataType::Utf8, _) => Values::Bytes(array.as_string::<i32>().clone().into()),
            (DataType::Binary, _) => Values::Bytes(array.as_binary().clone()),
            (DataType::FixedSizeBinary(_), _) => {
                return Self::new(number, &arrow::compute::cast(array, &DataType::Binary)?);
            }
            (DataType::Boolean, _) => Values::Fixed(array.as_boolean().values().iter().map(u8::from).collect(), 1, 1),
            (DataType::Float32, _) => {
                let values = array.as_primitive::<Float32Type>().values().iter();
                Values::Fixed(
                    values.map(|value| if value.is_nan() { 0x7fc0_0000 } else { value.to_bits() }).collect(),
                    4,
                    4,
                )
            }
            (DataType::Float64, _) => {
                let values = array.as_primitive::<Float64Type>().values().iter();
                Values::Fixed(
                    values.map(|value| if value.is_nan() { 0x7ff8 << 48 } else { value.to_bits() }).collect(),
                    8,
                    8,
                )
            }
            (data_type, Some(width @ ..=16)) => {
                let (data, counted) =
                    (array.to_data(), if matches!(data_type, DataType::Decimal128(..=18, _)) { 8 } else { width });
                Values::Fixed(data.buffers()[0].slice(data.offset() * width), width, counted)
            }
            (other, _) => return Err(Error::new(format!("{other} has no digest"))),
        };
        Ok(Self { tag: number.to_le_bytes(), nulls: array.logical_nulls(), values })
    }

    /// A null is written like any value, and then not counted.
    #[inline(always)]
    fn each(&self, rows: Range<usize>, ends: &mut [usize], mut write: impl FnMut(usize, usize) -> usize) {
        match &self.nulls {
            None => rows.zip(ends).for_each(|(row, end)| *end += write(row, *end)),
            Some(nulls) => {
                rows.zip(ends).for_each(|(row, end)| *end += write(row, *end) * usize::from(nulls.is_valid(row)))
            }
        }
    }

    fn fixed<const COUNTED: usize>(
        &self,
        bytes: &[u8],
        width: usize,
        rows: Range<usize>,
        ends: &mut [usize],
        out: &mut [u8],
    ) {
        self.each(rows, ends, |row, at| {
            let slot = &mut out[at..at + 2 + COUNTED];
            slot[..2].copy_from_slice(&self.tag);
            slot[2..].copy_from_slice(&bytes[row * width..][..COUNTED]);
            2 + COUNTED
        });
    }

    fn append(&self, rows: Range<usize>, ends: &mut [usize], out: &mut [u8]) {
        match &self.values {
            Values::Fixed(bytes, width, 1) => self.fixed::<1>(bytes, *width, rows, ends, out),
            Values::Fixed(bytes, width, 2) => self.fixed::<2>(bytes, *width, rows, ends, out),
            Values::Fixed(bytes, width, 4) => self.fixed::<4>(bytes, *width, rows, ends, out),
            Values::Fixed(bytes, width, 8) => self.fixed::<8>(bytes, *width, rows, ends, out),
            Values::Fixed(bytes, width, _) => self.fixed::<16>(bytes, *width, rows, ends, out),
            Values::Bytes(values) => {
                let (offsets, bytes) = (values.value_offsets(), values.value_data());
                self.each(rows, ends, |row, at| {
                    let (start, length) = (offsets[row] as usize, (offsets[row + 1] - offsets[row]) as usize);
                    let slot = &mut out[at..at + 6 + length.max(STEP)];
                    slot[..2].copy_from_slice(&self.tag);
                    slot[2..6].copy_from_slice(&(length as u32).to_le_bytes());
                    match bytes.get(start..start + STEP).filter(|_| length <= STEP) {
                        Some(step) => slot[6..6 + STEP].copy_from_slice(step),
                        None => slot[6..6 + length].copy_from_slice(&bytes[start..start + length]),
                    }
                    6 + length
                });
            }
        }
    }
}

/// Each column comes with its number, and they are in that order.
pub fn digests(columns: &[(u16, &ArrayRef)], rows: usize) -> Result<BinaryArray> {
    let columns = columns.iter().map(|(number, array)| Column::new(*number, array)).collect::<Result<Vec<_>>>()?;
    let least = |column: &Column| if let Values::Fixed(.., counted) = column.values { 2 + counted } else { 6 };
    let least = STEP + columns.iter().map(least).sum::<usize>();
    let texts = columns
        .iter()
        .filter_map(|column| if let Values::Bytes(values) = &column.values { Some(values) } else { None });
    let (texts, mut digests, mut space) = (Vec::from_iter(texts), Vec::<u128>::with_capacity(rows), Vec::new());
    for first in (0..rows).step_by(BLOCK_ROWS) {
        let block = first..rows.min(first + BLOCK_ROWS);
        let mut starts: [usize; BLOCK_ROWS + 1] = std::array::from_fn(|row| row * least);
        for offsets in texts.iter().map(|values| &values.value_offsets()[first..=block.end]) {
            starts.iter_mut().zip(offsets).for_each(|(start, offset)| *start += (offset - offsets[0]) as usize);
        }
        space.resize(space.len().max(starts[block.len()]), 0);
        let mut ends = starts;
        columns.iter().for_each(|column| column.append(block.clone(), &mut ends, &mut space));
        digests.extend((0..block.len()).map(|row| XxHash3_128::oneshot(&space[starts[row]..ends[row]]).to_le()));
    }
    let offsets = OffsetBuffer::from_repeated_length(size_of::<u128>(), rows);
    Ok(BinaryArray::try_new(offsets, Buffer::from_vec(digests), None)?)
}
