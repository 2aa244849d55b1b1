//! What a job remembers between runs: the ids that have committed, and the files that `once` has read. It is one more
//! file of each run's publish, so it changes with the outputs or not at all.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::path::Path;

use arrow::datatypes::{Field, Schema, SchemaRef};
use serde::{Deserialize, Serialize};

use crate::names::fold;
use crate::platform::Stamp;
use crate::publish::{Action, Change, Publisher, digest, state_folder};
use crate::source::Found;
use crate::target::{Files, folder_of, in_resolved_folder, resolved};
use crate::{Error, Result};

const VERSION: u32 = 1;

/// Tells whether a file is the one that was read.
#[derive(Clone, Serialize, Deserialize)]
struct Print {
    length: u64,
    /// An object's tag, or a local file's time.
    version: String,
    /// Of a local file, which is the same file if it has only been touched or copied.
    sum: Option<u32>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Record {
    version: u32,
    #[serde(default)]
    pub runs: BTreeSet<String>,
    #[serde(default)]
    sources: BTreeMap<String, Read>,
}

/// What has been read from one source.
#[derive(Default, Serialize, Deserialize)]
struct Read {
    /// Names and Arrow types, for a run in which the source has no file.
    columns: Vec<(String, String)>,
    files: BTreeMap<String, Print>,
}

/// The files of a source with `once`.
pub(super) struct Landing {
    pub new: Vec<Found>,
    prints: Vec<(String, Print)>,
}

fn checksum(path: &Path) -> Result<u32> {
    let mut sum = flate2::CrcWriter::new(io::sink());
    let read =
        std::fs::File::open(path).and_then(|file| io::copy(&mut io::BufReader::with_capacity(1 << 20, file), &mut sum));
    read.and_then(|_| sum.flush()).map(|()| sum.crc().sum()).map_err(|error| Error::io("read", path, &error))
}

impl Print {
    /// Reads a local file only if it may differ from `known`.
    fn of(file: &Found, known: Option<&Self>) -> Result<Self> {
        let path = match file {
            Found::Remote(object) => {
                return Ok(Self { length: object.length, version: object.tag.clone().unwrap_or_default(), sum: None });
            }
            Found::Local(path) => path,
        };
        let metadata = path.metadata().map_err(|error| Error::io("read", path, &error))?;
        if !metadata.is_file() {
            return Err(Error::invalid(format!("`once` is for files, and {} is none", path.display())));
        }
        let version = Stamp::of(&metadata).to_string();
        let sum = known
            .filter(|known| known.version == version)
            .and_then(|known| known.sum)
            .map_or_else(|| checksum(path), Ok)?;
        Ok(Self { length: metadata.len(), version, sum: Some(sum) })
    }

    fn is_same(&self, other: &Self) -> bool {
        self.length == other.length
            && if self.sum.is_some() { self.sum == other.sum } else { self.version == other.version }
    }
}

impl Record {
    pub fn place(job: &Path) -> Files {
        let name = job.file_name().unwrap_or_default().to_string_lossy();
        Files::local_file(&match state_folder() {
            Some(folder) => folder.join(format!("{name}-{}.json", digest(&resolved(job).to_string_lossy()))),
            None => folder_of(job).join(".rawflow").join(format!("{name}.json")),
        })
    }

    pub fn load(place: &Files) -> Result<Self> {
        let path = place.shown("");
        let unreadable = |error: &dyn std::fmt::Display| Error::failed(format!("cannot read {path}: {error}"));
        let stated: serde_json::Value = match std::fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => serde_json::json!({ "version": VERSION }),
            bytes => serde_json::from_slice(&bytes.map_err(|error| unreadable(&error))?)
                .map_err(|error| unreadable(&error))?,
        };
        match stated["version"] == VERSION {
            true => Self::deserialize(stated).map_err(|error| unreadable(&error)),
            false => Err(unreadable(&"it is from a newer rawflow")),
        }
    }

    /// Sorts a source's files into those that were read and those that were not.
    pub fn landing(&self, source: &str, files: Vec<Found>, folder: &Path) -> Result<Landing> {
        let mut landing = Landing { new: Vec::new(), prints: Vec::new() };
        for file in files {
            // Two spellings of a path, as two parameters may give, are one file.
            let name = match &file {
                Found::Local(path) => {
                    Found::Local(in_resolved_folder(path)).name(&resolved(&Path::new(".").join(folder)))
                }
                remote => remote.name(folder),
            };
            let known = self.sources.get(&fold(source)).and_then(|read| read.files.get(&name));
            let print = Print::of(&file, known)?;
            match known.map(|known| known.is_same(&print)) {
                None => landing.new.push(file),
                Some(true) => {}
                Some(false) => {
                    return Err(Error::failed(format!("{name} has changed since this job read it"))
                        .help("put the file back as it was, or give it a new name to have all of it read again"));
                }
            }
            landing.prints.push((name, print));
        }
        Ok(landing)
    }

    /// Those of the last files that were read, if any were.
    pub fn columns(&self, source: &str) -> Option<SchemaRef> {
        let field = |(name, data_type): &(String, String)| Some(Field::new(name, data_type.parse().ok()?, true));
        Some(
            Schema::new(self.sources.get(&fold(source))?.columns.iter().map(field).collect::<Option<Vec<_>>>()?).into(),
        )
    }

    /// Those of each table of a source that has several.
    pub fn members(&self, source: &str) -> Vec<(String, SchemaRef)> {
        let member =
            |name: &String| Some((name.strip_prefix(&fold(source))?.strip_prefix('.')?.into(), self.columns(name)?));
        self.sources.keys().filter_map(member).collect()
    }

    /// `table` is the source's name, or that of one of its tables.
    pub fn add(&mut self, source: &str, landing: &Landing, table: &str, columns: &Schema) {
        if !landing.prints.is_empty() {
            self.sources.entry(fold(table)).or_default().columns =
                columns.fields().iter().map(|field| (field.name().clone(), field.data_type().to_string())).collect();
            self.sources.entry(fold(source)).or_default().files.extend(landing.prints.iter().cloned());
        }
    }

    pub fn stage(&self, place: &Files, publisher: &mut Publisher) -> Result<()> {
        let change = Change::new(&place.template.spelt(false), Action::Put, None);
        let mut output = publisher.stage(place)?.create(change, place.shown(""))?;
        output.write([&serde_json::to_vec_pretty(self).map_err(Error::failed)?[..]])?;
        output.finish()
    }
}
