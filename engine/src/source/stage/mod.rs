//! The views of staged tables. Each is a scan of the table's Parquet files that leaves out some rows by their ids.

mod closings;
mod file;

use std::path::Path;
use std::sync::Arc;

use arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::logical_expr::LogicalPlan;
use parking_lot::Mutex;

use self::closings::Closings;
use self::file::{Origin, ViewFile};
use super::{Format, InputPath, Opened, Opening, Source, Table, parquet};
use crate::history::{Definition, PERIOD, START, time_type};
use crate::job::Options;
use crate::stage::{Area, Location, Snapshot};
use crate::{Error, Result};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum View {
    Current,
    History,
    /// Every stored row, with the history's own columns.
    Rows,
    /// Those of them that are current, and the others.
    Live,
    Past,
    /// Every stored row, with the columns of `History` and the history's own.
    Timeline,
}

impl View {
    pub const PUBLIC: [(&str, Self); 2] = [("Current", Self::Current), ("History", Self::History)];

    fn has_period(self) -> bool {
        matches!(self, Self::History | Self::Timeline)
    }

    fn columns(self, definition: &Definition) -> (SchemaRef, Vec<Origin>) {
        let stored = |field: &Field| (field.clone(), Origin::Stored(field.name().clone()));
        let mut columns = Vec::from_iter(definition.columns.iter().map(stored));
        if self.has_period() {
            columns.iter_mut().zip(definition.names_in_history()).for_each(|((field, _), name)| field.set_name(name));
            let origins = [Origin::Stored(START.into()), Origin::End];
            columns.extend(PERIOD.map(|name| Field::new(name, time_type(), true)).into_iter().zip(origins));
        }
        if matches!(self, Self::Current | Self::History) {
            columns.iter_mut().for_each(|(field, _)| field.set_data_type(parquet::text_as_views(field.data_type())));
        } else {
            columns.extend(Definition::own_columns().iter().map(stored));
        }
        let (fields, origins): (Vec<_>, _) = columns.into_iter().unzip();
        (Arc::new(Schema::new(fields)), origins)
    }
}

/// A snapshot's files, opened.
pub(crate) struct Stored {
    pub snapshot: Arc<Snapshot>,
    /// Each with its place among the snapshot's.
    files: Vec<(usize, Arc<parquet::File>)>,
    closings: Mutex<Option<Arc<Closings>>>,
}

impl Stored {
    pub fn open(snapshot: Arc<Snapshot>, opening: &Opening) -> Result<Arc<Self>> {
        let paths = snapshot.location.fetch(&snapshot.files, opening.spools)?;
        let stays_mapped = paths.len() <= super::raw::MOST_KEPT;
        let files = opening
            .resources
            .pool
            .map(paths, |path| parquet::File::open(path, stays_mapped)?.with_text_as_views().map(Arc::new))?;
        Ok(Arc::new(Self { snapshot, files: files.into_iter().enumerate().collect(), closings: Mutex::default() }))
    }

    /// The files that pass by their size and, if they state it, their latest start. Only their [`View::Rows`] means
    /// anything.
    pub fn only(&self, passes: impl Fn(u64, Option<i64>) -> bool) -> Arc<Self> {
        let files = self.files.iter().filter(|(place, file)| {
            passes(self.snapshot.files[*place].1, file.range_of(START).map(|range| *range.end()))
        });
        Arc::new(Self { snapshot: self.snapshot.clone(), files: files.cloned().collect(), closings: Mutex::default() })
    }

    pub fn files(&self) -> impl Iterator<Item = &(String, u64)> {
        self.files.iter().map(|(place, _)| &self.snapshot.files[*place])
    }

    fn opened(&self, view: View, opening: &Opening) -> Result<Opened> {
        let mut closings = self.closings.lock();
        if view != View::Rows && closings.as_ref().is_none_or(|known| view.has_period() && !known.has_ends()) {
            let files = Vec::from_iter(self.files.iter().map(|(_, file)| &**file));
            *closings = Some(Arc::new(Closings::read(
                &files,
                self.snapshot.state.next_id as usize,
                view.has_period(),
                opening,
            )?));
        }
        let (schema, origins) = view.columns(&self.snapshot.definition);
        let origins: Arc<[Origin]> = origins.into();
        let file = |(_, file): &(usize, Arc<parquet::File>)| {
            Arc::new(ViewFile {
                file: file.clone(),
                view,
                schema: schema.clone(),
                origins: origins.clone(),
                closings: closings.clone(),
            }) as _
        };
        Ok(Opened {
            files: self.files.iter().map(file).collect(),
            declared: Some(schema.clone()),
            is_described: true,
            ..Opened::default()
        })
    }

    pub fn plan(self: &Arc<Self>, view: View, opening: &Opening) -> Result<LogicalPlan> {
        let format =
            OneView { location: self.snapshot.location.clone(), view, stored: Arc::new(Some(self.clone()).into()) };
        Arc::new(Table::open(&Source::of_format(Arc::new(format)), Path::new(""), opening)?)
            .plan(&self.snapshot.location.name)
    }
}

/// All the views of a stage.
#[derive(Debug)]
pub(super) struct Stage(pub String);

pub(super) fn options(options: &mut Options) -> Result<Source> {
    Ok(Source::of_format(Arc::new(Stage(options.require("path")?))))
}

impl Format for Stage {
    fn name(&self) -> &'static str {
        "stage"
    }

    fn members(&self, folder: &Path) -> Result<Option<super::Members>> {
        let (area, mut members) = (Area::new(&self.0, folder)?, Vec::new());
        for table in area.some_tables()? {
            let (location, stored) = (area.location(&table)?, Arc::default());
            let view = |(suffix, view)| {
                (
                    format!("{table}{suffix}"),
                    Arc::new(OneView { location: location.clone(), view, stored: Arc::clone(&stored) }) as _,
                )
            };
            members.extend(View::PUBLIC.map(view));
        }
        Ok(Some(members))
    }

    fn open(&self, _: Vec<InputPath>, _: &Opening) -> Result<Opened> {
        Err(Error::invalid("a stage has several tables").help("`rawflow sql --stage` shows them"))
    }
}

struct OneView {
    location: Location,
    view: View,
    /// Shared with the table's other view, so that both are of one version.
    stored: Arc<Mutex<Option<Arc<Stored>>>>,
}

impl std::fmt::Debug for OneView {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{:?} of {}", self.view, self.location.shown())
    }
}

impl Format for OneView {
    fn name(&self) -> &'static str {
        "staged"
    }

    fn open(&self, _: Vec<InputPath>, opening: &Opening) -> Result<Opened> {
        let mut shared = self.stored.lock();
        let stored = shared
            .take()
            .map_or_else(|| Stored::open(Arc::new(Snapshot::open(self.location.clone())?), opening), Ok)?;
        shared.insert(stored).opened(self.view, opening)
    }
}
