//! Tangent propagation and invariant features.

use wgrad::datasets::Augmentation;
use wgrad::prelude::*;

use super::{assert_one_cached_run, slope};
use crate::common::*;

/// The affine map for an amount of a transformation.
type Map = fn(f32) -> [f32; 6];

#[test]
fn a_linear_maps_penalty_has_the_gradient_of_the_formula() {
    for device in backends() {
        let layer = Linear::new(4, 3, &device);
        let x = Tensor::randn([5, 4], &device).requires_grad();
        let tangents = [(); 2].map(|()| Tensor::randn([5, 4], &device));
        let penalty = tangent_penalty(&layer.forward(&x), &x, &tangents.each_ref());
        let all = Tensor::cat(&tangents, 0);
        let wanted = layer.weight.value().matmul(&all.t().matmul(&all)) * (2.0 * 0.3);
        assert_close(&slope(penalty * 0.3, &layer.weight), &values(&wanted), 1e-4);
    }
}

#[test]
fn the_jacobian_times_a_tangent_is_a_central_difference_in_its_transformation() {
    for device in backends() {
        // A blank border, so that it does not matter what lies beyond.
        let x = Tensor::randn([2, 1, 4, 4], &device).pad(&[[0; 2], [0; 2], [2; 2], [2; 2]], 0.0);
        let x = x.requires_grad();
        let layer = Linear::new(64, 3, &device);
        let net = |x: &Tensor| layer.forward(&x.flatten(1)).tanh();
        let ImageTangents { right, down, scale, rotation, .. } = ImageTangents::new(&x);
        // From each new position to the old, where a pixel is 2/8 wide.
        let maps: [(Tensor, Map); 4] = [
            (right, |by| [1.0, 0.0, -by / 4.0, 0.0, 1.0, 0.0]),
            (down, |by| [1.0, 0.0, 0.0, 0.0, 1.0, -by / 4.0]),
            (scale, |by| [1.0 / (1.0 + by), 0.0, 0.0, 0.0, 1.0 / (1.0 + by), 0.0]),
            (rotation * 1f32.to_degrees(), |by| {
                [by.cos(), -by.sin(), 0.0, by.sin(), by.cos(), 0.0]
            }),
        ];
        for (tangent, map) in maps {
            let wanted = FiniteDifference::Central(1e-3).derivative(|by| {
                let maps = Tensor::from_slice(&map(by), [2, 3], &device).expand([2, 2, 3]);
                let options = SampleOptions::default();
                net(&x.grid_sample(&maps.affine_grid(8, options), options))
            });
            assert_close(&wgrad::jvp(&net(&x), &[&x], &[&tangent]), &values(&wanted), 1e-2);
            let penalty = tangent_penalty(&net(&x), &x, &[&tangent]);
            assert_close(&(penalty / wanted.square().sum(..)), &[1.0], 0.05);
        }
    }
}

#[test]
fn the_tangents_are_in_the_units_of_the_augmentation() {
    for device in backends() {
        let y = Tensor::linspace(-2.0, 2.0, 5, &device).unsqueeze(1).expand([5, 9]);
        let x = Tensor::linspace(-4.0, 4.0, 9, &device).expand([5, 9]);
        let images = Tensor::stack(&[y, x], 0).expand([200, 2, 5, 9]);
        let inner = |images: &Tensor| images.slice(2, 1..4).slice(3, 1..8).flatten(1);
        let ImageTangents { scale, rotation, .. } = ImageTangents::new(&images);
        let none = Augmentation::new();
        for (augmentation, tangent, reach) in
            [(none.scale(0.01), scale, 0.01), (none.rotation(0.5), rotation, 0.5)]
        {
            let (change, tangent) =
                (inner(&(augmentation.apply(&images) - &images)), inner(&tangent));
            let amounts = (&change * &tangent).sum(keepdim(1)) / tangent.square().sum(keepdim(1));
            assert_close(&(amounts.abs().amax(..) / reach), &[1.0], 0.04);
            assert_close(&change, &values(&(amounts * tangent)), 2e-4);
        }
    }
}

#[test]
fn a_step_with_augmentation_and_every_penalty_is_one_cached_run() {
    for device in backends() {
        let net = Sequential::new().append(Conv2d::new(1, 2, 3, &device)).append(Tanh);
        let sharing = SoftWeightSharing::new(&[-0.2, 0.2], 0.2, &device);
        let (both, pruner): ([&dyn Module; 2], _) = ([&net, &sharing], Pruner::new(&net));
        let mut adam = Adam::new(&both, 1e-2).keep_pruned(&pruner);
        let augmentation: Augmentation = "shift,scale,rotation,flip,crop,noise".parse().unwrap();
        let images = Tensor::randn([2, 1, 5, 5], &device);
        assert_one_cached_run(&device, || {
            let x = augmentation.apply(&images).requires_grad();
            let loss = tangent_penalty(&net.forward(&x), &x, &[&ImageTangents::new(&x).rotation])
                + weight_decay_penalty(&net)
                + weight_elimination_penalty(&net, 1.0)
                + sharing.penalty(&net);
            adam.step(loss.backward()).unwrap();
        });
    }
}

#[test]
fn fourier_magnitudes_ignore_a_cyclic_shift() {
    for device in backends() {
        let x = Tensor::randn([2, 5, 6], &device);
        let rolled =
            |x: &Tensor, axis| Tensor::cat(&[x.slice(axis, 2..), x.slice(axis, ..2)], axis);
        let magnitudes = fourier_magnitudes(&x);
        assert_close(&fourier_magnitudes(&rolled(&rolled(&x, 1), 2)), &values(&magnitudes), 1e-4);

        // One slanted wave has two peaks, each of half the number of pixels.
        let turns =
            Tensor::arange(5, &device).unsqueeze(1) * 0.2 + Tensor::arange(6, &device) / 3.0;
        let mut peaks = [0.0; 30];
        (peaks[6 + 2], peaks[4 * 6 + 4]) = (15.0, 15.0);
        assert_close(&fourier_magnitudes(&(turns * std::f32::consts::TAU).cos()), &peaks, 1e-4);

        let blank = Param::new(&Tensor::zeros([2, 2], &device));
        assert_close(&slope(fourier_magnitudes(&blank.value()).sum(..), &blank), &[0.0; 4], 0.0);
    }
    let line = Tensor::ones([3], &cpu());
    assert_mentions(panic_of(|| fourier_magnitudes(&line)), &["[3]", "height", &here(0)]);
}
