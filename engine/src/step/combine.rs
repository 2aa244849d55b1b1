//! The plans of steps that put tables together. Columns are matched by name, and no value changes on the way.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use datafusion::common::{Column, ScalarValue};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, Union, cast, lit};
use rawflow_formats::order::{Collation, JoinKind};
use rawflow_formats::text::type_name;

use crate::order::{JoinKey, NullKeys, joined};
use crate::source::{Alignment, MissingColumns, is_blank};
use crate::{Error, Result, names, types};

/// A source or step that another reads.
pub(crate) struct Input<'a> {
    pub name: &'a str,
    pub plan: LogicalPlan,
}

impl Input<'_> {
    fn field(&self, column: usize) -> &Field {
        self.plan.schema().field(column)
    }

    fn is_blank(&self, column: usize) -> bool {
        is_blank(&self.plan, column)
    }

    pub fn column_as(&self, column: usize, data_type: &DataType) -> Expr {
        let value = Expr::Column(Column::from(self.plan.schema().qualified_field(column)));
        match self.field(column).data_type() {
            same if same == data_type => value,
            _ if self.is_blank(column) => cast(lit(ScalarValue::Null), data_type.clone()),
            _ => cast(value, data_type.clone()),
        }
    }

    fn project(&self, columns: impl IntoIterator<Item = Expr>) -> Result<LogicalPlanBuilder> {
        Ok(LogicalPlanBuilder::from(self.plan.clone()).project(columns)?)
    }
}

/// The type that holds the values of all these columns, of which there is at least one.
pub(crate) fn common_type(columns: &[(&Input, usize)]) -> Result<DataType> {
    // A column without values can have any type.
    let typed = Vec::from_iter(columns.iter().copied().filter(|(input, column)| !input.is_blank(*column)));
    let columns = if typed.is_empty() { columns } else { &typed };
    let of = |&(input, column): &(&Input, usize)| input.field(column).data_type().clone();
    let common = columns.iter().try_fold(of(&columns[0]), |common, column| match of(column) {
        same if same == common => Ok(common),
        other => types::common(&common, &other).ok_or(column),
    });
    let (input, column) = match common {
        Ok(common) => return Ok(common),
        Err(&other) => other,
    };
    let own = input.field(column).data_type();
    let first = *columns.iter().find(|other| types::common(&of(other), own).is_none()).unwrap_or(&columns[0]);
    let shown = |(input, column): (&Input, usize)| {
        format!("{}.{} is {}", input.name, input.field(column).name(), type_name(input.field(column).data_type()))
    };
    let error = Error::invalid(format!("{}, and {}", shown(first), shown((input, column))));
    Err(Error {
        depends_on_types: true,
        ..error.help("give both one type, in `columns` or with a cast in an `sql` step")
    })
}

/// The rows of each input in turn, with the first input's columns first.
pub(super) fn union(inputs: &[Input], missing: MissingColumns) -> Result<LogicalPlan> {
    let mut alignment = Alignment::default();
    let places = Vec::from_iter(
        inputs.iter().map(|input| alignment.add(&Vec::from_iter(names::of(input.plan.schema().as_arrow())))),
    );
    let mut projections = vec![Vec::new(); inputs.len()];
    for (column, name) in alignment.names.iter().enumerate() {
        let own = Vec::from_iter(places.iter().map(|places| places.iter().position(|&place| place == column)));
        let present = Vec::from_iter(inputs.iter().zip(&own).filter_map(|(input, own)| Some((input, (*own)?))));
        let data_type = common_type(&present)?;
        for ((input, own), projection) in inputs.iter().zip(own).zip(&mut projections) {
            let value = match (own, missing) {
                (Some(own), _) => input.column_as(own, &data_type),
                (None, MissingColumns::NullFill) => lit(ScalarValue::try_new_null(&data_type)?),
                (None, MissingColumns::Fail) => {
                    let message = format!("{} lacks the column {name}, which {} has", input.name, present[0].0.name);
                    return Err(Error::invalid(message).help("set `missing_columns: null_fill` to read it as null"));
                }
            };
            projection.push(value.alias(name));
        }
    }
    let aligned = inputs.iter().zip(projections).map(|(input, columns)| Ok(Arc::new(input.project(columns)?.build()?)));
    match aligned.collect::<Result<Vec<_>>>()? {
        only if only.len() == 1 => Ok(LogicalPlan::clone(&only[0])),
        several => Ok(LogicalPlan::Union(Union::try_new(several)?)),
    }
}

/// A right column gets a number where the left side has its name, in any letter case.
fn distinct_name(name: &str, side: usize, taken: &mut HashSet<String>) -> String {
    let folded = names::fold(name);
    let number = names::distinct(&folded, taken).split_off(folded.len());
    if side == 0 { name.into() } else { format!("{name}{number}") }
}

#[derive(Debug)]
pub(crate) struct MergeJoin {
    /// The left column and the right one.
    pub keys: Vec<[String; 2]>,
    pub kind: JoinKind,
    pub nulls: NullKeys,
    /// For the keys that are text.
    pub collation: Option<Collation>,
}

impl MergeJoin {
    fn key(&self, sides: [&Input; 2], written: &[String; 2]) -> Result<JoinKey> {
        let find = |side: usize| {
            let found = names::find("column", names::of(sides[side].plan.schema().as_arrow()), &written[side]);
            found.map_err(|error| error.context(sides[side].name))
        };
        let places = [find(0)?, find(1)?];
        let data_type = types::plain(&common_type(&[(sides[0], places[0]), (sides[1], places[1])])?);
        let columns = [0, 1].map(|side| sides[side].field(places[side]).name().clone());
        let collation = self.collation.clone().filter(|_| data_type == DataType::Utf8);
        Ok(JoinKey { is_shared: names::fold(&columns[0]) == names::fold(&columns[1]), columns, data_type, collation })
    }

    pub(super) fn plan(&self, sides: [&Input; 2]) -> Result<LogicalPlan> {
        const SIDES: [&str; 2] = ["left", "right"];
        let keys = self.keys.iter().map(|written| self.key(sides, written)).collect::<Result<Vec<_>>>()?;
        if self.collation.is_some() && keys.iter().all(|key| key.collation.is_none()) {
            let error = Error::invalid("`compare` and `locale` are for text, and no key is text");
            return Err(Error { depends_on_types: true, ..error });
        }
        let shared = |side: usize, name: &str| keys.iter().find(|key| key.is_shared && key.columns[side] == name);
        let side = |side: usize| {
            let column = |(place, field): (usize, &Arc<Field>)| {
                // In a full join one column takes the values of both sides.
                let is_retyped =
                    |key: &&JoinKey| (key.is_shared && self.kind == JoinKind::Full) || sides[side].is_blank(place);
                let key = keys.iter().filter(is_retyped).find(|key| key.columns[side] == *field.name());
                let widened = key.map(|key| &key.data_type).filter(|wide| **wide != types::plain(field.data_type()));
                sides[side].column_as(place, widened.unwrap_or(field.data_type())).alias(field.name())
            };
            let columns = sides[side].plan.schema().fields().iter().enumerate().map(column);
            Result::<_>::Ok(sides[side].project(columns)?.alias(SIDES[side])?.build()?)
        };
        let (mut columns, mut taken) = (Vec::new(), HashSet::new());
        for (side, input) in sides.iter().enumerate() {
            for name in names::of(input.plan.schema().as_arrow()).filter(|name| side == 0 || shared(1, name).is_none())
            {
                columns.push(
                    Expr::Column(Column::new(Some(SIDES[side]), name)).alias(distinct_name(name, side, &mut taken)),
                );
            }
        }
        let join = joined([side(0)?, side(1)?], keys, self.kind, self.nulls)?;
        Ok(LogicalPlanBuilder::from(join).project(columns)?.build()?)
    }
}
