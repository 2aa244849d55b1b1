//! A stable sort of any number of rows.
//!
//! The input is cut into chunks that suit the processor's cache, and the pool sorts each into a run. Runs stay in
//! memory while there is room, and go to a spill file after that. One merge of all runs gives the output.

use std::sync::Arc;

use futures::stream::FuturesOrdered;
use futures::{FutureExt, StreamExt, TryStreamExt};
use rawflow_formats::order::{Part, sorted, sorted_run};

use super::run::{Piece, Run, Spiller};
use super::{Layout, Parts, merge};
use crate::Result;
use crate::memory::Resources;
use crate::parallel::Work;

const CHUNK_BYTES: usize = 24 << 20;
const CHUNK_ROWS: usize = 1 << 18;

/// What the sort takes for each row of a chunk, beside the row.
const SORT_BYTES: usize = 32;

/// What a part takes for each column, beside its values.
const COLUMN_BYTES: usize = 256;

/// How an operator's share of memory is spent.
#[derive(Clone, Copy)]
struct Allotment {
    /// For runs that are not spilled.
    held: usize,
    /// For the chunks that are being sorted, and later for the pieces that are being merged.
    working: usize,
    chunk: usize,
    piece: usize,
}

impl Allotment {
    fn new(resources: &Resources) -> Self {
        // Each thread has a chunk and its sorted copy, while the next chunk is read.
        let (share, copies) = (resources.share(), 2 * resources.pool.threads() + 1);
        let working = (share / 3 * 2).min((copies * CHUNK_BYTES).max(1 << 30));
        let piece = (working / 1024).clamp(32 << 10, 1 << 20);
        Self { held: share - working, working, chunk: (working / copies).min(CHUNK_BYTES), piece }
    }

    /// How many runs can be read at once. Each has a piece in use, one ahead, and a part of one in batches being made.
    fn fan_in(&self, runs: &[Run]) -> usize {
        match runs.iter().map(Run::largest_spilled).max() {
            Some(largest @ 1..) => (self.working / (largest / 4 * 9)).max(4),
            _ => usize::MAX,
        }
    }
}

/// Sorts a chunk, and gives its first and last rows too.
fn sort_chunk(mut parts: Vec<Part>, layout: &Layout, limit: usize) -> Result<(Vec<Part>, [Part; 2])> {
    let is_sorted = Part::follow_on(&parts) && parts.iter().all(|part| part.first_out_of_order().is_none());
    if limit < parts.iter().map(|part| part.rows.len()).sum() {
        parts = vec![layout.part(sorted(&parts, layout.stored_width(), limit)?)];
    } else if !is_sorted {
        parts = vec![sorted_run(&parts)?];
    }
    let ends = [layout.copy(&parts[0].first())?, layout.copy(&parts[parts.len() - 1].last())?];
    Ok((parts, ends))
}

/// Runs in the order of the input. A chunk that follows on from the one before it extends that one's run.
#[derive(Default)]
struct Runs {
    runs: Vec<Run>,
    last: Option<Part>,
}

impl Runs {
    fn push(&mut self, (pieces, [first, last]): (Vec<Piece>, [Part; 2])) {
        match (self.last.replace(last), self.runs.last_mut()) {
            (Some(before), Some(run)) if before.step_to(&first).is_le() => run.0.extend(pieces),
            _ => self.runs.push(Run(pieces)),
        }
    }
}

async fn make_runs(input: Parts, layout: &Arc<Layout>, limit: usize, resources: &Resources) -> Result<Vec<Run>> {
    let (allotment, pool, mut input) = (Allotment::new(resources), &resources.pool, input.fuse());
    let (mut runs, mut sorting, mut held, mut spiller) = (Runs::default(), FuturesOrdered::new(), 0, None);
    loop {
        let (mut parts, mut rows, mut size) = (Vec::new(), 0, 0);
        while size + rows * SORT_BYTES < allotment.chunk && rows < CHUNK_ROWS {
            let Some(part) = input.try_next().await? else { break };
            (rows, size) = (rows + part.rows.len(), size + part.size() + layout.stored_width() * COLUMN_BYTES);
            parts.push(part);
        }
        while sorting.len() >= if parts.is_empty() { 1 } else { pool.threads() } {
            sorting.try_next().await?.into_iter().for_each(|run| runs.push(run));
        }
        if parts.is_empty() {
            return Ok(runs.runs);
        }
        held += size.div_ceil(rows) * rows.min(limit);
        // An input of one chunk is in memory already.
        if held > allotment.held && spiller.is_none() && !(input.is_done() && runs.runs.len() + sorting.len() == 0) {
            spiller = Some(Spiller::new(layout)?);
        }
        let (layout, spiller) = (layout.clone(), spiller.clone());
        sorting.push_back(pool.run(move || {
            let (parts, ends) = sort_chunk(parts, &layout, limit)?;
            let put_aside = |part| match &spiller {
                Some(spiller) => spiller.spill(part, allotment.piece),
                None => Ok(vec![Piece::Held(part)]),
            };
            Ok((parts.into_iter().map(put_aside).collect::<Result<Vec<_>>>()?.concat(), ends))
        }));
    }
}

/// Merges neighbours until few enough runs are left to be read at once.
async fn reduce(mut runs: Vec<Run>, layout: &Arc<Layout>, limit: usize, resources: &Resources) -> Result<Vec<Run>> {
    let (allotment, pool) = (Allotment::new(resources), &resources.pool);
    loop {
        let fan_in = allotment.fan_in(&runs);
        let mut excess = runs.iter().filter(|run| run.largest_spilled() > 0).count().saturating_sub(fan_in);
        if excess == 0 {
            return Ok(runs);
        }
        let (spiller, mut rest) = (Spiller::new(layout)?, std::mem::take(&mut runs).into_iter().peekable());
        runs.extend(std::iter::from_fn(|| rest.next_if(|run| run.largest_spilled() == 0)));
        while excess > 0 && rest.len() > 1 {
            let inputs: Vec<_> =
                rest.by_ref().take(fan_in.min(excess + 1)).map(|run| run.parts(layout, pool)).collect();
            excess -= inputs.len() - 1;
            let (layout, spiller) = (layout.clone(), spiller.clone());
            let spilling = merge(inputs, layout.stored_width(), limit).map_ok(move |morsel| {
                let (layout, spiller) = (layout.clone(), spiller.clone());
                move || spiller.spill(layout.part(morsel()?), allotment.piece)
            });
            runs.push(Run(pool.run_in_order(spilling).try_concat().await?));
        }
        runs.extend(rest);
    }
}

/// The first `limit` rows in order, with their first `width` columns.
pub(crate) fn sort(input: Parts, layout: Arc<Layout>, width: usize, limit: usize, resources: Resources) -> Work {
    let merging = async move {
        let runs = make_runs(input, &layout, limit.max(1), &resources).await?;
        let runs = reduce(runs, &layout, limit.max(1), &resources).await?;
        Result::<_>::Ok(merge(runs.into_iter().map(|run| run.parts(&layout, &resources.pool)).collect(), width, limit))
    };
    merging.into_stream().try_flatten().boxed()
}
