import numpy as np
import pytest
import tensorflow as tf

from tests.converters.data import integers, mixes_batch, normal, rng
from tftrt_dyn.testing import check_converter


def feeds_for(mode):
    """Only the batch varies in implicit_batch mode."""
    return [normal(1, 5, 6), normal(5, 5, 6)] if mixes_batch(mode) else [normal(1, 5, 6), normal(3, 3, 8)]


def test_every_mask(mode):
    def function(x):
        return x[:, 1:, :-1], x[..., ::-2], x[:, None, -1, ..., None], x[:, 4:0:-1, 2], x[:, -99:99:3], x[:, 2:1]

    checked = check_converter(function, feeds_for(mode), mode)
    assert checked.takes_shape_tensor("SLICE") == (mode != "explicit_batch")


def test_slice_with_bounds_from_shapes(mode):
    def function(x):
        rows, columns = tf.shape(x)[1], tf.shape(x)[2]
        return (
            tf.slice(x, [0, 1, 2], [-1, 2, -1]),
            tf.slice(x, [0, rows // 2, columns], [-1, rows - 2, 0]),
            tf.slice(x > 0, np.int64([0, 0, 1]), np.int64([-1, -1, 1])),
            x[:, rows - 1, : columns // 2],
            x[:, rows - 4 :, columns:0:-rows],
        )

    checked = check_converter(function, feeds_for(mode), mode)
    assert checked.takes_shape_tensor("SLICE") == (mode != "explicit_batch")


def test_slicing_the_batch(mode):
    check_converter(lambda x: (x[1:], x[0], x[::-1]), feeds_for(mode), mode, refused=mixes_batch(mode))


def test_clamped_bounds_on_short_and_empty_axes():
    def function(x):
        return x[3:], x[:-3], x[-3:], x[5:1:-2], x[:-4:-1], x[::-1], x[np.int64(1) : np.int64(2**63 - 1)]

    check_converter(function, [integers(-9, 9, n, 2, dtype=np.int64) for n in (0, 1, 3, 7)])


def test_bounds_and_strides_from_inputs():
    bounds = [(1, 5, 2), (-4, 99, 1), (5, -99, -2), (3, 3, 1), (4, 1, 1), (99, 2, -1)]
    feeds = [(normal(6 + index % 2, 3), *np.int32(each)) for index, each in enumerate(bounds)]
    zero_stride = (normal(6, 3), *np.int32([0, 3, 0]))
    check_converter(lambda x, a, b, step: (x[a:b:step], x[a:], x[:, :b]), feeds, falls_back=[zero_stride])


def test_slice_from_inputs():
    def feed(begin, size):
        return normal(6, 4), np.int32(begin), np.int32(size)

    feeds = [feed([0, 1], [2, 3]), feed([3, 0], [-1, -1]), feed([6, 2], [0, 1])]
    check_converter(tf.slice, feeds, falls_back=[feed([5, 0], [2, 1]), feed([-1, 0], [1, 1]), feed([0, 0], [-2, 1])])


def test_an_index_from_data_gives_a_static_shape(mode):
    def function(x, index):
        return x[:, index], x[:, index - 1, ::2], tf.slice(x, [0, tf.abs(index), 0], [-1, 2, -1])

    feeds = [(normal(batch, 5, 4), np.int32(index)) for batch, index in [(1, 3), (3, -2), (3, 0)]]
    checked = check_converter(function, feeds, mode, falls_back=[(normal(3, 5, 4), np.int32(i)) for i in (5, -5)])
    assert all(output.shape[1:] in [(4,), (2,), (2, 4)] for output in checked.engine.assemblies[0].outputs)


def test_a_constant_index_out_of_range_reaches_tensorflow():
    check_converter(lambda x: x[:, 3], [normal(2, 4), normal(1, 6)], falls_back=[normal(2, 3)])


def test_a_size_from_data():
    def function(x):
        count = tf.reduce_sum(tf.cast(x[:, 0] > 0, tf.int32))
        return x[:count], x[count:], tf.slice(x, [0, 0], [count, -1])

    check_converter(function, [normal(7, 2), normal(3, 2), -abs(normal(4, 2))])


def test_windows_that_move_with_a_loop():
    def function(x, steps):
        def body(i, total):
            return i + 1, total + x[i] + x[i : i + 2] + tf.slice(x, [i, 0], [2, -1])

        return tf.while_loop(lambda i, _: i < steps, body, [0, tf.zeros([2, 3])])[1]

    feeds = [(normal(5, 3), np.int32(4)), (normal(8, 3), np.int32(2))]
    check_converter(function, feeds, falls_back=[(normal(5, 3), np.int32(5))])


def test_strided_slice_update(mode):
    def function(x):
        def update(value, begin, end, strides, **masks):
            return tf.raw_ops.TensorStridedSliceUpdate(
                input=x, begin=begin, end=end, strides=strides, value=value, **masks
            )

        return (
            update(-x[:, 1::2], [0, 1], [0, 0], [1, 2], begin_mask=1, end_mask=3),
            update(-x[:, :, 4:1:-2], [0, 4], [0, 1], [1, -2], ellipsis_mask=1),
            update(-x[:, 0], [0, -1], [0, 0], [1, 1], begin_mask=1, end_mask=1, shrink_axis_mask=2),
            update(7.0, [0, 3], [0, 9], [1, 1], begin_mask=1, end_mask=1),
        )

    check_converter(function, feeds_for(mode), mode)


def random_index(chooser, rank):
    def bound():
        return None if chooser.random() < 0.3 else int(chooser.integers(-8, 9))

    items = [
        int(chooser.integers(-2, 2))
        if chooser.random() < 0.2
        else slice(bound(), bound(), int(chooser.choice([1, 1, 2, 3, -1, -2, -5])))
        for _ in range(chooser.integers(1, rank + 1))
    ]
    for extra in (None, Ellipsis):
        if chooser.random() < 0.4:
            items.insert(chooser.integers(len(items) + 1), extra)
    return tuple(items)


@pytest.mark.parametrize("mode", ["explicit_batch", "dynamic_shape"])
@pytest.mark.parametrize("seed", range(3))
def test_random_strided_slices(mode, seed):
    indices = [random_index(rng(seed, number), 3) for number in range(12)]
    feeds = [normal(*rng(seed, "shape", number).integers(2, 9, 3).tolist()) for number in range(3)]
    check_converter(lambda x: [x[index] for index in indices], feeds, mode)


@pytest.mark.parametrize("seed", range(2))
def test_random_run_time_bounds(seed):
    def feed(chooser):
        shape = chooser.integers(1, 7, 2)
        begin = chooser.integers(0, shape + 1)
        size = chooser.integers(-1, shape - begin + 1)
        ends = chooser.integers(-8, 9, (2, 2))
        return normal(*shape.tolist()), *np.int32([begin, size, *ends, chooser.choice([-3, -1, 1, 2], 2)])

    def function(x, begin, size, first, last, strides):
        return tf.slice(x, begin, size), tf.strided_slice(x, first, last, strides, begin_mask=seed, end_mask=2 * seed)

    check_converter(function, [feed(rng(seed, number)) for number in range(25)])


@pytest.mark.parametrize("stride", [1, -1])
@pytest.mark.parametrize("reader", [tf.reduce_max, tf.reduce_sum, tf.reduce_mean, lambda x: tf.tile(x, [2])])
def test_what_reads_a_slice_that_is_mostly_empty(reader, stride):
    def function(x):
        return reader(x[: tf.shape(x)[0] // 2 - (stride > 0) : stride])

    check_converter(function, [normal(2), normal(2, seed=1), normal(7)])
