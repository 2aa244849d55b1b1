//! Sorts, merges and merge joins as nodes of a DataFusion plan. Each has one partition, and works on the pool.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{JoinType, Statistics};
use datafusion::error::Result as DfResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr, PhysicalSortExpr};
use datafusion::physical_plan::joins::utils::build_join_schema;
use datafusion::physical_plan::{
    ChildStats, DisplayAs, DisplayFormatType, Distribution, ExecutionPlan, ExecutionPlanProperties,
    InputDistributionRequirements, PlanProperties, StatisticsArgs,
};
use futures::{StreamExt, TryStreamExt};
use rawflow_formats::order::{JoinKind, Part, SortKey, picked};

use super::{GroupLimit, Join, Layout, Parts, duplicate_key, has_order, key_of, merge, sort};
use crate::Result;
use crate::memory::Resources;
use crate::parallel::{Morsel, Work, map_work};
use crate::sql::{Plan, batches, partitions, record_stream};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Hash, Default)]
pub(crate) struct Sorting {
    pub distinct: bool,
    /// With `distinct`, a second row of a key fails.
    pub refuses_duplicates: bool,
    /// Rows past this many may be left out.
    pub limit: Option<usize>,
    pub groups: Option<GroupLimit>,
}

#[derive(Debug, Clone)]
pub(crate) enum Operation {
    /// Uses the order that its input has, if that will do.
    Sort(Sorting),
    /// Its inputs are in order.
    Merge,
    /// Its inputs are in order, the right one by `right_keys`.
    Join { right_keys: Vec<PhysicalSortExpr>, join: Join },
}

#[derive(Debug, Clone)]
pub(crate) struct OrderExec {
    pub operation: Operation,
    pub keys: Vec<PhysicalSortExpr>,
    inputs: Vec<Plan>,
    /// Whether it is a sort whose input is in order already.
    reuses: bool,
    resources: Resources,
    properties: Arc<PlanProperties>,
}

fn join_properties(inputs: &[Plan], keys: [&[PhysicalSortExpr]; 2], join: &Join) -> DfResult<EquivalenceProperties> {
    let join_type = match join.kind {
        JoinKind::Inner => JoinType::Inner,
        JoinKind::Left => JoinType::Left,
        JoinKind::Full => JoinType::Full,
        JoinKind::Semi | JoinKind::Anti => JoinType::LeftSemi,
    };
    let (left, [left_keys, right_keys]) = (inputs[0].schema(), keys);
    let mut properties =
        EquivalenceProperties::new(Arc::new(build_join_schema(&left, &inputs[1].schema(), &join_type).0));
    if join.kind == JoinKind::Full {
        let is_shared = |column: &Column| join.shared.iter().any(|[own, _]| *own == column.index());
        properties
            .add_ordering(left_keys.iter().take_while(|key| collect_columns(&key.expr).iter().all(is_shared)).cloned());
        return Ok(properties);
    }
    // The left rows keep their order, whatever else it is by.
    properties.add_orderings(inputs[0].equivalence_properties().oeq_class().iter().cloned());
    properties.add_ordering(left_keys.iter().cloned());
    for (own, other) in left_keys.iter().zip(right_keys).filter(|_| join.kind == JoinKind::Inner) {
        if let (Some(_), Some(other)) = (own.expr.downcast_ref::<Column>(), other.expr.downcast_ref::<Column>()) {
            let other = Column::new(other.name(), left.fields().len() + other.index());
            properties.add_equal_conditions(own.expr.clone(), Arc::new(other))?;
        }
    }
    Ok(properties)
}

/// Keeps the first row of each key. With `refusal`, which names the keys' columns, a second row fails.
fn distinct(parts: Parts, width: usize, refusal: Option<Arc<[(String, usize)]>>) -> Work {
    let mut last: Option<Part> = None;
    let morsel = move |part: Part| {
        let starts_key = last.replace(part.last()).is_none_or(|last| last.step_to(&part).is_ne());
        let refusal = refusal.clone();
        Box::new(move || {
            let is_first = [starts_key].into_iter().chain(part.steps().into_iter().map(|step| step.is_ne()));
            if let Some(keys) = refusal {
                let (batch, second) = (part.batch(), { is_first }.position(|is_first| !is_first));
                let values = keys.iter().map(|(name, column)| (name.as_str(), batch.column(*column)));
                return second.map_or_else(|| Ok(batch.clone()), |row| Err(duplicate_key(values, row)));
            }
            Ok(picked(&part, width, part.rows.clone().zip(is_first).filter_map(|(row, is)| is.then_some(row)))?)
        }) as Morsel
    };
    parts.map_ok(morsel).boxed()
}

impl OrderExec {
    fn plan(
        operation: Operation,
        keys: Vec<PhysicalSortExpr>,
        inputs: Vec<Plan>,
        resources: &Resources,
    ) -> DfResult<Plan> {
        let reuses = matches!(operation, Operation::Sort(_)) && has_order(&inputs[0], &keys);
        let properties = match &operation {
            Operation::Sort(_) if reuses => inputs[0].equivalence_properties().clone(),
            Operation::Sort(_) => {
                // A window may count on a constant column being in order.
                let mut known = inputs[0].equivalence_properties().clone();
                known.clear_orderings();
                known.clear_per_partition_constants();
                known.add_ordering(keys.clone());
                known
            }
            Operation::Merge => EquivalenceProperties::new_with_orderings(common_schema(&inputs)?, [keys.clone()]),
            Operation::Join { right_keys, join } => join_properties(&inputs, [&keys, right_keys], join)?,
        };
        let (resources, properties) = (resources.clone(), partitions(1, properties));
        Ok(Arc::new(Self { operation, keys, inputs, reuses, resources, properties }))
    }

    pub fn sort(input: Plan, keys: Vec<PhysicalSortExpr>, resources: &Resources) -> DfResult<Plan> {
        Self::sort_with(input, keys, Sorting::default(), resources)
    }

    pub fn sort_with(
        input: Plan,
        keys: Vec<PhysicalSortExpr>,
        sorting: Sorting,
        resources: &Resources,
    ) -> DfResult<Plan> {
        Self::plan(Operation::Sort(sorting), keys, vec![input], resources)
    }

    /// Sorts each input that is not in order.
    pub fn merge(inputs: Vec<Plan>, keys: Vec<PhysicalSortExpr>, resources: &Resources) -> DfResult<Plan> {
        let inputs = inputs.into_iter().map(|input| Self::sort(input, keys.clone(), resources));
        Self::plan(Operation::Merge, keys.clone(), inputs.collect::<DfResult<_>>()?, resources)
    }

    /// Sorts each side that is not in order.
    pub fn join(sides: [(Plan, Vec<PhysicalSortExpr>); 2], join: Join, resources: &Resources) -> DfResult<Plan> {
        let [(left, keys), (right, right_keys)] = sides;
        let inputs =
            vec![Self::sort(left, keys.clone(), resources)?, Self::sort(right, right_keys.clone(), resources)?];
        Self::plan(Operation::Join { right_keys, join }, keys, inputs, resources)
    }

    /// Whether it reads all of its input before it gives a row.
    pub fn sorts(&self) -> bool {
        matches!(self.operation, Operation::Sort(_)) && !self.reuses
    }

    /// Whether it passes its input on as it is.
    pub fn is_idle(&self) -> bool {
        matches!(self.operation, Operation::Sort(Sorting { distinct: false, .. })) && self.reuses
    }

    /// What `explain` says.
    pub fn describe(&self) -> String {
        let list = |keys: &[PhysicalSortExpr]| SortKey::list(&Vec::from_iter(keys.iter().map(key_of)));
        let keys = list(&self.keys);
        match &self.operation {
            Operation::Sort(Sorting { distinct, refuses_duplicates, .. }) => {
                let action = if self.reuses { "reuse the order" } else { "sort" };
                let each = if *refuses_duplicates {
                    ", and check that no key comes twice"
                } else {
                    ", and keep the first row of each key"
                };
                format!("{action} by {keys}{}", if *distinct { each } else { "" })
            }
            Operation::Merge => format!("merge by {keys}"),
            Operation::Join { right_keys, join } => {
                let kind = format!("{:?}", join.kind).to_lowercase();
                format!("merge join ({kind}) of {keys} with {}", list(right_keys))
            }
        }
    }

    /// Its batches, as morsels that are yet to be run.
    pub fn work(&self, context: &Arc<TaskContext>) -> Result<Work> {
        let (resources, pool) = (self.resources.clone(), &self.resources.pool);
        let parts = |input: &Plan, layout: &Arc<Layout>| layout.parts(batches(input.clone(), context.clone()), pool);
        if let Operation::Join { right_keys, join } = &self.operation {
            let side =
                |input: &Plan, keys| Layout::new(input.schema(), keys).map(|layout| (parts(input, &layout), layout));
            let sides = [side(&self.inputs[0], &self.keys)?, side(&self.inputs[1], right_keys)?];
            return Ok(join.clone().run(sides, self.schema(), resources));
        }
        let layout = Layout::new(self.schema(), &self.keys)?;
        let (width, mut inputs) =
            (layout.width(), Vec::from_iter(self.inputs.iter().map(|input| parts(input, &layout))));
        let column =
            |key: &PhysicalSortExpr| collect_columns(&key.expr).into_iter().map(|it| (it.name().into(), it.index()));
        let is_strict = matches!(self.operation, Operation::Sort(Sorting { refuses_duplicates: true, .. }));
        let refusal = is_strict.then(|| self.keys.iter().flat_map(column).collect());
        let work = match self.operation {
            Operation::Sort(Sorting { distinct: true, .. }) if self.reuses => {
                distinct(inputs.remove(0), width, refusal)
            }
            Operation::Sort(Sorting { distinct: true, .. }) => {
                let sorted = sort(inputs.remove(0), layout.clone(), layout.stored_width(), usize::MAX, resources);
                distinct(layout.stored_parts(pool.run_in_order(sorted)), width, refusal)
            }
            Operation::Sort(Sorting { limit, groups, .. }) if !self.reuses => {
                let input = groups.iter().fold(inputs.remove(0), |input, most| most.enforced(input));
                sort(input, layout.clone(), width, limit.unwrap_or(usize::MAX), resources)
            }
            _ => merge(inputs, width, usize::MAX),
        };
        Ok(map_work(work, move |batch| layout.narrow(&batch)))
    }
}

/// The first input's columns, which may be null if they may in any input.
fn common_schema(inputs: &[Plan]) -> DfResult<SchemaRef> {
    Ok(datafusion::physical_plan::union::UnionExec::try_new(inputs.to_vec())?.schema())
}

impl DisplayAs for OrderExec {
    fn fmt_as(&self, _: DisplayFormatType, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}: {}", self.name(), self.describe())
    }
}

impl ExecutionPlan for OrderExec {
    fn name(&self) -> &str {
        "OrderExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        self.inputs.iter().collect()
    }

    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        InputDistributionRequirements::new(vec![Distribution::SinglePartition; self.inputs.len()])
    }

    fn with_new_children(self: Arc<Self>, inputs: Vec<Plan>) -> DfResult<Plan> {
        Self::plan(self.operation.clone(), self.keys.clone(), inputs, &self.resources)
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> DfResult<TreeNodeRecursion>,
    ) -> DfResult<TreeNodeRecursion> {
        crate::sql::visit_each(self.keys.iter().map(|key| &key.expr), visit)
    }

    fn child_stats_requests(&self, _: Option<usize>) -> Vec<ChildStats> {
        self.inputs.iter().map(|_| ChildStats::At(None)).collect()
    }

    /// Only for hash joins to choose their sides by.
    fn statistics_from_inputs(&self, inputs: &[Arc<Statistics>], _: &StatisticsArgs) -> DfResult<Arc<Statistics>> {
        let sum = |of: fn(&Statistics) -> Precision<usize>| {
            inputs.iter().fold(Precision::Inexact(0), |sum, input| sum.add(&of(input)))
        };
        let statistics = Statistics::new_unknown(&self.schema()).with_num_rows(sum(|input| input.num_rows));
        Ok(Arc::new(statistics.with_total_byte_size(sum(|input| input.total_byte_size))))
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> DfResult<SendableRecordBatchStream> {
        match self.is_idle() {
            true => self.inputs[0].execute(0, context),
            false => Ok(record_stream(self.schema(), self.resources.pool.run_in_order(self.work(&context)?))),
        }
    }
}
