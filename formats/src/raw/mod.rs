//! Raw files: the Arrow IPC file format.
//!
//! ```text
//! ARROW1, padding | schema message | batch messages | end-of-stream marker | footer | footer length, 4 bytes | ARROW1
//! ```
//!
//! The footer repeats the schema, and lists where each batch lies.

mod check;
mod read;
mod write;

pub use check::Unchecked;
pub use read::RawFile;
pub use write::{Compression, Encoder, Framer, Message};

const MAGIC: &[u8; 6] = b"ARROW1";
/// Stands before each message's length.
const CONTINUATION: [u8; 4] = [0xff; 4];
