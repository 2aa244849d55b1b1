//! Follows a file's lines through its groups: which line hangs on which, and whether a header or trailer is missing.

use std::sync::Arc;

use super::{FILE, Forest, Layout, Line};
use crate::{Error, Result};

#[derive(Debug, Clone, Copy)]
struct Open {
    record: usize,
    /// How many of the records that stand once in this group have come.
    phase: usize,
    line: u64,
}

/// What a record needs of its group.
#[derive(Debug, Clone, Copy)]
struct Rule {
    parent: usize,
    /// Of the parent, in the list of open groups.
    depth: usize,
    /// How many records that stand once come before it in the group.
    phase: usize,
    is_once: bool,
    /// How many stand once in its own group, if it has one.
    phases: Option<usize>,
}

pub struct Nesting {
    layout: Arc<Layout>,
    rules: Vec<Rule>,
    /// The file first.
    open: Vec<Open>,
    filler_line: Option<u64>,
    /// So far.
    lines: u64,
    blank_lines: u64,
    /// Those among them that were rejected.
    pub rejected_lines: u64,
}

/// A chunk's lines in their places. The forest has no columns yet.
pub struct Placed {
    pub forest: Forest,
    /// For each record, the line of each of its rows in the forest. That of the file is 0.
    pub lines: Vec<Vec<u64>>,
    /// The records whose first rows are from an earlier chunk.
    pub resumed: Vec<usize>,
    /// Those whose last rows may have more under them in a later one.
    pub open: Vec<usize>,
}

impl Nesting {
    pub fn new(layout: &Arc<Layout>) -> Self {
        let once_in =
            |record: usize| layout.records[record].children.iter().filter(|&&child| layout.records[child].is_once);
        let rule = |(number, record): (usize, &super::Record)| Rule {
            parent: record.parent,
            depth: layout.lineage(record.parent).count() - 1,
            phase: once_in(record.parent).filter(|&&sibling| sibling < number).count(),
            is_once: record.is_once,
            phases: (!record.children.is_empty()).then(|| once_in(number).count()),
        };
        let (rules, open) =
            (layout.records.iter().enumerate().map(rule).collect(), Open { record: FILE, phase: 0, line: 0 });
        Self {
            layout: layout.clone(),
            rules,
            open: vec![open],
            filler_line: None,
            lines: 0,
            blank_lines: 0,
            rejected_lines: 0,
        }
    }

    fn name(&self, record: usize) -> &str {
        &self.layout.records[record].name
    }

    fn group(&self, open: Open) -> String {
        match open.record {
            FILE => "the file".into(),
            record => format!("the {} record of line {}", self.name(record), open.line),
        }
    }

    /// The name of the group's record that stands once, in this phase.
    fn once(&self, open: Open, phase: usize) -> &str {
        let mut once = self.layout.records[open.record].children.iter().filter(|&&child| self.rules[child].is_once);
        once.nth(phase).map_or("", |&child| self.name(child))
    }

    #[cold]
    fn missing(&self, open: Open, found: &str) -> Error {
        Error::new(format!(
            "expected a {} record for {}, and found {found}",
            self.once(open, open.phase),
            self.group(open)
        ))
    }

    /// Ends the groups that are deeper than this.
    #[inline(always)]
    fn close(&mut self, depth: usize, found: impl Fn(&Self) -> String) -> Result<()> {
        while self.open.len() > depth {
            let open = self.open[self.open.len() - 1];
            if Some(open.phase) != self.rules[open.record].phases {
                return Err(self.missing(open, &found(self)));
            }
            self.open.pop();
        }
        Ok(())
    }

    #[inline(always)]
    fn step(&mut self, record: usize, line: u64) -> Result<()> {
        let (rule, found) = (self.rules[record], |nesting: &Self| format!("a {} record", nesting.name(record)));
        if let Some(filler) = self.filler_line {
            return Err(Error::new(format!("{} follows the filler of line {filler}", found(self))));
        }
        if self.open.get(rule.depth).is_none_or(|open| open.record != rule.parent) {
            return Err(Error::new(format!(
                "expected a {} record above this {} record",
                self.name(rule.parent),
                self.name(record)
            )));
        }
        self.close(rule.depth + 1, found)?;
        let group = self.open[rule.depth];
        if group.phase < rule.phase {
            return Err(self.missing(group, &found(self)));
        } else if group.phase > rule.phase {
            let last = self.once(group, group.phase - 1);
            return Err(Error::new(format!(
                "{} cannot follow the {last} record of {}",
                found(self),
                self.group(group)
            )));
        }
        self.open[rule.depth].phase += usize::from(rule.is_once);
        if rule.phases.is_some() {
            self.open.push(Open { record, phase: 0, line });
        }
        Ok(())
    }

    /// Takes the next lines of the file.
    pub fn place(&mut self, lines: &[Line], first_line: u64) -> Result<Placed> {
        let (layout, mut forest) = (self.layout.clone(), Forest::new(&self.layout));
        let (mut numbers, resumed) = (vec![Vec::new(); layout.records.len()], self.open.clone());
        let mut start_group = |numbers: &[Vec<u64>], record: usize| {
            for &child in &layout.records[record].children {
                forest.records[child].starts.push(numbers[child].len() as u32);
            }
        };
        for open in &resumed {
            numbers[open.record].push(open.line);
            start_group(&numbers, open.record);
        }
        // A line that may follow itself and starts no group changes nothing.
        let mut repeatable = None;
        for &Line { record, number } in lines {
            let line = first_line + u64::from(number);
            match record {
                _ if repeatable == Some(record) => numbers[record as usize].push(line),
                Line::BLANK => self.blank_lines += 1,
                Line::FILLER => (self.filler_line, repeatable) = (self.filler_line.or(Some(line)), None),
                _ => {
                    let rule = self.rules[record as usize];
                    self.step(record as usize, line).map_err(|error| error.at_line(line))?;
                    numbers[record as usize].push(line);
                    start_group(&numbers, record as usize);
                    repeatable = (!rule.is_once && rule.phases.is_none()).then_some(record);
                }
            }
        }
        self.lines += lines.len() as u64;
        let [resumed, open] =
            [&resumed, &self.open].map(|groups| Vec::from_iter(groups.iter().map(|open| open.record)));
        for (rows, numbers) in forest.records.iter_mut().zip(&numbers) {
            rows.count = numbers.len();
            rows.starts.push(numbers.len() as u32);
        }
        forest.close(&resumed, &open);
        Ok(Placed { forest, lines: numbers, resumed, open })
    }

    pub fn blank_lines(&self) -> u64 {
        self.blank_lines.saturating_sub(self.rejected_lines)
    }

    /// At the end of the file.
    pub fn finish(&mut self) -> Result<()> {
        self.close(0, |_| "the end of the file".into())?;
        let lines = self.lines - self.blank_lines();
        match (&self.layout.fill, self.filler_line) {
            (Some(fill), Some(first)) if lines % fill.multiple_of != 0 => Err(Error::new(format!(
                "with the filler from line {first} on, expected a multiple of {} lines, and found {}",
                fill.multiple_of, lines
            ))),
            _ => Ok(()),
        }
    }
}
