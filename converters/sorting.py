"""Top-k and sorting, with equal elements in index order."""

import math

from tftrt_dyn.converters.arg_extrema import positions
from tftrt_dyn.network import Dim, Network, Node, Value, dims, dtypes, int32, register_converter

MAX_TOP_K = 3840  # Of one TopK layer.
# A TopK layer sorts rows of up to this length at once, and all of them in parallel. It crawls along longer ones.
_QUICK_ROW = 4096
_ROUND = _QUICK_ROW // 4
_UNKNOWN_LENGTH = 8 * _QUICK_ROW  # What a row of unknown length is planned for.


def true_first(net: Network, mask: Value) -> tuple[Value, Value]:
    """The positions along the last axis, with those where `mask` holds first and in order; and their count."""
    ones, at = net.cast(mask, int32), positions(net, mask, -1)
    before, count = net.cumsum(ones, -1, exclusive=True), net.reduce("SUM", ones, [-1], keep_dims=True)
    everywhere = net.broadcast_to(at, mask.shape)
    return net.scatter_elements(everywhere, net.select(mask, before, count + at - before), everywhere, -1), count


def best_of_heats(net: Network, x: Value, k: int) -> tuple[Value, Value]:
    """`net.top_k` along the last axis. A long row is cut into short heats, whose winners meet in a final."""
    *rows, length = x.shape
    expected = length if isinstance(length, int) else min(dims.bounds(length)[1], _UNKNOWN_LENGTH)
    origins = None
    while expected > _QUICK_ROW and k <= _ROUND:
        heats = dims.maximum(dims.ceil_div(length, _QUICK_ROW), 1)
        size = dims.maximum(dims.ceil_div(length, heats), k)
        x = net.resized(x, -1, heats * size, net.constant(dtypes.lowest(x.dtype), x.dtype))
        x, at = net.top_k(net.reshape(x, [*rows, heats, size]), k)
        at = at + net.expand_dims(net.iota(heats) * size, 1)
        length, expected = heats * k, math.ceil(expected / _QUICK_ROW) * k
        x, at = (net.reshape(part, [*rows, length]) for part in (x, at))
        origins = at if origins is None else net.gather_elements(origins, at, -1)
    values, at = net.top_k(x, k)
    return values, at if origins is None else net.gather_elements(origins, at, -1)


def stable_top_k(net: Network, x: Value, k: Dim) -> tuple[Value, Value]:
    """The `k` largest along the last axis, and their int32 positions. `k` must be within that axis."""
    if k == 0:
        return net.narrow(x, -1, 0, 0), net.full([*x.shape[:-1], 0], 0, int32)
    lowest = net.constant(dtypes.lowest(x.dtype), x.dtype)
    held = net.filled(x, lowest)
    # A run-time k does not build inside a loop, so every layer has a fixed one. The excess is cut off at the end.
    room = net.capacity(k, held.shape[-1])
    most = max(dims.bounds(room)[1], 1)
    at_once = most <= (MAX_TOP_K if dims.bounds(held.shape[-1])[1] <= _QUICK_ROW else _ROUND)
    held = net.resized(held, -1, dims.maximum(held.shape[-1], int(most) if at_once else _ROUND), lowest)
    if at_once:
        values, indices = best_of_heats(net, held, int(most))
    else:
        indices = _in_rounds(net, held, dims.maximum(room, 1), lowest)
        values = net.gather_elements(held, indices, -1)
    _require_index_order(net, held, values, indices)
    starts, shape = [0] * x.rank, [*x.shape[:-1], k]
    return net.slice(values, starts, shape), net.slice(indices, starts, shape)


def _in_rounds(net: Network, x: Value, k: Dim, lowest: Value) -> Value:
    """The positions of many elements. Each round lowers what it took out of the next one's way."""
    rounds = dims.ceil_div(k, _ROUND)

    def take(_: Value, state: list[Value]) -> tuple[list[Value], list[Value]]:
        taken = net.minimum(best_of_heats(net, state[0], _ROUND)[1], x.shape[-1] - 1)
        return [net.scatter_elements(state[0], taken, net.broadcast_to(lowest, taken.shape), -1)], [taken]

    above = x > lowest
    _, [stacked] = net.for_loop(rounds, take, [net.select(above, x, lowest)])
    found = net.narrow(net.reshape(net.move_axis(stacked, 0, -2), [*x.shape[:-1], rounds * _ROUND]), -1, 0, k)
    # The rounds cannot tell elements that were lowest from those that they lowered. Such elements come last.
    order, count = true_first(net, above)
    return net.select(positions(net, found, -1) < count, found, net.narrow(order, -1, 0, k))


def _require_index_order(net: Network, x: Value, values: Value, indices: Value) -> None:
    """TensorRT's kernels keep ties in order, but it does not promise so. This also catches NaNs."""
    k = values.shape[-1]

    def follows(value: Value, index: Value, start: Dim, size: Dim) -> Value:
        earlier, earlier_index = (net.narrow(part, -1, start, size) for part in (values, indices))
        return (value < earlier) | (net.equal(value, earlier) & (index > earlier_index))

    left = net.reduce("SUM", net.cast(follows(x, positions(net, x, -1), k - 1, 1), int32), [-1])
    faults = abs(left - (x.shape[-1] - k))
    if k != 1:
        in_order = follows(net.narrow(values, -1, 1, k - 1), net.narrow(indices, -1, 1, k - 1), 0, k - 1)
        faults = faults + net.reduce("SUM", net.cast(~in_order, int32), [-1])
    net.require(net.equal(faults, 0), "no NaN among the values that it sorts")


@register_converter("TopK", "TopKV2", limits="TensorFlow answers calls with NaNs.")
def top_k(net: Network, node: Node, x: Value, k: Value | None = None) -> tuple[Value, Value]:
    [count] = [node["k"]] if k is None else k.as_dims()
    net.require_dims([0, count], [count, x.shape[-1]], "a k from 0 to the size of the last axis")
    values, indices = stable_top_k(net, x, count if isinstance(count, int) else dims.clamp(count, 0, x.shape[-1]))
    return values, net.cast(indices, node.get("index_type", int32))


@register_converter("NthElement", limits="TensorFlow answers calls with NaNs.")
def nth_element(net: Network, node: Node, x: Value, n: Value) -> Value:
    [index] = n.as_dims()
    net.require_dims([0, index + 1], [index, x.shape[-1]], "an n within the last axis")
    index = dims.maximum(index if isinstance(index, int) else dims.minimum(index, x.shape[-1] - 1), 0)

    def ordered(y: Value) -> Value:
        return y if node["reverse"] else -y if y.is_float else -1 - y

    values = stable_top_k(net, ordered(x), index + 1)[0]
    return ordered(net.squeeze(net.narrow(values, -1, index, 1), [-1]))
