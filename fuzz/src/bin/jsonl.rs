//! JSON Lines: every line is accounted for, whatever the chunks and the instruction set.

#![no_main]

use rawflow_formats::dsv::read::{Layout, Syntax};
use rawflow_formats::jsonl::{self, Seen};
use rawflow_formats::simd::Level;
use rawflow_formats::text::Charset;
use rawflow_fuzz::{Choices, Table, WHOLE, assert_same, assert_strict, for_each_chunk, specs};

libfuzzer_sys::fuzz_target!(|input: &[u8]| check(input).unwrap_or_default());

fn layout(rejects: bool) -> Layout {
    let (delimiter, row_delimiter) = (b",".into(), b"\n".into());
    let syntax = Syntax { delimiter, row_delimiter, quote: None, escape: None, comment: None, trim: false };
    Layout::of_lines(syntax, Charset::default(), b"", rejects)
}

fn check(input: &[u8]) -> Option<()> {
    let (mut choices, file) = Choices::split(input)?;
    let (piece, level, declared) = (choices.piece(), choices.level(), [(); 3].map(|()| choices.declared()));
    let (style, rejects) = (jsonl::style(choices.style()), !choices.flag());

    let (mut seen, mut lines) = (Seen::default(), 0);
    for_each_chunk(&layout(true), file, WHOLE, level, |chunk| {
        (seen, lines) = (jsonl::observe(&layout(true), chunk, &style)?, chunk.lines);
        Ok(())
    })
    .ok()?;
    let specs = specs(seen.evidence, &declared, &style);
    let wanted = Vec::from_iter(specs.iter().enumerate());
    let read = |rejects, piece, level| {
        let (layout, mut table) = (layout(rejects), Table::default());
        for_each_chunk(&layout, file, piece, level, |chunk| {
            jsonl::decode(&layout, chunk, &seen.keys, &wanted, level).map(|rows| table.add(rows))
        })
        .map(|()| table)
    };

    let whole = read(rejects, WHOLE, Level::best());
    assert_same(&whole, &read(rejects, piece, level));
    if rejects {
        assert_strict(&read(false, WHOLE, level), &whole);
    }
    let can_fail = !rejects || declared.iter().any(Option::is_some) || style.time_zone.is_some();
    let table = whole.inspect_err(|error| assert!(can_fail, "{error:?}")).ok()?;
    assert_eq!(seen.rows, (table.rows + table.bad_values()) as u64);
    assert_eq!(table.accounted_for(), lines);
    Some(())
}
