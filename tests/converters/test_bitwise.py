import numpy as np
import pytest
import tensorflow as tf

from tests.converters.data import integers
from tests.converters.values import INTEGER_TYPES, any_integers
from tftrt_dyn.testing import check_converter


@pytest.mark.parametrize("dtype", INTEGER_TYPES)
def test_every_bit(mode, dtype):
    def function(x, y, distance):
        shifts = tf.bitwise.left_shift(x, distance), tf.bitwise.right_shift(x, distance)
        return x & y, x | y, x ^ y, ~x, x & 15, x ^ 7, x | 6, shifts, tf.raw_ops.PopulationCount(x=x)

    limits = np.iinfo(dtype)
    x, y = any_integers(dtype, 3, 20), any_integers(dtype, 3, 20, seed=1)
    x[0, :4] = limits.min, limits.max, 0, 1
    distance = integers(-2, limits.bits + 3, 3, 20).astype(dtype)
    check_converter(function, [(x, y, distance), (x[:1], y[:1], np.full((1, 20), limits.bits - 1, dtype))], mode)
