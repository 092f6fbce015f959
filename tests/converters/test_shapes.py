import tensorflow as tf

from tests.converters.data import mixes_batch, normal
from tftrt_dyn.testing import check_converter

FEEDS = [normal(1, 4, 3), normal(5, 2, 3), normal(3, 7, 3)]


def test_shape_and_size_in_both_widths(mode):
    def function(x):
        y = tf.nn.relu(x)
        return y, [op(y, out_type=dtype) for op in (tf.shape, tf.size) for dtype in (tf.int32, tf.int64)]

    check_converter(function, FEEDS, mode, refused=mixes_batch(mode))


def test_shape_n(mode):
    feeds = [(x, normal(len(x), 2)) for x in FEEDS]
    check_converter(lambda x, y: (tf.nn.relu(x), tf.shape_n([x, y], tf.int64)), feeds, mode, refused=mixes_batch(mode))


def test_rank(mode):
    check_converter(lambda x: (tf.nn.softmax(x), tf.raw_ops.Rank(input=x)), FEEDS, mode, shapes=[None])
