"""What the sliding-window ops share: layouts, and the attributes that describe a window."""

from collections.abc import Sequence
from typing import TypeVar

from tftrt_dyn.network import Dim, Network, Node, Unsupported, Value, Window

Item = TypeVar("Item")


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


def by_role(node: Node, items: Sequence[Item]) -> tuple[Item, Item, list[Item]]:
    """Of one item for each axis in the node's layout: the batch's, the channels' and the spatial ones."""
    rest = list(items)
    channels = rest.pop(_channel_axis(node))
    return rest[0], channels, rest[1:]


def spatial(node: Node, items: Sequence[Item], what: str, neutral: object = 1) -> list[Item]:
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


def taps(net: Network, x: Value, window: Window, fill: float = 0) -> list[Value]:
    """For each cell of the window in row-major order, all that it passes over. `x` has its channels first."""
    starts: list[list[Dim]] = [[0, 0]]
    for size, dilation, (before, _) in zip(window.size, window.dilations, window.amounts(x.shape[2:]), strict=True):
        starts = [[*start, cell * dilation - before] for start in starts for cell in range(size)]
    shape, outside = [*x.shape[:2], *window.positions(x.shape[2:])], net.constant(fill, x.dtype)
    return [net.slice(x, start, shape, [1, 1, *window.strides], "FILL", outside) for start in starts]


def require_equal(net: Network, sizes: Sequence[Dim], others: Sequence[Dim], what: str) -> None:
    net.require_dims([*sizes, *others], [*others, *sizes], what)
