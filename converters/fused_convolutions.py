"""Convolutions that come with the padding or resizing before them."""

from dataclasses import replace

from tftrt_dyn.converters.convolutions import convolution, kernel_of
from tftrt_dyn.converters.pads import mirror_pad
from tftrt_dyn.converters.resize import bilinear
from tftrt_dyn.converters.windows import channels_first, in_layout, spatial
from tftrt_dyn.network import Dim, Network, Node, Precision, Unsupported, Value, register_converter

_ONE_IMAGE = "A batch of one image."


@register_converter("FusedPadConv2D", precision=Precision.HEAVY, limits=_ONE_IMAGE)
def pad_and_convolve(net: Network, node: Node, x: Value, paddings: Value, filters: Value) -> Value:
    if x.shape[0] != 1:  # TensorFlow's kernel gives the first image's result for every image.
        raise Unsupported(f"the batch size must be 1, not {x.shape[0]}")
    return convolution(net, node, mirror_pad(net, node, x, paddings), filters)


@register_converter("FusedResizeAndPadConv2D", precision=Precision.HEAVY, limits=_ONE_IMAGE)
def resize_and_convolve(net: Network, node: Node, x: Value, size: Value, paddings: Value, filters: Value) -> Value:
    return pad_and_convolve(net, node, bilinear(net, x, size, node["resize_align_corners"]), paddings, filters)


@register_converter(
    "_Fused_DilatedConv2D", "_Fused_DilatedConv3D", "_Fused_DilatedDepthwiseConv2dNative", precision=Precision.HEAVY
)
def dilated_convolution(net: Network, node: Node, x: Value, filters: Value, paddings: Value, crops: Value) -> Value:
    """What the dilation pass makes. The padding that only filled up the last block cancels against the crops."""
    kept = [added - cropped for added, cropped in zip(paddings.as_dims(), crops.as_dims(), strict=True)]
    amounts: dict[int, tuple[Dim, Dim]] = dict(zip(node["axes"], zip(kept[::2], kept[1::2], strict=True), strict=True))
    padding = spatial(node, [amounts.get(axis, (0, 0)) for axis in range(x.rank)], "the padding", (0, 0))
    x = channels_first(net, node, x)
    kernel, window, groups = kernel_of(net, node, filters, x.shape[1])
    return in_layout(net, node, net.convolution(x, kernel, replace(window, padding=padding), groups))
