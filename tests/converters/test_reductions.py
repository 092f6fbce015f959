import numpy as np
import pytest
import tensorflow as tf

from tests.converters.data import integers, mixes_batch, normal
from tests.converters.values import HALVES, INTEGER_TYPES, TOLERANCE, any_integers, check_types
from tftrt_dyn.testing import check_converter

raw = tf.raw_ops
SHAPES = [(1, 4, 3), (5, 2, 3), (2, 0, 3)]
OPS = [tf.reduce_sum, tf.reduce_prod, tf.reduce_mean, tf.reduce_max, tf.reduce_min]


def reduced(ops, x):
    return [op(x, axes, keep) for op in ops for axes, keep in ((1, False), ([-1, 1], True))]


def test_floats(mode):
    def function(x):
        return reduced([*OPS, tf.math.reduce_euclidean_norm], x), raw.Sum(input=x, axis=np.zeros(0, np.int32))

    check_converter(function, [normal(*shape) for shape in SHAPES], mode)


def test_booleans(mode):
    check_converter(
        lambda x: reduced([tf.reduce_all, tf.reduce_any], x), [normal(*shape) > 0 for shape in SHAPES], mode
    )


def test_integers(mode):
    def feeds(dtype):
        return [(any_integers(dtype, *shape),) for shape in SHAPES[1:]]

    check_types(lambda x: [op(x, 1) for op in OPS], feeds, INTEGER_TYPES, mode)


@pytest.mark.parametrize("dtype", HALVES)
def test_half_precision_accumulates_in_float32(mode, dtype):
    def oracle(x):
        return [tf.cast(op(tf.cast(x, tf.float32), 1), dtype) for op in OPS[::2]]

    x = (normal(2, 4000) + 3).astype(dtype)
    check_converter(lambda x: [op(x, 1) for op in OPS[::2]], [x], mode, oracle=oracle, **TOLERANCE[dtype])


def test_over_every_axis(mode):
    def function(x):
        return [op(x) for op in OPS], tf.nn.l2_loss(x)

    check_converter(function, [normal(*shape) for shape in SHAPES[:2]], mode, refused=mixes_batch(mode))


def test_computed_axes_are_refused(mode):
    feed = (normal(2, 3), np.int32(1))
    check_converter(lambda x, axis: tf.reduce_sum(x, axis, True), [feed], mode, refused="axes must be a constant")


@pytest.mark.parametrize("op", [tf.cumsum, tf.math.cumprod, tf.math.cumulative_logsumexp])
def test_scans(mode, op):
    def function(x):
        return op(x, 1), op(x, 1, exclusive=True, reverse=True), op(x, -1, exclusive=True), op(x, -1, reverse=True)

    feeds = [normal(1, 37, 3), np.maximum(normal(3, 2, 3), 0)]
    check_converter(function, feeds, mode)


def test_integer_scans(mode):
    feeds = [(any_integers(np.int64, n, 6), integers(-9, 9, n, 6)) for n in (1, 3)]
    check_converter(lambda *tensors: [op(x, 1) for op in (tf.cumsum, tf.math.cumprod) for x in tensors], feeds, mode)


def test_scans_of_sizes_can_be_shapes():
    def function(x):
        strides, ends = tf.math.cumprod(tf.shape(x), exclusive=True, reverse=True), tf.cumsum(tf.shape(x))
        return tf.reshape(x, [-1, strides[0]]), x[: ends[1] // 2], strides, ends

    check_converter(function, [normal(4, 1, 3), normal(2, 5, 2)])


def test_long_product_of_unknown_length_reaches_tensorflow():
    def ones(length):
        return 1 + normal(1, length) / 100

    check_converter(lambda x: tf.math.cumprod(x, 1), [ones(4096), ones(1), ones(0)], falls_back=[ones(4097)])


def test_buckets(mode):
    def function(x, boundaries):
        buckets = [raw.Bucketize(input=each, boundaries=[-1, 0, 0, 1.5]) for each in (x, tf.cast(x, tf.int64))]
        return (
            buckets,
            raw.LowerBound(sorted_inputs=boundaries, values=x),
            raw.UpperBound(sorted_inputs=boundaries, values=x, out_type=tf.int64),
        )

    feeds = [(np.round(normal(n, 9) * 2) / 2, np.sort(np.round(normal(n, m)))) for n, m in ((1, 2), (4, 5))]
    check_converter(function, feeds, mode)


def _overlaps(x):
    rows, columns = tf.split(x, 2, 2), tf.split(tf.transpose(x, [0, 2, 1]), 2, 1)
    return tf.maximum(tf.minimum(rows[0], columns[0]) - tf.maximum(rows[1], columns[1]), 0)


def _distances(x):
    squares = x[0, :, :1] ** 2
    return tf.abs(squares - 2 * tf.matmul(x[0], x[0], transpose_b=True) / 1e3 + tf.reshape(squares, [1, -1]))


@pytest.mark.parametrize("sizes", [[128], [128, 40]], ids=["static", "dynamic"])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: (_overlaps(x), tf.reduce_sum(_overlaps(x), [1, 2])),
        lambda x: tf.reduce_max(_overlaps(x), 1),
        lambda x: tf.nn.softmax(tf.transpose(_overlaps(x)[0])),
        lambda x: tf.reduce_min(_distances(x), 0),
        lambda x: tf.matmul(x[:, :, :1], _overlaps(x), transpose_a=True),
        lambda x: tf.reduce_sum(tf.exp(tf.nn.log_softmax(tf.abs(x[0]))) ** 2),
    ],
)
def test_a_reduction_that_reads_one_tensor_at_two_places_is_kept_apart(function, sizes):
    assert check_converter(function, [normal(1, size, 2) for size in sizes]).layers("SCATTER")


def test_a_short_reduction_over_several_axes_is_kept_apart_too():
    checked = check_converter(lambda x: tf.reduce_sum(tf.exp(tf.nn.log_softmax(x, 0)) ** 2), [normal(3, 1)])
    assert checked.layers("SCATTER")


def test_other_reductions_are_left_to_fuse():
    def function(x):
        return tf.math.reduce_variance(x, 1), tf.reduce_sum(tf.abs(x[:, None] - x[None]), 1), tf.reduce_max(x * x)

    assert not check_converter(function, [normal(40, 16)]).layers("SCATTER")
