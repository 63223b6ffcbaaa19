//! Putting Ctrl-C off until the run is saved.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;
use wgrad_core::{Error, Result};

/// Whether a signal ends the process at once: nobody is catching, or one has been caught already.
static IS_FATAL: LazyLock<Arc<AtomicBool>> = LazyLock::new(|| Arc::new(AtomicBool::new(true)));
/// How many are catching.
static CATCHERS: Mutex<usize> = Mutex::new(0);

/// While this lives, a first Ctrl-C or `SIGTERM` only asks the program to stop. A second ends it.
#[derive(Debug)]
#[must_use = "signals end the process again as soon as this is dropped"]
pub struct Interrupt(());

impl Interrupt {
    /// Starts catching.
    pub fn catch() -> Result<Self> {
        static HANDLERS: LazyLock<std::io::Result<()>> = LazyLock::new(|| {
            [SIGINT, SIGTERM].into_iter().try_for_each(|signal| {
                flag::register_conditional_default(signal, IS_FATAL.clone())?;
                flag::register(signal, IS_FATAL.clone()).map(drop)
            })
        });
        if let Err(error) = &*HANDLERS {
            return Err(Error::invalid(format!("Ctrl-C cannot be caught: {error}")));
        }
        count_catchers(1);
        Ok(Self(()))
    }

    /// Whether a signal has come.
    pub fn is_requested(&self) -> bool {
        IS_FATAL.load(SeqCst)
    }
}

impl Drop for Interrupt {
    fn drop(&mut self) {
        count_catchers(-1);
    }
}

fn count_catchers(change: isize) {
    let mut count = CATCHERS.lock().unwrap_or_else(PoisonError::into_inner);
    let before = *count;
    *count = before.saturating_add_signed(change);
    if before == 0 || *count == 0 {
        IS_FATAL.store(*count == 0, SeqCst);
    }
}
