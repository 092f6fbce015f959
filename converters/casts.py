"""Changes of type."""

from tftrt_dyn.network import Network, Node, Unsupported, Value, boolean, dtypes, float32, int32, register_converter


@register_converter("Cast", limits="Floats are rounded, never truncated; beyond an integer type's range they saturate.")
def cast(net: Network, node: Node, x: Value) -> Value:
    target = node["DstT"]
    if node["Truncate"] and x.is_float and target in dtypes.FLOATS and target.itemsize <= x.dtype.itemsize:
        raise Unsupported("TensorRT rounds floats to the nearest, and Truncate=True was given")
    if target == boolean and x.dtype != boolean:
        return ~net.equal(x, 0)
    return net.cast(x, target)


@register_converter("Bitcast", limits="Only to tell a float32 -0 from +0, as Keras's `argmax` and `argmin` do.")
def bitcast(net: Network, node: Node, x: Value) -> Value:
    if not node.get("_signs_of_zeros") or (node["T"], node["type"]) != (float32, int32):
        raise Unsupported("TensorRT cannot read the bits of a number")
    return -net.cast(1 / x < 0, int32)
