//! The kernels compare signed integers and bytes. Every other type of key is first turned into one of those.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, Int64Array};
use arrow::compute::{SortOptions, cast};
use arrow::datatypes::{DataType, Float64Type, UInt64Type};
use arrow::row::{RowConverter, SortField};

use crate::Result;

/// The type that stands in for this one as a key, which is often itself.
pub fn comparable_type(data_type: &DataType) -> DataType {
    use DataType::*;
    match data_type {
        Int32 | Int64 | Decimal128(..) | Utf8 | Binary => data_type.clone(),
        Date32 | Date64 | Time32(_) | Time64(_) | Timestamp(..) | Duration(_) => data_type.clone(),
        Null | Boolean | Int8 | Int16 | UInt8 | UInt16 | UInt32 | UInt64 | Float16 | Float32 | Float64 => Int64,
        _ => Binary,
    }
}

/// Values of the [`comparable_type`] that are in the same order as arrow puts these in, with the same nulls.
pub fn comparable(array: &ArrayRef, options: SortOptions) -> Result<ArrayRef> {
    let data_type = array.data_type();
    Ok(match comparable_type(data_type) {
        same if same == *data_type => array.clone(),
        DataType::Int64 if data_type.is_floating() => {
            // The bits of negative numbers run backwards.
            let ordered = |bits: i64| bits ^ ((bits >> 63) & i64::MAX);
            let doubles = cast(array, &DataType::Float64)?;
            let keys: Int64Array = doubles.as_primitive::<Float64Type>().unary(|value| ordered(value.to_bits() as i64));
            Arc::new(keys)
        }
        DataType::Int64 if *data_type == DataType::UInt64 => {
            let keys: Int64Array = array.as_primitive::<UInt64Type>().unary(|value| value as i64 ^ i64::MIN);
            Arc::new(keys)
        }
        DataType::Int64 => cast(array, &DataType::Int64)?,
        _ => {
            // The kernels reverse a descending key whole, and with it the nulls inside its values.
            let inner = SortOptions { descending: false, nulls_first: options.nulls_first != options.descending };
            let converter = RowConverter::new(vec![SortField::new_with_options(data_type.clone(), inner)])?;
            let rows = converter.convert_columns(std::slice::from_ref(array))?;
            let (offsets, bytes, _) = rows.try_into_binary()?.into_parts();
            Arc::new(BinaryArray::try_new(offsets, bytes, array.logical_nulls())?)
        }
    })
}

/// Doubles in which equal numbers have equal bits: there is one zero, and one NaN, which is the largest.
pub fn canonical_floats(array: &ArrayRef) -> Result<ArrayRef> {
    let canonical = |value: f64| if value.is_nan() { f64::from_bits(0x7ff8 << 48) } else { value + 0.0 };
    Ok(Arc::new(cast(array, &DataType::Float64)?.as_primitive::<Float64Type>().unary::<_, Float64Type>(canonical)))
}
