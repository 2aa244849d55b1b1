//! Keeps the rows that a load does not change away from the sort.
//!
//! A new row whose digest a current row has is dropped, and that row is marked as seen. Of the stored rows, only those
//! go on that a full load has not seen, or that may have the key of a new row which went on.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use arrow::array::{Array, AsArray, BinaryArray, BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::filter_record_batch;
use arrow::datatypes::Int64Type;
use datafusion::common::hash_utils::{RandomState, create_hashes};
use futures::TryStreamExt;
use rawflow_formats::order::canonical_floats;

use super::{Bits, DIGEST, ID};
use crate::parallel::{BUG, Batches, Pool};
use crate::{Error, Result, types};

/// Small enough for the cache. With more keys than this, all stored rows go on.
const KEY_BITS: usize = 1 << 23;

pub(super) const BYTES_PER_ROW: usize = 32;

/// Zero for a tombstone that has none.
#[inline]
pub(super) fn digest_at(digests: &BinaryArray, row: usize) -> u128 {
    digests.value(row).try_into().map_or(0, u128::from_le_bytes)
}

pub(super) fn column<'a>(batch: &'a RecordBatch, name: &str) -> Result<&'a arrow::array::ArrayRef> {
    batch.column_by_name(name).ok_or_else(|| Error::failed(format!("{BUG}: {name} is missing")))
}

/// The current rows, in their stored order.
pub(super) struct Known {
    digests: Vec<u128>,
    ids: Vec<i64>,
    /// A hash table of their places, each plus one.
    slots: Vec<AtomicU32>,
    /// The places of rows that have a twin. Which twin is closed must not depend on the threads.
    twins: Bits,
}

impl Known {
    pub async fn read(mut rows: Batches, count: usize, has_twins: bool, pool: &Pool) -> Result<Self> {
        let (mut digests, mut ids) = (Vec::with_capacity(count), Vec::with_capacity(count));
        while let Some(batch) = rows.try_next().await? {
            let own = column(&batch, DIGEST)?.as_binary();
            digests.extend((0..own.len()).map(|row| digest_at(own, row)));
            ids.extend_from_slice(column(&batch, ID)?.as_primitive::<Int64Type>().values());
        }
        let (count, threads) = (ids.len(), pool.clone());
        pool.run(move || {
            let slots = (0..count / 2 * 3 + 2).map(|_| AtomicU32::new(0)).collect();
            let known = Self { digests, ids, slots, twins: Bits::new(count) };
            threads.map((0..count).step_by(1 << 16).collect(), |first| {
                known.index(first..count.min(first + (1 << 16)), has_twins);
                Ok(())
            })?;
            Ok(known)
        })
        .await
    }

    #[inline]
    fn slots_of(&self, digest: u128) -> impl Iterator<Item = &AtomicU32> {
        let (before, from) = self.slots.split_at((((digest >> 64) * self.slots.len() as u128) >> 64) as usize);
        from.iter().chain(before)
    }

    fn index(&self, places: std::ops::Range<usize>, has_twins: bool) {
        for first in places.clone().step_by(32) {
            let some = first..places.end.min(first + 32);
            // Plain reads wait for the memory together, where each swap would wait alone.
            std::hint::black_box(
                self.digests[some.clone()]
                    .iter()
                    .filter_map(|&it| self.slots_of(it).next())
                    .fold(0, |all, slot| all | slot.load(Relaxed)),
            );
            for place in some {
                for slot in self.slots_of(self.digests[place]) {
                    match slot
                        .load(Relaxed)
                        .checked_sub(1)
                        .or_else(|| Some(slot.compare_exchange(0, place as u32 + 1, Relaxed, Relaxed).err()? - 1))
                    {
                        None => break,
                        Some(other) if has_twins && self.digests[other as usize] == self.digests[place] => {
                            [place, other as usize].into_iter().for_each(|twin| _ = self.twins.insert(twin));
                            break;
                        }
                        Some(_) => {}
                    }
                }
            }
        }
    }

    /// A source mostly gives its rows in the same order each time, so `guess` is tried first.
    #[inline]
    fn find(&self, digest: u128, guess: usize) -> Option<usize> {
        if self.digests.get(guess) == Some(&digest) {
            return Some(guess);
        }
        let places = self.slots_of(digest).map_while(|slot| slot.load(Relaxed).checked_sub(1));
        places.map(|place| place as usize).find(|&place| self.digests[place] == digest)
    }
}

pub(super) struct Sieve {
    identity: Vec<String>,
    /// By their ids.
    pub seen: Bits,
    /// By their hashes.
    keys: Bits,
}

impl Sieve {
    /// All ids are below `ids`.
    pub fn new(identity: Vec<String>, ids: usize) -> Self {
        Self { identity, seen: Bits::new(ids), keys: Bits::new(KEY_BITS) }
    }

    fn hashes(&self, batch: &RecordBatch) -> Result<impl Iterator<Item = usize> + use<>> {
        let plain = |name: &String| match column(batch, name)? {
            floats if floats.data_type().is_floating() => Ok(canonical_floats(floats)?),
            other => types::cast(other, &types::plain(other.data_type())),
        };
        let mut hashes = vec![0; batch.num_rows()];
        create_hashes(
            &self.identity.iter().map(plain).collect::<Result<Vec<_>>>()?,
            &RandomState::with_seed(0),
            &mut hashes,
        )?;
        Ok(hashes.into_iter().map(|hash| (hash >> 32) as usize % KEY_BITS))
    }

    pub fn new_rows(&self, mut batch: RecordBatch, known: Option<&Known>) -> Result<RecordBatch> {
        if let Some(known) = known {
            let (digests, mut guess) = (column(&batch, DIGEST)?.as_binary(), 0);
            let goes_on = BooleanBuffer::collect_bool(digests.len(), |row| {
                let found = known.find(digest_at(digests, row), guess);
                guess = found.unwrap_or(guess) + 1;
                !found.is_some_and(|place| !known.twins.has(place) && self.seen.insert(known.ids[place] as usize))
            });
            batch = filter_record_batch(&batch, &BooleanArray::new(goes_on, None))?;
        }
        self.hashes(&batch)?.for_each(|hash| _ = self.keys.insert(hash));
        Ok(batch)
    }

    /// After all new rows.
    pub fn stored_rows(&self, batch: RecordBatch, is_full: bool) -> Result<RecordBatch> {
        let (ids, hashes) =
            (column(&batch, ID)?.as_primitive::<Int64Type>().values(), Vec::from_iter(self.hashes(&batch)?));
        let goes_on = |row: usize| (is_full & !self.seen.has(ids[row] as usize)) | self.keys.has(hashes[row]);
        Ok(filter_record_batch(&batch, &BooleanArray::new(BooleanBuffer::collect_bool(ids.len(), goes_on), None))?)
    }
}
