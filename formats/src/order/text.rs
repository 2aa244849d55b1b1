//! Moves text and binary values. Short ones are copied at each step. Long ones stay where they are until they are
//! output, and only their addresses move.
//!
//! Invariant: each address of a [`Scattered`] starts a value of the length that its offsets give, inside a buffer that
//! its owners keep alive. Arrow's buffers never move or change.

use std::ops::Range;
use std::sync::Arc;

use arrow::buffer::{Buffer, ScalarBuffer};

use crate::simd::prefetch;
use crate::{Error, Result};

/// The longest value that is moved by one copy of a fixed size.
const SLACK: usize = 64;

/// Values that are this long on average cost more to copy than to fetch from anywhere in memory.
const LONG: usize = 64;

/// How many values ahead of the one being copied are asked for.
const AHEAD: usize = 8;

#[derive(Clone, Copy)]
struct Address(*const u8);

// SAFETY: the bytes at an address are only read.
unsafe impl Send for Address {}
// SAFETY: as above.
unsafe impl Sync for Address {}

/// Values that lie in other columns' buffers.
struct Scattered {
    addresses: Vec<Address>,
    owners: Vec<Bytes>,
}

#[derive(Clone)]
enum Bytes {
    EndToEnd(Buffer),
    Scattered(Arc<Scattered>),
}

#[derive(Clone)]
pub(super) struct Text {
    /// They ascend. Those of scattered values only give their lengths.
    offsets: ScalarBuffer<i32>,
    bytes: Bytes,
}

fn fits(size: usize) -> Result<()> {
    i32::try_from(size).map(drop).map_err(|_| Error::new("one batch of a text column would hold more than 2 GiB"))
}

impl Text {
    /// For the buffers of a valid array.
    pub fn new(offsets: ScalarBuffer<i32>, bytes: Buffer) -> Self {
        Self { offsets, bytes: Bytes::EndToEnd(bytes) }
    }

    /// The offsets and bytes of a key, which is never scattered.
    #[inline]
    pub fn of_key(&self) -> (&[i32], &[u8]) {
        let Bytes::EndToEnd(bytes) = &self.bytes else { unreachable!("a key's values lie end to end") };
        (&self.offsets, bytes)
    }

    fn span(&self, rows: &Range<usize>) -> Range<usize> {
        self.offsets[rows.start] as usize..self.offsets[rows.end] as usize
    }

    pub fn size(&self, rows: Range<usize>) -> usize {
        self.span(&rows).len()
    }

    pub fn longest(&self, rows: Range<usize>) -> usize {
        let offsets = &self.offsets[rows.start..=rows.end];
        offsets.iter().zip(&offsets[1..]).fold(0, |longest, (start, end)| longest.max(end - start)) as usize
    }

    pub fn concat<'a>(parts: impl Iterator<Item = (&'a Self, Range<usize>)> + Clone) -> Result<Self> {
        let (length, size) =
            (parts.clone()).fold((0, 0), |(length, size), (text, rows)| (length + rows.len(), size + text.size(rows)));
        fits(size)?;
        let mut offsets = Vec::with_capacity(length + 1);
        offsets.push(0);
        for (text, rows) in parts.clone() {
            let shift = offsets[offsets.len() - 1] - text.offsets[rows.start];
            offsets.extend(text.offsets[rows.start + 1..=rows.end].iter().map(|offset| offset + shift));
        }
        if size < LONG * length && parts.clone().all(|(text, _)| matches!(text.bytes, Bytes::EndToEnd(_))) {
            let mut bytes = Vec::with_capacity(size);
            parts.for_each(|(text, rows)| bytes.extend_from_slice(&text.of_key().1[text.span(&rows)]));
            return Ok(Self::new(offsets.into(), Buffer::from_vec(bytes)));
        }
        let (mut addresses, mut owners) = (Vec::with_capacity(length), Vec::new());
        for (text, rows) in parts {
            match &text.bytes {
                Bytes::Scattered(scattered) => addresses.extend_from_slice(&scattered.addresses[rows]),
                Bytes::EndToEnd(bytes) => addresses.extend(
                    text.offsets[rows].iter().map(|&start| Address(bytes.as_ptr().wrapping_add(start as usize))),
                ),
            }
            owners.push(text.bytes.clone());
        }
        Ok(Self { offsets: offsets.into(), bytes: Bytes::Scattered(Arc::new(Scattered { addresses, owners })) })
    }

    /// A row that does not exist is empty.
    pub fn take(&self, rows: &[u32]) -> Result<Self> {
        let (mut ends, mut starts) = (vec![0; rows.len() + 1], vec![0; rows.len()]);
        let (mut size, mut longest) = (0, 0);
        for ((&row, end), from) in rows.iter().zip(&mut ends[1..]).zip(&mut starts) {
            if let Some(&[start, stop]) = self.offsets.get(row as usize..row as usize + 2) {
                (*from, size, longest) = (start, size + (stop - start) as usize, longest.max(stop - start));
            }
            *end = size as i32;
        }
        fits(size)?;
        let bytes = match &self.bytes {
            Bytes::Scattered(scattered) => {
                let address =
                    |&row: &u32| scattered.addresses.get(row as usize).copied().unwrap_or(Address([].as_ptr()));
                let (addresses, owners) = (rows.iter().map(address).collect(), scattered.owners.clone());
                Bytes::Scattered(Arc::new(Scattered { addresses, owners }))
            }
            Bytes::EndToEnd(bytes) => Bytes::EndToEnd(Buffer::from_vec(match longest as usize {
                0..=16 => copy_values::<16>(bytes, &starts, &ends),
                17..=32 => copy_values::<32>(bytes, &starts, &ends),
                33..=SLACK => copy_values::<SLACK>(bytes, &starts, &ends),
                _ => copy_values::<0>(bytes, &starts, &ends),
            })),
        };
        Ok(Self { offsets: ends.into(), bytes })
    }

    /// The offsets and bytes of these rows, as an array has them.
    pub fn buffers(&self, rows: Range<usize>) -> (ScalarBuffer<i32>, Buffer) {
        let addresses = match &self.bytes {
            Bytes::EndToEnd(bytes) => return (self.offsets.slice(rows.start, rows.len() + 1), bytes.clone()),
            Bytes::Scattered(scattered) => &scattered.addresses[rows.clone()],
        };
        let offsets = &self.offsets[rows.start..=rows.end];
        let value = |row: usize| {
            // SAFETY: see the module's invariant.
            unsafe { std::slice::from_raw_parts(addresses[row].0, (offsets[row + 1] - offsets[row]) as usize) }
        };
        let mut bytes = Vec::with_capacity(self.size(rows));
        for row in 0..addresses.len() {
            if row + AHEAD < addresses.len() {
                value(row + AHEAD).chunks(64).take(8).for_each(prefetch);
            }
            bytes.extend_from_slice(value(row));
        }
        (offsets.iter().map(|offset| offset - offsets[0]).collect(), Buffer::from_vec(bytes))
    }
}

/// Copies each value from its start to its place in `offsets`. None is longer than `STEP`, unless that is zero.
fn copy_values<const STEP: usize>(bytes: &[u8], starts: &[i32], offsets: &[i32]) -> Vec<u8> {
    let size = offsets[starts.len()] as usize;
    let mut taken = Vec::<u8>::with_capacity(size + SLACK);
    let room = taken.spare_capacity_mut();
    for (&start, (&at, &end)) in starts.iter().zip(offsets.iter().zip(&offsets[1..])) {
        let (start, at, end) = (start as usize, at as usize, end as usize);
        // A copy of a fixed size needs no call and no branch on the length. The next value overwrites its excess.
        match bytes.get(start..start + STEP).filter(|_| STEP > 0) {
            Some(value) => room[at..at + STEP].write_copy_of_slice(value),
            None => room[at..end].write_copy_of_slice(&bytes[start..start + end - at]),
        };
    }
    // SAFETY: the values lie end to end from 0 to `size`, and each was written whole.
    unsafe { taken.set_len(size) };
    taken
}
