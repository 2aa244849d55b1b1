//! The kernels that compare, sort and gather, against arrow's comparators and `take`.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Float64Array, StringArray, make_comparator};
use arrow::compute::SortOptions;
use arrow::datatypes::DataType::{self, *};
use arrow::datatypes::Float64Type;
use proptest::prelude::*;
use rawflow_formats::order::{
    Part, canonical_floats, comparable, comparable_type, concatenated, merged, picked, sorted, sorted_run,
};

use crate::rows::{Random, Rows, column, every_type, some_types};
use crate::seeded;

fn every_direction() -> impl Iterator<Item = SortOptions> {
    [false, true].into_iter().flat_map(|descending| [false, true].map(|first| SortOptions::new(descending, first)))
}

fn assert_sorts(random: &mut Random, rows: &Rows) {
    let count = rows.batch.num_rows();
    let parts = Vec::from_iter(random.cuts(count).into_iter().map(|cut| rows.slice(cut)));
    let (expected, limit) = (rows.in_order(0..count), 1 + random.below(count));
    rows.assert_rows(&sorted(&parts, rows.width, usize::MAX).unwrap(), &expected);
    rows.assert_rows(&sorted(&parts, rows.width, limit).unwrap(), &expected[..limit]);
}

fn assert_merges(random: &mut Random, rows: &Rows) {
    let count = rows.batch.num_rows();
    let (cuts, expected) = (random.cuts(count), rows.in_order(0..count));
    let overlapping = Vec::from_iter(cuts.iter().map(|cut| rows.part(random, &rows.in_order(cut.clone()))));
    rows.assert_rows(&merged(&overlapping, rows.width).unwrap(), &expected);
    let run = |cut: &Range<usize>| sorted_run(&[rows.slice(cut.clone())]).unwrap();
    rows.assert_rows(&merged(&Vec::from_iter(cuts.iter().map(run)), rows.width).unwrap(), &expected);
    let mixed = |(cut, copied): (_, Part)| if random.one_in(2) { run(cut) } else { copied };
    rows.assert_rows(&merged(&Vec::from_iter(cuts.iter().zip(overlapping).map(mixed)), rows.width).unwrap(), &expected);
    let consecutive = Vec::from_iter(cuts.into_iter().map(|cut| rows.part(random, &expected[cut])));
    rows.assert_rows(&merged(&consecutive, rows.width).unwrap(), &expected);
}

fn small(seed: u64, keys: usize, count: usize) -> (Random, Rows) {
    let mut random = Random(seed);
    let types = some_types(&mut random, keys);
    let rows = Rows::random(&mut random, &types, count);
    (random, rows)
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn sorting_is_stable(seed: u64, keys in 1..5_usize, count in 1..140_usize) {
        let (mut random, rows) = small(seed, keys, count);
        assert_sorts(&mut random, &rows);
    }

    #[test]
    fn merging_keeps_ties_in_the_order_of_the_parts(seed: u64, keys in 1..4_usize, count in 1..70_usize) {
        let (mut random, rows) = small(seed, keys, count);
        assert_merges(&mut random, &rows);
    }

    #[test]
    fn a_run_is_read_like_any_other_part(seed: u64, keys in 1..4_usize, count in 1..70_usize) {
        let (mut random, rows) = small(seed, keys, count);
        let parts = Vec::from_iter(random.cuts(count).into_iter().map(|cut| rows.slice(cut)));
        let (mut run, skipped) = (sorted_run(&parts).unwrap(), random.below(count));
        run.split_off_first(skipped);
        let expected = &rows.in_order(0..count)[skipped..];
        rows.assert_rows(&run.batch().project(&Vec::from_iter(0..rows.width)).unwrap(), expected);
        rows.assert_rows(&picked(&run, rows.width, run.rows.clone()).unwrap(), expected);
        prop_assert_eq!(run.steps(), Vec::from_iter(expected.windows(2).map(|pair| rows.compare(pair[0], pair[1]))));
    }

    #[test]
    fn gathering_copies_the_rows_asked_for(seed: u64, count in 1..140_usize) {
        let (mut random, rows) = small(seed, 2, count);
        let cuts = Vec::from_iter(random.cuts(count).into_iter().rev());
        let parts = Vec::from_iter(cuts.iter().map(|cut| rows.slice(cut.clone())));
        rows.assert_rows(&concatenated(&parts, rows.width).unwrap(), &Vec::from_iter(cuts.into_iter().flatten()));

        let picks = Vec::from_iter((0..random.below(2 * count)).map(|_| random.below(count)));
        rows.assert_rows(&picked(&rows.slice(0..count), rows.width, picks.iter().copied()).unwrap(), &picks);
    }

    #[test]
    fn rows_compare_as_arrow_says(seed: u64, keys in 1..4_usize, count in 1..30_usize) {
        let (mut random, rows) = small(seed, keys, count);
        let order = rows.in_order(0..count);
        let (stored, ordered) = (rows.slice(0..count), rows.part(&mut random, &order));
        for row in 0..count {
            for (&other, place) in order.iter().zip(ordered.rows.clone()) {
                prop_assert_eq!(stored.block.compare(row, &ordered.block, place), rows.compare(row, other));
            }
            let before = order.iter().filter(|&&other| rows.compare(other, row).is_lt()).count();
            prop_assert_eq!(ordered.count_while(&rows.slice(row..count), |ordering| ordering.is_lt()), before);
            prop_assert_eq!(stored.block.has_null_key(row), rows.has_null_key(row));
        }
    }

    #[test]
    fn steps_find_the_first_row_out_of_order(seed: u64, keys in 1..4_usize, count in 1..70_usize) {
        let (mut random, rows) = small(seed, keys, count);
        let (order, start) = (rows.in_order(0..count), random.below(count));
        let mut nearly = order.clone();
        nearly.swap(random.below(count), random.below(count));
        let parts = [rows.slice(start..count), rows.part(&mut random, &order), rows.part(&mut random, &nearly)];
        for (part, own) in parts.iter().zip([Vec::from_iter(start..count), order, nearly]) {
            let steps = Vec::from_iter(own.windows(2).map(|pair| rows.compare(pair[0], pair[1])));
            prop_assert_eq!(part.first_out_of_order(), steps.iter().position(|step| step.is_gt()).map(|at| at + 1));
            prop_assert_eq!(part.steps(), steps);
        }
    }
}

#[test]
fn every_type_sorts_in_every_direction_by_its_stand_in() {
    let random = &mut Random(1);
    for data_type in every_type() {
        for options in every_direction().flat_map(|options| [options; 4]) {
            let array = column(random, &data_type, 20);
            let key = comparable(&array, options).unwrap();
            assert_eq!(*key.data_type(), comparable_type(&data_type));
            let [ours, theirs] = [&key, &array].map(|array| make_comparator(array, array, options).unwrap());
            for (row, other) in (0..20).flat_map(|row| (0..20).map(move |other| (row, other))) {
                assert_eq!(ours(row, other), theirs(row, other), "rows {row} and {other}, {options}: {array:?}");
            }
            assert_sorts(random, &Rows::new(vec![(array, options)], Vec::new()));
        }
    }
}

/// A text, the same with a zero after it, and the same with another last byte, at each length up to the longest.
#[test]
fn texts_of_every_length_differ_by_their_last_byte() {
    let random = &mut Random(2);
    for longest in 1..=70 {
        let endings = |length| ["\0", "a", "b"].map(|last| "a".repeat(length) + last);
        let texts = Vec::from_iter((0..longest).rev().flat_map(endings).chain([String::new()]));
        let array: ArrayRef = Arc::new(StringArray::from_iter_values(texts.iter().chain(&texts)));
        for descending in [false, true] {
            assert_sorts(random, &Rows::new(vec![(array.clone(), SortOptions::new(descending, false))], Vec::new()));
        }
    }
}

#[test]
fn tens_of_thousands_of_rows_sort_and_merge() {
    let random = &mut Random(3);
    let inputs: [(&[DataType], _); 5] = [
        (&[Int64], 65_536),
        (&[Utf8], 20_000),
        (&[Boolean, Int32, Decimal128(38, 2)], 32_767),
        (&[Binary, Float64], 16_385),
        (&[Date32, Utf8, Int64], 20_000),
    ];
    for (types, count) in inputs {
        let rows = Rows::random(random, types, count);
        assert_sorts(random, &rows);
        assert_merges(random, &rows);
    }
}

#[test]
fn canonical_floats_have_one_zero_and_one_nan_above_all() {
    let odd_nan = f64::from_bits(u64::MAX);
    let values = [Some(-0.0), Some(0.0), Some(f64::NAN), Some(odd_nan), Some(f64::INFINITY), Some(-1.5), None];
    let canonical = canonical_floats(&(Arc::new(Float64Array::from(values.to_vec())) as ArrayRef)).unwrap();
    let compare = make_comparator(&canonical, &canonical, SortOptions::default()).unwrap();
    assert!(compare(0, 1).is_eq() && compare(2, 3).is_eq() && compare(3, 4).is_gt());
    assert_eq!(Vec::from_iter(canonical.as_primitive::<Float64Type>())[4..], values[4..]);
}
