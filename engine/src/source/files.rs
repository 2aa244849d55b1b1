//! From the paths in a job to files that can be read any number of times.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use parking_lot::Mutex;
use tempfile::TempPath;

use crate::{Error, Result, platform};

/// A regular file to read.
#[derive(Debug, Clone)]
pub(crate) struct InputPath {
    /// As the user would write it, from the job's folder.
    pub name: Arc<str>,
    /// As the user would write it, from where they are.
    pub shown: Arc<str>,
    pub length: u64,
    path: PathBuf,
    modified: Option<SystemTime>,
}

/// Copies of what can be read only once, such as stdin and pipes, or only in order. They last as long as the run.
#[derive(Default)]
pub(crate) struct Spools(Mutex<HashMap<(PathBuf, bool), TempPath>>);

impl Spools {
    fn copy<R: Read>(
        &self,
        key: (PathBuf, bool),
        shown: &str,
        open: impl FnOnce() -> io::Result<R>,
    ) -> Result<PathBuf> {
        let mut spools = self.0.lock();
        if !spools.contains_key(&key) {
            let copy = tempfile::Builder::new().prefix("rawflow-").tempfile().and_then(|mut copy| {
                io::copy(&mut open()?, copy.as_file_mut())?;
                Ok(copy.into_temp_path())
            });
            let action = format!("cannot copy {shown} to {}", std::env::temp_dir().display());
            spools.insert(key.clone(), copy.map_err(|error| Error::from_io(&error).context(action))?);
        }
        Ok(spools[&key].to_path_buf())
    }
}

/// The files that `patterns` name: each pattern's in name order, and no file twice.
pub(super) fn expand(patterns: &[String], folder: &Path, allow_empty: bool, spools: &Spools) -> Result<Vec<InputPath>> {
    let mut paths = indexmap::IndexSet::new();
    for pattern in patterns {
        let path = if pattern == "-" { pattern.into() } else { folder.join(pattern) };
        // A file may well be called `report [1].csv`.
        if !pattern.contains(['*', '?', '[']) || path.exists() {
            paths.insert(path);
            continue;
        }
        let escaped = Path::new(&glob::Pattern::escape(&folder.to_string_lossy())).join(pattern);
        let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
        let found = glob::glob_with(&escaped.to_string_lossy(), options)
            .map_err(|error| Error::invalid(format!("{pattern}: {error}")))?;
        let mut found: Vec<_> =
            found.collect::<Result<_, _>>().map_err(|error| Error::io("list", error.path(), error.error()))?;
        found.retain(|path| !path.is_dir());
        if found.is_empty() && !allow_empty {
            return Err(Error::failed(format!("no file matches {}", path.display()))
                .help("set `allow_empty: true` if that is expected"));
        }
        found.sort();
        paths.extend(found);
    }
    paths.into_iter().map(|path| InputPath::new(path, folder, spools)).collect()
}

impl InputPath {
    fn new(path: PathBuf, folder: &Path, spools: &Spools) -> Result<Self> {
        if path == Path::new("-") {
            let copy = spools.copy((path, false), "stdin", || Ok(io::stdin()))?;
            return Self::regular("-".into(), "stdin".into(), copy);
        }
        let (name, shown) =
            (path.strip_prefix(folder).unwrap_or(&path).to_string_lossy().into(), path.to_string_lossy());
        match fs::metadata(&path).map_err(|error| Error::io("read", &path, &error))? {
            metadata if metadata.is_file() => Self::regular(name, shown.into(), path.clone()),
            metadata if metadata.is_dir() => Err(Error::failed(format!("{shown} is a folder"))
                .help(format!("name the files in it: {}", path.join("*").display()))),
            _ => Self::regular(
                name,
                shown.as_ref().into(),
                spools.copy((path.clone(), false), &shown, || File::open(&path))?,
            ),
        }
    }

    pub fn of_file(path: &Path) -> Result<Self> {
        let shown: Arc<str> = path.to_string_lossy().into();
        Self::regular(shown.clone(), shown, path.into())
    }

    /// Keeps appends out until the lock is dropped, and takes the file as it is now.
    pub fn lock_shared(&mut self) -> Result<File> {
        let file = File::open(&self.path).map_err(|error| self.read_error(&error))?;
        // Where there are no locks, a reader can do no better than to go on.
        let _ = file.lock_shared();
        *self = Self::regular(self.name.clone(), self.shown.clone(), self.path.clone())?;
        Ok(file)
    }

    fn regular(name: Arc<str>, shown: Arc<str>, path: PathBuf) -> Result<Self> {
        let metadata = fs::metadata(&path).map_err(|error| Error::io("read", &path, &error))?;
        Ok(Self { name, shown, length: metadata.len(), modified: metadata.modified().ok(), path })
    }

    pub fn read_error(&self, error: &io::Error) -> Error {
        Error::failed(format!("cannot read {}: {error}", self.shown))
    }

    /// Fails if the file is no longer the one whose columns the job was planned with.
    pub fn open(&self) -> Result<File> {
        let (file, metadata) = File::open(&self.path)
            .and_then(|file| file.metadata().map(|metadata| (file, metadata)))
            .map_err(|error| self.read_error(&error))?;
        if metadata.len() != self.length || metadata.modified().ok() != self.modified {
            return Err(Error::failed(format!("{} changed while the job was reading it", self.shown)));
        }
        Ok(file)
    }

    /// The file's bytes, decompressed if they start as gzip or zstd does, and whether they did.
    pub fn stream(&self) -> Result<(Box<dyn Read + Send>, bool)> {
        let (file, mut magic) = (self.open()?, [0; 4]);
        if self.length >= 4 {
            platform::read_exact_at(&file, &mut magic, 0).map_err(|error| self.read_error(&error))?;
        }
        let file = io::Seek::rewind(&mut &file).map(|()| file).map_err(|error| self.read_error(&error))?;
        Ok(match magic {
            [0x1f, 0x8b, ..] => (Box::new(flate2::read::MultiGzDecoder::new(file)), true),
            // The second is a skippable frame, which pzstd starts with.
            [0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18] => {
                (Box::new(zstd::Decoder::new(file).map_err(|error| self.read_error(&error))?), true)
            }
            _ if [".gz", ".zst"].iter().any(|ending| self.name.ends_with(ending)) && self.length < 4 => {
                return Err(Error::failed(format!("{} is too short to be a compressed file", self.shown)));
            }
            _ => (Box::new(file), false),
        })
    }

    /// The file itself, or a decompressed copy of it.
    pub fn decompressed(mut self, spools: &Spools) -> Result<Self> {
        let _lock = self.lock_shared()?;
        match self.stream()? {
            (stream, true) => Self::regular(
                self.name,
                self.shown.clone(),
                spools.copy((self.path, true), &self.shown, || Ok(stream))?,
            ),
            (_, false) => Ok(self),
        }
    }

    pub fn map(&self) -> Result<platform::Mapped> {
        platform::Mapped::new(&self.open()?).map_err(|error| self.read_error(&error))
    }
}
