//! Dates and times in any spelling.

use arrow::datatypes::TimeUnit;
use chrono::format::Parsed;
use chrono::{DateTime, Datelike, NaiveDate, TimeZone, Timelike};
use chrono_tz::Tz;

use super::Misfit;
use crate::text::{Pattern, SECONDS_IN_DAY, per_second};

/// How to read `03/04/2026`. Dates that start with the year or name the month need no order.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DateOrder {
    DayFirst,
    MonthFirst,
}

/// A time of day.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct Clock {
    seconds: u32,
    nanos: u32,
}

/// A date, with whatever was written after it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Moment {
    pub date: NaiveDate,
    pub clock: Option<Clock>,
    /// Seconds ahead of UTC.
    pub offset: Option<i32>,
}

struct Cursor<'a>(&'a [u8]);

impl<'a> Cursor<'a> {
    fn take_while(&mut self, wanted: impl Fn(&u8) -> bool) -> &'a [u8] {
        let taken;
        (taken, self.0) = self.0.split_at(self.0.iter().position(|byte| !wanted(byte)).unwrap_or(self.0.len()));
        taken
    }

    fn one_of(&mut self, bytes: &[u8]) -> Option<u8> {
        let (first, rest) = self.0.split_first().filter(|(first, _)| bytes.contains(first))?;
        self.0 = rest;
        Some(*first)
    }

    /// Skips a word in any letter case, and a space before it.
    fn word(&mut self, word: &[u8]) -> bool {
        let text = self.0.strip_prefix(b" ").unwrap_or(self.0);
        let found = text.split_at_checked(word.len()).filter(|(start, _)| start.eq_ignore_ascii_case(word));
        found.map(|(_, rest)| self.0 = rest).is_some()
    }

    fn two_digits(&mut self, below: u32) -> Option<u32> {
        let (digits, rest) = self.0.split_first_chunk::<2>()?;
        self.0 = rest;
        value(digits).filter(|&value| value < below)
    }

    fn date_part(&mut self) -> &'a [u8] {
        match self.take_while(u8::is_ascii_digit) {
            [] => self.take_while(u8::is_ascii_alphabetic),
            digits => digits,
        }
    }

    fn date(&mut self, order: Option<DateOrder>) -> Option<NaiveDate> {
        let first = self.date_part();
        let mark = self.one_of(b"-/. ")?;
        let second = self.date_part();
        if mark == b' ' {
            self.one_of(b",");
        }
        self.one_of(&[mark])?;
        let third = self.date_part();
        let (year, month, day) = match (month_named(first), month_named(second), order) {
            (Some(month), ..) => (third, month, second),
            (_, Some(month), _) if first.len() == 4 => (first, month, third),
            (_, Some(month), _) => (third, month, first),
            _ if mark == b' ' => return None,
            _ if first.len() == 4 => (first, small(second)?, third),
            (.., Some(DateOrder::DayFirst)) => (third, small(second)?, first),
            (.., Some(DateOrder::MonthFirst)) => (third, small(first)?, second),
            (.., None) => return None,
        };
        NaiveDate::from_ymd_opt(value(year).filter(|_| year.len() == 4)? as i32, month, small(day)?)
    }

    fn clock(&mut self) -> Option<Clock> {
        let mut hour = small(self.take_while(u8::is_ascii_digit))?;
        self.one_of(b":")?;
        let minute = self.two_digits(60)?;
        let (mut second, mut nanos) = (0, 0);
        if self.one_of(b":").is_some() {
            second = self.two_digits(60)?;
            if self.one_of(b".,").is_some() {
                let digits = self.take_while(u8::is_ascii_digit);
                nanos = value(digits)? * 10_u32.pow(9 - digits.len() as u32);
            }
        }
        let afternoon = self.word(b"pm");
        if afternoon || self.word(b"am") {
            hour = Some(hour).filter(|hour| (1..=12).contains(hour))? % 12 + 12 * u32::from(afternoon);
        }
        (hour < 24).then_some(Clock { seconds: hour * 3600 + minute * 60 + second, nanos })
    }

    fn offset(&mut self) -> Option<i32> {
        if self.word(b"z") || self.word(b"utc") {
            return Some(0);
        }
        self.one_of(b" ");
        let sign = if self.one_of(b"+-")? == b'-' { -1 } else { 1 };
        let mut seconds = self.two_digits(24)? * 3600;
        for unit in [60, 1] {
            if !self.0.is_empty() {
                self.one_of(b":");
                seconds += self.two_digits(60)? * unit;
            }
        }
        Some(sign * seconds as i32)
    }
}

fn value(digits: &[u8]) -> Option<u32> {
    let fits = (1..=9).contains(&digits.len()) && digits.iter().all(u8::is_ascii_digit);
    fits.then(|| digits.iter().fold(0, |value, digit| value * 10 + u32::from(digit - b'0')))
}

fn small(digits: &[u8]) -> Option<u32> {
    value(digits).filter(|_| digits.len() <= 2)
}

fn month_named(word: &[u8]) -> Option<u32> {
    word.first().filter(|first| first.is_ascii_alphabetic())?;
    Some(str::from_utf8(word).ok()?.parse::<chrono::Month>().ok()?.number_from_month())
}

fn parse_with(text: &[u8], pattern: &Pattern) -> Option<Parsed> {
    let mut parsed = Parsed::new();
    chrono::format::parse(&mut parsed, str::from_utf8(text).ok()?, pattern.items.iter()).ok()?;
    Some(parsed)
}

impl Clock {
    pub fn scan(text: &[u8]) -> Option<Self> {
        let mut cursor = Cursor(text);
        cursor.clock().filter(|_| cursor.0.is_empty())
    }

    pub fn scan_with(text: &[u8], pattern: &Pattern) -> Option<Self> {
        Self::from_chrono(parse_with(text, pattern)?.to_naive_time().ok()?)
    }

    /// Refuses a leap second, which Arrow cannot hold.
    fn from_chrono(time: chrono::NaiveTime) -> Option<Self> {
        let clock = Self { seconds: time.num_seconds_from_midnight(), nanos: time.nanosecond() };
        (clock.nanos < 1_000_000_000).then_some(clock)
    }

    pub fn needs_nanos(self) -> bool {
        !self.nanos.is_multiple_of(1000)
    }

    pub fn ticks(self, unit: TimeUnit) -> Result<i64, Misfit> {
        self.ticks_after(0, unit)
    }

    fn ticks_after(self, seconds: i64, unit: TimeUnit) -> Result<i64, Misfit> {
        let (per_second, nanos) = (per_second(unit), i64::from(self.nanos));
        let tick = 1_000_000_000 / per_second;
        if nanos % tick != 0 {
            return Err(Misfit::TooPrecise(9));
        }
        let ticks = i128::from(seconds + i64::from(self.seconds)) * i128::from(per_second) + i128::from(nanos / tick);
        ticks.try_into().map_err(|_| Misfit::OutOfRange)
    }
}

impl Moment {
    pub fn scan(text: &[u8], order: Option<DateOrder>) -> Option<Self> {
        let mut cursor = Cursor(text);
        let mut moment = Self { date: cursor.date(order)?, clock: None, offset: None };
        if cursor.one_of(b"T ").is_some() {
            moment.clock = Some(cursor.clock()?);
            if !cursor.0.is_empty() {
                moment.offset = Some(cursor.offset()?);
            }
        }
        cursor.0.is_empty().then_some(moment)
    }

    pub fn scan_with(text: &[u8], pattern: &Pattern) -> Option<Self> {
        let parsed = parse_with(text, pattern)?;
        // chrono's %Y takes `26` for the year 26.
        let written_out =
            |year: i32| year >= 1000 || memchr::memmem::find(text, format!("{year:04}").as_bytes()).is_some();
        parsed.year().is_none_or(written_out).then_some(())?;
        if parsed.hour_mod_12().is_none() && parsed.timestamp().is_none() {
            return Some(Self { date: parsed.to_naive_date().ok()?, clock: None, offset: None });
        }
        let offset = parsed.offset().or(parsed.timestamp().map(|_| 0));
        let local = parsed.to_naive_datetime_with_offset(offset.unwrap_or(0)).ok()?;
        Some(Self { date: local.date(), clock: Some(Clock::from_chrono(local.time())?), offset })
    }

    fn days(&self) -> i32 {
        const DAYS_BEFORE_1970: i32 = 719_163;
        self.date.num_days_from_ce() - DAYS_BEFORE_1970
    }

    /// Days since 1970. Midnight counts as a date, since that is how many databases write one.
    pub fn as_date(&self) -> Result<i32, Misfit> {
        match (self.clock.unwrap_or_default() == Clock::default(), self.offset) {
            (false, _) => Err(Misfit::HasTime),
            (_, Some(_)) => Err(Misfit::HasOffset),
            _ => Ok(self.days()),
        }
    }

    /// Ticks since 1970: on the wall clock if there is no `zone`, else in UTC, with `zone` for text without an offset.
    pub fn as_timestamp(&self, unit: TimeUnit, zone: Option<Tz>) -> Result<i64, Misfit> {
        let (midnight, clock) = (i64::from(self.days()) * SECONDS_IN_DAY, self.clock.unwrap_or_default());
        let offset = match (self.offset, zone) {
            (None, None) => 0,
            (Some(_), None) => return Err(Misfit::HasOffset),
            (Some(offset), Some(_)) => i64::from(offset),
            (None, Some(zone)) => {
                let wall =
                    DateTime::from_timestamp(midnight + i64::from(clock.seconds), 0).ok_or(Misfit::OutOfRange)?;
                let instant = zone.from_local_datetime(&wall.naive_utc()).single().ok_or(Misfit::UnclearInZone)?;
                wall.timestamp() - instant.timestamp()
            }
        };
        clock.ticks_after(midnight - offset, unit)
    }
}
