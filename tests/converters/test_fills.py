import numpy as np
import tensorflow as tf

from tests.converters.data import integers, mixes_batch, normal
from tftrt_dyn.testing import check_converter


def feeds_for(mode):
    """Only the batch varies in implicit_batch mode."""
    return [normal(1, 4, 3), normal(5, 4, 3)] if mixes_batch(mode) else [normal(1, 4, 3), normal(3, 7, 3)]


def test_fills_tiles_and_broadcasts(mode):
    def function(x):
        batch, rows = tf.shape(x)[0], tf.shape(x)[1]
        return (
            tf.fill([batch, rows + 1], 2.5),
            tf.fill([batch, 2], rows),
            [op(x=y) for op in (tf.raw_ops.ZerosLike, tf.raw_ops.OnesLike) for y in (x, x > 0)],
            tf.tile(x, [1, 2, rows]),
            tf.tile(x > 0, [1, 0, 2]),
            tf.tile(tf.constant([[1, 2]], tf.int64), [batch, 1]),
            tf.broadcast_to(x[:, :1], [batch, rows, 3]),
        )

    check_converter(function, feeds_for(mode), mode)


def test_tiling_the_batch(mode):
    check_converter(lambda x: tf.tile(x, [2, 1, 1]), feeds_for(mode), mode, refused=mixes_batch(mode))


def test_sizes_from_inputs():
    def function(x, size):
        return tf.fill(size, x[0, 0]), tf.tile(x, size), tf.raw_ops.Empty(shape=size, dtype=tf.int32, init=True)

    feeds = [(normal(2, 3), np.int32(size)) for size in ([2, 3], [1, 0], [4, 1])]
    check_converter(function, feeds, falls_back=[(normal(2, 3), np.int32([2, -1]))])


def test_broadcast_of_an_unknown_size():
    feeds = [(normal(1, 3), normal(4)), (normal(5, 3), normal(5))]
    check_converter(lambda x, y: tf.broadcast_to(x, [2, tf.size(y), 3]), feeds, falls_back=[(normal(5, 3), normal(4))])


def test_ranges_from_shapes(mode):
    def function(x):
        n = tf.shape(x)[1]
        end = tf.cast(n, tf.float32)
        ranges = [tf.range(n), tf.range(n, -3, -2), tf.range(n, n + 40), tf.range(2, tf.cast(n, tf.int64) * 3, 4)]
        ranges += [tf.range(0.5, end, 0.75), tf.range(end, 0.0, -1.0)]
        ranges += [tf.raw_ops.LinSpace(start=0.1, stop=end, num=count) for count in (n, n - 3)]
        return [x[:, :1, 0] + tf.cast(each, tf.float32) for each in ranges]

    check_converter(function, feeds_for(mode), mode)


def test_range_from_inputs():
    feeds = [tuple(np.int32(each)) for each in ([0, 7, 2], [5, -4, -3], [3, 3, 1])]
    check_converter(tf.range, feeds, falls_back=[tuple(np.int32(each)) for each in ([3, 2, 2], [0, 3, 0])])


def test_a_size_from_data_needs_a_limit():
    def function(x):
        count = tf.minimum(tf.reduce_sum(tf.cast(x > 0, tf.int32)), tf.size(x))
        return tf.range(count), tf.fill([count, 2], 1.5), tf.pad(x, [[0, count]])

    feeds = [normal(3), normal(6), -abs(normal(4))]
    check_converter(function, feeds)
    check_converter(lambda x: tf.range(0.0, tf.reduce_max(abs(x)), 0.25), feeds, refused="Range.*upper limit")
    check_converter(tf.sequence_mask, [np.int32([1, 4, 2]), np.int32([7])], refused="Range.*upper limit")


def test_pads(mode):
    def function(x):
        rows = tf.shape(x)[1]
        amounts = [[0, 0], [rows // 2, -rows % 4], [2, 1]]
        return (
            [tf.pad(x, amounts, how) for how in ("CONSTANT", "REFLECT", "SYMMETRIC")],
            tf.pad(x, amounts, constant_values=-np.inf),
            tf.pad(x > 0, [[0, 0], [1, 0], [0, 2]], constant_values=True),
            tf.pad(tf.cast(x * 9, tf.int64), np.int64([[0, 0], [0, 0], [3, 3]]), "SYMMETRIC"),
        )

    check_converter(function, feeds_for(mode), mode)


def test_padding_to_a_multiple_needs_no_guard():
    checked = check_converter(lambda x: tf.pad(x, [[0, -tf.shape(x)[0] % 8]]), [normal(0), normal(3), normal(16)])
    assert not checked.engine.assemblies[0].net.guards


def test_pad_amounts_from_an_input():
    def function(x, amounts):
        mirrored = [tf.pad(x, amounts, how) for how in ("REFLECT", "SYMMETRIC")]
        return tf.pad(x, amounts, constant_values=x[0, 0]), mirrored

    def feed(*amounts):
        return normal(3, 4), np.int32(amounts)

    wrong = [feed([-1, 0], [0, 0]), feed([3, 0], [0, 0])]
    check_converter(function, [feed([1, 2], [0, 3]), feed([0, 0], [2, 0])], falls_back=wrong)


def test_library_functions_made_of_these_ops():
    def function(x, lengths):
        rows, columns = tf.shape(x)[0], tf.shape(x)[1]
        return (
            tf.tensordot(x, x, [[1], [1]]),
            tf.tensordot(x, normal(3, 5), 1),
            tf.meshgrid(tf.range(rows), tf.range(columns)),
            tf.repeat(x, 2, axis=1),
            tf.repeat(x, 3),
            tf.sequence_mask(lengths, columns),
            tf.linspace(0.0, 1.0, columns),
            tf.linspace(x[:, 0], x[:, 1], 4, axis=1),
            tf.eye(rows, columns),
        )

    check_converter(function, [(normal(n, m, 3), integers(0, m + 1, n)) for n, m in [(2, 4), (3, 2)]])
