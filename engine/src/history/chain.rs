//! Goes through each key's stored and new rows in the order of their starts, and says which rows to add.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, TimestampMicrosecondArray};
use arrow::datatypes::{Int64Type, SchemaRef, TimestampMicrosecondType};
use rawflow_formats::order::{BATCH_ROWS, Part};
use serde::{Deserialize, Serialize};

use super::sieve::{Sieve, column, digest_at};
use super::{DELETED, DIGEST, Definition, ID, REPLACES, START, shown_time};
use crate::order::{duplicate_key, shown_key};
use crate::parallel::Morsel;
use crate::{Error, Result, types};

#[derive(Debug, Clone)]
pub(crate) struct Rules {
    pub definition: Definition,
    pub time: i64,
    /// Whether keys that are absent are closed.
    pub is_full: bool,
    /// Whether each row has a start of its own.
    pub is_dated: bool,
    /// For a load that comes late, the time of the one after it. Every stored row from then on is given anew.
    pub next_load: Option<i64>,
    pub next_id: i64,
    /// Those of the load's sources. With any, a key that is absent may only have been rejected.
    pub rejects: Vec<Arc<crate::rejects::Rejects>>,
    /// When the load may change something. Before that, a later load has said how things stood.
    pub period: std::ops::RangeInclusive<i64>,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Counts {
    /// Of the load.
    pub rows: u64,
    pub inserted: u64,
    pub changed: u64,
    pub deleted: u64,
    /// All rows that were added, and the latest start among the load's own.
    #[serde(skip)]
    pub added: u64,
    #[serde(skip)]
    pub last_start: Option<i64>,
}

#[derive(Clone, Copy, Default)]
struct Row {
    /// Its batch, and its place there.
    place: (usize, usize),
    digest: u128,
}

#[derive(Clone, Copy)]
struct Addition {
    from: (usize, usize),
    start: i64,
    is_deleted: bool,
    replaces: Option<i64>,
}

#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
enum Phase {
    #[default]
    UpToItsTime,
    AtNextLoad,
    AfterNextLoad,
}

#[derive(Default)]
struct Key {
    /// The ids of its versions that are in force, and their digest. Only a table without a key has several.
    live: Vec<i64>,
    digest: u128,
    /// Its latest stored version, and how many like it the stored rows have in force.
    stored: (Row, usize),
    /// Any of its rows.
    any: Row,
    arrived: usize,
    /// The start of its latest stored rows, and their contents.
    last_stored: Option<i64>,
    contents: Vec<Option<u128>>,
    /// The start and the content of its latest new row.
    latest: Option<(i64, Option<u128>)>,
    /// The start of the latest row that was added for it.
    added: Option<i64>,
    phase: Phase,
}

pub(super) struct Chain {
    rules: Arc<Rules>,
    schema: SchemaRef,
    sieve: Arc<Sieve>,
    pub counts: Counts,
    key: Key,
    last: Option<Part>,
    batches: Vec<RecordBatch>,
    additions: Vec<Addition>,
}

/// Rows with the history's own columns, from those of the source and the digest.
pub(super) fn stamped(
    schema: &SchemaRef,
    first_id: i64,
    replaces: Int64Array,
    starts: Vec<i64>,
    deleted: BooleanArray,
    other: impl Fn(usize) -> Result<ArrayRef>,
) -> Result<RecordBatch> {
    let (rows, starts) = (starts.len(), TimestampMicrosecondArray::from(starts).with_timezone("UTC"));
    let own = |(place, field): (usize, &arrow::datatypes::FieldRef)| match field.name().as_str() {
        ID => Ok(Arc::new(Int64Array::from_iter_values(first_id..first_id + rows as i64)) as ArrayRef),
        REPLACES => Ok(Arc::new(replaces.clone()) as _),
        START => Ok(Arc::new(starts.clone()) as _),
        DELETED => Ok(Arc::new(deleted.clone()) as _),
        _ => other(place),
    };
    types::batch(schema, schema.fields().iter().enumerate().map(own).collect::<Result<_>>()?, rows)
}

impl Chain {
    pub fn new(rules: &Arc<Rules>, sieve: &Arc<Sieve>) -> Self {
        let (schema, counts, key) = (rules.definition.schema(), Counts::default(), Key::default());
        Self {
            rules: rules.clone(),
            schema,
            sieve: sieve.clone(),
            counts,
            key,
            last: None,
            batches: Vec::new(),
            additions: Vec::new(),
        }
    }

    fn has_key(&self) -> bool {
        !self.rules.definition.key.is_empty()
    }

    fn add(&mut self, row: Row, start: i64, is_deleted: bool, replaces: Option<i64>) {
        if self.key.phase == Phase::UpToItsTime {
            let Counts { inserted, changed, deleted, last_start, .. } = &mut self.counts;
            *if is_deleted {
                deleted
            } else if replaces.is_some() {
                changed
            } else {
                inserted
            } += 1;
            (*last_start, self.key.added) = (Some(start).max(*last_start), Some(start));
        }
        if !is_deleted {
            self.key.live.push(self.rules.next_id + self.counts.added as i64);
            self.key.digest = row.digest;
        }
        self.counts.added += 1;
        self.additions.push(Addition { from: row.place, start, is_deleted, replaces });
    }

    /// Adds the rows that put `count` versions like `row` in force.
    fn settle(&mut self, start: i64, (row, count): (Row, usize)) {
        if count > 0
            && self.key.digest != row.digest
            && let Some(old) = self.key.live.pop()
        {
            self.add(row, start, false, Some(old));
        }
        while self.key.live.len() < count {
            self.add(row, start, false, None);
        }
        while self.key.live.len() > count {
            let old = self.key.live.pop();
            self.add(self.key.any, start, true, old);
        }
    }

    /// Ends the phases before this one.
    fn reach(&mut self, phase: Phase) {
        if self.key.phase == Phase::UpToItsTime {
            if self.rules.is_full && self.key.live.len() > self.key.arrived {
                self.settle(self.rules.time, (Row { digest: self.key.digest, ..self.key.any }, self.key.arrived));
            }
            self.key.phase = Phase::AtNextLoad;
        }
        if let Some(next) = self.rules.next_load.filter(|_| self.key.phase < phase) {
            match self.key.last_stored == Some(next) && self.key.added.is_none() {
                true => self.copy_stored(next),
                false => self.settle(next, self.key.stored),
            }
            self.key.phase = phase;
        }
    }

    /// A stored version stays one even if it differs from the one before only in a column that is now untracked.
    fn copy_stored(&mut self, start: i64) {
        if let (true, (row, 1..)) = (self.has_key(), self.key.stored) {
            let old = self.key.live.pop();
            return self.add(row, start, false, old);
        }
        self.settle(start, self.key.stored);
    }

    /// If a key's last change in a feed has left no row, adds a tombstone that replaces only itself. It shows a later
    /// load that an earlier change comes too late.
    fn leave_mark(&mut self) {
        let known = self.key.last_stored.max(self.key.added).max(Some(*self.rules.period.start()));
        if let Some((start, _)) = self.key.latest.filter(|(start, _)| self.rules.is_dated && Some(*start) > known) {
            self.add(self.key.any, start, true, Some(self.rules.next_id + self.counts.added as i64));
            self.counts.last_start = self.counts.last_start.max(Some(start));
        }
    }

    fn end_key(&mut self) {
        self.reach(Phase::AfterNextLoad);
        self.leave_mark();
        let (mut live, mut contents) = (std::mem::take(&mut self.key.live), std::mem::take(&mut self.key.contents));
        live.clear();
        contents.clear();
        self.key = Key { live, contents, ..Key::default() };
    }

    /// `what` says why.
    fn untimely(&self, row: Row, start: i64, what: String) -> Error {
        let key = if self.has_key() { shown_key(self.key_columns(row), row.place.1) } else { "a row".into() };
        let error = Error::failed(format!("the change of {key} at {} {what}", shown_time(start)));
        error.help("leave such rows out, or `rawflow stage undo` the later loads and load them all in order")
    }

    fn key_columns(&self, row: Row) -> impl Iterator<Item = (&str, &ArrayRef)> {
        self.rules
            .definition
            .key
            .iter()
            .filter_map(move |name| Some((name.as_str(), self.batches[row.place.0].column_by_name(name)?)))
    }

    fn stored(&mut self, row: Row, id: i64, replaces: Option<i64>, start: i64, is_deleted: bool) -> Result<()> {
        let next = self.rules.next_load.filter(|_| start > self.rules.time);
        match (next, self.key.added) {
            (Some(next), _) => self.reach(if start > next { Phase::AfterNextLoad } else { Phase::AtNextLoad }),
            (None, Some(added)) => {
                return Err(self.untimely(
                    row,
                    added,
                    format!("comes late: the history has one of {}", shown_time(start)),
                ));
            }
            (None, None) => {}
        }
        let (has_key, key) = (self.has_key(), &mut self.key);
        if key.last_stored.replace(start) != Some(start) {
            key.contents.clear();
        }
        if replaces == Some(id) {
            return Ok(());
        }
        key.contents.extend(self.rules.is_dated.then_some((!is_deleted).then_some(row.digest)));
        let others = if has_key { 0 } else { key.stored.1 };
        key.stored = if is_deleted { (key.stored.0, others.saturating_sub(1)) } else { (row, others + 1) };
        if next.is_none() {
            let replaced = replaces.and_then(|old| key.live.iter().rposition(|&live| live == old));
            replaced.map(|place| key.live.remove(place));
            key.live.extend((!is_deleted).then_some(id));
            (key.digest, key.arrived) = (row.digest, key.arrived + usize::from(self.sieve.seen.has(id as usize)));
        } else if key.phase == Phase::AfterNextLoad {
            self.copy_stored(start);
        }
        Ok(())
    }

    fn arrived(&mut self, row: Row, start: i64, is_deleted: bool) -> Result<()> {
        self.key.arrived += 1;
        let (content, added) = ((!is_deleted).then_some(row.digest), self.counts.added);
        let is_twice = match self.key.latest.replace((start, content)) {
            // A feed may deliver a change again.
            Some((time, before)) if self.rules.is_dated => time == start && before != content,
            _ => self.key.arrived > 1,
        };
        if !self.has_key() {
            self.settle(start, (row, self.key.arrived.max(self.key.live.len())));
        } else if is_twice {
            let error = duplicate_key(self.key_columns(row), row.place.1);
            return Err(if self.rules.is_dated { error.context(format!("at {}", shown_time(start))) } else { error });
        } else if self.key.last_stored != Some(start) || !self.key.contents.contains(&content) {
            self.settle(start, (row, usize::from(!is_deleted)));
        }
        match (*self.rules.period.start(), *self.rules.period.end()) {
            (first, _) if start < first && self.counts.added > added => Err(self.untimely(
                row,
                start,
                format!("comes late: the history has had a load as of {}", shown_time(first)),
            )),
            (_, last) if start > last => {
                Err(self.untimely(row, start, "is in the future".into()).help("check its `sequence_by`"))
            }
            _ => Ok(()),
        }
    }

    /// Takes the next rows, whose first sort keys are the definition's identity.
    pub fn push(&mut self, part: &Part) -> Result<Vec<Morsel>> {
        let (batch, keys, number) = (part.batch(), self.rules.definition.key.len().max(1), self.batches.len());
        self.batches.push(batch.clone());
        let [ids, replaces] =
            [column(&batch, ID)?, column(&batch, REPLACES)?].map(|ids| ids.as_primitive::<Int64Type>());
        let starts = column(&batch, START)?.as_primitive::<TimestampMicrosecondType>();
        let (deleted, digests) = (column(&batch, DELETED)?.as_boolean(), column(&batch, DIGEST)?.as_binary());
        let before = self.last.replace(part.last());
        let first = before.is_some_and(|before| {
            before.block.compare_by(keys, before.rows.start, &part.block, part.rows.start).is_ne()
        });
        for (place, is_new_key) in
            [first].into_iter().chain(part.steps_by(keys).into_iter().map(|step| step.is_ne())).enumerate()
        {
            if is_new_key {
                self.end_key();
            }
            let (row, is_deleted) = (
                Row { place: (number, place), digest: digest_at(digests, place) },
                deleted.is_valid(place) && deleted.value(place),
            );
            self.key.any = row;
            if starts.is_null(place) {
                return Err(Error::failed(format!(
                    "a change of {} has no time in `sequence_by`",
                    shown_key(self.key_columns(row), place)
                )));
            } else if ids.is_null(place) {
                self.arrived(row, starts.value(place), is_deleted)?;
            } else {
                let replaces = replaces.is_valid(place).then(|| replaces.value(place));
                self.stored(row, ids.value(place), replaces, starts.value(place), is_deleted)?;
            }
        }
        Ok(self.morsels())
    }

    pub fn finish(&mut self) -> Vec<Morsel> {
        self.end_key();
        self.morsels()
    }

    /// Hands over the additions so far, and keeps only the rows that the open key may need.
    fn morsels(&mut self) -> Vec<Morsel> {
        let (batches, additions) = (Arc::new(std::mem::take(&mut self.batches)), std::mem::take(&mut self.additions));
        for row in [&mut self.key.stored.0, &mut self.key.any].into_iter().filter(|_| !batches.is_empty()) {
            self.batches.push(batches[row.place.0].slice(row.place.1, 1));
            row.place = (self.batches.len() - 1, 0);
        }
        let first_ids = (self.rules.next_id + self.counts.added as i64 - additions.len() as i64..).step_by(BATCH_ROWS);
        let morsel = |(additions, first_id): (&[Addition], i64)| {
            let (additions, batches, schema, rules) =
                (additions.to_vec(), batches.clone(), self.schema.clone(), self.rules.clone());
            Box::new(move || {
                let deleted = BooleanArray::from_iter(additions.iter().map(|it| it.is_deleted));
                let from = Vec::from_iter(additions.iter().map(|it| it.from));
                let gathered = |place: usize| {
                    let values = Vec::from_iter(batches.iter().map(|batch| &**batch.column(place)));
                    match arrow::compute::interleave(&values, &from)? {
                        values if rules.definition.is_in_tombstones(schema.field(place).name()) => Ok(values),
                        values => Ok(arrow::compute::nullif(&values, &deleted)?),
                    }
                };
                let (replaces, starts) =
                    (additions.iter().map(|it| it.replaces).collect(), additions.iter().map(|it| it.start).collect());
                stamped(&schema, first_id, replaces, starts, deleted.clone(), gathered)
            }) as Morsel
        };
        additions.chunks(BATCH_ROWS).zip(first_ids).map(morsel).collect()
    }
}
