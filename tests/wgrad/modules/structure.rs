//! Parts of modules, copies and summaries.

use std::sync::Arc;

use wgrad::prelude::*;

use super::fixture::exact;
use crate::common::*;

/// A module whose type says that `note` can be cloned.
#[derive(Module)]
struct Noted<T: Clone>(Linear, #[module(skip)] T);

#[test]
fn a_deep_copy_shares_nothing_with_the_original_and_keeps_its_own_ties() {
    #[derive(Module)]
    struct Net {
        stack: Sequential,
        boxed: Box<dyn Layer>,
        shared: [Arc<BatchNorm>; 2],
        tied: Box<[Param]>,
        optional: Option<Vec<Noted<String>>>,
    }
    for device in backends() {
        let (linear, norm) = (Linear::new(2, 2, &device), Arc::new(BatchNorm::new(2, &device)));
        let net = Net {
            tied: vec![linear.weight.clone(); 2].into(),
            stack: Sequential::new().append(Residual::new(linear)).append(Dropout::new(1.0)),
            boxed: Box::new(LeakyReLU::new(0.5)),
            shared: [norm.clone(), norm],
            optional: Some(vec![Noted(Linear::new(1, 1, &device), "kept".into())]),
        };
        net.stack.eval();
        net.optional.set_frozen(true);
        let (copy, before) = (net.deep_copy(), exact(&net.state_dict()));
        assert_eq!(exact(&copy.state_dict()), before);
        assert_eq!(copy.summary().to_string(), net.summary().to_string());
        assert_eq!(copy.optional.as_ref().unwrap()[0].1, "kept");
        let x = vector(&[-2.0, 4.0], &device);
        assert_eq!(values(&copy.boxed.forward(&x)), [-1.0, 4.0]);
        assert_eq!(bits(&copy.stack.forward(&x)), bits(&net.stack.forward(&x)));

        copy.train();
        copy.tied[0].set(&Tensor::eye(2, &device));
        copy.shared[0].running_mean.set(&x);
        assert_eq!(values(&copy.stack.parameters()[0].value()), [1.0, 0.0, 0.0, 1.0]);
        assert_eq!(values(&copy.shared[1].running_mean.value()), [-2.0, 4.0]);
        assert_eq!(values(&copy.stack.forward(&x)), [0.0; 2]);
        assert_ne!(values(&net.stack.forward(&x)), [0.0; 2]);
        assert_eq!(exact(&net.state_dict()), before);
    }
}

#[test]
fn only_copying_needs_skipped_fields_to_be_clone() {
    #[derive(Module)]
    struct Logged(#[module(skip)] std::sync::Mutex<u8>);

    let boxed: Box<dyn Module> = Box::new(Logged(0.into()));
    assert_mentions(panic_of(|| boxed.deep_copy()), &["Mutex<u8>", "not `Clone`", &here(0)]);
    assert_mentions(panic_of(|| vec![&ReLU].deep_copy()), &["&", "ReLU", "must own"]);
}

#[test]
fn monte_carlo_dropout_leaves_batch_norm_in_evaluation() {
    for device in backends() {
        let body = Sequential::new().append(BatchNorm::new(2, &device)).append(Dropout::new(0.5));
        let model = Sequential::new().append(Residual::new(body));
        let (x, before) = (Tensor::randn([16, 2], &device), exact(&model.state_dict()));
        let repeats = || bits(&model.forward(&x)) == bits(&model.forward(&x));
        model.eval();
        model.train_dropout();
        assert!(!repeats());
        model.submodule("0.body.1").eval();
        assert!(repeats());
        assert_eq!(exact(&model.state_dict()), before);
    }
}

#[test]
fn parts_are_chosen_by_path_or_by_name() {
    let device = cpu();
    let layers: Vec<_> = (0..11).map(|_| Linear::new(1, 1, &device)).collect();
    let names =
        |part: Part| part.state_dict().into_iter().map(|(name, _)| name).collect::<Vec<_>>();
    assert_eq!(names(layers.submodule("1")), ["1.bias", "1.weight"]);
    assert_eq!(names(layers.submodule("10.bias")), ["10.bias"]);
    layers.matching(&|name| name.ends_with("bias")).set_frozen(true);
    assert!(layers.iter().all(|x| x.bias.as_ref().unwrap().is_frozen() && !x.weight.is_frozen()));
    assert_mentions(panic_of(|| layers.submodule("1.w")), &["\"1.w\"", &here(0)]);
}

#[test]
fn a_summary_counts_each_tensor_once() {
    let device = cpu();
    let (conv, norm) = (Conv2d::new(3, 8, 3, &device), BatchNorm::new(8, &device));
    let mut tied = Linear::new(1, 1, &device).without_bias();
    tied.weight = conv.weight.clone();
    norm.bias.set_frozen(true);
    let expected = "\
name            shape         count
0.weight        [8, 3, 3, 3]    216
0.bias          [8]               8
1.weight        [8]               8
1.bias          [8]               8  frozen
2.weight        [8, 3, 3, 3]    216  tied
1.running_mean  [8]               8  buffer
1.running_var   [8]               8  buffer
232 trainable, 8 frozen, 16 in buffers";
    let model = Sequential::new().append(conv).append(norm).append(tied);
    assert_eq!(model.summary().to_string(), expected);
}

#[test]
fn tuples_and_maps_are_modules_and_an_empty_part_is_a_slip() {
    let weight = || Param::new(&vector(&[1.0], &cpu()));
    let heads = std::collections::BTreeMap::from([("tags".to_owned(), weight())]);
    let both = (weight(), heads).deep_copy();
    assert_eq!(Vec::from_iter(both.state_dict().tensors().map(|(name, _)| name)), ["0", "1.tags"]);
    assert_mentions(panic_of(|| both.matching(&|name| name == "typo")), &["matching", &here(0)]);
}
