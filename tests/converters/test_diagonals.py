import numpy as np
import tensorflow as tf

from tests.converters.data import integers, mixes_batch, normal
from tftrt_dyn.testing import check_converter

BANDS = [(1, "LEFT_LEFT"), ((-2, 1), "RIGHT_LEFT"), ((-1, 2), "LEFT_RIGHT"), ((1, 2), "RIGHT_RIGHT")]


def matrices(mode):
    return [normal(1, 3, 4), normal(5, 3, 4)] if mixes_batch(mode) else [normal(1, 3, 4), normal(2, 6, 3)]


def test_bands_are_read_and_rebuilt(mode):
    def function(x):
        rows, columns = tf.shape(x)[1], tf.shape(x)[2]
        results = []
        for k, align in BANDS:
            band = tf.linalg.diag_part(x, k=k, padding_value=9, align=align)
            results.append(band)
            if np.min(k) <= 0:  # TensorFlow infers a wrong shape for the others, unless the sizes are known.
                results.append(tf.linalg.diag(band, k=k, align=align))
                results.append(tf.linalg.diag(band, k=k, num_rows=rows, num_cols=columns, padding_value=7, align=align))
        return results

    check_converter(function, matrices(mode), mode)


def test_bands_are_written():
    def function(x):
        for k, align in BANDS:
            band = tf.linalg.diag_part(-x, k=k, align=align)
            yield tf.linalg.set_diag(x, band, k=k, align=align), tf.linalg.diag(band, k=k, align=align)

    # With unknown sizes, TensorFlow infers wrong shapes for both ops.
    check_converter(lambda x: list(function(x)), [normal(2, 3, 4)])


def test_older_versions(mode):
    def function(x):
        ops, x = tf.raw_ops, tf.cast(x * 9, tf.int32)
        main, band = ops.MatrixDiagPart(input=x), ops.MatrixDiagPartV2(input=x, k=[-1, 1], padding_value=5)
        return (
            ops.MatrixDiag(diagonal=main),
            ops.MatrixSetDiag(input=x, diagonal=-main),
            ops.MatrixDiagV2(diagonal=band, k=[-1, 1], num_rows=-1, num_cols=8, padding_value=3),
            ops.MatrixSetDiagV2(input=x, diagonal=-main, k=0),
        )

    check_converter(function, matrices(mode), mode)


def test_a_diagonal_outside_the_matrix_reaches_tensorflow():
    check_converter(lambda x: tf.linalg.diag_part(x, k=2), [normal(3, 3), normal(2, 5)], falls_back=[normal(3, 2)])


def test_a_computed_k_is_refused():
    check_converter(
        lambda x, k: tf.linalg.diag_part(x, k=k), [(normal(3, 3), np.int32(1))], refused="k must be a const"
    )


def test_tensor_diagonals(mode):
    def function(x):
        square = tf.linalg.tensor_diag(x)
        return square, tf.linalg.tensor_diag_part(square + 1)

    check_converter(function, [integers(1, 9, 1, 3), integers(1, 9, 4, 3)], mode, refused=mixes_batch(mode))


def test_band_part(mode):
    def function(x, reach):
        bands = [tf.linalg.band_part(x, *limits) for limits in [(-1, 0), (0, -1), (1, 2), (reach, reach)]]
        return bands, tf.linalg.band_part(x > 0, np.int64(0), np.int64(0))

    feeds = list(zip(matrices(mode), np.int32([1, -1]), strict=True))
    check_converter(function, feeds, mode, falls_back=[(normal(1, 3, 4), np.int32(4))])
