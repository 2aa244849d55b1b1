//! JSON Lines.

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use rawflow_formats::dsv::Dialect;
use rawflow_formats::dsv::write::Encoder;
use rawflow_formats::jsonl::objects;
use rawflow_formats::simd::Level;
use rawflow_formats::text::Style;

use super::text::{Opening, Wrapping, joint};
use super::{Ability, Encoding, Format, Slot, Start, Started};
use crate::Result;
use crate::job::{Options, take_times};
use crate::publish::{Action, Output};
use crate::source::check_objects;

#[derive(Debug, Clone)]
pub(super) struct JsonLines {
    style: Style,
    wrapping: Wrapping,
}

pub(super) fn options(options: &mut Options, path: &str) -> Result<JsonLines> {
    Ok(JsonLines { style: take_times(options)?, wrapping: Wrapping::of(path) })
}

impl Encoding for JsonLines {
    type Encoded = Vec<u8>;
    type Framing = Opening;

    fn encode(&self, batch: &RecordBatch) -> Result<Vec<u8>> {
        self.wrapping.apply(objects(batch, &self.style, b"\n")?)
    }

    fn begin(&self, slot: Slot) -> Result<(Opening, Output)> {
        let Some(old) = slot.old.clone().filter(|_| slot.appends()) else {
            return Ok((Opening(self.wrapping.apply(Vec::new())?.into()), slot.open(Action::Put)?));
        };
        check_objects(&old).map_err(|error| error.context("cannot append"))?;
        let lines = Encoder::new(&Dialect::default(), &Schema::empty(), Level::best());
        let (joint, mut output) = (joint(&old, &Dialect::default(), &lines, self.wrapping)?, slot.open(Action::Put)?);
        output.copy(old.open()?, old.length).map(|()| (Opening(joint.into()), output))
    }
}

impl Format for JsonLines {
    fn ability(&self) -> Ability {
        Ability::Appends
    }

    fn time_zone(&self) -> Option<chrono_tz::Tz> {
        self.style.time_zone
    }

    fn start(&self, start: Start) -> Result<Started> {
        start.run(self.clone())
    }
}
