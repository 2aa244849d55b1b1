use serde::Deserialize;

use crate::text::{Charset, Style};
use crate::{Error, Result};

/// The options that reading and writing share. What is unset is detected when reading.
#[derive(Debug, Clone)]
pub struct Dialect {
    pub delimiter: Option<String>,
    /// The delimiter where none is set or detected.
    pub usual_delimiter: u8,
    pub row_delimiter: Option<String>,
    pub header: bool,
    /// An ASCII character.
    pub quote: Option<u8>,
    pub quoting: Quoting,
    pub null_value: String,
    pub standard: Option<Standard>,
    pub charset: Charset,
    pub style: Style,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Quoting {
    #[default]
    Needed,
    Strings,
    All,
    Never,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Standard {
    Rfc4180,
    Excel,
}

impl Default for Dialect {
    fn default() -> Self {
        Self {
            delimiter: None,
            usual_delimiter: b',',
            row_delimiter: None,
            header: true,
            quote: Some(b'"'),
            quoting: Quoting::Needed,
            null_value: String::new(),
            standard: None,
            charset: Charset::default(),
            style: Style::default(),
        }
    }
}

impl Dialect {
    /// Applies the standard, and refuses options under which a file would have two readings.
    pub fn checked(mut self) -> Result<Self> {
        if self.standard.is_some() {
            self.row_delimiter = Some("\r\n".into());
        }
        if self.standard == Some(Standard::Rfc4180) {
            (self.delimiter, self.quote) = (Some(",".into()), Some(b'"'));
            if self.quoting == Quoting::Never {
                self.quoting = Quoting::Needed;
            }
        }
        let (delimiter, row_delimiter) = (self.delimiter_or_usual(), self.row_delimiter.as_deref().unwrap_or("\n"));
        let has_quote = |text: &str| self.quote.is_some_and(|quote| text.as_bytes().contains(&quote));
        let is_line = matches!(row_delimiter, "\n" | "\r" | "\r\n");
        let problem = match () {
            () if delimiter.is_empty() || row_delimiter.is_empty() => "`delimiter` and `row_delimiter` cannot be empty",
            () if delimiter.contains(row_delimiter) || (is_line && delimiter.contains(['\r', '\n'])) => {
                "`delimiter` cannot hold the `row_delimiter`"
            }
            // With `|` and `|~`, a value that starts with `~` would end its row. One with a line end gets quotes.
            () if row_delimiter.strip_prefix(&delimiter).is_some_and(|rest| !rest.starts_with(['\r', '\n'])) => {
                "`row_delimiter` can start with the `delimiter` only if a line end follows it"
            }
            () if has_quote(&delimiter) || has_quote(row_delimiter) || has_quote(&self.null_value) => {
                "`delimiter`, `row_delimiter` and `null_value` cannot hold the `quote` character"
            }
            () if [delimiter.as_str(), row_delimiter, "\r", "\n"].iter().any(|mark| self.null_value.contains(mark)) => {
                "`null_value` cannot hold a delimiter or a line end"
            }
            () if self.style.thousands.is_some()
                && self.style.thousands == self.style.decimal_point.map(char::from) =>
            {
                "`thousands` and `decimal_point` cannot be the same"
            }
            () => return Ok(self),
        };
        Err(Error::new(problem))
    }

    pub(crate) fn delimiter_or_usual(&self) -> String {
        self.delimiter.clone().unwrap_or_else(|| char::from(self.usual_delimiter).into())
    }
}
