import numpy as np
import tensorflow as tf

from tests.converters.data import integers, mixes_batch, normal
from tftrt_dyn.testing import check_converter

BATCHES = (1, 5)


def test_gathers_with_indices_from_data(mode):
    def function(x, at):
        return (
            tf.gather(normal(4, 3), at),
            tf.raw_ops.Gather(params=np.int64([2**40, 1, 2, 3]), indices=tf.cast(at, tf.int64)),
            tf.gather(x, at, axis=1, batch_dims=1),
            tf.gather(x > 0, at, axis=-1, batch_dims=1),
            tf.raw_ops.GatherV2(params=x, indices=at, axis=3, batch_dims=-1),
        )

    feeds = [(normal(batch, 4, 2, 5), integers(0, 4, batch, 4, 3)) for batch in BATCHES]
    wrong = [(normal(1, 4, 2, 5), np.full((1, 4, 3), index, np.int32)) for index in (4, -1)]
    check_converter(function, feeds, mode, falls_back=wrong)


def test_constant_indices_need_no_guard(mode):
    def function(x):
        return tf.gather(x, [[2, 0], [1, 1]], axis=1), tf.gather(x, 1, axis=-1), tf.gather(x, np.int32([]), axis=1)

    checked = check_converter(function, [normal(batch, 3, 2) for batch in BATCHES], mode)
    assert not checked.engine.assemblies[0].net.guards


def test_constant_indices_on_an_axis_that_may_be_too_short():
    check_converter(lambda x: tf.gather(x, [2, 0]), [normal(3, 2), normal(6, 2)], falls_back=[normal(2, 2)])


def test_gather_nd(mode):
    def function(x, at):
        parts = [tf.gather_nd(x, at[..., :depth]) for depth in (0, 1, 2)]
        return parts, tf.gather_nd(x, [0, 1, 2]), tf.gather_nd(x, at[..., 1:], batch_dims=1)

    feeds = [(normal(n, 4, 3), integers(0, [n, 4], n, count, 2)) for n, count in [(2, 3), (5, 1), (3, 0)]]
    wrong = [(feeds[0][0], feeds[0][1] + np.int32(shift)) for shift in ([2, 0], [0, -4])]
    refused = "batch|not fixed" if mixes_batch(mode) else None
    check_converter(function, feeds, mode, refused=refused, falls_back=wrong)


def test_one_hot(mode):
    def function(at):
        return (
            tf.one_hot(at, 4),
            tf.one_hot(tf.cast(at, tf.int64), tf.shape(at)[1], 7, -2, axis=1),
            tf.one_hot(tf.cast(at, tf.uint8), 5, True, False, axis=2),
        )

    check_converter(function, [integers(-2, 6, batch, 3) for batch in BATCHES], mode)


def test_reversals_and_rolls(mode):
    def function(x, counts):
        return (
            tf.reverse(x, [1, -1]),
            tf.raw_ops.Reverse(tensor=x > 0, dims=[False, True, False]),
            tf.reverse_sequence(x, counts, seq_axis=1),
            tf.reverse_sequence(x, tf.cast(counts // 2, tf.int64), seq_axis=2),
            tf.roll(x, [2, -7, 1], [1, -1, 1]),
            tf.roll(x, tf.shape(x)[1] // 2, 2),
        )

    sizes = [(1, 4), (5, 4)] if mixes_batch(mode) else [(1, 4), (5, 2), (2, 0)]
    feeds = [(normal(batch, n, 3), integers(0, n + 1, batch)) for batch, n in sizes]
    check_converter(function, feeds, mode, falls_back=[(normal(1, 4, 3), np.int32([n])) for n in (5, -1)])


def test_reorders_along_the_first_axis(mode):
    def function(x, counts):
        return tf.reverse_sequence(x, counts, seq_axis=0, batch_axis=1), tf.roll(x, counts[0] - 9, 0)

    check_converter(function, [(normal(n, 3), integers(0, n + 1, 3)) for n in BATCHES], mode, refused=mixes_batch(mode))


def test_dynamic_stitch():
    def function(x):
        parallel = tf.raw_ops.ParallelDynamicStitch(indices=[[1], [0]], data=[x[:1], x[2:]])
        return tf.dynamic_stitch([[[3, 0, 1]], 2, [0]], [x[None], x[1], x[2:]]), parallel

    check_converter(function, [normal(3, 2), normal(3, 5)])
    check_converter(lambda x: tf.dynamic_stitch([[0, 2]], [x]), [normal(2)], refused="no gap")


def test_data_formats():
    def function(vector, axes):
        formats = {"src_format": "NHWC", "dst_format": "NCWH"}
        permuted = [tf.raw_ops.DataFormatVecPermute(x=x, **formats) for x in (vector, vector[:, 0], vector[:2, 1])]
        return permuted, tf.raw_ops.DataFormatDimMap(x=axes, **formats)

    feeds = [(integers(0, 99, 4, 2), integers(-4, 4, count)) for count in (3, 20)]
    check_converter(function, feeds, falls_back=[(feeds[0][0], np.int32([0, 1, 4]))])


def test_unravel_index():
    def function(x, at):
        return tf.unravel_index(at, tf.shape(x)), tf.unravel_index(at[0], [7, 5])

    feeds = [(normal(2, 3, 4), integers(0, 24, 5)), (normal(5, 1, 2), integers(0, 10, 2))]
    check_converter(function, feeds, falls_back=[(normal(2, 3, 4), np.int32([3, 24]))])


def test_search_in_sorted_rows(mode):
    def function(rows, values):
        left = tf.raw_ops.LowerBound(sorted_inputs=rows, values=values)
        return left, tf.raw_ops.UpperBound(sorted_inputs=rows, values=values, out_type=tf.int64)

    feeds = [(np.sort(normal(batch, 6).round()), normal(batch, 9).round()) for batch in BATCHES]
    check_converter(function, feeds, mode, falls_back=[(-feeds[0][0], feeds[0][1])])
