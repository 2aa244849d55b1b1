//! Formats a group of rows at a time: each column appends to one slot per row, so that its type is dispatched once
//! for the group, and then the slots are joined.

use std::ops::Range;

use arrow::array::{Array, StringArray};
use arrow::buffer::NullBuffer;

use super::quote::{Rules, starts_formula};
use crate::simd::{Kernel, Simd};
use crate::text::Window;
use crate::text::print::{PrintLoop, Printable, ShortValues};
use crate::{Error, Result};

/// As many as a mask has bits.
const GROUP_ROWS: usize = 64;
/// Groups of long rows are smaller, so that their slots stay within this size.
const GROUP_BYTES: usize = 1 << 20;
const STEP: usize = size_of::<Window>();

pub(super) struct Column<'a> {
    pub values: Printable,
    /// Set if every value is quoted.
    pub quote: Option<u8>,
    pub guard_formulas: bool,
    /// The delimiter that follows each value.
    pub ending: &'a [u8],
}

impl Column<'_> {
    /// The most bytes that one of these rows can take.
    #[inline(always)]
    fn widest(&self, rows: Range<usize>, rules: &Rules) -> usize {
        let value = match &self.values {
            Printable::Short(_) => ShortValues::LONGEST + 2,
            Printable::Text(text) => {
                let offsets = &text.value_offsets()[rows.start..=rows.end];
                let longest =
                    offsets.iter().zip(&offsets[1..]).fold(0, |longest, (start, end)| longest.max(end - start));
                2 * longest as usize + 4
            }
        };
        value.max(rules.null.len()) + self.ending.len()
    }
}

/// Gives the text of all rows, or the column that cannot be written and why.
pub(super) struct Format<'a> {
    pub columns: &'a [Column<'a>],
    pub rules: &'a Rules,
    pub rows: usize,
    /// What each row starts with.
    pub prefix: &'a [u8],
    /// Is given the end of each row.
    pub row_ends: Option<&'a mut Vec<usize>>,
}

impl Kernel for Format<'_> {
    type Output = Result<Vec<u8>, (usize, Error)>;

    #[inline(always)]
    fn run<S: Simd>(mut self, simd: S) -> Self::Output {
        let (mut out, mut space, mut done) = (Vec::new(), Vec::new(), 0);
        while done < self.rows {
            let mut rows = done..self.rows.min(done + GROUP_ROWS);
            let mut width = 2 * STEP + self.prefix.len();
            for column in self.columns {
                width += column.widest(rows.clone(), self.rules);
            }
            // An odd number of cache lines spreads the slots over all of the cache's sets.
            let width = (width.div_ceil(64) | 1) * 64;
            rows.end = rows.end.min(done + (GROUP_BYTES / width).max(1));
            if space.len() < width * rows.len() {
                space.resize(width * rows.len(), 0);
            }
            let mut ends: [usize; GROUP_ROWS] = std::array::from_fn(|row| row * width);
            let ends = &mut ends[..rows.len()];
            if !self.prefix.is_empty() {
                ends.iter_mut().for_each(|end| *end = put(&mut space, *end, self.prefix));
            }
            for (index, column) in self.columns.iter().enumerate() {
                let slots = Slots { space: &mut space, ends, column, rules: self.rules, nulls: 0 };
                match &column.values {
                    Printable::Short(values) => {
                        values.print(rows.clone(), Slots { nulls: null_mask(values.nulls.as_ref(), &rows), ..slots });
                    }
                    Printable::Text(text) => {
                        let slots = Slots { nulls: null_mask(text.nulls(), &rows), ..slots };
                        slots.append_text(simd, text, rows.clone()).map_err(|error| (index, error))?;
                    }
                }
            }
            if done == 0 {
                let length: usize = ends.iter().enumerate().map(|(row, end)| end - row * width).sum();
                let expected = length * self.rows / rows.len();
                out.reserve((expected + expected / 8).min(16 << 20) + STEP);
            }
            if let Some(row_ends) = &mut self.row_ends {
                let mut length = out.len();
                row_ends.extend(ends.iter().enumerate().map(|(row, end)| {
                    length += end - row * width;
                    length
                }));
            }
            for (row, (slot, end)) in space.chunks_exact(width).zip(ends).enumerate() {
                let size = *end - row * width;
                let length = out.len() + size;
                // Two steps at a time, so that most rows of a table take the same number.
                for steps in &slot.as_chunks::<{ 2 * STEP }>().0[..size.div_ceil(2 * STEP)] {
                    out.extend_from_slice(steps);
                }
                out.truncate(length);
            }
            done = rows.end;
        }
        Ok(out)
    }
}

#[inline(always)]
fn null_mask(nulls: Option<&NullBuffer>, rows: &Range<usize>) -> u64 {
    nulls.map_or(0, |nulls| {
        let bits =
            arrow::util::bit_chunk_iterator::BitChunks::new(nulls.validity(), nulls.offset() + rows.start, rows.len());
        !bits.iter().next().unwrap_or_else(|| bits.remainder_bits()) & u64::MAX >> (64 - rows.len())
    })
}

/// One column's turn at a group's slots.
struct Slots<'a> {
    space: &'a mut [u8],
    /// Where each row's text ends so far.
    ends: &'a mut [usize],
    column: &'a Column<'a>,
    rules: &'a Rules,
    /// Bit `r` marks a null in row `r`.
    nulls: u64,
}

#[inline(always)]
fn window(space: &mut [u8], at: usize) -> &mut Window {
    (&mut space[at..at + STEP]).try_into().expect("the range has a window's size")
}

/// Returns where the bytes end.
#[inline(always)]
fn put(space: &mut [u8], at: usize, bytes: &[u8]) -> usize {
    match *bytes {
        [] => {}
        [byte] => space[at] = byte,
        [first, second] => space[at..at + 2].copy_from_slice(&[first, second]),
        _ => space[at..at + bytes.len()].copy_from_slice(bytes),
    }
    at + bytes.len()
}

impl PrintLoop for Slots<'_> {
    #[inline(always)]
    fn run(self, print: impl Fn(usize, &mut Window) -> usize) {
        let Self { space, ends, column, rules, nulls } = self;
        if let (&[ending], None, true) = (column.ending, column.quote, nulls == 0 || rules.null.is_empty()) {
            macro_rules! append {
                (|$row:ident| $length_mask:expr) => {
                    for ($row, end) in ends.iter_mut().enumerate() {
                        let out = window(space, *end);
                        let length = print($row, out) & $length_mask;
                        out[length & (STEP - 1)] = ending;
                        *end += length + 1;
                    }
                };
            }
            // A null is printed like any value and then given no length, which costs less than a branch.
            return match nulls {
                0 => append!(|row| usize::MAX),
                _ => append!(|row| ((nulls >> (row & 63) & 1) as usize).wrapping_sub(1)),
            };
        }
        for (row, end) in ends.iter_mut().enumerate() {
            let mut at = *end;
            if nulls >> row & 1 == 1 {
                at = put(space, at, &rules.null);
            } else {
                at = put(space, at, column.quote.as_slice());
                at += print(row, window(space, at));
                at = put(space, at, column.quote.as_slice());
            }
            *end = put(space, at, column.ending);
        }
    }
}

/// Marks the suspects among the 64 bytes from `at`, or as many as there are.
#[inline(always)]
fn suspects<S: Simd>(simd: S, bytes: &[u8], at: usize, rules: &Rules) -> u64 {
    match bytes[at..].first_chunk() {
        Some(block) => simd.matches_any(block, rules.suspects),
        None => bytes[at..].iter().rev().fold(0, |mask, byte| mask << 1 | u64::from(rules.suspects.contains(byte))),
    }
}

#[inline(always)]
fn has_suspects<S: Simd>(simd: S, bytes: &[u8], range: Range<usize>, rules: &Rules) -> bool {
    let mut at = range.start;
    // Clean text is the rule, and needs no places.
    while let Some(blocks) = bytes[at..range.end].first_chunk::<{ 4 * STEP }>() {
        let mut found = 0;
        for block in blocks.as_chunks().0 {
            found |= simd.matches_any(block, rules.suspects);
        }
        if found != 0 {
            return true;
        }
        at += 4 * STEP;
    }
    while at < range.end {
        let first = suspects(simd, bytes, at, rules).trailing_zeros() as usize;
        if first < STEP {
            return at + first < range.end;
        }
        at += STEP;
    }
    false
}

/// Copies in fixed steps, which need a step's worth of bytes after the value. Returns where the copy ends.
#[inline(always)]
fn copy(bytes: &[u8], value: Range<usize>, space: &mut [u8], at: usize) -> usize {
    const FIRST: usize = STEP / 2;
    space[at..at + FIRST].copy_from_slice(&bytes[value.start..value.start + FIRST]);
    let (size, mut done) = (value.end - value.start, FIRST);
    while done < size {
        window(space, at + done).copy_from_slice(&bytes[value.start + done..][..STEP]);
        done += STEP;
    }
    at + size
}

/// As `copy`, but in quotes, and with each quote inside doubled.
#[inline(always)]
fn copy_quoted<S: Simd>(
    simd: S,
    bytes: &[u8],
    mut value: Range<usize>,
    quote: u8,
    space: &mut [u8],
    mut at: usize,
) -> usize {
    at = put(space, at, &[quote]);
    while !value.is_empty() {
        let block: &Window = bytes[value.start..value.start + STEP].try_into().expect("the range has a window's size");
        *window(space, at) = *block;
        let (before_quote, left) = (simd.matches(block, quote).trailing_zeros() as usize, value.len().min(STEP));
        let found = usize::from(before_quote < left);
        let taken = before_quote.min(left) + found;
        space[at + taken] = quote;
        (at, value.start) = (at + taken + found, value.start + taken);
    }
    put(space, at, &[quote])
}

impl Slots<'_> {
    #[inline(always)]
    fn append_text<S: Simd>(self, simd: S, text: &StringArray, rows: Range<usize>) -> Result<()> {
        let Self { space, ends, column, rules, nulls } = self;
        let (offsets, bytes) = (&text.value_offsets()[rows.start..=rows.end], text.value_data());
        let all = offsets[0] as usize..offsets[rows.len()] as usize;
        let is_clean = !has_suspects(simd, bytes, all.clone(), rules);
        let values = offsets.iter().zip(&offsets[1..]).map(|(&start, &end)| start as usize..end as usize);

        // Rows whose length is the null text's, and null rows that have some other length, need a closer look.
        let null_length = rules.null.len() as i32;
        let mut like_null = 0;
        for (row, (start, end)) in offsets.iter().zip(&offsets[1..]).enumerate() {
            like_null |= u64::from(end - start == null_length) << row;
        }
        let nulls_are_plain = if null_length == 0 { like_null == nulls } else { like_null | nulls == 0 };
        let is_plain = is_clean && nulls_are_plain && !column.guard_formulas && all.end + STEP <= bytes.len();
        if let (true, &[ending], None) = (is_plain, column.ending, column.quote) {
            for (end, value) in ends.iter_mut().zip(values) {
                let at = copy(bytes, value, space, *end);
                space[at] = ending;
                *end = at + 1;
            }
            return Ok(());
        }

        let certain_quote = rules.quote.filter(|_| rules.suspects_are_certain());
        for (row, (end, value)) in ends.iter_mut().zip(values).enumerate() {
            let is_unusual = like_null >> row & 1 == 1
                || value.end + STEP > bytes.len()
                || (column.guard_formulas && starts_formula(bytes[value.start]));
            let at = if nulls >> row & 1 == 1 {
                put(space, *end, &rules.null)
            } else if is_unusual {
                *end + rules.write(&bytes[value], column, &mut space[*end..])?
            } else if column.quote.is_none() && (is_clean || !has_suspects(simd, bytes, value.clone(), rules)) {
                copy(bytes, value, space, *end)
            } else if let Some(quote) = column.quote.or(certain_quote) {
                copy_quoted(simd, bytes, value, quote, space, *end)
            } else {
                *end + rules.write(&bytes[value], column, &mut space[*end..])?
            };
            *end = put(space, at, column.ending);
        }
        Ok(())
    }
}
