import numpy as np
import tensorflow as tf

from tests.converters.data import integers, mixes_batch, normal
from tests.converters.values import any_integers, check_types
from tftrt_dyn.testing import check_converter

raw = tf.raw_ops
KINDS = ["Sum", "Prod", "Max", "Min"]
SPARSE_KINDS = ["Sum", "Mean", "SqrtN"]


def unsorted(data, ids, count=5):
    return [getattr(raw, f"UnsortedSegment{kind}")(data=data, segment_ids=ids, num_segments=count) for kind in KINDS]


def test_unsorted_with_empty_segments_and_dropped_rows(mode):
    feeds = [(normal(n, 2, 3), integers(-1, 4, n)) for n in (1, 9, 0)]
    feeds[1][0][3, 0, 0] = np.inf
    too_high = [(normal(1, 2, 3), np.int32([5]))]
    check_converter(unsorted, feeds, mode, falls_back=too_high, refused=mixes_batch(mode))


def test_unsorted_integers_with_ids_of_rank_two(mode):
    def feeds(dtype):
        return [(any_integers(dtype, n, 4), integers(0, 4, n, 4, dtype=np.int64)) for n in (1, 3)]

    check_types(unsorted, feeds, [np.uint8, np.int64], mode, refused=mixes_batch(mode))


def test_number_of_segments_from_a_shape():
    feeds = [(normal(n, 3), integers(0, n, n)) for n in (2, 7)]
    too_large = [(normal(5000, 3), integers(0, 5000, 5000))]
    check_converter(lambda data, ids: unsorted(data, ids, tf.size(ids)), feeds, falls_back=too_large)


def test_sorted_with_constant_ids(mode):
    def function(data):
        ids = [0, 0, 2, 2, 2, 3]
        dense = [getattr(raw, f"Segment{kind}")(data=data, segment_ids=ids) for kind in [*KINDS, "Mean"]]
        given = {"data": data, "indices": [5, 0, 1, 1, 3, 2], "segment_ids": ids}
        return dense, [getattr(raw, f"SparseSegment{kind}")(**given) for kind in SPARSE_KINDS]

    check_converter(function, [normal(6, 2), normal(6, 5)], mode)


def test_embedding_bags(mode):
    def function(indices, ids):
        given = {"data": normal(7, 3), "indices": indices, "segment_ids": ids, "num_segments": 4}
        return [getattr(raw, f"SparseSegment{kind}WithNumSegments")(**given) for kind in SPARSE_KINDS]

    feeds = [(integers(0, 7, n), np.sort(integers(0, 3, n))) for n in (2, 9)]
    rejected = [
        tuple(np.int32(pair)) for pair in ([[0, 7], [0, 1]], [[0, 1], [1, 0]], [[0, 1], [0, 4]], [[0, 1], [-1, 0]])
    ]
    check_converter(function, feeds, mode, falls_back=rejected, refused=mixes_batch(mode))


def test_unknown_number_of_segments_is_refused(mode):
    check_converter(tf.math.segment_sum, [(normal(3, 2), np.int32([0, 0, 1]))], mode, refused="must be a constant")
