//! What any thread can do for a stretch: work out its fields, and print the groups that lie whole in it.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrow::array::ArrayRef;
use rawflow_formats::records::{FILE, Forest, Lines, Printer, weave};
use rawflow_formats::simd::Level;

use super::cut::Cut;
use super::held::Text;
use super::link::Linker;
use super::program::Origin;
use super::{Series, Streams};
use crate::order::{Layout, shown_key};
use crate::records::{Slot, Step, Tally, Totals, steps};
use crate::sink::text::Wrapping;
use crate::sink::{Places, Written};
use crate::{Error, Result};

/// Groups that are printed.
pub(super) struct Printed {
    pub text: Text,
    pub tally: Tally,
    /// Where a file may end among them: the text before it was compressed, and the end of each group.
    pub seams: Option<(Vec<u8>, Vec<usize>)>,
}

/// One series' part of a stretch.
pub(super) struct Portion {
    pub series: String,
    pub forest: Arc<Forest>,
    /// Each step over whole groups has their text.
    pub steps: Vec<(Step, Option<Printed>)>,
}

pub(super) struct Press {
    linker: Linker,
    pub printer: Printer,
    pub places: Places,
    pub wrapping: Wrapping,
    /// How much text may wait in memory for a total that stands before it.
    pub share: usize,
    pub lines_written: AtomicU64,
}

impl Press {
    pub fn new(
        streams: &Arc<Streams>,
        layouts: Vec<Arc<Layout>>,
        places: Places,
        wrapping: Wrapping,
        share: usize,
    ) -> Self {
        let (linker, printer) = (Linker::new(streams, layouts), Printer::new(&streams.spec().layout, Level::best()));
        Self { linker, printer, places, wrapping, share, lines_written: AtomicU64::new(0) }
    }

    pub fn totals(&self) -> &Arc<Totals> {
        &self.linker.streams.program.totals
    }

    pub fn written(&self) -> Written {
        Written { notices: self.linker.notices(), ..self.places.written(self.lines_written.load(Relaxed)) }
    }

    pub fn rolls_over(&self) -> bool {
        self.places.writing.rollover.rows.is_some() || self.places.writing.rollover.size.is_some()
    }

    pub fn pack(&self, text: Vec<u8>) -> Result<Text> {
        Ok(Text { size: text.len() as u64, bytes: if text.is_empty() { text } else { self.wrapping.apply(text)? } })
    }

    /// `the lines record with order_id = 7, n = 2`
    pub fn describe(&self, forest: &Forest, record: usize, row: usize) -> String {
        let (streams, spec) = (&self.linker.streams, self.linker.streams.spec());
        let key = streams.of(spec.layout.scope(record)).map(|stream| &streams.all[stream]).and_then(|stream| {
            let value = |(name, column): &'_ (String, usize)| {
                let place = stream.columns.iter().find(|(_, own)| own == column)?.0;
                Some((name.clone(), forest.column(record, row..row + 1, stream.record, place).ok()?))
            };
            let columns = stream.parent.iter().filter(|column| !stream.key.contains(column)).chain(&stream.key);
            let values = columns.map(value).collect::<Option<Vec<_>>>().filter(|values| !values.is_empty())?;
            Some(format!(" with {}", shown_key(values.iter().map(|(name, values)| (name.as_str(), values)), 0)))
        });
        format!("the {} record{}", spec.name(record), key.unwrap_or_default())
    }

    /// For an error whose line is a row of a record, counted from `first`.
    fn locate(&self, error: rawflow_formats::Error, forest: &Forest, record: usize, first: usize) -> Error {
        let spec = self.linker.streams.spec();
        let what = error.line.map(|row| self.describe(forest, record, first + row as usize));
        let error = Error::from(error).context(what.unwrap_or_else(|| format!("a {} record", spec.name(record))));
        Error { depends_on_types: true, ..error.at(&spec.records[record].node.place) }
    }

    /// Puts a field's values into the forest, as its type.
    pub fn store(&self, forest: &mut Forest, slot: Slot, rows: Range<usize>, values: ArrayRef) -> Result<()> {
        let field = &forest.layout.records[slot.record].fields[slot.place];
        let mut typed = field.typed(values);
        // A reader must come to the same totals.
        if self.linker.streams.program.used.contains(&slot) {
            typed = typed.and_then(|typed| field.as_written(typed, &forest.layout.dialect));
        }
        let typed = typed.map_err(|error| self.locate(error, forest, slot.record, rows.start))?;
        Totals::store(forest, slot, rows, typed)
    }

    pub fn lines(&self, forest: &Forest, record: usize, rows: Range<usize>) -> Result<Lines> {
        if rows.is_empty() {
            return Ok(Lines::default());
        }
        let own =
            |place: usize| Some(forest.records[record].columns.get(place).cloned()??.slice(rows.start, rows.len()));
        let values = Vec::from_iter((0..forest.layout.records[record].fields.len()).map(own));
        self.printer.lines(record, &values, rows.len()).map_err(|error| self.locate(error, forest, record, rows.start))
    }

    fn work_out(&self, forest: &mut Forest) -> Result<()> {
        for (slot, origin) in &self.linker.streams.program.values {
            let rows = 0..forest.records[slot.record].count;
            let values = match origin {
                Origin::Column(from) => {
                    forest.column(slot.record, rows.clone(), from.record, from.place).map_err(Error::from)
                }
                Origin::Formula(formula) => formula.values(forest, slot.record),
            };
            let place = &self.totals().spec.records[slot.record].fields[slot.place].place;
            self.store(forest, *slot, rows, values.map_err(|error| error.at(place))?)?;
        }
        self.totals().of_closed(forest, |forest, slot, rows, values| self.store(forest, slot, rows, values))
    }

    /// Writes the series that start and end in the stretch, and returns the rest.
    pub fn print(self: &Arc<Self>, cut: Cut) -> Result<Vec<Portion>> {
        let (mut forest, path) = self.linker.link(&cut)?;
        self.work_out(&mut forest)?;
        let lines =
            (0..forest.records.len()).map(|record| self.lines(&forest, record, forest.records[record].closed.clone()));
        let (lines, files) = (lines.collect::<Result<Vec<_>>>()?, forest.records[FILE].count);
        let (names, forest, mut portions) =
            (self.places.template().series(&path, files)?, Arc::new(forest), Vec::new());
        let with_text = |step: Step| {
            let Step::Whole { record, rows } = step.clone() else { return Ok((step, None)) };
            let mut ends = (self.rolls_over() && forest.layout.records[record].parent == FILE).then(Vec::new);
            let text = weave(&forest, &lines, record, rows.clone(), ends.as_mut());
            let (seams, tally) = (ends.map(|ends| (text.clone(), ends)), self.totals().tally(&forest, record, rows)?);
            Ok((step, Some(Printed { text: self.pack(text)?, tally, seams })))
        };
        for file in 0..files {
            let steps =
                steps(&forest, file, &cut.resumed, &cut.open).into_iter().map(with_text).collect::<Result<_>>()?;
            let portion = Portion { series: names.value(file).into(), forest: forest.clone(), steps };
            if file == 0 || file + 1 == files {
                portions.push(portion);
            } else {
                Series::new(self, &portion.series)?.push(portion)?;
            }
        }
        Ok(portions)
    }
}
