//! Checks a claimed order while the rows are read.
//!
//! Each morsel checks its own rows, and leaves its first and last in a ledger. Whichever completes an unbroken series
//! checks the joints in it. That is never a later morsel than the faulty one, so the error comes before the rows.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arrow::array::RecordBatch;
use parking_lot::Mutex;
use rawflow_formats::order::Part;

use super::Layout;
use crate::parallel::{Morsel, Morsels};
use crate::{Error, Result};

/// That some rows of a file are in order.
pub(crate) struct Claim {
    pub file: Arc<str>,
    pub keys: String,
    pub help: &'static str,
    pub rows_before: u64,
    /// Set once every row has been seen to be.
    pub is_proven: AtomicBool,
}

enum Entry {
    Rows { count: usize, ends: [Part; 2], first_out_of_order: Option<usize> },
    Empty,
    End,
}

#[derive(Default)]
struct Ledger {
    next: usize,
    waiting: BTreeMap<usize, Entry>,
    rows: u64,
    last: Option<Part>,
}

impl Ledger {
    fn enter(&mut self, number: usize, entry: Entry, claim: &Claim) -> Result<()> {
        self.waiting.insert(number, entry);
        while let Some(entry) = self.waiting.remove(&self.next) {
            match entry {
                Entry::Rows { count, ends: [first, last], first_out_of_order } => {
                    let is_behind = self.last.replace(last).is_some_and(|before| before.step_to(&first).is_gt());
                    if let Some(row) = is_behind.then_some(0).or(first_out_of_order) {
                        let row = claim.rows_before + self.rows + row as u64 + 1;
                        let message =
                            format!("not in the order of {}: row {row} belongs before row {}", claim.keys, row - 1);
                        let error = Error::failed(message).help(claim.help).at(format!("{}, row {row}", claim.file));
                        // Numbers are in another order once a later row has made their column text.
                        return Err(Error { depends_on_types: true, ..error });
                    }
                    self.rows += count as u64;
                }
                Entry::Empty => {}
                Entry::End => claim.is_proven.store(true, Relaxed),
            }
            self.next += 1;
        }
        Ok(())
    }
}

/// The same rows, widened to the layout, or an error at the first that is out of order.
pub(crate) fn checked(morsels: Morsels, layout: Arc<Layout>, claim: Arc<Claim>) -> Morsels {
    let shared = Arc::new((layout, claim, Mutex::new(Ledger::default())));
    Box::new(morsels.map(Some).chain([None]).enumerate().map(move |(number, morsel)| -> Morsel {
        let shared = shared.clone();
        Box::new(move || {
            let (layout, claim, ledger) = &*shared;
            let (entry, batch) = match morsel.map(|morsel| layout.widen(&morsel()?)).transpose()? {
                Some(part) if part.rows.is_empty() => (Entry::Empty, part.batch()),
                Some(part) => {
                    let (count, ends) = (part.rows.len(), [layout.copy(&part.first())?, layout.copy(&part.last())?]);
                    (Entry::Rows { count, ends, first_out_of_order: part.first_out_of_order() }, part.batch())
                }
                None => (Entry::End, RecordBatch::new_empty(layout.stored.clone())),
            };
            ledger.lock().enter(number, entry, claim)?;
            Ok(batch)
        })
    }))
}
