//! Multi-record files.
//!
//! Each table's rows come in the order of the file. The [cutter](cut) divides them into stretches of it, any thread
//! [prints](print) the groups that lie whole in a stretch, and the [series](series) adds the lines of those that do not.

mod cut;
mod held;
mod link;
mod print;
mod program;
mod series;
mod streams;

use std::sync::Arc;

use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt};
use rawflow_formats::records::FILE;

use self::print::{Portion, Press};
use self::series::Series;
pub(crate) use self::streams::Streams;
use super::text::{Wrapping, check_quoting};
use super::{Places, WriteMode, Written};
use crate::job::Options;
use crate::memory::Resources;
use crate::order::{Layout, sort_exprs};
use crate::parallel::{Batches, Morsel, Ticket, Writer, lane, pump_work};
use crate::records::{Content, Purpose, Spec};
use crate::rejects::Rejecting;
use crate::sql::Plan;
use crate::target::Template;
use crate::{Result, names};

#[derive(Debug, Clone)]
pub(crate) struct Records {
    pub spec: Arc<Spec>,
    /// For orphans.
    pub rejecting: Option<Arc<Rejecting>>,
    wrapping: Wrapping,
}

impl Records {
    pub(super) fn new(options: &mut Options, path: &str) -> Result<Self> {
        let spec = Spec::take(options, path, Purpose::Writing, None)?;
        check_quoting(&spec.layout.dialect, options)?;
        Ok(Self { spec: Arc::new(spec), rejecting: Rejecting::take(options)?, wrapping: Wrapping::of(path) })
    }

    /// Whether a file would be wrong with more groups at its end.
    fn is_sealed(&self) -> bool {
        let (spec, top) = (&self.spec, &self.spec.layout.records[FILE].children);
        let is_once = |record: usize| spec.layout.records[record].is_once;
        let counts_rows = |&record: &usize| {
            let numbered = spec.layout.family(record).filter(|&own| spec.layout.scope(own) == record);
            numbered.flat_map(|own| &spec.records[own].fields).any(
                |field| matches!(&field.content, Content::Value(Some(sql)) if names::fold(&sql.to_string()).contains("row_number()")),
            )
        };
        match top.split_last() {
            Some((last, headers)) if !is_once(*last) && !counts_rows(last) && spec.layout.fill.is_none() => {
                headers.iter().any(|&header| !is_once(header) || spec.has_totals(header))
            }
            _ => true,
        }
    }

    /// An option that does not go with the layout, and why.
    pub(super) fn conflict(
        &self,
        path: &Template,
        mode: WriteMode,
        adds_rows: bool,
    ) -> Option<(&'static str, &'static str)> {
        Some(match mode {
            _ if path.has_table() => ("path", "all of a layout's tables go into one file, so there is no `{@table}`"),
            _ if path.fields().next().is_some() && self.spec.layout.child_tables(FILE).count() != 1 => {
                ("path", "columns in the path need a layout with exactly one `table` record at its top")
            }
            WriteMode::Append if adds_rows && self.is_sealed() => (
                "write",
                "a file with totals, a trailer, filler, numbered rows or several tables at its top cannot be appended \
                 to; with `{#}` in the path, `append` adds a file",
            ),
            _ => return None,
        })
    }

    /// `inputs` has the plan of each stream, and its rows.
    pub fn start(
        &self,
        streams: &Arc<Streams>,
        inputs: Vec<(Plan, Batches)>,
        places: Places,
        resources: &Resources,
    ) -> Result<BoxFuture<'static, Result<Written>>> {
        let (mut layouts, mut parts) = (Vec::new(), Vec::new());
        for (stream, (plan, batches)) in streams.all.iter().zip(inputs) {
            let layout = Layout::new(plan.schema(), &sort_exprs(&stream.path, &plan.schema())?)?;
            parts.push(layout.parts(batches, &resources.pool));
            layouts.push(layout);
        }
        let press = Arc::new(Press::new(streams, layouts, places, self.wrapping, resources.share()));
        let in_order = InOrder { press: press.clone(), current: None };
        let (consumer, written) = lane(move |cut| press.print(cut), in_order);
        let work = cut::cuts(streams.clone(), parts).map_ok(|cut| Box::new(|| Ok(cut)) as Morsel<_>).boxed();
        let running =
            datafusion::common::runtime::SpawnedTask::spawn(pump_work(resources.pool.clone(), work, vec![consumer]));
        // Dropping the outcome stops the plans.
        Ok(written.inspect(|_| drop(running)).boxed())
    }
}

struct InOrder {
    press: Arc<Press>,
    current: Option<Series>,
}

impl Writer<Vec<Portion>> for InOrder {
    type Outcome = Written;

    fn write(&mut self, portions: Vec<Portion>, _: Ticket) -> Result<()> {
        for portion in portions {
            self.current =
                self.current.take().map_or_else(|| Series::new(&self.press, &portion.series), Ok)?.push(portion)?;
        }
        Ok(())
    }

    fn finish(self) -> Result<Written> {
        Ok(self.press.written())
    }
}
