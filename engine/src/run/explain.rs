//! A job's plans in words. Each line takes its rows from the lines that are indented under it.

use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use rawflow_formats::order::SortKey;

use super::plan::{End, Planner, Task};
use crate::order::{OrderExec, key_of};
use crate::source::Scan;
use crate::sql::{BudgetedJoinExec, Plan};

fn hash_join(join: &HashJoinExec) -> String {
    let sql = |key| datafusion::physical_expr_common::physical_expr::fmt_sql(key).to_string();
    let keys = join.on.iter().map(|(left, right)| format!("{} = {}", sql(&**left), sql(&**right)));
    format!("hash join on {}", Vec::from_iter(keys).join(" and "))
}

/// `None` for a node that only moves rows between threads, or picks columns.
fn words(plan: &Plan, planner: &Planner) -> Option<String> {
    if let Some((scan, _)) = Scan::of(plan) {
        let tables = planner.tables.iter().chain(planner.targets_read.iter().map(|(name, table)| (name, table)));
        let name =
            { tables }.find(|(_, table)| table.is_same_source(&scan.table)).map_or("the history", |(name, _)| name);
        return Some(format!("read {name}: {}", scan.describe()));
    }
    if let Some(exec) = plan.downcast_ref::<OrderExec>() {
        return Some(exec.describe());
    }
    if let Some(diff) = plan.downcast_ref::<crate::history::DiffExec>() {
        return Some(diff.describe());
    }
    if let Some(join) = plan.downcast_ref::<BudgetedJoinExec>().map(BudgetedJoinExec::join).or(plan.downcast_ref()) {
        return Some(hash_join(join));
    }
    if let Some(sort) = plan.downcast_ref::<SortExec>() {
        return Some(format!("sort by {}", SortKey::list(&Vec::from_iter(sort.expr().iter().map(key_of)))));
    }
    if let Some(aggregate) = plan.downcast_ref::<AggregateExec>() {
        return (*aggregate.mode() != AggregateMode::Partial).then(|| "aggregate".into());
    }
    if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
        let computes = projection.expr().iter().any(|column| !column.expr.children().is_empty());
        return computes.then(|| "compute columns".into());
    }
    Some(match plan.name() {
        "ConcatExec" | "UnionExec" | "InterleaveExec" => "union".into(),
        "FilterExec" => "filter".into(),
        "GlobalLimitExec" | "LocalLimitExec" => "limit".into(),
        "WindowAggExec" | "BoundedWindowAggExec" => "window functions".into(),
        "CrossJoinExec" | "NestedLoopJoinExec" => "join each row with each".into(),
        "DataSourceExec" | "PlaceholderRowExec" => "values".into(),
        "StreamingTableExec" => "the rows that are rejected".into(),
        "EmptyExec" => "no rows".into(),
        "RepartitionExec"
        | "CoalescePartitionsExec"
        | "SortPreservingMergeExec"
        | "CooperativeExec"
        | "OpaqueExec"
        | "BundleExec" => {
            return None;
        }
        other => other.trim_end_matches("Exec").into(),
    })
}

fn draw(plan: &Plan, depth: usize, planner: &Planner, lines: &mut Vec<String>) {
    let own = words(plan, planner).map(|words| format!("{}{words}", "  ".repeat(depth)));
    let depth = depth + usize::from(own.is_some());
    lines.extend(own);
    plan.children().into_iter().for_each(|input| draw(input, depth, planner, lines));
}

pub(super) fn explain(tasks: &[Task], planner: &Planner) -> String {
    let mut lines = Vec::new();
    for task in tasks {
        lines.push(match &task.end {
            End::Assertion(step, _) => format!("{}: fail if there is a row", step.name),
            End::Sink(sink, writing) => {
                format!("{}: {}", sink.name, sink.kind.describe(writing))
            }
        });
        draw(&task.plan, 1, planner, &mut lines);
    }
    lines.join("\n")
}
