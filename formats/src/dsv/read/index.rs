//! The fast parser: finds every separator of a simple dialect, 64 bytes at a time. It gives up on any quote that is
//! not where RFC 4180 puts one, and `rows` takes over.

use super::Syntax;
use crate::simd::{Kernel, Level, Simd};

/// A dialect whose every mark is one byte.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Simple {
    delimiter: u8,
    pub newline: u8,
    quote: Option<u8>,
}

impl Syntax {
    /// The simple dialect that reads this text as the full one would: one with no escape and no comment in it.
    pub(crate) fn simple(&self, text: &[u8]) -> Option<Simple> {
        let (&[delimiter], &[newline], false) = (&self.delimiter[..], &self.row_delimiter[..], self.trim) else {
            return None;
        };
        let has_escape = self.escape.is_some_and(|escape| memchr::memchr(escape, text).is_some());
        let has_comment = self.comment.as_ref().is_some_and(|comment| {
            text.starts_with(comment) || memchr::memmem::find(text, &[&[newline], &comment[..]].concat()).is_some()
        });
        (!has_escape && !has_comment).then_some(Simple { delimiter, newline, quote: self.quote })
    }
}

/// What one block of 64 bytes hands to the next.
struct Scanner {
    simple: Simple,
    /// All ones inside quotes.
    inside: u64,
    /// Bit 0: whether the last byte was a separator, a closing quote, or a CR after a closing quote.
    after_separator: u64,
    after_close: u64,
    after_close_and_cr: u64,
    irregular: u64,
    doubled_quotes: u64,
}

impl Scanner {
    fn new(simple: Simple) -> Self {
        Self {
            simple,
            inside: 0,
            after_separator: 1,
            after_close: 0,
            after_close_and_cr: 0,
            irregular: 0,
            doubled_quotes: 0,
        }
    }

    /// Marks the separators, and those of them that end a row, among the bytes that `valid` marks.
    #[inline(always)]
    fn step<S: Simd>(&mut self, simd: S, block: &[u8; 64], valid: u64) -> (u64, u64) {
        let newlines = simd.matches(block, self.simple.newline) & valid;
        let separators = simd.matches(block, self.simple.delimiter) & valid | newlines;
        let Some(quote) = self.simple.quote else { return (separators, newlines) };
        let quotes = simd.matches(block, quote) & valid;
        let inside = simd.prefix_xor(quotes) ^ self.inside;
        let (opens, closes, separators) = (quotes & inside, quotes & !inside, separators & !inside);
        let after_close = closes << 1 | self.after_close;
        let after_separator = separators << 1 | self.after_separator;
        self.irregular |= opens & !(after_separator | after_close);
        self.doubled_quotes |= opens & after_close;
        let unexplained = after_close & !(separators | quotes) & valid;
        if unexplained | self.after_close_and_cr != 0 {
            let crs = if self.simple.newline == b'\n' { simd.matches(block, b'\r') } else { 0 };
            self.irregular |= unexplained & !crs | (unexplained << 1 | self.after_close_and_cr) & !newlines & valid;
            self.after_close_and_cr = unexplained >> 63;
        }
        (self.inside, self.after_close, self.after_separator) =
            ((inside as i64 >> 63) as u64, closes >> 63, separators >> 63);
        (separators, newlines & !inside)
    }
}

/// The bytes of a block that lie before the text's end.
#[inline(always)]
fn first_bits(count: usize) -> u64 {
    if count >= 64 { u64::MAX } else { (1 << count) - 1 }
}

impl Simple {
    /// Where the last whole row ends, or `None` if quotes are irregular.
    pub fn cut(self, text: &[u8], level: Level) -> Option<usize> {
        let from = self.late_field_start(text).unwrap_or(0);
        match level.run(Cut { simple: self, text: &text[from..] })? {
            0 if from > 0 => level.run(Cut { simple: self, text }),
            length => Some(from + length),
        }
    }

    /// As `cut`, for text that may be malformed anywhere and is still to be read.
    pub fn cut_from_start(self, text: &[u8], level: Level) -> Option<usize> {
        match self.quote.and_then(|quote| memchr::memchr(quote, text)) {
            Some(_) => level.run(Cut { simple: self, text }),
            None => Some(memchr::memrchr(self.newline, text).map_or(0, |end| end + 1)),
        }
    }

    /// A place near the end that is known to start a field, without reading all that comes before it.
    ///
    /// A quote between a separator and an ordinary character opens a field: inside quotes it would be malformed, and
    /// the chunk that holds it is then refused, wherever it ends.
    fn late_field_start(self, text: &[u8]) -> Option<usize> {
        const MARGIN: usize = 2 << 10;
        const TRIES: usize = 100;
        let before = &text[..text.len().checked_sub(MARGIN)?];
        let mut quotes = self.quote.into_iter().flat_map(|quote| memchr::memrchr_iter(quote, before)).peekable();
        if quotes.peek().is_none() {
            return memchr::memrchr(self.newline, before);
        }
        let is_separator = |byte: u8| byte == self.delimiter || byte == self.newline;
        let is_ordinary = |byte: u8| !is_separator(byte) && Some(byte) != self.quote && byte != b'\r';
        quotes.take(TRIES).find(|&at| at > 0 && is_separator(text[at - 1]) && is_ordinary(text[at + 1]))
    }

    /// Lists where fields start, for whole rows from `start` on until there are enough for one block. `padded` has a
    /// whole block after `end`.
    pub fn index(
        self,
        padded: &[u8],
        start: usize,
        end: usize,
        bounds: &mut Vec<u32>,
        level: Level,
    ) -> Option<Indexed> {
        level.run(Index { simple: self, padded, start, end, bounds })
    }
}

struct Cut<'a> {
    simple: Simple,
    text: &'a [u8],
}

impl Kernel for Cut<'_> {
    type Output = Option<usize>;

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) -> Option<usize> {
        let (blocks, rest) = self.text.as_chunks::<64>();
        let mut scanner = Scanner::new(self.simple);
        let (mut last_block, mut last_ends) = (0, 0);
        for (index, block) in blocks.iter().enumerate() {
            let ends = scanner.step(simd, block, u64::MAX).1;
            (last_block, last_ends) =
                std::hint::select_unpredictable(ends != 0, (index, ends), (last_block, last_ends));
        }
        let mut block = [0; 64];
        block[..rest.len()].copy_from_slice(rest);
        let ends = scanner.step(simd, &block, first_bits(rest.len())).1;
        if ends != 0 {
            (last_block, last_ends) = (blocks.len(), ends);
        }
        (scanner.irregular == 0).then_some(64 * last_block + 64 - last_ends.leading_zeros() as usize)
    }
}

/// What [`Simple::index`] found.
pub(crate) struct Indexed {
    /// How many bounds are filled in, the first row's start included. The last few may belong to an unfinished row.
    pub bounds: usize,
    pub rows: usize,
    pub has_escapes: bool,
}

/// A block and its bounds should stay in the first-level cache while every column passes over them.
pub(crate) const BLOCK_BYTES: usize = 16 << 10;

/// Long rows make a block larger, so that starting on a column stays cheap beside reading it.
const BLOCK_ROWS: usize = 32;

struct Index<'a> {
    simple: Simple,
    padded: &'a [u8],
    start: usize,
    end: usize,
    bounds: &'a mut Vec<u32>,
}

impl Kernel for Index<'_> {
    type Output = Option<Indexed>;

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) -> Option<Indexed> {
        let mut scanner = Scanner::new(self.simple);
        let (mut at, mut count, mut rows) = (self.start, 1, 0);
        while at < self.end && (rows < BLOCK_ROWS || at < self.start + BLOCK_BYTES) && scanner.irregular == 0 {
            let stop = self.end.min(at + BLOCK_BYTES / 4);
            let room = count + (stop - at) + 64;
            if self.bounds.len() < room {
                self.bounds.resize(room, 0);
            }
            let bounds = &mut self.bounds[..];
            for block in self.padded[at..at + (stop - at).next_multiple_of(64)].as_chunks::<64>().0 {
                let (separators, ends) = scanner.step(simd, block, first_bits(self.end - at));
                simd.positions(separators, at as u32 + 1, (&mut bounds[count..count + 64]).try_into().ok()?);
                count += separators.count_ones() as usize;
                rows += ends.count_ones() as usize;
                at += 64;
            }
        }
        self.bounds[0] = self.start as u32;
        (scanner.irregular == 0).then_some(Indexed { bounds: count, rows, has_escapes: scanner.doubled_quotes != 0 })
    }
}
