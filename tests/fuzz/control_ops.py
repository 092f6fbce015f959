"""Branches and loops, with small bodies."""

import tensorflow as tf

from tests.fuzz.registry import FLOAT32, INTEGERS, Kind, op

TYPES = (*FLOAT32, *INTEGERS)


def repeated(count, step, x):
    return tf.while_loop(lambda i, _: i < count, lambda i, y: (i + 1, step(y)), (0, x))[1]


def body(d):
    """A function that keeps a tensor's shape, and exact data exact."""
    return d.choice(
        [
            lambda x: repeated(tf.cast(tf.reduce_max(x), tf.int32) % 3, lambda y: 1 - y, x),
            lambda x: 1 - x,
            lambda x: tf.maximum(x, 0) - 1,
            lambda x: tf.reverse(x, list(range(x.shape.rank))[-1:]) + 1,
            lambda x: x - tf.reduce_max(x),
            lambda x: tf.where(x > 0, x - 2, -x),
        ]
    )


def small_number(d, x):
    """From 0 to 2, out of data or out of shapes."""
    return (tf.cast(tf.reduce_sum(x), tf.int32) if d.flag() else tf.size(x)) % 3


@op("control", TYPES, Kind.TOUCHY)
def branch(d, x, y):
    branches = [lambda function=function: function(x) for function in (body(d), body(d), body(d))]
    number = small_number(d, x)
    return tf.cond(number > 0, *branches[:2]) if d.flag() else tf.switch_case(number, branches)


@op("control", TYPES, Kind.TOUCHY)
def loop(d, x, y):
    step, count = body(d), small_number(d, x) + d.choice([0, 4])
    return tf.while_loop(lambda i, *_: i < count, lambda i, a, b: (i + 1, step(a), b + a), (0, x, -x))[d.randint(1, 2)]


@op("control", TYPES, Kind.TOUCHY)
def map_fn(d, x, y):
    d.least(0)
    return tf.map_fn(body(d), x)


@op("control", TYPES, Kind.TOUCHY)
def scan(d, x, y):
    d.least(0)
    step = body(d)
    return tf.scan(lambda state, item: step(state) + item, x, reverse=d.flag())
