"""The ops that the fusion passes make of several TensorFlow ops."""

from tftrt_dyn.network import Network, Node, Precision, Value, float16, register_converter

# GELU cannot join the kernel of an INT8 product. On its own it takes half as long as x * sigmoid(a * x + b * x**3).
# That is the tanh form exactly, and within 0.0003 of the erf form.
_GELU_GATES = {"GELU_TANH": (1.5957691, 0.0713548), "GELU_ERF": (1.6003142, 0.0694018)}


@register_converter("_Fused_LayerNorm", precision=Precision.FOLLOWS)
def layer_norm(net: Network, node: Node, x: Value, scale: Value, shift: Value) -> Value:
    return net.normalise(x, scale, shift, node["epsilon"])


@register_converter("_Fused_Gelu", precision=Precision.FOLLOWS)
def gelu(net: Network, node: Node, x: Value) -> Value:
    if x.dtype != float16 or not net.has_int8:
        return net.activation(node["kind"], x)
    linear, cubic = _GELU_GATES[node["kind"]]
    return x * net.activation("SIGMOID", x * (x * x * cubic + linear))


@register_converter("_Fused_MaskedSoftmax", precision=Precision.FOLLOWS)
def masked_softmax(net: Network, node: Node, scores: Value, mask: Value) -> Value:
    fill = max(node["fill"], -60000.0) if scores.dtype == float16 else node["fill"]
    return net.softmax(net.select(mask, scores, fill))


@register_converter("_Fused_SplitLastAxis", precision=Precision.FOLLOWS)
def split_last_axis(net: Network, node: Node, x: Value) -> Value:
    return net.reshape(x, [*x.shape[:-1], *node["sizes"]])


@register_converter("_Fused_PartOfEachHead", precision=Precision.FOLLOWS)
def part_of_each_head(net: Network, node: Node, x: Value) -> Value:
    # Attention wants the heads first. If they were cut before they move, TensorRT would split the product again.
    x = net.move_axis(net.laid_out(net.move_axis(x, -2, -3)), -3, -2)
    part = net.narrow(x, -1, node["start"], node["size"])
    return net.reshape(part, [*x.shape[:-2], x.shape[-2] * node["size"]]) if node["flat"] else part
