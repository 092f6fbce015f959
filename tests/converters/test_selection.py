import numpy as np
import tensorflow as tf

from tests.converters.data import integers, mixes_batch, normal
from tftrt_dyn.testing import check_converter


def test_where_in_every_rank(mode):
    def function(x):
        return tf.where(x > 0.3), tf.where(tf.nn.relu(x[:, 0])), tf.where(x[:, 0, 0] > 9), tf.where(x[:, 1, 1] > -9)

    check_converter(function, [normal(3, 4, 2), normal(1, 2, 5), normal(0, 3, 2)], mode, refused=mixes_batch(mode))


def test_gathers_after_a_mask_stay_in_the_engine():
    def function(x):
        rows = tf.boolean_mask(x, x[:, 0] > 0)
        return rows * 2, tf.reduce_sum(rows, 0), tf.gather_nd(x, tf.where(x > 1)), tf.shape(rows)

    check_converter(function, [normal(9, 3), -abs(normal(4, 3)), normal(5000, 3)])


def test_unique_keeps_the_order_of_first_appearance(mode):
    def function(x):
        return tf.unique_with_counts(x), tf.raw_ops.UniqueV2(x=tf.cast(x, tf.float32), axis=[0], out_idx=tf.int64)

    feeds = [integers(-3, 9, 40, dtype=np.int64), np.int64([7]), np.int64([]), integers(0, 900, 4000, dtype=np.int64)]
    check_converter(function, feeds, mode, refused=mixes_batch(mode))


def test_unique_and_a_sort_after_a_mask():
    def function(x):
        positive = tf.boolean_mask(x, x > 0)
        return tf.unique(positive), tf.sort(positive)

    check_converter(function, [integers(-5, 9, 40), integers(-5, 0, 7)])


def test_unique_rows_are_refused():
    check_converter(lambda x: tf.raw_ops.UniqueV2(x=x, axis=[0]), [integers(0, 2, 5, 2)], refused="takes a vector")


def test_a_plan_knows_whether_data_decides_its_sizes():
    feeds = [(normal(9, 3), np.int32([1, 2])), (normal(4, 3), np.int32([2, 1]))]
    for function, expected in {lambda x, n: tf.reduce_sum(tf.boolean_mask(x, x > 0)): True, tf.tile: False}.items():
        assert check_converter(function, feeds).engine.entry.plans[0].has_sizes_from_data == expected
