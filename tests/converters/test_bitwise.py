import numpy as np
import tensorflow as tf

from tests.converters.data import integers
from tests.converters.values import INTEGER_TYPES, any_integers, check_types


def test_every_bit(mode):
    def function(x, y, distance):
        shifts = tf.bitwise.left_shift(x, distance), tf.bitwise.right_shift(x, distance)
        return x & y, x | y, x ^ y, ~x, x & 15, x & x.dtype.min, x | 6, shifts, tf.raw_ops.PopulationCount(x=x)

    def feeds(dtype):
        limits = np.iinfo(dtype)
        x, y = any_integers(dtype, 3, 20), any_integers(dtype, 3, 20, seed=1)
        x[0, :4] = limits.min, limits.max, 0, 1
        distance = integers(-2, limits.bits + 3, 3, 20).astype(dtype)
        distance[0, :2] = limits.bits - 1
        return [(x, y, distance)]

    check_types(function, feeds, INTEGER_TYPES, mode, shapes=[[None, 20]] * 12)
