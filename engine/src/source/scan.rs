//! How DataFusion reads a [`Table`]: a `FileSource` that takes filters and projections in whole.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Statistics, internal_datafusion_err};
use datafusion::config::ConfigOptions;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{
    FileGroup, FileOpenFuture, FileOpener, FileScanConfig, FileScanConfigBuilder, FileSource,
};
use datafusion::datasource::source::DataSourceExec;
use datafusion::datasource::table_schema::TableSchema;
use datafusion::datasource::{TableType, provider_as_source};
use datafusion::error::{DataFusionError, Result as DfResult};
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, Operator};
use datafusion::physical_expr::expressions::BinaryExpr;
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{PhysicalExpr, conjunction_opt};
use datafusion::physical_plan::filter_pushdown::{FilterPushdownPropagation, PushedDown};
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion::physical_plan::{DisplayFormatType, ExecutionPlan};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};

use super::Table;
use super::shape::Shape;
use crate::Result;
use crate::parallel::{Morsels, channel, pump};

const WHOLE_FILE: std::ops::Range<u64> = 0..u64::MAX;

#[derive(Debug)]
struct Provider(Arc<Table>);

/// Which of a table's files a `PartitionedFile` stands for.
struct FileNumber(usize);

impl Table {
    pub fn plan(self: &Arc<Self>, name: &str) -> Result<LogicalPlan> {
        let name = datafusion::common::TableReference::bare(name);
        Ok(LogicalPlanBuilder::scan(name, provider_as_source(Arc::new(Provider(self.clone()))), None)?.build()?)
    }
}

#[async_trait]
impl TableProvider for Provider {
    fn schema(&self) -> SchemaRef {
        self.0.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        _: &dyn Session,
        columns: Option<&Vec<usize>>,
        _: &[Expr],
        limit: Option<usize>,
    ) -> DfResult<Arc<dyn ExecutionPlan>> {
        let (table, all) = (&self.0, Vec::from_iter(0..self.0.schema.fields().len()));
        let scan = Scan {
            table: table.clone(),
            schema: TableSchema::builder(table.schema.clone()).build(),
            projection: ProjectionExprs::from_indices(columns.unwrap_or(&all), &table.schema),
            filter: None,
            metrics: ExecutionPlanMetricsSet::new(),
        };
        let files = table.files.iter().map(|entry| entry.file.path()).enumerate();
        let files = files
            .map(|(number, path)| PartitionedFile::new(&*path.name, path.length).with_extension(FileNumber(number)));
        // Joins choose their sides by these. They are never exact, so that no answer is taken from them unread.
        let bytes: u64 = table.files.iter().map(|entry| entry.file.path().length).sum();
        let rows = table.known_rows().unwrap_or(bytes / (8 * all.len().max(1) as u64));
        let statistics = Statistics::new_unknown(&table.schema)
            .with_num_rows(Precision::Inexact(rows as usize))
            .with_total_byte_size(Precision::Inexact(bytes as usize));
        let config = FileScanConfigBuilder::new(ObjectStoreUrl::local_filesystem(), Arc::new(scan))
            .with_file_group(FileGroup::new(files.collect()))
            .with_statistics(statistics)
            .with_limit(limit);
        Ok(DataSourceExec::from_data_source(config.build()))
    }
}

#[derive(Clone)]
pub(crate) struct Scan {
    pub table: Arc<Table>,
    schema: TableSchema,
    projection: ProjectionExprs,
    filter: Option<Arc<dyn PhysicalExpr>>,
    metrics: ExecutionPlanMetricsSet,
}

impl Scan {
    /// The scan that this plan is, and whether it reads every file in order to the end, so that others can share it.
    pub fn of(plan: &Arc<dyn ExecutionPlan>) -> Option<(&Self, bool)> {
        let (config, scan) = plan.downcast_ref::<DataSourceExec>()?.downcast_to_file_source::<Self>()?;
        Some((scan, config.file_groups.len() == 1 && config.limit.is_none()))
    }

    fn columns(&self) -> impl Iterator<Item = usize> {
        let filtered = self.filter.iter().flat_map(collect_columns).map(|column| column.index());
        self.projection.column_indices().into_iter().chain(filtered)
    }

    fn shape(&self, decoded: &[usize]) -> Result<Shape> {
        Shape::new(self.filter.as_ref(), &self.projection, &Arc::new(self.table.schema.project(decoded)?))
    }
}

/// One pass over a table that serves all these scans of it, and for each the shape that gives its own rows.
pub(crate) fn share(table: &Arc<Table>, scans: &[&Scan]) -> Result<(Morsels, Vec<Shape>)> {
    let columns = Vec::from_iter(scans.iter().flat_map(|scan| scan.columns()).collect::<BTreeSet<_>>());
    let shapes = scans.iter().map(|scan| scan.shape(&columns)).collect::<Result<_>>()?;
    let filters: Option<Vec<_>> = scans.iter().map(|scan| scan.filter.clone()).collect();
    let any_filter = filters.and_then(|filters| {
        filters.into_iter().reduce(|one, other| Arc::new(BinaryExpr::new(one, Operator::Or, other)))
    });
    let table = table.clone();
    let morsels =
        (0..table.files.len()).flat_map(move |file| table.morsels(file, WHOLE_FILE, &columns, any_filter.as_ref()));
    Ok((Box::new(morsels), shapes))
}

impl FileSource for Scan {
    fn create_file_opener(
        &self,
        _: Arc<dyn object_store::ObjectStore>,
        config: &FileScanConfig,
        _: usize,
    ) -> DfResult<Arc<dyn FileOpener>> {
        let columns = Vec::from_iter(self.columns().collect::<BTreeSet<_>>());
        let shape = Arc::new(self.shape(&columns)?);
        Ok(Arc::new(Opener { scan: self.clone(), columns, shape, is_alone: config.file_groups.len() == 1 }))
    }

    fn table_schema(&self) -> &TableSchema {
        &self.schema
    }

    fn with_batch_size(&self, _: usize) -> Arc<dyn FileSource> {
        Arc::new(self.clone())
    }

    fn filter(&self) -> Option<Arc<dyn PhysicalExpr>> {
        self.filter.clone()
    }

    fn projection(&self) -> Option<&ProjectionExprs> {
        Some(&self.projection)
    }

    fn metrics(&self) -> &ExecutionPlanMetricsSet {
        &self.metrics
    }

    fn file_type(&self) -> &str {
        self.table.format
    }

    fn fmt_extra(&self, _: DisplayFormatType, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.filter.as_ref().map_or(Ok(()), |filter| write!(out, ", filter={filter}"))
    }

    fn supports_repartitioning(&self) -> bool {
        self.table.files.iter().all(|entry| entry.file.splits())
    }

    fn try_pushdown_filters(
        &self,
        filters: Vec<Arc<dyn PhysicalExpr>>,
        _: &ConfigOptions,
    ) -> DfResult<FilterPushdownPropagation<Arc<dyn FileSource>>> {
        let taken = FilterPushdownPropagation::with_parent_pushdown_result(vec![PushedDown::Yes; filters.len()]);
        Ok(taken.with_updated_node(Arc::new(Self {
            filter: conjunction_opt(self.filter.clone().into_iter().chain(filters)),
            ..self.clone()
        })))
    }

    fn try_pushdown_projection(&self, projection: &ProjectionExprs) -> DfResult<Option<Arc<dyn FileSource>>> {
        Ok(Some(Arc::new(Self { projection: self.projection.try_merge(projection)?, ..self.clone() })))
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> DfResult<TreeNodeRecursion>,
    ) -> DfResult<TreeNodeRecursion> {
        for expr in self.filter.iter().chain(self.projection.iter().map(|projected| &projected.expr)) {
            if visit(expr)? == TreeNodeRecursion::Stop {
                return Ok(TreeNodeRecursion::Stop);
            }
        }
        Ok(TreeNodeRecursion::Continue)
    }
}

struct Opener {
    scan: Scan,
    columns: Vec<usize>,
    shape: Arc<Shape>,
    /// A scan's only partition decodes on the pool. One of many already has a core, and decodes where it is polled.
    is_alone: bool,
}

impl FileOpener for Opener {
    fn open(&self, file: PartitionedFile) -> DfResult<FileOpenFuture> {
        let FileNumber(number) =
            file.extension().ok_or_else(|| internal_datafusion_err!("a scanned file has no number"))?;
        let bytes = file.range.as_ref().map_or(WHOLE_FILE, |range| range.start as u64..range.end as u64);
        let (table, shape) = (&self.scan.table, self.shape.clone());
        let morsels = table.morsels(*number, bytes, &self.columns, self.scan.filter.as_ref());
        let batches = if self.is_alone {
            let (consumer, batches) = channel(move |batch| shape.apply(batch));
            pump(&table.pool, morsels, vec![consumer]);
            batches
        } else {
            stream::iter(morsels).map(move |morsel| shape.apply(morsel()?)).boxed()
        };
        Ok(futures::future::ok(batches.map_err(DataFusionError::from).boxed()).boxed())
    }
}
