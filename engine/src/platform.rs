//! The calls that differ between operating systems, and the one that maps a file.

use std::fs::File;
use std::io::{self, IoSlice, Write};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;

/// A whole file, mapped for reading.
#[derive(Clone)]
pub(crate) struct Mapped(Arc<memmap2::Mmap>);

/// Some of a mapped file's bytes.
struct Part(Mapped, Range<usize>);

impl Mapped {
    pub fn new(file: &File) -> io::Result<Self> {
        // SAFETY: the bytes must not change while they are mapped. rawflow replaces files and never rewrites their
        // rows; the manual asks the same of other programs while a job reads a file.
        Ok(Self(Arc::new(unsafe { memmap2::Mmap::map(file) }?)))
    }

    pub fn all(&self) -> Bytes {
        self.part(0..self.0.len())
    }

    /// Bytes whose pages leave the process when they are dropped: by each thread as it goes, not by one at the end.
    pub fn part(&self, range: Range<usize>) -> Bytes {
        Bytes::from_owner(Part(self.clone(), range))
    }

    /// Says that all of these bytes are about to be read, which spares a fault for every few pages.
    pub fn expect(&self, range: Range<usize>) {
        #[cfg(target_os = "linux")]
        let _ = self.0.advise_range(memmap2::Advice::PopulateRead, range.start, range.len());
        #[cfg(not(target_os = "linux"))]
        let _ = range;
    }
}

impl AsRef<[u8]> for Part {
    fn as_ref(&self) -> &[u8] {
        &self.0.0[self.1.clone()]
    }
}

impl Drop for Part {
    fn drop(&mut self) {
        #[cfg(target_os = "linux")]
        // SAFETY: the mapping is shared and read-only, so a page that is touched again comes back with the same bytes.
        let _ =
            unsafe { self.0.0.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, self.1.start, self.1.len()) };
    }
}

/// Fills `buffer` from `offset`, on any number of threads at once.
pub(crate) fn read_exact_at(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<()> {
    #[cfg(unix)]
    return std::os::unix::fs::FileExt::read_exact_at(file, buffer, offset);
    #[cfg(windows)]
    {
        let mut done = 0;
        while done < buffer.len() {
            match std::os::windows::fs::FileExt::seek_read(file, &mut buffer[done..], offset + done as u64)? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                read => done += read,
            }
        }
        Ok(())
    }
}

/// Writes all the pieces, none of which is empty, in as few calls as the system allows.
pub(crate) fn write_all(mut out: &File, mut pieces: &mut [IoSlice]) -> io::Result<()> {
    while !pieces.is_empty() {
        match out.write_vectored(pieces) {
            Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
            Ok(written) => IoSlice::advance_slices(&mut pieces, written),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// Whether `path` still names this open file.
pub(crate) fn is_named(file: &File, path: &Path) -> bool {
    #[cfg(unix)]
    {
        use std::os::unix::fs::MetadataExt;
        let identity = |metadata: io::Result<std::fs::Metadata>| metadata.ok().map(|it| (it.dev(), it.ino()));
        identity(file.metadata()) == identity(path.metadata())
    }
    #[cfg(not(unix))]
    {
        let _ = file;
        path.exists()
    }
}

/// Asks the system to start sending written bytes to the disk, so that the final sync has little left to wait for.
pub(crate) fn start_writeback(file: &File, bytes: Range<u64>) {
    #[cfg(target_os = "linux")]
    // SAFETY: the call takes no pointers, and the descriptor is open. A failure shows again in the final sync.
    unsafe {
        let (descriptor, length) = (std::os::fd::AsRawFd::as_raw_fd(file), bytes.end - bytes.start);
        libc::sync_file_range(descriptor, bytes.start as _, length as _, libc::SYNC_FILE_RANGE_WRITE);
    }
    #[cfg(not(target_os = "linux"))]
    let _ = (file, bytes);
}

/// Makes a folder's renames durable, where the system has a way to.
pub(crate) fn sync_folder(folder: &Path) -> io::Result<()> {
    match cfg!(unix).then(|| File::open(folder)?.sync_all()) {
        // Some network file systems cannot, and a drop folder may allow writing alone.
        Some(Err(error))
            if matches!(
                error.kind(),
                io::ErrorKind::InvalidInput | io::ErrorKind::Unsupported | io::ErrorKind::PermissionDenied
            ) =>
        {
            Ok(())
        }
        result => result.unwrap_or(Ok(())),
    }
}

/// Creates a file that is no more open to others than the one it will replace.
pub(crate) fn create_like(path: &Path, old: Option<&std::fs::Metadata>) -> io::Result<File> {
    let mut options = File::options();
    options.read(true).write(true).create_new(true);
    #[cfg(unix)]
    if let Some(old) = old {
        use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
        let file = options.mode(0o600).open(path)?;
        // Only root may give a file away. If even the group cannot be kept, its rights must not pass to ours.
        let kept_group =
            fchown(&file, Some(old.uid()), Some(old.gid())).or_else(|_| fchown(&file, None, Some(old.gid())));
        let mode = old.mode() & if kept_group.is_ok() { 0o777 } else { 0o707 };
        // A file system without permissions refuses, and has nothing to keep.
        let _ = file.set_permissions(PermissionsExt::from_mode(mode));
        return Ok(file);
    }
    #[cfg(not(unix))]
    let _ = old;
    options.open(path)
}
