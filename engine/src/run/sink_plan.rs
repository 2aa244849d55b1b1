//! The rows that a sink is given: its table's, with the columns and in the order that its file needs.

use std::collections::HashSet;

use datafusion::common::Column;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::physical_plan::displayable;
use rawflow_formats::order::SortKey;

use super::plan::{End, Planner, Task};
use crate::job::{Endpoint, Named};
use crate::order::{self, known_order};
use crate::sink::{Sink, WriteMode, Writing};
use crate::source::{MissingColumns, is_blank};
use crate::step::{Action, Input};
use crate::{Error, Result, names};

fn select(rows: LogicalPlan, wanted: &[String]) -> Result<LogicalPlan> {
    let (schema, mut seen) = (rows.schema().clone(), HashSet::new());
    let column = |name: &String| match names::find("column", names::of(schema.as_arrow()), name)? {
        index if seen.insert(index) => Ok(Expr::Column(Column::from(schema.qualified_field(index)))),
        _ => Err(Error::invalid(format!("{name} is listed twice"))),
    };
    match wanted.iter().map(column).collect::<Result<Vec<_>>>()? {
        none if none.is_empty() => Err(Error::invalid("`columns` is empty")),
        columns => Ok(LogicalPlanBuilder::from(rows).project(columns)?.build()?),
    }
}

impl<'a> Planner<'a> {
    /// The file's own rows, and among them the new ones.
    fn merged_with_target(&mut self, sink: &Named<Sink>, new: LogicalPlan, by: Vec<SortKey>) -> Result<LogicalPlan> {
        let (path, name) = (sink.kind.path.clone(), format!("'{}'", sink.kind.path));
        let source = Endpoint { path, format: Some("raw".into()), options: Vec::new() }.source(&name)?;
        let inputs =
            [Input { name: &name, plan: self.source(&name, &source)? }, Input { name: &sink.kind.from, plan: new }];
        Action::Stack { missing: MissingColumns::Fail, by, distinct: false }.plan(&inputs, &sink.options)
    }

    pub(super) async fn sink(&mut self, sink: &'a Named<Sink>, schema_only: bool) -> Result<Task<'a>> {
        let (at, mode) = (|key| move |error: Error| error.at(sink.options.place_of(key)), sink.kind.mode);
        let mut rows = self.table(&sink.kind.from).await.map_err(at("from"))?;
        let existing = sink.kind.existing(&self.job.folder).map_err(at("path"))?;
        let is_written = |name: &str| {
            sink.kind
                .columns
                .as_ref()
                .is_none_or(|columns| columns.iter().any(|it| names::fold(it) == names::fold(name)))
        };
        if let Some(file) = &existing {
            self.notices.extend(file.notice());
            rows = file.with_its_types(rows, is_written).map_err(at("from"))?;
        } else if mode.adds() || schema_only {
            let is_untyped = |(column, name): &(usize, &str)| is_written(name) && is_blank(&rows, *column);
            let blank = names::of(rows.schema().as_arrow()).enumerate().filter(is_untyped);
            self.notices.extend(blank.map(|(_, name)| {
                format!(
                    "{}: {name} has no values, and so is text from now on; `columns` can give it a type",
                    sink.kind.path
                )
            }));
        }
        let mut keys = order::resolve(&sink.kind.sort_by, rows.schema().as_arrow()).map_err(at("sort_by"))?;
        rows = order::sorted(rows, &keys, false)?;
        if let Some(wanted) = &sink.kind.columns {
            rows = select(rows, wanted).map_err(at("columns"))?;
            // A file cannot state a key that it lacks, nor any after that.
            keys.truncate(
                keys.iter().take_while(|key| rows.schema().has_column_with_unqualified_name(&key.column)).count(),
            );
        }
        if let Some(file) = &existing {
            rows = file.with_its_columns(rows).map_err(at("from"))?;
            let stored = file.keys(&keys).map_err(at("sort_by"))?;
            rows = match mode {
                WriteMode::Merge => self.merged_with_target(sink, rows, stored.clone())?,
                _ if stored == keys => rows,
                _ => order::sorted(rows, &stored, false)?,
            };
            keys = stored;
        }
        sink.kind.check(rows.schema().as_arrow()).map_err(at("path"))?;
        let plan =
            self.session.physical_plan(&rows).await.map_err(|error| error.at(self.origin_of(&sink.kind.from)))?;
        if existing.is_none() && sink.kind.sort_by.is_empty() {
            keys = known_order(&plan);
        }
        if mode == WriteMode::Merge && keys.is_empty() {
            return Err(at("write")(Error::invalid("`write: merge` needs sort keys").help("add `sort_by`")));
        }
        self.log.within(sink.log).debug(|| format!("{}:\n{}", sink.name, displayable(&*plan).indent(false)));
        Ok(Task { plan, end: End::Sink(sink, Box::new(Writing { keys, existing })) })
    }
}
