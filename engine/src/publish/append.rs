//! Commits rows that were written aside to the end of a raw file, and takes that back.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;

use rawflow_formats::raw::{self, Disk, Footer, LONGEST_HOP, Mark, RawFile};

use crate::platform::Mapped;

/// Readers hold a shared lock while they read the footer.
struct Locked(File);

impl Locked {
    fn open(path: &Path) -> io::Result<(Self, Footer)> {
        let file = File::options().read(true).write(true).open(path)?;
        if let Err(error) = file.lock()
            && error.kind() != io::ErrorKind::Unsupported
        {
            return Err(error);
        }
        let raw = RawFile::new(Mapped::new(&file)?.all().into()).map_err(io::Error::other)?;
        Ok((Self(file), raw.footer().cloned().ok_or_else(|| io::Error::other("it has no footer"))?))
    }
}

impl Disk for Locked {
    fn length(&mut self) -> io::Result<u64> {
        Ok(self.0.metadata()?.len())
    }

    fn read_at(&mut self, bytes: &mut [u8], at: u64) -> io::Result<()> {
        self.0.seek(SeekFrom::Start(at)).and_then(|_| self.0.read_exact(bytes))
    }

    fn write_at(&mut self, bytes: &[u8], at: u64) -> io::Result<()> {
        self.0.seek(SeekFrom::Start(at)).and_then(|_| self.0.write_all(bytes))
    }

    fn truncate(&mut self, length: u64) -> io::Result<()> {
        self.0.set_len(length)
    }

    fn sync(&mut self) -> io::Result<()> {
        self.0.sync_data()
    }
}

/// `tail` holds the new messages and the new ending.
pub(super) fn commit(path: &Path, tail: &Path) -> io::Result<()> {
    let ((mut file, footer), tail) = (Locked::open(path)?, File::open(tail)?);
    raw::append(&mut file, &footer, &tail, tail.metadata()?.len(), LONGEST_HOP)
}

/// Goes back to the mark, if the file is part-way through this append or has its `added` bytes and no more.
pub(super) fn undo(path: &Path, mark: &Mark, added: u64) -> io::Result<()> {
    let (mut file, footer) = Locked::open(path)?;
    let is_ours = if footer.is_moved { footer.mark() == *mark } else { footer.file_length() == mark.end + added };
    footer.back_to(mark).filter(|_| is_ours).map_or(Ok(()), |old| raw::undo_append(&mut file, &old))
}
