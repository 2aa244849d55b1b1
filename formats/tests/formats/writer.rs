use std::sync::Arc;

use arrow::array::{ArrayRef, Decimal128Array, Int64Array, RecordBatch, StringArray};
use proptest::prelude::*;
use proptest::sample::select;
use rawflow_formats::dsv::write::Encoder;
use rawflow_formats::dsv::{Dialect, Quoting};
use rawflow_formats::simd::Level;

use crate::{Table, reference, seeded};

fn dialect() -> impl Strategy<Value = Dialect> {
    let delimiters =
        (select(vec![",", ",", "|", "||", ".", "¦", "-"]), select(vec!["\n", "\n", "\r\n", "~", "|~", "|\n"]));
    let quoting = select(vec![Quoting::Needed, Quoting::Needed, Quoting::Strings, Quoting::All, Quoting::Never]);
    (delimiters, select(vec![b'"', b'\'']), quoting, select(vec!["", "", "NULL", "0"]))
        .prop_map(|((delimiter, end), quote, quoting, null)| Dialect {
            delimiter: Some(delimiter.into()),
            row_delimiter: Some(end.into()),
            quote: Some(quote),
            quoting,
            null_value: null.into(),
            ..Dialect::default()
        })
        .prop_filter_map("the dialect has two readings", |dialect| dialect.checked().ok())
}

/// `awkward` is how often, in a hundred, a value is null or may need quotes.
fn text(awkward: u32) -> impl Strategy<Value = Option<String>> {
    let pieces = select(vec![
        "a",
        "é",
        "§",
        "¦",
        ",",
        "|",
        "~",
        "\n",
        "\r",
        "\"",
        "'",
        "NULL",
        "0123456789abcdefghijklmnopqrstuvwxyz",
    ]);
    prop_oneof![
        100 => "[a-z]{1,12}".prop_map(Some),
        10 => "[a-z東]{20,90}".prop_map(Some),
        awkward => prop::option::of(prop::collection::vec(pieces, 0..8).prop_map(|pieces| pieces.concat())),
    ]
}

type Values = (Option<String>, Option<i64>, Option<i64>, Option<String>);

fn rows() -> impl Strategy<Value = Vec<Values>> {
    let number = || prop::option::weighted(0.9, prop_oneof![-3..3_i64, any::<i64>()]);
    select(vec![1, 100])
        .prop_flat_map(move |awkward| prop::collection::vec((text(awkward), number(), number(), text(awkward)), 2..200))
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn text_matches_the_reference_and_reads_back(rows in rows(), dialect in dialect()) {
        let cents = Decimal128Array::from_iter(rows.iter().map(|row| row.2.map(i128::from))).with_precision_and_scale(19, 2).unwrap();
        let columns: [ArrayRef; 4] = [
            Arc::new(StringArray::from_iter(rows.iter().map(|row| row.0.clone()))),
            Arc::new(Int64Array::from_iter(rows.iter().map(|row| row.1))),
            Arc::new(cents),
            Arc::new(StringArray::from_iter(rows.iter().map(|row| row.3.clone()))),
        ];
        // A slice has offsets into every buffer.
        let batch = RecordBatch::try_from_iter(columns.map(|column| ("c", column))).unwrap().slice(1, rows.len() - 1);
        let money = |cents: i64| format!("{}{}.{:02}", if cents < 0 { "-" } else { "" }, cents.unsigned_abs() / 100, cents.unsigned_abs() % 100);
        let printed = rows[1..].iter().cloned().map(|(first, whole, cents, last)| vec![first, whole.map(|whole| whole.to_string()), cents.map(money), last]);
        let expected = reference::write(&printed.collect::<Vec<_>>(), &[true, false, false, true], &dialect);

        let table = Table::new(&dialect, 4);
        let specs = table.declared(&batch.columns().iter().map(|column| column.data_type().clone()).collect::<Vec<_>>());
        for level in Level::available() {
            let written = Encoder::new(&dialect, &batch.schema(), level).encode(&batch).ok().map(|bytes| String::from_utf8(bytes).unwrap());
            prop_assert_eq!(&written, &expected);
            if let Some(written) = written {
                prop_assert_eq!(table.read(written.as_bytes(), &specs, level).unwrap(), batch.columns());
            }
        }
    }
}
