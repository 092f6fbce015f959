"""Reductions over axes."""

import functools
import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from tftrt_dyn.network import Dim, Network, Node, Precision, Unsupported, Value, dims, dtypes, int64, register_converter

_CONSTANT_AXES = "The axes must be constants."
# For ops that write out a table of terms and reduce it, which takes time and memory that TensorFlow does not need.
MOST_TERMS = 1 << 26
TERM_LIMITS = "At most 2^26 pairs of elements meet, counting the sizes that are known."


def check_term_count(shape: Sequence[Dim]) -> None:
    if (count := math.prod(size for size in shape if isinstance(size, int))) > MOST_TERMS:
        raise Unsupported(f"it would write out {count} terms, and at most {MOST_TERMS} are allowed")


def sum_of_terms(net: Network, terms: Value, axis: int) -> Value:
    check_term_count(terms.shape)
    return net.reduce("SUM", terms, [axis])


def _axes(x: Value, given: Value) -> list[int]:
    axes = [x.axis(axis) for axis in given.as_constant("the axes").flat]
    if len(set(axes)) < len(axes):
        raise Unsupported(f"the axes must differ, and {axes} were given")
    return axes


@register_converter("Sum", "Prod", limits=_CONSTANT_AXES)
def accumulate(net: Network, node: Node, x: Value, axes: Value) -> Value:
    op: Literal["SUM", "PROD"] = "SUM" if node.op == "Sum" else "PROD"
    return net.cast(net.reduce(op, net.widened(x), _axes(x, axes), node["keep_dims"]), x.dtype)


@register_converter("Mean", limits=_CONSTANT_AXES)
def mean(net: Network, node: Node, x: Value, axes: Value) -> Value:
    along = _axes(x, axes)
    if x.is_float:
        return net.cast(net.reduce("AVG", net.widened(x), along, node["keep_dims"]), x.dtype)
    count = dims.maximum(dims.product(x.shape[axis] for axis in along), 1)
    return net.cast(net.reduce("SUM", net.cast(x, int64), along, node["keep_dims"]) / count, x.dtype)


@register_converter("All", "Any", limits=_CONSTANT_AXES)
@register_converter(
    "Max",
    "Min",
    precision=Precision.FOLLOWS,
    limits="The axes must be constants. A NaN among the values may be skipped.",
)
def extreme(net: Network, node: Node, x: Value, axes: Value) -> Value:
    largest, along = node.op in ("Max", "Any"), _axes(x, axes)
    if x.is_symbolic and len(along) == x.rank:
        size = functools.reduce(dims.maximum if largest else dims.minimum, x.as_dims())
        return net.from_dims(np.full([1] * x.rank * node["keep_dims"], size, object), x.dtype)
    result = net.reduce("MAX" if largest else "MIN", x, along, node["keep_dims"])
    if node.get("T", x.dtype) in dtypes.BYTES:  # An empty axis gives int32's extreme, which must become the byte's.
        limits = np.iinfo(node["T"])
        return net.maximum(result, limits.min) if largest else net.minimum(result, limits.max)
    return result


@register_converter("EuclideanNorm", limits="Floats only. The axes must be constants.")
def euclidean_norm(net: Network, node: Node, x: Value, axes: Value) -> Value:
    if not x.is_float:
        raise Unsupported(f"it takes floats, not {x.dtype.name}")
    wide = net.widened(x)
    return net.cast(net.unary("SQRT", net.reduce("SUM", wide * wide, _axes(x, axes), node["keep_dims"])), x.dtype)


@register_converter("L2Loss")
def l2_loss(net: Network, node: Node, x: Value) -> Value:
    wide = net.widened(x)
    return net.cast(net.reduce("SUM", wide * wide, range(x.rank)) * 0.5, x.dtype)
