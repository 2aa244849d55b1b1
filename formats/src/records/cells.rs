//! The fields of a block of lines, by record, in the shape that the column parsers take.

use super::Field;
use crate::dsv::Dialect;
use crate::dsv::read::{PADDING, Rewritten};
use crate::error::shown;
use crate::text::Cells;
use crate::{Error, Result};

/// Lines whose records and fields have been found.
#[derive(Clone, Copy)]
pub(super) struct Block<'a> {
    pub data: &'a [u8],
    /// For each record, where each field of each of its lines starts, and after each line's fields where it ends.
    pub bounds: &'a [Vec<u32>],
    /// Whether no delimiter stands between fields.
    pub is_fixed: bool,
    pub quote: Option<u8>,
    pub has_escapes: bool,
    pub has_cr: bool,
}

impl<'a> Block<'a> {
    /// The values of one of a record's fields, without padding, and with their decimal points. The error is with its row.
    pub fn cells(
        self,
        (record, fields, place): (usize, &[Field], usize),
        is_number: bool,
        dialect: &'a Dialect,
        copy: &'a mut Rewritten,
    ) -> Result<Cells<'a>, (usize, Error)> {
        let (field, stride, null) = (&fields[place], fields.len() + 1, dialect.null_value.as_bytes());
        let (bounds, rows) = (&self.bounds[record][place..], self.bounds[record].len() / stride);
        let Self { data, quote, has_escapes, .. } = self;
        let drop_cr = self.has_cr && place + 1 == fields.len();
        let written = Cells { data, bounds, stride, rows, quote, has_escapes, drop_cr, null };
        if !self.is_fixed && field.width.is_none() && field.implied_decimals.is_none() {
            return Ok(written);
        }
        copy.clear();
        let mut scaled = Vec::new();
        for row in 0..rows {
            let text = match self.is_fixed {
                true => Some(data[bounds[row * stride] as usize..bounds[row * stride + 1] as usize].into()),
                false => written.value(row),
            };
            match (text.as_deref().and_then(|text| field.unpadded(text, is_number, null)), field.implied_decimals) {
                (None, _) => copy.push(b"", false),
                (Some(text), Some(scale)) => {
                    with_point(&text, scale.into(), &mut scaled).map_err(|error| (row, error))?;
                    copy.push(&scaled, false);
                }
                (Some(text), None) => copy.push(&text, text.is_empty()),
            }
        }
        copy.text.extend([0; PADDING]);
        let (data, bounds, quote) = (&copy.text, &copy.bounds, Some(Rewritten::QUOTE));
        Ok(Cells { data, bounds, stride: 1, rows, quote, has_escapes: false, drop_cr: false, null: b"" })
    }
}

fn with_point(text: &[u8], scale: usize, out: &mut Vec<u8>) -> Result<()> {
    let (sign, digits) = text.split_at(usize::from(matches!(text, [b'-' | b'+', ..])));
    if digits.is_empty() || !digits.iter().all(u8::is_ascii_digit) {
        return Err(Error::new(format!(
            "a field with `implied_decimals` has digits alone, and this is {}",
            shown(text)
        )));
    }
    out.clear();
    out.extend_from_slice(sign);
    out.extend(std::iter::repeat_n(b'0', (scale + 1).saturating_sub(digits.len())));
    out.extend_from_slice(digits);
    if scale > 0 {
        out.insert(out.len() - scale, b'.');
    }
    Ok(())
}
