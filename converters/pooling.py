"""Pooling, and other ops that combine the cells of a window within each channel."""

import functools
from collections.abc import Sequence

import ml_dtypes
import numpy as np

from tftrt_dyn.converters.windows import by_role, channels_first, in_layout, spatial, taps, window_of
from tftrt_dyn.network import Network, Node, Precision, Unsupported, Value, Window, dtypes, int64, register_converter


def _window(node: Node, size: Sequence[int], strides: Sequence[int]) -> Window:
    return window_of(node, spatial(node, size, "the window's size"), strides)


@register_converter("AvgPool", "AvgPool3D", precision=Precision.FOLLOWS)
def average_pool(net: Network, node: Node, x: Value) -> Value:
    window = _window(node, node["ksize"], node["strides"])
    return in_layout(net, node, net.pool("AVERAGE", channels_first(net, node, x), window))


@register_converter(
    "MaxPool", "MaxPoolV2", "MaxPool3D", precision=Precision.FOLLOWS, limits="The window and strides must be constant."
)
def max_pool(net: Network, node: Node, x: Value, *geometry: Value) -> Value:
    given = [each.as_constant("the window and strides").tolist() for each in geometry]
    size, strides = given or (node["ksize"], node["strides"])
    x = channels_first(net, node, x)
    if by_role(node, size)[1] > 1:
        return in_layout(net, node, _max_across_channels(net, node, x, size, strides))
    window = _window(node, size, strides)
    if x.is_float:
        return in_layout(net, node, net.pool("MAX", x, window))
    return in_layout(net, node, functools.reduce(net.maximum, taps(net, x, window, dtypes.lowest(x.dtype))))


def _max_across_channels(net: Network, node: Node, x: Value, size: list[int], strides: list[int]) -> Value:
    depth = by_role(node, size)[1]
    if size != strides or np.prod(size) != depth:
        raise Unsupported(f"a window across channels must equal its strides and cover one pixel, not {size}")
    batch, channels, *sizes = x.shape
    return net.reduce("MAX", net.reshape(x, [batch, channels // depth, depth, *sizes]), [2])


@register_converter("MaxPoolWithArgmax", limits="Floats.")
def max_pool_with_argmax(net: Network, node: Node, x: Value) -> tuple[Value, Value]:
    if not x.is_float:
        raise Unsupported(f"the input must be a float, not {x.dtype.name}")
    window = _window(node, node["ksize"], node["strides"])
    shape = x.shape if node["include_batch_in_index"] else (1, *x.shape[1:])
    places = net.reshape(net.iota(shape[0] * shape[1] * shape[2] * shape[3], int64), shape)
    values, indices = (
        taps(net, channels_first(net, node, each), window, fill) for each, fill in [(x, -np.inf), (places, -1)]
    )
    best, where = values[0], indices[0]
    for value, index in zip(values[1:], indices[1:], strict=True):
        better = (value > best) | (where < 0)  # The first of equal cells wins, but padding never does.
        best, where = net.select(better, value, best), net.select(better, index, where)
    return in_layout(net, node, best), in_layout(
        net, node, net.cast(net.broadcast_to(where, best.shape), node["Targmax"])
    )


@register_converter("Dilation2D", limits="Floats; the kernel's height and width must be known.")
def grey_dilation(net: Network, node: Node, x: Value, filters: Value) -> Value:
    if not x.is_float:
        raise Unsupported(f"the input must be a float, not {x.dtype.name}")
    size = [filters.static_dim(axis, "the kernel's size") for axis in (0, 1)]
    cells = taps(net, channels_first(net, node, x), window_of(node, size, dilations=node["rates"]), -np.inf)
    heights = net.reshape(filters, [len(cells), filters.shape[2], 1, 1])
    best = net.constant(ml_dtypes.finfo(x.dtype).min, x.dtype)  # What a window that sees only padding gives.
    for index, cell in enumerate(cells):
        best = net.maximum(best, cell + net.narrow(heights, 0, index, 1))
    return in_layout(net, node, best)


@register_converter("LRN")
def local_response_normalization(net: Network, node: Node, x: Value) -> Value:
    wide, radius = net.widened(x), node["depth_radius"]
    squares = wide * wide
    shifted = (net.slice(squares, [0, 0, 0, shift], x.shape, mode="FILL") for shift in range(-radius, radius + 1))
    energy = functools.reduce(Value.__add__, shifted) * node["alpha"] + node["bias"]
    return net.cast(wide * net.binary("POW", energy, -node["beta"]), x.dtype)
