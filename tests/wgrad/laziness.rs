//! Recording, caching and reuse of memory must never show in a result.

use wgrad::prelude::*;

use crate::common::*;

#[test]
fn a_cached_plan_takes_any_scalar_and_offset() {
    for device in backends() {
        let x = vector(&[1.0, 2.0, 3.0, 4.0, 5.0, 6.0], &device);
        let run = |scale: f32, start: usize| bits(&(x.narrow(0, start, 2) * scale));
        run(2.0, 0);
        let warm = device.stats();
        for (scale, start) in
            [(3.0, 1), (1.0, 4), (1.0 + f32::EPSILON, 3), (f32::INFINITY, 2), (0.0, 0)]
        {
            assert_eq!(
                run(scale, start),
                [1, 2].map(|i| ((start + i) as f32 * scale).to_bits()),
                "on {device}"
            );
        }
        assert!(run(f32::NAN, 1).into_iter().all(|bits| f32::from_bits(bits).is_nan()));
        assert_eq!(
            (device.stats().plans_built, device.stats().shaders_compiled),
            (warm.plans_built, warm.shaders_compiled)
        );
    }
}

#[test]
fn a_plan_is_not_reused_for_another_type_layout_or_aliasing() {
    for device in backends() {
        let matrix = |values: [f32; 4]| Tensor::from_slice(&values, [2, 2], &device);
        let (a, b) = (matrix([1.0, 2.0, 3.0, 4.0]), matrix([10.0, 20.0, 30.0, 40.0]));
        let transposed = b.t();
        transposed.realize().unwrap();
        let integers = Tensor::from_slice(&[1, 2, 3, 4], [2, 2], &device);
        let bytes = Tensor::from_slice(&[5u8, 6, 7, 8], [2, 2], &device);
        assert_eq!(values(&(&a - &b)), [-9.0, -18.0, -27.0, -36.0]);
        assert_eq!(values(&(&a - &a)), [0.0; 4]);
        assert_eq!(values(&(&a - a.detach())), [0.0; 4]);
        assert_eq!(values(&(&a - &transposed)), [-9.0, -28.0, -17.0, -36.0]);
        assert_eq!((&integers - &bytes).to_vec::<i32>().unwrap(), [-4; 4]);
        assert_eq!((&integers - bytes.maximum(&bytes).detach()).to_vec::<i32>().unwrap(), [-4; 4]);
        assert_eq!(values(&a), [1.0, 2.0, 3.0, 4.0]);
    }
}

#[test]
fn a_pending_value_does_not_see_a_later_write() {
    for device in devices() {
        let weight = Param::new(&vector(&[4.0, 5.0], &device));
        let (doubled, view) = (weight.value() * 2, weight.value().flip(0));
        let mut sgd = SGD::new(&weight, 1.0);
        for _ in 0..2 {
            sgd.step(weight.value().sum(..).backward()).unwrap();
        }
        assert_eq!(
            [values(&doubled), values(&view), values(&weight.value())],
            [[8.0, 10.0], [5.0, 4.0], [2.0, 3.0]]
        );
    }
}

#[test]
fn parameters_can_swap_their_values_in_one_run() {
    for device in devices() {
        let [a, b] = [1.0, 2.0].map(|value| Param::new(&Tensor::full([128], value, &device)));
        let (next_a, next_b) = (b.value().detach() + 0.0, a.value().detach().flip(0));
        a.set(&next_a);
        b.set(&next_b);
        drop((next_a, next_b));
        assert_eq!([values(&a.value()), values(&b.value())], [[2.0; 128], [1.0; 128]]);
    }
}

#[test]
fn reading_the_loss_or_the_logits_never_repeats_a_product() {
    for device in backends() {
        for read_first in [true, false] {
            let model = Sequential::new()
                .append(Linear::new(5, 7, &device))
                .append(Tanh)
                .append(Linear::new(7, 3, &device));
            let (mut sgd, x, y) = (
                SGD::new(&model, 0.1),
                Tensor::from_slice(&[0.5f32; 10], [2, 5], &device),
                labels(&[0, 2], &device),
            );
            let (_, profile) = device.profile(|| {
                let logits = model.forward(&x);
                let loss = cross_entropy(&logits, &y);
                let early = read_first.then(|| loss.item().unwrap());
                sgd.step(loss.backward()).unwrap();
                let runs = device.stats().runs;
                assert!(
                    early.is_none_or(|early| early == loss.item().unwrap())
                        && values(&logits).len() == 6
                        && loss.item().is_ok()
                );
                assert_eq!(device.stats().runs, runs, "both were stored by the step");
            });
            // Two forward, two for the weights, and one for the hidden layer.
            assert_eq!(profile.kernels.iter().filter(|kernel| kernel.flops > 0.0).count(), 5);
        }
    }
}

#[test]
fn a_sum_sees_its_terms_before_the_same_kernel_overwrites_them() {
    for device in backends() {
        let x = Tensor::from_slice(&[1f32; 1536], [512, 3], &device);
        let (sums, doubled) = (x.sum(0), &x * 2);
        drop(x);
        wgrad::realize(&[&sums, &doubled]).unwrap();
        assert_eq!((values(&sums), values(&doubled)), (vec![512.0; 3], vec![2.0; 1536]));
    }
}

#[test]
fn reading_follows_a_view() {
    for device in devices() {
        assert_eq!(vector(&[10.0, 20.0, 30.0], &device).select(0, 2).item().unwrap(), 30.0);
        let row = vector(&[5.0, 6.0, 7.0], &device);
        let (saved, loaded) = (
            vec![Buffer::new(&row.expand([2, 3]))],
            vec![Buffer::new(&Tensor::zeros([2, 3], &device))],
        );
        let folder = tempfile::tempdir().unwrap();
        save_weights(&saved, folder.path().join("w")).unwrap();
        load_weights(&loaded, folder.path().join("w")).unwrap();
        assert_eq!(values(&loaded[0].value()), [5.0, 6.0, 7.0, 5.0, 6.0, 7.0]);
    }
}

#[test]
fn a_recycled_buffer_never_shows_through() {
    type Operation = fn(&Tensor) -> Tensor;
    let operations: [Operation; 16] = [
        |x| x.exp(),
        |x| x.sum([0, 2]),
        |x| x.softmax(-1),
        |x| x.logsumexp(1),
        |x| x.cumsum(2),
        |x| x.sort(-1).0,
        |x| x.pad(&[[1, 2], [0, 3]], 0.0),
        |x| x.slice_step(3, 1.., 2),
        |x| Tensor::cat(&[x, &x.flip(1)], 2),
        |x| x.index_select(1, &labels(&[2, 2, 0], x.device())),
        |x| x.matmul(&x.transpose(2, 3)),
        |x| x.slice(3, ..0).matmul(&x.slice(2, ..0)),
        |x| {
            x.conv2d(
                &Tensor::ones([5, 3, 3, 3], x.device()),
                ConvOptions::default().padding(1).stride(2),
            )
        },
        |x| x.max_pool2d(PoolOptions::new(3).stride(2).padding(1)),
        |x| x.avg_pool2d(2),
        |x| x.dropout(0.5),
    ];
    for device in backends() {
        for images in [2, 0] {
            for operation in operations {
                let x =
                    Tensor::from_slice(&vec![0.25f32; images * 105], [images, 3, 5, 7], &device)
                        .requires_grad();
                let poison =
                    |size: usize| Tensor::from_slice(&vec![f32::NAN; size], [size], &device);
                drop((1..=24).flat_map(|class| [64 * class; 6]).map(poison).collect::<Vec<_>>());
                let y = operation(&x);
                let slope = grad(&y.square().sum(..), &[&x]).remove(0);
                assert!(
                    values(&slope).into_iter().chain(values(&y)).all(f32::is_finite),
                    "on {device}: {y:?}"
                );
            }
        }
    }
}

#[test]
fn a_deep_graph_runs_differentiates_and_drops_on_a_small_stack() {
    for device in backends() {
        let chain = move || {
            let x = Tensor::zeros([], &device).requires_grad();
            let y = (0..200_000).fold(x.clone(), |sum, _| sum + 1);
            assert_eq!(y.item().unwrap(), 200_000.0);
            assert_eq!(grad(&y, &[&x])[0].item().unwrap(), 1.0);
            let quarters = vector(&[0.25; 4], &device);
            assert_eq!(
                (0..2000)
                    .fold(quarters.sum(..), |sum, _| (sum * &quarters).sum(..))
                    .item()
                    .unwrap(),
                1.0
            );
            drop((0..200_000).fold(x, |view, _| view.unsqueeze(0).squeeze(0)));
        };
        std::thread::Builder::new().stack_size(2 << 20).spawn(chain).unwrap().join().unwrap();
    }
}

#[test]
fn readers_on_other_threads_see_whole_versions_of_a_parameter() {
    for device in backends() {
        let (weight, done) =
            (Param::new(&Tensor::zeros([700], &device)), std::sync::atomic::AtomicBool::new(false));
        let read = || {
            let mut last = 0.0;
            while !done.load(std::sync::atomic::Ordering::Relaxed) {
                let seen = values(&weight.value());
                assert!(
                    seen.iter().all(|&x| x == seen[0]) && seen[0] >= last,
                    "a torn read on {device}"
                );
                last = seen[0];
            }
        };
        std::thread::scope(|scope| {
            (0..4).for_each(|_| drop(scope.spawn(read)));
            let mut sgd = SGD::new(&weight, 1.0);
            let stepped =
                (0..2000).try_for_each(|_| sgd.step((-weight.value().sum(..)).backward()));
            done.store(true, std::sync::atomic::Ordering::Relaxed);
            stepped.unwrap();
        });
        assert_eq!(values(&weight.value()), [2000.0; 700]);
    }
}

#[test]
fn a_batch_drawn_with_replacement_is_one_plan() {
    for device in backends() {
        let rows: Vec<_> = (0..5).map(|row| vector(&[row as f32, 1.0], &device)).collect();
        let mut generator = wgrad::Generator::new(0);
        assert_one_cached_run(&device, || {
            let picks: Vec<_> = (0..9).map(|_| generator.next_u64() as usize % 5).collect();
            let batch = Tensor::stack(&Vec::from_iter(picks.iter().map(|&row| &rows[row])), 0);
            assert_eq!(
                values(&batch),
                Vec::from_iter(picks.iter().flat_map(|&row| [row as f32, 1.0]))
            );
        });
    }
}

#[test]
fn plans_that_ran_once_give_way_to_those_that_recur() {
    let device = cpu();
    let builds = |length: usize| {
        let before = device.stats().plans_built;
        let x = (0..1000).fold(vector(&vec![0.0; length], &device), |x, _| x + 1);
        assert_eq!(values(&x), vec![1000.0; length]);
        device.stats().plans_built - before
    };
    let crowd = |first: usize| (first..first + 30).for_each(|length| assert_eq!(builds(length), 1));
    assert_eq!([1, 1, 2].map(builds), [1, 0, 1]);
    crowd(10);
    assert_eq!([1, 2].map(builds), [0, 1]);
    // The second was dropped and came again, which proves it too.
    crowd(50);
    assert_eq!([1, 2].map(builds), [0, 0]);
}
