//! How a column's values are written in a file's name.

use std::fmt::Write;

use arrow::array::{ArrayRef, AsArray, StringArray, TimestampMicrosecondArray};
use arrow::datatypes::DataType;
use chrono_tz::Tz;
use rawflow_formats::text::print::Printable;
use rawflow_formats::text::{Pattern, Style};

use crate::{Result, types};

const NULL: &str = "__NULL__";
const EMPTY: &str = "__EMPTY__";

#[derive(Debug, Clone)]
pub(crate) struct Field {
    pub column: String,
    pub pattern: Option<Pattern>,
    pub(super) zone: Option<Tz>,
}

/// Appends a value in a form that is one name's part on any file system, and that no other value has.
pub(super) fn push_encoded(name: &mut String, value: Option<&str>) {
    let Some(value) = value.filter(|value| !value.is_empty()) else {
        return name.push_str(if value.is_some() { EMPTY } else { NULL });
    };
    let is_dots = value.bytes().all(|byte| byte == b'.');
    let is_reserved = [NULL, EMPTY].iter().any(|word| word.eq_ignore_ascii_case(value))
        // Wildcards pass over a name that starts with a dot.
        || (value.starts_with('.') && (name.is_empty() || name.ends_with('/')));
    for (at, character) in value.char_indices() {
        let is_unsafe =
            character.is_control() || matches!(character, '/' | '\\' | '%' | ':' | '*' | '?' | '"' | '<' | '>' | '|');
        match is_unsafe || is_dots || (is_reserved && at == 0) {
            true => character.encode_utf8(&mut [0; 4]).bytes().for_each(|byte| _ = write!(name, "%{byte:02X}")),
            false => name.push(character),
        }
    }
}

impl Field {
    /// A regular expression for what its date format gives.
    pub(super) fn shape(&self) -> Option<String> {
        let moment: ArrayRef =
            std::sync::Arc::new(TimestampMicrosecondArray::from(vec![1_700_000_000_123_456]).with_timezone("UTC"));
        let sample = self.pattern.as_ref().and_then(|_| self.print(&moment).ok())?;
        let kind = |character: char| match character {
            '0'..='9' => "[0-9 ]*".into(),
            _ if character.is_alphabetic() => "[A-Za-z]*".into(),
            _ => {
                let mut encoded = String::from(" ");
                push_encoded(&mut encoded, Some(&format!("{character} ")));
                regex::escape(&encoded[1..encoded.len() - 1])
            }
        };
        Some(format!("(?:{NULL}|{})", String::from_iter(sample.value(0).chars().map(kind))))
    }

    pub(super) fn print(&self, values: &ArrayRef) -> Result<StringArray> {
        let style = Style { time_zone: self.zone, ..Style::with_pattern(self.pattern.clone()) };
        let print = |values: &ArrayRef| Ok(Printable::new(values, &style)?.into_text());
        if let DataType::Decimal128(_, 1..) = values.data_type() {
            // Tomorrow's rows may give an undeclared column more decimals, and a key must keep its file.
            let texts: StringArray = print(values)?;
            return Ok(texts.iter().map(|text| Some(text?.trim_end_matches('0').trim_end_matches('.'))).collect());
        }
        if self.pattern.is_none() || *values.data_type() != DataType::Date32 {
            return print(values);
        }
        // A pattern is slow, and days repeat.
        let days = types::cast(values, &DataType::Dictionary(DataType::Int32.into(), DataType::Date32.into()))?;
        let days = days.as_any_dictionary();
        Ok(arrow::compute::take(&print(days.values())?, days.keys(), None)?.as_string().clone())
    }
}
