"""Sweeps of the operations for sequences, images and bookkeeping."""

import random
from collections.abc import Iterator
from typing import Any

import torch
from case import Case
from sweeps import pair, positive, shape


def movement() -> Iterator[Case]:
    for axis in [0, 1, -1]:
        dims = [random.randint(4, 6) for _ in range(3)]
        moves: dict[str, dict[str, Any]] = {
            "split": {"size": 3, "axis": axis, "part": 1},
            "unsqueeze": {"axis": axis},
            "transpose": {"axes": [axis, 1]},
            "select": {"axis": axis, "index": -2},
            "slice": {"axis": axis, "start": -3, "end": 99, "step": 2},
            "unfold": {"axis": axis, "size": 3 - axis, "step": 2 + axis},
            "triu": {"diagonal": axis},
            "pad_reflect": {"widths": [pair(0, 3), pair(1, 3)]},
        }
        for op, attrs in moves.items():
            c = Case(f"extra/{op}/{axis}")
            x = c.normal(*dims)
            yield c.expect_gradients(c.op(op, x, **attrs), [x])
        c = Case(f"extra/squeeze/{axis}")
        x = c.normal(1, 3, 1)
        yield c.expect_gradients(c.op("squeeze", x, axis=axis), [x], order=1)
        c = Case(f"extra/stack/{axis}")
        a, b = c.normal(2, 3), c.normal(2, 3)
        yield c.expect_gradients(c.op("stack", a, b, a, a, b, b, axis=axis), [a, b])


def masks() -> Iterator[Case]:
    c = Case("extra/logical")
    a, b = c.input(torch.rand(4, 5) < 0.5), c.input(torch.randint(-1, 2, (5,)))
    c.expect(c.op("logical_not", a), c.op("logical_not", b))
    yield c.expect(*(c.op(f"logical_{op}", a, b) for op in ["and", "or", "xor"]))
    c = Case("extra/masked_fill")
    x = c.normal(3, 4, 5)
    yield c.expect_gradients(c.op("masked_fill", x, c.input(torch.rand(4, 1) < 0.5), -2.5), [x])
    c = Case("extra/promotion")
    flags, counts = c.input([True, False, True]), c.input([3, -7, 2])
    c.expect(c.op("mul", flags, c.normal(2, 3)), c.op("add", counts, flags), c.op("div", counts, 2))
    yield c.expect(c.op("sum", flags, axes=[0], keepdim=False), c.op("cumsum", counts, axis=0))


def orders() -> Iterator[Case]:
    for order in [1.0, 2.0, 3.0, 1.5]:
        c = Case(f"extra/norm/{order}")
        x = c.normal(*shape(3))
        yield c.expect_gradients(c.op("norm", x, axes=[0, 2], keepdim=order < 2, ord=order), [x])
    c = Case("extra/norm/of_zero")
    x = c.input([[0.0, 0.0], [3.0, 4.0]])
    yield c.expect_gradients(c.op("norm", x, axes=[1], keepdim=False, ord=2.0), [x], order=1)
    for dims, axis in [(shape(3), 0), (shape(3), 1), ([2, random.randint(130, 300)], -1)]:
        c = Case(f"extra/sort/{axis}")
        x = c.normal(*dims)
        c.expect(c.op("argsort", x, axis=axis), c.op("topk_indices", x, k=2, axis=axis))
        c.expect_gradients(c.op("topk", x, k=2, axis=axis), [x])
        yield c.expect_gradients(c.op("sort", x, axis=axis), [x])
    c = Case("extra/sort/ties_and_nan")
    x = c.input([1.0, float("nan"), -0.0, 1.0, float("-inf"), 0.0, -0.0, float("inf")])
    ties = c.input(torch.randint(-2, 3, (200,)))
    yield c.expect(c.op("argsort", x, axis=0), c.op("argsort", ties, axis=0))
    c = Case("extra/cumsum/long")
    x = c.normal(random.randint(600, 700), 2)
    yield c.expect_gradients(c.op("cumsum", x, axis=0), [x], order=1)


def images() -> Iterator[Case]:
    for aligned in [False, True]:
        for i, size in enumerate([pair(7, 9), pair(1, 3)]):
            c = Case(f"extra/resize_bilinear/{aligned}/{i}")
            x = c.normal(2, 2, *pair(3, 6))
            y = c.op("resize_bilinear", x, size=size, align_corners=aligned)
            yield c.expect_gradients(y, [x])
        c = Case(f"extra/grid_sample/{aligned}")
        x, maps = c.normal(2, 3, *pair(3, 6)), c.input(torch.eye(2, 3) + torch.randn(2, 2, 3) / 3)
        grid = c.op("affine_grid", maps, size=pair(2, 5), align_corners=aligned)
        y = c.op("grid_sample", x, grid, align_corners=aligned)
        yield c.expect(grid).expect_gradients(y, [x, maps], order=1)
    c = Case("extra/max_pool2d/dilated")
    x = c.normal(2, 2, 7, 8)
    yield c.expect_gradients(c.op("max_pool2d", x, kernel_size=2, stride=1, dilation=[2, 3]), [x])
    for dims in [[5, 3], [2, 3, 4, 2]]:
        c = Case(f"extra/batch_norm_eval/rank{len(dims)}")
        args = [c.normal(*dims), c.normal(3), c.normal(3)]
        running = [c.op("detach", c.normal(3)), c.op("detach", positive(c, [3]))]
        yield c.expect_gradients(c.op("batch_norm_eval", *args, *running, eps=1e-3), args)


def sequences() -> Iterator[Case]:
    c = Case("extra/embedding")
    table = c.normal(5, 3)
    yield c.expect_gradients(c.op("embedding", c.input(torch.randint(5, (2, 6))), table), [table])
    c = Case("extra/embedding/refused")
    yield c.expect_refusal("embedding", c.input([0, 5]), c.normal(5, 3))
    for kind in ["plain", "causal", "masked", "biased"]:
        c = Case(f"extra/attention/{kind}")
        args = [c.normal(2, 2, 4, 3), c.normal(2, 2, 5, 3), c.normal(2, 2, 5, 2)]
        visible = torch.rand(4, 5) < 0.7
        visible[2] = False
        masks = {"masked": [visible], "biased": [torch.randn(2, 1, 4, 5)]}.get(kind, [])
        settings: dict[str, Any] = {"is_causal": True, "scale": 0.3} if kind == "causal" else {}
        y = c.op("attention", *args, *map(c.input, masks), **settings)
        yield c.expect_gradients(y, args, order=1 if kind == "masked" else 2)
    c = Case("extra/cross_entropy/images")
    x, labels = c.normal(2, 3, 4, 2), torch.randint(3, (2, 4, 2))
    labels[0, 1] = -100
    c.expect(c.op("cross_entropy", x, c.input(labels), reduction="none"))
    yield c.expect_gradients(c.op("cross_entropy", x, c.input(labels)), [x])


def corners() -> Iterator[Case]:
    edges: list[tuple[str, dict[str, Any], list[float]]] = [
        ("clamp", {"min": 0, "max": 1}, [0.0, 0.5, 1.0]),
        ("elu", {}, [-1.0, 0.0, 1.0]),
        ("max", {"axes": [0], "keepdim": False}, [1.0, float("nan")]),
        ("flip", {"axes": []}, [1.0, 2.0]),
        ("sin", {}, [4000.0, -5000.0, 3e7, -1e20, 3e38]),
        ("cos", {}, [4000.0, -5000.0, 3e7, -1e20, 3e38]),
    ]
    for op, attrs, points in edges:
        c = Case(f"extra/corner/{op}")
        x = c.input(points)
        yield c.expect_gradients(c.op(op, x, **attrs), [x], order=1)
    c = Case("extra/corner/exp", pointwise=True)
    yield c.expect(c.op("exp", c.input([-87.0, -87.3, 88.5, 88.7])))
    c = Case("extra/corner/losses")
    x, target = c.input([float("inf"), -3.0, 0.0]), c.op("detach", c.input([0.5, 0.0, 0.0]))
    c.expect(c.op("binary_cross_entropy_with_logits", x, target, reduction="none"))
    yield c.expect(c.op("grad", c.op("huber_loss", x, target), x))
    c = Case("extra/corner/integers")
    base, power = c.input([7, -2, -1, 1, 0, 3]), c.input([11, 5, -3, -40, 0, -1])
    c.expect(c.op("pow", base, power), c.op("pad", base, widths=[[1, 0]], value=16777217))
    a, b = c.input([True, True, False]), c.input([True, False, False])
    yield c.expect(c.op("add", a, b), c.op("mul", a, b), c.op("pow", base, 2))
    c = Case("extra/corner/rank0")
    x = c.input(1.5)
    c.expect(c.op("sum", x, axes=[0], keepdim=True), c.op("argmax", x, axis=-1))
    yield c.expect(c.op("softmax", x, axis=0), c.op("cumsum", x, axis=0))


def all_cases() -> Iterator[Case]:
    for family in movement, masks, orders, images, sequences, corners:
        yield from family()
