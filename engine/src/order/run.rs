//! Rows that are put aside in order, in memory or in a spill file.

use std::ops::Range;
use std::sync::Arc;

use futures::future::{self, Either};
use futures::{StreamExt, stream};
use rawflow_formats::order::Part;
use rawflow_formats::raw::{self, Compression, Encoder};

use super::{Layout, Parts};
use crate::Result;
use crate::memory::Spill;
use crate::parallel::Pool;

#[derive(Clone)]
pub(super) enum Piece {
    Held(Part),
    Spilled(Spill, Range<u64>),
}

#[derive(Clone, Default)]
pub(super) struct Run(pub Vec<Piece>);

impl Run {
    /// The size of the largest piece that must be read back.
    pub fn largest_spilled(&self) -> usize {
        let size = |piece: &Piece| if let Piece::Spilled(_, place) = piece { place.end - place.start } else { 0 };
        self.0.iter().map(size).max().unwrap_or(0) as usize
    }

    /// Reads one piece ahead.
    pub fn parts(self, layout: &Arc<Layout>, pool: &Pool) -> Parts {
        let (layout, pool) = (layout.clone(), pool.clone());
        let read = move |piece| match piece {
            Piece::Held(part) => Either::Left(future::ok(part)),
            Piece::Spilled(spill, place) => {
                let layout = layout.clone();
                Either::Right(pool.run(move || Ok(layout.part(raw::decode(&spill.read(place)?, &layout.stored)?))))
            }
        };
        stream::iter(self.0).map(read).buffered(2).boxed()
    }
}

/// Writes pieces to one file, from any number of threads.
pub(super) struct Spiller {
    spill: Spill,
    encoder: Encoder,
}

impl Spiller {
    pub fn new(layout: &Layout) -> Result<Arc<Self>> {
        Ok(Arc::new(Self { spill: Spill::new()?, encoder: Encoder::new(layout.stored.clone(), Compression::None)? }))
    }

    /// Cuts a part into pieces of about `piece_bytes`.
    pub fn spill(&self, mut part: Part, piece_bytes: usize) -> Result<Vec<Piece>> {
        let (step, mut pieces) = (part.rows.len().div_ceil(part.size().div_ceil(piece_bytes).max(1)), Vec::new());
        while !part.rows.is_empty() {
            let message = self.encoder.encode(&part.split_off_first(step.min(part.rows.len())).batch())?;
            let place = self.spill.write(message.0.iter().map(|bytes| bytes.as_slice()))?;
            pieces.push(Piece::Spilled(self.spill.clone(), place));
        }
        Ok(pieces)
    }
}
