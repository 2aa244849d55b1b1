//! A set of small numbers that many threads add to.

use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub(crate) struct Bits(Vec<AtomicU64>);

impl Bits {
    /// For numbers below `count`. Others are never in it.
    pub fn new(count: usize) -> Self {
        Self((0..count.div_ceil(64)).map(|_| AtomicU64::new(0)).collect())
    }

    /// Returns whether it was new.
    #[inline]
    pub fn insert(&self, number: usize) -> bool {
        let bit = 1 << (number % 64);
        self.0.get(number / 64).is_some_and(|word| word.fetch_or(bit, Relaxed) & bit == 0)
    }

    #[inline]
    pub fn has(&self, number: usize) -> bool {
        self.0.get(number / 64).is_some_and(|word| word.load(Relaxed) >> (number % 64) & 1 == 1)
    }

    /// It may take a neighbour of the range for one of it.
    pub fn has_near(&self, range: RangeInclusive<usize>) -> bool {
        self.0.iter().take(range.end() / 64 + 1).skip(range.start() / 64).any(|word| word.load(Relaxed) != 0)
    }
}
