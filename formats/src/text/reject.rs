//! Rows that are set aside, so that the rest of a file can be read.

use arrow::array::{ArrayRef, BooleanArray, BooleanBufferBuilder};

use crate::{Error, Result};

#[derive(Debug, Clone, PartialEq)]
pub struct Rejected {
    /// It has the line.
    pub error: Error,
    /// The column whose value is bad, unless the whole row is.
    pub column: Option<String>,
    /// As the file has it, without its line end.
    pub text: Vec<u8>,
}

/// Whole rows, decoded.
#[derive(Debug, Default)]
pub struct Decoded {
    pub columns: Vec<ArrayRef>,
    pub rows: usize,
    pub skipped_rows: u64,
    /// By line.
    pub rejected: Vec<Rejected>,
}

/// The columns without these of their rows, and how many are left.
pub fn without_rows(
    columns: Vec<ArrayRef>,
    rows: usize,
    dropped: impl IntoIterator<Item = usize>,
) -> Result<(Vec<ArrayRef>, usize)> {
    let mut dropped = dropped.into_iter().peekable();
    if dropped.peek().is_none() {
        return Ok((columns, rows));
    }
    let mut kept = BooleanBufferBuilder::new(rows);
    kept.append_n(rows, true);
    dropped.for_each(|row| kept.set_bit(row, false));
    let kept = arrow::compute::FilterBuilder::new(&BooleanArray::new(kept.finish(), None)).optimize().build();
    Ok((columns.iter().map(|column| kept.filter(column)).collect::<Result<_, _>>()?, kept.count()))
}
