"""Top-k and sorting, with equal elements in index order."""

from tftrt_dyn.converters.arg_extrema import positions
from tftrt_dyn.network import Dim, Network, Node, Value, dims, dtypes, int32, register_converter

MAX_TOP_K = 3840  # Of one TopK layer.


def true_first(net: Network, mask: Value) -> tuple[Value, Value]:
    """The positions along the last axis, with those where `mask` holds first and in order; and their count."""
    ones, at = net.cast(mask, int32), positions(net, mask, -1)
    before, count = net.cumsum(ones, -1, exclusive=True), net.reduce("SUM", ones, [-1], keep_dims=True)
    everywhere = net.broadcast_to(at, mask.shape)
    return net.scatter_elements(everywhere, net.select(mask, before, count + at - before), everywhere, -1), count


def stable_top_k(net: Network, x: Value, k: Dim) -> tuple[Value, Value]:
    """The `k` largest along the last axis, and their int32 positions. `k` must be within that axis."""
    if k == 0:
        return net.narrow(x, -1, 0, 0), net.full([*x.shape[:-1], 0], 0, int32)
    lowest = net.constant(dtypes.lowest(x.dtype), x.dtype)
    held = net.filled(x, lowest)
    # A run-time k does not build inside a loop, so every layer has a fixed one. The excess is cut off at the end.
    room = net.capacity(k, held.shape[-1])
    most = max(dims.bounds(room)[1], 1)
    held = net.resized(held, -1, dims.maximum(held.shape[-1], int(min(most, MAX_TOP_K))), lowest)
    if most <= MAX_TOP_K:
        values, indices = net.top_k(held, int(most))
    else:
        indices = _in_rounds(net, held, dims.maximum(room, 1), lowest)
        values = net.gather_elements(held, indices, -1)
    _require_index_order(net, held, values, indices)
    starts, shape = [0] * x.rank, [*x.shape[:-1], k]
    return net.slice(values, starts, shape), net.slice(indices, starts, shape)


def _in_rounds(net: Network, x: Value, k: Dim, lowest: Value) -> Value:
    """The positions of more elements than one layer gives. Each round lowers what it took out of the next one's way."""
    rounds = dims.ceil_div(k, MAX_TOP_K)

    def take(_: Value, state: list[Value]) -> tuple[list[Value], list[Value]]:
        taken = net.top_k(state[0], MAX_TOP_K)[1]
        return [net.scatter_elements(state[0], taken, net.broadcast_to(lowest, taken.shape), -1)], [taken]

    above = x > lowest
    _, [stacked] = net.for_loop(rounds, take, [net.select(above, x, lowest)])
    found = net.narrow(net.reshape(net.move_axis(stacked, 0, -2), [*x.shape[:-1], rounds * MAX_TOP_K]), -1, 0, k)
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
