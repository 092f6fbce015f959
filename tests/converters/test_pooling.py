import numpy as np
import pytest
import tensorflow as tf

from tests.converters.data import integers, mixes_batch, normal
from tftrt_dyn.network.dataflow import kind_of
from tftrt_dyn.testing import check_converter

# Far below zero, so that padding shows if it takes part.
IMAGES = [normal(1, 9, 12, 4) - 10, normal(3, 14, 7, 4) - 10]
ops = tf.raw_ops


@pytest.mark.parametrize("pool", [tf.nn.max_pool2d, tf.nn.avg_pool2d])
def test_same_padding(mode, pool):
    windows = [(3, 2), (2, 1), ([3, 4], [2, 3]), (1, 3), ([2, 3], [4, 5]), (16, 1), (16, 5)]
    check_converter(lambda x: [pool(x, *each, "SAME") for each in windows], [*IMAGES, normal(2, 1, 2, 4)], mode)


def test_other_paddings_and_forms(mode):
    def function(x):
        return [
            tf.nn.avg_pool2d(x, [3, 2], 2, "VALID"),
            tf.nn.max_pool2d(x, 3, [1, 2], "VALID"),
            tf.nn.max_pool2d(x, 3, 2, [[0, 0], [2, 0], [1, 2], [0, 0]]),
            ops.MaxPoolV2(input=x, ksize=[1, 2, 3, 1], strides=[1, 2, 2, 1], padding="SAME"),
            ops.MaxPool(input=x, ksize=[1, 1, 1, 2], strides=[1, 1, 1, 2], padding="VALID"),
        ]

    check_converter(function, IMAGES, mode)


def test_three_axes(mode):
    def function(x):
        windows = [(2, 2, "VALID"), (3, 2, "SAME"), (2, [3, 1, 2], "SAME")]
        return [pool(x, *each) for pool in (tf.nn.max_pool3d, tf.nn.avg_pool3d) for each in windows]

    check_converter(function, [normal(1, 5, 6, 7, 2) - 10, normal(3, 6, 5, 4, 2) - 10], mode)


def test_other_types(mode):
    def function(*images):
        return [tf.nn.max_pool2d(x, 3, 2, "SAME") for x in images]

    sizes = [(1, 5, 6, 2), (3, 4, 7, 2)]
    feeds = [
        (
            integers(-(2**40), 0, *size, dtype=np.int64),
            integers(0, 256, *size, dtype=np.uint8),
            np.float16(normal(*size)),
        )
        for size in sizes
    ]
    check_converter(function, feeds, mode)


@pytest.mark.parametrize("with_batch", [False, True])
def test_argmax_takes_the_first_of_equal_cells(mode, with_batch):
    def function(x):
        windows = [(3, 2, "SAME"), (2, 2, "VALID")]
        return [tf.nn.max_pool_with_argmax(x, *each, include_batch_in_index=with_batch) for each in windows]

    check_converter(function, [x.round() for x in IMAGES], mode, refused=mixes_batch(mode) if with_batch else None)


def test_grey_dilation_and_erosion(mode):
    def function(x):
        return [
            tf.nn.dilation2d(x, normal(3, 2, 4), [1, 2, 1, 1], "SAME", "NHWC", [1, 1, 2, 1]),
            tf.nn.dilation2d(x, normal(2, 2, 4), [1] * 4, "SAME", "NHWC", [1, 9, 9, 1]),
            tf.nn.erosion2d(x, normal(2, 3, 4), [1] * 4, "VALID", "NHWC", [1] * 4),
        ]

    check_converter(function, IMAGES, mode)


def test_local_response_normalization(mode):
    check_converter(lambda x: (tf.nn.lrn(x), tf.nn.lrn(x, 1, 2.0, 1e-2, 0.75), tf.nn.lrn(x, 0)), IMAGES, mode)


def test_window_that_is_an_input_is_refused(mode):
    def function(x, size):
        return ops.MaxPoolV2(input=x, ksize=size, strides=[1] * 4, padding="SAME")

    check_converter(function, [(IMAGES[0], np.int32([1, 2, 2, 1]))], mode, refused="must be a constant")


def test_large_windows(mode):
    def function(x):
        windows = [([9, 7], 1), ([6, 2], [6, 2]), (7, 3)]
        return [pool(x, *each, "VALID") for pool in (tf.nn.max_pool2d, tf.nn.avg_pool2d) for each in windows]

    check_converter(function, IMAGES, mode)


def test_huge_windows_whose_padding_is_empty_at_first(mode):
    def function(x):
        return [pool(x, 20, 20, "SAME") for pool in (tf.nn.max_pool2d, tf.nn.avg_pool2d)]

    check_converter(function, [normal(3, 40, 40, 2) - 10, normal(1, 33, 7, 2) - 10], mode)


def test_an_average_of_large_float16_numbers_does_not_overflow():
    check_converter(
        lambda x: tf.nn.avg_pool2d(x, 3, 1, "SAME"),
        [np.float16(x * 4000) for x in IMAGES],
        oracle=lambda x: tf.cast(tf.nn.avg_pool2d(tf.cast(x, tf.float32), 3, 1, "SAME"), tf.float16),
        rtol=1e-3,
    )


def test_pools_in_a_row_get_kernels_of_their_own(mode):
    def function(x):
        for _ in range(3):
            x = tf.nn.max_pool2d(x, 3, 1, "SAME")
        return x

    assert len(check_converter(function, IMAGES, mode).layers("SCATTER")) == 2


def test_reductions_of_a_pool(mode):
    def function(x):
        pools = tf.nn.max_pool2d(x, 3, 2, "SAME"), tf.nn.avg_pool2d(x, 2, 2, "VALID"), tf.nn.avg_pool2d(x, 3, 1, "SAME")
        return [tf.reduce_mean(y, [1, 2]) for y in pools], tf.reduce_sum(tf.abs(x - pools[2]), [1, 2, 3])

    check_converter(function, IMAGES, mode)


@pytest.mark.parametrize(("size", "layers"), [(3, 0), (5, 1)])
def test_only_a_large_window_takes_the_layer_that_compiles_for_each_shape(size, layers):
    checked = check_converter(lambda x: tf.nn.max_pool2d(x, size, 2, "SAME"), IMAGES)
    assert len(checked.layers("POOLING")) == layers == checked.engine.can_be_bucketed
    [bucketed] = checked.engine.with_buckets().reference_executors()
    assert "POOLING" not in map(kind_of, bucketed.reference.layers)
