//! A result as one JSON array of objects.

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, FieldRef};
use rawflow_formats::text::Style;
use rawflow_formats::text::print::Printable;

use super::{Ability, Encoding, Format, Framing, Slot, Start, Started};
use crate::Result;
use crate::publish::{Action, Output};

#[derive(Debug)]
pub(super) struct Json;

/// Appends `"name":value` to each row's object.
fn add_column(objects: &mut [Vec<u8>], field: &FieldRef, column: &ArrayRef) -> Result<()> {
    let quoted = |text: &str| serde_json::Value::from(text).to_string();
    let (key, data_type) = (quoted(field.name()) + ":", field.data_type());
    // Nested values are printed as JSON already. JSON has no number for NaN and the infinities.
    let is_bare = |text: &str| match data_type.is_numeric() {
        true => text.ends_with(|last: char| last.is_ascii_digit()),
        false => *data_type == DataType::Boolean || data_type.is_nested(),
    };
    let text = Printable::new(column, &Style::default())?.into_text();
    for (object, value) in objects.iter_mut().zip(&text) {
        object.push(if object.is_empty() { b'{' } else { b',' });
        object.extend(key.as_bytes());
        match value {
            None => object.extend(b"null"),
            Some(text) if is_bare(text) => object.extend(text.as_bytes()),
            Some(text) => object.extend(quoted(text).as_bytes()),
        }
    }
    Ok(())
}

fn encode(batch: &RecordBatch) -> Result<Vec<u8>> {
    let mut objects = vec![Vec::new(); batch.num_rows()];
    for (field, column) in batch.schema().fields().iter().zip(batch.columns()) {
        add_column(&mut objects, field, column)?;
    }
    objects.iter_mut().for_each(|object| object.push(b'}'));
    Ok(objects.join(&b",\n"[..]))
}

pub(super) struct List {
    is_open: bool,
}

impl Framing<Vec<u8>> for List {
    fn write(&mut self, objects: Vec<u8>, output: &mut Output) -> Result<()> {
        output.write([if std::mem::replace(&mut self.is_open, true) { b",\n" } else { b"[\n" }, &objects[..]])
    }

    fn finish(&mut self, output: &mut Output) -> Result<()> {
        output.write([if self.is_open { b"\n]\n" } else { b"[]\n" }.as_slice()])
    }
}

impl Encoding for Json {
    type Encoded = Vec<u8>;
    type Framing = List;

    fn encode(&self, batch: &RecordBatch) -> Result<Vec<u8>> {
        encode(batch)
    }

    fn begin(&self, slot: Slot) -> Result<(List, Output)> {
        Ok((List { is_open: false }, slot.open(Action::Put)?))
    }
}

impl Format for Json {
    fn ability(&self) -> Ability {
        Ability::Shows
    }

    fn start(&self, start: Start) -> Result<Started> {
        start.run(Self)
    }
}
