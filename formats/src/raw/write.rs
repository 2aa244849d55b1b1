use arrow::array::RecordBatch;
use arrow::buffer::Buffer;
use arrow::datatypes::SchemaRef;
use arrow::ipc::convert::IpcSchemaEncoder;
use arrow::ipc::writer::{IpcWriteOptions, StreamEncoder};
use arrow::ipc::{Block, CompressionType, FooterBuilder, MetadataVersion};
use parking_lot::Mutex;
use serde::Deserialize;

use super::{CONTINUATION, MAGIC};
use crate::Result;

const ALIGNMENT: usize = 64;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Compression {
    #[default]
    None,
    Lz4,
    Zstd,
}

/// One batch as pieces to write in order. Uncompressed pieces are the batch's own buffers.
pub struct Message(pub Vec<Buffer>);

/// Turns batches into messages, on any number of threads. The schema must have no dictionaries.
pub struct Encoder {
    schema: SchemaRef,
    options: IpcWriteOptions,
    /// Encoders that are past their schema message.
    idle: Mutex<Vec<StreamEncoder>>,
}

impl Encoder {
    pub fn new(schema: SchemaRef, compression: Compression) -> Result<Self> {
        let options = IpcWriteOptions::try_new(ALIGNMENT, false, MetadataVersion::V5)?.try_with_compression(
            match compression {
                Compression::None => None,
                Compression::Lz4 => Some(CompressionType::LZ4_FRAME),
                Compression::Zstd => Some(CompressionType::ZSTD),
            },
        )?;
        Ok(Self { schema, options, idle: Mutex::default() })
    }

    fn stream(&self) -> Result<StreamEncoder> {
        Ok(StreamEncoder::try_new_with_options(&self.schema, self.options.clone())?)
    }

    pub fn encode(&self, batch: &RecordBatch) -> Result<Message> {
        let idle = self.idle.lock().pop();
        let mut encoder = match idle {
            Some(encoder) => encoder,
            None => {
                let mut encoder = self.stream()?;
                encoder.encode(&batch.slice(0, 0))?;
                encoder
            }
        };
        let pieces = encoder.encode(batch)?;
        self.idle.lock().push(encoder);
        Ok(Message(pieces))
    }

    /// Starts a file, or a stream, which has no footer. Gives its framer and its first bytes.
    pub fn start(&self, is_stream: bool) -> Result<(Framer, Vec<u8>)> {
        let mut bytes = MAGIC.to_vec();
        bytes.resize(if is_stream { 0 } else { ALIGNMENT }, 0);
        bytes.extend(self.stream()?.finish()?.iter().flat_map(|piece| piece.iter()));
        bytes.truncate(bytes.len() - END_OF_STREAM.len());
        Ok((Framer { schema: self.schema.clone(), blocks: Vec::new(), length: bytes.len(), is_stream }, bytes))
    }
}

const END_OF_STREAM: [u8; 8] = [0xff, 0xff, 0xff, 0xff, 0, 0, 0, 0];

/// Remembers where one file's messages lie, for its footer.
pub struct Framer {
    schema: SchemaRef,
    blocks: Vec<Block>,
    length: usize,
    is_stream: bool,
}

impl Framer {
    /// Notes that this message is written next.
    pub fn add(&mut self, message: &Message) {
        let mut stated = message.0.iter().flat_map(|piece| piece.iter()).skip(CONTINUATION.len());
        let metadata = 8 + i32::from_le_bytes(std::array::from_fn(|_| stated.next().copied().unwrap_or(0)));
        let length: usize = message.0.iter().map(|piece| piece.len()).sum();
        self.blocks.push(Block::new(self.length as i64, metadata, length as i64 - i64::from(metadata)));
        self.length += length;
    }

    /// The file's last bytes.
    pub fn ending(&self) -> Vec<u8> {
        if self.is_stream {
            return END_OF_STREAM.to_vec();
        }
        let mut builder = flatbuffers::FlatBufferBuilder::new();
        let dictionaries = builder.create_vector::<Block>(&[]);
        let blocks = builder.create_vector(&self.blocks);
        let schema = IpcSchemaEncoder::new().schema_to_fb_offset(&mut builder, &self.schema);
        let mut footer = FooterBuilder::new(&mut builder);
        footer.add_version(MetadataVersion::V5);
        footer.add_schema(schema);
        footer.add_dictionaries(dictionaries);
        footer.add_recordBatches(blocks);
        let footer = footer.finish();
        builder.finish(footer, None);
        let footer = builder.finished_data();
        [&END_OF_STREAM, footer, &(footer.len() as i32).to_le_bytes(), MAGIC].concat()
    }
}
