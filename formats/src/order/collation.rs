//! Text in a language's order.
//!
//! Each flag folds its own difference away. Two texts are equal only if they fold to the same text, and ICU orders
//! the folded texts. ICU's own strengths would not do: each of them drops several differences at once.

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::sync::OnceLock;

use arrow::array::{Array, BinaryArray, StringArray};
use arrow::buffer::OffsetBuffer;
use icu_collator::CollatorBorrowed;
use icu_collator::options::{CollatorOptions, Strength};
use icu_locale_core::Locale;
use icu_normalizer::{ComposingNormalizerBorrowed, DecomposingNormalizerBorrowed};
use icu_properties::CodePointMapData;
use icu_properties::props::{GeneralCategory, GeneralCategoryGroup};
use serde::{Deserialize, Serialize};

use super::ascii::{AsciiKeys, Patterns};
use crate::{Error, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Flag {
    IgnoreCase,
    IgnoreAccents,
    IgnoreKana,
    IgnoreWidth,
    IgnoreSymbols,
    PunctuationAsSymbols,
}

/// Learning the keys of ASCII takes as long as making some thousands, so a small batch does without.
const WORTH_LEARNING: usize = 1024;

/// The order that serves most languages.
const ROOT: &str = "und";

/// A locale and flags, spelt one way, so that the same order is always the same value.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Hash)]
pub struct Collation {
    locale: String,
    flags: BTreeSet<Flag>,
}

fn parse_locale(name: &str) -> Result<Locale> {
    Locale::try_from_str(&name.replace('_', "-"))
        .map_err(|_| Error::new(format!("`{name}` is not a locale, such as de, sv or fr-CA")))
}

impl Collation {
    /// `None` if there is neither a locale nor a flag.
    pub fn new(locale: Option<&str>, flags: &[Flag]) -> Result<Option<Self>> {
        let is_given = locale.is_some() || !flags.is_empty();
        let locale = parse_locale(locale.unwrap_or(ROOT))?.to_string();
        Ok(is_given.then(|| Self { locale, flags: flags.iter().copied().collect() }))
    }

    pub fn locale(&self) -> &str {
        &self.locale
    }

    pub fn flags(&self) -> impl Iterator<Item = Flag> {
        self.flags.iter().copied()
    }
}

impl fmt::Display for Collation {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let locale = (self.locale != ROOT || self.flags.is_empty()).then(|| format!("locale {}", self.locale));
        let flags = self.flags().filter_map(|flag| Some(serde_json::to_value(flag).ok()?.as_str()?.to_owned()));
        out.write_str(&locale.into_iter().chain(flags).collect::<Vec<_>>().join(", "))
    }
}

/// Makes bytes that compare as texts do in a collation.
pub struct Collator {
    flags: BTreeSet<Flag>,
    order: CollatorBorrowed<'static>,
    /// Tells letters apart, and nothing finer.
    letters: CollatorBorrowed<'static>,
    /// Letters such as ø, whose accent is no character of its own, with the letter under it.
    struck: HashMap<char, char>,
    /// Whether the small letter of I is ı.
    is_turkic: bool,
    ascii: OnceLock<Option<AsciiKeys>>,
}

fn is_in(group: GeneralCategoryGroup, character: char) -> bool {
    group.contains(CodePointMapData::<GeneralCategory>::new().get(character))
}

fn is_symbol(character: char) -> bool {
    character.is_whitespace() || is_in(GeneralCategoryGroup::Punctuation.union(GeneralCategoryGroup::Symbol), character)
}

/// These hold a word together, so `co-op` stands beside `coop`.
fn is_joiner(character: char) -> bool {
    matches!(character, '-' | '\'' | '\u{2010}' | '\u{2011}' | '\u{2019}')
}

/// The character that a full-width or half-width one is a form of.
fn of_usual_width(character: char) -> String {
    let decomposed = |character| {
        String::from_iter(DecomposingNormalizerBorrowed::new_nfkd().normalize_iter([character].into_iter()))
    };
    let whole = decomposed(character);
    // The macron and the letters of Hangul decompose further, into something else.
    let mut others = ('\u{3131}'..='\u{3164}').chain(['¯']).filter(|_| character >= '\u{ffa0}');
    others.find(|&other| decomposed(other) == whole).map_or(whole, String::from)
}

impl Collator {
    pub fn new(collation: &Collation) -> Result<Self> {
        let locale = parse_locale(&collation.locale)?;
        let at = |strength| {
            let mut options = CollatorOptions::default();
            options.strength = Some(strength);
            CollatorBorrowed::try_new((&locale).into(), options).map_err(|error| Error::new(error.to_string()))
        };
        let (order, letters) = (at(Strength::Tertiary)?, at(Strength::Primary)?);
        let under = |letter: char| {
            let plain = if letter.is_uppercase() { 'A'..='Z' } else { 'a'..='z' };
            let is_under =
                |plain: &char| letters.compare(letter.encode_utf8(&mut [0; 4]), plain.encode_utf8(&mut [0; 4])).is_eq();
            Some((letter, plain.into_iter().find(is_under)?))
        };
        let struck = "øØłŁđĐħĦŧŦ".chars().filter_map(under).collect();
        let is_turkic = matches!(locale.id.language.as_str(), "tr" | "az");
        Ok(Self { flags: collation.flags.clone(), order, letters, struck, is_turkic, ascii: OnceLock::new() })
    }

    fn has(&self, flag: Flag) -> bool {
        self.flags.contains(&flag)
    }

    fn fold(&self, text: &str, folded: &mut String) {
        folded.clear();
        if text.is_ascii() && !self.is_turkic {
            folded.push_str(text);
            if self.has(Flag::IgnoreCase) {
                folded.make_ascii_lowercase();
            }
        } else {
            self.fold_letters(text, folded);
        }
        if self.has(Flag::IgnoreSymbols) {
            let mut is_dropped = false;
            folded.retain(|character| {
                // A symbol's marks go with it, as do the joiners between emoji.
                let is_attached = || character == '\u{200d}' || is_in(GeneralCategoryGroup::Mark, character);
                is_dropped =
                    !character.is_ascii_alphanumeric() && (is_symbol(character) || (is_dropped && is_attached()));
                !is_dropped
            });
        }
    }

    fn fold_letters(&self, text: &str, folded: &mut String) {
        let mut plain = String::with_capacity(text.len());
        for character in text.chars() {
            let is_width_variant = matches!(character, '\u{3000}' | '\u{ff00}'..='\u{ffef}');
            match is_width_variant && self.has(Flag::IgnoreWidth) {
                true => plain.push_str(&of_usual_width(character)),
                false => plain.push(character),
            }
        }
        if self.has(Flag::IgnoreCase) {
            if self.is_turkic {
                plain = ComposingNormalizerBorrowed::new_nfc().normalize(&plain).replace('I', "ı").replace('İ', "i");
            }
            plain = plain.to_lowercase().replace('ς', "σ");
        }
        let (ignores_accents, ignores_kana, mut letter) =
            (self.has(Flag::IgnoreAccents), self.has(Flag::IgnoreKana), 0);
        for character in DecomposingNormalizerBorrowed::new_nfd().normalize(&plain).chars() {
            let before = folded.len();
            folded.push(match character {
                'ァ'..='ヶ' | 'ヽ' | 'ヾ' if ignores_kana => {
                    char::from_u32(character as u32 - 0x60).unwrap_or(character)
                }
                _ if ignores_accents => self.struck.get(&character).copied().unwrap_or(character),
                _ => character,
            });
            if !ignores_accents || !is_in(GeneralCategoryGroup::Mark, character) {
                letter = before;
            // A mark is no accent where it makes another letter, as in Swedish å.
            } else if self.letters.compare(&folded[letter..], &folded[letter..before]).is_eq() {
                folded.truncate(before);
            }
        }
    }

    pub fn keys(&self, texts: &StringArray) -> Result<BinaryArray> {
        let (mut bytes, mut offsets) = (Vec::new(), Vec::with_capacity(texts.len() + 1));
        let (mut folded, passes_joiners) = (String::new(), !self.has(Flag::PunctuationAsSymbols));
        let learnt = || self.ascii.get_or_init(|| AsciiKeys::learn(&self.order)).as_ref();
        let (ascii, mut patterns) = ((texts.len() >= WORTH_LEARNING).then(learnt).flatten(), Patterns::default());
        bytes.reserve(3 * (texts.value_offsets()[texts.len()] - texts.value_offsets()[0]) as usize);
        offsets.push(0);
        for text in texts {
            self.fold(text.unwrap_or_default(), &mut folded);
            let has_joiner =
                passes_joiners && (!folded.is_ascii() || memchr::memchr2(b'-', b'\'', folded.as_bytes()).is_some());
            let word = if has_joiner { &folded.replace(is_joiner, "") } else { &folded };
            if !ascii.is_some_and(|ascii| ascii.write(&self.order, word.as_bytes(), &mut patterns, &mut bytes)) {
                let Ok(()) = self.order.write_sort_key_to(word, &mut bytes);
            }
            // ICU's keys hold no zero. The text after it tells apart what ICU passes over.
            bytes.push(0);
            bytes.extend_from_slice(folded.as_bytes());
            offsets.push(i32::try_from(bytes.len()).map_err(|_| Error::new("a text is too long to collate"))?);
        }
        Ok(BinaryArray::try_new(OffsetBuffer::new(offsets.into()), bytes.into(), texts.nulls().cloned())?)
    }
}
