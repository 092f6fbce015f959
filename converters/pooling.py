"""Pooling, and other ops that combine the cells of a window within each channel."""

import functools
from collections.abc import Sequence

import ml_dtypes
import numpy as np

from tftrt_dyn.converters.windows import by_role, channels_first, in_layout, patches, spatial, window_of
from tftrt_dyn.network import (
    Network,
    Node,
    Precision,
    Unsupported,
    Value,
    Window,
    dims,
    dtypes,
    int32,
    register_converter,
)


def _window(node: Node, size: Sequence[int], strides: Sequence[int]) -> Window:
    return window_of(node, spatial(node, size, "the window's size"), strides)


@register_converter("AvgPool", "AvgPool3D", precision=Precision.FOLLOWS)
def average_pool(net: Network, node: Node, x: Value) -> Value:
    window = _window(node, node["ksize"], node["strides"])
    return in_layout(net, node, net.pool("AVERAGE", channels_first(net, node, x), window))


@register_converter(
    "MaxPool",
    "MaxPoolV2",
    "MaxPool3D",
    precision=Precision.FOLLOWS,
    limits="Constant strides and window; NaN and -inf may pass where TensorFlow drops them.",
)
def max_pool(net: Network, node: Node, x: Value, *geometry: Value) -> Value:
    given = [each.as_constant("the window and strides").tolist() for each in geometry]
    size, strides = given or (node["ksize"], node["strides"])
    x = channels_first(net, node, x)
    if by_role(node, size)[1] > 1:
        return in_layout(net, node, _max_across_channels(net, node, x, size, strides))
    return in_layout(net, node, net.pool("MAX", x, _window(node, size, strides)))


def _max_across_channels(net: Network, node: Node, x: Value, size: list[int], strides: list[int]) -> Value:
    depth = by_role(node, size)[1]
    if size != strides or np.prod(size) != depth:
        raise Unsupported(f"a window across channels must equal its strides and cover one pixel, not {size}")
    batch, channels, *sizes = x.shape
    return net.reduce("MAX", net.reshape(x, [batch, channels // depth, depth, *sizes]), [2])


@register_converter("MaxPoolWithArgmax")
def max_pool_with_argmax(net: Network, node: Node, x: Value) -> tuple[Value, Value]:
    window, last = _window(node, node["ksize"], node["strides"]), dtypes.highest(int32)
    shape = x.shape if node["include_batch_in_index"] else (1, *x.shape[1:])
    places = patches(net, net.reshape(net.iota(dims.product(shape)), shape), window, last)
    cells = patches(net, x, window, dtypes.lowest(x.dtype))
    best = net.reduce("MAX", cells, [3], keep_dims=True)
    first = net.reduce("MIN", net.select(cells < best, last, places), [3])
    return net.squeeze(best, [3]), net.cast(first, node["Targmax"])


@register_converter("Dilation2D", limits="Floats; the kernel's height and width must be known.")
def grey_dilation(net: Network, node: Node, x: Value, filters: Value) -> Value:
    if not x.is_float:
        raise Unsupported(f"the input must be a float, not {x.dtype.name}")
    size = [filters.static_dim(axis, "the kernel's size") for axis in (0, 1)]
    cells = patches(net, x, window_of(node, size, dilations=node["rates"]), -np.inf)
    best = net.reduce("MAX", cells + net.reshape(filters, [dims.product(size), filters.shape[2]]), [3])
    return net.maximum(best, ml_dtypes.finfo(x.dtype).min)  # What a window that sees only padding gives.


@register_converter("LRN")
def local_response_normalization(net: Network, node: Node, x: Value) -> Value:
    wide, radius = net.widened(x), node["depth_radius"]
    squares = wide * wide
    shifted = (net.slice(squares, [0, 0, 0, shift], x.shape, mode="FILL") for shift in range(-radius, radius + 1))
    energy = functools.reduce(Value.__add__, shifted) * node["alpha"] + node["bias"]
    return net.cast(wide * net.binary("POW", energy, -node["beta"]), x.dtype)
