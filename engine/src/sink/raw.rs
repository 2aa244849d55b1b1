//! Raw files, and Arrow streams for pipes.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use rawflow_formats::order::{Part, SortKey};
use rawflow_formats::raw::{Compression, Encoder, Footer, Framer, Message, Sorting};
use serde::Deserialize;

use super::existing::Typed;
use super::{Ability, Encoding, Existing, Format, Framing, Slot, Start, Started, WriteMode, refuse_wrapping};
use crate::job::{Options, extension};
use crate::order::{Layout, sort_exprs};
use crate::parallel::BUG;
use crate::publish::{Action, Output};
use crate::source::{InputPath, MappedRaw};
use crate::{Error, Result, names};

/// An append in place takes several syncs. A smaller file is copied instead, and so shares one with all other files.
const LEAST_IN_PLACE: u64 = 1 << 20;

#[derive(Debug, Deserialize)]
pub(super) struct Raw {
    /// Without one, that of the file which is added to.
    compression: Option<Compression>,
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

fn out_of_order() -> Error {
    Error::failed(format!("{BUG}: rows that should be sorted are not"))
}

/// Looks at the keys of the batches that are written, so that the footer says nothing that was not seen.
struct Keys {
    columns: Vec<usize>,
    layout: Arc<Layout>,
    /// Collating each row again would double a job's time, and only our own checked operators give such an order.
    only_ends: bool,
}

impl Keys {
    fn new(keys: &[SortKey], schema: &SchemaRef) -> Result<Self> {
        let is_key = |column: &usize| keys.iter().any(|key| key.column == *schema.field(*column).name());
        let columns = Vec::from_iter((0..schema.fields().len()).filter(is_key));
        let schema = Arc::new(schema.project(&columns)?);
        let layout = Layout::new(schema.clone(), &sort_exprs(keys, &schema)?)?;
        Ok(Self { columns, layout, only_ends: keys.iter().any(|key| key.collation.is_some()) })
    }

    /// The keys of the first row and of the last.
    fn ends(&self, batch: &RecordBatch) -> Result<[Part; 2]> {
        let keys = batch.project(&self.columns)?;
        if !self.only_ends && self.layout.widen(&keys)?.first_out_of_order().is_some() {
            return Err(out_of_order());
        }
        Ok([self.layout.widen(&keys.slice(0, 1))?, self.layout.widen(&keys.slice(keys.num_rows() - 1, 1))?])
    }
}

struct Encoded {
    message: Message,
    rows: u64,
    ends: Option<[Part; 2]>,
}

struct RawFraming {
    framer: Framer,
    sorting: Option<Sorting>,
    /// The keys of the file's last row.
    last: Option<Part>,
    has_written: bool,
}

impl Framing<Encoded> for RawFraming {
    fn write(&mut self, Encoded { message, rows, ends }: Encoded, output: &mut Output) -> Result<()> {
        if let (Some(Sorting { runs, .. }), Some([first, last])) = (&mut self.sorting, ends) {
            let follows = self.last.replace(last).is_some_and(|before| before.step_to(&first).is_le());
            match runs.last_mut() {
                Some(run) if follows => *run += rows,
                _ if self.has_written => return Err(out_of_order()),
                _ => runs.push(rows),
            }
        }
        self.has_written = true;
        self.framer.add(&message);
        output.write(message.0.iter().map(|piece| piece.as_slice()))
    }

    fn final_size(&self, next: &Encoded, written: u64) -> u64 {
        let (mut framer, mut sorting) = (self.framer.clone(), self.sorting.clone());
        framer.add(&next.message);
        sorting.iter_mut().for_each(|sorting| sorting.runs = vec![sorting.runs.iter().sum::<u64>() + next.rows]);
        written + (next.message.size() + framer.ending(sorting.as_ref()).len()) as u64
    }

    fn finish(&mut self, output: &mut Output) -> Result<()> {
        output.write([&self.framer.ending(self.sorting.as_ref())[..]])
    }
}

/// Reads no more than the footer and the last batch, so that the size of the file does not matter. Gives the footer and
/// the last row too.
fn look_at(mut path: InputPath, appends: bool) -> Result<(Existing, Footer, Option<RecordBatch>)> {
    let mapped = MappedRaw::open_latest(&mut path)?;
    let (raw, shown) = (&mapped.raw, &path.shown);
    let unfit = || {
        Error::failed(format!("{shown} cannot be added to: it is an Arrow stream, or has dictionaries"))
            .help(format!("make a raw file of it first: rawflow convert {shown} {shown}"))
    };
    let (footer, schema) = (raw.footer().ok_or_else(unfit)?, raw.schema().clone());
    let (sorting, last) = path.guard_raw(|| {
        for batch in (0..raw.batch_count()).rev() {
            if let Some(row) = raw.rows(batch)?.checked_sub(1) {
                let whole = raw.read(batch, &mapped.batch_bytes(batch), &Vec::from_iter(0..schema.fields().len()))?;
                return Ok((footer.sorting()?, Some((whole.slice(row..row + 1)?, raw.compression(batch)?))));
            }
        }
        Ok((footer.sorting()?, None))
    })?;
    let (is_appended_to, (last, compression)) = (appends && last.is_some(), last.unzip());
    if is_appended_to && !raw.can_be_appended_to() {
        return Err(unfit());
    }
    let (names, compression) = (names::of(&schema).map(String::from).collect(), compression.unwrap_or_default());
    let typed = Some(Typed { schema, sorting, compression, is_appended_to, was_interrupted: footer.is_moved });
    Ok((Existing { path, names, typed }, footer.clone(), last))
}

struct RawEncoding {
    encoder: Encoder,
    schema: SchemaRef,
    keys: Vec<SortKey>,
    watched: Option<Keys>,
    /// How each new file starts.
    start: (Framer, Vec<u8>),
}

impl Encoding for RawEncoding {
    type Encoded = Encoded;
    type Framing = RawFraming;

    fn encode(&self, batch: &RecordBatch) -> Result<Encoded> {
        let ends = self.watched.as_ref().map(|keys| keys.ends(batch)).transpose()?;
        Ok(Encoded { message: self.encoder.encode(batch)?, rows: batch.num_rows() as u64, ends })
    }

    fn begin(&self, slot: Slot) -> Result<(RawFraming, Output)> {
        let sorting = self.watched.as_ref().map(|_| Sorting { keys: self.keys.clone(), runs: Vec::new() });
        let mut framing = RawFraming { framer: self.start.0.clone(), sorting, last: None, has_written: false };
        if let Some((file, footer, last)) = slot.old.clone().map(|old| look_at(old, slot.appends())).transpose()? {
            file.check_columns(&self.schema)?;
            let keys = file.keys(&self.keys)?;
            if keys != self.keys {
                return Err(file.other_keys(&keys, &self.keys));
            }
            if let (Some(Typed { sorting, is_appended_to: true, .. }), Some(last)) = (file.typed, last) {
                let (last, mark) = (self.watched.as_ref().map(|keys| keys.ends(&last)).transpose()?, footer.mark());
                framing =
                    RawFraming { framer: Framer::after(footer), sorting, last: last.map(|[_, last]| last), ..framing };
                if slot.is_local() && mark.end >= LEAST_IN_PLACE {
                    return Ok((framing, slot.open(Action::Append(Box::new(mark)))?));
                }
                let mut output = slot.open(Action::Put)?;
                return output.copy(file.path.open()?, mark.end).map(|()| (framing, output));
            }
        }
        let mut output = slot.open(Action::Put)?;
        output.write([&self.start.1[..]]).map(|()| (framing, output))
    }
}

impl Format for Raw {
    fn ability(&self) -> Ability {
        if self.is_stream { Ability::Replaces } else { Ability::KeepsOrder }
    }

    fn existing(&self, file: InputPath, mode: WriteMode) -> Result<Option<Existing>> {
        (!self.is_stream).then(|| Ok(look_at(file, mode == WriteMode::Append)?.0)).transpose()
    }

    fn start(&self, start: Start) -> Result<Started> {
        let (schema, keys) = (start.schema.clone(), start.places.writing.keys.clone());
        let kept = start.places.writing.model.as_ref().and_then(|file| file.typed.as_ref()).map(|raw| raw.compression);
        let encoder = Encoder::new(schema.clone(), self.compression.or(kept).unwrap_or_default())?;
        let watched = (!self.is_stream && !keys.is_empty()).then(|| Keys::new(&keys, &schema)).transpose()?;
        start.run(RawEncoding { start: encoder.start(self.is_stream)?, encoder, schema, keys, watched })
    }
}
