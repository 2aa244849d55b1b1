//! Local copies of what cannot be read in place, or more than once: stdin, pipes, compressed files and objects.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::litter::{self, Kind, Litter};
use crate::{Error, Result};

const PREFIX: &str = "rawflow-copies-";

/// A folder in the temp folder. While its lock is held, no other run takes it for the remains of a killed one.
struct Scratch {
    path: PathBuf,
    files: usize,
    _litter: Litter,
    _lock: File,
}

/// They last as long as the engine.
#[derive(Clone, Default)]
pub(crate) struct Spools {
    scratch: Arc<Mutex<Option<Scratch>>>,
    /// By what they are copies of.
    made: Arc<Mutex<HashMap<String, PathBuf>>>,
}

impl Scratch {
    fn new() -> io::Result<Self> {
        let others = std::env::temp_dir().read_dir().into_iter().flatten().flatten();
        for other in others.filter(|entry| entry.file_name().to_string_lossy().starts_with(PREFIX)) {
            if File::open(other.path().join("lock")).is_ok_and(|lock| lock.try_lock().is_ok()) {
                let _ = fs::remove_dir_all(other.path());
            }
        }
        let path = tempfile::Builder::new()
            .prefix(PREFIX)
            .make(crate::platform::create_private_folder)?
            .into_temp_path()
            .keep()?;
        let (litter, lock) = (Litter::new(&path, Kind::Tree), File::create(path.join("new"))?);
        // The lock gets its name only once it is held. Where there are no locks, the folder is never swept.
        if lock.lock().is_ok() {
            fs::rename(path.join("new"), path.join("lock"))?;
        }
        Ok(Self { path, files: 0, _litter: litter, _lock: lock })
    }
}

impl Spools {
    pub fn failure(shown: &str, error: &io::Error) -> Error {
        Error::from_io(error).context(format!("cannot copy {shown} to {}", std::env::temp_dir().display()))
    }

    /// A new file, for a copy of what is `shown`.
    pub fn create(&self, shown: &str) -> Result<(PathBuf, File)> {
        let (_at_work, mut scratch) = (litter::at_work()?, self.scratch.lock());
        let scratch = match &mut *scratch {
            Some(scratch) => scratch,
            none => none.insert(Scratch::new().map_err(|error| Self::failure(shown, &error))?),
        };
        scratch.files += 1;
        let path = scratch.path.join(scratch.files.to_string());
        File::create_new(&path).map(|file| (path, file)).map_err(|error| Self::failure(shown, &error))
    }

    /// Threads of a failed run may still have a handle, so this cannot wait for the last one to go.
    pub fn clear(&self) {
        self.scratch.lock().take();
    }

    pub fn get(&self, key: &str) -> Option<PathBuf> {
        self.made.lock().get(key).cloned()
    }

    pub fn keep(&self, key: String, copy: PathBuf) {
        self.made.lock().insert(key, copy);
    }

    /// Copies a stream, unless that has been done under this key.
    pub fn copy<R: io::Read>(&self, key: String, shown: &str, open: impl FnOnce() -> io::Result<R>) -> Result<PathBuf> {
        if let Some(copy) = self.get(&key) {
            return Ok(copy);
        }
        let (path, mut file) = self.create(shown)?;
        open().and_then(|mut stream| io::copy(&mut stream, &mut file)).map_err(|error| Self::failure(shown, &error))?;
        self.keep(key, path.clone());
        Ok(path)
    }
}
