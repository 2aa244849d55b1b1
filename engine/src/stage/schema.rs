//! A history's definition as a Delta table's metadata.

use std::collections::HashMap;

use arrow::datatypes::{DataType, Field, TimeUnit};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::history::{Definition, time_type};
use crate::{Error, Result};

/// The table's format version. That of a commit's own entry is in the entry.
pub(super) const VERSION: u32 = 1;
const VERSION_KEY: &str = "rawflow.version";
const KEY: &str = "rawflow.key";
const UNTRACKED: &str = "rawflow.untracked";
/// In each column's metadata.
const TYPE: &str = "rawflow.type";

/// A type of Delta's that holds every value of this one.
pub(crate) fn stored_type(data_type: DataType) -> DataType {
    use DataType::*;
    match data_type {
        UInt8 => Int16,
        UInt16 | Time32(_) => Int32,
        UInt32 | Time64(_) | Duration(_) | Date64 | Timestamp(TimeUnit::Nanosecond, _) => Int64,
        UInt64 => Decimal128(20, 0),
        Timestamp(_, Some(_)) => time_type(),
        Timestamp(_, None) => Timestamp(TimeUnit::Microsecond, None),
        FixedSizeBinary(_) => Binary,
        other => other,
    }
}

fn delta_name(data_type: &DataType) -> String {
    use DataType::*;
    String::from(match stored_type(data_type.clone()) {
        Boolean => "boolean",
        Int8 => "byte",
        Int16 => "short",
        Int32 => "integer",
        Int64 => "long",
        Float32 => "float",
        Float64 => "double",
        Decimal128(precision, scale) => return format!("decimal({precision},{scale})"),
        Date32 => "date",
        Timestamp(_, Some(_)) => "timestamp",
        Timestamp(_, None) => "timestamp_ntz",
        Binary => "binary",
        _ => "string",
    })
}

/// The actions that give a table this definition. `old` is its `metaData` action, if it has one.
pub(super) fn actions(definition: &Definition, old: Option<&Value>, now: i64) -> Vec<Value> {
    let schema = definition.schema();
    let field = |field: &arrow::datatypes::FieldRef| {
        let metadata = json!({ TYPE: field.data_type().to_string() });
        json!({ "name": field.name(), "type": delta_name(field.data_type()), "nullable": true, "metadata": metadata })
    };
    let mut metadata = old.cloned().unwrap_or_else(|| {
        json!({
            "id": uuid::Uuid::new_v4().to_string(),
            "format": { "provider": "parquet", "options": {} },
            "partitionColumns": [],
            "createdTime": now / 1000,
            // The commits are the record of the loads. They are never erased, and so must hold no values.
            "configuration": { "delta.dataSkippingNumIndexedCols": "0", "delta.enableExpiredLogCleanup": "false", "delta.logRetentionDuration": "interval 10000 weeks" },
        })
    });
    metadata["schemaString"] =
        json!({ "type": "struct", "fields": Vec::from_iter(schema.fields().iter().map(field)) }).to_string().into();
    for (key, value) in
        [(VERSION_KEY, json!(VERSION)), (KEY, json!(definition.key)), (UNTRACKED, json!(definition.untracked))]
    {
        metadata["configuration"][key] = value.to_string().into();
    }
    let features = ["timestampNtz"];
    let protocol = match schema.fields().iter().any(|field| delta_name(field.data_type()) == "timestamp_ntz") {
        true => Some(
            json!({ "minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": features, "writerFeatures": features }),
        ),
        false => old.is_none().then(|| json!({ "minReaderVersion": 1, "minWriterVersion": 2 })),
    };
    protocol
        .map(|protocol| json!({ "protocol": protocol }))
        .into_iter()
        .chain([json!({ "metaData": metadata })])
        .collect()
}

pub(super) fn definition(metadata: &Value, table: &str) -> Result<Definition> {
    #[derive(Deserialize)]
    struct Column {
        name: String,
        metadata: HashMap<String, Value>,
    }
    #[derive(Deserialize)]
    struct Columns {
        fields: Vec<Column>,
    }
    let setting = |key: &str| metadata["configuration"][key].as_str();
    match setting(VERSION_KEY) {
        None => return Err(Error::failed(format!("{table} is a Delta table that rawflow did not stage"))),
        Some(version) if version != VERSION.to_string() => {
            return Err(Error::failed(format!("{table} is from a newer rawflow")));
        }
        Some(_) => {}
    }
    let read = || {
        let (Columns { fields }, own) =
            (serde_json::from_str(metadata["schemaString"].as_str()?).ok()?, Definition::own_columns());
        let field =
            |column: &Column| Some(Field::new(&column.name, column.metadata.get(TYPE)?.as_str()?.parse().ok()?, true));
        let columns = fields.iter().map(field).collect::<Option<Vec<_>>>()?.strip_suffix(&own)?.to_vec();
        Some(Definition {
            columns,
            key: serde_json::from_str(setting(KEY)?).ok()?,
            untracked: serde_json::from_str(setting(UNTRACKED)?).ok()?,
        })
    };
    read().ok_or_else(|| Error::failed(format!("another program has changed the columns of {table}")))
}
