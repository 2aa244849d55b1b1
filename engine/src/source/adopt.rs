//! A text file's undeclared column takes the type that it must have further on, since tomorrow's rows may suggest
//! another than today's. The job is then planned again, as if that type had been declared.

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::LogicalPlan;
use rawflow_formats::text::{parse_type, type_name};

use super::Table;
use crate::names::fold;

/// A column whose type comes from its rows.
#[derive(Debug, Clone)]
pub(super) struct Undeclared {
    pub name: String,
    /// Whether it has no value in any row, so that its type says nothing.
    pub is_blank: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Adopting {
    AnyUndeclared,
    OnlyBlank,
}

/// Asks the sources under `plan` to read their column of this name as `data_type` in the next attempt.
pub(crate) fn adopt(plan: &LogicalPlan, column: &str, data_type: &DataType, which: Adopting) {
    if parse_type(&type_name(data_type)).as_ref() != Ok(data_type) {
        return;
    }
    let is_it =
        |own: &&Undeclared| fold(&own.name) == fold(column) && (own.is_blank || which == Adopting::AnyUndeclared);
    let _ = plan.apply(|node| {
        if let Some(table) = Table::scanned_by(node) {
            table
                .wishes
                .lock()
                .extend(table.undeclared.iter().find(is_it).map(|own| (own.name.clone(), data_type.clone())));
        }
        Ok(TreeNodeRecursion::Continue)
    });
}
