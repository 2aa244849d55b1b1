//! Parquet files. Rows gather into a row group, whose columns are then encoded in parallel.

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, SchemaRef, TimeUnit};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::{ArrowLeafColumn, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::basic;
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use serde::Deserialize;

use super::{Format, Framing, Start, Started, refuse_wrapping};
use crate::job::Options;
use crate::parallel::Pool;
use crate::publish::Output;
use crate::{Error, Result};

const GROUP_ROWS: usize = 1 << 17;
/// Wide rows make a group shorter, since it waits in memory.
const GROUP_BYTES: usize = 48 << 20;

#[derive(Debug, Deserialize)]
pub(super) struct Parquet {
    #[serde(default)]
    compression: Compression,
}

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
    fn writer(&self, schema: &SchemaRef) -> Result<(SerializedFileWriter<Vec<u8>>, ArrowRowGroupWriterFactory)> {
        let compression = match self.compression {
            Compression::None => basic::Compression::UNCOMPRESSED,
            Compression::Snappy => basic::Compression::SNAPPY,
            Compression::Gzip => basic::Compression::GZIP(Default::default()),
            Compression::Lz4 => basic::Compression::LZ4_RAW,
            Compression::Zstd => basic::Compression::ZSTD(Default::default()),
        };
        let properties = WriterProperties::builder().set_compression(compression).build();
        Ok(ArrowWriter::try_new(Vec::new(), schema.clone(), Some(properties))?.into_serialized_writer()?)
    }
}

impl Format for Parquet {
    /// Parquet has no names for these, and other readers would see bare integers.
    fn stored_type(&self, data_type: DataType) -> DataType {
        match data_type {
            DataType::Timestamp(TimeUnit::Second, zone) => DataType::Timestamp(TimeUnit::Millisecond, zone),
            DataType::Time32(TimeUnit::Second) => DataType::Time32(TimeUnit::Millisecond),
            DataType::Date64 => DataType::Date32,
            other => other,
        }
    }

    fn check(&self, schema: &SchemaRef) -> Result<()> {
        crate::parallel::catch_panic("Parquet cannot hold these columns", || self.writer(schema).map(drop))
    }

    fn start(&self, start: Start) -> Result<Started> {
        let ((file, factory), schema) = (self.writer(&start.schema)?, start.schema.clone());
        let groups = RowGroups { file, factory, pool: start.pool.clone(), waiting: Vec::new(), rows: 0, bytes: 0 };
        let split = move |batch: RecordBatch| {
            let (mut leaves, mut bytes) = (Vec::new(), 0);
            for (field, column) in schema.fields().iter().zip(batch.columns()) {
                leaves.extend(compute_leaves(field, column)?);
                bytes += column.to_data().get_slice_memory_size()?;
            }
            Ok(Leaves { leaves, rows: batch.num_rows(), bytes })
        };
        Ok(start.run(split, groups))
    }
}

/// A batch, as one entry for each of Parquet's columns.
struct Leaves {
    leaves: Vec<ArrowLeafColumn>,
    rows: usize,
    bytes: usize,
}

struct RowGroups {
    /// Writes to a buffer, which is emptied after each row group.
    file: SerializedFileWriter<Vec<u8>>,
    factory: ArrowRowGroupWriterFactory,
    pool: Pool,
    /// For each column, its part of every batch in the next row group.
    waiting: Vec<Vec<ArrowLeafColumn>>,
    rows: usize,
    bytes: usize,
}

impl RowGroups {
    fn write_group(&mut self, output: &mut Output) -> Result<()> {
        let writers = self.factory.create_column_writers(self.file.flushed_row_groups().len())?;
        let columns = writers.into_iter().zip(std::mem::take(&mut self.waiting)).collect();
        let chunks = self.pool.map(columns, |(mut writer, leaves)| {
            leaves.into_iter().try_for_each(|leaf| writer.write(&leaf))?;
            Ok(writer.close()?)
        })?;
        let mut group = self.file.next_row_group()?;
        chunks.into_iter().try_for_each(|chunk| chunk.append_to_row_group(&mut group))?;
        group.close()?;
        (self.rows, self.bytes) = (0, 0);
        self.drain(output)
    }

    fn drain(&mut self, output: &mut Output) -> Result<()> {
        output.write([&self.file.inner()[..]])?;
        self.file.inner_mut().clear();
        Ok(())
    }
}

impl Framing<Leaves> for RowGroups {
    fn write(&mut self, batch: Leaves, output: &mut Output) -> Result<()> {
        self.waiting.resize_with(batch.leaves.len(), Vec::new);
        self.waiting.iter_mut().zip(batch.leaves).for_each(|(column, leaf)| column.push(leaf));
        (self.rows, self.bytes) = (self.rows + batch.rows, self.bytes + batch.bytes);
        if self.rows >= GROUP_ROWS || self.bytes >= GROUP_BYTES { self.write_group(output) } else { Ok(()) }
    }

    fn finish(&mut self, output: &mut Output) -> Result<()> {
        if self.rows > 0 {
            self.write_group(output)?;
        }
        self.file.finish()?;
        self.drain(output)
    }
}
