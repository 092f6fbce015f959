"""Ops that read at indices."""

from tftrt_dyn.converters.bounds import integer, require_equal, require_indices
from tftrt_dyn.network import Network, Node, Precision, Unsupported, Value, register_converter

_IN_RANGE = "TensorFlow answers a call with an index out of range."


@register_converter("Gather", "GatherV2", precision=Precision.FOLLOWS, limits=f"A constant axis. {_IN_RANGE}")
def gather(net: Network, node: Node, x: Value, indices: Value, axis: Value | None = None) -> Value:
    batch = node.get("batch_dims", 0)
    batch += indices.rank if batch < 0 else 0
    at = x.axis(0 if axis is None else integer(axis, "the axis"))
    if not 0 <= batch <= min(at, indices.rank):
        raise Unsupported(f"batch_dims must be at most the axis and the rank of the indices, not {batch}")
    require_indices(net, indices, [x.shape[at]])
    return batched_gather(net, x, indices, at, batch) if batch else net.gather(x, indices, at)


def batched_gather(net: Network, x: Value, indices: Value, at: int, batch: int) -> Value:
    """Gather along the axis `at`, where `x` and `indices` share their first `batch` axes."""
    require_equal(net, indices.shape[:batch], x.shape[:batch], "indices for each item of the batch")
    # GatherND reads the axis that follows the batch, so the axes in between go behind it, and come back after.
    picked = net.gather_nd(net.move_axis(x, at, batch), net.expand_dims(indices, -1), batch)
    end = indices.rank + at - batch
    order = [*range(batch), *range(indices.rank, end), *range(batch, indices.rank), *range(end, picked.rank)]
    return net.transpose(picked, order)


@register_converter("GatherNd", precision=Precision.FOLLOWS, limits=_IN_RANGE)
def gather_nd(net: Network, node: Node, x: Value, indices: Value) -> Value:
    depth = indices.static_dim(-1, "the length of an index")
    if depth > x.rank:
        raise Unsupported(f"an index of length {depth} is too long for rank {x.rank}")
    if not depth:
        return net.broadcast_to(x, [*indices.shape[:-1], *x.shape])
    require_indices(net, indices, x.shape[:depth])
    return net.gather_nd(x, indices)
