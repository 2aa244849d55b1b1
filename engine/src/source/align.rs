//! Lines up the columns of several files by name.

use std::collections::HashMap;

use crate::names::fold;

/// The columns of all the files seen so far.
#[derive(Default)]
pub(crate) struct Alignment {
    pub names: Vec<String>,
    exact: HashMap<String, usize>,
    folded: HashMap<String, usize>,
}

impl Alignment {
    /// Gives the table's column for each of a file's. An exact spelling goes before one in another letter case.
    pub fn add(&mut self, names: &[impl AsRef<str>]) -> Vec<usize> {
        let mut taken = vec![false; self.names.len() + names.len()];
        let mut take =
            |column: Option<&usize>| column.copied().filter(|&column| !std::mem::replace(&mut taken[column], true));
        let exact: Vec<_> = names.iter().map(|name| take(self.exact.get(name.as_ref()))).collect();
        let mut columns = Vec::new();
        for (name, exact) in names.iter().map(AsRef::as_ref).zip(exact) {
            columns.push(exact.or_else(|| take(self.folded.get(&fold(name)))).unwrap_or_else(|| {
                let column = self.names.len();
                take(Some(&column));
                self.names.push(name.into());
                self.exact.entry(name.into()).or_insert(column);
                self.folded.entry(fold(name)).or_insert(column);
                column
            }));
        }
        columns
    }
}
