//! Awkward rows of every type, and what arrow says of their order.

use std::cmp::Ordering;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayData, ArrayRef, BinaryArray, BooleanArray, DynComparator, FixedSizeBinaryArray, FixedSizeListArray,
    Float64Array, LargeListArray, ListArray, NullArray, RecordBatch, StringArray, StructArray, UInt32Array, make_array,
    make_comparator,
};
use arrow::buffer::{Buffer, OffsetBuffer};
use arrow::compute::{SortOptions, cast, nullif, take, take_record_batch};
use arrow::datatypes::DataType::{self, *};
use arrow::datatypes::{Field, IntervalUnit, TimeUnit};
use rawflow_formats::order::{Block, Key, Part, comparable, comparable_type};

/// SplitMix64. Drawing each of many thousand values from a proptest strategy would be slow.
pub struct Random(pub u64);

impl Random {
    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }

    fn wide(&mut self) -> i128 {
        i128::from(self.next()) << 64 | i128::from(self.next())
    }

    pub fn below(&mut self, end: usize) -> usize {
        self.next() as usize % end
    }

    pub fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == 0
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    /// Ranges that are not empty, and cover `0..rows` in order.
    pub fn cuts(&mut self, rows: usize) -> Vec<Range<usize>> {
        let mut ends = Vec::from_iter((0..self.below(6)).map(|_| self.below(rows)).chain([0, rows]));
        ends.sort_unstable();
        ends.dedup();
        ends.windows(2).map(|pair| pair[0]..pair[1]).collect()
    }
}

pub fn every_type() -> Vec<DataType> {
    let item = |data_type| Arc::new(Field::new("item", data_type, true));
    let mut types = vec![Null, Boolean, Int8, Int16, Int32, Int64, UInt8, UInt16, UInt32, UInt64, Utf8, Binary];
    types.extend([Float16, Float32, Float64, Decimal128(38, 2), Decimal256(76, 0), Date32, Date64]);
    types.extend([Time32(TimeUnit::Second), Time64(TimeUnit::Microsecond), Duration(TimeUnit::Millisecond)]);
    types.extend([Timestamp(TimeUnit::Nanosecond, None), Timestamp(TimeUnit::Microsecond, Some("UTC".into()))]);
    types.extend([IntervalUnit::YearMonth, IntervalUnit::DayTime, IntervalUnit::MonthDayNano].map(Interval));
    types.extend([FixedSizeBinary(3), List(item(Int32)), LargeList(item(Utf8)), FixedSizeList(item(Int64), 2)]);
    types.push(Struct(vec![Field::new("a", Boolean, true), Field::new("b", Utf8, true)].into()));
    types
}

/// Half are of the types that the kernels compare themselves.
pub fn some_types(random: &mut Random, count: usize) -> Vec<DataType> {
    let lists = [every_type(), vec![Int32, Int64, Int64, Decimal128(38, 2), Utf8, Utf8, Binary]];
    let one = |_| {
        let list = &lists[random.below(2)];
        random.pick(list)
    };
    (0..count).map(one).collect()
}

/// Numbers whose range takes any count of bits, at times with the type's extremes.
fn numbers(random: &mut Random, data_type: &DataType, width: usize, count: usize) -> ArrayRef {
    let bits = 8 * width.min(16);
    let (least, spread) = (-1_i128 << (bits - 1), 127 - random.below(bits));
    let (anywhere, has_extremes) = (random.wide(), random.one_in(3));
    let middle = random.pick(&[0, anywhere]);
    let mut bytes = Vec::new();
    for _ in 0..count {
        let value = match has_extremes && random.one_in(3) {
            true => random.pick(&[least, least + 1, -1, 0, 1, !least - 1, !least]),
            false => middle.wrapping_add(random.wide() >> spread),
        };
        bytes.extend(value.to_le_bytes().into_iter().cycle().take(width));
    }
    let data = ArrayData::builder(data_type.clone()).len(count).add_buffer(Buffer::from_slice_ref(bytes));
    make_array(data.build().unwrap())
}

/// Values that share a long start and differ at one place, with lengths around those where the kernels change method.
fn texts(random: &mut Random, alphabet: &[&[u8]], count: usize) -> Vec<Vec<u8>> {
    let longest =
        random.pick(&[0, 1, 3, 6, 7, 8, 9, 11, 12, 13, 15, 16, 17, 24, 25, 31, 32, 33, 63, 64, 65, 130_usize]);
    let stem = Vec::from_iter((0..longest).map(|_| random.pick(&alphabet[..3])));
    let text = |_| {
        let cut = if random.one_in(2) { random.below(longest + 1) } else { random.below(3) };
        let mut letters = stem[..longest.saturating_sub(cut)].to_vec();
        if !letters.is_empty() && random.one_in(2) {
            let (place, letter) = (random.below(letters.len()), random.pick(alphabet));
            // A longer letter takes the room of those after it, so that the length in bytes stays.
            if place + letter.len() <= letters.len() {
                letters.splice(place..place + letter.len(), [letter]);
            }
        }
        letters.concat()
    };
    (0..count).map(text).collect()
}

fn values(random: &mut Random, data_type: &DataType, count: usize) -> ArrayRef {
    let lengths = Vec::from_iter((0..count).map(|_| random.below(4)));
    match data_type {
        Null => Arc::new(NullArray::new(count)),
        Boolean => Arc::new(BooleanArray::from_iter((0..count).map(|_| Some(random.one_in(2))))),
        Float16 | Float32 | Float64 => {
            let sizes = [0.0, f64::from_bits(1), 1.0, f64::MAX, f64::INFINITY, f64::NAN];
            let double = |_| match random.one_in(2) {
                true => random.pick(&sizes).copysign(random.pick(&[1.0, -1.0])),
                false => f64::from(random.next() as i16) / 7.0,
            };
            cast(&Float64Array::from_iter_values((0..count).map(double)), data_type).unwrap()
        }
        Utf8 => {
            let texts = texts(random, &["\0", "a", "\x7f", "b", "é", "東", "\u{10ffff}"].map(str::as_bytes), count);
            Arc::new(StringArray::from_iter_values(texts.into_iter().map(|text| String::from_utf8(text).unwrap())))
        }
        Binary => Arc::new(BinaryArray::from_iter_values(texts(random, &[&[0], &[0xff], &[0x80], &[1]], count))),
        &FixedSizeBinary(size) => {
            let value = |_| Vec::from_iter((0..size).map(|_| random.pick(&[0, 1, 0xff_u8])));
            Arc::new(FixedSizeBinaryArray::try_from_iter((0..count).map(value)).unwrap())
        }
        List(item) => {
            let items = column(random, item.data_type(), lengths.iter().sum());
            Arc::new(ListArray::new(item.clone(), OffsetBuffer::from_lengths(lengths), items, None))
        }
        LargeList(item) => {
            let items = column(random, item.data_type(), lengths.iter().sum());
            Arc::new(LargeListArray::new(item.clone(), OffsetBuffer::from_lengths(lengths), items, None))
        }
        FixedSizeList(item, size) => {
            let items = column(random, item.data_type(), count * *size as usize);
            Arc::new(FixedSizeListArray::new(item.clone(), *size, items, None))
        }
        Struct(fields) => {
            let columns = fields.iter().map(|field| column(random, field.data_type(), count)).collect();
            Arc::new(StructArray::new(fields.clone(), columns, None))
        }
        _ => numbers(random, data_type, data_type.primitive_width().unwrap(), count),
    }
}

/// A slice of a longer array, with few or many distinct values, and with values left under its nulls.
pub fn column(random: &mut Random, data_type: &DataType, rows: usize) -> ArrayRef {
    let (distinct, offset) = (random.pick(&[1, 2, 5, 20, rows / 3 + 1, rows + 1]), random.below(11));
    let picks = UInt32Array::from_iter_values((0..offset + rows + 2).map(|_| random.below(distinct) as u32));
    let mut array = take(&values(random, data_type, distinct), &picks, None).unwrap();
    if random.one_in(2) && *data_type != Null {
        let rarity = random.pick(&[1, 2, 3, 10, 50]);
        array = nullif(&array, &(0..array.len()).map(|_| Some(random.one_in(rarity))).collect()).unwrap();
    }
    array.slice(offset, rows)
}

pub fn indices(rows: impl IntoIterator<Item = usize>) -> UInt32Array {
    UInt32Array::from_iter_values(rows.into_iter().map(|row| row as u32))
}

pub struct Rows {
    /// The keys, other columns, and each row's number. After those `width` come the stand-ins for keys.
    pub batch: RecordBatch,
    pub width: usize,
    keys: Arc<[Key]>,
    comparators: Vec<DynComparator>,
}

impl Rows {
    pub fn new(keys: Vec<(ArrayRef, SortOptions)>, others: Vec<ArrayRef>) -> Self {
        let mut columns = Vec::from_iter(keys.iter().map(|(array, _)| array.clone()).chain(others));
        columns.push(Arc::new(indices(0..columns[0].len())));
        let (width, mut stored) = (columns.len(), Vec::new());
        for (mut column, &(ref array, options)) in keys.iter().enumerate() {
            if comparable_type(array.data_type()) != *array.data_type() {
                column = columns.len();
                columns.push(comparable(array, options).unwrap());
            }
            stored.push(Key { column, options });
        }
        let named = columns.into_iter().enumerate().map(|(place, array)| (place.to_string(), array, true));
        let comparators = keys.iter().map(|(array, options)| make_comparator(array, array, *options).unwrap());
        let batch = RecordBatch::try_from_iter_with_nullable(named).unwrap();
        Self { batch, width, keys: stored.into(), comparators: comparators.collect() }
    }

    /// With keys of these types in any directions, and two other columns of any type.
    pub fn random(random: &mut Random, key_types: &[DataType], rows: usize) -> Self {
        let key = |data_type| (column(random, data_type, rows), SortOptions::new(random.one_in(2), random.one_in(2)));
        let keys = key_types.iter().map(key).collect();
        Self::new(keys, some_types(random, 2).iter().map(|data_type| column(random, data_type, rows)).collect())
    }

    pub fn compare(&self, row: usize, other: usize) -> Ordering {
        let mut orderings = self.comparators.iter().map(|compare| compare(row, other));
        orderings.find(|ordering| ordering.is_ne()).unwrap_or(Ordering::Equal)
    }

    pub fn has_null_key(&self, row: usize) -> bool {
        let mut nulls = self.batch.columns()[..self.keys.len()].iter().filter_map(|key| key.logical_nulls());
        nulls.any(|nulls| nulls.is_null(row))
    }

    /// These rows, in a stable order.
    pub fn in_order(&self, rows: Range<usize>) -> Vec<usize> {
        let mut rows = Vec::from_iter(rows);
        rows.sort_by(|&row, &other| self.compare(row, other));
        rows
    }

    /// These rows, in a block of their own that has others before and after them.
    pub fn part(&self, random: &mut Random, rows: &[usize]) -> Part {
        let mut strays = || Vec::from_iter((0..random.below(10)).map(|_| random.below(self.batch.num_rows())));
        let (unused, before, after) = (strays(), strays(), strays());
        let all = take_record_batch(&self.batch, &indices([&unused, &before, rows, &after].concat())).unwrap();
        let block = Block::new(all.slice(unused.len(), all.num_rows() - unused.len()), self.keys.clone());
        Part { block, rows: before.len()..before.len() + rows.len() }
    }

    /// These rows of the batch itself, which has values under its nulls.
    pub fn slice(&self, rows: Range<usize>) -> Part {
        let start = rows.start / 2;
        let block = Block::new(self.batch.slice(start, self.batch.num_rows() - start), self.keys.clone());
        Part { block, rows: rows.start - start..rows.end - start }
    }

    #[track_caller]
    pub fn assert_column(&self, got: &ArrayRef, column: usize, expected: &UInt32Array) {
        got.to_data().validate_full().unwrap();
        let expected = take(self.batch.column(column), expected, None).unwrap();
        assert!(got == &expected, "column {column}, with the keys {:?}: {got:?} is not {expected:?}", self.keys);
    }

    #[track_caller]
    pub fn assert_rows(&self, got: &RecordBatch, expected: &[usize]) {
        assert_eq!((got.num_columns(), got.num_rows()), (self.width, expected.len()));
        let expected = indices(expected.iter().copied());
        (0..self.width).rev().for_each(|column| self.assert_column(got.column(column), column, &expected));
    }
}
