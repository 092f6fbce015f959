import numpy as np
import pytest
import tensorflow as tf

from tests.converters.boxes import chain, crowded, distinct, on_a_grid, scattered, tied
from tests.converters.data import mixes_batch, rng
from tftrt_dyn.testing import check_converter

KINDS = (scattered, crowded, on_a_grid)


def feeds_of(*counts):
    return [
        (kind(count, seed=seed), score(count, seed=seed))
        for count in counts
        for seed, kind in enumerate(KINDS)
        for score in (distinct, tied)
    ]


def v5(boxes, scores, limit, iou=0.5, least=-np.inf, sigma=0.0, padded=False):
    return tf.raw_ops.NonMaxSuppressionV5(
        boxes=boxes,
        scores=scores,
        max_output_size=limit,
        iou_threshold=iou,
        score_threshold=least,
        soft_nms_sigma=sigma,
        pad_to_max_output_size=padded,
    )


def test_crowded_tied_and_degenerate_boxes(mode):
    def function(boxes, scores):
        return v5(boxes, scores, 100, 0.5, 0.25), v5(boxes, scores, 20, 1 / 3, padded=True)

    counts = (0, 1, 40, 1500) if mode == "dynamic_shape" else (40, 700)
    check_converter(function, feeds_of(*counts), mode, refused=mixes_batch(mode))


def test_every_version_and_the_extreme_thresholds():
    def function(boxes, scores):
        given = {"boxes": boxes, "scores": scores, "max_output_size": 30}
        return (
            tf.raw_ops.NonMaxSuppression(**given, iou_threshold=0.0),
            tf.raw_ops.NonMaxSuppressionV2(**given, iou_threshold=1.0),
            tf.raw_ops.NonMaxSuppressionV3(**given | {"max_output_size": 0}, iou_threshold=0.5, score_threshold=0.0),
            tf.raw_ops.NonMaxSuppressionV4(**given, iou_threshold=0.2, score_threshold=0.5),
        )

    odd = np.float32([np.nan, -np.inf, np.inf, np.finfo(np.float32).min, -3, 0.7])
    check_converter(function, [*feeds_of(200), (scattered(6), odd)])


def test_more_results_than_one_block():
    small = scattered(2000) * 0.1 + np.tile(rng("places").uniform(0, 1, (2000, 2)), 2).astype(np.float32)
    check_converter(lambda boxes, scores: v5(boxes, scores, 2**31 - 1, 0.4), [(small, tied(2000)), *feeds_of(9)])


def test_a_long_chain_of_suppression():
    check_converter(lambda boxes, scores: v5(boxes, scores, 100), [(chain(90), np.linspace(1, 0, 90, dtype="f"))])


def test_soft_suppression(mode):
    def function(boxes, scores):
        return v5(boxes, scores, 30, 0.5, 0.2, 0.5), v5(boxes, scores, 7, 0.1, sigma=0.2, padded=True)

    feeds = [(kind(count), distinct(count)) for kind in KINDS for count in (3, 60)] + [(scattered(60), tied(60))]
    check_converter(function, feeds, mode, refused=mixes_batch(mode))


def test_limits_and_thresholds_given_at_run_time():
    def feed(count, limit, *numbers):
        return scattered(count), distinct(count), np.int32(limit), *np.float32(numbers)

    def function(*inputs):
        return v5(*inputs), v5(*inputs, padded=True)

    feeds = [feed(50, 8, 0.3, 0.1, 0), feed(9, 20, 0.6, 0.5, 0.4), feed(30, 0, 0.5, 0, 0), feed(0, 3, 0.5, 0, 0.1)]
    check_converter(function, feeds, falls_back=[feed(9, 5, 1.5, 0, 0), feed(9, 5, 0.5, 0, -1)])


def test_what_tensorflow_treats_oddly_is_left_to_it():
    boxes, scores = scattered(9), distinct(9)
    odd = [(boxes * np.nan, scores), (boxes, scores - 0.5), (boxes, scores[:5])]
    check_converter(lambda *inputs: v5(*inputs, 5, sigma=0.5), [(boxes, scores)], falls_back=odd)


def test_half_precision_is_refused():
    feed = (scattered(9).astype(np.float16), distinct(9).astype(np.float16))
    check_converter(lambda *inputs: tf.image.non_max_suppression(*inputs, 5), [feed], refused="must be float32")


def test_overlaps_that_the_model_computed():
    feeds = [(distinct(count, count) ** 8, tied(count)) for count in (1, 30, 300)]
    check_converter(lambda *inputs: tf.image.non_max_suppression_overlaps(*inputs, 25, 0.4, 0.1), feeds)


@pytest.mark.parametrize("kinds", [1, 5])
def test_combined(mode, kinds):
    def function(boxes, scores):
        return (
            tf.image.combined_non_max_suppression(boxes, scores, 100, 100, 0.5, 0.3, clip_boxes=False),
            tf.image.combined_non_max_suppression(boxes, scores, 3, 40, 1 / 3, pad_per_class=True),
        )

    sizes = [(3, 900), (2, 7), (1, 0), (1, 1)] if mode == "dynamic_shape" else [(3, 600)]
    feeds = [(kind(*size, kinds), distinct(*size, 5)) for size in sizes for kind in KINDS]
    feeds[0][1][1] *= 0.1  # An image with no detections.
    feeds[1][1][..., 1:] *= 0.5  # One class fills the first blocks.
    check_converter(function, feeds, mode)


def test_combined_with_everything_given_at_run_time():
    def feed(count, kinds, classes, class_limit, limit, *numbers):
        tensors = KINDS[count % 3](2, count, kinds), distinct(2, count, classes)
        return *tensors, *np.int32([class_limit, limit]), *np.float32(numbers)

    def function(*inputs):
        return tf.image.combined_non_max_suppression(*inputs, pad_per_class=True)

    feeds = [feed(300, 1, 4, 5, 12, 0.5, 0.2), feed(20, 3, 3, 2, 50, 0.3, 0), feed(9, 1, 1, 9, 9, 0.9, 0.5)]
    random = rng("combined")
    for _ in range(12):
        count, classes, class_limit, limit = random.integers(1, [900, 7, 300, 800])
        feeds.append(
            feed(count, random.choice([1, classes]), classes, class_limit, limit, *random.random(2) ** 0.5 * [1, 0.5])
        )
    check_converter(function, feeds, falls_back=[feed(20, 2, 3, 2, 9, 0.3, 0), feed(20, 1, 3, 0, 9, 0.3, 0)])


def test_combined_answers_only_where_no_detection_is_tied(mode):
    def function(boxes, scores):
        return tf.image.combined_non_max_suppression(boxes, scores, 6, 15, 0.4, 0.1)

    boxes, scores = scattered(2, 300, 1), distinct(2, 300, 3)
    low_ties = np.where(scores > 0.7, scores, tied(2, 300, 3) * 0.5)
    one_tie = np.where(scores == np.sort(scores[1], None)[-2], scores[1].max(), scores)
    check_converter(function, [(boxes, low_ties)], mode, falls_back=[(boxes, tied(2, 300, 3)), (boxes, one_tie)])


def test_combined_notices_a_tie_that_reaches_past_a_round():
    def function(boxes, scores):
        return tf.image.combined_non_max_suppression(boxes, scores, 5, 5, 0.5, clip_boxes=False)

    # The first round of 128 ends on the second detection. The other 127 are copies of one box.
    boxes = (chain(300) + np.float32([0, 9, 0, 9]) * np.arange(300, dtype="f")[:, None])[None, :, None]
    boxes[:, :127] = boxes[:, 0]
    scores = np.linspace(1, 0.1, 300, dtype="f").reshape(1, 300, 1)
    with_tie = scores.copy()
    with_tie[:, 128] = scores[:, 127]
    check_converter(function, [(boxes, scores)], falls_back=[(boxes, with_tie)])


def test_combined_orders_ties_from_its_own_layers_by_class_and_then_by_box():
    def function(boxes, features, nudges=0):
        scores = features @ np.eye(3, dtype="f")[::-1] - nudges
        return tf.image.combined_non_max_suppression(boxes, scores, 6, 15, 0.4, 0.1)

    def oracle(boxes, features):
        found = list(function(boxes, features, np.arange(60, dtype="f").reshape(3, 20).T * 1e-4))
        return found[0], np.round(found[1] * 4) / 4, *found[2:]

    check_converter(function, [(scattered(2, 20, 1), tied(2, 20, 3))], oracle=oracle)


def test_combined_leaves_scores_below_minus_one_to_tensorflow():
    def function(*inputs):
        return tf.image.combined_non_max_suppression(*inputs, 5, 5)

    boxes, scores = scattered(1, 9, 1), distinct(1, 9, 2)
    check_converter(function, [(boxes, scores - 1)], falls_back=[(boxes, scores - 5)])
