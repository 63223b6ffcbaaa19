//! What was computed from a bad index never reads as numbers, and everything else does.

use wgrad::prelude::*;

use crate::common::*;

fn pick(index: i32, device: &Device) -> Tensor {
    vector(&[10.0, 20.0], device).index_select(0, &labels(&[index], device))
}

#[track_caller]
fn assert_spoilt(x: &Tensor, index: i32) {
    for _ in 0..2 {
        assert_mentions(x.to_vec::<f32>().unwrap_err(), &[&format!("index {index} ")]);
    }
    assert!(x.realize().is_err() && x.to(&cpu()).item().is_err());
}

#[test]
fn a_bad_result_and_all_that_follows_from_it_fail_at_every_read() {
    for device in devices() {
        let bad = pick(2, &device);
        let _ = bad.realize();
        let chain: Vec<_> = (0..6)
            .scan(bad.clone(), |last, _| {
                *last = &*last + pick(0, &device);
                let _ = last.realize();
                Some(last.clone())
            })
            .collect();
        for x in chain.iter().rev().chain([&bad, &bad.detach(), &bad.clamp(0, 1)]) {
            assert_spoilt(x, 2);
        }
        device.synchronize().unwrap();
    }
}

#[test]
fn good_results_read_whatever_ran_before_or_beside_them() {
    for device in devices() {
        let all = [5, 0, -3, 1, 7, 1].map(|index| pick(index, &device));
        let _ = wgrad::realize(&[&all[0], &all[1], &all[2]]);
        all[3..].iter().for_each(|x| drop(x.realize()));
        assert_eq!([1, 3, 5].map(|at| all[at].item().unwrap()), [10.0, 20.0, 20.0]);
        [(0, 5), (2, -3), (4, 7)].iter().for_each(|&(at, index)| assert_spoilt(&all[at], index));
    }
}

#[test]
fn a_bad_read_calls_off_no_write_that_has_no_part_in_it() {
    for device in devices() {
        let (bad, buffer) = (pick(2, &device), Buffer::new(&vector(&[0.0], &device)));
        buffer.set(&(pick(1, &device) + 1));
        assert_spoilt(&bad, 2);
        assert_eq!(values(&buffer.value()), [21.0]);

        buffer.set(&pick(2, &device));
        assert!(buffer.value().item().is_err());
        buffer.set(&bad);
        assert!(buffer.value().item().is_err());
        assert_eq!(values(&buffer.value()), [21.0], "on {device}");
    }
}

#[test]
fn a_step_refuses_a_loss_that_has_failed_to_read() {
    for device in devices() {
        let weight = Param::new(&vector(&[1.0], &device));
        let loss = (weight.value() * pick(2, &device)).sum(..);
        assert!(loss.item().is_err());
        assert!(SGD::new(&weight, 1.0).step(loss.backward()).and(device.synchronize()).is_err());
        assert_eq!(values(&weight.value()), [1.0], "on {device}");
    }
}

#[test]
fn one_threads_bad_labels_do_not_touch_anothers_reads_and_steps() {
    for device in backends() {
        let weights = [(); 2].map(|()| Param::new(&vector(&[0.0], &device)));
        let descend = |weight: &Param, index: i32| {
            SGD::new(weight, 1.0).step((weight.value() * pick(index, &device)).sum(..).backward())
        };
        std::thread::scope(|scope| {
            scope.spawn(|| {
                for _ in 0..100 {
                    let bad = pick(9, &device);
                    let _ = bad.realize();
                    assert_spoilt(&bad, 9);
                    assert!(descend(&weights[0], 2).and(device.synchronize()).is_err());
                }
            });
            for _ in 0..100 {
                descend(&weights[1], 0).unwrap();
                assert_eq!(values(&pick(1, &device)), [20.0]);
                assert_eq!(values(&weights[0].value()), [0.0]);
                device.synchronize().unwrap();
            }
        });
        assert_eq!(values(&weights[1].value()), [-1000.0], "on {device}");
    }
}

#[test]
fn the_error_of_a_thread_that_has_ended_is_not_lost() {
    for device in backends() {
        let weight = Param::new(&vector(&[1.0], &device));
        let (own, handle) = (weight.clone(), device.clone());
        std::thread::spawn(move || own.set(&pick(2, &handle))).join().unwrap();
        assert!(weight.value().item().is_err());
        assert_eq!(values(&weight.value()), [1.0]);
    }
}
