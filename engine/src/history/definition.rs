//! What a history holds of each row.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};

use super::{DELETED, DIGEST, ID, PERIOD, REPLACES, START, time_type};
use crate::names;

#[derive(Debug, Clone, PartialEq, Default)]
pub(crate) struct Definition {
    /// A column keeps its place for good.
    pub columns: Vec<Field>,
    pub key: Vec<String>,
    pub untracked: Vec<String>,
}

impl Definition {
    pub fn own_columns() -> [Field; 5] {
        let types = [DataType::Int64, DataType::Int64, time_type(), DataType::Boolean, DataType::Binary];
        let mut names = [ID, REPLACES, START, DELETED, DIGEST].into_iter();
        types.map(|data_type| Field::new(names.next().unwrap_or_default(), data_type, true))
    }

    /// The source's columns, and then the history's own.
    pub fn schema(&self) -> SchemaRef {
        Arc::new(Schema::new([&self.columns[..], &Self::own_columns()].concat()))
    }

    /// The columns that tell one key's rows from another's.
    pub fn identity(&self) -> Vec<String> {
        if self.key.is_empty() { vec![DIGEST.into()] } else { self.key.clone() }
    }

    /// Whether a tombstone has a value in this column.
    pub fn is_in_tombstones(&self, column: &str) -> bool {
        self.key.is_empty()
            || self.key.iter().any(|key| key == column)
            || [ID, REPLACES, START, DELETED].contains(&column)
    }

    /// Whether rows that were stored as `old` have other values or digests now.
    pub fn outdates(&self, old: &Self) -> bool {
        let is_untracked = |of: &Self, column: &Field| of.untracked.contains(column.name());
        old.columns
            .iter()
            .zip(&self.columns)
            .any(|(was, is)| was != is || is_untracked(old, was) != is_untracked(self, is))
    }

    /// The columns' names beside `startdate` and `enddate`, to which a column of the source gives way.
    pub fn names_in_history(&self) -> Vec<String> {
        let mut taken = self.columns.iter().map(|column| column.name().clone()).collect();
        let name = |column: &Field| match PERIOD.contains(&&*names::fold(column.name())) {
            true => names::distinct(&format!("source_{}", column.name()), &mut taken),
            false => column.name().clone(),
        };
        self.columns.iter().map(name).collect()
    }
}
