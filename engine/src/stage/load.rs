//! Plans a load: where in the history it belongs, which stored rows it is compared with, and what it commits.

use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, ident};

use super::commit::{Outcome, version_of};
use super::log::{Event, Load, State};
use super::{Context, Pending, Planned, Snapshot, schema};
use crate::history::{
    self, Counts, DIGEST, Definition, DiffExec, ID, LoadOptions, Rules, START, shown_time, time_literal,
};
use crate::rejects::Rejects;
use crate::source::{Stored, Table, View};
use crate::sql::{Plan, concatenation};
use crate::{Error, Result};

/// Each file costs every reader some time, so a load that finds this many small ones merges them.
const MOST_SMALL_FILES: usize = 32;
const SMALL_FILE: u64 = 1 << 20;

/// A feed's times may be in a zone that is ahead of UTC.
const CLOCK_SLACK: i64 = 86_400_000_000;

/// How a load's time lies among those of the loads before it.
#[derive(Clone, Copy, PartialEq)]
enum Timing {
    Latest,
    /// A full load has had this very time.
    Again,
    /// With the time of the next load.
    Late(i64),
    /// An incremental load, some of whose keys may have later rows.
    Overlapping,
}

/// Also returns how many of the table's columns there were at that time.
fn timing(snapshot: &Snapshot, time: i64, options: &LoadOptions) -> Result<(Timing, usize)> {
    let (state, table) = (snapshot.state, snapshot.location.shown());
    let behind = |kind: &str, later: i64| {
        let message =
            format!("this load is as of {}, behind {kind} of {table} as of {}", shown_time(time), shown_time(later));
        Error::failed(message)
            .help("`rawflow stage undo` takes back the later loads")
            .at(options.node.place_of("as_of"))
    };
    if !options.is_full() {
        let is_dated = options.given.sequence_by.is_some();
        return match state.last_full_load.filter(|&full| time < full && !is_dated) {
            Some(full) => Err(behind("a full load", full)),
            None if is_dated || Some(time) < state.last_change => Ok((Timing::Overlapping, usize::MAX)),
            None => Ok((Timing::Latest, usize::MAX)),
        };
    }
    if Some(time) > state.last_load.max(state.last_change) {
        return Ok((Timing::Latest, usize::MAX));
    }
    let loads = Snapshot::loads(&snapshot.commits(0..snapshot.next_version())?);
    let times = loads.iter().filter(|(_, load)| load.is_full).map(|(_, load)| load.as_of);
    let earlier = loads.iter().map(|(_, load)| load).filter(|load| load.as_of <= time).max_by_key(|load| load.as_of);
    let columns = earlier.or(loads.first().map(|(_, load)| load)).map_or(0, |load| load.columns);
    match (times.filter(|&other| other >= time).min(), state.last_change.filter(|&change| change > time)) {
        (Some(same), _) if same == time => Ok((Timing::Again, columns)),
        (_, Some(change)) => Err(behind("an incremental load", change)),
        (next, None) => Ok(next.map_or((Timing::Latest, usize::MAX), |next| (Timing::Late(next), columns))),
    }
}

fn time_of(options: &LoadOptions, state: State, now: i64) -> Result<i64> {
    match options.given.as_of {
        Some(given) if given.0 > now => {
            Err(Error::failed(format!("`as_of` is {}, which is in the future", shown_time(given.0)))
                .at(options.node.place_of("as_of")))
        }
        Some(given) => Ok(given.0),
        // The clock of the machine that made the last load may be ahead.
        None => Ok(state.last_load.map_or(now, |last| now.max(last + 1))),
    }
}

fn outcome(
    snapshot: &Snapshot,
    options: &LoadOptions,
    (time, timing): (i64, Timing),
    columns: usize,
    (counts, had_rejects): (Counts, bool),
) -> Result<Outcome> {
    let (table, state, is_full) = (snapshot.location.shown(), snapshot.state, options.is_full() && !had_rejects);
    let is_partial = options.is_full() && had_rejects;
    let Counts { inserted, changed, deleted, .. } = counts;
    let changes = format!("{inserted} inserted, {changed} changed, {deleted} deleted");
    if timing == Timing::Again {
        if counts.added == 0 {
            return Ok(Outcome { entry: None, notice: None, summary: format!("{table} has this load already") });
        }
        let error = Error::failed(format!(
            "{table} has had a full load as of {} with other data ({changes})",
            shown_time(time)
        ));
        let error = error.help("give this one another `as_of`, or `rawflow stage undo` that one");
        return Err(Error { depends_on_types: true, ..error.at(options.node.place_of("as_of")) });
    }
    if is_partial && timing != Timing::Latest {
        return Err(Error::failed(format!("this load comes late and had rejects, so it cannot say how {table} stood")));
    } else if !is_partial {
        options.check_deletes(&counts, state.current_rows, &table)?;
    }
    let is_late = matches!(timing, Timing::Late(_));
    let next = State {
        next_id: state.next_id + counts.added as i64,
        current_rows: if is_late { state.current_rows } else { state.current_rows + inserted - deleted },
        last_load: state.last_load.max(Some(time)),
        last_full_load: state.last_full_load.max(is_full.then_some(time)),
        last_change: if is_full { state.last_change } else { state.last_change.max(counts.last_start).max(Some(time)) },
    };
    let load = Load { as_of: time, is_full, is_late, first_id: state.next_id, columns, counts };
    Ok(Outcome {
        entry: Some((Event::Load(load), next)),
        notice: is_partial.then(|| format!("{table}: rows were rejected, so this load has closed no absent key")),
        summary: format!("{changes} in {table} as of {}", shown_time(time)),
    })
}

fn rejects_under(rows: &LogicalPlan) -> Result<Vec<Arc<Rejects>>> {
    let mut all = Vec::new();
    rows.apply_with_subqueries(|node| {
        all.extend(Table::scanned_by(node).and_then(|table| table.rejects.clone()));
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(all)
}

/// The history's part in a load.
struct Past<'a> {
    stored: Arc<Stored>,
    definition: &'a Definition,
    context: Context<'a>,
}

impl Past<'_> {
    /// With the columns that the load gives the table. `until` leaves out the rows that start after it.
    async fn rows(&self, view: View, until: Option<i64>, columns: Option<&[String]>) -> Result<Plan> {
        let rows = self.stored.plan(view, self.context.opening)?;
        let mut rows =
            LogicalPlanBuilder::from(history::conformed(rows, &self.stored.snapshot.definition, self.definition)?);
        rows = until.into_iter().try_fold(rows, |rows, time| rows.filter(ident(START).lt_eq(time_literal(time))))?;
        rows = columns.into_iter().try_fold(rows, |rows, columns| rows.project(columns.iter().map(ident)))?;
        self.context.session.physical_plan(&rows.build()?).await
    }

    /// The inputs of a [`DiffExec`] after its first.
    async fn compared(&self, time: i64, timing: Timing, is_full: bool) -> Result<Vec<Plan>> {
        let mut narrow = self.definition.key.clone();
        narrow.extend(Definition::own_columns().map(|column| column.name().clone()));
        // Without a key, a tombstone has all the values of its row.
        let narrow = Some(&narrow[..]).filter(|_| !self.definition.key.is_empty());
        Ok(match timing {
            Timing::Late(_) => vec![self.rows(View::Rows, None, None).await?],
            Timing::Again => vec![self.rows(View::Rows, Some(time), narrow).await?],
            Timing::Overlapping => vec![self.rows(View::Rows, None, narrow).await?],
            Timing::Latest if is_full => {
                let digests = self.rows(View::Live, None, Some(&[ID.into(), DIGEST.into()])).await?;
                vec![self.rows(View::Live, None, narrow).await?, digests]
            }
            Timing::Latest => vec![self.rows(View::Live, None, narrow).await?],
        })
    }
}

pub(super) async fn plan(
    snapshot: Arc<Snapshot>,
    rows: LogicalPlan,
    options: &LoadOptions,
    context: Context<'_>,
) -> Result<Planned> {
    let (table, state, is_full) = (snapshot.location.shown(), snapshot.state, options.is_full());
    if snapshot.version.is_none() && snapshot.location.list("")?.iter().any(|name| version_of(name) > Some(0)) {
        return Err(Error::failed(format!("{table} has the files of a history, and no log"))
            .help("put its `_delta_log` folder back"));
    }
    let time = time_of(options, state, context.now)?;
    let ((timing, required), known) =
        (timing(&snapshot, time, options)?, state.last_load.map(|_| &snapshot.definition));
    let rejects = rejects_under(&rows)?;
    let fitted = history::fit(rows, options, (known, required), &table, context.session)?;
    let (definition, next_load) = (fitted.definition, if let Timing::Late(next) = timing { Some(next) } else { None });
    let (mut inputs, mut parts, mut removed) =
        (vec![context.session.physical_plan(&fitted.rows).await?], Vec::new(), Vec::new());
    if !snapshot.files.is_empty() || next_load.is_some() {
        let past = Past { stored: Stored::open(snapshot.clone(), context.opening)?, definition: &definition, context };
        inputs.extend(past.compared(time, timing, is_full).await?);
        // A file whose rows change is replaced, and those of them that the diff does not give anew are copied.
        let (is_outdated, until) = (definition.outdates(&snapshot.definition), next_load.map(|_| time));
        let merges = snapshot.files.iter().filter(|(_, size)| *size < SMALL_FILE).count() >= MOST_SMALL_FILES;
        let stored = past.stored.only(|size, last_start| {
            is_outdated
                || (merges && size < SMALL_FILE)
                || until.is_some_and(|time| last_start.is_none_or(|last| last > time))
        });
        if timing != Timing::Again && stored.files().next().is_some() {
            removed = stored.files().cloned().collect();
            parts.push(Past { stored, ..past }.rows(View::Rows, until, None).await?);
        }
    }
    let is_dated = options.given.sequence_by.is_some();
    let first = if is_dated { state.last_full_load } else { state.last_change.filter(|_| !is_full) };
    let (period, columns) = (first.unwrap_or(i64::MIN)..=time.max(context.now) + CLOCK_SLACK, fitted.columns);
    let rules = Rules {
        definition: definition.clone(),
        time,
        is_full,
        is_dated,
        next_load,
        next_id: state.next_id,
        rejects: rejects.clone(),
        period,
    };
    let diff = DiffExec::new(rules, inputs, state.current_rows, context.opening.resources);
    let (counts, own, options, is_untyped) =
        (diff.counts.clone(), snapshot.clone(), options.clone(), known.is_none() && !fitted.blank.is_empty());
    parts.push(Arc::new(diff));
    let mut pending = Pending::new(snapshot.clone(), move || match *counts.lock() {
        Counts { rows: 0, .. } if is_untyped => {
            let error = Error::failed(format!(
                "the first load of {} is empty, and so its columns have no types",
                own.location.shown()
            ));
            Err(error.help("declare them in the source's `columns`; `max_deletes` is for the loads after it"))
        }
        counts => outcome(&own, &options, (time, timing), columns, (counts, rejects.iter().any(|it| it.count() > 0))),
    });
    pending.removed = removed;
    if snapshot.definition != definition {
        pending.redefinition = schema::actions(&definition, snapshot.metadata.as_ref(), context.now);
    }
    let notice = |name| {
        format!("{table}: {name} has no values, and so is text from now on; the source's `columns` can give it a type")
    };
    pending.notices.get_mut().extend(fitted.blank.iter().map(notice));
    Ok(Planned { rows: concatenation(parts, definition.schema()), pending })
}
