import numpy as np
import pytest
import tensorflow as tf

from tests.converters.data import integers, mixes_batch, normal
from tftrt_dyn.testing import check_converter

WEIGHTS = normal(4, 4) / 2
YES, NO = np.bool_(True), np.bool_(False)
FLAGGED = [(normal(3, 4), YES), (normal(3, 4), NO), (normal(1, 4), YES), (normal(5, 4), NO)]


@pytest.mark.parametrize("known", [True, False])
def test_if_becomes_a_conditional_only_where_sizes_are_known(known):
    def function(x, flag):
        return tf.cond(flag, lambda: (tf.tanh(x @ WEIGHTS), x, 1), lambda: (tf.nn.softmax(x), x * 2, 2))

    assert bool(check_converter(function, FLAGGED[:2] if known else FLAGGED).layers("CONDITION")) == known


def test_cheap_branches_become_a_select(mode):
    checked = check_converter(lambda x, flag: tf.cond(flag, lambda: x * 2 + 1, lambda: tf.nn.relu(x)), FLAGGED, mode)
    assert not checked.layers("CONDITION")


def test_nested_branches_and_predicates_of_other_types(mode):
    def function(x, number):
        then, otherwise = (
            tf.function(f).get_concrete_function(tf.TensorSpec([None, 4])) for f in (tf.nn.softmax, tf.exp)
        )

        def raw(condition):
            return tf.raw_ops.StatelessIf(
                cond=condition, input=[x], Tout=[tf.float32], then_branch=then, else_branch=otherwise
            )[0]

        inner = tf.cond(number > 1, lambda: tf.cond(number > 2, lambda: x @ WEIGHTS, lambda: tf.sin(x)), lambda: -x)
        return raw(number), raw(tf.cast(number, tf.float32)), raw(number[None]), inner

    check_converter(function, [(normal(n + 1, 4), np.int32(n)) for n in range(4)], mode)


def test_shapes_choose_between_results_of_different_sizes(mode):
    def function(x):
        short = tf.shape(x)[1] < 4
        return tf.cond(short, lambda: tf.concat([x, tf.sin(x)], 1), lambda: x[:, ::2] + 1) * 2

    check_converter(function, [normal(2, 3), normal(1, 7), normal(3, 4), normal(3, 1)], mode)


def test_tensorflow_answers_where_the_skipped_branch_cannot_take_the_shapes():
    def function(x):
        return tf.cond(tf.shape(x)[1] > 2, lambda: x[:, 2] * 2, lambda: tf.reduce_sum(x, 1))

    check_converter(function, [normal(2, 3), normal(1, 7)], falls_back=[normal(3, 1)])


def test_data_chooses_between_results_of_different_sizes(mode):
    check_converter(lambda x, flag: tf.cond(flag, lambda: tf.concat([x, x], 1), lambda: x[:, 1:]), FLAGGED, mode)


def test_case_takes_its_last_branch_for_an_index_out_of_range(mode):
    def function(x, index):
        heavy = tf.switch_case(index, [lambda: x @ WEIGHTS, lambda: tf.nn.softmax(x), lambda: tf.cos(x)])
        return heavy, tf.switch_case(index, [lambda: x + 1, lambda: x * x, lambda: -x])

    check_converter(function, [(normal(2 + n % 2, 4), np.int32(n)) for n in (-1, 0, 1, 2, 7)], mode)


def test_assert_guard_is_a_plain_guard(mode):
    def function(x):
        tf.debugging.assert_less(x, 10.0)
        return tf.tanh(x)

    checked = check_converter(function, [normal(2, 4)], mode, shapes=[[2, 4]], falls_back=[normal(2, 4) + 20])
    assert not checked.layers("CONDITION")


def test_a_guard_counts_only_in_the_branch_taken(mode):
    def function(x, divisor, flag):
        return tf.cond(flag, lambda: x // divisor, lambda: x)

    x = integers(-9, 9, 3, 4)
    feeds = [(x, np.int32(2), YES), (x, np.int32(0), NO), (x[:1], np.int32(3), NO)]
    check_converter(function, feeds, mode, falls_back=[(x, np.int32(0), YES)])


def test_a_predicate_on_many_integers():
    def function(x):
        return tf.cond(tf.reduce_sum(x) > 0, lambda: tf.reverse(x, [0]), lambda: 1 - x)

    check_converter(function, [integers(1, 5, 6, 4), integers(-5, 0, 4, 2)])


def test_branches_that_compute_the_same():
    check_converter(lambda x, flag: tf.cond(flag, lambda: 1 - x, lambda: 1 - x), FLAGGED)


def test_a_predicate_on_the_whole_batch(mode):
    def function(x):
        return tf.cond(tf.reduce_sum(x) > 0, lambda: x @ WEIGHTS, lambda: tf.exp(x))

    check_converter(function, [normal(3, 4) + 2, normal(1, 4) - 2], mode, refused=mixes_batch(mode))


@pytest.mark.parametrize(
    ("then", "reason"),
    [
        (lambda x: tf.reduce_sum(x, 1), "one rank"),
        (lambda x: x[:, : tf.cast(x[0, 0], tf.int32)], "must not depend on data"),
        (lambda x: tf.strings.to_number(tf.strings.as_string(x)), "its body has AsString"),
    ],
)
def test_refusals(then, reason):
    check_converter(lambda x, flag: tf.cond(flag, lambda: then(x), lambda: x), FLAGGED, refused=reason)
