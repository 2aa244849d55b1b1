//! `in (select ...)` where a null can make it unknown. DataFusion knows that only for a `not in` that stands alone in
//! `where`. Anywhere else it answers false, which `not` then turns into true.

use std::sync::Arc;

use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::expr::{Exists, InSubquery};
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, LogicalPlanBuilder, Operator, Subquery, lit, when};

#[derive(Clone, Copy, PartialEq)]
enum Place {
    /// Under nothing but `and`.
    Alone,
    /// Under nothing but `and` and `or`, where unknown is as good as false.
    Positive,
    Elsewhere,
}

/// Whether the subquery has a row that passes.
fn has_row(subquery: &Subquery, passes: Option<Expr>) -> Result<Expr> {
    let mut rows =
        passes.into_iter().try_fold(LogicalPlanBuilder::from(subquery.subquery.clone()), |rows, it| rows.filter(it))?;
    if subquery.outer_ref_columns.is_empty() {
        rows = rows.limit(0, Some(1))?;
    }
    Ok(Expr::Exists(Exists::new(Subquery { subquery: Arc::new(rows.build()?), ..subquery.clone() }, false)))
}

fn three_valued(InSubquery { expr, subquery, negated }: InSubquery) -> Result<Expr> {
    let listed = Expr::from(subquery.subquery.schema().qualified_field(0));
    let is_unknown =
        has_row(&subquery, Some(listed.is_null()))?.or(expr.clone().is_null().and(has_row(&subquery, None)?));
    when(Expr::InSubquery(InSubquery::new(expr, subquery, false)), lit(!negated))
        .when(is_unknown, lit(ScalarValue::Boolean(None)))
        .otherwise(lit(negated))
}

fn mend(condition: Expr, place: Place) -> Result<Transformed<Expr>> {
    let is_right = |test: &InSubquery, is_negated: bool| match is_negated {
        true => place == Place::Alone && test.subquery.outer_ref_columns.is_empty(),
        false => place != Place::Elsewhere,
    };
    let inner = match condition {
        Expr::InSubquery(test) if !is_right(&test, test.negated) => return three_valued(test).map(Transformed::yes),
        Expr::Not(ref test)
            if matches!(&**test, Expr::InSubquery(test) if is_right(test, !test.negated)) && place == Place::Alone =>
        {
            return Ok(Transformed::no(condition));
        }
        Expr::BinaryExpr(BinaryExpr { op: Operator::And, .. }) => place,
        Expr::BinaryExpr(BinaryExpr { op: Operator::Or, .. }) if place != Place::Elsewhere => Place::Positive,
        _ => Place::Elsewhere,
    };
    condition.map_children(|part| mend(part, inner))
}

pub(super) fn mend_filter(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    match plan {
        LogicalPlan::Filter(_) => plan.map_expressions(|condition| mend(condition, Place::Alone)),
        _ => Ok(Transformed::no(plan)),
    }
}
