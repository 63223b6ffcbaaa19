//! Putting Ctrl-C off until the run is saved.
//!
//! Signal crates never take their handler away again, so after them a signal could either always end
//! the process or never. This puts back whatever the program had.

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering::SeqCst};
use std::sync::{Mutex, PoisonError};

use wgrad_core::{Error, Result};

use self::disposition::Disposition;

const SIGNALS: [c_int; 2] = [libc::SIGINT, libc::SIGTERM];
const NO_SIGNAL: c_int = 0;

static IS_CATCHING: AtomicBool = AtomicBool::new(false);
/// The signal that has been put off.
static PENDING: AtomicI32 = AtomicI32::new(NO_SIGNAL);
/// Whether the program has been told of that signal.
static IS_SEEN: AtomicBool = AtomicBool::new(false);
static CATCHERS: Mutex<Catchers> = Mutex::new(Catchers { count: 0, earlier: Vec::new() });

struct Catchers {
    count: usize,
    /// What each signal did before the first of them.
    earlier: Vec<(c_int, Disposition)>,
}

/// While this lives, a first Ctrl-C or `SIGTERM` only asks the program to stop. A second ends it.
///
/// Once it is dropped, signals do what they did before. One that was put off then goes to the
/// program's own handler. With no such handler it ends the process, unless [`Self::is_requested`]
/// has reported it.
#[derive(Debug)]
#[must_use = "signals are no longer put off once this is dropped"]
pub struct Interrupt(());

impl Interrupt {
    /// Starts catching.
    pub fn catch() -> Result<Self> {
        let mut catchers = CATCHERS.lock().unwrap_or_else(PoisonError::into_inner);
        if catchers.count == 0 {
            IS_SEEN.store(false, SeqCst);
            PENDING.store(NO_SIGNAL, SeqCst);
            IS_CATCHING.store(true, SeqCst);
            for signal in SIGNALS {
                match Disposition::calling(on_signal).install(signal) {
                    Ok(earlier) => catchers.earlier.push((signal, earlier)),
                    Err(error) => {
                        stop_catching(&mut catchers);
                        return Err(Error::invalid(format!("Ctrl-C cannot be caught: {error}")));
                    }
                }
            }
        }
        catchers.count += 1;
        Ok(Self(()))
    }

    /// Whether a signal has come.
    pub fn is_requested(&self) -> bool {
        let has_come = PENDING.load(SeqCst) != NO_SIGNAL;
        IS_SEEN.fetch_or(has_come, SeqCst);
        has_come
    }
}

impl Drop for Interrupt {
    fn drop(&mut self) {
        let mut catchers = CATCHERS.lock().unwrap_or_else(PoisonError::into_inner);
        catchers.count -= 1;
        if catchers.count > 0 {
            return;
        }
        let undelivered = stop_catching(&mut catchers);
        drop(catchers);
        if let Some(signal) = undelivered {
            // SAFETY: this runs whatever the program chose for the signal, as the system would have.
            unsafe { libc::raise(signal) };
        }
    }
}

/// Puts the earlier dispositions back. Returns a signal that has yet to reach one of them.
fn stop_catching(catchers: &mut Catchers) -> Option<c_int> {
    let ours = Disposition::calling(on_signal).handler();
    // A handler that the program has installed since stays, and has had its signals.
    catchers.earlier.retain(|&(signal, _)| Disposition::of(signal).handler() == ours);
    for (signal, earlier) in &catchers.earlier {
        // It was installed before, so it is valid.
        let _ = earlier.install(*signal);
    }
    IS_CATCHING.store(false, SeqCst);
    let pending = PENDING.load(SeqCst);
    let (_, earlier) = catchers.earlier.drain(..).find(|&(signal, _)| signal == pending)?;
    (earlier.handler() != libc::SIG_DFL || !IS_SEEN.load(SeqCst)).then_some(pending)
}

extern "C" fn on_signal(signal: c_int) {
    // A handler that was installed on top of this one may go on calling it.
    if !IS_CATCHING.load(SeqCst) {
        return;
    }
    let is_second = PENDING.swap(signal, SeqCst) != NO_SIGNAL;
    if is_second {
        // SAFETY: both may be called in a handler, and the default action is valid for any signal.
        unsafe {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
    } else if cfg!(windows) {
        // There a handler is taken away each time that it is called.
        let _ = Disposition::calling(on_signal).install(signal);
    }
}

#[cfg(unix)]
mod disposition {
    use std::ffi::c_int;
    use std::{io, ptr};

    /// What a signal does.
    pub struct Disposition(libc::sigaction);

    impl Disposition {
        fn default_action() -> Self {
            // SAFETY: it is plain C data, whose zeros are the default action with an empty mask.
            Self(unsafe { std::mem::zeroed() })
        }

        /// `handler` must do only what is safe in a signal handler.
        pub fn calling(handler: extern "C" fn(c_int)) -> Self {
            let mut own = Self::default_action();
            own.0.sa_sigaction = handler as libc::sighandler_t;
            own.0.sa_flags = libc::SA_RESTART as _;
            own
        }

        pub fn of(signal: c_int) -> Self {
            let mut current = Self::default_action();
            // SAFETY: with no new action, this only fills in the struct.
            unsafe { libc::sigaction(signal, ptr::null(), &mut current.0) };
            current
        }

        pub fn handler(&self) -> libc::sighandler_t {
            self.0.sa_sigaction
        }

        /// Returns the one that it replaces.
        pub fn install(&self, signal: c_int) -> io::Result<Self> {
            let mut earlier = Self::default_action();
            // SAFETY: both structs are valid, and the action is the system's or from `calling`.
            let status = unsafe { libc::sigaction(signal, &self.0, &mut earlier.0) };
            if status == 0 { Ok(earlier) } else { Err(io::Error::last_os_error()) }
        }
    }
}

#[cfg(windows)]
mod disposition {
    use std::ffi::c_int;
    use std::io;

    /// What a signal does.
    pub struct Disposition(libc::sighandler_t);

    impl Disposition {
        /// `handler` must do only what is safe in a signal handler.
        pub fn calling(handler: extern "C" fn(c_int)) -> Self {
            Self(handler as libc::sighandler_t)
        }

        pub fn of(signal: c_int) -> Self {
            // SAFETY: `SIG_GET` only asks.
            Self(unsafe { libc::signal(signal, libc::SIG_GET) })
        }

        pub fn handler(&self) -> libc::sighandler_t {
            self.0
        }

        /// Returns the one that it replaces.
        pub fn install(&self, signal: c_int) -> io::Result<Self> {
            // SAFETY: the action is the system's, or from `calling`.
            let earlier = unsafe { libc::signal(signal, self.0) };
            if earlier == libc::SIG_ERR as libc::sighandler_t {
                return Err(io::Error::last_os_error());
            }
            Ok(Self(earlier))
        }
    }
}
