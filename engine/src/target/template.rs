//! A sink's path, with the fields that rows fill in.

use std::fmt::Write;

use arrow::array::{Array, ArrayRef, StringArray, StringBuilder};
use chrono_tz::Tz;
use rawflow_formats::text::Pattern;

use super::field::{Field, push_encoded};
use crate::{Error, Result};

/// Stands for the number in the name of a series. No name can hold it.
pub(super) const NUMBER: char = '\0';

/// What rawflow's own files beside a target start with.
pub(crate) const HIDDEN: &str = ".rawflow-";

#[derive(Debug, Clone)]
pub(super) enum Token {
    Text(String),
    Field(Field),
    Table,
    Number { width: usize },
}

/// What stands between two slashes.
#[derive(Debug, Clone, Default)]
pub(crate) struct Segment(pub(super) Vec<Token>);

#[derive(Debug, Clone)]
pub(crate) struct Template {
    pub segments: Vec<Segment>,
}

impl Segment {
    pub fn fields(&self) -> impl Iterator<Item = &Field> + Clone {
        self.0.iter().filter_map(|token| if let Token::Field(field) = token { Some(field) } else { None })
    }

    /// Its text, if it has no field and no number.
    pub(super) fn literal(&self) -> Option<String> {
        self.0.iter().map(|token| if let Token::Text(text) = token { Some(text.as_str()) } else { None }).collect()
    }

    fn push_text(&mut self, text: &str) {
        match self.0.last_mut() {
            Some(Token::Text(last)) => last.push_str(text),
            _ => self.0.push(Token::Text(text.into())),
        }
    }

    /// The number must be found again in a name, whatever the values beside it are.
    fn has_clear_number(&self) -> bool {
        let Some(at) = self.0.iter().position(|token| matches!(token, Token::Number { .. })) else { return true };
        let has_field = |tokens: &[Token]| tokens.iter().any(|token| matches!(token, Token::Field(_) | Token::Table));
        let (before, after, is_mark) = (&self.0[..at], &self.0[at + 1..], |c: char| !c.is_ascii_digit());
        match (has_field(before), has_field(after)) {
            (false, false) => true,
            (true, false) => matches!(before.last(), Some(Token::Text(text)) if text.ends_with(is_mark)),
            (false, true) => matches!(after.first(), Some(Token::Text(text)) if text.starts_with(is_mark)),
            (true, true) => false,
        }
    }
}

fn parse_field(text: &str) -> Result<Vec<Token>> {
    let (name, format) = text.split_once(':').map_or((text, None), |(name, format)| (name, Some(format)));
    let field = |pattern| Token::Field(Field { column: name.trim().into(), pattern, zone: None });
    match (name.trim(), format) {
        ("@table", None) => Ok(vec![Token::Table]),
        ("#", format) => match format.map_or(Ok(1), str::parse) {
            Ok(width @ 1..=20) => Ok(vec![Token::Number { width }]),
            _ => Err(Error::invalid(format!("{{{text}}} needs a width from 1 to 20, as in {{#:3}}"))),
        },
        ("", _) => Err(Error::invalid("a field in the path has no name")),
        (_, None) => Ok(vec![field(None)]),
        (_, Some(format)) if !format.contains('%') => Err(Error::invalid(format!("{{{text}}} has no date format"))
            .help("only dates and times take one, as in {day:%Y-%m}; `lpad` in an `sql` step pads a number")),
        // Each folder that a pattern names is a field of its own.
        (_, Some(format)) => {
            let token = |part: &str| match part.contains('%') {
                true => Ok(field(Some(Pattern::new(part).map_err(Error::in_option)?))),
                false => Ok(Token::Text(part.into())),
            };
            format.split('/').map(token).collect()
        }
    }
}

impl Template {
    /// `{{` and `}}` stand for the braces themselves.
    pub fn parse(mut text: &str) -> Result<Self> {
        if text.is_empty() {
            return Err(Error::invalid("the path is empty"));
        }
        let mut template = Self { segments: vec![Segment::default()] };
        while let Some(character) = text.chars().next() {
            text = &text[character.len_utf8()..];
            match character {
                '{' if !text.starts_with('{') => {
                    let unclosed =
                        || Error::invalid("a `{` in the path is never closed").help("`{{` stands for a brace");
                    let (field, rest) = text.split_once('}').ok_or_else(unclosed)?;
                    for (number, token) in parse_field(field)?.into_iter().enumerate() {
                        template.segments.extend((number > 0).then(Segment::default));
                        template.last().0.push(token);
                    }
                    text = rest;
                }
                NUMBER => return Err(Error::invalid("a path cannot hold a zero byte")),
                _ if std::path::is_separator(character) => template.segments.push(Segment::default()),
                _ => {
                    text = text.strip_prefix(character).filter(|_| matches!(character, '{' | '}')).unwrap_or(text);
                    template.last().push_text(character.encode_utf8(&mut [0; 4]));
                }
            }
        }
        template.checked()
    }

    fn last(&mut self) -> &mut Segment {
        self.segments.last_mut().expect("a template has a segment")
    }

    fn tokens(&self) -> impl Iterator<Item = &Token> + Clone {
        self.segments.iter().flat_map(|segment| &segment.0)
    }

    fn checked(self) -> Result<Self> {
        let first_open = self.segments.iter().position(|segment| segment.literal().is_none());
        let open = &self.segments[first_open.unwrap_or(self.segments.len() - 1)..];
        if open.iter().any(|segment| matches!(segment.literal().as_deref(), Some("" | "." | ".."))) {
            return Err(Error::invalid(
                "a sink's path must end in a file's name, and have no `..` or `//` after a field",
            ));
        }
        if self.tokens().filter(|token| matches!(token, Token::Number { .. })).count() > 1 {
            return Err(Error::invalid("a path can have only one `{#}`"));
        }
        match self.segments.iter().all(Segment::has_clear_number) {
            true => Ok(self),
            false => Err(Error::invalid("in this path, one key's number could be taken for a part of another key")
                .help("put `{#}` before or after all the fields of its name, with a mark between: `{key}_{#}`")),
        }
    }

    /// A path without fields, relative to some folder.
    pub fn of_name(name: &str) -> Self {
        Self { segments: name.split('/').map(|part| Segment(vec![Token::Text(part.into())])).collect() }
    }

    /// Its timestamps are to be named by the clock of this zone.
    pub fn in_zone(mut self, zone: Option<Tz>) -> Self {
        for token in self.segments.iter_mut().flat_map(|segment| &mut segment.0) {
            if let Token::Field(field) = token {
                field.zone = zone;
            }
        }
        self
    }

    pub fn has_table(&self) -> bool {
        self.tokens().any(|token| matches!(token, Token::Table))
    }

    pub fn with_table(&self, table: &str) -> Self {
        let (mut template, mut name) = (self.clone(), String::new());
        push_encoded(&mut name, Some(table));
        for token in template.segments.iter_mut().flat_map(|segment| &mut segment.0) {
            if matches!(token, Token::Table) {
                *token = Token::Text(name.clone());
            }
        }
        template
    }

    pub fn fields(&self) -> impl Iterator<Item = &Field> + Clone {
        self.segments.iter().flat_map(Segment::fields)
    }

    /// How many digits its number has at least, if it has one.
    pub fn number_width(&self) -> Option<usize> {
        self.tokens().find_map(|token| if let Token::Number { width } = token { Some(*width) } else { None })
    }

    /// Whether it names one file.
    pub fn is_literal(&self) -> bool {
        self.segments.iter().all(|segment| segment.literal().is_some())
    }

    /// For each row, the name of its series: the path with a mark for the number. `values` has a column for each field.
    pub fn series(&self, values: &[ArrayRef], rows: usize) -> Result<StringArray> {
        let texts = self.fields().zip(values).map(|(field, values)| field.print(values)).collect::<Result<Vec<_>>>()?;
        let (mut names, mut name) = (StringBuilder::new(), String::new());
        for row in 0..rows {
            let mut values = texts.iter().map(|text| text.is_valid(row).then(|| text.value(row)));
            name.clear();
            self.spell(&mut name, |name, token| match token {
                Token::Field(_) => push_encoded(name, values.next().flatten()),
                _ => name.push(NUMBER),
            });
            names.append_value(&name);
        }
        Ok(names.finish())
    }

    /// The name of one of a series' files.
    pub fn numbered(&self, series: &str, number: u64) -> String {
        series.replace(NUMBER, &format!("{number:0width$}", width = self.number_width().unwrap_or(1)))
    }

    fn spell(&self, out: &mut String, mut fill: impl FnMut(&mut String, &Token)) {
        for (number, segment) in self.segments.iter().enumerate() {
            out.push_str(if number > 0 { "/" } else { "" });
            for token in &segment.0 {
                if let Token::Text(text) = token { out.push_str(text) } else { fill(out, token) }
            }
        }
    }

    /// Its text for people, and its shape, which is the same for templates that differ only in their fields' names.
    pub fn spelt(&self, is_shape: bool) -> String {
        let mut text = String::new();
        self.spell(&mut text, |text, token| match token {
            Token::Field(field) if !is_shape => _ = write!(text, "{{{}}}", field.column),
            Token::Number { .. } => text.push_str("{#}"),
            _ => text.push_str("{}"),
        });
        text
    }
}
