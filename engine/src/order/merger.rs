//! Merges inputs that are each in order. Ties keep the order of the inputs.
//!
//! The merger only finds how many rows of each input belong in the next batch, and looks at few rows to do so. Of `k`
//! inputs, the one whose row `s` places ahead is the smallest has `s` rows among the next `k * s`. It takes such
//! strides, and shortens them as the batch fills.

use std::collections::VecDeque;

use futures::stream::{self, Fuse};
use futures::{StreamExt, TryStreamExt};
use rawflow_formats::order::{BATCH_BYTES, BATCH_ROWS, Part, merged};

use super::Parts;
use crate::Result;
use crate::parallel::{Morsel, Work};

struct Cursor {
    input: Fuse<Parts>,
    /// Rows that have been read, and are not taken.
    ahead: VecDeque<Part>,
    /// Rows for the next batch.
    taken: Vec<Part>,
}

impl Cursor {
    /// Returns the bytes that it read to have a row ahead.
    async fn fill(&mut self) -> Result<usize> {
        if !self.ahead.is_empty() {
            return Ok(0);
        }
        self.ahead.extend(self.input.try_next().await?);
        Ok(self.ahead.front().map_or(0, Part::size))
    }

    /// A stride ends at the end of a part, so that no input is read further than it must be.
    fn take(&mut self, stride: usize) -> usize {
        let part = &mut self.ahead[0];
        let count = stride.min(part.rows.len());
        match self.taken.last_mut() {
            Some(last) if std::sync::Arc::ptr_eq(&last.block, &part.block) && last.rows.end == part.rows.start => {
                (last.rows.end, part.rows.start) = (last.rows.end + count, part.rows.start + count);
            }
            _ => self.taken.push(part.split_off_first(count)),
        }
        self.ahead.pop_front_if(|part| part.rows.is_empty());
        count
    }

    fn put_back(&mut self) {
        self.taken.drain(..).rev().for_each(|part| self.ahead.push_front(part));
    }
}

struct Merger {
    cursors: Vec<Cursor>,
    /// A tournament. Node `n` has the winner of nodes `2n` and `2n + 1`, and the cursors are the leaves.
    winners: Vec<usize>,
    limit: usize,
}

impl Merger {
    fn play(&mut self, node: usize, stride: usize) {
        let (one, other) = (self.winners[2 * node], self.winners[2 * node + 1]);
        let mark = |part: &Part| part.rows.end.min(part.rows.start + stride) - 1;
        let one_wins = match (self.cursors[one].ahead.front(), self.cursors[other].ahead.front()) {
            (Some(part), Some(rival)) => {
                part.block.compare(mark(part), &rival.block, mark(rival)).then(one.cmp(&other)).is_lt()
            }
            (part, _) => part.is_some(),
        };
        self.winners[node] = if one_wins { one } else { other };
    }

    fn taken_bytes(&self) -> usize {
        self.cursors.iter().flat_map(|cursor| &cursor.taken).map(Part::size).sum()
    }

    /// Takes the next rows, or all that are left. Returns false, perhaps early, if they are too large for one batch.
    async fn select(&mut self, rows: usize) -> Result<bool> {
        let (count, mut wanted, mut read) = (self.cursors.len(), rows, 0);
        self.winners = (0..count).chain(0..count).collect();
        'strides: while wanted > 0 {
            let stride = wanted.div_ceil(2 * count);
            (1..count).rev().for_each(|node| self.play(node, stride));
            while wanted > count * (stride - 1) {
                let winner = self.winners[1];
                let cursor = &mut self.cursors[winner];
                if cursor.ahead.is_empty() {
                    break 'strides;
                }
                wanted -= cursor.take(stride);
                if cursor.ahead.is_empty() {
                    read += cursor.fill().await?;
                    if read > BATCH_BYTES && rows > 1 {
                        if self.taken_bytes() > BATCH_BYTES {
                            return Ok(false);
                        }
                        read = 0;
                    }
                }
                let mut node = count + winner;
                while node > 1 {
                    node /= 2;
                    self.play(node, stride);
                }
            }
        }
        Ok(rows == 1 || self.taken_bytes() <= BATCH_BYTES)
    }

    async fn next(&mut self) -> Result<Option<Vec<Part>>> {
        for cursor in &mut self.cursors {
            cursor.fill().await?;
        }
        self.cursors.retain(|cursor| !cursor.ahead.is_empty());
        if self.cursors.is_empty() || self.limit == 0 {
            return Ok(None);
        }
        let mut rows = BATCH_ROWS;
        while !self.select(rows.min(self.limit)).await? {
            self.cursors.iter_mut().for_each(Cursor::put_back);
            rows /= 2;
        }
        self.limit -= rows.min(self.limit);
        Ok(Some(self.cursors.iter_mut().flat_map(|cursor| cursor.taken.drain(..)).collect()))
    }
}

/// The first `limit` rows of all the inputs, with their first `width` columns.
pub(crate) fn merge(inputs: Vec<Parts>, width: usize, limit: usize) -> Work {
    let cursor = |input: Parts| Cursor { input: input.fuse(), ahead: VecDeque::new(), taken: Vec::new() };
    let merger = Merger { cursors: inputs.into_iter().map(cursor).collect(), winners: Vec::new(), limit };
    let batches = stream::try_unfold(merger, move |mut merger| async move {
        let morsel = |parts: Vec<Part>| Box::new(move || Ok(merged(&parts, width)?)) as Morsel;
        Ok(merger.next().await?.map(|parts| (morsel(parts), merger)))
    });
    batches.boxed()
}
