//! Joins two stretches of rows that are in the order of their keys.

use std::cmp::Ordering;
use std::ops::Range;

use arrow::array::{ArrayRef, BooleanArray};
use arrow::compute::kernels::zip::zip;

use super::column::{NO_ROW, Values};
use super::{BATCH_BYTES, Part};
use crate::Result;

/// A left batch that matches row for row goes through whole, so this is more than most batches have.
const LONGEST_BATCH: usize = 1 << 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Hash)]
pub enum JoinKind {
    Inner,
    Left,
    Full,
    /// The left rows that have a match, once each.
    Semi,
    /// The left rows that have none.
    Anti,
}

/// Each of these left rows with each of these right rows. An empty side is one row of nulls.
struct Pairing {
    left: Range<u32>,
    right: Range<u32>,
    /// The number of output rows up to and with these.
    end: u64,
}

/// Which rows go together. It is no larger than its inputs, however many rows they make.
pub struct Matches {
    left: Part,
    right: Part,
    pairings: Vec<Pairing>,
    batch_rows: u64,
}

/// The rows of one side that some output rows have.
enum Picks {
    InOrder(Range<usize>),
    Listed { rows: Vec<u32>, has_gaps: bool },
}

impl Picks {
    /// A few rows are copied even if they are in order, since a slice would keep the whole of their block alive.
    fn new(rows: Vec<u32>, side: &Part) -> Self {
        let (has_gaps, is_most) = (rows.contains(&NO_ROW), rows.len() * 2 >= side.block.rows());
        match !has_gaps && is_most && rows.iter().zip(rows[0]..).fold(true, |all, (&row, next)| all & (row == next)) {
            true => Self::InOrder(rows[0] as usize..rows[0] as usize + rows.len()),
            false => Self::Listed { rows, has_gaps },
        }
    }

    fn column(&self, side: &Part, column: usize) -> Result<ArrayRef> {
        match self {
            Self::InOrder(rows) => Ok(side.block.columns[column].array(rows.clone())),
            Self::Listed { rows, has_gaps } => {
                Ok(side.block.columns[column].take(rows, *has_gaps)?.array(0..rows.len()))
            }
        }
    }
}

/// The values of the only one among a block's first keys, if it is a `bigint` that ascends and has no nulls.
fn plain_key(side: &Part, keys: usize) -> Option<&[i64]> {
    let [key] = side.block.keys[..keys.min(side.block.keys.len())] else { return None };
    let column = &side.block.columns[key.column];
    match column.values() {
        Values::Int64(values) if column.nulls().is_none() && !key.options.descending => Some(values),
        _ => None,
    }
}

/// Where each stretch of equal keys ends.
fn group_ends(side: &Part, keys: usize) -> Vec<u32> {
    let (mut ends, mut count) = (vec![side.rows.end as u32; side.rows.len()], 0);
    for (step, next) in side.steps_by(keys).into_iter().zip(side.rows.start as u32 + 1..) {
        ends[count] = next;
        count += usize::from(step.is_ne());
    }
    ends.truncate(count);
    ends.extend((!side.rows.is_empty()).then_some(side.rows.end as u32));
    ends
}

/// Where the children of each parent start, and those of the last one end, or else the first child without a parent. A
/// child has its parent's first `keys` keys. All rows are counted from their parts' starts.
pub fn families(parents: &Part, children: &Part, keys: usize) -> Result<Vec<u32>, usize> {
    fn find(
        parents: &Part,
        children: &Part,
        keys: usize,
        is_its: impl Fn(usize, usize) -> bool,
    ) -> Result<Vec<u32>, usize> {
        let (ends, first) = (group_ends(children, keys), children.rows.start);
        let (mut starts, mut ends, mut at) = (Vec::with_capacity(parents.rows.len() + 1), &ends[..], first);
        for parent in parents.rows.clone() {
            starts.push((at - first) as u32);
            if let [end, later @ ..] = ends
                && is_its(parent, at)
            {
                (at, ends) = (*end as usize, later);
            }
        }
        starts.push((at - first) as u32);
        if ends.is_empty() { Ok(starts) } else { Err(at - first) }
    }
    match (plain_key(parents, keys), plain_key(children, keys)) {
        (Some(one), Some(other)) => find(parents, children, keys, |parent, child| one[parent] == other[child]),
        _ => find(parents, children, keys, |parent, child| {
            parents.block.compare_by(keys, parent, &children.block, child).is_eq()
        }),
    }
}

impl Matches {
    /// The first `settled` right rows have had a match already, and so are never output alone.
    pub fn new(left: Part, right: Part, settled: usize, kind: JoinKind, nulls_match: bool) -> Self {
        let compare = |row, other_row| match left.block.compare(row, &right.block, other_row) {
            Ordering::Equal if !nulls_match && left.block.has_null_key(row) => Ordering::Less,
            ordering => ordering,
        };
        let pairings = match (plain_key(&left, usize::MAX), plain_key(&right, usize::MAX)) {
            (Some(one), Some(other)) => Self::pair(&left, &right, settled, kind, |row, to| one[row].cmp(&other[to])),
            _ => Self::pair(&left, &right, settled, kind, compare),
        };
        let batch_rows = (BATCH_BYTES / (left.widest() + right.widest()).max(1)).clamp(1, LONGEST_BATCH) as u64;
        Self { left, right, pairings, batch_rows }
    }

    fn pair(
        left: &Part,
        right: &Part,
        settled: usize,
        kind: JoinKind,
        compare: impl Fn(usize, usize) -> Ordering,
    ) -> Vec<Pairing> {
        let (left_ends, right_ends) = (group_ends(left, usize::MAX), group_ends(right, usize::MAX));
        let (mut left_ends, mut right_ends) = (&left_ends[..], &right_ends[..]);
        let (mut at, mut other_at) = (left.rows.start as u32, right.rows.start as u32);
        let (mut pairings, mut end) = (Vec::with_capacity(left_ends.len()), 0);
        loop {
            let ordering = match (left_ends, right_ends) {
                ([], []) => return pairings,
                ([], _) => Ordering::Greater,
                (_, []) => Ordering::Less,
                _ => compare(at as usize, other_at as usize),
            };
            let (start, other_start) = (at, other_at);
            if ordering.is_le() {
                (at, left_ends) = (left_ends[0], &left_ends[1..]);
            }
            if ordering.is_ge() {
                (other_at, right_ends) = (right_ends[0], &right_ends[1..]);
            }
            let right = match (ordering, kind) {
                (Ordering::Equal, JoinKind::Inner | JoinKind::Left | JoinKind::Full) => other_start..other_at,
                (Ordering::Greater, JoinKind::Full) if other_start as usize >= right.rows.start + settled => {
                    other_start..other_at
                }
                (Ordering::Equal, JoinKind::Semi) => 0..0,
                (Ordering::Less, JoinKind::Left | JoinKind::Full | JoinKind::Anti) => 0..0,
                _ => continue,
            };
            end += u64::from((at - start).max(1)) * right.len().max(1) as u64;
            pairings.push(Pairing { left: start..at, right, end });
        }
    }

    /// The output rows of each batch to make.
    pub fn batches(&self) -> impl Iterator<Item = Range<u64>> + use<> {
        let rows = self.pairings.last().map_or(0, |last| last.end);
        let step = rows.div_ceil(rows.div_ceil(self.batch_rows).max(1)).max(1);
        (0..rows).step_by(step as usize).map(move |start| start..rows.min(start + step))
    }

    fn picks(&self, rows: Range<u64>) -> (Picks, Picks) {
        let count = (rows.end - rows.start) as usize;
        let (mut left, mut right) = (Vec::with_capacity(count), Vec::with_capacity(count));
        let first = self.pairings.partition_point(|pairing| pairing.end <= rows.start);
        let mut skipped = rows.start - first.checked_sub(1).map_or(0, |before| self.pairings[before].end);
        for pairing in &self.pairings[first..] {
            let wanted = count - left.len();
            let (lefts, rights) = (pairing.left.clone(), pairing.right.clone());
            if lefts.is_empty() {
                right.extend(rights.skip(skipped as usize).take(wanted));
                left.resize(right.len(), NO_ROW);
            } else if rights.len() <= 1 {
                left.extend(lefts.skip(skipped as usize).take(wanted));
                right.resize(left.len(), rights.min().unwrap_or(NO_ROW));
            } else {
                let mut within = (skipped % rights.len() as u64) as usize;
                for row in lefts.skip((skipped / rights.len() as u64) as usize) {
                    right.extend(rights.clone().skip(std::mem::take(&mut within)).take(count - left.len()));
                    left.resize(right.len(), row);
                    if left.len() == count {
                        break;
                    }
                }
            }
            if left.len() == count {
                break;
            }
            skipped = 0;
        }
        (Picks::new(left, &self.left), Picks::new(right, &self.right))
    }

    /// The first columns of each side, for one of the [batches](Self::batches). Where there is no left row, each left
    /// column of `shared` has the value of its right column.
    pub fn columns(&self, rows: Range<u64>, widths: [usize; 2], shared: &[[usize; 2]]) -> Result<Vec<ArrayRef>> {
        let (left, right) = self.picks(rows);
        let lefts = (0..widths[0]).map(|column| left.column(&self.left, column));
        let rights = (0..widths[1]).map(|column| right.column(&self.right, column));
        let mut columns = lefts.chain(rights).collect::<Result<Vec<_>>>()?;
        if let Picks::Listed { rows, has_gaps: true } = &left {
            let has_left = BooleanArray::from_iter(rows.iter().map(|&row| Some(row != NO_ROW)));
            for &[own, other] in shared {
                columns[own] = zip(&has_left, &columns[own], &columns[widths[0] + other])?;
            }
        }
        Ok(columns)
    }
}
