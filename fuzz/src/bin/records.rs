//! Multi-record files: the lines, values and rejects are the same, whatever the chunks and the instruction set.

#![no_main]

use std::sync::Arc;

use arrow::datatypes::DataType;
use rawflow_formats::dsv::Dialect;
use rawflow_formats::records::{Align, FILE, Field, Fill, Layout, Nesting, Reader, Record, Wanted};
use rawflow_formats::simd::Level;
use rawflow_formats::text::{Charset, ColumnSpec, Evidence};
use rawflow_fuzz::{Choices, Table, WHOLE, assert_same, for_each_chunk};

libfuzzer_sys::fuzz_target!(|input: &[u8]| check(input).unwrap_or_default());

/// The records H, A, B and T, each with its name as a constant and then two values.
fn layout(choices: &mut Choices) -> Option<Layout> {
    let charset = Charset::new(choices.pick(&["utf-8", "windows-1252", "shift_jis"])).ok()?;
    let (dialect, is_fixed) = (Dialect { charset, ..choices.dialect()? }, choices.flag());
    let (prefix, suffix) = choices.pick(&[("", ""), ("", ""), ("«", ""), ("", "/")]);
    let fill = choices.flag().then(|| Fill { multiple_of: 2.try_into().unwrap(), text: "9".into() });
    let width = Some(choices.pick(&[4, 1, 9, 20])).filter(|_| choices.flag() || is_fixed);
    let (align, pad) = choices.pick(&[(None, None), (Some(Align::Left), None), (Some(Align::Right), Some(b'*'))]);
    let (implied_decimals, data_type) = (choices.pick(&[None, Some(2), Some(18)]), choices.declared());
    let values = [
        Field { width, align, pad, data_type, ..Field::default() },
        Field { width, implied_decimals, ..Field::default() },
    ];
    let (is_nested, has_ends, mut records) = (choices.flag(), choices.flag(), vec![Record::default()]);
    let parent_of_b = if is_nested { 2 } else { FILE };
    for (name, parent, is_once) in
        [("H", FILE, has_ends), ("A", FILE, false), ("B", parent_of_b, false), ("T", FILE, has_ends)]
    {
        let fields = [Field { constant: Some(name.into()), ..Field::default() }].into_iter().chain(values.clone());
        let fields = fields.map(|field| field.checked(is_fixed, charset).ok()).collect::<Option<_>>()?;
        let number = records.len();
        records[parent].children.push(number);
        records.push(Record { name: name.into(), parent, children: Vec::new(), is_once, fields });
    }
    let rejects = !choices.flag();
    Some(Layout { records, dialect, is_fixed, prefix: prefix.into(), suffix: suffix.into(), fill, rejects })
}

fn check(input: &[u8]) -> Option<()> {
    let (mut choices, file) = Choices::split(input)?;
    let (layout, piece, level) = (Arc::new(layout(&mut choices)?), choices.piece(), choices.level());
    let (skip_rows, style) = (choices.pick(&[0, 0, 1]), &layout.dialect.style);
    let detect = |level| Reader::detect(&layout, file, layout.dialect.charset, skip_rows, level).ok();
    let (best, other) = (detect(Level::best())?, detect(level).expect("detection is the same at every level"));

    let field = |wanted: &Wanted| &layout.records[wanted.record].fields[wanted.field];
    let places = [(1, 1), (2, 1), (2, 2), (3, 2)].map(|(record, field)| Wanted { record, field, is_number: false });
    let mut evidence = places.map(|wanted| {
        let is_number = field(&wanted).value_type().as_ref().is_some_and(DataType::is_numeric);
        (Wanted { is_number, ..wanted }, Evidence::new(&field(&wanted).style(style)))
    });
    _ = for_each_chunk(&best.table, file, WHOLE, level, |chunk| best.observe(chunk, &mut evidence).map(drop));
    let specs = evidence.map(|(wanted, evidence)| {
        let column = (String::new(), field(&wanted).value_type(), evidence);
        (wanted, ColumnSpec::for_table(vec![column], &field(&wanted).style(style), true).remove(0))
    });
    let wanted = Vec::from_iter(specs.iter().map(|(wanted, spec)| (*wanted, spec)));

    let read = |reader: &Reader, piece| {
        let (mut table, mut lines, mut nesting) = (Table::default(), Vec::new(), Ok(Nesting::new(&layout)));
        let outcome = for_each_chunk(&reader.table, file, piece, level, |chunk| {
            let decoded = reader.decode(chunk, &wanted)?;
            for ((wanted, _), column) in wanted.iter().zip(&decoded.columns) {
                let rows = decoded.lines.iter().filter(|line| line.record as usize == wanted.record).count();
                assert_eq!(column.len(), rows);
            }
            let numbers = Vec::from_iter(decoded.lines.iter().map(|line| chunk.first_line + u64::from(line.number)));
            assert!(decoded.rejected.iter().all(|row| row.error.line.is_some_and(|line| numbers.contains(&line))));
            lines.extend(decoded.lines.iter().map(|line| line.record).zip(numbers));
            if let Ok(Err(error)) = nesting.as_mut().map(|nesting| nesting.place(&decoded.lines, chunk.first_line)) {
                nesting = Err(error);
            }
            table.add_values(decoded.columns, decoded.rejected);
            Ok(())
        });
        (outcome.map(|()| table), (lines, nesting.and_then(|mut nesting| nesting.finish())))
    };
    let (whole, cut) = (read(&best, WHOLE), read(&other, piece));
    assert_same(&whole.0, &cut.0);
    whole.0.ok().map(|_| assert_eq!(whole.1, cut.1))
}
