//! Which texts are equal under each flag, and the order of some languages.

use std::cmp::Ordering;

use arrow::array::{Array, StringArray};
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use rawflow_formats::order::Flag::{self, *};
use rawflow_formats::order::{Collation, Collator};

pub fn every_combination() -> impl Iterator<Item = Vec<Flag>> {
    let all = [IgnoreCase, IgnoreAccents, IgnoreKana, IgnoreWidth, IgnoreSymbols, PunctuationAsSymbols];
    (0..1 << all.len()).map(move |set| (0..all.len()).filter(|bit| set >> bit & 1 == 1).map(|bit| all[bit]).collect())
}

fn collator(locale: &str, flags: &[Flag]) -> Collator {
    Collator::new(&Collation::new(Some(locale), flags).unwrap().unwrap()).unwrap()
}

fn compare(collator: &Collator, one: &str, other: &str) -> Ordering {
    let keys = collator.keys(&StringArray::from(vec![one, other])).unwrap();
    keys.value(0).cmp(keys.value(1))
}

/// Each pair of `alike` is equal just where all of its flags are set. No pair of `apart` ever is.
#[track_caller]
fn assert_pairs(locale: &str, alike: &[(&str, &str, &[Flag])], apart: &[(&str, &str)]) {
    for flags in every_combination() {
        let collator = collator(locale, &flags);
        let alike =
            alike.iter().map(|&(one, other, needed)| (one, other, needed.iter().all(|flag| flags.contains(flag))));
        for (one, other, expected) in alike.chain(apart.iter().map(|&(one, other)| (one, other, false))) {
            assert_eq!(compare(&collator, one, other).is_eq(), expected, "{one:?} and {other:?} with {flags:?}");
        }
    }
}

#[track_caller]
fn assert_ascending(locale: &str, flags: &[Flag], texts: &[&str]) {
    let collator = collator(locale, flags);
    for pair in texts.windows(2) {
        assert_eq!(compare(&collator, pair[0], pair[1]), Ordering::Less, "{pair:?} in {locale} with {flags:?}");
    }
}

#[test]
fn each_flag_ignores_only_its_own_difference() {
    let alike: &[(_, _, &[_])] = &[
        ("abc", "AbC", &[IgnoreCase]),
        ("été", "ÉTÉ", &[IgnoreCase]),
        ("οδος", "ΟΔΟΣ", &[IgnoreCase]),
        ("οδοσ", "ΟΔΟΣ", &[IgnoreCase]),
        ("мир", "МИР", &[IgnoreCase]),
        ("ａ", "Ａ", &[IgnoreCase]),
        ("resume", "résumé", &[IgnoreAccents]),
        ("é", "è", &[IgnoreAccents]),
        ("Viet", "Việt", &[IgnoreAccents]),
        ("a", "å", &[IgnoreAccents]),
        ("o", "ø", &[IgnoreAccents]),
        ("Lodz", "Łódź", &[IgnoreAccents]),
        ("ひらがな", "ヒラガナ", &[IgnoreKana]),
        ("ゃ", "ャ", &[IgnoreKana]),
        ("abc1", "ａｂｃ１", &[IgnoreWidth]),
        ("カ", "ｶ", &[IgnoreWidth]),
        ("ガ", "ｶﾞ", &[IgnoreWidth]),
        ("ㄱ", "\u{ffa1}", &[IgnoreWidth]),
        ("ab", "a≠b", &[IgnoreSymbols]),
        ("ab", "a❤\u{fe0f}b", &[IgnoreSymbols]),
        ("coop", "co-op", &[IgnoreSymbols]),
        ("OBrien", "O’Brien", &[IgnoreSymbols]),
        ("ab", "a b.", &[IgnoreSymbols]),
        ("5", "€5+", &[IgnoreSymbols]),
        ("", "?!", &[IgnoreSymbols]),
        ("e", "É", &[IgnoreCase, IgnoreAccents]),
        ("o", "Ø", &[IgnoreCase, IgnoreAccents]),
        ("a", "Ａ", &[IgnoreCase, IgnoreWidth]),
        ("か", "ｶ", &[IgnoreKana, IgnoreWidth]),
        ("é", "ｅ", &[IgnoreAccents, IgnoreWidth]),
        ("ab", "A-B", &[IgnoreCase, IgnoreSymbols]),
        ("eかa", "É-ｶ ａ", &[IgnoreCase, IgnoreAccents, IgnoreKana, IgnoreWidth, IgnoreSymbols]),
    ];
    assert_pairs("und", alike, &[]);
}

#[test]
fn no_flag_ignores_any_other_difference() {
    let apart = [
        ("a", "b"),
        ("a", "aa"),
        ("1", "01"),
        ("m2", "m²"),
        ("m", "m²"),
        ("1", "①"),
        ("1", "١"),
        ("fi", "ﬁ"),
        ("ss", "ß"),
        ("ae", "æ"),
        ("i", "ı"),
        ("や", "ゃ"),
        ("क", "कि"),
        ("ab", "a\u{1}b"),
        ("a", "a\0"),
        ("a\u{1}", "a\u{2}"),
        ("ab", "a\u{200b}b"),
        ("ab", "a\u{ad}b"),
    ];
    assert_pairs("und", &[], &apart);
}

#[test]
fn canonical_equivalents_are_always_equal() {
    let alike: &[(_, _, &[_])] = &[
        ("é", "e\u{301}", &[]),
        ("Å", "\u{212b}", &[]),
        ("K", "\u{212a}", &[]),
        ("İ", "I\u{307}", &[]),
        ("a\u{323}\u{302}", "a\u{302}\u{323}", &[]),
        ("が", "か\u{3099}", &[]),
        ("한", "\u{1112}\u{1161}\u{11ab}", &[]),
    ];
    ["und", "sv", "tr"].into_iter().for_each(|locale| assert_pairs(locale, alike, &[]));
}

#[test]
fn a_letter_of_the_language_has_no_accent_to_ignore() {
    assert_pairs(
        "sv",
        &[("å", "Å", &[IgnoreCase]), ("e", "é", &[IgnoreAccents])],
        &[("a", "å"), ("å", "ä"), ("o", "ö")],
    );
    assert_pairs("da", &[("ø", "Ø", &[IgnoreCase])], &[("o", "ø")]);
    assert_pairs("es", &[("a", "á", &[IgnoreAccents])], &[("n", "ñ")]);
    assert_pairs("de", &[("a", "ä", &[IgnoreAccents])], &[("ae", "ä")]);
}

#[test]
fn turkish_has_two_letters_i() {
    assert_pairs("tr", &[("ı", "I", &[IgnoreCase]), ("i", "İ", &[IgnoreCase])], &[("i", "I"), ("ı", "i"), ("I", "İ")]);
    assert_pairs("en", &[("i", "I", &[IgnoreCase]), ("I", "İ", &[IgnoreAccents])], &[("ı", "I")]);
}

#[test]
fn languages_have_their_own_order() {
    assert_ascending("und", &[], &["", "10", "9", "a", "A", "á", "ab", "B", "z", "ω", "я"]);
    for flags in [&[][..], &[IgnoreCase], &[IgnoreCase, IgnoreAccents, IgnoreSymbols]] {
        assert_ascending("de", flags, &["Apfel", "Ärger", "Arm", "Maße", "Mast", "Öl", "Ost", "Zoo"]);
        assert_ascending("sv", flags, &["Apa", "Ost", "Zoo", "Åke", "Ärlig", "Öl"]);
        assert_ascending("es", flags, &["cuna", "cuño", "nube", "ñandú", "oso"]);
        assert_ascending("tr", flags, &["cuma", "çay", "ılık", "ırmak", "iğne"]);
    }
    assert_ascending("en", &[], &["ñandú", "nube"]);
}

#[test]
fn hyphens_and_apostrophes_count_first_only_as_symbols() {
    assert_ascending("en", &[], &["co op", "con", "co-op", "cop", "Oak", "O'Brien", "Ocean"]);
    assert_ascending("en", &[PunctuationAsSymbols], &["co op", "co-op", "con", "cop", "O'Brien", "Oak", "Ocean"]);
    assert_ascending("en", &[IgnoreSymbols], &["con", "co op", "cop"]);
}

#[test]
fn null_stays_null() {
    let texts = StringArray::from(vec![Some("x"), None, Some(""), None]).slice(1, 3);
    assert_eq!(collator("und", &[IgnoreCase]).keys(&texts).unwrap().nulls(), texts.nulls());
}

/// Only a large batch takes the fast path for ASCII.
#[test]
fn a_text_has_one_key_in_a_batch_of_any_size() {
    let text =
        prop_oneof!["[ -~]{0,12}", "[a-zA-Z]{0,5}", "[a-z ]{100,140}", "[chadzsAlL·ä\t0-9-]{0,8}", "[A-Z]{30,130}"];
    let mut runner = TestRunner::new(crate::seeded(1));
    let texts = StringArray::from(proptest::collection::vec(text, 1500).new_tree(&mut runner).unwrap().current());
    let locales =
        ["und", "de-u-co-phonebk", "sv", "da", "cs", "hu", "tr", "fr-CA", "ru", "th", "ja", "en-u-kn", "en-u-kf-upper"];
    for (locale, flags) in
        locales.into_iter().zip([&[][..], &[IgnoreCase], &[PunctuationAsSymbols]].into_iter().cycle())
    {
        let collator = collator(locale, flags);
        let together = collator.keys(&texts).unwrap();
        for row in 0..texts.len() {
            let alone = collator.keys(&texts.slice(row, 1)).unwrap();
            assert_eq!(together.value(row), alone.value(0), "{locale}: {:?}", texts.value(row));
        }
    }
}
