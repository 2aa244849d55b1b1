//! Joins two inputs that are in the order of their keys.
//!
//! The joiner cuts them into windows: a left batch, and the right rows up to its last key. The pool finds each window's
//! matches, and then makes its batches. Where the right rows of one key are too many for a window, they are put aside
//! and read again for each left row.

use std::cmp::Ordering;
use std::collections::VecDeque;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use futures::stream::{self, Fuse};
use futures::{StreamExt, TryStreamExt};
use rawflow_formats::order::{BATCH_BYTES, JoinKind, Matches, Part, concatenated};

use super::run::{Piece, Run, Spiller};
use super::{Layout, Parts};
use crate::memory::Resources;
use crate::parallel::{Morsel, Work};
use crate::{Result, types};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Hash)]
pub(crate) enum NullKeys {
    Differ,
    Match,
    /// As in SQL's `not in`: null may be any value. The only key has its nulls first.
    Unknown,
}

#[derive(Debug, Clone)]
pub(crate) struct Join {
    pub kind: JoinKind,
    pub nulls: NullKeys,
    /// Left columns that take the value of a right column where there is no left row.
    pub shared: Vec<[usize; 2]>,
}

struct Window {
    left: Part,
    right: Vec<Part>,
    /// How many of the first right rows had a match in an earlier window.
    settled: usize,
}

/// All the right rows of one key.
struct Group {
    key: Part,
    rows: Run,
    is_matched: bool,
}

struct Joiner {
    join: Join,
    layouts: [Arc<Layout>; 2],
    resources: Resources,
    left: Fuse<Parts>,
    right: Fuse<Parts>,
    /// What is left of the current left batch.
    current: Option<Part>,
    /// Right rows that a later window may need.
    buffer: VecDeque<Part>,
    settled: usize,
    group: Option<Group>,
    /// A left row or none, and the rest of the group that it is being joined with.
    replay: Option<(Part, Parts)>,
}

/// Takes the first rows, as long as they compare with `bound` in a way that passes.
fn take_while(buffer: &mut VecDeque<Part>, bound: &Part, passes: fn(Ordering) -> bool) -> Vec<Part> {
    let mut taken = Vec::new();
    while let Some(part) = buffer.front_mut() {
        let first = part.split_off_first(part.count_while(bound, passes));
        taken.extend(Some(first).filter(|first| !first.rows.is_empty()));
        if buffer.pop_front_if(|part| part.rows.is_empty()).is_none() {
            break;
        }
    }
    taken
}

impl Joiner {
    fn can_match(&self, key: &Part) -> bool {
        self.join.nulls == NullKeys::Match || !key.block.has_null_key(key.rows.start)
    }

    /// Puts aside every right row that has the key of those in the buffer.
    async fn gather_group(&mut self, key: &Part) -> Result<Group> {
        let (key, mut rows, mut held) = (self.layouts[1].copy(key)?, Run::default(), 0);
        let is_needed = match self.join.kind {
            JoinKind::Inner | JoinKind::Left => self.can_match(&key),
            kind => kind == JoinKind::Full,
        };
        let mut spiller = None;
        loop {
            for part in take_while(&mut self.buffer, &key, Ordering::is_eq).into_iter().filter(|_| is_needed) {
                held += part.size();
                if held > self.resources.share() / 8 && spiller.is_none() {
                    spiller = Some(Spiller::new(&self.layouts[1])?);
                }
                match &spiller {
                    Some(spiller) => rows.0.extend(spiller.spill(part, usize::MAX)?),
                    None => rows.0.push(Piece::Held(part)),
                }
            }
            if !self.buffer.is_empty() || self.right.is_done() {
                return Ok(Group { key, rows, is_matched: std::mem::take(&mut self.settled) > 0 });
            }
            self.buffer.extend(self.right.try_next().await?);
        }
    }

    /// Deals with the next left rows, which are not before the group.
    fn meet_group(&mut self, mut group: Group) -> Option<Window> {
        let (can_match, rows) = (self.can_match(&group.key), &group.rows);
        let replay = |left| Some((left, rows.clone().parts(&self.layouts[1], &self.resources.pool)));
        let Some(left) = self.current.as_mut().filter(|left| group.key.step_to(left).is_eq()) else {
            if self.join.kind == JoinKind::Full && !group.is_matched {
                self.replay = replay(self.layouts[0].empty());
            }
            return None;
        };
        let mut window = None;
        if can_match && !matches!(self.join.kind, JoinKind::Semi | JoinKind::Anti) {
            self.replay = replay(left.split_off_first(1));
            group.is_matched = true;
        } else {
            // One right row is as good as all of them.
            let left = left.split_off_first(left.count_while(&group.key, Ordering::is_eq));
            window = Some(Window { left, right: vec![group.key.clone()], settled: 1 });
        }
        self.group = Some(group);
        window
    }

    async fn meet_buffer(&mut self, mut left: Part) -> Result<Option<Window>> {
        let (last, mut size) = (left.last(), self.buffer.iter().map(Part::size).sum::<usize>());
        let reaches_past = |buffer: &VecDeque<Part>| buffer.back().is_some_and(|part| part.step_to(&last).is_gt());
        while size <= BATCH_BYTES && !reaches_past(&self.buffer) {
            let Some(part) = self.right.try_next().await? else { break };
            size += part.size();
            self.buffer.push_back(part);
        }
        let settled = self.settled;
        let Some(bound) = self.buffer.back().filter(|_| size > BATCH_BYTES && !reaches_past(&self.buffer)) else {
            // The next left batch may start with this one's last key, so that key's right rows stay.
            let mut right = take_while(&mut self.buffer, &last, Ordering::is_lt);
            let tied = take_while(&mut self.buffer, &last, Ordering::is_eq);
            tied.iter().rev().for_each(|part| self.buffer.push_front(part.clone()));
            let tied = if self.can_match(&last) { tied } else { Vec::new() };
            self.settled = tied.iter().map(|part| part.rows.len()).sum();
            right.extend(tied);
            return Ok(Some(Window { left, right, settled }));
        };
        // More right rows may have the buffer's last key, so only what lies before that is complete.
        let bound = bound.last();
        let before = left.split_off_first(left.count_while(&bound, Ordering::is_lt));
        let right = take_while(&mut self.buffer, &bound, Ordering::is_lt);
        self.current = Some(left);
        if before.rows.is_empty() && right.is_empty() {
            self.group = Some(self.gather_group(&bound).await?);
            return Ok(None);
        }
        self.settled = 0;
        Ok(Some(Window { left: before, right, settled }))
    }

    async fn next(&mut self) -> Result<Option<Window>> {
        loop {
            if let Some((left, rows)) = &mut self.replay {
                match rows.try_next().await? {
                    Some(part) => return Ok(Some(Window { left: left.clone(), right: vec![part], settled: 0 })),
                    None => self.replay = None,
                }
            }
            if self.current.as_ref().is_none_or(|left| left.rows.is_empty()) {
                self.current = self.left.try_next().await?;
            }
            let window = if let Some(group) = self.group.take() {
                self.meet_group(group)
            } else if let Some(left) = self.current.take() {
                self.meet_buffer(left).await?
            } else if self.buffer.is_empty() {
                // Even rows that are not wanted are read, since one of them may be bad or out of order.
                let Some(part) = self.right.try_next().await? else { return Ok(None) };
                self.buffer.push_back(part);
                None
            } else {
                let (right, settled) = (self.buffer.drain(..).collect(), std::mem::take(&mut self.settled));
                (self.join.kind == JoinKind::Full).then(|| Window { left: self.layouts[0].empty(), right, settled })
            };
            if window.is_some() {
                return Ok(window);
            }
        }
    }

    /// Leaves out the left rows of which `not in` is unknown: all if the right side has a null, and else the null ones.
    async fn drop_unknown(&mut self) -> Result<()> {
        let Some(first) = self.right.try_next().await? else { return Ok(()) };
        let drops_all = !self.can_match(&first);
        self.buffer.push_back(first);
        while let Some(mut left) = self.left.try_next().await? {
            if !self.can_match(&left) {
                left.split_off_first(left.count_while(&left.first(), Ordering::is_eq));
            }
            if !drops_all && !left.rows.is_empty() {
                self.current = Some(left);
                break;
            }
        }
        Ok(())
    }
}

impl Join {
    /// The batches have the left columns and, unless the join only picks left rows, the right ones.
    pub(super) fn run(self, sides: [(Parts, Arc<Layout>); 2], schema: SchemaRef, resources: Resources) -> Work {
        let [(left, left_layout), (right, right_layout)] = sides;
        let widths = [left_layout.width(), schema.fields().len() - left_layout.width()];
        let (kind, nulls, pool) = (self.kind, self.nulls, resources.pool.clone());
        let shared: Arc<[[usize; 2]]> = self.shared[..].into();
        let mut joiner = Joiner {
            join: self,
            layouts: [left_layout, right_layout.clone()],
            resources,
            left: left.fuse(),
            right: right.fuse(),
            current: None,
            buffer: VecDeque::new(),
            settled: 0,
            group: None,
            replay: None,
        };
        let windows = stream::once(async move {
            if nulls == NullKeys::Unknown {
                joiner.drop_unknown().await?;
            }
            let next = async |mut joiner: Joiner| Result::<_>::Ok(joiner.next().await?.map(|window| (window, joiner)));
            Result::<_>::Ok(stream::try_unfold(joiner, next))
        });
        let matching = windows.try_flatten().map_ok(move |Window { left, right, settled }| {
            let layout = right_layout.clone();
            move || {
                let right = match &right[..] {
                    [] => layout.empty(),
                    [only] => only.clone(),
                    several => layout.part(concatenated(several, layout.stored_width())?),
                };
                Ok(Arc::new(Matches::new(left, right, settled, kind, nulls == NullKeys::Match)))
            }
        });
        let morsels = pool.run_in_order(matching).map_ok(move |matches| {
            let (schema, shared) = (schema.clone(), shared.clone());
            stream::iter(matches.batches()).map(move |rows| {
                let (schema, shared, matches) = (schema.clone(), shared.clone(), matches.clone());
                Ok(Box::new(move || {
                    let count = (rows.end - rows.start) as usize;
                    types::conform_columns(&matches.columns(rows, widths, &shared)?, count, &schema)
                }) as Morsel)
            })
        });
        morsels.try_flatten().boxed()
    }
}
