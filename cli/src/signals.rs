//! Ctrl-C and SIGTERM take back what a run has begun, and then end the process as the signal would have.

use std::sync::Mutex;

use rawflow_engine::Result;

/// Held from the moment that a signal comes.
static STOPPING: Mutex<()> = Mutex::new(());

#[cfg(unix)]
pub fn clean_up_on_them() -> Result<()> {
    use std::io::Write;

    use signal_hook::consts::{SIGINT, SIGTERM};

    let mut signals = signal_hook::iterator::Signals::new([SIGINT, SIGTERM])
        .map_err(|error| rawflow_engine::Error::from_io(&error))?;
    let die = |signal| _ = signal_hook::low_level::emulate_default_handler(signal);
    std::thread::spawn(move || {
        let Some(first) = signals.forever().next() else { return };
        let _stopping = STOPPING.lock();
        // A second signal does not wait. The next run then clears up.
        std::thread::spawn(move || signals.forever().for_each(die));
        rawflow_engine::abandon();
        let _ = writeln!(std::io::stderr(), "error: interrupted");
        die(first);
    });
    Ok(())
}

/// Elsewhere the next run clears up.
#[cfg(not(unix))]
pub fn clean_up_on_them() -> Result<()> {
    Ok(())
}

/// An error that the clearing up caused is not worth reporting, and must not end the process before that is done.
pub fn wait_if_one_came() {
    drop(STOPPING.lock());
}
