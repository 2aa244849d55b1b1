//! One key's files, in order: the lines of open groups, those that stand once, and where a file ends.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use rawflow_formats::dsv::Quoting;
use rawflow_formats::records::{FILE, Forest};
use rawflow_formats::text::print::ShortValues;

use super::held::{Keeper, Segment};
use super::print::{Portion, Press, Printed};
use crate::parallel::BUG;
use crate::publish::{Action, Output};
use crate::records::{Groups, Step, Tally};
use crate::sink::series::Size;
use crate::sink::text::joint;
use crate::source::has_records;
use crate::{Error, Result};

/// A group that is being written.
struct Level {
    record: usize,
    /// How many of its record's children have had their turn.
    done: usize,
    /// Its text from the first line on that cannot be written yet.
    held: Option<Vec<Segment>>,
}

struct File {
    output: Output,
    /// Of its groups.
    lines: u64,
    size: u64,
}

pub(super) struct Series {
    press: Arc<Press>,
    name: String,
    next_number: u64,
    groups: Groups,
    /// The file first.
    levels: Vec<Level>,
    file: Option<File>,
    keeper: Keeper,
    /// The most that a file takes beside its groups.
    frame: u64,
}

impl Series {
    pub fn new(press: &Arc<Press>, name: &str) -> Result<Self> {
        let (groups, keeper, next_number) =
            (Groups::new(press.totals()), Keeper::new(press.share), press.places.claim(name)?);
        Ok(Self {
            press: press.clone(),
            name: name.into(),
            next_number,
            groups,
            levels: Vec::new(),
            file: None,
            keeper,
            frame: 0,
        })
    }

    fn file(&mut self) -> Result<&mut File> {
        self.file.as_mut().ok_or_else(|| Error::failed(BUG))
    }

    fn emit(&mut self, segment: Segment) -> Result<()> {
        match (self.levels.iter_mut().rev().find_map(|level| level.held.as_mut()), &mut self.file) {
            (Some(held), _) => self.keeper.keep(segment).map(|kept| held.push(kept)),
            (None, Some(file)) => self.keeper.write(segment, &mut file.output),
            (None, None) => Err(Error::failed(BUG)),
        }
    }

    fn line(&self, record: usize) -> Result<Segment> {
        self.press.pack(self.press.lines(&self.groups.forest, record, 0..1)?.text().to_vec()).map(Segment::Text)
    }

    /// Adds a line to the innermost group, which holds its text from there on if the line has a total.
    fn emit_line(&mut self, record: usize) -> Result<()> {
        if let (true, Some(level)) = (self.press.totals().spec.has_totals(record), self.levels.last_mut()) {
            level.held.get_or_insert_default().push(Segment::Awaited(record));
            return Ok(());
        }
        self.emit(self.line(record)?)
    }

    /// Writes the records that stand once in the innermost group, up to this child of it.
    fn advance(&mut self, to: usize) -> Result<()> {
        let (layout, Some(level)) = (self.groups.forest.layout.clone(), self.levels.last_mut()) else { return Ok(()) };
        let due = layout.records[level.record].children[level.done..].iter().take_while(|&&child| child < to);
        level.done += due.clone().count();
        { due }.filter(|&&child| layout.records[child].is_once).try_for_each(|&child| self.emit_line(child))
    }

    /// Ends the innermost group, and returns the text that it held.
    fn leave(&mut self) -> Result<(Vec<Segment>, Tally)> {
        self.advance(usize::MAX)?;
        let (level, press) = (self.levels.pop().ok_or_else(|| Error::failed(BUG))?, &self.press);
        let tally =
            self.groups.leave(level.record, |forest, slot, rows, values| press.store(forest, slot, rows, values))?;
        let resolved = |segment| if let Segment::Awaited(record) = segment { self.line(record) } else { Ok(segment) };
        Ok((level.held.into_iter().flatten().map(resolved).collect::<Result<_>>()?, tally))
    }

    fn largest_frame(&self) -> Result<u64> {
        let (mut forest, spec, printer) = (self.groups.forest.clone(), &self.press.totals().spec, &self.press.printer);
        let (mut size, digit) = (
            printer.encoder().preamble()?.len() + printer.filler(1)?.len(),
            printer.encoder().transcode("0".into())?.len(),
        );
        for &record in spec.layout.records[FILE].children.iter().filter(|&&child| spec.layout.records[child].is_once) {
            for (place, field) in
                spec.layout.records[record].fields.iter().enumerate().filter(|(place, _)| spec.is_total(record, *place))
            {
                forest.records[record].columns.get_mut(place).map(Option::take);
                let quotes = if matches!(spec.layout.dialect.quoting, Quoting::All | Quoting::Strings) { 2 } else { 0 };
                size += (field.width.unwrap_or(ShortValues::LONGEST) + quotes) * digit;
            }
            size += self.press.lines(&forest, record, 0..1)?.text().len();
        }
        Ok(size as u64)
    }

    fn open_file(&mut self, forest: &Forest, row: usize) -> Result<()> {
        let (press, layout) = (self.press.clone(), &forest.layout);
        let slot = press.places.slot(&self.name, self.next_number)?;
        let (old, mut done) = (slot.old.clone().filter(|_| slot.appends()), 0);
        let mut output = slot.open(Action::Put)?;
        let start = match old {
            Some(old) => {
                output.copy(old.open()?, old.length)?;
                if has_records(&old, layout).map_err(|error| error.context("cannot append"))? {
                    // It has its headers, and the layout has nothing after its one table.
                    done = layout.records[FILE].children.len() - 1;
                }
                joint(&old, &layout.dialect, press.printer.encoder(), press.wrapping)?
            }
            None => press.pack(press.printer.encoder().preamble()?)?.bytes,
        };
        output.write([&start[..]])?;
        self.groups.enter(forest, FILE, row);
        self.levels.push(Level { record: FILE, done, held: None });
        (self.file, self.next_number) = (Some(File { output, lines: 0, size: 0 }), self.next_number + 1);
        if press.places.writing.rollover.size.is_some() {
            self.frame = self.largest_frame()?;
        }
        Ok(())
    }

    fn close_file(&mut self) -> Result<()> {
        let (mut segments, tally) = self.leave()?;
        self.press.lines_written.fetch_add(tally.lines(), Relaxed);
        segments.push(Segment::Text(self.press.pack(self.press.printer.filler(tally.lines())?)?));
        segments.into_iter().try_for_each(|segment| self.emit(segment))?;
        let mut output = self.file.take().ok_or_else(|| Error::failed(BUG))?.output;
        if output.length() == 0 {
            output.write([&self.press.wrapping.apply(Vec::new())?[..]])?;
        }
        match self.press.places.writing.rollover.size {
            Some(Size(limit)) if output.length() > limit => {
                let name = self.press.places.template().numbered(&self.name, self.next_number - 1);
                Err(Error::failed(format!("{name} cannot be kept within {limit} bytes, since a group is never split"))
                    .help("raise the `size` of `rollover`"))
            }
            _ => output.finish(),
        }
    }

    fn fits(&self, lines: u64, size: u64) -> bool {
        let (rollover, Some(file)) = (self.press.places.writing.rollover, &self.file) else { return false };
        rollover.rows.is_none_or(|most| file.lines + lines <= most.get())
            && rollover.size.is_none_or(|Size(most)| self.frame + file.size + size <= most)
    }

    /// Starts the next file unless a group fits into this one.
    fn make_room(&mut self, lines: u64, size: u64, group: impl FnOnce(&Self) -> String) -> Result<()> {
        if let Some(most) = self.press.places.writing.rollover.rows.filter(|most| lines > most.get()) {
            let message = format!("{} has a group of {lines} lines, and a file can have {most}", group(self));
            return Err(Error::failed(message).help("raise the `rows` of `rollover`, since a group is never split"));
        }
        if self.fits(lines, size) || self.file()?.lines == 0 {
            return Ok(());
        }
        let frame = self.groups.forest.clone();
        self.close_file()?;
        self.open_file(&frame, 0)
    }

    /// Adds whole groups of a record to the innermost open one.
    fn add(&mut self, record: usize, segments: Vec<Segment>, tally: Tally) -> Result<()> {
        self.advance(record)?;
        if self.levels.len() == 1 {
            let file = self.file()?;
            (file.lines, file.size) =
                (file.lines + tally.lines(), file.size + segments.iter().map(Segment::size).sum::<u64>());
        }
        segments.into_iter().try_for_each(|segment| self.emit(segment))?;
        self.groups.add(record, tally)
    }

    fn add_printed(&mut self, forest: &Forest, record: usize, rows: Range<usize>, printed: Printed) -> Result<()> {
        let Printed { text, tally, seams } = printed;
        let Some((plain, ends)) = seams.filter(|_| !self.fits(tally.lines(), text.size)) else {
            return self.add(record, vec![Segment::Text(text)], tally);
        };
        let offset = |row: usize| (row - rows.start).checked_sub(1).map_or(0, |before| ends[before]);
        let measure = |rows: Range<usize>| {
            let size = offset(rows.end) - offset(rows.start);
            (forest.spans(record, rows).iter().map(|span| span.len() as u64).sum(), size as u64)
        };
        let (mut first, candidates) = (rows.start, Vec::from_iter(rows.start + 1..=rows.end));
        while first < rows.end {
            let (lines, size) = measure(first..first + 1);
            self.make_room(lines, size, |series| series.press.describe(forest, record, first))?;
            let more = candidates[first + 1 - rows.start..].partition_point(|&end| {
                let (lines, size) = measure(first..end);
                self.fits(lines, size)
            });
            let taken = first..first + 1 + more;
            let text = self.press.pack(plain[offset(taken.start)..offset(taken.end)].to_vec())?;
            self.add(record, vec![Segment::Text(text)], self.press.totals().tally(forest, record, taken.clone())?)?;
            first = taken.end;
        }
        Ok(())
    }

    /// Returns itself unless the series has ended.
    pub fn push(mut self, Portion { forest, steps, .. }: Portion) -> Result<Option<Self>> {
        for (step, printed) in steps {
            // Which file such a group goes into is known only at its end.
            let may_move = |depth: usize| self.press.rolls_over() && self.levels.len() == depth;
            match step {
                Step::Enter { is_resumed: true, .. } => {}
                Step::Enter { record: FILE, row, .. } => self.open_file(&forest, row)?,
                Step::Enter { record, row, .. } => {
                    let held = may_move(1).then(Vec::new);
                    if held.is_none() {
                        self.advance(record)?;
                    }
                    self.groups.enter(&forest, record, row);
                    self.levels.push(Level { record, done: 0, held });
                    self.emit_line(record)?;
                }
                Step::Whole { record, rows } => {
                    self.add_printed(&forest, record, rows, printed.ok_or_else(|| Error::failed(BUG))?)?
                }
                Step::Leave { record: FILE } => return self.close_file().map(|()| None),
                Step::Leave { record } => {
                    let (may_move, (segments, tally)) = (may_move(2), self.leave()?);
                    if may_move {
                        let size = segments.iter().map(Segment::size).sum();
                        self.make_room(tally.lines(), size, |series| {
                            series.press.describe(&series.groups.forest, record, 0)
                        })?;
                    }
                    self.add(record, segments, tally)?;
                }
            }
        }
        Ok(Some(self))
    }
}
