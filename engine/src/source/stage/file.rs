//! One file of a staged table, as a view shows it.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{FilterBuilder, filter};
use arrow::datatypes::{Int64Type, SchemaRef};

use super::View;
use super::closings::Closings;
use crate::history::{Bits, ID};
use crate::parallel::{Morsel, Morsels};
use crate::source::parquet::{self, Part};
use crate::source::table::filter_for;
use crate::source::{InputFile, InputPath, Request};
use crate::{Error, Result, types};

pub(super) enum Origin {
    /// A file that was written before the column came has nulls for it.
    Stored(String),
    End,
}

pub(super) struct ViewFile {
    pub file: Arc<parquet::File>,
    pub view: View,
    pub schema: SchemaRef,
    pub origins: Arc<[Origin]>,
    pub closings: Option<Arc<Closings>>,
}

impl ViewFile {
    fn place(&self, column: usize) -> Option<usize> {
        if let Origin::Stored(name) = &self.origins[column] { self.file.schema().index_of(name).ok() } else { None }
    }

    /// A set of ids that decides which rows are shown, and whether those are the ones in it.
    fn selection(&self) -> Option<(&Bits, bool)> {
        let closings = self.closings.as_ref()?;
        let hidden = match self.view {
            View::Current | View::Live => &closings.past,
            View::History => &closings.tombstones,
            View::Past => return Some((&closings.past, true)),
            View::Rows | View::Timeline => return None,
        };
        self.file
            .range_of(ID)
            .is_none_or(|ids| hidden.has_near(*ids.start() as usize..=*ids.end() as usize))
            .then_some((hidden, false))
    }

    fn read(&self, columns: &[usize], schema: &SchemaRef, selects: bool, part: Part) -> Result<RecordBatch> {
        let needs_ids = selects || columns.iter().any(|&column| matches!(self.origins[column], Origin::End));
        let (mut ids, mut shown) =
            (needs_ids.then(|| self.file.read_named(&[ID], part)).transpose()?.and_then(|mut ids| ids.pop()), None);
        let values_of = |ids: &ArrayRef| {
            ids.as_primitive_opt::<Int64Type>()
                .map(|ids| ids.values().clone())
                .ok_or_else(|| Error::failed("a staged file has no ids"))
        };
        if let Some(((set, is_shown), all)) = self.selection().filter(|_| selects).zip(ids.clone()) {
            let values = values_of(&all)?;
            let passing = BooleanArray::new(
                BooleanBuffer::collect_bool(values.len(), |row| set.has(values[row] as usize) == is_shown),
                None,
            );
            match passing.true_count() {
                0 => return Ok(RecordBatch::new_empty(schema.clone())),
                count if count < passing.len() => {
                    (ids, shown) =
                        (Some(filter(&all, &passing)?), Some(FilterBuilder::new(&passing).optimize().build()))
                }
                _ => {}
            }
        }
        let is_read = |name: &&str| ids.is_none() || *name != ID;
        let name = |&column: &usize| {
            if let Origin::Stored(name) = &self.origins[column] {
                self.place(column).map(|_| name.as_str()).filter(is_read)
            } else {
                None
            }
        };
        let (stored, rows) = (
            self.file.read_named(&Vec::from_iter(columns.iter().filter_map(name)), part)?,
            shown.as_ref().map_or(part.rows, |shown| shown.count()),
        );
        let mut stored = stored.into_iter();
        let column = |(column, field): (&usize, &arrow::datatypes::FieldRef)| match (
            &self.origins[*column],
            name(column).and_then(|_| stored.next()),
            &ids,
        ) {
            (_, Some(values), _) => types::cast(
                &shown.as_ref().map_or(Ok(values.clone()), |shown| shown.filter(&values))?,
                field.data_type(),
            ),
            (Origin::Stored(name), _, Some(ids)) if name == ID => Ok(ids.clone()),
            (Origin::End, _, Some(ids)) if let Some(closings) = &self.closings => {
                Ok(Arc::new(closings.ends(&values_of(ids)?)) as ArrayRef)
            }
            _ => Ok(new_null_array(field.data_type(), rows)),
        };
        types::batch(schema, columns.iter().zip(schema.fields()).map(column).collect::<Result<_>>()?, rows)
    }
}

impl InputFile for ViewFile {
    fn path(&self) -> &InputPath {
        self.file.path()
    }

    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    /// With those that the view leaves out, which only bears on how a join is planned.
    fn rows(&self) -> Option<u64> {
        self.file.rows()
    }

    fn splits(&self) -> bool {
        true
    }

    fn facts(&self) -> Vec<(&'static str, serde_json::Value)> {
        self.file.facts()
    }

    fn morsels(self: Arc<Self>, request: Request) -> Result<Morsels> {
        let mut places = Vec::from_iter(request.columns.iter().filter_map(|&column| self.place(column)));
        places.sort_unstable();
        let filter = request
            .filter
            .and_then(|filter| filter_for(&filter, &self.schema, &self.file.schema(), |column| self.place(column)));
        let parts = self.file.parts(&Request { columns: places, bytes: request.bytes, filter })?;
        let (schema, selects) = (Arc::new(self.schema.project(&request.columns)?), self.selection().is_some());
        let scan = Arc::new((self, request.columns, schema));
        Ok(Box::new(parts.into_iter().map(move |part| -> Morsel {
            let scan = scan.clone();
            Box::new(move || scan.0.read(&scan.1, &scan.2, selects, part))
        })))
    }
}
