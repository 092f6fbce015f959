"""Layers that move elements."""

from __future__ import annotations

from typing import Any

import numpy as np

from tftrt_dyn.testing.layers.registry import dims_of, evaluates

Array = np.ndarray


@evaluates("SHAPE", "IShapeLayer")
def shape(layer: Any, x: Array) -> Array:
    return np.array(x.shape, np.int64)


@evaluates("IDENTITY", "IIdentityLayer")
def identity(layer: Any, x: Array) -> Array:
    return x


@evaluates("SHUFFLE", "IShuffleLayer")
def shuffle(layer: Any, x: Array, sizes: Array | None = None) -> Array:
    x = x.transpose([layer.first_transpose[axis] for axis in range(x.ndim)])
    if sizes is not None or layer.reshape_dims is not None:
        wanted = dims_of(layer, "reshape_dims", sizes)
        if min(wanted, default=0) < -1:
            raise ValueError(f"cannot reshape to {wanted}")
        copied = layer.zero_is_placeholder
        x = x.reshape([x.shape[axis] if copied and not size else size for axis, size in enumerate(wanted)])
    return x.transpose([layer.second_transpose[axis] for axis in range(x.ndim)])


@evaluates("CONCATENATION", "IConcatenationLayer")
def concatenation(layer: Any, *parts: Array) -> Array:
    return np.concatenate(parts, layer.axis)


@evaluates("SLICE", "ISliceLayer")
def slice_(
    layer: Any,
    x: Array,
    starts: Array | None = None,
    sizes: Array | None = None,
    strides: Array | None = None,
    fill: Array | None = None,
) -> Array:
    counts, mode = dims_of(layer, "shape", sizes), layer.mode.name
    if min(counts, default=0) <= 0 and counts:
        return np.zeros(counts, x.dtype)  # Raises for a negative size.
    parameters = zip(dims_of(layer, "start", starts), counts, dims_of(layer, "stride", strides), strict=True)
    for axis, (start, count, stride) in enumerate(parameters):
        length, at = x.shape[axis], start + np.arange(count) * stride
        if (start, count, stride) == (0, length, 1):
            continue
        outside = (at < 0) | (at >= length)
        if outside.any() and (mode == "STRICT_BOUNDS" or (mode != "FILL" and not length)):
            raise ValueError(f"a slice reaches outside axis {axis} of {x.shape}")
        if mode == "FILL":
            border = np.full([*x.shape[:axis], 1, *x.shape[axis + 1 :]], 0 if fill is None else fill, x.dtype)
            x, at = np.concatenate([x, border], axis), np.where(outside, length, at)
        elif mode == "REFLECT":
            period = max(2 * length - 2, 1)
            at = np.minimum(at % period, period - at % period)
        x = np.take(x, at, axis, mode="wrap" if mode == "WRAP" else "clip")
    return x


@evaluates("FILL", "IFillLayer")
def linspace(layer: Any, sizes: Array, start: Array, steps: Array) -> Array:
    return start + np.tensordot(steps, np.indices(sizes.tolist()), 1)
