use arrow::array::RecordBatch;
use arrow::buffer::Buffer;
use arrow::datatypes::SchemaRef;
use arrow::ipc::writer::{IpcWriteOptions, StreamEncoder};
use arrow::ipc::{Block, CompressionType, MetadataVersion};
use parking_lot::Mutex;
use serde::Deserialize;

use super::{CONTINUATION, Footer, MAGIC, Sorting, trailer};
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
        let (schema, end) = (self.schema.clone(), bytes.len() as u64);
        let footer = Footer { schema, is_moved: false, blocks: Vec::new(), metadata: Default::default(), end };
        Ok((Framer { footer, is_stream }, bytes))
    }
}

const END_OF_STREAM: [u8; 8] = [0xff, 0xff, 0xff, 0xff, 0, 0, 0, 0];

/// What follows the last message of a file.
pub(super) fn ending(footer: &Footer) -> Vec<u8> {
    let footer = footer.bytes();
    [&END_OF_STREAM[..], &footer, &trailer(footer.len())].concat()
}

/// Remembers where one file's messages lie, for its footer.
#[derive(Clone)]
pub struct Framer {
    footer: Footer,
    is_stream: bool,
}

impl Framer {
    /// For messages that are to be [appended](super::append) to a file.
    pub fn after(footer: Footer) -> Self {
        Self { footer, is_stream: false }
    }

    /// Notes that this message is written next.
    pub fn add(&mut self, message: &Message) {
        let length = message.size();
        let metadata = message.metadata_length();
        self.footer.blocks.push(Block::new(self.footer.end as i64, metadata, length as i64 - i64::from(metadata)));
        self.footer.end += length as u64;
    }

    /// The file's last bytes. A stream has no place for its order.
    pub fn ending(&mut self, sorting: Option<&Sorting>) -> Vec<u8> {
        sorting.into_iter().for_each(|sorting| self.footer.set_sorting(sorting));
        if self.is_stream { END_OF_STREAM.to_vec() } else { ending(&self.footer) }
    }
}

impl Message {
    pub fn size(&self) -> usize {
        self.0.iter().map(|piece| piece.len()).sum()
    }

    fn metadata_length(&self) -> i32 {
        let mut stated = self.0.iter().flat_map(|piece| piece.iter()).skip(CONTINUATION.len());
        8 + i32::from_le_bytes(std::array::from_fn(|_| stated.next().copied().unwrap_or(0)))
    }
}
