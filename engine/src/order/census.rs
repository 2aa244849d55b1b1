//! Counts a sink's keys as they go into its sort, so that too many are refused before any file is written.

use datafusion::common::HashSet;
use datafusion::common::hash_utils::{RandomState, create_hashes};
use futures::StreamExt;

use super::Parts;
use crate::sink::too_many_files;

/// How many values the first keys of a sort may have together.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Hash)]
pub(crate) struct GroupLimit {
    pub keys: usize,
    pub most: u64,
}

/// A higher limit is left to the sink, which counts its files and needs no memory for that.
const MOST_COUNTED: u64 = 2_000_000;

impl GroupLimit {
    pub(super) fn enforced(self, parts: Parts) -> Parts {
        if self.most > MOST_COUNTED {
            return parts;
        }
        let mut seen = HashSet::new();
        let counted = parts.map(move |part| {
            let part = part?;
            let mut hashes = vec![0; part.rows.len()];
            create_hashes(part.keys().take(self.keys), &RandomState::with_seed(0), &mut hashes)?;
            hashes.into_iter().for_each(|hash| _ = seen.insert(hash));
            if seen.len() as u64 > self.most { Err(too_many_files(self.most)) } else { Ok(part) }
        });
        counted.boxed()
    }
}
