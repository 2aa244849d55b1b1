//! Makes a stretch a forest: finds each row's parent, and the rows that have none or two.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrow::array::{ArrayRef, Int64Array};
use rawflow_formats::order::{Part, concatenated, families, picked};
use rawflow_formats::records::{FILE, Forest, Rows};
use rawflow_formats::text::Rejected;

use super::Streams;
use super::cut::{Cut, Taken, compare};
use super::streams::Stream;
use crate::log::counted;
use crate::order::{Layout, duplicate_key, shown_key};
use crate::{Error, Result};

pub(super) struct Linker {
    pub streams: Arc<Streams>,
    layouts: Vec<Arc<Layout>>,
    /// For each stream.
    dropped: Vec<AtomicU64>,
}

fn one_part(mut parts: Vec<Part>, layout: &Layout) -> Result<Part> {
    parts.dedup_by(|next, part| {
        let follows = Arc::ptr_eq(&part.block, &next.block) && part.rows.end == next.rows.start;
        part.rows.end = if follows { next.rows.end } else { part.rows.end };
        follows
    });
    Ok(match &parts[..] {
        [] => layout.empty(),
        [only] => only.clone(),
        several => layout.part(concatenated(several, layout.stored_width())?),
    })
}

/// Whether each row has its parent.
fn kinship(parents: &Part, rows: &Part, stream: &Stream) -> Vec<bool> {
    let (batch, mut rest) = (rows.batch(), parents.rows.clone().peekable());
    let nulls = Vec::from_iter(stream.links.iter().filter_map(|&link| batch.column(link).logical_nulls()));
    let has_parent = |(index, row): (usize, usize)| {
        let order = |parent: &usize| parents.block.compare_by(stream.inherited, *parent, &rows.block, row);
        while rest.next_if(|parent| order(parent).is_lt()).is_some() {}
        rest.peek().is_some_and(|parent| order(parent).is_eq()) && nulls.iter().all(|nulls| nulls.is_valid(index))
    };
    rows.rows.clone().enumerate().map(has_parent).collect()
}

impl Linker {
    pub fn new(streams: &Arc<Streams>, layouts: Vec<Arc<Layout>>) -> Self {
        Self { streams: streams.clone(), dropped: layouts.iter().map(|_| AtomicU64::new(0)).collect(), layouts }
    }

    pub fn notices(&self) -> Vec<String> {
        let dropped =
            self.streams.all.iter().zip(&self.dropped).map(|(stream, count)| (stream.record, count.load(Relaxed)));
        let notice = |(record, count)| {
            format!("dropped {} of {} without a parent", counted(count, "row"), self.streams.spec().name(record))
        };
        dropped.filter(|(_, count)| *count > 0).map(notice).collect()
    }

    /// The rows that have a parent, and where those of each start.
    fn under(&self, parents: &Part, rows: Part, (number, stretch): (usize, u64)) -> Result<(Part, Vec<u32>)> {
        let (spec, stream, layout, batch) =
            (self.streams.spec(), &self.streams.all[number], &self.layouts[number], rows.batch());
        let is_linked = stream.links.iter().all(|&link| batch.column(link).logical_null_count() == 0);
        if is_linked && let Ok(starts) = families(parents, &rows, stream.inherited) {
            return Ok((rows, starts));
        }
        let (kinship, own) = (kinship(parents, &rows, stream), &spec.records[stream.record]);
        let mut orphans = (0..kinship.len()).filter(|&row| !kinship[row]).peekable();
        let first = *orphans.peek().ok_or_else(|| Error::failed(crate::parallel::BUG))?;
        let [name, parent] = [stream.record, spec.layout.records[stream.record].parent].map(|record| spec.name(record));
        let reason = |row| {
            let key = shown_key(stream.parent.iter().map(|(name, column)| (name.as_str(), batch.column(*column))), row);
            format!("a row of {name} has {key}, and no row of {parent} has that key")
        };
        match &self.streams.rejects {
            _ if own.drops_orphans => _ = self.dropped[number].fetch_add(orphans.count() as u64, Relaxed),
            Some(rejects) => {
                let schema = batch.schema();
                let values = stream
                    .columns
                    .iter()
                    .map(|&(_, column)| (schema.field(column).name().as_str(), batch.column(column)));
                let column = Some(Vec::from_iter(stream.parent.iter().map(|(name, _)| name.as_str())).join(", "));
                let error = |row| rawflow_formats::Error::new(reason(row));
                let rejected = orphans.map(|row| Rejected {
                    error: error(row),
                    column: column.clone(),
                    text: shown_key(values.clone(), row).into(),
                });
                rejects.add(
                    (number, stretch),
                    (name, &own.node.place_of("parent").to_string()),
                    &Vec::from_iter(rejected),
                )?;
            }
            None => {
                let error =
                    Error::failed(reason(first)).help("`orphans: drop` leaves such rows out, and `rejects` lists them");
                return Err(Error { depends_on_types: true, ..error.at(own.node.place_of("parent")) });
            }
        }
        let kept = rows.rows.clone().zip(kinship).filter_map(|(row, has_parent)| has_parent.then_some(row));
        let kept = layout.part(picked(&rows, layout.stored_width(), kept)?);
        self.under(parents, kept, (number, stretch))
    }

    /// Puts the files into the forest. Returns where the top rows of each start, and its values for the path.
    fn files(&self, forest: &mut Forest, top: &Part, cut: &Cut) -> Result<(Vec<u32>, Vec<ArrayRef>)> {
        let depth = self.streams.depth(FILE);
        let mut firsts = Vec::from_iter(
            cut.taken[0].before.iter().filter(|_| cut.resumed.contains(&FILE)).map(|(row, _)| row.clone()),
        );
        let mut starts = vec![0; firsts.len()];
        let is_new = !top.rows.is_empty() && firsts.first().is_none_or(|before| compare(depth, before, top).is_ne());
        for (row, is_new) in
            [is_new].into_iter().chain(top.steps_by(depth).into_iter().map(|step| step.is_ne())).enumerate()
        {
            if is_new {
                firsts.push(Part { block: top.block.clone(), rows: top.rows.start + row..top.rows.start + row + 1 });
                starts.push(row as u32);
            }
        }
        forest.records[FILE].count = starts.len();
        let firsts = one_part(firsts, &self.layouts[0])?.batch();
        let values = Vec::from_iter(self.streams.path_fields.iter().map(|&column| firsts.column(column).clone()));
        (1..).zip(&values).for_each(|(place, values)| forest.records[FILE].set(place, values.clone()));
        starts.push(top.rows.len() as u32);
        Ok((starts, values))
    }

    fn check_unique(&self, rows: &Part, before: Option<&Part>, stream: &Stream) -> Result<()> {
        let repeats_before = !rows.rows.is_empty() && before.is_some_and(|before| before.step_to(rows).is_eq());
        let Some(row) = repeats_before.then_some(0).or_else(|| rows.steps().iter().position(|step| step.is_eq()))
        else {
            return Ok(());
        };
        let (batch, spec) = (rows.batch(), self.streams.spec());
        let columns = stream.parent.iter().filter(|column| !stream.key.contains(column)).chain(&stream.key);
        let error = duplicate_key(columns.map(|(name, column)| (name.as_str(), batch.column(*column))), row);
        Err(error.context(spec.name(stream.record)).at(spec.records[stream.record].node.place_of("key")))
    }

    /// Also returns the values for each file's path.
    pub fn link(&self, cut: &Cut) -> Result<(Forest, Vec<ArrayRef>)> {
        let (streams, layout) = (&self.streams, &self.streams.spec().layout);
        let (mut forest, mut parts, mut path) = (Forest::new(layout), Vec::<Part>::new(), Vec::new());
        forest.records[FILE].count = 1;
        for (number, (stream, Taken { parts: taken, before })) in streams.all.iter().zip(&cut.taken).enumerate() {
            let (record, parent, is_resumed) =
                (stream.record, layout.records[stream.record].parent, cut.resumed.contains(&stream.record));
            let (last, above) = (before.as_ref().map(|(row, _)| row), streams.of(parent).map(|above| &parts[above]));
            let mut rows = one_part(
                last.filter(|_| is_resumed).into_iter().chain(taken).cloned().collect(),
                &self.layouts[number],
            )?;
            let starts;
            match above {
                Some(parents) => (rows, starts) = self.under(parents, rows, (number, cut.number))?,
                None if stream.inherited > 0 => (starts, path) = self.files(&mut forest, &rows, cut)?,
                None => starts = vec![0, rows.rows.len() as u32],
            }
            if layout.child_tables(record).next().is_some() {
                self.check_unique(&rows, last.filter(|_| !is_resumed), stream)?;
            }
            let (mut own, batch) = (Rows { count: rows.rows.len(), starts, ..Rows::default() }, rows.batch());
            stream.columns.iter().for_each(|&(place, column)| own.set(place, batch.column(column).clone()));
            if streams.program.is_numbered[record] {
                let is_sibling = |(row, _): &&(Part, u64)| {
                    cut.resumed.contains(&parent)
                        && above.is_none_or(|parents| compare(stream.inherited, row, parents).is_eq())
                };
                let mut earlier =
                    before.as_ref().filter(is_sibling).map_or(0, |(_, number)| *number as i64 - i64::from(is_resumed));
                let numbers = own.starts.windows(2).flat_map(|ends| {
                    let first = 1 + std::mem::take(&mut earlier);
                    first..first + i64::from(ends[1] - ends[0])
                });
                let numbers = Int64Array::from(Vec::from_iter(numbers));
                own.set(streams.spec().number_place(record), Arc::new(numbers));
            }
            forest.records[record] = own;
            parts.push(rows);
        }
        for (record, own) in layout.records.iter().enumerate().filter(|(_, own)| own.is_once) {
            let count = forest.records[own.parent].count;
            forest.records[record] = Rows { count, starts: (0..=count as u32).collect(), ..Rows::default() };
        }
        forest.close(&cut.resumed, &cut.open);
        Ok((forest, path))
    }
}
