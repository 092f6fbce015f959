import numpy as np
import tensorflow as tf

from tests.converters.data import integers, normal
from tftrt_dyn.testing import check_converter

# Few levels, so that greys, black and ties between channels all occur.
IMAGES = [np.float32(integers(0, 5, *size, 3) / 4) for size in [(1, 12, 16), (3, 9, 7)]]


def test_colour_spaces(mode):
    check_converter(lambda x: (tf.image.rgb_to_hsv(x), tf.image.hsv_to_rgb(x)), IMAGES, mode)


def test_adjustments(mode):
    def function(x):
        return [
            [tf.image.adjust_hue(x, delta) for delta in (0.3, -0.8)],
            [tf.image.adjust_saturation(x, factor) for factor in (0.4, 3.0)],
            tf.image.adjust_contrast(x, 1.7),
        ]

    check_converter(function, [*IMAGES, normal(2, 5, 6, 3)], mode)


def test_amounts_that_are_inputs_and_an_unknown_channel_count(mode):
    def function(x, amount):
        return [
            tf.raw_ops.AdjustHue(images=x, delta=amount),
            tf.raw_ops.AdjustSaturation(images=x, scale=amount),
            tf.raw_ops.AdjustContrastv2(images=x, contrast_factor=amount),
        ]

    feeds = [(255 * x, np.float32(amount)) for x, amount in zip(IMAGES, (0.6, -0.2), strict=True)]
    check_converter(function, feeds, mode, shapes=[[None] * 4, []], atol=1e-3)


def test_half_precision(mode):
    feeds = [np.float16(x) for x in IMAGES]
    check_converter(lambda x: (tf.image.rgb_to_hsv(x), tf.image.hsv_to_rgb(x)), feeds, mode, atol=5e-3)
