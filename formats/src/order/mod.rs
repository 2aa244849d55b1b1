//! The order of rows: how keys are written and compared, and the kernels that sort, gather and join batches.

mod ascii;
mod block;
mod collation;
mod column;
mod comparable;
mod gather;
mod join;
mod key;
mod sort;
mod text;

pub use block::{Block, Key, Part};
pub use collation::{Collation, Collator, Flag};
pub use comparable::{canonical_floats, comparable, comparable_type};
pub use gather::{concatenated, merged, picked, sorted, sorted_run};
pub use join::{JoinKind, Matches, families};
pub use key::{Direction, Nulls, SortKey};

/// The rows in a batch that a merge makes. This and [`BATCH_BYTES`] are fixed, so that a file's batches depend on its
/// rows alone, and not on threads or memory.
pub const BATCH_ROWS: usize = 1 << 13;

/// A batch that would be larger has fewer rows.
pub const BATCH_BYTES: usize = 4 << 20;
