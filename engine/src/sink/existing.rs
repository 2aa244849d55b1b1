//! A raw file that a sink is about to add to, and whose columns and order the new rows must therefore take.

use std::path::Path;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::common::Column;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use rawflow_formats::order::SortKey;
use rawflow_formats::raw::{Compression, RawFile, Sorting};
use rawflow_formats::text::type_name;

use super::WriteMode;
use crate::publish::AppendBase;
use crate::source::{Adopting, Alignment, InputPath, MappedRaw, adopt};
use crate::{Error, Result, names, types};

pub(crate) struct Existing {
    pub(super) base: AppendBase,
    pub(super) sorting: Option<Sorting>,
    /// Its last row, if it has rows.
    pub(super) last: Option<RecordBatch>,
    pub(super) compression: Compression,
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
        let Some(footer) = raw.footer().filter(|_| mode != WriteMode::Append || raw.can_be_appended_to()) else {
            return Err(Error::failed(format!(
                "{shown} is an Arrow stream or has dictionaries, and cannot be added to"
            ))
            .help(format!("make a raw file of it first: rawflow convert {shown} {shown}")));
        };
        let (sorting, last) = input.guard_raw(|| Ok((footer.sorting()?, last_row(raw, &mapped)?)))?;
        let metadata = path.metadata().map_err(|error| input.read_error(&error))?;
        let (last, compression) = last.unzip();
        let base = AppendBase { footer: footer.clone(), metadata };
        Ok(Self { base, sorting, last, compression: compression.unwrap_or_default(), shown })
    }

    pub(super) fn schema(&self) -> &SchemaRef {
        &self.base.footer.schema
    }

    /// The rows with the file's columns, in its order and spelling.
    pub fn fit(&self, rows: LogicalPlan) -> Result<LogicalPlan> {
        let (shown, own, mut alignment) = (&self.shown, rows.schema().clone(), Alignment::default());
        let refuse = |message: String| {
            Error::failed(message)
                .help("rows that are added must have the file's columns; `write: create_always` replaces it")
        };
        let count = alignment.add(&Vec::from_iter(names::of(self.schema()))).len();
        let places = alignment.add(&Vec::from_iter(names::of(own.as_arrow())));
        if let Some(stranger) = alignment.names.get(count) {
            return Err(refuse(format!("{shown} has no column {stranger}")));
        }
        let (mut columns, mut mismatch) = (Vec::new(), None);
        for (column, field) in self.schema().fields().iter().enumerate() {
            let Some(place) = places.iter().position(|&place| place == column) else {
                return Err(refuse(format!("the rows lack the column {}, which {shown} has", field.name())));
            };
            let (wanted, given) = (types::plain(field.data_type()), types::plain(own.field(place).data_type()));
            let mut value = Expr::Column(Column::from(own.qualified_field(place)));
            if given.is_null() {
                value = datafusion::logical_expr::cast(value, wanted);
            } else if !given.equals_datatype(&wanted) || type_name(&given) != type_name(&wanted) {
                adopt(&rows, own.field(place).name(), &wanted, Adopting::AnyUndeclared);
                let (name, given, wanted) = (field.name(), type_name(&given), type_name(&wanted));
                mismatch.get_or_insert(format!("{name} is {given} in the rows, and {wanted} in {shown}"));
            }
            columns.push(value.alias(field.name()));
        }
        match mismatch {
            Some(message) => Err(Error { depends_on_types: true, ..refuse(message) }),
            None => Ok(LogicalPlanBuilder::from(rows).project(columns)?.build()?),
        }
    }

    /// The file's keys after this write. `wanted` are those of `sort_by`.
    pub fn keys(&self, wanted: &[SortKey], mode: WriteMode) -> Result<Vec<SortKey>> {
        let (shown, wanted) = (&self.shown, crate::order::resolve(wanted, self.schema())?);
        let asked = SortKey::list(&wanted);
        match &self.sorting {
            Some(Sorting { keys, .. }) if keys.starts_with(&wanted) => Ok(keys.clone()),
            Some(Sorting { keys, .. }) => {
                Err(Error::failed(format!("{shown} is sorted by {}, and not by {asked}", SortKey::list(keys)))
                    .help("leave out `sort_by` to use the file's keys, or write the file anew"))
            }
            None if mode == WriteMode::Append && self.last.is_some() && !wanted.is_empty() => Err(Error::failed(
                format!("{shown} has no sort keys, so appending cannot put it in the order of {asked}"),
            )
            .help("`write: merge` sorts all of it")),
            None => Ok(wanted),
        }
    }
}
