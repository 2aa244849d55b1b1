//! Delimited files.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use rawflow_formats::dsv::Dialect;
use rawflow_formats::dsv::read::Layout;
use rawflow_formats::dsv::write::Encoder;
use rawflow_formats::simd::Level;

use super::text::{Opening, Wrapping, check_quoting, joint, unlike};
use super::{Ability, Encoding, Existing, Format, Slot, Start, Started, WriteMode};
use crate::job::{Options, take_dialect};
use crate::publish::{Action, Output};
use crate::source::{InputPath, check_rows, layout_of};
use crate::{Error, Result};

#[derive(Debug, Clone)]
pub(super) struct Dsv {
    dialect: Dialect,
    wrapping: Wrapping,
}

pub(super) fn options(options: &mut Options, path: &str) -> Result<Dsv> {
    let dialect = take_dialect(options, path, None)?;
    check_quoting(&dialect, options)?;
    Ok(Dsv { dialect, wrapping: Wrapping::of(path) })
}

struct DsvEncoding {
    format: Dsv,
    encoder: Encoder,
    schema: SchemaRef,
    preamble: Arc<[u8]>,
}

impl DsvEncoding {
    /// Refuses a file that the new rows would be unlike. Returns what must stand between its rows and them.
    fn joint(&self, file: &InputPath, layout: &Layout) -> Result<Vec<u8>> {
        if layout.width > 1 && layout.syntax.delimiter != self.encoder.delimiter() {
            return Err(unlike(file, "`delimiter`"));
        }
        let joint = joint(file, &self.format.dialect, &self.encoder, self.format.wrapping)?;
        let is_alike = layout.width == self.schema.fields().len() || layout.names.is_empty();
        if is_alike { Ok(joint) } else { Err(unlike(file, "number of columns")) }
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
            typed: None,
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
