//! A raw file that a sink is about to add to, and whose columns and order the new rows must therefore take.

use std::path::Path;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, cast, ident};
use rawflow_formats::order::SortKey;
use rawflow_formats::raw::{Compression, RawFile, Sorting};
use rawflow_formats::text::type_name;

use super::WriteMode;
use crate::publish::AppendBase;
use crate::source::{Alignment, InputPath, MappedRaw, with_adopted};
use crate::{Error, Result, names, types};

pub(crate) struct Existing {
    pub(super) base: AppendBase,
    pub(super) sorting: Option<Sorting>,
    /// Its last row, if it has rows.
    pub(super) last: Option<RecordBatch>,
    pub(super) compression: Compression,
    /// Whether the new rows go after its own, and it is not written anew.
    pub(super) is_appended_to: bool,
    shown: String,
}

/// Reads no more than the footer and the last batch, so that the size of the file does not matter.
fn last_row(raw: &RawFile, mapped: &MappedRaw) -> rawflow_formats::Result<Option<(RecordBatch, Compression)>> {
    for batch in (0..raw.batch_count()).rev() {
        if let Some(row) = raw.rows(batch)?.checked_sub(1) {
            let columns = Vec::from_iter(0..raw.schema().fields().len());
            let last = raw.read(batch, &mapped.batch_bytes(batch), &columns)?.slice(row..row + 1)?;
            return Ok(Some((last, raw.compression(batch)?)));
        }
    }
    Ok(None)
}

impl Existing {
    pub(super) fn open(path: &Path, mode: WriteMode) -> Result<Self> {
        let mut input = InputPath::of_file(path)?;
        let mapped = MappedRaw::open_latest(&mut input)?;
        let (raw, shown) = (&mapped.raw, input.shown.to_string());
        let unfit = || {
            Error::failed(format!("{shown} cannot be added to: it is an Arrow stream, or has dictionaries"))
                .help(format!("make a raw file of it first: rawflow convert {shown} {shown}"))
        };
        let footer = raw.footer().ok_or_else(unfit)?;
        let (sorting, last) = input.guard_raw(|| Ok((footer.sorting()?, last_row(raw, &mapped)?)))?;
        let is_appended_to = mode == WriteMode::Append && last.is_some();
        if is_appended_to && !raw.can_be_appended_to() {
            return Err(unfit());
        }
        let metadata = path.metadata().map_err(|error| input.read_error(&error))?;
        let (last, compression) = last.unzip();
        let base = AppendBase { footer: footer.clone(), metadata };
        Ok(Self { base, sorting, last, compression: compression.unwrap_or_default(), is_appended_to, shown })
    }

    pub(super) fn schema(&self) -> &SchemaRef {
        &self.base.footer.schema
    }

    fn refuse(message: String) -> Error {
        Error::failed(message)
            .help("rows that are added must have the file's columns; `write: create_always` replaces it")
    }

    /// The rows, with the file's types for the columns that `is_written`.
    pub fn with_its_types(&self, rows: LogicalPlan, is_written: impl Fn(&str) -> bool) -> Result<LogicalPlan> {
        let (own, mut rows, mut columns) = (rows.schema().clone(), rows, Vec::new());
        for (place, (column, field)) in own.columns().into_iter().zip(own.fields()).enumerate() {
            let (name, given) = (field.name(), types::plain(field.data_type()));
            let stored = names::position(names::of(self.schema()), name).filter(|_| is_written(name));
            let wanted = stored.map_or(given.clone(), |stored| types::plain(self.schema().field(stored).data_type()));
            columns.push(if given == wanted {
                Expr::Column(column)
            } else if given.is_null() || types::are_alike(&given, &wanted) {
                cast(Expr::Column(column), wanted).alias(name)
            } else {
                let copy = format!("{name}, as column {} of {}", place + 1, self.shown);
                rows =
                    with_adopted(&rows, rows.schema().index_of_column(&column)?, &copy, &wanted).ok_or_else(|| {
                        let (given, wanted) = (type_name(&given), type_name(&wanted));
                        let message = format!("{name} is {given} in the rows, and {wanted} in {}", self.shown);
                        Error { depends_on_types: true, ..Self::refuse(message) }
                    })?;
                ident(copy).alias(name)
            });
        }
        Ok(LogicalPlanBuilder::from(rows).project(columns)?.build()?)
    }

    /// The rows, with their columns in the file's order and spelling.
    pub fn with_its_columns(&self, rows: LogicalPlan) -> Result<LogicalPlan> {
        let (shown, own, mut alignment) = (&self.shown, rows.schema().columns(), Alignment::default());
        let count = alignment.add(&Vec::from_iter(names::of(self.schema()))).len();
        let places = alignment.add(&Vec::from_iter(own.iter().map(|column| &column.name)));
        if let Some(stranger) = alignment.names.get(count) {
            return Err(Self::refuse(format!("{shown} has no column {stranger}")));
        }
        let column = |(column, name): (usize, &String)| match places.iter().position(|&place| place == column) {
            Some(place) => Ok(Expr::Column(own[place].clone()).alias(name)),
            None => Err(Self::refuse(format!("the rows lack the column {name}, which {shown} has"))),
        };
        let columns = alignment.names.iter().enumerate().map(column).collect::<Result<Vec<_>>>()?;
        Ok(LogicalPlanBuilder::from(rows).project(columns)?.build()?)
    }

    /// What the user should know about the file before it is written.
    pub fn notice(&self) -> Option<String> {
        self.base
            .footer
            .is_moved
            .then(|| format!("{}: an earlier append did not finish, and added no rows", self.shown))
    }

    /// The file's keys after this write. `wanted` are those of `sort_by`.
    pub fn keys(&self, wanted: &[SortKey]) -> Result<Vec<SortKey>> {
        let (shown, wanted) = (&self.shown, crate::order::resolve(wanted, self.schema())?);
        let asked = SortKey::list(&wanted);
        match &self.sorting {
            Some(Sorting { keys, .. }) if keys.starts_with(&wanted) => Ok(keys.clone()),
            Some(Sorting { keys, .. }) => {
                Err(Error::failed(format!("{shown} is sorted by {}, and not by {asked}", SortKey::list(keys)))
                    .help("leave out `sort_by` to use the file's keys, or write the file anew"))
            }
            None if self.is_appended_to && !wanted.is_empty() => Err(Error::failed(format!(
                "{shown} has no sort keys, so appending cannot put it in the order of {asked}"
            ))
            .help("`write: merge` sorts all of it")),
            None => Ok(wanted),
        }
    }
}
