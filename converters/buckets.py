"""Where values belong among sorted boundaries."""

from tftrt_dyn.converters.reductions import TERM_LIMITS, sum_of_terms
from tftrt_dyn.network import Network, Node, Unsupported, Value, float32, int32, register_converter


def _count_passed(net: Network, values: Value, boundaries: Value, ties_pass: bool) -> Value:
    values = net.expand_dims(values, -1)
    passed = ~(values < boundaries) if ties_pass else boundaries < values
    return sum_of_terms(net, net.cast(passed, int32), -1)


@register_converter("Bucketize", limits=TERM_LIMITS)
def bucketize(net: Network, node: Node, x: Value) -> Value:
    boundaries = node["boundaries"]
    if not boundaries or boundaries != sorted(boundaries):
        raise Unsupported("it needs at least one boundary, and boundaries in rising order")
    return _count_passed(net, net.cast(x, float32), net.constant(boundaries, float32), ties_pass=True)


@register_converter("LowerBound", "UpperBound", limits=TERM_LIMITS)
def search_sorted(net: Network, node: Node, boundaries: Value, values: Value) -> Value:
    places = _count_passed(net, values, net.expand_dims(boundaries, 1), ties_pass=node.op == "UpperBound")
    return net.cast(places, node["out_type"])
