//! From the paths in a job to the files that they name.

use std::path::{Path, PathBuf};

use super::{InputPath, Spools};
use crate::store::{self, Object, Url};
use crate::target::{in_resolved_folder, resolved};
use crate::{Error, Result};

const WILDCARDS: [char; 3] = ['*', '?', '['];

/// Wildcards pass over hidden names, and so over what rawflow is writing.
const MATCHING: glob::MatchOptions =
    glob::MatchOptions { case_sensitive: true, require_literal_separator: true, require_literal_leading_dot: true };

/// A file that is yet to be opened or fetched.
#[derive(Debug, Clone)]
pub(crate) enum Found {
    Local(PathBuf),
    Remote(Object),
}

fn local(pattern: &str, folder: &Path) -> Result<Vec<Found>> {
    let path = if pattern == "-" { pattern.into() } else { folder.join(pattern) };
    // A file may well be called `report [1].csv`.
    if !pattern.contains(WILDCARDS) || path.exists() {
        return Ok(vec![Found::Local(path)]);
    }
    let escaped = Path::new(&glob::Pattern::escape(&folder.to_string_lossy())).join(pattern);
    let found = glob::glob_with(&escaped.to_string_lossy(), MATCHING)
        .map_err(|error| Error::invalid(format!("{pattern}: {error}")))?;
    let mut found: Vec<_> =
        found.collect::<Result<_, _>>().map_err(|error| Error::io("list", error.path(), error.error()))?;
    found.retain(|path| !path.is_dir());
    found.sort();
    Ok(found.into_iter().map(Found::Local).collect())
}

fn remote(url: &Url) -> Result<Vec<Found>> {
    let Some(wild) = url.key.find(WILDCARDS) else {
        return Ok(Vec::from_iter(url.find()?.map(Found::Remote)));
    };
    let (folder, rest) = url.key.split_at(url.key[..wild].rfind('/').map_or(0, |slash| slash + 1));
    let mut objects = url.with_key(folder).list(rest.contains('/') || rest.contains("**"))?;
    if objects.iter().any(|object| object.url == *url) {
        objects.retain(|object| object.url == *url);
    } else {
        let pattern = glob::Pattern::new(rest).map_err(|error| Error::invalid(format!("{url}: {error}")))?;
        objects.retain(|object| pattern.matches_with(&object.url.key[folder.len()..], MATCHING));
    }
    Ok(objects.into_iter().map(Found::Remote).collect())
}

impl Found {
    /// The files that `patterns` name: each pattern's in name order, and no file twice.
    pub fn all(patterns: &[String], folder: &Path, allow_empty: bool) -> Result<Vec<Self>> {
        let mut all = indexmap::IndexMap::new();
        for pattern in patterns {
            let (found, shown) = match Url::parse(pattern)? {
                Some(url) => (remote(&url)?, url.to_string()),
                None => (local(pattern, folder)?, folder.join(pattern).display().to_string()),
            };
            if found.is_empty() && !allow_empty {
                return Err(Error::failed(format!("no file matches {shown}"))
                    .help("set `allow_empty: true` if that is expected"));
            }
            all.extend(found.into_iter().map(|file| (PathBuf::from(file.name(folder)), file)));
        }
        Ok(all.into_values().collect())
    }

    /// As the user would write it, from the job's folder.
    pub fn name(&self, folder: &Path) -> String {
        match self {
            Self::Local(path) => path.strip_prefix(folder).unwrap_or(path).to_string_lossy().into(),
            Self::Remote(object) => object.url.to_string(),
        }
    }

    /// The same for all spellings of one file. A link is itself, beside what it points to.
    pub fn identities(&self) -> Vec<String> {
        match self {
            Self::Local(path) => {
                [resolved(path), in_resolved_folder(path)].map(|path| path.to_string_lossy().into()).into()
            }
            Self::Remote(object) => vec![object.url.to_string()],
        }
    }

    /// Makes each a local file that can be read any number of times.
    pub fn fetch(files: Vec<Self>, folder: &Path, spools: &Spools) -> Result<Vec<InputPath>> {
        let (key, mut wanted) = (|object: &Object| format!("{} {:?}", object.url, object.tag), Vec::new());
        for file in &files {
            if let Self::Remote(object) = file
                && (object.tag.is_none() || spools.get(&key(object)).is_none())
            {
                wanted.push((object, spools.create(&object.url.to_string())?.0));
            }
        }
        if !wanted.is_empty() {
            store::download(&wanted)?;
        }
        wanted.into_iter().for_each(|(object, copy)| spools.keep(key(object), copy));
        let open = |file: Self| match &file {
            Self::Local(path) => InputPath::new(file.name(folder).into(), path, spools),
            Self::Remote(object) => InputPath::of_object(object, spools.get(&key(object)).unwrap_or_default()),
        };
        files.into_iter().map(open).collect()
    }
}
