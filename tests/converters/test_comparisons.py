import numpy as np
import pytest
import tensorflow as tf

from tests.converters.data import integers, normal
from tests.converters.values import HALVES, SPECIAL, all_pairs, any_integers
from tftrt_dyn.testing import check_converter

raw = tf.raw_ops


def compared(x, y):
    ops = (raw.Equal, raw.NotEqual, raw.Less, raw.LessEqual, raw.Greater, raw.GreaterEqual)
    return [op(x=x, y=y) for op in ops], tf.where(x < y, x, y)


def test_floats_with_nans(mode):
    def function(x, y):
        kinds = tf.math.is_nan(x), tf.math.is_inf(x), tf.math.is_finite(x)
        return compared(x, y), kinds, raw.ApproximateEqual(x=x, y=y, tolerance=0.75)

    check_converter(function, [all_pairs(SPECIAL), (normal(3, 2), normal(3, 2, seed=1))], mode)


def test_int64_keeps_every_bit(mode):
    check_converter(compared, [all_pairs(np.array([2**62, 2**62 + 1, -(2**63), 2**32, 0]))], mode)


def test_booleans(mode):
    def function(p, q):
        return p & q, p | q, ~p, tf.equal(p, q), tf.not_equal(p, q), tf.where(p, q, ~q), p & False, p & True, q | True

    check_converter(function, [(normal(n, 8) > 0, normal(n, 8, seed=1) > 0) for n in (1, 5)], mode)


def test_select_picks_rows_and_select_v2_broadcasts(mode):
    def function(rows, x):
        return (
            raw.Select(condition=rows, x=x, y=-x),
            raw.Select(condition=x > 0, x=x, y=-x),
            tf.where([True, False, True], x, 2.0),
        )

    check_converter(function, [(normal(n) > 0, normal(n, m, 3)) for n, m in ((3, 3), (5, 2), (1, 0))], mode)


def test_comparison_of_sizes_that_always_holds_is_a_constant():
    checked = check_converter(
        lambda x: (-x, tf.shape(x) >= 0, tf.shape(x) + 1 > tf.shape(x)), [normal(1, 2), normal(3, 4)]
    )
    assert not checked.layers("SHAPE")


def cast_to_all(x):
    types = (tf.bool, tf.uint8, tf.int8, tf.int32, tf.int64, tf.float16, tf.bfloat16, tf.float32)
    return [tf.cast(x, dtype) for dtype in types]


def test_casts_between_all_types(mode):
    def feed(n):
        floats = integers(0, 500, n, 6).astype(np.float32) / 4
        floats[0, :2] = 0, 0.25
        whole = [any_integers(np.uint8, n, 6), any_integers(np.int8, n, 6), integers(-999, 999, n, 6)]
        return floats, *(floats.astype(dtype) for dtype in HALVES), floats > 60, *whole

    check_converter(lambda *tensors: list(map(cast_to_all, tensors)), [feed(1), feed(3)], mode, rtol=0, atol=0)


def test_casts_truncate_floats_and_wrap_integers(mode):
    def function(x, big):
        return (
            tf.cast(x, tf.int32),
            tf.cast(x, tf.int64),
            [tf.cast(big, to) for to in (tf.int32, tf.uint8, tf.bool, tf.float32)],
        )

    check_converter(function, [(normal(3, 8) * 9, any_integers(np.int64, 3, 8) << np.arange(0, 64, 8))], mode)


@pytest.mark.parametrize(
    ("attrs", "reason"), [({"DstT": tf.float64}, "float64"), ({"DstT": tf.bfloat16, "Truncate": True}, "Truncate")]
)
def test_refused_casts(mode, attrs, reason):
    check_converter(lambda x: raw.Cast(x=x, **attrs), [normal(2, 3)], mode, refused=reason)
