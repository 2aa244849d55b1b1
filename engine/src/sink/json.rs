//! A result as one JSON array of objects.

use arrow::array::RecordBatch;
use rawflow_formats::jsonl::objects;
use rawflow_formats::text::Style;

use super::{Ability, Encoding, Format, Framing, Slot, Start, Started};
use crate::Result;
use crate::publish::{Action, Output};

#[derive(Debug)]
pub(super) struct Json;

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
        let mut text = objects(batch, &Style::default(), b",\n")?;
        text.truncate(text.len().saturating_sub(2));
        Ok(text)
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
