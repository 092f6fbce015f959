import numpy as np
import pytest
import tensorflow as tf

from tests.converters.data import integers, mixes_batch, normal, rng
from tftrt_dyn.testing import check_converter

COMBINING = [tf.tensor_scatter_nd_add, tf.tensor_scatter_nd_sub, tf.tensor_scatter_nd_min, tf.tensor_scatter_nd_max]


def combine(x, at, updates):
    return [op(x, at, updates) for op in COMBINING], tf.scatter_nd(at, updates, tf.shape(x))


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_repeated_indices_combine(mode, dtype):
    def feed(rows, count):
        x, updates = (9 * normal(rows, 2, 3)).astype(dtype), (9 * normal(count, 3)).astype(dtype)
        return x, integers(0, [rows, 2], count, 2), updates

    x, at, updates = feed(3, 12)
    wrong = [(x, at + np.int32(shift), updates) for shift in ([0, 1], [-1, 0], [2**30, 0])]
    feeds = [feed(3, 12), feed(6, 5), feed(2, 0)]
    check_converter(combine, feeds, mode, refused=mixes_batch(mode), falls_back=wrong)


def test_a_known_number_of_updates_needs_no_loop():
    feeds = [(normal(rows, 3), integers(0, rows, 2, 4, 1, dtype=np.int64), normal(2, 4, 3)) for rows in (2, 7)]
    feeds[0][2][0, 0, 0] = np.inf
    checked = check_converter(lambda x, at, updates: [op(x, at, updates) for op in COMBINING], feeds)
    assert not checked.layers("LOOP_OUTPUT")


@pytest.mark.parametrize("mode", ["explicit_batch", "dynamic_shape"])
def test_constant_indices(mode):
    def function(x, updates):
        ops = [tf.tensor_scatter_nd_update, tf.tensor_scatter_nd_add]
        return [op(x, at, updates) for op in ops for at in ([[2], [0], [1]], [[2], [0], [2]])]

    check_converter(function, [(normal(rows, 2), normal(3, 2)) for rows in (3, 6)], mode)


def test_update_leaves_repeated_indices_to_tensorflow(mode):
    def function(x, at, updates):
        return tf.tensor_scatter_nd_update(x, at, updates), tf.tensor_scatter_nd_update(x > 0, at, updates > 0)

    def feed(rows, *at):
        return normal(rows, 2), np.int32(at).reshape(-1, 1), normal(len(at), 2)

    wrong = [feed(4, 1, 1), feed(4, 0, 4), feed(4, -1, 2)]
    check_converter(function, [feed(4, 3, 0), feed(7, 1, 6, 2)], mode, refused=mixes_batch(mode), falls_back=wrong)


def test_invert_permutation(mode):
    feeds = [rng(n).permutation(n).astype(np.int32) for n in (3, 8)]
    wrong = [np.int32([0, 0, 1]), np.int32([0, 1, 3])]
    check_converter(tf.math.invert_permutation, feeds, mode, refused=mixes_batch(mode), falls_back=wrong)
