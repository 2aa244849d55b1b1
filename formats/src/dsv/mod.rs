//! Delimiter-separated values: CSV, TSV and their kin.

mod dialect;
pub mod read;
pub mod write;

pub use dialect::{Dialect, Quoting, Standard};
