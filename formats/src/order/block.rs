//! A batch whose rows can be compared by their keys.

use std::cmp::Ordering;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::compute::SortOptions;
use arrow::datatypes::SchemaRef;

use super::column::{Column, Values};
use super::text::Text;
use crate::simd::{Kernel, Level, Simd};

/// A column whose type is its own [`comparable_type`](super::comparable_type), and its direction.
#[derive(Debug, Clone, Copy)]
pub struct Key {
    pub column: usize,
    pub options: SortOptions,
}

pub struct Block {
    pub(super) schema: SchemaRef,
    pub(super) rows: usize,
    pub(super) columns: Vec<Column>,
    pub(super) keys: Arc<[Key]>,
}

/// Some of a block's rows.
#[derive(Clone)]
pub struct Part {
    pub block: Arc<Block>,
    pub rows: Range<usize>,
}

#[inline]
fn value(text: &Text, row: usize) -> &[u8] {
    let (offsets, bytes) = text.of_key();
    &bytes[offsets[row] as usize..offsets[row + 1] as usize]
}

#[inline]
fn compare_values(one: &Column, row: usize, other: &Column, other_row: usize, options: SortOptions) -> Ordering {
    let (is_null, other_is_null) = (one.is_null(row), other.is_null(other_row));
    if is_null || other_is_null {
        return if options.nulls_first { other_is_null.cmp(&is_null) } else { is_null.cmp(&other_is_null) };
    }
    let ordering = match (one.values(), other.values()) {
        (Values::Int32(one), Values::Int32(other)) => one[row].cmp(&other[other_row]),
        (Values::Int64(one), Values::Int64(other)) => one[row].cmp(&other[other_row]),
        (Values::Int128(one), Values::Int128(other)) => one[row].cmp(&other[other_row]),
        (Values::Bytes(one), Values::Bytes(other)) => value(one, row).cmp(value(other, other_row)),
        _ => unreachable!("keys that are compared have one comparable type"),
    };
    if options.descending { ordering.reverse() } else { ordering }
}

/// Settles by one more key the steps that earlier keys left equal, without a branch.
struct Settle<'a, T> {
    steps: &'a mut [Ordering],
    values: &'a [T],
    descending: bool,
}

impl<T: Ord> Kernel for Settle<'_, T> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, _: S) {
        let Self { steps, values, descending } = self;
        let (before, after) = if descending { (&values[1..], values) } else { (values, &values[1..]) };
        for (step, (before, after)) in steps.iter_mut().zip(before.iter().zip(after)) {
            *step = step.then(before.cmp(after));
        }
    }
}

fn settle<T: Ord>(steps: &mut [Ordering], values: &[T], descending: bool) {
    Level::best().run(Settle { steps, values, descending });
}

impl Block {
    pub fn new(batch: RecordBatch, keys: Arc<[Key]>) -> Arc<Self> {
        let columns = batch.columns().iter().map(Column::new).collect();
        Arc::new(Self { schema: batch.schema(), rows: batch.num_rows(), columns, keys })
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The two blocks have keys of the same types and directions.
    #[inline]
    pub fn compare(&self, row: usize, other: &Self, other_row: usize) -> Ordering {
        self.compare_by(usize::MAX, row, other, other_row)
    }

    /// By no more than this many keys.
    #[inline]
    pub fn compare_by(&self, keys: usize, row: usize, other: &Self, other_row: usize) -> Ordering {
        for (key, other_key) in self.keys.iter().zip(&*other.keys).take(keys) {
            let (column, other_column) = (&self.columns[key.column], &other.columns[other_key.column]);
            let ordering = compare_values(column, row, other_column, other_row, key.options);
            if ordering.is_ne() {
                return ordering;
            }
        }
        Ordering::Equal
    }

    pub fn has_null_key(&self, row: usize) -> bool {
        self.keys.iter().any(|key| self.columns[key.column].is_null(row))
    }
}

impl Part {
    pub fn whole(block: Arc<Block>) -> Self {
        Self { rows: 0..block.rows(), block }
    }

    /// The bytes of its values, which is the same however its rows are laid out.
    pub fn size(&self) -> usize {
        self.block.columns.iter().map(|column| column.size(self.rows.clone())).sum()
    }

    /// No row is larger than this.
    pub(super) fn widest(&self) -> usize {
        let columns = self.block.columns.iter().filter(|_| !self.rows.is_empty());
        columns.map(|column| column.widest(self.rows.clone())).sum()
    }

    pub fn batch(&self) -> RecordBatch {
        let columns = self.block.columns.iter().map(|column| column.array(self.rows.clone())).collect();
        let options = RecordBatchOptions::new().with_row_count(Some(self.rows.len()));
        RecordBatch::try_new_with_options(self.block.schema.clone(), columns, &options)
            .expect("a block's columns have its schema")
    }

    pub fn keys(&self) -> impl Iterator<Item = ArrayRef> {
        self.block.keys.iter().map(|key| self.block.columns[key.column].array(self.rows.clone()))
    }

    /// Takes away the first rows, and returns them.
    pub fn split_off_first(&mut self, count: usize) -> Self {
        self.rows.start += count;
        Self { block: self.block.clone(), rows: self.rows.start - count..self.rows.start }
    }

    pub fn first(&self) -> Self {
        Self { block: self.block.clone(), rows: self.rows.start..self.rows.start + 1 }
    }

    pub fn last(&self) -> Self {
        Self { block: self.block.clone(), rows: self.rows.end - 1..self.rows.end }
    }

    /// How its last row compares with the first of `next`. Neither is empty.
    pub fn step_to(&self, next: &Self) -> Ordering {
        self.block.compare(self.rows.end - 1, &next.block, next.rows.start)
    }

    /// Whether each of the parts, none of which is empty, starts no earlier than the one before it ends.
    pub fn follow_on(parts: &[Self]) -> bool {
        parts.is_sorted_by(|part, next| part.step_to(next).is_le())
    }

    /// How each row but the last compares with the one after it.
    pub fn steps(&self) -> Vec<Ordering> {
        self.steps_by(usize::MAX)
    }

    /// By no more than this many keys.
    pub fn steps_by(&self, keys: usize) -> Vec<Ordering> {
        let mut steps = vec![Ordering::Equal; self.rows.len().saturating_sub(1)];
        for key in self.block.keys.iter().take(keys) {
            if !steps.contains(&Ordering::Equal) {
                break;
            }
            let (column, rows, descending) =
                (&self.block.columns[key.column], self.rows.clone(), key.options.descending);
            match (column.values(), column.nulls()) {
                (Values::Int32(values), None) => settle(&mut steps, &values[rows], descending),
                (Values::Int64(values), None) => settle(&mut steps, &values[rows], descending),
                (Values::Int128(values), None) => settle(&mut steps, &values[rows], descending),
                _ => (steps.iter_mut().zip(rows).filter(|(step, _)| step.is_eq()))
                    .for_each(|(step, row)| *step = compare_values(column, row, column, row + 1, key.options)),
            }
        }
        steps
    }

    /// The first row that belongs before the one that it follows, counted from this part's start.
    pub fn first_out_of_order(&self) -> Option<usize> {
        memchr::memchr(1, &Vec::from_iter(self.steps().into_iter().map(|step| step as u8))).map(|step| step + 1)
    }

    /// Of rows that are in order, how many compare with the first of `bound` in a way that passes.
    pub fn count_while(&self, bound: &Self, passes: impl Fn(Ordering) -> bool) -> usize {
        self.count_while_by(usize::MAX, bound, passes)
    }

    /// By no more than this many keys.
    pub fn count_while_by(&self, keys: usize, bound: &Self, passes: impl Fn(Ordering) -> bool) -> usize {
        let Range { mut start, mut end } = self.rows;
        while start < end {
            let middle = start.midpoint(end);
            match passes(self.block.compare_by(keys, middle, &bound.block, bound.rows.start)) {
                true => start = middle + 1,
                false => end = middle,
            }
        }
        start - self.rows.start
    }
}
