//! A stage's folder, and its tables' files.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;

use object_store::ObjectStore;
use object_store::local::LocalFileSystem;

use crate::source::{Found, InputPath, Spools};
use crate::store;
use crate::target::{Files, Folder, is_plain_name};
use crate::{Error, Result, names};

pub(super) const LOG: &str = "_delta_log";

#[derive(Debug, Clone)]
pub(crate) struct Area(Files);

/// One table's folder.
#[derive(Debug, Clone)]
pub(crate) struct Location {
    /// What is locked: the table's name in the stage's folder.
    pub files: Files,
    pub name: String,
}

fn names_in(folder: &Path) -> Result<Vec<String>> {
    let names = fs::read_dir(folder)
        .and_then(|entries| entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into())).collect());
    names.or_else(|error| match error.kind() {
        ErrorKind::NotFound | ErrorKind::NotADirectory => Ok(Vec::new()),
        _ => Err(Error::io("list", folder, &error)),
    })
}

impl Area {
    /// A relative path starts at `base`.
    pub fn new(path: &str, base: &Path) -> Result<Self> {
        Files::of_folder(path, base).map(Self)
    }

    pub fn location(&self, name: &str) -> Result<Location> {
        if !is_plain_name(name) || name.len() > 200 {
            return Err(Error::invalid(format!("{name:?} cannot be the name of a table's folder"))
                .help("give it another with `table`"));
        }
        Ok(Location { files: self.0.named(name), name: name.into() })
    }

    /// By name.
    pub fn tables(&self) -> Result<Vec<String>> {
        let mut names = match &self.0.folder {
            Folder::Remote(folder) => folder.folders()?,
            Folder::Local(folder) => {
                let has_log =
                    |name: &String| folder.join(name).join(LOG).read_dir().is_ok_and(|mut log| log.next().is_some());
                names_in(folder)?.into_iter().filter(has_log).collect()
            }
        };
        names.retain(|name| is_plain_name(name));
        names.sort_by_key(|name| names::fold(name));
        Ok(names)
    }

    /// As `tables`, for a stage that is expected to have some.
    pub fn some_tables(&self) -> Result<Vec<String>> {
        let none = || Error::failed(format!("there is no staged table in {}", self.0.shown("")));
        Some(self.tables()?).filter(|tables| !tables.is_empty()).ok_or_else(none)
    }

    /// The table that has this name, whatever its letter case.
    pub fn find(&self, name: &str) -> Result<Location> {
        let tables = self.tables()?;
        let found = names::find("table", tables.iter().map(String::as_str), name)
            .map_err(|error| error.at(self.0.shown("")))?;
        self.location(&tables[found])
    }
}

impl Location {
    pub fn shown(&self) -> String {
        self.files.shown(&self.name)
    }

    /// From the stage's folder on.
    pub(super) fn path_of(&self, file: &str) -> String {
        format!("{}/{file}", self.name)
    }

    /// `None` if there is no such folder.
    pub(super) fn store(&self) -> Result<Option<Arc<dyn ObjectStore>>> {
        match &self.files.folder {
            Folder::Remote(folder) => folder.join(&self.name).as_root().map(Some),
            Folder::Local(folder) if !folder.join(&self.name).join(LOG).exists() => Ok(None),
            Folder::Local(folder) => {
                Ok(Some(Arc::new(LocalFileSystem::new_with_prefix(folder.join(&self.name)).map_err(Error::failed)?)))
            }
        }
    }

    /// The names of the files in a folder of the table's, or in its own.
    pub(super) fn list(&self, inner: &str) -> Result<Vec<String>> {
        match &self.files.folder {
            Folder::Local(folder) => names_in(&folder.join(self.path_of(inner))),
            Folder::Remote(folder) => {
                let folder = folder.join(&self.path_of(inner));
                Ok(folder.list(false)?.into_iter().map(|object| object.url.key[folder.key.len()..].into()).collect())
            }
        }
    }

    /// Local files, or local copies.
    pub fn fetch(&self, files: &[(String, u64)], spools: &Spools) -> Result<Vec<InputPath>> {
        let found = |(file, length): &(String, u64)| match &self.files.folder {
            _ if file.split(['/', '\\']).any(|part| ["", ".."].contains(&part) || part.contains(':')) => {
                Err(Error::failed(format!("the log of {} names a file outside its folder", self.shown())))
            }
            Folder::Local(folder) => Ok(Found::Local(folder.join(self.path_of(file)))),
            Folder::Remote(folder) => {
                Ok(Found::Remote(store::Object { url: folder.join(&self.path_of(file)), length: *length, tag: None }))
            }
        };
        let paths = Found::fetch(files.iter().map(found).collect::<Result<_>>()?, Path::new(""), spools)?;
        match paths.iter().zip(files).find(|(path, (_, length))| path.length != *length) {
            Some((path, _)) => {
                Err(Error::failed(format!("{} does not have the size that the table's log gives it", path.shown)))
            }
            None => Ok(paths),
        }
    }

    pub(super) fn remove(&self, files: &[String]) -> Result<()> {
        match &self.files.folder {
            Folder::Remote(folder) => {
                store::delete(&Vec::from_iter(files.iter().map(|file| folder.join(&self.path_of(file)))))
            }
            Folder::Local(folder) => {
                for path in files.iter().map(|file| folder.join(self.path_of(file))) {
                    fs::remove_file(&path).map_err(|error| Error::io("remove", &path, &error))?;
                }
                if files.is_empty() { Ok(()) } else { self.sync(&[""]) }
            }
        }
    }

    pub(super) fn sync(&self, files: &[impl AsRef<str>]) -> Result<()> {
        let Folder::Local(folder) = &self.files.folder else { return Ok(()) };
        let mut paths = files.iter().map(|file| folder.join(self.path_of(file.as_ref())));
        paths.try_for_each(|path| crate::platform::sync(&path).map_err(|error| Error::io("sync", &path, &error)))
    }
}
