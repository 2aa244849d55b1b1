//! Raw files, mapped and not copied.

use std::sync::{Arc, OnceLock};

use arrow::datatypes::SchemaRef;
use rawflow_formats::raw::{RawFile, Unchecked};

use super::{Format, InputFile, InputPath, Opened, Opening, Request};
use crate::parallel::{Morsel, Morsels, catch_panic};
use crate::platform::Mapped;
use crate::{Error, Result};

/// Other programs write batches of any size. Ours are slices of them, of about this many bytes.
const MORSEL_BYTES: usize = 3 << 19;

/// For batches that are small only because they are compressed.
const MORSEL_ROWS: usize = 1 << 16;

/// Other threads wait while a batch's pages are brought in, so a larger batch is left to page faults.
const LARGEST_EXPECTED: usize = 2 * MORSEL_BYTES;

#[derive(Debug)]
pub(super) struct Raw;

struct File {
    path: InputPath,
    schema: SchemaRef,
    /// The number of rows in each batch.
    rows: Vec<usize>,
}

fn guarded<T>(path: &InputPath, work: impl FnOnce() -> rawflow_formats::Result<T>) -> Result<T> {
    catch_panic("this is not a whole Arrow file", || work().map_err(|error| Error::in_file(error, &path.shown)))
        .map_err(|error| error.at(&path.shown))
}

fn map(path: &InputPath) -> Result<(RawFile, Mapped)> {
    let mapped = path.map()?;
    Ok((guarded(path, || RawFile::new(mapped.all().into()))?, mapped))
}

/// One pass over a file.
struct Pass {
    file: Arc<File>,
    raw: RawFile,
    mapped: Mapped,
    columns: Vec<usize>,
}

impl Pass {
    fn read(&self, batch: usize) -> Result<Unchecked> {
        let place = self.raw.place(batch);
        if self.columns.len() == self.file.schema.fields().len() && place.len() <= LARGEST_EXPECTED {
            self.mapped.expect(place.clone());
        }
        guarded(&self.file.path, || self.raw.read(batch, &self.mapped.part(place).into(), &self.columns))
    }
}

impl Format for Raw {
    fn name(&self) -> &'static str {
        "raw"
    }

    fn open(&self, paths: Vec<InputPath>, opening: &Opening) -> Result<Opened> {
        let files = opening.pool.map(paths, |path| {
            let path = path.decompressed(opening.spools)?;
            let (raw, _) = map(&path)?;
            let rows = guarded(&path, || (0..raw.batch_count()).map(|batch| raw.rows(batch)).collect())?;
            Ok(Arc::new(File { path, schema: raw.schema().clone(), rows }) as _)
        })?;
        Ok(Opened { files, ..Opened::default() })
    }
}

impl InputFile for File {
    fn path(&self) -> &InputPath {
        &self.path
    }

    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn rows(&self) -> Option<u64> {
        Some(self.rows.iter().fold(0, |sum, &rows| sum.saturating_add(rows as u64)))
    }

    fn splits(&self) -> bool {
        true
    }

    fn facts(&self) -> Vec<(&'static str, serde_json::Value)> {
        vec![("batches", self.rows.len().into())]
    }

    fn morsels(self: Arc<Self>, request: Request) -> Result<Morsels> {
        let (raw, mapped) = map(&self.path)?;
        let is_wanted = |batch: &usize| request.bytes.contains(&(raw.place(*batch).start as u64));
        let batches: Vec<_> = (0..raw.batch_count()).filter(is_wanted).collect();
        let pass = Arc::new(Pass { file: self, raw, mapped, columns: request.columns });
        Ok(Box::new(batches.into_iter().flat_map(move |batch| {
            let (pass, decoded) = (pass.clone(), Arc::new(OnceLock::new()));
            let rows = pass.file.rows[batch];
            let step = rows.div_ceil(pass.raw.place(batch).len().div_ceil(MORSEL_BYTES).max(1)).clamp(1, MORSEL_ROWS);
            (0..rows).step_by(step).map(move |start| -> Morsel {
                let (pass, decoded) = (pass.clone(), decoded.clone());
                Box::new(move || {
                    let whole = decoded.get_or_init(|| pass.read(batch)).as_ref().map_err(Error::clone)?;
                    guarded(&pass.file.path, || whole.slice(start..rows.min(start + step)))
                })
            })
        })))
    }
}
