import numpy as np
import tensorflow as tf

from tests.converters.data import integers, mixes_batch, normal
from tests.converters.values import TOLERANCE
from tftrt_dyn.testing import check_converter

raw = tf.raw_ops
STATISTICS = {"scale": normal(3), "offset": normal(3, seed=1), "mean": normal(3, seed=2), "variance": normal(3) ** 2}
IMAGES = [normal(1, 3, 4, 3), normal(3, 3, 2, 3)]


def test_batch_norm_for_inference(mode):
    def function(x, volume):
        ops = (raw.FusedBatchNorm, raw.FusedBatchNormV2, raw.FusedBatchNormV3)
        cases = [(op, x, layout) for op in ops for layout in ("NHWC", "NCHW")]
        cases += [(raw.FusedBatchNormV3, volume, layout) for layout in ("NDHWC", "NCDHW")]
        return [op(x=each, **STATISTICS, data_format=layout, is_training=False)[0] for op, each, layout in cases]

    check_converter(function, [(x, normal(len(x), 3, 2, 2, 3)) for x in IMAGES], mode)


def test_batch_norm_in_float16(mode):
    def function(x):
        return raw.FusedBatchNormV3(x=x, **STATISTICS, is_training=False)[0]

    check_converter(function, [IMAGES[1].astype(np.float16)], mode, **TOLERANCE[np.float16])


def test_batch_norm_with_the_batch_s_statistics(mode):
    def function(x):
        cases = (("NHWC", 1.0), ("NCHW", 0.25))
        return [raw.FusedBatchNormV3(x=x, **STATISTICS, data_format=a, exponential_avg_factor=b)[:3] for a, b in cases]

    check_converter(function, IMAGES, mode, refused=mixes_batch(mode))


def test_use_of_a_reserve_space_is_refused(mode):
    check_converter(lambda x: raw.FusedBatchNormV3(x=x, **STATISTICS)[3], IMAGES[:1], mode, refused="output 3")


def test_cross_entropy(mode):
    def function(logits, labels):
        return [tuple(raw.SoftmaxCrossEntropyWithLogits(features=x, labels=labels)) for x in (logits, logits * 100)]

    check_converter(function, [(normal(n, m), abs(normal(n, m, seed=1))) for n, m in ((1, 4), (5, 7))], mode)


def test_sparse_cross_entropy(mode):
    def function(logits, labels):
        return tuple(raw.SparseSoftmaxCrossEntropyWithLogits(features=logits, labels=labels))

    feeds = [(normal(n, 4) * 30, integers(0, 4, n, dtype=np.int64)) for n in (1, 5)]
    check_converter(function, feeds, mode, falls_back=[(normal(1, 4), np.int64([label])) for label in (-1, 4)])


def test_in_top_k_with_ties_nans_and_unknown_labels(mode):
    def function(scores, labels, k):
        return raw.InTopKV2(predictions=scores, targets=labels, k=k), raw.InTopK(
            predictions=scores, targets=labels, k=1
        )

    scores = np.round(normal(12, 5))
    scores[0, 1], scores[1, 2] = np.nan, -np.inf
    feeds = [(scores, integers(-1, 6, 12), np.int32(3)), (normal(2, 3), integers(0, 3, 2), np.int32(2))]
    check_converter(function, feeds, mode)
