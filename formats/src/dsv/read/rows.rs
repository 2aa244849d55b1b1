//! The general parser: any dialect, a row at a time. It defines what a file means; `index` is its fast twin.

use super::{MOST_COLUMNS, Syntax};

/// One row's fields, without quotes and escapes.
#[derive(Debug, Default, Clone)]
pub(crate) struct Row {
    text: Vec<u8>,
    /// Where each field ends in `text`, and whether it was quoted.
    fields: Vec<(usize, bool)>,
    /// Fields far past the limit take no room: they are counted here, and their text joins the last one's.
    excess: usize,
}

impl Row {
    pub fn len(&self) -> usize {
        self.fields.len() + self.excess
    }

    fn end_field(&mut self, is_literal: bool) {
        if self.fields.len() > 2 * MOST_COLUMNS {
            self.excess += 1;
            self.fields.pop();
        }
        self.fields.push((self.text.len(), is_literal));
    }

    pub fn fields(&self) -> impl Iterator<Item = (&[u8], bool)> + Clone {
        let starts = [0].into_iter().chain(self.fields.iter().map(|field| field.0));
        starts.zip(&self.fields).map(|(start, &(end, quoted))| (&self.text[start..end], quoted))
    }

    /// Whether it is a blank line, or delimiters alone.
    pub fn is_empty(&self) -> bool {
        (self.text.is_empty() || (self.len() == 1 && self.text.trim_ascii().is_empty()))
            && !self.fields.iter().any(|field| field.1)
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Found {
    /// A row of this many bytes, with its delimiter.
    Row(usize),
    Comment(usize),
    /// The text ends in mid-row. That is inside quotes if they opened at this place.
    Unfinished(Option<usize>),
    /// Something other than a delimiter follows a closing quote, at this place.
    Stray(usize),
}

impl Syntax {
    /// The length of the row delimiter that `text` starts with.
    fn row_end(&self, text: &[u8]) -> Option<usize> {
        match (&self.row_delimiter[..], text) {
            ([b'\n'], [b'\r', b'\n', ..]) => Some(2),
            (delimiter, _) => text.starts_with(delimiter).then_some(delimiter.len()),
        }
    }

    fn skip_padding(&self, text: &[u8], mut at: usize) -> usize {
        while self.trim && matches!(text.get(at), Some(b' ' | b'\t')) && !self.ends_field(&text[at..]) {
            at += 1;
        }
        at
    }

    fn ends_field(&self, text: &[u8]) -> bool {
        self.row_end(text).is_some() || text.starts_with(&self.delimiter)
    }

    /// Reads the row that `text` starts with.
    pub(crate) fn read_row(&self, text: &[u8], row: &mut Row) -> Found {
        row.text.clear();
        row.fields.clear();
        row.excess = 0;
        if self.comment.as_ref().is_some_and(|comment| text.starts_with(comment)) {
            let end = memchr::memmem::find(text, &self.row_delimiter);
            return end.map_or(Found::Unfinished(None), |end| Found::Comment(end + self.row_delimiter.len()));
        }
        let mut at = 0;
        loop {
            at = self.skip_padding(text, at);
            let quote = self.quote.filter(|quote| text.get(at) == Some(quote));
            let read = match quote {
                Some(quote) => self.read_quoted(text, at + 1, quote, &mut row.text).map(|end| (end, true)),
                None => self.read_bare(text, at, &mut row.text),
            };
            let Some((end, is_literal)) = read else { return Found::Unfinished(quote.map(|_| at)) };
            row.end_field(is_literal);
            at = self.skip_padding(text, end);
            let rest = &text[at..];
            if let Some(length) = self.row_end(rest) {
                return Found::Row(at + length);
            }
            // The text may end inside a delimiter.
            if self.row_delimiter.starts_with(rest) || self.delimiter.starts_with(rest) || rest == b"\r" {
                return Found::Unfinished(None);
            }
            if !rest.starts_with(&self.delimiter) {
                return Found::Stray(at);
            }
            at += self.delimiter.len();
        }
    }

    /// The length of what was found at the start of `text`. A row whose quotes are broken is taken to be one line.
    pub(crate) fn extent(&self, found: &Found, text: &[u8]) -> usize {
        match found {
            Found::Row(length) | Found::Comment(length) => *length,
            _ => self.first_line(text).unwrap_or(text.len()),
        }
    }

    /// Returns the place after the closing quote.
    fn read_quoted(&self, text: &[u8], mut at: usize, quote: u8, out: &mut Vec<u8>) -> Option<usize> {
        loop {
            let mark = at + memchr::memchr2(quote, self.escape.unwrap_or(quote), &text[at..])?;
            out.extend_from_slice(&text[at..mark]);
            let next = text.get(mark + 1).copied();
            if text[mark] == quote && next != Some(quote) {
                return Some(mark + 1);
            }
            at = mark + if text[mark] == quote || self.is_escapable(next?) { 2 } else { 1 };
            out.push(text[at - 1]);
        }
    }

    /// Before anything else the escape character is itself, so that `C:\data` and `\N` are kept.
    fn is_escapable(&self, byte: u8) -> bool {
        [self.quote, self.escape, Some(self.delimiter[0]), Some(self.row_delimiter[0]), Some(b'\r')]
            .contains(&Some(byte))
    }

    /// Returns the place of the delimiter, and whether an escape makes the text literal, as quotes would.
    fn read_bare(&self, text: &[u8], mut at: usize, out: &mut Vec<u8>) -> Option<(usize, bool)> {
        let marks = [self.delimiter[0], self.row_delimiter[0], b'\r', self.escape.unwrap_or(b'\r')];
        let (mut kept, mut escaped) = (out.len(), false);
        loop {
            let mark = at + text[at..].iter().position(|byte| marks.contains(byte))?;
            out.extend_from_slice(&text[at..mark]);
            if self.ends_field(&text[mark..]) {
                while self.trim && out.len() > kept && matches!(out.last(), Some(b' ' | b'\t')) {
                    out.pop();
                }
                return Some((mark, escaped));
            }
            let escapes = Some(text[mark]) == self.escape && self.is_escapable(*text.get(mark + 1)?);
            at = mark + 1 + usize::from(escapes);
            out.push(text[at - 1]);
            if escapes {
                (kept, escaped) = (out.len(), true);
            }
        }
    }

    pub(super) fn cut_slowly(&self, text: &[u8], resumes: bool) -> usize {
        let (mut row, mut at) = (Row::default(), 0);
        loop {
            match self.read_row(&text[at..], &mut row) {
                Found::Row(length) | Found::Comment(length) => at += length,
                Found::Unfinished(_) if !resumes || text.len() - at <= super::LONGEST_ROW => return at,
                _ if resumes && let Some(length) = self.first_line(&text[at..]) => at += length,
                Found::Unfinished(_) => return at,
                Found::Stray(_) if resumes => return at,
                // The decoder reports it. It needs whole characters to get that far.
                Found::Stray(stray) => {
                    return at
                        + stray
                        + text[at + stray..].utf8_chunks().next().map_or(0, |chunk| chunk.valid().len()).max(1);
                }
            }
        }
    }
}
