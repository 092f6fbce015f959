"""A sum must not be fused into a heavy layer that can start while the other operand is being written."""

import pytest
import tensorflow as tf

from tests.converters.data import normal
from tftrt_dyn.testing import check_converter

IMAGES = [normal(1, 6, 7, 8), normal(2, 5, 4, 8)]


def conv(x, maps=8, size=1):
    depth = x.shape[-1]
    return tf.nn.conv2d(x, normal(size, size, depth, maps) / (size * depth**0.5), 1, "SAME") + normal(maps) / 4


def dense(x, scale=1):
    return x @ (normal(8, 8) * scale / 4)


def sums_apart(checked):
    return sum(len(layer.get_output(0).shape) == 5 for layer in checked.layers("ELEMENTWISE"))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: conv(x) + conv(tf.nn.relu(conv(x, size=3))),
        lambda x: (y := tf.nn.relu(conv(x, size=3))) + conv(y),
        lambda x: conv(x, 16)[..., 8:] * tf.sigmoid(conv(x, size=3)),
        lambda x: tf.nn.relu(dense(x)) * dense(x, 2),
    ],
    ids=["a projection", "its own input", "a slice", "a gate"],
)
def test_an_operand_from_a_neighbouring_kernel_is_read_apart(function, mode):
    assert sums_apart(check_converter(function, IMAGES, mode)) == 1


def test_residuals_and_swish_stay_fused(mode):
    def function(x):
        y = conv(x, size=3)
        y = y * tf.sigmoid(y)
        for _ in range(2):
            y = tf.nn.relu(y + conv(tf.nn.relu(conv(y, 16))))
        return y + x

    assert not sums_apart(check_converter(function, IMAGES, mode))


@pytest.fixture(params=[True, False], ids=["tf32", "exact"])
def tf32(request):
    tf.config.experimental.enable_tensor_float_32_execution(request.param)
    yield
    tf.config.experimental.enable_tensor_float_32_execution(True)


@pytest.mark.gpu
def test_kernels_that_queue_up_give_the_same_answer_each_time(tf32):
    """These sizes showed the race on an H100."""

    def function(x):
        for _ in range(3):
            wide = tf.nn.relu6(conv(x, 144))
            mixed = tf.nn.relu6(tf.nn.depthwise_conv2d(wide, normal(3, 3, 144, 1) / 3, [1] * 4, "SAME"))
            x = conv(wide, 24) + conv(mixed, 24)
        return x

    check_converter(
        function, [normal(1, 80, 80, 24) * (1 + turn) for turn in range(8)] + [normal(2, 80, 80, 24)], atol=1e-3
    )
