//! What a run stores and overwrites, and what a failed one leaves.

use super::walk::Walk;
use crate::internal::Transaction;
use crate::testing::*;
use crate::{Buffer, Error, Param, Tensor};

/// For each node behind `root`, inputs first: `s` if it is stored, `o` if it is an input that may be
/// overwritten, `i` for any other input, and `-` if it is only computed.
fn decisions(root: &Tensor) -> String {
    let mut walk = Walk::default();
    walk.add(root);
    walk.decide();
    let letters = walk.entries.iter().map(|x| match (x.is_input, x.overwritable, x.store) {
        (true, true, _) => 'o',
        (true, false, _) => 'i',
        (false, _, true) => 's',
        (false, _, false) => '-',
    });
    letters.collect()
}

#[test]
fn a_held_value_is_stored_and_a_held_input_is_kept() {
    let x = stored(&[4], &idle());
    let middle = x.exp();
    let root = middle.sin();
    assert_eq!(decisions(&root), "iss");
    drop(middle);
    assert_eq!(decisions(&root), "i-s");
    drop(x);
    assert_eq!(decisions(&root), "o-s");
}

#[test]
fn a_held_view_has_its_source_stored() {
    let view = stored(&[2, 2], &idle()).exp().t();
    assert_eq!(decisions(&view.sin()), "os-s");
}

#[test]
fn memory_that_two_tensors_share_is_not_overwritten() {
    let x = stored(&[4], &idle());
    let root = x.detach().exp();
    assert_eq!(decisions(&root), "is");
    drop(x);
    assert_eq!(decisions(&root), "os");
}

#[test]
fn the_tape_keeps_what_its_rules_read_while_it_lives() {
    let leaf = stored(&[4], &idle()).requires_grad();
    // The sine's rule reads its input, and a negation's reads nothing.
    let root = -(-&leaf).sin();
    drop(leaf);
    assert_eq!(decisions(&root), "is-s");
    let detached = root.detach();
    drop(root);
    assert_eq!(decisions(&detached), "o---s");
}

#[test]
fn work_that_cannot_run_stays_pending_and_takes_no_write_with_it() {
    let (device, script) = scripted();
    let buffer = Buffer::new(&stored(&[3], &device));
    buffer.set(&buffer.value().exp());
    let result = stored(&[7], &device).exp();
    script.lock().refused_size = Some(7);
    assert!(result.realize().is_err());
    assert_eq!(device.stats().runs, 1, "the write has run by itself");
    assert!(has_run(&buffer.value()));
    script.lock().refused_size = None;
    result.realize().unwrap();
}

#[test]
fn a_step_that_cannot_run_is_called_off_whole_and_reported_once() {
    let (device, script) = scripted();
    let params = [3, 7].map(|size| Param::new(&stored(&[size], &device)));
    script.lock().refused_size = Some(7);
    let mut step = Transaction::empty();
    params.iter().for_each(|param| step.write(param, &param.value().exp()));
    assert!(step.commit().is_err());
    assert!(params.iter().all(|param| has_run(&param.value())));
    assert_eq!(device.stats().runs, 0);
}

#[test]
fn a_late_fault_calls_off_its_step_and_those_after_it_but_none_before() {
    let (device, script) = scripted();
    script.lock().delay = 3;
    let param = Param::new(&stored(&[1], &device));
    let step = || {
        let mut step = Transaction::empty();
        step.write(&param, &(param.value() + looked_up(&device)));
        step.commit()
    };
    let mut outcomes = vec![step().unwrap()];
    script.lock().failing_trap = Some(0);
    outcomes.extend([(); 3].map(|()| step().unwrap()));
    assert!(matches!(step(), Err(Error::IndexOutOfRange { index: 99, .. })));
    outcomes.push(step().unwrap());
    device.synchronize().unwrap();
    let called_off: Vec<_> = outcomes.iter().map(|step| step.called_off().unwrap()).collect();
    assert_eq!(called_off, [false, true, true, true, false]);
}

#[test]
fn a_fault_spoils_only_what_rests_on_its_check() {
    for delay in [0, 3] {
        let (device, script) = scripted();
        script.lock().delay = delay;
        script.lock().failing_trap = Some(1);
        let [good, bad] = [(); 2].map(|()| looked_up(&device));
        let _ = crate::realize(&[&good, &bad]);
        let later = &good + &bad;
        let _ = later.realize();
        assert!(good.item().is_ok() && bad.item().is_err() && later.item().is_err());
    }
}
