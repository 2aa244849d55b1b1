//! A result in aligned columns, for people.

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use rawflow_formats::text::Style;
use rawflow_formats::text::print::Printable;

use super::{Ability, Encoding, Format, Framing, Slot, Start, Started};
use crate::Result;
use crate::publish::{Action, Output};

/// Widths are chosen from this many rows. A wider value after them is shown whole, out of line.
const MEASURED_ROWS: usize = 1000;

#[derive(Debug)]
pub(super) struct Table;

pub(super) type Row = Vec<String>;

/// Control characters are escaped, since a terminal would obey them.
fn visible(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.into() }).collect()
}

pub(super) fn rows(batch: &RecordBatch) -> Result<Vec<Row>> {
    let mut rows = vec![Row::new(); batch.num_rows()];
    for column in batch.columns() {
        let text = Printable::new(column, &Style::default())?.into_text();
        rows.iter_mut().zip(&text).for_each(|(row, value)| row.push(value.map_or("NULL".into(), visible)));
    }
    Ok(rows)
}

#[derive(Clone)]
pub(super) struct Grid {
    names: Row,
    aligns_right: Vec<bool>,
    /// Empty until the header has been drawn.
    widths: Vec<usize>,
    pub waiting: Vec<Row>,
}

impl Grid {
    pub fn new(schema: &Schema) -> Self {
        let (names, aligns_right) =
            schema.fields().iter().map(|field| (visible(field.name()), field.data_type().is_numeric())).unzip();
        Self { names, aligns_right, widths: Vec::new(), waiting: Vec::new() }
    }

    /// Draws the rows that wait, under the header if they are the first.
    pub fn draw(&mut self) -> String {
        let mut rows = std::mem::take(&mut self.waiting);
        if self.widths.is_empty() {
            rows.insert(0, self.names.clone());
            let widest = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(200);
            self.widths = (0..self.names.len()).map(widest).collect();
            rows.insert(1, self.widths.iter().map(|&width| "-".repeat(width)).collect());
        }
        let pad = |(text, (width, &right)): (&String, (&usize, &bool))| {
            if right { format!("{text:>width$}") } else { format!("{text:width$}") }
        };
        let line = |row: &Row| {
            row.iter().zip(self.widths.iter().zip(&self.aligns_right)).map(pad).collect::<Vec<_>>().join("  ")
        };
        rows.iter().map(|row| line(row).trim_end().to_owned() + "\n").collect()
    }
}

impl Framing<Vec<Row>> for Grid {
    fn write(&mut self, rows: Vec<Row>, output: &mut Output) -> Result<()> {
        self.waiting.extend(rows);
        if self.waiting.len() < MEASURED_ROWS { Ok(()) } else { self.finish(output) }
    }

    fn finish(&mut self, output: &mut Output) -> Result<()> {
        output.write([self.draw().as_bytes()])
    }
}

impl Encoding for Grid {
    type Encoded = Vec<Row>;
    type Framing = Grid;

    fn encode(&self, batch: &RecordBatch) -> Result<Vec<Row>> {
        rows(batch)
    }

    fn begin(&self, slot: Slot) -> Result<(Grid, Output)> {
        Ok((self.clone(), slot.open(Action::Put)?))
    }
}

impl Format for Table {
    fn ability(&self) -> Ability {
        Ability::Shows
    }

    fn start(&self, start: Start) -> Result<Started> {
        let grid = Grid::new(&start.schema);
        start.run(grid)
    }
}
