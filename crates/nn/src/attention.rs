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
    /// Booleans that are true where a query may look, or floats to add to the scores.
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

/// `softmax(query keyᵀ · scale) value`, over the last two axes. A query that sees no key gives zeros.
#[track_caller]
pub fn scaled_dot_product_attention(
    query: &Tensor,
    key: &Tensor,
    value: &Tensor,
    options: AttentionOptions,
) -> Tensor {
    let scale = options.scale.unwrap_or(1.0 / (query.size(-1) as f32).sqrt());
    let mut scores = query.matmul(&key.transpose(-2, -1)) * scale;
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
