//! Path templates and date patterns: no value adds a folder to a path, or leaves one.
//!
//! The text is a template, a value and a pattern, each on a line.

#![no_main]

use std::sync::Arc;

use arrow::array::{ArrayRef, Date32Array, StringArray, Time64MicrosecondArray, TimestampMicrosecondArray};
use rawflow_formats::text::parse::{Clock, Moment};
use rawflow_formats::text::print::Printable;
use rawflow_formats::text::{Pattern, Style};
use rawflow_fuzz::Choices;

// These two files are the engine's. `Error`, `Result` and `types` stand in for the rest of it, which is slow to build.
#[allow(dead_code)]
#[path = "../../../engine/src/target"]
mod target {
    pub mod field;
    pub mod template;
}

type Result<T> = std::result::Result<T, Error>;

struct Error;

impl Error {
    fn invalid(_: impl Into<String>) -> Self {
        Self
    }

    fn in_option(_: rawflow_formats::Error) -> Self {
        Self
    }

    fn help(self, _: impl Into<String>) -> Self {
        self
    }
}

impl<E: std::error::Error> From<E> for Error {
    fn from(_: E) -> Self {
        Self
    }
}

mod types {
    pub use arrow::compute::cast;
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| check(input).unwrap_or_default());

/// The same number as each type that takes a pattern.
fn moments(number: i64) -> [ArrayRef; 4] {
    let timestamps = TimestampMicrosecondArray::from(vec![number]);
    [
        Arc::new(Date32Array::from(vec![number as i32])),
        Arc::new(Time64MicrosecondArray::from(vec![number.rem_euclid(86_400_000_000)])),
        Arc::new(timestamps.clone()),
        Arc::new(timestamps.with_timezone("UTC")),
    ]
}

fn check(input: &[u8]) -> Option<()> {
    let (mut choices, text) = Choices::split(input)?;
    let mut lines = str::from_utf8(text).ok()?.splitn(3, '\n');
    let (template, value, pattern) = (lines.next()?, lines.next(), lines.next());
    let time_zone = choices.pick(&[None, Some(chrono_tz::Pacific::Apia)]);
    let moments = moments(i64::from_le_bytes([(); 8].map(|()| choices.byte() as u8)));

    if let Some(pattern) = pattern.and_then(|pattern| Pattern::new(pattern).ok()) {
        _ = pattern.value_type(time_zone.is_some());
        let style = Style { time_zone, ..Style::with_pattern(Some(pattern.clone())) };
        let printed = moments.iter().filter_map(|moment| Printable::new(moment, &style).ok());
        let printed = Vec::from_iter(printed.map(Printable::into_text));
        for text in printed.iter().flatten().flatten().chain(value) {
            _ = Clock::scan_with(text.as_bytes(), &pattern);
            if let Some(moment) = Moment::scan_with(text.as_bytes(), &pattern) {
                _ = (moment.as_date(), moment.as_timestamp(arrow::datatypes::TimeUnit::Nanosecond, time_zone));
            }
        }
    }

    let parsed = target::template::Template::parse(template).ok()?.in_zone(time_zone);
    let template = parsed.with_table(value.unwrap_or_default());
    let (moment, text): (_, ArrayRef) = (choices.pick(&moments), Arc::new(StringArray::from(vec![value])));
    let values = template.fields().map(|field| if field.pattern.is_some() { &moment } else { &text }.clone());
    let path = template.numbered(template.series(&Vec::from_iter(values), 1).ok()?.value(0), 1);
    assert!(!path.contains('\0'), "{path:?}");
    assert_eq!(path.split('/').count(), parsed.segments.len(), "{path:?}");
    for (name, shape) in path.split('/').zip(parsed.spelt(true).split('/')) {
        assert!(name == shape || !matches!(name, "" | "." | ".."), "{path:?}");
    }
    Some(())
}
