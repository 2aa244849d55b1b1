//! Files that are read in many pieces at once.

use crate::sandbox::{Sandbox, THREADS, assert_same, csv};

const ROWS: usize = 60_000;

/// Three lines, of which the last two look like rows when a piece starts inside them.
fn deceptive_row(n: usize) -> String {
    format!("{n},\"é{}\n{n},\"\"b\"\"\n{n},\"", "a".repeat(n % 37))
}

#[test]
fn every_thread_count_writes_the_same_bytes() {
    let (sandbox, text) = (Sandbox::new(), csv("n,note", (0..ROWS).map(deceptive_row)));
    sandbox.put("in.csv", &text);
    sandbox.put(
        "job.yaml",
        "
        sources: { t: { dsv: { path: in.csv } } }
        sinks:
          a: { dsv: { from: t, path: o.csv } }
          b: { raw: { from: t, path: o.arrow } }
          c: { parquet: { from: t, path: o.parquet } }
          d: { dsv: { from: t, path: o.csv.zst } }",
    );
    let trees = THREADS.map(|threads| {
        sandbox.ok(&["run", "job.yaml", "--threads", threads]);
        assert_same(&sandbox.text("o.csv"), &text, threads);
        sandbox.tree()
    });
    for (name, bytes) in &trees[0] {
        assert!(trees.iter().all(|tree| tree[name] == *bytes), "{name} depends on the number of threads");
    }
    for name in ["o.arrow", "o.parquet"] {
        assert_same(&sandbox.ok(&["convert", name, "-", "--threads", "7"]), &text, name);
    }
}

#[test]
fn a_quote_inside_a_bare_value_does_not_mislead_later_pieces() {
    let sandbox = Sandbox::new();
    let text = |nail: &str| {
        csv("n,note", (0..ROWS).map(|n| if n % 9001 == 17 { format!("{n},{nail}") } else { deceptive_row(n) }))
    };
    sandbox.put("in.csv", text("3\" nail"));
    assert_same(&sandbox.ok(&["convert", "in.csv", "-", "--threads", "7"]), &text("\"3\"\" nail\""), "stray quotes");
}

#[test]
fn long_delimiters_survive_the_seams_between_pieces() {
    let (sandbox, text) = (Sandbox::new(), csv("n,note", (0..ROWS).map(|n| format!("{n},x{}", "~|".repeat(n % 29)))));
    sandbox.put("in.csv", &text);
    sandbox.ok(&["convert", "in.csv", "o.txt", "--out", "delimiter=||", "--out", "row_delimiter=~|~"]);
    let back = sandbox.ok(&["convert", "o.txt", "-", "--in", "delimiter=||", "--in", "row_delimiter=~|~"]);
    assert_same(&back, &text, "long delimiters");
}

#[test]
fn a_value_may_be_longer_than_a_piece() {
    let sandbox = Sandbox::new();
    let text = format!("n,note\n1,a\n2,\"{}\"\n3,b\n", "4,looks like a row\n".repeat(150_000));
    sandbox.put("in.csv", &text);
    assert_same(&sandbox.ok(&["convert", "in.csv", "-", "--threads", "7"]), &text, "a long value");
}

#[test]
fn the_first_bad_row_is_named_by_its_line() {
    const FIRST_BAD: usize = 41_234;
    let sandbox = Sandbox::new();
    for (bad, line_end) in [("short", "\n"), ("1,2,3", "\r\n"), ("ten,x", "\n"), ("1,\"a\"b", "\r")] {
        let rows = (0..ROWS).map(|n| if n == FIRST_BAD || n == ROWS - 1 { bad.into() } else { deceptive_row(n) });
        sandbox.put("in.csv", csv("n,note", rows).replace('\n', line_end));
        for threads in ["1", "7"] {
            let outcome =
                sandbox.run(&["convert", "in.csv", "o.csv", "--in", "columns={n: int}", "--threads", threads]);
            outcome.assert_failed(&format!("in.csv:{}", 2 + 3 * FIRST_BAD));
        }
    }
    assert_eq!(sandbox.tree().len(), 1);
}
