use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use crate::{Error, Result};

/// The meaning of a panic that no input should cause.
pub(crate) const BUG: &str = "rawflow has a bug";

thread_local!(static CATCHING: Cell<bool> = const { Cell::new(false) });

/// Turns a panic into an error that starts with `meaning`. arrow and parquet panic on some damaged files.
pub(crate) fn catch_panic<T>(meaning: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
    static QUIET_HOOK: Once = Once::new();
    QUIET_HOOK.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if !CATCHING.get() {
                usual(panic);
            }
        }));
    });
    let outer = CATCHING.replace(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(work));
    CATCHING.set(outer);
    outcome.unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(Error::failed(format!("{meaning}: {}", text.unwrap_or("no reason was given"))))
    })
}
