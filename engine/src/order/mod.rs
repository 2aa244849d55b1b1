//! Sorting, merging and joining rows by their keys.
//!
//! Each operator has a light part that runs in order and decides which rows make the next batch, and leaves the making
//! of that batch to the pool as a morsel. So all cores work, and the rows still come out in one order.

mod census;
mod check;
mod exec;
mod joiner;
mod keys;
mod layout;
mod logical;
mod merger;
mod run;
mod sorter;

use futures::stream::BoxStream;
use rawflow_formats::order::Part;

pub(crate) use self::census::GroupLimit;
pub(crate) use self::check::{Claim, checked};
pub(crate) use self::exec::{Operation, OrderExec, Sorting};
pub(crate) use self::joiner::{Join, NullKeys};
pub(crate) use self::keys::{
    comparable, duplicate_key, has_order, key_of, known_order, resolve, shown_key, sort_exprs,
};
pub(crate) use self::layout::Layout;
pub(crate) use self::logical::{JoinKey, Planning, grouped, joined, mixes_sides, sorted, unique};
pub(crate) use self::merger::merge;
pub(crate) use self::sorter::sort;
use crate::Result;

/// Rows in the [`Layout`] of an operator. No part is empty.
pub(crate) type Parts = BoxStream<'static, Result<Part>>;
