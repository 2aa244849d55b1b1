//! Parquet files. Each batch joins the open row group in its turn, with its columns encoded in parallel.

use std::collections::HashSet;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, SchemaRef, TimeUnit};
use datafusion::common::hash_utils::{RandomState, create_hashes};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::{ArrowColumnWriter, ArrowLeafColumn, ArrowRowGroupWriterFactory, compute_leaves};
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
const GROUP_BYTES: usize = 32 << 20;

#[derive(Debug, Clone, Copy, Deserialize)]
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
            .into_iter()
            .fold(properties, |properties, name| properties.set_column_dictionary_enabled(name.into(), false));
        Ok(ArrowWriter::try_new(Vec::new(), schema.clone(), Some(properties.build()))?.into_serialized_writer()?)
    }
}

/// Whether so few of a column's values repeat that building a dictionary for each row group would be in vain.
fn is_varied(column: &ArrayRef) -> bool {
    const ENOUGH_TO_JUDGE: usize = 500;
    let mut hashes = vec![0; column.len()];
    let values = column.len() - column.null_count();
    values >= ENOUGH_TO_JUDGE
        && create_hashes([column], &RandomState::with_seed(0), &mut hashes).is_ok()
        && HashSet::<u64>::from_iter(hashes).len() * 100 > values * 95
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
        crate::parallel::catch_panic("Parquet cannot hold these columns", || self.writer(schema, Vec::new()).map(drop))
    }

    fn start(&self, start: Start) -> Result<Started> {
        let (file, factory) = self.writer(&start.schema, Vec::new())?;
        let groups =
            RowGroups { options: *self, file, factory, pool: start.pool.clone(), columns: Vec::new(), rows: 0 };
        let split = |batch: RecordBatch| {
            let mut leaves = Vec::new();
            for (field, column) in batch.schema_ref().fields().iter().zip(batch.columns()) {
                leaves.extend(compute_leaves(field, column)?);
            }
            Ok((batch, leaves))
        };
        Ok(start.run(split, groups))
    }
}

struct RowGroups {
    options: Parquet,
    /// Writes to a buffer, which is emptied after each row group.
    file: SerializedFileWriter<Vec<u8>>,
    factory: ArrowRowGroupWriterFactory,
    pool: Pool,
    /// The open row group's columns and rows.
    columns: Vec<ArrowColumnWriter>,
    rows: usize,
}

impl RowGroups {
    fn open_group(&mut self, first: &RecordBatch) -> Result<()> {
        let number = self.file.flushed_row_groups().len();
        if number == 0 {
            let columns = first.schema_ref().fields().iter().zip(first.columns());
            let plain = columns.filter(|(_, column)| is_varied(column)).map(|(field, _)| field.name().as_str());
            (self.file, self.factory) = self.options.writer(first.schema_ref(), plain.collect())?;
        }
        self.columns = self.factory.create_column_writers(number)?;
        Ok(())
    }

    fn close_group(&mut self, output: &mut Output) -> Result<()> {
        let chunks = self.pool.map(std::mem::take(&mut self.columns), |column| Ok(column.close()?))?;
        let mut group = self.file.next_row_group()?;
        chunks.into_iter().try_for_each(|chunk| chunk.append_to_row_group(&mut group))?;
        group.close()?;
        self.rows = 0;
        self.drain(output)
    }

    fn drain(&mut self, output: &mut Output) -> Result<()> {
        output.write([&self.file.inner()[..]])?;
        self.file.inner_mut().clear();
        Ok(())
    }
}

impl Framing<(RecordBatch, Vec<ArrowLeafColumn>)> for RowGroups {
    fn write(&mut self, (batch, leaves): (RecordBatch, Vec<ArrowLeafColumn>), output: &mut Output) -> Result<()> {
        if self.rows == 0 {
            self.open_group(&batch)?;
        }
        self.pool.map(self.columns.iter_mut().zip(leaves).collect(), |(column, leaf)| Ok(column.write(&leaf)?))?;
        self.rows += batch.num_rows();
        let bytes: usize = self.columns.iter().map(ArrowColumnWriter::get_estimated_total_bytes).sum();
        if self.rows >= GROUP_ROWS || bytes >= GROUP_BYTES { self.close_group(output) } else { Ok(()) }
    }

    fn finish(&mut self, output: &mut Output) -> Result<()> {
        if self.rows > 0 {
            self.close_group(output)?;
        }
        self.file.finish()?;
        self.drain(output)
    }
}
