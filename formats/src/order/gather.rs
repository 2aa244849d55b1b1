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

/// The keys' columns end to end, and the numbers of their rows in order.
fn order(parts: &[Part]) -> Result<(Vec<Column>, Vec<u32>)> {
    let (rows, keys) = (rows_of(parts), &parts[0].block.keys);
    if rows >= sort::MOST_ROWS {
        return Err(Error::new(format!("a batch of {rows} rows is too large to sort")));
    }
    let columns = keys.iter().map(|key| Ok(concat(parts, key.column)?.into_key())).collect::<Result<Vec<_>>>()?;
    let order = sort::order(&Vec::from_iter(columns.iter().zip(keys.iter().map(|key| key.options))), rows);
    Ok((columns, order))
}

fn gather(parts: &[Part], width: usize, keys: &[Column], order: &[u32]) -> Result<Part> {
    part(&parts[0], width, order.len(), |column| {
        match parts[0].block.keys.iter().position(|key| key.column == column) {
            Some(key) => keys[key].take(order, false),
            None => concat(parts, column)?.take(order, false),
        }
    })
}

/// The rows in this order as stretches of the parts, if those are long enough to be worth copying whole.
fn stretches(parts: &[Part], order: &[u32]) -> Option<Vec<Part>> {
    const WORTH_COPYING: usize = 24;
    let breaks = order.iter().zip(&order[1..]).filter(|(row, next)| **row + 1 != **next).count();
    if (breaks + 1) * WORTH_COPYING > order.len() {
        return None;
    }
    let ends =
        Vec::from_iter(parts.iter().scan(0, |end, part| Some(*end + part.rows.len()).inspect(|next| *end = *next)));
    let mut stretches = Vec::new();
    for rows in order.chunk_by(|row, next| row + 1 == *next) {
        let (mut at, stop) = (rows[0] as usize, rows[0] as usize + rows.len());
        while at < stop {
            let number = ends.partition_point(|&end| end <= at);
            let (Part { block, rows }, count) = (&parts[number], ends[number].min(stop) - at);
            let start = rows.end - (ends[number] - at);
            stretches.push(Part { block: block.clone(), rows: start..start + count });
            at += count;
        }
    }
    Some(stretches)
}

/// The first `limit` rows by their keys. Ties keep their order.
pub fn sorted(parts: &[Part], width: usize, limit: usize) -> Result<RecordBatch> {
    let (keys, order) = order(parts)?;
    Ok(gather(parts, width, &keys, &order[..limit.min(order.len())])?.batch())
}

/// As [`sorted`], for rows that are yet to be merged: long texts stay in the buffers of `parts`, and keep those alive.
pub fn sorted_run(parts: &[Part]) -> Result<Part> {
    let (keys, order) = order(parts)?;
    gather(parts, parts[0].block.columns.len(), &keys, &order)
}

/// As [`sorted`], for parts that are each in order.
pub fn merged(parts: &[Part], width: usize) -> Result<RecordBatch> {
    if Part::follow_on(parts) {
        return concatenated(parts, width);
    }
    let (keys, order) = order(parts)?;
    match stretches(parts, &order) {
        Some(stretches) => concatenated(&stretches, width),
        None => Ok(gather(parts, width, &keys, &order)?.batch()),
    }
}

/// These rows of the part's block, copied.
pub fn picked(from: &Part, width: usize, rows: impl Iterator<Item = usize>) -> Result<RecordBatch> {
    let rows = Vec::from_iter(rows.map(|row| row as u32));
    Ok(part(from, width, rows.len(), |column| from.block.columns[column].take(&rows, false))?.batch())
}
