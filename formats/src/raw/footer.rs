//! A file's footer, and what rawflow says in it.

use std::collections::BTreeMap;

use arrow::datatypes::SchemaRef;
use arrow::ipc::convert::IpcSchemaEncoder;
use arrow::ipc::{Block, FooterBuilder, KeyValue, KeyValueArgs, MetadataVersion};
use serde::{Deserialize, Serialize};

use crate::order::SortKey;
use crate::{Error, Result};

const SORT_KEY: &str = "rawflow.sort";

/// Marks a footer that an append has moved away from its batches.
pub(super) const MOVED_KEY: &str = "rawflow.appending";

/// Of what stands under [`SORT_KEY`], and of what it means: a change to the order of any key needs a new one.
const VERSION: u64 = 1;

/// The order of a file's rows.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Sorting {
    pub keys: Vec<SortKey>,
    /// The number of rows in each stretch that is in order. Each starts with a batch.
    pub runs: Vec<u64>,
}

impl Sorting {
    /// The help for a file whose order is not what it states.
    pub const IGNORING: &str = "`ignore_sort: true` on a source reads the rows as they are stored";
}

#[derive(Debug, Clone)]
pub struct Footer {
    pub schema: SchemaRef,
    /// Whether an append had moved it away from the batches, and then stopped.
    pub is_moved: bool,
    pub(super) blocks: Vec<Block>,
    pub(super) metadata: BTreeMap<String, String>,
    /// Where the messages end.
    pub(super) end: u64,
}

/// How far a file went, so that an append to it can be taken back.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Mark {
    batches: usize,
    /// Where its messages ended.
    pub end: u64,
    sorting: Option<String>,
}

impl Footer {
    pub fn mark(&self) -> Mark {
        Mark { batches: self.blocks.len(), end: self.end, sorting: self.metadata.get(SORT_KEY).cloned() }
    }

    /// The length of a file that ends with this footer.
    pub fn file_length(&self) -> u64 {
        self.end + super::write::ending(self).len() as u64
    }

    /// The footer as it was at a mark, if the file has only grown since.
    pub fn back_to(mut self, mark: &Mark) -> Option<Self> {
        let next = self.blocks.get(mark.batches).map_or(self.end, |block| block.offset() as u64);
        (next == mark.end && self.blocks.len() >= mark.batches).then_some(())?;
        self.blocks.truncate(mark.batches);
        self.metadata.remove(SORT_KEY);
        self.metadata.extend(mark.sorting.clone().map(|sorting| (SORT_KEY.into(), sorting)));
        Some(Self { end: mark.end, is_moved: false, ..self })
    }

    pub fn sorting(&self) -> Result<Option<Sorting>> {
        let Some(text) = self.metadata.get(SORT_KEY) else { return Ok(None) };
        let unreadable = |why: &dyn std::fmt::Display| {
            Error::new(format!("the sort keys in this file's footer are unreadable: {why}")).help(Sorting::IGNORING)
        };
        let stated: serde_json::Value = serde_json::from_str(text).map_err(|error| unreadable(&error))?;
        match stated["version"].as_u64() {
            Some(VERSION) => {}
            Some(newer @ VERSION..) => {
                return Err(Error::new(format!(
                    "this raw file has format version {newer}, which is newer than this rawflow's {VERSION}"
                ))
                .help("upgrade rawflow"));
            }
            _ => return Err(unreadable(&"they have no version")),
        }
        let sorting = Sorting::deserialize(stated).map_err(|error| unreadable(&error))?;
        match sorting.keys.iter().find(|key| self.schema.column_with_name(&key.column).is_none()) {
            Some(key) => Err(unreadable(&format_args!("there is no column {}", key.column))),
            None => Ok(Some(sorting).filter(|sorting| !sorting.keys.is_empty())),
        }
    }

    pub(super) fn set_sorting(&mut self, Sorting { keys, runs }: &Sorting) {
        let stated = serde_json::json!({ "version": VERSION, "keys": keys, "runs": runs });
        self.metadata.insert(SORT_KEY.into(), stated.to_string());
    }

    pub(super) fn bytes(&self) -> Vec<u8> {
        let mut builder = flatbuffers::FlatBufferBuilder::new();
        let dictionaries = builder.create_vector::<Block>(&[]);
        let blocks = builder.create_vector(&self.blocks);
        let schema = IpcSchemaEncoder::new().schema_to_fb_offset(&mut builder, &self.schema);
        let entry = |(key, value): (&String, &String)| {
            let (key, value) = (Some(builder.create_string(key)), Some(builder.create_string(value)));
            KeyValue::create(&mut builder, &KeyValueArgs { key, value })
        };
        let entries: Vec<_> = self.metadata.iter().map(entry).collect();
        let metadata = (!entries.is_empty()).then(|| builder.create_vector(&entries));
        let mut footer = FooterBuilder::new(&mut builder);
        footer.add_version(MetadataVersion::V5);
        footer.add_schema(schema);
        footer.add_dictionaries(dictionaries);
        footer.add_recordBatches(blocks);
        metadata.into_iter().for_each(|metadata| footer.add_custom_metadata(metadata));
        let footer = footer.finish();
        builder.finish(footer, None);
        builder.finished_data().to_vec()
    }
}
