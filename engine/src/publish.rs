//! Outputs are written aside, and take their targets' places only when all of them are ready.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, IoSlice, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use tempfile::TempPath;

use crate::{Error, ErrorKind, Result, platform};

/// How much of a stream's output waits for guessed types to prove right. What is sent cannot be taken back.
const MOST_HELD: usize = 4 << 20;

/// Less than this waits too, so that a small result which fails is not half printed.
const LEAST_SENT: usize = 64 << 10;

const WRITEBACK_BYTES: u64 = 16 << 20;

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

fn write_error(target: &Target, error: &io::Error) -> Error {
    Error::from_io(error).context(format!("cannot write {target}"))
}

/// Stdout, a pipe or a device: something that cannot be replaced.
struct Stream {
    target: Target,
    out: Box<dyn Write + Send>,
    held: Vec<u8>,
    is_tentative: bool,
}

impl Stream {
    /// Sends what is held, and then `more`.
    fn send(&mut self, more: &[IoSlice]) -> io::Result<()> {
        self.out.write_all(&self.held)?;
        self.held.clear();
        more.iter().try_for_each(|piece| self.out.write_all(piece))?;
        self.out.flush()
    }
}

/// What a sink writes to.
pub(crate) struct Output {
    target: Target,
    destination: Destination,
}

enum Destination {
    Aside { file: File, length: u64, sent: u64 },
    Stream(Arc<Mutex<Stream>>),
}

impl Output {
    pub fn write<'a>(&mut self, pieces: impl IntoIterator<Item = &'a [u8]>) -> Result<()> {
        let mut pieces: Vec<_> = pieces.into_iter().filter(|piece| !piece.is_empty()).map(IoSlice::new).collect();
        let size: usize = pieces.iter().map(|piece| piece.len()).sum();
        let written = match &mut self.destination {
            Destination::Aside { file, length, sent } => {
                *length += size as u64;
                write_all(file, &mut pieces).map(|()| {
                    if *length - *sent >= WRITEBACK_BYTES {
                        platform::start_writeback(file, std::mem::replace(sent, *length)..*length);
                    }
                })
            }
            Destination::Stream(stream) => {
                let mut stream = stream.lock();
                if stream.is_tentative && stream.held.len() > MOST_HELD {
                    return Err(Error::new(ErrorKind::WrongGuess, "too much output rests on guessed types"));
                }
                if stream.is_tentative || stream.held.len() + size < LEAST_SENT {
                    pieces.iter().for_each(|piece| stream.held.extend_from_slice(piece));
                    Ok(())
                } else {
                    stream.send(&pieces)
                }
            }
        };
        written.map_err(|error| write_error(&self.target, &error))
    }

    /// Returns once the bytes are on the disk.
    pub fn finish(self) -> Result<()> {
        match self.destination {
            Destination::Aside { file, .. } => file.sync_all(),
            Destination::Stream(_) => Ok(()),
        }
        .map_err(|error| write_error(&self.target, &error))
    }
}

fn write_all(out: &mut File, mut pieces: &mut [IoSlice]) -> io::Result<()> {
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

/// A run's outputs. Dropping it unpublished removes them, and the folders made for them.
#[derive(Default)]
pub(crate) struct Publisher {
    /// Each with the path that it will have.
    files: Vec<(TempPath, PathBuf)>,
    streams: Vec<Arc<Mutex<Stream>>>,
    /// Outermost first.
    new_folders: Vec<PathBuf>,
}

/// A hidden name beside `path`, made by `create`.
fn aside<T>(path: &Path, create: impl FnMut(&Path) -> io::Result<T>) -> io::Result<(T, TempPath)> {
    Ok(tempfile::Builder::new().prefix(".rawflow-").suffix(".tmp").make_in(folder_of(path), create)?.into_parts())
}

impl Publisher {
    /// `is_tentative` says that the run may have to start again.
    pub fn create(&mut self, target: &Target, is_tentative: bool) -> Result<Output> {
        let destination = self.destination(target, is_tentative).map_err(|error| write_error(target, &error))?;
        Ok(Output { target: target.clone(), destination })
    }

    fn destination(&mut self, target: &Target, is_tentative: bool) -> io::Result<Destination> {
        let out: Box<dyn Write + Send> = match (target, target.resolved()) {
            (Target::File(given), Target::File(path)) => match fs::metadata(given) {
                Ok(old) if !old.is_file() => Box::new(File::options().write(true).open(given)?),
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                old => {
                    let missing: Vec<_> = folder_of(&path).ancestors().take_while(|folder| !folder.exists()).collect();
                    self.new_folders.extend(missing.into_iter().rev().map(PathBuf::from));
                    fs::create_dir_all(folder_of(&path))?;
                    let (file, name) = aside(&path, |name| platform::create_like(name, old.as_ref().ok()))?;
                    self.files.push((name, path));
                    return Ok(Destination::Aside { file, length: 0, sent: 0 });
                }
            },
            _ => Box::new(io::stdout()),
        };
        let stream = Arc::new(Mutex::new(Stream { target: target.clone(), out, held: Vec::new(), is_tentative }));
        self.streams.push(stream.clone());
        Ok(Destination::Stream(stream))
    }

    /// Puts every file in its place, or none.
    pub fn publish(mut self) -> Result<()> {
        for stream in &self.streams {
            let mut stream = stream.lock();
            stream.send(&[]).map_err(|error| write_error(&stream.target, &error))?;
        }
        let mut replaced = Vec::new();
        for (new, path) in std::mem::take(&mut self.files) {
            // A second name keeps the old file, in case a later one cannot be published.
            let old = aside(&path, |name| fs::hard_link(&path, name)).map(|((), name)| name);
            if let Err(failure) = new.persist(&path) {
                replaced.into_iter().for_each(|(path, old)| restore(path, old));
                return Err(Error::io("publish", &path, &failure.error));
            }
            replaced.push((path, old));
        }
        let changed = replaced.iter().map(|(path, _)| path).chain(&self.new_folders).map(|path| folder_of(path));
        for folder in changed.collect::<BTreeSet<_>>() {
            platform::sync_folder(folder).map_err(|error| Error::io("sync", folder, &error))?;
        }
        self.new_folders.clear();
        Ok(())
    }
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
        self.files.clear();
        // This leaves any folder that someone else has put a file in meanwhile.
        self.new_folders.iter().rev().for_each(|folder| drop(fs::remove_dir(folder)));
    }
}
