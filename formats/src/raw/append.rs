//! Adds to a file in place. After each write it is a whole Arrow file, with the old rows or with the new.
//!
//! Readers find the footer by the length in the file's last ten bytes, and ignore whatever follows it. So:
//!
//! 1. A new trailer is written beyond where the file will end. Its length reaches back to the old footer.
//! 2. A copy of the footer is written just before that trailer, and then the length is set to the copy's.
//! 3. The new batches and the new footer are written over the old one, which is no longer used.
//! 4. The file is cut at the end of the new footer. This is the commit.

use std::io::{self, Read};

use super::footer::{Footer, MOVED_KEY};
use super::write::ending;
use super::{MAGIC, trailer};

const TRAILER: u64 = 4 + MAGIC.len() as u64;

/// A trailer's length has 31 bits, so a footer goes far in several hops.
pub const LONGEST_HOP: u64 = 1 << 30;

/// A trailer lies within one aligned piece of this size, and so within one sector, which is written whole.
const UNTORN: u64 = 16;

/// The file that is added to.
pub trait Disk {
    fn length(&mut self) -> io::Result<u64>;

    fn read_at(&mut self, bytes: &mut [u8], at: u64) -> io::Result<()>;

    fn write_at(&mut self, bytes: &[u8], at: u64) -> io::Result<()>;

    fn truncate(&mut self, length: u64) -> io::Result<()>;

    /// Returns once what was written will outlast a loss of power.
    fn sync(&mut self) -> io::Result<()>;
}

/// Steps 1 and 2, until the file has the footer `old`, and has it beyond `end`.
fn move_footer(disk: &mut impl Disk, old: &Footer, end: u64, longest_hop: u64) -> io::Result<()> {
    let mut copy = old.clone();
    copy.metadata.insert(MOVED_KEY.into(), String::new());
    let (copy, mut length, mut stated) = (copy.bytes(), disk.length()?, [0; 4]);
    disk.read_at(&mut stated, length.saturating_sub(TRAILER))?;
    let mut start = length.saturating_sub(TRAILER + u64::from(u32::from_le_bytes(stated)));
    // Undoing after a full disk must not need more room.
    if start >= end && start + copy.len() as u64 <= length {
        let mut found = vec![0; copy.len()];
        disk.read_at(&mut found, start)?;
        if found == copy {
            return Ok(());
        }
    }
    loop {
        // After a kill in step 1 the trailer is a hop ahead already, and the copy must not land on the footer in use.
        let place = end.clamp(length, length.max(start + longest_hop)).next_multiple_of(8);
        let trailer_place = (place + copy.len() as u64).next_multiple_of(UNTORN);
        disk.write_at(&trailer((trailer_place - start) as usize), trailer_place)?;
        disk.sync()?;
        disk.write_at(&copy, place)?;
        disk.sync()?;
        disk.write_at(&trailer((trailer_place - place) as usize), trailer_place)?;
        disk.sync()?;
        (start, length) = (place, trailer_place + TRAILER);
        if start >= end {
            return Ok(());
        }
    }
}

/// Puts `tail`, which has `size` bytes of messages and then an ending, after the messages of `old`.
pub fn append(disk: &mut impl Disk, old: &Footer, mut tail: impl Read, size: u64, longest_hop: u64) -> io::Result<()> {
    let end = old.end + size;
    move_footer(disk, old, end, longest_hop)?;
    let mut buffer = vec![0; size.min(1 << 20) as usize];
    for at in (old.end..end).step_by(buffer.len()) {
        let piece = (end - at).min(buffer.len() as u64) as usize;
        tail.read_exact(&mut buffer[..piece])?;
        disk.write_at(&buffer[..piece], at)?;
    }
    disk.sync()?;
    disk.truncate(end)?;
    disk.sync()
}

/// Takes back an append to `old`, whether it was finished or not.
pub fn undo_append(disk: &mut impl Disk, old: &Footer) -> io::Result<()> {
    let ending = ending(old);
    append(disk, old, &ending[..], ending.len() as u64, LONGEST_HOP)
}
