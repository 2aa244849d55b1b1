//! A file that a sink is about to add to, and whose columns and order the new rows must therefore take.

use arrow::datatypes::{DataType, FieldRef, SchemaRef, TimeUnit};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, cast, ident};
use rawflow_formats::order::SortKey;
use rawflow_formats::raw::{Compression, Sorting};
use rawflow_formats::text::type_name;

use crate::source::{Alignment, InputPath, with_adopted};
use crate::{Error, Result, types};

pub(crate) struct Existing {
    pub path: InputPath,
    pub(super) names: Vec<String>,
    /// A text file has only its names.
    pub(super) typed: Option<Typed>,
}

/// What a raw or Parquet file says of itself.
pub(super) struct Typed {
    pub schema: SchemaRef,
    pub sorting: Option<Sorting>,
    pub compression: Compression,
    /// Whether the new rows go after its own, and it is not written anew.
    pub is_appended_to: bool,
    pub was_interrupted: bool,
}

/// Whether `stored` is how Parquet holds whole seconds.
fn is_in_milliseconds(given: &DataType, stored: &DataType) -> bool {
    use {DataType::*, TimeUnit::*};
    matches!((given, stored), (Time32(Second), Time32(Millisecond)))
        || matches!((given, stored), (Timestamp(Second, ours), Timestamp(Millisecond, theirs)) if ours == theirs)
}

impl Existing {
    /// The layout that rows must have to the last detail.
    pub(super) fn fixed_schema(&self) -> Option<SchemaRef> {
        self.typed.as_ref().filter(|typed| typed.is_appended_to).map(|typed| typed.schema.clone())
    }

    fn refuse(message: String) -> Error {
        Error::failed(message)
            .help("rows that are added must have the file's columns; `write: create_always` replaces it")
    }

    /// The rows, with the file's types. `pairs` are from [`columns_from`](Self::columns_from).
    pub fn with_its_types(&self, rows: LogicalPlan, pairs: &[(String, String)]) -> Result<LogicalPlan> {
        let Some(Typed { schema, .. }) = &self.typed else { return Ok(rows) };
        let (own, mut rows, mut columns) = (rows.schema().clone(), rows, Vec::new());
        for (place, (column, field)) in own.columns().into_iter().zip(own.fields()).enumerate() {
            let (name, given) = (field.name(), types::plain(field.data_type()));
            let stored = pairs.iter().position(|(own, _)| own == name);
            let wanted = stored.map_or(given.clone(), |stored| types::plain(schema.field(stored).data_type()));
            columns.push(if given == wanted {
                Expr::Column(column)
            } else if given.is_null() || types::are_alike(&given, &wanted) || is_in_milliseconds(&given, &wanted) {
                cast(Expr::Column(column), wanted).alias(name)
            } else {
                let copy = format!("{name}, as column {} of {}", place + 1, self.path.shown);
                let adopted = with_adopted(&rows, rows.schema().index_of_column(&column)?, &copy, &wanted);
                rows = adopted.ok_or_else(|| self.mismatch(name, &given, &wanted))?;
                ident(copy).alias(name)
            });
        }
        Ok(LogicalPlanBuilder::from(rows).project(columns)?.build()?)
    }

    /// Each of the file's columns, after the name that it has among `own`.
    pub fn columns_from(&self, own: &[String]) -> Result<Vec<(String, String)>> {
        let (shown, mut alignment) = (&self.path.shown, Alignment::default());
        let (count, places) = (alignment.add(&self.names).len(), alignment.add(own));
        if let Some(stranger) = alignment.names.get(count) {
            return Err(Self::refuse(format!("{shown} has no column {stranger}")));
        }
        let column = |(column, name): (usize, &String)| match places.iter().position(|&place| place == column) {
            Some(place) => Ok((own[place].clone(), name.clone())),
            None => Err(Self::refuse(format!("the rows lack the column {name}, which {shown} has"))),
        };
        self.names.iter().enumerate().map(column).collect()
    }

    /// Refuses a file of a set whose columns are not those that the rows were given.
    pub(super) fn check_columns(&self, schema: &SchemaRef) -> Result<()> {
        let (own, shown) = (Vec::from_iter(crate::names::of(schema).map(String::from)), &self.path.shown);
        if !self.columns_from(&own)?.iter().map(|(name, _)| name).eq(&own) {
            return Err(Self::refuse(format!("{shown} has its columns in another order than the sink's other files")));
        }
        let differs = |(stored, own): &(&FieldRef, &FieldRef)| match self.fixed_schema() {
            Some(_) => stored.data_type() != own.data_type() || (own.is_nullable() && !stored.is_nullable()),
            None => !types::are_alike(&types::plain(stored.data_type()), &types::plain(own.data_type())),
        };
        match self.typed.iter().flat_map(|typed| typed.schema.fields()).zip(schema.fields()).find(differs) {
            Some((stored, own)) => Err(self.mismatch(own.name(), own.data_type(), stored.data_type()).help(
                "the rows take the types of the last file by name, and all files must agree: declare the column",
            )),
            None => Ok(()),
        }
    }

    fn mismatch(&self, name: &str, given: &DataType, wanted: &DataType) -> Error {
        let message =
            format!("{name} is {} in the rows, and {} in {}", type_name(given), type_name(wanted), self.path.shown);
        Error { depends_on_types: true, ..Self::refuse(message) }
    }

    /// What the user should know about the file before it is written.
    pub fn notice(&self) -> Option<String> {
        let was_interrupted = self.typed.as_ref().is_some_and(|typed| typed.was_interrupted);
        was_interrupted.then(|| format!("{}: an earlier append did not finish, and added no rows", self.path.shown))
    }

    /// Whether it is sorted by these keys, as a job spells them, and perhaps by more.
    pub fn has_keys_like(&self, written: &[SortKey]) -> bool {
        let resolved = self.typed.as_ref().map(|typed| crate::order::resolve(written, &typed.schema));
        resolved.is_none_or(|keys| keys.is_ok_and(|keys| self.keys(&keys).is_ok()))
    }

    /// The file's keys after this write. `wanted` are those of `sort_by`.
    pub fn keys(&self, wanted: &[SortKey]) -> Result<Vec<SortKey>> {
        let (shown, asked) = (&self.path.shown, SortKey::list(wanted));
        match &self.typed {
            Some(Typed { sorting: Some(Sorting { keys, .. }), .. }) => match keys.starts_with(wanted) {
                true => Ok(keys.clone()),
                false => Err(self.other_keys(keys, wanted)),
            },
            Some(Typed { is_appended_to: true, .. }) if !wanted.is_empty() => Err(Error::failed(format!(
                "{shown} has no sort keys, so appending cannot put it in the order of {asked}"
            ))
            .help("`write: merge` sorts all of it")),
            _ => Ok(wanted.to_vec()),
        }
    }

    pub(super) fn other_keys(&self, own: &[SortKey], wanted: &[SortKey]) -> Error {
        let wanted = if wanted.is_empty() {
            "as the sink's other files are".into()
        } else {
            format!("by {}", SortKey::list(wanted))
        };
        Error::failed(format!("{} is sorted by {}, and not {wanted}", self.path.shown, SortKey::list(own)))
            .help("leave out `sort_by` to use the file's keys, or write the file anew")
    }
}
