//! Merge joins, against a nested loop.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, StringArray, UInt32Array};
use arrow::compute::SortOptions;
use proptest::prelude::*;
use rawflow_formats::order::JoinKind::{self, *};
use rawflow_formats::order::Matches;

use crate::rows::{Random, Rows, some_types};
use crate::seeded;

const KINDS: [JoinKind; 5] = [Inner, Left, Full, Semi, Anti];

/// A left row and a right row.
type Pair = [Option<usize>; 2];

struct Join<'a> {
    rows: &'a Rows,
    left: Vec<usize>,
    right: Vec<usize>,
    settled: usize,
    nulls_match: bool,
}

impl<'a> Join<'a> {
    /// The rows before `split` are the left side, and the rest the right.
    fn new(rows: &'a Rows, split: usize, nulls_match: bool) -> Self {
        let (left, right) = (rows.in_order(0..split), rows.in_order(split..rows.batch.num_rows()));
        Self { rows, left, right, settled: 0, nulls_match }
    }

    fn is_match(&self, left: usize, right: usize) -> bool {
        self.rows.compare(left, right).is_eq() && (self.nulls_match || !self.rows.has_null_key(left))
    }

    fn nested_loop(&self, kind: JoinKind) -> Vec<Pair> {
        let mut pairs = Vec::new();
        for &left in &self.left {
            let found = Vec::from_iter(self.right.iter().filter(|&&right| self.is_match(left, right)));
            match (kind, found.is_empty()) {
                (Inner | Left | Full, false) => pairs.extend(found.iter().map(|&&right| [Some(left), Some(right)])),
                (Semi, false) | (Left | Full | Anti, true) => pairs.push([Some(left), None]),
                (Anti, false) | (Inner | Semi, true) => {}
            }
        }
        let is_alone = |&&right: &&usize| kind == Full && !self.left.iter().any(|&left| self.is_match(left, right));
        pairs.extend(self.right[self.settled..].iter().filter(is_alone).map(|&right| [None, Some(right)]));
        pairs.sort_by(|one, other| self.rows.compare(one[0].or(one[1]).unwrap(), other[0].or(other[1]).unwrap()));
        pairs
    }

    /// Returns the number of batches. The first column is shared.
    fn assert_agrees(&self, random: &mut Random, kind: JoinKind) -> usize {
        let (rows, width, expected) = (self.rows, self.rows.width, self.nested_loop(kind));
        let (left, right) = (rows.part(random, &self.left), rows.part(random, &self.right));
        let matches = Matches::new(left, right, self.settled, kind, self.nulls_match);
        let (right_width, mut done) = (if matches!(kind, Semi | Anti) { 0 } else { width }, 0);
        for batch in matches.batches() {
            assert!(batch.start == done && batch.end > done, "{kind:?}: {batch:?} follows {done}");
            let pairs = &expected[batch.start as usize..batch.end as usize];
            done = batch.end;
            let got = matches.columns(batch, [width, right_width], if kind == Full { &[[0, 0]] } else { &[] }).unwrap();
            assert_eq!(got.len(), width + right_width);
            for (column, got) in got.iter().enumerate().rev() {
                let row = |pair: &Pair| if column == 0 { pair[0].or(pair[1]) } else { pair[column / width] };
                let picks = UInt32Array::from_iter(pairs.iter().map(|pair| row(pair).map(|row| row as u32)));
                rows.assert_column(got, column % width, &picks);
            }
        }
        assert_eq!(done as usize, expected.len(), "{kind:?}");
        matches.batches().count()
    }
}

fn by_number(keys: impl Iterator<Item = usize>, others: Vec<ArrayRef>) -> Rows {
    let keys = Int64Array::from_iter_values(keys.map(|key| key as i64));
    Rows::new(vec![(Arc::new(keys), SortOptions::default())], others)
}

proptest! {
    #![proptest_config(seeded(250))]

    #[test]
    fn every_kind_agrees(seed: u64, keys in 1..4_usize, count in 1..40_usize, nulls_match: bool, settles: bool) {
        let random = &mut Random(seed);
        let types = some_types(random, keys);
        let rows = Rows::random(random, &types, count);
        let mut join = Join::new(&rows, random.below(count + 1), nulls_match);
        if settles {
            join.settled = join.right.iter().filter(|&&row| rows.compare(row, join.right[0]).is_eq()).count();
        }
        for kind in KINDS {
            join.assert_agrees(random, kind);
        }
    }
}

proptest! {
    #![proptest_config(seeded(20))]

    /// One wide row on each side makes every batch short.
    #[test]
    fn a_batch_may_end_anywhere_among_the_rows_of_a_key(seed: u64, distinct in 3..30_usize) {
        let random = &mut Random(seed);
        let is_wide = |row| row == 0 || row == 59;
        let keys = Vec::from_iter((0..60).map(|row| if is_wide(row) { 100 + row } else { random.below(distinct) }));
        let pad = StringArray::from_iter_values((0..60).map(|row| "x".repeat(if is_wide(row) { 400_000 } else { 1 })));
        let rows = by_number(keys.into_iter(), vec![Arc::new(pad)]);
        let join = Join::new(&rows, 30, false);
        let batches = KINDS.map(|kind| join.assert_agrees(random, kind));
        prop_assert!(batches[1] > 3, "{batches:?}");
    }
}

#[test]
fn one_heavy_key_makes_several_batches() {
    let rows = by_number((0..600).map(|row| if row % 50 == 0 { row } else { 301 }), Vec::new());
    assert!(Join::new(&rows, 300, false).assert_agrees(&mut Random(1), Full) > 1);
}

#[test]
fn a_long_side_meets_a_short_one() {
    let random = &mut Random(2);
    let rows = by_number((0..20_000).map(|_| random.below(12)), Vec::new());
    for (split, kinds) in [(19_992, &KINDS[..]), (4, &[Full])] {
        let join = Join::new(&rows, split, false);
        kinds.iter().for_each(|&kind| assert!(join.assert_agrees(random, kind) > 0));
    }
}
