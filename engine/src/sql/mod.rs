//! SQL as rawflow speaks it, on DataFusion.

mod concat;
mod exact;
mod order;
mod query;
mod session;
mod spelling;

pub(crate) use query::{Query, Relation};
pub(crate) use session::Session;
