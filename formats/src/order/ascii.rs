//! ICU's keys for printable ASCII, several times as fast.
//!
//! A key has a weight for each character, and then the finer levels. In most languages those depend only on which
//! characters are capitals. Both are learnt from ICU, which is also asked whether that holds for every pair.

use std::collections::HashMap;

use icu_collator::CollatorBorrowed;

const PRINTABLE: std::ops::RangeInclusive<u8> = b' '..=b'~';

/// Ends each level of a key.
const SEPARATOR: u8 = 1;

/// A text's capitals are the bits of one word.
const LONGEST: usize = 128;

/// More patterns than this are rare, and each would be asked for once.
const MOST_PATTERNS: usize = 4096;

pub(super) struct AsciiKeys {
    /// For each character its bytes, and how many they are.
    weights: [([u8; 4], u8); 256],
}

/// The finer levels, by a text's length and capitals.
#[derive(Default)]
pub(super) struct Patterns {
    lower: Vec<Vec<u8>>,
    mixed: HashMap<(usize, u128), Vec<u8>>,
}

fn key(order: &CollatorBorrowed, text: &[u8]) -> Vec<u8> {
    let mut key = Vec::new();
    let Ok(()) = order.write_sort_key_utf8_to(text, &mut key);
    key
}

fn finer_levels(order: &CollatorBorrowed, length: usize, capitals: u128) -> Vec<u8> {
    let mut key = key(order, &Vec::from_iter((0..length).map(|at| if capitals >> at & 1 == 1 { b'X' } else { b'x' })));
    key.split_off(memchr::memchr(SEPARATOR, &key).unwrap_or(key.len()))
}

impl AsciiKeys {
    /// `None` for a language in which two letters can be one, as Czech ch, or that reads digits as numbers.
    pub fn learn(order: &CollatorBorrowed) -> Option<Self> {
        let mut keys = Self { weights: [([0; 4], 0); 256] };
        for character in PRINTABLE {
            let (key, (bytes, count)) = (key(order, &[character]), &mut keys.weights[usize::from(character)]);
            let weight = &key[..memchr::memchr(SEPARATOR, &key)?];
            bytes.get_mut(..weight.len())?.copy_from_slice(weight);
            *count = weight.len() as u8;
        }
        let (mut patterns, mut own) = (Patterns::default(), Vec::new());
        let mut pairs = PRINTABLE.flat_map(|first| PRINTABLE.map(move |second| [first, second]));
        let holds = pairs.all(|pair| {
            own.clear();
            keys.write(order, &pair, &mut patterns, &mut own) && own == key(order, &pair)
        });
        holds.then_some(keys)
    }

    /// Appends the text's key. Returns false, having added nothing, for a text that is left to ICU.
    pub fn write(&self, order: &CollatorBorrowed, text: &[u8], patterns: &mut Patterns, out: &mut Vec<u8>) -> bool {
        if text.len() > LONGEST || !text.iter().fold(true, |all, byte| all & PRINTABLE.contains(byte)) {
            return false;
        }
        let mut capitals = 0;
        if text.iter().fold(false, |any, byte| any | byte.is_ascii_uppercase()) {
            capitals = text.iter().rev().fold(0, |bits, byte| bits << 1 | u128::from(byte.is_ascii_uppercase()));
            if patterns.mixed.len() >= MOST_PATTERNS && !patterns.mixed.contains_key(&(text.len(), capitals)) {
                return false;
            }
        }
        let mut end = out.len();
        out.resize(end + 4 * text.len(), 0);
        for &character in text {
            let (bytes, count) = self.weights[usize::from(character)];
            out[end..end + 4].copy_from_slice(&bytes);
            end += usize::from(count);
        }
        out.truncate(end);
        out.extend_from_slice(if capitals == 0 {
            let known = patterns.lower.len();
            patterns.lower.extend((known..=text.len()).map(|length| finer_levels(order, length, 0)));
            &patterns.lower[text.len()]
        } else {
            patterns.mixed.entry((text.len(), capitals)).or_insert_with(|| finer_levels(order, text.len(), capitals))
        });
        true
    }
}
