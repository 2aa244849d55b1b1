//! Cuts the streams into stretches of the file. It only compares a few keys for each, and copies nothing.

use std::cmp::Ordering;
use std::collections::VecDeque;
use std::sync::Arc;

use futures::stream::{self, Fuse};
use futures::{Stream, StreamExt, TryStreamExt};
use rawflow_formats::order::Part;
use rawflow_formats::records::FILE;

use super::Streams;
use crate::Result;
use crate::order::Parts;

/// A stretch ends with a batch where it can, so that its rows need not be copied, but has at least this many.
const LEAST_ROWS: usize = 1024;
const MOST_ROWS: usize = 1 << 14;
const MOST_BYTES: usize = 2 << 20;

/// One stream's rows in a stretch.
#[derive(Clone, Default)]
pub(super) struct Taken {
    pub parts: Vec<Part>,
    /// The row before them, and its number within its parent.
    pub before: Option<(Part, u64)>,
}

#[derive(Clone)]
pub(super) struct Cut {
    pub number: u64,
    pub taken: Vec<Taken>,
    /// The records whose groups go on from the stretch before, and into the next.
    pub resumed: Vec<usize>,
    pub open: Vec<usize>,
}

/// How the first rows of two parts compare by their first keys.
pub(super) fn compare(keys: usize, one: &Part, other: &Part) -> Ordering {
    one.block.compare_by(keys, one.rows.start, &other.block, other.rows.start)
}

struct Cursor {
    input: Fuse<Parts>,
    ahead: VecDeque<Part>,
    last: Option<(Part, u64)>,
    /// What a line takes beside its values.
    padding: usize,
}

impl Cursor {
    /// How many rows make a stretch, and the row after those, if there is one.
    async fn reach(&mut self) -> Result<(usize, Option<Part>)> {
        let (mut rows, mut bytes) = (0, 0);
        for index in 0.. {
            if index == self.ahead.len() {
                let Some(part) = self.input.try_next().await? else { break };
                self.ahead.push_back(part);
            }
            let mut part = self.ahead[index].clone();
            let each = 1 + self.padding + part.size() / part.rows.len();
            let room = if rows < LEAST_ROWS { (MOST_BYTES.saturating_sub(bytes) / each).min(MOST_ROWS) } else { 0 };
            let count = part.split_off_first(room.max(usize::from(rows == 0)).min(part.rows.len())).rows.len();
            (rows, bytes) = (rows + count, bytes + count * each);
            if !part.rows.is_empty() {
                return Ok((rows, Some(part.first())));
            }
        }
        Ok((rows, None))
    }

    /// Takes rows from each part for as long as `count` leaves none of it. `siblings` share this many keys.
    fn take(&mut self, siblings: usize, mut count: impl FnMut(&Part) -> usize) -> Taken {
        let mut taken = Taken { parts: Vec::new(), before: self.last.clone() };
        while let Some(part) = self.ahead.front_mut() {
            taken.parts.extend(Some(part.split_off_first(count(part))).filter(|first| !first.rows.is_empty()));
            if self.ahead.pop_front_if(|part| part.rows.is_empty()).is_none() {
                break;
            }
        }
        if let Some(last) = taken.parts.last().map(Part::last) {
            let here =
                taken.parts.iter().map(|part| part.rows.len() - part.count_while_by(siblings, &last, Ordering::is_lt));
            let earlier = self.last.as_ref().filter(|(row, _)| compare(siblings, row, &last).is_eq());
            let number = earlier.map_or(0, |(_, number)| *number) + here.sum::<usize>() as u64;
            self.last = Some((last, number));
        }
        taken
    }
}

struct Cutter {
    streams: Arc<Streams>,
    cursors: Vec<Cursor>,
    count: u64,
    /// `None` after the last stretch.
    open: Option<Vec<usize>>,
}

impl Cutter {
    /// How many keys decide between the rows of two streams. Where those are equal, the earlier stream's comes first.
    fn shared(&self, one: usize, other: usize) -> usize {
        let (layout, [one, other]) = (&self.streams.spec().layout, [one, other].map(|it| self.streams.all[it].record));
        self.streams.depth(layout.lineage(one).find(|&above| layout.family(above).contains(&other)).unwrap_or(FILE))
    }

    /// The records whose last rows the first row of the next stretch is under.
    fn open_before(&self, stream: usize, bound: &Part) -> Vec<usize> {
        let streams = &self.streams;
        let mut above = Vec::from_iter(streams.spec().layout.lineage(streams.all[stream].record).skip(1));
        above.reverse();
        let is_open = |&record: &usize| {
            let (own, depth) = (streams.of(record).unwrap_or(0), streams.depth(record));
            let is_linked = |last: &Part| {
                streams.all[own].links.iter().all(|&link| last.batch().column(link).logical_null_count() == 0)
            };
            (record == FILE && depth == 0)
                || self.cursors[own]
                    .last
                    .as_ref()
                    .is_some_and(|(last, _)| compare(depth, last, bound).is_eq() && is_linked(last))
        };
        above.into_iter().take_while(is_open).collect()
    }

    async fn next(&mut self) -> Result<Option<Cut>> {
        let Some(resumed) = self.open.take() else { return Ok(None) };
        let mut bound: Option<(usize, usize, Part)> = None;
        for stream in 0..self.cursors.len() {
            if let (rows, Some(row)) = self.cursors[stream].reach().await?
                && bound
                    .as_ref()
                    .is_none_or(|(other, _, first)| compare(self.shared(stream, *other), &row, first).is_lt())
            {
                bound = Some((stream, rows, row));
            }
        }
        let mut taken = Vec::new();
        for stream in 0..self.cursors.len() {
            let siblings = self.streams.all[stream].inherited;
            taken.push(match &mut bound {
                None => self.cursors[stream].take(siblings, |part| part.rows.len()),
                Some((own, left, _)) if *own == stream => self.cursors[stream].take(siblings, |part| {
                    let count = part.rows.len().min(*left);
                    *left -= count;
                    count
                }),
                Some((other, _, row)) => {
                    let (keys, tie) = (self.shared(stream, *other), stream.cmp(other));
                    self.cursors[stream]
                        .take(siblings, |part| part.count_while_by(keys, row, |it| it.then(tie).is_lt()))
                }
            });
        }
        self.count += 1;
        self.open = bound.map(|(stream, _, row)| self.open_before(stream, &row));
        Ok(Some(Cut { number: self.count, taken, resumed, open: self.open.clone().unwrap_or_default() }))
    }
}

/// There is at least one.
pub(super) fn cuts(streams: Arc<Streams>, inputs: Vec<Parts>) -> impl Stream<Item = Result<Cut>> {
    let cursor = |(input, stream): (Parts, &super::streams::Stream)| {
        let layout = &streams.spec().layout;
        let lines = layout.family(stream.record).filter(|&own| layout.scope(own) == stream.record);
        let fields = lines.flat_map(|own| &layout.records[own].fields);
        let padding = fields.map(|field| field.width.or(field.constant.as_ref().map(String::len)).unwrap_or(0)).sum();
        Cursor { input: input.fuse(), ahead: VecDeque::new(), last: None, padding }
    };
    let cursors = inputs.into_iter().zip(&streams.all).map(cursor).collect();
    let cutter = Cutter { streams, cursors, count: 0, open: Some(Vec::new()) };
    stream::try_unfold(cutter, async |mut cutter| Ok(cutter.next().await?.map(|cut| (cut, cutter))))
}
