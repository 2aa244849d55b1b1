//! A job's parameters: their values, and how they get into options.

use arrow::array::{Array, ArrayRef};
use arrow::datatypes::DataType;
use chrono::{Days, Local};
use rawflow_formats::text::print::Printable;
use rawflow_formats::text::{Pattern, Style, parse_type, parse_values};

use super::node::Node;
use super::options::Options;
use crate::{Error, Result, names};

const LONGEST_VALUE: usize = 1 << 20;

#[derive(Debug, Clone, Default)]
pub(crate) struct Params(Vec<Param>);

#[derive(Debug, Clone)]
pub(crate) struct Param {
    pub name: String,
    /// One row.
    pub value: ArrayRef,
}

impl Param {
    fn new(name: &str, text: &str, data_type: &DataType) -> Result<Self> {
        let today = Local::now().date_naive();
        let text = match (data_type, text.to_lowercase().as_str()) {
            (DataType::Date32, "today") => &today.to_string(),
            (DataType::Date32, "yesterday") => &(today - Days::new(1)).to_string(),
            _ => text,
        };
        let value = match data_type {
            DataType::Utf8 => std::sync::Arc::new(arrow::array::StringArray::from(vec![text])),
            _ => parse_values(name, [Some(text)].into_iter(), data_type)
                .map_err(|error| Error::invalid(error.message))?,
        };
        if value.is_null(0) {
            return Err(Error::invalid(format!("the parameter {name} is empty")));
        }
        Ok(Self { name: name.into(), value })
    }

    pub fn text(&self, format: Option<&str>) -> Result<String> {
        let pattern = format.map(Pattern::new).transpose().map_err(Error::in_option)?;
        if pattern.is_some() && !self.value.data_type().is_temporal() {
            let error = Error::invalid(format!("only a date or time takes a format, and {} is neither", self.name));
            return Err(error.help("give the parameter `type: date`"));
        }
        let style = Style::with_pattern(pattern);
        Ok(Printable::new(&self.value, &style).map_err(Error::in_option)?.into_text().value(0).to_owned())
    }
}

impl Params {
    /// `given` holds the names and values from the command line.
    pub fn new(declared: Option<&Node>, given: &[(String, String)]) -> Result<Self> {
        let mut params = Self::default();
        for entry in declared.map_or(Ok(&[][..]), Node::entries)? {
            let name = &*entry.key;
            if params.get(name).is_ok() {
                return Err(Error::invalid(format!("two parameters are called {name}")).at(&entry.place));
            }
            entry.node.entries().map_err(|error| error.help(format!("write `{name}: {{ default: ... }}`")))?;
            let mut options = Options::new(&entry.node, &params);
            let (type_node, default) = (options.node("type"), options.node("default"));
            options.finish()?;
            let data_type = match type_node {
                Some(node) => parse_type(node.text()?).map_err(|error| Error::in_option(error).at(&node.place))?,
                None => DataType::Utf8,
            };
            let param = match (given.iter().rfind(|(given, _)| names::fold(given) == names::fold(name)), default) {
                (Some((_, text)), _) => {
                    Param::new(name, text, &data_type).map_err(|error| error.at(format!("-p {name}")))?
                }
                (None, Some(node)) => (params.interpolate(node.text()?))
                    .and_then(|text| Param::new(name, &text, &data_type))
                    .map_err(|error| error.at(&node.place))?,
                (None, None) => {
                    let error = Error::invalid(format!("the parameter {name} has no value"));
                    return Err(error.help(format!("pass `-p {name}=...`, or give it a `default`")).at(&entry.place));
                }
            };
            params.0.push(param);
        }
        Ok(params)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> + Clone {
        self.0.iter().map(|param| param.name.as_str())
    }

    pub fn get(&self, name: &str) -> Result<&Param> {
        Ok(&self.0[names::find("parameter", self.names(), name)?])
    }

    /// Replaces `${name}`, `${name:format}` and `${env:NAME}`. `$${` stands for `${`.
    pub fn interpolate(&self, text: &str) -> Result<String> {
        self.interpolate_with(text, |value| value)
    }

    /// As `interpolate`, with `protect` applied to all that is put in.
    pub fn interpolate_with(&self, mut text: &str, protect: fn(String) -> String) -> Result<String> {
        let mut out = String::new();
        while let Some((before, rest)) = text.split_once("${") {
            out += before;
            if before.ends_with('$') {
                (out, text) = (out + &protect("{".into()), rest);
                continue;
            }
            let (reference, after) = rest.split_once('}').ok_or_else(|| Error::invalid("`${` is never closed"))?;
            out += &protect(match reference.split_once(':') {
                Some(("env", name)) => std::env::var(name).map_err(|_| {
                    Error::invalid(format!("the environment variable {name} is not set, or is not text"))
                })?,
                Some((name, format)) => self.get(name)?.text(Some(format))?,
                None => self.get(reference)?.text(None)?,
            });
            if out.len() > LONGEST_VALUE {
                return Err(Error::invalid(format!(
                    "with its parameters put in, this is longer than {} MiB",
                    LONGEST_VALUE >> 20
                )));
            }
            text = after;
        }
        Ok(out + text)
    }
}
