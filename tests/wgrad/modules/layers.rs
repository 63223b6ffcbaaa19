//! Layers and networks against PyTorch.

use wgrad::prelude::*;

use super::fixture::*;
use crate::common::*;

/// Loads PyTorch's parameters by name, and compares the output and every gradient.
#[track_caller]
fn compare<M: Module>(name: &str, make: fn(&Device) -> M, forward: fn(&M, &[Tensor]) -> Tensor) {
    let case = &PYTORCH["layers"][name];
    let list = |key: &str| case[key].as_array().unwrap().iter();
    for device in backends() {
        let mut layer = make(&device);
        layer.load_state_dict(&state(&case["state"])).unwrap();
        let inputs: Vec<_> = list("inputs").map(|x| tensor(x, &device).requires_grad()).collect();
        let output = forward(&layer, &inputs);
        let gradients = output.sin().sum(..).backward();
        wgrad::realize(&gradients.iter().collect::<Vec<_>>()).unwrap();
        assert_matches(&output, &case["output"]);
        for (input, expected) in inputs.iter().zip(list("input_gradients")) {
            assert_matches(gradients.get(input).unwrap(), expected);
        }
        for (name, param) in layer.named_parameters() {
            assert_matches(gradients.get(&param).unwrap(), &case["gradients"][name]);
        }
    }
}

fn forward(layer: &impl Layer, inputs: &[Tensor]) -> Tensor {
    layer.forward(&inputs[0])
}

#[test]
fn convolutions_match_pytorch() {
    compare(
        "conv1d",
        |d| Conv1d::new(4, 6, 3, d).stride(2).padding(2).dilation(2).groups(2),
        forward,
    );
    compare(
        "conv_transpose2d",
        |d| ConvTranspose2d::new(4, 6, [3, 2], d).stride(2).padding(1).output_padding(1).groups(2),
        forward,
    );
}

#[test]
fn norms_and_embedding_match_pytorch() {
    compare("layer_norm", |d| LayerNorm::new([2, 3], d).eps(0.01), forward);
    compare("layer_norm_without_bias", |d| LayerNorm::new([5], d).without_bias(), forward);
    compare("group_norm", |d| GroupNorm::new(2, 4, d).eps(0.01), forward);
    compare(
        "embedding",
        |d| Embedding::new(5, 3, d).padding_idx(1),
        |layer, x| layer.forward(&x[0].cast(DType::I32)),
    );
}

#[test]
fn attention_matches_pytorch() {
    compare(
        "causal_attention",
        |d| MultiheadAttention::new(6, 2, d).batch_first(true).causal(true).without_bias(),
        forward,
    );
    compare(
        "masked_attention",
        |d| MultiheadAttention::new(6, 3, d),
        |layer, x| {
            let masks = AttentionMasks::default().attn_mask(&x[3]).key_padding_mask(&x[4].gt(0));
            layer.attend(&x[0], &x[1], &x[2], masks)
        },
    );
}

#[test]
fn attention_drops_weights_only_in_training_and_refuses_what_does_not_fit() {
    let device = cpu();
    let layer = MultiheadAttention::new(4, 2, &device).dropout(0.5);
    let x = Tensor::randn([5, 2, 4], &device);
    let repeats = || bits(&layer.forward(&x)) == bits(&layer.forward(&x));
    assert!(!repeats());
    layer.eval();
    assert!(repeats());
    layer.train_dropout();
    assert!(!repeats());

    let message = panic_of(|| layer.forward(&x.narrow(2, 0, 3)));
    assert_mentions(message, &["[5, 2, 3]", "[length, batch, 4]", &here(1)]);
    let masked =
        |mask: Tensor| layer.attend(&x, &x, &x, AttentionMasks::default().key_padding_mask(&mask));
    assert_mentions(panic_of(|| masked(Tensor::zeros([5, 2], &device))), &["[5, 2]", "[2, 5]"]);
    assert_mentions(panic_of(|| masked(Tensor::full([2, 5], 1, &device))), &["mask", "i32"]);
}

#[track_caller]
fn assert_uniform(param: &Param, bound: f32) {
    assert_close(&param.value().abs().amax(..), &[bound * 0.995], bound * 0.005);
    assert_close(&param.value().std(..), &[bound / 3f32.sqrt()], bound * 0.015);
}

#[track_caller]
fn assert_normal(param: &Param, std: f32) {
    assert_close(&param.value().mean(..), &[0.0], std * 0.03);
    assert_close(&param.value().std(..), &[std], std * 0.03);
    assert!(param.value().abs().amax(..).item().unwrap() > 3.0 * std);
}

#[test]
fn default_weights_have_pytorchs_distributions() {
    let device = cpu();
    assert_uniform(&Conv1d::new(50, 80, 4, &device).groups(2).weight, 0.1);
    // PyTorch takes a transposed convolution's fan from its outputs.
    assert_uniform(&ConvTranspose2d::new(100, 25, 2, &device).weight, 0.1);
    let attention = MultiheadAttention::new(100, 4, &device);
    assert_uniform(&attention.in_proj_weight, (6.0f32 / 400.0).sqrt());
    assert_uniform(&attention.out_proj.weight, 0.1);
    assert_close(&attention.out_proj.bias.unwrap().value(), &[0.0; 100], 0.0);
    let table = Embedding::new(4000, 50, &device).padding_idx(7);
    assert_normal(&table.weight, 1.0);
    assert_close(&table.weight.value().select(0, 7), &[0.0; 50], 0.0);
}

#[test]
fn initialisers_follow_pytorchs_formulas() {
    for device in backends() {
        // The fans are 100 and 400.
        let weight = Conv2d::new(25, 100, 2, &device).weight;
        init::xavier_uniform(&weight, init::gain::TANH);
        assert_uniform(&weight, 5.0 / 3.0 * (6.0f32 / 500.0).sqrt());
        init::xavier_normal(&weight, 2.0);
        assert_normal(&weight, 2.0 * (2.0f32 / 500.0).sqrt());
        init::kaiming_uniform(&weight, init::Fan::In, init::gain::leaky_relu(5f32.sqrt()));
        assert_uniform(&weight, 0.1);
        init::kaiming_normal(&weight, init::Fan::Out, init::gain::RELU);
        assert_normal(&weight, (2.0f32 / 400.0).sqrt());
        init::constant(&weight, 0.25);
        assert_close(&weight.value(), &[0.25; 10_000], 0.0);

        for (outputs, rank) in [(5, 5), (12, 12), (20, 12)] {
            let weight = Conv2d::new(3, outputs, 2, &device).weight;
            init::orthogonal(&weight, 2.0).unwrap();
            let matrix = weight.value().flatten(1);
            let wide = if outputs > rank { matrix.t() } else { matrix };
            assert_close(&wide.matmul(&wide.t()), &values(&(Tensor::eye(rank, &device) * 4)), 1e-5);
        }
    }
    let bias = Param::new(&Tensor::zeros([3], &cpu()));
    assert_mentions(panic_of(|| init::xavier_uniform(&bias, 1.0)), &["[3]", "two axes", &here(0)]);
}

#[test]
fn resnet18_has_torchvisions_names_and_size() {
    let device = cpu();
    let mut net = ResNet::resnet18(1000, &device);
    let state = net.state_dict();
    // PyTorch's 122 entries, less its 20 batch counters.
    assert_eq!((net.summary().trainable, state.len()), (11_689_512, 102));
    assert_eq!(state.tensor("layer2.0.downsample.0.weight").unwrap().shape(), [128, 64, 1, 1]);
    assert_eq!(state.tensor("layer4.1.bn2.running_var").unwrap().shape(), [512]);
    assert_normal(&net.conv1.weight, (2.0f32 / (64.0 * 49.0)).sqrt());

    net.set_frozen(true);
    net.fc = Linear::new(512, 3, &device);
    let x = Tensor::randn([2, 3, 32, 32], &device);
    assert_eq!(net.features(&x).shape(), [2, 512]);
    assert_eq!(net.forward(&x).sum(..).backward().iter().count(), 2);
}

#[test]
fn resnet9_is_the_benchmarks_network() {
    let device = cpu();
    let (spec, input) = workload("resnet9");
    let (listed, net) = (spec.build(&input, &device).unwrap(), ResNet9::new(10, &device));
    assert_eq!(net.summary().trainable, listed.summary().trainable);
    for (ours, theirs) in net.parameters().iter().zip(listed.parameters()) {
        ours.set(&theirs.value());
    }
    let x = Tensor::randn([2, 3, 8, 8], &device);
    assert_eq!(bits(&net.forward(&x)), bits(&listed.forward(&x)));

    let slim = ResNet9::new(4, &device).width(2).in_channels(1);
    assert_eq!(slim.fc.weight.value().shape(), [4, 16]);
    assert_eq!(slim.forward(&x.narrow(1, 0, 1)).shape(), [2, 4]);
}

#[test]
fn a_model_file_can_hold_the_norms() {
    let build = |groups: usize| {
        let layers =
            serde_json::json!([{"op": "group_norm", "groups": groups}, {"op": "layer_norm"}]);
        serde_json::from_value::<ModelSpec>(layers).unwrap().build(&[4, 3], &cpu())
    };
    assert_eq!(build(2).unwrap().summary().trainable, 2 * 4 + 2 * 12);
    for groups in [0, 3] {
        assert_mentions(build(groups).err().unwrap(), &["layer 1", "do not divide its 4 channels"]);
    }
}

#[test]
fn recurrent_layers_and_rms_norm_match_pytorch() {
    compare(
        "lstm",
        |d| LSTM::new(3, 2, d).num_layers(2).bidirectional(true),
        |layer, x| {
            let (outputs, (h, c)) = layer.run(&x[0], Some((x[1].clone(), x[2].clone())));
            Tensor::cat(&[outputs, h, c].map(|x| x.flatten(0)), 0)
        },
    );
    compare(
        "gru",
        |d| GRU::new(3, 4, d).batch_first(true).deep_copy(),
        |layer, x| {
            Tensor::cat(&<[Tensor; 2]>::from(layer.run(&x[0], None)).map(|x| x.flatten(0)), 0)
        },
    );
    compare("rms_norm", |d| RMSNorm::new([2, 3], d), forward);

    let (lstm, x) = (LSTM::new(3, 2, &cpu()), Tensor::ones([4, 3], &cpu()));
    assert_mentions(panic_of(|| lstm.forward(&x)), &["[length, batch, 3]", &here(0)]);
}

#[test]
fn recurrent_dropout_lies_between_the_layers_and_follows_the_mode() {
    let device = cpu();
    let x = Tensor::randn([3, 2, 4], &device);
    let repeats = |gru: &GRU| bits(&gru.forward(&x)) == bits(&gru.forward(&x));
    let [one, two] = [1, 2].map(|layers| GRU::new(4, 8, &device).dropout(0.5).num_layers(layers));
    assert!(repeats(&one) && !repeats(&two));
    two.eval();
    assert!(repeats(&two));
}
