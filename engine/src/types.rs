//! Arrow has several layouts for one SQL type. This picks one, and moves batches between them.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, FieldRef, SchemaRef};

use crate::Result;

/// The layout that every Arrow reader knows, and whose batches share nothing with each other.
pub(crate) fn plain(data_type: &DataType) -> DataType {
    use DataType::*;
    let inner = |field: &FieldRef| Arc::new(field.as_ref().clone().with_data_type(plain(field.data_type())));
    match data_type {
        Utf8View | LargeUtf8 => Utf8,
        BinaryView | LargeBinary => Binary,
        Decimal32(precision, scale) | Decimal64(precision, scale) => Decimal128(*precision, *scale),
        Dictionary(_, values) => plain(values),
        RunEndEncoded(_, values) => plain(values.data_type()),
        List(item) => List(inner(item)),
        LargeList(item) => LargeList(inner(item)),
        FixedSizeList(item, size) => FixedSizeList(inner(item), *size),
        Map(entries, sorted) => Map(inner(entries), *sorted),
        Struct(fields) => Struct(fields.iter().map(inner).collect()),
        other => other.clone(),
    }
}

pub(crate) fn plain_field(field: &Field) -> Field {
    Field::new(field.name(), plain(field.data_type()), true).with_metadata(field.metadata().clone())
}

/// Casts, and fails where a value does not fit.
pub(crate) fn cast(array: &ArrayRef, data_type: &DataType) -> Result<ArrayRef> {
    if array.data_type() == data_type {
        return Ok(array.clone());
    }
    Ok(cast_with_options(array, data_type, &CastOptions { safe: false, ..Default::default() })?)
}

pub(crate) fn batch(schema: &SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    Ok(RecordBatch::try_new_with_options(
        schema.clone(),
        columns,
        &RecordBatchOptions::new().with_row_count(Some(rows)),
    )?)
}

/// The same columns, in the layouts and under the names of `schema`.
pub(crate) fn conform(from: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let columns = from.columns().iter().zip(schema.fields()).map(|(column, field)| cast(column, field.data_type()));
    batch(schema, columns.collect::<Result<_>>()?, from.num_rows())
}
