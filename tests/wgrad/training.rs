//! Whole training steps: agreement between devices, repeatability, and a warm step's cost.

use wgrad::prelude::*;

use crate::common::*;

fn losses(name: &str, batch: usize, steps: usize, device: &Device) -> (Vec<f32>, Vec<Vec<u32>>) {
    let mut run = Run::new(name, batch, device);
    ((0..steps).map(|_| run.step().unwrap().item().unwrap()).collect(), weight_bits(&run.model))
}

#[test]
fn one_seed_gives_the_same_losses_on_every_device_and_the_same_bits_on_one() {
    for name in ["mlp-small", "lenet", "convnet"] {
        let batch = if is_full() { 64 } else { 4 };
        let (expected, _) = losses(name, batch, 20, &reference());
        for (device, again) in backends().iter().zip(backends()) {
            let run = losses(name, batch, 20, device);
            assert_close(&vector(&run.0, device), &expected, 1e-3);
            assert!(
                run == losses(name, batch, 20, &again),
                "two runs of {name} differ on {device}"
            );
        }
    }
}

#[test]
fn any_number_of_threads_gives_the_same_bits() {
    for (name, avx2) in [("mlp-dropout", false), ("lenet", true), ("resnet9-slim", false)] {
        let runs = [1, 2, 4].map(|threads| losses(name, 16, 2, &cpu_with(threads, avx2)));
        assert!(
            runs[0] == runs[1] && runs[0] == runs[2],
            "{name} depends on the number of threads"
        );
    }
}

#[test]
fn a_warm_step_builds_compiles_and_allocates_nothing() {
    for device in backends() {
        let (train, _) = datasets::digits(&device).unwrap();
        let model = Sequential::new()
            .append(Conv2d::new(1, 4, 3, &device))
            .append(BatchNorm2d::new(4, &device))
            .append(ReLU)
            .append(MaxPool2d::new(2))
            .append(Flatten)
            .append(Dropout::new(0.25))
            .append(Linear::new(36, 10, &device));
        let (mut adam, mut stats) = (Adam::new(&model, 1e-3), Vec::new());
        for (step, (x, y)) in train.shuffled_batches(32).take(25).enumerate() {
            adam.set_lr(1e-3 / (1 + step) as f32);
            adam.step(cross_entropy(&model.forward(&x), &y).backward()).unwrap();
            stats.push(device.stats());
        }
        let (warm, last) = (stats[4], stats[24]);
        assert_eq!(last.runs - warm.runs, 20, "a step is one run on {device}");
        let counters = |stats: wgrad::Stats| {
            [stats.plans_built, stats.shaders_compiled, stats.buffers_created]
        };
        assert_eq!(counters(last), counters(warm), "on {device}");
    }
}

#[test]
fn a_new_batch_size_takes_a_plan_but_no_shader() {
    let Some(device) = gpu() else { return };
    let layer = Linear::new(24, 8, &device);
    let compiled = [45, 46, 47].map(|batch| {
        let x = Tensor::from_slice(&vec![0.5; batch * 24], [batch, 24], &device);
        layer.forward(&x).detach().tanh().softmax(1).realize().unwrap();
        (device.stats().plans_built, device.stats().shaders_compiled)
    });
    assert_eq!(compiled[2], (compiled[0].0 + 2, compiled[0].1));
}

#[test]
fn steps_keep_within_their_dispatches_and_memory() {
    let budgets = [
        ("mlp-tiny", 32, 12),
        ("mlp-small", 64, 18),
        ("mlp-dropout", 128, 24),
        ("convnet", 64, 34),
        ("lenet", 128, 40),
    ];
    for device in if is_full() { backends() } else { vec![cpu()] } {
        for (name, batch, most) in budgets {
            let (mut run, before) = (Run::new(name, batch, &device), device.stats().dispatches);
            run.step().unwrap();
            let dispatches = device.stats().dispatches - before;
            assert!(dispatches <= most, "{name} takes {dispatches} dispatches on {device}");
        }
    }
    let device = cpu();
    Run::new("resnet9-slim", 32, &device).step().unwrap();
    // Seven of the eight batches are in that buffer too, and are no part of the step.
    assert!(
        device.stats().peak_bytes - 7 * 32 * 3 * 32 * 32 * 4 <= 60_000_000,
        "{:?}",
        device.stats()
    );
}

#[test]
fn a_bad_label_is_an_error_and_leaves_the_weights_of_the_step_before() {
    for device in devices() {
        let model = Linear::new(3, 4, &device);
        let (mut adam, x) =
            (Adam::new(&model, 0.1), Tensor::from_slice(&[0.5f32; 6], [2, 3], &device));
        let (mut after_nine, mut line) = (Vec::new(), String::new());
        let mut step = |label: i32| {
            let gradients =
                cross_entropy(&model.forward(&x), &labels(&[1, label], &device)).backward();
            line = here(1);
            adam.step(gradients)
        };
        let failure = (1..=20).find_map(|number| {
            if number == 10 {
                after_nine = weight_bits(&model);
            }
            step(if number == 10 { 4 } else { 0 }).err().map(|error| (number, error))
        });
        let (number, error) = failure.unwrap();
        assert!((10..=13).contains(&number), "the error came in step {number} on {device}");
        assert_eq!(weight_bits(&model), after_nine, "on {device}");
        step(0).unwrap();
        assert_ne!(weight_bits(&model), after_nine, "training goes on, on {device}");
        assert_mentions(error, &["cross_entropy", "index 4", "size 4", &line]);
    }
}

#[test]
fn a_fault_arrives_within_three_steps_when_nothing_is_uploaded_or_read() {
    for device in backends() {
        for bad in [5, 6] {
            let (model, x) = (Linear::new(3, 4, &device), Tensor::ones([1, 3], &device));
            let (mut sgd, all) = (
                SGD::new(&model, 0.1),
                labels(&[0; 12], &device) + Tensor::arange(12, &device).eq(bad) * 9,
            );
            all.realize().unwrap();
            let failed = (0..12).position(|step| {
                sgd.step(cross_entropy(&model.forward(&x), &all.narrow(0, step, 1)).backward())
                    .is_err()
            });
            assert!(
                (bad..=bad + 3).contains(&(failed.unwrap() as i32)),
                "step {failed:?} failed on {device}"
            );
        }
    }
}

#[test]
fn a_fault_in_the_last_gradient_stops_every_write() {
    for device in devices() {
        let params = [(); 2].map(|()| Param::new(&Tensor::ones([4], &device)));
        let (mut sgd, bad) = (SGD::new(&params, 1.0), || labels(&[7], &device).one_hot(4));
        let gradients =
            (params[0].value().sum(..) + (params[1].value() * bad()).sum(..)).backward();
        assert!(sgd.step(gradients).and_then(|()| device.synchronize()).is_err());
        assert_mentions(bad(), &["index 7"]);
        assert!(params.iter().all(|param| values(&param.value()) == [1.0; 4]), "on {device}");
    }
}

#[test]
fn the_scaler_skips_an_overflowing_step_without_a_read() {
    for device in backends() {
        let weight = Param::new(&vector(&[1.0], &device));
        let (mut sgd, scaler) =
            (SGD::new(&weight, 0.5).momentum(0.5), GradScaler::new(&device).growth_interval(2));
        let mut states = Vec::new();
        for slope in [1.0, 1e36, 1.0, 1.0] {
            sgd.step(scaler.backward(&(weight.value() * slope).sum(..))).unwrap();
            states.push((weight.value(), scaler.scale()));
        }
        let states: Vec<_> = states
            .iter()
            .map(|(weight, scale)| [weight.item().unwrap(), scale.item().unwrap()])
            .collect();
        assert_eq!(
            states,
            [[0.5, 65536.0], [0.5, 32768.0], [-0.25, 32768.0], [-1.125, 65536.0]],
            "on {device}"
        );
    }
}

#[test]
fn a_profile_names_each_kernel_and_each_new_plan() {
    for device in backends() {
        let (a, b) = (
            Tensor::from_slice(&[1f32; 600], [20, 30], &device),
            Tensor::from_slice(&[1f32; 300], [30, 10], &device),
        );
        let y = a.matmul(&b).relu();
        let (line, (_, profile)) = (here(1), device.profile(|| values(&y)));
        assert_eq!(
            (
                profile.kernels.len(),
                profile.kernels[0].flops,
                profile.waits.len(),
                profile.misses.len()
            ),
            (1, 12000.0, 1, 1)
        );
        assert_mentions(&profile, &["matmul 20×(30)×10", &line, "new plan"]);
        let trace: serde_json::Value =
            serde_json::from_str(&wgrad::Profile::trace_json(&[profile])).unwrap();
        assert!(trace["traceEvents"][0]["dur"].as_f64().unwrap() > 0.0);
        assert_mentions(device.last_plan().unwrap(), &["1 kernels", "4400 bytes moved"]);
    }
}

#[test]
fn a_profile_says_what_is_held_and_groups_its_rows_by_module() {
    for device in backends() {
        let model = Sequential::new()
            .append(Linear::new(30, 200, &device))
            .append(Tanh)
            .append(Linear::new(200, 10, &device));
        let x = Tensor::from_slice(&[1f32; 600], [20, 30], &device);
        let logits = model.forward(&x) * 2;
        let line = here(1);
        let gradients = logits.sin().sum(..).backward().clip_norm(&model.parameters(), 1.0);
        let (_, profile) = device.profile(|| SGD::new(&model, 0.1).step(gradients).unwrap());
        let profile = profile.by_module(&model.named_parameters());
        assert_eq!(profile.held.len(), 1, "{profile}");
        assert_mentions(
            &profile,
            &[
                "module 0: ",
                "module 2: ",
                &format!("stored because it is held: mul at {line}"),
                "800 bytes",
            ],
        );
        let products = profile.kernels.iter().filter(|kernel| kernel.flops > 0.0);
        for kernel in products {
            let module = if kernel.flops == 240_000.0 { "0" } else { "2" };
            assert_eq!(kernel.module.as_deref(), Some(module), "{profile}");
        }
        let table = profile.to_string();
        for rows in table.split("module ").skip(1) {
            let shares = rows
                .lines()
                .skip(1)
                .filter_map(|row| row.split_once('%')?.0.rsplit(' ').next()?.parse::<f64>().ok());
            assert!(Vec::from_iter(shares).is_sorted_by(|a, b| a >= b), "{table}");
        }
    }
}
