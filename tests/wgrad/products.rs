//! Every variant of the product kernels, on ragged shapes, under the checker.

use wgrad::prelude::*;
use wgrad_core::backend::{Backend, open};
use wgrad_core::plan::WinogradFrom;
use wgrad_cpu::{Checked, Cpu};
use wgrad_wgpu::{Choice, Options, Tile};

use crate::common::*;

fn checked(backend: impl Backend + 'static) -> Device {
    open(Box::new(Checked::new(Box::new(backend))))
}

/// Stored draws, made on the CPU so that they take no shader.
fn noise(shape: &[usize], device: &Device) -> Tensor {
    Tensor::uniform(shape, -1.0, 1.0, &cpu()).to(device)
}

/// The three forms of a convolution: between them, operands lie every way round.
fn convolve(
    [images, channels, side, filters, kernel]: [usize; 5],
    options: ConvOptions,
    groups: usize,
    device: &Device,
) {
    let channels_last =
        |shape: [usize; 4]| noise(&shape, device).permute([0, 3, 1, 2]).requires_grad();
    let (x, weight) = (
        channels_last([images, side, side + 1, channels]),
        channels_last([filters, kernel, kernel, channels / groups]),
    );
    let y = x.conv2d(&weight, options.groups(groups));
    let seed = channels_last([images, y.size(2), y.size(3), filters]).detach();
    // Each of these sums can fuse into a product.
    let (y, bias_gradient) = (y + &seed, seed.sum([0, 2, 3]) * 0.5);
    let (mean, gradients) = (y.mean([0, 2, 3]), wgrad::vjp(&y, &[&x, &weight], &seed));
    wgrad::realize(&[&y, &mean, &gradients[0], &gradients[1], &bias_gradient])
        .unwrap_or_else(|error| panic!("{error}"));
}

fn check_variants(mixed_precision: bool) {
    for (number, &tile) in
        Tile::ALL.iter().enumerate().filter(|(_, tile)| tile.is_cooperative() == mixed_precision)
    {
        // Aligned or not, and split or not. A quick run takes turns with these.
        let forms = [(12, 20, 1), (7, 13, 3), (12, 20, 2), (7, 13, 1)];
        for &(channels, filters, splits) in
            if is_full() { &forms[..] } else { &forms[number % 4..][..1] }
        {
            let Some(gpu) = gpu_backend(Options {
                variant: Some(Choice { tile, splits }),
                ..Default::default()
            }) else {
                return;
            };
            let device = checked(gpu);
            let run = || {
                convolve(
                    [3, channels, 9, filters, 3],
                    ConvOptions::default().padding(1),
                    1,
                    &device,
                )
            };
            if mixed_precision {
                device.autocast(run)
            } else {
                run()
            }
            if number > 0 && !mixed_precision && (channels, splits) == (12, 1) {
                // Three products, the second half of the mean, and nothing for the bias gradient.
                assert_eq!(
                    device.stats().dispatches,
                    4,
                    "{tile:?}: {}",
                    device.last_plan().unwrap()
                );
            }
        }
    }
}

#[test]
fn every_gpu_variant_agrees_with_the_reference() {
    check_variants(false);
}

#[test]
fn every_mixed_precision_variant_agrees_with_the_reference() {
    check_variants(true);
}

#[test]
fn winograd_and_depthwise_convolutions_agree_with_the_direct_one() {
    let gpu = gpu_backend(Options {
        winograd: Some(WinogradFrom { channels: 0, products: 0, fused: false }),
        ..Default::default()
    });
    for device in gpu.map(checked).into_iter().chain([cpu()]) {
        let plain = ConvOptions::default();
        for (options, groups) in [
            (plain.padding([1, 3]), 1),
            (plain.padding([3, 0]), 5),
            (plain.stride([2, 3]).dilation([2, 1]), 5),
        ] {
            // The reference has the groups as blocks of one full weight.
            let [actual, expected] =
                [(&device, groups), (&reference(), 1)].map(|(device, own_groups)| {
                    let (x, weight) = (
                        noise(&[2, 5, 7, 9], device).requires_grad(),
                        noise(&[10, 5 / groups, 3, 3], device).requires_grad(),
                    );
                    let blocks = (Tensor::arange(10, device) / 2)
                        .floor()
                        .reshape([10, 1, 1, 1])
                        .eq(Tensor::arange(5, device).reshape([5, 1, 1]));
                    let y = x.conv2d(
                        &if own_groups == groups { weight.clone() } else { &weight * blocks },
                        options.groups(own_groups),
                    );
                    let gradients = grad(&y.square().mean(..), &[&x, &weight]);
                    Tensor::cat(
                        &[y.flatten(0), gradients[0].flatten(0), gradients[1].flatten(0)],
                        0,
                    )
                });
            assert_close(&actual, &values(&expected), 5e-5);
            // With two filters for each channel, the depthwise input gradient is still a product.
            let (plan, is_gpu) = (device.last_plan().unwrap(), device.to_string() != "cpu");
            let expected = if groups > 1 {
                (false, 1)
            } else if is_gpu {
                (true, 0)
            } else {
                (false, 3)
            };
            assert_eq!((plan.contains("tiles"), plan.matches("conv").count()), expected, "{plan}");
        }
    }
}

/// Stored matrix products with an epilogue, whose operands lie every way round.
fn ragged_products(device: &Device) -> Vec<Tensor> {
    let mut results = Vec::new();
    for [rows, depth, columns] in [
        [1, 700, 300],
        [300, 700, 1],
        [65, 2100, 130],
        [270, 33, 1100],
        [5, 40_000, 7],
        [130, 530, 290],
    ] {
        for transposed in 0..4 {
            let matrix = |shape: [usize; 2], flipped: bool| {
                if flipped {
                    noise(&[shape[1], shape[0]], device).t()
                } else {
                    noise(&shape, device)
                }
            };
            let product = matrix([rows, depth], transposed & 1 == 1)
                .matmul(&matrix([depth, columns], transposed & 2 == 2));
            let result = (product + noise(&[columns], device)).relu();
            result.realize().unwrap_or_else(|error| panic!("{error}"));
            results.push(result);
        }
    }
    results
}

#[test]
fn cpu_products_agree_with_the_reference() {
    for avx2 in [false, true] {
        let device = checked(Cpu::open(wgrad_cpu::Options { threads: Some(3), avx2 }).unwrap());
        ragged_products(&device);
        let plain = ConvOptions::default();
        convolve([9, 33, 14, 70, 3], plain.padding(1), 1, &device);
        convolve([4, 3, 20, 16, 7], plain.padding(3).stride(2), 1, &device);
        convolve([4, 32, 9, 48, 1], plain.stride(2), 1, &device);
        convolve([4, 24, 11, 24, 3], plain.padding(4).dilation(2), 24, &device);
        convolve([20, 1, 28, 6, 5], plain.padding(2), 1, &device);
    }
}

/// The result and both gradients of a convolution with a bias and a kink, scaled to about 1.
fn all_forms(
    [images, channels, height, width]: [usize; 4],
    weight: [usize; 4],
    options: ConvOptions,
    device: &Device,
) -> Tensor {
    let x = noise(&[images, channels, height, width], device).requires_grad();
    let filters = noise(&weight, device).requires_grad();
    let y = x.conv2d(&filters, options) + noise(&[weight[0], 1, 1], device);
    let gradients = wgrad::vjp(&y, &[&x, &filters], &noise(y.shape(), device));
    let scaled = |x: &Tensor| x.flatten(0) / x.square().mean(..).sqrt();
    Tensor::cat(&[scaled(&y), scaled(&gradients[0]), scaled(&gradients[1])], 0)
}

/// The input and weight of convolutions that the CPU has a shortcut for, and its sign in the plan.
fn shortcuts() -> [([usize; 4], [usize; 4], ConvOptions, &'static str); 8] {
    let plain = ConvOptions::default();
    [
        // Winograd's method: ragged tiles and channels, several panels, blocks and shares.
        ([5, 21, 15, 22], [19, 21, 3, 3], plain.padding([1, 2]), "tiled"),
        ([3, 70, 12, 11], [83, 70, 3, 3], plain.padding(1), "tiled"),
        ([9, 16, 26, 26], [16, 16, 3, 3], plain, "tiled"),
        ([1, 18, 40, 40], [17, 18, 3, 3], plain.padding([3, 0]), "tiled"),
        // Few filters, or few channels for the input's gradient: neighbours share a vector.
        ([8, 1, 24, 24], [3, 1, 5, 5], plain.padding(2), "conv 1152×"),
        ([30, 2, 25, 23], [3, 2, 3, 5], plain.stride(2).padding([1, 2]), "conv 1170×"),
        ([12, 3, 20, 20], [9, 3, 5, 5], plain, "conv 960×"),
        // A strided 1×1 convolution's input gradient multiplies no zeros.
        ([2, 5, 9, 8], [7, 5, 1, 1], plain.stride([2, 3]), "conv 30×(7)×5"),
    ]
}

/// The reference does each of these directly, so this checks their lowering too.
#[test]
fn cpu_shortcuts_for_convolutions_agree_with_the_direct_sums() {
    for (input, weight, options, sign) in shortcuts() {
        let expected = values(&all_forms(input, weight, options, &reference()));
        for avx2 in [false, true] {
            let device = checked(Cpu::open(wgrad_cpu::Options { threads: Some(3), avx2 }).unwrap());
            assert_close(&all_forms(input, weight, options, &device), &expected, 1e-4);
            let plan = device.last_plan().unwrap();
            let depends_on_lanes = sign.ends_with('×') && !device.description().contains("AVX512");
            assert!(plan.contains(sign) || depends_on_lanes, "{input:?} lacks {sign}: {plan}");
        }
    }
}

/// It needs no reference, and so is quick enough for valgrind.
#[test]
fn cpu_products_have_the_same_bits_on_any_number_of_threads() {
    let [alone, shared] = [1, 3].map(|threads| {
        let device = cpu_with(threads, true);
        let mut results: Vec<_> = ragged_products(&device).iter().map(bits).collect();
        for (input, weight, options, _) in shortcuts() {
            results.push(bits(&all_forms(input, weight, options, &device)));
        }
        results
    });
    assert!(alone == shared);
}

/// The input gradient is the transpose of the convolution: `⟨conv(x), g⟩ = ⟨x, gradient⟩`.
#[test]
fn strided_input_gradients_are_transposes_at_every_alignment() {
    let device = cpu();
    for (kernel, stride, dilation) in
        [(1, 2, 1), (2, 3, 1), (3, 2, 1), (4, 2, 1), (5, 3, 1), (6, 3, 1), (2, 2, 3)]
    {
        for padding in 0..5 {
            let options =
                ConvOptions::default().stride(stride).padding([padding, 1]).dilation(dilation);
            let x = noise(&[2, 3, 13, 10], &device).requires_grad();
            let y = x.conv2d(&noise(&[4, 3, kernel, kernel], &device), options);
            let seed = noise(y.shape(), &device);
            let gradient = wgrad::vjp(&y, &[&x], &seed).remove(0);
            assert_close(&((y * seed).sum(..) - (x * gradient).sum(..)), &[0.0], 1e-3);
        }
    }
}

#[test]
fn mixed_precision_rounds_inputs_only_where_it_is_asked_for_and_offered() {
    let has_matrices =
        wgrad::adapters().first().is_some_and(|adapter| adapter.cooperative_matrix.is_some());
    assert!(
        has_matrices || std::env::var_os("WGRAD_EXPECT_MATRICES").is_none(),
        "the adapter has no cooperative matrices"
    );
    let tile = *Tile::ALL.last().unwrap();
    let gpu = gpu_with(Options { variant: Some(Choice { tile, splits: 1 }), ..Default::default() });
    for (device, rounds) in [(cpu(), false)].into_iter().chain(gpu.map(|gpu| (gpu, has_matrices))) {
        // f16 cannot tell this from 1, nor hold the sum of 4,096 ones and one more.
        let (x, ones) = (
            Tensor::from_slice(&[1.0 + 2f32.powi(-12); 4097], [1, 4097], &device),
            noise(&[4097, 1], &device).gt(-2).float(),
        );
        assert_close(
            &device.autocast(|| x.matmul(&ones)),
            &[if rounds { 4097.0 } else { 4098.0 }],
            0.1,
        );
        assert_close(&x.matmul(&ones), &[4098.0], 0.1);
    }
}

#[test]
fn mixed_precision_makes_all_that_is_past_f16_infinite() {
    let has_matrices =
        wgrad::adapters().first().is_some_and(|gpu| gpu.cooperative_matrix.is_some());
    let variant = Some(Choice { tile: *Tile::ALL.last().unwrap(), splits: 1 });
    let gpu = gpu_with(Options { variant, ..Default::default() });
    let Some(device) = gpu.filter(|_| has_matrices) else { return };
    // Any GPU's own conversion takes 65,510 to the largest f16, as some do with all larger numbers.
    let x = vector(&[65504.0, 65510.0, -65510.0, 1e9, f32::NAN], &device).unsqueeze(1);
    let one = vector(&[1.0], &device).unsqueeze(1);
    for product in device.autocast(|| [x.matmul(&one), one.matmul(&x.t())]) {
        let product = values(&product);
        assert_eq!(product[..4], [65504.0, f32::INFINITY, f32::NEG_INFINITY, f32::INFINITY]);
        assert!(product[4].is_nan());
    }
}
