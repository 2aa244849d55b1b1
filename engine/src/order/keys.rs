//! Sort keys as DataFusion's expressions, and back.
//!
//! A collated key is an expression of its own and not its column, so no rule can take one order for the other.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::datatypes::{DataType, Schema};
use datafusion::error::Result as DfResult;
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{PhysicalExpr, PhysicalSortExpr};
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::aggregates::AggregateExec;
use rawflow_formats::order::{Collation, Collator, SortKey, canonical_floats};
use rawflow_formats::text::print::Printable;
use rawflow_formats::text::{Style, type_name};

use super::OrderExec;
use crate::sql::{Plan, is_join};
use crate::{Error, Result, names, types};

/// Values that are equal where the key's are: a text's collation key, or a float with one zero and one NaN.
#[derive(Clone)]
struct Comparable {
    value: Arc<dyn PhysicalExpr>,
    collation: Option<(Collation, Arc<Collator>)>,
}

impl Comparable {
    fn identity(&self) -> (&Arc<dyn PhysicalExpr>, Option<&Collation>) {
        (&self.value, self.collation.as_ref().map(|(collation, _)| collation))
    }
}

impl PartialEq for Comparable {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Comparable {}

impl Hash for Comparable {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

impl fmt::Display for Comparable {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.identity() {
            (value, Some(collation)) => write!(out, "{value} ({collation})"),
            (value, None) => write!(out, "canonical({value})"),
        }
    }
}

impl fmt::Debug for Comparable {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}

impl PhysicalExpr for Comparable {
    fn data_type(&self, _: &Schema) -> DfResult<DataType> {
        Ok(if self.collation.is_some() { DataType::Binary } else { DataType::Float64 })
    }

    fn nullable(&self, _: &Schema) -> DfResult<bool> {
        Ok(true)
    }

    fn evaluate(&self, batch: &RecordBatch) -> DfResult<ColumnarValue> {
        let values = self.value.evaluate(batch)?.into_array(batch.num_rows())?;
        Ok(ColumnarValue::Array(match &self.collation {
            Some((_, collator)) => {
                Arc::new(collator.keys(types::cast(&values, &DataType::Utf8)?.as_string()).map_err(Error::from)?)
            }
            None => canonical_floats(&values).map_err(Error::from)?,
        }))
    }

    fn children(&self) -> Vec<&Arc<dyn PhysicalExpr>> {
        vec![&self.value]
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Arc<dyn PhysicalExpr>>) -> DfResult<Arc<dyn PhysicalExpr>> {
        Ok(Arc::new(Self { value: children[0].clone(), collation: self.collation.clone() }))
    }

    fn fmt_sql(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.value.fmt_sql(out)
    }
}

/// What is compared in the place of `value`.
pub(crate) fn comparable(
    value: Arc<dyn PhysicalExpr>,
    schema: &Schema,
    collation: Option<&Collation>,
) -> Result<Arc<dyn PhysicalExpr>> {
    if collation.is_none() && !types::plain(&value.data_type(schema)?).is_floating() {
        return Ok(value);
    }
    let with_collator =
        |collation: &Collation| Collator::new(collation).map(|made| (collation.clone(), Arc::new(made)));
    Ok(Arc::new(Comparable { value, collation: collation.map(with_collator).transpose()? }))
}

/// The keys, with their columns spelt as in `schema`.
pub(crate) fn resolve(keys: &[SortKey], schema: &Schema) -> Result<Vec<SortKey>> {
    let mut resolved: Vec<SortKey> = Vec::new();
    for key in keys {
        let field =
            schema.field(names::find("column", names::of(schema), &key.column).map_err(|error| match &key.column {
                several if several.contains(',') => error.help("several keys are a list: [a, b desc]"),
                spelt if SortKey::parse(spelt).column != *spelt => {
                    error.help("beside `column`, write `direction: desc` or `nulls: first`")
                }
                _ => error,
            })?);
        if key.collation.is_some() && !matches!(types::plain(field.data_type()), DataType::Utf8 | DataType::Null) {
            let message = format!(
                "`compare` and `locale` are for text, and {} is {}",
                field.name(),
                type_name(field.data_type())
            );
            let error = Error::invalid(message).help("declare the column as text");
            return Err(Error { depends_on_types: true, ..error });
        }
        if resolved.iter().any(|earlier| earlier.column == *field.name() && earlier.collation == key.collation) {
            return Err(Error::invalid(format!("{} is listed twice", field.name())));
        }
        resolved.push(SortKey { column: field.name().clone(), ..key.clone() });
    }
    Ok(resolved)
}

/// For keys that have been [resolved](resolve).
pub(crate) fn sort_exprs(keys: &[SortKey], schema: &Schema) -> Result<Vec<PhysicalSortExpr>> {
    let expr = |key: &SortKey| {
        let column = Arc::new(Column::new_with_schema(&key.column, schema)?);
        Ok(PhysicalSortExpr::new(comparable(column, schema, key.collation.as_ref())?, key.options()))
    };
    keys.iter().map(expr).collect()
}

/// The key that an expression stands for, named by its SQL if it is no column.
pub(crate) fn key_of(sort: &PhysicalSortExpr) -> SortKey {
    let collation = sort.expr.downcast_ref::<Comparable>().and_then(|key| key.identity().1.cloned());
    let name = datafusion::physical_expr_common::physical_expr::fmt_sql(&*sort.expr).to_string();
    SortKey::new(&name, sort.options, collation)
}

/// `id = 7, name = "x"`, from one row of some named columns.
pub(crate) fn shown_key<'a>(columns: impl Iterator<Item = (&'a str, &'a ArrayRef)>, row: usize) -> String {
    let shown = |(name, values): (&str, &ArrayRef)| {
        let text = Printable::new(&values.slice(row, 1), &Style::default()).map(Printable::into_text);
        match text.as_ref().ok().and_then(|text| text.iter().next().flatten()) {
            Some(text) if values.data_type().is_string() => format!("{name} = {text:.200?}"),
            Some(text) => format!("{name} = {text}"),
            None => format!("{name} = null"),
        }
    };
    Vec::from_iter(columns.map(shown)).join(", ")
}

pub(crate) fn duplicate_key<'a>(columns: impl Iterator<Item = (&'a str, &'a ArrayRef)>, row: usize) -> Error {
    // 7 and 007 are two keys once a later row has made their column text.
    Error { depends_on_types: true, ..Error::failed(format!("two rows have the key {}", shown_key(columns, row))) }
}

/// Whether a plan gives the same batches at any number of threads and in any budget. Only then is its order reused.
fn is_steady(plan: &Plan) -> bool {
    match plan.downcast_ref::<OrderExec>() {
        Some(exec) if exec.sorts() => true,
        None if plan.is::<AggregateExec>() || is_join(plan) => false,
        // Its other inputs give one value each.
        None if plan.name() == "ScalarSubqueryExec" => is_steady(plan.children()[0]),
        _ => plan.output_partitioning().partition_count() == 1 && plan.children().into_iter().all(is_steady),
    }
}

pub(crate) fn has_order(plan: &Plan, keys: &[PhysicalSortExpr]) -> bool {
    is_steady(plan) && plan.equivalence_properties().ordering_satisfy(keys.iter().cloned()).unwrap_or(false)
}

/// The keys that a plan's rows are known to be in the order of, as far as a file can state them.
pub(crate) fn known_order(plan: &Plan) -> Vec<SortKey> {
    let schema = plan.schema();
    let stated = |sort: &PhysicalSortExpr| {
        let comparable = sort.expr.downcast_ref::<Comparable>();
        let field = schema.field(comparable.map_or(&sort.expr, |key| &key.value).downcast_ref::<Column>()?.index());
        // SQL tells apart the two zeros and the two NaNs, and a file's keys do not.
        (comparable.is_some() || !types::plain(field.data_type()).is_floating())
            .then(|| SortKey { column: field.name().clone(), ..key_of(sort) })
    };
    let orders = plan.equivalence_properties().oeq_class().iter().filter(|_| is_steady(plan));
    let orders = orders.map(|order| order.iter().map_while(stated).collect::<Vec<_>>());
    orders.min_by_key(|keys| std::cmp::Reverse(keys.len())).unwrap_or_default()
}
