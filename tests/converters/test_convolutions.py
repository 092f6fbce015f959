import numpy as np
import pytest
import tensorflow as tf

from tests.converters.data import integers, normal
from tftrt_dyn.testing import check_converter

IMAGES = [normal(1, 9, 12, 4), normal(3, 14, 7, 4)]
VOLUMES = [normal(1, 5, 6, 7, 2), normal(3, 6, 5, 4, 2)]
TO_NCHW, TO_NHWC = (0, 3, 1, 2), (0, 2, 3, 1)
ops = tf.raw_ops


def kernel(*shape):
    return normal(*shape) / np.float32(np.prod(shape[:-1]) ** 0.5)


def test_padding_strides_and_dilation(mode):
    def function(x):
        return [
            tf.nn.conv2d(x, kernel(3, 3, 4, 5), 1, "SAME"),
            tf.nn.conv2d(x, kernel(2, 4, 4, 5), 1, "SAME"),
            tf.nn.conv2d(x, kernel(3, 2, 4, 5), [2, 3], "VALID"),
            tf.nn.conv2d(x, kernel(3, 3, 4, 5), 2, [[0, 0], [3, 0], [1, 2], [0, 0]]),
            tf.nn.conv2d(x, kernel(3, 2, 4, 5), 1, "SAME", dilations=[2, 3]),
            tf.nn.conv2d(x, kernel(3, 3, 4, 5), 2, "SAME", dilations=2),
            tf.nn.conv2d(x, kernel(2, 3, 4, 5), [4, 5], "SAME"),
            tf.nn.conv2d(x, kernel(1, 3, 4, 5), [4, 2], "SAME"),
        ]

    check_converter(function, [*IMAGES, normal(2, 8, 8, 4)], mode)


def test_strided_same_padding_needs_no_padding_layer(mode):
    def function(x):
        shapes = [(3, 3, 2), (7, 3, 3), (2, 2, 2), (1, 1, 4)]
        return [tf.nn.conv2d(x, kernel(height, width, 4, 3), stride, "SAME") for height, width, stride in shapes]

    assert not check_converter(function, [*IMAGES, normal(1, 1, 2, 4)], mode).layers("SLICE")


def test_a_stack_has_one_transposition_at_each_end(mode):
    def function(x):
        x = tf.nn.relu(tf.nn.bias_add(tf.nn.conv2d(x, kernel(3, 3, 4, 8), 2, "SAME"), normal(8)))
        x += tf.nn.depthwise_conv2d(x, kernel(3, 3, 8, 1), [1] * 4, "SAME")
        x = tf.image.resize(tf.nn.max_pool2d(x, 2, 2, "SAME"), [4, 4])
        return tf.nn.conv2d(x, kernel(1, 1, 8, 2), 1, "VALID")

    orders = [list(layer.first_transpose)[:4] for layer in check_converter(function, IMAGES, mode).layers("SHUFFLE")]
    assert sum(order != [0, 1, 2, 3] for order in orders) == 2


def test_groups_and_depthwise(mode):
    def function(x):
        depthwise = ops.DepthwiseConv2dNative
        explicit = {"padding": "EXPLICIT", "explicit_paddings": [0, 0, 1, 2, 0, 1, 0, 0]}
        return [
            tf.nn.conv2d(x, kernel(3, 3, 2, 6), 2, "SAME"),
            depthwise(input=x, filter=kernel(3, 3, 4, 1), strides=[1, 2, 2, 1], padding="SAME"),
            depthwise(input=x, filter=kernel(2, 5, 4, 3), strides=[1] * 4, padding="VALID"),
            depthwise(input=x, filter=kernel(3, 3, 4, 2), strides=[1] * 4, **explicit),
        ]

    check_converter(function, IMAGES, mode)


def test_channels_first(mode):
    def layers(x, layout):
        strides = [1, 1, 2, 2] if layout == "NCHW" else [1, 2, 2, 1]
        y = tf.nn.conv2d(x, kernel(3, 3, 4, 5), [2, 1], "SAME", layout)
        return [
            y,
            tf.nn.depthwise_conv2d(x, kernel(3, 3, 4, 2), strides, "SAME", layout),
            tf.nn.conv2d_transpose(y, kernel(3, 3, 5, 5), tf.shape(y), 1, "SAME", layout),
            tf.nn.max_pool2d(x, [3, 2], 2, "SAME", layout),
            tf.nn.avg_pool2d(x, [2, 3], 1, "VALID", layout),
        ]

    def oracle(x):
        return [tf.transpose(y, TO_NCHW) for y in layers(tf.transpose(x, TO_NHWC), "NHWC")]

    feeds = [x.transpose(TO_NCHW) for x in IMAGES]
    assert not check_converter(lambda x: layers(x, "NCHW"), feeds, mode, oracle=oracle).layers("SHUFFLE")


def test_one_axis(mode):
    def function(x):
        y = tf.nn.relu(tf.nn.conv1d(x, kernel(3, 4, 5), 2, "SAME"))
        return tf.nn.max_pool1d(y, 2, 2, "SAME"), tf.nn.conv1d_transpose(y, kernel(3, 4, 5), tf.shape(x), 2)

    check_converter(function, [normal(1, 9, 4), normal(3, 16, 4)], mode)


def test_three_axes(mode):
    def function(x):
        y = tf.nn.conv3d(x, kernel(3, 2, 3, 2, 4), [1, 2, 1, 2, 1], "SAME")
        return [
            y,
            tf.nn.conv3d(x, kernel(2, 2, 2, 2, 3), [1] * 5, "VALID"),
            tf.nn.conv3d_transpose(y, kernel(3, 2, 3, 2, 4), tf.shape(x), [2, 1, 2], "SAME"),
        ]

    check_converter(function, VOLUMES, mode)


def test_generic_op(mode):
    def function(x):
        grouped = ops.Conv(input=x[:, 0], filter=kernel(3, 3, 1, 4), strides=[1, 2, 1, 1], padding="SAME", groups=2)
        return grouped, ops.Conv(input=x, filter=kernel(2, 2, 2, 2, 3), strides=[1] * 5, padding="VALID")

    def oracle(x):
        grouped = tf.nn.conv2d(x[:, 0], kernel(3, 3, 1, 4), [2, 1], "SAME")
        return grouped, tf.nn.conv3d(x, kernel(2, 2, 2, 2, 3), [1] * 5, "VALID")

    check_converter(function, VOLUMES, mode, oracle=oracle)


def test_forms_fused_with_mirror_padding(mode):
    def function(x):
        common = {"input": x, "paddings": [[0, 0], [1, 2], [2, 0], [0, 0]], "filter": kernel(3, 3, 4, 2)}
        common |= {"strides": [1, 2, 1, 1], "padding": "VALID"}
        return [
            ops.FusedPadConv2D(mode="REFLECT", **common),
            ops.FusedResizeAndPadConv2D(size=[11, 8], mode="SYMMETRIC", **common),
            ops.FusedResizeAndPadConv2D(size=[6, 13], mode="REFLECT", resize_align_corners=True, **common),
        ]

    check_converter(function, [x[:1] for x in IMAGES], mode)
    check_converter(function, IMAGES, mode, refused="batch size must be 1")


def test_generic_op_with_two_batch_axes(mode):
    def function(x):
        return ops.Conv(input=x, filter=kernel(3, 3, 2, 4), strides=[1] * 4, padding="SAME", batch_dims=2)

    check_converter(function, VOLUMES, mode)


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
def test_transposed_reaches_odd_and_even_sizes(mode, padding):
    def there_and_back(x, size, strides):
        weights = kernel(*size, 4, 3)
        return tf.nn.conv2d_transpose(
            tf.nn.conv2d(x, weights, strides, padding), weights, tf.shape(x), strides, padding
        )

    def function(x):
        return [there_and_back(x, *each) for each in [((3, 3), 2), ((4, 2), [2, 3]), ((1, 5), [3, 1])]]

    assert not check_converter(function, IMAGES, mode).engine.assemblies[0].net.guards


def test_transposed_doubling_needs_no_crop(mode):
    def function(x):
        shape = tf.shape(x) * [1, 2, 2, 1]
        return [tf.nn.conv2d_transpose(x, kernel(size, size, 4, 4), shape, 2) for size in (2, 3)]

    checked = check_converter(function, IMAGES, mode)
    assert not [layer for layer in checked.layers("SLICE") if len(layer.get_output(0).shape) == 4]


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
def test_transposed_with_a_window_wider_than_its_strides(mode, layout):
    def spread(x, layout):
        shape = tf.shape(x) * ([1, 2, 3, 1] if layout == "NHWC" else [1, 1, 2, 3])
        return tf.nn.conv2d_transpose(x, kernel(4, 7, 4, 4), shape, [2, 3], "SAME", layout)

    def oracle(x):
        return (
            tf.transpose(spread(tf.transpose(x, TO_NHWC), "NHWC"), TO_NCHW) if layout == "NCHW" else spread(x, layout)
        )

    feeds = [x.transpose(TO_NCHW) if layout == "NCHW" else x for x in IMAGES]
    check_converter(lambda x: spread(x, layout), feeds, mode, oracle=oracle)


def test_transposed_variants(mode):
    def function(x):
        shape, strides = tf.shape(x), [1, 2, 2, 1]
        explicit = {"padding": "EXPLICIT", "explicit_paddings": [0, 0, 2, 0, 0, 1, 0, 0]}
        y, common = x[:, ::2, ::2], {"strides": strides, "padding": "SAME"}
        return [
            ops.DepthwiseConv2dNativeBackpropInput(
                input_sizes=shape, filter=kernel(3, 3, 4, 1), out_backprop=y, **common
            ),
            ops.Conv2DBackpropInput(input_sizes=shape[1:3], filter=kernel(3, 3, 2, 4), out_backprop=y, **common),
            ops.Conv2DBackpropInput(
                input_sizes=shape, filter=kernel(3, 2, 4, 4), out_backprop=x, strides=[1] * 4, **explicit
            ),
        ]

    check_converter(function, IMAGES, mode)


@pytest.mark.parametrize("stride", [1, 2])
def test_transposed_and_dilated(mode, stride):
    weights = kernel(3, 2, 4, 4)
    spread = np.zeros((5, 4, 4, 4), np.float32)
    spread[::2, ::3] = weights

    def transposed(x, filters, dilations=None):
        return tf.nn.conv2d_transpose(x, filters, tf.shape(x) * [1, stride, stride, 1], stride, dilations=dilations)

    check_converter(lambda x: transposed(x, weights, [2, 3]), IMAGES, mode, oracle=lambda x: transposed(x, spread))


def test_transposed_to_a_size_that_is_an_input():
    def function(x, size):
        return tf.nn.conv2d_transpose(x, kernel(3, 3, 2, 4), [1, size[0], size[1], 2], 2)

    feeds = [(normal(1, 4, 5, 4), np.int32(size)) for size in [(8, 10), (7, 9), (8, 9)]]
    check_converter(function, feeds, falls_back=[(normal(1, 4, 5, 4), np.int32([9, 10]))])


def test_kernel_that_is_an_input(mode):
    spread = np.zeros((5, 3), np.float32)
    spread[::2] = np.eye(3)

    def function(x, weights, dilations=2):
        back = weights if dilations else tf.einsum("ah,bw,hwio->abio", spread, spread, weights)
        return [
            tf.nn.conv2d(x, weights, 2, "SAME"),
            tf.nn.depthwise_conv2d(x, weights, [1] * 4, "VALID"),
            tf.nn.conv2d_transpose(x, back, tf.shape(x) * [1, 2, 2, 1], 2, dilations=dilations),
        ]

    feeds = [(x, kernel(3, 3, 4, 4) + len(x)) for x in IMAGES]
    check_converter(function, feeds, mode, oracle=lambda x, weights: function(x, weights, None), atol=1e-4)


def test_the_kernel_tells_an_unknown_channel_count(mode):
    check_converter(lambda x: tf.nn.conv2d(x, kernel(3, 3, 4, 2), 1, "SAME"), IMAGES, mode, shapes=[[None] * 4])


def test_empty_batch(mode):
    def function(x):
        return tf.nn.max_pool2d(tf.nn.conv2d(x, kernel(3, 3, 4, 2), 2, "SAME"), 2, 2, "SAME")

    check_converter(function, [normal(2, 6, 6, 4), normal(0, 6, 6, 4)], mode)


@pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16])
def test_half_precision(dtype):
    def function(x):
        return tf.nn.conv2d(x, tf.cast(kernel(3, 3, 4, 8), dtype), 2, "SAME")

    check_converter(function, [x.astype(dtype.as_numpy_dtype) for x in IMAGES], rtol=0.05, atol=0.05)


def test_integers_are_refused(mode):
    ints = integers(0, 9, 1, 5, 5, 2)
    check_converter(lambda x: tf.nn.conv2d(x, integers(0, 3, 2, 2, 2, 2), 1, "SAME"), [ints], mode, refused="floats")


def test_kernel_of_unknown_size_is_refused():
    feeds = [(IMAGES[0], kernel(size, size, 4, 2)) for size in (1, 3)]
    check_converter(lambda x, weights: tf.nn.conv2d(x, weights, 1, "SAME"), feeds, refused="kernel's shape")
