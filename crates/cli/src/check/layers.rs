//! The layers, losses and optimizers of `conformance/ops.py`, in terms of the public API.

use anyhow::{Result, bail};
use wgrad::prelude::*;

use super::attributes::Attributes;

pub fn apply(op: &str, tensors: &[&Tensor], attrs: &mut Attributes) -> Result<Tensor> {
    let norm =
        |attrs: &mut Attributes| attrs.or("eps", 1e-5).map(|eps| NormOptions::default().eps(eps));
    let sampling = |attrs: &mut Attributes| {
        attrs
            .or("align_corners", false)
            .map(|aligned| SampleOptions::default().align_corners(aligned))
    };
    Ok(match (op, tensors) {
        ("conv1d" | "conv2d" | "conv_transpose2d", [x, weight, bias @ ..]) if bias.len() <= 1 => {
            let options = ConvOptions::default()
                .stride(attrs.pair("stride", Some([1; 2]))?)
                .padding(attrs.pair("padding", Some([0; 2]))?)
                .dilation(attrs.pair("dilation", Some([1; 2]))?)
                .groups(attrs.or("groups", 1)?)
                .direct(attrs.or("direct", false)?);
            let y = match op {
                "conv1d" => x.conv1d(weight, options),
                "conv2d" => x.conv2d(weight, options),
                _ => x.conv_transpose2d(
                    weight,
                    options.output_padding(attrs.pair("output_padding", Some([0; 2]))?),
                ),
            };
            bias.iter().fold(y, |y, bias| &y + bias.reshape(&[-1, 1, 1][..y.ndim() - 1]))
        }
        ("locally_connected2d", [x, weight]) => {
            let stride = attrs.pair("stride", None)?;
            let padding = attrs.pair("padding", None)?;
            let padded = x.pad(&padding.map(|width| [width; 2]), 0.0);
            let patches =
                padded.unfold(2, weight.size(4), stride[0]).unfold(3, weight.size(5), stride[1]);
            patches
                .permute([2, 3, 0, 1, 4, 5])
                .flatten(3)
                .matmul(&weight.flatten(3).transpose(2, 3))
                .permute([2, 3, 0, 1])
        }
        ("max_pool2d", [x]) => {
            x.max_pool2d(pool(attrs)?.dilation(attrs.pair("dilation", Some([1; 2]))?))
        }
        ("avg_pool2d", [x]) => {
            x.avg_pool2d(pool(attrs)?.count_include_pad(attrs.or("count_include_pad", true)?))
        }
        ("adaptive_avg_pool2d", [x]) => x.adaptive_avg_pool2d(attrs.pair("output_size", None)?),
        ("upsample_nearest2d", [x]) => x.upsample_nearest2d(attrs.pair("scale", None)?),
        ("resize_bilinear", [x]) => x.resize_bilinear(attrs.pair("size", None)?, sampling(attrs)?),
        ("affine_grid", [maps]) => maps.affine_grid(attrs.pair("size", None)?, sampling(attrs)?),
        ("grid_sample", [x, grid]) => x.grid_sample(grid, sampling(attrs)?),
        ("embedding", [indices, weight]) => embedding(indices, weight),
        ("batch_norm", [x, weight, bias]) => batch_norm(x, weight, bias, norm(attrs)?),
        ("batch_norm_eval", [x, weight, bias, mean, variance]) => {
            batch_norm_eval(x, [mean, variance], weight, bias, norm(attrs)?)
        }
        ("layer_norm", [x, weight, bias]) => layer_norm(x, weight, bias, norm(attrs)?),
        ("group_norm", [x, weight, bias]) => {
            group_norm(x, attrs.get("groups")?, weight, bias, norm(attrs)?)
        }
        ("gru", [x, hidden, weights @ ..]) if weights.len() == 4 => {
            let gru = GRU::new(x.size(2), hidden.size(2), x.device());
            for (param, weight) in gru.parameters().iter().zip(weights) {
                param.set(&weight.detach());
            }
            gru.run(x, Some((*hidden).clone())).0
        }
        ("attention", [query, key, value, mask @ ..]) if mask.len() <= 1 => {
            let options = mask.iter().fold(
                AttentionOptions::default().causal(attrs.or("is_causal", false)?),
                |options, mask| options.mask(mask),
            );
            scaled_dot_product_attention(
                query,
                key,
                value,
                attrs.optional("scale")?.into_iter().fold(options, AttentionOptions::scale),
            )
        }
        ("mse_loss", [x, target]) => {
            MSELoss::default().reduction(attrs.reduction()?).forward(x, target)
        }
        ("huber_loss", [x, target]) => HuberLoss::default()
            .delta(attrs.or("delta", 1.0)?)
            .reduction(attrs.reduction()?)
            .forward(x, target),
        ("binary_cross_entropy_with_logits", [x, target]) => {
            BCEWithLogitsLoss::default().reduction(attrs.reduction()?).forward(x, target)
        }
        ("cross_entropy", [x, target, weight @ ..]) if weight.len() <= 1 => {
            let loss = CrossEntropyLoss::default()
                .reduction(attrs.reduction()?)
                .ignore_index(attrs.or("ignore_index", -100)?)
                .label_smoothing(attrs.or("label_smoothing", 0.0)?);
            weight.iter().fold(loss, |loss, weight| loss.weight(weight)).forward(x, target)
        }
        ("sgd" | "adam" | "adamw" | "rmsprop", [start, gradients]) => {
            let param = Param::new(start);
            let mut optimizer = optimizer(op, &param, attrs)?;
            for step in 0..gradients.size(0) {
                let mut given = Gradients::default();
                given.insert(&param, &gradients.select(0, step));
                optimizer.step(given)?;
            }
            param.value().detach()
        }
        _ => bail!("no such operation takes {} arguments", tensors.len()),
    })
}

fn pool(attrs: &mut Attributes) -> Result<PoolOptions> {
    let kernel = attrs.pair("kernel_size", None)?;
    let options = PoolOptions::new(kernel).stride(attrs.pair("stride", Some(kernel))?);
    Ok(options
        .padding(attrs.pair("padding", Some([0; 2]))?)
        .ceil_mode(attrs.or("ceil_mode", false)?))
}

fn optimizer(kind: &str, param: &Param, attrs: &mut Attributes) -> Result<Box<dyn Optimizer>> {
    let lr = attrs.or("lr", if kind == "rmsprop" { 1e-2 } else { 1e-3 })?;
    let decay = attrs.or("weight_decay", if kind == "adamw" { 1e-2 } else { 0.0 })?;
    if kind == "sgd" {
        return Ok(Box::new(
            SGD::new(param, lr)
                .weight_decay(decay)
                .momentum(attrs.or("momentum", 0.0)?)
                .nesterov(attrs.or("nesterov", false)?),
        ));
    }
    let eps = attrs.or("eps", 1e-8)?;
    if kind == "rmsprop" {
        return Ok(Box::new(
            RMSprop::new(param, lr)
                .weight_decay(decay)
                .eps(eps)
                .alpha(attrs.or("alpha", 0.99)?)
                .momentum(attrs.or("momentum", 0.0)?),
        ));
    }
    let [first, second] = attrs.or("betas", [0.9, 0.999])?;
    Ok(match kind {
        "adam" => Box::new(Adam::new(param, lr).weight_decay(decay).eps(eps).betas(first, second)),
        _ => Box::new(AdamW::new(param, lr).weight_decay(decay).eps(eps).betas(first, second)),
    })
}
