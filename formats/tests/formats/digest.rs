//! Row digests, against their encoding written out one value at a time.

use std::sync::Arc;

use arrow::array::{
    ArrayData, ArrayRef, BinaryArray, BooleanArray, Decimal128Array, Float64Array, Int32Array, StringArray, make_array,
    new_null_array,
};
use arrow::buffer::{Buffer, NullBuffer, OffsetBuffer};
use arrow::datatypes::DataType::{self, *};
use arrow::datatypes::TimeUnit::*;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use rawflow_formats::digest::digests;
use twox_hash::XxHash3_128;

use crate::seeded;

fn types() -> Vec<DataType> {
    let mut types = vec![Boolean, Int8, Int16, Int32, Int64, UInt8, UInt16, UInt32, UInt64, Float32, Float64];
    types.extend([Decimal128(1, 0), Decimal128(18, 2), Decimal128(19, 2), Decimal128(38, 10), Date32, Date64]);
    types.extend([Time32(Second), Time64(Nanosecond), Duration(Millisecond)]);
    types.extend([Timestamp(Nanosecond, None), Timestamp(Microsecond, Some("UTC".into()))]);
    types.extend([FixedSizeBinary(3), FixedSizeBinary(60), Utf8, Utf8, Utf8, Binary, Binary, Binary]);
    types
}

/// A value as Arrow holds it, with a byte for a boolean.
fn value(data_type: &DataType) -> BoxedStrategy<Vec<u8>> {
    let bytes = |length: usize| vec(any::<u8>(), length);
    match *data_type {
        Boolean => vec(0..2_u8, 1).boxed(),
        // Any bits, but often a zero, an infinity or a NaN of either sign.
        Float32 => (any::<u32>(), select(vec![0, 0x7f80_0000]), select(vec![!0, 0xff80_0000]))
            .prop_map(|(bits, set, kept): (_, u32, u32)| ((bits & kept) | set).to_le_bytes().to_vec())
            .boxed(),
        Float64 => (any::<u64>(), select(vec![0, 0x7ff << 52]), select(vec![!0, 0xfff << 52]))
            .prop_map(|(bits, set, kept): (_, u64, u64)| ((bits & kept) | set).to_le_bytes().to_vec())
            .boxed(),
        Decimal128(digits, _) => {
            let limit = 10_i128.pow(digits.into());
            (1 - limit..limit).prop_map(|number| number.to_le_bytes().to_vec()).boxed()
        }
        Utf8 => prop_oneof!["[a-c\0é€]{0,4}", "[a-z]{46,50}", "[a-zé]{0,200}"].prop_map(String::into_bytes).boxed(),
        Binary => prop_oneof![0..4_usize, 46..51_usize, 0..300_usize].prop_flat_map(bytes).boxed(),
        FixedSizeBinary(length) => bytes(length as usize).boxed(),
        _ => bytes(data_type.primitive_width().unwrap()).boxed(),
    }
}

fn encoded(data_type: &DataType, value: &[u8]) -> Vec<u8> {
    match data_type {
        Float32 if f32::from_le_bytes(value.try_into().unwrap()).is_nan() => vec![0, 0, 0xc0, 0x7f],
        Float64 if f64::from_le_bytes(value.try_into().unwrap()).is_nan() => vec![0, 0, 0, 0, 0, 0, 0xf8, 0x7f],
        Decimal128(..=18, _) => value[..8].to_vec(),
        Utf8 | Binary | FixedSizeBinary(_) => [&(value.len() as u32).to_le_bytes(), value].concat(),
        _ => value.to_vec(),
    }
}

#[derive(Debug)]
struct Column {
    data_type: DataType,
    /// Each with whether it is valid. A null has bytes too, which must not count.
    values: Vec<(Vec<u8>, bool)>,
    /// The rows of its array that come before the slice.
    skipped: usize,
}

impl Column {
    fn array(&self, rows: usize) -> ArrayRef {
        let values = || self.values.iter().map(|(bytes, _)| bytes);
        let bytes = Buffer::from_slice_ref(Vec::from_iter(values().flatten().copied()));
        let buffers = match self.data_type {
            Boolean => vec![Buffer::from_iter(values().map(|bytes| bytes[0] == 1))],
            Utf8 | Binary => {
                vec![OffsetBuffer::<i32>::from_lengths(values().map(Vec::len)).into_inner().into_inner(), bytes]
            }
            _ => vec![bytes],
        };
        let nulls = NullBuffer::from_iter(self.values.iter().map(|(_, is_valid)| *is_valid));
        let data = ArrayData::builder(self.data_type.clone()).len(self.values.len()).buffers(buffers);
        make_array(data.nulls(Some(nulls)).build().unwrap()).slice(self.skipped, rows)
    }
}

fn column(rows: usize) -> impl Strategy<Value = Column> {
    let shape = (select(types()), 0..10_usize, 0..2_usize, select(vec![1.0, 1.0, 0.7, 0.0]));
    shape.prop_flat_map(move |(data_type, skipped, after, valid)| {
        vec((value(&data_type), prop::bool::weighted(valid)), skipped + rows + after).prop_map(move |values| Column {
            data_type: data_type.clone(),
            values,
            skipped,
        })
    })
}

/// Its number of rows, and its columns by their numbers.
fn table() -> impl Strategy<Value = (usize, std::collections::BTreeMap<u16, Column>)> {
    let rows = prop_oneof![0..4_usize, 63..66_usize, 0..140_usize];
    rows.prop_flat_map(|rows| (Just(rows), prop::collection::btree_map(0..10_000_u16, column(rows), 0..6)))
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn a_digest_is_the_hash_of_the_documented_encoding((rows, columns) in table()) {
        let arrays = Vec::from_iter(columns.values().map(|column| column.array(rows)));
        let got = digests(&Vec::from_iter(columns.keys().copied().zip(&arrays)), rows).unwrap();
        let expected = (0..rows).map(|row| {
            let mut bytes = Vec::new();
            for (number, column) in &columns {
                if let (value, true) = &column.values[column.skipped + row] {
                    bytes.extend(number.to_le_bytes());
                    bytes.extend(encoded(&column.data_type, value));
                }
            }
            XxHash3_128::oneshot(&bytes).to_le_bytes()
        });
        prop_assert_eq!(got, BinaryArray::from_iter_values(expected));
    }
}

/// Staged tables hold digests, so this value must never change. It is from the xxHash C library.
#[test]
fn a_known_row_keeps_its_digest() {
    let columns: [(u16, ArrayRef); 6] = [
        // 0000 07000000
        (0, Arc::new(Int32Array::from(vec![7]))),
        // 0100 04000000 5a6fc3ab
        (1, Arc::new(StringArray::from(vec!["Zoë"]))),
        (2, new_null_array(&Date32, 1)),
        // 0300 3af8ffffffffffff
        (3, Arc::new(Decimal128Array::from(vec![-1990]).with_precision_and_scale(18, 2).unwrap())),
        // 0500 000000000000f87f
        (5, Arc::new(Float64Array::from(vec![-f64::NAN]))),
        // 0201 01
        (258, Arc::new(BooleanArray::from(vec![true]))),
    ];
    let got = digests(&columns.each_ref().map(|(number, array)| (*number, array)), 1).unwrap();
    assert_eq!(got.value(0), 0xc31c_3c76_ed18_3af7_b85e_6450_6018_d41d_u128.to_le_bytes());
}
