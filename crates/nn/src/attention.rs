//! Attention.

use wgrad_core::composite::attention;
use wgrad_core::{DType, Tensor};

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
    }
    let AttentionOptions { mask, causal, scale, dropout } = options;
    let [weights, result] = attention([query, key, value], mask.as_ref(), causal, scale);
    if dropout > 0.0 { weights.dropout(dropout).matmul(value) } else { result }
}
