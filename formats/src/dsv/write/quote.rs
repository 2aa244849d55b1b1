//! When a value needs quotes.

use crate::dsv::{Dialect, Quoting};
use crate::error::shown;
use crate::{Error, Result};

pub(super) struct Rules {
    pub delimiter: Vec<u8>,
    pub row_delimiter: Vec<u8>,
    pub null: Vec<u8>,
    /// `None` if nothing may be quoted.
    pub quote: Option<u8>,
    /// The quote that a reader expects, even where none is written.
    expected_quote: Option<u8>,
    /// A value without any of these bytes is safe as it is, unless it spells null.
    pub suspects: [u8; 5],
}

/// Whether a spreadsheet would run text that starts with this byte.
pub(super) fn starts_formula(byte: u8) -> bool {
    matches!(byte, b'=' | b'+' | b'-' | b'@' | b'\t' | b'\r')
}

impl Rules {
    pub fn new(dialect: &Dialect) -> Self {
        let delimiter = dialect.delimiter_or_usual().into_bytes();
        let row_delimiter = dialect.row_delimiter.as_deref().unwrap_or("\n").as_bytes().to_vec();
        Self {
            suspects: [delimiter[0], row_delimiter[0], b'\n', b'\r', dialect.quote.unwrap_or(b'\n')],
            delimiter,
            row_delimiter,
            null: dialect.null_value.clone().into_bytes(),
            quote: dialect.quote.filter(|_| dialect.quoting != Quoting::Never),
            expected_quote: dialect.quote,
        }
    }

    /// Whether non-empty text made of the bytes that `may_hold` allows could ever need quotes.
    pub fn could_quote(&self, may_hold: impl Fn(u8) -> bool) -> bool {
        self.suspects.into_iter().any(&may_hold) || (!self.null.is_empty() && self.null.iter().copied().all(may_hold))
    }

    /// Whether a suspect byte in a value always calls for quotes.
    pub fn suspects_are_certain(&self) -> bool {
        self.quote.is_some() && self.delimiter.len() == 1 && matches!(self.row_delimiter[..], [_] | [b'\r', b'\n'])
    }

    /// Whether a reader would take the bare value, followed by `ending`, for something else.
    fn is_misread(&self, value: &[u8], ending: &[u8]) -> bool {
        // A delimiter may start in the value and end after it, as `||` does in `a|` followed by `||`.
        let starts_at =
            |at: usize, mark: &[u8]| value[at..].iter().chain(ending).zip(mark).all(|(ours, theirs)| ours == theirs);
        let has = |mark: &[u8]| memchr::memchr_iter(mark[0], value).any(|at| starts_at(at, mark));
        let has_quote = match self.quote {
            Some(quote) => value.contains(&quote),
            None => self.expected_quote.is_some_and(|quote| value.first() == Some(&quote)),
        };
        has_quote || value == self.null || [&self.delimiter[..], &self.row_delimiter, b"\n", b"\r"].into_iter().any(has)
    }

    /// Writes any value, and returns its length, which is at most three more than twice the value's.
    pub fn write(&self, value: &[u8], column: &super::Column, out: &mut [u8]) -> Result<usize> {
        let guarded;
        let mut value = value;
        if column.guard_formulas && value.first().copied().is_some_and(starts_formula) {
            guarded = [b"'", value].concat();
            value = &guarded;
        }
        if column.quote.is_none() && !self.is_misread(value, column.ending) {
            out[..value.len()].copy_from_slice(value);
            return Ok(value.len());
        }
        let Some(quote) = self.quote else {
            return Err(match value == self.null {
                true => Error::new(format!("without quotes, the text {} would read as null", shown(value)))
                    .help("allow quotes with `quoting: needed`, or set another `null_value`"),
                false => Error::new(format!("without quotes, {} would break its row", shown(value)))
                    .help("allow quotes with `quoting: needed`, or choose another `delimiter`"),
            });
        };
        let doubled = value.iter().flat_map(|&byte| std::iter::repeat_n(byte, 1 + usize::from(byte == quote)));
        Ok([quote].into_iter().chain(doubled).chain([quote]).zip(out).map(|(byte, slot)| *slot = byte).count())
    }
}
