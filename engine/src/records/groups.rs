//! Follows the groups that reach from one forest into the next, and works out their totals when they end.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::ArrayRef;
use rawflow_formats::records::{FILE, Forest, Rows};

use super::{Slot, Tally, Totals};
use crate::parallel::BUG;
use crate::{Error, Result};

#[derive(Debug, Clone)]
pub(crate) enum Step {
    /// A row whose group is not wholly in the forest, for the first time or again.
    Enter {
        record: usize,
        row: usize,
        is_resumed: bool,
    },
    /// Closed rows in the group that was entered last.
    Whole {
        record: usize,
        rows: Range<usize>,
    },
    Leave {
        record: usize,
    },
}

/// The steps through one file of a forest. The first rows of `resumed` are from an earlier forest, and the last ones of
/// `open` go on in a later one.
pub(crate) fn steps(forest: &Forest, file: usize, resumed: &[usize], open: &[usize]) -> Vec<Step> {
    fn visit(forest: &Forest, (record, row): (usize, usize), ends: [&[usize]; 2], steps: &mut Vec<Step>) {
        steps.push(Step::Enter { record, row, is_resumed: row == 0 && ends[0].contains(&record) });
        for child in forest.layout.child_tables(record) {
            let (rows, closed) = (forest.records[child].under(row..row + 1), &forest.records[child].closed);
            let whole = closed.start.clamp(rows.start, rows.end)..closed.end.clamp(rows.start, rows.end);
            (rows.start..whole.start).for_each(|row| visit(forest, (child, row), ends, steps));
            steps.extend((!whole.is_empty()).then(|| Step::Whole { record: child, rows: whole.clone() }));
            (whole.end..rows.end).for_each(|row| visit(forest, (child, row), ends, steps));
        }
        if row + 1 < forest.records[record].count || !ends[1].contains(&record) {
            steps.push(Step::Leave { record });
        }
    }
    let mut steps = Vec::new();
    visit(forest, (FILE, file), [resumed, open], &mut steps);
    steps
}

pub(crate) struct Groups {
    totals: Arc<Totals>,
    /// The row of each open group, and those that stand once in it.
    pub forest: Forest,
    /// For each record whose group is open.
    tallies: Vec<Option<Tally>>,
}

impl Groups {
    pub fn new(totals: &Arc<Totals>) -> Self {
        let (forest, tallies) = (Forest::new(&totals.spec.layout), totals.spec.records.iter().map(|_| None).collect());
        Self { totals: totals.clone(), forest, tallies }
    }

    /// A record, and those that stand once in its group.
    fn members(&self, record: usize) -> Vec<usize> {
        let records = &self.totals.spec.layout.records;
        [record]
            .into_iter()
            .chain(records[record].children.iter().copied().filter(|&child| records[child].is_once))
            .collect()
    }

    /// Starts a group unless it is open, and takes the records that stand once in it.
    pub fn enter(&mut self, from: &Forest, record: usize, row: usize) {
        if self.tallies[record].is_none() {
            self.members(record).into_iter().for_each(|member| self.forest.records[member] = Rows::default());
            self.forest.records[record] = from.records[record].only(row);
            self.tallies[record] = Some(self.totals.nothing());
        }
        for once in self.members(record).into_iter().skip(1) {
            if let (Some(own), 0) = (from.records[once].under(row..row + 1).next(), self.forest.records[once].count) {
                self.forest.records[once] = from.records[once].only(own);
            }
        }
    }

    /// Adds the tally of some rows of a record to the group that they are in.
    pub fn add(&mut self, record: usize, tally: Tally) -> Result<()> {
        let parent = self.totals.spec.layout.records[record].parent;
        self.tallies[parent].as_mut().ok_or_else(|| Error::failed(BUG))?.merge(tally)
    }

    /// Ends a group, gives `take` its totals as [`Totals::of_closed`] does, and returns what it adds to those around it.
    pub fn leave(
        &mut self,
        record: usize,
        take: impl FnMut(&mut Forest, Slot, Range<usize>, ArrayRef) -> Result<()>,
    ) -> Result<Tally> {
        let mut tally = self.tallies[record].take().ok_or_else(|| Error::failed(BUG))?;
        let mut spans = vec![0..0; self.tallies.len()];
        self.members(record).into_iter().for_each(|member| spans[member].end = 1);
        tally.count(&spans);
        self.totals.add(&mut tally, &self.forest, &spans, |scope| scope == record)?;
        self.totals.of_tallied(&mut self.forest, record, &mut tally, take)?;
        self.totals.add(&mut tally, &self.forest, &spans, |scope| scope < record).map(|()| tally)
    }
}
