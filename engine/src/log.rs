//! What a run says on stderr.

use std::fmt::Display;
use std::io::Write;

use serde::Deserialize;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LogLevel {
    #[default]
    Standard,
    Debug,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Log {
    pub level: LogLevel,
    /// Hides the summary, and never a notice.
    pub quiet: bool,
}

impl Log {
    /// The log of a job or node that has a level of its own. Debug anywhere above wins.
    pub(crate) fn within(self, level: LogLevel) -> Self {
        Self { level: self.level.max(level), ..self }
    }

    /// Something was done to the data that the user did not ask for.
    pub(crate) fn notice(self, message: impl Display) {
        say(format_args!("notice: {message}"));
    }

    pub fn summary(self, message: impl Display) {
        if !self.quiet {
            say(message);
        }
    }

    pub(crate) fn debug<T: Display>(self, message: impl FnOnce() -> T) {
        if self.level == LogLevel::Debug {
            say(format_args!("debug: {}", message()));
        }
    }
}

fn say(line: impl Display) {
    // A run does not fail because nobody is listening.
    let _ = std::io::stderr().write_all(format!("{line}\n").as_bytes());
}

/// `1 row`, `2 rows`.
pub(crate) fn counted(count: u64, thing: &str) -> String {
    format!("{count} {thing}{}", if count == 1 { "" } else { "s" })
}
