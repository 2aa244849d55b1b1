//! Tells which record a line is, by its constants.

use std::ops::Range;

use super::{Align, FILE, Layout};
use crate::error::shown;
use crate::{Error, Result};

/// What the lines of one record have in common.
#[derive(Debug)]
pub(super) struct Kind {
    pub record: usize,
    /// The constants that are not blank, each with its field, and without spaces at its end.
    pub marks: Vec<(usize, Vec<u8>)>,
    /// The bytes of its marks. Of two records that fit a line, it is the one that says more about it.
    rank: usize,
    /// The fields of a delimited line, or the bytes of a fixed one.
    pub size: usize,
    /// Where each field of a fixed line starts, and the last one ends.
    pub bounds: Vec<usize>,
    /// Whether a line with its marks and size could be another record's just as well.
    pub has_rival: bool,
}

/// A line, as far as it can be known without its record.
pub(super) trait Probe {
    fn size(&self) -> usize;

    fn field(&self, kind: &Kind, field: usize) -> &[u8];

    /// Whether it has this kind's size but for empty fields or spaces at its end.
    fn can_be(&self, kind: &Kind, layout: &Layout) -> bool;

    fn text(&self) -> &[u8];
}

/// A delimited line.
pub(super) struct Fields<'a> {
    pub text: &'a [u8],
    pub values: Vec<&'a [u8]>,
}

impl Probe for Fields<'_> {
    fn size(&self) -> usize {
        self.values.len()
    }

    fn field(&self, _: &Kind, field: usize) -> &[u8] {
        self.values.get(field).copied().unwrap_or_default()
    }

    fn can_be(&self, kind: &Kind, _: &Layout) -> bool {
        self.values.get(kind.size..).is_some_and(|rest| rest.iter().all(|text| text.is_empty()))
    }

    fn text(&self) -> &[u8] {
        self.text
    }
}

/// A line of fixed width, in UTF-8.
pub(super) struct Bytes<'a> {
    pub text: &'a [u8],
    /// Where each of the file's own bytes is in `text`, and the end. Empty if each is where it was.
    pub places: &'a [usize],
}

impl Bytes<'_> {
    pub fn place(&self, at: usize) -> usize {
        self.places.get(at.min(self.size())).copied().unwrap_or(at).min(self.text.len())
    }

    fn span(&self, kind: &Kind, field: usize) -> Range<usize> {
        self.place(kind.bounds[field])..self.place(kind.bounds[field + 1])
    }
}

impl Probe for Bytes<'_> {
    fn size(&self) -> usize {
        self.places.len().checked_sub(1).unwrap_or(self.text.len())
    }

    fn field(&self, kind: &Kind, field: usize) -> &[u8] {
        &self.text[self.span(kind, field)]
    }

    /// An editor may have taken the spaces off a line's end, but not a part of a number.
    fn can_be(&self, kind: &Kind, layout: &Layout) -> bool {
        if self.size() >= kind.size {
            return self.text[self.place(kind.size)..].iter().all(|&byte| byte == b' ');
        }
        let last = kind.bounds.partition_point(|&start| start <= self.size()) - 1;
        let field = &layout.records[kind.record].fields[last];
        // Without a type, digits may be the start of a number.
        let is_number = field.value_type().map_or_else(
            || self.field(kind, last).iter().all(|byte| byte.is_ascii_digit() || b"-.,".contains(byte)),
            |known| known.is_numeric() || known.is_temporal(),
        );
        let is_text = field.constant.is_some() || field.padding(is_number) == (Align::Left, b' ');
        !self.text.ends_with(b" ") && (kind.bounds[last] == self.size() || is_text)
    }

    fn text(&self) -> &[u8] {
        self.text
    }
}

/// Whether a value is a mark, with or without spaces after it.
#[inline(always)]
pub(super) fn is_mark(value: &[u8], mark: &[u8]) -> bool {
    value.len() >= mark.len()
        && mark.iter().zip(value).all(|(ours, theirs)| ours == theirs)
        && value[mark.len()..].iter().all(|&byte| byte == b' ')
}

impl Kind {
    fn first_unmet(&self, line: &impl Probe) -> Option<usize> {
        self.marks.iter().position(|(field, mark)| !is_mark(line.field(self, *field), mark))
    }

    /// The marks as places in a line, each with what stands there.
    fn places(&self) -> Vec<(usize, &[u8])> {
        let bytes = |(field, mark): &'_ (usize, Vec<u8>)| (self.bounds[*field]..).zip(0..mark.len());
        match self.bounds.is_empty() {
            true => self.marks.iter().map(|(field, mark)| (*field, &mark[..])).collect(),
            false => self.marks.iter().flat_map(|own| bytes(own).map(|(at, byte)| (at, &own.1[byte..=byte]))).collect(),
        }
    }

    fn excludes(&self, other: &Self) -> bool {
        let theirs = other.places();
        self.places().iter().any(|(at, ours)| theirs.iter().any(|(place, text)| at == place && ours != text))
    }
}

/// Those that say most about a line come first.
#[derive(Debug)]
pub(super) struct Kinds(pub Vec<Kind>);

impl Kinds {
    pub fn new(layout: &Layout) -> Result<Self> {
        let kind = |record: usize| {
            let fields = &layout.records[record].fields;
            let constants =
                fields.iter().enumerate().filter_map(|(place, field)| Some((place, field.constant.clone()?)));
            let marks = constants
                .filter(|(_, text)| !text.trim().is_empty())
                .map(|(place, text)| (place, text.trim_end_matches(' ').into()));
            let mut bounds = Vec::from_iter(layout.is_fixed.then_some(0));
            for field in fields.iter().filter(|_| layout.is_fixed) {
                bounds.push(bounds[bounds.len() - 1] + field.known_width(layout.dialect.charset).unwrap_or(0));
            }
            let size = bounds.last().copied().unwrap_or(fields.len());
            let marks: Vec<(_, Vec<u8>)> = marks.collect();
            Kind { record, rank: marks.iter().map(|(_, mark)| mark.len()).sum(), marks, size, bounds, has_rival: false }
        };
        let mut kinds = Vec::from_iter((FILE + 1..layout.records.len()).map(kind));
        kinds.sort_by_key(|kind| std::cmp::Reverse(kind.rank));
        for one in 0..kinds.len() {
            for other in 0..one {
                let [ours, theirs] = [&kinds[one], &kinds[other]];
                if ours.size != theirs.size || ours.rank != theirs.rank || ours.excludes(theirs) {
                    continue;
                }
                if ours.places() == theirs.places() {
                    let [ours, theirs] = [ours, theirs].map(|kind| &layout.records[kind.record].name);
                    return Err(Error::new(format!("nothing tells a {theirs} record from a {ours} record"))
                        .help("give each a `text` field of its own"));
                }
                (kinds[one].has_rival, kinds[other].has_rival) = (true, true);
            }
        }
        Ok(Self(kinds))
    }

    /// Whether the values of this record could make its line look like another's.
    pub fn may_confuse(&self, record: usize, layout: &Layout) -> bool {
        let is_rival = |ours: &Kind, theirs: &Kind| {
            let wins = theirs.rank > ours.rank || (theirs.rank == ours.rank && theirs.size == ours.size);
            ours.record != theirs.record
                && wins
                && (layout.is_fixed || theirs.size <= ours.size)
                && !ours.excludes(theirs)
        };
        self.0.iter().any(|ours| ours.record == record && self.0.iter().any(|theirs| is_rival(ours, theirs)))
    }

    /// `None` for a line that is blank, and is no record.
    pub fn choose(&self, line: &impl Probe, is_blank: bool, layout: &Layout) -> Result<Option<&Kind>> {
        let mut best: Option<(&Kind, Option<&Kind>)> = None;
        let merit = |kind: &Kind| (kind.rank, kind.size == line.size());
        for kind in self.0.iter().filter(|kind| kind.first_unmet(line).is_none()) {
            match &mut best {
                _ if kind.size != line.size() && (is_blank || !line.can_be(kind, layout)) => {}
                Some((first, rival)) if merit(first) == merit(kind) => *rival = Some(kind),
                Some((first, _)) if merit(first) > merit(kind) => {}
                _ => best = Some((kind, None)),
            }
        }
        let name = |kind: &Kind| &layout.records[kind.record].name;
        match best {
            Some((kind, None)) => Ok(Some(kind)),
            Some((kind, Some(rival))) => {
                let message = format!("this line could be {} or {}: {}", name(kind), name(rival), shown(line.text()));
                Err(Error::new(message).help("give both records a `text` field in the same place"))
            }
            None if is_blank => Ok(None),
            None => Err(self.mismatch(line, layout)),
        }
    }

    /// Says how a line differs from the record that it is most like.
    fn mismatch(&self, line: &impl Probe, layout: &Layout) -> Error {
        let (text, unit) = (shown(line.text()), if layout.is_fixed { "bytes" } else { "fields" });
        let name = |kind: &Kind| &layout.records[kind.record].name;
        let met = |kind: &&Kind| kind.first_unmet(line).unwrap_or(kind.marks.len());
        let likeliest = self.0.iter().filter(|kind| met(kind) > 0 || self.0.len() == 1).max_by_key(met);
        Error::new(match likeliest.map(|kind| (kind, kind.first_unmet(line))) {
            Some((kind, None)) => {
                format!("this line has {} {unit}, and a {} record has {}: {text}", line.size(), name(kind), kind.size)
            }
            Some((kind, Some(mark))) => {
                let (field, mark) = &kind.marks[mark];
                let (expected, found) = (shown(mark), shown(line.field(kind, *field)));
                format!("field {} of a {} record is {expected}, and this line has {found}", field + 1, name(kind))
            }
            None => {
                let mut kinds = Vec::from_iter(&self.0);
                kinds.sort_by_key(|kind| kind.record);
                let sign = |kind: &Kind| match kind.marks.first() {
                    Some((field, mark)) => format!("{} in field {} ({})", shown(mark), field + 1, name(kind)),
                    None => format!("{} {unit} ({})", kind.size, name(kind)),
                };
                let expected = Vec::from_iter(kinds.into_iter().map(sign)).join(", or ");
                return Error::new(format!("unknown record type: {text}"))
                    .help(format!("expected {expected}; `skip_rows` passes over a title"));
            }
        })
    }
}
