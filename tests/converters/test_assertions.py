import numpy as np
import pytest
import tensorflow as tf

from tests.converters.data import normal
from tftrt_dyn.testing import check_converter

raw = tf.raw_ops
FEEDS = [normal(1, 3), normal(5, 3)]


def test_assert_stays_inside_the_engine(mode):
    def function(x, limit):
        doubled = x * 2
        with tf.control_dependencies([raw.Assert(condition=limit > 0, data=["the limit is", limit, doubled])]):
            return tf.minimum(doubled, limit)

    check_converter(function, [(x, np.float32(1)) for x in FEEDS], mode, falls_back=[(FEEDS[0], np.float32(-1))])


def test_assert_that_no_output_depends_on():
    def function(x):
        raw.Assert(condition=tf.reduce_all(x < 9), data=["too large"])
        return x + 1

    check_converter(function, FEEDS, falls_back=[FEEDS[1] + 9])


def test_assert_that_always_fails_is_refused(mode):
    def function(x):
        raw.Assert(condition=False, data=["never"])
        return x + 1

    check_converter(function, FEEDS, mode, refused="Assert.*condition")


@pytest.mark.parametrize("op", [raw.CheckNumerics, raw.CheckNumericsV2])
def test_check_numerics(mode, op):
    rejected = [np.float32([[0, bad, 0]]) for bad in (np.nan, np.inf, -np.inf)]
    check_converter(lambda x: op(tensor=x * 2, message="doubled") + 1, FEEDS, mode, falls_back=rejected)


def test_ensure_shape(mode):
    check_converter(lambda x: tf.ensure_shape(-x, [None, 3]) + 1, FEEDS, mode, shapes=[[None, None]])


def test_wrong_shape_with_the_right_size_reaches_tensorflow():
    check_converter(lambda x: tf.ensure_shape(-x, [2, 3]) + 1, [normal(2, 3)], falls_back=[normal(3, 2)])
