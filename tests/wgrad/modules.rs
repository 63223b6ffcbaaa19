//! Modules, their state, and weight files.

mod fixture;
mod functions;
mod gradients;
mod layers;
mod lbfgs;
mod optimizers;
mod resuming;
mod schedules;
mod sequences;
mod structure;

use wgrad::prelude::*;

use crate::common::*;

#[derive(Module)]
struct Net<Head> {
    conv: Conv2d,
    #[module(rename = "bn1")]
    norm: BatchNorm,
    blocks: Vec<Linear>,
    absent: Option<Linear>,
    head: Head,
    #[module(skip)]
    _note: std::time::Duration,
}

fn net(device: &Device) -> Net<Sequential> {
    Net {
        conv: Conv2d::new(4, 6, [3, 2], device).groups(2).without_bias(),
        norm: BatchNorm::new(6, device),
        blocks: vec![Linear::new(2, 3, device)],
        absent: None,
        head: Sequential::new()
            .append(ReLU)
            .append(Residual::new(Linear::new(3, 3, device).without_bias())),
        _note: Default::default(),
    }
}

#[test]
fn state_has_pytorchs_names_and_shapes() {
    let net = net(&cpu());
    let listed: Vec<_> = net
        .named_parameters()
        .iter()
        .map(|(name, param)| format!("{name}{:?}", param.value().shape()))
        .collect();
    let expected = [
        "conv.weight[6, 2, 3, 2]",
        "bn1.weight[6]",
        "bn1.bias[6]",
        "blocks.0.weight[3, 2]",
        "blocks.0.bias[3]",
        "head.1.body.weight[3, 3]",
    ];
    assert_eq!(listed, expected);
    assert_eq!(
        net.named_buffers().into_iter().map(|(name, _)| name).collect::<Vec<_>>(),
        ["bn1.running_mean", "bn1.running_var"]
    );
}

#[test]
fn one_seed_gives_the_same_initial_weights_on_every_device() {
    let all: Vec<_> = devices().iter().map(|device| weight_bits(&net(device))).collect();
    assert!(all.iter().all(|weights| *weights == all[0]));
    let weights = Linear::new(400, 100, &cpu()).weight.value();
    assert_close(&weights.abs().amax(..), &[0.05], 1e-4);
    assert_close(&weights.std(..), &[0.05 / 3f32.sqrt()], 3e-4);
}

#[test]
fn packed_and_strided_inputs_give_every_parameter_the_same_gradient() {
    for device in devices() {
        let model = Sequential::new()
            .append(Linear::new(4, 8, &device))
            .append(BatchNorm1d::new(8, &device))
            .append(Linear::new(8, 2, &device));
        let strided = Tensor::randn([9, 12], &device);
        strided.realize().unwrap();
        let strided = strided.slice_step(0, 1.., 2).slice_step(1, 0.., 2).t();
        let packed = Tensor::from_slice(&values(&strided.contiguous()), [6, 4], &device);
        let [first, second] = [packed, strided].map(|x| model.forward(&x).sin().sum(..).backward());
        for param in model.parameters() {
            assert_close(first.get(&param).unwrap(), &values(second.get(&param).unwrap()), 1e-5);
        }
    }
}

#[test]
fn running_variance_is_unbiased_and_evaluation_uses_it() {
    for device in devices() {
        let (norm, x) = (BatchNorm1d::new(1, &device), vector(&[1.0, 5.0], &device).unsqueeze(1));
        drop(norm.forward(&x));
        assert_close(&norm.running_mean.value(), &[0.3], 1e-6);
        assert_close(&norm.running_var.value(), &[1.7], 1e-6);
        let modes = norm.evaluating();
        assert_close(
            &norm.forward(&x),
            &[0.7, 4.7].map(|centred| centred / 1.70001f32.sqrt()),
            1e-5,
        );
        assert_close(&norm.running_mean.value(), &[0.3], 1e-6);
        drop(modes);
        assert_close(&norm.forward(&x), &[-1.0, 1.0], 1e-5);
    }
}

#[test]
fn each_module_has_its_own_mode() {
    let (layers, x) = ([Dropout::new(1.0), Dropout::new(1.0)], Tensor::ones([1], &cpu()));
    let outputs = || layers.each_ref().map(|layer| layer.forward(&x).item().unwrap());
    layers[0].eval();
    drop(layers.evaluating());
    assert_eq!(outputs(), [1.0, 0.0]);
    layers.train();
    assert_eq!(outputs(), [0.0, 0.0]);
}

#[test]
fn tied_weights_stay_one_through_a_file_and_a_step() {
    let folder = tempfile::tempdir().unwrap();
    for device in devices() {
        let tied = |value: f32| vec![Param::new(&vector(&[value], &device)); 2];
        save_weights(&tied(1.0), folder.path().join("tied")).unwrap();
        let pair = tied(7.0);
        load_weights(&pair, folder.path().join("tied")).unwrap();
        SGD::new(&pair, 0.1).step((pair[0].value() * 2 + pair[1].value() * 3).backward()).unwrap();
        pair.iter().for_each(|weight| assert_close(&weight.value(), &[0.5], 1e-6));
    }
}

#[test]
fn a_frozen_weight_does_not_decay() {
    for device in devices() {
        let layers = [Linear::new(2, 2, &device), Linear::new(2, 1, &device)];
        let (mut adamw, before) =
            (AdamW::new(&layers, 0.1).weight_decay(0.5), weight_bits(&layers));
        layers[0].set_frozen(true);
        adamw
            .step(layers[1].forward(&layers[0].forward(&Tensor::ones([2], &device))).backward())
            .unwrap();
        let after = weight_bits(&layers);
        assert!(after[..2] == before[..2] && after[2] != before[2], "on {device}");
    }
}

#[test]
fn saving_over_the_loaded_file_keeps_both() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("net.safetensors");
    for device in backends() {
        let [saved, loaded, reloaded] = [(); 3].map(|()| net(&device));
        save_weights(&saved, &path).and_then(|()| load_weights(&loaded, &path)).unwrap();
        save_weights(&loaded, &path).and_then(|()| load_weights(&reloaded, &path)).unwrap();
        assert!(
            weight_bits(&loaded) == weight_bits(&saved)
                && weight_bits(&reloaded) == weight_bits(&saved)
        );
    }
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
}

#[test]
fn a_file_that_does_not_fit_changes_nothing() {
    let (folder, device) = (tempfile::tempdir().unwrap(), cpu());
    let path = folder.path().join("w");
    save_weights(&[Linear::new(2, 2, &device), Linear::new(2, 3, &device)], &path).unwrap();
    let model = [Linear::new(2, 2, &device), Linear::new(2, 4, &device)];
    let before = weight_bits(&model);
    assert_mentions(load_weights(&model, &path).unwrap_err(), &["1.weight", "[3, 2]", "[4, 2]"]);
    assert_mentions(load_weights(&model[..1], &path).unwrap_err(), &["extra: 1.bias, 1.weight"]);
    let bytes = std::fs::read(&path).unwrap();
    for length in 0..bytes.len() {
        std::fs::write(&path, &bytes[..length]).unwrap();
        assert_mentions(
            load_weights(&model, &path).unwrap_err(),
            &[if length == 0 { "empty" } else { "not a whole safetensors file" }],
        );
    }
    assert_eq!(weight_bits(&model), before);
}
