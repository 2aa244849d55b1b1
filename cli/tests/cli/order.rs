//! File order is kept by whatever does not define another.

use std::cmp::Reverse;

use crate::sandbox::{Sandbox, assert_same, csv};

const ROWS: usize = 40_000;
const FILES: [&str; 3] = ["copy.csv", "copy.arrow", "copy.parquet"];

/// The values of `n` in file order: each once, and in no order that a sort would give.
fn values() -> impl Iterator<Item = usize> {
    (0..ROWS).map(|row| row * 7919 % ROWS)
}

#[track_caller]
fn assert_order(file: &str, queries: &[(&str, Vec<usize>)]) {
    let sandbox = Sandbox::new();
    sandbox.put("in.csv", csv("n,pad", values().map(|n| format!("{n},{}", "x".repeat(60)))));
    sandbox.ok(&["convert", "in.csv", file]);
    let mut job = format!("steps:\n  t: {{ sql: select * from '{file}' }}\n");
    job.extend(queries.iter().enumerate().map(|(index, (sql, _))| format!("  s{index}: {{ sql: \"{sql}\" }}\n")));
    job += "sinks:\n";
    job.extend(
        (0..queries.len()).map(|n| format!("  o{n}: {{ dsv: {{ from: s{n}, path: {n}.csv, tags: [t{n}] }} }}\n")),
    );
    sandbox.put("job.yaml", job);
    let mut wrong = Vec::new();
    let mut compare = |index: usize, how: &str| {
        let (sql, expected) = &queries[index];
        if sandbox.text(&format!("{index}.csv")) != csv("n", expected.iter().map(usize::to_string)) {
            wrong.push(format!("{sql} ({how})"));
        }
    };
    for index in 0..queries.len() {
        sandbox.ok(&["run", "job.yaml", "--threads", "7", "--tag", &format!("t{index}")]);
        compare(index, "alone");
    }
    sandbox.ok(&["run", "job.yaml", "--threads", "2"]);
    (0..queries.len()).for_each(|index| compare(index, "sharing a scan"));
    assert!(wrong.is_empty(), "out of order, from {file}: {wrong:#?}");
}

#[test]
fn filters_limits_unions_and_row_numbers_keep_it() {
    let multiples = |of: usize| values().filter(move |n| n.is_multiple_of(of));
    let queries = [
        ("select n from t where n % 3 = 0", multiples(3).collect()),
        ("select n from t where n % 2 = 0 limit 5000 offset 9000", multiples(2).skip(9000).take(5000).collect()),
        ("select n from t where n in (select n * 5 from t)", multiples(5).collect()),
        ("select n from t where n not in (select n from t where n % 7 > 0)", multiples(7).collect()),
        ("select n from t where n % 4 = 0 union all select n from t", multiples(4).chain(values()).collect()),
        ("select n from (select n, row_number() over () r from t) where r % 9 = 1", values().step_by(9).collect()),
        ("select n from t where n > (select min(n) + 99 from t)", values().filter(|&n| n > 99).collect()),
    ];
    for file in FILES {
        assert_order(file, &queries);
    }
}

#[test]
fn order_by_is_stable_at_any_thread_count_and_in_any_budget() {
    const MANY: usize = 300_000;
    let (sandbox, mut rows) = (Sandbox::new(), Vec::from_iter((0..MANY).map(|row| row * 7919 % MANY)));
    sandbox.put("t.csv", csv("n", rows.iter().map(usize::to_string)));
    rows.sort_by_key(|n| Reverse(n % 10));
    for (threads, memory, limit) in [("1", "1GB", MANY), ("2", "4MB", MANY), ("7", "1GB", 40_000)] {
        let clause = if limit < MANY { format!("limit {limit}") } else { String::new() };
        let query = format!("select n from 't.csv' order by n % 10 desc {clause}");
        let got = sandbox.ok(&["sql", &query, "--threads", threads, "--memory", memory]);
        assert_same(&got, &csv("n", rows[..limit].iter().map(usize::to_string)), &format!("{threads} threads"));
    }
}

#[test]
fn many_files_come_in_name_order() {
    let sandbox = Sandbox::new();
    for file in (0..200).rev() {
        sandbox.put(&format!("in/{file:03}.csv"), csv("n", (0..5).map(|row| (file * 5 + row).to_string())));
    }
    let expected = csv("n", (0..1000).map(|n| n.to_string()));
    assert_same(&sandbox.ok(&["convert", "in/*.csv", "-", "--threads", "7"]), &expected, "200 files");
}
