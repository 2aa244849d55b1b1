//! Raw files, and Arrow streams for pipes.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use rawflow_formats::order::{Part, SortKey};
use rawflow_formats::raw::{Compression, Encoder, Framer, Message, Sorting};
use serde::Deserialize;

use super::{Format, Framing, Start, Started, Writing, refuse_wrapping};
use crate::job::{Options, extension};
use crate::order::{Layout, sort_exprs};
use crate::parallel::BUG;
use crate::publish::Output;
use crate::{Error, Result};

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

    fn finish(&mut self, output: &mut Output) -> Result<()> {
        output.write([&self.framer.ending(self.sorting.as_ref())[..]])
    }
}

impl Format for Raw {
    fn is_raw_file(&self) -> bool {
        !self.is_stream
    }

    fn start(&self, mut start: Start) -> Result<Started> {
        let (Writing { keys, existing, .. }, appended) = (start.writing, start.writing.appended());
        let compression = self.compression.or(existing.as_ref().map(|existing| existing.compression));
        let encoder = Encoder::new(start.schema.clone(), compression.unwrap_or_default())?;
        let watched = (self.is_raw_file() && !keys.is_empty()).then(|| Keys::new(keys, &start.schema)).transpose()?;
        let framer = match appended {
            Some(file) => Framer::after(file.base.footer.clone()),
            None => {
                let (framer, opening) = encoder.start(self.is_stream)?;
                start.output.write([&opening[..]])?;
                framer
            }
        };
        let runs = appended.and_then(|file| file.sorting.as_ref()).map(|sorting| sorting.runs.clone());
        let sorting = watched.as_ref().map(|_| Sorting { keys: keys.clone(), runs: runs.unwrap_or_default() });
        let last = watched.as_ref().zip(appended.and_then(|file| file.last.as_ref()));
        let last = last.map(|(keys, row)| keys.ends(row)).transpose()?.map(|[_, last]| last);
        let encode = move |batch: RecordBatch| {
            let ends = watched.as_ref().map(|keys| keys.ends(&batch)).transpose()?;
            Ok(Encoded { message: encoder.encode(&batch)?, rows: batch.num_rows() as u64, ends })
        };
        Ok(start.run(encode, RawFraming { framer, sorting, last, has_written: false }))
    }
}
