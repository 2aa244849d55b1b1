//! SQL's equality joins as merge joins: where both sides are in order already, and where a hash table would not fit.

use std::sync::Arc;

use arrow::array::Int64Array;
use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{JoinSide, JoinType, NullEquality};
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{PhysicalExpr, PhysicalSortExpr};
use datafusion::physical_plan::joins::utils::JoinFilter;
use datafusion::physical_plan::joins::{HashJoinExec, SortMergeJoinExec};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, Partitioning};
use futures::StreamExt;
use rawflow_formats::order::JoinKind;

use super::{Plan, batches, fed, limited};
use crate::memory::Resources;
use crate::order::{Join, NullKeys, OrderExec, comparable, has_order};
use crate::types;

/// The keys of the left side and of the right.
type Keys = [Vec<PhysicalSortExpr>; 2];

/// How our own merge join does this one, if it can, and whether the sides change places.
fn own_kind(join: &HashJoinExec) -> Option<(JoinKind, bool)> {
    let kind = match join.join_type {
        JoinType::Inner => (JoinKind::Inner, false),
        JoinType::Full => (JoinKind::Full, false),
        JoinType::Left => (JoinKind::Left, false),
        JoinType::Right => (JoinKind::Left, true),
        JoinType::LeftSemi => (JoinKind::Semi, false),
        JoinType::RightSemi => (JoinKind::Semi, true),
        JoinType::LeftAnti => (JoinKind::Anti, false),
        JoinType::RightAnti => (JoinKind::Anti, true),
        JoinType::LeftMark | JoinType::RightMark => return None,
    };
    join.filter.is_none().then_some(kind)
}

/// The side whose rows a join only picks among or marks, as `where x in (select ...)` does.
pub(super) fn filtered_side(join: &HashJoinExec) -> Option<usize> {
    match join.join_type {
        JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark => Some(0),
        JoinType::RightSemi | JoinType::RightAnti | JoinType::RightMark => Some(1),
        JoinType::Inner | JoinType::Left | JoinType::Right | JoinType::Full => None,
    }
}

fn keys(join: &HashJoinExec, order: impl Iterator<Item = (usize, SortOptions)> + Clone) -> Result<Keys> {
    let side = |side: usize| {
        let schema = [&join.left, &join.right][side].schema();
        let key = |(key, options): (usize, _)| {
            let value = [&join.on[key].0, &join.on[key].1][side].clone();
            Ok(PhysicalSortExpr::new(comparable(value, &schema, None)?, options))
        };
        order.clone().map(key).collect::<Result<Vec<_>>>()
    };
    Ok([side(0)?, side(1)?])
}

fn column(plan: &Plan, index: usize) -> Arc<dyn PhysicalExpr> {
    Arc::new(Column::new(plan.schema().field(index).name(), index))
}

fn project(plan: Plan, columns: impl IntoIterator<Item = usize>) -> Result<Plan> {
    let named = |index| (column(&plan, index), plan.schema().field(index).name().clone());
    Ok(Arc::new(ProjectionExec::try_new(Vec::from_iter(columns.into_iter().map(named)), plan)?))
}

/// DataFusion's merge join gives a condition its left columns first, whatever order the condition lists them in.
fn left_columns_first(filter: &JoinFilter) -> Result<JoinFilter> {
    let listed = filter.column_indices();
    let mut order = Vec::from_iter(0..listed.len());
    order.sort_by_key(|&column| listed[column].side != JoinSide::Left);
    let moved = |expr: Arc<dyn PhysicalExpr>| {
        let column = expr.downcast_ref::<Column>();
        let column =
            column.and_then(|old| Some(Column::new(old.name(), order.iter().position(|&at| at == old.index())?)));
        Ok(column.map_or(Transformed::no(expr), |column| Transformed::yes(Arc::new(column) as _)))
    };
    let (condition, schema) =
        (filter.expression().clone().transform_up(moved).data()?, filter.schema().project(&order)?);
    Ok(JoinFilter::new(condition, order.iter().map(|&column| listed[column].clone()).collect(), Arc::new(schema)))
}

/// Gives all the columns of the join, before its projection.
fn merge_join(
    join: &HashJoinExec,
    [left, right]: [Plan; 2],
    [left_keys, right_keys]: Keys,
    resources: &Resources,
) -> Result<Plan> {
    let Some((kind, is_swapped)) = own_kind(join) else {
        let on = left_keys.iter().zip(&right_keys).map(|(one, other)| (one.expr.clone(), other.expr.clone())).collect();
        let options = left_keys.iter().map(|key| key.options).collect();
        let (left, right) =
            (OrderExec::sort(left, left_keys, resources)?, OrderExec::sort(right, right_keys, resources)?);
        let (filter, kind, nulls) =
            (join.filter.as_ref().map(left_columns_first).transpose()?, join.join_type, join.null_equality);
        return Ok(Arc::new(SortMergeJoinExec::try_new(left, right, on, filter, kind, options, nulls)?));
    };
    let nulls = match join.null_equality {
        _ if join.null_aware => NullKeys::Unknown,
        NullEquality::NullEqualsNull => NullKeys::Match,
        NullEquality::NullEqualsNothing => NullKeys::Differ,
    };
    let (right_width, mut sides) = (right.schema().fields().len(), [(left, left_keys), (right, right_keys)]);
    if is_swapped {
        sides.reverse();
    }
    let plan = OrderExec::join(sides, Join { kind, nulls, shared: Vec::new() }, resources)?;
    let width = plan.schema().fields().len();
    if is_swapped { project(plan, (right_width..width).chain(0..right_width)) } else { Ok(plan) }
}

fn with_projection_and_limit(plan: Plan, join: &HashJoinExec) -> Result<Plan> {
    let plan = join.projection.iter().try_fold(plan, |plan, columns| project(plan, columns.iter().copied()))?;
    Ok(limited(plan, join.fetch()))
}

/// The merge join that does the same, if both sides are in the order of the keys.
pub(super) fn on_stored_order(join: &HashJoinExec, resources: &Resources) -> Result<Option<Plan>> {
    let unordered = keys(join, (0..join.on.len()).map(|key| (key, SortOptions::default())))?;
    let left = Vec::from_iter(unordered[0].iter().map(|key| key.expr.clone()));
    let (order, places) = join.left.equivalence_properties().find_longest_permutation(&left)?;
    if own_kind(join).is_none() || join.null_aware || places.len() != join.on.len() {
        return Ok(None);
    }
    let keys = keys(join, places.iter().copied().zip(order.iter().map(|key| key.options)))?;
    if !has_order(&join.left, &keys[0]) || !has_order(&join.right, &keys[1]) {
        return Ok(None);
    }
    let plan = merge_join(join, [join.left.clone(), join.right.clone()], keys, resources)?;
    with_projection_and_limit(plan, join).map(Some)
}

/// The plan with each row's number in one more column.
fn numbered(plan: &Plan, context: &Arc<TaskContext>) -> Result<Plan> {
    let number = Arc::new(Field::new("row number", DataType::Int64, false));
    let schema = Arc::new(Schema::new(Vec::from_iter(plan.schema().fields().iter().cloned().chain([number]))));
    let (numbered, mut next) = (schema.clone(), 0);
    let rows = batches(plan.clone(), context.clone()).map(move |batch| {
        let (_, mut columns, rows) = batch?.into_parts();
        columns.push(Arc::new(Int64Array::from_iter_values((next..).take(rows))));
        next += rows as i64;
        types::batch(&numbered, columns, rows)
    });
    fed(schema, vec![rows.boxed()], Vec::new())
}

/// A plan that sorts both sides, and has the order and the partitions that the hash join promised. `left` has the rows
/// of the join's own left side.
pub(super) fn by_sorting(
    join: &HashJoinExec,
    left: Plan,
    context: &Arc<TaskContext>,
    resources: &Resources,
) -> Result<Plan> {
    let (mut sides, resources) = ([left, join.right.clone()], &resources.for_one_of(3));
    let keys = keys(join, (0..join.on.len()).map(|key| (key, SortOptions { descending: false, nulls_first: true })))?;
    let kept = filtered_side(join).filter(|&side| sides[side].output_partitioning().partition_count() == 1);
    // DataFusion's merge join wants one partition of each side, which the sorts give it.
    let mut plan = match kept {
        Some(side) => {
            let number = sides[side].schema().fields().len();
            sides[side] = numbered(&sides[side], context)?;
            let plan = merge_join(join, sides, keys, resources)?;
            let (width, key) = (plan.schema().fields().len(), PhysicalSortExpr::new_default(column(&plan, number)));
            project(OrderExec::sort(plan, vec![key], resources)?, (0..width).filter(|&column| column != number))?
        }
        None => merge_join(join, sides, keys, resources)?,
    };
    plan = with_projection_and_limit(plan, join)?;
    if let Some(order) = join.properties().output_ordering() {
        plan = OrderExec::sort(plan, order.to_vec(), resources)?;
    }
    let partitioning = match join.properties().output_partitioning() {
        one if one.partition_count() == 1 => return Ok(plan),
        Partitioning::Hash(keys, count)
            if keys.iter().all(|key| key.data_type(&plan.schema()).is_ok_and(|of| !of.is_null())) =>
        {
            Partitioning::Hash(keys.clone(), *count)
        }
        other => Partitioning::RoundRobinBatch(other.partition_count()),
    };
    Ok(Arc::new(RepartitionExec::try_new(plan, partitioning)?))
}
