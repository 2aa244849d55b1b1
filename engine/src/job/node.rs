//! A job as a tree that remembers where each part was written, and keeps every scalar's own spelling.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle};

use crate::{Error, Result};

const DEEPEST: usize = 64;
/// Counted with aliases expanded.
const MOST_NODES: usize = 1_000_000;

/// Where something was written: `job.yaml:5:12`, or an argument such as `--in delimiter`.
#[derive(Debug, Clone, Default)]
pub(crate) struct Place {
    origin: Arc<str>,
    /// Line and column, from 1.
    position: Option<(usize, usize)>,
}

impl Place {
    pub fn named(origin: &str) -> Self {
        Self { origin: origin.into(), position: None }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.origin)?;
        self.position.map_or(Ok(()), |(line, column)| write!(out, ":{line}:{column}"))
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Node {
    pub value: Value,
    pub place: Place,
}

#[derive(Debug, Clone)]
pub(crate) enum Value {
    /// A key with nothing after it.
    Empty,
    /// `NULL`, `007` and `no` are text like any other, until an option asks for a number or a boolean.
    Scalar(Arc<str>),
    /// From the command line: `${...}` in it is plain text, and commas divide it where a list is wanted.
    Argument(Arc<str>),
    List(Arc<[Node]>),
    Map(Arc<[Entry]>),
}

#[derive(Debug, Clone)]
pub(crate) struct Entry {
    pub key: Arc<str>,
    pub place: Place,
    pub node: Node,
}

impl Node {
    pub fn parse(text: &str, origin: &str) -> Result<Self> {
        let parser = Parser::new_from_str(text);
        let mut reader = Reader { events: Box::new(parser.map(|event| {
            let place = |line, column: usize| Place { origin: origin.into(), position: Some((line, column + 1)) };
            event.map(|(event, span)| (event, place(span.start.line(), span.start.col()))).map_err(|error| {
                Error::invalid(format!("this is not valid YAML: {}", error.info()))
                    .help("check the indentation, and put quotes around text that holds { } [ ] , : # or starts with * % |")
                    .at(place(error.marker().line(), error.marker().col()))
            })
        })), anchors: HashMap::new(), count: 0 };
        let node = reader.node(0)?.unwrap_or(Self { value: Value::Empty, place: Place::named(origin) });
        match reader.node(0)? {
            Some(second) => Err(Error::invalid("a job file holds one YAML document").at(second.place)),
            None => Ok(node),
        }
    }

    pub fn load(path: &std::path::Path) -> Result<Self> {
        const LARGEST: u64 = 16 << 20;
        if path.metadata().is_ok_and(|found| found.len() > LARGEST) {
            return Err(Error::invalid(format!("{} is no job file: it is over {} MiB", path.display(), LARGEST >> 20)));
        }
        let text = std::fs::read_to_string(path).map_err(|error| Error::invalid(Error::io("read", path, &error)))?;
        Self::parse(text.trim_start_matches('\u{feff}'), &path.display().to_string())
    }

    pub fn argument(text: &str, place: &Place) -> Self {
        Self { value: Value::Argument(text.into()), place: place.clone() }
    }

    pub fn entries(&self) -> Result<&[Entry]> {
        match &self.value {
            Value::Map(entries) => Ok(entries),
            Value::Empty => Ok(&[]),
            _ => Err(Error::invalid("expected keys with values, such as `{ name: value }`").at(&self.place)),
        }
    }

    pub fn get(&self, key: &str) -> Option<&Self> {
        self.entries().ok()?.iter().find(|entry| &*entry.key == key).map(|entry| &entry.node)
    }

    /// This map, with the other's entries for the keys that it lacks.
    pub fn with_defaults(&self, other: &Self) -> Result<Self> {
        let lacking = other.entries()?.iter().filter(|entry| self.get(&entry.key).is_none());
        Ok(Self {
            value: Value::Map(self.entries()?.iter().chain(lacking).cloned().collect()),
            place: self.place.clone(),
        })
    }

    /// The place of a key's value, or of this node if it has no such key.
    pub fn place_of(&self, key: &str) -> &Place {
        &self.get(key).unwrap_or(self).place
    }

    /// The text as it was written.
    pub fn text(&self) -> Result<&str> {
        match &self.value {
            Value::Scalar(text) | Value::Argument(text) => Ok(text),
            Value::Empty => Ok(""),
            _ => Err(Error::invalid("expected a single value")
                .help("put quotes around text that starts with { or [")
                .at(&self.place)),
        }
    }
}

struct Reader<'a> {
    events: Box<dyn Iterator<Item = Result<(Event<'a>, Place)>> + 'a>,
    /// Each with the number of nodes in it.
    anchors: HashMap<usize, (Node, usize)>,
    count: usize,
}

impl Reader<'_> {
    /// The next node, or `None` at the end of the list, map or text.
    fn node(&mut self, depth: usize) -> Result<Option<Node>> {
        while let Some((event, place)) = self.events.next().transpose()? {
            let before = self.count;
            self.count += 1;
            if depth > DEEPEST || self.count > MOST_NODES {
                let limits = format!("a job can nest {DEEPEST} deep and have {MOST_NODES} values, aliases expanded");
                return Err(Error::invalid(limits).at(place));
            }
            let value = match &event {
                Event::Scalar { value, style: ScalarStyle::Plain { .. }, .. } if value.is_empty() => Value::Empty,
                Event::Scalar { value, .. } => Value::Scalar(value.as_ref().into()),
                Event::SequenceStart { .. } => {
                    Value::List(std::iter::from_fn(|| self.node(depth + 1).transpose()).collect::<Result<_>>()?)
                }
                Event::MappingStart { .. } => Value::Map(self.entries(depth + 1)?.into()),
                Event::Alias { anchor_id, .. } => {
                    let (node, size) = self
                        .anchors
                        .get(anchor_id)
                        .ok_or_else(|| Error::invalid("an alias cannot stand inside its anchor").at(&place))?;
                    self.count += size;
                    node.value.clone()
                }
                Event::SequenceEnd { .. } | Event::MappingEnd { .. } => break,
                _ => continue,
            };
            let node = Node { value, place };
            if let Some(anchor) = event.anchor_id() {
                self.anchors.insert(anchor, (node.clone(), self.count - before));
            }
            return Ok(Some(node));
        }
        Ok(None)
    }

    fn entries(&mut self, depth: usize) -> Result<Vec<Entry>> {
        let (mut entries, mut merged) = (indexmap::IndexMap::new(), Vec::new());
        while let Some(key) = self.node(depth)? {
            let node = self.node(depth)?.unwrap_or(Node { value: Value::Empty, place: key.place.clone() });
            let entry = Entry { key: key.text()?.into(), place: key.place, node };
            if &*entry.key == "<<" {
                merged.extend_from_slice(entry.node.entries()?);
            } else if let Some(first) = entries.insert(entry.key.clone(), entry.clone()) {
                return Err(Error::invalid(format!("`{}` is given twice", entry.key))
                    .help(format!("the first is at {}", first.place))
                    .at(entry.place));
            }
        }
        for entry in merged {
            entries.entry(entry.key.clone()).or_insert(entry);
        }
        Ok(entries.into_values().collect())
    }
}
