import numpy as np
import pytest
import tensorflow as tf

from tests.converters.data import integers, mixes_batch, normal
from tests.converters.values import HALVES, INTEGER_TYPES, SPECIAL, TOLERANCE, any_integers, check_types
from tftrt_dyn.testing import check_converter

raw = tf.raw_ops
PAIRS = [(normal(1, 4, 3), normal(1, 1, 3)), (normal(5, 2, 3), normal(5, 2, 3, seed=1))]
EMPTY = (normal(2, 0, 3), normal(2, 1, 3))


def everything(x, y):
    binary = (raw.Add, raw.AddV2, raw.Sub, raw.Mul, raw.Maximum, raw.Minimum)
    return [op(x=x, y=y) for op in binary], raw.AddN(inputs=[x, x, x]), x * x


def signed(x, y):
    return everything(x, y), -x, tf.abs(x), tf.sign(x), tf.square(x), tf.nn.relu(x), tf.nn.relu6(x)


def test_floats_broadcast(mode):
    def function(x, y):
        clipped = raw.ClipByValue(t=x, clip_value_min=-0.5, clip_value_max=0.25)
        return signed(x, y), tf.math.squared_difference(x, y), clipped, tf.linalg.cross(x, x + y), 2 - x

    check_converter(function, [*PAIRS, EMPTY], mode)


@pytest.mark.parametrize("dtype", HALVES)
def test_half_precision(mode, dtype):
    check_converter(signed, [(x.astype(dtype), y.astype(dtype)) for x, y in PAIRS], mode, **TOLERANCE[dtype])


def test_integers_wrap_around(mode):
    def function(x, y):
        return everything(x, y) if x.dtype == tf.uint8 else signed(x, y)

    def feeds(dtype):
        return [(any_integers(dtype, n, 9), any_integers(dtype, n, 9, seed=1)) for n in (1, 5)]

    check_types(function, feeds, INTEGER_TYPES, mode)


def test_bias_in_both_layouts(mode):
    def function(x):
        first, last = normal(2), normal(3)
        return tf.nn.bias_add(x, last), tf.nn.bias_add(x, first, "NCHW"), raw.BiasAddV1(value=x, bias=last)

    check_converter(function, [normal(1, 2, 4, 3), normal(3, 2, 1, 3)], mode)


def test_nans_and_infinities(mode):
    def function(x):
        extremes = [op(*pair) for op in (tf.maximum, tf.minimum) for pair in ((x, 0.5), (0.5, x))]
        clipped = raw.ClipByValue(t=x, clip_value_min=-1.0, clip_value_max=1.0)
        return extremes, clipped, tf.sign(x), tf.math.multiply_no_nan(x, SPECIAL[::-1]), tf.math.multiply_no_nan(x, 0.0)

    check_converter(function, [SPECIAL[None]], mode)


def test_arithmetic_on_sizes_stays_symbolic(mode):
    def function(x):
        shape = tf.shape(x)
        sizes = tf.maximum(shape * 2 - 3, tf.abs(shape - 4)) + shape // 2 + shape % 3 + 7 // shape
        return -x, sizes, tf.truncatediv(2 - shape, 2), tf.reduce_max(shape), tf.reduce_prod(shape) ** 2, shape > 2

    checked = check_converter(function, [normal(1, 7), normal(5, 2)], mode, refused=mixes_batch(mode))
    if checked.engine:
        assert not checked.layers("REDUCE")
        assert not checked.engine.assemblies[0].net.guards


def test_float64_is_refused(mode):
    check_converter(lambda x: x + x, [normal(2, 3).astype(np.float64)], mode, refused="float64")


def test_strings_are_refused(mode):
    check_converter(lambda x: tf.strings.as_string(x) + "s", [integers(0, 9, 2, 3)], mode, refused="Add.*string")
