"""Ops that turn positions into tensors, or find positions."""

from tftrt_dyn.converters.bounds import lengths, require_indices
from tftrt_dyn.network import Network, Node, Precision, Value, dims, register_converter


@register_converter("OneHot", precision=Precision.FOLLOWS)
def one_hot(net: Network, node: Node, indices: Value, depth: Value, on: Value, off: Value) -> Value:
    [count] = lengths(net, depth.as_dims())
    axis = node["axis"] % (indices.rank + 1)
    classes = net.reshape(net.iota(count, indices.dtype), [count, *[1] * (indices.rank - axis)])
    return net.select(net.equal(net.expand_dims(indices, axis), classes), on, off)


@register_converter("UnravelIndex", limits="TensorFlow answers a call with an index out of range.")
def unravel_index(net: Network, node: Node, indices: Value, shape: Value) -> Value:
    sizes = shape.as_dims()
    net.require_dims([1] * (len(sizes) + 1), [*sizes, indices.size], "some indices, and sizes that are positive")
    sizes = [dims.maximum(size, 1) for size in sizes]
    require_indices(net, indices, [dims.product(sizes)])
    return net.stack([indices // dims.product(sizes[axis + 1 :]) % size for axis, size in enumerate(sizes)], 0)


@register_converter(
    "LowerBound",
    "UpperBound",
    limits="Each value is compared with its whole row. TensorFlow answers for unsorted rows.",
)
def bound(net: Network, node: Node, rows: Value, values: Value) -> Value:
    net.require(net.dims_equal(rows.shape[0], values.shape[0]), "values for each row")
    length = rows.shape[1]
    pairs = dims.maximum(length - 1, 0)
    net.require(net.narrow(rows, 1, 0, pairs) <= net.narrow(rows, 1, length - pairs, pairs), "sorted rows")
    rows, values = net.expand_dims(rows, 1), net.expand_dims(values, 2)
    before = rows < values if node.op == "LowerBound" else ~(values < rows)
    return net.reduce("SUM", net.cast(before, node["out_type"]), [2])
