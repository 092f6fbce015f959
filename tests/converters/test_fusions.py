"""Each spelling of a pattern becomes its fused form and keeps TensorFlow's answers. Near misses stay as written."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.converters.data import integers, normal
from tftrt_dyn.testing import check_converter

TOKENS = [normal(1, 3, 8), normal(3, 5, 8)]
IMAGES = [normal(1, 6, 6, 4), normal(3, 5, 7, 4)]
GAMMA, BETA = normal(8, seed=1), normal(8, seed=2)


def fused_ops(checked):
    return [node.op for node in checked.engine.assemblies[0].graph if node.is_computing]


def keras_norm():
    layer = keras.layers.LayerNormalization()
    layer.build((None, None, 8))
    layer.set_weights([GAMMA, BETA])
    return layer


def nn_norm(x, axis=-1):
    return tf.nn.batch_normalization(x, *tf.nn.moments(x, [axis], keepdims=True), BETA, GAMMA, 1e-5)


def written_norm(x):
    centred = x - tf.reduce_mean(x, -1, keepdims=True)
    return centred / tf.sqrt(tf.reduce_mean(tf.square(centred), -1, keepdims=True) + 1e-6) * GAMMA + BETA


def tf_keras_norm(x):
    rows = tf.shape(x)[0] * tf.shape(x)[1]
    ones, zeros = tf.fill([rows], 1.0), tf.fill([rows], 0.0)
    y = tf.compat.v1.nn.fused_batch_norm(tf.reshape(x, [1, rows, 8, 1]), ones, zeros, epsilon=1e-3, data_format="NCHW")
    return tf.reshape(y[0], tf.shape(x)) * GAMMA + BETA


@pytest.mark.parametrize("make", [keras_norm, lambda: nn_norm, lambda: written_norm, lambda: tf_keras_norm])
def test_layer_norm(make):
    assert fused_ops(check_converter(make(), TOKENS)) == ["_Fused_LayerNorm"]


def test_a_norm_over_another_axis_is_not_fused():
    assert "_Fused_LayerNorm" not in fused_ops(check_converter(lambda x: nn_norm(x, 1), TOKENS))


def test_gelu(mode):
    def forms(x):
        cubic = 0.044715 * x * x * x
        return [
            keras.activations.gelu(x),
            keras.activations.gelu(x, approximate=True),
            x * (0.5 * (1.0 + tf.math.erf(x / tf.sqrt(2.0)))),
            x * 0.5 * (1.0 + tf.tanh(tf.sqrt(2.0 / np.pi) * (x + cubic))),
        ]

    assert fused_ops(check_converter(forms, TOKENS, mode)) == ["_Fused_Gelu"] * 4


def test_other_constants_are_not_gelu():
    assert "_Fused_Gelu" not in fused_ops(check_converter(lambda x: x * 0.5 * (1.0 + tf.math.erf(x * 0.7)), TOKENS))


def test_batch_norms_fold_into_weights(mode):
    scale, shift, variance = normal(8), normal(8, seed=1), 1 + abs(normal(8, seed=2))

    def function(x):
        dense = tf.nn.bias_add(tf.nn.conv2d(x, normal(3, 3, 4, 8), 1, "SAME"), shift)
        depthwise = tf.nn.depthwise_conv2d(x, normal(3, 3, 4, 2), [1] * 4, "SAME")
        fused = tf.compat.v1.nn.fused_batch_norm(depthwise, scale, shift, BETA, variance, is_training=False)[0]
        return (dense - BETA) * scale + shift, fused, 1.0 - x[:, 0, 0] @ normal(4, 8) / variance

    ops = fused_ops(check_converter(function, IMAGES, mode))
    assert ops.count("BiasAdd") == 3 and not {"Mul", "Sub", "RealDiv", "FusedBatchNormV3"} & set(ops)


def test_a_product_that_is_also_read_unscaled_keeps_its_weights():
    def function(x):
        y = tf.nn.conv2d(x, normal(1, 1, 4, 8), 1, "SAME")
        return y * GAMMA + y

    assert fused_ops(check_converter(function, IMAGES)) == ["Conv2D", "Mul", "AddV2"]


def test_tensordot_is_one_product():
    assert fused_ops(check_converter(lambda x: tf.tensordot(x, normal(8, 5), 1), TOKENS)) == ["BatchMatMulV2"]


@pytest.mark.parametrize("dropout", [0.0, 0.1])
def test_masked_attention_with_a_row_that_sees_nothing(dropout):
    layer = keras.layers.MultiHeadAttention(2, 4, dropout=dropout, seed=0)
    layer.build((None, None, 8), (None, None, 8))
    feeds = [(x, integers(0, 2, *x.shape[:2], x.shape[1]) > 0) for x in TOKENS]
    feeds[1][1][0, 2] = False
    ops = fused_ops(check_converter(lambda x, mask: layer(x, x, attention_mask=mask), feeds))
    assert "_Fused_MaskedSoftmax" in ops and "Fill" not in ops


def test_products_are_exact_when_tensorflow_has_tf32_off():
    def function(x):
        y = tf.nn.conv2d(x, normal(3, 3, 4, 8), 1, "SAME")
        return tf.matmul(y, y, transpose_b=True) / 100

    tf.config.experimental.enable_tensor_float_32_execution(False)
    try:
        check_converter(function, IMAGES, atol=1e-4)
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(True)


def test_head_projection_adds_its_bias_before_the_reshape(mode):
    checked = check_converter(lambda x: tf.einsum("abc,cde->abde", x, normal(8, 2, 4)) + normal(2, 4), TOKENS, mode)
    assert fused_ops(checked) == ["BatchMatMulV2", "BiasAdd", "_Fused_SplitLastAxis"]


def keras_attention():
    layer = keras.layers.MultiHeadAttention(2, 4, bias_initializer="random_normal")
    layer.build((None, None, 8), (None, None, 8))
    return lambda x: layer(x, x)


def reshaped_dense_layers(count=3):
    def project(x, seed):
        y = tf.nn.bias_add(tf.tensordot(x, normal(8, 6, seed=seed), 1), normal(6, seed=seed))
        return tf.transpose(tf.reshape(y, [tf.shape(x)[0], -1, 2, 3]), [0, 2, 1, 3])

    return lambda x: [project(x, seed) for seed in range(count)]


@pytest.mark.parametrize("make", [keras_attention, reshaped_dense_layers])
def test_query_key_and_value_are_one_product(make):
    ops = fused_ops(check_converter(make(), TOKENS))
    assert ops.count("_Fused_PartOfEachHead") == 3


def test_two_projections_stay_apart():
    assert fused_ops(check_converter(reshaped_dense_layers(2), TOKENS)).count("BatchMatMulV2") == 2


def test_padding_folds_unless_its_zeros_could_win_a_pool():
    def function(x):
        plain, positive = (tf.pad(y, [[0, 0], [0, 1], [2, 1], [0, 0]]) for y in (x, tf.nn.relu(x)))
        pools = [tf.nn.max_pool2d(y, 3, 2, "VALID") for y in (plain, positive)]
        return tf.nn.conv2d(positive, normal(3, 3, 4, 8), 2, "VALID"), pools

    assert fused_ops(check_converter(function, IMAGES)).count("Pad") == 1


@pytest.mark.parametrize("padding", ["SAME", "VALID", [[0, 0], [3, 3], [3, 2], [0, 0]]], ids=str)
def test_a_thin_stem_runs_at_stride_one(mode, padding):
    feeds = [normal(1, 16, 16, 3), normal(3, 13, 22, 3)]
    checked = check_converter(lambda x: tf.nn.conv2d(x, normal(7, 5, 3, 8) / 10, [2, 3], padding), feeds, mode)
    assert [tuple(layer.stride_nd) for layer in checked.layers("CONVOLUTION")] == [(1, 1)]
