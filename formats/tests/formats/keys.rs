//! How sort keys are written.

use arrow::compute::SortOptions;
use rawflow_formats::order::{Collation, Flag, SortKey};
use serde_json::{Value, from_value, json, to_value};

use crate::collation::every_combination;

fn key(column: &str, descending: bool, nulls_first: bool) -> SortKey {
    SortKey::new(column, SortOptions { descending, nulls_first }, None)
}

#[test]
fn words_after_the_name_give_the_direction() {
    for (text, expected, shown) in [
        ("total", key("total", false, false), "total"),
        ("total asc", key("total", false, false), "total"),
        ("total desc", key("total", true, true), "total desc"),
        ("total nulls first", key("total", false, true), "total nulls first"),
        ("total asc nulls last", key("total", false, false), "total"),
        ("total desc nulls first", key("total", true, true), "total desc"),
        (" Total \t DESC  Nulls  LAST ", key("Total", true, false), "Total desc nulls last"),
        ("unit price desc", key("unit price", true, true), "unit price desc"),
        ("größe desc", key("größe", true, true), "größe desc"),
        ("desc", key("desc", false, false), "desc"),
        ("desc desc", key("desc", true, true), "desc desc"),
        ("name first", key("name first", false, false), "name first"),
        ("nulls first", key("nulls first", false, false), "nulls first"),
    ] {
        assert_eq!(SortKey::parse(text), expected, "{text}");
        assert_eq!(from_value::<SortKey>(json!(text)).unwrap(), expected, "{text}");
        assert_eq!(expected.to_string(), shown);
    }
}

#[test]
fn quotes_keep_a_name_whole() {
    assert_eq!(SortKey::parse(r#""item desc""#), key("item desc", false, false));
    assert_eq!(SortKey::parse(r#""item desc" desc"#), key("item desc", true, true));
    assert_eq!(SortKey::parse(r#"" 5"" nail" nulls first"#), key(r#" 5" nail"#, false, true));
    assert_eq!(from_value::<SortKey>(json!({ "column": "item desc" })).unwrap(), key("item desc", false, false));
}

#[test]
fn every_key_comes_back_from_json() {
    for flags in every_combination() {
        for (locale, direction) in
            [None, Some("und"), Some("fr-CA")].into_iter().flat_map(|of| [0, 1, 2, 3].map(|n| (of, n)))
        {
            let options = SortOptions::new(direction & 1 > 0, direction & 2 > 0);
            let key = SortKey::new("\"é\" desc", options, Collation::new(locale, &flags).unwrap());
            assert_eq!(from_value::<SortKey>(to_value(&key).unwrap()).unwrap(), key);
            assert_eq!(key.options(), options);
        }
    }
}

/// Footers hold this.
#[test]
fn json_names_every_part() {
    assert_eq!(
        to_value(key("n", false, false)).unwrap(),
        json!({ "column": "n", "direction": "asc", "nulls": "last", "locale": null, "compare": [] })
    );
    let collation = Collation::new(Some("de"), &[Flag::IgnoreCase]).unwrap();
    assert_eq!(
        to_value(SortKey { collation, ..key("t", true, true) }).unwrap(),
        json!({ "column": "t", "direction": "desc", "nulls": "first", "locale": "de", "compare": ["ignore_case"] })
    );
}

#[test]
fn one_order_is_one_key_however_it_is_spelt() {
    let read = |stated: Value| from_value::<SortKey>(stated).unwrap();
    assert_eq!(
        read(json!({ "column": "t", "locale": "FR_ca", "compare": ["ignore_width", "ignore_case", "ignore_case"] })),
        read(json!({ "column": "t", "locale": "fr-CA", "compare": ["ignore_case", "ignore_width"] })),
    );
    assert_eq!(read(json!({ "column": "t", "direction": "descending", "compare": [] })), read(json!("t desc")));
    assert_ne!(read(json!({ "column": "t", "locale": "und" })), read(json!("t")));
}

#[test]
fn a_wrong_part_is_named() {
    for (stated, named) in [
        (json!({ "column": "t", "order": "desc" }), "order"),
        (json!({ "column": "t", "direction": "down" }), "down"),
        (json!({ "column": "t", "nulls": "never" }), "never"),
        (json!({ "column": "t", "compare": ["ignore_all"] }), "ignore_all"),
        (json!({ "column": "t", "locale": "not one" }), "not one"),
        (json!({ "locale": "de" }), "column"),
    ] {
        let message = from_value::<SortKey>(stated).unwrap_err().to_string();
        assert!(message.contains(named), "{message}");
    }
}
