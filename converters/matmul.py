"""Matrix products."""

from tftrt_dyn.converters.bounds import require_equal
from tftrt_dyn.converters.reductions import TERM_LIMITS, sum_of_terms
from tftrt_dyn.network import Network, Node, Precision, Value, float32, register_converter

INTEGER_LIMITS = f"For integers: {TERM_LIMITS}"


def matrix_product(net: Network, a: Value, b: Value) -> Value:
    """As `net.matmul`. TensorRT multiplies no integer matrices, so their terms are written out and summed."""
    if a.is_float:
        return net.matmul(a, b)
    require_equal(net, [a.shape[-1]], [b.shape[-2]], "matrices whose inner sizes agree")
    return sum_of_terms(net, net.expand_dims(a, -1) * net.expand_dims(b, -3), -2)


@register_converter(
    "MatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3", precision=Precision.HEAVY, limits=INTEGER_LIMITS
)
def matmul(net: Network, node: Node, a: Value, b: Value) -> Value:
    dtype = node.get("Tout", a.dtype)
    if "Tout" in node.attrs and dtype == float32:
        dtype = net.float
    flags = ("transpose_a", "transpose_b") if node.op == "MatMul" else ("adj_x", "adj_y")
    a, b = (net.move_axis(x, -1, -2) if node[flag] else x for x, flag in zip((a, b), flags, strict=True))
    return matrix_product(net, net.cast(a, dtype), net.cast(b, dtype))
