//! The files of one sink: which it may write, which it replaces, and how each is opened.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use super::{WriteMode, Writing};
use crate::publish::{Action, Change, Output, Stage};
use crate::source::{InputPath, Spools};
use crate::target::{Folder, Template};
use crate::{Error, Result};

/// What a sink has done.
#[derive(Default)]
pub(crate) struct Written {
    pub rows: u64,
    pub files: u64,
    pub merges: Vec<Merge>,
    pub notices: Vec<String>,
}

/// New rows that are yet to be merged with a file's own.
pub(crate) struct Merge {
    pub name: String,
    pub old: InputPath,
    pub new: PathBuf,
}

pub(crate) enum Destination {
    Stream(Mutex<Option<Output>>),
    Stage(Arc<Stage>),
}

pub(crate) struct Places {
    pub writing: Arc<Writing>,
    destination: Destination,
    spools: Spools,
    files: AtomicU64,
    merges: Mutex<Vec<Merge>>,
}

/// The place of a file that is about to be written.
pub(super) struct Slot<'a> {
    places: &'a Places,
    name: String,
    /// The file that is there, if the mode takes its columns.
    pub old: Option<InputPath>,
}

impl Slot<'_> {
    /// Whether the old file's rows stay at the start of the new one.
    pub fn appends(&self) -> bool {
        self.places.writing.mode == WriteMode::Append
    }

    /// Whether a file can be changed where it is.
    pub fn is_local(&self) -> bool {
        self.places.writing.target.files().is_some_and(|files| matches!(files.folder, Folder::Local(_)))
    }

    pub fn open(self, action: Action) -> Result<Output> {
        let Writing { target, mode, .. } = &*self.places.writing;
        let stage = match &self.places.destination {
            Destination::Stream(output) => {
                return output.lock().take().ok_or_else(|| Error::failed("a stream is one file"));
            }
            Destination::Stage(stage) => stage,
        };
        let shown = target.files().map(|files| files.shown(&self.name)).unwrap_or_default();
        match self.old {
            Some(old) if *mode == WriteMode::Merge && self.places.writing.is_keyed() => {
                let (output, new) = stage.create_scratch(&self.name, shown)?;
                self.places.merges.lock().push(Merge { name: self.name, old, new });
                Ok(output)
            }
            old => {
                let base = (*mode != WriteMode::CreateAlways).then(|| old.map(|old| old.version()).unwrap_or_default());
                stage.create(Change::new(&self.name, action, base.as_deref()), shown)
            }
        }
    }
}

impl Places {
    pub fn new(writing: &Arc<Writing>, destination: Destination, spools: &Spools) -> Self {
        Self {
            writing: writing.clone(),
            destination,
            spools: spools.clone(),
            files: AtomicU64::new(0),
            merges: Mutex::default(),
        }
    }

    pub(super) fn written(&self, rows: u64) -> Written {
        Written {
            rows,
            files: self.files.load(Relaxed),
            merges: std::mem::take(&mut self.merges.lock()),
            notices: Vec::new(),
        }
    }

    pub(super) fn template(&self) -> &Template {
        &self.writing.template
    }

    pub(super) fn slot(&self, series: &str, number: u64) -> Result<Slot<'_>> {
        let Writing { target, listing, mode, most_files, .. } = &*self.writing;
        if self.files.fetch_add(1, Relaxed) >= *most_files {
            return Err(super::too_many_files(*most_files));
        }
        let files = target.files().filter(|_| mode.adds());
        let old = files.map(|files| listing.open(files, series, number, &self.spools)).transpose()?.flatten();
        Ok(Slot { places: self, name: self.template().numbered(series, number), old })
    }

    /// Deals with the files that a series has already, and returns the number of its first new one.
    pub(super) fn claim(&self, series: &str) -> Result<u64> {
        let Writing { target, listing, mode, .. } = &*self.writing;
        let (Some(files), Destination::Stage(stage), Some(last)) =
            (target.files(), &self.destination, listing.numbers(series).next_back())
        else {
            return Ok(1);
        };
        match (mode, self.template().number_width()) {
            (WriteMode::CreateOnce, _) => {
                return Err(super::exists_already(&files.shown(&self.template().numbered(series, last))));
            }
            (WriteMode::Append, Some(_)) => return Ok(last.saturating_add(1)),
            (_, Some(_)) => {
                listing.numbers(series).for_each(|number| stage.remove(&self.template().numbered(series, number)))
            }
            (_, None) => {}
        }
        Ok(1)
    }
}
