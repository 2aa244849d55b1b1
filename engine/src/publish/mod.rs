//! Outputs are written aside, and take their targets' places only when all of them are ready.

mod append;
mod lock;
mod output;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use tempfile::TempPath;

use self::append::Append;
pub(crate) use self::append::AppendBase;
use self::lock::Lock;
pub(crate) use self::output::Output;
use self::output::{Destination, Stream, write_error};
use crate::{Error, Log, Result, platform};

/// Where a sink's bytes go.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum Target {
    Stdout,
    File(PathBuf),
}

impl Target {
    /// The same for all spellings of one file: links are followed, as far as the path exists.
    pub fn resolved(&self) -> Self {
        fn resolve(path: &Path, links_left: u32) -> PathBuf {
            let (folder, name) = (folder_of(path), path.file_name());
            match (path.canonicalize(), fs::read_link(path), name) {
                (Ok(real), ..) => real,
                (_, Ok(linked), _) if links_left > 0 => resolve(&folder.join(linked), links_left - 1),
                (_, _, Some(name)) => resolve(folder, links_left).join(name),
                (_, _, None) if path.ends_with("..") => folder_of(&resolve(folder, links_left)).into(),
                _ => path.into(),
            }
        }
        match self {
            Self::Stdout => Self::Stdout,
            Self::File(path) => Self::File(resolve(path, 40)),
        }
    }
}

impl std::fmt::Display for Target {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Stdout => out.write_str("stdout"),
            Self::File(path) => path.display().fmt(out),
        }
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// A run's locks and outputs. Dropping it unpublished removes the outputs, and the folders made for them.
#[derive(Default)]
pub(crate) struct Publisher {
    /// Each with the path that it will have.
    files: Vec<(TempPath, PathBuf)>,
    appends: Vec<Append>,
    streams: Vec<Arc<Mutex<Stream>>>,
    locks: Vec<Lock>,
    /// Outermost first.
    new_folders: Vec<PathBuf>,
}

/// A hidden name beside `path`, made by `create`.
fn aside<T>(path: &Path, create: impl FnMut(&Path) -> io::Result<T>) -> io::Result<(T, TempPath)> {
    Ok(tempfile::Builder::new().prefix(".rawflow-").suffix(".tmp").make_in(folder_of(path), create)?.into_parts())
}

impl Publisher {
    /// Waits until no other run writes any of the targets. Each comes with its place in the job.
    pub fn lock(targets: impl Iterator<Item = (Target, String)>, log: Log) -> Result<Self> {
        // Every run takes its locks in the same order, so no two wait for each other.
        let mut wanted = BTreeMap::new();
        for (target, place) in targets {
            if let (Target::File(given), Target::File(path)) = (&target, target.resolved())
                && !given.metadata().is_ok_and(|old| !old.is_file())
            {
                wanted.insert(Lock::path_for(&path), (given.clone(), place));
            }
        }
        let mut publisher = Self::default();
        for (path, (target, place)) in wanted {
            publisher.wait_for(&path, &target, log).map_err(|error| Error::io("write", &target, &error).at(place))?;
        }
        Ok(publisher)
    }

    fn wait_for(&mut self, path: &Path, target: &Path, log: Log) -> io::Result<()> {
        loop {
            let missing: Vec<_> = folder_of(path).ancestors().take_while(|folder| !folder.exists()).collect();
            self.new_folders.extend(missing.into_iter().rev().map(PathBuf::from));
            fs::create_dir_all(folder_of(path))?;
            if let Some(lock) = Lock::take(path, target, log)? {
                self.locks.push(lock);
                return Ok(());
            }
        }
    }

    /// Removes what an earlier attempt wrote.
    pub fn discard(&mut self) {
        (self.files, self.appends, self.streams) = Default::default();
    }

    /// With a `base`, the output is added to the target. `is_tentative` says that the run may have to start again.
    pub fn create(&mut self, target: &Target, base: Option<&AppendBase>, is_tentative: bool) -> Result<Output> {
        let destination = self.destination(target, base, is_tentative).map_err(|error| write_error(target, &error))?;
        Ok(Output { target: target.clone(), destination })
    }

    fn destination(
        &mut self,
        target: &Target,
        base: Option<&AppendBase>,
        is_tentative: bool,
    ) -> io::Result<Destination> {
        let out: Box<dyn Write + Send> = match (target, target.resolved()) {
            (Target::File(given), Target::File(path)) => match (fs::metadata(given), base) {
                (Ok(old), _) if !old.is_file() => Box::new(File::options().write(true).open(given)?),
                (Err(error), _) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                (_, Some(base)) => {
                    let tail = tempfile::tempfile_in(folder_of(&path))?;
                    self.appends.push(Append { base: base.clone(), path, tail: tail.try_clone()? });
                    return Ok(Destination::Tail(tail));
                }
                (old, None) => {
                    let (file, name) = aside(&path, |name| platform::create_like(name, old.as_ref().ok()))?;
                    self.files.push((name, path));
                    return Ok(Destination::Aside { file, length: 0, sent: 0 });
                }
            },
            _ => Box::new(io::stdout()),
        };
        let stream = Stream::new(target.clone(), out, is_tentative);
        self.streams.push(stream.clone());
        Ok(Destination::Stream(stream))
    }

    /// Changes every target, or none.
    pub fn publish(&mut self) -> Result<()> {
        for stream in &self.streams {
            let mut stream = stream.lock();
            stream.send(&[]).map_err(|error| write_error(&stream.target, &error))?;
        }
        // Appends go first, since they need room on the disk and a rename does not.
        let mut appended = 0;
        let outcome = self.appends.iter_mut().try_for_each(|append| {
            append.commit().map(|()| appended += 1).map_err(|error| Error::io("append to", &append.path, &error))
        });
        let replaced = outcome
            .and_then(|()| replace_all(std::mem::take(&mut self.files)))
            .inspect_err(|_| self.appends[..appended].iter().for_each(|append| drop(append.undo())))?;
        for folder in BTreeSet::from_iter(replaced.iter().chain(&self.new_folders).map(|path| folder_of(path))) {
            platform::sync_folder(folder).map_err(|error| Error::io("sync", folder, &error))?;
        }
        self.new_folders.clear();
        Ok(())
    }
}

/// Returns the paths that have their new files.
fn replace_all(files: Vec<(TempPath, PathBuf)>) -> Result<Vec<PathBuf>> {
    let mut replaced = Vec::new();
    for (new, path) in files {
        // A second name keeps the old file, in case a later one cannot be published.
        let old = aside(&path, |name| fs::hard_link(&path, name)).map(|((), name)| name);
        if let Err(failure) = new.persist(&path) {
            replaced.into_iter().for_each(|(path, old)| restore(path, old));
            return Err(Error::io("publish", &path, &failure.error));
        }
        replaced.push((path, old));
    }
    Ok(replaced.into_iter().map(|(path, _)| path).collect())
}

/// Undoes a replacement as far as that is possible; the error that caused this is the one to report.
fn restore(path: PathBuf, old: io::Result<TempPath>) {
    match old {
        Ok(old) => drop(old.persist(path)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => drop(fs::remove_file(path)),
        Err(_) => {}
    }
}

impl Drop for Publisher {
    fn drop(&mut self) {
        self.discard();
        self.locks.clear();
        // This leaves any folder that someone else has put a file in meanwhile.
        self.new_folders.iter().rev().for_each(|folder| drop(fs::remove_dir(folder)));
    }
}
