//! Raw files: the Arrow IPC file format.
//!
//! ```text
//! ARROW1, padding | schema message | batch messages | end-of-stream marker | footer | footer length, 4 bytes | ARROW1
//! ```
//!
//! The footer repeats the schema, lists where each batch lies, and holds the file's [`Sorting`].

mod append;
mod check;
mod footer;
mod read;
mod write;

pub use append::{Disk, LONGEST_HOP, append, undo_append};
pub use check::Unchecked;
pub use footer::{Footer, Mark, Sorting};
pub use read::{RawFile, decode};
pub use write::{Compression, Encoder, Framer, Message};

const MAGIC: &[u8; 6] = b"ARROW1";
/// Stands before each message's length.
const CONTINUATION: [u8; 4] = [0xff; 4];

/// A file's last bytes, which say how far before them its footer starts.
fn trailer(footer_length: usize) -> Vec<u8> {
    [&(footer_length as i32).to_le_bytes()[..], MAGIC].concat()
}
