//! Multi-record files, against lines that are built one at a time.

use std::sync::Arc;

use arrow::array::{ArrayRef, Decimal128Array, Int64Array, StringArray};
use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use proptest::prelude::*;
use rawflow_formats::dsv::{Dialect, Quoting};
use rawflow_formats::order::families;
use rawflow_formats::records::{Align, FILE, Field, Forest, Layout, Line, Printer, Reader, Record, Wanted, weave};
use rawflow_formats::simd::Level;
use rawflow_formats::text::Charset;

use crate::rows::{Random, Rows, some_types};
use crate::{Table, reference, seeded};

const MONEY: DataType = DataType::Decimal128(19, 2);

#[derive(Clone)]
enum Value {
    Null,
    Text(String),
    /// In cents, if its field is money.
    Number(i64),
}

fn dialect(random: &mut Random, is_fixed: bool) -> Dialect {
    Dialect {
        delimiter: Some(random.pick(&[",", ",", ";", "||"]).into()),
        row_delimiter: Some(random.pick(&["\n", "\n", "\r\n", "~"]).into()),
        quote: (!is_fixed).then(|| random.pick(b"\"'")),
        quoting: random.pick(&[Quoting::Needed, Quoting::Needed, Quoting::Strings, Quoting::All]),
        null_value: random.pick(&["", "", "NULL"]).into(),
        charset: Charset::new(random.pick(&["utf-8", "utf-8", "windows-1252"])).unwrap(),
        ..Dialect::default()
    }
}

fn field(random: &mut Random, is_fixed: bool) -> Field {
    let data_type = random.pick(&[DataType::Utf8, DataType::Utf8, DataType::Int64, MONEY]);
    let mut field =
        Field { implied_decimals: (data_type == MONEY && random.one_in(2)).then_some(2), ..Field::default() };
    if is_fixed || random.one_in(4) {
        field.width = Some(random.pick(&[5, 6, 16, 22, 33, 70]));
        (field.align, field.pad) =
            random.pick(&[(None, None), (None, None), (Some(Align::Left), None), (Some(Align::Right), Some(b'*'))]);
    }
    Field { data_type: Some(data_type), ..field }
}

/// Each record has a constant of its own, all in the same place.
fn layout(random: &mut Random) -> Arc<Layout> {
    let is_fixed = random.one_in(3);
    let (prefix, suffix) = random.pick(&[("", ""), ("", ""), ("", ""), ("«", ""), ("", "/")]);
    let (dialect, records) = (dialect(random, is_fixed), vec![Record::default()]);
    let mut layout =
        Layout { records, dialect, is_fixed, prefix: prefix.into(), suffix: suffix.into(), fill: None, rejects: false };
    let lead = Vec::from_iter((0..random.below(2)).map(|_| field(random, is_fixed)));
    for number in 1..2 + random.below(5) {
        let open = layout.lineage(number - 1).filter(|&record| !layout.records[record].is_once);
        let (parent, name) = (random.pick(&Vec::from_iter(open)), format!("R{number}"));
        let mut fields = [&lead[..], &[Field { constant: Some(name.clone()), ..Field::default() }]].concat();
        fields.extend((0..random.below(4)).map(|_| field(random, is_fixed)));
        layout.records[parent].children.push(number);
        layout.records.push(Record { name, parent, children: Vec::new(), is_once: random.one_in(4), fields });
    }
    Arc::new(layout)
}

/// One that fits its field, and has no padding at its ends. Of `awkward` texts, one may need quotes.
fn value(random: &mut Random, field: &Field, layout: &Layout, awkward: usize) -> Value {
    let width = field.width.unwrap_or(150);
    if field.constant.is_some() || random.one_in(10) {
        return field.constant.clone().map_or(Value::Null, Value::Text);
    }
    if field.data_type != Some(DataType::Utf8) {
        let digits = 1 + random.below(18.min(width - 2));
        return Value::Number(random.pick(&[1, -1]) * random.below(10_usize.pow(digits as u32)) as i64);
    }
    let mut pieces = vec!["a", "a", "é", "R1", "x y", "0", "0123456789abcdefghij"];
    if random.one_in(awkward) {
        pieces.extend([",", ";", "|", "\"", "'"]);
        if !layout.is_fixed && layout.prefix.is_empty() && layout.suffix.is_empty() {
            pieces.extend(["\n", "\r\n", "~"]);
        }
    }
    let mut text = String::new();
    for _ in 0..random.below(6) {
        let piece = random.pick(&pieces);
        text += if text.len() + piece.len() <= width { piece } else { "" };
    }
    if text.is_empty() && field.width.is_some() { Value::Null } else { Value::Text(text) }
}

/// A value as it stands in the file, but for quotes.
fn spelling(value: &Value, field: &Field, dialect: &Dialect) -> Option<String> {
    let text = match value {
        Value::Null if field.width.is_none() => return None,
        Value::Null => dialect.null_value.clone(),
        Value::Text(text) => text.clone(),
        Value::Number(cents) if field.data_type == Some(MONEY) && field.implied_decimals.is_none() => {
            format!("{}{}.{:02}", if *cents < 0 { "-" } else { "" }, cents.abs() / 100, cents.abs() % 100)
        }
        Value::Number(number) => number.to_string(),
    };
    let room = field.width.map_or(0, |width| width - dialect.charset.encode(&text).unwrap().len());
    let is_right = field.align.map_or(field.data_type != Some(DataType::Utf8), |align| align == Align::Right);
    Some(match (value, is_right, field.pad) {
        (_, false, _) => text + &" ".repeat(room),
        (Value::Null, ..) => " ".repeat(room) + &text,
        (_, _, Some(_)) => "*".repeat(room) + &text,
        (Value::Number(..0), ..) => format!("-{}{}", "0".repeat(room), &text[1..]),
        _ => "0".repeat(room) + &text,
    })
}

/// A random file, as tables and as text.
struct File {
    forest: Forest,
    /// For each record, its rows.
    rows: Vec<Vec<Vec<Value>>>,
    /// Each line, with its record.
    lines: Vec<(usize, String)>,
}

impl File {
    fn new(random: &mut Random) -> Self {
        let layout = layout(random);
        let mut file =
            Self { forest: Forest::new(&layout), rows: vec![Vec::new(); layout.records.len()], lines: Vec::new() };
        let awkward = random.pick(&[1, 30, 10_000]);
        file.add_children(random, FILE, awkward);
        for (rows, values) in file.forest.records.iter_mut().zip(&file.rows) {
            rows.count = values.len();
            rows.starts.push(rows.count as u32);
            rows.closed = 0..rows.count;
        }
        file
    }

    fn add_children(&mut self, random: &mut Random, parent: usize, awkward: usize) {
        let layout = self.forest.layout.clone();
        for &child in &layout.records[parent].children {
            let (record, most) = (&layout.records[child], if parent == FILE { 100 } else { 4 });
            self.forest.records[child].starts.push(self.rows[child].len() as u32);
            for _ in 0..if record.is_once { 1 } else { random.below(most) } {
                let row = Vec::from_iter(record.fields.iter().map(|field| value(random, field, &layout, awkward)));
                self.lines.push((child, self.line(&record.fields, &row)));
                self.rows[child].push(row);
                self.add_children(random, child, awkward);
            }
        }
    }

    fn line(&self, fields: &[Field], row: &[Value]) -> String {
        let Layout { dialect, is_fixed, prefix, suffix, .. } = &*self.forest.layout;
        let (texts, end) = (row.iter().zip(fields).map(|(value, field)| spelling(value, field, dialect)), self.end());
        if *is_fixed {
            return format!("{prefix}{}{suffix}{end}", String::from_iter(texts.flatten()));
        }
        let is_text = Vec::from_iter(fields.iter().map(|field| !field.value_type().is_some_and(|it| it.is_numeric())));
        let line = reference::write(&[texts.collect()], &is_text, dialect).unwrap();
        format!("{prefix}{}{suffix}{end}", line.strip_suffix(end).unwrap())
    }

    fn end(&self) -> &str {
        self.forest.layout.dialect.row_delimiter.as_deref().unwrap()
    }

    /// `None` for a constant.
    fn column(&self, record: usize, field: usize) -> Option<ArrayRef> {
        let values = self.rows[record].iter().map(|row| &row[field]);
        let numbers = values.clone().map(|value| if let Value::Number(number) = value { Some(*number) } else { None });
        let texts = values.map(|value| if let Value::Text(text) = value { Some(text) } else { None });
        Some(match self.forest.layout.records[record].fields[field].data_type.as_ref()? {
            DataType::Utf8 => Arc::new(StringArray::from_iter(texts)),
            DataType::Int64 => Arc::new(Int64Array::from_iter(numbers)),
            _ => Arc::new(Decimal128Array::from_iter(numbers.map(|cents| cents.map(i128::from))).with_data_type(MONEY)),
        })
    }

    fn assert_prints(&self, random: &mut Random) {
        let (forest, layout) = (&self.forest, &self.forest.layout);
        for level in Level::available() {
            let printer = Printer::new(layout, level);
            let print = |(record, own): (usize, &Record)| match self.rows[record].len() {
                0 => Default::default(),
                rows => {
                    let columns = Vec::from_iter((0..own.fields.len()).map(|field| self.column(record, field)));
                    printer.lines(record, &columns, rows).unwrap()
                }
            };
            let lines = Vec::from_iter(layout.records.iter().enumerate().map(print));
            for &top in layout.records[FILE].children.iter().filter(|&&top| !self.rows[top].is_empty()) {
                let own = Vec::from_iter(self.lines.iter().filter(|(record, _)| layout.family(top).contains(record)));
                let group = |lines: &[&(usize, String)]| {
                    layout.dialect.charset.encode(&String::from_iter(lines.iter().map(|line| &*line.1))).unwrap()
                };
                let groups = Vec::from_iter(own.chunk_by(|_, next| next.0 != top).map(group));
                for rows in random.cuts(groups.len()) {
                    let (expected, mut ends) = (&groups[rows.clone()], random.one_in(2).then(Vec::new));
                    let text = weave(forest, &lines, top, rows, ends.as_mut());
                    let shown = |text: &[u8]| text.escape_ascii().to_string();
                    assert_eq!(shown(&text), shown(&expected.concat()), "{level:?}, {layout:?}");
                    let sizes = (1..=expected.len()).map(|count| expected[..count].iter().map(Vec::len).sum::<usize>());
                    assert!(ends.is_none_or(|ends| ends.into_iter().eq(sizes)));
                }
            }
        }
    }

    /// A blank line sends its block to the general parser. One stands before one in `blanks` lines.
    fn assert_reads(&self, random: &mut Random, blanks: usize) {
        let (layout, mut text, mut expected, mut number) = (&self.forest.layout, String::new(), Vec::new(), 0);
        for (record, line) in &self.lines {
            let blank = random.one_in(blanks).then_some((Line::BLANK, self.end()));
            for (record, line) in blank.into_iter().chain([(*record as u32, &**line)]) {
                expected.push((record, number));
                number += line.matches(self.end().trim_start_matches('\r')).count() as u32;
                text += line;
            }
        }
        let (mut wanted, mut columns) = (Vec::new(), Vec::new());
        for (record, own) in layout.records.iter().enumerate() {
            for (field, column) in (0..own.fields.len()).filter_map(|field| Some((field, self.column(record, field)?)))
            {
                wanted.push(Wanted { record, field, is_number: column.data_type().is_numeric() });
                columns.push(column);
            }
        }
        let table = Table::new(&layout.dialect, 0);
        let specs = table.declared(&Vec::from_iter(columns.iter().map(|column| column.data_type().clone())));
        let wanted = Vec::from_iter(wanted.into_iter().zip(&specs));
        for level in Level::available() {
            let reader = Reader::detect(layout, text.as_bytes(), layout.dialect.charset, 0, level).unwrap();
            let decoded = table.with_chunk(text.as_bytes(), |chunk| reader.decode(chunk, &wanted)).unwrap();
            let lines = Vec::from_iter(decoded.lines.iter().map(|line| (line.record, line.number)));
            decoded.columns.iter().for_each(|column| column.to_data().validate_full().unwrap());
            assert_eq!((&lines, &decoded.columns), (&expected, &columns), "{level:?}, {layout:?}");
        }
    }
}

proptest! {
    #![proptest_config(seeded(120))]

    #[test]
    fn woven_lines_match_the_reference(seed: u64) {
        let random = &mut Random(seed);
        File::new(random).assert_prints(random);
    }

    #[test]
    fn both_parsers_read_what_was_written(seed: u64) {
        let random = &mut Random(seed);
        let file = File::new(random);
        for blanks in [usize::MAX, 200, 2] {
            file.assert_reads(random, blanks);
        }
    }
}

proptest! {
    #![proptest_config(seeded(300))]

    /// Rows have a last key of their own, which plays no part. A lone `bigint` without nulls has a faster path.
    #[test]
    fn families_match_a_search(seed: u64, keys in 1..3_usize, count in 1..60_usize, is_plain: bool, has_orphans: bool) {
        let random = &mut Random(seed);
        let types = some_types(random, keys);
        let drawn = Rows::random(random, &types, count).batch;
        let mut key = |key: usize| -> (ArrayRef, SortOptions) {
            if is_plain || key == keys {
                (Arc::new(Int64Array::from_iter_values((0..count).map(|_| random.below(12) as i64))), SortOptions::default())
            } else {
                (drawn.column(key).clone(), SortOptions::new(random.one_in(2), random.one_in(2)))
            }
        };
        let all = Vec::from_iter((0..=keys).map(&mut key));
        let (shared, rows) = (Rows::new(all[..keys].to_vec(), Vec::new()), Rows::new(all, Vec::new()));
        let (split, is_kin) = (random.below(count + 1), |one: usize, other: usize| shared.compare(one, other).is_eq());
        let (mut parents, mut children) = (rows.in_order(0..split), rows.in_order(split..count));
        parents.dedup_by(|one, other| is_kin(*one, *other));
        let has_parent = |&child: &usize| parents.iter().any(|&parent| is_kin(parent, child));
        children.retain(|child| has_orphans || has_parent(child));

        let start = |&parent: &usize| children.iter().filter(|&&child| shared.compare(child, parent).is_lt()).count();
        let starts = parents.iter().map(start).chain([children.len()]).map(|start| start as u32);
        let expected = children.iter().position(|child| !has_parent(child)).map_or(Ok(starts.collect()), Err);
        prop_assert_eq!(families(&rows.part(random, &parents), &rows.part(random, &children), keys), expected);
    }
}
