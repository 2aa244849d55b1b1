//! The hidden folder in which a target's files wait to be published. It belongs to whoever holds the target's lock.
//!
//! Files wait under their own names, so the file system says before the commit whether it takes each name, and whether
//! it takes two for the same. A `~` after each keeps other programs' wildcards off them.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use rawflow_formats::raw::Mark;
use serde::{Deserialize, Serialize};

use super::Output;
use crate::litter::{self, Kind, Litter};
use crate::platform::{self, Stamp};
use crate::target::{Files, Folder, folder_of};
use crate::{Error, Result};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum Action {
    Put,
    /// The staged file is a tail for the raw file, which was at this mark.
    Append(Box<Mark>),
    Remove,
}

/// One file's part in a publish.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Change {
    pub name: String,
    pub(super) action: Action,
    /// Of the staged file. It shows whether the file in the target's place is still that one.
    pub(super) stamp: Stamp,
    /// The version of the old file, if the new one depends on it. Empty if there was none.
    pub(super) base: Option<Box<str>>,
    pub(super) has_old: bool,
    /// Whether it is a commit, which only one run can make.
    #[serde(default)]
    pub(super) is_exclusive: bool,
}

pub(crate) struct Stage {
    pub(super) path: PathBuf,
    pub(super) folder: Folder,
    pub(super) changes: Mutex<Vec<Change>>,
    /// Files that no reader sees until a change names them. They go first, and are not taken back.
    pub(super) parts: Mutex<Vec<Change>>,
    /// Threads of an attempt that has failed may still be at work, and must not put files into the next one's.
    is_closed: RwLock<bool>,
    pub(super) litter: Litter,
}

/// Where a file waits.
pub(super) fn waiting_place(stage: &Path, name: &str) -> PathBuf {
    stage.join("new").join(format!("{name}~"))
}

impl Change {
    pub fn new(name: &str, action: Action, base: Option<&str>) -> Self {
        Self {
            name: name.into(),
            action,
            stamp: Stamp::default(),
            base: base.map(Into::into),
            has_old: false,
            is_exclusive: false,
        }
    }

    pub fn exclusive(name: &str) -> Self {
        Self { is_exclusive: true, ..Self::new(name, Action::Put, Some("")) }
    }

    pub fn is_removal(&self) -> bool {
        matches!(self.action, Action::Remove)
    }
}

impl Stage {
    pub(super) fn path_for(lock: &Path) -> PathBuf {
        lock.with_extension("tmp")
    }

    pub(super) fn new(path: PathBuf, files: &Files) -> Result<Arc<Self>> {
        let (_at_work, litter) = (litter::at_work()?, Litter::new(&path, Kind::Tree));
        let made = platform::create_private_folder(&path).and_then(|()| fs::create_dir(path.join("new")));
        made.map_err(|error| Error::io("create", &path, &error))?;
        Ok(Arc::new(Self {
            path,
            folder: files.folder.clone(),
            changes: Mutex::default(),
            parts: Mutex::default(),
            is_closed: RwLock::new(false),
            litter,
        }))
    }

    pub(super) fn close(&self) {
        *self.is_closed.write() = true;
        self.litter.remove();
    }

    fn open(&self, place: &Path, old: Option<&fs::Metadata>) -> io::Result<File> {
        let (_at_work, is_closed) = (litter::at_work().map_err(io::Error::other)?, self.is_closed.read());
        if *is_closed {
            return Err(io::Error::other("the attempt is over"));
        }
        match platform::create_like(place, old) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                fs::create_dir_all(folder_of(place)).and_then(|()| platform::create_like(place, old))
            }
            file => file,
        }
    }

    /// The change is recorded when the output is finished.
    pub fn create(self: &Arc<Self>, change: Change, shown: String) -> Result<Output> {
        let old = match &self.folder {
            Folder::Local(folder) => match fs::symlink_metadata(folder.join(&change.name)) {
                Ok(old) if !old.is_file() => Err(io::Error::other("a folder or a link has this name")),
                Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
                old => old.map(Some),
            },
            Folder::Remote(_) => Ok(None),
        };
        match old.and_then(|old| self.open(&waiting_place(&self.path, &change.name), old.as_ref())) {
            Ok(file) => Ok(Output::staged(shown, file, Some((self.clone(), change)))),
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                Err(Error::failed(format!("cannot write {shown}: another file of this job has this name"))
                    .help("the file system may take names that differ only in letter case or accents for the same"))
            }
            Err(error) => Err(Error::from_io(&error).context(format!("cannot write {shown}"))),
        }
    }

    /// A file that is not to be published, and its path.
    pub fn create_scratch(&self, name: &str, shown: String) -> Result<(Output, PathBuf)> {
        let place = waiting_place(&self.path.join("scratch"), name);
        let file =
            self.open(&place, None).map_err(|error| Error::from_io(&error).context(format!("cannot write {shown}")))?;
        Ok((Output::staged(shown, file, None), place))
    }

    /// Makes parts of the files so far, or drops them. Returns each part's name and size, by name.
    pub fn turn_into_parts(&self, are_kept: bool) -> Vec<(String, u64)> {
        let mut parts = self.parts.lock();
        parts.extend(self.changes.lock().drain(..).filter(|_| are_kept));
        parts.sort_by(|one, other| one.name.cmp(&other.name));
        parts.iter().map(|part| (part.name.clone(), part.stamp.length)).collect()
    }

    /// Has a file removed, unless the job writes it too.
    pub fn remove(&self, name: &str) {
        self.changes.lock().push(Change::new(name, Action::Remove, None));
    }
}
