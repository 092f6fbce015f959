"""Where values belong among sorted boundaries."""

from tftrt_dyn.converters.reductions import TERM_LIMITS, sum_of_terms
from tftrt_dyn.network import Network, Node, Unsupported, Value, float32, int32, register_converter


@register_converter("Bucketize", limits=TERM_LIMITS)
def bucketize(net: Network, node: Node, x: Value) -> Value:
    boundaries = node["boundaries"]
    if not boundaries or boundaries != sorted(boundaries):
        raise Unsupported("it needs at least one boundary, and boundaries in rising order")
    below = net.expand_dims(net.cast(x, float32), -1) < net.constant(boundaries, float32)
    return sum_of_terms(net, net.cast(~below, int32), -1)
