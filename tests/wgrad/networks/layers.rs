//! Local layers, shared kernels, sub-sampling, and the five ZIP-code networks.

use super::*;

#[test]
fn a_local_layer_is_a_masked_dense_layer() {
    // With few maps it runs as one, and with many on patches.
    for (device, maps) in backends().into_iter().flat_map(|x| [(x.clone(), 3), (x, 20)]) {
        let layer = LocallyConnected2d::new([2, 5, 4], maps, [3, 2], &device).stride([2, 1]);
        let layer = layer.padding([1, 0]);
        let (units, taps) = (maps * 3 * 3, 2 * 3 * 2);
        // For each unit and tap, the pixel that it reads. The border reads an extra one.
        let pixel = |n: i32| {
            let (unit, tap) = (n / 12, n % 12);
            let (row, column) = (unit / 3 % 3 * 2 + tap / 2 % 3 - 1, unit % 3 + tap % 2);
            if (0..5).contains(&row) { tap / 6 * 20 + row * 4 + column } else { 40 }
        };
        let pixels = labels(&(0..units as i32 * 12).map(pixel).collect::<Vec<_>>(), &device);
        let dense = Tensor::zeros([units, 41], &device)
            .scatter_add(1, &pixels.reshape([units, taps]), &layer.weight.value().flatten(1))
            .narrow(1, 0, 40);
        let x = Tensor::randn([4, 2, 5, 4], &device).requires_grad();
        let bias = layer.bias.as_ref().unwrap().value();
        let expected = x.flatten(1).linear(&dense).reshape([4, maps, 3, 3]) + bias;
        let [local, dense] = [layer.forward(&x), expected].map(|y| {
            let mut gradients = y.sin().sum(..).backward();
            [y, gradients.remove(&layer.weight).unwrap(), gradients.remove(&x).unwrap()]
        });
        local.iter().zip(&dense).for_each(|(local, dense)| assert_near(local, dense, 1e-5));
    }
}

#[test]
fn a_convolution_with_unit_biases_is_a_local_layer_with_tied_weights() {
    for device in backends() {
        let conv = Conv2d::new(2, 3, 3, &device).stride(2).padding(1).without_bias();
        let mut local = LocallyConnected2d::new([2, 6, 7], 3, 3, &device).padding(1).stride(2);
        let kernels = conv.weight.value().unsqueeze(1).expand([3, 3 * 4, 2, 3, 3]);
        local.weight.set(&kernels.reshape([-1, 2, 3, 3]));
        let biases = UnitBias::new([3, 3, 4], &device);
        init::normal(&biases.bias, 0.0, 1.0);
        local.bias = Some(biases.bias.clone());
        let x = Tensor::randn([2, 2, 6, 7], &device);
        assert_near(&biases.forward(&conv.forward(&x)), &local.forward(&x), 1e-5);
    }
}

#[test]
fn shifting_the_input_shifts_the_interior_of_a_convolution() {
    for device in backends() {
        let conv = Conv2d::new(1, 2, 3, &device).padding(1);
        let wide = Tensor::randn([1, 1, 6, 8], &device);
        let [left, right] = [0, 1].map(|start| conv.forward(&wide.narrow(3, start, 7)));
        assert_eq!(left.shape(), [1, 2, 6, 7]);
        assert_near(&left.narrow(3, 2, 4), &right.narrow(3, 1, 4), 1e-6);
    }
}

#[test]
fn subsampling_starts_as_pooling_and_ignores_the_order_in_a_window() {
    for device in backends() {
        let x = Tensor::randn([2, 2, 4, 6], &device);
        let reordered = x.reshape([2, 2, 2, 2, 3, 2]).transpose(3, 5).flip(3).reshape(x.shape());
        let sums = Subsampling2d::new(2, 2, &device);
        let maxima = Subsampling2d::new(2, 2, &device).maximum();
        assert_near(&sums.forward(&x), &x.avg_pool2d(2), 1e-6);
        assert_near(&maxima.forward(&x), &x.max_pool2d(2), 0.0);
        for (layer, pooled) in [(sums, x.avg_pool2d(2) * 4), (maxima, x.max_pool2d(2))] {
            let [weight, bias] = [[2.0, -3.0], [0.5, 1.0]].map(|pair| vector(&pair, &device));
            layer.weight.set(&weight);
            layer.bias.set(&bias);
            let expected = &pooled * weight.reshape([2, 1, 1]) + bias.reshape([2, 1, 1]);
            assert_near(&layer.forward(&reordered), &expected, 1e-5);
            let gradients = layer.forward(&x).sum(..).backward();
            assert_near(gradients.get(&layer.weight).unwrap(), &pooled.sum([0, 2, 3]), 1e-5);
            assert_close(gradients.get(&layer.bias).unwrap(), &[12.0; 2], 0.0);
        }
    }
}

#[test]
fn the_zip_networks_have_the_books_weights_and_fit_other_images() {
    let device = cpu();
    for (number, weights) in (1..).zip([2570, 3214, 1226, 1132, 1060]) {
        for input in [&[256][..], &[1, 16, 16], &[64], &[1, 28, 28], &[3, 5, 9]] {
            let spec = ModelSpec::zip_net(number, input, 10).unwrap();
            let text = serde_json::to_string(&spec).unwrap();
            assert_eq!(serde_json::from_str::<ModelSpec>(&text).unwrap(), spec);
            let net = spec.build(input, &device).unwrap();
            assert_eq!(
                net.forward(&Tensor::zeros([&[2], input].concat(), &device)).shape(),
                [2, 10]
            );
            if input.iter().product::<usize>() == 256 {
                assert_eq!(net.summary().trainable, weights);
            }
        }
    }
}

#[test]
fn a_zip_network_learns_with_one_plan() {
    for device in backends() {
        let net = ModelSpec::zip_net(4, &[64], 3).unwrap().build(&[64], &device).unwrap();
        let (x, y) = (Tensor::randn([6, 64], &device), labels(&[0, 1, 2, 2, 1, 0], &device));
        descend(&net, 0.05, 40, || cross_entropy(&net.forward(&x), &y));
        assert_near(&net.forward(&x).argmax(1), &y, 0.0);
    }
}

#[test]
fn all_of_them_export_to_onnx() {
    let (device, folder) = (cpu(), tempfile::tempdir().unwrap());
    let pools = r#"[{"op": "unflatten", "shape": [4, 8, 8]}, {"op": "local", "out": 9, "kernel": 2},
        {"op": "subsample", "k": 2}, {"op": "subsample", "k": 2, "max": true}]"#;
    let specs = (1..=5).map(|number| ModelSpec::zip_net(number, &[256], 10).unwrap());
    let specs = specs.chain([serde_json::from_str(pools).unwrap()]);
    let mut models: Vec<_> = specs.map(|spec| spec.build(&[256], &device).unwrap()).collect();
    let sparse = Topology::new(&names("x", 256), &["y"])
        .units((0..256).map(|n| Unit::new(n, A::Tanh).range(-0.5, 0.5)))
        .units([Unit::new("y", A::Sigmoid)])
        .links((0..256).flat_map(|n| [Link::new(format!("x{n}"), n), Link::new(n, "y")]))
        .links([Link::new("x0", "y").non_negative()]);
    models.push(Sequential::new().append(sparse.build(&device).unwrap()));
    for model in models {
        let path = folder.path().join("model.onnx");
        wgrad::train::export_onnx(&model, &Tensor::zeros([4, 256], &device), &path).unwrap();
        assert!(path.metadata().unwrap().len() > 4 * model.summary().trainable as u64);
    }
}
