//! Ctrl-C and `SIGTERM`. Each case runs in a process of its own, since handlers are a process's.

use std::ffi::c_int;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use libc::{SIGINT, SIGTERM};
use wgrad::Error;
use wgrad::train::{Event, Fitted, Interrupt, read_checkpoint};

use super::*;
use crate::common::*;

const IS_CHILD: &str = "WGRAD_SIGNAL_TEST";
const SURVIVED: &str = "so far, so good";

/// Runs the calling test again in a new process, which does `case` and must end by that `signal`.
///
/// A case that is to die calls [`survived`] just before.
fn in_own_process(signal: Option<c_int>, case: impl FnOnce()) {
    if std::env::var_os(IS_CHILD).is_some() {
        case();
        return survived();
    }
    let thread = std::thread::current();
    let output = Command::new(std::env::current_exe().unwrap())
        .args(["--exact", thread.name().unwrap(), "--nocapture"])
        .env(IS_CHILD, "1")
        .output()
        .unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.signal(), signal, "{stderr}");
    assert_eq!(stderr.matches(SURVIVED).count(), 1, "{stderr}");
}

fn survived() {
    eprintln!("{SURVIVED}");
}

/// Returns once the signal has been handled.
fn raise(signal: c_int) {
    signal_hook::low_level::raise(signal).unwrap();
}

fn own_flag(signal: c_int) -> Arc<AtomicBool> {
    let flag = Arc::new(AtomicBool::new(false));
    signal_hook::flag::register(signal, flag.clone()).unwrap();
    flag
}

/// Two epochs of two steps, which call `at` with each of the eight moments of a run, from 1.
fn fit(folder: &std::path::Path, at: impl Fn(usize)) -> (Vec<Vec<u32>>, wgrad::Result<Fitted>) {
    let device = cpu();
    device.seed(0);
    let data = images(&device);
    let model = model(&device);
    let moments = AtomicUsize::new(0);
    let next_moment = || at(moments.fetch_add(1, SeqCst) + 1);
    let outcome = Trainer::new(2).batch_size(11).folder(folder).resume(true).fit_with(
        &model,
        &mut Adam::new(&model, 0.1),
        &data,
        |x, y| cross_entropy(&model.forward(x), y),
        || {
            next_moment();
            evaluate(&model, &data)
        },
        |_: Event| {
            next_moment();
            Ok(())
        },
    );
    (state_bits(&model), outcome)
}

fn fit_elsewhere(at: impl Fn(usize)) -> wgrad::Result<Fitted> {
    fit(tempfile::tempdir().unwrap().path(), at).1
}

#[test]
fn a_signal_at_any_moment_saves_the_run_and_is_reported() {
    in_own_process(None, || {
        let (unbroken, _) = fit(tempfile::tempdir().unwrap().path(), |_| {});
        for (moment, steps) in (1..=8).zip([1, 2, 2, 2, 3, 4, 4, 4]) {
            let folder = tempfile::tempdir().unwrap();
            let (_, outcome) = fit(folder.path(), |now| {
                if now == moment {
                    raise([SIGINT, SIGTERM][moment % 2]);
                }
            });
            let Err(Error::Interrupted { checkpoint }) = outcome else {
                panic!("{outcome:?} at moment {moment}")
            };
            let state = read_checkpoint(checkpoint, &cpu()).unwrap();
            assert_eq!(state.count("progress.steps").unwrap(), steps);
            let (resumed, outcome) = fit(folder.path(), |_| {});
            assert!(outcome.is_ok() && resumed == unbroken);
        }
    });
}

#[test]
fn with_no_handler_a_signal_after_a_run_ends_the_process() {
    in_own_process(Some(SIGTERM), || {
        fit_elsewhere(|_| {}).unwrap();
        survived();
        raise(SIGTERM);
    });
}

#[test]
fn a_second_signal_ends_the_process() {
    in_own_process(Some(SIGTERM), || {
        let _interrupt = Interrupt::catch().unwrap();
        raise(SIGINT);
        survived();
        raise(SIGTERM);
    });
}

#[test]
fn a_signal_that_nobody_asked_about_is_only_put_off() {
    in_own_process(Some(SIGTERM), || {
        let interrupt = Interrupt::catch().unwrap();
        raise(SIGTERM);
        survived();
        drop(interrupt);
    });
}

#[test]
fn a_handler_from_before_a_run_gets_its_signal_after_the_save_and_decides_later_ones() {
    static CALLS: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn count(_: c_int) {
        CALLS.fetch_add(1, SeqCst);
    }
    in_own_process(None, || {
        // SAFETY: the handler only adds to an atomic.
        unsafe { libc::signal(SIGTERM, count as extern "C" fn(c_int) as libc::sighandler_t) };
        let outcome = fit_elsewhere(|_| {
            raise(SIGTERM);
            assert_eq!(CALLS.load(SeqCst), 0);
        });
        assert!(matches!(outcome, Err(Error::Interrupted { .. })));
        raise(SIGTERM);
        raise(SIGTERM);
        assert_eq!(CALLS.load(SeqCst), 3);
    });
}

#[test]
fn a_handler_from_during_or_after_a_run_decides_and_later_runs_still_save() {
    in_own_process(None, || {
        let during = std::cell::OnceCell::new();
        fit_elsewhere(|_| drop(during.get_or_init(|| own_flag(SIGINT)).clone())).unwrap();
        let after = own_flag(SIGTERM);
        for (signal, flag) in [(SIGINT, during.get().unwrap()), (SIGTERM, &after)] {
            raise(signal);
            assert!(flag.swap(false, SeqCst));
            assert!(matches!(fit_elsewhere(|_| raise(signal)), Err(Error::Interrupted { .. })));
            assert!(flag.swap(false, SeqCst));
            raise(signal);
            assert!(flag.load(SeqCst));
        }
        fit_elsewhere(|_| {}).unwrap();
    });
}
