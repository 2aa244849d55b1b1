//! Text to values. `number` and `moment` read every spelling; `quick` reads the usual ones in a few instructions, and
//! leaves the rest to them.

mod moment;
mod number;
pub mod quick;

pub use moment::{Clock, DateOrder, Moment};
pub use number::{Marks, Number};

/// Why text is not a value of some type.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Misfit {
    Unreadable,
    /// It has this many decimals, and the type has fewer.
    TooPrecise(u32),
    OutOfRange,
    /// It has a time of day, and the type is a date.
    HasTime,
    /// It has an offset, and the type has no zone.
    HasOffset,
    /// Clocks skipped this local time, or showed it twice.
    UnclearInZone,
}

pub fn boolean(text: &[u8]) -> Result<bool, Misfit> {
    let among = |words: [&[u8]; 5]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    match () {
        () if among([b"true", b"t", b"yes", b"y", b"1"]) => Ok(true),
        () if among([b"false", b"f", b"no", b"n", b"0"]) => Ok(false),
        () => Err(Misfit::Unreadable),
    }
}

/// Hexadecimal digits, after an optional `0x` or `\x`.
pub fn binary(text: &[u8]) -> Result<Vec<u8>, Misfit> {
    let digits = text.strip_prefix(b"0x").or_else(|| text.strip_prefix(b"\\x")).unwrap_or(text);
    let nibble = |digit: u8| char::from(digit).to_digit(16).map(|value| value as u8).ok_or(Misfit::Unreadable);
    match digits.as_chunks::<2>() {
        (pairs, []) => pairs.iter().map(|&[high, low]| Ok(nibble(high)? << 4 | nibble(low)?)).collect(),
        _ => Err(Misfit::Unreadable),
    }
}
