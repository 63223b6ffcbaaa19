//! The tape, its transforms, and the user's own rules and kernels.

use wgrad::prelude::*;
use wgrad::{Kernel, checkpoint, grad_or_zeros, gradcheck, hvp, jacobian, jvp, vjp};

use crate::common::*;

#[test]
fn transforms_agree_with_the_calculus() {
    for device in devices() {
        let (x, v) =
            (vector(&[1.0, 2.0, 3.0], &device).requires_grad(), vector(&[1.0, 0.0, -1.0], &device));
        // y = (x₀²x₂, x₁³, x₂²x₀).
        let y = x.square() * x.flip(0);
        assert_close(&jacobian(&y, &x), &[6.0, 0.0, 1.0, 0.0, 12.0, 0.0, 9.0, 0.0, 6.0], 1e-5);
        assert_close(&jvp(&y, &[&x], &[&v]), &[5.0, 0.0, 3.0], 1e-5);
        assert_close(&vjp(&y, &[&x], &v)[0], &[-3.0, 0.0, -5.0], 1e-5);
        assert_close(&hvp(&y.sum(..), &[&x], &[&v])[0], &[-2.0, 0.0, 6.0], 1e-5);
        assert_close(&hvp(&y.sum(..), &[&x], &[&x])[0], &[30.0, 24.0, 14.0], 1e-5);
        let fourth = (0..4).fold(x.sin(), |slope, _| grad(&slope.sum(..), &[&x]).remove(0));
        assert_close(&fourth, &[1f32.sin(), 2f32.sin(), 3f32.sin()], 1e-6);
        let penalty = jvp(&y, &[&x], &[&v]).sum(..);
        assert_close(penalty.backward().get(&x).unwrap(), &[-2.0, 0.0, 6.0], 1e-5);
    }
}

#[test]
fn third_derivatives_of_the_fused_rules_pass_gradcheck() {
    type Function = fn(&Tensor) -> Tensor;
    let functions: [Function; 7] = [
        |x| cross_entropy(&x.reshape([3, 4]), &labels(&[1, -100, 3], x.device())),
        |x| {
            batch_norm(
                &x.reshape([6, 2]),
                &x.narrow(0, 0, 2),
                &x.narrow(0, 2, 2),
                NormOptions::default(),
            )
        },
        |x| x.reshape([3, 4]).log_softmax(1).gelu().silu(),
        |x| {
            x.reshape([1, 1, 3, 4]).conv2d(
                &x.narrow(0, 0, 4).reshape([1, 1, 2, 2]),
                ConvOptions::default().stride(2).padding(1),
            )
        },
        |x| x.reshape([1, 1, 3, 4]).sin().max_pool2d(2).dropout(0.3),
        |x| {
            Tensor::ones([1, 1, 3, 3], x.device())
                .cumsum(2)
                .cumsum(3)
                .grid_sample(&(x * 0.4).reshape([1, 2, 3, 2]), SampleOptions::default())
        },
        |x| checkpoint(x, |x| x.tanh() * x.flip(0)),
    ];
    let x = Tensor::uniform([12], -1.0, 1.0, &cpu());
    for (number, f) in functions.into_iter().enumerate() {
        let second = |inputs: &[Tensor]| {
            (0..2).fold(f(&inputs[0]), |y, _| grad(&y.sin().sum(..), &[&inputs[0]]).remove(0))
        };
        gradcheck(second, &[&x]).unwrap_or_else(|error| panic!("function {number}: {error}"));
    }
}

#[test]
fn gradcheck_catches_a_wrong_rule() {
    let x = vector(&[0.5, 1.5], &cpu());
    let cube = |factor: f32| {
        move |x: &[Tensor]| {
            x[0].pow(3).with_gradient(&[&x[0]], move |g, x, _| vec![g * x[0].square() * factor])
        }
    };
    gradcheck(cube(3.0), &[&x]).unwrap();
    assert_mentions(
        gradcheck(cube(3.01), &[&x]).unwrap_err(),
        &["element 0 of input 0", "0.7525", "0.75"],
    );
}

#[test]
fn a_rule_of_the_users_own_replaces_the_true_gradient() {
    for device in devices() {
        let x = vector(&[0.4, 1.6], &device).requires_grad();
        let straight_through = x.round().with_gradient(&[&x], |grad, _, _| vec![grad.clone()]);
        assert_eq!(values(&straight_through), [0.0, 2.0]);
        assert_eq!(
            values(straight_through.square().sum(..).backward().get(&x).unwrap()),
            [0.0, 4.0]
        );
        let misshapen = x.with_gradient(&[&x], |grad, _, _| vec![grad.sum(..)]);
        assert_mentions(
            panic_of(|| misshapen.sum(..).backward()),
            &["with_gradient", "[[]]", "[[2]]"],
        );
    }
}

fn outer_product() -> Kernel {
    Kernel::new(
        "outer",
        "fn element(i: u32) -> f32 { return in0[i / out_shape[1]] * in1[i % in1_shape[0]]; }",
    )
    .shape(|shapes| vec![shapes[0][0], shapes[1][0]])
    .gradient(|grad, inputs, _| vec![grad.matmul(&inputs[1]), inputs[0].matmul(grad)])
}

fn outer_twin(inputs: &[&[f32]], shapes: &[&[usize]], output: &mut [f32]) {
    output
        .iter_mut()
        .enumerate()
        .for_each(|(i, y)| *y = inputs[0][i / shapes[1][0]] * inputs[1][i % shapes[1][0]]);
}

#[test]
fn a_kernel_of_the_users_own_runs_and_differentiates() {
    let kernel = outer_product().cpu(outer_twin);
    for device in devices() {
        let x = vector(&[1.0, 2.0, 3.0], &device).requires_grad();
        let y = kernel.apply(&[&x.narrow(0, 1, 2), &(&x * 10)]) + 1;
        assert_eq!(
            (y.shape(), values(&y)),
            (&[2, 3][..], vec![21.0, 41.0, 61.0, 31.0, 61.0, 91.0])
        );
        assert_eq!(values(&grad(&kernel.apply(&[&x, &x]).sum(..), &[&x])[0]), [12.0; 3]);
    }
    let x = vector(&[0.5, -1.5], &cpu());
    gradcheck(|x| kernel.apply(&[&x[0], &x[1]]), &[&x, &x]).unwrap();
    assert_mentions(
        outer_product().apply(&[&x, &x]).realize().unwrap_err(),
        &["outer", "Kernel::cpu"],
    );
    assert_mentions(
        panic_of(|| Kernel::new("bare", "").apply(&[&x.requires_grad()]).sum(..).backward()),
        &["bare", "no gradient"],
    );

    let Some(device) = gpu() else { return };
    let broken = Kernel::new("broken", "\nfn element(i: u32) -> f32 { return nope; }");
    assert_mentions(
        broken.apply(&[&x.to(&device)]).realize().unwrap_err(),
        &["broken", "nope", ":2:"],
    );
    assert_eq!(
        values(&outer_product().apply(&[&x.to(&device), &vector(&[2.0], &device)])),
        [1.0, -3.0]
    );
}

#[test]
fn checkpointing_gives_the_same_step_in_less_memory() {
    for device in backends() {
        let [plain, saving] = [false, true].map(|saves| {
            device.seed(3);
            let stage = |model: Sequential| {
                model.append(Linear::new(16, 16, &device)).append(Tanh).append(Dropout::new(0.1))
            };
            let block = |_| {
                (0..4).fold(Sequential::new().append(BatchNorm::new(16, &device)), |model, _| {
                    stage(model)
                })
            };
            let blocks: Vec<_> = (0..4).map(block).collect();
            let through = |x: Tensor, block: &Sequential| {
                if saves { checkpoint(&x, |x| block.forward(x)) } else { block.forward(&x) }
            };
            let loss =
                blocks.iter().fold(Tensor::randn([512, 16], &device), through).square().mean(..);
            SGD::new(&blocks, 0.5).step(loss.backward()).unwrap();
            let peak = device.stats().peak_bytes;
            let state = blocks
                .parameters()
                .iter()
                .map(Param::value)
                .chain(blocks.named_buffers().iter().map(|(_, b)| b.value()))
                .collect::<Vec<_>>();
            (state.iter().flat_map(values).collect::<Vec<_>>(), peak)
        });
        assert_close(&vector(&saving.0, &device), &plain.0, 1e-5);
        assert!(saving.1 < plain.1 * 6 / 10, "{} bytes against {} on {device}", saving.1, plain.1);
    }
}

#[test]
fn gradients_cross_devices() {
    let home = cpu();
    for away in devices() {
        let x = vector(&[1.0, 2.0], &home).requires_grad();
        let loss = (x.square().to(&away) * 3).to(&home).sum(..);
        assert_eq!(values(&grad(&loss, &[&x])[0]), [6.0, 12.0]);
        let gradients = loss.backward();
        assert_eq!(
            (gradients.get(&x).unwrap().device(), values(gradients.get(&x).unwrap())),
            (&home, vec![6.0, 12.0])
        );
    }
}

#[test]
fn a_second_backward_panics_and_names_both_lines() {
    let x = vector(&[1.0], &cpu()).requires_grad();
    let hidden = x.exp();
    let _ = hidden.sum(..).backward();
    assert_mentions(panic_of(|| (&hidden * &x).sum(..).backward()), &["freed", &here(1), &here(0)]);
    assert_mentions(panic_of(|| (&hidden * 2).sum(..).backward()), &["freed"]);
    assert_close((hidden.detach() * &x).sum(..).backward().get(&x).unwrap(), &[1f32.exp()], 1e-6);
}

#[test]
fn no_gradient_is_lost_silently() {
    let device = cpu();
    let [x, unused] = [1.0, 2.0].map(|value| vector(&[value], &device).requires_grad());
    assert_mentions(panic_of(|| grad(&x.sum(..), &[&x, &unused])), &["input 1", "grad_or_zeros"]);
    assert_mentions(panic_of(|| grad(&no_grad(|| x.sum(..)), &[&x])), &["input 0"]);
    assert_eq!(values(&grad_or_zeros(&x.sum(..), &[&unused])[0]), [0.0]);

    let layers = vec![Linear::new(1, 1, &device), Linear::new(1, 1, &device)];
    let (before, gradients) = (weight_bits(&layers), || layers[0].forward(&x).sum(..).backward());
    assert_mentions(
        SGD::new(&layers, 0.1).step(gradients()).unwrap_err(),
        &["1.weight", "no gradient"],
    );
    assert_eq!(weight_bits(&layers), before);
    SGD::new(&layers, 0.1).missing_gradients(MissingGradient::Zero).step(gradients()).unwrap();
    assert!(weight_bits(&layers)[0] != before[0] && weight_bits(&layers)[2] == before[2]);
}

#[test]
fn requires_grad_leaves_a_taped_tensor_on_the_tape() {
    let weight = Param::new(&vector(&[3.0], &cpu()));
    let hidden = (weight.value() * 2).requires_grad();
    let loss = hidden.square().sum(..);
    assert_eq!(values(&grad(&loss, &[&hidden])[0]), [12.0]);
    assert_eq!(values(loss.backward().get(&weight).unwrap()), [24.0]);
}

#[test]
fn the_gradient_of_a_loop_over_an_axis_takes_linear_work() {
    let bytes_moved = |steps: usize| {
        let device = cpu();
        let x = Tensor::randn([8, steps, 16], &device).requires_grad();
        x.realize().unwrap();
        let before = device.stats().bytes_moved;
        let loss = (0..steps)
            .map(|step| (x.select(1, step) * x.select(1, steps - 1 - step)).sum(..))
            .reduce(|a, b| a + b);
        let gradient = loss.unwrap().backward().remove(&x).unwrap();
        gradient.realize().unwrap();
        let moved = device.stats().bytes_moved - before;
        assert_near(&gradient, &(x.flip(1) * 2), 0.0);
        moved
    };
    assert!(bytes_moved(256) < 6 * bytes_moved(64));
}

#[test]
fn slices_in_any_order_have_right_derivatives() {
    let x = Tensor::randn([3, 6], &cpu());
    let pieces =
        [(1, 2, 1), (1, 3, 2), (1, 5, 1), (1, 1, 3), (1, 0, 1), (0, 1, 2), (0, 0, 1), (1, 0, 0)];
    let f = |x: &Tensor| {
        let terms = pieces.iter().zip(1..).map(|(&(axis, start, length), weight)| {
            (x.narrow(axis, start, length) * weight).sin().sum(..)
        });
        terms.fold(x.square().sum(..), |sum, term| sum + term)
    };
    wgrad::gradcheck(|x| f(&x[0]), &[&x]).unwrap();
    wgrad::gradcheck(|x| grad(&f(&x[0]), &[&x[0]]).remove(0), &[&x]).unwrap();
}

#[test]
fn slices_that_meet_by_chance_need_no_new_plan() {
    let device = cpu();
    let table = Param::new(&Tensor::randn([20, 4], &device));
    let (mut sgd, mut generator) = (SGD::new(&table, 0.1), wgrad::Generator::new(0));
    assert_one_cached_run(&device, || {
        let row = |_| table.value().select(0, generator.next_u64() as usize % 20).square().sum(..);
        let loss = (0..6).map(row).reduce(|sum, term| sum + term).unwrap();
        sgd.step(loss.backward()).unwrap();
    });
}
