//! Each record's rows are printed on their own, a column at a time, and the lines are then woven together.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, StringArray};

use super::{Forest, Layout, Reader};
use crate::dsv::write::{Encoder, is_text};
use crate::error::shown;
use crate::simd::Level;
use crate::text::Window;
use crate::text::print::Printable;
use crate::{Error, Result};

const STEP: usize = size_of::<Window>();

/// Lines in the file's charset.
#[derive(Default)]
pub struct Lines {
    /// A [`Window`] of scrap follows the last line.
    text: Vec<u8>,
    /// Where each line starts, and the last one ends.
    bounds: Vec<usize>,
}

impl Lines {
    pub fn text(&self) -> &[u8] {
        &self.text[..self.bounds.last().copied().unwrap_or(0)]
    }
}

pub struct Printer {
    layout: Arc<Layout>,
    /// One for each record.
    encoders: Vec<Encoder>,
    /// Unless the layout is only for writing.
    reader: Option<Reader>,
    /// A whole line of it, in UTF-8.
    filler: Option<Vec<u8>>,
}

/// Copies in fixed steps, which need a step of room after both ranges. Returns where the copy ends.
#[inline(always)]
fn copy(from: &[u8], range: Range<usize>, out: &mut [u8], at: usize) -> usize {
    let mut done = 0;
    loop {
        out[at + done..][..STEP].copy_from_slice(&from[range.start + done..][..STEP]);
        done += STEP;
        if done >= range.len() {
            return at + range.len();
        }
    }
}

impl Printer {
    pub fn new(layout: &Arc<Layout>, level: Level) -> Self {
        let encoder = |record: &super::Record| {
            let names = record.fields.iter().map(|field| field.name.clone()).collect();
            Encoder::with_names(&layout.dialect, names, level).wrapped(&layout.prefix, &layout.suffix)
        };
        let encoders = Vec::from_iter(layout.records.iter().map(encoder));
        let filler =
            layout.filler().map(|text| [layout.prefix.as_bytes(), text.as_bytes(), encoders[0].line_ending()].concat());
        Self { encoders, layout: layout.clone(), reader: Reader::of_own_text(layout, level).ok(), filler }
    }

    /// What writes the file's start, and knows its line end.
    pub fn encoder(&self) -> &Encoder {
        &self.encoders[0]
    }

    /// What fills up a file of this many lines.
    pub fn filler(&self, lines: u64) -> Result<Vec<u8>> {
        let (Some(fill), Some(line)) = (&self.layout.fill, self.filler.clone()) else { return Ok(Vec::new()) };
        Ok(self.encoder().transcode(line)?.repeat((lines.next_multiple_of(fill.multiple_of.get()) - lines) as usize))
    }

    /// `values` has the [typed](super::Field::typed) values of each field that is no constant. An error's line, if it
    /// has one, is the row, from 0.
    pub fn lines(&self, record: usize, values: &[Option<ArrayRef>], rows: usize) -> Result<Lines> {
        let (layout, encoder, mut columns) = (&self.layout, &self.encoders[record], Vec::new());
        for (field, values) in layout.records[record].fields.iter().zip(values) {
            let column = match (values, field.constant.as_deref().unwrap_or_default()) {
                (Some(values), _) => (field.printable(values, &layout.dialect)?, is_text(values.data_type())),
                // Empty text would get quotes, to tell it from null.
                (None, "") if layout.dialect.null_value.is_empty() => {
                    (Printable::Text(StringArray::new_null(rows)), true)
                }
                (None, text) => (Printable::Text(StringArray::new_repeated(text, rows)), true),
            };
            if let (Printable::Text(text), true) = (&column.0, layout.is_by_line()) {
                refuse_line_ends(text, &field.name, encoder.row_delimiter())?;
            }
            columns.push(column);
        }
        let mut lines = Lines { text: Vec::new(), bounds: Vec::with_capacity(rows + 1) };
        lines.bounds.push(0);
        lines.text = match layout.is_fixed {
            true => self.side_by_side(columns, rows, &mut lines.bounds),
            false => encoder.format(columns, rows, Some(&mut lines.bounds))?,
        };
        self.check_reading(record, &lines)?;
        if encoder.changes(&lines.text) {
            let (text, mut start) = (std::mem::take(&mut lines.text), 0);
            for end in &mut lines.bounds[1..] {
                lines.text.extend(encoder.transcode(text[std::mem::replace(&mut start, *end)..*end].to_vec())?);
                *end = lines.text.len();
            }
        }
        lines.text.extend([0; STEP]);
        Ok(lines)
    }

    /// Refuses a line that would be read as filler, or as another record's.
    fn check_reading(&self, record: usize, lines: &Lines) -> Result<()> {
        let line = |row: usize| &lines.text[lines.bounds[row]..lines.bounds[row + 1]];
        let mut misread = self
            .filler
            .as_ref()
            .and_then(|filler| Some(((0..lines.bounds.len() - 1).find(|&row| line(row) == filler)?, "filler".into())));
        if let Some(reader) = self.reader.as_ref().filter(|reader| misread.is_none() && reader.may_confuse(record)) {
            let found = reader.survey(&lines.text).map_err(|error| Error { line: None, ..error })?;
            let other = found.iter().position(|line| line.record as usize != record);
            misread =
                other.map(|row| (row, format!("a {} record", self.layout.records[found[row].record as usize].name)));
        }
        misread.map_or(Ok(()), |(row, what): (usize, String)| {
            let error = Error::new(format!("its line would be read as {what}: {}", shown(line(row).trim_ascii_end())));
            Err(error.help("give the record a `text` field that sets it apart").at_line(row as u64))
        })
    }

    fn side_by_side(&self, columns: Vec<(Printable, bool)>, rows: usize, ends: &mut Vec<usize>) -> Vec<u8> {
        let columns = Vec::from_iter(columns.into_iter().map(|(values, _)| values.into_text()));
        let (prefix, ending) = (self.layout.prefix.as_bytes(), self.encoder().line_ending());
        let size: usize = columns.iter().map(|column| column.value_offsets()[rows] as usize).sum();
        let (mut text, mut at) = (vec![0; size + rows * (prefix.len() + ending.len()) + STEP], 0);
        let put = |text: &mut [u8], at: usize, bytes: &[u8]| {
            text[at..at + bytes.len()].copy_from_slice(bytes);
            at + bytes.len()
        };
        let columns = Vec::from_iter(columns.iter().map(|column| (column.value_offsets(), column.value_data())));
        for row in 0..rows {
            at = put(&mut text, at, prefix);
            for &(offsets, bytes) in &columns {
                let value = offsets[row] as usize..offsets[row + 1] as usize;
                let has_room = value.end + STEP <= bytes.len();
                at = if has_room { copy(bytes, value, &mut text, at) } else { put(&mut text, at, &bytes[value]) };
            }
            at = put(&mut text, at, ending);
            ends.push(at);
        }
        text.truncate(at);
        text
    }
}

fn refuse_line_ends(text: &StringArray, name: &str, row_delimiter: &[u8]) -> Result<()> {
    let is_suspect = |bytes: &[u8]| memchr::memchr3(b'\r', b'\n', row_delimiter[0], bytes).is_some();
    // A delimiter may start in the value and end after it.
    let starts_at =
        |value: &[u8], at: usize| value[at..].iter().zip(row_delimiter).all(|(ours, theirs)| ours == theirs);
    let ends_line =
        |value: &str| value.contains(['\r', '\n']) || (0..value.len()).any(|at| starts_at(value.as_bytes(), at));
    let offsets = text.value_offsets();
    if !is_suspect(&text.value_data()[offsets[0] as usize..offsets[text.len()] as usize]) {
        return Ok(());
    }
    text.iter().position(|value| value.is_some_and(ends_line)).map_or(Ok(()), |row| {
        let error = Error::new(format!("{} in {name} would break its line", shown(text.value(row).as_bytes())));
        Err(error.help("replace the line end in its `value`").at_line(row as u64))
    })
}

struct Loom<'a> {
    forest: &'a Forest,
    lines: &'a [Lines],
    out: &'a mut [u8],
}

impl Loom<'_> {
    #[inline(always)]
    fn own_lines(&mut self, record: usize, rows: Range<usize>, at: usize) -> usize {
        let (Lines { text, bounds }, first) = (&self.lines[record], self.forest.records[record].closed.start);
        copy(text, bounds[rows.start - first]..bounds[rows.end - first], self.out, at)
    }

    fn groups(&mut self, record: usize, rows: Range<usize>, mut at: usize, mut ends: Option<&mut Vec<usize>>) -> usize {
        let (forest, records) = (self.forest, &self.forest.layout.records);
        if records[record].children.is_empty() && ends.is_none() {
            return self.own_lines(record, rows, at);
        }
        for row in rows {
            at = self.own_lines(record, row..row + 1, at);
            for &child in &records[record].children {
                at = match forest.records[child].under(row..row + 1) {
                    none if none.is_empty() => at,
                    below if records[child].children.is_empty() => self.own_lines(child, below, at),
                    below => self.groups(child, below, at, None),
                };
            }
            ends.iter_mut().for_each(|ends| ends.push(at));
        }
        at
    }
}

/// The text of these closed rows, each followed by all that is under it. `lines` has each record's closed rows.
/// `ends` is given the end of each group.
pub fn weave(
    forest: &Forest,
    lines: &[Lines],
    record: usize,
    rows: Range<usize>,
    ends: Option<&mut Vec<usize>>,
) -> Vec<u8> {
    let size = |(record, span): (usize, Range<usize>)| {
        let (bounds, first) = (&lines[record].bounds, forest.records[record].closed.start);
        if span.is_empty() { 0 } else { bounds[span.end - first] - bounds[span.start - first] }
    };
    let size: usize = forest.spans(record, rows.clone()).into_iter().enumerate().map(size).sum();
    let mut out = vec![0; size + STEP];
    Loom { forest, lines, out: &mut out }.groups(record, rows, 0, ends);
    out.truncate(size);
    out
}
