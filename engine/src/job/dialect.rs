//! The dialect options, as a job spells them.

use rawflow_formats::dsv::{Dialect, Quoting, Standard};
use rawflow_formats::text::{Charset, Pattern, Style};
use serde::Deserialize;

use super::Options;
use crate::{Error, Result, names};

#[derive(Deserialize)]
struct DialectOptions {
    delimiter: Option<Mark>,
    row_delimiter: Option<Mark>,
    header: Option<bool>,
    quote: Option<Character>,
    #[serde(default)]
    quoting: Quoting,
    #[serde(default)]
    null_value: String,
    standard: Option<Standard>,
    charset: Option<String>,
    decimal_point: Option<DecimalPoint>,
}

#[derive(Deserialize)]
struct TimeOptions {
    date_format: Option<String>,
    timestamp_format: Option<String>,
    time_format: Option<String>,
    time_zone: Option<String>,
}

/// A delimiter. `\t`, `\r` and `\n` are understood outside double quotes too, where YAML and shells leave them be.
#[derive(Deserialize)]
#[serde(from = "String")]
struct Mark(String);

impl From<String> for Mark {
    fn from(text: String) -> Self {
        Self(if text == "tab" {
            "\t".into()
        } else {
            text.replace("\\t", "\t").replace("\\r", "\r").replace("\\n", "\n")
        })
    }
}

/// One ASCII mark, or `none`.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Character(pub Option<u8>);

impl TryFrom<String> for Character {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        match text.as_bytes() {
            b"none" => Ok(Self(None)),
            [byte] if byte.is_ascii_punctuation() && !b"+-.".contains(byte) => Ok(Self(Some(*byte))),
            _ => Err("expected `none`, or one ASCII punctuation mark that is not part of a number"),
        }
    }
}

#[derive(Deserialize)]
enum DecimalPoint {
    #[serde(rename = ".")]
    Point = b'.' as isize,
    #[serde(rename = ",")]
    Comma = b',' as isize,
}

fn time_zone(name: &str) -> Result<chrono_tz::Tz> {
    let zones = &chrono_tz::TZ_VARIANTS;
    Ok(zones[names::find("time zone", zones.iter().map(|zone| zone.name()), name)?])
}

/// Takes the dialect's options. `path` decides the usual delimiter.
pub(crate) fn take_dialect(options: &mut Options, path: &str, thousands: Option<char>) -> Result<Dialect> {
    let given = options.take()?;
    dialect(given, options, path, thousands)
}

/// As [`take_dialect`], for multi-record files. Also says whether the delimiter is empty.
pub(crate) fn take_record_dialect(
    options: &mut Options,
    path: &str,
    thousands: Option<char>,
) -> Result<(Dialect, bool)> {
    let mut given: DialectOptions = options.take()?;
    if given.header.replace(false) == Some(true) {
        let error = Error::invalid("a multi-record file has no line of column names");
        return Err(error.help("give the layout a record of `text` fields").at(options.node.place_of("header")));
    }
    let is_fixed = given.delimiter.as_ref().is_some_and(|mark| mark.0.is_empty());
    if is_fixed {
        if given.standard.is_some() || matches!(given.quoting, Quoting::All | Quoting::Strings) {
            return Err(Error::invalid("a fixed-width file has no `standard` and no quotes").at(&options.node.place));
        }
        // It is never written, and is nothing that the other marks would hold.
        (given.delimiter, given.quote) = (Some(Mark("\x1f".into())), Some(Character(None)));
    }
    Ok((dialect(given, options, path, thousands)?, is_fixed))
}

/// Takes the options that say how dates and times are spelt.
pub(crate) fn take_times(options: &mut Options) -> Result<Style> {
    let given: TimeOptions = options.take()?;
    let at = |key: &'static str| |error: Error| error.at(options.node.place_of(key));
    let pattern = |key, text: Option<String>| {
        text.map(|text| Pattern::new(&text).map_err(Error::in_option).map_err(at(key))).transpose()
    };
    Ok(Style {
        date_format: pattern("date_format", given.date_format)?,
        timestamp_format: pattern("timestamp_format", given.timestamp_format)?,
        time_format: pattern("time_format", given.time_format)?,
        time_zone: given.time_zone.map(|name| time_zone(&name).map_err(at("time_zone"))).transpose()?,
        ..Style::default()
    })
}

fn dialect(given: DialectOptions, options: &mut Options, path: &str, thousands: Option<char>) -> Result<Dialect> {
    if thousands.is_some_and(|mark| mark.is_alphanumeric() || "+-".contains(mark)) {
        return Err(Error::invalid("`thousands` cannot be a part of a number").at(options.node.place_of("thousands")));
    }
    let charset = given.charset.map(|label| {
        Charset::new(&label).map_err(|error| Error::in_option(error).at(options.node.place_of("charset")))
    });
    let dialect = Dialect {
        delimiter: given.delimiter.map(|mark| mark.0),
        usual_delimiter: if matches!(super::extension(path).as_str(), "tsv" | "tab") { b'\t' } else { b',' },
        row_delimiter: given.row_delimiter.map(|mark| mark.0),
        header: given.header.unwrap_or(true),
        quote: given.quote.map_or(Some(b'"'), |quote| quote.0),
        quoting: given.quoting,
        null_value: given.null_value,
        standard: given.standard,
        charset: charset.transpose()?.unwrap_or_default(),
        style: Style { decimal_point: given.decimal_point.map(|point| point as u8), thousands, ..take_times(options)? },
    };
    dialect.checked().map_err(|error| Error::in_option(error).at(&options.node.place))
}
