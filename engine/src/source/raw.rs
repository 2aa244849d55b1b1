//! Raw files, mapped and not copied.

use std::sync::{Arc, OnceLock};

use arrow::buffer::Buffer;
use arrow::datatypes::SchemaRef;
use rawflow_formats::raw::{RawFile, Sorting, Unchecked};
use serde::Deserialize;

use super::sorted::StoredOrder;
use super::{Format, InputFile, InputPath, Opened, Opening, Request};
use crate::parallel::{Morsel, Morsels, catch_panic};
use crate::platform::{Mapped, touch};
use crate::{Error, Result};

/// Other programs write batches of any size. Ours are slices of them, of about this many bytes.
const MORSEL_BYTES: usize = 3 << 19;

/// For batches that are small only because they are compressed.
const MORSEL_ROWS: usize = 1 << 16;

/// A file that stays mapped keeps the rows that it had when it was opened, but a process has only so many mappings.
pub(super) const MOST_KEPT: usize = 4096;

#[derive(Debug, Default, Deserialize)]
pub(super) struct Raw {
    #[serde(default)]
    ignore_sort: bool,
}

pub(crate) struct MappedRaw {
    pub raw: RawFile,
    mapped: Mapped,
}

impl InputPath {
    /// For work on the bytes of a raw file, which may be damaged.
    pub fn guard_raw<T>(&self, work: impl FnOnce() -> rawflow_formats::Result<T>) -> Result<T> {
        catch_panic("this is not a whole Arrow file", || work().map_err(|error| Error::in_file(error, &self.shown)))
            .map_err(|error| error.at(&self.shown))
    }
}

impl MappedRaw {
    fn open(path: &InputPath) -> Result<Self> {
        let mapped = path.map()?;
        Ok(Self { raw: path.guard_raw(|| RawFile::new(mapped.all().into()))?, mapped })
    }

    /// Waits for an append that is moving the footer.
    pub fn open_latest(path: &mut InputPath) -> Result<Self> {
        let _lock = path.lock_shared()?;
        Self::open(path)
    }

    pub fn batch_bytes(&self, batch: usize) -> Buffer {
        self.mapped.part(self.raw.place(batch)).into()
    }
}

struct File {
    path: InputPath,
    schema: SchemaRef,
    /// The number of rows in each batch.
    rows: Vec<usize>,
    sorting: Option<Sorting>,
    order: Option<StoredOrder>,
    kept: Option<Arc<MappedRaw>>,
}

/// One pass over a file.
struct Pass {
    file: Arc<File>,
    open: Arc<MappedRaw>,
    columns: Vec<usize>,
}

impl Pass {
    fn read(&self, batch: usize) -> Result<Unchecked> {
        self.file.path.guard_raw(|| self.open.raw.read(batch, &self.open.batch_bytes(batch), &self.columns))
    }
}

/// `None` if the runs do not fit the batches.
fn stored_order(raw: &RawFile, rows: &[usize], sorting: &Sorting) -> Option<StoredOrder> {
    let (mut runs, mut batch, mut seen) = (Vec::new(), 0, 0_u64);
    for &length in sorting.runs.iter().filter(|&&length| length > 0) {
        let (first, before) = (batch, seen);
        while seen - before < length {
            (seen, batch) = (seen.checked_add(*rows.get(batch)? as u64)?, batch + 1);
        }
        let bytes = raw.place(first).start as u64..raw.place(batch - 1).start as u64 + 1;
        runs.push((seen - before == length).then_some((bytes, before))?);
    }
    // Runs are found by where their batches lie.
    let is_whole =
        rows[batch..].iter().all(|&rows| rows == 0) && (0..rows.len()).is_sorted_by_key(|at| raw.place(at).start);
    let keys = sorting.keys.iter().map(|key| Some((raw.schema().index_of(&key.column).ok()?, key.clone())));
    Some(StoredOrder { keys: keys.collect::<Option<_>>().filter(|_| is_whole)?, runs })
}

impl Raw {
    fn file(&self, mut path: InputPath, stays_mapped: bool) -> Result<File> {
        let open = MappedRaw::open_latest(&mut path)?;
        let raw = &open.raw;
        let (rows, sorting, order) = path.guard_raw(|| {
            let rows: Vec<_> = (0..raw.batch_count()).map(|batch| raw.rows(batch)).collect::<Result<_, _>>()?;
            let sorting = raw.footer().filter(|_| !self.ignore_sort).map_or(Ok(None), |footer| footer.sorting())?;
            let misfit = || {
                rawflow_formats::Error::new("the sorted runs in this file's footer do not fit its rows")
                    .help(Sorting::IGNORING)
            };
            let order = sorting.as_ref().map(|sorting| stored_order(raw, &rows, sorting).ok_or_else(misfit));
            Ok((rows, sorting, order.transpose()?))
        })?;
        let schema = raw.schema().clone();
        Ok(File { path, schema, rows, sorting, order, kept: stays_mapped.then(|| Arc::new(open)) })
    }
}

impl Format for Raw {
    fn name(&self) -> &'static str {
        "raw"
    }

    fn open(&self, paths: Vec<InputPath>, opening: &Opening) -> Result<Opened> {
        let stays_mapped = paths.len() <= MOST_KEPT;
        let open = |path: InputPath| Ok(Arc::new(self.file(path.decompressed(opening.spools)?, stays_mapped)?) as _);
        Ok(Opened { files: opening.resources.pool.map(paths, open)?, ..Opened::default() })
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

    fn order(&self) -> Option<&StoredOrder> {
        self.order.as_ref()
    }

    fn facts(&self) -> Vec<(&'static str, serde_json::Value)> {
        let sorted = self
            .sorting
            .iter()
            .flat_map(|Sorting { keys, runs }| [("sort_keys", serde_json::json!(keys)), ("runs", runs.len().into())]);
        [("batches", self.rows.len().into())].into_iter().chain(sorted).collect()
    }

    fn morsels(self: Arc<Self>, request: Request) -> Result<Morsels> {
        let open = self.kept.clone().map_or_else(|| MappedRaw::open(&self.path).map(Arc::new), Ok)?;
        let is_wanted = |batch: &usize| request.bytes.contains(&(open.raw.place(*batch).start as u64));
        let batches: Vec<_> = (0..open.raw.batch_count()).filter(is_wanted).collect();
        let pass = Arc::new(Pass { file: self, open, columns: request.columns });
        Ok(Box::new(batches.into_iter().flat_map(move |batch| {
            let (pass, decoded) = (pass.clone(), Arc::new(OnceLock::new()));
            let (rows, size) = (pass.file.rows[batch], pass.open.raw.place(batch).len());
            let step = rows.div_ceil(size.div_ceil(MORSEL_BYTES).max(1)).clamp(1, MORSEL_ROWS);
            (0..rows).step_by(step).map(move |start| -> Morsel {
                let (pass, decoded) = (pass.clone(), decoded.clone());
                Box::new(move || {
                    let whole = decoded.get_or_init(|| pass.read(batch)).as_ref().map_err(Error::clone)?;
                    let batch = pass.file.path.guard_raw(|| whole.slice(start..rows.min(start + step)))?;
                    // Checking has read the text already.
                    let numbers = batch.columns().iter().filter(|column| column.data_type().is_primitive());
                    numbers.for_each(|column| touch(&column.to_data().buffers()[0]));
                    Ok(batch)
                })
            })
        })))
    }
}
