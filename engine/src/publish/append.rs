//! Commits rows that were written aside to the end of a raw file.

use std::fs::{File, Metadata};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use rawflow_formats::raw::{self, Disk, Footer, LONGEST_HOP};

/// A raw file as it was when the new rows were framed to follow it.
#[derive(Clone)]
pub(crate) struct AppendBase {
    pub footer: Footer,
    pub metadata: Metadata,
}

pub(super) struct Append {
    pub base: AppendBase,
    pub path: PathBuf,
    /// The messages and the ending.
    pub tail: File,
}

/// Readers hold a shared lock while they read the footer.
struct Locked(File);

impl Locked {
    fn open(path: &Path) -> io::Result<Self> {
        let file = File::options().read(true).write(true).open(path)?;
        match file.lock() {
            Err(error) if error.kind() != io::ErrorKind::Unsupported => Err(error),
            _ => Ok(Self(file)),
        }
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

impl Append {
    pub fn commit(&mut self) -> io::Result<()> {
        let (mut file, old) = (Locked::open(&self.path)?, &self.base.metadata);
        if file.length()? != old.len() || file.0.metadata()?.modified().ok() != old.modified().ok() {
            return Err(io::Error::other("another program changed it while the job ran"));
        }
        let size = self.tail.seek(SeekFrom::End(0))?;
        self.tail.rewind()?;
        // The file is whole even if this fails, and undoing only gives back the room.
        raw::append(&mut file, &self.base.footer, &self.tail, size, LONGEST_HOP)
            .inspect_err(|_| drop(raw::undo_append(&mut file, &self.base.footer)))
    }

    pub fn undo(&self) -> io::Result<()> {
        raw::undo_append(&mut Locked::open(&self.path)?, &self.base.footer)
    }
}
