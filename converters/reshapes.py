"""Ops that keep every element, and change the shape or the order of the axes."""

from tftrt_dyn.converters.bounds import integer, require_ceilings
from tftrt_dyn.network import Network, Node, Precision, Unsupported, Value, dims, register_converter


@register_converter("Reshape", precision=Precision.FOLLOWS, limits="The length of the shape must be known.")
def reshape(net: Network, node: Node, x: Value, shape: Value) -> Value:
    sizes = shape.as_dims()
    if sizes.count(-1) > 1 or any(dims.bounds(size)[1] < -1 for size in sizes):
        raise Unsupported(f"a shape may hold one -1 and no other negative size, and this is {sizes}")
    require_ceilings(net, sizes)
    if -1 in sizes:
        # Where the new shape has a 0, TensorFlow infers the -1 from the other sizes of both shapes.
        total = dims.product(size for size in x.shape if size != 0 or 0 not in sizes)
        rest = dims.product(size for size in sizes if size not in (-1, 0))
        if isinstance(rest, int) or total // rest * rest == total:
            sizes[sizes.index(-1)] = total // rest
    return net.reshape_inferring(x, sizes)


@register_converter(
    "Transpose", "ConjugateTranspose", precision=Precision.FOLLOWS, limits="The permutation must be a constant."
)
def transpose(net: Network, node: Node, x: Value, order: Value) -> Value:
    return net.transpose(x, order.as_constant("the permutation").tolist())


@register_converter("ExpandDims", precision=Precision.FOLLOWS, limits="The axis must be a constant.")
def expand_dims(net: Network, node: Node, x: Value, axis: Value) -> Value:
    return net.expand_dims(x, integer(axis, "the axis"))


@register_converter("Squeeze", precision=Precision.FOLLOWS, limits="Without axes, every size must be known.")
def squeeze(net: Network, node: Node, x: Value) -> Value:
    what = "with no axes given, every size"
    return net.squeeze(x, node["squeeze_dims"] or [axis for axis in range(x.rank) if x.static_dim(axis, what) == 1])


@register_converter("DeepCopy", "GuaranteeConst", "_CopyFromHostToGpu", precision=Precision.FOLLOWS)
def copy(net: Network, node: Node, x: Value) -> Value:
    return x
