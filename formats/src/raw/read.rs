use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::buffer::Buffer;
use arrow::datatypes::{DataType, SchemaRef};
use arrow::ipc::convert::fb_to_schema;
use arrow::ipc::reader::{RecordBatchDecoder, read_dictionary};
use arrow::ipc::{Block, CompressionType, Message, root_as_footer_with_opts, root_as_message};

use super::check::{Unchecked, is_flat};
use super::footer::MOVED_KEY;
use super::{CONTINUATION, Compression, Footer, MAGIC};
use crate::{Error, Result};

type Dictionaries = Arc<HashMap<i64, ArrayRef>>;

/// An Arrow IPC file or stream. Batches share its bytes, and each is validated as it is read.
///
/// arrow panics on some kinds of damage, so a caller that must survive them catches the unwind.
pub struct RawFile {
    bytes: Buffer,
    schema: SchemaRef,
    /// Each batch's bytes, and the dictionaries in force there.
    batches: Vec<(Range<usize>, Dictionaries)>,
    /// A stream has none.
    footer: Option<Footer>,
}

pub(super) fn damaged(what: impl std::fmt::Display) -> Error {
    Error::new(format!("this is not a whole Arrow file: {what}"))
}

/// The message that `bytes` starts with and where its body lies, or `None` for the end-of-stream marker.
fn message(bytes: &[u8]) -> Result<Option<(Message<'_>, Range<usize>)>> {
    let cut = || damaged("it ends inside a message");
    let (length, rest) = bytes.strip_prefix(&CONTINUATION).unwrap_or(bytes).split_first_chunk().ok_or_else(cut)?;
    let length = u32::from_le_bytes(*length) as usize;
    if length == 0 {
        return Ok(None);
    }
    let message =
        root_as_message(rest.get(..length).ok_or_else(cut)?).map_err(|_| damaged("a message is unreadable"))?;
    let start = bytes.len() - rest.len() + length;
    let body =
        usize::try_from(message.bodyLength()).ok().filter(|&body| body <= bytes.len() - start).ok_or_else(cut)?;
    Ok(Some((message, start..start + body)))
}

/// Where a file's first message ends. Writers pad the magic before it to 8 bytes, or to 64.
fn schema_end(bytes: &[u8]) -> usize {
    let start = (8..=64).step_by(8).find(|&at| bytes.get(at..at + 4).is_some_and(|word| word != [0; 4])).unwrap_or(8);
    match message(&bytes[start..]) {
        Ok(Some((first, body))) if first.header_as_schema().is_some() => start + body.end,
        // Some writers leave out the length before it. Such a file can be read by its footer, and not added to.
        _ => MAGIC.len(),
    }
}

/// Decodes one message that an [`Encoder`](super::Encoder) of this schema made.
pub fn decode(bytes: &Buffer, schema: &SchemaRef) -> Result<RecordBatch> {
    let batch = unchecked(bytes, schema, &HashMap::new(), &Vec::from_iter(0..schema.fields().len()))?;
    batch.slice(0..batch.rows())
}

fn unchecked(
    bytes: &Buffer,
    schema: &SchemaRef,
    dictionaries: &HashMap<i64, ArrayRef>,
    columns: &[usize],
) -> Result<Unchecked> {
    let (message, body) = parts(bytes)?;
    let header = message.header_as_record_batch().ok_or_else(|| damaged("a batch is missing"))?;
    check_expansion(&header, &body)?;
    let all_flat = columns.iter().all(|&column| is_flat(schema.field(column).data_type()));
    RecordBatchDecoder::try_new(&body, header, schema.clone(), dictionaries, &message.version())
        .and_then(|decoder| Unchecked::decode(decoder.with_projection(Some(columns)), all_flat))
        .map_err(damaged)
}

impl RawFile {
    pub fn new(bytes: Buffer) -> Result<Self> {
        if bytes.starts_with(MAGIC) { Self::from_footer(bytes) } else { Self::from_stream(bytes) }
    }

    fn from_footer(bytes: Buffer) -> Result<Self> {
        let lost = || damaged("its footer is missing or unreadable");
        let (before, length) = bytes.strip_suffix(MAGIC).and_then(<[u8]>::split_last_chunk).ok_or_else(lost)?;
        let start = before.len().checked_sub(u32::from_le_bytes(*length) as usize).ok_or_else(lost)?;
        let footer = root_as_footer_with_opts(&Default::default(), &before[start..]).map_err(|_| lost())?;
        let mut file = Self::with_schema(&bytes, footer.schema().ok_or_else(lost)?)?;
        let place = |block: &Block| {
            let from = usize::try_from(block.offset()).ok()?;
            let to = from
                .checked_add(block.metaDataLength().try_into().ok()?)?
                .checked_add(block.bodyLength().try_into().ok()?)?;
            (to <= start).then_some(from..to)
        };
        let place = |block| place(block).ok_or_else(|| damaged("its footer points outside it"));
        let mut dictionaries = Dictionaries::default();
        for block in footer.dictionaries().into_iter().flatten() {
            file.add_dictionary(place(block)?, &mut dictionaries)?;
        }
        for block in footer.recordBatches().into_iter().flatten() {
            file.batches.push((place(block)?, dictionaries.clone()));
        }
        // Only padding and the end-of-stream marker may be unaccounted for. The schema is as long as in the footer.
        let blocks = footer.dictionaries().into_iter().chain(footer.recordBatches()).flatten();
        let listed = blocks.filter_map(|block| place(block).ok()).map(|place| place.end).max();
        let entry = |entry: arrow::ipc::KeyValue| Some((entry.key()?.to_owned(), entry.value()?.to_owned()));
        let mut metadata: BTreeMap<_, _> = footer.custom_metadata().into_iter().flatten().filter_map(entry).collect();
        let is_moved = metadata.remove(MOVED_KEY).is_some();
        if !is_moved && start > listed.unwrap_or(before.len() - start + 128) + 72 {
            return Err(damaged("its footer does not list all of its batches"));
        }
        let end = listed.unwrap_or_else(|| schema_end(&bytes)) as u64;
        let blocks = footer.recordBatches().into_iter().flatten().copied().collect();
        file.footer = Some(Footer { schema: file.schema.clone(), is_moved, blocks, metadata, end });
        Ok(file)
    }

    fn from_stream(bytes: Buffer) -> Result<Self> {
        let first =
            message(&bytes).ok().flatten().and_then(|(first, body)| Some((first.header_as_schema()?, body.end)));
        let (schema, mut at) = first.ok_or_else(|| Error::new("this is not an Arrow file or stream"))?;
        let (mut file, mut dictionaries) = (Self::with_schema(&bytes, schema)?, Dictionaries::default());
        while at < bytes.len() {
            let Some((next, body)) = message(&bytes[at..])? else {
                let is_last = bytes.len() - at <= CONTINUATION.len() + 4;
                return if is_last { Ok(file) } else { Err(damaged("more follows the end of its stream")) };
            };
            match next.header_as_dictionary_batch() {
                Some(_) => file.add_dictionary(at..at + body.end, &mut dictionaries)?,
                None => file.batches.push((at..at + body.end, dictionaries.clone())),
            }
            at += body.end;
        }
        Ok(file)
    }

    fn with_schema(bytes: &Buffer, schema: arrow::ipc::Schema) -> Result<Self> {
        if !schema.endianness().equals_to_target_endianness() {
            return Err(Error::new("this Arrow file has another byte order than this machine"));
        }
        Ok(Self { bytes: bytes.clone(), schema: Arc::new(fb_to_schema(schema)), batches: Vec::new(), footer: None })
    }

    fn bytes_at(&self, place: Range<usize>) -> Buffer {
        self.bytes.slice_with_length(place.start, place.len())
    }

    fn add_dictionary(&self, place: Range<usize>, dictionaries: &mut Dictionaries) -> Result<()> {
        let bytes = self.bytes_at(place);
        let (message, body) = parts(&bytes)?;
        let batch = message.header_as_dictionary_batch().ok_or_else(|| damaged("a dictionary is missing"))?;
        batch.data().map_or(Ok(()), |values| check_expansion(&values, &body))?;
        read_dictionary(&body, batch, &self.schema, Arc::make_mut(dictionaries), &message.version()).map_err(damaged)
    }

    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    pub fn footer(&self) -> Option<&Footer> {
        self.footer.as_ref()
    }

    /// Whether more messages can follow its own.
    pub fn can_be_appended_to(&self) -> bool {
        let is_dictionary = |field: &&arrow::datatypes::Field| matches!(field.data_type(), DataType::Dictionary(..));
        self.footer.as_ref().is_some_and(|footer| footer.end.is_multiple_of(8))
            && !self.schema.flattened_fields().iter().any(is_dictionary)
    }

    pub fn compression(&self, batch: usize) -> Result<Compression> {
        let bytes = self.bytes_at(self.place(batch));
        Ok(match parts(&bytes)?.0.header_as_record_batch().and_then(|header| header.compression()) {
            Some(compression) if compression.codec() == CompressionType::ZSTD => Compression::Zstd,
            Some(_) => Compression::Lz4,
            None => Compression::None,
        })
    }

    pub fn batch_count(&self) -> usize {
        self.batches.len()
    }

    /// Where a batch lies in the file.
    pub fn place(&self, batch: usize) -> Range<usize> {
        self.batches[batch].0.clone()
    }

    pub fn rows(&self, batch: usize) -> Result<usize> {
        let bytes = self.bytes_at(self.place(batch));
        let (message, _) = parts(&bytes)?;
        let rows = message.header_as_record_batch().and_then(|header| usize::try_from(header.length()).ok());
        rows.ok_or_else(|| damaged("a batch is missing"))
    }

    /// Reads these columns of a batch. `bytes` are those at its [place](Self::place), so that the caller can tell when
    /// they are no longer used.
    pub fn read(&self, batch: usize, bytes: &Buffer, columns: &[usize]) -> Result<Unchecked> {
        unchecked(bytes, &self.schema, &self.batches[batch].1, columns)
    }
}

/// The message that `bytes` holds, and its body.
fn parts(bytes: &Buffer) -> Result<(Message<'_>, Buffer)> {
    let (message, body) = message(bytes)?.ok_or_else(|| damaged("a message is missing"))?;
    Ok((message, bytes.slice_with_length(body.start, body.len())))
}

/// arrow allocates the length that a compressed buffer states, and an allocation that fails ends the process.
fn check_expansion(header: &arrow::ipc::RecordBatch, body: &[u8]) -> Result<()> {
    /// zstd's best case is a run of 128 KiB in 4 bytes.
    const BEST_RATIO: i64 = 1 << 15;
    let is_plausible = |buffer: &arrow::ipc::Buffer| {
        let stated = usize::try_from(buffer.offset()).ok().and_then(|at| body.get(at..)?.first_chunk());
        let most = buffer.length().min(body.len() as i64).saturating_mul(BEST_RATIO);
        buffer.length() == 0 || stated.is_some_and(|stated| i64::from_le_bytes(*stated) <= most.min(1 << 33))
    };
    let plausible = header.compression().is_none() || header.buffers().into_iter().flatten().all(is_plausible);
    if plausible { Ok(()) } else { Err(damaged("a compressed buffer states an impossible length")) }
}
