//! Fits a load's columns to those that a history has, and the history's to the load where they must grow.

use std::collections::HashSet;

use arrow::datatypes::{DataType, Field};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, cast, ident, lit, when};
use rawflow_formats::text::type_name;

use super::digest::digest;
use super::{DELETED, DIGEST, Definition, LoadOptions, START, time_type};
use crate::source::{MissingColumns, is_blank, with_adopted};
use crate::sql::Session;
use crate::{Error, Result, names, types};

const MOST_COLUMNS: usize = 10_000;

pub(crate) struct Fitted {
    pub definition: Definition,
    /// The definition's columns and the digest. A change feed has its start and whether it deletes, too.
    pub rows: LogicalPlan,
    /// The new columns that are text only because they have no values.
    pub blank: Vec<String>,
    /// How many of the first columns the rows have.
    pub columns: usize,
}

fn null(data_type: &DataType) -> Expr {
    cast(lit(ScalarValue::Null), data_type.clone())
}

fn refuse(message: String, help: &str) -> Error {
    Error { depends_on_types: true, ..Error::failed(message).help(help) }
}

/// Whether values that were inferred to be `given` need more than `stored`. An inferred type has digits to spare.
fn outgrows(given: &DataType, stored: &DataType) -> bool {
    match (given, stored) {
        (DataType::Decimal128(digits, scale), DataType::Decimal128(known, known_scale)) => {
            scale > known_scale || (*digits == 38 && *known < 38)
        }
        (DataType::Decimal128(..), _) => stored.is_integer(),
        (DataType::Timestamp(..), _) => types::common(given, stored).is_some_and(|common| common != *stored),
        _ => false,
    }
}

/// The values of a column for one that the history has, which is widened if it must be.
fn fitted(rows: &mut LogicalPlan, column: usize, stored: &mut Field, table: &str) -> Result<Expr> {
    let (value, name) = (Expr::from(rows.schema().qualified_field(column)), stored.name().clone());
    let (given, wanted) = (types::plain(rows.schema().field(column).data_type()), stored.data_type().clone());
    if given.is_null() || is_blank(rows, column) {
        return Ok(null(&wanted));
    }
    let copy = format!("{name}, as in {table}");
    let lacks_zone =
        matches!((&given, &wanted), (DataType::Timestamp(_, None) | DataType::Date32, DataType::Timestamp(_, Some(_))));
    if !types::are_alike(&given, &wanted)
        && !outgrows(&given, &wanted)
        && !lacks_zone
        && let Some(adopted) = with_adopted(rows, column, &copy, &wanted)
    {
        *rows = adopted;
        return Ok(ident(copy));
    }
    let is_narrower =
        wanted.is_signed_integer() && given.is_integer() && given.primitive_width() < wanted.primitive_width();
    let common = is_narrower.then(|| wanted.clone()).or(types::common(&wanted, &given)).ok_or_else(|| {
        let message = format!("{name} is {} in the rows, and {} in {table}", type_name(&given), type_name(&wanted));
        refuse(
            message,
            "a column's type can only widen: declare it in the source's `columns`, cast it, or give it another name",
        )
    })?;
    stored.set_data_type(common.clone());
    Ok(value.cast_to(&common, rows.schema())?)
}

fn check_new(field: &Field, definition: &Definition) -> Result<()> {
    use DataType::*;
    let (name, own) = (field.name(), Definition::own_columns());
    let message = match field.data_type() {
        _ if own.iter().chain(&definition.columns).any(|other| names::fold(other.name()) == names::fold(name)) => {
            format!("the name {name} is taken in the history, whatever its letter case")
        }
        _ if definition.columns.len() >= MOST_COLUMNS => format!("a history can have at most {MOST_COLUMNS} columns"),
        Boolean | Utf8 | Binary | FixedSizeBinary(_) | Decimal128(_, 0..) | Float32 | Float64 => return Ok(()),
        other if other.is_integer() || (other.is_temporal() && !matches!(other, Interval(_))) => return Ok(()),
        other => format!("{name} is {}, which a history cannot hold", type_name(other)),
    };
    Err(Error::invalid(message).help("change the column in an `sql` step, or `ignore` it"))
}

/// A change feed's own columns.
fn feed(rows: &LogicalPlan, options: &LoadOptions, session: &Session) -> Result<Vec<Expr>> {
    let (at, mut columns) = (|key| move |error: Error| error.at(options.node.place_of(key)), Vec::new());
    if let Some(name) = &options.given.sequence_by {
        let column = names::find("column", names::of(rows.schema().as_arrow()), name).map_err(at("sequence_by"))?;
        let start = match rows.schema().field(column).data_type() {
            _ if is_blank(rows, column) => null(&time_type()),
            DataType::Date32 | DataType::Date64 | DataType::Timestamp(..) => {
                cast(rows.schema().qualified_field(column).into(), time_type())
            }
            other => {
                let message = format!("`sequence_by` dates each version, and {name} is {}", type_name(other));
                return Err(at("sequence_by")(Error {
                    depends_on_types: true,
                    ..Error::invalid(message).help("give it a date or a timestamp")
                }));
            }
        };
        columns.push(start.alias(START));
    }
    let deletes = options
        .deleted_when
        .as_ref()
        .map(|sql| session.condition(sql, rows))
        .transpose()
        .map_err(at("deleted_when"))?;
    Ok(columns.into_iter().chain(deletes.map(|deletes| deletes.alias(DELETED))).collect())
}

/// `known` is the definition of `table`, if it has had a load. Its first `required` columns must be in the rows.
pub(crate) fn fit(
    mut rows: LogicalPlan,
    options: &LoadOptions,
    (known, required): (Option<&Definition>, usize),
    table: &str,
    session: &Session,
) -> Result<Fitted> {
    let (source, given, at) =
        (rows.schema().clone(), &options.given, |key| move |error: Error| error.at(options.node.place_of(key)));
    let find = |key, wanted: &[String]| {
        // A column that has disappeared is dealt with below.
        let is_stored = |name: &str| {
            known.is_some_and(|known| names::position(known.columns.iter().map(|it| &**it.name()), name).is_some())
        };
        let found = wanted.iter().map(|name| (name, names::find("column", names::of(source.as_arrow()), name)));
        let found =
            found.filter(|(name, found)| found.is_ok() || key == "key" || !is_stored(name)).map(|(_, found)| found);
        found.collect::<Result<indexmap::IndexSet<_>>>().map_err(at(key))
    };
    let mut chosen = given
        .columns
        .as_ref()
        .map_or_else(|| Ok((0..source.fields().len()).collect()), |names| find("columns", names))?;
    let (ignored, key, untracked) =
        (find("ignore", &given.ignore)?, find("key", &given.key)?, find("untracked", &given.untracked)?);
    chosen.retain(|column| !ignored.contains(column));
    if let Some(&column) = key.iter().find(|column| !chosen.contains(*column) || untracked.contains(*column)) {
        return Err(at("key")(Error::invalid(format!(
            "{} is in the key, and so must be stored and tracked",
            source.field(column).name()
        ))));
    }
    if chosen.is_empty() {
        return Err(at("columns")(Error::invalid("no column is left to store")));
    }

    let feed = feed(&rows, options, session)?;
    let mut definition =
        Definition { columns: known.map(|known| known.columns.clone()).unwrap_or_default(), ..Definition::default() };
    let (mut values, mut blank) = (vec![None; definition.columns.len()], Vec::new());
    for column in chosen {
        let field = source.field(column);
        // Taking a column's type may have added columns before this one.
        let current = rows.schema().index_of_column(&source.qualified_field(column).into())?;
        let place = names::position(definition.columns.iter().map(|known| known.name().as_str()), field.name());
        let place = match place.filter(|&place| values[place].is_none()) {
            Some(place) => {
                values[place] = Some(fitted(&mut rows, current, &mut definition.columns[place], table)?);
                place
            }
            None => {
                let data_type =
                    Some(types::plain(field.data_type())).filter(|own| !own.is_null() && !is_blank(&rows, current));
                blank.extend(data_type.is_none().then(|| field.name().clone()));
                let new = Field::new(field.name(), data_type.unwrap_or(DataType::Utf8), true);
                check_new(&new, &definition)?;
                values.push(Some(Expr::from(source.qualified_field(column)).cast_to(new.data_type(), &source)?));
                definition.columns.push(new);
                values.len() - 1
            }
        };
        let name = definition.columns[place].name();
        definition.key.extend(key.contains(&column).then(|| name.clone()));
        definition.untracked.extend(untracked.contains(&column).then(|| name.clone()));
    }
    if let Some(known) = known {
        if HashSet::<&String>::from_iter(&known.key) != HashSet::from_iter(&definition.key) {
            let [was, is] = [&known.key, &definition.key]
                .map(|key| if key.is_empty() { "no key".into() } else { format!("the key [{}]", key.join(", ")) });
            let error = Error::failed(format!("{table} has {was}, and this load has {is}"));
            return Err(at("key")(error.help("a history keeps its key: load into another `table` to change it")));
        }
        definition.key.clone_from(&known.key);
        let absent = definition
            .columns
            .iter()
            .zip(&values)
            .filter(|(_, value)| value.is_none())
            .map(|(column, _)| column.name());
        let lacking =
            values.iter().take(required).position(Option::is_none).map(|place| definition.columns[place].name());
        if let Some(name) = lacking.filter(|_| given.missing_columns == MissingColumns::Fail) {
            return Err(Error::failed(format!("the rows lack the column {name}, which {table} has"))
                .help("set `missing_columns: null_fill` to load it as null"));
        }
        definition.untracked.extend(absent.filter(|name| known.untracked.contains(name)).cloned());
    }
    let present = values.iter().take_while(|value| value.is_some()).count();
    let column = |(value, column): (Option<Expr>, &Field)| {
        value.unwrap_or_else(|| null(column.data_type())).alias(column.name())
    };
    let columns = values.into_iter().zip(&definition.columns).map(column).chain(feed);
    Ok(Fitted {
        rows: with_digest(LogicalPlanBuilder::from(rows).project(columns)?.build()?, &definition, None)?,
        definition,
        blank,
        columns: present,
    })
}

/// The digest is null where `unless` holds.
fn with_digest(rows: LogicalPlan, definition: &Definition, unless: Option<Expr>) -> Result<LogicalPlan> {
    let columns =
        Vec::from_iter(rows.schema().columns().into_iter().filter(|column| column.name != DIGEST).map(Expr::Column));
    let digest = match (digest(definition, &columns), unless) {
        (digest, Some(unless)) => when(unless, null(&DataType::Binary)).otherwise(digest)?,
        (digest, None) => digest,
    };
    Ok(LogicalPlanBuilder::from(rows).project(columns.into_iter().chain([digest.alias(DIGEST)]))?.build()?)
}

/// Rows that were stored as `old`, as they are to be under `new`.
pub(crate) fn conformed(rows: LogicalPlan, old: &Definition, new: &Definition) -> Result<LogicalPlan> {
    let column = |field: &arrow::datatypes::FieldRef| {
        let is_there = rows.schema().has_column_with_unqualified_name(field.name());
        let value = if is_there {
            ident(field.name()).cast_to(field.data_type(), rows.schema())?
        } else {
            null(field.data_type())
        };
        Ok(value.alias(field.name()))
    };
    let columns = new.schema().fields().iter().map(column).collect::<Result<Vec<_>>>()?;
    let rows = LogicalPlanBuilder::from(rows).project(columns)?.build()?;
    if new.outdates(old) { with_digest(rows, new, (!new.key.is_empty()).then(|| ident(DELETED))) } else { Ok(rows) }
}
