"""The operations that a case may name, each defined by the PyTorch call that is its reference."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

Op = Callable[..., Tensor]


def dtype_named(name: str) -> torch.dtype:
    """`f32` means the precision of the run: references are computed in float64."""
    return {"f32": torch.get_default_dtype(), "i32": torch.int64, "bool": torch.bool}[name]


def grad(y: Tensor, x: Tensor) -> Tensor:
    """The differentiable gradient of scalar `y`; zeros where `y` does not depend on `x`."""
    if not y.requires_grad:
        return torch.zeros_like(x)
    return torch.autograd.grad(y, x, create_graph=True, materialize_grads=True)[0]


def locally_connected2d(x: Tensor, w: Tensor, stride: list[int], padding: list[int]) -> Tensor:
    """A convolution without sharing: `w` is [out_h, out_w, out_c, in_c, kernel_h, kernel_w]."""
    out_h, out_w, out_c, _, kernel_h, kernel_w = w.shape
    patches = F.unfold(x, (kernel_h, kernel_w), padding=tuple(padding), stride=tuple(stride))
    y = torch.einsum("nkp,pok->nop", patches, w.reshape(out_h * out_w, out_c, -1))
    return y.reshape(len(x), out_c, out_h, out_w)


def pad(x: Tensor, widths: list[list[int]], value: float) -> Tensor:
    """`widths` holds one [before, after] pair for each axis, first axis first."""
    return F.pad(x, [n for pair in reversed(widths) for n in pair], value=value)


def slice_axis(x: Tensor, axis: int, start: int, end: int, step: int) -> Tensor:
    return x.movedim(axis, 0)[start:end:step].movedim(0, axis)


def attention(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None, **rest: Any) -> Tensor:
    with sdpa_kernel(SDPBackend.MATH):  # the fused kernels have no second derivative
        return F.scaled_dot_product_attention(q, k, v, mask, **rest)


def pad_reflect(x: Tensor, widths: list[list[int]]) -> Tensor:
    """`widths` holds one [before, after] pair for each of the last axes."""
    return F.pad(x, [n for pair in reversed(widths) for n in pair], mode="reflect")


def gru(x: Tensor, hidden: Tensor, *weights: Tensor) -> Tensor:
    """The outputs of one layer. `weights` are in the order of its parameters."""
    layer = torch.nn.GRU(x.shape[2], hidden.shape[2], device="meta")
    named = dict(zip(layer.state_dict(), weights, strict=True))
    outputs: Tensor = torch.func.functional_call(layer, named, (x, hidden))[0]
    return outputs


def convolution(function: Op) -> Op:
    """`direct` is wgrad's own setting, and PyTorch's sums on the CPU are direct without it."""
    return lambda *args, direct=False, **rest: function(*args, **rest)


def optimizer(kind: Callable[..., torch.optim.Optimizer]) -> Op:
    """The parameter after one update for each gradient in `grads`, stacked along axis 0."""

    def run(start: Tensor, grads: Tensor, **settings: Any) -> Tensor:
        param = start.detach().clone().requires_grad_()
        state = kind([param], **settings)
        for gradient in grads.detach():
            param.grad = gradient.clone()
            state.step()
        return param.detach()

    return run


def over_axes(reduce: Op) -> Op:
    return lambda x, axes, keepdim, **rest: reduce(x, dim=axes, keepdim=keepdim, **rest)


def along_axis(function: Op) -> Op:
    return lambda x, axis, **rest: function(x, dim=axis, **rest)


def with_numbers(function: Op) -> Op:
    """Lets any argument be a plain number."""
    return lambda *args: function(*map(torch.as_tensor, args))


SAME_NAME_IN_TORCH = (
    "neg abs sign exp expm1 log log1p sqrt rsqrt reciprocal sin cos tanh sigmoid erf lgamma "
    "floor ceil round relu clamp matmul tril triu detach masked_fill "
    "logical_and logical_or logical_xor logical_not"
).split()
ELEMENTWISE = "add sub mul div pow maximum minimum eq ne lt le gt ge where remainder lerp".split()
SAME_NAME_IN_FUNCTIONAL = (
    "leaky_relu elu gelu silu softplus logsigmoid max_pool2d "
    "avg_pool2d adaptive_avg_pool2d mse_loss huber_loss cross_entropy "
    "binary_cross_entropy_with_logits embedding grid_sample"
).split()

OPS: dict[str, Op] = {
    **{name: getattr(torch, name) for name in SAME_NAME_IN_TORCH},
    **{name: with_numbers(getattr(torch, name)) for name in ELEMENTWISE},
    **{name: getattr(F, name) for name in SAME_NAME_IN_FUNCTIONAL},
    **{name: convolution(getattr(F, name)) for name in ["conv1d", "conv2d", "conv_transpose2d"]},
    # Creation
    "full": lambda shape, value: torch.full(shape, float(value)),
    "arange": lambda count: torch.arange(count),
    "linspace": lambda start, end, count: torch.linspace(start, end, count),
    "cast": lambda x, dtype: x.to(dtype_named(dtype)),
    "one_hot": lambda x, classes: F.one_hot(x, classes).to(dtype_named("f32")),
    # Reductions
    "sum": over_axes(torch.sum),
    "mean": over_axes(torch.mean),
    "max": over_axes(torch.amax),
    "min": over_axes(torch.amin),
    "var": over_axes(torch.var),
    "std": over_axes(torch.std),
    "logsumexp": over_axes(torch.logsumexp),
    "argmax": along_axis(torch.argmax),
    "argmin": along_axis(torch.argmin),
    "cumsum": along_axis(torch.cumsum),
    "softmax": along_axis(torch.softmax),
    "log_softmax": along_axis(torch.log_softmax),
    "norm": over_axes(torch.linalg.vector_norm),
    "sort": lambda x, axis: x.sort(dim=axis, stable=True).values,
    "argsort": lambda x, axis: x.sort(dim=axis, stable=True).indices,
    "topk": lambda x, k, axis: x.topk(k, axis).values,
    "topk_indices": lambda x, k, axis: x.topk(k, axis).indices,
    # Movement
    "stack": lambda *parts, axis: torch.stack(parts, axis),
    "split": lambda x, size, axis, part: x.split(size, axis)[part],
    "squeeze": along_axis(torch.squeeze),
    "unsqueeze": along_axis(torch.unsqueeze),
    "transpose": lambda x, axes: x.transpose(*axes),
    "select": lambda x, axis, index: x.select(axis, index),
    "unfold": lambda x, axis, size, step: x.unfold(axis, size, step),
    "pad_reflect": pad_reflect,
    "reshape": lambda x, shape: x.reshape(shape),
    "permute": lambda x, axes: x.permute(axes),
    "expand": lambda x, shape: x.expand(shape),
    "flip": lambda x, axes: x.flip(axes),
    "slice": slice_axis,
    "pad": pad,
    "concat": lambda *parts, axis: torch.cat(parts, axis),
    "index_select": lambda x, index, axis: x.index_select(axis, index),
    "gather": lambda x, index, axis: x.gather(axis, index),
    "scatter_add": lambda x, index, values, axis: x.scatter_add(axis, index, values),
    # Layers
    "locally_connected2d": locally_connected2d,
    "upsample_nearest2d": lambda x, scale: F.interpolate(x, scale_factor=scale),
    "batch_norm": lambda x, w, b, eps: F.batch_norm(x, None, None, w, b, True, eps=eps),
    "layer_norm": lambda x, w, b, eps: F.layer_norm(x, w.shape, w, b, eps),
    "group_norm": lambda x, w, b, groups, eps: F.group_norm(x, groups, w, b, eps),
    "gru": gru,
    "batch_norm_eval": lambda x, w, b, mean, var, eps: F.batch_norm(x, mean, var, w, b, eps=eps),
    "resize_bilinear": lambda x, **rest: F.interpolate(x, mode="bilinear", **rest),
    "affine_grid": lambda x, size, **rest: F.affine_grid(x, [len(x), 1, *size], **rest),
    "attention": attention,
    # Differentiation and updates
    "grad": grad,
    "sgd": optimizer(torch.optim.SGD),
    "adam": optimizer(torch.optim.Adam),
    "adamw": optimizer(torch.optim.AdamW),
    "rmsprop": optimizer(torch.optim.RMSprop),
}
