import numpy as np
import pytest
import tensorflow as tf

from tests.converters.data import integers, normal
from tests.converters.values import INTEGER_TYPES, SPECIAL, all_pairs, any_integers, check_types
from tftrt_dyn.testing import check_converter

raw = tf.raw_ops


def test_float_quotients(mode):
    def function(x, y):
        ops = (raw.Div, raw.RealDiv, raw.FloorDiv, raw.TruncateDiv, raw.DivNoNan, raw.Xdivy)
        return [op(x=x, y=y) for op in ops], raw.Reciprocal(x=y), raw.Inv(x=y)

    check_converter(function, [(normal(1, 10) * 9, normal(1, 1)), all_pairs(SPECIAL)], mode)


def test_whole_quotients_of_a_constant_divisor_do_not_round_down(mode):
    x = np.arange(-2000, 2000, dtype=np.float32).reshape(2, -1)
    check_converter(lambda x: [x // divisor for divisor in (3.0, 7.0, 41.0, 49.0)], [x], mode, rtol=0, atol=0)


def test_float_remainders_are_exact(mode):
    def function(x, y):
        return [op(x=x, y=y) for op in (raw.Mod, raw.TruncateMod, raw.FloorMod)], x % 0.1

    tenths = np.arange(-20, 20, dtype=np.float32).reshape(5, 8) / 10
    powers = np.float32([[1, -2, 0.5, 2**-10, 2**20, np.inf, 1 - 2**-24, 2**100]])
    feeds = [(normal(3, 8) * 1e6, normal(3, 8, seed=1)), (tenths, np.full((5, 8), 0.1, np.float32))]
    feeds += [(normal(1, 8) * 100, powers)]
    hard = [(normal(1, 8), np.zeros_like(powers)), (normal(1, 8) * 1e20, normal(1, 8))]
    check_converter(function, feeds, mode, falls_back=hard, rtol=0, atol=0)


def test_integers_round_as_tensorflow_does(mode):
    def function(x, y):
        ops = [raw.Div, raw.TruncateDiv, raw.FloorDiv, raw.FloorMod]
        return [op(x=x, y=y) for op in ops + [raw.Mod, raw.TruncateMod] * (x.dtype.size > 1)]

    def feeds(dtype):
        small = np.array([[3, -3, 7, -7, 1, 2, -2, 100]]).astype(dtype)
        return [(any_integers(dtype, 1, 8), small), (any_integers(dtype, 4, 8), any_integers(dtype, 4, 8, seed=1) | 2)]

    check_types(function, feeds, INTEGER_TYPES, mode)


@pytest.mark.parametrize("op", [raw.Div, raw.FloorMod])
def test_integer_division_by_zero_reaches_tensorflow(mode, op):
    x = np.int32([[3, -7]])
    check_converter(lambda x, y: op(x=x, y=y), [(x, x + 1)], mode, falls_back=[(x, x - 3)])


def test_constant_divisor_needs_no_guard(mode):
    checked = check_converter(lambda x: (x // 3, x % -4), [integers(-50, 50, n, 6) for n in (1, 3)], mode)
    assert not checked.engine.assemblies[0].net.guards


def test_constant_zero_divisor_is_refused(mode):
    check_converter(lambda x: x // 0, [integers(0, 9, 2, 3)], mode, refused="divisor other than zero")
