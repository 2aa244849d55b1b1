//! Files whose rows are in an order: their runs are checked as they are read, and merged.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use futures::{StreamExt, TryStreamExt, stream};
use rawflow_formats::order::SortKey;
use rawflow_formats::raw::Sorting;

use super::table::TableFile;
use super::{Table, WHOLE_FILE};
use crate::order::{self, Claim, Layout, checked, merge, sort_exprs};
use crate::parallel::{Morsels, Work, map_morsels, map_work, pumped};
use crate::{Result, types};

/// What a run may take while it is being merged with others: a batch in use, and those read ahead.
const RUN_BYTES: usize = 8 << 20;

/// A text file stays open while it is merged, and systems allow as few as 256 open files.
const MOST_MERGED: usize = 128;

/// The order that a file states for itself.
pub(super) struct StoredOrder {
    /// Each with the place of its column in the file.
    pub keys: Vec<(usize, SortKey)>,
    /// Where each run's batches start, and the number of rows before it.
    pub runs: Vec<(Range<u64>, u64)>,
}

struct Run {
    file: usize,
    bytes: Range<u64>,
    claim: Arc<Claim>,
}

/// Runs that are merged into one order. Without keys, a file that has none.
struct Stretch {
    keys: Vec<SortKey>,
    runs: Vec<Run>,
}

/// Files that share their keys are merged with each other. Otherwise each is read in its own order, in turn.
pub(super) struct TableOrder {
    stretches: Vec<Stretch>,
    /// Whether it rests on the job's word, and not on that of files which rawflow sorted.
    pub is_claimed: bool,
}

/// How the batches of one pass over a table come.
pub(crate) enum Reading {
    Stored(Morsels),
    Merged(Work),
}

impl TableOrder {
    /// `None` if no file has an order.
    pub fn new(files: &[TableFile], schema: &Schema, sorted_by: &[SortKey]) -> Result<Option<Self>> {
        let (sorted_by, mut stretches, mut is_claimed) = (order::resolve(sorted_by, schema)?, Vec::new(), false);
        for (number, TableFile { file, places }) in files.iter().enumerate() {
            let in_table = |(place, key): &(usize, SortKey)| {
                let column = places.iter().position(|own| *own == Some(*place))?;
                Some(SortKey { column: schema.field(column).name().clone(), ..key.clone() })
            };
            let mut keys = Vec::from_iter(file.order().iter().flat_map(|order| &order.keys).map_while(in_table));
            let mut help = Sorting::IGNORING;
            if !keys.starts_with(&sorted_by) {
                (keys, is_claimed) = (sorted_by.clone(), true);
                help = "take out `sorted_by`: whatever needs the order will then sort";
            }
            let run = |(bytes, rows_before): &(Range<u64>, u64)| {
                let (file, keys, is_proven) = (file.path().shown.clone(), SortKey::list(&keys), AtomicBool::new(false));
                let claim = Arc::new(Claim { file, keys, help, rows_before: *rows_before, is_proven });
                Run { file: number, bytes: bytes.clone(), claim }
            };
            let runs = file.order().map_or(&[(WHOLE_FILE, 0)][..], |order| &order.runs).iter().map(run).collect();
            stretches.push(Stretch { keys, runs });
        }
        let Some(first) = stretches.iter().find(|stretch| !stretch.keys.is_empty()) else { return Ok(None) };
        let has_rows = |(_, entry): &(&Stretch, &TableFile)| entry.file.rows() != Some(0);
        let is_shared = stretches.iter().zip(files).filter(has_rows).all(|(stretch, _)| stretch.keys == first.keys);
        if is_shared || !sorted_by.is_empty() {
            let keys = if is_shared { first.keys.clone() } else { sorted_by };
            stretches = vec![Stretch { keys, runs: stretches.into_iter().flat_map(|stretch| stretch.runs).collect() }];
        }
        Ok(Some(Self { stretches, is_claimed }))
    }

    /// The order of the whole table.
    pub fn keys(&self) -> &[SortKey] {
        if let [only] = &self.stretches[..] { &only.keys } else { &[] }
    }

    /// The most runs that are merged into one.
    pub fn merged_runs(&self) -> usize {
        self.stretches.iter().map(|stretch| stretch.runs.len()).max().unwrap_or(0)
    }

    pub fn key_columns<'a>(&'a self, schema: &'a Schema) -> impl Iterator<Item = usize> + 'a {
        self.stretches.iter().flat_map(|stretch| &stretch.keys).filter_map(|key| schema.index_of(&key.column).ok())
    }
}

/// One pass over one stretch of a table.
#[derive(Clone)]
struct Pass {
    table: Arc<Table>,
    stretch: usize,
    columns: Arc<[usize]>,
    layout: Arc<Layout>,
}

impl Pass {
    fn runs(&self) -> &[Run] {
        self.table.order.as_ref().map_or(&[], |order| &order.stretches[self.stretch].runs)
    }

    /// No part is skipped for a filter, so that the claim is put to the test.
    fn run(&self, number: usize) -> Morsels {
        let Run { file, bytes, claim } = &self.runs()[number];
        checked(self.table.morsels(*file, bytes.clone(), &self.columns, None), self.layout.clone(), claim.clone())
    }

    fn stored(self) -> Morsels {
        Box::new((0..self.runs().len()).flat_map(move |number| self.run(number)))
    }

    fn merged(self) -> Work {
        let (layout, resources, count) = (self.layout.clone(), self.table.resources.clone(), self.runs().len());
        let read = |morsels, ahead| layout.stored_parts(pumped(&resources.pool, morsels, ahead, Ok));
        if count <= (resources.share() / RUN_BYTES).clamp(2, MOST_MERGED) {
            let ahead = resources.pool.tickets().div_ceil(count.max(1));
            return merge((0..count).map(|number| read(self.run(number), ahead)).collect(), layout.width(), usize::MAX);
        }
        // A stable sort of the runs gives the same rows, and has only one of them open.
        let rows = read(self.stored(), resources.pool.tickets());
        order::sort(rows, layout.clone(), layout.width(), usize::MAX, resources)
    }
}

impl Table {
    /// Reads columns, among which are the keys, and checks the order. `in_order` merges the runs too.
    pub(super) fn read_sorted(
        self: &Arc<Self>,
        order: &TableOrder,
        columns: &[usize],
        in_order: bool,
    ) -> Result<Reading> {
        let schema: SchemaRef = Arc::new(self.schema.project(columns)?);
        let pass = |(number, stretch): (usize, &Stretch)| {
            let layout = Layout::new(schema.clone(), &sort_exprs(&stretch.keys, &schema)?)?;
            Ok(Pass { table: self.clone(), stretch: number, columns: columns.into(), layout })
        };
        let passes = order.stretches.iter().enumerate().map(pass).collect::<Result<Vec<_>>>()?;
        let narrow = move |batch: RecordBatch| types::conform(&batch, &schema);
        if in_order && order.merged_runs() > 1 {
            return Ok(Reading::Merged(map_work(stream::iter(passes).flat_map(Pass::merged).boxed(), narrow)));
        }
        Ok(Reading::Stored(map_morsels(Box::new(passes.into_iter().flat_map(Pass::stored)), narrow)))
    }

    /// Checks `sorted_by` to the end, if a `limit` has relied on it and stopped before.
    pub(super) async fn prove_order(self: &Arc<Self>) -> Result<()> {
        let Some(order) = self.order.as_ref().filter(|order| order.is_claimed) else { return Ok(()) };
        let mut runs = order.stretches.iter().flat_map(|stretch| &stretch.runs);
        if runs.all(|run| run.claim.is_proven.load(Relaxed)) {
            return Ok(());
        }
        let (columns, pool) =
            (Vec::from_iter(BTreeSet::from_iter(order.key_columns(&self.schema))), &self.resources.pool);
        self.read_sorted(order, &columns, false)?.batches(pool, Ok).try_for_each(async |_| Ok(())).await
    }
}
