//! Raw files, mapped and not copied.

use std::sync::{Arc, OnceLock};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use rawflow_formats::raw::RawFile;

use super::{Format, InputFile, InputPath, Opened, Opening, Request};
use crate::parallel::{Morsel, Morsels, catch_panic};
use crate::{Error, Result};

/// Other programs write batches of any size. Ours are slices of them, of about this many bytes.
const MORSEL_BYTES: usize = 2 << 20;

/// For batches that are small only because they are compressed.
const MORSEL_ROWS: usize = 1 << 16;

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

fn map(path: &InputPath) -> Result<RawFile> {
    let bytes = path.map()?;
    guarded(path, || RawFile::new(bytes.into()))
}

impl Format for Raw {
    fn name(&self) -> &'static str {
        "raw"
    }

    fn open(&self, paths: Vec<InputPath>, opening: &Opening) -> Result<Opened> {
        let files = opening.pool.map(paths, |path| {
            let path = path.decompressed(opening.spools)?;
            let raw = map(&path)?;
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
        let raw = map(&self.path)?;
        let batches: Vec<_> =
            (0..raw.batch_count()).filter(|&batch| request.bytes.contains(&(raw.place(batch).start as u64))).collect();
        let shared = Arc::new((self, raw, request.columns));
        Ok(Box::new(batches.into_iter().flat_map(move |batch| {
            let (shared, decoded) = (shared.clone(), Arc::new(OnceLock::<Result<RecordBatch>>::new()));
            let rows = shared.0.rows[batch];
            let step = rows.div_ceil(shared.1.place(batch).len().div_ceil(MORSEL_BYTES).max(1)).clamp(1, MORSEL_ROWS);
            (0..rows).step_by(step).map(move |start| -> Morsel {
                let (shared, decoded) = (shared.clone(), decoded.clone());
                Box::new(move || {
                    let (file, raw, columns) = &*shared;
                    let whole = decoded.get_or_init(|| guarded(&file.path, || raw.read(batch, columns)));
                    Ok(whole.as_ref().map_err(Error::clone)?.slice(start, step.min(rows - start)))
                })
            })
        })))
    }
}
