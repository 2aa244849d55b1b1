//! The quick parsers and printers, against the general parsers, the standard library and chrono.

use chrono::{DateTime, FixedOffset, NaiveDate, SecondsFormat};
use proptest::prelude::*;
use rawflow_formats::text::parse::{self, DateOrder, Marks, Moment, Number};
use rawflow_formats::text::{Window, print};

use crate::seeded;

/// The text, followed by bytes that would change its value.
fn window(text: &str, filler: u8) -> Window {
    std::array::from_fn(|at| text.as_bytes().get(at).copied().unwrap_or(filler))
}

fn printed(print: impl FnOnce(&mut Window) -> usize) -> String {
    let mut out = [b'#'; 64];
    let length = print(&mut out);
    String::from_utf8(out[..length].to_vec()).unwrap()
}

fn spelt(value: i128, scale: usize) -> String {
    let digits = format!("{:01$}", value.unsigned_abs(), scale + 1);
    let (whole, fraction) = digits.split_at(digits.len() - scale);
    format!("{}{whole}{}{fraction}", if value < 0 { "-" } else { "" }, if scale > 0 { "." } else { "" })
}

/// Evenly spread over the numbers of digits.
fn any_size() -> impl Strategy<Value = i128> {
    (any::<i128>(), 1..=38_u32).prop_map(|(value, digits)| value % 10_i128.pow(digits))
}

/// Valid text, or that text with one character changed.
fn perhaps_damaged(valid: impl Strategy<Value = String>) -> impl Strategy<Value = String> {
    (valid, prop::option::of((any::<prop::sample::Index>(), "[-+.,:/e0-9 TZé]?"))).prop_map(|(mut text, damage)| {
        if let Some((place, other)) = damage {
            let at = place.index(text.len());
            text.replace_range(at..=at, &other);
        }
        text
    })
}

#[test]
fn every_date_prints_and_parses_as_chrono_has_it() {
    let (first, last) = print::quick::FOUR_DIGIT_YEARS.into_inner();
    // The calendar repeats after 400 years.
    for days in (first..first + 800).chain(-73_100..73_100).chain(last - 800..=last).map(|days| days as i32) {
        let text = NaiveDate::from_epoch_days(days).unwrap().to_string();
        assert_eq!(printed(|out| print::quick::date(days, out)), text);
        assert_eq!(Moment::scan(text.as_bytes(), None).unwrap().as_date(), Ok(days));
        assert_eq!(parse::quick::date(&window(&text, b'1'), 10), (!text.ends_with("02-29")).then_some(days));
    }
}

proptest! {
    #![proptest_config(seeded(10_000))]

    #[test]
    fn numbers_print_exactly_and_read_back(value in any_size(), scale in prop_oneof![0..9_usize, 0..=38_usize]) {
        let text = printed(|out| print::quick::decimal(value, scale, b'.', out));
        prop_assert_eq!(&text, &spelt(value, scale));
        let number = Number::scan(text.as_bytes(), Marks::PLAIN).unwrap();
        prop_assert_eq!(number.scaled(scale as u8), Ok(value));
        prop_assert_eq!(number.double(), Ok(text.parse().unwrap()));
        prop_assert_eq!(printed(|out| print::quick::integer(value as i64, out)), (value as i64).to_string());
    }

    #[test]
    fn quick_numbers_agree_with_the_general_parser(
        text in perhaps_damaged("-?[0-9]{1,20}(\\.[0-9]{1,20})?|-?[0-9]{1,7}(\\.[0-9]{1,3})?"),
        scale in 0..22_usize,
        filler in prop::sample::select(b"7.,\n".to_vec()),
    ) {
        let (window, general) = (window(&text, filler), Number::scan(text.as_bytes(), Marks::PLAIN));
        if let Some(value) = parse::quick::integer(&window, text.len()) {
            prop_assert_eq!(text.parse(), Ok(value));
        }
        if let Some(value) = parse::quick::decimal(&window, text.len(), b'.', 38 - scale, scale) {
            prop_assert_eq!(general.map(|number| number.scaled(scale as u8)), Some(Ok(value)));
        }
        for value in [parse::quick::short_double(&window, text.len(), b'.'), parse::quick::double(&window, text.len())].into_iter().flatten() {
            prop_assert_eq!(text.parse().map(f64::to_bits), Ok(value.to_bits()));
        }
    }

    #[test]
    fn small_numbers_print_as_any_other(values in prop::collection::vec((any::<i32>(), 1..=9_u32).prop_map(|(value, digits)| value % 10_i32.pow(digits)), 1..6), scale in 1..=7_usize) {
        let small = print::quick::Small::new(&values);
        prop_assert_eq!(small.is_some(), values.iter().all(|value| value.abs() < 100_000_000));
        prop_assert!(print::quick::Small::new(&[(1_i128 << 64) + i128::from(values[0])]).is_none());
        for (small, (index, &value)) in small.iter().cycle().zip(values.iter().enumerate()) {
            prop_assert_eq!(printed(|out| small.integer(index, out)), value.to_string());
            prop_assert_eq!(printed(|out| small.decimal(index, scale, b'.', out)), spelt(value.into(), scale));
        }
    }

    #[test]
    fn doubles_read_back_as_themselves(value in prop_oneof![any::<f64>(), (any_size(), 0..6).prop_map(|(value, scale)| (value % 1_000_000_000) as f64 / 10_f64.powi(scale))]) {
        let text = printed(|out| print::quick::double(value, b',', out));
        prop_assert_eq!(text.replace(',', "."), zmij::Buffer::new().format(value).to_owned());
        let number = Number::scan(text.as_bytes(), Marks { point: b',', thousands: None }).unwrap();
        prop_assert_eq!(number.double().map(f64::to_bits), Ok(value.to_bits()));
        prop_assert!(number.survives_as_double());
    }

    #[test]
    fn timestamps_print_as_chrono_has_them(
        seconds in -62_000_000_000..253_000_000_000_i64,
        nanos in (0..1_000_000_000_u32, 0..10_u32).prop_map(|(nanos, zeros)| nanos - nanos % 10_u32.pow(zeros)),
        offset in prop_oneof![Just(0), (-1439..1440).prop_map(|minutes| 60 * minutes)],
    ) {
        let instant = DateTime::from_timestamp(seconds, nanos).unwrap().with_timezone(&FixedOffset::east_opt(offset).unwrap());
        let text = printed(|out| print::quick::timestamp(seconds + i64::from(offset), nanos, Some(offset), out));
        prop_assert_eq!(&text, &instant.to_rfc3339_opts(SecondsFormat::AutoSi, true));
        let read = Moment::scan(text.as_bytes(), None).unwrap().as_timestamp(arrow::datatypes::TimeUnit::Microsecond, Some(chrono_tz::UTC));
        prop_assert_eq!(read.ok(), nanos.is_multiple_of(1000).then(|| instant.timestamp_micros()));
    }

    #[test]
    fn quick_dates_with_the_year_last_agree_with_the_general_parser(
        text in perhaps_damaged("[0-3][0-9]/[0-3][0-9]/(18|19|20)[0-9]{2}|[01][0-9]\\.[01][0-9]\\.20[0-9]{2}"),
        order in prop::sample::select(vec![DateOrder::DayFirst, DateOrder::MonthFirst]),
    ) {
        let general = Moment::scan(text.as_bytes(), Some(order)).map(|moment| moment.as_date());
        if let Some(days) = parse::quick::year_last_date(&window(&text, b'0'), text.len(), order, None) {
            prop_assert_eq!(general, Some(Ok(days)));
        }
    }

    #[test]
    fn quick_timestamps_agree_with_the_general_parser(
        text in perhaps_damaged("[0-9]{4}-[01][0-9]-[0-3][0-9]([T ][0-2][0-9]:[0-6][0-9]:[0-6][0-9](\\.[0-9]{1,7})?(Z|[-+][0-2][0-9]:[0-6]0)?)?"),
        zoned: bool,
    ) {
        let (window, general) = (window(&text, b'0'), Moment::scan(text.as_bytes(), None));
        if let Some(days) = parse::quick::date(&window, text.len()) {
            prop_assert_eq!(general.map(|moment| moment.as_date()), Some(Ok(days)));
        }
        if let Some(micros) = parse::quick::timestamp(&window, text.len(), zoned) {
            let unit = arrow::datatypes::TimeUnit::Microsecond;
            prop_assert_eq!(general.map(|moment| moment.as_timestamp(unit, zoned.then_some(chrono_tz::UTC))), Some(Ok(micros)));
        }
    }
}
