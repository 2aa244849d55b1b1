//! What a raw file's footer says of its order, and what happens when a claim is false.

use std::io::Cursor;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use arrow::datatypes::{DataType, Int64Type};
use arrow::ipc::reader::{FileReader, StreamReader};
use arrow::ipc::writer::FileWriter;
use serde_json::{Value, json};

use crate::columnar::{dictionary, ipc_file, ipc_stream, sample};
use crate::sandbox::{BINARY, Sandbox, THREADS, assert_same, csv, repository};

fn by_k(runs: &[usize]) -> Value {
    json!({ "version": 1, "keys": [{ "column": "k" }], "runs": runs })
}

/// A file that arrow wrote, with these batches of `k`, each row's number `n`, and `claim` in its footer.
fn written_by_arrow(batches: &[Vec<i64>], claim: Option<Value>) -> Vec<u8> {
    let keys = Int64Array::from(batches.concat());
    let numbers: ArrayRef = Arc::new(Int64Array::from_iter_values(0..keys.len() as i64));
    let mut rest = RecordBatch::try_from_iter([("k", Arc::new(keys) as _), ("n", numbers)]).unwrap();
    let mut writer = FileWriter::try_new(Vec::new(), &rest.schema()).unwrap();
    for rows in batches.iter().map(Vec::len) {
        writer.write(&rest.slice(0, rows)).unwrap();
        rest = rest.slice(rows, rest.num_rows() - rows);
    }
    claim.into_iter().for_each(|claim| writer.write_metadata("rawflow.sort", claim.to_string()));
    writer.into_inner().unwrap()
}

fn reader(sandbox: &Sandbox, name: &str) -> FileReader<Cursor<Vec<u8>>> {
    FileReader::try_new(Cursor::new(sandbox.bytes(name)), None).unwrap()
}

fn claim(sandbox: &Sandbox, name: &str) -> Value {
    serde_json::from_str(&reader(sandbox, name).custom_metadata()["rawflow.sort"]).unwrap()
}

fn first_column(batches: impl Iterator<Item = arrow::error::Result<RecordBatch>>) -> Vec<i64> {
    batches.flat_map(|batch| batch.unwrap().column(0).as_primitive::<Int64Type>().values().to_vec()).collect()
}

#[test]
fn other_readers_find_appended_rows_and_the_claim_in_the_footer_alone() {
    let sandbox = Sandbox::new();
    sandbox.put("t.csv", "k\n1\n2\n");
    sandbox.ok(&["convert", "t.csv", "t.arrow", "--sort-by", "k desc"]);
    sandbox.put("t.csv", "k\n0\n5\n3\n");
    sandbox.ok(&["convert", "t.csv", "t.arrow", "--write", "append"]);
    let key = json!({ "column": "k", "direction": "desc", "nulls": "first", "locale": null, "compare": [] });
    assert_eq!(claim(&sandbox, "t.arrow"), json!({ "version": 1, "keys": [key], "runs": [2, 3] }));
    assert!(reader(&sandbox, "t.arrow").schema().metadata().is_empty());
    assert_eq!(first_column(reader(&sandbox, "t.arrow")), [2, 1, 5, 3, 0]);
    assert_eq!(first_column(StreamReader::try_new(&sandbox.bytes("t.arrow")[64..], None).unwrap()), [2, 1, 5, 3, 0]);
}

#[test]
fn added_rows_are_compressed_as_the_file_is() {
    const ROWS: usize = 1000;
    let (sandbox, pad) = (Sandbox::new(), "x".repeat(200));
    sandbox.put("t.csv", csv("k,pad", (0..ROWS).map(|k| format!("{k},{pad}"))));
    for compression in ["compression=lz4", "compression=zstd"] {
        sandbox.ok(&["convert", "t.csv", "t.arrow", "--sort-by", "k", "--out", compression]);
        for (mode, copies) in [("append", 2), ("merge", 3)] {
            sandbox.ok(&["convert", "t.csv", "t.arrow", "--write", mode]);
            assert!(sandbox.bytes("t.arrow").len() < ROWS * pad.len() / 2, "{compression}, {mode}");
            assert_eq!(first_column(reader(&sandbox, "t.arrow")).len(), copies * ROWS);
            let expected = csv("k,pad", (0..copies * ROWS).map(|row| format!("{},{pad}", row / copies)));
            assert_same(&sandbox.ok(&["convert", "t.arrow", "-"]), &expected, mode);
        }
    }
}

#[test]
fn another_programs_file_is_appended_to_in_its_own_layout_or_left_alone() {
    let sandbox = Sandbox::new();
    sandbox.put("t.csv", "n,word\n7,new\n");
    for layout in [DataType::LargeUtf8, DataType::Utf8View] {
        sandbox.put("t.arrow", ipc_file(&sample(1, &layout), 1, None));
        sandbox.ok(&["convert", "t.csv", "t.arrow", "--write", "append"]);
        assert_eq!(first_column(reader(&sandbox, "t.arrow")), [0, 7], "{layout}");
        assert_eq!(sandbox.ok(&["convert", "t.arrow", "-"]), "n,word\n0,0word\n7,new\n", "{layout}");
    }
    for bytes in [ipc_file(&sample(1, &dictionary()), 1, None), ipc_stream(&[sample(1, &DataType::Utf8)])] {
        sandbox.put("t.arrow", &bytes);
        sandbox.run(&["convert", "t.csv", "t.arrow", "--write", "append"]).assert_failed("cannot be added to");
        assert_eq!(sandbox.bytes("t.arrow"), bytes);
    }
}

#[test]
fn a_false_footer_names_the_file_and_the_row() {
    let sandbox = Sandbox::new();
    sandbox.put("new.csv", "k,n\n1,1\n");
    for (batches, runs, row) in [
        (vec![vec![1, 3, 2]], &[3][..], 3),
        (vec![vec![1, 3], vec![], vec![2, 4]], &[4], 3),
        (vec![vec![5, 6], vec![1, 3], vec![2]], &[2, 3], 5),
    ] {
        sandbox.put("t.arrow", written_by_arrow(&batches, Some(by_k(runs))));
        let before = sandbox.tree();
        for args in [
            &["convert", "t.arrow", "o.arrow"][..],
            &["sql", "select n from 't.arrow' order by k"],
            &["sql", "select count(*) from 't.arrow' a join 't.arrow' b on a.k = b.k"],
            &["convert", "new.csv", "t.arrow", "--write", "merge"],
        ] {
            sandbox.run(args).assert_failed(&format!("t.arrow, row {row}"));
        }
        assert!(sandbox.tree() == before);
        let stored = sandbox.ok(&["convert", "t.arrow", "-", "--in", "ignore_sort=true", "--out", "columns=k"]);
        assert_eq!(stored, csv("k", batches.concat().iter().map(i64::to_string)));
    }
}

#[test]
fn a_footer_that_makes_no_sense_is_refused_unless_it_is_ignored() {
    let sandbox = Sandbox::new();
    for (claim, saying) in [
        (by_k(&[2]), "do not fit"),
        (by_k(&[4]), "do not fit"),
        (by_k(&[1, 2]), "do not fit"),
        (by_k(&[]), "do not fit"),
        (by_k(&[2, usize::MAX]), "do not fit"),
        (json!({ "version": 1, "keys": [{ "column": "gone" }], "runs": [3] }), "no column gone"),
        (json!({ "keys": [{ "column": "k" }], "runs": [3] }), "unreadable"),
        (json!("k"), "unreadable"),
    ] {
        sandbox.put("t.arrow", written_by_arrow(&[vec![1, 2], vec![3]], Some(claim)));
        let outcome = sandbox.run(&["convert", "t.arrow", "-"]);
        [saying, "t.arrow", "ignore_sort"].into_iter().for_each(|part| outcome.assert_failed(part));
        assert_eq!(sandbox.ok(&["convert", "t.arrow", "-", "--in", "ignore_sort=true"]), "k,n\n1,0\n2,1\n3,2\n");
    }
}

#[test]
fn a_file_of_a_newer_format_is_neither_read_nor_changed() {
    let sandbox = Sandbox::new();
    sandbox.put("t.arrow", written_by_arrow(&[vec![1]], Some(json!({ "version": 999, "keys": "of a new kind" }))));
    sandbox.put("new.csv", "k,n\n1,1\n");
    let before = sandbox.tree();
    sandbox.run(&["convert", "t.arrow", "o.csv"]).assert_failed("format version 999");
    for mode in ["append", "merge", "truncate_and_append"] {
        sandbox.run(&["convert", "new.csv", "t.arrow", "--write", mode]).assert_failed("format version 999");
    }
    assert!(sandbox.tree() == before);
}

fn job_claiming_order(source: &str, query: &str) -> String {
    format!(
        "
        sources: {{ t: {{ {source}, sorted_by: [k] }} }} }}
        steps: {{ s: {{ sql: '{query}' }} }}
        sinks: {{ o: {{ dsv: {{ from: s, path: o.csv }} }} }}"
    )
}

#[test]
fn a_false_sorted_by_is_found_between_batches_whatever_the_query_needs() {
    let sandbox = Sandbox::new();
    let batch = |number: i64| Vec::from_iter((0..100).map(|row| number * 100 + row - 2 * i64::from(number == 190)));
    sandbox.put("t.arrow", written_by_arrow(&Vec::from_iter((0..200).map(batch)), None));
    let queries = [
        "select * from t",
        "select n from t where k < 5",
        "select * from t order by k limit 1",
        "select n from t limit 1",
        "select count(*) from t",
        "select n % 3, sum(n) from t group by 1",
    ];
    for (query, threads) in queries.into_iter().zip(THREADS.into_iter().rev().cycle()) {
        sandbox.put("job.yaml", job_claiming_order("raw: { path: t.arrow", query));
        sandbox.run(&["run", "job.yaml", "--threads", threads]).assert_failed("t.arrow, row 19001");
        assert!(!sandbox.path("o.csv").exists(), "{query}");
    }
}

#[test]
fn the_first_false_row_of_a_long_text_file_is_named() {
    let (sandbox, pad) = (Sandbox::new(), "x".repeat(100));
    let key = |row| if [30_000, 49_999].contains(&row) { 0 } else { row };
    sandbox.put("t.csv", csv("k,pad", (1..=50_000).map(|row| format!("{},{pad}", key(row)))));
    for (query, threads) in [("select * from t limit 1", "1"), ("select max(pad) from t", "7")] {
        sandbox.put("job.yaml", job_claiming_order("dsv: { path: t.csv", query));
        sandbox.run(&["run", "job.yaml", "--threads", threads]).assert_failed("t.csv, row 30000");
    }
}

#[test]
fn hundreds_of_runs_are_read_in_order_in_any_budget() {
    let sandbox = Sandbox::new();
    let run = |run: i64| Vec::from_iter((0..150).map(|row| run * 7 % 31 + row * (1 + run % 5)));
    for count in [40, 400] {
        let runs = Vec::from_iter((0..count).map(run));
        sandbox.put("t.arrow", written_by_arrow(&runs, Some(by_k(&vec![150; runs.len()]))));
        let mut rows = Vec::from_iter(runs.concat().into_iter().zip(0..));
        rows.sort_unstable();
        let copy = |memory, threads| {
            sandbox.ok(&["convert", "t.arrow", "o.arrow", "--memory", memory, "--threads", threads]);
            sandbox.bytes("o.arrow")
        };
        assert!(copy("1MB", "2") == copy("4GB", "7"), "{count} runs");
        assert_eq!(claim(&sandbox, "o.arrow")["runs"], json!([rows.len()]));
        let expected = csv("k,n", rows.iter().map(|(k, n)| format!("{k},{n}")));
        assert_same(&sandbox.ok(&["convert", "o.arrow", "-", "--in", "ignore_sort=true"]), &expected, "the copy");
    }
}

#[test]
fn racing_appends_take_turns() {
    let sandbox = Sandbox::new();
    let start = |number: usize| {
        let name = format!("{number}.csv");
        sandbox.put(&name, csv("k", (0..100).map(|row| (row * 6 + number).to_string())));
        let args = ["convert", &name, "t.arrow", "--write", "append", "--sort-by", "k"];
        sandbox.command(BINARY).args(args).spawn().unwrap()
    };
    for child in Vec::from_iter((0..6).map(start)) {
        assert_eq!(sandbox.finish(child, b"").status, 0);
    }
    assert_same(&sandbox.ok(&["convert", "t.arrow", "-"]), &csv("k", (0..600).map(|k| k.to_string())), "the file");
}

#[test]
fn a_file_of_format_version_1_is_read_in_order_and_appended_to() {
    let sandbox = Sandbox::new();
    sandbox.put("t.arrow", std::fs::read(repository().join("testdata/version_1.arrow")).unwrap());
    assert_eq!(claim(&sandbox, "t.arrow")["version"], 1);
    let mut rows = vec![
        "Ähre,7,00ff",
        "apfel,,01",
        "APFEL,2,",
        "Apfel,2,c328",
        "Äpfel,9,02",
        "con,0,03",
        "co-op,1,04",
        "Öl,3,05",
        "öl,-3,06",
        "Straße,4,07",
        "Zoo,5,08",
        "ωμέγα,6,09",
        "東京,8,0a",
        ",,0b",
        ",1,0c",
    ];
    let assert_rows = |rows: &[&str]| {
        let got = sandbox.ok(&["sql", "select * from 't.arrow'"]);
        assert_eq!(got, csv("name,score,data", rows.iter().map(|&row| row.into())));
    };
    assert_rows(&rows);
    sandbox.put("new.csv", "name,score,data\nÖL,0,\närger,1,\n");
    sandbox.ok(&["convert", "new.csv", "t.arrow", "--write", "append"]);
    rows.insert(8, "ÖL,0,");
    rows.insert(5, "ärger,1,");
    assert_rows(&rows);
    assert_eq!(claim(&sandbox, "t.arrow")["runs"], json!([6, 5, 4, 2]));
}
