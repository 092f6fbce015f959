"""Ops that move elements, with sizes and indices that are constants or come from shapes."""

import tensorflow as tf

from tests.fuzz.registry import ANY, FLOAT32, INTEGERS, NUMBERS, SIGNED, Kind, add, op


def size(x, axis):
    return tf.shape(x)[axis]


add(
    "layout",
    ANY,
    Kind.EXACT,
    transpose=lambda d, x, y: tf.transpose(x, tf.constant(d.sample(range(d.rank), d.rank), tf.int32)),
    expand=lambda d, x, y: tf.expand_dims(x, d.randint(-d.rank - 1, d.rank)),
    reverse=lambda d, x, y: tf.reverse(x, d.axes()),
    roll=lambda d, x, y: tf.roll(x, d.randint(-7, 7), d.axis()),
    stack=lambda d, x, y: tf.stack([x, tf.reverse(x, [d.axis()])], d.randint(-d.rank - 1, d.rank)),
    tile=lambda d, x, y: tf.tile(x, d.integers(1, 3, d.rank)),
    broadcast=lambda d, x, y: tf.broadcast_to(y, tf.broadcast_dynamic_shape(tf.shape(x), tf.shape(y))),
    unstack=lambda d, x, y: d.choice(tf.unstack(d.fixed(x, axis := d.axis())[0], axis=axis)),
    concat=lambda d, x, y: tf.concat([x, tf.reverse(x, [d.axis()]), x][: d.randint(2, 3)], d.axis()),
)
add(
    "shape",
    SIGNED,
    Kind.EXACT,
    shape=lambda d, x, y: tf.shape(x, d.choice(INTEGERS)) * d.randint(1, 3) // d.randint(1, 3) - 1,
    add_size=lambda d, x, y: x + tf.cast(size(x, d.axis()) % 3, x.dtype),
    add_range=lambda d, x, y: x + tf.cast(tf.range(size(x, -1)), x.dtype),
    fill=lambda d, x, y: tf.fill([size(x, d.axis()) + 1, 2], tf.reduce_sum(x)),
)


@op("layout", ANY)
def merge_axes(d, x, y):
    d.need(d.rank > 1)
    at, sizes = d.randrange(d.rank - 1), tf.unstack(tf.shape(x))
    return tf.reshape(x, [*sizes[:at], -1 if d.flag() else sizes[at] * sizes[at + 1], *sizes[at + 2 :]])


@op("layout", ANY)
def reorder_sizes(d, x, y):
    d.need(d.rank > 1)
    return tf.reshape(x, d.sample(tf.unstack(tf.shape(x)), d.rank))


@op("slice", ANY)
def strided_slice(d, x, y):
    def bound(axis):
        return d.choice([None, None, d.randint(-4, 4), size(x, axis) // 2, 1 - size(x, axis)])

    def entry(axis):
        if d.random() < 0.2:
            return d.randrange(-d.least(axis), d.least(axis))
        return slice(bound(axis), bound(axis), d.choice([1, 1, 2, 3, -1, -2])) if d.flag() else slice(None)

    d.need(d.rank)
    count = d.randint(1, d.rank)
    entries = [..., *map(entry, range(-count, 0))] if d.flag() else list(map(entry, range(count)))
    if d.random() < 0.2:
        entries.insert(d.randint(0, len(entries)), None)
    return x[tuple(entries)]


@op("slice", ANY)
def plain_slice(d, x, y):
    d.need(d.rank)
    begin = [d.choice([0, d.randrange(d.least(axis)), size(x, axis) // 2]) for axis in range(d.rank)]
    return tf.slice(x, begin, [d.choice([-1, -1, 1, size(x, axis) - begin[axis]]) for axis in range(d.rank)])


@op("slice", ANY)
def split(d, x, y):
    axis = d.axis()
    return d.choice(tf.split(x, d.choice([[1, -1], [size(x, axis) // 2, -1], 2]), axis))


@op("slice", NUMBERS)
def pad(d, x, y):
    d.need(d.rank)
    amounts = [[d.randint(0, 1), d.choice([0, 1, -size(x, axis) % 3])] for axis in range(d.rank)]
    return tf.pad(x, amounts, d.choice(["CONSTANT", "REFLECT", "SYMMETRIC"]), d.randint(0, 2))


@op("index", ANY)
def gather(d, x, y):
    axis = d.axis()
    indices = d.integers(0, d.least(axis), *d.choice([(), (3,), (2, 2)]))
    return tf.gather(x, indices if d.flag() else size(x, axis) - 1 - indices, axis=axis)


@op("index", ANY)
def gather_nd(d, x, y):
    d.need(d.rank)
    return tf.gather_nd(x, tf.stack([d.integers(0, d.least(axis), 3) for axis in range(d.randint(1, d.rank))], 1))


@op("index", SIGNED, Kind.TOUCHY)
def gather_by_data(d, x, y):
    d.least(-1)
    indices = tf.cast(tf.cast(x, tf.int32) % size(x, -1), d.choice(INTEGERS))
    return tf.gather(x, indices, batch_dims=d.rank - 1, axis=-1)


@op("index", SIGNED, Kind.TOUCHY)
def scatter(d, x, y):
    rows = d.sample(range(d.least(0)), d.randint(1, d.least(0)))
    function = d.choice([tf.tensor_scatter_nd_update, tf.tensor_scatter_nd_add, tf.tensor_scatter_nd_max])
    return function(x, [[row] for row in rows], x[: len(rows)] + 1)


@op("index", SIGNED, Kind.TOUCHY)
def segments(d, x, y):
    d.least(0)
    return tf.math.unsorted_segment_sum(x, tf.range(size(x, 0)) % 4 - 1, 3)


@op("index", SIGNED)
def matrix_part(d, x, y):
    d.need(d.rank > 1)
    return tf.linalg.band_part(x, d.randint(-1, 1), d.randint(-1, 1)) if d.flag() else tf.linalg.diag_part(x)


add("index", INTEGERS, Kind.TOUCHY, one_hot=lambda d, x, y: tf.one_hot(x, 3, axis=d.randint(-1, d.rank)))
add(
    "index",
    (*FLOAT32, *INTEGERS),
    Kind.FINAL,
    mask=lambda d, x, y: tf.boolean_mask(tf.reshape(x, [-1]), tf.reshape(x > 0, [-1])),
    places=lambda d, x, y: tf.where(x[None] > 1),
    unique=lambda d, x, y: tf.unique(tf.reshape(x, [-1]))[d.flag()],
)
