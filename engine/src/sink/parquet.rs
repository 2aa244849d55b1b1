//! Parquet files. Each batch joins the open row group in its turn, with its columns encoded in parallel.

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, SchemaRef, TimeUnit};
use datafusion::common::hash_utils::{RandomState, create_hashes};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::{ArrowColumnWriter, ArrowLeafColumn, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::basic;
use parquet::errors::ParquetError;
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesBuilder};
use parquet::file::writer::SerializedFileWriter;
use rawflow_formats::order::{Block, Part};
use serde::Deserialize;

use super::existing::{Existing, Typed};
use super::{Ability, Encoding, Format, Framing, Slot, Start, Started, WriteMode, refuse_wrapping};
use crate::job::Options;
use crate::parallel::Pool;
use crate::publish::{Action, Output};
use crate::source::{InputPath, parquet_schema};
use crate::{Error, Result, names};

const GROUP_ROWS: usize = 1 << 17;
/// Wide rows make a group shorter, since it waits in memory.
const GROUP_BYTES: usize = 32 << 20;
/// The most that a column takes in a row group beside its values: headers, statistics and indexes.
const CHUNK_OVERHEAD: usize = 640;
const SHARED_ROWS: usize = 4096;
const SHARED_BYTES: usize = 256 << 10;
const WAITING_BYTES: usize = 6 << 20;

#[derive(Debug, Clone, Copy, Deserialize)]
pub(super) struct Parquet {
    #[serde(default)]
    compression: Compression,
    /// Whether its files are a staged table's.
    #[serde(skip)]
    is_staged: bool,
}

pub(super) const STAGED: Parquet = Parquet { compression: Compression::Snappy, is_staged: true };

#[derive(Debug, Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Compression {
    None,
    #[default]
    Snappy,
    Gzip,
    Lz4,
    Zstd,
}

pub(super) fn options(options: &mut Options, path: &str) -> Result<Parquet> {
    refuse_wrapping(options, path)?;
    options.take()
}

impl From<ParquetError> for Error {
    fn from(error: ParquetError) -> Self {
        Self::failed(error)
    }
}

impl Parquet {
    /// `plain` names the columns that get no dictionary.
    fn writer(
        self,
        schema: &SchemaRef,
        plain: Vec<&str>,
    ) -> Result<(SerializedFileWriter<Vec<u8>>, ArrowRowGroupWriterFactory)> {
        let compression = match self.compression {
            Compression::None => basic::Compression::UNCOMPRESSED,
            Compression::Snappy => basic::Compression::SNAPPY,
            Compression::Gzip => basic::Compression::GZIP(Default::default()),
            Compression::Lz4 => basic::Compression::LZ4_RAW,
            Compression::Zstd => basic::Compression::ZSTD(Default::default()),
        };
        let properties = WriterProperties::builder().set_compression(compression);
        let properties = plain
            .iter()
            .fold(properties, |properties, &name| properties.set_column_dictionary_enabled(name.into(), false));
        let properties = if self.is_staged { for_history(properties, schema, &plain) } else { properties };
        Ok(ArrowWriter::try_new(Vec::new(), schema.clone(), Some(properties.build()))?.into_serialized_writer()?)
    }
}

/// A history is written every night and mostly read whole, so it gets the encodings that are quick both ways.
fn for_history(properties: WriterPropertiesBuilder, schema: &SchemaRef, plain: &[&str]) -> WriterPropertiesBuilder {
    let properties = properties
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_offset_index_disabled(true)
        .set_write_batch_size(1 << 14);
    schema.fields().iter().fold(properties, |properties, field| {
        let (column, data_type) = (|| field.name().as_str().into(), field.data_type());
        let is_whole =
            data_type.is_integer() || data_type.is_temporal() || matches!(data_type, DataType::Decimal128(..=18, _));
        let bare = |properties: WriterPropertiesBuilder| {
            properties
                .set_column_dictionary_enabled(column(), false)
                .set_column_compression(column(), basic::Compression::UNCOMPRESSED)
        };
        match field.name().as_str() {
            _ if is_whole => bare(properties).set_column_encoding(column(), basic::Encoding::DELTA_BINARY_PACKED),
            crate::history::DIGEST => bare(properties).set_column_statistics_enabled(column(), EnabledStatistics::None),
            // Text that repeats so much is in every row group.
            name if data_type.is_string() && !plain.contains(&name) => {
                properties.set_column_statistics_enabled(column(), EnabledStatistics::None)
            }
            _ => properties,
        }
    })
}

/// Whether so few of a column's values repeat that building a dictionary for each row group would be in vain.
fn is_varied(column: &ArrayRef) -> bool {
    const ENOUGH_TO_JUDGE: usize = 500;
    let (mut hashes, values) = (vec![0; column.len()], column.len() - column.null_count());
    if values < ENOUGH_TO_JUDGE || create_hashes([column], &RandomState::with_seed(0), &mut hashes).is_err() {
        return false;
    }
    // With 64 bits or more for each value, under one in a hundred lands on another's by chance.
    let mut seen = vec![0_u64; hashes.len().next_power_of_two()];
    let last = seen.len() - 1;
    hashes.into_iter().for_each(|hash| seen[(hash >> 32) as usize & last] |= 1 << (hash >> 26 & 63));
    seen.into_iter().map(|word| word.count_ones() as usize).sum::<usize>() * 100 > values * 94
}

impl Format for Parquet {
    fn ability(&self) -> Ability {
        Ability::Replaces
    }

    /// Parquet has no names for these, and other readers would see bare integers.
    fn stored_type(&self, data_type: DataType) -> DataType {
        match data_type {
            _ if self.is_staged => crate::stage::stored_type(data_type),
            DataType::Timestamp(TimeUnit::Second, zone) => DataType::Timestamp(TimeUnit::Millisecond, zone),
            DataType::Time32(TimeUnit::Second) => DataType::Time32(TimeUnit::Millisecond),
            DataType::Date64 => DataType::Date32,
            other => other,
        }
    }

    fn existing(&self, path: InputPath, _: WriteMode) -> Result<Option<Existing>> {
        let schema = parquet_schema(&path)?;
        let (names, compression) = (names::of(&schema).map(String::from).collect(), Default::default());
        let typed = Some(Typed { schema, sorting: None, compression, is_appended_to: false, was_interrupted: false });
        Ok(Some(Existing { path, names, typed }))
    }

    fn check(&self, schema: &SchemaRef) -> Result<()> {
        crate::parallel::catch_panic("Parquet cannot hold these columns", || self.writer(schema, Vec::new()).map(drop))
    }

    fn start(&self, start: Start) -> Result<Started> {
        let (mut empty, _) = self.writer(&start.schema, Vec::new())?;
        let names = empty.schema_descr().columns().iter().map(|column| column.path().string().len()).sum::<usize>();
        let group_overhead = (names + empty.schema_descr().num_columns() * CHUNK_OVERHEAD) as u64;
        empty.finish()?;
        let (schema, pool, empty) = (start.schema.clone(), start.pool.clone(), empty.inner()[..].into());
        // A limit by size needs to know what the rows so far have come to.
        let most_waiting = if start.places.writing.rollover.size.is_some() { 0 } else { WAITING_BYTES };
        start.run(Files { options: *self, schema, pool, empty, group_overhead, most_waiting })
    }
}

/// What all of a sink's files have in common.
#[derive(Clone)]
struct Files {
    options: Parquet,
    schema: SchemaRef,
    pool: Pool,
    /// A file without rows.
    empty: std::sync::Arc<[u8]>,
    group_overhead: u64,
    /// Columns are encoded together once they have this many bytes. The more, the less the threads wait for each other.
    most_waiting: usize,
}

impl Files {
    /// Few rows are not worth handing to other threads.
    fn each<T: Send, U: Send>(
        &self,
        is_shared: bool,
        items: Vec<T>,
        work: impl Fn(T) -> Result<U> + Sync,
    ) -> Result<Vec<U>> {
        if is_shared { self.pool.map(items, work) } else { items.into_iter().map(work).collect() }
    }
}

fn plain_size(batch: &RecordBatch) -> usize {
    Part::whole(Block::new(batch.clone(), [].into())).size()
}

type Leaves = (RecordBatch, Vec<ArrowLeafColumn>);

impl Encoding for Files {
    type Encoded = Leaves;
    type Framing = RowGroups;

    fn encode(&self, batch: &RecordBatch) -> Result<Leaves> {
        let mut leaves = Vec::new();
        for (field, column) in batch.schema_ref().fields().iter().zip(batch.columns()) {
            leaves.extend(compute_leaves(field, column)?);
        }
        Ok((batch.clone(), leaves))
    }

    fn begin(&self, slot: Slot) -> Result<(RowGroups, Output)> {
        let groups = RowGroups {
            files: self.clone(),
            file: None,
            columns: Vec::new(),
            rows: 0,
            waiting: Vec::new(),
            waiting_bytes: 0,
            closed: 0,
        };
        Ok((groups, slot.open(Action::Put)?))
    }
}

struct RowGroups {
    files: Files,
    /// Made for the first rows. It writes to a buffer, which is emptied after each row group.
    file: Option<(SerializedFileWriter<Vec<u8>>, ArrowRowGroupWriterFactory)>,
    /// The open row group's columns and rows.
    columns: Vec<ArrowColumnWriter>,
    rows: usize,
    /// For each column, those of its rows that are yet to be encoded.
    waiting: Vec<Vec<ArrowLeafColumn>>,
    waiting_bytes: usize,
    closed: usize,
}

fn drain(file: &mut SerializedFileWriter<Vec<u8>>, output: &mut Output) -> Result<()> {
    output.write([&file.inner()[..]])?;
    file.inner_mut().clear();
    Ok(())
}

impl RowGroups {
    fn open_group(&mut self, first: &RecordBatch) -> Result<()> {
        let columns = first.schema_ref().fields().iter().zip(first.columns());
        let plain = columns
            .filter(|(_, column)| self.file.is_none() && is_varied(column))
            .map(|(field, _)| field.name().as_str())
            .collect();
        let (_, factory) = match &mut self.file {
            Some(file) => file,
            none => none.insert(self.files.options.writer(&self.files.schema, plain)?),
        };
        self.columns = factory.create_column_writers(self.closed)?;
        Ok(())
    }

    fn encode_waiting(&mut self) -> Result<()> {
        let is_worth_sharing = std::mem::take(&mut self.waiting_bytes) >= SHARED_BYTES;
        let mut columns = Vec::from_iter(self.columns.iter_mut().zip(std::mem::take(&mut self.waiting)));
        // The last columns are often the long texts, which should not be left to one thread at the end.
        columns.reverse();
        let write = |(column, leaves): (&mut ArrowColumnWriter, Vec<_>)| {
            Ok(leaves.iter().try_for_each(|leaf| column.write(leaf))?)
        };
        self.files.each(is_worth_sharing, columns, write).map(drop)
    }

    fn close_group(&mut self, output: &mut Output) -> Result<()> {
        self.encode_waiting()?;
        let Some((file, _)) = self.file.as_mut().filter(|_| self.rows > 0) else { return Ok(()) };
        let chunks = self
            .files
            .each(self.rows >= SHARED_ROWS, std::mem::take(&mut self.columns), |column| Ok(column.close()?))?;
        let mut group = file.next_row_group()?;
        chunks.into_iter().try_for_each(|chunk| chunk.append_to_row_group(&mut group))?;
        group.close()?;
        (self.rows, self.closed) = (0, self.closed + 1);
        drain(file, output)
    }

    fn open_bytes(&self) -> usize {
        self.columns.iter().map(ArrowColumnWriter::get_estimated_total_bytes).sum()
    }
}

impl Framing<Leaves> for RowGroups {
    const OVERESTIMATES: bool = true;

    fn write(&mut self, (batch, leaves): Leaves, output: &mut Output) -> Result<()> {
        if self.rows == 0 {
            self.open_group(&batch)?;
        }
        self.waiting.resize_with(leaves.len(), Vec::new);
        self.waiting.iter_mut().zip(leaves).for_each(|(waiting, leaf)| waiting.push(leaf));
        (self.rows, self.waiting_bytes) = (self.rows + batch.num_rows(), self.waiting_bytes + plain_size(&batch));
        if self.waiting_bytes >= self.files.most_waiting {
            self.encode_waiting()?;
        }
        if self.rows >= GROUP_ROWS || self.open_bytes() >= GROUP_BYTES { self.close_group(output) } else { Ok(()) }
    }

    /// Rows count at their plain size until they are encoded, with room for a dictionary's indices and for levels.
    fn final_size(&self, (batch, leaves): &Leaves, written: u64) -> u64 {
        let plain = plain_size(batch) + 3 * batch.num_rows() * leaves.len();
        let values = written + (self.open_bytes() + plain + (self.rows * leaves.len()).div_ceil(4)) as u64;
        values + values / 128 + self.files.empty.len() as u64 + (self.closed as u64 + 1) * self.files.group_overhead
    }

    fn finish(&mut self, output: &mut Output) -> Result<()> {
        self.close_group(output)?;
        let Some((file, _)) = &mut self.file else { return output.write([&self.files.empty[..]]) };
        file.finish()?;
        drain(file, output)
    }
}
