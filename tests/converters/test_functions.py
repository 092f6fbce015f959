import numpy as np
import pytest
import tensorflow as tf

from tests.converters.data import integers, normal
from tests.converters.values import HALVES, SPECIAL, TOLERANCE, all_pairs
from tftrt_dyn.testing import check_converter

raw = tf.raw_ops
FEEDS = [normal(1, 7), normal(5, 9) * 3, normal(2, 0)]
ACTIVATIONS = [tf.nn.relu, tf.nn.relu6, tf.nn.leaky_relu, tf.nn.elu, tf.nn.selu, tf.nn.softplus, tf.nn.softsign]
ACTIVATIONS += [tf.sigmoid, tf.tanh, tf.nn.softmax, tf.nn.log_softmax]
EVERYWHERE = "Exp Expm1 Erf Erfc Floor Ceil Round Sin Cos Tan Sinh Cosh Atan Asinh"
PARTLY_DEFINED = "Sqrt Rsqrt Log Log1p Asin Acos Acosh Atanh"


def applied(names, x):
    return [getattr(raw, name)(x=x) for name in names.split()]


def test_activations(mode):
    def function(x):
        return [op(x) for op in ACTIVATIONS], tf.nn.leaky_relu(x, 1.5)

    check_converter(function, [*FEEDS[:2], normal(3, 9) * 200], mode)


def test_activations_pass_on_nans(mode):
    check_converter(lambda x: [op(x) for op in ACTIVATIONS[:9]], [SPECIAL[None]], mode)


def test_elementary_functions(mode):
    check_converter(lambda x: applied(f"{EVERYWHERE} {PARTLY_DEFINED}", x), FEEDS, mode)


@pytest.mark.parametrize("dtype", HALVES)
def test_half_precision(mode, dtype):
    def function(x):
        return [op(x) for op in ACTIVATIONS], applied(f"{EVERYWHERE} {PARTLY_DEFINED}", x), tf.atan2(x, x + 1), x % 0.25

    check_converter(function, [normal(3, 7).astype(dtype)], mode, **TOLERANCE[dtype])


def test_halves_round_to_even(mode):
    x = np.arange(-6, 6, dtype=np.float32).reshape(2, 6) / 2
    check_converter(lambda x: (applied("Round Rint", x), raw.Round(x=tf.cast(x, tf.int32))), [x], mode, atol=0)


def test_small_results_keep_their_relative_accuracy(mode):
    def function(x):
        return applied("Log1p Expm1 Erfc", x), tf.nn.softplus(x * 8)

    sizes = np.concatenate([np.geomspace(1e-30, 0.1, 60), np.linspace(0.1, 9, 400), [np.inf, np.nan, 0, 1]])
    check_converter(function, [np.float32([sizes, -sizes])], mode, rtol=2e-5, atol=0)


def test_functions_of_two_floats(mode):
    def function(x, y):
        return tf.atan2(x, y), tf.math.xlogy(x, y), tf.math.xlog1py(x, y), [x**n for n in (1, 2, 3, 5, 0.5, -1)]

    check_converter(function, [all_pairs(SPECIAL[np.r_[0, 1, 3:9]]), (normal(3, 5), normal(3, 1, seed=1))], mode)


def test_float_powers(mode):
    check_converter(tf.pow, [all_pairs(np.float32([0, 1, -1, 2, -3, 0.5, -2.5, 7]))], mode)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_integer_powers_wrap_around(mode, dtype):
    feeds = [(integers(-9, 9, n, 4, dtype=dtype), integers(0, 64, n, 4, dtype=dtype)) for n in (1, 5)]
    outside = [(feeds[0][0], np.full((1, 4), exponent, dtype)) for exponent in (-1, 64)]
    check_converter(
        lambda x, y: (x**y, x**2, x**0, x ** np.array([0, 1, 9, 100], dtype)), feeds, mode, falls_back=outside
    )
