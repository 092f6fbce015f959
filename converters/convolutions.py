"""Convolutions and their transposes."""

from tftrt_dyn.converters.bounds import require_equal
from tftrt_dyn.converters.windows import by_role, channels_first, in_layout, window_of
from tftrt_dyn.network import Dim, Network, Node, Precision, Unsupported, Value, Window, dims, register_converter

LIMITS = "Floats; the kernel's shape must be known."


def kernel_of(net: Network, node: Node, filters: Value, channels: Dim) -> tuple[Value, Window, int]:
    """TensorRT's kernel, window and group count for `filters`, on an input with this many channels."""
    *size, depth, maps = (filters.static_dim(axis, "the kernel's shape") for axis in range(filters.rank))
    if not depth or not maps:
        raise Unsupported(f"the kernel {filters} is empty")
    if "Depthwise" in node.op:
        filters, groups = net.reshape(filters, [*size, 1, depth * maps]), depth
    else:
        groups = channels // depth if isinstance(channels, int) else node.get("groups", 1)
        if not groups or maps % groups:
            raise Unsupported(f"the kernel {filters} does not suit {channels} channels")
    return net.transpose(filters, [-1, -2, *range(len(size))]), window_of(node, size), groups


@register_converter("Conv2D", "Conv3D", "DepthwiseConv2dNative", precision=Precision.HEAVY, limits=LIMITS)
def convolution(net: Network, node: Node, x: Value, filters: Value) -> Value:
    x = channels_first(net, node, x)
    return in_layout(net, node, net.convolution(x, *kernel_of(net, node, filters, x.shape[1])))


@register_converter("Conv", precision=Precision.HEAVY, limits=LIMITS)
def convolution_with_batch_axes(net: Network, node: Node, x: Value, filters: Value) -> Value:
    batch, rest = x.shape[: node["batch_dims"]], x.shape[node["batch_dims"] :]
    y = convolution(net, node, net.reshape(x, [dims.product(batch), *rest]), filters)
    return net.reshape(y, [*batch, *y.shape[1:]])


@register_converter(
    "Conv2DBackpropInput",
    "Conv3DBackpropInputV2",
    "DepthwiseConv2dNativeBackpropInput",
    precision=Precision.HEAVY,
    limits=LIMITS,
)
def transposed_convolution(net: Network, node: Node, shape: Value, filters: Value, x: Value) -> Value:
    x, given = channels_first(net, node, x), shape.as_dims()
    batch, channels, sizes = (x.shape[0], filters.shape[-2], given) if len(given) == 2 else by_role(node, given)
    kernel, window, groups = kernel_of(net, node, filters, channels)
    y = net.deconvolution(x, kernel, window, sizes, groups)
    wanted, found = [batch, channels, *window.positions(sizes)], [*y.shape[:2], *x.shape[2:]]
    require_equal(net, wanted, found, "an output shape that convolves to the input's")
    return in_layout(net, node, y)
