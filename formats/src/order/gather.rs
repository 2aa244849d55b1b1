//! Makes one batch out of parts of others. A column is first copied end to end, which brings it into the cache in
//! the order that memory is fastest in, and its rows are picked from there.
//!
//! Each function takes parts with the same columns, none of them empty, and gives only their first `width` columns.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;

use super::column::{Column, Values};
use super::{Block, Part, sort};
use crate::{Error, Result};

fn rows_of(parts: &[Part]) -> usize {
    parts.iter().map(|part| part.rows.len()).sum()
}

fn concat(parts: &[Part], column: usize) -> Result<Column> {
    Column::concat(parts.iter().map(|part| (&part.block.columns[column], part.rows.clone())))
}

fn part(like: &Part, width: usize, rows: usize, column: impl FnMut(usize) -> Result<Column>) -> Result<Part> {
    let schema = match &like.block.schema {
        schema if schema.fields().len() == width => schema.clone(),
        schema => Arc::new(Schema::new(&schema.fields()[..width])),
    };
    let (columns, keys) = ((0..width).map(column).collect::<Result<_>>()?, like.block.keys.clone());
    Ok(Part::whole(Arc::new(Block { schema, rows, columns, keys })))
}

/// The parts, one after the other.
pub fn concatenated(parts: &[Part], width: usize) -> Result<RecordBatch> {
    let rows = rows_of(parts);
    let whole = part(&parts[0], width, rows, |column| match concat(parts, column)? {
        // arrow may leave stray bits after the last row, and these would show in a file.
        other if matches!(other.values(), Values::Other(_)) => other.take(&Vec::from_iter(0..rows as u32), false),
        column => Ok(column),
    });
    Ok(whole?.batch())
}

fn sort(parts: &[Part], width: usize, limit: usize) -> Result<Part> {
    let (rows, keys) = (rows_of(parts), &parts[0].block.keys);
    if rows >= sort::MOST_ROWS {
        return Err(Error::new(format!("a batch of {rows} rows is too large to sort")));
    }
    let columns = keys.iter().map(|key| Ok(concat(parts, key.column)?.into_key())).collect::<Result<Vec<_>>>()?;
    let mut order = sort::order(&Vec::from_iter(columns.iter().zip(keys.iter().map(|key| key.options))), rows);
    order.truncate(limit);
    part(&parts[0], width, order.len(), |column| match keys.iter().position(|key| key.column == column) {
        Some(key) => columns[key].take(&order, false),
        None => concat(parts, column)?.take(&order, false),
    })
}

/// The first `limit` rows by their keys. Ties keep their order.
pub fn sorted(parts: &[Part], width: usize, limit: usize) -> Result<RecordBatch> {
    Ok(sort(parts, width, limit)?.batch())
}

/// As [`sorted`], for rows that are yet to be merged: long texts stay in the buffers of `parts`, and keep those alive.
pub fn sorted_run(parts: &[Part]) -> Result<Part> {
    sort(parts, parts[0].block.columns.len(), usize::MAX)
}

/// As [`sorted`], for parts that are each in order.
pub fn merged(parts: &[Part], width: usize) -> Result<RecordBatch> {
    match Part::follow_on(parts) {
        true => concatenated(parts, width),
        false => sorted(parts, width, usize::MAX),
    }
}

/// These rows of the part's block, copied.
pub fn picked(from: &Part, width: usize, rows: impl Iterator<Item = usize>) -> Result<RecordBatch> {
    let rows = Vec::from_iter(rows.map(|row| row as u32));
    Ok(part(from, width, rows.len(), |column| from.block.columns[column].take(&rows, false))?.batch())
}
