//! Values to text in the default spelling, eight digits at a time.
//!
//! Each function writes at the start of a window, returns the length, and may leave scrap after it.

use crate::text::{POWERS_OF_TEN, SECONDS_IN_DAY, Window, ZEROS};

/// The days from 1970 to the first and the last date with a four-digit year.
pub const FOUR_DIGIT_YEARS: std::ops::RangeInclusive<i64> = -719_528..=2_932_896;

/// `at` is below 56; the `min` only spares the bounds check.
#[inline(always)]
fn put(out: &mut Window, at: usize, word: u64) {
    out[at.min(56)..][..8].copy_from_slice(&word.to_le_bytes());
}

/// The eight digits of a number below 100,000,000, as bytes from 0 to 9 with the first in the lowest bits.
#[inline(always)]
fn spread(value: u64) -> u64 {
    let high = (value * 109_951_163) >> 40;
    let fours = high | (value - high * 10_000) << 32;
    let high = ((fours * 10_486) >> 20) & 0x0000_007f_0000_007f;
    let pairs = high | (fours - high * 100) << 16;
    let high = ((pairs * 103) >> 10) & 0x000f_000f_000f_000f;
    high | (pairs - high * 10) << 8
}

/// Writes a number below 100,000,000 with at least `least` digits, from 1 to 8.
#[inline(always)]
fn short(value: u64, least: usize, out: &mut Window, at: usize) -> usize {
    let digits = spread(value);
    let zeros = (digits | 1 << (64 - 8 * least)).trailing_zeros() as usize / 8;
    put(out, at, (digits | ZEROS) >> (8 * zeros));
    at + 8 - zeros
}

/// Writes a number with at least `least` digits, from 1 to 24, and returns where it ends.
#[inline(always)]
fn unsigned(value: u64, least: usize, out: &mut Window, mut at: usize) -> usize {
    const EIGHT: u64 = 100_000_000;
    if value < EIGHT && least <= 8 {
        return short(value, least, out, at);
    }
    let high = value / EIGHT;
    if high < EIGHT && least <= 16 {
        at = short(high, least.saturating_sub(8).max(1), out, at);
    } else {
        at = short(high / EIGHT, least.saturating_sub(16).max(1), out, at);
        at = short(high % EIGHT, 8, out, at);
    }
    short(value % EIGHT, 8, out, at)
}

#[inline(always)]
pub fn integer(value: i64, out: &mut Window) -> usize {
    out[0] = b'-';
    unsigned(value.unsigned_abs(), 1, out, usize::from(value < 0))
}

/// `scale` is at most 38.
#[inline(always)]
pub fn decimal(value: i128, scale: usize, point: u8, out: &mut Window) -> usize {
    out[0] = b'-';
    let (size, at) = (value.unsigned_abs(), usize::from(value < 0));
    if size >= 100_000_000 || scale.wrapping_sub(1) >= 7 {
        return long_decimal(size, scale, point, out, at);
    }
    let size = size as u64;
    let end = short(size, scale + 1, out, at) - scale;
    put(out, end, (spread(size) | ZEROS) >> (64 - 8 * scale) << 8 | u64::from(point));
    end + 1 + scale
}

fn long_decimal(size: u128, scale: usize, point: u8, out: &mut Window, at: usize) -> usize {
    let end = match u64::try_from(size) {
        Ok(size) if scale < 24 => unsigned(size, scale + 1, out, at),
        _ => {
            let (high, low) = (size / POWERS_OF_TEN[19], size % POWERS_OF_TEN[19]);
            let middle = unsigned(high as u64, (scale + 1).saturating_sub(19).max(1), out, at);
            unsigned(low as u64, 19, out, middle)
        }
    };
    if scale == 0 {
        return end;
    }
    out.copy_within(end - scale..end, end - scale + 1);
    out[end - scale] = point;
    end + 1
}

/// The shortest text that reads back as the same value.
#[inline(always)]
pub fn float<T: zmij::Float>(value: T, point: u8, out: &mut Window) -> usize {
    let mut buffer = zmij::Buffer::new();
    let text = buffer.format(value).as_bytes();
    out[..text.len()].copy_from_slice(text);
    if point != b'.'
        && let Some(at) = text.iter().position(|&byte| byte == b'.')
    {
        out[at] = point;
    }
    text.len()
}

#[inline(always)]
pub fn boolean(value: bool, out: &mut Window) -> usize {
    put(out, 0, u64::from_le_bytes(if value { *b"true    " } else { *b"false   " }));
    5 - usize::from(value)
}

const PAIRS: [u16; 128] = {
    let (mut pairs, mut value) = ([0; 128], 0);
    while value < 100 {
        pairs[value] = u16::from_le_bytes([b'0' + value as u8 / 10, b'0' + value as u8 % 10]);
        value += 1;
    }
    pairs
};

#[inline(always)]
fn pair(value: u32) -> u64 {
    u64::from(PAIRS[value as usize & 127])
}

/// `-MM-DD` for each day of a year that starts in March.
const DAYS_OF_YEAR: [u64; 512] = {
    let lengths = [31, 30, 31, 30, 31, 31, 30, 31, 30, 31, 31, 29];
    let (mut table, mut index, mut month, mut day) = ([0; 512], 0, 0, 1);
    while index < 366 {
        table[index] = 0x2d00_002d | (PAIRS[(month + 2) % 12 + 1] as u64) << 8 | (PAIRS[day] as u64) << 32;
        (month, day) = if day == lengths[month] { (month + 1, 1) } else { (month, day + 1) };
        index += 1;
    }
    table
};

/// `days` is within [`FOUR_DIGIT_YEARS`].
#[inline(always)]
pub fn date(days: i32, out: &mut Window) -> usize {
    // Counted in quarter days from March of the year -400, so that centuries and years have whole lengths.
    let quarters = (days.wrapping_add(719_468 + 146_097) as u32).wrapping_mul(4).wrapping_add(3);
    let (century, in_century) = (quarters / 146_097, (quarters % 146_097) | 3);
    let (year, day) = (in_century / 1461, in_century % 1461 / 4);
    let year = year + u32::from(day >= 306);
    let (century, year) = if year == 100 { (century + 1, 0) } else { (century, year) };
    put(out, 0, pair(century.wrapping_sub(4)) | pair(year) << 16);
    put(out, 4, DAYS_OF_YEAR[day as usize & 511]);
    10
}

/// `HH:MM:SS`, then 3, 6 or 9 decimals if there is a fraction. Returns where it ends.
#[inline(always)]
pub fn clock(seconds: u32, nanos: u32, out: &mut Window, at: usize) -> usize {
    put(out, at, pair(seconds / 3600) | pair(seconds / 60 % 60) << 24 | pair(seconds % 60) << 48 | 0x3a00_003a_0000);
    put(out, at + 8, u64::from(b'.') | u64::from(b'0' + (nanos / 100_000_000) as u8) << 8);
    put(out, at + 10, spread(u64::from(nanos % 100_000_000)) | ZEROS);
    let has = |unit: u32| usize::from(!nanos.is_multiple_of(unit));
    at + 8 + 4 * usize::from(nanos != 0) + 3 * has(1_000_000) + 3 * has(1000)
}

/// `seconds` since 1970 on the wall clock, which is `offset` seconds ahead of UTC if there is one.
#[inline(always)]
pub fn timestamp(seconds: i64, nanos: u32, offset: Option<i32>, out: &mut Window) -> usize {
    date(seconds.div_euclid(SECONDS_IN_DAY) as i32, out);
    out[10] = b'T';
    let end = clock(seconds.rem_euclid(SECONDS_IN_DAY) as u32, nanos, out, 11);
    match offset {
        None => end,
        Some(0) => {
            put(out, end, u64::from(b'Z'));
            end + 1
        }
        Some(offset) => {
            put(out, end, u64::from(if offset < 0 { b'-' } else { b'+' }));
            clock(offset.unsigned_abs(), 0, out, end + 1) - if offset % 60 == 0 { 3 } else { 0 }
        }
    }
}
