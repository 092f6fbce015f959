"""Colour spaces and colour adjustments. Hues are in sixths of a turn here, and in whole turns in TensorFlow."""

import numpy as np

from tftrt_dyn.network import Network, Node, Unsupported, Value, register_converter


def _channels(net: Network, images: Value) -> list[Value]:
    if isinstance(images.shape[-1], int) and images.shape[-1] != 3:
        raise Unsupported(f"images must have 3 channels, not {images.shape[-1]}")
    wide = net.widened(net.reshape(images, [*images.shape[:-1], 3]))
    return [net.narrow(wide, -1, index, 1) for index in range(3)]


def _hue_chroma_value(net: Network, images: Value) -> tuple[Value, Value, Value]:
    red, green, blue = _channels(net, images)
    value = net.maximum(net.maximum(red, green), blue)
    chroma = value - net.minimum(net.minimum(red, green), blue)
    beyond_red = net.select(net.equal(green, value), (blue - red) / chroma + 2, (red - green) / chroma + 4)
    hue = net.select(chroma > 0, net.select(net.equal(red, value), (green - blue) / chroma, beyond_red), 0)
    return net.select(hue < 0, hue + 6, hue), chroma, value


def _saturation(net: Network, chroma: Value, value: Value) -> Value:
    return net.select(value > 0, chroma / value, 0)


def _rgb(net: Network, hue: Value, chroma: Value, value: Value) -> Value:
    ramps = abs(hue - np.array([3, 2, 4])) * np.array([1, -1, -1]) + np.array([-1, 2, 2])
    return value - chroma * (1 - net.activation("CLIP", ramps, 0, 1))


@register_converter("RGBToHSV")
def rgb_to_hsv(net: Network, node: Node, images: Value) -> Value:
    hue, chroma, value = _hue_chroma_value(net, images)
    return net.cast(net.concat([hue / 6, _saturation(net, chroma, value), value], -1), images.dtype)


@register_converter("HSVToRGB")
def hsv_to_rgb(net: Network, node: Node, images: Value) -> Value:
    hue, saturation, value = _channels(net, images)
    return net.cast(_rgb(net, hue * 6, saturation * value, value), images.dtype)


@register_converter("AdjustHue")
def adjust_hue(net: Network, node: Node, images: Value, delta: Value) -> Value:
    hue, chroma, value = _hue_chroma_value(net, images)
    return net.cast(_rgb(net, (hue + delta * 6) % 6, chroma, value), images.dtype)


@register_converter("AdjustSaturation")
def adjust_saturation(net: Network, node: Node, images: Value, factor: Value) -> Value:
    hue, chroma, value = _hue_chroma_value(net, images)
    saturation = net.activation("CLIP", _saturation(net, chroma, value) * factor, 0, 1)
    return net.cast(_rgb(net, hue, saturation * value, value), images.dtype)


@register_converter("AdjustContrastv2")
def adjust_contrast(net: Network, node: Node, images: Value, factor: Value) -> Value:
    wide = net.widened(images)
    mean = net.reduce("AVG", wide, [-3, -2], keep_dims=True)
    return net.cast((wide - mean) * factor + mean, images.dtype)
