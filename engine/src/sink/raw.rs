//! Raw files, and Arrow streams for pipes.

use arrow::array::RecordBatch;
use rawflow_formats::raw::{Compression, Encoder, Framer, Message};
use serde::Deserialize;

use super::{Format, Framing, Start, Started, refuse_wrapping, unwritable};
use crate::Result;
use crate::job::{Options, extension};
use crate::publish::Output;

#[derive(Debug, Deserialize)]
pub(super) struct Raw {
    #[serde(default)]
    compression: Compression,
    #[serde(skip)]
    is_stream: bool,
}

pub(super) fn options(options: &mut Options, path: &str) -> Result<Raw> {
    refuse_wrapping(options, path)?;
    Ok(Raw { is_stream: path == "-" || extension(path) == "arrows", ..options.take()? })
}

pub(super) fn stream(given: &mut Options, path: &str) -> Result<Raw> {
    Ok(Raw { is_stream: true, ..options(given, path)? })
}

impl Framing<Message> for Framer {
    fn write(&mut self, message: Message, output: &mut Output) -> Result<()> {
        self.add(&message);
        output.write(message.0.iter().map(|piece| piece.as_slice()))
    }

    fn finish(&mut self, output: &mut Output) -> Result<()> {
        output.write([&self.ending()[..]])
    }
}

impl Format for Raw {
    fn start(&self, mut start: Start) -> Result<Started> {
        let encoder = Encoder::new(start.schema.clone(), self.compression).map_err(unwritable)?;
        let (framer, opening) = encoder.start(self.is_stream).map_err(unwritable)?;
        start.output.write([&opening[..]])?;
        Ok(start.run(move |batch: RecordBatch| encoder.encode(&batch).map_err(unwritable), framer))
    }
}
