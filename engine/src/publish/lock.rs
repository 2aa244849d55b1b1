//! Makes runs that write one target take turns.
//!
//! The lock is on a hidden file beside the target, since the target itself may be missing or be replaced. The system
//! lets go of it when the process ends, and whoever holds it last removes the file.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use crate::litter::{Kind, Litter};
use crate::target::{Files, Folder, HIDDEN, folder_of};
use crate::{Log, platform};

pub(super) struct Lock {
    // The file is removed before it is unlocked.
    pub litter: Litter,
    _held: File,
}

/// Where a user's runs keep what has no other place.
pub(crate) fn state_folder() -> Option<PathBuf> {
    std::env::var_os("RAWFLOW_STATE").filter(|folder| !folder.is_empty()).map(PathBuf::from)
}

/// A short name for any text, which later versions must give too: 64-bit FNV-1a.
pub(crate) fn digest(text: &str) -> String {
    let sum =
        text.bytes().fold(0xcbf2_9ce4_8422_2325_u64, |sum, byte| (sum ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3));
    format!("{sum:016x}")
}

impl Lock {
    /// The same for names that a file system may take for one. A store's is on this machine.
    pub fn path_for(Files { folder, template, .. }: &Files) -> PathBuf {
        let shape = crate::names::fold(&template.spelt(true));
        let (folder, name) = match folder {
            Folder::Local(folder) => (folder.clone(), shape),
            Folder::Remote(url) => {
                let own = || Some(std::env::home_dir()?.join(".local/state"));
                let usual = std::env::var_os("XDG_STATE_HOME")
                    .map(PathBuf::from)
                    .or_else(own)
                    .unwrap_or_else(std::env::temp_dir);
                (
                    crate::target::resolved(&state_folder().unwrap_or(usual.join("rawflow"))),
                    url.join(&shape).to_string(),
                )
            }
        };
        folder.join(format!("{HIDDEN}{}.lock", digest(&name)))
    }

    /// Waits for the lock. The folders that are made for it are added to `new_folders`, outermost first.
    pub fn take(path: &Path, target: &str, new_folders: &mut Vec<(PathBuf, Litter)>, log: Log) -> io::Result<Self> {
        loop {
            let missing = Vec::from_iter(folder_of(path).ancestors().take_while(|folder| !folder.exists()));
            new_folders.extend(
                missing.into_iter().rev().map(|folder| (folder.into(), Litter::new(folder, Kind::EmptyFolder))),
            );
            fs::create_dir_all(folder_of(path))?;
            let file = match File::options().read(true).write(true).create(true).truncate(false).open(path) {
                // Another user's run made it.
                Err(error) if error.kind() == ErrorKind::PermissionDenied => File::open(path).map_err(|_| error)?,
                // A run that failed has taken its new folder away.
                Err(error) if error.kind() == ErrorKind::NotFound && !folder_of(path).exists() => continue,
                file => file?,
            };
            match file.try_lock() {
                Err(TryLockError::WouldBlock) => {
                    log.summary(format_args!("waiting for another run that writes {target}"));
                    file.lock()?;
                }
                Err(TryLockError::Error(error)) if error.kind() != ErrorKind::Unsupported => return Err(error),
                _ => {}
            }
            // Its last holder may have removed it meanwhile.
            if platform::is_named(&file, path) {
                return Ok(Self { litter: Litter::new(path, Kind::File), _held: file });
            }
        }
    }
}
