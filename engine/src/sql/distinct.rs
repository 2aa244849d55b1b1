//! `count(distinct x)` over a large input. DataFusion keeps each group's values in a set, which cannot spill. Grouping
//! by the values first is slower, and can.

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::functions_aggregate::expr_fn::max;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan, LogicalPlanBuilder, grouping_set, ident, lit, when};
use datafusion::optimizer::AnalyzerRule;

use crate::source::Table;

/// A set takes several times the bytes that its values have in a file.
const EXPANSION: u64 = 8;

/// Holds the budget in bytes.
#[derive(Debug)]
pub(super) struct SpillDistinct(pub usize);

impl AnalyzerRule for SpillDistinct {
    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let rewrite = |plan: LogicalPlan| {
            let LogicalPlan::Aggregate(aggregate) = &plan else { return Ok(Transformed::no(plan)) };
            match calls(aggregate) {
                Some(calls) if bytes_read(&plan)?.saturating_mul(EXPANSION) > self.0 as u64 => {
                    in_two_steps(aggregate, calls).map(Transformed::yes)
                }
                _ => Ok(Transformed::no(plan)),
            }
        };
        plan.transform_up_with_subqueries(rewrite).data()
    }

    fn name(&self) -> &str {
        "spill_distinct"
    }
}

fn bytes_read(plan: &LogicalPlan) -> Result<u64> {
    let mut bytes = 0;
    plan.apply(|node| {
        bytes += Table::scanned_by(node).map_or(0, |table| table.bytes());
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(bytes)
}

/// Its functions, if one is `distinct` and all of them pass over nulls.
fn calls(aggregate: &Aggregate) -> Option<Vec<AggregateFunction>> {
    let call = |expr: &Expr| match expr.clone().unalias_nested().data {
        Expr::AggregateFunction(call) if call.params.args.len() == 1 && call.params.order_by.is_empty() => {
            matches!(call.func.name(), "count" | "sum" | "avg" | "min" | "max").then_some(call)
        }
        _ => None,
    };
    let calls = aggregate.aggr_expr.iter().map(call).collect::<Option<Vec<_>>>()?;
    let is_plain = aggregate.group_expr.len() < 32
        && calls.len() < 32
        && !aggregate.group_expr.iter().any(|key| matches!(key, Expr::GroupingSet(_)))
        && aggregate.input.all_out_ref_exprs().is_empty();
    // DataFusion has two steps of its own for a function that stands alone.
    let is_alone = matches!(&calls[..], [only] if only.params.filter.is_none());
    (is_plain && !is_alone && calls.iter().any(|call| call.params.distinct)).then_some(calls)
}

/// First groups by the keys with each distinct argument in turn, which is null in the other groupings. One more grouping,
/// marked by a constant, gives the other functions their results.
fn in_two_steps(aggregate: &Aggregate, calls: Vec<AggregateFunction>) -> Result<LogicalPlan> {
    let named = |role: &str, number: usize| format!("{role} #{number} of a distinct");
    let keys = Vec::from_iter((0..aggregate.group_expr.len()).map(|number| ident(named("key", number))));
    let mut columns = Vec::from_iter(aggregate.input.schema().columns().into_iter().map(Expr::Column));
    columns.extend(
        aggregate.group_expr.iter().enumerate().map(|(number, key)| key.clone().unalias().alias(named("key", number))),
    );
    let (mut groupings, mut first, mut second, mut results) = (Vec::new(), Vec::new(), Vec::new(), keys.clone());
    let mut group_by = |value: Expr, name: &str| {
        columns.push(value.alias(name));
        groupings.push([&keys[..], &[ident(name)]].concat());
    };
    let mark = named("mark", 0);
    for (number, mut call) in calls.into_iter().enumerate() {
        let (value, result) = (named("value", number), named("result", number));
        let is_count = call.func.name() == "count";
        if call.params.distinct {
            let argument = std::mem::replace(&mut call.params.args[0], ident(&value));
            let filter = call.params.filter.take();
            group_by(filter.map_or(Ok(argument.clone()), |filter| when(*filter, argument).end())?, &value);
            call.params.distinct = false;
            second.push(Expr::AggregateFunction(call).alias(&result));
        } else {
            first.push(Expr::AggregateFunction(call).alias(&value));
            second.push(max(when(ident(&mark), ident(&value)).end()?).alias(&result));
        }
        results.push(if is_count {
            when(ident(&result).is_null(), lit(0_i64)).otherwise(ident(result))?
        } else {
            ident(result)
        });
    }
    if !first.is_empty() {
        group_by(lit(true), &mark);
    }
    let results = results.into_iter().zip(aggregate.schema.iter());
    LogicalPlanBuilder::from(aggregate.input.clone())
        .project(columns)?
        .aggregate([grouping_set(groupings)], first)?
        .aggregate(keys, second)?
        .project(results.map(|(result, (table, field))| result.alias_qualified(table.cloned(), field.name())))?
        .build()
}
