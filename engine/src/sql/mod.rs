//! SQL as rawflow speaks it, on DataFusion.

mod concat;
mod exact;
mod order;
mod query;
mod session;
mod spelling;
mod using;

pub(crate) use query::{Query, Relation};
pub(crate) use session::Session;
