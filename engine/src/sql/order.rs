//! Decides where rows keep their order, and puts our own sorts and joins in the place of DataFusion's.
//!
//! A scan is one partition in file order, decoded in parallel. Filters, projections, limits, windows and sorts keep or
//! depend on that order. Under a hash join or an aggregate nothing does, and the rows are spread over partitions so
//! that the operator runs on every core.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::{ExecutionPlanProperties, Partitioning};

use super::concat::ConcatExec;
use super::merge_join::{filtered_side, on_stored_order};
use super::opaque::OpaqueExec;
use super::{BudgetedJoinExec, Plan, limited};
use crate::memory::Resources;
use crate::order::{Operation, OrderExec, Sorting, has_order};
use crate::source::Scan;

/// Runs before DataFusion's rules, which would drop a sort that only orders the ties of another.
#[derive(Debug)]
pub(super) struct ArrangeRows(pub Resources);

/// Runs after them, for the sorts that they added and the hash joins that they settled on.
#[derive(Debug)]
pub(super) struct KeepToBudget(pub Resources);

impl PhysicalOptimizerRule for ArrangeRows {
    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        let plan = plan.transform_up(|plan| Ok(Transformed::yes(use_stored_order(own_sort(plan, &self.0)?, &self.0)?)));
        spread(plan.data()?, true, config)
    }

    fn name(&self) -> &str {
        "arrange_rows"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

impl PhysicalOptimizerRule for KeepToBudget {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        plan.transform_up(|plan| Ok(Transformed::yes(BudgetedJoinExec::plan(own_sort(plan, &self.0)?, &self.0)?)))
            .data()
    }

    fn name(&self) -> &str {
        "keep_to_budget"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

fn own_sort(plan: Plan, resources: &Resources) -> Result<Plan> {
    let Some(sort) = plan.downcast_ref::<SortExec>().filter(|_| plan.output_partitioning().partition_count() == 1)
    else {
        return Ok(plan);
    };
    let sorted = OrderExec::sort_with(
        sort.input().clone(),
        sort.expr().to_vec(),
        Sorting { limit: sort.fetch(), ..Sorting::default() },
        resources,
    )?;
    Ok(limited(sorted, sort.fetch()))
}

/// A stable sort of a union is a merge of its inputs, each sorted. That is less work if any is in order already.
fn use_stored_order(plan: Plan, resources: &Resources) -> Result<Plan> {
    if let Some(join) = plan.downcast_ref::<HashJoinExec>() {
        return Ok(on_stored_order(join, resources)?.unwrap_or(plan));
    }
    if let Some(union) = plan.downcast_ref::<UnionExec>() {
        // A union claims the order that its inputs share, which only holds within each of its partitions.
        return Ok(Arc::new(ConcatExec::new(union.inputs().clone(), plan.schema())));
    }
    let is_sort = |exec: &&OrderExec| matches!(exec.operation, Operation::Sort(_));
    let (Some(sort), [union]) = (plan.downcast_ref::<OrderExec>().filter(is_sort), &plan.children()[..]) else {
        return Ok(plan);
    };
    if !union.is::<ConcatExec>() || !union.children().into_iter().any(|input| has_order(input, &sort.keys)) {
        return Ok(plan);
    }
    let merged = OrderExec::merge(union.children().into_iter().cloned().collect(), sort.keys.clone(), resources)?;
    match sort.operation {
        Operation::Sort(Sorting { distinct: true, .. }) => replace_children_if_necessary(plan.clone(), vec![merged]),
        _ => Ok(merged),
    }
}

/// Whether an aggregate's result can depend on the order of its rows.
fn sees_order(aggregate: &AggregateExec) -> bool {
    const IN_ORDER: [&str; 6] = ["first_value", "last_value", "nth_value", "any_value", "array_agg", "string_agg"];
    aggregate.aggr_expr().iter().any(|function| IN_ORDER.contains(&function.fun().name()))
}

fn spread(mut plan: Plan, in_order: bool, config: &ConfigOptions) -> Result<Plan> {
    let partitions = config.execution.target_partitions;
    let dealt = |plan: Plan| match in_order || partitions == 1 {
        true => Ok(plan),
        false => Ok(Arc::new(RepartitionExec::try_new(plan, Partitioning::RoundRobinBatch(partitions))?) as Plan),
    };
    if let (Some(scan), false) = (Scan::in_any_order(&plan), in_order) {
        let split = if partitions > 1 { scan.repartitioned(partitions, config)? } else { None };
        return split.map_or_else(|| dealt(scan), Ok);
    }
    let inputs_in_order = if let Some(aggregate) = plan.downcast_ref::<AggregateExec>() {
        sees_order(aggregate)
    } else if let Some(join) = plan.downcast_ref::<HashJoinExec>() {
        let keeps_order = in_order && filtered_side(join).is_some();
        if keeps_order {
            plan =
                join.builder().with_partition_mode(PartitionMode::CollectLeft).recompute_properties().build_exec()?;
        }
        keeps_order
    } else if plan.is::<FilterExec>() || plan.is::<ProjectionExec>() || plan.is::<ConcatExec>() {
        in_order
    } else {
        true
    };
    let inputs = plan.children().into_iter().map(|input| spread(input.clone(), inputs_in_order, config));
    let mut inputs = inputs.collect::<Result<Vec<_>>>()?;
    if plan.downcast_ref::<AggregateExec>().is_some_and(|aggregate| aggregate.group_expr().has_grouping_set()) {
        inputs = inputs.into_iter().map(OpaqueExec::plan).collect();
    }
    if plan.is::<ConcatExec>() && !in_order {
        return UnionExec::try_new(inputs);
    }
    let plan = replace_children_if_necessary(plan, inputs)?;
    if plan.is::<OrderExec>() { dealt(plan) } else { Ok(plan) }
}
