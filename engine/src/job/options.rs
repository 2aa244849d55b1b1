//! Fills option structs from a node, through serde, with parameters put in and places on every error.

use std::borrow::Cow;
use std::path::Path;

use serde::de::value::SeqDeserializer;
use serde::de::{self, DeserializeOwned, Deserializer, IntoDeserializer, Visitor};

use super::node::{Entry, Node, Value};
use super::params::Params;
use crate::{Error, Result, names};

/// The options of one node. Several structs can each take their own keys, which is how kinds share options.
pub(crate) struct Options<'a> {
    pub node: &'a Node,
    pub params: &'a Params,
    /// Where relative paths start.
    pub folder: &'a Path,
    known: Vec<&'static str>,
    /// A key that is missing may only be misspelt, and that is the better message.
    missing: Option<Error>,
}

impl<'a> Options<'a> {
    pub fn new(node: &'a Node, params: &'a Params) -> Self {
        Self { node, params, folder: Path::new(""), known: Vec::new(), missing: None }
    }

    /// The options of a node within this one.
    pub fn of<'b>(&self, node: &'b Node) -> Options<'b>
    where
        'a: 'b,
    {
        Options { node, params: self.params, folder: self.folder, known: Vec::new(), missing: None }
    }

    pub fn take<T: DeserializeOwned>(&mut self) -> Result<T> {
        T::deserialize(Group(self)).map_err(|error| error.at(&self.node.place))
    }

    /// Takes a key that must be there. If it is not, [`finish`](Self::finish) fails.
    pub fn require<T: DeserializeOwned + Default>(&mut self, key: &'static str) -> Result<T> {
        let params = self.params;
        self.require_node(key).map_or_else(|| Ok(T::default()), |node| read(node, params))
    }

    /// Takes a path that must be there. Braces that a parameter brings into it are doubled, and so stay text.
    pub fn require_template(&mut self, key: &'static str) -> Result<Option<String>> {
        let params = self.params;
        let text = |node: &Node| match &node.value {
            Value::Scalar(text) => params.interpolate_with(text, |value| value.replace('{', "{{").replace('}', "}}")),
            _ => node.text().map(String::from),
        };
        self.require_node(key).map(|node| text(node).map_err(|error| error.at(&node.place))).transpose()
    }

    pub fn require_node(&mut self, key: &'static str) -> Option<&'a Node> {
        let node = self.node(key);
        if node.is_none() {
            self.missing.get_or_insert(Error::invalid(format!("`{key}` is missing")).at(&self.node.place));
        }
        node
    }

    /// Reads a part of a key that was taken as it was written.
    pub fn read<T: DeserializeOwned>(&self, node: &Node) -> Result<T> {
        read(node, self.params)
    }

    /// Takes a key as it was written.
    pub fn node(&mut self, key: &'static str) -> Option<&'a Node> {
        self.known.push(key);
        self.node.get(key)
    }

    /// Refuses the keys that nobody took.
    pub fn finish(&self) -> Result<()> {
        match self.node.entries()?.iter().find(|entry| !self.known.contains(&&*entry.key)) {
            Some(entry) => Err(names::unknown("key", &entry.key, self.known.clone()).at(&entry.place)),
            None => self.missing.clone().map_or(Ok(()), Err),
        }
    }
}

pub(super) fn read<T: DeserializeOwned>(node: &Node, params: &Params) -> Result<T> {
    T::deserialize(Reader { node, params }).map_err(|error| error.at(&node.place))
}

struct Group<'a, 'b>(&'b mut Options<'a>);

impl<'de> Deserializer<'de> for Group<'_, '_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value> {
        Err(Error::invalid("a group of options is a struct"))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        keys: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        self.0.known.extend(keys);
        let entries = self.0.node.entries()?.iter().filter(|entry| keys.contains(&&*entry.key));
        visitor.visit_map(Entries { entries, params: self.0.params, value: None })
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit unit_struct
        newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

struct Entries<'a, I> {
    entries: I,
    params: &'a Params,
    value: Option<&'a Node>,
}

impl<'a, 'de, I: Iterator<Item = &'a Entry>> de::MapAccess<'de> for Entries<'a, I> {
    type Error = Error;

    fn next_key_seed<K: de::DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>> {
        let Some(entry) = self.entries.next() else { return Ok(None) };
        self.value = Some(&entry.node);
        seed.deserialize((*entry.key).into_deserializer()).map(Some).map_err(|error: Error| error.at(&entry.place))
    }

    fn next_value_seed<V: de::DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value> {
        let node = self.value.take().ok_or_else(|| Error::invalid("a value has no key"))?;
        seed.deserialize(Reader { node, params: self.params }).map_err(|error| error.at(&node.place))
    }
}

struct Reader<'a> {
    node: &'a Node,
    params: &'a Params,
}

impl Reader<'_> {
    fn text(&self) -> Result<Cow<'_, str>> {
        match &self.node.value {
            Value::Scalar(text) => self.params.interpolate(text).map(Cow::Owned),
            _ => self.node.text().map(Cow::Borrowed),
        }
    }

    fn parse<T: std::str::FromStr>(&self, expected: &str) -> Result<T> {
        let wrong = |_| Error::invalid(format!("expected {expected}, not `{}`", self.node.text().unwrap_or_default()));
        self.text()?.to_lowercase().parse().map_err(wrong)
    }
}

impl<'de> IntoDeserializer<'de, Error> for Reader<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de> Deserializer<'de> for Reader<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match &self.node.value {
            Value::Map(_) => self.deserialize_map(visitor),
            Value::List(_) => self.deserialize_seq(visitor),
            _ => self.deserialize_string(visitor),
        }
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_str(&self.text()?)
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_bool(self.parse("true or false")?)
    }

    fn deserialize_u64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_u64(self.parse("a whole number")?)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_some(self)
    }

    /// A single value counts as a list of one.
    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let nodes: Cow<[Node]> = match &self.node.value {
            Value::List(nodes) => Cow::Borrowed(nodes),
            Value::Empty => Cow::Borrowed(&[]),
            Value::Argument(text) => {
                text.split(',').map(|item| Node::argument(item.trim(), &self.node.place)).collect()
            }
            _ => Cow::Borrowed(std::slice::from_ref(self.node)),
        };
        visitor.visit_seq(SeqDeserializer::new(nodes.iter().map(|node| Reader { node, params: self.params })))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_map(Entries { entries: self.node.entries()?.iter(), params: self.params, value: None })
    }

    fn deserialize_struct<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value> {
        self.deserialize_map(visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value> {
        visitor.visit_enum(self.text()?.to_lowercase().into_deserializer())
    }

    serde::forward_to_deserialize_any! {
        i8 i16 i32 i64 u8 u16 u32 f32 f64 char str bytes byte_buf unit unit_struct newtype_struct tuple tuple_struct
        identifier ignored_any
    }
}
