//! One field of a record: its type and spelling, and how a value is fitted to its width.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Decimal128Type};
use serde::Deserialize;

use crate::dsv::Dialect;
use crate::error::shown;
use crate::text::print::{PrintLoop, Printable};
use crate::text::{Charset, Pattern, Style, Window, parse_values, parse_values_in, type_name};
use crate::{Error, Result};

const WIDEST: usize = 100_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Align {
    Left,
    Right,
}

#[derive(Debug, Clone, Default)]
pub struct Field {
    pub name: String,
    pub constant: Option<String>,
    pub data_type: Option<DataType>,
    pub format: Option<Pattern>,
    pub implied_decimals: Option<u8>,
    /// In bytes of the file's charset.
    pub width: Option<usize>,
    pub align: Option<Align>,
    /// An ASCII character.
    pub pad: Option<u8>,
}

/// Converts values, and refuses one that would change.
fn exactly(values: &ArrayRef, to: &DataType, name: &str) -> Result<ArrayRef> {
    let scale = |data_type: &DataType| match data_type {
        DataType::Decimal128(_, scale) => Some(*scale),
        other => other.is_integer().then_some(0),
    };
    let keeps_digits = scale(values.data_type()).zip(scale(to)).is_some_and(|(from, to)| from <= to);
    if (keeps_digits || values.data_type() == to || values.data_type().is_null())
        && let Ok(cast) = cast_with_options(values, to, &CastOptions { safe: false, ..Default::default() })
    {
        return Ok(cast);
    }
    let text = Printable::new(values, &Style::default())?.into_text();
    if *to == DataType::Utf8 { Ok(Arc::new(text)) } else { parse_values(name, text.iter(), to) }
}

#[inline(always)]
fn without(text: &[u8], align: Align, pad: u8) -> &[u8] {
    match align {
        Align::Left => &text[..text.iter().rposition(|&byte| byte != pad).map_or(0, |last| last + 1)],
        Align::Right => &text[text.iter().position(|&byte| byte != pad).unwrap_or(text.len())..],
    }
}

impl Field {
    /// Refuses options that contradict each other, and pads a constant.
    pub fn checked(mut self, is_fixed: bool, charset: Charset) -> Result<Self> {
        let is_number = self.data_type.as_ref().map(DataType::is_numeric);
        let problem = match self.width {
            None if is_fixed && self.constant.is_none() => "without a delimiter, each field needs a `width`",
            None if self.align.is_some() || self.pad.is_some() => "`align` and `pad` need a `width`",
            Some(width) if !(1..=WIDEST).contains(&width) => "`width` must be from 1 to 100000",
            _ if (is_fixed || self.width.is_some()) && charset.is_utf16() => "UTF-16 has no fixed widths",
            _ if self.implied_decimals > Some(18) => "`implied_decimals` can be at most 18",
            _ if self.implied_decimals.is_some() && is_number == Some(false) => "`implied_decimals` is for numbers",
            _ if self.constant.is_some() && (self.format.is_some() || self.implied_decimals.is_some()) => {
                "`text` is written as it is, and takes no `format` or `implied_decimals`"
            }
            _ if self.format.is_some() && self.value_type().is_some_and(|known| !known.is_temporal()) => {
                "only a date or time takes a `format`"
            }
            _ => {
                if let (Some(text), Some(_)) = (&self.constant, self.width) {
                    let (text, dialect) = (StringArray::from(vec![&**text]), Dialect { charset, ..Dialect::default() });
                    self.constant = Some(self.padded(Printable::Text(text), false, &dialect)?.value(0).into());
                }
                return Ok(self);
            }
        };
        Err(Error::new(problem))
    }

    pub(super) fn known_width(&self, charset: Charset) -> Option<usize> {
        self.width.or_else(|| Some(charset.width(self.constant.as_ref()?.as_bytes())))
    }

    /// The type of its values, if the layout says.
    pub fn value_type(&self) -> Option<DataType> {
        // A sum of more digits than this is much slower.
        let precision = if self.width.is_some_and(|width| width <= 28) { 28 } else { 38 };
        self.data_type.clone().or(self.implied_decimals.map(|scale| DataType::Decimal128(precision, scale as i8)))
    }

    pub fn style(&self, usual: &Style) -> Style {
        match &self.format {
            None if self.implied_decimals.is_some() => Style { decimal_point: Some(b'.'), ..Style::default() },
            Some(pattern) => Style { time_zone: usual.time_zone, ..Style::with_pattern(Some(pattern.clone())) },
            None => usual.clone(),
        }
    }

    /// The values as the field's type.
    pub fn typed(&self, values: ArrayRef) -> Result<ArrayRef> {
        let typed = self.value_type().map_or(Ok(values.clone()), |to| exactly(&values, &to, &self.name));
        typed.map_err(|error| {
            error.help("change the field's `type` or `implied_decimals`, or convert the value in its `value`")
        })
    }

    /// [Typed](Self::typed) values without what writing them loses: parts of a time, or padding at the end of a text.
    pub fn as_written(&self, values: ArrayRef, dialect: &Dialect) -> Result<ArrayRef> {
        if self.format.is_some() {
            let style = self.style(&dialect.style);
            let text = Printable::new(&values, &style)?.into_text();
            // A pattern such as %Y%m gives no time back.
            return Ok(parse_values_in(&style, &self.name, text.iter(), values.data_type()).unwrap_or(values));
        }
        if self.width.is_none() || *values.data_type() != DataType::Utf8 {
            return Ok(values);
        }
        let padded = self.printable(&values, dialect)?.into_text();
        let read = |text: Option<&str>| {
            Some(
                String::from_utf8_lossy(&self.unpadded(text?.as_bytes(), false, dialect.null_value.as_bytes())?)
                    .into_owned(),
            )
        };
        Ok(Arc::new(StringArray::from_iter(padded.iter().map(read))))
    }

    /// Whether two values are written alike, as far as their types let them be compared.
    pub fn differences(&self, expected: &ArrayRef, found: &ArrayRef) -> Result<Option<usize>> {
        let Ok(expected) = exactly(expected, found.data_type(), &self.name) else {
            let differs = |row| self.differences(&expected.slice(row, 1), &found.slice(row, 1)) != Ok(None);
            return Ok(if found.len() == 1 { Some(0) } else { (0..found.len()).find(|&row| differs(row)) });
        };
        Ok(arrow::compute::kernels::cmp::distinct(&expected, found)?.values().set_indices().next())
    }

    /// Refuses values of a type that the field's options do not suit.
    pub fn check_type(&self, data_type: &DataType) -> Result<()> {
        if self.format.is_some() && !data_type.is_temporal() && !data_type.is_null() {
            let message =
                format!("only a date or time takes a `format`, and {} is {}", self.name, type_name(data_type));
            return Err(Error::new(message).help("give the field `type: date`"));
        }
        match self.padding(data_type.is_numeric()) {
            (Align::Right, b'0') => Ok(()),
            (_, pad) if data_type.is_numeric() && (pad.is_ascii_digit() || b"+-.,".contains(&pad)) => {
                Err(Error::new(format!("this `pad` would make another number of {}", self.name)))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn padding(&self, is_number: bool) -> (Align, u8) {
        let align = self.align.unwrap_or(if is_number || self.pad == Some(b'0') { Align::Right } else { Align::Left });
        (align, self.pad.unwrap_or(if is_number && align == Align::Right { b'0' } else { b' ' }))
    }

    /// For values that are [typed](Self::typed). An error's line is the row, from 0.
    pub(super) fn printable(&self, values: &ArrayRef, dialect: &Dialect) -> Result<Printable> {
        let whole = |scale: u8| -> Result<ArrayRef> {
            let scaled = exactly(values, &DataType::Decimal128(38, scale as i8), &self.name)?;
            Ok(Arc::new(scaled.as_primitive::<Decimal128Type>().clone().with_precision_and_scale(38, 0)?))
        };
        let plain = self.implied_decimals.map_or(Ok(values.clone()), whole)?;
        let text = Printable::new(&plain, &self.style(&dialect.style))?;
        match self.width {
            Some(_) => self.padded(text, values.data_type().is_numeric(), dialect).map(Printable::Text),
            None => Ok(text),
        }
    }

    fn padded(&self, values: Printable, is_number: bool, dialect: &Dialect) -> Result<StringArray> {
        let ((align, pad), width) = (self.padding(is_number), self.width.unwrap_or(0));
        let rows = match &values {
            Printable::Text(text) => text.len(),
            Printable::Short(values) => values.rows(),
        };
        if rows.saturating_mul(width) > i32::MAX as usize / 4 {
            return Err(Error::new(format!("{rows} rows of {} are too much to write at once", self.name)));
        }
        let mut padder = Padder {
            field: self,
            dialect,
            width,
            align,
            pad,
            is_number,
            text: vec![pad; rows * width + size_of::<Window>()],
            offsets: Vec::with_capacity(rows + 1),
            end: 0,
        };
        let mut outcome = Ok(());
        match &values {
            Printable::Text(text) => outcome = text.iter().try_for_each(|value| padder.push(value.map(str::as_bytes))),
            Printable::Short(short) => {
                for first in (0..rows).step_by(64) {
                    let (rows, nulls) = (first..rows.min(first + 64), short.nulls.as_ref());
                    short.print(rows.clone(), PadLoop { padder: &mut padder, rows, nulls, outcome: &mut outcome });
                }
            }
        }
        outcome?;
        padder.offsets.push(padder.end as i32);
        // A null that fills its field is spelt as any null is, and so gets no quotes.
        let nulls = match &values {
            _ if dialect.null_value.len() != width => None,
            Printable::Text(text) => text.nulls().cloned(),
            Printable::Short(short) => short.nulls.clone(),
        };
        Ok(StringArray::try_new(OffsetBuffer::new(padder.offsets.into()), padder.text.into(), nulls)?)
    }

    /// A value as its type's parser takes it, or `None` for a null.
    pub(super) fn unpadded<'a>(&self, mut text: &'a [u8], is_number: bool, null: &[u8]) -> Option<Cow<'a, [u8]>> {
        let (align, pad) = self.padding(is_number);
        if self.width.is_some() {
            if without(text, align, b' ') == null {
                return None;
            }
            text = if is_number && pad == b'0' { text } else { without(text, align, pad) };
        }
        if !is_number {
            return Some(text.into());
        }
        let (sign, digits) = match text.trim_ascii() {
            [] => return None,
            [sign @ (b'-' | b'+'), digits @ ..] => (Some(*sign), digits),
            digits => (None, digits),
        };
        let zeros = digits.windows(2).take_while(|pair| pair[0] == b'0' && pair[1].is_ascii_alphanumeric()).count();
        Some(match sign {
            Some(_) if zeros == 0 => text.trim_ascii().into(),
            Some(sign) => [&[sign], &digits[zeros..]].concat().into(),
            None => digits[zeros..].into(),
        })
    }
}

struct Padder<'a> {
    field: &'a Field,
    dialect: &'a Dialect,
    width: usize,
    align: Align,
    pad: u8,
    is_number: bool,
    /// Padding from `end` on.
    text: Vec<u8>,
    offsets: Vec<i32>,
    end: usize,
}

impl Padder<'_> {
    #[inline(always)]
    fn push(&mut self, value: Option<&[u8]>) -> Result<()> {
        let null = self.dialect.null_value.as_bytes();
        let text = value.unwrap_or(null);
        let Some(room) = self.width.checked_sub(self.dialect.charset.width(text)) else {
            return Err(self.misfit(text));
        };
        let size = room + text.len();
        if size > self.width {
            self.text.resize(self.text.len() + size - self.width, self.pad);
        }
        let slot = &mut self.text[self.end..self.end + size];
        if value.is_none() {
            slot.fill(b' ');
        }
        let start = if self.align == Align::Left { 0 } else { room };
        slot[start..start + text.len()].copy_from_slice(text);
        if self.is_number && self.pad == b'0' && matches!(value, Some([b'-', ..])) {
            slot.swap(0, start);
        }
        if !null.is_empty() && value.is_some() && without(slot, self.align, b' ') == null {
            return Err(self.refusal(format!("{} would read as null", shown(text)), "set another `null_value`"));
        }
        self.offsets.push(self.end as i32);
        self.end += size;
        Ok(())
    }

    #[cold]
    fn misfit(&self, text: &[u8]) -> Error {
        let (name, found) = (&self.field.name, self.dialect.charset.width(text));
        let message = format!("{} takes {found} bytes, and the width of {name} is {}", shown(text), self.width);
        self.refusal(message, "widen the field, or shorten the value in its `value`, as with left()")
    }

    #[cold]
    fn refusal(&self, message: String, help: &str) -> Error {
        Error::new(message).help(help).at_line(self.offsets.len() as u64)
    }
}

struct PadLoop<'a, 'b> {
    padder: &'a mut Padder<'b>,
    rows: std::ops::Range<usize>,
    nulls: Option<&'a NullBuffer>,
    outcome: &'a mut Result<()>,
}

impl PrintLoop for PadLoop<'_, '_> {
    fn run(self, print: impl Fn(usize, &mut Window) -> usize) {
        let mut window = [0; size_of::<Window>()];
        if self.outcome.is_ok() {
            *self.outcome = self.rows.enumerate().try_for_each(|(index, row)| {
                let length = print(index, &mut window);
                self.padder.push(self.nulls.is_none_or(|nulls| nulls.is_valid(row)).then(|| &window[..length]))
            });
        }
    }
}
