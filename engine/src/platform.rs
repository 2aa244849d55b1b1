//! The calls that differ between operating systems, and the one that maps a file.

use std::fs::File;
use std::io::{self, IoSlice, Write};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicI64;

use bytes::Bytes;
use parking_lot::Mutex;

struct Mapping {
    map: memmap2::Mmap,
    /// Bytes that nobody uses any more, and whose pages are yet to leave the process.
    finished: Mutex<Vec<Range<usize>>>,
}

/// A whole file, mapped for reading.
#[derive(Clone)]
pub(crate) struct Mapped(Arc<Mapping>);

/// Some of a mapped file's bytes.
struct Part(Mapped, Range<usize>);

impl Mapped {
    pub fn new(file: &File) -> io::Result<Self> {
        // SAFETY: the bytes must not change while they are mapped. rawflow never rewrites a file's rows; the manual
        // asks the same of other programs while a job reads a file.
        Ok(Self(Arc::new(Mapping { map: unsafe { memmap2::Mmap::map(file) }?, finished: Mutex::default() })))
    }

    pub fn all(&self) -> Bytes {
        self.part(0..self.0.map.len())
    }

    /// Bytes whose pages leave the process after they are dropped: as the threads go, not by one at the end. That is
    /// left to the next reader, because the last user is often a writer for which others wait.
    pub fn part(&self, range: Range<usize>) -> Bytes {
        let finished = std::mem::take(&mut *self.0.finished.lock());
        #[cfg(target_os = "linux")]
        for Range { start, end } in finished {
            // SAFETY: the mapping is shared and read-only, so a page that is touched again has the same bytes.
            let _ =
                unsafe { self.0.map.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, start, end - start) };
        }
        #[cfg(not(target_os = "linux"))]
        drop(finished);
        Bytes::from_owner(Part(self.clone(), range))
    }
}

/// Maps the pages of these bytes now, so that a writer need not stop for them. The system maps 64 KiB at a time.
pub(crate) fn touch(bytes: &[u8]) {
    std::hint::black_box(bytes.iter().step_by(32 << 10).chain(bytes.last()).fold(0, |all, byte| all ^ byte));
}

impl AsRef<[u8]> for Part {
    fn as_ref(&self) -> &[u8] {
        &self.0.0.map[self.1.clone()]
    }
}

impl Drop for Part {
    fn drop(&mut self) {
        self.0.0.finished.lock().push(self.1.clone());
    }
}

/// Zeros that many threads can change. The system gives them room as they are written to.
pub(crate) struct Numbers(memmap2::MmapRaw);

impl Numbers {
    /// Unless they are in memory, they are in a temporary file that has no name.
    pub fn new(count: usize, is_in_memory: bool) -> io::Result<Self> {
        let size = count.max(1) * size_of::<AtomicI64>();
        if is_in_memory {
            return memmap2::MmapMut::map_anon(size).map(|map| Self(map.into()));
        }
        // A full disk is an error now, and would be a signal if the file had holes.
        let mut file = tempfile::tempfile()?;
        io::copy(
            &mut io::Read::take(io::repeat(0), size as u64),
            &mut io::BufWriter::with_capacity(1 << 20, &mut file),
        )?;
        file.set_len(size as u64)?;
        memmap2::MmapRaw::map_raw(&file).map(Self)
    }
}

impl std::ops::Deref for Numbers {
    type Target = [AtomicI64];

    fn deref(&self) -> &[AtomicI64] {
        // SAFETY: the mapping is aligned to a page, is writable, lives as long as `self`, and nothing else refers to it.
        unsafe { std::slice::from_raw_parts(self.0.as_mut_ptr().cast(), self.0.len() / size_of::<AtomicI64>()) }
    }
}

/// Renames a file unless the new name is taken. Where the system cannot do that in one step, the caller's look must do.
pub(crate) fn rename_to_new(from: &Path, to: &Path) -> io::Result<()> {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        let text = |path: &Path| std::ffi::CString::new(path.as_os_str().as_encoded_bytes());
        let (from, to) = (text(from)?, text(to)?);
        // SAFETY: both are C strings that outlive the call.
        if unsafe {
            libc::renameat2(libc::AT_FDCWD, from.as_ptr(), libc::AT_FDCWD, to.as_ptr(), libc::RENAME_NOREPLACE)
        } == 0
        {
            return Ok(());
        }
        let error = io::Error::last_os_error();
        if !matches!(error.raw_os_error(), Some(libc::EINVAL | libc::ENOSYS)) {
            return Err(error);
        }
    }
    std::fs::rename(from, to)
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

/// Makes a file durable, or a folder's renames where the system has a way to.
pub(crate) fn sync(path: &Path) -> io::Result<()> {
    use io::ErrorKind::{InvalidInput, PermissionDenied, Unsupported};
    match File::options().read(true).write(cfg!(windows)).open(path).and_then(|file| file.sync_all()) {
        // Some network file systems cannot, and a drop folder may allow writing alone.
        Err(error) if matches!(error.kind(), InvalidInput | Unsupported | PermissionDenied) => Ok(()),
        outcome => outcome,
    }
}

/// Makes durable all that is on the same file system, in one call. `None` where the system has no such call.
pub(crate) fn sync_all_beside(path: &Path) -> Option<io::Result<()>> {
    #[cfg(target_os = "linux")]
    return File::open(path).ok().map(|file| {
        // SAFETY: the call takes no pointers, and the descriptor is open.
        let status = unsafe { libc::syncfs(std::os::fd::AsRawFd::as_raw_fd(&file)) };
        if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
    });
    #[cfg(not(target_os = "linux"))]
    return path.exists().then_some(None).flatten();
}

/// Tells one version of a file from the next.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, serde::Serialize, serde::Deserialize)]
pub(crate) struct Stamp {
    pub length: u64,
    /// When it was last written, in nanoseconds.
    time: u64,
}

impl Stamp {
    pub fn of(metadata: &std::fs::Metadata) -> Self {
        let time = metadata.modified().ok().and_then(|time| time.duration_since(std::time::UNIX_EPOCH).ok());
        Self { length: metadata.len(), time: time.map_or(0, |time| time.as_nanos() as u64) }
    }

    pub fn of_path(path: &Path) -> Option<Self> {
        path.metadata().ok().as_ref().map(Self::of)
    }
}

impl std::fmt::Display for Stamp {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{}@{}", self.length, self.time)
    }
}

#[cfg(unix)]
fn have_same<T: PartialEq>(one: &Path, other: &Path, of: fn(&std::fs::Metadata) -> T) -> bool {
    one.metadata().ok().as_ref().map(of) == other.metadata().ok().as_ref().map(of)
}

pub(crate) fn is_one_file_system(one: &Path, other: &Path) -> bool {
    #[cfg(unix)]
    return have_same(one, other, std::os::unix::fs::MetadataExt::dev);
    #[cfg(not(unix))]
    return one.components().next() == other.components().next();
}

/// Whether a folder has the owner that our own files get there, which a network file system may choose.
pub(crate) fn is_ours(folder: &Path) -> io::Result<bool> {
    let _own = match tempfile::NamedTempFile::new_in(folder) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => return Ok(false),
        own => own?,
    };
    #[cfg(unix)]
    return Ok(have_same(folder, _own.path(), std::os::unix::fs::MetadataExt::uid));
    #[cfg(not(unix))]
    return Ok(true);
}

/// Creates a folder that only its owner can look into.
pub(crate) fn create_private_folder(path: &Path) -> io::Result<()> {
    let mut _builder = std::fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut _builder, 0o700);
    _builder.create(path)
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
