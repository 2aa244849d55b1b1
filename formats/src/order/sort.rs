//! A stable sort of rows that fit a cache.
//!
//! Each number key is cut down to the bits that its range needs, and the keys are packed into words with the row's
//! number at the end. Sorting those words settles most rows. Rows that still tie go on to the next word, or to the
//! next bytes of a text.

use std::ops::Range;

use arrow::compute::SortOptions;

use super::column::{Column, Values};

/// The bytes of a text that one round sorts by. With a length and a row's number they fill 128 bits.
const TEXT_STEP: usize = 12;

/// Keys of up to this many bits are sorted by counting, with counts that fit the cache.
const COUNTED_BITS: u32 = 17;

pub(super) const MOST_ROWS: usize = 1 << 28;

enum Level<'a> {
    /// A word for each row, and how many of its bits are in use.
    Words(Vec<u64>, u32),
    Text(Text<'a>),
}

struct Text<'a> {
    column: &'a Column,
    offsets: &'a [i32],
    bytes: &'a [u8],
    descending: bool,
}

impl Text<'_> {
    /// The row's bytes from `depth` on, in the high bits of a number with zeros after them, and how many there are.
    #[inline]
    fn rest(&self, row: usize, depth: usize) -> (u128, usize) {
        let start = self.offsets[row] as usize + depth;
        let length = if self.column.is_null(row) { 0 } else { self.offsets[row + 1] as usize - start };
        let word = self.bytes[start..]
            .first_chunk()
            .copied()
            .unwrap_or_else(|| std::array::from_fn(|at| self.bytes.get(start + at).copied().unwrap_or(0)));
        (u128::from_be_bytes(word) & !(u128::MAX >> (8 * length.min(15))), length)
    }

    /// The length tells a text that ends here from one that goes on, even with zeros.
    #[inline]
    fn item(&self, row: u32, depth: usize) -> u128 {
        let (word, length) = self.rest(row as usize, depth);
        let key = (word >> 32 << 4) | length.min(TEXT_STEP + 1) as u128;
        (if self.descending { !key } else { key }) << 28 | u128::from(row)
    }
}

struct Levels<'a> {
    levels: Vec<Level<'a>>,
    rows: usize,
    /// What the row's number leaves of a word.
    room: u32,
}

impl<'a> Levels<'a> {
    /// Adds a key of this many bits, across words if need be.
    fn push(&mut self, mut bits: u32, codes: impl Iterator<Item = u64> + Clone) {
        while bits > 0 {
            let room = self.room;
            let Some(Level::Words(words, used)) =
                self.levels.last_mut().filter(|level| matches!(level, Level::Words(_, used) if *used < room))
            else {
                self.levels.push(Level::Words(vec![0; self.rows], 0));
                continue;
            };
            let count = bits.min(room - *used);
            (bits, *used) = (bits - count, *used + count);
            let mask = (1 << count) - 1;
            words.iter_mut().zip(codes.clone()).for_each(|(word, code)| *word = *word << count | (code >> bits & mask));
        }
    }

    fn push_numbers<T: Copy + Ord + Into<i128>>(&mut self, values: &[T], column: &Column, descending: bool) {
        let (least, most) =
            values.iter().fold((values[0], values[0]), |(least, most), &value| (least.min(value), most.max(value)));
        let (least, most) = (least.into(), most.into());
        let bits = 128 - most.wrapping_sub(least).leading_zeros();
        // The complement of a value runs the other way.
        let (flip, base) = if descending { (-1, !most) } else { (0, least) };
        let codes = values.iter().map(move |&value| (value.into() ^ flip).wrapping_sub(base) as u128);
        match column.nulls() {
            None => self.push_wide(bits, codes),
            Some(_) => {
                self.push_wide(bits, codes.enumerate().map(|(row, code)| if column.is_null(row) { 0 } else { code }))
            }
        }
    }

    fn push_wide(&mut self, bits: u32, codes: impl Iterator<Item = u128> + Clone) {
        self.push(bits.saturating_sub(64), codes.clone().map(|code| (code >> 64) as u64));
        self.push(bits.min(64), codes.map(|code| code as u64));
    }

    fn push_key(&mut self, column: &'a Column, SortOptions { descending, nulls_first }: SortOptions) {
        if column.nulls().is_some() {
            self.push(1, (0..self.rows).map(|row| u64::from(column.is_null(row) != nulls_first)));
        }
        match column.values() {
            Values::Int32(values) => self.push_numbers(values, column, descending),
            Values::Int64(values) => self.push_numbers(values, column, descending),
            Values::Int128(values) => self.push_numbers(values, column, descending),
            Values::Bytes(values) => {
                let ((offsets, bytes), longest) = (values.of_key(), values.longest(0..self.rows));
                let text = Text { column, offsets, bytes, descending };
                if longest >= 8 {
                    return self.levels.push(Level::Text(text));
                }
                // Codes and flags are small numbers, and share a word with other keys.
                let number =
                    |(word, length): (u128, usize)| ((word >> 64 >> (64 - 8 * longest)) as i64) << 3 | length as i64;
                let numbers: Vec<_> = (0..self.rows).map(|row| number(text.rest(row, 0))).collect();
                self.push_numbers(&numbers, column, descending);
            }
            Values::Other(_) => unreachable!("a key has a comparable type"),
        }
    }
}

/// Sorts words that have few values above their lowest `shift` bits, by counting those. Ties keep their order.
fn count_into(sorted: &mut Vec<u64>, words: impl ExactSizeIterator<Item = u64> + Clone, shift: u32, bits: u32) {
    let mut places = vec![0_u32; 1 << bits];
    words.clone().for_each(|word| places[(word >> shift) as usize] += 1);
    places.iter_mut().fold(0, |before, place| before + std::mem::replace(place, before));
    sorted.resize(words.len(), 0);
    for word in words {
        let place = &mut places[(word >> shift) as usize];
        sorted[*place as usize] = word;
        *place += 1;
    }
}

/// Calls `found` with each stretch of two or more items that are alike.
fn each_tie<T: Copy>(items: &[T], is_alike: impl Fn(T, T) -> bool, mut found: impl FnMut(Range<usize>)) {
    let mut start = 0;
    for tie in items.chunk_by(|&one, &other| is_alike(one, other)) {
        if tie.len() > 1 {
            found(start..start + tie.len());
        }
        start += tie.len();
    }
}

/// The numbers of the rows in the order of their keys. There are between one and [`MOST_ROWS`] of them.
pub(super) fn order(keys: &[(&Column, SortOptions)], rows: usize) -> Vec<u32> {
    let row_bits = usize::BITS - rows.leading_zeros();
    let mut levels = Levels { levels: Vec::new(), rows, room: 64 - row_bits };
    keys.iter().for_each(|&(column, options)| levels.push_key(column, options));
    let levels = levels.levels;

    let (mut order, mut words, mut texts) = (Vec::from_iter(0..rows as u32), Vec::new(), Vec::new());
    // Rows that tie so far, the level that comes next, and how far into a text.
    let mut ties = vec![(0..rows, 0, 0)];
    while let Some((places, level, depth)) = ties.pop() {
        let (start, tied) = (places.start, &mut order[places]);
        let mut push = |tie: Range<usize>, level, depth| {
            if level < levels.len() {
                ties.push((start + tie.start..start + tie.end, level, depth));
            }
        };
        match levels.get(level) {
            None => {}
            Some(Level::Words(all, used)) => {
                let word = |row: u32| all[row as usize] << row_bits | u64::from(row);
                words.clear();
                if *used <= COUNTED_BITS && tied.len() >= 256.max(1 << used >> 2) {
                    count_into(&mut words, tied.iter().map(|&row| word(row)), row_bits, *used);
                } else {
                    words.extend(tied.iter().map(|&row| word(row)));
                    words.sort_unstable();
                }
                tied.iter_mut().zip(&words).for_each(|(row, word)| *row = (word & ((1 << row_bits) - 1)) as u32);
                if level + 1 < levels.len() {
                    each_tie(&words, |one, other| (one ^ other) >> row_bits == 0, |tie| push(tie, level + 1, 0));
                }
            }
            Some(Level::Text(text)) => {
                texts.clear();
                texts.extend(tied.iter().map(|&row| text.item(row, depth)));
                texts.sort_unstable();
                tied.iter_mut().zip(&texts).for_each(|(row, &item)| *row = item as u32 % MOST_ROWS as u32);
                each_tie(
                    &texts,
                    |one, other| (one ^ other) >> 28 == 0,
                    |tie| match text.rest(tied[tie.start] as usize, depth) {
                        (_, length) if length > TEXT_STEP => push(tie, level, depth + TEXT_STEP),
                        _ => push(tie, level + 1, 0),
                    },
                );
            }
        }
    }
    order
}
