import numpy as np
import pytest
import tensorflow as tf

from tests.converters.data import integers, normal, rng
from tftrt_dyn.converters.resample_kernels import KERNELS
from tftrt_dyn.testing import check_converter

IMAGES = [normal(1, 4, 25, 3), normal(3, 14, 7, 3)]
ops = tf.raw_ops


def bicubic_and_area(x, size):
    coordinates = [{}, {"align_corners": True}, {"half_pixel_centers": True}]
    bicubic = [ops.ResizeBicubic(images=x, size=size, **each) for each in coordinates]
    return bicubic + [ops.ResizeArea(images=x, size=size, **each) for each in coordinates[:2]]


def test_bicubic_and_area(mode):
    check_converter(lambda x: [bicubic_and_area(x, size) for size in ([6, 11], tf.shape(x)[1:3] // 4)], IMAGES, mode)


def test_random_sizes_that_are_an_input():
    def function(x, size):
        return bicubic_and_area(x, size), tf.image.resize(x, size, antialias=True)

    feeds = [(normal(1, *size[:2] + 1, 2), size[2:]) for size in rng("resample").integers(1, 40, (20, 4), np.int32)]
    check_converter(function, feeds, atol=1e-4)


def test_area_keeps_a_nan_in_its_cell(mode):
    x = normal(1, 6, 6, 1)
    x[0, 2, 4] = np.nan
    check_converter(lambda x: tf.image.resize(x, [3, 3], "area"), [x, normal(2, 9, 3, 1)], mode)


@pytest.mark.parametrize("antialias", [False, True])
def test_every_kernel(mode, antialias):
    def function(x):
        common = {"size": [6, 11], "scale": [6, 11] / tf.cast(tf.shape(x)[1:3], tf.float32), "translation": [0.0, 0.0]}
        return [ops.ScaleAndTranslate(images=x, kernel_type=name, antialias=antialias, **common) for name in KERNELS]

    check_converter(function, IMAGES, mode)


def test_translation_leaves_zeros_outside_the_image(mode):
    def function(x):
        return ops.ScaleAndTranslate(images=x, size=[9, 8], scale=[1.3, 0.4], translation=[2.2, -1.1])

    check_converter(function, IMAGES, mode)


def test_scale_that_is_an_input():
    def function(x, scale):
        return ops.ScaleAndTranslate(
            images=x, size=[12, 12], scale=scale, translation=[0.3, 0.0], kernel_type="triangle"
        )

    good, bad = (
        [(normal(1, 20, 20, 2), np.float32(s)) for s in scales] for scales in ([(0.6, 2), (1, 1)], [(0.1, 1), (1, -1)])
    )
    check_converter(function, good, falls_back=bad)


def test_other_types(mode):
    def function(*images):
        return [tf.image.resize(x, [5, 6], method) for x in images for method in ("bicubic", "area", "lanczos3")]

    feeds = [(np.float16(x), integers(0, 256, *x.shape, dtype=np.uint8)) for x in IMAGES]
    check_converter(function, feeds, mode, atol=1e-3)
