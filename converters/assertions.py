"""Checks. They become guards, so a call that fails one reaches TensorFlow's own op, which raises its own error."""

from tftrt_dyn.converters.bounds import require_equal
from tftrt_dyn.converters.comparisons import is_finite
from tftrt_dyn.network import Network, Node, Precision, Unsupported, Value, register_converter


@register_converter("Assert")
def assert_true(net: Network, node: Node, condition: Value, *message: Value) -> list[Value]:
    if condition.size != 1:
        raise Unsupported(f"the condition must be one boolean, not {condition}")
    net.require(condition, "a condition that holds")
    return []


@register_converter("CheckNumerics", "CheckNumericsV2")
def check_numerics(net: Network, node: Node, x: Value) -> Value:
    net.require(is_finite(net, node, x), "finite numbers")
    return x


@register_converter("EnsureShape", precision=Precision.FOLLOWS)
def ensure_shape(net: Network, node: Node, x: Value) -> Value:
    if node["shape"] is None:
        return x
    what = f"the shape {list(node['shape'])}"
    if len(node["shape"]) != x.rank:
        raise Unsupported(f"it needs {what}, and {x} was given")
    shape = [have if want is None else want for have, want in zip(x.shape, node["shape"], strict=True)]
    require_equal(net, x.shape, shape, what)
    return net.reshape(x, shape)
