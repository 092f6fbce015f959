import numpy as np
import pytest
import tensorflow as tf

from tests.converters.data import integers, mixes_batch, normal
from tftrt_dyn.testing import check_converter

FEEDS = [normal(1, 4, 6), normal(5, 2, 6), normal(3, 7, 6)]


def test_reshapes_that_keep_the_batch(mode):
    def function(x):
        batch, rows = tf.shape(x)[0], tf.shape(x)[1]
        flat = tf.reshape(x, [batch, -1])
        return flat, tf.reshape(flat, [-1, rows, 2, 3]), tf.reshape(x > 0, tf.concat([tf.shape(x)[:2], [3, -1]], 0))

    checked = check_converter(function, [normal(1, 4, 6), normal(5, 4, 6), normal(3, 4, 6)], mode)
    assert checked.takes_shape_tensor("SHUFFLE") == (mode != "explicit_batch")


def test_reshapes_that_fold_the_batch(mode):
    def function(x):
        size = tf.shape(x, tf.int64)
        return tf.reshape(x, [-1]), tf.reshape(x, [-1, 4]), tf.reshape(x, [size[1], -1, size[0]])

    feeds = [normal(1, 4, 6), normal(5, 2, 6), normal(2, 7, 6)]
    check_converter(function, feeds, mode, refused=mixes_batch(mode))


def test_reshape_of_empty_tensors():
    def function(x):
        return tf.reshape(x, [tf.shape(x)[0], -1]), tf.reshape(x, [-1, 3])

    check_converter(function, [normal(0, 4, 6), normal(2, 0, 6), normal(2, 3, 6)])


def test_reshape_to_a_shape_input_that_may_hold_minus_one():
    feeds = [(normal(4, 6), np.int32(shape)) for shape in ([2, 12], [-1, 3], [8, -1])]
    check_converter(tf.reshape, feeds)


def test_transposes_and_unit_axes(mode):
    def function(x):
        turned = tf.transpose(x, [0, 2, 1])
        wide = tf.expand_dims(tf.expand_dims(turned, 2), -1)
        return (
            wide,
            tf.squeeze(tf.transpose(wide, [0, 4, 3, 1, 2]), [1, -1]),
            tf.raw_ops.ConjugateTranspose(x=tf.cast(x * 9, tf.int64), perm=[0, 2, 1]),
            tf.raw_ops.GuaranteeConst(input=tf.raw_ops.DeepCopy(x=turned)),
        )

    check_converter(function, [normal(1, 4, 6), normal(5, 4, 6)] if mixes_batch(mode) else FEEDS, mode)


def test_transposes_that_undo_each_other_leave_no_layer():
    checked = check_converter(lambda x: tf.transpose(tf.nn.relu(tf.transpose(x, [2, 0, 1])), [1, 2, 0]), FEEDS)
    assert not checked.layers("SHUFFLE")


def test_transposing_the_batch(mode):
    check_converter(tf.transpose, FEEDS, mode, refused=mixes_batch(mode))


def test_squeeze_without_axes_needs_known_sizes(mode):
    refused = None if mode == "explicit_batch" else "every size must be known"
    check_converter(tf.squeeze, [normal(2, 1, 3), normal(4, 1, 3)], mode, refused=refused)


def test_a_computed_permutation_is_refused():
    check_converter(tf.transpose, [(normal(2, 3), np.int32([1, 0]))], refused="permutation must be a constant")


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int64, np.uint8, np.bool_])
def test_joins_and_splits(mode, dtype):
    def function(x):
        left, right = tf.split(x, 2, -1)
        return (
            tf.concat([right, x[:, :, :0], left], -1),
            tf.raw_ops.Concat(concat_dim=1, values=[left, right, left]),
            tf.stack([left, right], -2),
            tf.unstack(left, axis=2),
            tf.split(x, [1, -1, 0, 2], 2),
        )

    rows = [4, 4, 4] if mixes_batch(mode) else [4, 2, 0]
    feeds = [integers(0, 3, batch, n, 6).astype(dtype) for batch, n in zip([1, 5, 2], rows, strict=True)]
    check_converter(function, feeds, mode)


def test_splits_of_unknown_sizes(mode):
    def function(x):
        n = tf.shape(x)[0]
        return tf.split(x, 2), tf.split(x, [n // 3, -1, 1]), tf.concat([x, x], 0), tf.stack([x, x])

    uneven = [normal(3, 2)] if mode == "dynamic_shape" else []
    check_converter(function, [normal(2, 2), normal(8, 2)], mode, refused=mixes_batch(mode), falls_back=uneven)


def test_split_sizes_from_an_input():
    feeds = [(normal(6, 2), np.int32(sizes)) for sizes in ([2, 4], [-1, 1], [6, 0])]
    check_converter(lambda x, sizes: tf.split(x, sizes, num=2), feeds, falls_back=[(normal(6, 2), np.int32([2, 3]))])


def test_parallel_concat():
    def function(x):
        return tf.parallel_stack([x, tf.nn.relu(x)])

    check_converter(function, [normal(2, 3)], oracle=lambda x: tf.stack([x, tf.nn.relu(x)]))


def test_shape_vectors_stay_on_the_host():
    def function(x):
        size = tf.shape(x)
        batch, rows, _ = tf.unstack(size)
        last = tf.gather(tf.reverse(size, [0]), [0]) * tf.ones_like(size[:1])
        vector = tf.concat([tf.split(tf.tile(tf.stack([batch, rows]), [2]), 2)[1], tf.slice(last, [0], [-1])], 0)
        return tf.reshape(tf.nn.relu(x), tf.squeeze(tf.pad(vector, [[0, 1]], constant_values=1)[None], [0])[:-1])

    checked = check_converter(function, FEEDS)
    assert not checked.layers("SHUFFLE") and not checked.layers("SHAPE")


def test_identities_and_frozen_variables_leave_nothing_behind(mode):
    table = tf.Variable(normal(7, 3))

    def function(ids):
        ids, pairs = tf.identity_n([tf.raw_ops.Snapshot(input=tf.identity(ids)), ids[..., None]])
        rows = tf.stop_gradient(table.sparse_read(ids)), tf.raw_ops.PreventGradient(input=table.gather_nd(pairs))
        return tf.concat(rows, -1), tf.gather(table.read_value(), ids)

    check_converter(function, [integers(0, 7, 1, 4), integers(0, 7, 5, 4)], mode)


def test_broadcast_args():
    def function(x, y):
        return tf.zeros(tf.broadcast_dynamic_shape(tf.shape(x), tf.shape(y)))

    shapes = [((2, 1, 3), (4, 1)), ((1, 5, 3), (5, 1)), ((3, 0, 3), (1, 1))]
    feeds = [(normal(*a), normal(*b)) for a, b in shapes]
    check_converter(function, feeds, falls_back=[(normal(1, 2, 3), normal(3, 1))])
