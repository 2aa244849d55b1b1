//! What writing and reading multi-record files share: the layout as a job gives it, its SQL, and its control totals.

mod formula;
mod groups;
mod spec;
mod totals;

pub(crate) use self::formula::{Formula, Scope, Slot};
pub(crate) use self::groups::{Groups, Step, steps};
pub(crate) use self::spec::{Content, LINES, Purpose, Spec};
pub(crate) use self::totals::{Tally, Totals};
