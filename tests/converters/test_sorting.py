import numpy as np
import tensorflow as tf

from tests.converters.boxes import tied
from tests.converters.data import integers, mixes_batch, normal
from tftrt_dyn.testing import check_converter


def test_ties_keep_their_order_in_every_type(mode):
    def function(x):
        others = [tf.cast(x, dtype) for dtype in (tf.float32, tf.float16, tf.uint8)]
        wide = tf.math.top_k(tf.cast(x, tf.int64) - 2**60, 3, index_type=tf.int64)
        return [tf.math.top_k(y, 5) for y in (x, *others)], wide, tf.math.top_k(x, 1), tf.math.top_k(x, 0)

    check_converter(function, [integers(0, 6, *shape) for shape in [(1, 2, 5), (3, 1, 700), (2, 4, 31)]], mode)


def test_a_short_row_is_one_layer():
    assert len(check_converter(lambda x: tf.math.top_k(x, 5), [normal(2, 1000), normal(1, 1000)]).layers("TOPK")) == 1


def test_long_rows_run_in_heats(mode):
    feeds = [tied(2, 40_001), tied(1, 4097)]
    feeds[1][:, 9:] = -np.inf
    check_converter(lambda x: (tf.math.top_k(x, 30), tf.math.top_k(x, 1000)), feeds, mode)


def test_along_the_batch(mode):
    check_converter(lambda x: tf.math.top_k(x, 2), [normal(4), normal(2)], mode, refused=mixes_batch(mode))


def test_k_past_one_layer(mode):
    feeds = [tied(2, 4100), tied(1, 9000)]
    feeds[0][:, ::3] = -np.inf
    check_converter(lambda x: tf.math.top_k(x, 4100), feeds, mode)


def test_sorts_of_any_length():
    feeds = [tied(2, 1), tied(3, 40), tied(1, 8000), tied(2, 0)]
    check_converter(lambda x: (tf.argsort(x, stable=True), tf.sort(x, direction="DESCENDING")), feeds)


def test_k_given_at_run_time():
    feeds = [(tied(2, length), np.int32(k)) for length, k in [(9, 3), (9, 0), (5000, 3900), (4, 4)]]
    check_converter(tf.math.top_k, feeds, falls_back=[(tied(2, 4), np.int32(5))])


def test_k_that_depends_on_data():
    def function(x):
        return tf.math.top_k(x, tf.minimum(5, tf.reduce_sum(tf.cast(x > 0.6, tf.int32))))

    check_converter(function, [tied(30), tied(6), tied(8) * 0])


def test_nans_are_left_to_tensorflow():
    check_converter(lambda x: tf.math.top_k(x, 2), [normal(1, 4)], falls_back=[np.float32([[1, np.nan, 3, 2]])])


def test_nth_element(mode):
    def function(x):
        inputs = (x, tf.cast(x * 4, tf.int32))
        return [tf.raw_ops.NthElement(input=y, n=2, reverse=reverse) for y in inputs for reverse in (False, True)]

    check_converter(function, [normal(2, 3), normal(3, 50)], mode)
