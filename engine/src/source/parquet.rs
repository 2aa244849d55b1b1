//! Parquet files: row groups are pruned by their statistics, and large ones are decoded in several parts at once.

use std::ops::RangeInclusive;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef, TimeUnit};
use datafusion::datasource::physical_plan::parquet::{
    Int96Coercer, ParquetAccessPlan, ParquetFileMetrics, RowGroupAccessPlanFilter,
};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{PhysicalExpr, conjunction_opt, split_conjunction};
use datafusion::physical_optimizer::pruning::PruningPredicateBuilder;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::errors::ParquetError;
use parquet::file::statistics::Statistics;

use super::{Format, InputFile, InputPath, Opened, Opening, Request};
use crate::parallel::{Morsel, Morsels, catch_panic};
use crate::{Error, Result};

/// Each part of a row group decodes its dictionaries and its first pages again, so parts are not small.
const MORSEL_ROWS: usize = 1 << 16;
const MORSEL_BYTES: usize = 16 << 20;

#[derive(Debug)]
pub(super) struct Parquet;

pub(super) struct File {
    path: InputPath,
    metadata: ArrowReaderMetadata,
    /// The whole file, if it stays mapped.
    kept: Option<bytes::Bytes>,
}

/// Some rows of a row group.
#[derive(Clone, Copy)]
pub(super) struct Part {
    group: usize,
    first: usize,
    pub rows: usize,
}

fn guarded<T>(path: &InputPath, work: impl FnOnce() -> Result<T, ParquetError>) -> Result<T> {
    const MEANING: &str = "this is not a whole Parquet file";
    catch_panic(MEANING, || work().map_err(|error| Error::failed(error).context(MEANING)))
        .map_err(|error| error.at(&path.shown))
}

fn load(bytes: &bytes::Bytes) -> Result<ArrowReaderMetadata, ParquetError> {
    let metadata = ArrowReaderMetadata::load(bytes, ArrowReaderOptions::new())?;
    // Spark's old timestamps would be read as nanoseconds, and wrap around outside the years 1677 to 2262.
    match Int96Coercer::new(metadata.parquet_schema(), metadata.schema(), &TimeUnit::Microsecond).coerce() {
        Some(schema) => ArrowReaderMetadata::try_new(
            metadata.metadata().clone(),
            ArrowReaderOptions::new().with_schema(Arc::new(schema)),
        ),
        None => Ok(metadata),
    }
}

pub(super) fn text_as_views(data_type: &DataType) -> DataType {
    if *data_type == DataType::Utf8 { DataType::Utf8View } else { data_type.clone() }
}

pub(crate) fn parquet_schema(path: &InputPath) -> Result<SchemaRef> {
    Ok(File::open(path.clone(), false)?.schema())
}

impl Format for Parquet {
    fn name(&self) -> &'static str {
        "parquet"
    }

    fn open(&self, paths: Vec<InputPath>, opening: &Opening) -> Result<Opened> {
        let open = |path: InputPath| Ok(Arc::new(File::open(path.decompressed(opening.spools)?, false)?) as _);
        let files = opening.resources.pool.map(paths, open)?;
        Ok(Opened { files, ..Opened::default() })
    }
}

impl File {
    pub fn open(path: InputPath, stays_mapped: bool) -> Result<Self> {
        let bytes = path.map()?.all();
        Ok(Self { metadata: guarded(&path, || load(&bytes))?, path, kept: stays_mapped.then_some(bytes) })
    }

    /// Gives its text as views, which are quicker to take from a dictionary and to group by.
    pub fn with_text_as_views(self) -> Result<Self> {
        let field = |field: &FieldRef| Field::clone(field).with_data_type(text_as_views(field.data_type()));
        let schema = Schema::new(Vec::from_iter(self.metadata.schema().fields().iter().map(field)));
        let options = ArrowReaderOptions::new().with_schema(Arc::new(schema));
        Ok(Self {
            metadata: guarded(&self.path, || ArrowReaderMetadata::try_new(self.metadata.metadata().clone(), options))?,
            ..self
        })
    }

    /// What each row group says of a column's values.
    fn statistics(&self, name: &str) -> impl Iterator<Item = Option<&Statistics>> {
        let leaf = self.metadata.parquet_schema().columns().iter().position(|column| column.name() == name);
        self.metadata.metadata().row_groups().iter().map(move |group| group.column(leaf?).statistics())
    }

    /// For a column of 64-bit integers or times, if the file says.
    pub fn range_of(&self, name: &str) -> Option<RangeInclusive<i64>> {
        let ends = |known| {
            if let Some(Statistics::Int64(known)) = known { Some((*known.min_opt()?, *known.max_opt()?)) } else { None }
        };
        let ends = self.statistics(name).map(|known| ends(known.cloned())).collect::<Option<Vec<_>>>()?;
        Some(ends.iter().map(|ends| ends.0).min()?..=ends.iter().map(|ends| ends.1).max()?)
    }

    /// The row groups in which a column may be other than null.
    pub fn parts_with_values(&self, name: &str) -> Vec<Part> {
        let groups = self.metadata.metadata().row_groups().iter().zip(self.statistics(name)).enumerate();
        let groups = groups
            .filter(|(_, (group, known))| known.and_then(Statistics::null_count_opt) != Some(group.num_rows() as u64));
        groups
            .map(|(group, (own, _))| Part { group, first: 0, rows: own.num_rows() as usize })
            .filter(|part| part.rows > 0)
            .collect()
    }

    pub fn read_named(&self, names: &[&str], part: Part) -> Result<Vec<ArrayRef>> {
        if names.is_empty() {
            return Ok(Vec::new());
        }
        let (schema, bytes) =
            (self.metadata.schema(), self.kept.clone().map_or_else(|| self.path.map().map(|it| it.all()), Ok)?);
        guarded(&self.path, || {
            let places = names.iter().map(|name| schema.index_of(name)).collect::<Result<Vec<_>, _>>()?;
            let batch = self.read(bytes, ProjectionMask::roots(self.metadata.parquet_schema(), places), part)?;
            names.iter().map(|name| Ok(batch.column(batch.schema().index_of(name)?).clone())).collect()
        })
    }

    pub fn parts(&self, request: &Request) -> Result<Vec<Part>> {
        guarded(&self.path, || Ok(self.parts_for(request)))
    }

    /// The row groups in which a row may pass the filter.
    fn row_groups(&self, filter: Option<&Arc<dyn PhysicalExpr>>) -> Vec<usize> {
        let (schema, groups) = (self.metadata.schema(), self.metadata.metadata().row_groups());
        // Statistics leave out NaN, which SQL here takes for the largest number.
        let has_no_floats = |term: &&Arc<dyn PhysicalExpr>| {
            collect_columns(term).iter().all(|column| !schema.field(column.index()).data_type().is_floating())
        };
        let filter = conjunction_opt(filter.into_iter().flat_map(split_conjunction).filter(has_no_floats).cloned());
        let mut kept = RowGroupAccessPlanFilter::new(ParquetAccessPlan::new_all(groups.len()));
        if let Some(predicate) =
            filter.and_then(|filter| PruningPredicateBuilder::new().with_file_schema(schema.clone()).build(filter))
        {
            let metrics = ParquetFileMetrics::new(0, &self.path.shown, &Default::default());
            kept.prune_by_statistics(schema, self.metadata.parquet_schema(), groups, &predicate, &metrics);
        }
        kept.row_group_indexes().collect()
    }

    fn parts_for(&self, request: &Request) -> Vec<Part> {
        let (leaves, mut parts) = (self.metadata.parquet_schema(), Vec::new());
        for index in self.row_groups(request.filter.as_ref()) {
            let group = self.metadata.metadata().row_group(index);
            let start = group.columns().first().map_or(0, |column| column.byte_range().0).min(self.path.length - 1);
            let wanted = group
                .columns()
                .iter()
                .enumerate()
                .filter(|(leaf, _)| request.columns.binary_search(&leaves.get_column_root_idx(*leaf)).is_ok());
            let rows = group.num_rows().max(0) as usize;
            // Dictionaries make stored sizes small, so a value counts as 8 bytes at least.
            let size = |column: &parquet::file::metadata::ColumnChunkMetaData| {
                (column.uncompressed_size().max(column.unencoded_byte_array_data_bytes().unwrap_or(0)) as usize)
                    .max(rows.saturating_mul(8))
            };
            let bytes = wanted.fold(0_usize, |sum, (_, column)| sum.saturating_add(size(column)));
            let count = bytes.div_ceil(MORSEL_BYTES).max(rows.div_ceil(MORSEL_ROWS)).clamp(1, 1 << 20);
            let step = rows.div_ceil(count).max(1);
            if request.bytes.contains(&start) {
                parts.extend((0..rows).step_by(step).map(|first| Part {
                    group: index,
                    first,
                    rows: step.min(rows - first),
                }));
            }
        }
        parts
    }

    fn read(
        &self,
        bytes: bytes::Bytes,
        columns: ProjectionMask,
        Part { group, first, rows }: Part,
    ) -> Result<RecordBatch, ParquetError> {
        let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(bytes, self.metadata.clone());
        let builder = builder.with_row_groups(vec![group]).with_projection(columns).with_batch_size(rows);
        let batch = builder.with_offset(first).with_limit(rows).build()?.next().transpose()?;
        batch
            .filter(|batch| batch.num_rows() == rows)
            .ok_or_else(|| ParquetError::General("a row group has fewer rows than it states".into()))
    }
}

impl InputFile for File {
    fn path(&self) -> &InputPath {
        &self.path
    }

    fn schema(&self) -> SchemaRef {
        self.metadata.schema().clone()
    }

    fn rows(&self) -> Option<u64> {
        self.metadata.metadata().file_metadata().num_rows().try_into().ok()
    }

    fn splits(&self) -> bool {
        true
    }

    fn facts(&self) -> Vec<(&'static str, serde_json::Value)> {
        vec![("row_groups", self.metadata.metadata().num_row_groups().into())]
    }

    fn morsels(self: Arc<Self>, request: Request) -> Result<Morsels> {
        let (bytes, parts) = (self.path.map()?.all(), self.parts(&request)?);
        let columns = ProjectionMask::roots(self.metadata.parquet_schema(), request.columns);
        Ok(Box::new(parts.into_iter().map(move |part| -> Morsel {
            let (file, bytes, columns) = (self.clone(), bytes.clone(), columns.clone());
            Box::new(move || guarded(&file.path, || file.read(bytes, columns, part)))
        })))
    }
}
