"""The position of the largest or smallest element."""

import ml_dtypes
import numpy as np

from tftrt_dyn.network import Network, Node, Precision, Value, boolean, int32, register_converter

_NOWHERE = np.iinfo(int32).max


def positions(net: Network, x: Value, axis: int) -> Value:
    """0, 1, 2, ... along one axis of `x`, in a shape that broadcasts with it."""
    axis = x.axis(axis)
    return net.reshape(net.iota(x.shape[axis]), [size if at == axis else 1 for at, size in enumerate(x.shape)])


def first_true(net: Network, mask: Value, axis: int, keep_dims: bool = False) -> Value:
    """The first position along `axis` at which `mask` holds, or 0."""
    first = net.reduce("MIN", net.select(mask, positions(net, mask, axis), _NOWHERE), [axis], keep_dims)
    return net.select(net.equal(first, _NOWHERE), 0, first)


@register_converter("ArgMax", "ArgMin", precision=Precision.FOLLOWS, limits="The axis must be a constant.")
def arg_extremum(net: Network, node: Node, x: Value, dimension: Value) -> Value:
    """Two reductions, because TopK promises no order for ties and none for NaNs."""
    axis = x.axis(dimension.as_constant("the axis").item())
    net.require_dims([1], [x.shape[axis]], "an axis that is not empty")
    x = net.cast(x, int32) if x.dtype == boolean else x
    largest = node.op == "ArgMax"
    if x.is_float:  # A reduction skips a NaN only if it does not come first.
        x = net.select(x > -np.inf, x, -np.inf) if largest else net.select(x < np.inf, x, np.inf)
    best = net.reduce("MAX" if largest else "MIN", x, [axis], keep_dims=True)
    found = net.equal(x, best)
    if x.is_float:  # TensorFlow starts from position 0 and the finite limit, which NaNs and infinities do not beat.
        limit = ml_dtypes.finfo(node["T"]).max
        found = found & (best > -limit if largest else best < limit)
    return net.cast(first_true(net, found, axis), node["output_type"])
