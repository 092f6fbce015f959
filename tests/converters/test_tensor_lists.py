import numpy as np
import tensorflow as tf

import tftrt_dyn
from tests.converters.data import integers, mixes_batch, normal
from tests.support import DEFAULT, call, engines_running, save
from tftrt_dyn.testing import check_converter

raw = tf.raw_ops
WEIGHTS = normal(4, 4) / 2
SEQUENCES = [normal(2, 6, 4), normal(1, 1, 4), normal(3, 9, 4)]


def swap(x):
    return tf.transpose(x, [1, 0, 2])


def fill(count, write, array):
    return tf.while_loop(lambda i, _: i < count, lambda i, a: (i + 1, write(i, a)), (0, array))[1]


def test_map_fn_stacks_its_results_with_no_guard(mode):
    def function(x):
        signature = (tf.float32, tf.bool, tf.uint8)
        return tf.map_fn(
            lambda row: (tf.nn.softmax(row @ WEIGHTS), row > 0, tf.cast(tf.abs(row) * 9, tf.uint8)),
            x,
            fn_output_signature=signature,
        )

    checked = check_converter(function, [*SEQUENCES, normal(7, 2, 4)], mode, refused=mixes_batch(mode))
    if mode == "dynamic_shape":
        assert not checked.layers("SCATTER") and not checked.engine.entry.plans[0].guarded


def test_map_fn_over_nothing(tmp_path):
    def function(x):
        return {"rows": tf.map_fn(tf.nn.softmax, x), "total": tf.foldl(tf.add, x, tf.ones([4]))}

    feeds = [normal(0, 4), normal(6, 4)]
    check_converter(function, feeds, "explicit_batch")
    # With an unknown length, TensorRT rejects the empty input although no iteration reads it, and TensorFlow answers.
    source = save(function, tmp_path / "model", x=tf.TensorSpec([None, 4]))
    assert not tftrt_dyn.convert(source, tmp_path / "trt", samples=feeds).signatures[DEFAULT].native_ops
    with engines_running():
        got = call(tf.saved_model.load(str(tmp_path / "trt")), {"x": feeds[0]})
    assert got["rows"].shape == (0, 4) and got["total"].tolist() == [1] * 4


def test_nested_map_fn(mode):
    def function(x):
        return tf.map_fn(lambda rows: tf.map_fn(lambda row: row * tf.reduce_sum(rows), rows), x)

    check_converter(function, [*SEQUENCES, normal(5, 5, 4)], mode, refused=mixes_batch(mode))


def test_scan_and_fold_in_both_directions(mode):
    def function(x):
        def step(state, item):
            return tf.tanh(state @ WEIGHTS + item)

        steps = swap(x)
        scans = [swap(tf.scan(step, steps, reverse=reverse)) for reverse in (False, True)]
        return scans, swap(tf.scan(step, steps, x[:, 0], reverse=True)), tf.foldr(step, steps)

    check_converter(function, SEQUENCES, mode, refused=mixes_batch(mode))


def test_writes_at_any_place(mode):
    def function(x, places):
        count = tf.shape(x)[0]

        def written(size, place, **options):
            array = tf.TensorArray(tf.float32, size, **options)
            return fill(count, lambda i, a: a.write(place(i), x[i]), array).stack()

        return (
            written(2 * count + 1, lambda i: 2 * i + 1),
            written(3, lambda i: 1),
            written(4, lambda i: places[i]),
            written(0, lambda i: i, dynamic_size=True),
            written(2, lambda i: i + 3, dynamic_size=True),
        )

    feeds = [(normal(n, 3), integers(0, 4, n)) for n in (7, 1, 5)]
    outside = [(normal(7, 3), integers(0, 4, 7) + shift) for shift in (-4, 4)]
    check_converter(function, feeds, mode, falls_back=outside, refused=mixes_batch(mode))


def test_lists_that_a_loop_reads_or_writes_in_a_branch(mode):
    def function(x):
        count = tf.shape(x)[0]
        unset = tf.TensorArray(tf.float32, count, clear_after_read=False)
        sums = fill(count - 1, lambda i, a: a.write(i + 1, a.read(i) + x[i + 1]), unset.write(0, x[0]))
        unset = tf.TensorArray(tf.float32, count)
        some = fill(count, lambda i, a: tf.cond(i % 3 == 1, lambda: a.write(i, x[i]), lambda: a), unset)
        return sums.stack(), some.stack()

    check_converter(function, [normal(7, 3), normal(2, 5), normal(6, 1)], mode, refused=mixes_batch(mode))


def test_a_loop_that_data_ends_fills_part_of_a_list(mode):
    def function(x):
        _, count, array = tf.while_loop(
            lambda y, i, _: (i < 8) & (tf.reduce_max(y) > 1),
            lambda y, i, a: (y / 2, i + 1, a.write(i, y)),
            (x, 0, tf.TensorArray(tf.float32, 8)),
        )
        return count, array.stack()

    feeds = [normal(2, 3) + 9, normal(1, 5) + 900]
    check_converter(function, feeds, mode, refused=mixes_batch(mode))


def test_ops_outside_loops(mode):
    def function(x, indices):
        typed = {"element_dtype": x.dtype}
        shaped = {**typed, "element_shape": [-1, 4]}
        whole = raw.TensorListFromTensor(tensor=x, element_shape=[-1, 4])
        pushed = raw.TensorListPushBack(input_handle=whole, tensor=x[0] * 2)
        popped, last = raw.TensorListPopBack(input_handle=pushed, **shaped)
        empty = raw.EmptyTensorList(max_num_elements=-1, **shaped)
        picked = raw.TensorListGather(input_handle=pushed, indices=indices, **shaped)
        lists = [
            popped,
            raw.TensorListPushBack(input_handle=empty, tensor=last),
            raw.TensorListResize(input_handle=whole, size=2),
            raw.TensorListSetItem(input_handle=pushed, index=indices[0], item=-last),
            raw.TensorListScatter(tensor=picked, indices=[4, 0, 2], element_shape=-1),
            raw.TensorListScatterV2(tensor=picked, indices=indices, element_shape=-1, num_elements=3),
            raw.TensorListScatterIntoExistingList(input_handle=pushed, tensor=-picked, indices=indices),
            raw.TensorListSplit(tensor=picked, element_shape=-1, lengths=np.int64([1, 1, 1])),
        ]
        return (
            [raw.TensorListStack(input_handle=each, element_shape=-1, **typed) for each in lists],
            raw.TensorListGetItem(input_handle=pushed, index=indices[1], **shaped),
            raw.TensorListConcat(input_handle=pushed, **typed),
            raw.TensorListConcatV2(input_handle=pushed, leading_dims=np.int64([]), **shaped),
            raw.TensorListLength(input_handle=pushed),
            raw.TensorListElementShape(input_handle=pushed, shape_type=tf.int64),
        )

    feeds = [(x, np.int32([1, 0, 1])) for x in SEQUENCES]
    outside = [(SEQUENCES[0], np.int32([1, 0, 3])), (SEQUENCES[0], np.int32([-1, 0, 1]))]
    check_converter(function, feeds, mode, falls_back=outside, refused=mixes_batch(mode))


def test_items_of_different_shapes_are_refused():
    def function(x):
        return tf.TensorArray(tf.float32, 2, infer_shape=False).write(0, x).write(1, x[1:]).concat()

    check_converter(function, [normal(3, 2), normal(5, 2)], refused="one shape")


def test_a_list_that_grows_until_data_ends_the_loop_is_refused():
    def function(x):
        state = (x, 0, tf.TensorArray(tf.float32, 0, dynamic_size=True))
        step = lambda y, i, a: (y / 2, i + 1, a.write(i, y))  # noqa: E731
        return tf.while_loop(lambda y, *_: tf.reduce_max(y) > 1, step, state)[2].stack()

    check_converter(function, [normal(2, 3) + 9], refused="tensor list|keep its shape")
