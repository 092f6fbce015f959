"""What the sliding-window ops share: layouts, and the attributes that describe a window."""

from collections.abc import Sequence

import numpy as np

from tftrt_dyn.network import Dim, Network, Node, Unsupported, Value, Window, dims


def _channel_axis(node: Node) -> int:
    layout = node.get("data_format", "NHWC")
    if layout == "NCHW_VECT_C":
        raise Unsupported("the channels must be first or last, not NCHW_VECT_C")
    return 1 if layout in ("NCHW", "NCDHW", "CHANNELS_FIRST") else -1


def channels_first(net: Network, node: Node, x: Value) -> Value:
    return net.move_axis(x, _channel_axis(node), 1)


def in_layout(net: Network, node: Node, y: Value) -> Value:
    """Undoes `channels_first`."""
    return net.move_axis(y, 1, _channel_axis(node))


def by_role[Item](node: Node, items: Sequence[Item]) -> tuple[Item, Item, list[Item]]:
    """Of one item for each axis in the node's layout: the batch's, the channels' and the spatial ones."""
    rest = list(items)
    channels = rest.pop(_channel_axis(node))
    return rest[0], channels, rest[1:]


def spatial[Item](node: Node, items: Sequence[Item], what: str, neutral: object = 1) -> list[Item]:
    batch, channels, rest = by_role(node, items)
    if (batch, channels) != (neutral, neutral):
        raise Unsupported(f"{what} must be {neutral} for the batch and the channels, not {list(items)}")
    return rest


def window_of(
    node: Node, size: Sequence[int], strides: Sequence[int] | None = None, dilations: Sequence[int] | None = None
) -> Window:
    """`size` is spatial. `strides` and `dilations` have an item for every axis, and default to the attributes."""
    padding: list[tuple[Dim, Dim]] | None = None if node["padding"] == "SAME" else [(0, 0)] * len(size)
    if node["padding"] == "EXPLICIT":
        flat = node["explicit_paddings"]
        padding = spatial(node, list(zip(flat[::2], flat[1::2], strict=True)), "the padding", (0, 0))
    dilations = dilations or node.get("dilations") or [1] * (len(size) + 2)
    steps = spatial(node, strides or node["strides"], "the strides")
    return Window(size, steps, spatial(node, dilations, "the dilations"), padding)


def patches(net: Network, x: Value, window: Window, fill: float = 0) -> Value:
    """[batch, *sizes, channels] to [batch, *positions, cells, channels], with the cells in row-major order."""
    batch, *sizes, channels = x.shape
    counts, rank = window.positions(sizes), len(sizes)
    x = net.pad(x, [(0, 0), *window.amounts(sizes), (0, 0)], fill=net.constant(fill, x.dtype))
    for axis in reversed(range(rank)):
        starts = net.expand_dims(net.iota(counts[axis]) * window.strides[axis], 1)
        x = net.gather(x, starts + np.arange(window.size[axis]) * window.dilations[axis], axis + 1)
    x = net.transpose(x, [0, *range(1, 2 * rank, 2), *range(2, 2 * rank + 1, 2), -1])
    return net.reshape(x, [batch, *counts, dims.product(window.size), channels])
