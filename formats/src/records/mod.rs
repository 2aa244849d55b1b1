//! Multi-record files: lines of several kinds, nested in groups, delimited or of fixed width.

mod cells;
mod field;
mod forest;
mod kinds;
mod layout;
mod read;
mod structure;
mod write;

pub use field::{Align, Field};
pub use forest::{Forest, Rows};
pub use layout::{FILE, Fill, Layout, Record};
pub use read::{Decoded, Line, Reader, Wanted};
pub use structure::{Nesting, Placed};
pub use write::{Lines, Printer, weave};
