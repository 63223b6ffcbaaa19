//! Misuse panics at the caller's line; what depends on the world is an error that names it.

use wgrad::prelude::*;

use crate::common::*;

/// The expression must panic on its own line, with all these words.
macro_rules! refused {
    ($expression:expr, $($word:expr),*) => {
        assert_mentions(panic_of(|| $expression), &[$($word,)* &format!("@ {}:{}:", file!(), line!())])
    };
}

#[test]
#[rustfmt::skip]
fn a_wrong_shape_names_the_operation_both_shapes_and_the_line() {
    let device = cpu();
    let (a, b, images) = (Tensor::ones([2, 3], &device), Tensor::ones([4, 5], &device), Tensor::ones([2, 3, 8, 8], &device));
    refused!(&a + &b, "add", "[2, 3]", "[4, 5]", "broadcast");
    refused!(a.lt(&b), "lt", "[2, 3]", "[4, 5]");
    refused!(a.lerp(&b, 0.5), "[2, 3]", "[4, 5]");
    refused!(a.matmul(&b), "matmul", "[2, 3]", "[4, 5]");
    refused!(a.reshape([4, -1]), "reshape", "[2, 3]", "[4, -1]");
    refused!(a.expand([4, 5]), "expand", "[2, 3]", "[4, 5]");
    refused!(a.permute([0, 0]), "permute", "[2, 3]");
    refused!(a.sum(2), "sum", "[2, 3]", "axis 2");
    refused!(a.softmax(-3), "softmax", "axis -3");
    refused!(a.slice(1, ..0).amax(1), "amax", "[2, 0]");
    refused!(Tensor::cat(&[&a, &b], 0), "cat", "[2, 3]", "[4, 5]");
    refused!(Tensor::stack(&[&a, &b], 0), "stack", "[2, 3]", "[4, 5]");
    refused!(a.gather(1, &b.cast(DType::I32)), "gather", "[2, 3]", "[4, 5]");
    refused!(images.max_pool2d(9), "max_pool2d", "[2, 3, 8, 8]", "[9, 9]");
    refused!(Conv2d::new(4, 2, 3, &device).forward(&images), "conv2d", "[2, 3, 8, 8]", "[2, 4, 3, 3]");
    refused!(BatchNorm::new(4, &device).forward(&images), "batch_norm", "[2, 3, 8, 8]", "[4]");
    refused!(Linear::new(4, 2, &device).forward(&a), "linear", "[2, 3]", "[2, 4]");
    refused!(Sequential::new().append(Residual::new(Linear::new(4, 2, &device))).forward(&a), "linear", "[2, 3]", "[2, 4]");
    refused!(mse_loss(&Tensor::ones([4, 1], &device), &Tensor::ones([4], &device)), "mse_loss", "[4, 1]", "[4]");
    refused!(cross_entropy(&a, &labels(&[0, 1, 2], &device)), "cross_entropy", "[2, 3]", "[3]");
    refused!(Param::new(&a).set(&b), "[2, 3]", "[4, 5]");
    refused!(Tensor::from_slice(&[1, 2], [3], &device), "from_slice", "[3]", "not 2");
}

#[test]
#[rustfmt::skip]
fn wrong_types_and_mixed_devices_are_refused() {
    let (a, other) = (Tensor::ones([2, 2], &cpu()), Tensor::ones([2, 2], &reference()));
    refused!(&a * &other, "mul", "cpu", "reference");
    refused!(a.matmul(&a.cast(DType::I32)), "matmul", "i32", "f32");
    refused!(a.index_select(0, &a.select(0, 0)), "index_select", "f32");
    refused!(a.to_vec::<i32>(), "to_vec", "f32", "i32");
    refused!(a.item(), "item", "[2, 2]");
    refused!(a.backward(), "backward", "[2, 2]");
    refused!(a.sum(..).backward(), "not on the tape");
}

#[test]
fn an_unknown_device_is_an_error() {
    for name in ["tpu", "gpu:x", "checked:", "checked:checked:cpu", ""] {
        assert_mentions(wgrad::device(name).unwrap_err(), &["unknown device", "checked:DEVICE"]);
    }
    assert!(matches!(wgrad::device("gpu:99"), Err(wgrad::Error::NoAdapter { .. })));
    assert_eq!(wgrad::device(" CPU").unwrap().to_string(), "cpu");
}

#[test]
fn a_bad_index_fails_its_own_handle_alone() {
    for (device, neighbour) in devices().iter().zip(devices()) {
        let picked = vector(&[1.0, 2.0], device).index_select(0, &labels(&[0, -7], device));
        let line = here(1);
        let error = picked
            .realize()
            .and_then(|()| neighbour.synchronize())
            .and_then(|()| picked.to_vec::<f32>())
            .unwrap_err();
        assert_mentions(error, &["index_select", "index -7", "size 2", &line]);
        assert_eq!(values(&(vector(&[1.0], &neighbour) + 1)), [2.0]);
        assert!(
            Tensor::zeros([0], device)
                .index_select(0, &labels(&[0], device))
                .to_vec::<f32>()
                .is_err()
        );
    }
}

#[test]
fn the_first_nan_is_named_by_its_forward_line() {
    for device in devices() {
        device.set_stop_at_nan(true);
        let weight = Param::new(&vector(&[0.0, 4.0], &device));
        let logarithm = (weight.value() - 1).log();
        let line = here(1);
        let later = logarithm.exp().relu().sum(..);
        drop(logarithm);
        assert_eq!(
            later.item().unwrap_err().to_string().split_once(&line).unwrap().0,
            "log at ",
            "on {device}"
        );

        // The root's slope at zero is infinite, and meets a zero.
        let roots = weight.value().sqrt();
        let line = here(1);
        let loss = (roots * vector(&[0.0, 1.0], &device)).sum(..);
        assert_eq!(loss.item().unwrap(), 2.0);
        let error = SGD::new(&weight, 0.1)
            .step(loss.backward())
            .and_then(|()| device.synchronize())
            .unwrap_err();
        assert_mentions(error, &["the gradient of sqrt", &line, "NaN"]);
        assert_eq!(values(&weight.value()), [0.0, 4.0]);
    }
}

#[test]
fn stopping_at_nan_does_not_disturb_a_healthy_run() {
    for (device, plain) in backends().iter().zip(backends()) {
        device.set_stop_at_nan(true);
        let [watched, plain] = [device, &plain].map(|device| {
            let mut run = Run::new("mlp-tiny", 5, device);
            run.step().and_then(|_| run.step()).unwrap()
        });
        assert_close(&watched, &values(&plain), 1e-5);
    }
}

#[test]
#[rustfmt::skip]
fn masks_and_settings_that_pytorch_refuses_are_refused() {
    for device in backends() {
        let (query, key) = (Tensor::zeros([1, 1], &device), Tensor::zeros([3, 1], &device));
        let value = vector(&[1.0, 2.0, 100.0], &device).unsqueeze(1);
        let (tokens, options) = (labels(&[1, 1, 0], &device), AttentionOptions::default);
        let attended = scaled_dot_product_attention(&query, &key, &value, options().mask(&tokens.ne(0)));
        assert_eq!(values(&attended), [1.5]);
        refused!(scaled_dot_product_attention(&query, &key, &value, options().mask(&tokens)), "i32", "bool", "mask.ne(0)");
        refused!(scaled_dot_product_attention(&query, &key, &value, options().mask(&tokens.cast(DType::U8))), "u8", "bool");
        refused!(scaled_dot_product_attention(&query, &key, &value, options().mask(&Tensor::zeros([2, 3], &device))), "[2, 3]", "[1, 3]");
        refused!(scaled_dot_product_attention(&query, &key, &value, options().mask(&Tensor::zeros([1, 1, 3], &device))), "[1, 1, 3]", "[1, 3]");
        refused!(scaled_dot_product_attention(&query, &key, &value, options().dropout(-0.5)), "dropout", "-0.5");
        let (layer, x) = (MultiheadAttention::new(2, 1, &device), Tensor::zeros([3, 1, 2], &device));
        refused!(layer.attend(&x, &x, &x, AttentionMasks::default().key_padding_mask(&tokens.unsqueeze(0))), "i32", "bool", "mask.eq(0)");
    }
    refused!(LinearLR::new(5).start_factor(0.0), "start factor", "above 0");
    refused!(ReduceLROnPlateau::new().factor(1.0), "factor", "below 1");
}

#[test]
#[rustfmt::skip]
fn types_and_values_that_pytorch_refuses_are_refused() {
    let device = cpu();
    let (x, images) = (Tensor::ones([2, 3], &device), Tensor::ones([1, 1, 2, 2], &device));
    let (mask, integers) = (x.gt(0), x.cast(DType::I32));
    refused!(&mask - &mask, "sub", "bool", "`^`");
    refused!(-&mask, "neg", "bool", "`!`");
    refused!(integers.softmax(0), "softmax", "i32");
    refused!(integers.log_softmax(0), "log_softmax", "i32");
    refused!(integers.var(0), "var", "i32");
    refused!(mask.std(0), "std", "bool");
    refused!(integers.pow(-1), "pow", "negative", "-1");
    refused!(integers.masked_fill(&mask, f32::NEG_INFINITY), "masked_fill", "-inf", "i32");
    refused!(x.cast(DType::U8).pad(&[[1, 1]], 300), "pad", "300", "u8");
    refused!(integers.full_like(f32::NAN), "full_like", "NaN", "i32");
    refused!(Tensor::uniform([1], 0.0, f32::INFINITY, &device), "uniform", "inf", "finite");
    refused!(images.upsample_nearest2d(0), "upsample_nearest2d", "[0, 0]");
    refused!(images.resize_bilinear([0, 2], SampleOptions::default()), "resize_bilinear", "[0, 2]");
    refused!(x.unsqueeze(0).affine_grid(0, SampleOptions::default()), "affine_grid", "[0, 0]");
    refused!(images.conv2d(&images, ConvOptions::default().output_padding(1)), "conv2d", "output padding");
    refused!(scaled_dot_product_attention(&x, &x, &vector(&[1.0, 2.0], &device), AttentionOptions::default()), "attention", "[2]");
    refused!(scaled_dot_product_attention(&x, &x, &x.t(), AttentionOptions::default()), "attention", "[3, 2]", "as many");
    refused!(cosine_similarity(&x, &x, 2), "axis 2");
    refused!(GRU::new(3, 3, &device).run(&x.unsqueeze(0), Some(integers.unsqueeze(0))), "GRU", "i32");
    refused!(BatchNorm1d::new(3, &device).eps(0.0).forward(&x), "batch_norm", "eps is 0");
    refused!(LayerNorm::new([], &device).forward(&x), "layer_norm", "[]");
    refused!(HuberLoss::default().delta(0.0), "HuberLoss", "delta is 0");
    refused!(CrossEntropyLoss::default().ignore_index(1).forward(&x, &x), "ignore_index is 1", "probabilities");
    let weight = Param::new(&x);
    refused!(init::normal(&weight, 0.0, -1.0), "normal", "-1");
    refused!(SGD::new(&ReLU, 0.1), "optimizer", "has none");
    refused!(SGD::new(&weight, 0.1).nesterov(true).step(weight.value().sum(..).backward()), "nesterov", "momentum is 0");
    refused!(OneCycleLR::new(5).div_factor(0.0), "div_factor is 0");
    refused!(OneCycleLR::new(5).final_div_factor(0.0), "final_div_factor is 0");
}

#[test]
fn an_integer_that_f32_cannot_hold_is_no_item() {
    for device in backends() {
        let item = |integer: i32| Tensor::scalar(integer, &device).item();
        assert_eq!(
            [item(1 << 24), item(i32::MIN)].map(Result::unwrap),
            [16_777_216.0, i32::MIN as f32]
        );
        for integer in [16_777_217, -16_777_217, i32::MAX] {
            assert_mentions(item(integer).unwrap_err(), &[&integer.to_string(), "to_vec::<i32>"]);
        }
    }
}

#[test]
fn what_does_not_fit_is_named_with_the_users_line() {
    for device in backends() {
        let layers: [Box<dyn Module>; 5] = [
            Box::new(Linear::new(1 << 16, 1 << 16, &device)),
            Box::new(Conv2d::new(1 << 16, 1 << 16, 1, &device)),
            Box::new(Embedding::new(1 << 16, 1 << 16, &device)),
            Box::new(LSTM::new(1 << 16, 1 << 16, &device)),
            Box::new(MultiheadAttention::new(1 << 16, 1, &device)),
        ];
        let lines = [6, 5, 4, 3, 2].map(|lines_up| here(lines_up));
        for (layer, line) in layers.into_iter().zip(lines) {
            let error = layer.parameters()[0].value().realize().unwrap_err();
            assert_mentions(error, &["weight of", &line, "at most"]);
        }
        let spec = r#"[{"op": "relu"}, {"op": "linear", "out": 65536}]"#;
        let built = serde_json::from_str::<ModelSpec>(spec).unwrap().build(&[1 << 16], &device);
        assert_mentions(
            built.unwrap_err(),
            &["parameter 1.weight, of shape [65536, 65536], needs"],
        );

        let x = Tensor::ones([1000, 1], &device);
        device.set_memory_budget(Some(1 << 20));
        let error = x.matmul(&x.t()).realize().unwrap_err();
        assert_mentions(&error, &["out of memory", "by matmul", &here(1)]);
        assert_eq!(format!("{error:?}"), error.to_string(), "which is how `main` prints it");
    }
}
