"""Ops whose result has as many rows as the data decides."""

from tftrt_dyn.converters.sorting import stable_top_k, true_first
from tftrt_dyn.network import Dim, Network, Node, Unsupported, Value, boolean, dims, int32, int64, register_converter


def size_of(net: Network, count: Value, limit: Dim) -> Dim:
    """A count as a dim whose limits are known."""
    return dims.clamp(net.computed_on_device(count).as_dims()[0], 0, limit)


@register_converter("Where")
def where(net: Network, node: Node, x: Value) -> Value:
    if not x.rank:
        raise Unsupported("it takes a tensor of rank 1 or more")
    mask = net.filled(x if x.dtype == boolean else ~net.equal(x, 0), False)
    # One more element, so that no layer is empty.
    order, count = true_first(net, net.resized(net.reshape(mask, [mask.size]), 0, mask.size + 1))
    flat = net.cast(net.narrow(order, 0, 0, size_of(net, count, mask.size)), int64)
    columns = []
    for size in mask.shape[:0:-1]:
        columns.append(flat % dims.maximum(size, 1))
        flat = flat // dims.maximum(size, 1)
    return net.stack([flat, *columns[::-1]], 1)


@register_converter(
    "Unique",
    "UniqueV2",
    "UniqueWithCounts",
    "UniqueWithCountsV2",
    limits="Vectors only. TensorFlow answers calls with NaNs.",
)
def unique(net: Network, node: Node, x: Value, axis: Value | None = None) -> list[Value]:
    if x.rank != 1 or (axis is not None and axis.as_constant("the axis").tolist() not in ([], [0], [-1])):
        raise Unsupported(f"it takes a vector, not {x}")
    [given] = x.shape
    length = dims.maximum(given, 1)  # So that no layer is empty.
    x = net.resized(x, 0, length)
    keys = net.cast(x, int32) if x.dtype == boolean else x
    # Sorted, equal elements form a run that starts with the earliest of them.
    values, order = stable_top_k(net, keys, length)
    order = net.minimum(order, length - 1)
    at = net.iota(length)
    starts_run = net.equal(at, 0) | ~net.equal(values, net.gather(values, net.maximum(at - 1, 0), 0))
    run = net.cumsum(net.cast(starts_run, int32), 0) - 1
    starts, count = true_first(net, starts_run)
    start = net.gather(starts, run, 0)
    stop = net.select(run + 1 < count, net.gather(starts, net.minimum(run + 1, length - 1), 0), length)

    earliest, repeats = (net.scatter_elements(at, order, y, 0) for y in (net.gather(order, start, 0), stop - start))
    is_first = net.equal(earliest, at)
    firsts = net.narrow(true_first(net, is_first)[0], 0, 0, size_of(net, count, given))
    numbers = net.gather(net.cumsum(net.cast(is_first, int32), 0, exclusive=True), earliest, 0)
    results = [net.cast(y, node["out_idx"]) for y in (net.narrow(numbers, 0, 0, given), net.gather(repeats, firsts, 0))]
    return [net.gather(x, firsts, 0), *results][: len(node.outputs)]
