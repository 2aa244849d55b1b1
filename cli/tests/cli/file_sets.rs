//! Sets of files with more rows than a case can list: many keys, and limits that fall within batches.

use std::collections::BTreeMap;
use std::io::Read;

use crate::sandbox::{Sandbox, Tree, assert_same, csv, tree};

const HEADER: &str = "k,v,n,note";
const FORMATS: [&str; 5] = ["csv", "csv.gz", "csv.zst", "arrow", "parquet"];
/// Threads and memory. The small budget makes the rows spill.
const LIMITS: [(&str, &str); 3] = [("1", "1GB"), ("2", "4MB"), ("7", "4MB")];

struct Row {
    key: u64,
    value: u64,
    line: String,
}

/// A third of the rows have the key 0, which so spans batches. A few notes are far longer than the rest.
fn rows(count: u64, keys: u64) -> Vec<Row> {
    let mut state = 20_260_102_u64;
    let mut below = |limit: u64| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 33) % limit
    };
    let row = |n| {
        let (key, value) = (if below(3) == 0 { 0 } else { below(keys) }, below(5));
        let length = if below(500) == 0 { 2000 } else { 1 + below(60) };
        let note = String::from_iter((0..length).map(|_| char::from(b'g' + below(20) as u8)));
        Row { key, value, line: format!("{key},{value},{n},{note}") }
    };
    (0..count).map(row).collect()
}

fn text_of<'a>(rows: impl IntoIterator<Item = &'a Row>) -> String {
    csv(HEADER, rows.into_iter().map(|row| row.line.clone()))
}

fn by_key(rows: &[Row]) -> BTreeMap<u64, Vec<&Row>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    rows.iter().for_each(|row| groups.entry(row.key).or_default().push(row));
    groups
}

fn with_input(rows: &[Row]) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.put("in.csv", text_of(rows));
    sandbox
}

/// Converts the input into an empty folder `out`, and gives the files there.
#[track_caller]
fn split(sandbox: &Sandbox, name: &str, options: &[&str], (threads, memory): (&str, &str)) -> Tree {
    _ = std::fs::remove_dir_all(sandbox.path("out"));
    let path = format!("out/{name}");
    sandbox.ok(&[&["convert", "in.csv", &path, "--threads", threads, "--memory", memory], options].concat());
    tree(&sandbox.path("out"))
}

#[track_caller]
fn assert_files(got: &Tree, expected: &BTreeMap<String, String>, context: &str) {
    assert!(got.keys().eq(expected.keys()), "{context}: other names, {} for {}", got.len(), expected.len());
    for ((name, bytes), text) in got.iter().zip(expected.values()) {
        assert_same(str::from_utf8(bytes.as_ref().unwrap()).unwrap(), text, &format!("{context}: {name}"));
    }
}

#[test]
fn many_keys_get_their_rows_in_input_order_at_any_thread_count_and_in_any_budget() {
    let rows = rows(70_000, 250);
    let expected = by_key(&rows).into_iter().map(|(key, rows)| (format!("{key}.csv"), text_of(rows))).collect();
    let sandbox = with_input(&rows);
    for limits in LIMITS {
        assert_files(&split(&sandbox, "{k}.csv", &[], limits), &expected, &format!("{limits:?}"));
    }
}

#[test]
fn sorted_series_of_text_are_filled_as_far_as_both_limits_allow() {
    const MOST_ROWS: usize = 400;
    const MOST_BYTES: usize = 18 << 10;
    let (rows, mut expected) = (rows(40_000, 20), BTreeMap::new());
    for (key, mut rows) in by_key(&rows) {
        rows.sort_by_key(|row| row.value);
        let mut files = Vec::<(usize, String)>::new();
        for row in rows {
            if files.last().is_none_or(|(count, text)| *count == MOST_ROWS || text.len() + row.line.len() >= MOST_BYTES)
            {
                files.push((0, format!("{HEADER}\n")));
            }
            let (count, text) = files.last_mut().unwrap();
            *count += 1;
            text.extend([&row.line, "\n"]);
        }
        expected.extend((1..).zip(files).map(|(number, (_, text))| (format!("{key}/{number}.csv"), text)));
    }
    let (sandbox, rollover) = (with_input(&rows), format!("rollover={{rows: {MOST_ROWS}, size: {MOST_BYTES}B}}"));
    for limits in LIMITS {
        let got = split(&sandbox, "{k}/{#}.csv", &["--sort-by", "v", "--out", &rollover], limits);
        assert_files(&got, &expected, &format!("{limits:?}"));
    }
}

#[test]
fn a_size_is_a_hard_limit_in_every_format() {
    const MOST_BYTES: usize = 48 << 10;
    let rows = rows(12_000, 3);
    let (sandbox, expected) = (with_input(&rows), text_of(by_key(&rows).into_values().flatten()));
    for format in FORMATS {
        let files = split(&sandbox, &format!("{{k}}_{{#:3}}.{format}"), &["--out", "rollover={size: 48KB}"], LIMITS[2]);
        let sizes = Vec::from_iter(files.values().flatten().map(Vec::len));
        assert!(sizes.iter().all(|&size| size <= MOST_BYTES), "{format}: {sizes:?}");
        assert!(sizes.iter().sum::<usize>() > sizes.len() * MOST_BYTES / 3, "{format}: nearly empty: {sizes:?}");
        assert_same(&sandbox.ok(&["convert", &format!("out/*.{format}"), "-"]), &expected, format);
    }
}

#[test]
fn parquet_files_are_filled_by_their_encoded_size() {
    let sandbox = Sandbox::new();
    sandbox.put("in.csv", csv("note", (0..20_000).map(|_| "one text that is in every row".into())));
    assert_eq!(split(&sandbox, "{#}.parquet", &["--out", "rollover={size: 64KB}"], LIMITS[0]).len(), 1);
}

#[test]
fn a_count_of_rows_is_exact_in_every_format() {
    let rows = rows(12_000, 3);
    let sandbox = with_input(&rows);
    for format in FORMATS {
        let files = split(&sandbox, &format!("{{#}}.{format}"), &["--out", "rollover={rows: 5000}"], LIMITS[2]);
        assert_eq!(files.len(), 3, "{format}");
        for (name, rows) in files.keys().zip(rows.chunks(5000)) {
            assert_same(&sandbox.ok(&["convert", &format!("out/{name}"), "-"]), &text_of(rows), name);
        }
    }
}

#[test]
fn every_format_gives_the_same_bytes_at_any_thread_count_and_in_any_budget() {
    let sandbox = with_input(&rows(25_000, 8));
    for format in &FORMATS[1..] {
        let name = format!("{{k}}_{{#}}.{format}");
        let files = |limits| split(&sandbox, &name, &["--out", "rollover={size: 100KB}"], limits);
        assert!(files(LIMITS[0]) == files(LIMITS[2]), "{format}");
    }
}

#[test]
fn other_programs_read_compressed_text_that_was_appended_to() {
    let rows = rows(2000, 2);
    let (sandbox, own) = (with_input(&rows), by_key(&rows).remove(&1).unwrap());
    for path in ["{k}.csv.gz", "{k}.csv.gz", "{k}.csv.zst", "{k}.csv.zst"] {
        sandbox.ok(&["convert", "in.csv", path, "--write", "append"]);
    }
    let (mut gunzipped, expected) = (String::new(), text_of(own.repeat(2)));
    flate2::read::MultiGzDecoder::new(&sandbox.bytes("1.csv.gz")[..]).read_to_string(&mut gunzipped).unwrap();
    assert_same(&gunzipped, &expected, "gzip");
    assert_same(
        str::from_utf8(&zstd::decode_all(&sandbox.bytes("1.csv.zst")[..]).unwrap()).unwrap(),
        &expected,
        "zstd",
    );
}

/// One key's file is large enough to be appended to in place, and the others are copied.
#[test]
fn raw_files_of_any_size_are_appended_to_and_merged_by_key() {
    let rows = rows(60_000, 12);
    let (sandbox, groups) = (with_input(&rows), by_key(&rows));
    for (copies, mode) in [(1, "append"), (2, "append"), (3, "merge")] {
        sandbox.ok(&["convert", "in.csv", "out/{k}.arrow", "--sort-by", "v", "--write", mode]);
        for key in [0, 7] {
            let mut expected = groups[&key].repeat(copies);
            expected.sort_by_key(|row| row.value);
            assert_same(&sandbox.ok(&["convert", &format!("out/{key}.arrow"), "-"]), &text_of(expected), mode);
        }
    }
}

#[cfg(unix)]
#[test]
fn prune_does_not_follow_a_link_out_of_its_folder() {
    let sandbox = Sandbox::new();
    sandbox.put("archive/old.csv", "kept");
    sandbox.put("out/b/old.csv", "stale");
    std::os::unix::fs::symlink("../archive", sandbox.path("out/c")).unwrap();
    sandbox.ok(&["sql", "select 'a' as j, 'new' as k", "-o", "out/{j}/{k}.csv", "--out", "prune=true"]);
    assert!(sandbox.path("archive/old.csv").exists() && !sandbox.path("out/b").exists());
}
