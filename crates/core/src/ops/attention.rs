//! Attention, as one operation and one more for its gradients.

use smallvec::smallvec;

use super::matmul::matmul_gradients;
use crate::context;
use crate::dtype::DType;
use crate::operation::{Backward, Call, InputGradients, Operation, Reads};
use crate::record::{Record, TensorInternals};
use crate::shape::{self, Shape, keepdim};
use crate::tensor::Tensor;

const NAME: &str = "scaled_dot_product_attention";

#[derive(Clone, Copy)]
struct Attention {
    causal: bool,
    has_mask: bool,
    mixed_precision: bool,
}
crate::settings!(Attention { causal, has_mask, mixed_precision });

/// From `[query, key, value]` and perhaps a mask, to `[weights, result]`. Its scalar is the scale.
static ATTENTION: Operation<Attention> =
    Operation::several(NAME, expand).gradients(Reads::Both, gradients);

/// From [`ATTENTION`]'s inputs, its weights and its result's gradient, to the gradients of
/// `[value, masked scores, query, key]`.
static GRADIENTS: Operation<Attention> =
    Operation::several(NAME, expand_gradients).gradient_of_expansion();

fn mask<'a>(c: &Call<'a, Attention>) -> Option<&'a Tensor> {
    c.settings.has_mask.then(|| &c.inputs[3])
}

/// Whether each query may see each key, when it sees none after itself.
fn causal_mask(scores: &Tensor) -> Tensor {
    Tensor::full([scores.size(-2), scores.size(-1)], true, scores.device()).tril(0)
}

fn expand(c: &Call<Attention>) -> Vec<Tensor> {
    let _scope = context::enter(|context| context.mixed_precision = c.settings.mixed_precision);
    let mut scores = c.inputs[0].matmul(&c.inputs[1].transpose(-2, -1)) * c.float(0);
    if c.settings.causal {
        scores = causal_mask(&scores).if_else(scores, f32::NEG_INFINITY);
    }
    let weights = match mask(c) {
        None => scores.softmax(-1),
        Some(mask) => {
            let scores = if mask.dtype() == DType::Bool {
                mask.if_else(scores, f32::NEG_INFINITY)
            } else {
                scores + mask
            };
            let sees_no_key = scores.eq(f32::NEG_INFINITY).all(keepdim(-1));
            sees_no_key.if_else(0, sees_no_key.if_else(0, scores).softmax(-1))
        }
    };
    let result = weights.matmul(&c.inputs[2]);
    vec![weights, result]
}

/// The gradients of `[masked scores, query, key]`, given `grad`, that of the `weights`.
fn through_weights(c: &Call<Attention>, weights: &Tensor, grad: &Tensor) -> [Tensor; 3] {
    let of_masked = weights * (grad - (grad * weights).sum(keepdim(-1)));
    let mut of_scores = of_masked.clone();
    if let Some(mask) = mask(c).filter(|mask| mask.dtype() == DType::Bool) {
        of_scores = mask.if_else(of_scores, 0);
    }
    if c.settings.causal {
        of_scores = causal_mask(weights).if_else(of_scores, 0);
    }
    let query = &c.inputs[0];
    let key = &c.inputs[1];
    let of_factors = |left: &Tensor, right: &Tensor, grad: &Tensor| {
        matmul_gradients([left, &right.transpose(-2, -1)], grad, c.settings.mixed_precision)
    };
    let of_products = of_scores * c.float(0);
    let [of_query, of_transposed_key] = of_factors(query, key, &of_products);
    let is_shared = key.shape()[..key.ndim() - 2] != query.shape()[..query.ndim() - 2];
    if is_shared {
        return [of_masked, of_query, of_transposed_key.transpose(-2, -1)];
    }
    // As a left factor, the keys get a gradient that lies in memory as they do.
    let [of_key, _] = of_factors(key, query, &of_products.transpose(-2, -1));
    [of_masked, of_query, of_key]
}

fn expand_gradients(c: &Call<Attention>) -> Vec<Tensor> {
    let [_, _, value, .., weights, grad] = c.inputs else {
        unreachable!("`gradients` gives these")
    };
    let [of_weights, of_value] =
        matmul_gradients([weights, value], grad, c.settings.mixed_precision);
    let [of_masked, of_query, of_key] = through_weights(c, weights, &of_weights);
    vec![of_value, of_masked, of_query, of_key]
}

fn gradients(b: &Backward<Attention>) -> InputGradients {
    let Some(weights) = b.earlier_outputs.first() else {
        let [of_masked, of_query, of_key] = through_weights(b, b.output, b.grad);
        return smallvec![Some(of_query), Some(of_key), None, Some(of_masked)];
    };
    let inputs: Vec<_> = b.inputs.iter().chain([weights, b.grad]).collect();
    let results = [&b.inputs[2], weights, &b.inputs[0], &b.inputs[1]];
    let [of_value, of_masked, of_query, of_key] = Record::several(&GRADIENTS, b.settings)
        .scalars(b.scalars.iter().copied())
        .outputs(results.map(|x| (x.shape(), DType::F32)), &inputs);
    smallvec![Some(of_query), Some(of_key), Some(of_value), Some(of_masked)]
}

/// The shapes of the weights and of the result, if inputs of these shapes fit each other.
fn output_shapes(shapes: [&[usize]; 3]) -> Option<[Shape; 2]> {
    let [
        [query_batch @ .., queries, query_width],
        [key_batch @ .., keys, key_width],
        [value_batch @ .., values, value_width],
    ] = shapes
    else {
        return None;
    };
    let mut weights = shape::broadcast(query_batch, key_batch)?;
    let mut result = shape::broadcast(&weights, value_batch)?;
    weights.extend([*queries, *keys]);
    result.extend([*queries, *value_width]);
    (query_width == key_width && keys == values).then_some([weights, result])
}

/// The weights `softmax(query keyᵀ · scale)`, and their product with `value`.
///
/// The `mask` holds bool or f32. The `scale` defaults to one over the root of the queries' width.
#[track_caller]
pub fn attention(
    [query, key, value]: [&Tensor; 3],
    mask: Option<&Tensor>,
    causal: bool,
    scale: Option<f32>,
) -> [Tensor; 2] {
    let shapes = [query, key, value].map(Tensor::shape);
    let Some([weights, result]) = output_shapes(shapes) else {
        panic!(
            "{NAME}: a query, key and value of shapes {shapes:?} must be [.., length, width], with keys as wide as queries, and as many as values, and their leading axes must broadcast"
        );
    };
    for x in [query, key, value] {
        x.expect_float(NAME);
    }
    if let Some(mask) = mask {
        assert!(
            shape::broadcast(mask.shape(), &weights).is_some_and(|both| both == weights),
            "{NAME}: a mask of shape {:?} must broadcast to the scores' shape, {weights:?}",
            mask.shape()
        );
    }
    let mixed_precision = context::current().mixed_precision;
    let settings = Attention { causal, has_mask: mask.is_some(), mixed_precision };
    let inputs: Vec<_> = [query, key, value].into_iter().chain(mask).collect();
    Record::several(&ATTENTION, settings)
        .scalars([scale.unwrap_or(1.0 / (query.size(-1) as f32).sqrt())])
        .outputs([(&weights, DType::F32), (&result, DType::F32)], &inputs)
}
