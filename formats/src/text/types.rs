//! SQL's names for types, and the Arrow types that they stand for.

use arrow::datatypes::{DataType, TimeUnit};

use crate::{Error, Result};

pub(super) fn timestamp(unit: TimeUnit, zoned: bool) -> DataType {
    DataType::Timestamp(unit, zoned.then(|| "UTC".into()))
}

/// Reads a type's name, such as `bigint` or `decimal(12,2)`.
pub fn parse_type(text: &str) -> Result<DataType> {
    let unknown = || {
        Error::new(format!("{text:?} is not a type")).help(
            "the types are text, boolean, int, bigint, double, decimal(p,s), date, time, timestamp, timestamptz and binary",
        )
    };
    let lower = text.to_ascii_lowercase();
    let (name, sizes) = match lower.split_once('(') {
        None => (lower.as_str(), Vec::new()),
        Some((name, rest)) => {
            let sizes = rest.trim_end().strip_suffix(')').ok_or_else(|| {
                Error::new(format!("{text:?} lacks its closing bracket"))
                    .help("inside { } a type with a comma needs quotes: \"decimal(12,2)\"")
            })?;
            (
                name,
                sizes.split(',').map(|size| size.trim().parse::<u8>().map_err(|_| unknown())).collect::<Result<_>>()?,
            )
        }
    };
    let unit = if matches!(sizes[..], [7..=9]) { TimeUnit::Nanosecond } else { TimeUnit::Microsecond };
    Ok(match (name.trim(), &sizes[..]) {
        ("text" | "varchar" | "string", []) => DataType::Utf8,
        ("boolean" | "bool", []) => DataType::Boolean,
        ("int" | "integer", []) => DataType::Int32,
        ("bigint", []) => DataType::Int64,
        ("double" | "double precision", []) => DataType::Float64,
        ("decimal" | "numeric", &[precision @ 1..=38]) => DataType::Decimal128(precision, 0),
        ("decimal" | "numeric", &[precision @ 1..=38, scale]) if scale <= precision => {
            DataType::Decimal128(precision, scale as i8)
        }
        ("decimal" | "numeric", _) => {
            return Err(Error::new(format!("{text:?} needs a precision from 1 to 38, and a scale no larger"))
                .help("decimal(12,2) has 12 digits, 2 of them after the point"));
        }
        ("date", []) => DataType::Date32,
        ("time", [] | [0..=9]) => DataType::Time64(unit),
        ("timestamp", [] | [0..=9]) => timestamp(unit, false),
        ("timestamptz", [] | [0..=9]) => timestamp(unit, true),
        ("binary", []) => DataType::Binary,
        _ => return Err(unknown()),
    })
}

/// The name that users know a type by.
pub fn type_name(data_type: &DataType) -> String {
    use DataType::*;
    let digits = |unit: &TimeUnit| match unit {
        TimeUnit::Second => "(0)",
        TimeUnit::Millisecond => "(3)",
        TimeUnit::Microsecond => "",
        TimeUnit::Nanosecond => "(9)",
    };
    match data_type {
        Utf8 | LargeUtf8 | Utf8View => "text".into(),
        Boolean => "boolean".into(),
        Int8 => "tinyint".into(),
        Int16 => "smallint".into(),
        Int32 => "int".into(),
        Int64 => "bigint".into(),
        Float32 => "real".into(),
        Float64 => "double".into(),
        Decimal32(p, s) | Decimal64(p, s) | Decimal128(p, s) | Decimal256(p, s) => format!("decimal({p},{s})"),
        Date32 | Date64 => "date".into(),
        Time32(unit) | Time64(unit) => format!("time{}", digits(unit)),
        Timestamp(unit, None) => format!("timestamp{}", digits(unit)),
        Timestamp(unit, Some(_)) => format!("timestamptz{}", digits(unit)),
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => "binary".into(),
        Dictionary(_, values) => type_name(values),
        other => other.to_string(),
    }
}
