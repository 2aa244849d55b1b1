//! JSON Lines: an object on each line, whose members are a row's values.

mod read;
mod scan;
mod write;

pub use read::{Keys, MOST_KEYS, Seen, decode, observe, style};
pub use write::objects;
