//! Brings together the rows that go to one file, with a stable sort. So few files are open at a time, however many there
//! are, and the rows of each keep their order.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::logical_expr::{ColumnarValue, Expr, LogicalPlan, LogicalPlanBuilder, Volatility, create_udf};
use rawflow_formats::order::SortKey;
use rawflow_formats::text::type_name;

use crate::order::{self, GroupLimit};
use crate::target::Template;
use crate::{Error, Result, names, types};

#[derive(Default)]
pub(crate) struct Grouping {
    /// For each part of the path that has fields, a column that is equal where that part is.
    keys: Vec<String>,
    /// Those of them that have to be worked out.
    computed: Vec<Expr>,
    /// The keys and then each field's column, each with a name that no written column has.
    columns: Vec<(String, String)>,
}

impl Grouping {
    pub fn new(template: &Template, rows: &LogicalPlan) -> Result<Self> {
        let (schema, mut keys, mut computed, mut fields) = (rows.schema(), Vec::new(), Vec::new(), Vec::new());
        let mut taken = HashSet::from_iter(names::of(schema.as_arrow()).map(String::from));
        for segment in template.segments.iter().filter(|segment| segment.fields().next().is_some()) {
            let (mut values, mut value_types, mut is_plain) = (Vec::new(), Vec::new(), segment.fields().count() == 1);
            for field in segment.fields() {
                let (table, column) =
                    schema.qualified_field(names::find("column", names::of(schema.as_arrow()), &field.column)?);
                let data_type = types::plain(column.data_type());
                if field.pattern.is_some() && !data_type.is_temporal() {
                    let message = format!(
                        "only a date or time takes a format, and {} is {}",
                        column.name(),
                        type_name(&data_type)
                    );
                    return Err(Error {
                        depends_on_types: true,
                        ..Error::invalid(message).help("declare it as `date`")
                    });
                }
                // Where two values never print alike, the value itself will do, and is faster to sort by.
                is_plain &= field.pattern.is_none() && !data_type.is_floating() && !data_type.is_nested();
                values.push(Expr::from((table, column)));
                value_types.push(column.data_type().clone());
                fields.push(column.name().clone());
            }
            if is_plain {
                keys.extend(fields.last().cloned());
                continue;
            }
            let part = Template { segments: vec![segment.clone()] };
            let name = names::distinct(&part.spelt(false), &mut taken);
            let spell = move |values: &[ColumnarValue]| {
                let values = ColumnarValue::values_to_arrays(values)?;
                Ok(ColumnarValue::Array(Arc::new(part.series(&values, values[0].len())?)))
            };
            let spell = create_udf(&name, value_types, DataType::Utf8, Volatility::Immutable, Arc::new(spell));
            computed.push(spell.call(values).alias(&name));
            keys.push(name);
        }
        let columns = keys
            .iter()
            .cloned()
            .chain(fields)
            .map(|column| (column, names::distinct("a part of the path", &mut taken)));
        Ok(Self { columns: columns.collect(), keys, computed })
    }

    pub fn count(&self) -> usize {
        self.keys.len()
    }

    pub fn columns(&self) -> impl Iterator<Item = (&String, &String)> {
        self.columns.iter().map(|(column, name)| (column, name))
    }

    /// The column of each field of the path.
    pub fn fields(&self) -> impl Iterator<Item = &String> {
        self.columns().skip(self.keys.len()).map(|(column, _)| column)
    }

    /// The rows with the keys that bring those of each file together.
    pub fn with_keys(&self, rows: LogicalPlan) -> Result<(LogicalPlan, Vec<SortKey>)> {
        let columns =
            Vec::from_iter(rows.schema().columns().into_iter().map(Expr::Column).chain(self.computed.clone()));
        let keys =
            self.keys.iter().map(|key| SortKey::new(key, arrow::compute::SortOptions::default().nulls_last(), None));
        Ok((LogicalPlanBuilder::from(rows).project(columns)?.build()?, keys.collect()))
    }

    /// The rows by file, and within each by `order`.
    pub fn sorted(&self, rows: LogicalPlan, order: &[SortKey], most_files: u64) -> Result<LogicalPlan> {
        if self.keys.is_empty() {
            return order::sorted(rows, order, false);
        }
        let (rows, keys) = self.with_keys(rows)?;
        order::grouped(rows, [&keys, order].concat(), GroupLimit { keys: keys.len(), most: most_files })
    }
}
