//! A sort key, as a job and a raw file's footer state it.

use std::fmt;

use arrow::compute::SortOptions;
use serde::de::{self, Deserializer, MapAccess, Visitor};
use serde::{Deserialize, Serialize, Serializer};

use super::{Collation, Flag};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Hash, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Direction {
    #[default]
    #[serde(alias = "ascending")]
    Asc,
    #[serde(alias = "descending")]
    Desc,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Nulls {
    First,
    Last,
}

impl Direction {
    /// Null counts as the largest value, unless a key says otherwise.
    fn usual_nulls(self) -> Nulls {
        if self == Self::Asc { Nulls::Last } else { Nulls::First }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Hash)]
pub struct SortKey {
    pub column: String,
    pub direction: Direction,
    pub nulls: Nulls,
    /// Without one, text compares by code point.
    pub collation: Option<Collation>,
}

/// A key with each of its parts by name.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Spelt {
    column: String,
    #[serde(default)]
    direction: Direction,
    nulls: Option<Nulls>,
    locale: Option<String>,
    #[serde(default)]
    compare: Vec<Flag>,
}

/// `text` without its last word, if that is `word` and not the only one.
fn without<'a>(text: &'a str, word: &str) -> Option<&'a str> {
    let (rest, last) = text.rsplit_once(char::is_whitespace)?;
    last.eq_ignore_ascii_case(word).then(|| rest.trim_end())
}

impl SortKey {
    pub fn new(column: &str, options: SortOptions, collation: Option<Collation>) -> Self {
        Self {
            column: column.into(),
            direction: if options.descending { Direction::Desc } else { Direction::Asc },
            nulls: if options.nulls_first { Nulls::First } else { Nulls::Last },
            collation,
        }
    }

    /// `name [asc | desc] [nulls first | nulls last]`. The name may be in double quotes.
    pub fn parse(text: &str) -> Self {
        let text = text.trim();
        let nulls = |word, nulls| Some((without(without(text, word)?, "nulls")?, Some(nulls)));
        let (text, nulls) = nulls("first", Nulls::First).or(nulls("last", Nulls::Last)).unwrap_or((text, None));
        let (name, direction) = match without(text, "desc") {
            Some(name) => (name, Direction::Desc),
            None => (without(text, "asc").unwrap_or(text), Direction::Asc),
        };
        let quoted = name.strip_prefix('"').and_then(|name| name.strip_suffix('"'));
        let column = quoted.map_or(name.into(), |name| name.replace("\"\"", "\""));
        Self { column, direction, nulls: nulls.unwrap_or(direction.usual_nulls()), collation: None }
    }

    pub fn options(&self) -> SortOptions {
        SortOptions { descending: self.direction == Direction::Desc, nulls_first: self.nulls == Nulls::First }
    }

    /// `region, total desc`
    pub fn list(keys: &[Self]) -> String {
        keys.iter().map(Self::to_string).collect::<Vec<_>>().join(", ")
    }
}

impl fmt::Display for SortKey {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.column)?;
        if self.direction == Direction::Desc {
            out.write_str(" desc")?;
        }
        if self.nulls != self.direction.usual_nulls() {
            out.write_str(if self.nulls == Nulls::First { " nulls first" } else { " nulls last" })?;
        }
        self.collation.as_ref().map_or(Ok(()), |collation| write!(out, " ({collation})"))
    }
}

impl Serialize for SortKey {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Spelt {
            column: self.column.clone(),
            direction: self.direction,
            nulls: Some(self.nulls),
            locale: self.collation.as_ref().map(|collation| collation.locale().into()),
            compare: self.collation.iter().flat_map(Collation::flags).collect(),
        }
        .serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for SortKey {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(KeyVisitor)
    }
}

struct KeyVisitor;

impl<'de> Visitor<'de> for KeyVisitor {
    type Value = SortKey;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a sort key, such as `total desc` or `{ column: name, locale: de }`")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<SortKey, E> {
        Ok(SortKey::parse(text))
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<SortKey, A::Error> {
        let Spelt { column, direction, nulls, locale, compare } =
            Spelt::deserialize(de::value::MapAccessDeserializer::new(map))?;
        let collation = Collation::new(locale.as_deref(), &compare).map_err(de::Error::custom)?;
        Ok(SortKey { column, direction, nulls: nulls.unwrap_or(direction.usual_nulls()), collation })
    }
}
