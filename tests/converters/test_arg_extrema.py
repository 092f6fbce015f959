import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.converters.data import integers, mixes_batch, normal
from tftrt_dyn.testing import check_converter


def both(x, axis, dtype=tf.int64):
    return tf.argmax(x, axis, dtype), tf.argmin(x, axis, dtype)


def test_ties_go_to_the_first_position(mode):
    def function(x):
        others = [tf.cast(x, dtype) for dtype in (tf.float32, tf.float16, tf.uint8)]
        wide = tf.cast(x, tf.int64) + 2**60
        return both(x, -1, tf.int32), [both(y, 1) for y in (*others, wide, x > 1)]

    check_converter(function, [integers(0, 4, *shape) for shape in [(1, 9, 1), (3, 70, 5), (0, 2, 3)]], mode)


def test_along_the_batch(mode):
    check_converter(lambda x: both(x, 0), [normal(4), normal(1), normal(5000)], mode, refused=mixes_batch(mode))


def test_nans_and_infinities():
    nan, inf = np.nan, np.inf
    rows = np.float32([[nan, 1, 2], [2, nan, 1], [nan, nan, nan], [nan, -inf, -inf], [nan, inf, inf], [-0.0, 0, 0]])
    check_converter(lambda x: both(x, 1), [rows])


def test_keras_ranks_negative_zero_below_zero(mode):
    rows = np.float32([[-0.0, 0, -1], [0, -0.0, 1], [np.nan, -0.0, 0], [-np.inf, -0.0, -0.0]])
    assert keras.ops.argmax(rows, 1)[0] == keras.ops.argmin(rows, 1)[1] == 1
    check_converter(lambda x: (keras.ops.argmax(x, 1), keras.ops.argmin(x, 1)), [rows, normal(2, 5)], mode)


@pytest.mark.parametrize("step", range(3))
def test_a_bitcast_that_tells_more_than_the_sign_of_zero_is_left_to_tensorflow(step):
    def function(x):
        bits = tf.bitcast(x, tf.int32)
        sign = tf.bitwise.bitwise_and(bits, tf.int32.min)
        is_negative = sign < 0
        return tf.equal(x, 0.0) & is_negative, (bits, sign, is_negative)[step]

    check_converter(function, [normal(2, 3)], refused="cannot read the bits")


def test_an_empty_axis_is_left_to_tensorflow():
    check_converter(lambda x: both(x, 1), [normal(2, 3)], falls_back=[normal(2, 0)])


def test_the_axis_must_be_a_constant():
    check_converter(both, [(normal(2, 3), np.int32(1))], refused="axis must be a constant")
