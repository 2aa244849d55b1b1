//! What the targets share: options from an input's first bytes, and reading a text in chunks as the engine does.

use arrow::array::{Array, ArrayRef};
use arrow::datatypes::DataType;
use rawflow_formats::Result;
use rawflow_formats::dsv::Dialect;
use rawflow_formats::dsv::read::{Chunk, Layout, PADDING};
use rawflow_formats::simd::Level;
use rawflow_formats::text::{ColumnSpec, Decoded, Evidence, Pattern, Rejected, Style, parse_type};

/// A size of piece that leaves any text in one chunk.
pub const WHOLE: usize = usize::MAX;

/// An input's first bytes, each of which makes one choice. Zero makes the usual one.
pub struct Choices<'a>(std::slice::Iter<'a, u8>);

impl<'a> Choices<'a> {
    /// The choices, and the text after them.
    pub fn split(input: &'a [u8]) -> Option<(Self, &'a [u8])> {
        input.split_at_checked(24).map(|(choices, text)| (Self(choices.iter()), text))
    }

    pub fn byte(&mut self) -> usize {
        usize::from(*self.0.next().expect("a target makes at most 24 choices"))
    }

    pub fn pick<T: Clone>(&mut self, among: &[T]) -> T {
        among[self.byte() % among.len()].clone()
    }

    pub fn flag(&mut self) -> bool {
        self.pick(&[false, true])
    }

    pub fn piece(&mut self) -> usize {
        self.byte() + 7
    }

    pub fn level(&mut self) -> Level {
        self.pick(&Vec::from_iter(Level::available()))
    }

    pub fn declared(&mut self) -> Option<DataType> {
        let names = "none text boolean int bigint double decimal(12,2) decimal(38,0) decimal(38,38) date time time(9) \
                     timestamp timestamp(9) timestamptz binary";
        parse_type(self.pick(&Vec::from_iter(names.split(' ')))).ok()
    }

    pub fn style(&mut self) -> Style {
        let pattern = self.pick(&["", "%d/%m/%Y", "%m.%d.%Y", "%Y%m%d", "%Y-%m-%d %H:%M:%S%.f%z", "%s", "%H%M"]);
        let (decimal_point, thousands) =
            self.pick(&[(None, None), (Some(b','), None), (Some(b','), Some('.')), (None, Some('\u{a0}'))]);
        let time_zone = self.pick(&[None, Some(chrono_tz::Europe::Berlin)]);
        Style { decimal_point, thousands, time_zone, ..Style::with_pattern(Pattern::new(pattern).ok()) }
    }

    pub fn dialect(&mut self) -> Option<Dialect> {
        let dialect = Dialect {
            delimiter: self.pick(&[None, Some(","), Some("\t"), Some(" "), Some("||"), Some("§")]).map(Into::into),
            row_delimiter: self.pick(&[None, Some("\r\n"), Some("\r"), Some("~"), Some("<>")]).map(Into::into),
            quote: self.pick(&[Some(b'"'), Some(b'\''), None]),
            null_value: self.pick(&["", "NULL", "\\N"]).into(),
            style: self.style(),
            ..Dialect::default()
        };
        dialect.checked().ok()
    }
}

/// Specs from the evidence of every row. The first columns have the declared types.
pub fn specs(evidence: Vec<Evidence>, declared: &[Option<DataType>], style: &Style) -> Vec<ColumnSpec> {
    let column = |(place, evidence)| (format!("c{place}"), declared.get(place).cloned().flatten(), evidence);
    ColumnSpec::for_table(evidence.into_iter().enumerate().map(column).collect(), style, true)
}

/// Gives `work` the rows that end in each piece of a file.
pub fn for_each_chunk(
    layout: &Layout,
    file: &[u8],
    piece: usize,
    level: Level,
    mut work: impl FnMut(Chunk) -> Result<()>,
) -> Result<()> {
    let (mut text, mut first_line, end) = (Vec::new(), layout.first_line, &layout.syntax.row_delimiter);
    let mut pieces = file[layout.data_start..].chunks(piece).peekable();
    while let Some(piece) = pieces.next() {
        text.extend(piece);
        let is_last = pieces.peek().is_none();
        if is_last && !text.ends_with(end) {
            text.extend(end);
        }
        let length = if is_last { text.len() } else { layout.cut(&text, level) };
        let lines = layout.syntax.count_lines(&text[..length]);
        // Padding that would mislead a parser which looked at it.
        let padded = [&text[..], &b"9\",\n".repeat(PADDING / 4)].concat();
        work(Chunk { padded: &padded, length, first_line, lines })?;
        text.drain(..length);
        first_line += lines;
    }
    Ok(())
}

/// All that came of a file's chunks.
#[derive(Debug, Default, PartialEq)]
pub struct Table {
    pub columns: Vec<ArrayRef>,
    pub rows: usize,
    pub skipped: u64,
    /// Each row's line, bad column and text.
    pub rejected: Vec<(Option<u64>, Option<String>, Vec<u8>)>,
}

impl Table {
    pub fn add(&mut self, decoded: Decoded) {
        assert!(decoded.columns.iter().all(|column| column.len() == decoded.rows));
        self.rows += decoded.rows;
        self.skipped += decoded.skipped_rows;
        self.add_values(decoded.columns, decoded.rejected);
    }

    pub fn add_values(&mut self, columns: Vec<ArrayRef>, rejected: Vec<Rejected>) {
        for (place, column) in columns.into_iter().enumerate() {
            column.to_data().validate_full().unwrap();
            match self.columns.get_mut(place) {
                Some(_) if column.is_empty() => {}
                Some(all) => *all = arrow::compute::concat(&[all, &column]).unwrap(),
                None => self.columns.push(column),
            }
        }
        self.rejected.extend(rejected.into_iter().map(|row| (row.error.line, row.column, row.text)));
    }

    pub fn accounted_for(&self) -> u64 {
        (self.rows + self.rejected.len()) as u64 + self.skipped
    }

    pub fn bad_values(&self) -> usize {
        self.rejected.iter().filter(|(_, column, _)| column.is_some()).count()
    }
}

/// Of a file with several faults, two readings may meet different ones first.
#[track_caller]
pub fn assert_same(one: &Result<Table>, other: &Result<Table>) {
    assert!(one.as_ref().ok() == other.as_ref().ok(), "{one:?}\nis not\n{other:?}");
}

/// Without `rejects`, a file fails if a row would have been rejected, and is read the same otherwise.
#[track_caller]
pub fn assert_strict(strict: &Result<Table>, lenient: &Result<Table>) {
    match lenient {
        Ok(table) if !table.rejected.is_empty() => assert!(strict.is_err(), "{strict:?}\nhides\n{table:?}"),
        _ => assert_same(strict, lenient),
    }
}
