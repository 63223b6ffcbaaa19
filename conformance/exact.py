"""Whole numbers, constant rows, end points, infinities and large offsets, compared exactly."""

from collections.abc import Iterator
from math import inf, nan
from typing import Any

import torch
from case import Case
from edges import summed_gradient

ROWS: dict[str, Any] = {"axes": [1], "keepdim": False}
PAST_F32 = 2**24 + 1


def exact(name: str) -> Case:
    return Case(f"exact/{name}", exact=True)


def whole(c: Case, count: int) -> str:
    """The floats from 1 to `count`, which take no room in the file."""
    return c.op("add", c.op("arange", count=count), 1.0)


def differences(c: Case, actual: str, expected: str) -> str:
    return c.total(c.op("ne", actual, expected))


def arithmetic() -> Iterator[Case]:
    c = exact("div/multiples")
    n = whole(c, 1000)
    column = c.op("unsqueeze", n, axis=1)
    yield c.expect(differences(c, c.op("div", c.op("mul", column, n), n), column))
    c = exact("div/rounded_once")
    x = c.input([1.0, -2.0, 255.0, 3e38, 1e-30, 0.0, inf])
    yield c.expect(c.op("div", x, x), c.op("div", x, 255), c.op("div", 7.0, whole(c, 50)))
    c = exact("sqrt/squares")
    n = whole(c, 4096)
    yield c.expect(differences(c, c.op("sqrt", c.op("mul", n, n)), n))
    c = exact("pow/whole_exponents")
    for base, count in [(2.0, 127), (3.0, 15), (-3.0, 15), (10.0, 10), (0.5, 20)]:
        c.expect(c.op("pow", base, whole(c, count)))
    yield c.expect(c.op("cast", c.op("pow", c.input(2.0), 15.0), dtype="i32"))
    c = exact("pow/roots")
    x = c.input([9.0, 49.0, 81.0, 4.0, 6561.0, 0.25, -8.0, 12345.678])
    yield c.expect(c.op("pow", x, c.input([0.5, 1.5, 0.25, -0.5, 0.125, -1.5, -1.0, 1.0])))
    c = exact("pow/numbers")
    x = c.input([1.0, 4.0, 16.0, 0.25, 0.0, inf])
    c.expect(*(c.op("pow", x, exponent) for exponent in [0.5, -0.5, -1.0, -2.0, 1.5]))
    x = c.input([3.0, -5.0, 7.0, 15.0])
    for exponent in [3.0, 5.0]:
        summed_gradient(c, c.op("pow", x, exponent), x)
    yield c
    c = exact("infinities")
    x = c.input([inf, -inf, nan, 1.0])
    c.expect(c.op("sub", x, x), c.op("softmax", c.op("unsqueeze", x, axis=1), axis=1))
    yield c.expect(c.op("lgamma", c.input([inf, -inf, 0.0, -1.0, 1.0, 2.0])))


def end_points() -> Iterator[Case]:
    c = exact("linspace")
    down = c.op("cast", c.op("linspace", start=999, end=0, count=1000), dtype="i32")
    c.expect(differences(c, down, c.op("sub", 999, c.op("arange", count=1000))))
    for first, last, count in [(-5, 5, 21), (0.5, 2.5, 9), (1e8, 1, 2), (3, 7, 1)]:
        c.expect(c.op("linspace", start=first, end=last, count=count))
    yield c
    c = exact("lerp")
    start, end = c.input([1e8, 1.0, inf, 1.0, inf, 2.0]), c.input([1.0, 1e8, 1.0, -inf, 1.0, 6.0])
    c.expect(c.op("lerp", start, end, c.input([1.0, 0.0, 0.75, 0.25, 0.25, 1.5])))
    args = [c.input([1.0, -4.0]), c.input([9.0, 4.0]), c.input([0.25, 0.75])]
    yield summed_gradient(c, c.op("lerp", *args), *args)
    c = exact("resize_bilinear")
    x = c.input([[[[2.0**27, 0.0], [8.0, 1.0]], [[1.0, -inf], [-inf, -inf]]]])
    y = c.op("resize_bilinear", x, size=[4, 4], align_corners=False)
    inside = c.op("slice", c.op("select", y, axis=1, index=1), axis=1, start=1, end=3, step=1)
    yield c.expect(inside, c.op("select", c.op("select", y, axis=3, index=3), axis=1, index=0))
    c = exact("grid_sample")
    corners = c.input([[[[-1.0, -1.0], [1.0, -1.0], [1.0, 1.0], [0.0, 1.0], [5.0, 0.0]]]])
    x = c.input([[[[1e8, 1.0], [3.0, 5.0]]]])
    yield c.expect(c.op("grid_sample", x, corners, align_corners=True))
    c = exact("gru/infinite_state")
    sizes = [(6, 1), (6, 2), (6,), (6,)]
    weights = [c.input(torch.ones(size)) for size in sizes]
    yield c.expect(c.op("gru", c.input([[[1.0]]]), c.input([[[inf, 1e8]]]), *weights))


def statistics() -> Iterator[Case]:
    for length in [3, 768, 5001]:
        c = exact(f"constant_rows/{length}")
        levels = c.input([[10000.1], [-12345.678], [0.1], [1e8]])
        x = c.op("expand", levels, shape=[4, length])
        c.expect(c.op("std", x, **ROWS), c.op("var", x, **ROWS))
        ones, zeros = (c.op("full", shape=[length], value=value) for value in [1, 0])
        layer = c.op("layer_norm", x, ones, zeros, eps=1e-5)
        yield c.expect(c.total(c.op("abs", layer)))
    c = exact("var/large_offset")
    x = c.op("add", c.input([[0.0, 1.0, 2.0, 3.0] * 2, [2, 4, 4, 4, 5, 5, 7, 9]]), 1e7)
    yield c.expect(c.op("var", x, correction=0, **ROWS))
    c = exact("norm")
    x = c.input([[3.0, 4.0, 0.0], [2.0, 3.0, 6.0], [20.0, 21.0, 0.0], [inf, 1.0, 1.0]])
    yield c.expect(c.op("norm", x, **ROWS), c.op("norm", x, ord=1.0, **ROWS))
    c = exact("means")
    x = c.op("reshape", whole(c, 49), shape=[1, 1, 7, 7])
    c.expect(c.op("mean", x, axes=[3], keepdim=False), c.op("mean", x, axes=[2, 3], keepdim=False))
    c.expect(c.op("avg_pool2d", x, kernel_size=3, stride=2))
    c.expect(c.op("avg_pool2d", x, kernel_size=3, stride=1, padding=1, count_include_pad=False))
    x = c.op("pad", c.input([[[[1.0], [7.0], [19.0]]]]), widths=[[0, 4], [0, 6]], value=0.0)
    yield c.expect(c.op("adaptive_avg_pool2d", x, output_size=3))


def windows() -> Iterator[Case]:
    for kernel, stride, dilation in [(2, 2, 1), (3, 2, 1), (2, 1, 2)]:
        c = exact(f"max_pool2d/all_masked/{kernel}/{dilation}")
        x = c.input(torch.full((1, 1, 4, 5), -inf))
        y = c.op("max_pool2d", x, kernel_size=kernel, stride=stride, padding=1, dilation=dilation)
        yield summed_gradient(c, y, x)
    c = exact("conv_transpose2d/direct")
    x = c.input([[[[1.0, 2.0, 3.0], [4.0, inf, 6.0], [7.0, 8.0, 9.0]]]])
    weight = c.op("reshape", whole(c, 9), shape=[1, 1, 3, 3])
    yield c.expect(c.op("conv_transpose2d", x, weight, stride=2, padding=1, direct=True))


def integers() -> Iterator[Case]:
    c = exact("integers/order")
    x = c.input([PAST_F32, PAST_F32 - 1, -PAST_F32, 2**31 - 2, 2**31 - 1])
    c.expect(*(c.op(op, x, PAST_F32) for op in "eq lt ge maximum minimum remainder".split()))
    c.expect(*(c.op(op, x, axis=0) for op in "sort argsort argmax argmin".split()))
    c.expect(c.op("max", x, axes=[0], keepdim=False), c.op("topk", x, k=2, axis=0))
    yield c.expect(c.op("clamp", x, min=-PAST_F32, max=PAST_F32), c.op("abs", x), c.op("round", x))
    c = exact("integers/sums")
    for terms in [
        torch.tensor([PAST_F32, 2, 2**31 - 4 - PAST_F32, 1, -(2**31), -5]),
        torch.tensor([255, 200, 255], dtype=torch.uint8),
    ]:
        x = c.input(terms)
        c.expect(c.total(x), c.op("cumsum", x, axis=0))
    yield c
    c = exact("integers/sum_of_bytes")
    pixels = c.op("expand", c.input(torch.tensor([255], dtype=torch.uint8)), shape=[8_500_000])
    yield c.expect_overflow(c.total(pixels))
    c = exact("integers/running_sum")
    yield c.expect_overflow(c.op("cumsum", c.input([-(2**31), -1, 1]), axis=0))


def all_cases() -> Iterator[Case]:
    for family in arithmetic, end_points, statistics, windows, integers:
        yield from family()
