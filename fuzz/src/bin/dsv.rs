//! Delimited files: every row is accounted for, whatever the chunks and the instruction set.

#![no_main]

use rawflow_formats::dsv::Dialect;
use rawflow_formats::dsv::read::{Decoder, Layout, ReadOptions};
use rawflow_formats::simd::Level;
use rawflow_formats::text::{Charset, Evidence};
use rawflow_fuzz::{Choices, Table, WHOLE, assert_same, assert_strict, for_each_chunk, specs};

libfuzzer_sys::fuzz_target!(|input: &[u8]| check(input).unwrap_or_default());

fn check(input: &[u8]) -> Option<()> {
    let (mut choices, file) = Choices::split(input)?;
    let options = ReadOptions {
        dialect: Dialect { header: !choices.flag(), ..choices.dialect()? },
        skip_rows: choices.pick(&[0, 0, 1, 3]),
        comment: choices.pick(&[None, Some("#"), Some("//")]).map(Into::into),
        escape: choices.pick(&[None, Some(b'\\')]),
        trim: choices.flag(),
        keep_empty_rows: choices.flag(),
        rejects: !choices.flag(),
    };
    let (piece, level, declared) = (choices.piece(), choices.level(), [(); 3].map(|()| choices.declared()));
    let style = &options.dialect.style;
    _ = Layout::detect(&file[..piece.min(file.len())], false, Charset::default(), &options);
    let layout = Layout::detect(file, true, Charset::default(), &options).ok()?.expect("the file is complete");
    layout.names.first()?;

    let mut evidence = Vec::from_iter((0..layout.names.len().min(8)).map(|place| (place, Evidence::new(style))));
    let (mut seen, mut lines) = (0, 0);
    let observed = for_each_chunk(&layout, file, WHOLE, level, |chunk| {
        lines += chunk.lines;
        Decoder { layout: &layout, options: &options, level }.observe(chunk, &mut evidence).map(|rows| seen += rows)
    });
    let specs = specs(evidence.into_iter().map(|(_, evidence)| evidence).collect(), &declared, style);
    let wanted = Vec::from_iter(specs.iter().enumerate());
    let read = |rejects, piece, level| {
        let (layout, mut table) = (Layout { rejects, ..layout.clone() }, Table::default());
        let decoder = Decoder { layout: &layout, options: &options, level };
        for_each_chunk(&layout, file, piece, level, |chunk| decoder.decode(chunk, &wanted).map(|rows| table.add(rows)))
            .map(|()| table)
    };

    let whole = read(options.rejects, WHOLE, Level::best());
    assert_same(&whole, &read(options.rejects, piece, level));
    // With `rejects`, bad bytes in a comment are passed over, since it is no row.
    if options.rejects && (options.comment.is_none() || str::from_utf8(file).is_ok()) {
        assert_strict(&read(false, WHOLE, level), &whole);
    }
    let table = match whole {
        Ok(table) => table,
        Err(error) => {
            let can_fail = observed.is_err() || declared.iter().any(Option::is_some) || style.time_zone.is_some();
            assert!(can_fail, "a value does not fit the type that was inferred from it: {error:?}");
            return None;
        }
    };
    assert_eq!(seen, (table.rows + table.bad_values()) as u64);
    // Only a quote, an escape or a comment makes a line that is not a row.
    let marks = [layout.syntax.quote, options.escape, options.comment.as_ref().map(|comment| comment.as_bytes()[0])];
    match marks.iter().flatten().any(|mark| file[layout.data_start..].contains(mark)) {
        true => assert!(table.accounted_for() <= lines, "{table:?} from {lines} lines"),
        false => assert_eq!(table.accounted_for(), lines),
    }
    Some(())
}
