//! What a run has put on the disk for the time being. It is removed when its guard is dropped, or by [`abandon`].

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use parking_lot::{Mutex, RwLock, RwLockReadGuard};

use crate::{Error, Result};

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    File,
    /// A folder with all that is in it.
    Tree,
    /// A folder, unless someone has put a file in it.
    EmptyFolder,
}

static ALL: Mutex<BTreeMap<u64, (PathBuf, Kind)>> = Mutex::new(BTreeMap::new());
static AT_WORK: RwLock<()> = RwLock::new(());
static IS_ABANDONED: AtomicBool = AtomicBool::new(false);

pub(crate) struct Litter(u64);

fn remove(path: &Path, kind: Kind) {
    // What cannot be removed is left to the next run.
    let _ = match kind {
        Kind::File => fs::remove_file(path),
        Kind::Tree => fs::remove_dir_all(path),
        Kind::EmptyFolder => fs::remove_dir(path),
    };
}

impl Litter {
    pub fn new(path: &Path, kind: Kind) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let number = NEXT.fetch_add(1, SeqCst);
        ALL.lock().insert(number, (path.into(), kind));
        Self(number)
    }

    pub fn remove(&self) {
        let mut all = ALL.lock();
        all.remove(&self.0).into_iter().for_each(|(path, kind)| remove(&path, kind));
    }

    pub fn keep(&self) {
        ALL.lock().remove(&self.0);
    }
}

impl Drop for Litter {
    fn drop(&mut self) {
        self.remove();
    }
}

/// To be held while files are created or published, so that [`abandon`] neither misses one nor cuts that short.
pub(crate) fn at_work() -> Result<RwLockReadGuard<'static, ()>> {
    let guard = AT_WORK.read_recursive();
    go_on().map(|()| guard)
}

/// Fails once the process is being stopped.
pub(crate) fn go_on() -> Result<()> {
    if IS_ABANDONED.load(SeqCst) { Err(Error::failed("interrupted")) } else { Ok(()) }
}

/// Takes back a publish that is under way, and removes every run's temporary files. For a process that is about to end.
pub fn abandon() {
    IS_ABANDONED.store(true, SeqCst);
    let _alone = AT_WORK.write();
    let mut all = ALL.lock();
    std::mem::take(&mut *all).values().rev().for_each(|(path, kind)| remove(path, *kind));
}
