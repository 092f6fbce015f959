"""Layers that work along axes, and matrix products."""

from __future__ import annotations

from typing import Any

import numpy as np

from tftrt_dyn.network import dtypes
from tftrt_dyn.network.reduction import MAX_TOP_K
from tftrt_dyn.testing.layers.registry import axes_of, evaluates

Array = np.ndarray


@evaluates("REDUCE", "IReduceLayer")
def reduce(layer: Any, x: Array) -> Array:
    axes, op = axes_of(layer.axes, x), layer.op.name
    if op in ("MAX", "MIN"):
        pick, start = (np.fmax, dtypes.lowest(x.dtype)) if op == "MAX" else (np.fmin, dtypes.highest(x.dtype))
        return pick.reduce(x, axes, keepdims=layer.keep_dims, initial=start)
    wide = np.float64 if x.dtype.kind == "f" else x.dtype
    total: Any = (np.prod if op == "PROD" else np.sum)(x, axes, wide, keepdims=layer.keep_dims)
    return total / np.prod([x.shape[axis] for axis in axes]) if op == "AVG" else total


@evaluates("SOFTMAX", "ISoftMaxLayer")
def softmax(layer: Any, x: Array) -> Array:
    axes = axes_of(layer.axes, x)
    powers = np.exp(x - x.max(axes, keepdims=True, initial=-np.inf))
    return powers / powers.sum(axes, keepdims=True)


@evaluates("CUMULATIVE", "ICumulativeLayer")
def cumulative(layer: Any, x: Array, axis: Array) -> Array:
    x = np.moveaxis(x, int(axis), 0)[:: -1 if layer.reverse else 1]
    sums = np.cumsum(x, 0, x.dtype)
    if layer.exclusive:
        sums = np.concatenate([np.zeros_like(sums[:1]), sums[:-1]])
    return np.moveaxis(sums[:: -1 if layer.reverse else 1], 0, int(axis))


@evaluates("TOPK", "ITopKLayer")
def top_k(layer: Any, x: Array, k: Array | None = None) -> tuple[Array, Array]:
    [axis], count = axes_of(layer.axes, x), layer.k if k is None else int(k)
    if not 0 <= count <= min(x.shape[axis], MAX_TOP_K):
        raise ValueError(f"TopK cannot take {count} of {x.shape[axis]} elements")
    keys = x if layer.op.name == "MIN" else -x if x.dtype.kind == "f" else ~x
    indices = np.take(np.argsort(keys, axis, kind="stable"), np.arange(count), axis)
    return np.take_along_axis(x, indices, axis), indices


@evaluates("MATRIX_MULTIPLY", "IMatrixMultiplyLayer")
def matrix_multiply(layer: Any, a: Array, b: Array) -> Array:
    a, b = (x.swapaxes(-1, -2) if op.name == "TRANSPOSE" else x for x, op in ((a, layer.op0), (b, layer.op1)))
    return a @ b
