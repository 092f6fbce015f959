"""Convolution, pooling and resizing layers."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tftrt_dyn.testing.layers.registry import dims_of, evaluates

Array = np.ndarray


def _spans(size: Sequence[int], dilations: Sequence[int]) -> Array:
    return (np.array(size) - 1) * dilations + 1


def _region(x: Array, *bounds: Any) -> Array:
    """A view, from the starts, the stops and perhaps the steps along the spatial axes."""
    return x[(slice(None), slice(None), *map(slice, *bounds))]


def _padded(layer: Any, x: Array, spans: Array, fill: float = 0) -> Array:
    before, after = np.array(layer.pre_padding), np.array(layer.post_padding)
    if layer.padding_mode.name == "SAME_UPPER":
        total = spans - 1 - (np.array(x.shape[2:]) - 1) % tuple(layer.stride_nd)
        before, after = total // 2, total - total // 2  # Numpy rejects the negative amounts that TensorRT leaves open.
    if before.any() or after.any():
        x = np.pad(x, [(0, 0), (0, 0), *zip(before, after, strict=True)], constant_values=fill)
    if (x.shape[2:] < spans).any():
        raise ValueError(f"a window of {spans} does not fit {x.shape}")
    return x


def _taps(layer: Any, x: Array, size: Sequence[int], dilations: Sequence[int]) -> Iterator[Array]:
    """For each cell of the window, a view of all that it passes over."""
    room = x.shape[2:] - _spans(size, dilations) + 1
    for cell in np.ndindex(*size):
        starts = np.multiply(cell, dilations)
        yield _region(x, starts, starts + room, tuple(layer.stride_nd))


@evaluates("CONVOLUTION", "IConvolutionLayer")
def convolution(layer: Any, x: Array, kernel: Array) -> Array:
    size, dilations, groups = kernel.shape[2:], tuple(layer.dilation_nd), layer.num_groups
    taps = list(_taps(layer, _padded(layer, x, _spans(size, dilations)), size, dilations))
    batch, _, *sizes = taps[0].shape
    rows = kernel.reshape(groups, len(kernel) // groups, -1)
    columns = np.stack(taps, 2).reshape(batch, groups, rows.shape[2], int(np.prod(sizes)))
    return (rows @ columns).reshape(batch, len(kernel), *sizes)


@evaluates("POOLING", "IPoolingLayer")
def pooling(layer: Any, x: Array) -> Array:
    size = tuple(layer.window_size_nd)

    def combine(operation: np.ufunc, cells: Array, fill: float) -> Array:
        padded = _padded(layer, cells, np.array(size), fill)
        return functools.reduce(operation, _taps(layer, padded, size, [1] * len(size)))

    if layer.type.name == "MAX":
        return combine(np.maximum, x, -np.inf)
    counted = np.ones([1, 1, *x.shape[2:]], x.dtype)
    return combine(np.add, x, 0) / combine(np.add, counted, float(not layer.average_count_excludes_padding))


def _coordinates(layer: Any, length: int, count: int) -> Array:
    at, kind = np.arange(count, dtype=np.float32), layer.coordinate_transformation.name
    if count == 1 and layer.selector_for_single_pixel.name == "UPPER":
        return at
    if kind == "ALIGN_CORNERS":
        return at * np.float32((length - 1) / (count - 1))
    shift = 0.5 * (kind == "HALF_PIXEL")
    return (at + shift) * np.float32(length / count) - shift


@evaluates("RESIZE", "IResizeLayer")
def resize(layer: Any, x: Array, sizes: Array | None = None) -> Array:
    for axis, count in enumerate(dims_of(layer, "shape", sizes)):
        if count == x.shape[axis]:
            continue
        if min(count, x.shape[axis]) < 1:
            raise ValueError(f"cannot resize axis {axis} of {x.shape} to {count}")
        at = _coordinates(layer, x.shape[axis], count)
        if layer.resize_mode.name == "NEAREST":
            nearest = np.floor(at + {"FLOOR": 0, "HALF_UP": 0.5}[layer.nearest_rounding.name])
            x = np.take(x, nearest.astype(int), axis, mode="clip")
        else:
            low, high = (np.take(x, np.floor(at).astype(int) + step, axis, mode="clip") for step in (0, 1))
            x = low + (high - low) * (at - np.floor(at)).reshape(-1, *[1] * (x.ndim - axis - 1))
    return x
