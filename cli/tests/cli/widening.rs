//! A row far past those that types are guessed from.

use crate::sandbox::{Sandbox, assert_same, csv};

/// About 1.5 MB of `early`, then `late`.
fn late_row(early: &str, late: &str) -> String {
    let pad = "x".repeat(140);
    format!("v,pad\n{}{late},{pad}\n", format!("{early},{pad}\n").repeat(10_000))
}

#[test]
fn the_column_is_read_as_if_the_late_row_came_first() {
    let sandbox = Sandbox::new();
    for (early, late, first, last) in [
        ("1", "2.25", "1.00", "2.25"),
        ("1.5", "2.125", "1.500", "2.125"),
        ("1", "007", "1", "007"),
        ("1.50", "+1.50", "1.50", "+1.50"),
        ("1", "99999999999999999999", "1", "99999999999999999999"),
        ("1.5e-9", "0.12345678901234567890123", "1.5e-9", "0.12345678901234567890123"),
        ("TRUE", "unknown", "TRUE", "unknown"),
        ("2025-01-02", "2025-01-02 10:00:00", "2025-01-02T00:00:00", "2025-01-02T10:00:00"),
        ("2025-01-02 10:00:00", "2025-01-02 10:00:00Z", "2025-01-02 10:00:00", "2025-01-02 10:00:00Z"),
        ("03/04/2025", "04/25/2025", "2025-03-04", "2025-04-25"),
        ("25/04/2025", "04/25/2025", "25/04/2025", "04/25/2025"),
        ("1.234", "\"1.234,5\"", "1234.0", "1234.5"),
    ] {
        sandbox.put("in.csv", late_row(early, late));
        let expected = format!("v\n{}{last}\n", format!("{first}\n").repeat(10_000));
        assert_same(&sandbox.ok(&["sql", "select v from 'in.csv'"]), &expected, late);
    }
}

#[test]
fn a_column_that_starts_empty_gets_its_type() {
    let sandbox = Sandbox::new();
    sandbox.put("in.csv", late_row("", "2.5"));
    assert_eq!(sandbox.ok(&["sql", "select sum(v) as s from 'in.csv'"]), "s\n2.5\n");
}

#[test]
fn a_filter_or_limit_does_not_hide_the_late_row() {
    let sandbox = Sandbox::new();
    sandbox.put("in.csv", late_row("1", "none"));
    assert_eq!(sandbox.ok(&["sql", "select count(*) as n from 'in.csv' where v = 'none'"]), "n\n1\n");
    sandbox.put("in.csv", late_row("1", "2.5"));
    assert_eq!(sandbox.ok(&["sql", "select v from 'in.csv' where v > 1 limit 1"]), "v\n2.5\n");
}

#[test]
fn an_assertion_is_not_failed_by_a_guess() {
    let sandbox = Sandbox::new();
    sandbox.put("in.csv", late_row("1", "2.5"));
    sandbox.put("job.yaml", "steps: { halves: { assert: { sql: select * from 'in.csv' where v / 2 = 0 } } }");
    sandbox.ok(&["run", "job.yaml"]);
}

#[test]
fn stdin_widens_too() {
    let sandbox = Sandbox::new();
    sandbox.pipe(late_row("1", "2.5").as_bytes(), &["convert", "-", "o.parquet"]).text();
    assert_eq!(sandbox.ok(&["sql", "select sum(v) as s from 'o.parquet'"]), "s\n10002.5\n");
    assert_eq!(sandbox.tree().len(), 1);
}

#[test]
fn more_output_than_can_be_held_back_is_printed_once() {
    let (sandbox, pad) = (Sandbox::new(), "x".repeat(200));
    let text = |fraction: &str, last: &str| {
        csv("v,pad", (0..32_000).map(|n| format!("{n}{fraction},{pad}")).chain([format!("{last},end")]))
    };
    let widened = sandbox.pipe(text("", "0.5").as_bytes(), &["convert", "-", "-"]);
    assert_same(widened.text(), &text(".0", "0.5"), "with a late row");
    sandbox.put("in.csv", text("", "5"));
    assert_same(&sandbox.ok(&["convert", "in.csv", "-"]), &text("", "5"), "without one");
}
