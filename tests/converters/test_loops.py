import numpy as np
import pytest
import tensorflow as tf

from tests.converters.data import integers, mixes_batch, normal
from tftrt_dyn.converters import while_loops
from tftrt_dyn.testing import check_converter

WEIGHTS = normal(4, 4) / 2
SEQUENCES = [normal(2, 6, 4), normal(1, 1, 4), normal(3, 9, 4)]
COUNTED = [(normal(3, 4), np.int32(5)), (normal(3, 4), np.int32(0)), (normal(1, 4), np.int32(2))]


def repeat(count, step, x):
    return tf.while_loop(lambda i, _: i < count, lambda i, y: (i + 1, step(i, y)), (0, x))[1]


def limits(checked):
    return sorted(layer.kind.name for layer in checked.layers("TRIP_LIMIT"))


def test_counted_loop_carries_a_matrix_product(mode):
    checked = check_converter(lambda x: repeat(6, lambda _, y: y @ WEIGHTS, x), [normal(3, 4), normal(1, 4)], mode)
    assert limits(checked) == ["COUNT"]


def test_short_loop_is_unrolled_and_may_grow(mode):
    def function(x):
        shapes = (tf.TensorShape([]), tf.TensorShape([None, None]))
        return tf.while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, tf.concat([y, y * 2], 1)), (0, x), shapes)[1]

    assert not limits(check_converter(function, [normal(3, 4), normal(1, 2)], mode))


def test_counters_of_any_step_and_direction(mode):
    def function(x):
        length, zeros = tf.shape(x)[1], tf.reduce_sum(x, 1) * 0

        def add(i, y):
            return y / 2 + x[:, i] * tf.cast(i, tf.float32)

        up = tf.while_loop(lambda i, _: i < length, lambda i, y: (2 + i, add(i, y)), (1, zeros))
        down = tf.while_loop(lambda i, _: i >= 0, lambda i, y: (i - 1, add(i, y)), (length - 1, zeros))
        wide = tf.while_loop(
            lambda i, y: tf.shape(x, tf.int64)[1] >= i,
            lambda i, y: (i + 3, y + 1),
            (np.int64(-9), zeros),
            maximum_iterations=6,
        )
        return up, down, wide

    assert "WHILE" not in limits(check_converter(function, SEQUENCES, mode))


def test_an_input_gives_the_count(mode):
    checked = check_converter(lambda x, n: repeat(n, lambda _, y: tf.tanh(y @ WEIGHTS), x), COUNTED, mode)
    assert limits(checked) == ["WHILE"]


def test_data_ends_the_loop(mode):
    def function(x):
        state = (x, tf.cast(x, tf.int64), x > 0, 0)
        return tf.while_loop(
            lambda y, *_: tf.reduce_max(tf.abs(y)) > 1, lambda y, k, b, n: (y / 2, k * 2, ~b, n + 1), state
        )

    feeds = [normal(3, 4) * 50, normal(1, 4) / 9, normal(0, 4)]
    check_converter(function, feeds, mode, refused=mixes_batch(mode))


@pytest.mark.parametrize("size", [4, 5000])
def test_a_new_value_is_also_read_at_other_places(size):
    def function(x):
        def step(y, total):
            return y / 2, total + (y / 2)[::-1] + (y / 2)[0]

        return tf.while_loop(lambda y, _: tf.reduce_max(tf.abs(y)) > 1, step, (x, -x))

    assert check_converter(function, [normal(size) * 50], atol=1e-4).layers("SCATTER")


def test_variables_read_others_that_change(mode):
    def function(x, n):
        def step(i, a, b, c):
            return i + 1, b + 1, b * 2, a - x

        return [tf.while_loop(lambda i, *_, k=k: i < k, step, (0, x, x * 2, -x))[1:] for k in (n, 7)]

    check_converter(function, COUNTED, mode)


def test_a_variable_that_starts_as_a_transposition():
    def function(x):
        return repeat(6, lambda _, y: tf.cumsum(y, 1) / 2, tf.transpose(x)), tf.sort(x, 0)  # Long sorts are loops.

    check_converter(function, [normal(6, 3), normal(4, 1)])


def test_variables_that_trade_places_are_refused():
    def function(x, n):
        def step(i, a, b, c, d, p, q, yes, no):
            return i + 1, b, a, tf.maximum(d, d), c * 1, q, p, no, yes

        state = (0, x, x * 2, x + 1, -x, 1, 2, x > 0, x > 1)
        return [tf.while_loop(lambda i, *_, k=k: i < k, step, state)[1:] for k in (n, 7)]

    check_converter(function, COUNTED, refused="trade values")


def test_a_variable_that_flattens_an_unknown_size_is_refused():
    def function(x):
        return repeat(6, lambda _, y: tf.tanh(y), tf.reshape(x, [-1]))

    check_converter(function, [normal(3, 4), normal(1, 4)], refused="unknown size merged")


def test_nested_loops_and_branches(mode):
    def function(x):
        def outer(i, y):
            y = repeat(tf.shape(x)[1], lambda j, z: z / 2 + x[:, j], y)
            y = repeat(5, lambda j, z: z + tf.cast(i * j, tf.float32) / 9, y)
            return tf.cond(i % 2 == 0, lambda: tf.tanh(y @ WEIGHTS), lambda: tf.sin(y))

        return repeat(tf.shape(x)[1], outer, x[:, 0])

    check_converter(function, SEQUENCES, mode)


def test_an_inner_loop_whose_length_changes():
    def function(x):
        return repeat(tf.shape(x)[1], lambda i, y: repeat(i, lambda j, z: z / 2 + x[:, j], y), x[:, 0])

    check_converter(function, SEQUENCES)


def test_a_loop_in_a_branch_that_is_not_taken_does_not_run(mode):
    def function(x, n):
        def count_down():
            return tf.while_loop(lambda i, _: i != 0, lambda i, y: (i - 1, y + 1), (n, x))[1]

        return tf.cond(n >= 0, count_down, lambda: -x)

    check_converter(function, [*COUNTED, (normal(3, 4), np.int32(-1))], mode)


def test_a_guard_counts_only_in_iterations_that_run(mode):
    x = integers(-99, 99, 2, 3)
    check_converter(
        lambda x, n: repeat(n, lambda i, y: y + x // (3 - i), x),
        [(x, np.int32(3)), (x[:1], np.int32(0))],
        mode,
        falls_back=[(x, np.int32(4)), (x, np.int32(6))],
    )


def test_a_failed_assert_ends_an_endless_loop(mode):
    def function(x, n):
        def body(i, y):
            tf.debugging.assert_positive(i)
            return i - 1, y + 1

        return tf.while_loop(lambda i, _: i != 0, body, (n, x))[1]

    check_converter(function, COUNTED, mode, falls_back=[(normal(3, 4), np.int32(-1))])


def test_tensorflow_takes_over_a_loop_that_runs_too_long(monkeypatch):
    monkeypatch.setattr(while_loops, "MOST_ITERATIONS", 5)
    too_long = [(normal(3, 4), np.int32(n)) for n in (6, -1)]
    check_converter(
        lambda x, n: tf.while_loop(lambda i, _: i != n, lambda i, y: (i + 1, y + 1), (0, x))[1],
        COUNTED,
        falls_back=too_long,
    )


def test_a_variable_that_broadcasts_to_another_size_falls_back():
    feeds = [(normal(n, 4), normal(n, 4, seed=1)) for n in (1, 3)]
    check_converter(lambda x, z: repeat(6, lambda _, y: y + z, x), feeds, falls_back=[(normal(1, 4), normal(3, 4))])


@pytest.mark.parametrize(
    ("step", "reason"),
    [
        (lambda i, y: tf.concat([y, y[:1]], 0), "must keep its shape"),
        (lambda i, y: y[1:], "must keep its shape"),
        (lambda i, y: y + tf.reduce_sum(tf.tile(y, [i, 1]), 0), "must not depend on data"),
    ],
)
def test_refusals(step, reason):
    feeds = [normal(3, 4), normal(1, 4)]
    check_converter(lambda x: repeat(6, step, x), feeds, refused=reason)
