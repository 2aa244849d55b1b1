//! A stretch of a file as tables: for each record its rows, and which rows hang on which.
//!
//! A stretch may start and end inside groups. It then has a copy of each row that is open at its start.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, UInt32Array};

use super::Layout;
use crate::{Error, Result};

#[derive(Debug, Clone, Default)]
pub struct Rows {
    pub count: usize,
    /// The rows under row `p` of the parent are `starts[p]..starts[p + 1]`.
    pub starts: Vec<u32>,
    /// Those that something needs. The caller gives the places their meaning.
    pub columns: Vec<Option<ArrayRef>>,
    /// The rows whose totals range over nothing outside the stretch.
    pub closed: Range<usize>,
}

#[derive(Debug, Clone)]
pub struct Forest {
    pub layout: Arc<Layout>,
    pub records: Vec<Rows>,
}

impl Rows {
    pub fn under(&self, parents: Range<usize>) -> Range<usize> {
        if parents.is_empty() { 0..0 } else { self.starts[parents.start] as usize..self.starts[parents.end] as usize }
    }

    pub fn set(&mut self, place: usize, values: ArrayRef) {
        self.columns.resize(self.columns.len().max(place + 1), None);
        self.columns[place] = Some(values);
    }

    /// One of its rows, as the only child of an only parent.
    pub fn only(&self, row: usize) -> Self {
        let own = |column: &Option<ArrayRef>| Some(column.as_ref().filter(|column| row < column.len())?.slice(row, 1));
        let columns = self.columns.iter().map(own).collect();
        Self { count: 1, starts: vec![0, 1], columns, closed: 0..0 }
    }
}

impl Forest {
    pub fn new(layout: &Arc<Layout>) -> Self {
        Self { layout: layout.clone(), records: vec![Rows::default(); layout.records.len()] }
    }

    /// Closes every row but the files, the first ones of `resumed`, the last ones of `open`, and those that stand once
    /// under such a row.
    pub fn close(&mut self, resumed: &[usize], open: &[usize]) {
        for (number, record) in self.layout.records.iter().enumerate().skip(1) {
            let (first, parents) = (usize::from(resumed.contains(&number)), self.records[record.parent].closed.clone());
            let rows = &mut self.records[number];
            rows.closed = match record.is_once {
                true => rows.under(parents),
                false => first..first.max(rows.count - usize::from(open.contains(&number))),
            };
        }
    }

    /// For each record, its rows that are these or under these.
    pub fn spans(&self, record: usize, rows: Range<usize>) -> Vec<Range<usize>> {
        let mut spans = vec![0..0; self.records.len()];
        spans[record] = rows;
        for below in self.layout.family(record).skip(1) {
            spans[below] = self.records[below].under(spans[self.layout.records[below].parent].clone());
        }
        spans
    }

    /// Takes a row of `ancestor` to the first row of `record` that is under it or after it.
    fn first_under(&self, ancestor: usize, record: usize) -> impl Fn(usize) -> usize {
        let steps = self.layout.lineage(record).take_while(|&step| step != ancestor);
        let steps = Vec::from_iter(steps.map(|step| &self.records[step].starts[..]));
        move |row| steps.iter().rev().fold(row, |row, starts| starts[row] as usize)
    }

    /// For each of these rows of `ancestor`, how many rows of `record` are under it.
    pub fn counts(&self, ancestor: usize, rows: Range<usize>, record: usize) -> Vec<i64> {
        let first_under = self.first_under(ancestor, record);
        rows.map(|row| (first_under(row + 1) - first_under(row)) as i64).collect()
    }

    /// For each of these rows, the row of `ancestor` that it is under.
    pub fn ancestors(&self, record: usize, rows: Range<usize>, ancestor: usize) -> Vec<u32> {
        let first_under = self.first_under(ancestor, record);
        // Each group adds one to all rows from its first on. A branch for each group would be mispredicted.
        let mut found = vec![0; rows.len() + 1];
        for group in 1..self.records[ancestor].count {
            found[first_under(group).clamp(rows.start, rows.end) - rows.start] += 1;
        }
        found.pop();
        found.iter_mut().fold(0, |before, own| {
            *own += before;
            *own
        });
        found
    }

    /// For each of these rows, the value in a column of `owner`, which is their record or one above it.
    pub fn column(&self, record: usize, rows: Range<usize>, owner: usize, place: usize) -> Result<ArrayRef> {
        let column = self.records[owner].columns.get(place).and_then(Option::as_ref);
        let column = column.ok_or_else(|| Error::new("a column that a field needs was not read"))?;
        if owner == record {
            return Ok(column.slice(rows.start, rows.len()));
        }
        Ok(arrow::compute::take(column, &UInt32Array::from(self.ancestors(record, rows, owner)), None)?)
    }
}
