//! Makes runs that write one file take turns.
//!
//! The lock is on a hidden file beside the target, since the target itself may be missing or be replaced. The system
//! lets go of it when the process ends, and whoever holds it last removes the file.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use super::folder_of;
use crate::{Log, platform};

pub(super) struct Lock {
    path: PathBuf,
    _held: File,
}

impl Lock {
    /// The name is short whatever the target's, and the same for names that a file system may take for one.
    pub fn path_for(target: &Path) -> PathBuf {
        let mut sum = flate2::Crc::new();
        sum.update(crate::names::fold(&target.file_name().unwrap_or_default().to_string_lossy()).as_bytes());
        folder_of(target).join(format!(".rawflow-{:08x}.lock", sum.sum()))
    }

    /// Waits for the lock. `None` if its last holder has removed it meanwhile, and it must be tried again.
    pub fn take(path: &Path, target: &Path, log: Log) -> io::Result<Option<Self>> {
        let file = match File::options().read(true).write(true).create(true).truncate(false).open(path) {
            // Another user's run made it.
            Err(error) if error.kind() == ErrorKind::PermissionDenied => File::open(path).map_err(|_| error)?,
            Err(error) if error.kind() == ErrorKind::NotFound && !folder_of(path).exists() => return Ok(None),
            file => file?,
        };
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => {
                log.summary(format_args!("waiting for another run that writes {}", target.display()));
                file.lock()?;
            }
            Err(TryLockError::Error(error)) if error.kind() != ErrorKind::Unsupported => return Err(error),
            _ => {}
        }
        Ok(platform::is_named(&file, path).then(|| Self { path: path.into(), _held: file }))
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}
