//! Outer joins with `using` or `natural`. In SQL the bare key comes from whichever side has the row; DataFusion takes
//! it from one side, where it may be null.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::common::{Column, JoinConstraint, JoinType};
use datafusion::logical_expr::{Expr, Join, LogicalPlan, Projection, when};

use crate::names::fold;
use crate::{Error, Result};

/// Column names as a query writes them, folded. `*` stands for all.
#[derive(Debug, Default)]
pub(super) struct Mentions {
    pub bare: HashSet<String>,
    pub with_table: HashSet<String>,
}

fn mentions(names: &HashSet<String>, key: &Column) -> bool {
    names.contains("*") || names.contains(&fold(&key.name))
}

/// Gives both sides' keys the merged value. That cannot serve a query which also wants one side's own.
pub(super) fn merge_keys(plan: LogicalPlan, query: &Mentions) -> Result<LogicalPlan> {
    let mut seen = HashSet::new();
    let merged = plan.transform_up_with_subqueries(|plan| match plan {
        LogicalPlan::Join(join) if join.join_constraint == JoinConstraint::Using => {
            // As `on`, it is left alone when a later step reads this one.
            Ok(Transformed::yes(merge(Join { join_constraint: JoinConstraint::On, ..join }, query, &mut seen)?))
        }
        plan => Ok(Transformed::no(plan)),
    });
    Ok(merged.data()?)
}

/// `unmerged` holds the keys of earlier outer joins that were left as they are.
fn merge(join: Join, query: &Mentions, unmerged: &mut HashSet<String>) -> Result<LogicalPlan> {
    let refusal = || {
        Error::invalid("this outer join cannot be written with `using` or `natural`")
            .help("write its condition with `on`")
    };
    let is_outer = matches!(join.join_type, JoinType::Left | JoinType::Right | JoinType::Full);
    let mut keys = Vec::new();
    for (left, right) in &join.on {
        let (Expr::Column(left), Expr::Column(right)) = (left, right) else { continue };
        let data_type = |key| join.schema.qualified_field_from_column(key).map(|(_, field)| field.data_type()).ok();
        match (mentions(&query.bare, left), mentions(&query.with_table, left)) {
            _ if unmerged.contains(&left.name) => return Err(refusal()),
            _ if !is_outer => {}
            (false, true) => drop(unmerged.insert(left.name.clone())),
            (_, false) if data_type(left) == data_type(right) => keys.push([left.clone(), right.clone()]),
            _ => return Err(refusal()),
        }
    }
    if is_outer && join.filter.is_some() {
        return Err(refusal());
    }
    if keys.is_empty() {
        return Ok(LogicalPlan::Join(join));
    }
    let column = |column: Column| match keys.iter().find(|pair| pair.contains(&column)) {
        Some(pair) => {
            let [left, right] = pair.clone().map(Expr::Column);
            Ok(when(left.clone().is_not_null(), left).otherwise(right)?.alias_qualified(column.relation, column.name))
        }
        None => Ok(Expr::Column(column)),
    };
    let columns = join.schema.columns().into_iter().map(column).collect::<Result<_>>()?;
    Ok(LogicalPlan::Projection(Projection::try_new(columns, Arc::new(LogicalPlan::Join(join)))?))
}
