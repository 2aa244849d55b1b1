//! One key's files. A new one starts where the next row would take the current one past a limit.

use arrow::array::RecordBatch;
use serde::Deserialize;

use super::set::Set;
use super::{Encoding, Framing};
use crate::publish::Output;
use crate::{Error, Result};

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Size(pub u64);

impl TryFrom<String> for Size {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let bytes = text.trim_end_matches(['B', 'b', ' ']).parse().ok().filter(|&bytes| bytes > 0);
        bytes
            .map_or_else(|| crate::parse_size(&text).map(|size| size as u64), Ok)
            .map(Self)
            .map_err(|error| error.message)
    }
}

#[derive(Debug, Clone, Copy, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Rollover {
    pub rows: Option<std::num::NonZeroU64>,
    pub size: Option<Size>,
}

struct OpenFile<F> {
    framing: F,
    output: Output,
    rows: u64,
}

pub(super) struct Series<E: Encoding> {
    pub name: String,
    next_number: u64,
    open: Option<OpenFile<E::Framing>>,
    /// The rows of the last file that was full, as a guess for the next.
    usual_rows: usize,
}

impl<F> OpenFile<F> {
    /// The most rows from the batch's start that keep the file within `limit`, encoded. It tries `guess` rows first.
    fn fitting<E: Encoding<Framing = F>>(
        &self,
        encoding: &E,
        batch: &RecordBatch,
        mut whole: Option<E::Encoded>,
        guess: usize,
        limit: u64,
    ) -> Result<Option<(usize, E::Encoded)>>
    where
        F: Framing<E::Encoded>,
    {
        // Counts of rows that are known to fit and not to fit, each with the size that it gives.
        let (mut low, mut high) = ((0, self.output.length()), None::<(usize, u64)>);
        let (mut best, mut count, rows) = (None, if whole.is_some() { usize::MAX } else { guess }, batch.num_rows());
        for round in 0.. {
            count = count.clamp(low.0 + 1, high.map_or(rows, |high| high.0 - 1));
            let encoded = whole.take().map_or_else(|| encoding.encode(&batch.slice(0, count)), Ok)?;
            match self.framing.final_size(&encoded, self.output.length()) {
                size if size <= limit => (low, best) = ((count, size), Some((count, encoded))),
                size => high = Some((count, size)),
            }
            count = match high {
                _ if low.0 + 1 == high.map_or(rows + 1, |high| high.0) => break,
                None => low.0 * 2,
                // Rows are usually alike in size. Halving bounds the work where they are not.
                Some(high) if round < 5 => {
                    let part = limit.saturating_sub(low.1) as f64 / high.1.saturating_sub(low.1).max(1) as f64;
                    low.0 + (part * (high.0 - low.0) as f64) as usize
                }
                Some(high) => low.0.midpoint(high.0),
            };
        }
        Ok(best)
    }
}

impl<E: Encoding> Series<E> {
    pub fn new(set: &Set<E>, name: String) -> Result<Self> {
        Ok(Self { next_number: set.start.places.claim(&name)?, name, open: None, usual_rows: usize::MAX })
    }

    fn take_file(&mut self, set: &Set<E>) -> Result<OpenFile<E::Framing>> {
        self.open.take().map(Ok).unwrap_or_else(|| {
            let (framing, output) = set.encoding.begin(set.start.places.slot(&self.name, self.next_number)?)?;
            self.next_number += 1;
            Ok(OpenFile { framing, output, rows: 0 })
        })
    }

    fn too_small(&self, set: &Set<E>, limit: u64) -> Error {
        let name = set.start.places.writing.template.numbered(&self.name, self.next_number - 1);
        Error::failed(format!("{name} cannot be kept within {limit} bytes, even with one row"))
            .help("raise the `size` of `rollover`")
    }

    fn close(&self, set: &Set<E>, mut file: OpenFile<E::Framing>) -> Result<()> {
        file.framing.finish(&mut file.output)?;
        match set.start.places.writing.rollover.size {
            Some(Size(limit)) if file.output.length() > limit => Err(self.too_small(set, limit)),
            _ => file.output.finish(),
        }
    }

    /// `encoded` is the whole batch, if that has been done already.
    pub fn push(&mut self, set: &Set<E>, mut batch: RecordBatch, mut encoded: Option<E::Encoded>) -> Result<()> {
        let Rollover { rows: most_rows, size } = set.start.places.writing.rollover;
        while batch.num_rows() > 0 {
            let mut file = self.take_file(set)?;
            let room = most_rows.map_or(u64::MAX, |most| most.get() - file.rows);
            let allowed = batch.slice(0, room.min(batch.num_rows() as u64) as usize);
            let whole = encoded.take().filter(|_| allowed.num_rows() == batch.num_rows());
            let fitting = match size {
                Some(Size(limit)) => match file.fitting(&set.encoding, &allowed, whole, self.usual_rows, limit)? {
                    None if file.rows == 0 => return Err(self.too_small(set, limit)),
                    fitting => fitting,
                },
                None => Some((allowed.num_rows(), whole.map_or_else(|| set.encoding.encode(&allowed), Ok)?)),
            };
            let count = fitting.as_ref().map_or(0, |(count, _)| *count);
            fitting.map(|(_, encoded)| file.framing.write(encoded, &mut file.output)).transpose()?;
            (file.rows, batch) = (file.rows + count as u64, batch.slice(count, batch.num_rows() - count));
            let may_take_more = E::Framing::OVERESTIMATES && count as u64 > file.rows / 256;
            if count as u64 == room || (batch.num_rows() > 0 && !may_take_more) {
                self.usual_rows = file.rows as usize;
                self.close(set, file)?;
            } else {
                self.open = Some(file);
            }
        }
        Ok(())
    }

    /// A series without rows gets one file, unless it is being added to.
    pub fn finish(mut self, set: &Set<E>) -> Result<()> {
        if self.open.is_some() || self.next_number == 1 {
            let file = self.take_file(set)?;
            self.close(set, file)?;
        }
        Ok(())
    }
}
