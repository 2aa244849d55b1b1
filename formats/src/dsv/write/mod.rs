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
}

fn is_text(data_type: &DataType) -> bool {
    match data_type {
        DataType::Dictionary(_, values) => is_text(values),
        _ => data_type.is_string(),
    }
}

impl Encoder {
    /// `dialect` must be [checked](Dialect::checked).
    pub fn new(dialect: &Dialect, schema: &Schema, level: Level) -> Self {
        let names = schema.fields().iter().map(|field| field.name().clone()).collect();
        Self { dialect: dialect.clone(), rules: Rules::new(dialect), names, level }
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

    fn encode_columns(&self, arrays: &[ArrayRef], rows: usize) -> Result<Vec<u8>> {
        let in_column =
            |index: usize, error: Error| Error { message: format!("column {}: {error}", self.names[index]), ..error };
        let columns: Vec<_> = (arrays.iter().enumerate())
            .map(|(index, array)| {
                self.prepare(array, index + 1 == arrays.len()).map_err(|error| in_column(index, error))
            })
            .collect::<Result<_>>()?;
        let text = self.level.run(Format { columns: &columns, rules: &self.rules, rows });
        self.transcode(text.map_err(|(index, error)| in_column(index, error))?)
    }

    fn prepare(&self, array: &ArrayRef, is_last: bool) -> Result<Column<'_>> {
        let is_text = is_text(array.data_type());
        let always_quote = match self.dialect.quoting {
            Quoting::All => true,
            Quoting::Strings => is_text,
            Quoting::Needed | Quoting::Never => false,
        };
        let values = match Printable::new(array, &self.dialect.style)? {
            Printable::Short(values) if self.rules.could_quote(|byte| values.may_hold(byte)) => {
                Printable::Text(Printable::Short(values).into_text())
            }
            values => values,
        };
        Ok(Column {
            values,
            quote: self.rules.quote.filter(|_| always_quote),
            guard_formulas: is_text && self.dialect.standard == Some(Standard::Excel),
            ending: if is_last { &self.rules.row_delimiter } else { &self.rules.delimiter },
        })
    }

    /// UTF-8 text in the file's charset.
    pub fn transcode(&self, text: Vec<u8>) -> Result<Vec<u8>> {
        let charset = self.dialect.charset;
        if charset.is_utf8() || (text.is_ascii() && !charset.is_utf16()) {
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
