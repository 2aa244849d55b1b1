//! Delimited files.

use std::io::Write;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use rawflow_formats::dsv::write::Encoder;
use rawflow_formats::dsv::{Dialect, Quoting};
use rawflow_formats::simd::Level;

use super::{Format, Framing, Start, Started};
use crate::job::{Options, take_dialect};
use crate::publish::Output;
use crate::{Error, Result};

#[derive(Debug)]
pub(super) struct Dsv {
    dialect: Dialect,
    wrapping: Wrapping,
}

/// Each batch is compressed on its own: gzip members and zstd frames may simply follow each other.
#[derive(Debug, Clone, Copy)]
pub(super) enum Wrapping {
    None,
    Gzip,
    Zstd,
}

impl Wrapping {
    pub fn of(path: &str) -> Self {
        match path.to_lowercase().rsplit('.').next() {
            Some("gz") => Self::Gzip,
            Some("zst") => Self::Zstd,
            _ => Self::None,
        }
    }

    fn apply(self, text: Vec<u8>) -> Result<Vec<u8>> {
        match self {
            Self::None => Ok(text),
            Self::Gzip => {
                // Level 6, gzip's own default, makes text only a little smaller and takes much longer.
                let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::new(3));
                encoder.write_all(&text).and_then(|()| encoder.finish())
            }
            Self::Zstd => zstd::bulk::Compressor::new(zstd::DEFAULT_COMPRESSION_LEVEL).and_then(|mut compressor| {
                compressor.include_checksum(true)?;
                compressor.compress(&text)
            }),
        }
        .map_err(|error| Error::from_io(&error))
    }
}

pub(super) fn options(options: &mut Options, path: &str) -> Result<Dsv> {
    let dialect = take_dialect(options, path, None)?;
    if dialect.quote.is_none() && matches!(dialect.quoting, Quoting::All | Quoting::Strings) {
        return Err(Error::invalid("this `quoting` needs a `quote` character").at(options.node.place_of("quoting")));
    }
    Ok(Dsv { dialect, wrapping: Wrapping::of(path) })
}

/// Bytes that need nothing around them.
struct Bare;

impl Framing<Vec<u8>> for Bare {
    fn write(&mut self, bytes: Vec<u8>, output: &mut Output) -> Result<()> {
        output.write([&bytes[..]])
    }
}

impl Format for Dsv {
    fn check(&self, schema: &SchemaRef) -> Result<()> {
        Encoder::new(&self.dialect, schema, Level::best()).preamble().map(drop).map_err(Error::from)
    }

    fn start(&self, mut start: Start) -> Result<Started> {
        let (encoder, wrapping) = (Encoder::new(&self.dialect, &start.schema, Level::best()), self.wrapping);
        start.output.write([&wrapping.apply(encoder.preamble()?)?[..]])?;
        Ok(start.run(move |batch: RecordBatch| wrapping.apply(encoder.encode(&batch)?), Bare))
    }
}
