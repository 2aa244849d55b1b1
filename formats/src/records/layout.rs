//! What a file's lines look like, and how they nest.

use std::ops::Range;

use super::Field;
use crate::dsv::Dialect;
use crate::{Error, Result};

/// The number of the record that stands for the whole file. It has no line.
pub const FILE: usize = 0;

#[derive(Debug, Clone, Default)]
pub struct Record {
    pub name: String,
    pub parent: usize,
    pub children: Vec<usize>,
    /// Whether it stands exactly once in each group of its parent.
    pub is_once: bool,
    pub fields: Vec<Field>,
}

#[derive(Debug, Clone)]
pub struct Fill {
    pub multiple_of: std::num::NonZeroU64,
    pub text: String,
}

#[derive(Debug, Clone, Default)]
pub struct Layout {
    /// In the order that they are written in: each is followed by all that is under it.
    pub records: Vec<Record>,
    pub dialect: Dialect,
    /// Whether fields follow each other with nothing between, whatever the dialect's delimiter.
    pub is_fixed: bool,
    pub prefix: String,
    pub suffix: String,
    pub fill: Option<Fill>,
    /// Whether a reader sets a bad line aside, where no other depends on it.
    pub rejects: bool,
}

impl Layout {
    /// A record, its parent, and so on up to the file.
    pub fn lineage(&self, record: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(record), |&record| (record != FILE).then(|| self.records[record].parent))
    }

    /// A record and all that are under it.
    pub fn family(&self, record: usize) -> Range<usize> {
        record..self.records[record].children.last().map_or(record + 1, |&last| self.family(last).end)
    }

    /// The record whose groups this one's totals range over.
    pub fn scope(&self, record: usize) -> usize {
        if self.records[record].is_once { self.records[record].parent } else { record }
    }

    pub fn child_tables(&self, record: usize) -> impl Iterator<Item = usize> {
        self.records[record].children.iter().copied().filter(|&child| !self.records[child].is_once)
    }

    /// Whether each record is one line, so that no value may hold a line end.
    pub(super) fn is_by_line(&self) -> bool {
        self.is_fixed || !self.prefix.is_empty() || !self.suffix.is_empty()
    }

    /// A filler line, without its prefix and suffix. Where records have no fixed width, the text stands once.
    pub(super) fn filler(&self) -> Option<String> {
        let (text, charset) = (&self.fill.as_ref()?.text, self.dialect.charset);
        let gap = if self.is_fixed { 0 } else { charset.width(self.dialect.delimiter_or_usual().as_bytes()) };
        let width = |record: &Record| {
            let widths: Option<usize> = record.fields.iter().map(|field| field.known_width(charset)).sum();
            Some(widths? + gap * record.fields.len().saturating_sub(1))
        };
        Some(match self.records.iter().map(width).try_fold(0, |widest, width| Some(widest.max(width?))) {
            Some(width) => text.chars().cycle().take(width).collect(),
            None => text.clone(),
        })
    }

    /// Refuses marks that would break a line.
    pub fn check_marks(&self) -> Result<()> {
        let row_delimiter = self.dialect.row_delimiter.as_deref().unwrap_or("\n");
        let fill = self.fill.as_ref().map(|fill| &fill.text);
        let breaks_line = |text: &String| text.contains(['\r', '\n']) || text.contains(row_delimiter);
        if [&self.prefix, &self.suffix].into_iter().chain(fill).any(breaks_line) {
            return Err(Error::new("`line_prefix`, `line_suffix` and the text of `fill` cannot hold a line end"));
        }
        if self.fill.as_ref().is_some_and(|fill| fill.multiple_of.get() > 10_000) {
            return Err(Error::new("`multiple_of` can be at most 10000"));
        }
        match fill {
            Some(text) if text.is_empty() || !text.is_ascii() => Err(Error::new("`fill` needs a `text`, in ASCII")),
            _ => Ok(()),
        }
    }
}
