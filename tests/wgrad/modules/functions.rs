//! The functions that the conformance cases lack, against PyTorch.

use wgrad::prelude::*;

use super::fixture::*;
use crate::common::*;

type Function = fn(&Tensor, &Tensor) -> Tensor;

const FUNCTIONS: [(&str, Function); 15] = [
    ("tan", |a, _| (a / 3).tan()),
    ("lgamma", |a, _| a.lgamma()),
    ("max", |a, _| a.max(1).0 + a.min(1).1),
    ("argmax", |a, _| a * a.argmax(keepdim(1)) + a.argmin(..)),
    ("std", |a, b| (a * b.slice(1, ..1).gt(0)).std(1)),
    ("repeat", |a, _| a.repeat([2, 1, 3])),
    ("repeat_interleave", |a, _| a.repeat_interleave(3, -2)),
    ("roll", |a, b| a.roll(-5, 1) * b + a.roll(1, 0)),
    ("chunk", |a, _| &a.chunk::<2>(1)[0] * &a.chunk::<2>(1)[1]),
    ("unbind", |a, _| Tensor::stack(&Vec::from_iter(a.unbind(1).into_iter().rev()), 0)),
    ("index_add", |a, b| b.index_add(1, &labels(&[2, 0, 2], a.device()), &a.slice(1, 1..))),
    ("normalize", |a, _| normalize(a, 0)),
    ("cosine_similarity", |a, b| cosine_similarity(a, &b.slice(0, ..1), 1)),
    ("l1_loss", l1_loss),
    ("kl_div", |a, b| kl_div(a, &b.relu())),
];

#[test]
fn values_and_gradients_match_pytorch() {
    let cases = &PYTORCH["functions"];
    for device in devices() {
        let [a, b] = ["a", "b"].map(|name| tensor(&cases["inputs"][name], &device));
        for (name, function) in FUNCTIONS {
            println!("{name} on {device}");
            let a = a.requires_grad();
            let output = function(&a, &b);
            assert_matches(&grad(&output.sin().sum(..), &[&a])[0], &cases[name]["gradient"]);
            assert_matches(&output, &cases[name]["output"]);
        }
    }
}

#[test]
fn integers_and_masks_follow_python() {
    for device in devices() {
        let x = labels(&[-7, -1, 0, 7], &device);
        assert_eq!(x.remainder(3).to_vec::<i32>().unwrap(), [2, 2, 0, 1]);
        assert_eq!(x.remainder(-3).to_vec::<i32>().unwrap(), [-1, -1, 0, -2]);
        assert_eq!(x.remainder(0).to_vec::<i32>().unwrap(), [0; 4]);
        assert_eq!(x.remainder(i32::MIN).to_vec::<i32>().unwrap(), [-7, -1, 0, i32::MIN + 7]);
        let (low, high) = (x.lt(1), x.gt(-2));
        let masks = Tensor::stack(&[&low & &high, !&low | !&high, low ^ high], 0);
        assert_eq!(values(&masks), [0., 1., 1., 0., 1., 0., 0., 1., 1., 0., 0., 1.]);
        assert_eq!(values(&(x.full_like(6) / x.numel())), [1.5; 4]);
        assert_eq!(x.reshape((x.size(0) / 2, -1)).expand((3usize, -1, -1)).shape(), [3, 2, 2]);
    }
    let x = labels(&[1, 2, 3], &cpu());
    assert_mentions(panic_of(|| x.remainder(0.5)), &["integers", &here(0)]);
    assert_mentions(panic_of(|| !&x), &["must hold bool", &here(0)]);
    assert_mentions(panic_of(|| &x + (1usize << 31)), &["does not fit", &here(0)]);
    assert_mentions(panic_of(|| x.chunk::<2>(0)), &["[3]", "2 equal pieces", &here(0)]);
}
