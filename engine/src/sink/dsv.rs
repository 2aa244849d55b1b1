//! Delimited files.

use std::io::{Read, Write};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use rawflow_formats::dsv::read::Layout;
use rawflow_formats::dsv::write::Encoder;
use rawflow_formats::dsv::{Dialect, Quoting};
use rawflow_formats::simd::Level;

use super::{Ability, Encoding, Existing, Format, Framing, Slot, Start, Started, WriteMode};
use crate::job::{Options, take_dialect};
use crate::publish::{Action, Output};
use crate::source::{InputPath, Text, check_rows, layout_of};
use crate::{Error, Result};

#[derive(Debug, Clone)]
pub(super) struct Dsv {
    dialect: Dialect,
    wrapping: Wrapping,
}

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

/// What goes before a file's first new rows, until that has been written.
struct Opening(Arc<[u8]>);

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

struct DsvEncoding {
    format: Dsv,
    encoder: Encoder,
    schema: SchemaRef,
    preamble: Arc<[u8]>,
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

impl DsvEncoding {
    /// Refuses a file that the new rows would be unlike. Returns what must stand between its rows and them.
    fn joint(&self, file: &InputPath, layout: &Layout) -> Result<Vec<u8>> {
        let (Dsv { dialect, wrapping }, row_end) = (&self.format, self.encoder.row_delimiter());
        let ((start, ending), width) = (ends_of(file, dialect)?, self.schema.fields().len());
        let has_other_lines =
            matches!(row_end, b"\n" | b"\r" | b"\r\n") && line_end(&start, &ending).is_some_and(|end| end != row_end);
        let unlike = match () {
            () if layout.width > 1 && layout.syntax.delimiter != self.encoder.delimiter() => "`delimiter`",
            () if has_other_lines => "`row_delimiter`",
            () if layout.charset.name() != dialect.charset.name() => "`charset`",
            () if layout.width != width && !layout.names.is_empty() => "number of columns",
            () if file.stream()?.1 != (*wrapping != Wrapping::None) => "compression",
            () if ending.is_empty() || ending.ends_with(row_end) => return Ok(Vec::new()),
            () => return wrapping.apply(self.encoder.transcode(row_end.to_vec())?),
        };
        Err(Error::failed(format!("{} has another {unlike} than the rows that would be appended to it", file.shown))
            .help("give the sink the file's dialect"))
    }
}

impl Encoding for DsvEncoding {
    type Encoded = Vec<u8>;
    type Framing = Opening;

    fn encode(&self, batch: &RecordBatch) -> Result<Vec<u8>> {
        self.format.wrapping.apply(self.encoder.encode(batch)?)
    }

    /// An append copies the file, since a reader of text cannot tell that its end is unfinished.
    fn begin(&self, slot: Slot) -> Result<(Opening, Output)> {
        if let Some(old) = slot.old.clone() {
            // With one column, there is no delimiter to find.
            let own =
                (self.schema.fields().len() == 1).then(|| String::from_utf8_lossy(self.encoder.delimiter()).into());
            let dialect =
                Dialect { delimiter: self.format.dialect.delimiter.clone().or(own), ..self.format.dialect.clone() };
            let layout = layout_of(&old, &dialect)?;
            self.format.header(old.clone(), &layout).map(|file| file.check_columns(&self.schema)).transpose()?;
            if slot.appends() && !(dialect.header && layout.names.is_empty()) {
                let joint = self.joint(&old, &layout)?;
                if !layout.names.is_empty() {
                    check_rows(&old, &dialect).map_err(|error| error.context("cannot append"))?;
                }
                let mut output = slot.open(Action::Put)?;
                return output.copy(old.open()?, old.length).map(|()| (Opening(joint.into()), output));
            }
        }
        Ok((Opening(self.preamble.clone()), slot.open(Action::Put)?))
    }
}

impl Dsv {
    fn header(&self, path: InputPath, layout: &Layout) -> Option<Existing> {
        (self.dialect.header && !layout.names.is_empty()).then(|| Existing {
            path,
            names: layout.names.clone(),
            raw: None,
        })
    }
}

impl Format for Dsv {
    fn ability(&self) -> Ability {
        Ability::Appends
    }

    fn time_zone(&self) -> Option<chrono_tz::Tz> {
        self.dialect.style.time_zone
    }

    fn check(&self, schema: &SchemaRef) -> Result<()> {
        Encoder::new(&self.dialect, schema, Level::best()).preamble().map(drop).map_err(Error::from)
    }

    fn existing(&self, file: InputPath, _: WriteMode) -> Result<Option<Existing>> {
        layout_of(&file, &self.dialect).map(|layout| self.header(file, &layout))
    }

    fn start(&self, start: Start) -> Result<Started> {
        let (encoder, schema) = (Encoder::new(&self.dialect, &start.schema, Level::best()), start.schema.clone());
        let preamble = self.wrapping.apply(encoder.preamble()?)?.into();
        start.run(DsvEncoding { format: self.clone(), encoder, schema, preamble })
    }
}
