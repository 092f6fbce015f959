import numpy as np
import pytest
import tensorflow as tf

from tests.converters.data import integers, normal, rng
from tftrt_dyn.testing import check_converter

IMAGES = [normal(1, 4, 10, 3), normal(3, 14, 7, 3)]
COORDINATES = [{}, {"align_corners": True}, {"half_pixel_centers": True}]
BILINEAR, NEAREST = tf.raw_ops.ResizeBilinear, tf.raw_ops.ResizeNearestNeighbor


def every_way(x, size, ops=(BILINEAR, NEAREST)):
    return [op(images=x, size=size, **coordinates) for op in ops for coordinates in COORDINATES]


def test_constant_sizes(mode):
    check_converter(lambda x: [every_way(x, size) for size in ([7, 19], [1, 5])], [*IMAGES, normal(2, 1, 1, 3)], mode)


def test_sizes_from_the_shape(mode):
    def function(x):
        size = tf.shape(x)[1:3]
        return [every_way(x, each) for each in (size * [2, 4], size * 3, size // 4)]

    check_converter(function, IMAGES, mode)


def test_float_scale_factor(mode):
    def function(x):
        return every_way(x, tf.cast(tf.cast(tf.shape(x)[1:3], tf.float32) * [1.7, 0.6], tf.int32))

    check_converter(function, IMAGES, mode)


@pytest.mark.parametrize("method", ["bilinear", "nearest"])
def test_known_shapes_give_static_dims_and_unknown_ones_a_shape_tensor(mode, method):
    checked = check_converter(lambda x: tf.image.resize(x, tf.shape(x)[1:3] * 2, method), IMAGES, mode)
    assert checked.takes_shape_tensor("RESIZE") == (mode != "explicit_batch")


def test_other_types(mode):
    def function(*images):
        return [tf.image.resize(x, [8, 20], method) for x in images for method in ("bilinear", "nearest")]

    feeds = [
        (np.float16(x), integers(0, 256, *x.shape, dtype=np.uint8), integers(0, 99, *x.shape, dtype=np.int64))
        for x in IMAGES
    ]
    check_converter(function, feeds, mode, atol=1e-3)


def test_bilinear_to_random_sizes_that_are_an_input():
    sizes = rng("bilinear").integers(1, 40, (30, 4), np.int32)
    feeds = [(normal(1, *size[:2], 2), size[2:]) for size in [*sizes, np.int32([5, 6, 1, 1])]]
    checked = check_converter(lambda x, size: every_way(x, size, [BILINEAR]), feeds, atol=1e-4)
    assert checked.takes_shape_tensor("RESIZE")


def rounding_matters(length, count):
    """Whether float32 picks another pixel than exact arithmetic does, in some coordinate mode."""
    steps = np.arange(count)
    modes = [(steps, length, count, 0), (steps + 0.5, length, count, 0), (steps, length - 1, count - 1, 0.5)]
    return any(
        (np.floor(np.float64(np.float32(at) * np.float32(a / b)) + up) != (at * a + up * b) // b).any()
        for at, a, b, up in modes
    )


def test_nearest_picks_tensorflows_pixel_where_rounding_matters():
    pairs = [pair for pair in rng("nearest").integers(2, 200, (2400, 2)).tolist() if rounding_matters(*pair)][:80]
    assert len(pairs) == 80
    feeds = [
        (np.arange(height * width, dtype=np.float32).reshape(1, height, width, 1), np.int32([rows, columns]))
        for (height, rows), (width, columns) in zip(pairs[::2], pairs[1::2], strict=True)
    ]
    check_converter(lambda x, size: every_way(x, size, [NEAREST]), feeds, rtol=0, atol=0)


def test_nearest_by_whole_factors(mode):
    def function(x):
        return [every_way(x, tf.shape(x)[1:3] * factors, [NEAREST]) for factors in ([41, 1], [8, 7])]

    check_converter(function, IMAGES, mode, rtol=0, atol=0)
