"""Sizes that depend on data inside a loop's body, as detectors have them."""

import numpy as np
import pytest
import tensorflow as tf

from tests.converters.boxes import crowded, distinct, on_a_grid, scattered, tied
from tests.converters.data import normal
from tftrt_dyn.testing import check_converter


def per_image(function, *dtypes):
    return lambda *inputs: tf.map_fn(lambda parts: function(*parts), inputs, fn_output_signature=dtypes)


def pad_or_clip(x, size):
    excess = tf.shape(x)[0] - size
    x = tf.slice(x, [0] * x.shape.rank, [tf.where(excess > 0, size, -1), *[-1] * (x.shape.rank - 1)])
    padded = tf.pad(x, [[0, size - tf.shape(x)[0]], *[[0, 0]] * (x.shape.rank - 1)])
    return tf.ensure_shape(padded, [size, *x.shape[1:]])


def test_suppress_gather_and_pad():
    def detect(boxes, scores):
        keep, best = tf.image.non_max_suppression_with_scores(boxes, scores, 12, 0.3, 0.4)
        return pad_or_clip(tf.gather(boxes, keep) * 2, 8), tf.pad(best, [[0, 12 - tf.size(keep)]]), tf.size(keep)

    feeds = [(scattered(3, 50), tied(3, 50)), (crowded(1, 5), distinct(1, 5)), (crowded(2, 9), tied(2, 9) * 0)]
    check_converter(per_image(detect, tf.float32, tf.float32, tf.int32), feeds)


def test_masks_joins_and_reductions():
    def summarise(x):
        high, low = tf.boolean_mask(x, x[:, 0] > 0.5), tf.boolean_mask(x, x[:, 1] < 0)
        both = tf.concat([high, -low], 0)
        return tf.reduce_sum(both + 1, 0), tf.reduce_max(high[1:, 2]), pad_or_clip(both, 6)

    check_converter(per_image(summarise, tf.float32, tf.float32, tf.float32), [normal(4, 9, 3), normal(2, 2, 3)])


@pytest.mark.parametrize("counts", [(60, 60), (60, 7)], ids=["static", "dynamic"])
def test_the_postprocessing_of_the_object_detection_api(counts):
    """Cut to the valid boxes, suppress and pad each class, sort, drop boxes outside the window, pad."""

    def detect(boxes, scores, valid):
        boxes, scores = tf.slice(boxes, [0, 0], [valid, -1]), tf.slice(scores, [0, 0], [valid, -1])
        rows, total = [], 0
        for kind in range(3):
            own = tf.reshape(tf.slice(scores, [0, kind], [tf.shape(scores)[0], 1]), [-1])
            most = tf.minimum(10, tf.shape(boxes)[0])
            keep, best = tf.image.non_max_suppression_with_scores(boxes, own, most, 0.5, 0.3)
            count = tf.shape(keep)[0]
            keep = tf.concat([keep, tf.zeros(most - count, tf.int32)], 0)
            best = tf.concat([best, tf.zeros(most - count)], 0)
            best = tf.where(tf.range(most) < count, best, -tf.ones(most))
            rows.append((tf.gather(boxes, keep), best, tf.zeros_like(best) + kind))
            total += count
        fields = [tf.concat(field, 0) for field in zip(*rows, strict=True)]
        order = tf.math.top_k(fields[1], tf.shape(fields[0])[0]).indices
        boxes, best, kinds = (tf.gather(field, order) for field in fields)
        top, left, bottom, right = (tf.clip_by_value(side, 0.2, 0.8) for side in tf.split(boxes, 4, 1))
        inside = tf.reshape(tf.where(tf.squeeze((bottom - top) * (right - left), [1]) > 0), [-1])
        fields = [tf.gather(field, inside) for field in (tf.concat([top, left, bottom, right], 1), best, kinds)]
        count = tf.minimum(15, tf.reduce_sum(tf.cast(fields[1] >= 0, tf.int32)))
        return *(pad_or_clip(tf.gather(field, tf.range(count)), 15) for field in fields), count, total

    feeds = [
        (scattered(3, counts[0]), tied(3, counts[0], 3), np.int32([60, 4, 0])),
        (crowded(1, counts[1]), distinct(1, counts[1], 3), np.int32([7])),
    ]
    check_converter(per_image(detect, tf.float32, tf.float32, tf.float32, tf.int32, tf.int32), feeds)


def test_a_sort_of_all_the_suppressed_boxes_of_an_image():
    def detect(boxes, scores):
        most = tf.minimum(10, tf.shape(boxes)[0])
        keep, best = tf.image.non_max_suppression_with_scores(boxes, scores, most, 0.5, 0.3)
        keep, best = (tf.concat([x, tf.zeros(most - tf.size(keep), x.dtype)], 0) for x in (keep, best))
        order = tf.math.top_k(-best, most).indices
        return (pad_or_clip(tf.gather(tf.gather(boxes, keep), order), 15),)

    feeds = [(scattered(3, 60), distinct(3, 60)), (crowded(1, 7), distinct(1, 7))]
    check_converter(per_image(detect, tf.float32), feeds)


@pytest.mark.parametrize("in_a_loop", [False, True])
def test_padding_that_is_empty_at_first(in_a_loop):
    def best(x):
        return tuple(tf.math.top_k(tf.pad(x, [[0, 0], [0, -tf.shape(x)[1] % 32]]), 8))

    function = per_image(best, tf.float32, tf.int32) if in_a_loop else lambda x: best(x[0])
    check_converter(function, [normal(2, 3, 64), normal(1, 3, 5), normal(2, 3, 33)])


def test_a_number_of_candidates_that_depends_on_data():
    def detect(boxes, scores, valid):
        return (pad_or_clip(tf.image.non_max_suppression(boxes[:valid], scores[:valid], 5), 5),)

    feeds = [(scattered(2, 9), distinct(2, 9), np.int32([4, 0])), (crowded(1, 200), tied(1, 200), np.int32([150]))]
    check_converter(per_image(detect, tf.int32), feeds)


def test_other_ops_on_such_a_size_are_refused():
    def function(x):
        return (tf.reduce_sum(tf.nn.softmax(tf.boolean_mask(x, x > 0))),)

    check_converter(per_image(function, tf.float32), [normal(2, 5), normal(1, 5)], refused="must not depend on data")


@pytest.mark.parametrize("shapes", [[(2, 40)], [(2, 40), (1, 150), (3, 3)], [(1, 30), (1, 700)]], ids=str)
def test_non_max_suppression_padded(shapes):
    def function(boxes, scores):
        return tf.image.non_max_suppression_padded(boxes, scores, 20, 0.4, 0.2, True, tile_size=32)

    feeds = [(kind(*shape), tied(*shape)) for shape in shapes for kind in (scattered, crowded, on_a_grid)]
    check_converter(function, feeds)


def test_non_max_suppression_padded_for_one_image():
    feeds = [(kind(count), distinct(count)) for count in (30, 700) for kind in (scattered, crowded)]
    check_converter(lambda *inputs: tf.image.non_max_suppression_padded(*inputs, 20), feeds)
