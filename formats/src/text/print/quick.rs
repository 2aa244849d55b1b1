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

/// Writes spread digits, leaving out zeros before the last `least`, which is from 1 to 8. Returns where they end.
#[inline(always)]
fn trimmed(digits: u64, least: usize, out: &mut Window, at: usize) -> usize {
    let zeros = (digits | 1 << (64 - 8 * least)).trailing_zeros() as usize / 8;
    put(out, at, (digits | ZEROS) >> (8 * zeros));
    at + 8 - zeros
}

#[inline(always)]
fn short(value: u64, least: usize, out: &mut Window, at: usize) -> usize {
    trimmed(spread(value), least, out, at)
}

/// The digits of up to 64 numbers, each below 100,000,000 in size.
pub struct Small {
    digits: [u64; 64],
    is_negative: [bool; 64],
}

impl Small {
    /// As `spread`, in steps that each compile to a few vector instructions. `None` if a number is too large.
    #[inline(always)]
    pub fn new<T: Copy + Into<i128>>(values: &[T]) -> Option<Self> {
        let (mut sizes, mut is_negative, mut all_fit) = ([0_u32; 64], [false; 64], values.len() <= 64);
        for ((size, is_negative), &value) in sizes.iter_mut().zip(&mut is_negative).zip(values) {
            let value: i128 = value.into();
            (*size, *is_negative) = ((value as i32).unsigned_abs(), (value as i32) < 0);
            all_fit &= (i128::from(value as i32) == value) & (*size < 100_000_000);
        }
        if !all_fit || cfg!(target_endian = "big") {
            return None;
        }
        for size in &mut sizes {
            let high = *size / 10_000;
            *size = high | (*size - high * 10_000) << 16;
        }
        let mut digits = [0_u64; 64];
        for (pairs, &four) in
            bytemuck::cast_slice_mut::<_, u32>(&mut digits).iter_mut().zip(bytemuck::cast_slice::<_, u16>(&sizes))
        {
            *pairs = u32::from(four / 100) | u32::from(four % 100) << 16;
        }
        for pair in bytemuck::cast_slice_mut::<_, u16>(&mut digits) {
            *pair = (*pair / 10) | (*pair % 10) << 8;
        }
        Some(Self { digits, is_negative })
    }

    #[inline(always)]
    pub fn integer(&self, index: usize, out: &mut Window) -> usize {
        out[0] = b'-';
        trimmed(self.digits[index & 63], 1, out, usize::from(self.is_negative[index & 63]))
    }

    /// `scale` is from 1 to 7.
    #[inline(always)]
    pub fn decimal(&self, index: usize, scale: usize, point: u8, out: &mut Window) -> usize {
        short_decimal(self.digits[index & 63], self.is_negative[index & 63], scale, point, out)
    }
}

/// `scale` is from 1 to 7.
#[inline(always)]
fn short_decimal(digits: u64, is_negative: bool, scale: usize, point: u8, out: &mut Window) -> usize {
    out[0] = b'-';
    let end = trimmed(digits, scale + 1, out, usize::from(is_negative));
    put(out, (end - scale) & 15, (digits | ZEROS) >> (64 - 8 * scale) << 8 | u64::from(point));
    end + 1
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
    let size = value.unsigned_abs();
    if size < 100_000_000 && (1..=7).contains(&scale) {
        return short_decimal(spread(size as u64), value < 0, scale, point, out);
    }
    out[0] = b'-';
    long_decimal(size, scale, point, out, usize::from(value < 0))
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

/// As `float`, with a short cut for prices and measures: no shorter text can round to a double that eight digits do.
#[inline(always)]
pub fn double(value: f64, point: u8, out: &mut Window) -> usize {
    const SCALE: usize = 3;
    const UNIT: f64 = POWERS_OF_TEN[SCALE] as f64;
    let scaled = (value.abs() * UNIT + 0.5) as i32;
    if scaled >= 100_000_000 || f64::from(scaled) / UNIT != value.abs() {
        return float(value, point, out);
    }
    let digits = spread(scaled as u64);
    let spare_zeros = (digits.leading_zeros() as usize / 8).min(SCALE - 1);
    short_decimal(digits, value.is_sign_negative(), SCALE, point, out) - spare_zeros
}

/// The shortest text that reads back as the same value.
#[inline(always)]
pub fn float<T: zmij::Float>(value: T, point: u8, out: &mut Window) -> usize {
    let mut buffer = zmij::Buffer::new();
    let text = buffer.format(value).as_bytes();
    match (text.first_chunk::<16>(), text.last_chunk::<8>()) {
        // The longest text has 24 bytes. Two fixed copies cost less than a call.
        (Some(first), Some(last)) if text.len() <= 24 => {
            out[..16].copy_from_slice(first);
            out[text.len() - 8..text.len()].copy_from_slice(last);
        }
        _ => out[..text.len()].copy_from_slice(text),
    }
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
    // Counted from the year 0, which spares the division its signs.
    let (first_day, day) = (*FOUR_DIGIT_YEARS.start(), SECONDS_IN_DAY as u64);
    let seconds = (seconds - first_day * SECONDS_IN_DAY) as u64;
    date((seconds / day) as i32 + first_day as i32, out);
    out[10] = b'T';
    let end = clock((seconds % day) as u32, nanos, out, 11);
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
