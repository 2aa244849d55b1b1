//! An `assert` step: a sink that wants no rows.

use arrow::datatypes::Schema;
use futures::FutureExt;

use super::table::{Grid, Row, rows};
use super::{Prepare, Started, Written};
use crate::parallel::{Ticket, Writer, lane};
use crate::{Error, Result};

const SHOWN_ROWS: usize = 10;

struct Assertion {
    message: String,
    grid: Grid,
}

impl Assertion {
    fn failure(&mut self) -> Error {
        let more = if self.grid.waiting.len() > SHOWN_ROWS { "\n    and more" } else { "" };
        self.grid.waiting.truncate(SHOWN_ROWS);
        let rows = self.grid.draw().trim_end().replace('\n', "\n    ");
        Error { depends_on_types: true, ..Error::failed(format!("{}\n    {rows}{more}", self.message)) }
    }
}

impl Writer<Vec<Row>> for Assertion {
    type Outcome = Written;

    fn write(&mut self, rows: Vec<Row>, _: Ticket) -> Result<()> {
        self.grid.waiting.extend(rows);
        if self.grid.waiting.len() > SHOWN_ROWS { Err(self.failure()) } else { Ok(()) }
    }

    fn finish(mut self) -> Result<Written> {
        if self.grid.waiting.is_empty() { Ok(Written::default()) } else { Err(self.failure()) }
    }
}

pub(crate) fn assertion(message: String, schema: &Schema, prepare: Prepare) -> Started {
    let first_rows =
        move |batch| prepare(batch).and_then(|batch| rows(&batch.slice(0, batch.num_rows().min(SHOWN_ROWS + 1))));
    let (consumer, outcome) = lane(first_rows, Assertion { message, grid: Grid::new(schema) });
    (consumer, outcome.boxed())
}
