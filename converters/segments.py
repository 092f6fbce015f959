"""Reductions over segments. Each segment reduces all the rows, with those of other segments masked out."""

from typing import Any

import ml_dtypes
import numpy as np

from tftrt_dyn.converters.bounds import lengths, require_equal, require_indices
from tftrt_dyn.converters.reductions import MOST_TERMS, check_term_count
from tftrt_dyn.network import Dim, Network, Node, Unsupported, Value, dims, dtypes, register_converter

_LIMITS = "TensorFlow handles a call in which segments × elements exceeds 2^26."
_CONSTANT_IDS = f"The segment ids must be constants. {_LIMITS}"


def _reduce_segments(net: Network, op: Any, data: Value, ids: Value, count: Dim) -> Value:
    """In float32 if `data` is float. An empty segment gives the identity of `op`; a negative id drops its row."""
    rows, inner = ids.size, data.shape[ids.rank :]
    width = dims.product(inner)
    require_equal(net, data.shape[: ids.rank], ids.shape, "one segment id for each row")
    net.require(ids < count, "segment ids below the number of segments")
    [count] = lengths(net, [count])
    check_term_count([count, rows, width])
    # The layers run even in a call that is too large, so they get only the rows that are affordable.
    used = dims.minimum(rows, MOST_TERMS // dims.maximum(count * width, 1))
    net.require_dims([rows], [used], f"at most {MOST_TERMS} segments × elements")
    table = net.narrow(net.reshape(net.widened(data), [1, rows, width]), 1, 0, used)
    owners = net.narrow(net.reshape(ids, [1, rows, 1]), 1, 0, used)
    belongs = net.equal(owners, net.reshape(net.iota(count, ids.dtype), [count, 1, 1]))
    identity = dtypes.neutral(op, table.dtype)
    net.along([rows])
    return net.reshape(net.reduce(op, net.select(belongs, table, identity), [1]), [count, *inner])


def _reduce_sorted(net: Network, kind: str, data: Value, ids: Value, count: Dim | None) -> Value:
    if count is None:
        count = int(ids.as_constant("the segment ids").max(initial=-1)) + 1
    previous = net.narrow(net.concat([net.constant([0], ids.dtype), ids], 0), 0, 0, ids.shape[0])
    net.require(previous <= ids, "segment ids that rise from 0 or more")
    averages = kind in ("Mean", "SqrtN")
    if averages and not data.is_float:
        raise Unsupported(f"it averages floats, not {data.dtype.name}")
    result = _reduce_segments(net, "SUM" if averages else kind.upper(), data, ids, count)
    if kind in ("Sum", "Prod"):
        return net.cast(result, data.dtype)
    sizes = _reduce_segments(net, "SUM", net.full(ids.shape, 1, result.dtype), ids, count)
    sizes = net.reshape(sizes, [*sizes.shape, *[1] * (data.rank - 1)])
    if averages:
        result = result / (sizes if kind == "Mean" else net.unary("SQRT", sizes))
    return net.cast(net.select(sizes > 0, result, 0), data.dtype)


@register_converter(*(f"UnsortedSegment{kind}" for kind in ("Sum", "Prod", "Max", "Min")), limits=_LIMITS)
def unsorted_segments(net: Network, node: Node, data: Value, ids: Value, count: Value) -> Value:
    op = node.op.removeprefix("UnsortedSegment").upper()
    result = _reduce_segments(net, op, data, ids, count.as_dims()[0])
    if op in ("MAX", "MIN"):  # TensorFlow starts from the type's finite extreme.
        extremes: Any = ml_dtypes.finfo(node["T"]) if data.is_float else np.iinfo(node["T"])
        result = net.binary(op, result, extremes.min if op == "MAX" else extremes.max)
    return net.cast(result, data.dtype)


@register_converter(*(f"Segment{kind}" for kind in ("Sum", "Prod", "Max", "Min", "Mean")), limits=_CONSTANT_IDS)
def sorted_segments(net: Network, node: Node, data: Value, ids: Value) -> Value:
    return _reduce_sorted(net, node.op.removeprefix("Segment"), data, ids, None)


@register_converter(*(f"SparseSegment{kind}" for kind in ("Sum", "Mean", "SqrtN")), limits=_CONSTANT_IDS)
@register_converter(*(f"SparseSegment{kind}WithNumSegments" for kind in ("Sum", "Mean", "SqrtN")), limits=_LIMITS)
def sparse_segments(
    net: Network, node: Node, data: Value, indices: Value, ids: Value, count: Value | None = None
) -> Value:
    require_indices(net, indices, data.shape[:1])
    kind = node.op.removeprefix("SparseSegment").removesuffix("WithNumSegments")
    return _reduce_sorted(net, kind, net.gather(data, indices, 0), ids, None if count is None else count.as_dims()[0])
