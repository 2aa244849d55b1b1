//! Whole lines to Arrow: each line's record is found, and then each wanted field is parsed in its own loop.

use std::sync::Arc;

use arrow::array::ArrayRef;

use super::cells::Block;
use super::kinds::{Bytes, Fields, Kind, Kinds, is_mark};
use super::{FILE, Layout};
use crate::dsv::read::{self as dsv, BLOCK_BYTES, Chunk, Found, PADDING, Rewritten, Row, Simple, Syntax, malformed};
use crate::error::shown;
use crate::simd::Level;
use crate::text::{Cells, Charset, ColumnReader, ColumnSpec, Evidence, Rejected};
use crate::{Error, Result};

#[derive(Debug, Clone, Copy)]
pub struct Line {
    /// A record's number, or one of the two below.
    pub record: u32,
    /// Counted from the chunk's first line, which is 0.
    pub number: u32,
}

impl Line {
    pub const BLANK: u32 = FILE as u32;
    pub const FILLER: u32 = u32::MAX;
}

/// A field to read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Wanted {
    pub record: usize,
    pub field: usize,
    /// Whether zeros before it are padding.
    pub is_number: bool,
}

pub struct Decoded {
    /// Among them are those that were rejected for a value, which is null in its column. Others count as blank.
    pub lines: Vec<Line>,
    pub columns: Vec<ArrayRef>,
    /// By line.
    pub rejected: Vec<Rejected>,
}

pub struct Reader {
    layout: Arc<Layout>,
    kinds: Kinds,
    filler: Option<Vec<u8>>,
    /// How a line divides into fields, once its prefix and suffix are off.
    syntax: Syntax,
    /// How the file divides into lines, and where the first one is.
    pub table: Arc<dsv::Layout>,
    level: Level,
}

/// The lines of a chunk so far, and the fields of those in the current block.
struct Survey {
    lines: Vec<Line>,
    /// Where each line starts.
    starts: Vec<u32>,
    bounds: Vec<Vec<u32>>,
}

impl Survey {
    #[inline(always)]
    fn push(&mut self, record: u32, start: usize) {
        self.lines.push(Line { record, number: self.lines.len() as u32 });
        self.starts.push(start as u32);
    }
}

/// The row of a record in a block, its field, and what is wrong with it.
type Refusal = (Wanted, usize, Error);

/// Whether a value as the file has it is a mark in quotes, or with spaces or a line's CR after it.
fn is_dressed_mark(value: &[u8], mark: &[u8], quote: Option<u8>, ends_line: bool) -> bool {
    match value.strip_suffix(b"\r").filter(|_| ends_line).unwrap_or(value) {
        [first, inner @ .., _] if Some(*first) == quote => is_mark(inner, mark),
        bare => is_mark(bare, mark),
    }
}

impl Reader {
    /// Refuses a layout whose records cannot be told apart.
    pub fn check(layout: &Layout) -> Result<()> {
        Kinds::new(layout).map(drop)
    }

    /// `start` is the file's first text, after any byte order mark.
    pub fn detect(
        layout: &Arc<Layout>,
        start: &[u8],
        charset: Charset,
        skip_rows: usize,
        level: Level,
    ) -> Result<Self> {
        let (dialect, has_delimiters) =
            (&layout.dialect, !layout.is_fixed && layout.records.iter().any(|record| record.fields.len() > 1));
        if charset.is_utf16() && layout.is_fixed {
            return Err(Error::new("this file is in UTF-16, which has no fixed widths"));
        }
        let row_delimiter = dsv::row_delimiter(start, dialect, dialect.quote.filter(|_| !layout.is_by_line()));
        let mut ends = memchr::memmem::find_iter(start, row_delimiter).map(|end| end + row_delimiter.len());
        let mut data_start = skip_rows.checked_sub(1).map_or(0, |last| ends.nth(last).unwrap_or(start.len()));
        let mut delimiter = dialect.delimiter.clone().map(String::into_bytes);
        if let Some(end) = ends.next().filter(|_| has_delimiters)
            && let Some(named) = dsv::separator_line(&start[data_start..end - row_delimiter.len()])
        {
            (delimiter, data_start) = (delimiter.or(Some(vec![named])), end);
        }
        let with = |delimiter: Vec<u8>| -> Result<Self> {
            let (row_delimiter, quote) = (row_delimiter.to_vec(), dialect.quote);
            let syntax = Syntax { delimiter, row_delimiter, quote, escape: None, comment: None, trim: false };
            let lines = Syntax { quote: quote.filter(|_| !layout.is_by_line()), ..syntax.clone() };
            let table = dsv::Layout::of_lines(lines, charset, &start[..data_start], layout.rejects);
            let (kinds, filler) = (Kinds::new(layout)?, layout.filler().map(String::into_bytes));
            Ok(Self { layout: layout.clone(), kinds, filler, syntax, table: Arc::new(table), level })
        };
        if delimiter.is_some() || !has_delimiters {
            return with(delimiter.unwrap_or(vec![dialect.usual_delimiter]));
        }
        let others = dsv::DELIMITERS.into_iter().filter(|&mark| mark != dialect.usual_delimiter);
        let mut readers = [dialect.usual_delimiter]
            .into_iter()
            .chain(others)
            .map(|mark| with(vec![mark]))
            .collect::<Result<Vec<_>>>()?;
        // The last line may be cut short.
        let sample = &start[data_start..];
        let (whole, lines) =
            (readers[0].table.syntax.cut(sample, level), |reader: &Self, text| reader.survey(text).map(drop));
        let sample = if whole > 0 { &sample[..whole] } else { &[sample, row_delimiter].concat() };
        let understood = Vec::from_iter(
            readers
                .iter()
                .map(|reader| lines(reader, sample).map_or_else(|error| error.line.unwrap_or(0), |()| u64::MAX)),
        );
        let fitting = Vec::from_iter(
            readers
                .iter()
                .zip(&understood)
                .filter(|(_, lines)| **lines == u64::MAX)
                .map(|(reader, _)| reader.delimiter()),
        );
        if let [one, other, ..] = fitting[..]
            && [one, other].iter().all(|mark| sample.contains(&mark[0]))
        {
            return Err(Error::new(format!("{} and {} fit equally well between the fields", shown(one), shown(other)))
                .help("set `delimiter`"));
        }
        Ok(readers
            .swap_remove((0..readers.len()).min_by_key(|&reader| std::cmp::Reverse(understood[reader])).unwrap_or(0)))
    }

    /// For text that the layout has written, in UTF-8.
    pub fn of_own_text(layout: &Arc<Layout>, level: Level) -> Result<Self> {
        let (delimiter, row_delimiter) =
            (Some(layout.dialect.delimiter_or_usual()), layout.dialect.row_delimiter.as_deref().unwrap_or("\n"));
        let own = Layout {
            dialect: crate::dsv::Dialect { delimiter, ..layout.dialect.clone() },
            rejects: false,
            ..Layout::clone(layout)
        };
        Self::detect(&Arc::new(own), row_delimiter.as_bytes(), layout.dialect.charset, 0, level)
    }

    pub fn layout(&self) -> &Arc<Layout> {
        &self.layout
    }

    pub(super) fn may_confuse(&self, record: usize) -> bool {
        self.kinds.may_confuse(record, &self.layout)
    }

    /// The record of each of these whole lines. An error's line is counted from 0.
    pub(super) fn survey(&self, text: &[u8]) -> Result<Vec<Line>> {
        let (lines, padded) = (self.syntax.count_lines(text), [text, &[0; PADDING]].concat());
        self.for_each_block(Chunk { padded: &padded, length: text.len(), first_line: 0, lines }, |_| Ok(()))
    }

    pub fn delimiter(&self) -> &[u8] {
        if self.layout.is_fixed { b"" } else { &self.syntax.delimiter }
    }

    /// The chunk's text and [`PADDING`] with each line that is of no record made blank, if there is one and it may be
    /// rejected. Where tables nest it may not, since its children would seem to be another's.
    fn sifted(&self, chunk: Chunk, rejected: &mut Vec<Rejected>) -> Option<Vec<u8>> {
        let is_flat = self.layout.records.iter().all(|record| record.parent == FILE);
        let (mut text, mut rest) = (Vec::new(), chunk);
        while let Some(error) =
            (self.layout.rejects && is_flat).then(|| self.for_each_block(rest, |_| Ok(())).err()).flatten()
        {
            let (mut error, mut lines) = (error, 0);
            // Bad bytes and prefixes are looked for first, so an earlier line may be bad too.
            let start = loop {
                lines = error.line.map_or(lines, |line| line - rest.first_line);
                let (start, ..) = self.lines(rest, 0).nth(lines as usize)?;
                match self.for_each_block(Chunk { length: start, lines, ..rest }, |_| Ok(())) {
                    Err(earlier) if earlier.line < error.line => error = earlier,
                    _ => break start,
                }
            };
            // A line end in quotes does not end it, or the rest of that value would be read as records.
            let (syntax, row) = (&self.table.syntax, &rest.padded[start..rest.length]);
            let row = &row[..syntax.extent(&syntax.read_row(row, &mut Row::default()), row)];
            let (next, own_lines) = (start + row.len(), syntax.count_lines(row));
            rejected.push(Rejected { error, column: None, text: syntax.without_line_end(row).to_vec() });
            text.extend_from_slice(&rest.padded[..start]);
            text.extend(syntax.row_delimiter.repeat(own_lines as usize));
            rest = Chunk {
                padded: &rest.padded[next..],
                length: rest.length - next,
                first_line: rest.first_line + lines + own_lines,
                lines: rest.lines - lines - own_lines,
            };
        }
        (!rejected.is_empty()).then(|| [&text, &rest.padded[..rest.length], &[0; PADDING]].concat())
    }

    /// Leaves one blank line for each that was [sifted](Self::sifted) out, however many line ends it had in quotes.
    fn drop_continuations(&self, lines: &mut Vec<Line>, sifted: &[Rejected], first_line: u64) {
        if sifted.is_empty() {
            return;
        }
        let later = |row: &Rejected| {
            let number = row.error.line.unwrap_or(first_line) - first_line;
            number + 1..=number + self.syntax.count_lines(&row.text)
        };
        let mut later = sifted.iter().flat_map(later).peekable();
        lines.retain(|line| later.next_if_eq(&u64::from(line.number)).is_none());
    }

    pub fn decode(&self, chunk: Chunk, wanted: &[(Wanted, &ColumnSpec)]) -> Result<Decoded> {
        let (mut copy, mut scratch, mut rejected, mut misfits) =
            (Rewritten::default(), Vec::new(), Vec::new(), Vec::new());
        let sifted = self.sifted(chunk, &mut rejected);
        let chunk = sifted.as_ref().map_or(chunk, |text| Chunk { padded: text, length: text.len() - PADDING, ..chunk });
        let readers = wanted.iter().map(|(_, spec)| ColumnReader::new(spec, chunk.lines as usize, self.level));
        let (mut readers, mut rows) = (Vec::from_iter(readers), vec![0; self.layout.records.len()]);
        let mut lines = self.for_each_block(chunk, |block| {
            for (reader, &(wanted, _)) in readers.iter_mut().zip(wanted) {
                let reject = |(row, error)| misfits.push((wanted, rows[wanted.record] + row, error));
                self.with_cells(block, wanted, &mut copy, |cells| {
                    match self.layout.rejects && !self.layout.records[wanted.record].is_once {
                        true => reader.append_all(cells, &mut scratch, reject),
                        false => reader.append(cells, &mut scratch),
                    }
                })?;
            }
            let counts = block
                .bounds
                .iter()
                .zip(&self.layout.records)
                .map(|(bounds, record)| bounds.len() / (record.fields.len() + 1));
            rows.iter_mut().zip(counts).for_each(|(rows, count)| *rows += count);
            Ok(())
        })?;
        let misfits = self.with_their_lines(misfits, &lines, chunk);
        self.drop_continuations(&mut lines, &rejected, chunk.first_line);
        rejected.extend(misfits);
        rejected.sort_by_key(|rejected| (rejected.error.line, rejected.error.column));
        rejected.dedup_by_key(|rejected| rejected.error.line);
        Ok(Decoded { lines, columns: readers.into_iter().map(ColumnReader::finish).collect::<Result<_>>()?, rejected })
    }

    /// Each value's row is counted among its record's in the chunk.
    fn with_their_lines(&self, misfits: Vec<Refusal>, lines: &[Line], chunk: Chunk) -> Vec<Rejected> {
        if misfits.is_empty() {
            return Vec::new();
        }
        let (starts, mut own) = (
            Vec::from_iter(self.lines(chunk, 0).map(|line| line.0).chain([chunk.length])),
            vec![Vec::new(); self.layout.records.len()],
        );
        lines
            .iter()
            .enumerate()
            .for_each(|(place, line)| own.get_mut(line.record as usize).into_iter().for_each(|own| own.push(place)));
        let rejected = |(Wanted { record, field, .. }, row, error): Refusal| {
            let place: usize = own[record][row];
            let (first, next) =
                (lines[place].number, lines.get(place + 1).map_or(starts.len() - 1, |next| next.number as usize));
            let text = self.syntax.without_line_end(&chunk.padded[starts[first as usize]..starts[next]]).to_vec();
            let error = error.at_line(chunk.first_line + u64::from(first)).at_column(field + 1);
            Rejected { error, column: Some(self.layout.records[record].fields[field].name.clone()), text }
        };
        misfits.into_iter().map(rejected).collect()
    }

    /// Adds these fields' values to their evidence.
    pub fn observe(&self, chunk: Chunk, wanted: &mut [(Wanted, Evidence)]) -> Result<Vec<Line>> {
        let (mut copy, mut rejected) = (Rewritten::default(), Vec::new());
        let sifted = self.sifted(chunk, &mut rejected);
        let chunk = sifted.as_ref().map_or(chunk, |text| Chunk { padded: text, length: text.len() - PADDING, ..chunk });
        let mut lines = self.for_each_block(chunk, |block| {
            wanted.iter_mut().try_for_each(|(wanted, evidence)| {
                let style = self.layout.records[wanted.record].fields[wanted.field].style(&self.layout.dialect.style);
                self.with_cells(block, *wanted, &mut copy, |cells| {
                    evidence.observe_all(cells, &style);
                    Ok(())
                })
            })
        })?;
        self.drop_continuations(&mut lines, &rejected, chunk.first_line);
        Ok(lines)
    }

    fn with_cells(
        &self,
        block: Block,
        wanted: Wanted,
        copy: &mut Rewritten,
        work: impl FnOnce(&Cells) -> Result<(), (usize, Error)>,
    ) -> Result<(), Refusal> {
        if block.bounds[wanted.record].is_empty() {
            return Ok(());
        }
        let field = (wanted.record, &self.layout.records[wanted.record].fields[..], wanted.field);
        let cells = block.cells(field, wanted.is_number, &self.layout.dialect, copy);
        cells.and_then(|cells| work(&cells)).map_err(|(row, error)| (wanted, row, error))
    }

    fn locate(&self, error: Error, chunk: Chunk, at: usize) -> Error {
        error.at_line(chunk.first_line + self.syntax.count_lines(&chunk.padded[..at]))
    }

    fn for_each_block(&self, chunk: Chunk, mut visit: impl FnMut(Block) -> Result<(), Refusal>) -> Result<Vec<Line>> {
        if let Err(error) = simdutf8::compat::from_utf8(&chunk.padded[..chunk.length]) {
            return Err(self.locate(self.table.bad_bytes(), chunk, error.valid_up_to()));
        }
        let bare = self.without_wrapping(chunk)?;
        let chunk = bare.as_ref().map_or(chunk, |bare| Chunk { padded: bare, length: bare.len() - PADDING, ..chunk });
        let (lines, bounds) = (chunk.lines as usize, vec![Vec::new(); self.layout.records.len()]);
        let mut survey = Survey { lines: Vec::with_capacity(lines), starts: Vec::with_capacity(lines), bounds };
        let (mut at, mut index, mut copy) = (0, Vec::new(), Rewritten::default());
        // The fast parser leaves doubled quotes in a value, so it cannot find a constant that has one.
        let has_quote = |kind: &Kind| {
            kind.marks.iter().any(|(_, mark)| self.syntax.quote.is_some_and(|quote| mark.contains(&quote)))
        };
        let simple = self.syntax.simple(b"").filter(|_| !self.layout.is_fixed && !self.kinds.0.iter().any(has_quote));
        while at < chunk.length {
            let (first, is_fixed) = (survey.lines.len(), self.layout.is_fixed);
            let mut block =
                Block { data: chunk.padded, bounds: &[], is_fixed, quote: None, has_escapes: false, has_cr: false };
            let mut outcome =
                simple.and_then(|simple| self.index(simple, chunk, at, &mut index, &mut survey, &mut block)).map(Ok);
            if outcome.is_none() {
                survey.lines.truncate(first);
                survey.starts.truncate(first);
                survey.bounds.iter_mut().for_each(Vec::clear);
                outcome = Some(if is_fixed {
                    self.measure(chunk, at, &mut survey)
                } else {
                    self.rewrite(chunk, at, &mut copy, &mut survey)
                });
                if !is_fixed {
                    copy.text.extend([0; PADDING]);
                    block = Block { data: &copy.text, quote: Some(Rewritten::QUOTE), ..block };
                }
            }
            // The lines before a malformed one come first, so that an earlier fault is the one reported.
            visit(Block { bounds: &survey.bounds, ..block }).map_err(|(wanted, row, error)| {
                let mut own =
                    (first..survey.lines.len()).filter(|&line| survey.lines[line].record as usize == wanted.record);
                let start = own.nth(row).map_or(at, |line| survey.starts[line] as usize);
                self.locate(error, chunk, start).at_column(wanted.field + 1)
            })?;
            at = outcome.unwrap_or(Ok(chunk.length))?;
            survey.bounds.iter_mut().for_each(Vec::clear);
        }
        if survey.lines.len() != lines {
            // Some value has a line end in it.
            for line in 1..survey.lines.len() {
                let before = &chunk.padded[survey.starts[line - 1] as usize..survey.starts[line] as usize];
                survey.lines[line].number = survey.lines[line - 1].number + self.syntax.count_lines(before) as u32;
            }
        }
        Ok(survey.lines)
    }

    /// Each line from `at` on: where it starts, its text without the line end, and where the next starts.
    fn lines<'a>(&'a self, chunk: Chunk<'a>, at: usize) -> impl Iterator<Item = (usize, &'a [u8], usize)> {
        let (end, mut next) = (&self.syntax.row_delimiter, at);
        memchr::memmem::find_iter(&chunk.padded[at..chunk.length], end).map(move |found| {
            let start = std::mem::replace(&mut next, at + found + end.len());
            let text = &chunk.padded[start..at + found];
            (start, text.strip_suffix(b"\r").filter(|_| end == b"\n").unwrap_or(text), next)
        })
    }

    /// The same lines and [`PADDING`], without their prefixes and suffixes, if they have any.
    fn without_wrapping(&self, chunk: Chunk) -> Result<Option<Vec<u8>>> {
        let (prefix, suffix) = (self.layout.prefix.as_bytes(), self.layout.suffix.as_bytes());
        if prefix.is_empty() && suffix.is_empty() {
            return Ok(None);
        }
        let mut bare = Vec::with_capacity(chunk.length + PADDING);
        for (start, line, _) in self.lines(chunk, 0) {
            let without_suffix = |line: &'_ [u8]| {
                [line, line.trim_ascii_end()].into_iter().find_map(|line| line.strip_suffix(suffix)).map(<[u8]>::len)
            };
            let lacking = |what: &str, mark: &[u8]| {
                let message = format!("this line lacks its `{what}`, {}: {}", shown(mark), shown(line));
                self.locate(Error::new(message), chunk, start)
            };
            if !line.is_empty() {
                let rest = line.strip_prefix(prefix).ok_or_else(|| lacking("line_prefix", prefix))?;
                bare.extend_from_slice(&rest[..without_suffix(rest).ok_or_else(|| lacking("line_suffix", suffix))?]);
            }
            bare.extend_from_slice(&self.syntax.row_delimiter);
        }
        bare.extend([0; PADDING]);
        Ok(Some(bare))
    }

    /// Reads a block of delimited lines, if each is plainly of one record. Returns where they end.
    fn index(
        &self,
        simple: Simple,
        chunk: Chunk,
        at: usize,
        bounds: &mut Vec<u32>,
        survey: &mut Survey,
        block: &mut Block,
    ) -> Option<usize> {
        let (data, quote) = (chunk.padded, self.syntax.quote);
        let found = simple.index(data, at, chunk.length, bounds, self.level).filter(|found| found.rows > 0)?;
        let (mut rest, mut has_cr) = (&bounds[..found.bounds], false);
        // Each turn takes fields up to a line end. If it passes over one, the lines run out before the turns do.
        for _ in 0..found.rows {
            let has = |(field, mark): &(usize, Vec<u8>)| {
                let Some(&[start, next]) = rest.get(*field..field + 2) else { return false };
                let value = &data[start as usize..next as usize - 1];
                match value.len() == mark.len() {
                    true => mark.iter().zip(value).all(|(ours, theirs)| ours == theirs),
                    false => is_dressed_mark(value, mark, quote, data[next as usize - 1] == b'\n'),
                }
            };
            let kind = self.kinds.0.iter().find(|kind| kind.marks.iter().all(has)).filter(|kind| !kind.has_rival)?;
            let (start, end) = (rest[0] as usize, *rest.get(kind.size)? as usize);
            let ends_in_cr = simple.newline == b'\n' && end - start > 1 && data[end - 2] == b'\r';
            let text = &data[start..end - 1 - usize::from(ends_in_cr)];
            if data[end - 1] != simple.newline || text.len() < kind.size || self.filler.as_deref() == Some(text) {
                return None;
            }
            survey.push(kind.record as u32, start);
            let own = &mut survey.bounds[kind.record];
            match rest.first_chunk::<16>().filter(|_| kind.size < 16) {
                Some(step) => {
                    let length = own.len() + kind.size + 1;
                    own.extend_from_slice(step);
                    own.truncate(length);
                }
                None => own.extend_from_slice(&rest[..=kind.size]),
            }
            (rest, has_cr) = (&rest[kind.size..], has_cr | ends_in_cr);
        }
        *block = Block { quote, has_escapes: found.has_escapes, has_cr, ..*block };
        Some(rest[0] as usize)
    }

    /// Reads a block of delimited lines with the general parser, and returns where they end.
    fn rewrite(&self, chunk: Chunk, mut at: usize, out: &mut Rewritten, survey: &mut Survey) -> Result<usize> {
        let (mut row, stop) = (Row::default(), chunk.length.min(at + BLOCK_BYTES));
        out.clear();
        while at < stop {
            let (start, rest) = (at, &chunk.padded[at..chunk.length]);
            let found = self.syntax.read_row(rest, &mut row);
            let Found::Row(length) = found else {
                let (error, place) = malformed(&found, rest);
                return Err(self.locate(error.at_column(row.len().max(1)), chunk, start + place));
            };
            at += length;
            let text = &rest[..length - self.syntax.row_delimiter.len()];
            let text = text.strip_suffix(b"\r").unwrap_or(text);
            if self.filler.as_deref() == Some(text) {
                survey.push(Line::FILLER, start);
                continue;
            }
            let line = Fields { text, values: row.fields().map(|(text, _)| text).collect() };
            let kind = self.kinds.choose(&line, row.is_empty(), &self.layout);
            let Some(kind) = kind.map_err(|error| self.locate(error, chunk, start))? else {
                survey.push(Line::BLANK, start);
                continue;
            };
            survey.push(kind.record as u32, start);
            let first = out.bounds.len() - 1;
            row.fields().take(kind.size).for_each(|(text, quoted)| out.push(text, quoted));
            survey.bounds[kind.record].extend_from_slice(&out.bounds[first..]);
        }
        Ok(at)
    }

    /// Reads a block of fixed-width lines, and returns where they end.
    fn measure(&self, chunk: Chunk, at: usize, survey: &mut Survey) -> Result<usize> {
        let (charset, mut places) = (self.table.charset, Vec::new());
        for (start, text, next) in self.lines(chunk, at) {
            let is_ascii = text.is_ascii();
            places.clear();
            if !is_ascii && !charset.is_utf8() {
                // A byte in the middle of a character is given a place in the middle of its UTF-8.
                for (place, character) in String::from_utf8_lossy(text).char_indices() {
                    let width = charset.width(character.encode_utf8(&mut [0; 4]).as_bytes());
                    places.extend((0..width).map(|byte| place + byte.min(1)));
                }
                places.push(text.len());
            }
            let line = Bytes { text, places: &places };
            let kind = match self.filler.as_deref() == Some(text) {
                true => Err(Line::FILLER),
                false => (self.kinds.choose(&line, text.iter().all(|&byte| byte == b' '), &self.layout))
                    .map_err(|error| self.locate(error, chunk, start))?
                    .ok_or(Line::BLANK),
            };
            if let Ok(kind) = kind {
                let splits = |&bound: &usize| text.get(line.place(bound)).is_some_and(|byte| byte & 0xc0 == 0x80);
                if let Some(field) = kind.bounds.iter().position(splits).filter(|_| !is_ascii) {
                    let error = Error::new(format!("field {field} ends in the middle of a character: {}", shown(text)));
                    return Err(self.locate(error.help("widths count bytes; check `charset`"), chunk, start));
                }
                survey.bounds[kind.record].extend(kind.bounds.iter().map(|&bound| (start + line.place(bound)) as u32));
            }
            survey.push(kind.map_or_else(|other| other, |kind| kind.record as u32), start);
            if next >= at + BLOCK_BYTES {
                return Ok(next);
            }
        }
        Ok(chunk.length)
    }
}
