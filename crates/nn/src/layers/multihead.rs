//! Multi-head attention.

use wgrad_core::internal::named;
use wgrad_core::{DType, Device, Param, Tensor};

use super::Linear;
use crate::attention::expect_mask_type;
use crate::nn::{AttentionOptions, Layer, Mode, Module, init, scaled_dot_product_attention};

/// The masks of [`MultiheadAttention::attend`]: floats to add to the scores, or booleans.
///
/// As in PyTorch, true means hidden here, which is the opposite of [`AttentionOptions::mask`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct AttentionMasks {
    attn_mask: Option<Tensor>,
    key_padding_mask: Option<Tensor>,
}

impl AttentionMasks {
    /// Of shape `[queries, keys]`, or `[batch * heads, queries, keys]`.
    pub fn attn_mask(self, mask: &Tensor) -> Self {
        Self { attn_mask: Some(mask.clone()), ..self }
    }

    /// Of shape `[batch, keys]`.
    pub fn key_padding_mask(self, mask: &Tensor) -> Self {
        Self { key_padding_mask: Some(mask.clone()), ..self }
    }

    /// Both masks as one, to add to scores of this shape.
    #[track_caller]
    fn combined(&self, scores: [usize; 4]) -> Option<Tensor> {
        let [batch, heads, queries, keys] = scores;
        let mut masks = Vec::new();
        if let Some(mask) = &self.attn_mask {
            let shared = [queries, keys];
            let each = [batch * heads, queries, keys];
            assert!(
                mask.shape() == shared || mask.shape() == each,
                "MultiheadAttention: attn_mask has shape {:?}, but must have {shared:?} or {each:?}",
                mask.shape()
            );
            masks.push(additive(&if mask.ndim() == 2 {
                mask.clone()
            } else {
                mask.reshape(scores)
            }));
        }
        if let Some(mask) = &self.key_padding_mask {
            assert!(
                mask.shape() == [batch, keys],
                "MultiheadAttention: key_padding_mask has shape {:?}, but must have [{batch}, {keys}]",
                mask.shape()
            );
            masks.push(additive(&mask.reshape([batch, 1, 1, keys])));
        }
        masks.into_iter().reduce(|first, second| first + second)
    }
}

#[track_caller]
fn additive(mask: &Tensor) -> Tensor {
    expect_mask_type(
        "MultiheadAttention",
        mask,
        "`mask.eq(0)`, which is true where a key is hidden",
    );
    if mask.dtype() == DType::Bool { mask.if_else(f32::NEG_INFINITY, 0.0) } else { mask.clone() }
}

/// Attention in several heads over `[length, batch, width]`. As a [`Layer`] it is self-attention.
///
/// ```
/// # use wgrad::prelude::*;
/// # let device = wgrad::device("cpu")?;
/// let attention = MultiheadAttention::new(16, 4, &device).batch_first(true).causal(true);
/// assert_eq!(attention.forward(&Tensor::randn([2, 10, 16], &device)).shape(), [2, 10, 16]);
/// # Ok::<(), wgrad::Error>(())
/// ```
#[derive(Debug, Module)]
pub struct MultiheadAttention {
    /// The projections of queries, keys and values, stacked: of shape `[3 * width, width]`.
    pub in_proj_weight: Param,
    /// Of shape `[3 * width]`.
    pub in_proj_bias: Option<Param>,
    /// Mixes the heads.
    pub out_proj: Linear,
    heads: usize,
    dropout: f32,
    batch_first: bool,
    causal: bool,
    mode: Mode,
}

impl MultiheadAttention {
    /// A layer with biases, initialised as PyTorch's is.
    #[track_caller]
    pub fn new(width: usize, heads: usize, device: &Device) -> Self {
        let _name = named("the weight of MultiheadAttention");
        assert!(
            heads > 0 && width > 0 && width.is_multiple_of(heads),
            "MultiheadAttention: a width of {width} does not divide into {heads} heads"
        );
        let zeros = |shape: &[usize]| Param::new(&Tensor::zeros(shape, device));
        let in_proj_weight = zeros(&[3 * width, width]);
        init::xavier_uniform(&in_proj_weight, 1.0);
        Self {
            in_proj_weight,
            in_proj_bias: Some(zeros(&[3 * width])),
            out_proj: Linear { bias: Some(zeros(&[width])), ..Linear::new(width, width, device) },
            heads,
            dropout: 0.0,
            batch_first: false,
            causal: false,
            mode: Mode::for_dropout(),
        }
    }

    /// The probability of dropping each attention weight in training. Default: 0.
    #[track_caller]
    pub fn dropout(self, dropout: f32) -> Self {
        assert!(
            (0.0..=1.0).contains(&dropout),
            "MultiheadAttention: the dropout is {dropout}, but must be from 0 to 1"
        );
        Self { dropout, ..self }
    }

    /// Whether inputs and outputs are `[batch, length, width]`. Default: no.
    pub fn batch_first(self, batch_first: bool) -> Self {
        Self { batch_first, ..self }
    }

    /// See [`AttentionOptions::causal`].
    pub fn causal(self, causal: bool) -> Self {
        Self { causal, ..self }
    }

    /// Drops the biases of all projections.
    pub fn without_bias(self) -> Self {
        Self { in_proj_bias: None, out_proj: self.out_proj.without_bias(), ..self }
    }

    /// What each position of `query` gathers from `value`. One that sees no key gathers zeros.
    #[track_caller]
    pub fn attend(
        &self,
        query: &Tensor,
        key: &Tensor,
        value: &Tensor,
        masks: AttentionMasks,
    ) -> Tensor {
        let width = self.checked_width(query, key, value);
        let weight = self.in_proj_weight.value();
        let bias = self.in_proj_bias.as_ref().map(Param::value);
        let mut projected = [query, key, value].map(Tensor::clone);
        for (x, start) in projected.iter_mut().zip([0, width, 2 * width]) {
            *x = x.linear(&weight.narrow(0, start, width));
            if let Some(bias) = &bias {
                *x += bias.narrow(0, start, width);
            }
        }
        let (split, merge) = match self.batch_first {
            true => ([0, 2, 1, 3], [0, 2, 1, 3]),
            false => ([1, 2, 0, 3], [2, 0, 1, 3]),
        };
        let [queries, keys, values] = projected.map(|x| {
            x.reshape([x.size(0), x.size(1), self.heads, width / self.heads]).permute(split)
        });
        let dropout = if self.mode.is_training() { self.dropout } else { 0.0 };
        let mut options = AttentionOptions::default().causal(self.causal).dropout(dropout);
        if let Some(mask) =
            masks.combined([queries.size(0), self.heads, queries.size(2), keys.size(2)])
        {
            options = options.mask(&mask);
        }
        let gathered = scaled_dot_product_attention(&queries, &keys, &values, options);
        self.out_proj.forward(&gathered.permute(merge).reshape(query.shape()))
    }

    #[track_caller]
    fn checked_width(&self, query: &Tensor, key: &Tensor, value: &Tensor) -> usize {
        let width = self.in_proj_weight.value().size(1);
        let (batch_axis, axes) =
            if self.batch_first { (0, "batch, length") } else { (1, "length, batch") };
        let fits = [query, key].iter().all(|x| x.ndim() == 3 && x.size(2) == width)
            && key.shape() == value.shape()
            && key.size(batch_axis) == query.size(batch_axis);
        assert!(
            fits,
            "MultiheadAttention: a query of shape {:?}, key of {:?} and value of {:?} must be [{axes}, {width}], with one batch size, and as many keys as values",
            query.shape(),
            key.shape(),
            value.shape()
        );
        width
    }
}

impl Layer for MultiheadAttention {
    #[track_caller]
    fn forward(&self, x: &Tensor) -> Tensor {
        self.attend(x, x, x, AttentionMasks::default())
    }
}
