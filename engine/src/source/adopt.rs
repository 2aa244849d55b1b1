//! A text file's undeclared column takes the type that it must have further on, since tomorrow's rows may suggest
//! another than today's.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::logical_expr::{Expr, LogicalPlan};
use rawflow_formats::text::{parse_type, type_name};

use super::Table;

/// A column whose type comes from its rows.
#[derive(Debug, Clone)]
pub(super) struct Undeclared {
    pub name: String,
    /// Whether it has no value in any row, so that its type says nothing.
    pub is_blank: bool,
}

/// The undeclared columns whose values a plan's column has, unchanged.
#[derive(Default)]
pub(crate) struct Origin {
    columns: Vec<(Arc<Table>, Undeclared)>,
    /// Whether anything on the way looks at the values, and might answer otherwise for another type.
    is_used: bool,
}

impl Origin {
    /// `None` if the column is worked out, or has a type that a file or the job states.
    pub fn of(plan: &LogicalPlan, column: usize) -> Option<Self> {
        let mut origin = Self::default();
        origin.trace(plan, column).map(|()| origin)
    }

    fn trace(&mut self, plan: &LogicalPlan, column: usize) -> Option<()> {
        let (table, field) = plan.schema().qualified_field(column);
        let wanted = match plan {
            LogicalPlan::TableScan(_) => {
                let table = Table::scanned_by(plan)?;
                let own = table.undeclared.iter().find(|own| own.name == *field.name())?.clone();
                self.columns.push((table, own));
                return Some(());
            }
            LogicalPlan::SubqueryAlias(_) | LogicalPlan::Union(_) => {
                return plan.inputs().into_iter().try_for_each(|input| self.trace(input, column));
            }
            LogicalPlan::Projection(projection) => projection.expr[column].clone().unalias().try_as_col()?.clone(),
            _ => (table, field).into(),
        };
        let mut inputs = plan.inputs().into_iter().enumerate();
        let (side, input, place) =
            inputs.find_map(|(side, input)| Some((side, input, input.schema().maybe_index_of_column(&wanted)?)))?;
        let uses = |expr: Expr| expr.column_refs().contains(&wanted) || expr.contains_outer();
        self.is_used |= match plan {
            LogicalPlan::Projection(_) => {
                plan.expressions().into_iter().filter(|expr| expr.clone().unalias().try_as_col().is_none()).any(uses)
            }
            LogicalPlan::Extension(ours) => ours.node.necessary_children_exprs(&[])?[side].contains(&place),
            LogicalPlan::Distinct(_) => true,
            _ => plan.expressions().into_iter().any(uses),
        };
        self.trace(input, place)
    }

    pub fn is_blank(&self) -> bool {
        self.columns.iter().all(|(_, column)| column.is_blank)
    }

    /// Has the job planned again after the next error, as if this type were declared. That is only for a column without
    /// values, or to keep the values' own spelling as text.
    pub fn read_as(&self, data_type: &DataType) {
        let is_harmless = self.is_blank() || (data_type.is_string() && !self.is_used);
        if is_harmless && parse_type(&type_name(data_type)).as_ref() == Ok(data_type) {
            for (table, column) in &self.columns {
                table.wishes.lock().push((column.name.clone(), data_type.clone()));
            }
        }
    }
}
