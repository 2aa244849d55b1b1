//! Decides where rows may lose their order.
//!
//! A scan is one partition in file order, decoded in parallel. Filters, projections, limits and windows keep
//! or depend on that order, and it makes a sort's ties fall the same way in every run. Under a join or an aggregate nothing does, and the scan is spread over
//! partitions so that the operator runs on every core.

use std::sync::Arc;

use datafusion::common::JoinType;
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::{ExecutionPlan, Partitioning};

use super::concat::ConcatExec;
use crate::source::Scan;

type Plan = Arc<dyn ExecutionPlan>;

#[derive(Debug)]
pub(super) struct SpreadScans;

impl PhysicalOptimizerRule for SpreadScans {
    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        spread(plan, true, config)
    }

    fn name(&self) -> &str {
        "spread_scans"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// Whether an aggregate's result can depend on the order of its rows.
fn sees_order(aggregate: &AggregateExec) -> bool {
    const IN_ORDER: [&str; 6] = ["first_value", "last_value", "nth_value", "any_value", "array_agg", "string_agg"];
    aggregate.aggr_expr().iter().any(|function| IN_ORDER.contains(&function.fun().name()))
}

/// Whether a join only picks among one side's rows, as `where x in (select ...)` does.
fn is_filter(join: &HashJoinExec) -> bool {
    !matches!(join.join_type(), JoinType::Inner | JoinType::Left | JoinType::Right | JoinType::Full)
}

fn spread(mut plan: Plan, in_order: bool, config: &ConfigOptions) -> Result<Plan> {
    let partitions = config.execution.target_partitions;
    if Scan::of(&plan).is_some() && !in_order && partitions > 1 {
        return match plan.repartitioned(partitions, config)? {
            Some(split) => Ok(split),
            None => Ok(Arc::new(RepartitionExec::try_new(plan, Partitioning::RoundRobinBatch(partitions))?)),
        };
    }
    let inputs_in_order = if let Some(aggregate) = plan.downcast_ref::<AggregateExec>() {
        sees_order(aggregate)
    } else if let Some(join) = plan.downcast_ref::<HashJoinExec>() {
        let keeps_order = in_order && is_filter(join);
        if keeps_order {
            plan =
                join.builder().with_partition_mode(PartitionMode::CollectLeft).recompute_properties().build_exec()?;
        }
        keeps_order
    } else if plan.is::<FilterExec>() || plan.is::<ProjectionExec>() || plan.is::<UnionExec>() {
        in_order
    } else {
        true
    };
    let inputs = plan.children().into_iter().map(|input| spread(input.clone(), inputs_in_order, config));
    let inputs = inputs.collect::<Result<Vec<_>>>()?;
    if plan.is::<UnionExec>() && in_order {
        return Ok(Arc::new(ConcatExec::new(inputs, plan.schema())));
    }
    replace_children_if_necessary(plan, inputs)
}
