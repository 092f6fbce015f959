"""Changes of type."""

from tftrt_dyn.network import Network, Node, Unsupported, Value, boolean, dtypes, register_converter


@register_converter("Cast", limits="Floats are rounded, never truncated; beyond an integer type's range they saturate.")
def cast(net: Network, node: Node, x: Value) -> Value:
    target = node["DstT"]
    if node["Truncate"] and x.is_float and target in dtypes.FLOATS and target.itemsize <= x.dtype.itemsize:
        raise Unsupported("TensorRT rounds floats to the nearest, and Truncate=True was given")
    if target == boolean and x.dtype != boolean:
        return ~net.equal(x, 0)
    return net.cast(x, target)
