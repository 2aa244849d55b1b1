//! Text that waits for a total which stands before it, or for the file that it will fit into.

use std::ops::Range;

use crate::Result;
use crate::memory::Spill;
use crate::publish::Output;

/// Lines as the file has them.
pub(super) struct Text {
    pub bytes: Vec<u8>,
    /// Before they were compressed.
    pub size: u64,
}

pub(super) enum Segment {
    /// The line of this record.
    Awaited(usize),
    Text(Text),
    Kept(Text),
    Spilled(Spill, Range<u64>, u64),
}

impl Segment {
    pub fn size(&self) -> u64 {
        match self {
            Self::Awaited(_) => 0,
            Self::Text(text) | Self::Kept(text) => text.size,
            Self::Spilled(.., size) => *size,
        }
    }
}

pub(super) struct Keeper {
    room: usize,
    spill: Option<Spill>,
}

impl Keeper {
    pub fn new(room: usize) -> Self {
        Self { room, spill: None }
    }

    pub fn keep(&mut self, segment: Segment) -> Result<Segment> {
        let Segment::Text(text) = segment else { return Ok(segment) };
        if let Some(room) = self.room.checked_sub(text.bytes.capacity()) {
            self.room = room;
            return Ok(Segment::Kept(text));
        }
        let spill = self.spill.take().map_or_else(Spill::new, Ok)?;
        let place = spill.write([&text.bytes[..]])?;
        Ok(Segment::Spilled(self.spill.insert(spill).clone(), place, text.size))
    }

    pub fn write(&mut self, segment: Segment, output: &mut Output) -> Result<()> {
        match segment {
            Segment::Awaited(_) => Err(crate::Error::failed(crate::parallel::BUG)),
            Segment::Text(text) => output.write([&text.bytes[..]]),
            Segment::Kept(text) => {
                self.room += text.bytes.capacity();
                output.write([&text.bytes[..]])
            }
            Segment::Spilled(spill, place, _) => {
                // The file goes with the last of its segments.
                self.spill = None;
                output.write([spill.read(place)?.as_slice()])
            }
        }
    }
}
