//! What sinks of text share: compression, and adding to a file that is there.

use std::io::{Read, Write};
use std::sync::Arc;

use rawflow_formats::dsv::write::Encoder;
use rawflow_formats::dsv::{Dialect, Quoting};

use super::Framing;
use crate::job::Options;
use crate::publish::Output;
use crate::source::{InputPath, Text};
use crate::{Error, Result};

/// Each batch is compressed on its own: gzip members and zstd frames may simply follow each other.
#[derive(Debug, Clone, Copy, PartialEq)]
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

    pub fn apply(self, text: Vec<u8>) -> Result<Vec<u8>> {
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

/// What goes before a file's first new rows, until that has been written.
pub(super) struct Opening(pub Arc<[u8]>);

impl Framing<Vec<u8>> for Opening {
    fn write(&mut self, rows: Vec<u8>, output: &mut Output) -> Result<()> {
        output.write([&std::mem::take(&mut self.0)[..], &rows[..]])
    }

    fn final_size(&self, next: &Vec<u8>, written: u64) -> u64 {
        written + (self.0.len() + next.len()) as u64
    }

    fn finish(&mut self, output: &mut Output) -> Result<()> {
        output.write([&self.0[..]])
    }
}

pub(super) fn check_quoting(dialect: &Dialect, options: &Options) -> Result<()> {
    if dialect.quote.is_none() && matches!(dialect.quoting, Quoting::All | Quoting::Strings) {
        return Err(Error::invalid("this `quoting` needs a `quote` character").at(options.node.place_of("quoting")));
    }
    Ok(())
}

/// The first bytes of a file's text, and the last.
fn ends_of(file: &InputPath, dialect: &Dialect) -> Result<(Vec<u8>, Vec<u8>)> {
    const KEPT: usize = 256;
    let (mut text, mut start, mut ending) = (Text::open(file, dialect.charset, 0, None)?.stream, None, Vec::new());
    while text.by_ref().take(1 << 20).read_to_end(&mut ending).map_err(|error| file.read_error(&error))? > 0 {
        start.get_or_insert_with(|| ending.clone());
        ending.drain(..ending.len().saturating_sub(KEPT));
    }
    Ok((start.unwrap_or_default(), ending))
}

/// The line end that a text finishes with, or else the first in it.
fn line_end(start: &[u8], ending: &[u8]) -> Option<&'static [u8]> {
    let (kinds, first) = ([&b"\r\n"[..], b"\n", b"\r"], memchr::memchr2(b'\r', b'\n', start));
    let last = kinds.into_iter().find(|kind| ending.ends_with(kind));
    last.or_else(|| kinds.into_iter().find(|kind| first.is_some_and(|at| start[at..].starts_with(kind))))
}

pub(super) fn unlike(file: &InputPath, what: &str) -> Error {
    Error::failed(format!("{} has another {what} than the rows that would be appended to it", file.shown))
        .help("give the sink the file's dialect")
}

/// Refuses a file whose lines the new ones would be unlike. Returns what must stand between them.
pub(super) fn joint(file: &InputPath, dialect: &Dialect, encoder: &Encoder, wrapping: Wrapping) -> Result<Vec<u8>> {
    let ((start, ending), row_end) = (ends_of(file, dialect)?, encoder.row_delimiter());
    let has_other_lines =
        matches!(row_end, b"\n" | b"\r" | b"\r\n") && line_end(&start, &ending).is_some_and(|end| end != row_end);
    Err(unlike(
        file,
        match () {
            () if has_other_lines => "`row_delimiter`",
            () if Text::open(file, dialect.charset, 0, None)?.charset.name() != dialect.charset.name() => "`charset`",
            () if file.stream()?.1 != (wrapping != Wrapping::None) => "compression",
            () if ending.is_empty() || ending.ends_with(row_end) => return Ok(Vec::new()),
            () => return wrapping.apply(encoder.transcode(row_end.to_vec())?),
        },
    ))
}
