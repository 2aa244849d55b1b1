//! The usual spellings, eight bytes at a time. `None` means "ask the general parser", never "bad value".
//!
//! Each function takes the window at a value's start, and the value's length.

use super::DateOrder;
use crate::text::{POWERS_OF_TEN, SECONDS_IN_DAY, Window, ZEROS};

const POWERS: [u64; 32] = {
    let (mut powers, mut exponent) = ([0; 32], 0);
    while exponent < 20 {
        powers[exponent] = POWERS_OF_TEN[exponent] as u64;
        exponent += 1;
    }
    powers
};

/// Eight bytes, the first in the lowest bits. `at` is below 32; the mask only spares the bounds check.
#[inline(always)]
fn word(window: &Window, at: usize) -> u64 {
    u64::from_le_bytes(window[at & 31..][..8].try_into().expect("the range has eight bytes"))
}

/// Sets the top bit of the first byte that is above 9, and perhaps of later ones.
#[inline(always)]
fn above_nine(bytes: u64) -> u64 {
    (bytes.wrapping_add(0x7676_7676_7676_7676) | bytes) & 0x8080_8080_8080_8080
}

/// The number whose eight digits are these bytes.
#[inline(always)]
fn combine(digits: u64) -> u64 {
    let pairs = (digits.wrapping_mul(1 + (10 << 8)) >> 8) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs.wrapping_mul(1 + (100 << 16)) >> 16) & 0x0000_ffff_0000_ffff;
    fours.wrapping_mul(1 + (10_000 << 32)) >> 32
}

/// From 1 to 8 bytes as digits, moved to the top so that zeros come before them.
#[inline(always)]
fn aligned(window: &Window, at: usize, count: usize) -> u64 {
    (word(window, at) ^ ZEROS) << (64 - 8 * count)
}

/// The value of 1 to 19 digits.
#[inline(always)]
fn digits(window: &Window, at: usize, count: usize) -> Option<u64> {
    if count.wrapping_sub(1) < 8 {
        let digits = aligned(window, at, count);
        return (above_nine(digits) == 0).then(|| combine(digits));
    }
    if !(9..=19).contains(&count) {
        return None;
    }
    let head = (count - 1) % 8 + 1;
    let (first, second) = (aligned(window, at, head), aligned(window, at + head, 8));
    let (mut value, mut bad) = (combine(first) * POWERS[8] + combine(second), above_nine(first) | above_nine(second));
    if count > 16 {
        let third = aligned(window, at + head + 8, 8);
        (value, bad) = (value.wrapping_mul(POWERS[8]).wrapping_add(combine(third)), bad | above_nine(third));
    }
    (bad == 0).then_some(value)
}

#[inline(always)]
fn signed(size: u64, negative: bool) -> i64 {
    if negative { (size as i64).wrapping_neg() } else { size as i64 }
}

/// Leading zeros are left to the general parser, since they may mean that the column is text.
#[inline(always)]
pub fn integer(window: &Window, length: usize) -> Option<i64> {
    let negative = window[0] == b'-';
    let (at, count) = (usize::from(negative), length.wrapping_sub(usize::from(negative)));
    let size = digits(window, at, count)?;
    ((window[at] != b'0') | (count == 1) && size <= i64::MAX as u64).then(|| signed(size, negative))
}

/// How many digits come first, up to 16.
#[inline(always)]
fn digit_run(window: &Window, at: usize) -> usize {
    let run = |at| (above_nine(word(window, at) ^ ZEROS).trailing_zeros() / 8) as usize;
    match run(at) {
        8 => 8 + run(at + 8),
        count => count,
    }
}

/// A decimal's digits without the point, how many stood before it and how many after, and whether it is negative.
#[inline(always)]
pub(crate) fn unscaled(window: &Window, length: usize, point: u8) -> Option<(u64, usize, usize, bool)> {
    let negative = window[0] == b'-';
    let (at, count) = (usize::from(negative), length.wrapping_sub(usize::from(negative)));
    let whole = digit_run(window, at).min(count);
    if (whole == 0) | ((window[at] == b'0') & (whole > 1)) {
        return None;
    }
    if whole == count {
        return Some((digits(window, at, whole)?, whole, 0, negative));
    }
    let decimals = count - whole - 1;
    if (window[(at + whole) & 31] != point) | (decimals == 0) {
        return None;
    }
    let size = if count <= 9 {
        // The digits after the point close the gap that it leaves.
        let before = (1 << (8 * whole)) - 1;
        let joined = word(window, at) & before | word(window, at + 1) & !before;
        let digits = (joined ^ ZEROS) << (72 - 8 * count);
        (above_nine(digits) == 0).then(|| combine(digits))?
    } else if count <= 20 {
        digits(window, at, whole)? * POWERS[decimals & 31] + digits(window, at + whole + 1, decimals)?
    } else {
        return None;
    };
    Some((size, whole, decimals, negative))
}

/// The value times ten to the `scale`, if it has no more than `whole_limit` digits before the point.
#[inline(always)]
pub fn decimal(window: &Window, length: usize, point: u8, whole_limit: usize, scale: usize) -> Option<i128> {
    let (size, whole, decimals, negative) = unscaled(window, length, point)?;
    let shift = scale.wrapping_sub(decimals);
    ((whole <= whole_limit) & (shift < 20)).then(|| {
        let size = (u128::from(size) * u128::from(POWERS[shift & 31])) as i128;
        if negative { -size } else { size }
    })
}

/// Up to 15 digits, which a double holds exactly: one division by a power of ten then rounds correctly.
#[inline(always)]
pub fn short_double(window: &Window, length: usize, point: u8) -> Option<f64> {
    if length > 16 {
        return None;
    }
    let (size, whole, decimals, negative) = unscaled(window, length, point)?;
    let size = size as i64 as f64 / POWERS[decimals & 31] as i64 as f64;
    (whole + decimals <= 15).then_some(if negative { -size } else { size })
}

/// Any number with a `.` for its point that is safely within a double's range.
#[inline(always)]
pub fn double(window: &Window, length: usize) -> Option<f64> {
    fast_float2::parse(window.get(..length)?).ok().filter(|value: &f64| value.is_normal())
}

/// Splits eight bytes that follow `template`, where `0` is any digit, into two-digit numbers: byte `i` of the result
/// is the number at bytes `i` and `i + 1`.
#[inline(always)]
fn pairs(word: u64, template: &[u8; 8]) -> Option<[u8; 8]> {
    let marks = u64::from_le_bytes(template.map(|byte| if byte == b'0' { 0 } else { 0xff }));
    let digits = word ^ u64::from_le_bytes(*template);
    (above_nine(digits) | digits & marks == 0)
        .then(|| (digits.wrapping_mul(10).wrapping_add(digits >> 8)).to_le_bytes())
}

/// For each month, its length and the days before it in a year that starts in March.
const MONTHS: [(u16, u16); 128] = {
    let lengths = [31, 30, 31, 30, 31, 31, 30, 31, 30, 31, 31, 28];
    let (mut months, mut index, mut before) = ([(0, 0); 128], 0, 0);
    while index < 12 {
        months[(index + 2) % 12 + 1] = (lengths[index], before);
        before += lengths[index];
        index += 1;
    }
    months
};

/// Days since 1970 for the `YYYY-MM-DD` at the window's start. The 29th of February is left to the general parser.
#[inline(always)]
fn days(window: &Window) -> Option<i32> {
    let [century, _, year, _, _, month, ..] = pairs(word(window, 0), b"0000-00-")?;
    let [.., day, _] = pairs(word(window, 2), b"00-00-00")?;
    days_from_parts(century, year, month, day)
}

#[inline(always)]
fn days_from_parts(century: u8, year: u8, month: u8, day: u8) -> Option<i32> {
    let (length, before) = MONTHS[usize::from(month & 127)];
    // 400 years more keep the year 0 from going negative; they are taken off again as 146,097 days.
    let year = u32::from(century) * 100 + u32::from(year) + 400 - u32::from(month < 3);
    let days = year * 365 + year / 4 - year / 100 + year / 400 + u32::from(before) + u32::from(day);
    (u16::from(day).wrapping_sub(1) < length).then_some(days as i32 - 146_097 - 719_469)
}

#[inline(always)]
pub fn date(window: &Window, length: usize) -> Option<i32> {
    if length == 10 { days(window) } else { None }
}

/// `DD/MM/YYYY` or `MM/DD/YYYY` from 1900 to 2099, with `mark` for the slashes, or without one any of `/.-`.
#[inline(always)]
pub fn year_last_date(window: &Window, length: usize, order: DateOrder, mark: Option<u8>) -> Option<i32> {
    let mark = mark.or(Some(window[2]).filter(|mark| matches!(mark, b'/' | b'.' | b'-')))?;
    let to_hyphens = u64::from(mark ^ b'-') * 0x0000_0100_0001_0000;
    let [first, _, _, second, _, _, century, _] = pairs(word(window, 0) ^ to_hyphens, b"00-00-00")?;
    let [.., year, _] = pairs(word(window, 2) ^ to_hyphens >> 16, b"-00-0000")?;
    let (day, month) = if order == DateOrder::DayFirst { (first, second) } else { (second, first) };
    days_from_parts(century, year, month, day).filter(|_| length == 10 && matches!(century, 19 | 20))
}

/// Microseconds since 1970 for `YYYY-MM-DD HH:MM:SS[.ffffff]`, which ends in `Z` or `+HH:MM` if it is `zoned`.
#[inline(always)]
pub fn timestamp(window: &Window, length: usize, zoned: bool) -> Option<i64> {
    if !(19..=32).contains(&length) || !matches!(window[10], b'T' | b' ') {
        return None;
    }
    let [hour, _, _, minute, _, _, second, _] = pairs(word(window, 11), b"00:00:00")?.map(i64::from);
    let (end, offset) = match (zoned, window[length - 1], window[length - 6]) {
        (false, ..) => (length, 0),
        (true, b'Z', _) => (length - 1, 0),
        (true, _, sign @ (b'+' | b'-')) => {
            let [_, _, _, hours, _, _, minutes, _] =
                pairs(word(window, length - 8) & !0xff_ffff | 0x30_3030, b"00000:00")?.map(i64::from);
            (hours < 24 && minutes < 60).then_some(())?;
            (length - 6, (hours * 60 + minutes) * if sign == b'-' { -60 } else { 60 })
        }
        _ => return None,
    };
    let micros = match end {
        19 => 0,
        21..=26 if window[19] == b'.' => digits(window, 20, end - 20)? * POWERS[26 - end],
        _ => return None,
    };
    let seconds = i64::from(days(window)?) * SECONDS_IN_DAY + hour * 3600 + minute * 60 + second - offset;
    (hour < 24 && minute < 60 && second < 60).then_some(seconds * 1_000_000 + micros as i64)
}

/// `true` or `false`, in any letter case.
#[inline(always)]
pub fn boolean(window: &Window, length: usize) -> Option<bool> {
    let lower = word(window, 0) | 0x20_2020_2020;
    let is_true = (length == 4) & (lower as u32 == u32::from_le_bytes(*b"true"));
    let is_false = (length == 5) & (lower << 24 == u64::from_le_bytes(*b"\0\0\0false"));
    (is_true | is_false).then_some(is_true)
}
