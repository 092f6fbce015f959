import itertools

import numpy as np
import pytest
import tensorflow as tf

from tests.converters.data import integers, mixes_batch, rng
from tests.converters.values import HALVES, TOLERANCE, any_integers, coarse
from tftrt_dyn.testing import check_converter

raw = tf.raw_ops
FLAGS = list(itertools.product([False, True], repeat=2))


def einsum(equation, *operands):
    return raw.Einsum(inputs=operands, equation=equation)


def test_dense(mode):
    def function(x):
        return tf.matmul(x, coarse(4, 5)), tf.matmul(x, coarse(5, 4), transpose_b=True)

    check_converter(function, [coarse(1, 4), coarse(5, 4)], mode)


def test_transposed_matrices(mode):
    def function(a, b):
        return (
            tf.matmul(a, b, transpose_a=True),
            tf.matmul(a, a, transpose_b=True),
            tf.matmul(coarse(2, 4), a, True, True),
        )

    check_converter(function, [(coarse(n, 2), coarse(n, 3)) for n in (2, 5)], mode, refused=mixes_batch(mode))


def test_batches_broadcast(mode):
    def function(a, b):
        ops = [raw.BatchMatMulV2(x=a, y=b, adj_x=x, adj_y=y) for x, y in FLAGS]
        return ops, raw.BatchMatMul(x=a, y=a), raw.BatchMatMulV3(x=a, y=b, Tout=tf.float32)

    check_converter(function, [(coarse(n, 2, m, m), coarse(n, 1, m, m)) for n, m in ((1, 3), (3, 5), (2, 0))], mode)


def test_empty_inner_axis_gives_zeros(mode):
    check_converter(tf.matmul, [(coarse(n, 2, k), coarse(n, k, 3)) for n, k in ((1, 4), (3, 0))], mode)


@pytest.mark.parametrize("dtype", HALVES)
def test_half_precision(mode, dtype):
    weights = coarse(4, 5).astype(dtype)
    feeds = [coarse(3, 2, 4).astype(dtype)]
    check_converter(lambda x: (x @ weights, einsum("abc,cd->ad", x, weights)), feeds, mode, **TOLERANCE[dtype])


def test_integers_are_exact(mode):
    def function(big, small):
        widened = raw.BatchMatMulV3(x=small, y=small, Tout=tf.int32, adj_y=True)
        return tf.matmul(big, big, transpose_a=True), einsum("abc,adc->adb", big, big), widened

    check_converter(function, [(any_integers(np.int64, n, 2, 5), any_integers(np.int8, n, 3, 9)) for n in (1, 3)], mode)


def test_large_integer_product_is_refused(mode):
    check_converter(lambda x: x @ x, [integers(0, 2, 1, 512, 512)], mode, refused="terms")


@pytest.mark.parametrize(
    ("equation", "features", "weights"),
    [("abc,cd->abd", [4], [4, 5]), ("abc,cde->abde", [4], [4, 2, 3]), ("abcd,cde->abe", [2, 3], [2, 3, 4])],
)
def test_einsum_dense_is_one_product_that_keeps_the_leading_axes(mode, equation, features, weights):
    feeds = [coarse(1, 7, *features), coarse(3, 2, *features)]
    checked = check_converter(lambda x: einsum(equation, x, coarse(*weights)), feeds, mode)
    [product] = checked.layers("MATRIX_MULTIPLY")
    assert len(product.get_input(0).shape) == 3
    assert len(checked.layers("SHUFFLE")) == len(weights) - 2


def test_attention_is_two_products_with_no_reshape(mode):
    def function(query, key):
        return einsum("acbe,aecd->abcd", tf.nn.softmax(einsum("aecd,abcd->acbe", key, query)), key)

    feeds = [(coarse(n, t, 2, 4), coarse(n, t + 1, 2, 4)) for n, t in ((1, 5), (3, 2))]
    checked = check_converter(function, feeds, mode, atol=3e-3)  # TF32 rounds the softmax.
    assert [len(layer.get_output(0).shape) for layer in checked.layers("MATRIX_MULTIPLY")] == [4, 4]
    assert not checked.layers("SHAPE")


def test_einsum_forms(mode):
    def function(x, y):
        single = [einsum(text, x) for text in ("aij->aji", "aii->ai", "aii->a", "...j->...", "aij->aiij")]
        pairs = ("aij,akl->aijkl", "...ij,...jk->...ik", "aij,aij->a", "aii,aij->aj", "aij,akj->a", "a...j,a...j->a...")
        return single, [einsum(text, x, y) for text in pairs], einsum("ij,...j->...i", coarse(2, x.shape[2]), x)

    check_converter(function, [(coarse(n, 3, 3), coarse(n, 3, 3, seed=1)) for n in (1, 4)], mode)


def test_einsum_ellipses_broadcast(mode):
    def function(x, y):
        return einsum("...ij,...jk->...ki", x, y), einsum("...ij,...jk->...ik", x, coarse(2, 3, 5))

    check_converter(function, [(coarse(n, 1, m, 3), coarse(n, m, 3, 2)) for n, m in ((1, 4), (3, 2))], mode)


@pytest.mark.parametrize("seed", range(3))
def test_random_equations(seed):
    random = rng("einsum", seed)
    left, right = ("".join(random.choice(list("abcd"), rank)) for rank in (4, 3))
    labels = sorted({*left, *right})
    outputs = ["".join(random.permutation(labels)[: random.integers(len(labels) + 1)]) for _ in range(8)]

    def feed():
        sizes = dict(zip(labels, random.integers(1, 5, len(labels)).tolist(), strict=True))
        return coarse(*map(sizes.get, left)), coarse(*map(sizes.get, right))

    check_converter(
        lambda x, y: [einsum(f"{left},{right}->{out}", x, y) for out in outputs], [feed(), feed()], atol=1e-4
    )
