//! Rows as JSON objects. A number has the digits that it would have in delimited text.

use arrow::array::{Array, RecordBatch, StringArray};
use arrow::datatypes::DataType;

use crate::text::Style;
use crate::text::print::Printable;
use crate::{Error, Result};

#[derive(Clone, Copy, PartialEq)]
enum Form {
    /// Nested values are printed as JSON already.
    Bare,
    /// JSON has no number for NaN and the infinities, so those are strings.
    Float,
    Quoted,
    Escaped,
}

struct Column {
    /// What stands before each value.
    key: Vec<u8>,
    values: StringArray,
    form: Form,
}

/// Each row as an object, followed by `ending`.
pub fn objects(batch: &RecordBatch, style: &Style, ending: &[u8]) -> Result<Vec<u8>> {
    let (mut columns, mut size, failed) =
        (Vec::new(), batch.num_rows() * (2 + ending.len()), |error: serde_json::Error| Error::new(error.to_string()));
    for (field, values) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        let values = Printable::new(values, style)?.into_text();
        let offsets = values.value_offsets();
        let bytes = &values.value_data()[offsets[0] as usize..offsets[values.len()] as usize];
        let form = match field.data_type() {
            float if float.is_floating() => Form::Float,
            other if other.is_numeric() || other.is_nested() || *other == DataType::Boolean => Form::Bare,
            _ if bytes.iter().fold(false, |any, &byte| any | (byte == b'"') | (byte == b'\\') | (byte < b' ')) => {
                Form::Escaped
            }
            _ => Form::Quoted,
        };
        let key = [&b","[..usize::from(!columns.is_empty())], &serde_json::to_vec(field.name()).map_err(failed)?, b":"]
            .concat();
        size += bytes.len() + batch.num_rows() * (key.len() + 4);
        columns.push(Column { key, values, form });
    }
    let mut out = Vec::with_capacity(size);
    for row in 0..batch.num_rows() {
        out.push(b'{');
        for Column { key, values, form } in &columns {
            out.extend_from_slice(key);
            match (form, values.value(row)) {
                _ if values.is_null(row) => out.extend_from_slice(b"null"),
                (Form::Bare, text) => out.extend_from_slice(text.as_bytes()),
                (Form::Float, text) if text.ends_with(|last: char| last.is_ascii_digit()) => {
                    out.extend_from_slice(text.as_bytes())
                }
                (Form::Escaped, text) => serde_json::to_writer(&mut out, text).map_err(failed)?,
                (_, text) => {
                    out.push(b'"');
                    out.extend_from_slice(text.as_bytes());
                    out.push(b'"');
                }
            }
        }
        out.push(b'}');
        out.extend_from_slice(ending);
    }
    Ok(out)
}
