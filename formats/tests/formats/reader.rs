use arrow::array::AsArray;
use arrow::datatypes::DataType;
use proptest::prelude::*;
use rawflow_formats::dsv::Dialect;
use rawflow_formats::simd::Level;

use crate::reference::{self, Row};
use crate::{Table, seeded};

/// Rows of three fields. `odd` is how often, in a thousand, a field has a stray quote or a delimiter too many.
fn text(odd: u32) -> impl Strategy<Value = String> {
    let field = prop_oneof![
        500 => "[a-z0-9é]{0,9}",
        30 => "[a-z東 ]{30,150}x",
        400 => prop::collection::vec(prop::sample::select(vec!["a", "é", ",", "\n", "\r\n", "\"\"", "0123456789abcdefghij"]), 0..9)
            .prop_map(|pieces| format!("\"{}\"", pieces.concat())),
        odd + 1 => prop::sample::select(if odd == 0 { vec!["a\rb"] } else { vec!["5\" nail", "a\"\"", "\"a\"b", "a,b", "\"", "a\nb"] }).prop_map(String::from),
    ];
    let row = (prop::collection::vec(field, 3), any::<bool>())
        .prop_map(|(fields, crlf)| fields.join(",") + if crlf { "\r\n" } else { "\n" });
    // Repeating the rows reaches across blocks without the cost of generating more.
    (prop::collection::vec(row, 1..40), 1..30_usize).prop_map(|(rows, times)| rows.concat().repeat(times))
}

fn read(text: &str, level: Level) -> rawflow_formats::Result<Vec<Row>> {
    let table = Table::new(&Dialect::default(), 3);
    let columns = table.read(text.as_bytes(), &table.declared(&[const { DataType::Utf8 }; 3]), level)?;
    let value = |column: &arrow::array::ArrayRef, row| {
        column.is_valid(row).then(|| column.as_string::<i32>().value(row).to_owned())
    };
    Ok((0..columns[0].len()).map(|row| columns.iter().map(|column| value(column, row)).collect()).collect())
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn fields_and_faults_match_the_reference(text in prop_oneof![text(0), text(8)]) {
        let (Ok(rows) | Err(rows)) = reference::parse(&text);
        let is_empty = |row: &Row| row.iter().all(Option::is_none);
        let good = rows.iter().take_while(|(row, _)| row.len() == 3 || is_empty(row)).collect::<Vec<_>>();
        let end = good.last().map_or(0, |(_, end)| *end);
        let expected: Vec<Row> = good.iter().map(|(row, _)| if is_empty(row) { vec![None; 3] } else { row.clone() }).collect();
        for level in Level::available() {
            match read(&text, level) {
                Ok(found) => prop_assert!(end == text.len() && found == expected, "{level:?}"),
                Err(error) => {
                    let line = 1 + text[..end].matches('\n').count() as u64;
                    let is_unclosed = error.message.contains("never closed");
                    prop_assert!(end < text.len() && (error.line == Some(line) || (is_unclosed && error.line > Some(line))), "{error:?}");
                }
            }
        }
    }

    #[test]
    fn a_cut_falls_after_the_last_whole_row(text in prop_oneof![text(0), text(8)], share in 0.0..=1.0) {
        let text = &text[..text.floor_char_boundary((text.len() as f64 * share) as usize)];
        let syntax = Table::new(&Dialect::default(), 3).layout.syntax;
        for level in Level::available() {
            let cut = syntax.cut(text.as_bytes(), level);
            match reference::parse(text) {
                Ok(rows) => prop_assert_eq!(cut, rows.last().map_or(0, |(_, end)| *end)),
                // The fault must be inside the chunk, to be reported.
                Err(_) => prop_assert!(reference::parse(&text[..cut]).is_err()),
            }
        }
    }
}
