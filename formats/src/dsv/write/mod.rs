//! Writing. An [`Encoder`] turns each batch into bytes on its own, so any number of threads can share one.

mod quote;
mod slots;

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Schema};

use self::quote::Rules;
use self::slots::{Column, Format};
use super::{Dialect, Quoting, Standard};
use crate::simd::Level;
use crate::text::print::Printable;
use crate::{Error, Result};

pub struct Encoder {
    dialect: Dialect,
    rules: Rules,
    names: Vec<String>,
    level: Level,
    prefix: Vec<u8>,
    /// What follows a row's last value.
    ending: Vec<u8>,
}

pub(crate) fn is_text(data_type: &DataType) -> bool {
    match data_type {
        DataType::Dictionary(_, values) => is_text(values),
        _ => data_type.is_string(),
    }
}

impl Encoder {
    /// `dialect` must be [checked](Dialect::checked).
    pub fn new(dialect: &Dialect, schema: &Schema, level: Level) -> Self {
        Self::with_names(dialect, schema.fields().iter().map(|field| field.name().clone()).collect(), level)
    }

    pub(crate) fn with_names(dialect: &Dialect, names: Vec<String>, level: Level) -> Self {
        let rules = Rules::new(dialect);
        Self { dialect: dialect.clone(), prefix: Vec::new(), ending: rules.row_delimiter.clone(), rules, names, level }
    }

    /// With these before and after each row's values.
    pub(crate) fn wrapped(self, prefix: &str, suffix: &str) -> Self {
        Self { prefix: prefix.into(), ending: [suffix.as_bytes(), &self.rules.row_delimiter].concat(), ..self }
    }

    pub(crate) fn line_ending(&self) -> &[u8] {
        &self.ending
    }

    /// What every file starts with: a byte order mark and a header, where the dialect has them.
    pub fn preamble(&self) -> Result<Vec<u8>> {
        let charset = self.dialect.charset;
        let has_bom = charset.is_utf16() || (charset.is_utf8() && self.dialect.standard == Some(Standard::Excel));
        let mut bytes = if has_bom { self.transcode("\u{feff}".into())? } else { Vec::new() };
        if self.dialect.header {
            let names: Vec<ArrayRef> =
                self.names.iter().map(|name| Arc::new(StringArray::from(vec![name.as_str()])) as _).collect();
            bytes.extend(self.encode_columns(&names, 1)?);
        }
        Ok(bytes)
    }

    pub fn row_delimiter(&self) -> &[u8] {
        &self.rules.row_delimiter
    }

    pub fn delimiter(&self) -> &[u8] {
        &self.rules.delimiter
    }

    pub fn encode(&self, batch: &RecordBatch) -> Result<Vec<u8>> {
        self.encode_columns(batch.columns(), batch.num_rows())
    }

    fn in_column(&self, index: usize, error: Error) -> Error {
        Error { message: format!("column {}: {error}", self.names[index]), ..error }
    }

    fn encode_columns(&self, arrays: &[ArrayRef], rows: usize) -> Result<Vec<u8>> {
        let printable = |(index, array): (usize, &ArrayRef)| match Printable::new(array, &self.dialect.style) {
            Ok(values) => Ok((values, is_text(array.data_type()))),
            Err(error) => Err(self.in_column(index, error)),
        };
        self.transcode(self.format(arrays.iter().enumerate().map(printable).collect::<Result<_>>()?, rows, None)?)
    }

    /// Rows in UTF-8, from columns that each say whether they are text. `row_ends` is given the end of each.
    pub(crate) fn format(
        &self,
        columns: Vec<(Printable, bool)>,
        rows: usize,
        row_ends: Option<&mut Vec<usize>>,
    ) -> Result<Vec<u8>> {
        let width = columns.len();
        let column = |(index, (values, is_text))| self.prepare(values, is_text, index + 1 == width);
        let columns = Vec::from_iter(columns.into_iter().enumerate().map(column));
        let text =
            self.level.run(Format { columns: &columns, rules: &self.rules, rows, prefix: &self.prefix, row_ends });
        text.map_err(|(index, error)| self.in_column(index, error))
    }

    fn prepare(&self, values: Printable, is_text: bool, is_last: bool) -> Column<'_> {
        let always_quote = match self.dialect.quoting {
            Quoting::All => true,
            Quoting::Strings => is_text,
            Quoting::Needed | Quoting::Never => false,
        };
        let values = match values {
            Printable::Short(values) if self.rules.could_quote(|byte| values.may_hold(byte)) => {
                Printable::Text(Printable::Short(values).into_text())
            }
            values => values,
        };
        Column {
            values,
            quote: self.rules.quote.filter(|_| always_quote),
            guard_formulas: is_text && self.dialect.standard == Some(Standard::Excel),
            ending: if is_last { &self.ending } else { &self.rules.delimiter },
        }
    }

    /// Whether UTF-8 text has other bytes in the file's charset.
    pub(crate) fn changes(&self, text: &[u8]) -> bool {
        !self.dialect.charset.is_utf8() && (self.dialect.charset.is_utf16() || !text.is_ascii())
    }

    /// UTF-8 text in the file's charset.
    pub fn transcode(&self, text: Vec<u8>) -> Result<Vec<u8>> {
        let charset = self.dialect.charset;
        if !self.changes(&text) {
            return Ok(text);
        }
        let text = simdutf8::basic::from_utf8(&text).map_err(|error| Error::new(error.to_string()))?;
        charset.encode(text).map_err(|character| {
            let row = text.split('\n').find(|line| line.contains(character)).unwrap_or_default();
            let (name, row) = (charset.name(), crate::error::shown(row.as_bytes()));
            Error::new(format!(
                "{name} has no {character:?} (U+{:04X}), which is in the row {row}",
                u32::from(character)
            ))
            .help("set `charset: utf-8`, or replace such characters in an `sql` step")
        })
    }
}
