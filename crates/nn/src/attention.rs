//! Attention.

use wgrad_core::{DType, Tensor, keepdim};

/// The optional settings of [`scaled_dot_product_attention`], with PyTorch's defaults.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct AttentionOptions {
    mask: Option<Tensor>,
    causal: bool,
    scale: Option<f32>,
    dropout: f32,
}

impl AttentionOptions {
    /// Booleans that are true where a query may look, or floats to add to the scores. Integers are
    /// refused. Its shape must broadcast to that of the scores.
    pub fn mask(self, mask: &Tensor) -> Self {
        Self { mask: Some(mask.clone()), ..self }
    }

    /// Whether query `i` sees only the keys up to `i`. Default: no.
    pub fn causal(self, causal: bool) -> Self {
        Self { causal, ..self }
    }

    /// Multiplies the scores. Default: one over the root of the queries' width.
    pub fn scale(self, scale: f32) -> Self {
        Self { scale: Some(scale), ..self }
    }

    /// The probability of dropping each weight. Default: 0.
    pub fn dropout(self, dropout: f32) -> Self {
        Self { dropout, ..self }
    }
}

/// Integers of 0 and 1 would be added to the scores, and hide nothing. So would their cast to f32.
#[track_caller]
pub(crate) fn expect_mask_type(operation: &str, mask: &Tensor, from_tokenizer: &str) {
    assert!(
        matches!(mask.dtype(), DType::Bool | DType::F32),
        "{operation}: the mask of shape {:?} holds {}, but must hold bool: for a tokenizer's mask of 1 and 0, use {from_tokenizer}",
        mask.shape(),
        mask.dtype()
    );
}

/// `softmax(query keyᵀ · scale) value`, over the last two axes. A query that sees no key gives zeros.
#[track_caller]
pub fn scaled_dot_product_attention(
    query: &Tensor,
    key: &Tensor,
    value: &Tensor,
    options: AttentionOptions,
) -> Tensor {
    let shapes = [query, key, value].map(Tensor::shape);
    assert!(
        shapes.iter().all(|shape| shape.len() >= 2)
            && query.size(-1) == key.size(-1)
            && key.size(-2) == value.size(-2),
        "scaled_dot_product_attention: a query, key and value of shapes {shapes:?} must be [.., length, width], with keys as wide as queries, and as many as values"
    );
    let scale = options.scale.unwrap_or(1.0 / (query.size(-1) as f32).sqrt());
    let mut scores = query.matmul(&key.transpose(-2, -1)) * scale;
    assert!(
        (0.0..=1.0).contains(&options.dropout),
        "scaled_dot_product_attention: the dropout is {}, but must be from 0 to 1",
        options.dropout
    );
    if let Some(mask) = &options.mask {
        expect_mask_type(
            "scaled_dot_product_attention",
            mask,
            "`mask.ne(0)`, which is true where a query may look",
        );
        let mut extents = mask.shape().iter().rev().zip(scores.shape().iter().rev());
        assert!(
            mask.ndim() <= scores.ndim() && extents.all(|(&own, &all)| own == all || own == 1),
            "scaled_dot_product_attention: a mask of shape {:?} must broadcast to the scores' shape, {:?}",
            mask.shape(),
            scores.shape()
        );
    }
    if options.causal {
        let visible =
            Tensor::full([scores.size(-2), scores.size(-1)], true, query.device()).tril(0);
        scores = visible.if_else(scores, f32::NEG_INFINITY);
    }
    let weights = match &options.mask {
        None => scores.softmax(-1),
        Some(mask) => {
            let scores = if mask.dtype() == DType::Bool {
                mask.if_else(scores, f32::NEG_INFINITY)
            } else {
                scores + mask
            };
            let blind = scores.eq(f32::NEG_INFINITY).all(keepdim(-1));
            blind.if_else(0, blind.if_else(0, scores).softmax(-1))
        }
    };
    (if options.dropout > 0.0 { weights.dropout(options.dropout) } else { weights }).matmul(value)
}
