//! Reading, in three stages that can run on different threads: [`Layout::detect`] looks at a file's start,
//! [`Syntax::cut`] finds where a piece's last whole row ends, and [`Decoder`] turns whole rows into a batch.

mod decode;
mod index;
mod layout;
mod rows;

pub use decode::{Chunk, Decoder};
pub(crate) use decode::{Rewritten, malformed};
pub(crate) use index::{BLOCK_BYTES, Simple};
pub use layout::{DELIMITERS, Layout};
pub(crate) use layout::{row_delimiter, separator_line};
pub(crate) use rows::{Found, Row};

use super::Dialect;
use crate::simd::Level;

/// The most bytes in one row. It bounds the memory that an unclosed quote can take.
pub const LONGEST_ROW: usize = 64 << 20;

/// More than a spreadsheet can have. DataFusion plans in a time that grows with their square.
const MOST_COLUMNS: usize = 20_000;

/// The bytes that must follow a chunk's text, whatever they hold.
pub const PADDING: usize = 128;

#[derive(Debug, Clone, Default)]
pub struct ReadOptions {
    pub dialect: Dialect,
    pub skip_rows: usize,
    pub comment: Option<String>,
    /// An ASCII character.
    pub escape: Option<u8>,
    pub trim: bool,
    pub keep_empty_rows: bool,
    pub rejects: bool,
}

/// How one file's text divides into rows and fields.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Syntax {
    pub delimiter: Vec<u8>,
    /// `\n` stands for CRLF too.
    pub row_delimiter: Vec<u8>,
    pub quote: Option<u8>,
    pub escape: Option<u8>,
    pub comment: Option<Vec<u8>>,
    pub trim: bool,
}

impl Syntax {
    /// The length of the whole rows at the start of `text`, which starts at a row.
    pub fn cut(&self, text: &[u8], level: Level) -> usize {
        self.simple(text).and_then(|simple| simple.cut(text, level)).unwrap_or_else(|| self.cut_slowly(text, false))
    }

    /// As `cut`, where a row whose quotes are broken ends with its first line.
    fn cut_resuming(&self, text: &[u8], level: Level) -> usize {
        let quick = self.simple(text).and_then(|simple| simple.cut_from_start(text, level));
        quick.filter(|length| text.len() - length <= LONGEST_ROW).unwrap_or_else(|| self.cut_slowly(text, true))
    }

    /// The length of the first line, with its end.
    pub(crate) fn first_line(&self, text: &[u8]) -> Option<usize> {
        memchr::memmem::find(text, &self.row_delimiter).map(|end| end + self.row_delimiter.len())
    }

    pub(crate) fn without_line_end<'a>(&self, line: &'a [u8]) -> &'a [u8] {
        let line = line.strip_suffix(&self.row_delimiter[..]).unwrap_or(line);
        line.strip_suffix(b"\r").filter(|_| self.row_delimiter == b"\n").unwrap_or(line)
    }

    /// The number of lines that end in `text`.
    pub fn count_lines(&self, text: &[u8]) -> u64 {
        match self.row_delimiter[..] {
            [end] => memchr::memchr_iter(end, text).count() as u64,
            _ => memchr::memmem::find_iter(text, &self.row_delimiter).count() as u64,
        }
    }
}
