//! The files that are there already, and whose names a template could have given.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::Path;

use regex::Regex;

use super::template::{NUMBER, Segment, Token};
use super::{Files, Folder, HIDDEN, Template};
use crate::source::{Found, InputPath, Spools};
use crate::store::Object;
use crate::{Error, Result};

/// For each series its files by number, each with its object if it is in a store. Without `{#}` a series is one file.
#[derive(Default)]
pub(crate) struct Listing(BTreeMap<String, BTreeMap<u64, Option<Box<Object>>>>);

fn pattern(segments: &[Segment]) -> Regex {
    // These are the characters that a value can be written with.
    const UNSAFE: &str = r#"/\\:*?"<>|\p{Cc}"#;
    let token = |(place, token): (usize, &Token)| match token {
        Token::Text(text) => regex::escape(text),
        Token::Number { .. } => "([0-9]+)".into(),
        Token::Field(field) if let Some(shape) = field.shape() => shape,
        _ if place == 0 => format!("[^.{UNSAFE}][^{UNSAFE}]*"),
        _ => format!("[^{UNSAFE}]+"),
    };
    let segments =
        Vec::from_iter(segments.iter().map(|segment| String::from_iter(segment.0.iter().enumerate().map(token))));
    Regex::new(&format!("^{}$", segments.join("/"))).expect("the text is escaped")
}

/// Adds the names of the files under `folder` that match, a segment for each level.
fn walk(folder: &Path, prefix: &str, segments: &[Regex], names: &mut Vec<String>) -> Result<()> {
    let entries = match folder.read_dir() {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => return Ok(()),
        entries => entries.map_err(|error| Error::io("list", folder, &error))?,
    };
    for entry in entries {
        let entry = entry.map_err(|error| Error::io("list", folder, &error))?;
        let Ok(name) = entry.file_name().into_string() else { continue };
        match segments {
            _ if name.starts_with(HIDDEN) || !segments[0].is_match(&name) => {}
            [_] if entry.file_type().is_ok_and(|kind| kind.is_file()) || entry.path().is_file() => {
                names.push(format!("{prefix}{name}"));
            }
            [_] => {}
            _ => walk(&entry.path(), &format!("{prefix}{name}/"), &segments[1..], names)?,
        }
    }
    Ok(())
}

impl Files {
    /// Tells whether the file of some [identity](Folder::identity) is one that the template could name.
    pub fn matcher(&self) -> impl Fn(&str) -> bool + use<> {
        let (folder, pattern) = (self.folder.identity(""), pattern(&self.template.segments));
        move |identity| identity.strip_prefix(&folder).is_some_and(|name| pattern.is_match(name))
    }

    fn names(&self) -> Result<Vec<(String, Option<Object>)>> {
        let (template, mut names) = (&self.template, Vec::new());
        match (&self.folder, template.is_literal().then(|| template.spelt(false))) {
            (Folder::Local(folder), Some(name)) => names.extend(folder.join(&name).is_file().then_some(name)),
            (Folder::Local(folder), None) => {
                walk(folder, "", &Vec::from_iter(template.segments.chunks(1).map(pattern)), &mut names)?;
            }
            (Folder::Remote(folder), name) => {
                let objects = match name {
                    Some(name) => Vec::from_iter(folder.join(&name).find()?),
                    None => folder.list(template.segments.len() > 1)?,
                };
                let named = |object: Object| (object.url.key[folder.key.len()..].to_owned(), Some(object));
                return Ok(objects.into_iter().map(named).collect());
            }
        }
        Ok(names.into_iter().map(|name| (name, None)).collect())
    }

    pub fn list(&self) -> Result<Listing> {
        let (mut listing, pattern) =
            (Listing::default(), (!self.template.is_literal()).then(|| pattern(&self.template.segments)));
        for (name, object) in self.names()? {
            let (series, number) =
                match pattern.as_ref().map(|pattern| pattern.captures(&name).map(|found| found.get(1))) {
                    Some(None) => continue,
                    Some(Some(Some(digits))) => (
                        format!("{}{NUMBER}{}", &name[..digits.start()], &name[digits.end()..]),
                        digits.as_str().parse().unwrap_or(0),
                    ),
                    None | Some(Some(None)) => (name.clone(), 1),
                };
            if number > 0 && self.template.numbered(&series, number) == name {
                listing.0.entry(series).or_default().insert(number, object.map(Box::new));
            }
        }
        Ok(listing)
    }
}

impl Listing {
    /// The numbers of a series' files, ascending.
    pub fn numbers(&self, series: &str) -> impl DoubleEndedIterator<Item = u64> {
        self.0.get(series).into_iter().flat_map(|files| files.keys().copied())
    }

    /// Each file's series and number.
    pub fn files(&self) -> impl DoubleEndedIterator<Item = (&str, u64)> {
        self.0.iter().flat_map(|(series, files)| files.keys().map(|&number| (series.as_str(), number)))
    }

    pub fn names<'a>(&'a self, template: &'a Template) -> impl Iterator<Item = String> {
        self.files().map(|(series, number)| template.numbered(series, number))
    }

    /// A file to read, fetched if it is in a store. One without a byte, as `touch` or `mktemp` leave it, counts as missing.
    pub fn open(&self, files: &Files, series: &str, number: u64, spools: &Spools) -> Result<Option<InputPath>> {
        let Some(object) = self.0.get(series).and_then(|files| files.get(&number)) else { return Ok(None) };
        let name = files.template.numbered(series, number);
        let found = object
            .as_deref()
            .map_or_else(|| Found::Local(files.folder.identity(&name).into()), |it| Found::Remote(it.clone()));
        let mut file = Found::fetch(vec![found], Path::new(""), spools)?.remove(0);
        file.shown = files.shown(&name).into();
        Ok((file.length > 0).then_some(file))
    }
}
